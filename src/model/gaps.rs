//! Judging models of a map by gaps as wide as the data's own.
//!
//! Under a cloud or between tracks, a query is far from every row, while a left-out row has others right beside it. A kernel
//! that is best at the one can be useless at the other. So each scored row is predicted without any row within some radius,
//! and the radii are the distances from places in the gaps to their nearest row (as in Milà et al. 2022).

use ndarray::{Array1, Array2, Axis};
use rand::RngExt;
use rayon::prelude::*;

use crate::backend::singular;
use crate::columnwise::{median, moments};
use crate::condition::LocalBlocks;
use crate::condition::trend::Basis;
use crate::dense::{Cholesky, DENSE_ROWS, multiply};
use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::kernel::{Embedding, Nature, on_globe};
use crate::likelihood::{Likelihood, Normal, Site};
use crate::observations::Observations;
use crate::points::{Geometry, Metric, Points};
use crate::random::{Generator, Stream, subset};
use crate::solver::{Context, NOISE_FLOOR};
use crate::vecchia::{Layer, Vecchia};

/// The most rows that are scored, and the places that are probed for gaps.
const SCORED_ROWS: usize = 3072;
const PROBES: usize = 4096;
/// With fewer rows, the radii would add more chance to a score than they take bias from it.
const LEAST_ROWS: usize = 200;
/// Gaps are wide if this share of the map is over this many of the rows' spacings from any. Among uniformly random rows, one
/// place in 65,000 is.
const WIDE: (f64, f64) = (0.03, 4.0);
/// A scored row is predicted from this many of the nearest rows, and from this many of each thinner layer.
const NEIGHBOURS: (usize, usize) = (48, 16);
/// A map of more rows than this is large.
const LARGE: usize = 8 * DENSE_ROWS;
/// A large map is learned from this many patches of this many rows in each layer.
const PATCHES: (usize, usize) = (40, 80);

pub(crate) struct Gaps {
    /// The scored rows, and for each the rows that it is predicted from.
    pub rows: Vec<usize>,
    given: Vec<Vec<u32>>,
    /// The rows that a large map is learned from. They hold every scale about equally, where all the rows would say far more
    /// of the finest than of those that bridge a gap.
    pub sample: Option<Vec<u32>>,
}

/// The rows of a map, with where they are in space.
struct Map {
    /// East and north. A longitude counts from the globe's central one.
    places: Array2<f64>,
    is_globe: bool,
    points: Points,
}

fn distance(a: &Points, i: usize, b: &Points, j: usize) -> f64 {
    a.coordinates.row(i).iter().zip(b.coordinates.row(j)).map(|(a, b)| (a - b) * (a - b)).sum::<f64>().sqrt()
}

fn in_space(places: &Array2<f64>, is_globe: bool) -> Points {
    if !is_globe {
        return places.clone().into();
    }
    Array2::from(Vec::from_iter(places.rows().into_iter().map(|place| on_globe(place[0], place[1])))).into()
}

impl Map {
    /// Two numbers are a map if the globe or their names say so, or if the rows are cells of a raster.
    fn of(data: &Observations, compass: Option<[usize; 2]>) -> Option<Self> {
        let (inputs, x) = (&data.structure.inputs, &data.x.coordinates);
        let is_pair = x.ncols() == 2 && inputs.columns.iter().all(|column| column.nature == Nature::Number);
        let is_raster = || {
            let count = |k: usize| {
                let mut values = x.column(k).to_vec();
                values.sort_by(f64::total_cmp);
                values.chunk_by(|a, b| a == b).count()
            };
            let spreads = moments(x.column(0)).1 / moments(x.column(1)).1;
            (data.len()..=8 * data.len()).contains(&(count(0) * count(1))) && (0.05..=20.0).contains(&spreads)
        };
        (is_pair && data.len() >= LEAST_ROWS).then_some(())?;
        let both = compass.or_else(|| is_raster().then_some([0, 1]))?;
        let mut places = Array2::from_shape_fn(x.dim(), |(row, axis)| x[(row, both[axis])]);
        if let (Some(_), [middle, _]) = (inputs.sphere, inputs.frame.unwrap_or_default()) {
            places.column_mut(0).mapv_inplace(|longitude| (longitude - middle + 180.0).rem_euclid(360.0) - 180.0);
        }
        Some(Self { points: in_space(&places, inputs.sphere.is_some()), places, is_globe: inputs.sphere.is_some() })
    }

    /// Random places that have rows on all four sides.
    fn probes(&self, generator: &mut Generator) -> Points {
        let some = subset(generator, self.places.nrows(), 1024);
        let sides = Points::from(self.places.clone()).ranges();
        let mut inside = Vec::new();
        for _ in 0..PROBES {
            let probe = [0, 1].map(|axis| sides[axis].0 + (sides[axis].1 - sides[axis].0) * generator.random::<f64>());
            let quadrant = |&row: &u32| [0, 1].map(|axis| u8::from(self.places[(row as usize, axis)] > probe[axis]));
            let seen = some.iter().map(quadrant).fold(0u8, |seen, [east, north]| seen | 1 << (2 * east + north));
            inside.extend((seen == 15).then_some(probe));
        }
        in_space(&inside.into(), self.is_globe)
    }

    /// The distances to the nearest row from the places that lie in gaps, if those are wide.
    fn radii(&self, generator: &mut Generator) -> Option<Vec<f64>> {
        let geometry = Geometry::new(Metric::Distance, &self.points).0;
        let (index, points) = (geometry.index(), &geometry.points);
        let nearest = |from: &Points, i: usize, skipped: usize| {
            index
                .nearest_among(from, i, 2, &|_| true)
                .get(skipped)
                .map_or(0.0, |&row| distance(from, i, points, row as usize))
        };
        let spacing =
            median(subset(generator, points.len(), 512).into_iter().map(|row| nearest(points, row as usize, 1)));
        let probes = self.probes(generator);
        let mut radii = Vec::from_iter((0..probes.len()).map(|probe| nearest(&probes, probe, 0)));
        let far = radii.iter().filter(|&&radius| radius > WIDE.1 * spacing).count();
        // A place within a raster's known cell is no gap.
        radii.retain(|&radius| radius > 0.75 * spacing);
        (far as f64 > WIDE.0 * probes.len() as f64).then_some(radii)
    }
}

pub(crate) fn has_wide_gaps(data: &Observations, compass: Option<[usize; 2]>) -> bool {
    Map::of(data, compass).and_then(|map| map.radii(&mut Stream::Folds.generator(0, 1))).is_some()
}

/// Patches of neighbours from each layer, down to one that is small enough to take whole.
fn patches(points: &Points, layers: &[Layer], generator: &mut Generator) -> Vec<u32> {
    let mut rows = Vec::new();
    for layer in layers {
        if layer.rows().len() <= PATCHES.0 * PATCHES.1 {
            rows.extend(layer.rows());
            break;
        }
        for place in subset(generator, layer.rows().len(), PATCHES.0) {
            rows.extend(layer.nearest(points, layer.rows()[place as usize] as usize, PATCHES.1, |_| true));
        }
    }
    rows.sort_unstable();
    rows.dedup();
    rows
}

impl Gaps {
    /// `None` unless the rows are a map with wide gaps, or with groups, which are then left out whole.
    pub fn of(data: &Observations, seed: u64) -> Option<Self> {
        let map = Map::of(data, data.structure.inputs.compass())?;
        let generator = &mut Stream::Folds.generator(seed, 1);
        let groups = data.groups.as_ref().filter(|groups| groups.iter().any(|&group| group != groups[0]));
        let radii = if groups.is_some() { vec![0.0] } else { map.radii(generator)? };
        let points = &map.points;
        let layers = Vec::from_iter(Vecchia { points, group: 1, width: 8 }.layers().step_by(2));
        let rows = Vec::from_iter(subset(generator, data.len(), SCORED_ROWS).into_iter().map(|row| row as usize));
        let around = |(place, &row): (usize, &usize)| {
            let is_outside = |other: usize| match groups {
                Some(groups) => groups[other] != groups[row],
                None => distance(points, row, points, other) >= radii[place % radii.len()],
            };
            let mut given: Vec<u32> = Vec::new();
            for (depth, layer) in layers.iter().take(7).enumerate() {
                let count = if depth == 0 { NEIGHBOURS.0 } else { NEIGHBOURS.1 };
                let more =
                    layer.nearest(points, row, count, |other| is_outside(other as usize) && !given.contains(&other));
                given.extend(more);
            }
            given
        };
        let given = rows.par_iter().enumerate().map(around).collect();
        Some(Self { rows, given, sample: (data.len() > LARGE).then(|| patches(points, &layers, generator)) })
    }

    /// [`Self::of`] for a map that is large enough to be learned from patches.
    pub fn of_large(data: &Observations, seed: u64) -> Option<Self> {
        (data.len() > LARGE).then(|| Self::of(data, seed))?
    }

    /// The distribution of f at each scored row, from the rows outside its gap.
    pub fn predict(&self, context: &Context<'_>, data: &Observations, values: &Hyperparameters) -> Result<Vec<Normal>> {
        let Hyperparameters { signal_variance, noise_variance, prior_mean, .. } = *values;
        let measured = data.floored_measurements(noise_variance, NOISE_FLOOR * signal_variance);
        let sites = match data.likelihood {
            Likelihood::Gaussian => measured.iter().map(|row| Site { target: row.y, noise: row.noise }).collect(),
            _ => LocalBlocks::linked(context, data, values)?.converge_sites(context, &measured)?.0.current(),
        };
        let embedding = Embedding::new(&data.structure, &data.x, values.kernel.clone());
        let (host, covariance) = (context.engine.host(), data.structure.covariance);
        let factored = |rows: &[u32]| {
            let points = embedding.apply(data.x.select(rows));
            let noise = rows.iter().map(|&row| (sites[row as usize].noise / signal_variance).max(NOISE_FLOOR));
            let factor: Cholesky = Cholesky::new(host.noisy_gram(covariance, &points, noise)).ok_or_else(singular)?;
            let targets = Array1::from_iter(rows.iter().map(|&row| sites[row as usize].target - prior_mean));
            Ok((points, factor, targets.insert_axis(Axis(1))))
        };
        // A trend is estimated once, by generalised least squares on rows from all over the map.
        let regression = |_| {
            let (points, factor, mut targets) =
                factored(&subset(&mut Stream::Folds.generator(context.seed, 2), data.len(), 1024))?;
            let basis = Basis::new(&embedding, &points)?;
            let mut columns = basis.at(&points);
            factor.whiten(&mut columns);
            factor.whiten(&mut targets);
            let mut coefficients = multiply(&columns.t(), &targets);
            Cholesky::new(multiply(&columns.t(), &columns)).ok_or_else(singular)?.solve(&mut coefficients);
            Ok((basis, coefficients))
        };
        let trend = data.structure.inputs.trend.map(regression).transpose()?;
        let level = |points: &Points| {
            trend
                .as_ref()
                .map_or(Array2::zeros((points.len(), 1)), |(basis, coefficients)| basis.times(points, coefficients))
        };
        let predict = |(&row, given): (&usize, &Vec<u32>)| {
            let query = embedding.apply(data.x.slice(row..row + 1));
            let (mut mean, mut explained) = (prior_mean + level(&query)[(0, 0)], 0.0);
            if !given.is_empty() {
                let (points, factor, targets) = factored(given)?;
                let mut both =
                    ndarray::concatenate![Axis(1), host.gram(covariance, &points, &query), targets - level(&points)];
                factor.whiten(&mut both);
                let kernel = both.column(0);
                (mean, explained) = (mean + kernel.dot(&both.column(1)), kernel.dot(&kernel));
            }
            Ok(Normal { mean, variance: signal_variance * covariance.left(&query, 0, explained) })
        };
        context.check_cancelled()?;
        self.rows.par_iter().zip(&self.given).map(predict).collect()
    }
}
