//! How well predictions meet known targets.

use ndarray::{Array1, ArrayRef1, Zip};

use crate::inference::variance::POOR_ERROR;

/// Each score's name, and its value if it has one. `std` is that of a measurement.
pub fn scores(
    y: &ArrayRef1<f64>,
    mean: &ArrayRef1<f64>,
    std: Option<&ArrayRef1<f64>>,
) -> [(&'static str, Option<f64>); 5] {
    let errors: Array1<f64> = mean - y;
    let over_rows =
        |score: fn(f64, f64) -> f64| Zip::from(&errors).and(std?).map_collect(|&error, &std| score(error, std)).mean();
    let squared = errors.pow2().mean();
    [
        ("rmse", squared.map(f64::sqrt)),
        ("mae", errors.abs().mean()),
        ("r2", squared.map(|squared| 1.0 - squared / y.var(0.0))),
        ("nll", over_rows(|error, std| 0.5 * (error / std).powi(2) + (std * std::f64::consts::TAU.sqrt()).ln())),
        ("coverage95", over_rows(|error, std| f64::from(error.abs() <= 1.959964 * std))),
    ]
    .map(|(name, score)| (name, score.filter(|score| score.is_finite())))
}

/// What to tell a user of a validation with this estimated error.
pub fn validation_warning(error: f64) -> Option<String> {
    (error > POOR_ERROR).then(|| {
        format!(
            "each row's figures are uncertain by about {:.0}%; fit with more samples (four times as many halve that)",
            100.0 * error
        )
    })
}
