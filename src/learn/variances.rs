//! Which leaf variances are identifiable. The variances in a product multiply, so only one of them is learned.

use crate::hyperparameters::Hyperparameters;
use crate::kernel::{Hyperparameter, Node, Role, Setting, Structure};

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
    let signal_variance = structure.total(&kernel).unwrap_or(signal);
    let mut scaled = Hyperparameters { signal_variance, kernel, noise_variance, prior_mean: mean, stds: Vec::new() };
    // The mean was not learned with the rest, and every other std keeps its proportion to its value.
    let each = values.stds.iter().zip(values.to_vec()).zip(scaled.to_vec()).take(scaled.kernel.len() + 2);
    scaled.stds = each.map(|((std, before), after)| std.map(|std| std * after / before)).collect();
    scaled
}

/// A note on a product in which one leaf's variance is given and another's is learned. `names` are the hyperparameters'.
pub(crate) fn idle_variance_note(structure: &Structure, names: &[String]) -> Option<String> {
    let duties = duties(structure, &structure.node, 1.0);
    let variances = || structure.hyperparameters.iter().zip(names).filter(|(of, _)| of.role == Role::Variance);
    let is_learned = |of: &Hyperparameter| of.setting == Setting::Free && duties[of.leaf].1 == Duty::Carries;
    variances().filter(|(of, _)| of.setting.fixed().is_some()).find_map(|(given, given_name)| {
        let is_factor = |leaf| structure.terms.iter().all(|term| term.contains(&given.leaf) == term.contains(&leaf));
        let (_, name) = variances().find(|(of, _)| is_learned(of) && is_factor(of.leaf))?;
        Some(format!(
            "{given_name} is given, but {name} multiplies it and is learned; to fix the product's variance, give the other factors variance=1"
        ))
    })
}
