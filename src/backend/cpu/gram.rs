//! Small dense kernel matrices in f64, for factorisations on the host.

use bytemuck::Zeroable;
use ndarray::Array2;
use pulp::{Arch, Simd, WithSimd};

use super::lanes::{Vector, each};
use super::layout::{Sources, Targets};
use super::profile::with_profile;
use super::similarity::similarities;
use super::sum::{Square, Work};
use crate::backend::Space;
use crate::backend::tiles::{Line, TILE};
use crate::kernel::Covariance;
use crate::points::Points;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::backend) enum Wanted {
    Values,
    /// Entries below the diagonal may be left at zero.
    UpperValues,
    /// Values, and radial derivatives k′(r)/r.
    Derivatives,
}

/// K(rows, columns) and its radial derivatives. The second matrix is empty if they are not wanted, or if the kernel is
/// a sum.
pub(in crate::backend) fn gram(
    covariance: Covariance,
    rows: &Points,
    columns: &Points,
    wanted: Wanted,
) -> (Array2<f64>, Array2<f64>) {
    let upper = wanted == Wanted::UpperValues;
    if let Covariance::Sum(_) = covariance {
        return (of_sum(covariance, rows, columns, upper), Array2::zeros((0, columns.len())));
    }
    Arch::new().dispatch(Gram { covariance, rows, columns, upper, derivatives: wanted == Wanted::Derivatives })
}

fn of_sum(covariance: Covariance, rows: &Points, columns: &Points, upper: bool) -> Array2<f64> {
    let all = Targets::<f64>::new(Space::of(covariance, columns, [rows]), columns);
    let (Targets::Factors(targets), Sources::Factors(sources)) = (&all, &Sources::new(covariance, rows)) else {
        unreachable!("a sum is laid out by factors")
    };
    let width = columns.len();
    let mut flat = vec![0.0; rows.len() * width];
    let work = &mut *Work::new(&all);
    let out = &mut *Box::new([Line::zeroed(); TILE]);
    let mut list = [0; TILE];
    for source_tile in 0..rows.len().div_ceil(TILE) {
        for tile in if upper { source_tile } else { 0 }..width.div_ceil(TILE) {
            let filled = all.filled(tile);
            let near = Square { targets, tile, sources, source_tile, work, out }.fill(Arch::new(), &mut list);
            for j in near.iter().map(|&j| usize::from(j)) {
                flat[(source_tile * TILE + j) * width + tile * TILE..][..filled].copy_from_slice(&out[j].0[..filled]);
            }
        }
    }
    Array2::from_shape_vec((rows.len(), width), flat).expect("sized above")
}

struct Gram<'a> {
    covariance: Covariance,
    rows: &'a Points,
    columns: &'a Points,
    upper: bool,
    derivatives: bool,
}

impl WithSimd for Gram<'_> {
    type Output = (Array2<f64>, Array2<f64>);

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self { covariance, rows, columns, upper, derivatives } = self;
        let targets = Targets::<f64>::new(Space::of(covariance, columns, [rows]), columns);
        let sources = Sources::<f64>::new(covariance, rows);
        let height = rows.len();
        let width = columns.len();
        let mut out = [vec![0.0; height * width], vec![0.0; if derivatives { height * width } else { 0 }]];
        let mut lines = [Line::<f64>::zeroed(); 2];
        for tile in 0..width.div_ceil(TILE) {
            let filled = TILE.min(width - tile * TILE);
            for row in 0..if upper { tile * TILE + filled } else { height } {
                match (&targets, &sources) {
                    (Targets::Real(points), Sources::Real(shape, sources)) => {
                        with_profile!(shape, P => {
                            for group in 0..Vector::<f64, S>::GROUPS {
                                let [sums] = pair_sums::<f64, S, P, 1>(simd, points.tiles.tile(tile), group, sources.tiles.tile(row / TILE), [(row % TILE) as u8]);
                                let source = (sources.tiles.tile(row / TILE), row);
                                let sums = add_levels(simd, sums, (points.tiles.tile(tile), group), source, sources.levels);
                                let both = each!(i => profile::<f64, S, P>(sums[i]));
                                Vector::store(each!(i => both[i].0), &mut lines[0], group);
                                Vector::store(each!(i => both[i].1), &mut lines[1], group);
                            }
                        })
                    }
                    (_, Sources::Sparse(overlap, counts, sizes)) => {
                        similarities(
                            *overlap,
                            &targets,
                            tile,
                            counts.row(row),
                            sizes.lines[row / TILE].0[row % TILE],
                            &mut lines[0],
                        );
                    }
                    _ => unreachable!("rows and columns are of one kind"),
                }
                for (out, line) in out.iter_mut().zip(&lines).take(1 + usize::from(derivatives)) {
                    out[row * width + tile * TILE..][..filled].copy_from_slice(&line.0[..filled]);
                }
            }
        }
        let [values, derivative_values] = out;
        let shaped = |height, flat| Array2::from_shape_vec((height, width), flat).expect("sized above");
        (shaped(height, values), shaped(if derivatives { height } else { 0 }, derivative_values))
    }
}
