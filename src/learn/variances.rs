//! Which leaf variances are identifiable. The variances in a product multiply, so only one of them is learned.

use crate::hyperparameters::Hyperparameters;
use crate::kernel::{Node, Role, Structure};

/// The role of a leaf's variance.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Duty {
    /// It sets the size of its products.
    Carries,
    /// It weighs a summand, inside a product whose size another leaf sets.
    Weighs,
    /// It is redundant with another leaf's variance, and is not learned.
    Idle,
}

/// Appends to `leaves`, for each leaf of `node`, its duty and the variance that makes each product's variance `size`.
fn share_out(structure: &Structure, node: &Node, size: f64, duty: Duty, leaves: &mut Vec<(f64, Duty)>) {
    match node {
        Node::Leaf(_) => leaves.push((size / structure.parts[leaves.len()].norm, duty)),
        Node::Sum(parts) => {
            let duty = if duty == Duty::Idle { Duty::Weighs } else { duty };
            parts.iter().for_each(|part| share_out(structure, part, size, duty, leaves));
        }
        Node::Product(parts) => {
            let mut next = leaves.len();
            let given = |part: &Node| {
                let first = next;
                let inner = part.leaves();
                let terms = part.terms(&mut next);
                let variance = |&leaf: &usize| Some(inner[leaf - first].variance.fixed()? * structure.parts[leaf].norm);
                terms.iter().map(|term| term.iter().map(variance).product::<Option<f64>>()).sum::<Option<f64>>()
            };
            let given: Vec<Option<f64>> = parts.iter().map(given).collect();
            let open = (0..parts.len()).filter(|&at| given[at].is_none());
            let carrier = open.min_by_key(|&at| matches!(parts[at], Node::Leaf(_)));
            let rest = size / given.iter().flatten().product::<f64>();
            for (at, part) in parts.iter().enumerate() {
                let (size, duty) = if carrier == Some(at) { (rest, duty) } else { (1.0, Duty::Idle) };
                share_out(structure, part, size, duty, leaves);
            }
        }
    }
}

/// Each leaf's duty, and its variance where every product has this `size`.
pub(super) fn duties(structure: &Structure, node: &Node, size: f64) -> Vec<(f64, Duty)> {
    let mut leaves = Vec::new();
    share_out(structure, node, size, Duty::Carries, &mut leaves);
    leaves
}

/// These values for targets that are `scale` times as large, about this mean.
pub(crate) fn rescaled(structure: &Structure, values: &Hyperparameters, mean: f64, scale: f64) -> Hyperparameters {
    let duties = duties(structure, &structure.node.bare(), 1.0);
    let mut kernel = values.kernel.clone();
    for (of, value) in structure.hyperparameters.iter().zip(&mut kernel) {
        if of.role == Role::Variance && duties[of.leaf].1 == Duty::Carries {
            *value = *value * scale * scale;
        }
    }
    let [signal, noise_variance] = [values.signal_variance, values.noise_variance].map(|value| value * scale * scale);
    Hyperparameters {
        signal_variance: structure.total(&kernel).unwrap_or(signal),
        kernel,
        noise_variance,
        prior_mean: mean,
    }
}
