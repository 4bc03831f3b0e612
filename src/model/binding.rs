//! Binding a model's options to its data: the kernel to the columns, and the sphere and the trend to the inputs.

use std::sync::Arc;

use super::Gp;
use crate::columnwise::moments;
use crate::condition::trend::Basis;
use crate::error::{Result, refuse, require};
use crate::kernel::{
    EARTH_RADIUS, Family, Input, Inputs, Leaf, Nature, Node, Outputs, Setting, Structure, Tasks, Trend, eastward,
};
use crate::likelihood::Noise;
use crate::points::Points;
use crate::table::Schema;
use crate::text::listed;

/// The most levels of fidelity, and the least rows of each.
const MOST_LEVELS: usize = 8;
const LEAST_ROWS: usize = 3;

impl Gp {
    /// The schema of the data, which has this many inputs.
    pub(super) fn schema(&self, inputs: usize) -> Arc<Schema> {
        match (&self.described, &self.names) {
            (Some((schema, _)), _) => schema.clone(),
            (None, Some(names)) if names.len() == inputs => Schema::numeric(names.clone()).into(),
            (None, _) => Schema::numbered(inputs).into(),
        }
    }

    /// Checks every option of the kernel and the mean, and the rows as the model holds them.
    pub(super) fn structure(&self, schema: &Schema, x: &Points) -> Result<Arc<Structure>> {
        require!(
            self.trend.is_none() || self.prior_mean == Setting::Free,
            "a trend estimates its own level, so it takes no prior mean; give one of them"
        );
        require!(
            schema.time_zone.is_none() || schema.columns.iter().any(|column| column.is_date()),
            "a time zone was given, and no input holds dates; omit it, or write the times as ISO dates"
        );
        let mut inputs = Inputs {
            columns: schema.for_kernels(),
            sizes: vec![1.0; x.dims()],
            trend: self.trend,
            trend_columns: self.trend_columns.clone(),
            time_zone: schema.time_zone.clone(),
            ..Inputs::default()
        };
        if let Some(names) = &self.sphere {
            inputs.put_on_globe(names)?;
        }
        for (k, column) in x.coordinates.columns().into_iter().enumerate().filter(|_| x.len() > 0) {
            let (mean, spread) = moments(column);
            let size = if inputs.is_on_globe(k) { EARTH_RADIUS } else { mean.hypot(spread) };
            inputs.sizes[k] = if size.is_normal() { size } else { 1.0 };
        }
        let mut node = self.kernel.node()?.clone();
        let fidelity = self.fidelity.as_ref().map(|name| self.add_fidelities(name, &mut inputs, x)).transpose()?;
        if x.coordinates.ncols() > 0 {
            inputs = inputs.with_tasks(&node, &x.coordinates)?;
        }
        if self.chooses_kernel() {
            beside_drift(&mut node, &inputs)?;
        }
        if x.coordinates.ncols() > 0 {
            eastward(&mut node, &mut inputs, &x.coordinates);
        }
        if let Some(levels) = fidelity.filter(|_| !node.has(Family::Fidelity)) {
            node = levels
                .into_iter()
                .map(|level| node.clone().times(Node::Leaf(level)))
                .reduce(Node::plus)
                .unwrap_or(node);
        }
        require!(
            inputs.tasks.is_empty() || self.refinement == 0,
            "a kernel with tasks or fidelities takes no refinement; omit it"
        );
        require!(
            !node.has_warp() || self.refinement == 0,
            "a kernel with a warp is learned from batches of rows, and takes no refinement; omit it"
        );
        let inputs = if node.has_warp() { inputs.with_knots(&x.coordinates) } else { inputs };
        let inputs = if node.has(Family::Walk) { inputs.with_starts(&x.coordinates) } else { inputs };
        let structure = Structure::new(node, inputs)?;
        Basis::monomials(&structure)?;
        structure.check(&x.coordinates, "x")?;
        Ok(structure.into())
    }

    /// Makes the levels of this column the outputs, and returns each one's leaf.
    fn add_fidelities(&self, name: &str, inputs: &mut Inputs, x: &Points) -> Result<Vec<Leaf>> {
        require!(
            !self.kernel.takes_counts(),
            "with fidelities, name the fingerprint's columns in the kernel, as in minmax(FIRST..LAST)"
        );
        require!(
            !self.kernel.node()?.has_warp() && self.target_options.noise == Noise::Constant,
            "fidelities take no warp, no tabular kernel and no varying noise; omit it"
        );
        let leaf = Leaf::new(Family::Fidelity).on([name]);
        let column = inputs.of(&leaf)?[0].clone();
        let has_gaps = inputs
            .columns
            .iter()
            .any(|next| next.places.start == column.places.end && next.nature == Nature::Indicator);
        require!(
            column.nature == Nature::Number && !has_gaps,
            "the fidelity '{name}' must be a plain number in every row, with a higher one for a better level, such as 1 and 2"
        );
        let tasks = Tasks::new(&column, &x.coordinates).ok().filter(|tasks| (2..=MOST_LEVELS).contains(&tasks.len()));
        let Some(tasks) = tasks else {
            refuse!(
                "the fidelity '{name}' must have from 2 to {MOST_LEVELS} levels; otherwise, take it as any other input"
            );
        };
        let of_rows = tasks.of_rows(&x.coordinates);
        if let Some(level) =
            (0..tasks.len()).find(|level| of_rows.iter().filter(|&task| task == level).count() < LEAST_ROWS)
        {
            refuse!(
                "the level {} of '{name}' has fewer than {LEAST_ROWS} rows, which cannot show how it differs from the others; add rows, or leave it out",
                tasks.values[level]
            );
        }
        let is_learned = self.noise_variance == Setting::Free && self.noise_variances.is_none();
        let noises = vec![
            Setting::Free;
            if is_learned && self.target_options.likelihood.model().has_noise() { tasks.len() } else { 0 }
        ];
        let leaves =
            (1..=tasks.len()).map(|level| Leaf { level: Some(level), ..leaf.clone().on([&column.name]) }).collect();
        inputs.outputs = Some(Outputs { noises, ..Outputs::default() });
        inputs.trend = inputs.trend.or((self.prior_mean == Setting::Free).then_some(Trend::Constant));
        inputs.tasks.push(tasks);
        Ok(leaves)
    }
}

/// On a map, a column that the trend was put on is an external drift. The default kernel is then on the other columns.
fn beside_drift(node: &mut Node, inputs: &Inputs) -> Result<()> {
    let (Some(coordinates), Node::Leaf(leaf)) = (inputs.compass(), node) else { return Ok(()) };
    let mut drift = inputs.of_trend()?;
    drift.retain(|k| !coordinates.contains(k));
    let has_drift = !drift.is_empty();
    drift.extend(inputs.tasks.iter().map(|tasks| tasks.places.end - 1));
    let is_kept = |column: &&Input| column.nature != Nature::Indicator && !drift.contains(&(column.places.end - 1));
    if has_drift {
        *leaf = leaf.clone().on(inputs.columns.iter().filter(is_kept).map(|column| &column.name));
    }
    Ok(())
}

/// A note on the columns that neither the kernel nor the trend uses.
pub(super) fn unused_note(structure: &Structure) -> Option<String> {
    let (inputs, used) = (&structure.inputs, structure.used_inputs());
    let unused = inputs.columns.iter().filter(|column| !used[column.places.start]);
    let names: Vec<String> = unused.map(|column| column.name.clone()).collect();
    (!names.is_empty())
        .then(|| format!("the kernel does not use {}; name each in a leaf, or leave it out", listed(&names)))
}
