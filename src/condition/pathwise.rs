//! Conditioning the prior on data. The mean and all samples are columns of one solve:
//!
//! (K + λI) W = [ y, −(f₀(X) + ζ) ],   ζ ~ N(0, λI).
//!
//! A trend is first taken from each column.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use ndarray::{Array2, Axis, CowArray, Ix2, s};
use rayon::prelude::*;

use super::evidence::{Evidence, Fit};
use super::functions::prior_values;
use super::trend::{Solved, Trended};
use super::update::{Base, Increment};
use super::{Exactness, Functions, Prior};
use crate::columnwise::{assign, in_runs};
use crate::dense::{in_panels, multiply};
use crate::error::{Result, require};
use crate::hyperparameters::Hyperparameters;
use crate::kernel::{Embedding, differentiated};
use crate::observations::Observations;
use crate::points::{Placement, Points, first_occurrences, place_rows};
use crate::random::{Stream, normal};
use crate::report::{Precision, Report};
use crate::solver::{Algorithm, Columns, Context, Merge, Problem, System};

/// The prior is evaluated at this many rows between checks for cancellation.
const PRIOR_RUN: usize = 4096;

#[derive(Clone)]
pub(crate) struct Conditioned {
    pub embedding: Embedding,
    /// For each of the system's rows, the first row of the data that it stands for.
    pub support: Vec<u32>,
    /// For each row of the data, the system's. A model file does not keep it.
    position: Option<Arc<[u32]>>,
    pub rhs: Arc<Array2<f64>>,
    pub functions: Arc<Functions>,
    /// σ². The mean's column is in units of σ. Targets that share a system each have their own.
    signal_variance: f64,
    /// The factor that the last update bordered.
    base: Option<Base>,
}

/// Weights that were found without a solve of all columns.
struct Extended {
    report: Report,
    /// The factor that was bordered, and log |A|.
    bordered: Option<(Base, f64)>,
}

/// An earlier model, which was conditioned on these rows or on the first of them.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// Its weights are only a warm start.
    Near(&'a Conditioned),
    /// It has these hyperparameters and draws, and its solve converged on this many rows.
    Solved(&'a Conditioned, usize, &'a Report),
}

impl Conditioned {
    pub fn restore(embedding: Embedding, support: Vec<u32>, rhs: Array2<f64>, functions: Functions) -> Self {
        let signal_variance = functions.system.signal_variance;
        Self {
            embedding,
            support,
            position: None,
            rhs: rhs.into(),
            functions: Arc::new(functions),
            signal_variance,
            base: None,
        }
    }

    /// The same functions, for queries of one hidden output.
    pub fn of_output(&self, output: usize) -> Self {
        Self { embedding: Embedding { output: Some(output), ..self.embedding.clone() }, ..self.clone() }
    }

    /// The posterior of one target, with no log marginal likelihood in the report.
    pub fn new(
        context: &Context<'_>,
        data: &Observations,
        values: &Hyperparameters,
        prior: Prior,
        start: Option<Start<'_>>,
    ) -> Result<(Self, Report)> {
        Ok(Self::solve(context, &[(data, values)], prior, start, Evidence::None)?.swap_remove(0))
    }

    /// Like [`Self::new`], for the posterior mean alone.
    pub fn mean(
        context: &Context<'_>,
        data: &Observations,
        values: &Hyperparameters,
        start: Option<Start<'_>>,
    ) -> Result<(Self, Report)> {
        Self::new(context, data, values, Prior::draw(data, values, 0, 0, 0), start)
    }

    /// The posterior of each target. Several must have the same inputs, no trend and no `start`, and covariances that
    /// differ by a factor alone. They are then columns of one solve, and share its samples, each in another order.
    pub fn solve(
        context: &Context<'_>,
        all: &[(&Observations, &Hyperparameters)],
        prior: Prior,
        start: Option<Start<'_>>,
        evidence: Evidence,
    ) -> Result<Vec<(Self, Report)>> {
        let (data, values) = all[0];
        let earlier = start.map(|(Start::Near(earlier) | Start::Solved(earlier, ..))| earlier);
        let (system, merge) = system_of(data, values, earlier)?;
        context.check_memory(system.points(), system.len(), prior.columns.len() + all.len() - 1)?;
        merge.note().into_iter().for_each(|note| context.engine.note(note));

        // The right-hand sides: each target over its σ, and then the samples, all without their trends.
        let scaled = |&(data, values): &(&Observations, &Hyperparameters)| {
            let targets = merge.average(&((&data.targets() - values.prior_mean) / values.signal_variance.sqrt()))?;
            require!(
                targets.iter().all(|y| y.abs() < 1e100),
                "the targets are too large for the signal variance; check the units of both"
            );
            Ok(targets)
        };
        let targets: Vec<Array2<f64>> = all.iter().map(scaled).collect::<Result<_>>()?;
        let (mut rhs, changed) = draws_rhs(context, &system, &merge, &prior, start)?;
        prior.columns.outputs_mut(&mut rhs).assign(&targets[0]);
        let prior_precision = data.trend_variance.map_or(0.0, |variance| values.signal_variance / variance);
        let solved = data.structure.inputs.trend.map(|_| Solved::new(context, &system, prior_precision)).transpose()?;
        let (trend, of_trend) = solved.map(|(solved, report)| (Arc::new(solved), report)).unzip();
        let trend: Trended = trend.map(|solved| (solved.clone(), solved.coefficients(&rhs, &prior)));
        let mut detrended = without_trend(&rhs, &trend, &system);
        if all.len() > 1 {
            let parts: Vec<_> =
                targets.iter().map(|target| target.view()).chain([prior.columns.draws_of(&rhs)]).collect();
            detrended =
                ndarray::concatenate(Axis(1), &parts).expect("equal heights").as_standard_layout().into_owned().into();
        }
        let draws = &|points: &Points| draws_at(context, &system, &prior, &trend, points);
        let problem = Problem {
            columns: Columns { outputs: all.len(), ..prior.columns },
            prior: Some(draws),
            hyperparameters: values.to_vec(),
            ..Problem::new(&system, &detrended)
        };

        // The weights: by a cheap update of a solved model if that serves, and otherwise by a solve from any warm start.
        let mut near = earlier.map(|earlier| earlier.carry_over(&merge, rhs.ncols(), values.signal_variance));
        let is_filtered = context.filter(&system)?.is_some();
        let quick = match (start, &mut near) {
            (Some(Start::Solved(earlier, _, report)), Some(weights)) if trend.is_none() && !is_filtered => earlier
                .extend(
                    &Increment { context, problem: &problem, changed: &changed, earlier: report },
                    &merge,
                    weights,
                )?,
            _ => None,
        };
        let (mut weights, mut report, bordered) = match (quick, near) {
            (Some(Extended { report, bordered }), Some(weights)) => (weights, report, bordered),
            (_, near) => context.solve(&problem, near).map(|(weights, report)| (weights, report, None))?,
        };
        let (base, log_determinant) = bordered.unzip();

        // The reports, which count the trend's solve too.
        if let Some(first) = of_trend {
            let passes = first.passes + report.passes;
            let Report { stop, residual, tolerance, .. } = if first.converged() { report.clone() } else { first };
            report = Report { passes, stop, residual, tolerance, ..report };
        }
        let mut reports = vec![report.clone(); all.len()];
        let determinant = evidence.log_determinant(context, (&system, &merge), &report, log_determinant)?;
        let of_trend = trend.as_ref().map_or(0.0, |(trend, all)| trend.log_occam_factor(all.column(0)));
        for (k, (&(data, values), report)) in all.iter().zip(&mut reports).enumerate() {
            let Some(determinant) = determinant else { break };
            let fit = Fit { data, values, system: &system, merge: &merge, targets: &targets[k], evidence };
            fit.add_to(report, context, (detrended.column(k), weights.column(k)), determinant)?;
            report.log_marginal_likelihood.iter_mut().for_each(|value| *value += of_trend);
        }
        drop(detrended);
        if report.precision == Precision::F32 {
            // The solve's last check saw them in f32 too. Rounding them halves the model file.
            [&mut weights, &mut rhs].into_iter().for_each(round_to_f32);
        } else if report.tree_error.is_some_and(|error| error > 1e-6) {
            round_to_f32(&mut rhs);
        }

        // Each target's model takes its own column, and all the samples.
        let system = Arc::new(system);
        let position: Arc<[u32]> = merge.position.into();
        let exactness = Exactness::of(&report);
        let model = |k: usize, prior, weights, rhs| Self {
            embedding: Embedding { values: all[k].1.kernel.clone(), ..system.embedding.clone() },
            support: merge.support.clone(),
            position: Some(position.clone()),
            rhs: Arc::new(rhs),
            functions: Arc::new(Functions::new(system.clone(), prior, weights, exactness, trend.clone())),
            signal_variance: all[k].1.signal_variance,
            base: base.clone(),
        };
        if all.len() == 1 {
            return Ok(vec![(model(0, prior, weights, rhs), reports.swap_remove(0))]);
        }
        let draws = prior.draws();
        let target = |(k, report): (usize, Report)| {
            let turned = |column: usize| (column - 1 + k) % draws;
            let weight = |(i, c)| weights[(i, if c == 0 { k } else { all.len() + turned(c) })];
            let entry = |(i, c)| if c == 0 { targets[k][(i, 0)] } else { rhs[(i, 1 + turned(c))] };
            let (weights, target_rhs) =
                (Array2::from_shape_fn(rhs.dim(), weight), Array2::from_shape_fn(rhs.dim(), entry));
            (model(k, Prior::new(prior.features.clone(), draws, prior.seed, k), weights, target_rhs), report)
        };
        Ok(reports.into_iter().enumerate().map(target).collect())
    }

    /// For each row of its data, the system's row.
    pub fn position(&self, data: &Observations) -> Cow<'_, [u32]> {
        let find = || {
            let first = first_occurrences(&self.embedding.apply(data.x.clone()));
            let mut places = vec![0; first.len()];
            (0..).zip(&self.support).for_each(|(i, &row)| places[first[row as usize] as usize] = i);
            first.iter().map(|&row| places[row as usize]).collect()
        };
        self.position.as_deref().map_or_else(find, Cow::Borrowed)
    }

    /// The posterior mean at each row of its data, from the weights alone: Kα = y − λα.
    pub fn fitted(&self, data: &Observations, values: &Hyperparameters) -> Vec<f64> {
        let Functions { system, weights, .. } = &*self.functions;
        let at = |i: usize| self.rhs[(i, 0)] - system.noise[i] * weights[(i, 0)];
        self.position(data)
            .iter()
            .map(|&i| values.prior_mean + values.signal_variance.sqrt() * at(i as usize))
            .collect()
    }

    /// Updates `weights`, carried over to a system with a few more rows, to that system's solution. `None` if a full
    /// solve is needed.
    fn extend(&self, increment: &Increment<'_>, merge: &Merge, weights: &mut Array2<f64>) -> Result<Option<Extended>> {
        if increment.context.algorithm(weights.nrows()) != Algorithm::Cholesky {
            return Ok(increment.correct(weights)?.map(|report| Extended { report, bordered: None }));
        }
        let factor = self.functions.system.factor.get();
        let factored = factor.map(|factor| Base { factor: factor.clone(), support: self.support[..].into() });
        let Some(base) = factored.or(self.base.clone()) else { return Ok(None) };
        let found = increment.border(&base.factor, &merge.positions(&base.support), weights)?;
        Ok(found.map(|(report, log_determinant)| Extended { report, bordered: Some((base, log_determinant)) }))
    }

    /// These weights, on the rows of another system of the same data.
    fn carry_over(&self, merge: &Merge, columns: usize, signal_variance: f64) -> Array2<f64> {
        let mut start = Array2::zeros((merge.support.len(), columns));
        let shared = columns.min(self.rhs.ncols());
        for (&row, weights) in self.support.iter().zip(self.functions.weights.rows()) {
            start
                .slice_mut(s![merge.position[row as usize] as usize, ..shared])
                .scaled_add(1.0, &weights.slice(s![..shared]));
        }
        let rescale = (self.signal_variance / signal_variance).sqrt();
        self.functions.columns().outputs_mut(&mut start).mapv_inplace(|weight| weight * rescale);
        start
    }
}

/// The right-hand sides of the samples, and the rows at which they had to be drawn. A solved model has the others.
fn draws_rhs(
    context: &Context<'_>,
    system: &System,
    merge: &Merge,
    prior: &Prior,
    start: Option<Start<'_>>,
) -> Result<(Array2<f64>, Vec<u32>)> {
    let Some(Start::Solved(earlier, rows, _)) = start else {
        let all = Vec::from_iter(0..system.len() as u32);
        return Ok((sample_rhs(context, system, &merge.support, prior, &all)?, all));
    };
    let changed = Vec::from_iter(BTreeSet::from_iter(merge.position[rows..].iter().copied()));
    let mut rhs = Array2::zeros((system.len(), prior.columns.len()));
    place_rows(&earlier.rhs, &merge.positions(&earlier.support), &mut rhs);
    place_rows(&sample_rhs(context, system, &merge.support, prior, &changed)?, &changed, &mut rhs);
    Ok((rhs, changed))
}

/// The system of these rows. It reuses an earlier model's centre, and also its geometry if the rows and the kernel's
/// values are unchanged.
fn system_of(data: &Observations, values: &Hyperparameters, earlier: Option<&Conditioned>) -> Result<(System, Merge)> {
    let noise = data.noise_or(values.noise_variance);
    let embedding = match earlier {
        Some(Conditioned { support, position: Some(position), functions, .. })
            if position.len() == data.len() && functions.system.embedding.values == values.kernel =>
        {
            let placement = Placement { support: support.clone(), position: position.to_vec() };
            return Ok(functions.system.with_noise(placement, noise, values.signal_variance));
        }
        Some(earlier) => Embedding { values: values.kernel.clone(), ..earlier.embedding.clone() },
        None => Embedding::new(&data.structure, &data.x, values.kernel.clone()),
    };
    Ok(System::new(&embedding, &embedding.apply_checked(data.x.clone())?, noise, values.signal_variance))
}

fn round_to_f32(matrix: &mut Array2<f64>) {
    in_runs(matrix, |_, mut run| run.mapv_inplace(|value| f64::from(value as f32)));
}

fn without_trend<'a>(rhs: &'a Array2<f64>, trend: &Trended, system: &System) -> CowArray<'a, f64, Ix2> {
    match trend {
        Some((trend, coefficients)) => (rhs - trend.basis.times(system.points(), coefficients)).into(),
        None => rhs.into(),
    }
}

/// f₀ and the trend at some points, a column for each draw.
fn draws_at(
    context: &Context<'_>,
    system: &System,
    prior: &Prior,
    trend: &Trended,
    points: &Points,
) -> Result<Array2<f64>> {
    let mut values = prior_values(prior, context.engine, context.options.precision_of_draws(system), points)?;
    trend.iter().for_each(|(trend, coefficients)| values += &trend.basis.times(points, coefficients));
    Ok(prior.columns.draws_of(&values).to_owned())
}

/// −(f₀(X) + ζ) on some rows, in the prior's columns. A row keeps its ζ when more rows are added.
fn sample_rhs(
    context: &Context<'_>,
    system: &System,
    support: &[u32],
    prior: &Prior,
    rows: &[u32],
) -> Result<Array2<f64>> {
    let precision = context.options.precision_of_draws(system);
    let mut sample_rhs = Array2::zeros((rows.len(), prior.columns.len()));
    let run = if context.engine.on_hardware_gpu() { 8 * PRIOR_RUN } else { PRIOR_RUN };
    for (rows, mut part) in rows.chunks(run).zip(sample_rhs.axis_chunks_iter_mut(Axis(0), run)) {
        context.check_cancelled()?;
        let values = match prior.features.waves().filter(|_| system.embedding.structure.has_derivatives()) {
            Some(waves) => in_panels(part.dim(), |some| {
                let points = system.points().select(&Vec::from_iter(some.iter().map(|&at| rows[at as usize])));
                multiply(&differentiated::of_waves(&points, &waves.coordinates), &prior.weights)
            }),
            None => prior_values(prior, context.engine, precision, &system.points().select(rows))?,
        };
        assign(&mut part, &values);
    }
    let each = sample_rhs.as_slice_mut().expect("a new array").par_chunks_mut(prior.columns.len()).zip(rows);
    each.filter(|_| prior.draws() > 0).for_each(|(values, &row)| {
        let generator = &mut Stream::Noise.generator(prior.seed, support[row as usize].into());
        let scale = system.noise[row as usize].sqrt();
        values.iter_mut().skip(prior.columns.outputs).for_each(|value| *value = -(*value + scale * normal(generator)));
    });
    Ok(sample_rhs)
}

/// Further samples of a conditioned model, from a new prior. The mean is not solved again.
pub(crate) fn draw(context: &Context<'_>, model: &Conditioned, prior: Prior) -> Result<(Functions, Report)> {
    let system = model.functions.system.clone();
    context.check_memory(system.points(), system.len(), prior.columns.len())?;
    let mut weights = sample_rhs(context, &system, &model.support, &prior, &Vec::from_iter(0..system.len() as u32))?;
    let columns = prior.columns;
    let trend: Trended = model.functions.trend.as_ref().map(|(trend, earlier)| {
        let mut coefficients = trend.coefficients(&weights, &prior);
        columns.outputs_mut(&mut coefficients).assign(&columns.outputs_of(earlier));
        (trend.clone(), coefficients)
    });
    trend.iter().for_each(|(trend, coefficients)| weights -= &trend.basis.times(system.points(), coefficients));
    let rhs = columns.draws_of(&weights);
    let draws = &|points: &Points| draws_at(context, &system, &prior, &trend, points);
    let problem =
        Problem { columns: Columns { outputs: 0, ..columns }, prior: Some(draws), ..Problem::new(&system, &rhs) };
    let (parts, report) = context.solve(&problem, None)?;
    columns.outputs_mut(&mut weights).assign(&columns.outputs_of(&model.functions.weights));
    weights.slice_mut(s![.., columns.draw_range()]).assign(&parts);
    let exactness = Exactness::of(&report).with(model.functions.exactness());
    Ok((Functions::new(system, prior, weights, exactness, trend), report))
}
