//! Correlated targets: which model they get, whether `auto` takes it, and what it says of them together.

use std::sync::Arc;

use ndarray::{Array2, Array4, ArrayRef2, Axis, s};

use super::joint::{Cell, Joint, Plan, check_all};
use super::{Reduced, Unit};
use crate::error::{Error, Result, invalid, require};
use crate::kernel::{Family, Leaf, Node, Outputs, Setting};
use crate::learn::TIME_SHARE;
use crate::likelihood::{Likelihood, Noise, Transform, Warp};
use crate::limits;
use crate::model::auto::{MARGIN, Open, keeps_few_samples, with_form};
use crate::model::held_out::HeldOut;
use crate::model::job::Job;
use crate::model::posterior::Model;
use crate::model::runtime::Call;
use crate::model::update::LATENT_VIEW;
use crate::model::{Gp, Posterior, Posteriors, Update};
use crate::note::Note;

/// More targets than these are reduced to their principal components, if they have this share of their cells, and each has half of its own.
const FEW_TARGETS: usize = 12;
const MOSTLY_FILLED: f64 = 0.8;
/// Beyond this many, the correlations alone would take minutes to learn.
const MOST_JOINT: usize = 64;
const LEAST_ROWS: usize = 3;

/// The transform that a target was given, and the map that it stands for.
pub(super) type Warped = (Option<Transform>, Warp);

/// The targets as a fit was given them.
pub(in crate::model) struct Targets<'a> {
    /// It has all the rows, and no target.
    pub whole: &'a Job<'a>,
    /// A column for each, in which NaN is missing.
    pub y: &'a ArrayRef2<f64>,
    pub names: &'a [String],
}

fn cells_of(y: &ArrayRef2<f64>) -> Vec<Cell> {
    y.indexed_iter().filter(|cell| !cell.1.is_nan()).map(|((row, target), &value)| (row, target, value)).collect()
}

impl Targets<'_> {
    /// A warning of two targets that are the same readings, as in two units. Their noise would be taken for a signal.
    fn copy_warning(&self) -> Option<String> {
        let is_copy = |&(a, b): &(usize, usize)| {
            let both = self
                .y
                .rows()
                .into_iter()
                .map(|row| [row[a], row[b]])
                .filter(|pair| !pair[0].is_nan() && !pair[1].is_nan());
            let both = Array2::from(Vec::from_iter(both.take(1000)));
            let Some(mean) = both.mean_axis(Axis(0)).filter(|_| both.nrows() >= 2 * LEAST_ROWS) else { return false };
            let centred = both - mean;
            let products = centred.t().dot(&centred);
            products[(0, 1)].powi(2) > (1.0 - 1e-9) * products[(0, 0)] * products[(1, 1)]
        };
        let (a, b) = (0..self.names.len()).flat_map(|b| (0..b).map(move |a| (a, b))).find(is_copy)?;
        Some(format!(
            "'{}' is a copy of '{}', perhaps in another unit, so its noise counts as a second measurement and the intervals are too narrow; leave one out",
            self.names[b], self.names[a]
        ))
    }

    pub(super) fn units(&self, warps: &[Warped], origin: Option<f64>) -> Result<Vec<Unit>> {
        let known = |k: usize| Vec::from_iter(self.y.column(k).iter().copied().filter(|y| !y.is_nan()));
        warps.iter().enumerate().map(|(k, &warp)| Unit::new(&known(k), warp, origin)).collect()
    }
}

impl Gp {
    /// The option that keeps targets from being correlated, if there is one.
    fn obstacle(&self) -> Result<Option<&'static str>> {
        let options = self.target_options;
        let has_given_variance = self.kernel.node()?.leaves().iter().any(|leaf| leaf.variance != Setting::Free);
        let obstacles = [
            (options.likelihood != Likelihood::Gaussian, "classes, counts or Student's noise"),
            (self.separate_targets, "a separate kernel for each"),
            (options.noise != Noise::Constant || options.has_extra_noise, "a varying or an extra noise"),
            (self.fidelity.is_some(), "fidelities"),
            (has_given_variance, "a given signal variance, since each learns its own"),
            (self.prior_mean != Setting::Free && self.prior_mean.fixed().is_none(), "bounds on the prior mean"),
        ];
        Ok(obstacles.into_iter().find(|obstacle| obstacle.0).map(|obstacle| obstacle.1))
    }

    fn is_reducible(&self, y: &ArrayRef2<f64>) -> bool {
        let filled = y.iter().filter(|y| !y.is_nan()).count() as f64 / y.len() as f64;
        let has_plain_noise =
            self.noise_variances.is_none() && [Setting::Free, Setting::at(0.0)].contains(&self.noise_variance);
        let is_known = |y: ndarray::ArrayView1<'_, f64>| 2 * y.iter().filter(|y| !y.is_nan()).count() >= y.len();
        y.ncols() > FEW_TARGETS
            && filled >= MOSTLY_FILLED
            && y.columns().into_iter().all(is_known)
            && has_plain_noise
            && self.prior_mean == Setting::Free
    }

    /// The models of targets that were asked to be correlated. `jobs` are those of each alone.
    pub(in crate::model) fn fit_correlated<'j>(
        &self,
        call: &Call,
        targets: &Targets<'_>,
        jobs: impl Iterator<Item = Result<Job<'j>>>,
    ) -> Result<Vec<Model>> {
        if let Some(obstacle) = self.obstacle()? {
            return Err(invalid!(
                "correlated targets do not go with {obstacle}; omit that, or {}",
                Note::Name("correlate_targets")
            ));
        }
        let context = &call.context(self.seed);
        let is_reduced = self.is_reducible(targets.y);
        let warp_of = |(at, job): (usize, Result<Job<'j>>)| {
            // Of hundreds, the first speaks for all.
            let mut job = Job { remarks: at == 0 || !is_reduced, ..job? };
            job.data.drop_weightless()?;
            if job.remarks {
                job.inspect(context)?;
            }
            let open = Open { transform: job.open.is_some_and(|open| open.transform), ..Open::default() };
            // Hundreds of fits would take too long, so there a power suits the target's values alone.
            if (open.transform || job.target_options.learns_transform()) && !is_reduced {
                job = with_form(context, Job { searches: false, ..job }, open)?.job;
            }
            job.transform();
            Ok((job.target_options.transform, job.target().0.warp))
        };
        let warps: Vec<Warped> = jobs.enumerate().map(warp_of).collect::<Result<_>>()?;
        if is_reduced {
            return self.fit_reduced(call, targets, &warps)?.checked_models(call, targets.whole);
        }
        check_all(call, self.fit_joint(call, targets, &warps)?.models()?, targets.names, self.auto)
    }

    fn fit_joint(&self, call: &Call, targets: &Targets<'_>, warps: &[Warped]) -> Result<Arc<Joint>> {
        require!(
            warps.len() <= MOST_JOINT,
            "over {MOST_JOINT} correlated targets need 80% of all their cells and half of each one's, and take no given noise variance or prior mean; change that, or omit {}",
            Note::Name("correlate_targets")
        );
        for (y, name) in targets.y.columns().into_iter().zip(targets.names) {
            require!(
                y.iter().filter(|y| !y.is_nan()).count() >= LEAST_ROWS,
                "'{name}' has fewer than {LEAST_ROWS} values, which cannot show how it goes with the other targets; add some, or leave it out"
            );
        }
        targets.copy_warning().into_iter().for_each(|warning| call.engine.warn(warning));
        let units = targets.units(warps, self.prior_mean.fixed())?;
        let noise = |unit: &Unit| self.noise_variance.scaled(unit.scale.powi(-2));
        let noises = if self.noise_variances.is_some() { Vec::new() } else { units.iter().map(noise).collect() };
        // Each summand has correlations of its own.
        let node = |node: &Node, name: &str| {
            let tasks = Node::Leaf(Leaf::new(Family::Coregion).on([name]));
            node.summands()
                .iter()
                .map(|summand| summand.clone().times(tasks.clone()))
                .reduce(Node::plus)
                .expect("one at least")
        };
        let plan = Plan {
            cells: cells_of(targets.y),
            units,
            outputs: Outputs { is_hidden: true, noises, derivatives: Vec::new() },
            node,
            has_means: self.prior_mean == Setting::Free,
        };
        let mut job = Job { searches: self.chooses_kernel(), ..targets.whole.clone() };
        if !self.given.samples {
            keeps_few_samples(&call.context(self.seed), [&mut job], plan.cells.len());
        }
        Joint::fit(call, &job, plan)
    }

    /// Under `auto`, the models of many targets that a few principal components describe well.
    pub(in crate::model) fn try_reduced(&self, call: &Call, targets: &Targets<'_>) -> Result<Option<Vec<Model>>> {
        let has_classes =
            || targets.y.columns().into_iter().any(|y| y.iter().all(|&y| y == 0.0 || y == 1.0) && y.sum() > 0.0);
        if !self.may_try(call)?
            || !self.is_reducible(targets.y)
            || self.target_options.transform.is_some()
            || has_classes()
        {
            return Ok(None);
        }
        let notes = call.engine.notes();
        let reduced = match self.fit_reduced(call, targets, &vec![(None, Warp::None); targets.names.len()]) {
            Err(Error::InvalidInput(_)) => None,
            other => Some(other?).filter(|reduced| reduced.is_compact()),
        };
        let Some(reduced) = reduced else {
            call.engine.restore_notes(notes);
            return Ok(None);
        };
        call.engine.note(format!("{} chose: {}", Note::Name("auto"), Note::Switch("correlate_targets")));
        reduced.checked_models(call, targets.whole).map(Some)
    }

    /// Whether `auto` may try correlations. A checkpoint holds one solve, and ranks must not choose apart.
    fn may_try(&self, call: &Call) -> Result<bool> {
        let context = call.context(self.seed);
        let is_free =
            context.options.checkpoint.is_none() && call.engine.team.ranks() == 1 && !context.clock.past(TIME_SHARE);
        Ok(self.auto && is_free && self.refinement == 0 && self.obstacle()?.is_none())
    }

    /// Under `auto`, the correlated models in place of these independent ones, if some target clearly gains and none clearly loses.
    pub(in crate::model) fn try_joint(
        &self,
        call: &Call,
        targets: &Targets<'_>,
        alone: &[Model],
    ) -> Result<Option<Vec<Model>>> {
        let is_usable = |model: &Model| {
            model.target_options().likelihood == Likelihood::Gaussian && model.report.validation.is_some()
        };
        if !self.may_try(call)? || alone.len() > FEW_TARGETS || !alone.iter().all(is_usable) {
            return Ok(None);
        }
        let (context, notes) = (&call.context(self.seed), call.engine.notes());
        call.engine.restore_notes(Vec::new());
        let warps = Vec::from_iter(alone.iter().map(|model| (model.target_options().transform, model.warped().warp)));
        let together = match self.fit_joint(call, targets, &warps).and_then(|joint| joint.models()) {
            Err(Error::InvalidInput(_) | Error::TooLarge(_) | Error::NotConverged(_)) => Vec::new(),
            other => other?,
        };
        let (mut gains, mut loses) = (false, false);
        for (together, alone) in together.iter().zip(alone).filter(|pair| pair.0.report.converged()) {
            let [together, alone] = [HeldOut::of_model(context, together)?, HeldOut::of_model(context, alone)?];
            gains |= together.beats(context, &alone, MARGIN)?;
            loses |= alone.beats(context, &together, 2.0 * MARGIN)?;
        }
        if !gains || loses {
            call.engine.restore_notes(notes);
            return Ok(None);
        }
        call.engine.note(format!("{} chose: {}", Note::Name("auto"), Note::Switch("correlate_targets")));
        check_all(call, together, targets.names, true).map(Some)
    }
}

impl Posteriors {
    /// The correlations between the targets' latent functions under the prior, if they are correlated: targets × targets.
    ///
    /// ```
    /// # use dualgp::{*, ndarray::*};
    /// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
    /// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
    /// let opposite = x.column(0).mapv(|x| 0.1 * (70.0 * x).cos() - 3.0 * x.sin());
    /// let models = Gp::default().with_correlate_targets(true).fit_targets(&x, &stack![Axis(1), y, opposite])?;
    /// assert!(models.target_correlation().unwrap()[(0, 1)] < -0.9);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn target_correlation(&self) -> Option<Array2<f64>> {
        let of_joint = |joint: &Arc<Joint>| joint.whole.data.structure.output_covariance(&joint.whole.values.kernel);
        let covariance = self.joint().filter(|joint| joint.targets() > 1).and_then(of_joint);
        let covariance = covariance.or_else(|| self.reduced().map(|reduced| reduced.prior_covariance()))?;
        let stds = covariance.diag().sqrt().mapv(|std| std.max(1e-150));
        let entry = |(a, b): (usize, usize)| {
            if a == b { 1.0 } else { (covariance[(a, b)] / stds[a] / stds[b]).clamp(-1.0, 1.0) }
        };
        Some(Array2::from_shape_fn(covariance.dim(), entry))
    }

    /// The exact covariance of every target's function at every query with every other: queries × targets × queries × targets.
    /// Between targets that are not correlated it is zero.
    pub fn predict_joint_covariance<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array4<f64>> {
        let (first, count) = (&self.targets[0], self.targets.len());
        self.targets.iter().try_for_each(|target| target.require_linear("a joint covariance"))?;
        limits::COVARIANCE_ROWS.check(x.nrows() * count)?;
        limits::check_memory(
            2.0 * ((x.nrows() * count) as f64).powi(2),
            "this joint covariance",
            "ask for fewer queries",
        )?;
        first.model.read(x, "the query")?;
        let x = &x.mapv(Into::into);
        if let Some(joint) = self.joint() {
            return joint.covariance(first, x);
        }
        if let Some(reduced) = self.reduced() {
            return reduced.covariance(first, x);
        }
        let mut out = Array4::zeros((x.nrows(), count, x.nrows(), count));
        for (k, target) in self.targets.iter().enumerate() {
            out.slice_mut(s![.., k, .., k]).assign(&target.predict_covariance(x)?);
        }
        Ok(out)
    }

    /// The models after an update, if the targets are correlated.
    pub(in crate::model) fn update_together(
        &self,
        x: &ArrayRef2<f64>,
        y: &ArrayRef2<f64>,
        options: &Update,
    ) -> Result<Vec<Model>> {
        let first: &Posterior = &self.targets[0];
        require!(!first.is_latent, "{LATENT_VIEW}");
        require!(!options.gradients.are_observed(), "gradients go with one target alone; omit them");
        first.model.read(x, "x")?;
        match (self.joint(), self.reduced()) {
            (Some(joint), _) => joint.update(first, x, cells_of(y), options),
            (_, Some(reduced)) => {
                let rows = Reduced::usable_rows(y, options.weights.as_deref());
                reduced.update(first, &x.select(Axis(0), &rows), &y.select(Axis(0), &rows), &options.on(&rows))
            }
            _ => Err(invalid!("these are only some of the targets that were fitted together; update each alone")),
        }
    }
}
