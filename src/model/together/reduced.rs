//! Many targets, such as a curve or a field, as a few principal components with a Gaussian process each (Higdon et al. 2008).
//!
//! Components are added until what they leave is small beside their own left-out error. That rest still counts in the stds: as a
//! noise where it looks like one, and otherwise as an offset of the function, with the covariance that it has between targets.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayRef2, Axis, s};

use super::correlated::{Targets, Warped};
use super::principal::{Principal, gap_errors, scores};
use super::{Latest, Member, Unit};
use crate::condition::row_squares;
use crate::dense::multiply;
use crate::error::{Result, require};
use crate::hyperparameters::Hyperparameters;
use crate::kernel::{Family, Profile, Structure};
use crate::learn::rescaled;
use crate::likelihood::{Normal, TargetOptions};
use crate::model::check::{Circumstances, check};
use crate::model::job::Job;
use crate::model::pipeline::run;
use crate::model::posterior::Model;
use crate::model::runtime::Call;
use crate::model::shared::Sharing;
use crate::model::{Gp, Posterior, Update};
use crate::note::Note;
use crate::observations::Observations;
use crate::random::{Stream, subset};
use crate::report::Report;
use crate::solver::Context;

const MOST_COMPONENTS: usize = 20;
/// No more are added once what they leave, beside a noise, is under this share of their own squared error.
const SMALL_REST: f64 = 0.05;
/// A component is unpredictable if its left-out errors have this share of its variance. Two such in a row are the last.
const UNPREDICTABLE: f64 = 0.9;
/// A row's coordinates count as known if its gaps cause at most this share of the components' own squared error.
const SMALL_GAP: f64 = 0.3;
/// Or at most this many times the mean error of those rows whose gaps cause under this share of the variance.
const USUAL_GAPS: f64 = 8.0;
const SLIGHT: f64 = 1e-3;
/// The rows that a component is scored on, and those whose residuals stand for all.
const SCORED_ROWS: usize = 512;
const RESIDUAL_ROWS: usize = 256;

pub(crate) struct Reduced {
    pub components: Vec<Arc<Model>>,
    pub(super) units: Vec<Unit>,
    /// Targets × components, for standardised targets.
    pub(super) loadings: Array2<f64>,
    /// Rows × targets, as they were measured. NaN is missing.
    pub(super) y: Array2<f64>,
    /// The share of the rest's variance that is noise.
    pub(super) noise_share: f64,
    /// The variance of each standardised target that the components leave, and a root of the covariance of the part that is no noise.
    rest: Array1<f64>,
    pub(super) offsets: Array2<f64>,
    /// Whether that was found small enough.
    is_enough: bool,
    /// The number of rows that were left out for their gaps.
    dropped: usize,
    pub latest: Latest,
}

fn standardised(y: &ArrayRef2<f64>, units: &[Unit]) -> Array2<f64> {
    Array2::from_shape_fn(y.dim(), |(row, target)| units[target].standardised(y[(row, target)]))
}

/// A component's mean squared error on left-out rows.
fn left_out_square(context: &Context<'_>, model: &Model) -> Result<f64> {
    let scored = subset(&mut Stream::Probes.generator(context.seed, 7), model.data.len(), SCORED_ROWS);
    let each = model.left_out(context, &scored)?.into_iter().zip(&scored);
    Ok(each.map(|(left_out, &row)| (left_out.mean - model.data.y[row as usize]).powi(2)).sum::<f64>()
        / scored.len() as f64)
}

impl Gp {
    /// The model of all rows whose gaps can be filled from their other cells.
    pub(super) fn fit_reduced(&self, call: &Call, targets: &Targets<'_>, warps: &[Warped]) -> Result<Arc<Reduced>> {
        let mut rows = Reduced::usable_rows(targets.y, self.weights.as_deref());
        let all = rows.len();
        loop {
            let (reduced, are_known) = self.fit_components(call, targets, warps, &rows)?;
            if !are_known.contains(&false) {
                return Ok(Arc::new(Reduced { dropped: all - rows.len(), ..reduced }));
            }
            rows = rows.into_iter().zip(are_known).filter(|pair| pair.1).map(|pair| pair.0).collect();
            require!(
                2 * rows.len() >= all
                    && targets.y.columns().into_iter().all(|y| rows.iter().any(|&row| !y[row].is_nan())),
                "most rows have gaps that cannot be filled from their other cells, as the principal components of so many targets need; omit {}",
                Note::Name("correlate_targets")
            );
        }
    }

    /// The model of these rows, and for each whether its coordinates are known well enough.
    fn fit_components(
        &self,
        call: &Call,
        targets: &Targets<'_>,
        warps: &[Warped],
        rows: &[usize],
    ) -> Result<(Reduced, Vec<bool>)> {
        let (y, units) = (targets.y.select(Axis(0), rows), targets.units(warps, None)?);
        let values = standardised(&y, &units);
        let principal = Principal::new(&values, MOST_COMPONENTS)?;
        require!(
            principal.loadings.ncols() > 0,
            "every target is the same in all rows, so there is nothing to correlate; give rows that differ"
        );
        let scores = principal.scores(&values)?;
        let mut data = targets.whole.data.select(&Vec::from_iter(rows.iter().map(|&row| row as u32)));
        // Those of a simulation are smooth, and each takes too little time for a search.
        if self.chooses_kernel() {
            let mut node = data.structure.node.clone();
            node.leaves_mut()[0].family = Family::Stationary(Profile::Matern52);
            data.structure = Structure::new(node, data.structure.inputs.clone())?.into();
        }
        let context = &call.context(self.seed);
        let (mut components, mut error, mut noise, mut unpredictable) = (Vec::new(), 0.0, 0.0, 0);
        let mut is_enough = false;
        let notes = call.engine.notes();
        while components.len() < scores.ncols() && !is_enough {
            let at = components.len();
            let data = Observations { y: scores.column(at).to_vec(), ..data.clone() };
            let job = Job { data, target_options: TargetOptions::default(), open: None, ..targets.whole.clone() };
            let job = Job { searches: false, checks: false, remarks: false, ..job };
            let model = run(vec![job], Sharing::Nothing, call)?.swap_remove(0);
            let square = left_out_square(context, &model)?;
            unpredictable = if square > UNPREDICTABLE * principal.variances[at] { unpredictable + 1 } else { 0 };
            (error, noise) = (error + square, noise + model.values.noise_variance.min(square));
            components.push(Arc::new(model));
            let (rest, white) = principal.rest(components.len());
            is_enough = (1.0 - white) * rest <= SMALL_REST * error || unpredictable == 2;
        }
        // Remarks on one component's hyperparameters would mean nothing to a user.
        call.engine.restore_notes(notes);
        let (rest, white) = principal.rest(components.len());
        let loadings = principal.loadings.slice(s![.., ..components.len()]).to_owned();
        let mut reduced = Reduced::new(components, units, loadings, y, white.max(noise / error.max(f64::MIN_POSITIVE)));
        reduced.is_enough = is_enough || (1.0 - white) * rest <= error.max(1e-6 * principal.variances[0]);
        let gaps = gap_errors(&principal.loadings, &principal.ridge(), &values, &values)?;
        // An error that many rows have is learned as a noise.
        let slight = gaps.iter().copied().filter(|&gap| gap < SLIGHT * principal.rest(0).0);
        let usual = Array1::from_iter(slight).mean().unwrap_or(0.0);
        Ok((reduced, gaps.into_iter().map(|gap| gap <= SMALL_GAP * (error + rest) + USUAL_GAPS * usual).collect()))
    }
}

impl Reduced {
    pub(super) fn new(
        components: Vec<Arc<Model>>,
        units: Vec<Unit>,
        loadings: Array2<f64>,
        y: Array2<f64>,
        noise_share: f64,
    ) -> Self {
        let y = y.as_standard_layout().into_owned();
        let scores = Array2::from_shape_fn((y.nrows(), components.len()), |(row, at)| components[at].data.y[row]);
        let mut residuals = standardised(&y, &units) - multiply(&scores, &loadings.t());
        let counts =
            residuals.map_axis(Axis(0), |column| column.iter().filter(|value| !value.is_nan()).count().max(1) as f64);
        residuals.mapv_inplace(|residual| if residual.is_nan() { 0.0 } else { residual });
        // The components were fitted to these rows, and leave more of a new one.
        let growth = (y.nrows() as f64 / (y.nrows() - components.len().min(y.nrows() - 1)) as f64).powi(2);
        let rest = residuals.pow2().sum_axis(Axis(0)) / counts * growth;
        let mut offsets = residuals.slice(s![..;y.nrows().div_ceil(RESIDUAL_ROWS), ..]).t().to_owned();
        let lengths = row_squares(&offsets).mapv(|square| square.max(f64::MIN_POSITIVE).sqrt());
        offsets *= &((&rest * (1.0 - noise_share)).sqrt() / lengths).insert_axis(Axis(1));
        Self {
            components,
            units,
            loadings,
            y,
            noise_share,
            rest,
            offsets,
            is_enough: true,
            dropped: 0,
            latest: Latest::default(),
        }
    }

    /// The rows that have a target and a weight.
    pub(super) fn usable_rows(y: &ArrayRef2<f64>, weights: Option<&[f64]>) -> Vec<usize> {
        let is_usable =
            |&row: &usize| y.row(row).iter().any(|y| !y.is_nan()) && weights.is_none_or(|weights| weights[row] > 0.0);
        (0..y.nrows()).filter(is_usable).collect()
    }

    pub fn targets(&self) -> usize {
        self.units.len()
    }

    /// Whether the components describe the targets, and are far fewer.
    pub(super) fn is_compact(&self) -> bool {
        self.is_enough && self.dropped == 0 && 2 * self.components.len() <= self.targets()
    }

    fn score_variances(&self) -> Array1<f64> {
        self.components.iter().map(|model| model.data.latent_moments().std.powi(2)).collect()
    }

    /// The covariance of the standardised targets' functions.
    pub(super) fn prior_covariance(&self) -> Array2<f64> {
        let noises = Array1::from_iter(self.components.iter().map(|model| model.values.noise_variance));
        let variances = (self.score_variances() - noises).mapv(|variance| variance.max(0.0));
        multiply(&(&self.loadings * &variances), &self.loadings.t()) + multiply(&self.offsets, &self.offsets.t())
    }

    /// The noise variance that a target has beside its components'.
    pub(super) fn own_noise(&self, target: usize) -> f64 {
        self.noise_share * self.rest[target] * self.units[target].scale.powi(2)
    }

    pub(super) fn models(self: &Arc<Self>) -> Vec<Model> {
        (0..self.targets()).map(|target| self.model(target)).collect()
    }

    /// A target's model. Its lengthscales are those of the first component.
    pub(super) fn model(self: &Arc<Self>, target: usize) -> Model {
        let (first, unit) = (&*self.components[0], self.units[target]);
        let rows = Vec::from_iter((0..self.y.nrows() as u32).filter(|&row| !self.y[(row as usize, target)].is_nan()));
        let member = Member { of: self.clone(), target, rows };
        let total = |of: &dyn Fn(&Model) -> f64, power: i32| -> f64 {
            member.weights().iter().zip(&self.components).map(|(weight, model)| weight.powi(power) * of(model)).sum()
        };
        let signal_variance = total(&|model| model.values.signal_variance, 2).max(1e-12 * unit.scale.powi(2));
        let mean = unit.origin + total(&Model::prior_mean, 1);
        let values = Hyperparameters {
            noise_variance: total(&|model| model.values.noise_variance, 2) + self.own_noise(target),
            stds: Vec::new(),
            ..rescaled(
                &first.data.structure,
                &first.values,
                mean,
                (signal_variance / first.values.signal_variance).sqrt(),
            )
        };
        let y = member.rows.iter().map(|&row| self.y[(row as usize, target)]).collect();
        let mut data = Observations { y, ..first.measured_observations().select(&member.rows) };
        let measured = unit.take_in(&mut data, values.noise_variance);
        let worst = self.components.iter().find(|model| !model.report.converged());
        let report = Report {
            log_marginal_likelihood: None,
            log_marginal_likelihood_is_exact: None,
            log_marginal_likelihood_error: None,
            ..worst.unwrap_or(&self.components[self.components.len() - 1]).report.clone()
        };
        let model = Model::new(data, first.settings.clone(), values, first.conditioned.clone(), report);
        Model { measured, seed: first.seed, reduced: Some(member), ..model }
    }

    /// Each target's model with its scores. One warning stands for all of theirs.
    pub(super) fn checked_models(self: &Arc<Self>, call: &Call, job: &Job<'_>) -> Result<Vec<Model>> {
        let (context, engine) = (&call.context(job.seed), &call.engine);
        let (count, total) = (self.components.len(), self.targets());
        let kept = 100.0 * (1.0 - self.rest.sum() / (self.rest.sum() + self.score_variances().sum()));
        engine.note(format!(
            "the {total} targets have {count} principal components, which hold {kept:.2}% of their variance. Each has hyperparameters of its own, and the report has the first's"
        ));
        if !self.is_enough {
            engine.warn(format!(
                "{count} principal components leave more of the targets than their models do, as happens if those have little in common or a feature moves along them. The stds allow for it; for better means, omit {}",
                Note::Name("correlate_targets")
            ));
        }
        if self.dropped > 0 {
            engine.warn(format!(
                "{} rows were left out, because their gaps cannot be filled from their other cells; to use them, omit {}",
                self.dropped,
                Note::Name("correlate_targets")
            ));
        }
        let mut models = self.models();
        let fit = Circumstances { has_learned: true, is_auto: job.open.is_some(), is_shared: false };
        let mut warnings = Vec::new();
        for model in models.iter_mut().filter(|model| job.checks && model.report.converged()) {
            let found = check(context, model, &[], fit)?;
            model.report.validation = found.as_ref().map(|found| found.scores);
            warnings.extend(found.and_then(|found| found.warning));
        }
        if let Some(first) = warnings.first().filter(|_| 10 * warnings.len() > total) {
            engine.warn(format!("{} of the {total} targets fail their check. For the first, {first}", warnings.len()));
        }
        for Model { report, .. } in &mut models {
            (report.notes, report.alarms, report.seconds) =
                (engine.notes(), engine.alarms.borrow().clone(), context.clock.seconds());
        }
        Ok(models)
    }

    /// The sum over the components of their mean squared errors on left-out rows.
    fn left_out_error(&self, beside: &Posterior) -> Result<f64> {
        let call = beside.runtime.call(beside.workload())?;
        self.components.iter().map(|model| left_out_square(&call.context(model.seed), model)).sum()
    }

    /// The models with further rows, along the same components. `beside` is one of the targets.
    pub(super) fn update(
        &self,
        beside: &Posterior,
        x: &ArrayRef2<f64>,
        y: &ArrayRef2<f64>,
        options: &Update,
    ) -> Result<Vec<Model>> {
        require!(
            options.noise_variances.is_none(),
            "this model's rows have no noise variances of their own; omit those of the new rows"
        );
        let ridge =
            self.rest.mean().unwrap_or(0.0) / self.score_variances().mapv(|variance| variance.max(f64::MIN_POSITIVE));
        let values = standardised(y, &self.units);
        if y.iter().any(|y| y.is_nan()) {
            let allowed = SMALL_GAP * (self.left_out_error(beside)? + self.rest.sum());
            let gaps = gap_errors(&self.loadings, &ridge, &values, &standardised(&self.y, &self.units))?;
            let count = gaps.into_iter().filter(|&gap| gap > allowed).count();
            require!(
                count == 0,
                "{count} of the new rows have gaps that cannot be filled from their other cells, as this model's principal components need; complete them, or leave them out"
            );
        }
        let scores = scores(&self.loadings, &values, &ridge)?;
        let update = |(model, scores): (&Arc<Model>, ndarray::ArrayView1<'_, f64>)| {
            Ok(beside.beside(model).update_quietly(x, &scores, options)?.model)
        };
        let components = self.components.iter().zip(scores.columns()).map(update).collect::<Result<_>>()?;
        let y = ndarray::concatenate![Axis(0), self.y, y.view()];
        Ok(Arc::new(Self::new(components, self.units.clone(), self.loadings.clone(), y, self.noise_share)).models())
    }
}

impl Member<Reduced> {
    /// Each component's factor in this target, on its latent scale.
    pub(super) fn weights(&self) -> Array1<f64> {
        &self.of.loadings.row(self.target) * self.of.units[self.target].scale
    }

    /// The variance of its function's offset.
    pub(super) fn offset_variance(&self) -> f64 {
        (1.0 - self.of.noise_share) * self.of.rest[self.target] * self.of.units[self.target].scale.powi(2)
    }

    /// The target's distribution, given the components'.
    pub(super) fn mixed(&self, weights: &Array1<f64>, each: impl Iterator<Item = Normal>) -> Normal {
        let start = Normal { mean: self.of.units[self.target].origin, variance: self.offset_variance() };
        each.zip(weights).fold(start, |sum, (at, weight)| Normal {
            mean: sum.mean + weight * at.mean,
            variance: sum.variance + weight * weight * at.variance,
        })
    }
}
