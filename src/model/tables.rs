//! Fitting to tables, and turning a table into a fitted model's inputs.

use std::sync::Arc;

use ndarray::{Array2, ArrayRef2};

use super::{Gp, Posterior, Posteriors};
use crate::error::{Result, invalid, require};
use crate::kernel::{Family, Inputs, Leaf, Node, Warping};
use crate::likelihood::Likelihood;
use crate::points::Points;
use crate::table::{Classes, Encoded, Encoder, ReadOptions, Schema, Table, Unseen};
use crate::text::short;

/// The metadata that holds the schema, in JSON.
const KEY: &str = "dualgp.columns";
/// A query is far outside an input's training range beyond this share of that range.
const FAR: f64 = 1.0 / 3.0;

impl Gp {
    /// Takes these columns of a table as categories, although they hold numbers or dates.
    pub fn with_categorical(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.reading.categorical = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Uses these columns of a table on a log scale. Queries, bounds and gradients stay in the columns' own units.
    pub fn with_log(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.reading.log = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Treats these values of a table as empty, such as `"-999"`. The model keeps them for later tables.
    pub fn with_missing(mut self, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.reading.missing = values.into_iter().map(|value| value.to_string()).collect();
        self
    }

    /// The seasons of a table's dates follow the clock of this zone, such as `"Europe/Berlin"`, and times with no offset are in
    /// it. By default both are UTC. The model keeps it for later tables.
    pub fn with_time_zone(mut self, name: impl Into<String>) -> Self {
        self.reading.time_zone = Some(name.into());
        self
    }

    /// Whether a table's rows with a missing value are left out. By default only those with no target are.
    pub fn with_drop_missing(mut self, drop_missing: bool) -> Self {
        self.reading.drop_missing = drop_missing;
        self
    }

    /// [`Gp::fit`] to the column `target`, with all the other columns as inputs. The model keeps their names and
    /// kinds, so that [`Posterior::encode`], the command line and Python can all take a table like this one.
    ///
    /// Text is a category, and an empty input is unknown. A target of two words is a class, and the mean is the probability
    /// of the second in [`Posterior::classes`].
    ///
    /// A list of lengthscales may have one for each column, or one for each of the model's inputs.
    pub fn fit_table(&self, table: &Table<'_>, target: &str) -> Result<Posterior> {
        let (inputs, targets) = table.split([target])?;
        let mut models = self.fit_columns(&inputs, &targets, self.unseen(), true)?;
        Ok(models.targets.swap_remove(0))
    }

    /// [`Gp::fit_targets`] to some columns of a table, as [`Gp::fit_table`] does to one. A target's empty cell is a
    /// missing value. One column of over two classes gives a target for each class.
    pub fn fit_table_targets(
        &self,
        table: &Table<'_>,
        targets: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Posteriors> {
        let (inputs, targets) = table.split(targets)?;
        self.fit_columns(&inputs, &targets, self.unseen(), false)
    }

    fn unseen(&self) -> Unseen {
        if self.auto { Unseen::Prior } else { Unseen::Error }
    }

    /// Names an array's columns, for a kernel or a sphere to refer to.
    #[doc(hidden)]
    pub fn with_names(self, names: Vec<String>) -> Self {
        Self { names: Some(names), ..self }
    }

    /// [`Gp::fit_table_targets`], with the targets in a table of their own. If the model is to be `single`, over two
    /// classes are refused.
    #[doc(hidden)]
    pub fn fit_columns(
        &self,
        inputs: &Table<'_>,
        targets: &Table<'_>,
        unseen: Unseen,
        single: bool,
    ) -> Result<Posteriors> {
        let counts = self.kernel.takes_counts();
        let mut reading = self.reading.clone();
        reading.categorical.extend(self.kernel.categories());
        let before = reading.categorical.len();
        reading.categorical.retain(|name| crate::names::find(targets.given_names(), name).is_err());
        let classes =
            targets.classes(reading.categorical.len() < before, &reading.missing).filter(|_| self.takes_classes());
        let schema = Schema { unseen, counts, ..inputs.schema(&reading)? };
        let encoder = Encoder::training(schema, self.reading.drop_missing).with_domain(self.target_options);
        let rows = inputs.encode(encoder.with_classes(classes), Some(targets))?;
        require!(
            !single || rows.y.ncols() == 1,
            "the target has {} classes, and each takes a model; call fit_table_targets",
            rows.y.ncols()
        );
        let call = self.runtime.call(self.workload(rows.x.dim()))?;
        rows.warnings.iter().for_each(|warning| call.engine.warn(warning.clone()));
        let weights = self.weights.as_deref().map(|all| rows.select(all, "weights")).transpose()?;
        let noise_variances =
            self.noise_variances.as_deref().map(|all| rows.select(all, "noise variances")).transpose()?;
        let exposures = self.exposures.as_deref().map(|all| rows.select(all, "exposures")).transpose()?;
        let groups = self.groups.as_deref().map(|all| rows.select(all, "groups")).transpose()?;
        let mut gradients = self.gradients.clone();
        for (_, derivatives) in &mut gradients.0 {
            *derivatives = rows.select(derivatives, "derivatives")?;
        }
        let gp = Self { noise_variances, exposures, weights, groups, gradients, ..self.clone() }
            .describing(rows.schema, targets.given_names());
        // Real inputs are moved, so that the table is copied only once.
        let x = if counts { Points::read(&rows.x, true, "x")? } else { Points::from(rows.x) };
        gp.fit_several(&call, x, &rows.y)
    }

    /// Attaches the schema that encoded the inputs, and expands per-column lengthscales to one for each input.
    pub(crate) fn describing(mut self, schema: Arc<Schema>, targets: &[String]) -> Self {
        let is_single = matches!(
            self.kernel.node(),
            Ok(Node::Leaf(Leaf { family: Family::Stationary(_), warping: Warping::None, .. }))
        );
        self.kernel = self.kernel.map(|leaf| {
            if is_single && leaf.columns.is_empty() && leaf.lengthscales.len() == schema.columns.len() {
                leaf.lengthscales =
                    schema.owners().into_iter().map(|column| leaf.lengthscales[column].clone()).collect();
            }
        });
        let targets = schema.classes.as_ref().map_or_else(|| targets.to_vec(), Classes::target_names);
        if schema.classes.is_some() {
            self = self.with_likelihood(Likelihood::Bernoulli).with_separate_targets(true);
        }
        Self { described: Some((schema, targets)), reading: ReadOptions::default(), ..self }
    }
}

impl Posterior {
    /// A table's rows as this model's inputs, for any method that takes them. Columns are matched by name,
    /// and others are ignored.
    ///
    /// Dates become days since 1970, and a category of up to 1,000 levels becomes one-hot inputs. One with more
    /// becomes a single input that holds the level's number. A missing number becomes its column's median. A log scale is applied later, by the model.
    pub fn encode(&self, table: &Table<'_>) -> Result<Array2<f64>> {
        Ok(table.encode(Encoder::new(self.schema()?, false), None)?.x)
    }

    /// [`Posterior::encode`], with any targets. Rows that are `observed` may have no new level, since the model has no
    /// input for it. The model is one of `count` targets.
    #[doc(hidden)]
    pub fn encode_with(
        &self,
        table: &Table<'_>,
        targets: Option<&Table<'_>>,
        drop_missing: bool,
        (observed, count): (bool, usize),
    ) -> Result<Encoded> {
        let schema = self.schema()?;
        let schema = if observed { schema.of_observations().into() } else { schema };
        let classes = self.class_names().filter(|classes| {
            targets.is_some_and(|table| table.names.len() == 1) && classes.target_names().len() == count
        });
        table.encode(Encoder::new(schema, drop_missing).with_domain(self.domain()).with_classes(classes), targets)
    }

    /// Sets what a level that training did not have means in a table. It is saved with the model.
    #[must_use]
    pub fn with_unseen(self, unseen: Unseen) -> Self {
        match self.schema() {
            Ok(schema) if schema.unseen != unseen && self.has_schema() => {
                self.with_schema(Arc::new(Schema { unseen, ..(*schema).clone() }))
            }
            _ => self,
        }
    }

    /// A note for the user, if some of these queries lie far outside the range of the training inputs.
    pub fn range_note<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Option<String>> {
        let model = &*self.model;
        let schema = self.schema()?;
        let ranges = model.ranges.get_or_init(|| model.data.x.ranges());
        let queries = model.read(x, "the query")?.coordinates;
        let scales = self.scales();
        for (k, (&(low, high), owner)) in ranges.iter().zip(schema.owners()).enumerate() {
            let column = &schema.columns[owner];
            let varies = high - low > 1e-12 * high.abs();
            let margin = FAR * if varies { high - low } else { scales[k] };
            let is_far = |&held: &f64| held < low - margin || held > high + margin;
            if column.levels().is_none()
                && (column.fill.is_none() || schema.places()[owner].start == k)
                && model.data.structure.inputs.sphere.is_none_or(|[longitude, _]| k != longitude)
                && let Some(far) = queries.column(k).iter().copied().find(is_far)
            {
                let [far, low, high] =
                    [far, low, high].map(|held| column.show(model.data.coding.release(k, held), short));
                return Ok(Some(format!(
                    "a query has '{}' at {far}, far outside the training range of {low} to {high}; check its unit, and trust the mean less there",
                    column.name
                )));
            }
        }
        Ok(None)
    }

    /// The least and the greatest training value of input `k`, which is no count.
    pub(crate) fn range_of(&self, k: usize) -> [f64; 2] {
        let model = &*self.model;
        let (low, high) = model.ranges.get_or_init(|| model.data.x.ranges())[k];
        [low, high].map(|held| model.data.coding.release(k, held))
    }

    /// [`Inputs::compass`]. A file of a simple kernel has the columns' names in its schema alone.
    pub(crate) fn compass(&self) -> Option<[usize; 2]> {
        Inputs {
            columns: self.schema().ok()?.for_kernels(),
            sphere: self.structure().inputs.sphere,
            ..Inputs::default()
        }
        .compass()
    }

    /// Whether it was fitted to a table.
    pub(crate) fn has_schema(&self) -> bool {
        self.metadata(KEY).is_some()
    }

    /// The schema that it was fitted with. An array's schema has only numbers.
    pub(crate) fn schema(&self) -> Result<Arc<Schema>> {
        let read = || {
            let names = self.input_names().filter(|names| names.len() == self.inputs());
            let mut schema = match self.metadata(KEY) {
                Some(json) => serde_json::from_str(json).ok()?,
                None => names.map_or_else(|| Schema::numbered(self.inputs()), |names| Schema::numeric(names.to_vec())),
            };
            let suits =
                schema.inputs() == self.inputs() && (!self.has_schema() || schema.coding() == self.model.data.coding);
            suits.then(|| {
                schema.adapt(&self.scales(), &self.model.conditioned.embedding.centre);
                let used = self.structure().used_inputs();
                for (inputs, column) in schema.places().into_iter().zip(&mut schema.columns) {
                    let is_idle = column.levels().is_some() && !used[inputs.start];
                    let fidelities = self.structure().fidelities().filter(|tasks| tasks.places == inputs);
                    let best = fidelities.and_then(|tasks| tasks.values.last().copied());
                    column.median = best.or(column.median);
                    column.when_absent = best.or(is_idle.then_some(0.0));
                }
                Arc::new(schema)
            })
        };
        self.labels.schema.get_or_init(read).clone().ok_or_else(|| {
            invalid!("this model's description of its columns cannot be read; upgrade dualgp, or fit it again")
        })
    }

    pub(crate) fn with_schema(mut self, schema: Arc<Schema>) -> Self {
        if !schema.unnamed {
            self = self.with_input_names(schema.input_names());
        }
        self.with_metadata(KEY, serde_json::to_string(&*schema).expect("plain data"))
    }

    /// See [`crate::kernel::Embedding::scales`].
    pub(crate) fn scales(&self) -> Vec<f64> {
        self.model.conditioned.embedding.scales()
    }

    /// How much each input varies, in lengthscales: a quick measure of how much it matters.
    pub(crate) fn spreads(&self) -> Vec<f64> {
        let data = &self.model.data;
        let is_code = |k: usize| k + data.coding.levels >= self.inputs();
        let spread =
            |k: usize| if is_code(k) { 1.0 } else { crate::columnwise::moments(data.x.coordinates.column(k)).1 };
        self.scales().into_iter().enumerate().map(|(k, scale)| spread(k) / scale).collect()
    }
}
