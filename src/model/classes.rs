//! A model whose target is a class: the names of the classes, their probabilities, and their scores.

use ndarray::{Array1, Array2, ArrayRef2, Axis, stack};

use super::{Posterior, Posteriors, Scores};
use crate::error::{Result, require};
use crate::likelihood::Likelihood;
use crate::table::Classes;

/// The metadata that holds the classes, in JSON.
const KEY: &str = "dualgp.classes";

impl Posterior {
    /// The classes in order, if the target was a column of their names. Of two, the mean is the probability of the second.
    pub fn classes(&self) -> Option<Vec<String>> {
        Some(self.class_names()?.names.names)
    }

    pub(crate) fn class_names(&self) -> Option<Classes> {
        serde_json::from_str(self.metadata(KEY)?).ok().filter(|classes: &Classes| classes.names.names.len() > 1)
    }

    pub(super) fn with_class_names(mut self, classes: Option<&Classes>) -> Self {
        self.labels.metadata.remove(KEY);
        self.labels
            .metadata
            .extend(classes.map(|classes| (KEY.into(), serde_json::to_string(classes).expect("plain data"))));
        self
    }
}

/// Each class's probability, from the means of a model's targets. Those of over two classes are scaled to add up to 1.
pub(crate) fn probabilities(means: &[Array1<f64>]) -> Array2<f64> {
    if let [second] = means {
        return stack![Axis(1), 1.0 - second, *second];
    }
    let all = Array2::from_shape_fn((means[0].len(), means.len()), |(row, k)| means[k][row].max(f64::MIN_POSITIVE));
    &all / &all.sum_axis(Axis(1)).insert_axis(Axis(1))
}

/// The number of the likeliest class.
#[cfg(feature = "cli")]
pub(crate) fn likeliest(probabilities: &ndarray::ArrayRef1<f64>) -> usize {
    crate::columnwise::largest(probabilities).0
}

impl Posteriors {
    /// The classes, if there are over two and each has one of the targets.
    pub(crate) fn several_classes(&self) -> Option<Classes> {
        let first = &self.targets[0];
        first.class_names().filter(|classes| !first.is_latent && classes.names.names.len() == self.targets.len())
    }

    /// Names the classes of a classifier, or with `None` leaves its targets as plain 0 and 1.
    #[doc(hidden)]
    #[must_use]
    pub fn with_classes(self, named: Option<(String, Vec<String>)>) -> Self {
        let classes = named.map(|(target, names)| Classes::new(&target, names));
        let mut names = classes.iter().flat_map(Classes::target_names);
        self.map(|model| {
            let model = model.with_class_names(classes.as_ref());
            if let Some(name) = names.next() { model.with_target_name(name) } else { model }
        })
    }

    /// The probability of each of [`Posterior::classes`], or of 0 and 1: queries × classes.
    pub fn predict_probabilities<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        require!(
            self.targets[0].likelihood() == Likelihood::Bernoulli
                && (self.targets.len() == 1 || self.several_classes().is_some()),
            "this model's target is no class, so it has no probabilities; ask for its mean"
        );
        Ok(probabilities(&Vec::from_iter(self.predict(x)?.into_iter().map(|found| found.mean))))
    }
}

impl Scores {
    /// The `accuracy`, `brier` score and `nll` of these probabilities. `truth` is 1 at each row's class.
    #[cfg(feature = "cli")]
    pub(crate) fn of_classes(probabilities: &ArrayRef2<f64>, truth: &ArrayRef2<f64>) -> Self {
        let hits = probabilities.rows().into_iter().zip(truth.rows()).map(|(found, truth)| truth[likeliest(&found)]);
        let values = vec![
            ("accuracy", Array1::from_iter(hits).mean()),
            ("brier", (probabilities - truth).pow2().sum_axis(Axis(1)).mean()),
            ("nll", (-(probabilities * truth).sum_axis(Axis(1)).ln()).mean()),
        ];
        Self { rows: truth.nrows(), values }
    }
}
