//! The average of the function over groups of queries or over blocks, in the target's own unit.
//!
//! An average is linear in the latent function, so its std is exact wherever that can be afforded. Otherwise it is the spread
//! of the samples' averages. Under a transform the samples give only the ratio of its variance to that of its
//! linearisation, which is exact, and that ratio needs far fewer of them.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayRef2, Axis, aview1, s};
use rayon::prelude::*;

use super::{Posterior, Prediction};
use crate::backend::Workload;
use crate::condition::variance::{WeightedSums, is_exact};
use crate::condition::{Functions, Prior, draw};
use crate::error::{Result, require};
use crate::limits;
use crate::points::ranges;
use crate::random::mix;
use crate::solver::{Context, Options, tolerance_of_forms};

/// So many samples give a std to 1/√512, which is under 5%. They are solved for in batches.
const SAMPLES: usize = 256;
const BATCH: usize = 64;
/// The most kernel values that exact stds may take, where samples would cost less.
const MOST_PAIRS: f64 = 3e10;
/// The most points in one block, and in the blocks that are evaluated together.
const BLOCK_POINTS: f64 = 16_384.0;
const MOST_POINTS: usize = 1 << 21;

/// The posterior of the function's average over each of some groups or blocks.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// # let posterior = Gp::default().fit(&x, &y)?;
/// let queries = array![[1.0], [2.0], [7.0], [8.0]];
/// let averages = posterior.predict_average_by(&queries, &[0, 0, 1, 1])?;
/// assert!(averages.latent_std[0] < posterior.predict(&queries)?.latent_std[0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Averages {
    /// The posterior mean of the average.
    pub mean: Array1<f64>,
    /// Its standard deviation, without the noise of any measurement.
    pub latent_std: Array1<f64>,
    /// The estimated relative error of a typical `latent_std`: 0.02 is 2%. Zero where it is exact.
    pub latent_std_error: f64,
    /// What to tell a user of these results.
    #[doc(hidden)]
    pub warnings: Vec<String>,
}

/// The ratio of the mean squares of two sets of samples, and the relative error of its root. Without the second, it is the
/// first's mean square.
fn ratio_of_squares(
    samples: ndarray::ArrayView1<'_, f64>,
    control: Option<ndarray::ArrayView1<'_, f64>>,
) -> (f64, f64) {
    let squares = samples.pow2();
    let controls = control.map_or_else(|| Array1::ones(squares.len()), |control| control.pow2());
    let [total, of_control] = [squares.sum(), controls.sum()];
    if total == 0.0 || of_control == 0.0 {
        return (0.0, 0.0);
    }
    (total / of_control, 0.5 * (squares / total - controls / of_control).pow2().sum().sqrt())
}

impl Posterior {
    /// The average over each group of queries. `groups` has each query's, numbered from 0 with none left empty.
    ///
    /// The std is exact for a model of up to 4,096 rows or a series, and for up to 256 groups under any other. Beyond
    /// that, and for groups of over about 100,000 queries, it comes from 256 further samples, to 5%. Under a transform or a
    /// link it is that of the average in the target's own unit. [`Averages::latent_std_error`] says how good it is.
    pub fn predict_average_by<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, groups: &[usize]) -> Result<Averages> {
        require!(
            groups.len() == x.nrows(),
            "there are {} groups for {} queries; give one for each",
            groups.len(),
            x.nrows()
        );
        let mut order = Vec::from_iter(0..groups.len());
        order.sort_by_key(|&row| groups[row]);
        let mut spans: Vec<Range<usize>> = Vec::new();
        for rows in order.chunk_by(|&a, &b| groups[a] == groups[b]) {
            require!(
                groups[rows[0]] == spans.len(),
                "group {} has no query; number the groups from 0, with no gap",
                spans.len()
            );
            let start = spans.last().map_or(0, |last| last.end);
            spans.push(start..start + rows.len());
        }
        self.model.read(x, "the query")?;
        self.averages(&Array2::from_shape_fn(x.dim(), |(row, k)| x[(order[row], k)].into()), &spans)
    }

    /// The average over a block around each query, as in block kriging. `sides` has the block's length along each input,
    /// which is zero for one that is held, and on a log scale is that of the natural logarithm.
    ///
    /// A block is the mean of a regular grid of points, which is finer than the lengthscale and than the data.
    pub fn predict_block<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, sides: &[f64]) -> Result<Averages> {
        self.model.read(x, "the query")?;
        let offsets = self.block_offsets(sides)?;
        let (count, model) = (offsets.nrows(), &*self.model);
        let latitude = model.data.structure.inputs.sphere.map(|both| both[1]);
        let mut all = Averages::default();
        for cells in ranges(x.nrows(), (MOST_POINTS / count / x.ncols().div_ceil(4)).max(1)) {
            let point = |(row, k): (usize, usize)| {
                let (centre, offset): (f64, f64) =
                    (x[(cells.start + row / count, k)].into(), offsets[(row % count, k)]);
                match () {
                    _ if model.data.coding.logs.contains(&k) => centre * offset.exp(),
                    _ if latitude == Some(k) => (centre + offset).clamp(-90.0, 90.0),
                    _ => centre + offset,
                }
            };
            let points = Array2::from_shape_fn((cells.len() * count, x.ncols()), point);
            let found = self.averages(&points, &Vec::from_iter(ranges(points.nrows(), count)))?;
            all.mean.append(Axis(0), found.mean.view()).expect("vectors");
            all.latent_std.append(Axis(0), found.latent_std.view()).expect("vectors");
            all.latent_std_error = all.latent_std_error.max(found.latent_std_error);
            all.warnings = if all.warnings.is_empty() { found.warnings } else { all.warnings };
        }
        Ok(all)
    }

    /// The points of a block with these sides, from its centre.
    fn block_offsets(&self, sides: &[f64]) -> Result<Array2<f64>> {
        let data = &self.model.data;
        require!(
            sides.len() == self.inputs() && sides.iter().all(|side| side.is_finite() && *side >= 0.0),
            "a block has a finite side for each of the model's {} inputs, which is zero for one that is held",
            self.inputs()
        );
        let axes = Vec::from_iter((0..sides.len()).filter(|&k| sides[k] > 0.0));
        let numbers = data.structure.numbers();
        require!(
            (1..=6).contains(&axes.len()) && axes.iter().all(|k| numbers.contains(k)),
            "a block extends along one to six inputs that are numbers or dates; hold the others"
        );
        let (extents, scales) = (self.model.ranges.get_or_init(|| data.x.ranges()), self.scales());
        let share = |&k: &usize| (sides[k] / (extents[k].1 - extents[k].0)).min(1.0);
        let root = |value: f64| value.powf((axes.len() as f64).recip());
        let rows_along = root(self.rows() as f64 * axes.iter().map(share).product::<f64>());
        let steps =
            |&k: &usize| (4.0 * rows_along.max(sides[k] / scales[k])).max(5.0).min(root(BLOCK_POINTS)).round() as usize;
        let steps = Vec::from_iter(axes.iter().map(steps));
        let mut offsets = Array2::zeros((steps.iter().product(), sides.len()));
        for (mut number, mut offset) in offsets.rows_mut().into_iter().enumerate() {
            for (&k, &count) in axes.iter().zip(&steps) {
                offset[k] = sides[k] * (((number % count) as f64 + 0.5) / count as f64 - 0.5);
                number /= count;
            }
        }
        Ok(offsets)
    }

    /// The averages over these runs of the queries.
    pub(super) fn averages(&self, x: &Array2<f64>, groups: &[Range<usize>]) -> Result<Averages> {
        let (model, functions) = (&*self.model, self.functions());
        if let Some(member) = &model.reduced {
            return member.averages(self, x, groups);
        }
        let pointwise = (!self.is_linear()).then(|| self.predict(x)).transpose()?;
        let mut weights =
            Vec::from_iter(groups.iter().flat_map(|rows| rows.clone().map(|_| (rows.len() as f64).recip())));
        if let Some(found) = &pointwise {
            // The slope of the target in the latent function, as their stds give it.
            let slopes = found
                .each(|row, at| Some(found.latent_std[row] / at.std).filter(|slope| slope.is_finite()).unwrap_or(0.0));
            weights.iter_mut().zip(slopes).for_each(|(weight, slope)| *weight *= slope);
        }
        let sums = WeightedSums { points: &model.embed(x, "the query")?, weights: &weights, groups };
        let saved_pairs =
            if functions.is_near_linear() { x.nrows() as f64 * functions.system.len() as f64 } else { 0.0 };
        let is_affordable =
            (is_exact(&functions.system) || groups.len() <= SAMPLES) && sums.pairs() + saved_pairs <= MOST_PAIRS;
        let call = self.runtime.strict().call(self.workload())?;
        let exact = is_affordable.then(|| sums.moments(&call.context(model.seed), &model.conditioned)).transpose()?;
        let mean_of = |all: &Array1<f64>| {
            groups.iter().map(|rows| all.slice(s![rows.clone()]).sum() / rows.len() as f64).collect()
        };
        let mean: Array1<f64> = match (&pointwise, &exact) {
            (Some(found), _) => mean_of(&found.mean),
            (None, Some(exact)) => model.in_units(Array1::from(exact.means.clone())),
            (None, None) => mean_of(&self.predict_mean(x)?),
        };
        let mut error = exact.as_ref().map_or(0.0, |exact| exact.error);
        let mut variances = exact
            .as_ref()
            .map_or(Array1::ones(groups.len()), |exact| &aview1(&exact.variances) * model.signal_std().powi(2));
        if (pointwise.is_some() || exact.is_none()) && !groups.is_empty() {
            let [averages, linearised] = self.sampled_averages(x, &sums, pointwise.as_ref())?;
            let ratio =
                |group: usize| ratio_of_squares(averages.row(group), exact.as_ref().map(|_| linearised.row(group)));
            let (ratios, errors): (Vec<f64>, Vec<f64>) = (0..groups.len()).map(ratio).unzip();
            variances *= &aview1(&ratios);
            error = error.hypot(aview1(&errors).pow2().mean().unwrap_or(0.0).sqrt());
        }
        let mut warnings = pointwise.map_or(Vec::new(), |found| found.warnings());
        // Samples alone leave 4.4%, which one group's own estimate can put a little higher.
        warnings.extend(
            (error > 0.06).then(|| format!("the std of these averages is uncertain by about {:.0}%", 100.0 * error)),
        );
        Ok(Averages { mean, latent_std: variances.sqrt(), latent_std_error: error, warnings })
    }

    /// Each sample's departure from each group's mean, in the target's unit and as the weighted sum of the latent function:
    /// two matrices of groups × samples.
    fn sampled_averages(
        &self,
        x: &Array2<f64>,
        sums: &WeightedSums<'_>,
        pointwise: Option<&Prediction>,
    ) -> Result<[Array2<f64>; 2]> {
        let groups = sums.groups;
        limits::check_memory((2 * SAMPLES * groups.len()) as f64, "these averages", "ask for fewer groups at a time")?;
        let mut out = [(); 2].map(|()| Array2::zeros((groups.len(), SAMPLES)));
        for (functions, columns) in self.further_samples()?.iter().zip(ranges(SAMPLES, BATCH)) {
            self.in_chunks(functions, x, usize::MAX, |call, rows, points| {
                let parts = functions.parts(&call.engine, &points)?.0 * self.model.signal_std();
                let latent = functions.columns().draws_of(&parts);
                let mut values = latent.to_owned();
                if let Some(found) = pointwise {
                    let each = values.rows_mut().into_iter().zip(rows.clone());
                    Vec::from_iter(each).into_par_iter().for_each(|(mut values, row)| {
                        let at = found.predictives[row];
                        values.mapv_inplace(|part| found.warped.value(at.mean + part, at.noise, 1.0) - found.mean[row]);
                    });
                }
                for (i, row) in rows.enumerate() {
                    let group = groups.partition_point(|rows| rows.end <= row);
                    let place = s![group, columns.clone()];
                    out[0].slice_mut(place).scaled_add((groups[group].len() as f64).recip(), &values.row(i));
                    out[1].slice_mut(place).scaled_add(sums.weights[row], &latent.row(i));
                }
                Ok(())
            })?;
        }
        Ok(out)
    }

    /// Samples that are solved accurately enough for a wide average, whose std is far below that at a point.
    fn further_samples(&self) -> Result<&[Functions]> {
        let model = &*self.model;
        if let Some(all) = model.further_samples.get() {
            return Ok(all);
        }
        let system = &self.functions().system;
        limits::check_memory(
            (SAMPLES * system.len()) as f64,
            "the samples for these averages",
            "ask for fewer and smaller groups",
        )?;
        let call = self.runtime.strict().call(Workload { columns: BATCH, ..self.workload() })?;
        let context = call.context(model.seed);
        let needed = (!is_exact(system)).then(|| tolerance_of_forms(&context, system)).transpose()?;
        let options = Options { tolerance: context.options.tolerance.or(needed), ..context.options.clone() };
        let batch = |number: usize| {
            let prior = model.prior(Prior::features_for(BATCH), BATCH, mix(!model.seed, number as u64));
            Ok(draw(&Context { options: &options, ..context }, &model.conditioned, prior)?.0)
        };
        let all = (0..SAMPLES / BATCH).map(batch).collect::<Result<_>>()?;
        Ok(model.further_samples.get_or_init(|| all))
    }
}
