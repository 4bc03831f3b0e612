//! Counts: y is Poisson with the mean e^f times the row's exposure, under Laplace's approximation.

use std::f64::consts::TAU;

use super::quadrature::{invert_cdf, log_normal, log_normal_std, normal_cdf, normal_quantile};
use super::{LatentMoments, Measurement, ObservationModel, Predictive, Site};

pub(super) struct Poisson;

fn log_poisson(y: f64, log_rate: f64) -> f64 {
    if y < 1e4 {
        return y * log_rate - log_rate.exp() - libm::lgamma(y + 1.0);
    }
    // Those three terms would cancel. Stirling's series, expanded about ln y, does not.
    let gap = log_rate - y.ln();
    y * (gap - gap.exp_m1()) - 0.5 * (TAU * y).ln() - 1.0 / (12.0 * y)
}

impl ObservationModel for Poisson {
    fn refusal(&self, y: f64) -> Option<&'static str> {
        (y < 0.0 || y.fract() != 0.0 || y > 1e15).then_some(
            "the poisson likelihood takes counts, which are whole and not negative; for a rate, give the count and its exposure",
        )
    }

    fn has_exposure(&self) -> bool {
        true
    }

    fn latent_moments(&self, rows: &[Measurement]) -> LatentMoments {
        let rate = (rows.iter().map(|row| row.y).sum::<f64>() + 0.5) / rows.iter().map(|row| row.exposure).sum::<f64>();
        LatentMoments::around(rate.ln(), LatentMoments::of(self.first_states(rows).into_iter()).std.max(0.5))
    }

    fn first_states(&self, rows: &[Measurement]) -> Vec<f64> {
        rows.iter().map(|row| ((row.y + 0.5) / row.exposure).ln()).collect()
    }

    fn site(&self, row: Measurement, latent: f64) -> Site {
        let log_rate = latent + row.exposure.ln();
        Site::laplace(latent, log_poisson(row.y, log_rate), row.y - log_rate.exp(), log_rate.exp(), 1.0)
    }

    fn inverse_link(&self, latent: f64) -> f64 {
        latent.exp()
    }

    fn moments(&self, at: Predictive) -> [f64; 3] {
        let count = at.exposure * (at.mean + 0.5 * at.std * at.std).exp();
        let std = log_normal_std(count, at.std);
        [count, std, std.hypot(count.sqrt())]
    }

    /// The integral over the log rate, outward from the integrand's peak.
    fn log_density(&self, at: Predictive, y: f64) -> f64 {
        let mean = at.mean + at.exposure.ln();
        let precision = at.std.max(1e-9).powi(-2);
        // The derivative is concave, so Newton's steps from above approach the peak from one side.
        let step = |x: f64, _| x + (y - x.exp() - precision * (x - mean)) / (x.exp() + precision);
        let peak = (0..60).fold(mean.max(y.max(1e-300).ln()).min(700.0), step);
        let width = (0.5 / (peak.exp() + precision).sqrt()).min(0.5);
        let integrand = |log_rate: f64| log_poisson(y, log_rate) + log_normal(log_rate - mean, precision.powf(-0.5));
        let top = integrand(peak);
        let side = |sign: f64| {
            let terms = (1..2000).map(move |i| (integrand(peak + sign * f64::from(i) * width) - top).exp());
            terms.take_while(|&term| term > 1e-14)
        };
        top + (width * (1.0 + side(1.0).chain(side(-1.0)).sum::<f64>())).ln()
    }

    /// A count is at most y just when its rate is under a gamma variable with the shape y + 1.
    fn cdf(&self, at: Predictive, y: f64) -> f64 {
        if y < 0.0 {
            return 0.0;
        }
        let shape = y.floor() + 1.0;
        let width = shape.sqrt().recip();
        let std = at.std.max(0.01 * width);
        let step = (0.4 * width).min(0.9 * std);
        let [low, high] = [-7.0 * width - 14.0 / shape, 7.0 * width].map(|end| (end / step) as i32);
        let gap = shape.ln() - at.mean - at.exposure.ln();
        let [mut total, mut sum] = [0.0; 2];
        for x in (low..=high).map(|i| f64::from(i) * step) {
            let weight = (shape * (x - x.exp_m1())).exp();
            total += weight;
            sum += weight * normal_cdf((gap + x) / std);
        }
        sum / total
    }

    fn quantile(&self, at: Predictive, probability: f64) -> f64 {
        let guess = (at.exposure * (at.mean + normal_quantile(probability) * at.std).exp()).floor();
        invert_cdf(probability, guess, guess.sqrt().ceil().max(1.0), true, |y| self.cdf(at, y))
    }

    fn deviance(&self, y: f64, mean: f64) -> Option<f64> {
        Some(2.0 * (if y > 0.0 { y * (y / mean).ln() } else { 0.0 } - y + mean))
    }
}
