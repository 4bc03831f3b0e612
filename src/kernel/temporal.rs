//! The two kernels that take one input alone, in plain f64, with their spectra.
//!
//! A damped oscillator (Foreman-Mackey et al. 2017) at a lag of τ periods is e^(−γτ) (cos ωτ + γ/ω sin ωτ), where
//! γ = π/Q and ω² = 4π² − γ². Below a quality Q of ½, ω is imaginary, and is held as a negative number.

use std::f64::consts::{PI, TAU};

use rand::RngExt;

use super::fourier::cos_turns;
use crate::random::Generator;

/// The least and the greatest frequency of random features, in radians for each unit of the coordinate.
const BAND: [f64; 2] = [1e-3, 1e8];

/// γ and ω.
pub(super) fn oscillator_constants(quality: f64) -> [f64; 2] {
    let (damping, excess) = (PI / quality, (2.0 * quality - 1.0) * (2.0 * quality + 1.0));
    [damping, damping * excess.abs().sqrt().copysign(excess)]
}

/// The oscillator's value, its slope k′(τ)/τ, and its derivative in log Q.
pub(crate) fn oscillator(lag: f64, [damping, frequency]: [f64; 2]) -> [f64; 3] {
    let lag = lag.abs();
    let angle = frequency.abs() * lag;
    let square = (angle * angle).copysign(frequency);
    let decay = (-damping * lag).exp();
    // Each with the decay: cos ωτ, sinc ωτ, and (sinc ωτ − cos ωτ)/(ωτ)².
    let [cos, sinc, curve] = if square.abs() < 0.1 {
        // Near critical damping the closed forms divide zero by zero, and their series do not.
        let series = |divisors: [f64; 6]| divisors.iter().rev().fold(1.0, |sum, by| 1.0 - square / by * sum);
        let cos = series([2.0, 12.0, 30.0, 56.0, 90.0, 132.0]);
        let sinc = series([6.0, 20.0, 42.0, 72.0, 110.0, 156.0]);
        [cos, sinc, series([10.0, 28.0, 54.0, 88.0, 130.0, 180.0]) / 3.0].map(|value| decay * value)
    } else {
        let (sin, cos) = if frequency > 0.0 {
            (decay * angle.sin(), decay * angle.cos())
        } else {
            let (slow, ratio) = (0.5 * (-TAU * TAU / (damping - frequency) * lag).exp(), (-2.0 * angle).exp());
            (slow * (1.0 - ratio), slow * (1.0 + ratio))
        };
        [cos, sin / angle, (sin / angle - cos) / square]
    };
    [cos + damping * lag * sinc, -TAU * TAU * sinc, -damping * TAU * TAU * lag.powi(3) * curve]
}

/// A frequency of the oscillator in turns, and its importance weight. Draws come from a Cauchy distribution about the
/// spectrum's peak or, for the tails that dense data depends on, evenly in the logarithm. `quantile` stratifies those.
pub(super) fn oscillator_frequency(
    [damping, frequency]: [f64; 2],
    quantile: f64,
    generator: &mut Generator,
) -> (f64, f64) {
    let (peak, width) = if frequency > 0.0 { (frequency, damping) } else { (0.0, TAU * TAU / (damping - frequency)) };
    let [low, high] = [BAND[0], 1e5f64.max(1e3 * damping)];
    let omega = match 2.0 * quantile {
        half if half < 1.0 => (peak + width * (PI * (half - 0.5)).tan()).abs(),
        half => low * (high / low).powf(half - 1.0),
    };
    let cauchy = |gap: f64| width / (PI * (width * width + gap * gap));
    let even = if (low..=high).contains(&omega) { (omega * (high / low).ln()).recip() } else { 0.0 };
    let spectrum =
        4.0 / PI * damping * TAU * TAU / ((omega * omega - TAU * TAU).powi(2) + (2.0 * damping * omega).powi(2));
    let sign = if generator.random() { 1.0 } else { -1.0 };
    (sign * omega / TAU, 2.0 * spectrum / (cauchy(omega - peak) + cauchy(omega + peak) + even))
}

/// The covariance of a random walk that runs both ways from zero, and its derivative in x.
pub(crate) fn walk(x: f64, other: f64) -> (f64, f64) {
    let value = if x * other > 0.0 { x.abs().min(other.abs()) } else { 0.0 };
    (value, if x * other > 0.0 && x.abs() < other.abs() { x.signum() } else { 0.0 })
}

/// A random feature of the walk, a (cos 2π(ωx + φ) − cos 2πφ), whose products have the mean [`walk`].
#[derive(Clone, Copy)]
pub(super) struct WalkFeature {
    frequency: f64,
    phase: f64,
    at_start: f64,
    amplitude: f64,
}

impl WalkFeature {
    /// From two uniform numbers. Model files rely on what they give.
    pub fn new(quantile: f64, phase: f64) -> Self {
        let span = (BAND[1] / BAND[0]).ln();
        let radians = BAND[0] * (span * quantile).exp();
        let amplitude = (2.0 * span / (PI * radians)).sqrt();
        Self { frequency: radians / TAU, phase, at_start: cos_turns(phase), amplitude }
    }

    #[inline(always)]
    pub fn value(self, x: f64) -> f64 {
        self.amplitude * (cos_turns(self.frequency * x + self.phase) - self.at_start)
    }

    pub fn derivative(self, x: f64) -> f64 {
        self.amplitude * TAU * self.frequency * cos_turns(self.frequency * x + self.phase + 0.25)
    }
}
