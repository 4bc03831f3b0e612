//! Refining hyperparameters on all the data, by the pathwise estimator (Lin et al. 2024, "Improving
//! Linear System Solvers for Hyperparameter Optimisation in Iterative Gaussian Processes").
//!
//! The weights w = A⁻¹(f₀(X) + ζ) of a posterior sample have covariance A⁻¹. So the gradient of the
//! negative log likelihood is ½ E[wᵀAᵢw] − ½ αᵀAᵢα. The draws stay fixed, so each solve starts from the last.

use ndarray::{Array1, Array2, Axis, s};

use super::curvature::Curvature;
use super::newton;
use super::objective::Evaluation;
use super::parameters::Parameters;
use crate::backend::{Term, product};
use crate::columnwise::dots;
use crate::condition::{Conditioned, Functions, Prior, Start, gradients};
use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::kernel::Role;
use crate::observations::Observations;
use crate::progress::{Progress, Stage};
use crate::report::Precision;
use crate::solver::{Context, Options};

const PROBES: usize = 16;

/// Takes damped Newton steps, with the blocks' `curvature` standing in for that of all the data.
pub(super) fn refine(
    context: &Context<'_>,
    data: &Observations,
    parameters: &Parameters,
    mut theta: Array1<f64>,
    mut curvature: Curvature,
    steps: usize,
) -> Result<(Hyperparameters, Option<Conditioned>)> {
    let options =
        Options { tolerance: Some(3e-3), max_passes: Some(30.0), best_effort: true, ..context.options.auxiliary() };
    let context = &Context { options: &options, ..*context };
    curvature.scale(1.5);
    let mut at = Evaluation { value: 0.0, gradient: Array1::zeros(theta.len()), curvature };
    let mut last = None;
    for step in 0..steps {
        context.observer.tell(&Progress::new(Stage::Learning, step as f64 / steps as f64))?;
        if context.engine.team.any(context.clock.past(super::TIME_SHARE))? {
            break;
        }
        theta = context.engine.team.of_root(&theta.to_vec())?.into();
        let values = parameters.values(&theta);
        let prior = Prior::draw(data, &values, Prior::features_for(PROBES), PROBES, context.seed);
        let model = Conditioned::new(context, data, &values, prior, last.as_ref().map(Start::Near))?.0;
        at.gradient = gradient(context, data, parameters, &model)?;
        (theta, last) = (newton::step(parameters, &theta, &at, 0.5), Some(model));
    }
    Ok((parameters.values(&theta), last))
}

fn gradient(
    context: &Context<'_>,
    data: &Observations,
    parameters: &Parameters,
    model: &Conditioned,
) -> Result<Array1<f64>> {
    let functions = &model.functions;
    let Parameters { signal: at_signal, noise: at_noise, mean: at_mean, .. } = *parameters;
    let system = &functions.system;
    let weights = &functions.weights;
    let columns = functions.weights.ncols();
    // Each column's weight in the gradient: −½ for the mean, and a total of ½ for the draws.
    let shares = Array1::from_shape_fn(columns, |c| {
        if functions.columns().is_draw(c) { 0.5 / functions.draws() as f64 } else { -0.5 }
    });
    let mut noisy = Array2::zeros(weights.dim());
    context.matrix(system).add_noise(&mut noisy, 1.0, weights);

    let mut gradient = Array1::zeros(parameters.low.len());
    gradient[at_noise] = dots(weights, &noisy).dot(&shares);
    gradient[at_signal] = dots(weights, &model.rhs).dot(&shares) - gradient[at_noise];
    gradient[at_mean] =
        -functions.columns().outputs_of(weights).sum() * parameters.scale / system.signal_variance.sqrt();
    for (repeats, merged) in data.repeats(&model.support, &model.position(data)).iter().zip(&system.noise) {
        let noise_variance = merged * (1.0 + repeats.twins) * system.signal_variance;
        gradient[at_noise] += 0.5 * (repeats.freedom - repeats.scatter / noise_variance);
    }
    let is_plain = data.structure.is_simple && data.structure.maps.len() == 1;
    let is_direct = |at: usize| is_plain && at < system.points().codes().start;
    let mut sums = Array1::<f64>::zeros(system.points().dims());
    if parameters.of_kernel().any(|(at, ..)| is_direct(at)) {
        // wᵀ(∂K/∂log ℓₖ)w = −2 Σᵢ wᵢ zᵢₖ ∂ₖ(k(·, X)w)(zᵢ).
        for rows in crate::points::ranges(system.len(), 4096) {
            let points = system.points().slice(rows.clone());
            let weighted = (&weights.slice(s![rows, ..]) * &shares).insert_axis(Axis(2));
            let derivatives =
                gradients(&points, columns, |at, chosen| functions.kernel_derivatives(context.engine, at, chosen))?;
            sums += &((derivatives * weighted).sum_axis(Axis(1)) * &points.coordinates).sum_axis(Axis(0));
        }
    }
    for (at, _, slot) in parameters.of_kernel() {
        gradient[slot] =
            if is_direct(at) { -2.0 * sums[at] } else { by_difference(context, data, model, at)?.dot(&shares) };
    }
    Ok(gradient)
}

/// Each column's wᵀ(∂K/∂log p)w for the kernel's hyperparameter of this number, by a central difference.
fn by_difference(context: &Context<'_>, data: &Observations, model: &Conditioned, at: usize) -> Result<Array1<f64>> {
    let Functions { system, weights, .. } = &*model.functions;
    let held = data.x.select(&model.support);
    let structure = &data.structure;
    // The step in a period must be small enough to barely change the phase of any row.
    let step = match structure.hyperparameters[at].role {
        Role::Period(k) => {
            let turns = (&held.coordinates.column(k) - model.embedding.centre[k]) / model.embedding.values[at];
            1e-3 / turns.fold(1.0, |most: f64, turns| most.max(turns.abs()))
        }
        _ => 0.01,
    };
    let energy = |step: f64| {
        context.check_cancelled()?;
        let mut embedding = model.embedding.clone();
        let value = &mut embedding.values[at];
        *value = if structure.hyperparameters[at].role == Role::Angle {
            *value + step.to_degrees()
        } else {
            *value * step.exp()
        };
        let growth = structure.total(&embedding.values).map_or(1.0, |total| total / system.signal_variance);
        let points = embedding.apply(held.clone());
        let term = Term::kernel(&points, weights);
        let image = context.engine.run(Precision::F64, |backend| product(backend, system.covariance, &points, term));
        image.map(|image| growth * dots(weights, &image))
    };
    Ok((energy(step)? - energy(-step)?) / (2.0 * step))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{Device, Engine, Host, Workload};
    use crate::kernel::{Inputs, Trend};
    use crate::learn::block::Block;
    use crate::learn::objective::evaluate;
    use crate::learn::objective::tests::example;
    use crate::progress::{Clock, Observer};

    #[test]
    fn the_pathwise_gradient_tends_to_the_exact_one() {
        let trended = Inputs { trend: Some(Trend::Linear), ..Inputs::numbered(3, 0) };
        let others =
            [("matern32", 0), ("minmax", 0), ("matern32", 1)].map(|(name, levels)| (name, Inputs::numbered(3, levels)));
        for (covariance, inputs) in others.into_iter().chain([
            ("rq(column_1) * periodic(column_2) + matern12", trended),
            ("rbf(column_1..column_3, angle=auto)", Inputs::numbered(3, 0)),
        ]) {
            let (data, settings) = example(covariance, inputs, 150);
            let parameters = Parameters::new(&data, &settings).unwrap();
            let mut theta = parameters.guess(0.4, 2.0, 0.4);
            // The estimate of a short period's gradient is too noisy to compare.
            let periods = parameters.of_kernel().filter(|(_, role, _)| matches!(role, Role::Period(_)));
            periods.for_each(|(.., slot)| theta[slot] = 4f64.ln());
            let exact =
                evaluate(&[Block::new(Host::Tuned, &data, &parameters).unwrap()], &parameters, &theta, true).unwrap();
            let engine = Engine::open(Device::Cpu, Workload::HUGE).unwrap();
            let context = Context {
                engine: &engine,
                options: &Options::default(),
                observer: &Observer::default(),
                clock: &Clock::start(None),
                seed: 0,
                job: Default::default(),
            };
            let prior = Prior::draw(&data, &parameters.values(&theta), 16_384, 500, 1);
            let model = Conditioned::new(&context, &data, &parameters.values(&theta), prior, None).unwrap().0;
            let found = gradient(&context, &data, &parameters, &model).unwrap();
            let free: Vec<usize> = (0..theta.len()).filter(|&i| parameters.low[i] < parameters.high[i]).collect();
            let [found, exact] = [found, exact.gradient].map(|all| all.select(Axis(0), &free));
            let largest = exact.fold(0.0, |most: f64, value| most.max(value.abs()));
            assert!(
                (&found - &exact).iter().all(|gap| gap.abs() < 0.05 * largest),
                "{covariance}: {found} against {exact}"
            );
        }
    }
}
