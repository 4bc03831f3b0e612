//! Observed gradients: a target's derivatives are further outputs of a [`Joint`].

use ndarray::{Array1, ArrayRef1, ArrayRef2};

use super::joint::{Cell, Joint, Plan, check_all};
use super::{Member, Unit};
use crate::columnwise::{median, moments};
use crate::error::{Result, invalid, refuse, require};
use crate::kernel::{Inputs, Kernel, Nature, Outputs, Setting};
use crate::likelihood::Warp;
use crate::limits;
use crate::model::job::Job;
use crate::model::posterior::Model;
use crate::model::runtime::{Call, Runtime};
use crate::model::{Gp, Posterior, Update};
use crate::names::find;
use crate::observations::Observations;
use crate::solver::Algorithm;

/// A derivative is doubtful if it typically lies this many stds from the slope of the targets, or that slope lies so many on the
/// other side of zero.
const FAR: f64 = 2.0;
const OPPOSED: f64 = 0.3;
/// The targets alone say nothing of slopes unless their left-out error is under this share of a constant's.
const USEFUL: f64 = 0.8;

/// Each input's name, with the target's derivative in it at each row. NaN is not observed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gradients(pub Vec<(String, Vec<f64>)>);

impl Gradients {
    /// Each one's input and its derivatives, for rows with these inputs. On a log scale they become those in the logarithm.
    fn bind(&self, inputs: &Inputs, held: &ArrayRef2<f64>) -> Result<Vec<(usize, Array1<f64>)>> {
        let names = Vec::from_iter(inputs.columns.iter().map(|column| column.name.clone()));
        let mut bound: Vec<(usize, Array1<f64>)> = Vec::new();
        for (name, values) in &self.0 {
            let column = &inputs.columns
                [find(&names, name).map_err(|reason| invalid!("among the gradient's inputs, {reason}"))?];
            let k = column.places.start;
            require!(bound.iter().all(|other| other.0 != k), "the derivative in '{name}' is given twice; give it once");
            require!(
                values.len() == held.nrows() && values.iter().all(|value| !value.is_infinite()),
                "the derivative in '{name}' needs a finite value or NaN for each of the {} rows",
                held.nrows()
            );
            bound.push(match column.nature {
                Nature::Number | Nature::Date => (k, values.clone().into()),
                Nature::Logarithm => (k, held.column(k).exp() * ndarray::aview1(values)),
                Nature::Indicator | Nature::OneHot | Nature::Code => {
                    refuse!("'{name}' is a category, so nothing has a derivative in it; omit that")
                }
            });
        }
        bound.retain(|(_, values)| values.iter().any(|value| !value.is_nan()));
        Ok(bound)
    }

    pub fn on(&self, rows: &[usize]) -> Self {
        Self(self.0.iter().map(|(name, all)| (name.clone(), rows.iter().map(|&row| all[row]).collect())).collect())
    }

    pub fn are_observed(&self) -> bool {
        self.0.iter().any(|(_, values)| values.iter().any(|value| !value.is_nan()))
    }
}

fn cells_of(output: usize, values: &ArrayRef1<f64>) -> impl Iterator<Item = Cell> {
    values.iter().enumerate().filter(|pair| !pair.1.is_nan()).map(move |(row, &value)| (row, output, value))
}

/// Whether learning has taken the targets or some derivative as largely noise. One that changes the target by under a tenth of
/// its std does no harm.
fn has_disagreement(joint: &Joint) -> bool {
    let Model { data, values, .. } = &*joint.whole;
    let tasks = data.structure.outputs().map_or(Vec::new(), |tasks| tasks.of_rows(&data.x.coordinates));
    values.kernel[data.structure.noises()].iter().enumerate().any(|(task, &noise)| {
        let own = Array1::from_iter(tasks.iter().zip(&data.y).filter(|pair| *pair.0 == task).map(|pair| *pair.1));
        noise > 1e-2_f64.max(0.6 * own.pow2().mean().unwrap_or(0.0))
    })
}

impl Gp {
    /// The inputs whose derivatives lie far from the slopes of a model of the targets alone, as under a wrong sign, unit or column.
    fn doubtful_derivatives(&self, data: &Observations, bound: &[(usize, Array1<f64>)]) -> Result<Vec<String>> {
        let x = &data.x.coordinates;
        let mut gp = Self::new(Kernel::matern52()).with_seed(self.seed);
        gp.runtime = Runtime { solver: self.runtime.solver.auxiliary(), ..self.runtime.clone() };
        let alone = gp.fit(x, &ndarray::aview1(&data.y))?;
        if alone.report().validation.is_none_or(|scores| scores.rmse > USEFUL * scores.baseline_rmse) {
            return Ok(Vec::new());
        }
        let slopes = alone.samples().gradient(x)?;
        let is_far = |(k, observed): &&(usize, Array1<f64>)| {
            let known = slopes.outer_iter().zip(observed).filter(|pair| !pair.1.is_nan());
            let each = Vec::from_iter(known.map(|(slopes, &observed)| (observed, moments(slopes.column(*k)))));
            let is_opposed =
                median(each.iter().map(|(observed, (mean, std))| observed.signum() * mean / std)) < -OPPOSED;
            is_opposed || median(each.iter().map(|(observed, (mean, std))| (observed - mean).abs() / std)) > FAR
        };
        Ok(bound.iter().filter(is_far).map(|(k, _)| data.structure.inputs.owner(*k).name.clone()).collect())
    }

    /// The model of one target with its observed derivatives.
    pub(in crate::model) fn fit_with_gradients(&self, call: &Call, job: Job<'_>) -> Result<Model> {
        let (data, context) = (&job.data, call.context(job.seed));
        require!(
            self.target_options.is_plain() && data.noise.is_none() && self.fidelity.is_none(),
            "observed gradients go with a plain Gaussian target, and no transform, fidelity or noise that differs between rows; omit that"
        );
        require!(
            matches!(context.options.algorithm, Algorithm::Auto | Algorithm::Cholesky),
            "observed gradients are solved by Cholesky factorisation alone; choose the auto solver"
        );
        job.inspect(&context)?;
        let bound = self.gradients.bind(&data.structure.inputs, &data.x.coordinates)?;
        let derivatives = bound.iter().zip(1..).flat_map(|((_, values), output)| cells_of(output, values));
        let cells = Vec::from_iter(cells_of(0, &ndarray::aview1(&data.y)).chain(derivatives));
        limits::DERIVATIVE_ROWS.check(cells.len())?;
        limits::check_memory(1.2 * (cells.len() as f64).powi(2), "a model with these gradients", "give fewer of them")?;

        // A derivative is scaled to the change that it makes over its input's spread.
        let spread =
            |k: usize| Some(moments(data.x.coordinates.column(k)).1).filter(|spread| spread.is_normal()).unwrap_or(1.0);
        let changes = Vec::from_iter(bound.iter().map(|&(k, _)| (k, spread(k))));
        let of_values = Unit::new(&data.y, (None, Warp::None), self.prior_mean.fixed())?;
        let of_derivative =
            |&(_, change): &(usize, f64)| Unit { origin: 0.0, scale: of_values.scale / change, ..of_values };
        let of_target = job.settings.noise_variance.scaled(of_values.scale.powi(-2));
        let others = if of_target.fixed() == Some(0.0) { of_target.clone() } else { Setting::Free };
        let plan = Plan {
            cells,
            units: std::iter::once(of_values).chain(changes.iter().map(of_derivative)).collect(),
            outputs: Outputs {
                is_hidden: true,
                noises: [vec![of_target], vec![others; changes.len()]].concat(),
                derivatives: changes,
            },
            node: |node, _| node.clone(),
            has_means: false,
        };
        let job = Job { searches: self.chooses_kernel(), ..job };
        let mut data = job.data.clone();
        let node = data.structure.node.clone().with_variances_times(of_values.scale.powi(-2));
        data.structure = crate::kernel::Structure::new(node, data.structure.inputs.clone())?.into();
        let job = Job { data, ..job };
        let joint = Joint::fit(call, &job, plan)?;
        if has_disagreement(&joint)
            && let names @ [_, ..] = &self.doubtful_derivatives(&job.data, &bound)?[..]
        {
            call.engine.warn(format!(
                "the derivatives in {} disagree with how the targets change, which may spoil the whole model; check their columns, signs and units",
                crate::text::listed(names)
            ));
        }
        Ok(check_all(call, joint.models()?, &[], self.auto)?.swap_remove(0))
    }
}

impl Member<Joint> {
    /// This target's model with further rows, and with any derivatives at those.
    pub(in crate::model) fn update(
        &self,
        target: &Posterior,
        x: &ArrayRef2<f64>,
        y: &ArrayRef1<f64>,
        options: &Update,
    ) -> Result<Model> {
        let (inputs, held) = (&target.structure().inputs, target.model.read(x, "x")?);
        let known =
            self.of.whole.data.structure.inputs.outputs.as_ref().map_or(&[][..], |outputs| &outputs.derivatives);
        let mut cells = Vec::from_iter(cells_of(self.target, y));
        for (k, values) in options.gradients.bind(inputs, &held.coordinates)? {
            let Some(at) = known.iter().position(|derivative| derivative.0 == k) else {
                refuse!("the first fit had no derivative in '{}'; omit it, or fit again with it", inputs.owner(k).name);
            };
            cells.extend(cells_of(1 + at, &values));
        }
        if !known.is_empty() {
            limits::DERIVATIVE_ROWS.check(self.of.whole.data.len() + cells.len())?;
        }
        Ok(self.of.update(target, x, cells, options)?.swap_remove(self.target))
    }
}
