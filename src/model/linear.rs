//! The solver and the kernel product on their own.

use ndarray::{Array2, ArrayRef2};

use super::Gp;
use super::fit::{digest, identity};
use crate::backend::{Resident, Space, Term, Workload};
use crate::error::{Result, invalid, require};
use crate::hyperparameters::Settings;
use crate::kernel::{Embedding, Setting};
use crate::limits;
use crate::points::{Points, place_rows, ranges, require_finite, select_rows, spatial_order};
use crate::progress::{Progress, Stage};
use crate::report::Report;
use crate::solver::{Context, Identity, Problem, System};

/// The result of [`Gp::solve`].
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// let gp = Gp::new(Kernel::rbf().with_lengthscale(1.0).with_signal_variance(1.0)).with_noise_variance(0.1);
/// let b = y.insert_axis(Axis(1));
/// let weights = gp.solve(&x, &b)?.weights;
/// let residual = gp.product(&x, &x, &weights)? + 0.1 * weights - b;
/// assert!(residual.iter().all(|entry| entry.abs() < 1e-3));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Solution {
    /// (K + λI)⁻¹B, with the shape of B.
    pub weights: Array2<f64>,
    /// How the solve went.
    pub report: Report,
}

/// Each column's largest magnitude, or one. Dividing by it keeps any column within f32's range.
fn column_sizes(values: &ArrayRef2<f64>) -> ndarray::Array1<f64> {
    values
        .fold_axis(ndarray::Axis(0), 0.0, |most, value| value.abs().max(*most))
        .mapv(|size| if size > 0.0 { size } else { 1.0 })
}

impl Gp {
    /// (K + λI)⁻¹B, where K = K(x, x). The kernel's hyperparameters and the noise must all be given.
    /// The prior mean plays no part.
    pub fn solve<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, b: &ArrayRef2<f64>) -> Result<Solution> {
        self.solve_inner(x, b, None)
    }

    /// [`Gp::solve`], starting from an earlier solution.
    pub fn solve_from<A: Copy + Into<f64>>(
        &self,
        x: &ArrayRef2<A>,
        b: &ArrayRef2<f64>,
        start: &ArrayRef2<f64>,
    ) -> Result<Solution> {
        require!(
            start.dim() == b.dim(),
            "the start has shape {:?} and b has {:?}; give them one shape",
            start.dim(),
            b.dim()
        );
        require_finite(start, "the start")?;
        self.solve_inner(x, b, Some(start))
    }

    /// Returns the embedding of these points and σ², or an error unless the kernel is fully specified.
    fn fixed_kernel(&self, points: &Points) -> Result<(Embedding, f64)> {
        require!(self.trend.is_none(), "a bare solve or product has no mean, and so no trend; omit it");
        let structure = self.structure(&self.schema(points.dims()), points)?;
        require!(
            self.target_options.is_plain(),
            "a bare solve or product has no target; omit the likelihood, the transform and the varying noise"
        );
        let none =
            Settings { noise_variance: Setting::at(0.0), prior_mean: Setting::at(0.0), priors: false, is_draft: false };
        let values = none.fixed(&structure).ok_or_else(|| {
            invalid!("a bare solve or product learns nothing; give the kernel its lengthscale and signal variance, and each leaf of a sum or product all its values")
        })?;
        Ok((Embedding::new(&structure, points, values.kernel), values.signal_variance))
    }

    fn solve_inner<A: Copy + Into<f64>>(
        &self,
        x: &ArrayRef2<A>,
        b: &ArrayRef2<f64>,
        start: Option<&ArrayRef2<f64>>,
    ) -> Result<Solution> {
        require!(x.nrows() == b.nrows(), "x has {} rows and b has {}; give them equally many", x.nrows(), b.nrows());
        require!(!b.is_empty(), "b is empty; give at least one row and one column");
        limits::COLUMNS.check(b.ncols())?;
        let call = self.runtime.call(Workload { rows: x.nrows(), inputs: x.ncols(), columns: b.ncols() })?;
        let points = self.read(x, "x")?;
        let settings = self.settings(x.nrows())?;
        require_finite(b, "b")?;
        let (embedding, signal_variance) = self.fixed_kernel(&points)?;
        let shared = settings
            .noise_variance
            .fixed()
            .ok_or_else(|| invalid!("a bare solve learns nothing; give the noise variance"))?;
        let noise = self.noise_variances.clone().unwrap_or_else(|| vec![shared; x.nrows()]);
        let context = Context {
            job: Identity {
                whole: digest(&points, b.iter().chain(&noise).copied(), &(identity(&embedding.structure), &settings)),
                ..Identity::default()
            },
            ..call.context(self.seed)
        };

        let (system, merge) =
            System::new(&embedding, &embedding.apply_checked(points)?, noise.into_iter(), signal_variance);
        context.check_memory(system.points(), system.len(), b.ncols())?;
        merge.note().into_iter().for_each(|note| call.engine.note(note));
        let sizes = column_sizes(b);
        let rhs = b / &*sizes;
        let averaged = merge.average(&rhs)?;
        let start = start.map(|start| merge.total(start) / &sizes * signal_variance);
        let (weights, report) = context.solve(&Problem::new(&system, &averaged), start)?;
        Ok(Solution { weights: merge.expand(&rhs, &averaged, &weights) * &sizes / signal_variance, report })
    }

    /// K(a, b)·v, without storing K. The kernel's hyperparameters must all be given. It runs in f32
    /// unless the solver's precision says otherwise, or the points span thousands of lengthscales.
    pub fn product<A: Copy + Into<f64>>(
        &self,
        a: &ArrayRef2<A>,
        b: &ArrayRef2<A>,
        v: &ArrayRef2<f64>,
    ) -> Result<Array2<f64>> {
        require!(
            a.ncols() == b.ncols(),
            "a has {} columns and b has {}; give them the same inputs",
            a.ncols(),
            b.ncols()
        );
        require!(b.nrows() == v.nrows(), "b has {} rows and v has {}; give them equally many", b.nrows(), v.nrows());
        limits::COLUMNS.check(v.ncols())?;
        limits::check_memory(
            a.nrows() as f64 * v.ncols() as f64,
            "this product",
            "use fewer rows or columns at a time",
        )?;
        require_finite(v, "v")?;
        let call =
            self.runtime.call(Workload { rows: a.nrows().max(b.nrows()), inputs: a.ncols(), columns: v.ncols() })?;
        let targets = self.read(a, "a")?;
        let sources = self.read(b, "b")?;
        let (embedding, signal_variance) = self.fixed_kernel(&sources)?;
        embedding.structure.check(&targets.coordinates, "a")?;
        let targets = embedding.apply(targets);
        let sources = embedding.apply_checked(sources)?;
        let sizes = column_sizes(v);
        let precision = self.runtime.solver.precision_of_product(&sources);
        // In spatial order, far tiles can be skipped.
        let rows = spatial_order(&targets);
        let order = spatial_order(&sources);
        let sources = sources.select(&order);
        let weights = select_rows(v, &order) / &sizes;

        let space = Space::of(embedding.structure.covariance, &sources, [&targets]);
        let resident = Resident::default();
        let mut out = Array2::zeros((a.nrows(), v.ncols()));
        for chunk in ranges(rows.len(), ((1 << 22) / v.ncols().max(1)).clamp(256, 1 << 16)).filter(|_| !v.is_empty()) {
            self.runtime.observer.tell(&Progress::new(Stage::Evaluating, chunk.start as f64 / rows.len() as f64))?;
            let points = targets.select(&rows[chunk.clone()]);
            let term = Term::kernel(&sources, &weights);
            let part = resident.with(&call.engine, precision, space, term, |held| held.values(&points, v.ncols()))?;
            place_rows(&(part * &sizes * signal_variance), &rows[chunk], &mut out);
        }
        Ok(out)
    }
}
