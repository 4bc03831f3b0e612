//! A trend's coefficients in the data's own units.

use ndarray::Array2;

use super::{Hyperparameter, Posterior};
use crate::condition::row_squares;
use crate::table::Schema;
use crate::text::exact;

impl Posterior {
    /// The trend's coefficients with their standard errors, in the data's own units and on the latent scale. Their names
    /// are `intercept`, `height`, `height^2`, `height*slope` or `soil=clay`. Without a trend there are none.
    pub fn trend_coefficients(&self) -> Vec<Hyperparameter> {
        let model = &*self.model;
        let Some((trend, coefficients)) = self.trend().and(self.functions().trend.as_ref()) else { return Vec::new() };
        if let Some(member) = &model.reduced {
            return member.trend_coefficients(self);
        }
        let embedding = &model.conditioned.embedding;
        let structure = &embedding.structure;
        let inputs = self.schema().unwrap_or_else(|_| Schema::numbered(self.inputs()).into()).input_names();
        let slopes = structure.trended.len() - structure.indicators;
        let factor =
            |factor: usize| match (structure.coordinates[structure.trended[factor - 1]].0, structure.fidelities()) {
                (_, Some(tasks)) if factor > slopes => {
                    format!("{}={}", inputs[tasks.places.start], exact(tasks.values[factor - slopes]))
                }
                (k, _) if model.data.coding.logs.contains(&k) => format!("log({})", inputs[k]),
                (k, _) if k < inputs.len() => inputs[k].clone(),
                (k, _) => ["globe_x", "globe_y", "globe_z"][k - structure.inputs.len()].into(),
            };
        let (monomials, expansion) = trend.basis.in_features(embedding);
        let (own, sums) = match &model.joint {
            Some(member) => member.own_monomials(monomials),
            None => ((0..monomials.len()).collect(), Array2::eye(monomials.len())),
        };
        let expansion = sums.dot(&expansion) * model.signal_std();
        let (values, stds) = (expansion.dot(&coefficients.column(0)), row_squares(&expansion.dot(&trend.root)).sqrt());
        let coefficient = |(at, monomial): (usize, usize)| {
            let (name, offset) = match monomials[monomial] {
                [0, 0] => ("intercept".into(), model.origin()),
                [0, j] => (factor(j), 0.0),
                [i, j] if i == j => (factor(j) + "^2", 0.0),
                [i, j] => (format!("{}*{}", factor(i), factor(j)), 0.0),
            };
            Hyperparameter { name, value: offset + values[at], std: Some(stds[at]).filter(|&std| std > 0.0) }
        };
        own.into_iter().enumerate().map(coefficient).collect()
    }
}
