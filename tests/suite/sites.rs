//! Classes and counts, against long sampling runs and against answers that are plain to see.

use dualgp::ndarray::{Array1, Array2, Axis, array};
use dualgp::{Gp, Likelihood, Posterior, Trend};
use rand::RngExt;

use crate::oracle::{Spec, assert_near, generator, normals, rms};

fn line(values: impl IntoIterator<Item = f64>) -> Array2<f64> {
    Array1::from_iter(values).insert_axis(Axis(1))
}

fn logistic(f: f64) -> f64 {
    1.0 / (1.0 + (-f).exp())
}

/// Draws of f at the rows under a prior with mean zero, by elliptical slice sampling (Murray, Adams and MacKay 2010).
fn sample(spec: &Spec, x: &Array2<f64>, log_likelihood: impl Fn(&Array1<f64>) -> f64) -> Array2<f64> {
    const STEPS: usize = 100_000;
    let generator = &mut generator(0);
    let factor = spec.factor(x);
    let mut f = Array1::zeros(x.nrows());
    let mut draws = Array2::zeros((0, x.nrows()));
    for step in 0..STEPS {
        let other = factor.dot(&normals(generator, x.nrows()));
        let level = log_likelihood(&f) + generator.random::<f64>().ln();
        let mut angle = generator.random_range(0.0..std::f64::consts::TAU);
        let mut bracket = [angle - std::f64::consts::TAU, angle];
        f = loop {
            let proposal = &f * angle.cos() + &other * angle.sin();
            if log_likelihood(&proposal) > level {
                break proposal;
            }
            bracket[usize::from(angle > 0.0)] = angle;
            angle = generator.random_range(bracket[0]..bracket[1]);
        };
        if step > STEPS / 10 && step % 10 == 0 {
            draws.push_row(f.view()).unwrap();
        }
    }
    draws
}

#[test]
fn skewed_posteriors_are_near_those_of_a_long_sampling_run() {
    // Separate classes and a run of zeros bound f on one side only, where a normal fitted at the mode fails.
    let x = line((0..16).map(f64::from));
    let spec = Spec { signal: 9.0, ..Spec::new("matern32", 6.0, 1e-8) };
    let classes = x.column(0).mapv(|x| f64::from(x > 7.5));
    let counts = array![0., 0., 0., 0., 0., 0., 0., 0., 1., 0., 3., 2., 9., 4., 6., 12.];
    for (likelihood, y) in
        [(Likelihood::Bernoulli, &classes), (Likelihood::Poisson, &counts), (Likelihood::NegativeBinomial, &counts)]
    {
        let kernel = dualgp::Kernel::matern32().with_lengthscale(6.0).with_signal_variance(9.0);
        let model = Gp::new(kernel).with_prior_mean(0.0).with_likelihood(likelihood).fit(&x, y).unwrap();
        let size = model.dispersion().map_or(0.0, f64::recip);
        let of_row = |(&f, &y): (&f64, &f64)| match likelihood {
            Likelihood::Bernoulli => logistic((2.0 * y - 1.0) * f).ln(),
            Likelihood::Poisson => y * f - f.exp(),
            _ => y * f - (y + size) * (f.exp() / size).ln_1p(),
        };
        let draws = sample(&spec, &x, |f| f.iter().zip(y).map(of_row).sum());
        let std = draws.std_axis(Axis(0), 0.0);
        let latent = model.latent().predict(&x).unwrap();
        let gaps = (latent.mean - draws.mean_axis(Axis(0)).unwrap()) / &std;
        assert!(rms(&gaps) < 0.1, "{likelihood}: {gaps}");
        assert!(rms(&(latent.latent_std / &std - 1.0)) < 0.15, "{likelihood}");
        let link = if likelihood == Likelihood::Bernoulli { logistic } else { f64::exp };
        let ratios = model.predict_mean(&x).unwrap() / draws.mapv(link).mean_axis(Axis(0)).unwrap();
        assert!(rms(&ratios.ln()) < 0.15, "{likelihood}: {ratios}");
    }
}

fn learn(likelihood: Likelihood, x: &Array2<f64>, y: &Array1<f64>) -> Posterior {
    Gp::default().with_likelihood(likelihood).fit(x, y).unwrap()
}

#[test]
fn a_rare_class_that_the_inputs_do_not_explain_gets_its_share() {
    let generator = &mut generator(0);
    let [x, queries] = [(); 2].map(|()| normals(generator, 200).into_shape_with_order((100, 2)).unwrap());
    let model = learn(Likelihood::Bernoulli, &x, &Array1::from_shape_fn(100, |i| f64::from(i < 3)));
    assert_near(model.predict_mean(&queries).unwrap().mean().unwrap(), 0.03, 0.012, "the probability");
}

#[test]
fn a_run_of_zeros_predicts_next_to_nothing_and_no_mean_is_absurd() {
    let x = line((0..60).map(f64::from));
    let model = learn(Likelihood::Poisson, &x, &x.column(0).mapv(|x| if x < 30.0 { 0.0 } else { 100.0 }));
    let means = model.predict_mean(&line([0.0, 45.0, -1e3, 1e3])).unwrap();
    assert!(means[0] < 0.1 && (means[1] - 100.0).abs() < 5.0 && means.iter().all(|&mean| mean <= 200.0), "{means}");
}

#[test]
fn repeated_zeros_all_count() {
    let x = line((0..10_000).map(|i| f64::from(i % 100)));
    let y = Array1::from_shape_fn(10_000, |i| f64::from((100..200).contains(&i) && i % 2 == 0));
    assert_near(learn(Likelihood::Poisson, &x, &y).predict_mean(&x).unwrap().mean().unwrap(), 0.005, 5e-4, "the rate");
}

#[test]
fn overdispersed_counts_get_a_note_whose_remedy_works() {
    let generator = &mut generator(0);
    let x = line(Array1::linspace(0.0, 10.0, 120));
    let rate = x.column(0).mapv(|x| 2000.0 * (0.5 * x.sin()).exp());
    let y = rate.mapv(|rate| {
        let factor: f64 = generator.sample(rand_distr::Gamma::new(5.0, 0.2).unwrap());
        generator.sample(rand_distr::Poisson::new(rate * factor).unwrap())
    });
    assert!(learn(Likelihood::Poisson, &x, &y).report().notes.concat().contains("NegativeBinomial"));
    let model = learn(Likelihood::NegativeBinomial, &x, &y);
    assert!(rms(&(model.predict_mean(&x).unwrap() / rate - 1.0)) < 0.16);
    assert_near(model.dispersion().unwrap(), 0.2, 0.07, "the dispersion");
}

#[test]
fn a_trend_through_separate_classes_is_confident_and_converges() {
    let x = line(Array1::linspace(-4.0, -2.0, 20).into_iter().chain(Array1::linspace(2.0, 4.0, 20)));
    let gp = Gp::default().with_likelihood(Likelihood::Bernoulli).with_trend(Trend::Linear);
    let model = gp.fit(&x, &x.column(0).mapv(|x| f64::from(x > 0.0))).unwrap();
    assert_near(model.predict_mean(&line([3.0])).unwrap()[0], 0.98, 0.015, "the probability");
}

#[test]
fn counts_among_many_zeros_get_the_note_and_stds_in_proportion() {
    let generator = &mut generator(0);
    let [x, queries] = [(); 2].map(|()| crate::oracle::uniform(generator, 400, 2));
    let count = |_| if generator.random_bool(0.25) { f64::from(generator.random_range(15..45)) } else { 0.0 };
    let model = learn(Likelihood::Poisson, &x, &(0..400).map(count).collect());
    assert!(model.report().notes.concat().contains("NegativeBinomial"));
    assert!(model.predict(&queries).unwrap().observed_std.iter().all(|&std| std < 450.0));
}
