//! The log of the expected hypervolume improvement times the probability of feasibility. With one goal that is the
//! expected improvement. In logarithms it keeps a slope where it is tiny (Ament et al. 2023).
//!
//! The region that no known result dominates is cut into boxes [l, u]. With independent outcomes Yₖ, the gain is Σ
//! boxes Π goals (E(Yₖ − lₖ)₊ − E(Yₖ − uₖ)₊).

use std::f64::consts::{FRAC_2_PI, LN_2, SQRT_2, TAU};

/// With many goals, later results are passed over once there are this many boxes.
const MOST_BOXES: usize = 1000;
/// Below this many stds, the normal distribution's tail comes from its series.
const TAIL: f64 = -25.0;

/// A mean and a std.
pub(crate) type Normal = [f64; 2];

fn log_density(z: f64) -> f64 {
    -0.5 * (z * z + TAU.ln())
}

fn log_below(z: f64) -> f64 {
    if z > TAIL { libm::erfc(-z / SQRT_2).ln() - LN_2 } else { log_density(z) - (-z).ln() + (-z.powi(-2)).ln_1p() }
}

/// ln E(Y − level)₊.
fn log_excess([mean, std]: Normal, level: f64) -> f64 {
    let z = (mean - level) / std;
    std.ln()
        + if z > TAIL {
            (log_density(z).exp() + 0.5 * z * libm::erfc(-z / SQRT_2)).ln()
        } else {
            log_density(z) - 2.0 * (-z).ln() + (-3.0 * z.powi(-2) + 15.0 * z.powi(-4)).ln_1p()
        }
}

/// ln E(reach − |Y − centre|)₊.
pub(crate) fn log_nearness([mean, std]: Normal, centre: f64, reach: f64) -> f64 {
    // Mirrored so that the mean lies below the centre, where the terms are small and do not cancel.
    let normal = [-(mean - centre).abs(), std];
    if reach < 1e-3 * std {
        return 2.0 * reach.max(0.0).ln() + log_density(normal[0] / std) - std.ln();
    }
    let [low, middle, high] = [-reach, 0.0, reach].map(|level| log_excess(normal, level));
    low + (-2.0 * (middle - low).exp() + (high - low).exp()).max(-1.0).ln_1p()
}

/// The distribution of a quantity of which more is better.
#[derive(Clone, Copy)]
pub(crate) enum Objective {
    Normal(Normal),
    /// Minus the size of this variable, which is an outcome's gap from its target.
    Folded(Normal),
}

impl Objective {
    /// Its mean. A folded one's is approximate, and exact where the gap's mean or its std is zero.
    pub fn mean(self) -> f64 {
        match self {
            Self::Normal([mean, _]) => mean,
            Self::Folded([gap, std]) => -gap.hypot(std * FRAC_2_PI.sqrt()),
        }
    }

    pub fn std(self) -> f64 {
        let (Self::Normal([_, std]) | Self::Folded([_, std])) = self;
        std
    }

    fn log_excess(self, level: f64) -> f64 {
        match self {
            Self::Normal(normal) => log_excess(normal, level),
            Self::Folded(gap) => log_nearness(gap, 0.0, -level),
        }
    }
}

/// ln(eᵃ − eᵇ).
fn log_difference(a: f64, b: f64) -> f64 {
    if a > b { a + (-(b - a).exp_m1()).ln() } else { f64::NEG_INFINITY }
}

/// ln P(low ≤ Y ≤ high).
pub(crate) fn log_within([mean, std]: Normal, [low, high]: [f64; 2]) -> f64 {
    let [low, high] = [low, high].map(|end| (end - mean) / std);
    if low > 0.0 {
        log_difference(log_below(-low), log_below(-high))
    } else {
        log_difference(log_below(high), log_below(low))
    }
}

/// Whether `a` is at least as good as `b` in every goal.
pub(crate) fn covers(a: &[f64], b: &[f64]) -> bool {
    a.iter().zip(b).all(|(a, b)| a >= b)
}

/// The indices of the Pareto front, in descending order of the first goal.
pub(crate) fn front(results: &[Vec<f64>]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..results.len()).collect();
    order.sort_by(|&a, &b| results[b].partial_cmp(&results[a]).unwrap_or(std::cmp::Ordering::Equal));
    let mut front: Vec<usize> = Vec::new();
    for row in order {
        if !front.iter().any(|&other| covers(&results[other], &results[row]) && results[other] != results[row]) {
            front.push(row);
        }
    }
    front
}

/// The non-dominated region, as boxes with two ends for each goal. Every goal is maximised.
#[derive(Clone)]
pub(crate) struct Gains(Vec<Vec<[f64; 2]>>);

impl Gains {
    /// `ends` has each goal's reference, and the most that it can be.
    pub fn within(ends: Vec<[f64; 2]>) -> Self {
        Self(vec![ends])
    }

    /// Removes the region that this result dominates.
    pub fn reach(&mut self, result: &[f64]) {
        if self.0.len() > MOST_BOXES {
            return;
        }
        for mut cell in std::mem::take(&mut self.0) {
            if cell.iter().zip(result).any(|(ends, &value)| ends[0] >= value) {
                self.0.push(cell);
                continue;
            }
            for (k, &value) in result.iter().enumerate() {
                if value < cell[k][1] {
                    let mut beyond = cell.clone();
                    beyond[k][0] = value;
                    self.0.push(beyond);
                    cell[k][1] = value;
                }
            }
        }
    }

    pub fn log_expected(&self, goals: &[Objective]) -> f64 {
        let side = |(&goal, &[low, high]): (&Objective, &[f64; 2])| {
            log_difference(goal.log_excess(low), goal.log_excess(high))
        };
        let parts: Vec<f64> = self.0.iter().map(|bounds| goals.iter().zip(bounds).map(side).sum()).collect();
        let most = parts.iter().copied().fold(f64::MIN, f64::max);
        most + parts.iter().map(|part| (part - most).exp()).sum::<f64>().ln()
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::random::{Stream, normal};

    #[test]
    fn the_expected_gain_is_that_of_sampling() {
        let generator = &mut Stream::Check.generator(0, 0);
        for goals in 1..=3 {
            let results: Vec<Vec<f64>> = (0..6).map(|_| (0..goals).map(|_| generator.random()).collect()).collect();
            let mut gains = Gains::within(vec![[0.0, f64::INFINITY]; goals]);
            results.iter().for_each(|result| gains.reach(result));
            // A uniform point of [0, 2.5]ᵐ counts if the draw covers it and no result does.
            let mut counts = || {
                let draw: Vec<f64> = (0..goals).map(|_| 0.9 + 0.4 * normal(generator)).collect();
                let point: Vec<f64> = (0..goals).map(|_| 2.5 * generator.random::<f64>()).collect();
                covers(&draw, &point) && !results.iter().any(|result| covers(result, &point))
            };
            let sampled = (0..400_000).filter(|_| counts()).count() as f64 / 4e5 * 2.5f64.powi(goals as i32);
            let found = gains.log_expected(&vec![Objective::Normal([0.9, 0.4]); goals]).exp();
            assert!((found / sampled - 1.0).abs() < 0.04, "{goals} goals: {found} against {sampled}");
        }
    }

    #[test]
    fn nearness_is_its_integral() {
        for (mean, reach) in [(0.3, 1.0), (-4.0, 0.2), (9.0, 0.5), (0.5, 1e-4), (0.5, 2e-3), (1.0, 20.0)] {
            let at = |step: i32| reach * f64::from(step) / 2e4;
            let terms = (-20_000..20_000)
                .map(|step| (reach - at(step).abs()) * log_density((at(step) + 1.0 - mean) / 0.7).exp());
            let integral = terms.sum::<f64>() * at(1) / 0.7;
            assert!((log_nearness([mean, 0.7], 1.0, reach) - integral.ln()).abs() < 1e-4, "{mean} {reach}");
        }
    }

    #[test]
    fn the_tails_join_on() {
        assert!((log_excess([0.0, 1.0], -TAIL - 1e-9) - log_excess([0.0, 1.0], -TAIL)).abs() < 1e-4);
        assert!((log_below(TAIL + 1e-9) - log_below(TAIL)).abs() < 1e-4);
        assert!((log_within([0.0, 2.0], [-2.0, 2.0]).exp() - 0.682_689_492).abs() < 1e-8);
        assert_eq!(log_within([0.0, 1.0], [50.0, f64::INFINITY]), log_within([0.0, 1.0], [f64::NEG_INFINITY, -50.0]));
    }
}
