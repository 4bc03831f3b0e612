//! Conditioning many queries, each on its own few rows.
//!
//! A query joins its rows as the last of a block. The last column of the block's U is then (−w, 1)/√v,
//! for the weights w and the variance v.

use std::rc::Rc;

use ndarray::{Array2, s};

use super::factors::Inverses;
use super::stream::Stream;
use crate::backend::{Local, Matrix, Space, condition_on_host};
use crate::error::Result;
use crate::points::{Points, ranges};

pub(super) fn condition(
    stream: &Rc<Stream>,
    matrix: Matrix<'_>,
    queries: &Points,
    rows: &[Vec<u32>],
) -> Result<Vec<Local>> {
    let size = rows.first().map_or(0, Vec::len) + 1;
    let space = Space::of(matrix.space.covariance, matrix.points, [queries]);
    let most = stream.batch_blocks(space, size, 1);
    if most == 0 {
        return condition_on_host(matrix, queries, rows);
    }
    // The query's own noise keeps the last pivot clear of rounding.
    let jitter = if stream.double { 1e-10 } else { 1e-4 };
    let mut found = Vec::with_capacity(rows.len());
    for batch in ranges(rows.len(), most) {
        let mut points = queries.slice(0..0);
        let mut noise = Vec::new();
        for i in batch.clone() {
            points.append(&matrix.points.select(&rows[i]));
            points.append(&queries.slice(i..i + 1));
            noise.extend(matrix.noise_at(&rows[i]));
            noise.push(jitter);
        }
        let blocks: Vec<Vec<u32>> = ranges(noise.len(), size).map(|own| own.map(|row| row as u32).collect()).collect();
        let inverses =
            Inverses::of_rows(stream.clone(), Matrix { space, points: &points, noise: &noise, ..matrix }, &blocks)?;
        let columns: Array2<f64> = inverses.column(batch.len(), size - 1)?;
        found.extend(columns.rows().into_iter().zip(batch).map(|(column, i)| {
            let last = column[size - 1].max(f64::MIN_POSITIVE);
            Local {
                weights: &column.slice(s![..size - 1]) / -last,
                variance: (last.powi(-2) - jitter).clamp(0.0, space.covariance.variance(queries, i)),
            }
        }));
    }
    Ok(found)
}
