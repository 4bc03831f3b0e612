//! How much each input matters to a model's mean.
//!
//! An input's importance is the mean squared change of the mean when that input alone is taken from another training row.
//! For independent inputs that is twice the variance that Sobol's total index counts (Jansen 1999), so it includes the
//! input's interactions. Importances are scaled to add up to 1.

use ndarray::{Array1, Array2, ArrayRef2, Axis, s};
use rand::seq::SliceRandom;

use super::{Posterior, Posteriors};
use crate::error::Result;
use crate::random::{Stream, subset};

/// The queries for all columns together, and the least and the most rows that each column gets of those.
const QUERIES: usize = 30_000;
const ROWS: (usize, usize) = (100, 2000);

impl Posterior {
    /// The mean of a measurement if the latent function were its mean. It needs no variance, and so is quick.
    pub(crate) fn plain_mean(&self, x: &ArrayRef2<f64>) -> Result<Array1<f64>> {
        let warped = self.warped();
        Ok(self.model.in_units(self.unit_mean(x)?).mapv(|latent| warped.value(latent, self.noise_variance(), 1.0)))
    }

    /// The inputs of this many random training rows, in a random order. Few rows are repeated, each time in a new order.
    pub(crate) fn random_inputs(&self, count: usize) -> Array2<f64> {
        let generator = &mut Stream::Probes.generator(self.model.seed, 11);
        let mut rows = Vec::new();
        while rows.len() < count {
            let mut some = subset(generator, self.rows(), count - rows.len());
            some.shuffle(generator);
            rows.extend(some.into_iter().map(|row| row as usize));
        }
        self.inputs_of(&rows)
    }

    /// Each column's name and importance, in the order of the fit: its share of the squared change of the mean when one
    /// column at a time is shuffled among the training rows. They add up to 1, unless the mean is constant.
    ///
    /// ```
    /// # use dualgp::{*, ndarray::*};
    /// let x = Array2::from_shape_fn((60, 2), |(i, k)| (i * (7 + 6 * k) % 61) as f64 / 20.0);
    /// let importances = Gp::default().fit(&x, &x.column(1).mapv(f64::sin))?.explain()?;
    /// assert!(importances[1].1 > 0.99);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn explain(&self) -> Result<Vec<(String, f64)>> {
        let schema = self.schema()?;
        let count = (QUERIES / schema.columns.len()).clamp(ROWS.0, ROWS.1);
        let all = self.random_inputs(count + 1);
        let (x, others) = (all.slice(s![..count, ..]), all.slice(s![1.., ..]));
        let usual = self.plain_mean(&x)?;
        let change = |inputs: std::ops::Range<usize>| {
            let mut changed = x.to_owned();
            changed.slice_mut(s![.., inputs.clone()]).assign(&others.slice(s![.., inputs]));
            // Most bits of a fingerprint, and many levels, are the same in both rows.
            let rows = Vec::from_iter((0..count).filter(|&row| changed.row(row) != x.row(row)));
            Ok((self.plain_mean(&changed.select(Axis(0), &rows))? - usual.select(Axis(0), &rows)).pow2().sum())
        };
        let changes: Array1<f64> = schema.places().into_iter().map(change).collect::<Result<_>>()?;
        let total = changes.sum().max(f64::MIN_POSITIVE);
        Ok(schema.names().into_iter().map(String::from).zip(changes / total).collect())
    }
}

impl Posteriors {
    /// [`Posterior::explain`], averaged over the targets.
    pub fn explain(&self) -> Result<Vec<(String, f64)>> {
        let each: Vec<_> = self.targets.iter().map(Posterior::explain).collect::<Result<_>>()?;
        let average = |at: usize| each.iter().map(|of_target| of_target[at].1).sum::<f64>() / each.len() as f64;
        Ok(each[0].iter().enumerate().map(|(at, (name, _))| (name.clone(), average(at))).collect())
    }
}
