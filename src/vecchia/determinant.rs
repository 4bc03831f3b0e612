//! An estimate of log |A| in any number of inputs, with its error.
//!
//! It is the sum of each row's log variance given those before it in a random order, so a sample of rows stands for all.
//! A variance given only some predecessors is too large. How it falls from a quarter of them to half, and from half to
//! all, tells how much further it would fall.

use rayon::prelude::*;

use crate::backend::Matrix;
use crate::dense::OnProgress;
use crate::error::Result;
use crate::points::ranges;

/// Each row is conditioned on this many of its nearest predecessors, and this many random ones.
const NEAR_ROWS: usize = 80;
const FAR_ROWS: usize = 16;

pub(crate) struct Determinant {
    pub value: f64,
    /// The standard error from sampling rows, and that from conditioning each on so few others.
    pub sampling_error: f64,
    pub truncation_error: f64,
}

/// The predecessors of the rows at these places, best first. Nearness is in the kernel's own metric,
/// k(x, x) + k(z, z) − 2k(x, z): under a linear leaf, the row of highest covariance is merely the largest.
fn predecessors(matrix: Matrix<'_>, order: &[u32], places: &[usize]) -> Vec<Vec<u32>> {
    let covariance = matrix.space.covariance;
    let probes = matrix.points.select(&places.iter().map(|&place| order[place]).collect::<Vec<_>>());
    let mut best = vec![Vec::<(f64, u32)>::new(); places.len()];
    for run in ranges(places[places.len() - 1], 2048) {
        let earlier = matrix.points.select(&order[run.clone()]);
        let halves = Vec::from_iter((0..earlier.len()).map(|i| 0.5 * covariance.variance(&earlier, i)));
        let values = matrix.host.gram(covariance, &probes, &earlier);
        for ((best, values), &place) in best.iter_mut().zip(values.rows()).zip(places) {
            let bar = best.get(NEAR_ROWS - 1).map_or(f64::NEG_INFINITY, |last| last.0);
            let nearness = run.clone().zip(values.iter().zip(&halves).map(|(value, half)| value - half));
            let offered = nearness.filter(|&(at, nearness)| nearness > bar && (FAR_ROWS..place).contains(&at));
            best.extend(offered.map(|(at, nearness)| (nearness, order[at])));
            if best.len() >= NEAR_ROWS {
                best.select_nth_unstable_by(NEAR_ROWS - 1, |a, b| b.0.total_cmp(&a.0));
                best.truncate(NEAR_ROWS);
            }
        }
    }
    let mixed = |(mut best, &place): (Vec<(f64, u32)>, &usize)| {
        best.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut near = best.chunks(NEAR_ROWS / FAR_ROWS);
        let with_near = |&far: &u32| near.next().into_iter().flatten().map(|found| found.1).chain([far]);
        order[..FAR_ROWS.min(place)].iter().flat_map(with_near).collect()
    };
    best.into_iter().zip(places).map(mixed).collect()
}

/// log(1 + variance / noise) of a row, given the first quarter, the first half and all of these predecessors.
fn log_variances(matrix: Matrix<'_>, row: u32, given: &[u32]) -> Result<[f64; 3]> {
    let probe = matrix.points.select(&[row]);
    let mut whitened = matrix.host.gram(matrix.space.covariance, &matrix.points.select(given), &probe);
    matrix.factor(given)?.whiten(&mut whitened);
    // A row with so few predecessors has been given them all.
    let parts = if given.len() < NEAR_ROWS + FAR_ROWS { [1; 3] } else { [4, 2, 1] };
    Ok(parts.map(|part| {
        let explained = whitened.iter().take(given.len() / part).map(|value| value * value).sum();
        (matrix.space.covariance.left(&probe, 0, explained) / matrix.noise[row as usize]).ln_1p()
    }))
}

/// From `count` rows. `order` is a shuffle of the matrix's rows.
pub(crate) fn log_determinant(
    matrix: Matrix<'_>,
    order: &[u32],
    count: usize,
    on_progress: &mut OnProgress<'_>,
) -> Result<Determinant> {
    let n = order.len() as f64;
    // The first rows' variances fall fastest, so places are even in their square root.
    let roots = Vec::from_iter((0..count).map(|probe| (probe as f64 + 0.5) / count as f64));
    let places = Vec::from_iter(roots.iter().map(|root| (n * root * root) as usize));
    let of_places = |places: &[usize]| {
        let each = places.iter().zip(predecessors(matrix, order, places));
        each.map(|(&place, given)| log_variances(matrix, order[place], &given)).collect::<Result<Vec<_>>>()
    };
    let mut terms = Vec::new();
    for some in places.chunks(256) {
        on_progress(0.0)?;
        terms.extend(some.par_chunks(16).map(of_places).collect::<Result<Vec<_>>>()?.concat());
    }
    let weighted = |k: usize| terms.iter().zip(&roots).map(move |(term, root)| term[k] * 2.0 * root * n / count as f64);
    let [quarter, half, all] = [0, 1, 2].map(|k| weighted(k).sum::<f64>());
    let gaps = weighted(2).zip(weighted(2).skip(1)).map(|(a, b)| 0.5 * (a - b).powi(2));

    // Each further doubling of the predecessors gains a share of what the last one did. That share falls too, since the
    // rows that join are ever less related.
    let gain = half - all;
    let share = (gain / (quarter - half).max(f64::MIN_POSITIVE)).clamp(0.0, 0.9);
    let doublings = (0.5 * n / (NEAR_ROWS + FAR_ROWS) as f64).log2().ceil() as i32;
    let further = (1..=doublings).map(|k| gain * share.powi(k) * 0.9f64.powi(k * (k + 1) / 2));
    let excess = further.sum::<f64>().min(0.75 * all);
    Ok(Determinant {
        value: matrix.noise.iter().map(|noise| noise.ln()).sum::<f64>() + all - excess,
        sampling_error: gaps.sum::<f64>().sqrt(),
        truncation_error: gain.max(0.7 * excess),
    })
}
