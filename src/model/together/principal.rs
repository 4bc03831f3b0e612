//! The principal components of a table of standardised targets, some of whose cells may be missing.

use ndarray::{Array1, Array2, ArrayRef2, Axis, s};
use rayon::prelude::*;

use crate::dense::{Cholesky, eigenvectors, multiply};
use crate::error::{Result, invalid};

/// The rounds at each rank in which missing cells are filled from the components, and the components are found again.
const FILLINGS: usize = 6;
/// The rows that a pattern of gaps is tried on, and the share of those cells that each must have.
const TRIED_ROWS: (usize, f64) = (24, 0.7);

pub(super) struct Principal {
    /// Targets × components. They are orthonormal, and the largest comes first.
    pub loadings: Array2<f64>,
    /// The variance along every direction that the rows have, from the largest.
    pub variances: Vec<f64>,
}

impl Principal {
    /// Up to `most` components of rows whose columns have the mean 0. NaN is a missing cell.
    pub fn new(values: &ArrayRef2<f64>, most: usize) -> Result<Self> {
        let mut filled = values.mapv(|value| if value.is_nan() { 0.0 } else { value });
        // The rank grows by steps, since many components at once would fit the first guesses and keep them.
        let ranks =
            std::iter::successors(Some(1), |&rank: &usize| (rank < most).then(|| (rank + rank.div_ceil(2)).min(most)));
        for rank in ranks.filter(|_| values.iter().any(|value| value.is_nan())).flat_map(|rank| [rank; FILLINGS]) {
            let found = Self::of_whole(&filled, rank)?;
            let fitted = multiply(&found.scores(values)?, &found.loadings.t());
            ndarray::azip!((cell in &mut filled, value in values, &guess in &fitted) if value.is_nan() { *cell = guess });
        }
        Self::of_whole(&filled, most)
    }

    /// It takes the eigenvectors of the smaller of the two matrices of products.
    fn of_whole(values: &Array2<f64>, most: usize) -> Result<Self> {
        let (rows, is_wide) = (values.nrows(), values.nrows() < values.ncols());
        let products = if is_wide { multiply(values, &values.t()) } else { multiply(&values.t(), values) };
        let vectors = eigenvectors(&products)
            .ok_or_else(|| invalid!("the targets have no principal components; look for wild values"))?;
        let vectors = vectors.slice(s![.., ..;-1]);
        let sums = (multiply(&products, &vectors) * vectors).sum_axis(Axis(0));
        let variances = Vec::from_iter(sums.iter().take(rows - 1).map(|sum| sum.max(0.0) / rows as f64));
        // Below this share of the largest, a direction is rounding.
        let count = variances.iter().take(most).take_while(|&&variance| variance > 1e-13 * variances[0]).count();
        let leading = vectors.slice(s![.., ..count]);
        let loadings =
            if is_wide { multiply(&values.t(), &leading) / sums.slice(s![..count]).sqrt() } else { leading.to_owned() };
        Ok(Self { loadings, variances })
    }

    /// The variance that the first `count` components leave, and the share of it that is equal in all directions, as a noise is.
    pub fn rest(&self, count: usize) -> (f64, f64) {
        let rest = &self.variances[count.min(self.variances.len())..];
        let total: f64 = rest.iter().sum();
        // The median of a noise's own variances is at least 0.65 of their mean (Marchenko and Pastur 1967).
        let white = rest.get(rest.len() / 2).map_or(0.0, |median| median / 0.65 * rest.len() as f64);
        (total, if total > 0.0 && rest.len() > 4 { (white / total).min(1.0) } else { 0.0 })
    }

    /// Rows × components.
    pub fn scores(&self, values: &ArrayRef2<f64>) -> Result<Array2<f64>> {
        scores(&self.loadings, values, &self.ridge())
    }

    pub fn ridge(&self) -> Array1<f64> {
        let count = self.loadings.ncols();
        let noise = self.rest(count).0 / self.loadings.nrows() as f64;
        self.variances[..count].iter().map(|variance| noise / variance).collect()
    }
}

/// Each row's coordinates along these loadings. Those of a row with missing cells are fitted to its others, where `ridge` has
/// the variance that the components leave in a cell over each one's own.
pub(super) fn scores(loadings: &Array2<f64>, values: &ArrayRef2<f64>, ridge: &Array1<f64>) -> Result<Array2<f64>> {
    let mut scores = multiply(&values.mapv(|value| if value.is_nan() { 0.0 } else { value }), loadings);
    for (mut scores, row) in scores.rows_mut().into_iter().zip(values.rows()) {
        let missing = Vec::from_iter((0..row.len()).filter(|&k| row[k].is_nan()));
        if !missing.is_empty() {
            let lacking = loadings.select(Axis(0), &missing);
            let matrix = Array2::from_diag(&(1.0 + 1e-10 + ridge)) - multiply(&lacking.t(), &lacking);
            Cholesky::new(matrix)
                .ok_or_else(crate::backend::singular)?
                .solve(&mut scores.view_mut().insert_axis(Axis(1)));
        }
    }
    Ok(scores)
}

/// For each row of `values`, the squared error that its gaps cause in its coordinates. That is measured by giving the same
/// gaps to rows of `known` that have those cells, and is infinite if there are none.
pub(super) fn gap_errors(
    loadings: &Array2<f64>,
    ridge: &Array1<f64>,
    values: &Array2<f64>,
    known: &Array2<f64>,
) -> Result<Vec<f64>> {
    let whole = scores(loadings, known, ridge)?;
    let of_row = |row: usize| {
        let missing = Vec::from_iter((0..values.ncols()).filter(|&k| values[(row, k)].is_nan()));
        let has_them = |&other: &usize| {
            missing.iter().filter(|&&k| !known[(other, k)].is_nan()).count() as f64
                >= TRIED_ROWS.1 * missing.len() as f64
        };
        if missing.is_empty() {
            return Ok(0.0);
        }
        let others = Vec::from_iter((0..known.nrows()).filter(has_them).take(TRIED_ROWS.0));
        let mut hidden = known.select(Axis(0), &others);
        missing.iter().for_each(|&k| hidden.column_mut(k).fill(f64::NAN));
        let errors = scores(loadings, &hidden, ridge)? - whole.select(Axis(0), &others);
        Ok(if others.is_empty() { f64::INFINITY } else { errors.pow2().sum() / others.len() as f64 })
    };
    (0..values.nrows()).into_par_iter().map(of_row).collect()
}
