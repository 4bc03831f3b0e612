//! Conditioning many queries, each on its own few rows.
//!
//! A query joins its rows as the last of a block. The last column of the block's U is then (−w, 1)/√v,
//! for the weights w and the variance v.

use std::ops::Range;
use std::rc::Rc;

use ndarray::{Array2, s};

use super::factors::{Inverses, Slots};
use super::jobs::NearestJob;
use super::layout::{PointSet, Shard};
use super::shader::{Shader, pair_work};
use super::stream::{Dispatch, Stream};
use crate::backend::tiles::TILE;
use crate::backend::{Local, Matrix, Neighbourhood, Space, condition_on_host};
use crate::error::Result;
use crate::points::{Points, ranges};

/// The number of buckets, which must match nearest/job.wgsl.
const BUCKETS: usize = 1024;
/// Instructions to rank one query's buckets.
const RANKING_WORK: usize = 5 * BUCKETS * BUCKETS;

/// A query's own noise, which keeps the last pivot clear of rounding.
fn jitter(stream: &Stream) -> f64 {
    if stream.double { 1e-10 } else { 1e-4 }
}

/// The points and the noise of each of these queries' blocks, end to end.
fn joined<'a>(
    matrix: Matrix<'_>,
    queries: &Points,
    each: impl Iterator<Item = (usize, &'a [u32])>,
    jitter: f64,
) -> (Points, Vec<f64>) {
    let mut points = queries.slice(0..0);
    let mut noise = Vec::new();
    for (i, rows) in each {
        points.append(&matrix.points.select(rows));
        points.append(&queries.slice(i..i + 1));
        noise.extend(matrix.noise_at(rows));
        noise.push(jitter);
    }
    (points, noise)
}

/// Reads each query's weights and variance from the factor of its block, which has `count` rows before the query.
fn read(inverses: &Inverses, count: usize, jitter: f64, prior: impl Fn(usize) -> f64) -> Result<Vec<Local>> {
    let columns: Array2<f64> = inverses.column(count)?;
    let each = columns.rows().into_iter().enumerate().map(|(i, column)| {
        let last = column[count].max(f64::MIN_POSITIVE);
        Local { weights: &column.slice(s![..count]) / -last, variance: (last.powi(-2) - jitter).clamp(0.0, prior(i)) }
    });
    Ok(each.collect())
}

pub(super) fn condition(
    stream: &Rc<Stream>,
    matrix: Matrix<'_>,
    queries: &Points,
    rows: &[Vec<u32>],
) -> Result<Vec<Local>> {
    let count = rows.first().map_or(0, Vec::len);
    let space = Space::of(matrix.space.covariance, matrix.points, [queries]);
    let most = stream.batch_blocks(space, count + 1, 1);
    if most == 0 {
        return condition_on_host(matrix, queries, rows);
    }
    let jitter = jitter(stream);
    let mut found = Vec::with_capacity(rows.len());
    for batch in ranges(rows.len(), most) {
        let (points, noise) = joined(matrix, queries, batch.clone().map(|i| (i, &rows[i][..])), jitter);
        let blocks: Vec<Vec<u32>> =
            ranges(noise.len(), count + 1).map(|run| run.map(|row| row as u32).collect()).collect();
        let inverses =
            Inverses::of_rows(stream.clone(), Matrix { space, points: &points, noise: &noise, ..matrix }, &blocks)?;
        found.extend(read(&inverses, count, jitter, |i| space.covariance.variance(queries, batch.start + i))?);
    }
    Ok(found)
}

/// [`Expansion::neighbourhoods`](crate::backend::Expansion::neighbourhoods), where the shards hold the matrix's points and noise.
pub(super) fn neighbourhoods(
    stream: &Rc<Stream>,
    (matrix, shards): (Matrix<'_>, &[Shard<1>]),
    queries: &Points,
    count: usize,
) -> Result<Option<Vec<Neighbourhood>>> {
    let Matrix { space, .. } = matrix;
    let n = matrix.len();
    let height = (count + 1).next_multiple_of(TILE);
    let by_work = stream.tuning.submission_work as usize / RANKING_WORK.max(BUCKETS * pair_work(space));
    let most = stream.batch_blocks(space, height, 1).min(by_work.max(1));
    let fits = most > 0 && stream.matrix_bytes(most, BUCKETS) <= stream.tuning.binding_bytes;
    let Some(shader) = Shader::buckets(space).filter(|_| fits) else { return Ok(None) };
    let others = [shader, Shader::Ranks, Shader::gather_points(space), Shader::GATHER_REALS];
    stream.prepare(Stream::factor_shaders(space).into_iter().chain(others));
    let jitter = jitter(stream);
    let mut found = Vec::with_capacity(queries.len());
    for batch in ranges(queries.len(), most) {
        let points = stream.upload_points(space, [&queries.slice(batch.clone())])?;
        let job = NearestJob {
            count: count as u32,
            height: height as u32,
            first_query: n as u32,
            ..bytemuck::Zeroable::zeroed()
        };
        let list = search(stream, shader, job, (&points, batch.len()), shards)?;
        let mut lists = vec![0u32; batch.len() * height];
        stream.read(&mut [(&list, bytemuck::cast_slice_mut(&mut lists))])?;
        let rows: Vec<&[u32]> = lists.chunks(height).map(|list| &list[..count]).collect();
        // Too few buckets have a row, or the distances are past f32.
        if rows.iter().any(|rows| rows.iter().any(|&row| row as usize >= n)) {
            return Ok(None);
        }
        let noise = stream.upload_matrices("jitter", [&*Array2::from_elem((batch.len(), 1), jitter)])?;
        let sources = shards.iter().map(|shard| (shard.rows.clone(), &shard.points, &shard.matrices[0]));
        let sources = sources.chain([(n..n + batch.len(), &points, &noise)]);
        let slots = Slots::gather(stream, space, list, (batch.len(), height), sources)?;
        let on_host = |i: usize| {
            let (points, noise) = joined(matrix, queries, [(batch.start + i, rows[i])].into_iter(), jitter);
            Matrix { points: &points, noise: &noise, ..matrix }.factor(&Vec::from_iter(0..=count as u32))
        };
        let inverses = Inverses::new(stream.clone(), space, &slots, batch.len(), on_host)?;
        let locals = read(&inverses, count, jitter, |i| space.covariance.variance(queries, batch.start + i))?;
        found.extend(rows.iter().zip(locals).map(|(rows, local)| Neighbourhood { rows: rows.to_vec(), local }));
    }
    Ok(Some(found))
}

/// Runs the neighbour search, and returns a buffer with each query's list of rows.
fn search(
    stream: &Stream,
    shader: Shader,
    job: NearestJob,
    (points, queries): (&PointSet, usize),
    shards: &[Shard<1>],
) -> Result<wgpu::Buffer> {
    let Shader::Buckets { space } = shader else { unreachable!("it is made as one") };
    let tiles = queries.div_ceil(TILE);
    let [keys, rows] = ["bucket keys", "bucket rows"].map(|label| stream.scratch(label, 4 * tiles * TILE * BUCKETS));
    let work = |rows: &Range<usize>| (tiles * TILE * rows.len() * pair_work(space)) as f64;
    let turns = (stream.tuning.submission_work / work(&(0..BUCKETS))) as usize;
    let most_rows = BUCKETS * turns.min(shader.tile_budget() * TILE / BUCKETS).max(1);
    for shard in shards {
        for run in ranges(shard.rows.len(), most_rows) {
            let [first_row, end_row, shard_start] = [run.start, run.end, shard.rows.start].map(|row| row as u32);
            stream.dispatch(Dispatch {
                shader,
                buffers: &[&points.words, &shard.points.words, &keys, &rows],
                job: NearestJob { first_row, end_row, shard_start, ..job },
                grid: [tiles, BUCKETS / TILE, 1],
                work: work(&run),
            })?;
        }
    }
    let lists = stream.scratch("neighbours", 4 * queries * job.height as usize);
    let work = (queries * RANKING_WORK) as f64;
    stream.dispatch(Dispatch {
        shader: Shader::Ranks,
        buffers: &[&keys, &rows, &lists],
        job,
        grid: [queries, 1, 1],
        work,
    })?;
    Ok(lists)
}
