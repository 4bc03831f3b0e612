//! Leave-one-out predictions and likelihoods from blocks of neighbouring rows: a cheap approximation to a solve on all.

use ndarray::{Array2, Axis, concatenate, s};

use super::sketch::Sketch;
use super::trend::Basis;
use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::kernel::Embedding;
use crate::likelihood::{Measurement, Normal, Site, Sites};
use crate::observations::Observations;
use crate::points::{Points, partition};
use crate::random::{Generator, Stream};
use crate::solver::{Context, FILTERED_ROWS, NOISE_FLOOR, filter_pays};
use crate::state_space::{Filter, Sequence, StateSpace};

pub(crate) struct LocalBlocks<'a> {
    data: &'a Observations,
    values: &'a Hyperparameters,
    sketch: Sketch,
    /// All the rows, if a filter takes the place of linked blocks.
    sequence: Option<Sequence>,
}

impl<'a> LocalBlocks<'a> {
    /// Up to `most` independent blocks of about `size` rows.
    pub fn new(
        context: &Context<'_>,
        data: &'a Observations,
        values: &'a Hyperparameters,
        size: usize,
        most: usize,
    ) -> Result<Self> {
        Self::with(context, data, values, |points, generator| {
            let mut blocks = partition(&points, size, 0.0, generator);
            blocks.truncate(most);
            Ok(Sketch::independent(context.engine.host(), data.structure.covariance, points, blocks))
        })
    }

    /// Blocks of all the rows, which inform each other of the long scales. On few rows, or on a series, that is exact.
    pub fn linked(context: &Context<'_>, data: &'a Observations, values: &'a Hyperparameters) -> Result<Self> {
        if let Some(filtered) = Self::filtered(context, data, values)? {
            return Ok(filtered);
        }
        Self::with(context, data, values, |points, generator| {
            Sketch::linked(context.engine.host(), &data.structure, points, generator)
        })
    }

    /// All the rows as one block that a filter solves, if the kernel has one and it pays.
    fn filtered(context: &Context<'_>, data: &'a Observations, values: &'a Hyperparameters) -> Result<Option<Self>> {
        let embedding = Embedding::new(&data.structure, &data.x, values.kernel.clone());
        let pays = |model: &StateSpace| data.len() > FILTERED_ROWS && filter_pays(data.len(), model);
        let Some(mut model) = StateSpace::of(&embedding).ok().filter(pays) else { return Ok(None) };
        let points = embedding.apply_checked(data.x.clone())?;
        if model.suits(&points).is_err() {
            return Ok(None);
        }
        let mut coordinates = points.coordinates.clone();
        if data.structure.inputs.trend.is_some() {
            let std = (data.proper_trend_variance() / values.signal_variance).sqrt();
            coordinates = concatenate![Axis(1), coordinates, std * Basis::new(&embedding, &points)?.at(&points)];
            model = model.plus_linear(points.coordinates.ncols()..coordinates.ncols());
        }
        let all = vec![Vec::from_iter(0..data.len() as u32)];
        let sketch = Sketch::independent(context.engine.host(), data.structure.covariance, points, all);
        Ok(Some(Self { data, values, sketch, sequence: Some(Sequence::new(model, coordinates)) }))
    }

    pub fn is_filtered(&self) -> bool {
        self.sequence.is_some()
    }

    /// [`Sketch::leave_one_out`], by the filter if there is one.
    fn left_out(&self, context: &Context<'_>, targets: &[f64], noise: &[f64]) -> Result<Vec<(f64, f64)>> {
        let Some(sequence) = &self.sequence else { return self.sketch.leave_one_out(context, targets, noise) };
        context.check_cancelled()?;
        let mut column = ndarray::arr1(targets).insert_axis(Axis(1));
        let filter = Filter::new(sequence.clone(), noise, &mut column);
        let each = filter.finish_solve(column).into_iter().zip(filter.inverse_diagonal());
        Ok(each.map(|(weight, precision)| (weight / precision, precision.recip())).collect())
    }

    /// Far cheaper [`Self::linked`] blocks, for rows whose noise is far above their signal.
    pub fn coarse(context: &Context<'_>, data: &'a Observations, values: &'a Hyperparameters) -> Result<Self> {
        Self::with(context, data, values, |points, generator| {
            Sketch::coarser(4, context.engine.host(), &data.structure, points, generator)
        })
    }

    fn with(
        context: &Context<'_>,
        data: &'a Observations,
        values: &'a Hyperparameters,
        sketch: impl FnOnce(Points, &mut Generator) -> Result<Sketch>,
    ) -> Result<Self> {
        let embedding = Embedding::new(&data.structure, &data.x, values.kernel.clone());
        let points = embedding.apply_checked(data.x.clone())?;
        let basis = data.structure.inputs.trend.map(|_| Basis::new(&embedding, &points)).transpose()?;
        let mut sketch = sketch(points, &mut Stream::Learning.generator(context.seed, 20))?;
        if let Some(basis) = basis {
            let std = (data.proper_trend_variance() / values.signal_variance).sqrt();
            sketch.add_features(|points| std * basis.at(points));
        }
        Ok(Self { data, values, sketch, sequence: None })
    }

    /// The rows of each block in turn.
    pub fn rows(&self) -> Vec<u32> {
        self.sketch.blocks.concat()
    }

    /// Each row's cavity under these sites, in the data's order. A row outside the blocks has a default.
    pub fn cavities(&self, context: &Context<'_>, sites: &[Site]) -> Result<Vec<Normal>> {
        let Hyperparameters { signal_variance, prior_mean, .. } = *self.values;
        let std = signal_variance.sqrt();
        let scaled = |site: &Site| ((site.target - prior_mean) / std, (site.noise / signal_variance).max(NOISE_FLOOR));
        let (targets, noise): (Vec<f64>, Vec<f64>) = sites.iter().map(scaled).unzip();
        let mut cavities = vec![Normal::default(); sites.len()];
        for (row, (error, variance)) in self.rows().into_iter().zip(self.left_out(context, &targets, &noise)?) {
            let row = row as usize;
            cavities[row] = sites[row].cavity_of(std * error, signal_variance * (variance - noise[row]));
        }
        Ok(cavities)
    }

    /// The rows' sites at their fixed point, and their cavities. Unless the likelihood is Gaussian, the blocks must hold
    /// every row.
    pub fn converge_sites<'s>(
        &self,
        context: &Context<'_>,
        rows: &'s [Measurement],
    ) -> Result<(Sites<'s>, Vec<Normal>)> {
        let model = self.data.likelihood.model();
        let mut sites = Sites::new(model, rows, model.first_states(rows));
        let tolerance = match self.sketch.blocks.len() {
            1 => (sites.schedule.tolerance)(rows.len(), None),
            _ => sites.schedule.block_tolerance,
        };
        let cavities = sites.converge(tolerance, |sites| self.cavities(context, sites))?;
        Ok((sites, cavities))
    }

    /// The distribution of f at each row when that row is left out.
    pub fn leave_one_out(&self, context: &Context<'_>) -> Result<Vec<Normal>> {
        let Hyperparameters { signal_variance, noise_variance, .. } = *self.values;
        Ok(self
            .converge_sites(context, &self.data.floored_measurements(noise_variance, NOISE_FLOOR * signal_variance))?
            .1)
    }

    /// For each of `count` targets, the maximum-likelihood prior mean and scale factor of the whole covariance, with the
    /// blocks taken as independent. `target` is given a row and the target's number.
    pub fn profiles(
        &self,
        context: &Context<'_>,
        count: usize,
        target: impl Fn(usize, usize) -> f64 + Sync,
    ) -> Result<Vec<(f64, f64)>> {
        let signal_variance = self.values.signal_variance;
        let noise = Vec::from_iter(self.data.noise_or(self.values.noise_variance).map(|noise| noise / signal_variance));
        let origins: Vec<f64> = (0..count).map(|k| target(self.sketch.blocks[0][0] as usize, k)).collect();
        let system = self.sketch.eliminate(context, &noise, |rows, factor| {
            let entry =
                |(i, k): (usize, usize)| if k == count { 1.0 } else { target(rows[i] as usize, k) - origins[k] };
            let mut columns = Array2::from_shape_fn((rows.len(), count + 1), entry);
            factor.whiten(&mut columns);
            columns
        })?;
        let parts = Vec::from_iter(system.parts.iter().map(|part| part.view()));
        let all = concatenate(Axis(0), &parts).expect("equal widths") / signal_variance.sqrt();
        let ones = all.slice(s![.., count]);
        let profile = |k: usize| {
            let mean = all.column(k).dot(&ones) / ones.dot(&ones);
            (origins[k] + mean, (&all.column(k) - mean * &ones).pow2().sum() / all.nrows() as f64)
        };
        Ok((0..count).map(profile).collect())
    }
}
