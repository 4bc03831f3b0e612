//! Updating a model, and choosing batches from it.

use dualgp::ndarray::{Array1, Array2, Axis, array, s};
use dualgp::{Gp, Kernel, Solver, Thompson, Update};

use crate::oracle::*;

#[test]
fn added_rows_give_the_model_of_all_rows() {
    let (gp, x, y) = base();
    for (label, gp) in everywhere(&gp) {
        let model = gp
            .fit(&x.slice(s![..2, ..]), &y.slice(s![..2]))
            .unwrap()
            .update(&x.slice(s![2.., ..]), &y.slice(s![2..]))
            .unwrap();
        let found = model.predict(&array![[0.5]]).unwrap();
        assert_near(found.mean[0], 1.818814, 2e-5, &label);
        assert_near(found.latent_std[0].powi(2), 0.025020, 1e-6, &label);
    }
}

#[test]
fn an_update_starts_warm_and_relearns_only_what_was_learned() {
    let (x, y) = wavy(0, 1200, 2, 0.1);
    let old = (x.slice(s![..1195, ..]), y.slice(s![..1195]));
    let new = (x.slice(s![1195.., ..]), y.slice(s![1195..]));
    let first =
        Spec::new("matern32", 0.1, 0.01).gp().with_samples(0).with_solver(Solver::cg()).fit(&old.0, &old.1).unwrap();
    assert!(first.update(&new.0, &new.1).unwrap().report().passes < first.report().passes);

    let small = Gp::default().with_noise_variance(0.02).with_samples(0).fit(&new.0, &new.1).unwrap();
    let more = x.slice(s![..150, ..]);
    let targets = y.slice(s![..150]);
    assert_eq!(small.update(&more, &targets).unwrap().kernel(), small.kernel());
    let relearned = small.update_with(&more, &targets, &Update::new().with_relearn(true)).unwrap();
    let fresh = Gp::default().with_noise_variance(0.02).with_samples(0).fit(&relearned.x(), &relearned.y()).unwrap();
    assert_eq!((relearned.kernel(), relearned.noise_variance()), (fresh.kernel(), 0.02));
}

#[test]
fn a_batch_is_whole_and_leaves_out_observed_and_pending_candidates() {
    for (kernel, device) in [Kernel::rbf().with_lengthscale(1.0), Kernel::minmax()]
        .into_iter()
        .flat_map(|kernel| devices().into_iter().map(move |device| (kernel.clone(), device)))
    {
        let candidates = Array2::from_shape_fn((25, 1), |(i, _)| (i % 20) as f64);
        let gp = Gp::new(kernel.with_signal_variance(1.0))
            .with_noise_variance(0.01)
            .with_prior_mean(0.0)
            .with_device(device);
        let model = gp.fit(&candidates.slice(s![..5, ..]), &array![0.0, 0.0, 0.0, 0.0, 100.0]).unwrap();
        let thompson = Thompson::maximize().with_pending(&candidates.slice(s![15..20, ..]));
        let mut batch = thompson.clone().with_batch_size(10).choose(&model, &candidates).unwrap();
        assert_eq!(batch[0], 5);
        batch.sort_unstable();
        assert_eq!(batch, (5..15).collect::<Vec<_>>());
        assert!(
            thompson
                .with_batch_size(11)
                .choose(&model, &candidates)
                .unwrap_err()
                .to_string()
                .contains("only 10 of the 25")
        );
    }
}

#[test]
fn picks_from_a_million_candidates_do_not_depend_on_the_chunks() {
    let (x, y) = wavy(1, 60, 2, 0.1);
    let model = Spec::new("matern32", 0.3, 0.01).gp().with_samples(0).with_solver(Solver::block()).fit(&x, &y).unwrap();
    let candidates = uniform(&mut generator(2), 1_000_000, 2);
    let thompson = Thompson::minimize().with_batch_size(4);
    let mut screen = thompson.screen(&model).unwrap();
    for (i, chunk) in candidates.axis_chunks_iter(Axis(0), 7777).enumerate() {
        screen.push(&chunk, |row| i * 7777 + row).unwrap();
    }
    let picks = screen.finish().unwrap();
    assert_eq!(picks, thompson.choose(&model, &candidates).unwrap());
    assert!(model.predict_mean(&candidates.select(Axis(0), &picks)).unwrap().mean().unwrap() < -0.3);
}

#[test]
fn picks_follow_the_probability_of_being_best() {
    let (gp, x, y) = base();
    let candidates = array![[0.6], [0.9]];
    let (mean, covariance) =
        Spec { kernel: "rbf", lengthscale: 1.0, signal: 1.0, noise: 0.01 }.posterior(&x, &y, &candidates);
    let z = (mean[1] - mean[0]) / (covariance[(0, 0)] + covariance[(1, 1)] - 2.0 * covariance[(0, 1)]).sqrt();
    let chance = normals(&mut generator(0), 100_000).iter().filter(|&&draw| draw < z).count() as f64 / 1e5;
    let model = gp.fit(&x, &y).unwrap();
    let picked = (0..600)
        .map(|seed| Thompson::maximize().with_seed(seed).choose(&model, &candidates).unwrap()[0])
        .sum::<usize>();
    assert_near(picked as f64 / 600.0, chance, 0.06, "share of picks");
}

#[test]
fn ascent_finds_the_optimum_in_either_direction_and_holds_an_input() {
    let x = uniform(&mut generator(3), 300, 3) * array![1.0, 1000.0, 1.0];
    let y: Array1<f64> = x.map_axis(Axis(1), |x| (x[0] - 0.3).powi(2) + (x[1] / 1000.0 - x[2]).powi(2));
    for (device, (thompson, sign)) in
        devices().into_iter().zip([(Thompson::minimize(), 1.0), (Thompson::maximize(), -1.0)].into_iter().cycle())
    {
        let model = Gp::new(Kernel::rbf()).with_samples(0).with_device(device).fit(&x, &(sign * &y)).unwrap();
        // So few screened points leave the work to the ascent.
        let batch = thompson
            .with_batch_size(3)
            .with_screened_points(20)
            .with_starts(2)
            .suggest(&model, [0.0..=1.0, 0.0..=1000.0, 0.7..=0.7])
            .unwrap();
        assert!(
            batch.rows().into_iter().all(|x| (x[0] - 0.3).abs() < 0.005 && (x[1] - 700.0).abs() < 5.0 && x[2] == 0.7),
            "{device:?}: {batch}"
        );
    }
}

#[test]
fn a_batch_in_one_corner_has_no_repeats() {
    let x = Array2::from_shape_fn((11, 1), |(i, _)| i as f64 / 10.0);
    let model = Gp::default().fit(&x, &x.column(0)).unwrap();
    let mut batch: Vec<f64> =
        Thompson::maximize().with_batch_size(300).suggest(&model, [0.0..=1.0]).unwrap().into_iter().collect();
    batch.sort_by(f64::total_cmp);
    assert!(batch.len() == 300 && batch.is_sorted_by(|a, b| a < b) && batch[0] > 0.9 && batch[299] < 1.0);
    assert!(
        Thompson::maximize()
            .with_batch_size(2)
            .suggest(&model, [0.55..=0.55])
            .unwrap_err()
            .to_string()
            .contains("too few distinct points")
    );
}
