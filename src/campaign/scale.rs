//! The scale that an outcome is modelled on, and the way back from it.

use ndarray::Array1;

use crate::likelihood::Warp;

/// Values that are this many times larger than all the rest are penalties.
const PENALTY: f64 = 1e4;
/// How many times as far an interval reaches beyond the readings as the model says.
const STRETCH: f64 = 2.0;

/// The readings with each penalty for a bad run, such as 10¹⁰ or the largest float, just far enough beyond the others to be the worst.
pub(super) fn without_penalties(y: &Array1<f64>) -> Array1<f64> {
    let mut sizes = y.abs().to_vec();
    sizes.sort_by(f64::total_cmp);
    sizes.dedup();
    // From the largest down, as long as only a few sizes are passed over. Penalties repeat, and true readings do not.
    let mut kept = sizes.partition_point(|&size| size <= 1e100);
    for at in (2..kept).rev().take(3) {
        kept = if sizes[at] > PENALTY * sizes[at - 1] { at } else { kept };
    }
    let largest = sizes[..kept].last().copied().unwrap_or(0.0);
    let usual = || y.iter().copied().filter(|value| value.abs() <= largest);
    let [low, high] = [f64::min, f64::max].map(|extreme| usual().reduce(extreme).unwrap_or(0.0));
    let span = if high > low { high - low } else { largest.max(1.0) };
    y.mapv(|value| value.clamp(low - span, high + span))
}

/// A latent value is warp(offset + factor × outcome).
#[derive(Clone, Copy)]
pub(super) struct Scale {
    pub offset: f64,
    pub factor: f64,
    pub warp: Warp,
    /// The least and the greatest latent value among the readings.
    pub seen: [f64; 2],
    /// Whether the warp's own end is a true one, as a logarithm's zero is for a positive outcome.
    pub has_true_end: bool,
    /// What the outcome can be.
    pub range: [f64; 2],
}

impl Scale {
    /// A value outside the warp's domain becomes infinite.
    pub fn latent(&self, outcome: f64) -> f64 {
        let value = self.offset + self.factor * outcome;
        let latent = if value.is_finite() { self.warp.apply(value) } else { value };
        if latent.is_nan() { f64::INFINITY.copysign(value) } else { latent }
    }

    /// The end of an interval that reaches this latent value. A search heads for where the readings end, and a stationary
    /// model expects too little beyond those.
    pub fn end(&self, latent: f64) -> f64 {
        let beyond = latent - latent.clamp(self.seen[0], self.seen[1]);
        self.outcome(latent + if self.has_true_end { 0.0 } else { (STRETCH - 1.0) * beyond })
    }

    /// The outcome of a latent value. A warp says nothing beyond the readings that it was chosen on, where an exponential
    /// would run away. So there it goes on in a straight line, no steeper than it is on average.
    pub fn outcome(&self, latent: f64) -> f64 {
        let [first, last] = self.seen;
        let edge = latent.clamp(first, last);
        let at_edge = self.warp.invert(edge);
        let mean_slope = (self.warp.invert(last) - self.warp.invert(first)) / (last - first);
        let straight = (latent - edge) * (-self.warp.log_jacobian(at_edge)).exp().min(mean_slope);
        let curved = self.warp.invert(latent) - at_edge;
        let beyond = if self.has_true_end && curved.abs() < straight.abs() { curved } else { straight };
        ((at_edge + beyond - self.offset) / self.factor).clamp(self.range[0], self.range[1])
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn penalties_stay_the_worst_and_readings_stay_as_they_are() {
        assert_eq!(
            without_penalties(&array![1.0, 3.0, 2.0, 1e10, f64::MAX, -1e200]),
            array![1.0, 3.0, 2.0, 5.0, 5.0, -1.0]
        );
        let converging = array![300.0, 12.0, 0.5, 0.01, 1e-3, 1e-9, 1e-12, 0.0];
        assert_eq!(without_penalties(&converging), converging);
    }
}
