//! A polynomial trend with a flat prior on its coefficients: universal kriging.
//!
//! With the basis H, U = A⁻¹H and G = HᵀU, a column b has the coefficients β = G⁻¹Uᵀb, and the process gets b − Hβ. The
//! samples' columns are treated in the same way. The variance at x gains rᵀG⁻¹r, where r = h(x) − Uᵀk(X, x).
//!
//! For classes and counts the prior is N(0, I/π) instead. G then gains πI, and each sample's β gains G⁻¹ε, ε ~ N(0, πI).

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayRef1, ArrayRef2, ArrayView1, Axis, s};

use super::{Evaluator, Exactness, Prior};
use crate::backend::Engine;
use crate::columnwise::{moments, robust_moments};
use crate::dense::{Cholesky, add_product, in_panels, multiply};
use crate::error::{Error, Result, require};
use crate::kernel::{Embedding, Structure, Trend};
use crate::points::{Points, first_occurrences, ranges};
use crate::random::{gaussian, mix};
use crate::report::Report;
use crate::solver::{Algorithm, Context, Options, Problem, System, tolerance_of_forms};
use crate::state_space::has_state_space;

const MOST_MONOMIALS: usize = 600;
/// A monomial is left out if those before it explain all but this share of its square. What is left is then a
/// ten-thousandth of its size, as the rounding of the inputs can be.
const LEAST_PIVOT: f64 = 1e-8;
/// Below this share, rounding hides how much is left, and another pass is needed.
const RESOLVED_PIVOT: f64 = 1e-10;

/// Polynomials that are orthonormal over the training rows. The first is 1.
#[derive(Clone)]
pub(crate) struct Basis {
    /// The coordinates that the polynomials read, and each monomial as a pair of factors. Factor 0 is the constant 1,
    /// and factor k is `coordinates[k - 1]`.
    coordinates: Vec<usize>,
    monomials: Vec<[usize; 2]>,
    /// Each coordinate's centre, and one over its spread or zero if it is constant.
    pub scaling: Array2<f64>,
    /// Monomials × polynomials.
    pub transform: Array2<f64>,
}

/// Gram–Schmidt with reorthogonalisation, on vectors with these products. A vector of which less than the share `least`
/// is left is dropped if `drops`, and otherwise scaled as if that much were left. It also returns the least share.
fn orthonormalise(gram: &Array2<f64>, least: f64, drops: bool) -> (Array2<f64>, f64) {
    let count = gram.nrows();
    let (mut transform, mut smallest) = (Array2::zeros((count, 0)), 1.0f64);
    for m in 0..count {
        let mut column = Array1::from_shape_fn(count, |k| f64::from(k == m));
        for _ in 0..2 {
            column -= &transform.dot(&gram.dot(&column).dot(&transform));
        }
        let (left, floor) = (gram.dot(&column).dot(&column), least * gram[(m, m)]);
        if left > floor || !drops {
            smallest = smallest.min(left / gram[(m, m)]);
            transform.push_column((column / left.max(floor).sqrt()).view()).expect("one entry for each vector");
        }
    }
    (transform, smallest)
}

impl Basis {
    /// The monomials of this structure, if they are not too many.
    pub fn monomials(structure: &Structure) -> Result<Vec<[usize; 2]>> {
        let count = structure.trended.len();
        let last_first = if structure.inputs.trend == Some(Trend::Quadratic) { count } else { 0 };
        // Each output has a level and slopes of its own.
        let slopes = count - structure.indicators;
        let of_outputs = (1..=slopes).flat_map(|i| (slopes + 1..=count).map(move |j| [i, j]));
        let all = (0..=last_first).flat_map(|i| (i..=count).map(move |j| [i, j])).chain(of_outputs);
        let monomials: Vec<_> = all.take(MOST_MONOMIALS + 1).collect();
        require!(
            monomials.len() <= MOST_MONOMIALS,
            "this trend in {count} inputs has over {MOST_MONOMIALS} coefficients; choose a lower one, or fewer inputs"
        );
        Ok(monomials)
    }

    pub fn restore(structure: &Structure, scaling: Array2<f64>, transform: Array2<f64>) -> Result<Self> {
        Ok(Self { coordinates: structure.trended.clone(), monomials: Self::monomials(structure)?, scaling, transform })
    }

    pub fn new(embedding: &Embedding, points: &Points) -> Result<Self> {
        let scaling = embedding.structure.trended.iter().map(|&k| {
            // One wild row must not squeeze all the others into a point.
            let column = points.coordinates.column(k);
            let varies = |&(_, spread): &(f64, f64)| spread > embedding.resolution(k).max(1e-290);
            let found = [robust_moments(&column.to_vec()), moments(column)].into_iter().find(varies);
            found.map_or([column[0], 0.0], |(centre, spread)| [centre, spread.recip()])
        });
        let mut basis = Self::restore(&embedding.structure, scaling.collect::<Vec<_>>().into(), Array2::zeros((0, 0)))?;
        let count = basis.monomials.len();
        basis.transform = Array2::eye(count);
        basis.transform = orthonormalise(&basis.gram(points, true), LEAST_PIVOT, true).0;
        // Those are independent, and are now made orthonormal over the rows as they are.
        for _ in 0..4 {
            let (transform, smallest) = orthonormalise(&basis.gram(points, false), RESOLVED_PIVOT, false);
            basis.transform = multiply(&basis.transform, &transform);
            if smallest > 1e-3 {
                break;
            }
        }
        let distinct = (0..).zip(first_occurrences(points)).filter(|(row, first)| row == first).count();
        require!(
            basis.len() < distinct,
            "the trend has {count} coefficients, and there are only {distinct} distinct rows; choose a lower trend, or give more rows"
        );
        Ok(basis)
    }

    /// The mean products of the present polynomials over the points. If they are `levelled`, each point counts alike
    /// however far out it lies.
    fn gram(&self, points: &Points, levelled: bool) -> Array2<f64> {
        let mut gram = Array2::zeros((self.len(), self.len()));
        for rows in ranges(points.len(), 4096) {
            let mut values = multiply(&self.monomials_at(&points.coordinates.slice(s![rows, ..])), &self.transform);
            if levelled {
                values /= &row_squares(&values).sqrt().insert_axis(Axis(1));
            }
            add_product(&mut gram, (points.len() as f64).recip(), &values.t(), &values);
        }
        gram
    }

    /// A note, if some of the trend's terms were left out.
    pub fn note(&self) -> Option<String> {
        let (all, left_out) = (self.monomials.len(), self.monomials.len() - self.len());
        (left_out > 0).then(|| {
            format!("{left_out} of the trend's {all} terms were left out, because on these rows the others explain them; the trend is flat in those directions")
        })
    }

    pub fn len(&self) -> usize {
        self.transform.ncols()
    }

    /// The monomials, and the matrix that turns the polynomials' coefficients into those of the same monomials in the
    /// features themselves, with no centre or scale.
    pub fn in_features(&self, embedding: &Embedding) -> (&[[usize; 2]], Array2<f64>) {
        let scaling = embedding.scaling();
        // Each factor is a constant plus a multiple of its feature, as pairs of a factor's number and its coefficient.
        let expanded = |factor: usize| {
            let Some(at) = factor.checked_sub(1) else { return vec![(0, 1.0)] };
            let ((_, origin, divisor), row) = (scaling[self.coordinates[at]], self.scaling.row(at));
            vec![(0, -(origin / divisor + row[0]) * row[1]), (factor, row[1] / divisor)]
        };
        let mut expansion = Array2::zeros((self.monomials.len(), self.monomials.len()));
        for (column, &[first, second]) in self.monomials.iter().enumerate() {
            for (i, left) in expanded(first) {
                for (j, right) in expanded(second) {
                    let row = self.monomials.binary_search(&[i.min(j), i.max(j)]).expect("every lower monomial");
                    expansion[(row, column)] += left * right;
                }
            }
        }
        (&self.monomials, multiply(&expansion, &self.transform))
    }

    fn factors(&self, x: ArrayView1<'_, f64>) -> Vec<f64> {
        let standardised =
            self.coordinates.iter().zip(self.scaling.rows()).map(|(&k, scaling)| (x[k] - scaling[0]) * scaling[1]);
        std::iter::once(1.0).chain(standardised).collect()
    }

    fn monomials_at(&self, coordinates: &ArrayRef2<f64>) -> Array2<f64> {
        let mut out = Array2::zeros((coordinates.nrows(), self.monomials.len()));
        for (x, mut row) in coordinates.rows().into_iter().zip(out.rows_mut()) {
            let factors = self.factors(x);
            row.iter_mut().zip(&self.monomials).for_each(|(out, &[i, j])| *out = factors[i] * factors[j]);
        }
        out
    }

    /// Points × polynomials.
    pub fn at(&self, points: &Points) -> Array2<f64> {
        self.times(points, &Array2::eye(self.len()))
    }

    /// [`Self::at`] times these coefficients.
    pub fn times(&self, points: &Points, coefficients: &ArrayRef2<f64>) -> Array2<f64> {
        let plain = multiply(&self.transform, coefficients);
        in_panels((points.len(), plain.ncols()), |rows| {
            multiply(&self.monomials_at(&points.select(rows).coordinates), &plain)
        })
    }

    /// The gradient at one point of the polynomial with these coefficients, followed by its value.
    pub fn derivatives(&self, x: ArrayView1<'_, f64>, coefficients: &ArrayRef1<f64>) -> Array1<f64> {
        let factors = self.factors(x);
        let mut out = Array1::zeros(x.len() + 1);
        for (&[i, j], weight) in self.monomials.iter().zip(self.transform.dot(coefficients)) {
            out[x.len()] += weight * factors[i] * factors[j];
            for [one, other] in [[i, j], [j, i]].into_iter().filter(|pair| pair[0] > 0) {
                out[self.coordinates[one - 1]] += weight * factors[other] * self.scaling[(one - 1, 1)];
            }
        }
        out
    }
}

/// A trend basis H with the solution U = A⁻¹H.
pub(crate) struct Solved {
    pub basis: Basis,
    /// U L⁻ᵀ and L⁻ᵀ, where G = LLᵀ.
    pub weights: Array2<f64>,
    pub root: Array2<f64>,
    /// π, in units of σ. It is zero for a flat prior.
    pub prior_precision: f64,
    pub evaluator: Evaluator,
}

/// A model's trend, if it has one, with the coefficients of each column.
pub(crate) type Trended = Option<(Arc<Solved>, Array2<f64>)>;

impl Solved {
    /// G is small beside its n terms, so U needs more accuracy than the process does, and gets a solve of its own.
    pub fn new(context: &Context<'_>, system: &System, prior_precision: f64) -> Result<(Self, Report)> {
        let basis = Basis::new(&system.embedding, system.points())?;
        basis.note().into_iter().for_each(|note| context.engine.note(note));
        let values = basis.at(system.points());
        let algorithm = match context.algorithm(system.len()) {
            _ if context.filter(system)?.is_some() => Algorithm::StateSpace,
            Algorithm::Cholesky => Algorithm::Cholesky,
            _ => Algorithm::Auto,
        };
        let has_filter = has_state_space(&system.embedding.structure);
        let options = Options {
            algorithm,
            tolerance: (algorithm == Algorithm::Auto).then(|| tolerance_of_forms(context, system)).transpose()?,
            // A budget keeps the solve iterative, as the process's own is.
            max_passes: context.options.max_passes.or((!context.may_filter() && has_filter).then_some(1000.0)),
            best_effort: true,
            ..Options::default()
        };
        context.check_memory(system.points(), system.len(), basis.len())?;
        let (weights, report) =
            Context { options: &options, ..*context }.solve(&Problem::new(system, &values), None)?;
        let form = multiply(&values.t(), &weights);
        let Some(factor) = Cholesky::new(0.5 * (&form + &form.t()) + prior_precision * Array2::<f64>::eye(basis.len()))
        else {
            return Err(if report.converged() {
                crate::backend::singular()
            } else {
                Error::NotConverged(Box::new(report))
            });
        };
        let root = factor.inverse_factor().reversed_axes();
        let weights = multiply(&weights, &root);
        Ok((Self { basis, weights, root, prior_precision, evaluator: Evaluator::new(Exactness::of(&report)) }, report))
    }

    /// β of each column.
    pub fn coefficients(&self, rhs: &ArrayRef2<f64>, prior: &Prior) -> Array2<f64> {
        let draw = |(k, column): (usize, usize)| match prior.columns.draw_range().contains(&column) {
            true => self.prior_precision.sqrt() * gaussian(mix(mix(prior.seed, !(k as u64)), column as u64)),
            false => 0.0,
        };
        let draws = Array2::from_shape_fn((self.basis.len(), rhs.ncols()), draw);
        multiply(&self.root, &(multiply(&self.weights.t(), rhs) + multiply(&self.root.t(), &draws)))
    }

    /// What integrating the coefficients over a proper prior adds to the log likelihood at their estimate.
    pub fn log_occam_factor(&self, coefficients: ArrayView1<'_, f64>) -> f64 {
        if self.prior_precision == 0.0 {
            return 0.0;
        }
        let shrinkage = (&self.root.diag() * self.prior_precision.sqrt()).ln().sum();
        shrinkage - 0.5 * self.prior_precision * coefficients.dot(&coefficients)
    }

    /// Lᵀβ, by back substitution.
    pub fn whiten(&self, coefficients: &ArrayRef2<f64>) -> Array2<f64> {
        let mut out = coefficients.to_owned();
        for i in (0..out.nrows()).rev() {
            let row =
                (&out.row(i) - self.root.slice(s![i, i + 1..]).dot(&out.slice(s![i + 1.., ..]))) / self.root[(i, i)];
            out.row_mut(i).assign(&row);
        }
        out
    }

    /// A row L⁻¹r for each point. Their products are the covariance that the trend adds.
    pub fn trend_factor(&self, engine: &Engine, system: &System, points: &Points) -> Result<Array2<f64>> {
        let explained = self.evaluator.values(engine, (system, &self.weights), points, self.basis.len())?;
        Ok(self.basis.times(points, &self.root) - explained)
    }
}

/// The squared length of each row.
pub(crate) fn row_squares(trend_factor: &ArrayRef2<f64>) -> Array1<f64> {
    trend_factor.map_axis(Axis(1), |row| row.iter().map(|value| value * value).sum())
}
