//! One target's results from those of the principal components, which are independent. Means add up with the loadings as
//! weights, and variances with their squares. The components' own results are kept for the next target that asks.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array, Array1, Array2, Array4, ArrayRef2, Axis, Dimension};

use super::{Member, Reduced};
use crate::condition::Functions;
use crate::dense::multiply;
use crate::error::Result;
use crate::likelihood::Normal;
use crate::model::Samples;
use crate::model::posterior::Model;
use crate::model::prediction::LatentMarginals;
use crate::model::{Averages, Hyperparameter, Posterior, Prediction};
use crate::random::{gaussian, mix};
use crate::solver::Context;

fn digest<A: Copy + Into<f64>>(x: &ArrayRef2<A>, more: impl IntoIterator<Item = u64>) -> u64 {
    x.iter().map(|&value| value.into().to_bits()).chain(more).fold(x.ncols() as u64, mix)
}

impl Reduced {
    /// The result of `work` for each component. `beside` is one of the targets.
    fn each<T: Any + Send + Sync>(
        &self,
        beside: &Posterior,
        (kind, key): (&'static str, u64),
        work: impl Fn(usize, Posterior) -> Result<T>,
    ) -> Result<Arc<Vec<T>>> {
        self.latest.get(kind, key, || {
            self.components.iter().enumerate().map(|(at, model)| work(at, beside.beside(model))).collect()
        })
    }

    fn covariances<A: Copy + Into<f64>>(&self, beside: &Posterior, x: &ArrayRef2<A>) -> Result<Arc<Vec<Array2<f64>>>> {
        self.each(beside, ("covariance", digest(x, [])), |_, model| model.predict_covariance(x))
    }

    /// Queries × targets, twice.
    pub(super) fn covariance(&self, beside: &Posterior, x: &ArrayRef2<f64>) -> Result<Array4<f64>> {
        let (count, each) = (self.targets(), self.covariances(beside, x)?);
        let scales = Array1::from_iter(self.units.iter().map(|unit| unit.scale)).insert_axis(Axis(1));
        let (weights, offsets) = (&self.loadings * &scales, &self.offsets * &scales);
        let of_offsets = multiply(&offsets, &offsets.t());
        let mut out = Array4::zeros((x.nrows(), count, x.nrows(), count));
        for (i, j) in (0..x.nrows()).flat_map(|i| (0..x.nrows()).map(move |j| (i, j))) {
            let between = Array1::from_iter(each.iter().map(|covariance| covariance[(i, j)]));
            out.slice_mut(ndarray::s![i, .., j, ..])
                .assign(&(multiply(&(&weights * &between), &weights.t()) + &of_offsets));
        }
        Ok(out)
    }
}

impl Member<Reduced> {
    fn origin(&self) -> f64 {
        self.of.units[self.target].origin
    }

    /// The sum of the components' arrays, each times its weight to this power.
    fn sum<'a, D: Dimension + 'a>(
        &self,
        parts: impl IntoIterator<Item = &'a Array<f64, D>>,
        power: i32,
    ) -> Array<f64, D> {
        let mut each = parts.into_iter().zip(self.weights().powi(power));
        let (first, weight) = each.next().expect("one component at least");
        let mut sum = first * weight;
        each.for_each(|(part, weight)| sum.scaled_add(weight, part));
        sum
    }

    /// The weighted sum of what `work` gives for each component at these queries. `kind` names that work.
    pub fn linear<A: Copy + Into<f64>, D: Dimension + 'static>(
        &self,
        beside: &Posterior,
        (kind, x): (&'static str, &ArrayRef2<A>),
        work: impl Fn(Posterior) -> Result<Array<f64, D>>,
    ) -> Result<Array<f64, D>> {
        Ok(self.sum(&*self.of.each(beside, (kind, digest(x, [])), |_, model| work(model))?, 1))
    }

    pub fn mean<A: Copy + Into<f64>>(&self, beside: &Posterior, x: &ArrayRef2<A>) -> Result<Array1<f64>> {
        Ok(self.linear(beside, ("mean", x), |model| model.predict_mean(x))? + self.origin())
    }

    pub fn trend<A: Copy + Into<f64>>(&self, beside: &Posterior, x: &ArrayRef2<A>) -> Result<Array1<f64>> {
        Ok(self.linear(beside, ("trend", x), |model| model.predict_trend(x))? + self.origin())
    }

    pub(in crate::model) fn marginals<A: Copy + Into<f64>>(
        &self,
        beside: &Posterior,
        x: &ArrayRef2<A>,
        exact: bool,
    ) -> Result<LatentMarginals> {
        let predict = |_, model: Posterior| {
            let Prediction { mean, latent_std, latent_std_error, .. } =
                if exact { model.predict_exact(x) } else { model.predict(x) }?;
            Ok(LatentMarginals { mean, variance: latent_std.pow2(), error: latent_std_error })
        };
        let each = self.of.each(beside, ("marginals", digest(x, [exact.into()])), predict)?;
        Ok(LatentMarginals {
            mean: self.sum(each.iter().map(|found| &found.mean), 1) + self.origin(),
            variance: self.sum(each.iter().map(|found| &found.variance), 2) + self.offset_variance(),
            error: each.iter().map(|found| found.error).fold(0.0, f64::max),
        })
    }

    pub fn covariance<A: Copy + Into<f64>>(&self, beside: &Posterior, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        Ok(self.sum(&*self.of.covariances(beside, x)?, 2) + self.offset_variance())
    }

    pub fn variance_gradient<A: Copy + Into<f64>>(&self, beside: &Posterior, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        Ok(self.sum(
            &*self.of.each(beside, ("variance gradient", digest(x, [])), |_, model| model.variance_gradient(x))?,
            2,
        ))
    }

    pub fn averages(&self, beside: &Posterior, x: &Array2<f64>, groups: &[Range<usize>]) -> Result<Averages> {
        beside.require_linear("averages of its principal components")?;
        let key = digest(x, groups.iter().map(|rows| rows.end as u64));
        let each = self.of.each(beside, ("averages", key), |_, model| model.averages(x, groups))?;
        let variances = Vec::from_iter(each.iter().map(|found| found.latent_std.pow2()));
        Ok(Averages {
            mean: self.sum(each.iter().map(|found| &found.mean), 1) + self.origin(),
            latent_std: (self.sum(&variances, 2) + self.offset_variance()).sqrt(),
            ..each[0].clone()
        })
    }

    pub fn trend_coefficients(&self, beside: &Posterior) -> Vec<Hyperparameter> {
        let each = Vec::from_iter(self.of.components.iter().map(|model| beside.with_model(model).trend_coefficients()));
        let mixed = |(at, first): (usize, &Hyperparameter)| {
            let weighted = || each.iter().zip(self.weights()).map(move |(all, weight)| (&all[at], weight));
            Hyperparameter {
                name: first.name.clone(),
                value: weighted().map(|(one, weight)| weight * one.value).sum::<f64>()
                    + if at == 0 { self.origin() } else { 0.0 },
                std: weighted().try_fold(0.0, |sum: f64, (one, weight)| Some(sum.hypot(weight * one.std?))),
            }
        };
        each[0].iter().enumerate().map(mixed).collect()
    }

    /// The distribution of f at some of the target's rows, each without itself.
    pub fn left_out(&self, context: &Context<'_>, rows: &[u32]) -> Result<Vec<Normal>> {
        let rows = Vec::from_iter(rows.iter().map(|&row| self.rows[row as usize]));
        let left_out =
            || self.of.components.iter().map(|model| model.left_out(context, &rows)).collect::<Result<Vec<_>>>();
        let (each, weights) = (
            self.of.latest.get("left out", rows.iter().copied().map(u64::from).fold(0, mix), left_out)?,
            self.weights(),
        );
        Ok((0..rows.len()).map(|at| self.mixed(&weights, each.iter().map(|all| all[at]))).collect())
    }

    /// The distribution of f at each of the target's rows without its fold, and the error of its std. Without folds, each is alone.
    pub fn validate(&self, beside: &Posterior, folds: Option<(&[usize], usize)>) -> Result<(Vec<Normal>, f64)> {
        let of_all = folds.map(|(of_row, count)| {
            let mut all = Vec::from_iter((0..self.of.y.nrows()).map(|row| row % count));
            self.rows.iter().zip(of_row).for_each(|(&row, &fold)| all[row as usize] = fold);
            (all, count)
        });
        let key = of_all.iter().flat_map(|folds| &folds.0).fold(0, |key, &fold| mix(key, fold as u64));
        let validate = |_, model: Posterior| {
            of_all.as_ref().map_or_else(|| model.validate(), |(all, count)| model.by_folds(all, *count))
        };
        let (each, weights) = (self.of.each(beside, ("validation", key), validate)?, self.weights());
        let at_row = |&row: &u32| {
            self.mixed(&weights, each.iter().map(|found| found.prediction.predictives[row as usize].latent()))
        };
        Ok((self.rows.iter().map(at_row).collect(), each.iter().map(|found| found.error).fold(0.0, f64::max)))
    }

    /// New samples of each component.
    pub fn draw(&self, beside: &Posterior, count: usize, seed: u64) -> Result<Vec<Arc<Functions>>> {
        let draw = |_, model: Posterior| Ok(model.draw_samples(count, seed)?.functions.swap_remove(0));
        Ok(self.of.each(beside, ("draws", mix(seed, count as u64)), draw)?.to_vec())
    }

    /// The weighted sum of what `work` gives for these samples of each component.
    pub fn of_samples<A: Copy + Into<f64>, D: Dimension + 'static>(
        &self,
        samples: &Samples,
        (kind, x, seed): (&'static str, &ArrayRef2<A>, u64),
        work: impl Fn(Samples) -> Result<Array<f64, D>>,
    ) -> Result<Array<f64, D>> {
        let key = digest(x, [samples.functions[0].prior.seed, samples.len() as u64, seed]);
        let of = |at: usize, posterior| work(Samples { posterior, functions: vec![samples.functions[at].clone()] });
        Ok(self.sum(&*self.of.each(&samples.posterior, (kind, key), of)?, 1))
    }

    /// What each of these samples has beside its components.
    pub fn sample_offsets(&self, samples: &Samples) -> Result<Array1<f64>> {
        let (seed, shape) = (samples.functions[0].prior.seed, (self.of.offsets.ncols(), samples.len()));
        let draw =
            || Ok(Array2::from_shape_fn(shape, |(row, sample)| gaussian(mix(mix(seed, !(row as u64)), sample as u64))));
        let draws = self.of.latest.get("offsets", mix(seed, shape.1 as u64), draw)?;
        Ok(self.of.offsets.row(self.target).dot(&*draws) * self.of.units[self.target].scale + self.origin())
    }

    /// The noise variance that this target has beside its components'.
    pub fn own_noise(&self) -> f64 {
        self.of.own_noise(self.target)
    }
}

impl Posterior {
    /// Another model of the same inputs.
    fn with_model(&self, model: &Arc<Model>) -> Self {
        Self { model: model.clone(), ..self.clone() }
    }
}
