//! An estimate of log |A| in any number of inputs.
//!
//! It is the sum of each row's log variance given those before it in a random order, so a sample of rows stands for all.

use rayon::prelude::*;

use crate::backend::Matrix;
use crate::dense::OnProgress;
use crate::error::Result;
use crate::points::ranges;

/// Each row is conditioned on this many predecessors of highest covariance, and this many random ones.
const NEAR_ROWS: usize = 80;
const FAR_ROWS: usize = 16;

/// `order` is a shuffle of the matrix's rows.
pub(crate) fn log_determinant(matrix: Matrix<'_>, order: &[u32], on_progress: &mut OnProgress<'_>) -> Result<f64> {
    let n = order.len();
    let count = (n / 48).clamp(256, 1024);
    let places: Vec<usize> = (0..count).map(|probe| (2 * probe + 1) * n / (2 * count)).collect();
    // The sum of log(1 + variance / noise) over the rows at these places.
    let log_variances = |places: &[usize]| {
        let probes = matrix.points.select(&places.iter().map(|&place| order[place]).collect::<Vec<_>>());
        let mut best = vec![Vec::<(f64, u32)>::new(); places.len()];
        for run in ranges(places[places.len() - 1], 2048) {
            let earlier = &order[run.clone()];
            let values = matrix.host.gram(matrix.space.covariance, &probes, &matrix.points.select(earlier));
            for ((best, values), &place) in best.iter_mut().zip(values.rows()).zip(places) {
                let bar = best.get(NEAR_ROWS - 1).map_or(0.0, |last| last.0);
                let offered =
                    run.clone().zip(values).filter(|&(at, value)| (FAR_ROWS..place).contains(&at) && value.abs() > bar);
                best.extend(offered.map(|(at, value)| (value.abs(), order[at])));
                if best.len() >= NEAR_ROWS {
                    best.select_nth_unstable_by(NEAR_ROWS - 1, |a, b| b.0.total_cmp(&a.0));
                    best.truncate(NEAR_ROWS);
                }
            }
        }
        let each = best.iter().zip(places).enumerate().map(|(i, (best, &place))| {
            let rows: Vec<u32> =
                best.iter().map(|&(_, row)| row).chain(order[..FAR_ROWS.min(place)].iter().copied()).collect();
            Ok((matrix.condition(&probes, i, &rows)?.variance / matrix.noise[order[place] as usize]).ln_1p())
        });
        each.sum::<Result<f64>>()
    };
    let mut total = 0.0;
    for some in places.chunks(256) {
        on_progress(0.0)?;
        total += some.par_chunks(16).map(log_variances).collect::<Result<Vec<_>>>()?.iter().sum::<f64>();
    }
    Ok(matrix.noise.iter().map(|noise| noise.ln()).sum::<f64>() + total * n as f64 / count as f64)
}
