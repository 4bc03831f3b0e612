//! Gradients of the mean, the std and the samples in the inputs.

use ndarray::{Array2, Array3, ArrayRef2, Axis, s};

use super::Posterior;
use super::runtime::Call;
use crate::condition::{Functions, gradients, variance};
use crate::error::Result;
use crate::limits;
use crate::points::Points;

impl Posterior {
    /// The gradient of the mean in the inputs: queries × inputs. It is zero in a level code, and fingerprint kernels
    /// have none.
    pub fn predict_gradient<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        if let Some(member) = &self.model.reduced {
            self.require_linear("gradients")?;
            return member.linear(self, ("gradient", x), |model| model.predict_gradient(x));
        }
        let functions = self.functions();
        let derivatives = |call: &Call, points: &Points, _: &[u32]| functions.mean_derivatives(&call.engine, points);
        Ok(self.gradients(functions, x, [1, usize::MAX], derivatives)?.remove_axis(Axis(1)))
    }

    /// The gradient of the exact latent std in the inputs: queries × inputs. It is zero where the std is. A large model solves
    /// once for each query, as [`Posterior::predict_exact`] does.
    ///
    /// ```
    /// # use dualgp::{*, ndarray::*};
    /// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
    /// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
    /// let gradient = Gp::default().fit(&x, &y)?.predict_std_gradient(&array![[-1.0], [11.0]])?;
    /// assert!(gradient[(0, 0)] < 0.0 && gradient[(1, 0)] > 0.0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn predict_std_gradient<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        self.require_linear("gradients")?;
        let gradient = self.variance_gradient(x)?;
        let halves = self.predict_exact(x)?.latent_std.mapv(|std| if std > 0.0 { 0.5 / std } else { 0.0 });
        Ok(gradient * halves.insert_axis(Axis(1)))
    }

    pub(super) fn variance_gradient<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        if let Some(member) = &self.model.reduced {
            return member.variance_gradient(self, x);
        }
        let functions = self.functions();
        let derivatives = |call: &Call, points: &Points, _: &[u32]| {
            variance::gradient(&call.context(self.model.seed), functions, points, x.nrows())
        };
        let most = ((1 << 23) / functions.system.len()).clamp(16, 256);
        Ok(self.gradients(functions, x, [1, most], derivatives)?.remove_axis(Axis(1)) * self.model.signal_std())
    }

    /// The gradients of the first `count` functions that `derivatives` evaluates, in the user's units: queries ×
    /// functions × inputs. It is given at most `most` queries at a time.
    pub(super) fn gradients<A: Copy + Into<f64>>(
        &self,
        functions: &Functions,
        x: &ArrayRef2<A>,
        [count, most]: [usize; 2],
        derivatives: impl Fn(&Call, &Points, &[u32]) -> Result<Array2<f64>>,
    ) -> Result<Array3<f64>> {
        let model = &*self.model;
        self.require_linear("gradients")?;
        model.require_gradients("has no gradient; use a Matérn or RBF kernel for that")?;
        let values = x.nrows() as f64 * (count * self.inputs()) as f64;
        limits::check_memory(values, "these gradients", "evaluate fewer queries at a time")?;
        let mut out = Array3::zeros((x.nrows(), count, self.inputs()));
        let most = ((1 << 16) / count.max(1)).clamp(1, functions.direct_rows().min(most));
        self.in_chunks(functions, x, most, |call, rows, points| {
            let held = model.read(&x.slice(s![rows.clone(), ..]), "the query")?.coordinates;
            let found = gradients(&points, count, |at, chosen| derivatives(call, at, chosen))?;
            for ((row, held), found) in rows.zip(held.rows()).zip(found.outer_iter()) {
                for (function, of_function) in found.rows().into_iter().enumerate() {
                    out.slice_mut(s![row, function, ..])
                        .assign(&model.conditioned.embedding.pull_back(held, &of_function));
                }
            }
            Ok(())
        })?;
        for &k in &model.data.coding.logs {
            let mut of_input = out.index_axis_mut(Axis(2), k);
            of_input /= &x.column(k).mapv(Into::into).insert_axis(Axis(1));
        }
        Ok(out * model.signal_std())
    }
}
