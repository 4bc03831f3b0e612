//! Dense f64 linear algebra on `ndarray` matrices, by faer.
//!
//! faer always runs on one thread here. Parallel work is cut into pieces of a fixed size, so no
//! result depends on the number of threads.

mod substitution;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt;
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::{triangular_inverse, triangular_solve};
use faer::{Accum, MatMut, MatRef, Par};
use ndarray::{Array2, ArrayRef2, ArrayView2, Axis, s};
use rayon::prelude::*;

use self::substitution::Substitution;
use crate::error::Result;

/// The most rows for which dense Cholesky is the default on the CPU.
pub(crate) const DENSE_ROWS: usize = 4096;

/// Columns in each parallel piece of a large factorisation.
const PANEL: usize = 256;

fn view(matrix: &ArrayRef2<f64>) -> MatRef<'_, f64> {
    let (rows, columns) = matrix.dim();
    let strides = matrix.strides();
    // SAFETY: the pointer, shape and strides are those of a live array, borrowed for the view's lifetime.
    unsafe { MatRef::from_raw_parts(matrix.as_ptr(), rows, columns, strides[0], strides[1]) }
}

fn view_mut(matrix: &mut ArrayRef2<f64>) -> MatMut<'_, f64> {
    let (rows, columns) = matrix.dim();
    let strides = [matrix.strides()[0], matrix.strides()[1]];
    // SAFETY: as in `view`. The borrow is exclusive, and a mutable array's elements never alias.
    unsafe { MatMut::from_raw_parts_mut(matrix.as_mut_ptr(), rows, columns, strides[0], strides[1]) }
}

/// a·b.
pub(crate) fn multiply(a: &ArrayRef2<f64>, b: &ArrayRef2<f64>) -> Array2<f64> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    add_product(&mut out, 1.0, a, b);
    out
}

/// A symmetric matrix's eigenvectors, as columns.
pub(crate) fn eigenvectors(matrix: &ArrayRef2<f64>) -> Option<Array2<f64>> {
    let found = view(matrix).self_adjoint_eigen(faer::Side::Lower).ok()?;
    Some(Array2::from_shape_fn(matrix.dim(), |(row, column)| found.U()[(row, column)]))
}

/// a·b, where that is known to be symmetric, for half the work.
pub(crate) fn symmetric_product(a: &ArrayRef2<f64>, b: &ArrayRef2<f64>) -> Array2<f64> {
    use BlockStructure::{Rectangular, TriangularLower};
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    let upper = view_mut(&mut out).transpose_mut();
    let (left, right) = (view(b).transpose(), view(a).transpose());
    triangular::matmul(upper, TriangularLower, Accum::Replace, left, Rectangular, right, Rectangular, 1.0, Par::Seq);
    mirrored(out)
}

/// The symmetric matrix with these entries on and above the diagonal.
fn mirrored(mut matrix: Array2<f64>) -> Array2<f64> {
    let n = matrix.nrows();
    let flat = matrix.as_slice_mut().expect("in standard layout");
    for i in 1..n {
        let (above, row) = flat.split_at_mut(i * n);
        row.iter_mut().zip(above[i..].iter().step_by(n)).for_each(|(entry, mirror)| *entry = *mirror);
    }
    matrix
}

/// out += scale · a·b.
pub(crate) fn add_product(out: &mut ArrayRef2<f64>, scale: f64, a: &ArrayRef2<f64>, b: &ArrayRef2<f64>) {
    matmul(view_mut(out), Accum::Add, view(a), view(b), scale, Par::Seq);
}

/// out += scale · Σ PPᵀ over the parts, for the entries with column ≥ row. Those below may change too.
pub(crate) fn add_squares(out: &mut ArrayRef2<f64>, scale: f64, parts: &[ArrayView2<'_, f64>]) {
    const ROWS: usize = 96;
    let panels: Vec<_> = out.axis_chunks_iter_mut(Axis(0), ROWS).collect();
    panels.into_par_iter().with_max_len(1).enumerate().for_each(|(i, mut panel)| {
        let height = panel.nrows();
        for rest in parts.iter().map(|part| part.slice(s![i * ROWS.., ..])) {
            add_product(&mut panel.slice_mut(s![.., i * ROWS..]), scale, &rest.slice(s![..height, ..]), &rest.t());
        }
    });
}

/// A callback that receives the completed share of a long task. An error ends the task.
pub(crate) type OnProgress<'a> = dyn FnMut(f64) -> Result<()> + 'a;

/// The lower triangular L with LLᵀ = A.
pub(crate) struct Cholesky {
    /// Column-major. The entries above the diagonal mean nothing.
    lower: Array2<f64>,
}

impl Cholesky {
    /// Factors a symmetric matrix, of which only the entries with column ≥ row are read.
    /// `None` if it is not positive definite in f64.
    pub fn new(matrix: Array2<f64>) -> Option<Self> {
        Self::with_progress(matrix, &mut |_| Ok(())).ok().flatten()
    }

    /// [`Cholesky::new`], for a matrix that may be large.
    pub fn with_progress(matrix: Array2<f64>, on_progress: &mut OnProgress<'_>) -> Result<Option<Self>> {
        let n = matrix.nrows() as f64;
        let mut lower = if matrix.is_standard_layout() {
            matrix.reversed_axes()
        } else {
            matrix.as_standard_layout().into_owned().reversed_axes()
        };
        let mut rest = view_mut(&mut lower);
        while rest.nrows() > 3 * PANEL {
            on_progress(1.0 - (rest.nrows() as f64 / n).powi(3))?;
            let (mut corner, _, mut below, mut trailing) = rest.split_at_mut(PANEL, PANEL);
            if factor_in_place(corner.as_mut()).is_none() {
                return Ok(None);
            }
            pieces(below.as_mut().transpose_mut())
                .into_par_iter()
                .for_each(|piece| triangular_solve::solve_lower_triangular_in_place(corner.as_ref(), piece, Par::Seq));
            pieces(trailing.as_mut()).into_par_iter().with_max_len(1).enumerate().for_each(|(i, piece)| {
                let start = i * PANEL;
                let width = piece.ncols();
                let panel = below.as_ref().get(start.., ..);
                matmul(
                    piece.get_mut(start.., ..),
                    Accum::Add,
                    panel,
                    panel.get(..width, ..).transpose(),
                    -1.0,
                    Par::Seq,
                );
            });
            rest = trailing;
        }
        Ok(factor_in_place(rest).map(|()| Self { lower }))
    }

    pub fn len(&self) -> usize {
        self.lower.nrows()
    }

    /// L, with zeros above the diagonal.
    pub fn lower(&self) -> Array2<f64> {
        Array2::from_shape_fn(self.lower.dim(), |(i, j)| if i < j { 0.0 } else { self.lower[(i, j)] })
    }

    /// B ← L⁻¹B.
    pub fn whiten(&self, b: &mut ArrayRef2<f64>) {
        pieces(view_mut(b))
            .into_par_iter()
            .for_each(|piece| triangular_solve::solve_lower_triangular_in_place(view(&self.lower), piece, Par::Seq));
    }

    /// b ← L⁻¹b for each row b, with a result that does not depend on the other rows or on their number.
    pub fn whiten_rows(&self, rows: &mut Array2<f64>) {
        let lower = self.lower.t().to_slice().expect("column-major");
        let rows = rows.as_slice_mut().expect("in standard layout");
        pulp::Arch::new().dispatch(Substitution { lower, n: self.len(), rows });
    }

    /// B ← A⁻¹B.
    pub fn solve(&self, b: &mut ArrayRef2<f64>) {
        self.whiten(b);
        self.whiten_transposed(b);
    }

    /// B ← L⁻ᵀB.
    pub fn whiten_transposed(&self, b: &mut ArrayRef2<f64>) {
        let upper = view(&self.lower).transpose();
        pieces(view_mut(b))
            .into_par_iter()
            .for_each(|piece| triangular_solve::solve_upper_triangular_in_place(upper, piece, Par::Seq));
    }

    pub fn log_determinant(&self) -> f64 {
        self.log_determinant_given(0)
    }

    /// The log determinant of the Schur complement of the first `given` rows.
    pub fn log_determinant_given(&self, given: usize) -> f64 {
        2.0 * self.lower.diag().iter().skip(given).map(|value| value.ln()).sum::<f64>()
    }

    /// The columns of L⁻ᵀ after the first `given`. They turn values into the standardised errors of predicting each
    /// later row from those before it.
    pub fn innovations(&self, given: usize) -> Array2<f64> {
        let mut columns = Array2::from_shape_fn((self.len(), self.len() - given), |(i, j)| f64::from(i == given + j));
        self.whiten_transposed(&mut columns);
        columns
    }

    /// L⁻¹, with zeros above the diagonal.
    pub fn inverse_factor(&self) -> Array2<f64> {
        let mut inverse = Array2::zeros(self.lower.dim()).reversed_axes();
        triangular_inverse::invert_lower_triangular(view_mut(&mut inverse), view(&self.lower), Par::Seq);
        inverse
    }

    /// The diagonal of A⁻¹, in little memory.
    pub fn inverse_diagonal(&self, on_progress: &mut OnProgress<'_>) -> Result<Vec<f64>> {
        let n = self.len();
        let piece = |&first: &usize| {
            let shape = (PANEL.min(n - first), n - first);
            let mut columns = Array2::from_shape_fn(shape, |(i, j)| f64::from(i == j));
            let corner = view(&self.lower).get(first.., first..);
            triangular_solve::solve_lower_triangular_in_place(corner, view_mut(&mut columns).transpose_mut(), Par::Seq);
            columns.map_axis(Axis(1), |column| column.dot(&column))
        };
        let mut diagonal = Vec::with_capacity(n);
        for some in (0..n).step_by(PANEL).collect::<Vec<_>>().chunks(rayon::current_num_threads()) {
            on_progress(1.0 - (1.0 - some[0] as f64 / n as f64).powi(3))?;
            diagonal.extend(some.par_iter().map(piece).collect::<Vec<_>>().into_iter().flatten());
        }
        Ok(diagonal)
    }

    /// A⁻¹ minus the inverse of A's first `given` rows and columns, which is the sum of the [`Self::innovations`]' squares.
    pub fn inverse_given(&self, given: usize) -> Array2<f64> {
        if 2 * given > self.len() {
            let innovations = self.innovations(given);
            return multiply(&innovations, &innovations.t());
        }
        let corner = ndarray::s![..given, ..given];
        let mut inverse = self.inverse();
        let first = Self { lower: self.lower.slice(corner).t().to_owned().reversed_axes() };
        inverse.slice_mut(corner).scaled_add(-1.0, &first.inverse());
        inverse
    }

    /// A⁻¹.
    pub fn inverse(&self) -> Array2<f64> {
        let n = self.len();
        let mut inverse = Array2::zeros((n, n));
        let mut scratch = MemBuffer::new(llt::inverse::inverse_scratch::<f64>(n, Par::Seq));
        llt::inverse::inverse(
            view_mut(&mut inverse).transpose_mut(),
            view(&self.lower),
            Par::Seq,
            MemStack::new(&mut scratch),
        );
        mirrored(inverse)
    }
}

fn factor_in_place(matrix: MatMut<'_, f64>) -> Option<()> {
    let mut scratch =
        MemBuffer::new(llt::factor::cholesky_in_place_scratch::<f64>(matrix.nrows(), Par::Seq, Default::default()));
    llt::factor::cholesky_in_place(
        matrix,
        Default::default(),
        Par::Seq,
        MemStack::new(&mut scratch),
        Default::default(),
    )
    .ok()
    .map(drop)
}

/// The matrix cut into runs of `PANEL` columns.
fn pieces(mut matrix: MatMut<'_, f64>) -> Vec<MatMut<'_, f64>> {
    let mut pieces = Vec::new();
    while matrix.ncols() > PANEL {
        let (piece, rest) = matrix.split_at_col_mut(PANEL);
        pieces.push(piece);
        matrix = rest;
    }
    pieces.push(matrix);
    pieces
}

/// Rows that [`in_panels`] hands over at a time.
const ROW_PANEL: usize = 64;

/// Fills a matrix from `panel`, in parallel. Each call gets the same number of rows, the last one
/// repeated as needed, so that faer picks the same loops and a row's result does not depend on the others.
pub(crate) fn in_panels(shape: (usize, usize), panel: impl Fn(&[u32]) -> Array2<f64> + Sync) -> Array2<f64> {
    let mut out = Array2::zeros(shape);
    let parts: Vec<_> = out.axis_chunks_iter_mut(Axis(0), ROW_PANEL).collect();
    parts.into_par_iter().enumerate().for_each(|(i, mut part)| {
        let rows: Vec<u32> = (i * ROW_PANEL..(i + 1) * ROW_PANEL).map(|row| row.min(shape.0 - 1) as u32).collect();
        let filled = part.nrows();
        part.assign(&panel(&rows).slice(s![..filled, ..]));
    });
    out
}
