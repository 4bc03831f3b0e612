//! Binding a model's options to its data: the kernel to the columns, and the sphere and the trend to the inputs.

use std::sync::Arc;

use super::Gp;
use crate::columnwise::moments;
use crate::condition::trend::Basis;
use crate::error::{Result, require};
use crate::kernel::{EARTH_RADIUS, Family, Input, Inputs, Nature, Node, Setting, Structure, eastward};
use crate::points::Points;
use crate::table::Schema;
use crate::text::listed;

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
        if self.chooses_kernel() {
            beside_drift(&mut node, &inputs)?;
        }
        if x.coordinates.ncols() > 0 {
            eastward(&mut node, &mut inputs, &x.coordinates);
        }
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
}

/// On a map, a column that the trend was put on is an external drift. The default kernel is then on the other columns.
fn beside_drift(node: &mut Node, inputs: &Inputs) -> Result<()> {
    let (Some(coordinates), Node::Leaf(leaf)) = (inputs.compass(), node) else { return Ok(()) };
    let mut drift = inputs.of_trend()?;
    drift.retain(|k| !coordinates.contains(k));
    let is_kept = |column: &&Input| column.nature != Nature::Indicator && !drift.contains(&(column.places.end - 1));
    if !drift.is_empty() {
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
