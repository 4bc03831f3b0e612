//! Estimates how much error in the predictions a given residual causes.
//!
//! Between two iterates the predictions move by W(r − r′) for a fixed matrix W, and they are still Wr′ from
//! exact. So each time that a residual has halved, the move over the fall of its norm gives the gain of W
//! on residuals like this one. That errs on the high side, because ‖r − r′‖ ≥ ‖r‖ − ‖r′‖. A residual that halves
//! in one step has also turned, so its fall is taken as √(‖r‖² − ‖r′‖²).

use ndarray::{Array1, Array2, ArrayRef1, ArrayRef2, Zip};

/// A new estimate of the gain is at least this share of the previous one.
const MEMORY: f64 = 0.7;
/// If the residual falls by more than this factor at once, the move says little about the residual that is left.
const LEAP: f64 = 100.0;

pub(crate) struct Sensitivity {
    /// Each column's RMS move of a prediction over the RMS of the residual.
    pub gains: Array1<f64>,
    /// A lower bound on the gain, from conditioning on neighbours.
    least: f64,
    /// Each column's RMS residual and predictions, when its gain was last measured.
    residuals: Array1<f64>,
    predictions: Array2<f64>,
    /// The observations since then.
    ages: Array1<i32>,
}

impl Sensitivity {
    pub fn new(points: usize, columns: usize, amplification: f64) -> Self {
        Self {
            gains: Array1::from_elem(columns, 2.0 * amplification),
            least: amplification,
            residuals: Array1::zeros(columns),
            ages: Array1::zeros(columns),
            predictions: Array2::zeros((points, columns)),
        }
    }

    pub fn observe(&mut self, residuals: &ArrayRef1<f64>, predictions: &ArrayRef2<f64>) {
        let earlier =
            Zip::from(&mut self.gains).and(&mut self.residuals).and(&mut self.ages).and(self.predictions.columns_mut());
        earlier.and(residuals).and(predictions.columns()).for_each(|gain, before, age, mut anchor, &now, latest| {
            *age += 1;
            let halved = now < 0.5 * *before;
            if halved {
                let moved = (&latest - &anchor).pow2().mean().unwrap_or(0.0).sqrt();
                let least = if *before > LEAP * now { 2.0 * self.least } else { self.least };
                let fall = if *age == 1 { (*before * *before - now * now).sqrt() } else { *before - now };
                *gain = (moved / fall).max(MEMORY * *gain).max(least);
            }
            if halved || now > *before {
                *age = 0;
                *before = now;
                anchor.assign(&latest);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn the_gain_bounds_the_distance_left_however_slow_the_solve() {
        for (rate, true_gain) in [(0.9, 2.0), (0.99, 30.0), (0.8, 0.01f64)] {
            let mut watch = Sensitivity::new(2, 1, 1.0);
            for pass in 0..(-6.0 / f64::ln(rate)) as i32 {
                let residual = rate.powi(pass);
                watch.observe(&array![residual], &array![[5.0 + true_gain * residual], [-true_gain * residual]]);
            }
            assert!((watch.gains[0] / true_gain.max(1.0) - 1.0).abs() < 1e-9, "{rate}: {}", watch.gains);
        }
    }
}
