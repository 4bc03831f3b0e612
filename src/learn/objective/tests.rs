//! The likelihood and its derivatives, against the textbook formula.

use super::*;
use crate::backend::Host;
use crate::hyperparameters::Settings;
use crate::kernel::{Embedding, Inputs, Outputs, Setting, Structure, Tasks, Trend, parse};
use crate::likelihood::Likelihood;
use crate::observations::Observations;
use crate::points::Points;
use crate::random::{Stream, normal};
use crate::vecchia::Group;
use rand::RngExt;

/// Rows with three inputs, of which some repeat.
pub fn example_rows(n: usize) -> (Array2<f64>, Vec<f64>) {
    let generator = &mut Stream::Check.generator(3, 0);
    let x = Array2::from_shape_fn((n, 3), |_| f64::from(generator.random_range(0..6 + n as u8 / 16)));
    let y = x.rows().into_iter().map(|x| (0.5 * x[0]).sin() + 0.2 * x[1] + 0.3 * normal(generator)).collect();
    (x, y)
}

/// Those rows, and settings that leave everything free.
pub fn example(kernel: &str, inputs: Inputs, n: usize) -> (Observations, Settings) {
    let (x, y) = example_rows(n);
    let node = parse(kernel).unwrap();
    let structure = std::sync::Arc::new(Structure::new(node.clone(), inputs.with_tasks(&node, &x).unwrap()).unwrap());
    let x = Points::read(&x, structure.holds_counts(), "x").unwrap();
    let data = Observations::new(structure, Default::default(), x, y);
    let settings = Settings { noise_variance: Setting::Free, prior_mean: Setting::Free, priors: true, is_draft: false };
    let settings = settings.under(&data);
    (data, settings)
}

/// The textbook formula, on the rows as given.
fn plain(data: &Observations, parameters: &Parameters, theta: &Array1<f64>) -> f64 {
    let values = parameters.values(theta);
    let n = data.y.len();
    let x = Embedding::new(&data.structure, &data.x, values.kernel.clone()).apply(data.x.clone());
    let firsts = crate::points::first_occurrences(&data.x);
    let jitter =
        |i: usize, j: usize| f64::from(firsts[i] == firsts[j]) * crate::learn::block::jitter(data.structure.covariance);
    let ratios = data.structure.relative_noise(&values.kernel, &data.x.coordinates).unwrap_or(vec![1.0; n]);
    let matrix = Array2::from_shape_fn((n, n), |(i, j)| {
        values.signal_variance * (data.structure.covariance.pair(&x, i, &x, j).0 + jitter(i, j))
            + f64::from(i == j) * values.noise_variance * ratios[i]
    });
    let factor = Cholesky::new(matrix).unwrap();
    let mut y = &data.targets() - values.prior_mean;
    factor.whiten(&mut y);
    let mut value = 0.5 * ((&y * &y).sum() + factor.log_determinant());
    if let Some((basis, embedding)) = &parameters.trend {
        let mut basis = basis.at(&embedding.apply(data.x.clone()));
        factor.whiten(&mut basis);
        let small = Cholesky::new(basis.t().dot(&basis)).unwrap();
        let mut explained = basis.t().dot(&y);
        small.whiten(&mut explained);
        value += 0.5 * (small.log_determinant() - explained.pow2().sum());
    }
    value
}

#[test]
fn a_rows_surprise_is_what_it_adds_to_the_plain_formula() {
    let (data, settings) = example("matern32", Inputs::numbered(3, 0), 70);
    let parameters = Parameters::new(&data, &settings).unwrap();
    let theta = parameters.guess(0.8, 1.3, 0.2);
    let mut rows = Block::new(Host::Tuned, &data, &parameters).unwrap();
    rows.cap_repeats();
    let without = |row: u32| {
        let others: Vec<u32> = (0..70).filter(|&other| other != row).collect();
        Observations {
            x: data.x.select(&others),
            y: others.iter().map(|&i| data.y[i as usize]).collect(),
            ..data.clone()
        }
    };
    let added =
        |row| plain(&data, &parameters, &theta) - plain(&without(row), &parameters, &theta) - parameters.scale.ln();
    assert!(
        (leave_one_out_losses(&[rows], &parameters, &theta).unwrap()[0] - (0..70).map(added).sum::<f64>()).abs() < 1e-8
    );
}

#[test]
fn the_penalty_has_its_gradient() {
    let (data, settings) = example("rbf", Inputs::numbered(3, 0), 20);
    let mut parameters = Parameters::new(&data, &settings).unwrap();
    parameters.penalty = crate::learn::priors::Penalty::new(&parameters, 20, true);
    let blocks = [Block::new(Host::Tuned, &data, &parameters).unwrap()];
    let theta = ndarray::array![0.0, -1.0, 0.7, 3.0, 1.0, -3.0, 0.1];
    let at = |theta: &Array1<f64>| evaluate(&blocks, &parameters, theta, true).unwrap();
    for i in 1..theta.len() {
        let step = Array1::from_shape_fn(theta.len(), |j| f64::from(i == j) * 1e-5);
        let derivative = (at(&(&theta + &step)).value - at(&(&theta - &step)).value) / 2e-5;
        assert!((at(&theta).gradient[i] - derivative).abs() < 1e-6, "entry {i}");
    }
}

#[test]
fn values_and_gradients_match_finite_differences_of_the_plain_formula() {
    let usual = Inputs::numbered(3, 0);
    let with = |sphere, trend| Inputs { sphere, trend, ..usual.clone() };
    let outputs = |derivatives: usize, trend| Inputs {
        tasks: vec![Tasks { places: 2..3, values: (0..10).map(f64::from).collect() }],
        outputs: Some(Outputs {
            is_hidden: false,
            noises: vec![Setting::Free; 10],
            derivatives: (0..derivatives).map(|at| (at % 2, 1.0 + at as f64)).collect(),
        }),
        ..with(None, trend)
    };
    let others = [
        ("matern32 * coregion(column_3, rank=2) + coregion(column_3)", usual.clone()),
        ("rbf * coregion(column_3) + matern12 * coregion(column_3, rank=1)", outputs(0, Some(Trend::Constant))),
        ("rbf * fidelity(column_3, level=1) + matern52 * fidelity(column_3, level=4)", outputs(0, None)),
        ("rbf", outputs(9, None)),
        ("matern52", outputs(9, None)),
        ("matern32", outputs(9, None)),
        ("matern12", Inputs::numbered(3, 1)),
        ("rbf", Inputs::numbered(3, 3)),
        ("rq", Inputs::numbered(3, 1)),
        ("matern32(lengthscale=shared)", usual.clone()),
        ("rq(column_2, column_1, angle=auto) + matern12(column_2, column_1, column_3, angle=shared)", usual.clone()),
        ("matern32(angle=auto)", Inputs { frame: Some([4.0, 3.0]), ..with(Some([2, 0]), Some(Trend::Linear)) }),
        ("rbf * periodic(column_2)", usual.clone()),
        ("matern52(column_1) * periodic(column_2) + linear", usual.clone()),
        ("(rq(column_1) + matern12) * categorical(column_3) * (linear(column_2) + minmax)", usual.clone()),
        ("matern32", with(Some([2, 0]), Some(Trend::Constant))),
        ("rbf(column_1) + matern12(column_3)", with(None, Some(Trend::Quadratic))),
    ];
    for (covariance, inputs) in Covariance::all().map(|simple| (simple.name(), usual.clone())).chain(others) {
        let (data, settings) = example(covariance, inputs, 70);
        let parameters = Parameters::new(&data, &settings).unwrap();
        let blocks = [Block::new(Host::Tuned, &data, &parameters).unwrap()];
        assert!(blocks[0].len() < 70, "some rows should repeat");
        let theta = parameters.guess(0.8, 1.3, 0.2);
        let other = parameters.guess(0.3, 0.6, 0.05);
        let found = evaluate(&blocks, &parameters, &theta, true).unwrap();
        let change = found.value - evaluate(&blocks, &parameters, &other, false).unwrap().value;
        assert!(
            (change - plain(&data, &parameters, &theta) + plain(&data, &parameters, &other)).abs() < 1e-8,
            "{covariance:?}"
        );
        for i in (1..theta.len()).filter(|&i| parameters.low[i] < parameters.high[i]) {
            let at = |step: f64| {
                plain(&data, &parameters, &Array1::from_shape_fn(theta.len(), |j| theta[j] + f64::from(i == j) * step))
            };
            let derivative = (at(1e-5) - at(-1e-5)) / 2e-5;
            assert!(
                (found.gradient[i] - derivative).abs() < 1e-5,
                "{covariance:?} entry {i}: {} against {derivative}",
                found.gradient[i]
            );
        }
    }
}

#[test]
fn groups_that_are_given_all_their_predecessors_add_up_to_the_whole() {
    let trended = Inputs { trend: Some(Trend::Linear), ..Inputs::numbered(3, 0) };
    for (kernel, inputs) in [("matern32", Inputs::numbered(3, 0)), ("rq + matern12", trended)] {
        let (data, settings) = example(kernel, inputs, 70);
        let parameters = Parameters::new(&data, &settings).unwrap();
        let theta = parameters.guess(0.8, 1.3, 0.2);
        let rows = Block::new(Host::Tuned, &data, &parameters).unwrap();
        let group = |(given, end, weight)| rows.group(&Group { rows: (0..end as u32).collect(), given }, weight);
        let groups = [(0, 20, 1.0), (20, 45, 0.25), (20, 45, 0.75), (45, rows.len(), 1.0)];
        let groups = Vec::from_iter(groups.into_iter().flat_map(group));
        let [parts, whole] = [&groups[..], &[rows]].map(|blocks| evaluate(blocks, &parameters, &theta, true).unwrap());
        assert!((parts.value - whole.value).abs() < 1e-8, "{kernel}");
        assert!((parts.gradient - whole.gradient).iter().all(|gap| gap.abs() < 1e-8), "{kernel}");
    }
}

#[test]
fn the_gradient_with_sites_is_that_of_finite_differences() {
    let likelihoods = [Likelihood::Bernoulli, Likelihood::Poisson, Likelihood::NegativeBinomial];
    for (likelihood, trend) in likelihoods.into_iter().flat_map(|one| [(one, None), (one, Some(Trend::Linear))]) {
        let (mut data, _) = example("matern52", Inputs { trend, ..Inputs::numbered(3, 0) }, 70);
        let most = if likelihood == Likelihood::Bernoulli { 1.0 } else { 99.0 };
        data.y.iter_mut().for_each(|y| *y = y.powi(3).floor().clamp(0.0, most));
        data.likelihood = likelihood;
        let settings =
            Settings { noise_variance: Setting::Free, prior_mean: Setting::Free, priors: true, is_draft: false };
        let parameters = Parameters::new(&data, &settings.under(&data)).unwrap();
        let theta = parameters.guess(0.8, 1.3, 0.2);
        let blocks = [Block::new(Host::Tuned, &data, &parameters).unwrap()];
        // Each evaluation takes the sites one update nearer to their fixed point.
        let at = |theta: &Array1<f64>| {
            (0..20).map(|_| evaluate(&blocks, &parameters, theta, true).unwrap()).collect::<Vec<_>>().remove(19)
        };
        let found = at(&theta);
        for i in (0..theta.len()).filter(|&i| parameters.low[i] < parameters.high[i]) {
            let value =
                |step: f64| at(&Array1::from_shape_fn(theta.len(), |k| theta[k] + step * f64::from(k == i))).value;
            let gap = (value(1e-4) - value(-1e-4)) / 2e-4 - found.gradient[i];
            assert!(gap.abs() < 1e-4, "{likelihood}, {trend:?}, entry {i}: {gap}");
        }
    }
}
