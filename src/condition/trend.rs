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
use crate::columnwise::moments;
use crate::dense::{Cholesky, in_panels, multiply};
use crate::error::{Error, Result, require};
use crate::kernel::{Embedding, Structure, Trend};
use crate::points::{Points, first_occurrences, ranges};
use crate::random::{gaussian, mix};
use crate::report::Report;
use crate::solver::{Algorithm, Context, Options, Problem, System, tolerance_of_forms};

const MOST_MONOMIALS: usize = 600;
/// A monomial is left out if those before it explain all but this share of its square.
const LEAST_PIVOT: f64 = 1e-11;

/// Polynomials that are orthonormal over the training rows. The first is 1.
#[derive(Clone)]
pub(crate) struct Basis {
    /// The coordinates that the polynomials read, and each monomial as a pair of factors. Factor 0 is the constant 1,
    /// and factor k is `coordinates[k - 1]`.
    coordinates: Vec<usize>,
    monomials: Vec<[usize; 2]>,
    /// Each coordinate's mean, and one over its spread or zero if it is constant.
    pub scaling: Array2<f64>,
    /// Monomials × polynomials.
    pub transform: Array2<f64>,
}

impl Basis {
    /// The monomials of this structure, if they are not too many.
    pub fn monomials(structure: &Structure) -> Result<Vec<[usize; 2]>> {
        let count = structure.trended.len();
        let last_first = if structure.inputs.trend == Some(Trend::Quadratic) { count } else { 0 };
        let all = (0..=last_first).flat_map(|i| (i..=count).map(move |j| [i, j]));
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
            let (mean, spread) = moments(points.coordinates.column(k));
            [mean, if spread > embedding.resolution(k).max(1e-290) { spread.recip() } else { 0.0 }]
        });
        let mut basis = Self::restore(&embedding.structure, scaling.collect::<Vec<_>>().into(), Array2::zeros((0, 0)))?;
        let count = basis.monomials.len();
        let mut gram = Array2::zeros((count, count));
        for rows in ranges(points.len(), 4096) {
            let values = basis.monomials_at(&points.coordinates.slice(s![rows, ..]));
            gram.scaled_add((points.len() as f64).recip(), &multiply(&values.t(), &values));
        }
        // Gram–Schmidt with reorthogonalisation.
        basis.transform = Array2::zeros((count, 0));
        for m in 0..count {
            let mut column = Array1::from_shape_fn(count, |k| f64::from(k == m));
            for _ in 0..2 {
                column -= &basis.transform.dot(&gram.dot(&column).dot(&basis.transform));
            }
            let left = gram.dot(&column).dot(&column);
            if left > LEAST_PIVOT * gram[(m, m)] {
                basis.transform.push_column((column / left.sqrt()).view()).expect("one entry for each monomial");
            }
        }
        let distinct = (0..).zip(first_occurrences(points)).filter(|(row, first)| row == first).count();
        require!(
            basis.len() < distinct,
            "the trend has {count} coefficients, and there are only {distinct} distinct rows; choose a lower trend, or give more rows"
        );
        Ok(basis)
    }

    pub fn len(&self) -> usize {
        self.transform.ncols()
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
        let values = basis.at(system.points());
        let is_dense = context.algorithm(system.len()) == Algorithm::Cholesky;
        let options = Options {
            algorithm: if is_dense { Algorithm::Cholesky } else { Algorithm::Auto },
            tolerance: (!is_dense).then(|| tolerance_of_forms(context, system)).transpose()?,
            max_passes: context.options.max_passes,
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
