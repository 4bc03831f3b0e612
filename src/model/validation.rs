//! Cross-validation on the training rows.

use std::sync::Arc;

use ndarray::Array1;
use rand::seq::SliceRandom;

use super::posterior::Model;
use super::{Posterior, Prediction, Scores};
use crate::condition::variance::POOR_ERROR;
use crate::condition::{Conditioned, Prior, fit_sites, leave_one_out};
use crate::dense::DENSE_ROWS;
use crate::error::{Result, invalid, require};
use crate::likelihood::Normal;
use crate::names::find;
use crate::note::Note;
use crate::random::{Stream, mix};

/// Samples that a large fold's standard deviations come from, if the model has none.
const SAMPLES: usize = 64;
/// The folds that many groups are dealt into.
const USUAL_FOLDS: usize = 20;

/// Numbers the distinct keys from 0, in the order that they first come in.
fn numbered(keys: impl Iterator<Item = u64>) -> Vec<usize> {
    let mut known = std::collections::HashMap::new();
    let number = |key| {
        let next = known.len();
        *known.entry(key).or_insert(next)
    };
    keys.map(number).collect()
}

/// What the model says of each training row when it has not seen it. Rows are in the order of [`Posterior::y`].
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// # let posterior = Gp::default().fit(&x, &y)?;
/// let left_out = posterior.validate()?;
/// assert!(left_out.prediction.scores(&posterior.y())?.get("r2") > Some(0.9));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Validation {
    /// The mean.
    pub mean: Array1<f64>,
    /// The standard deviation of the row's measurement, with its own noise if it has one.
    pub observed_std: Array1<f64>,
    /// The estimated RMS relative error that sampling leaves in those: 0.02 is 2%. Zero where they are exact.
    pub error: f64,
    /// The same in full, with quantiles and densities.
    pub prediction: Prediction,
    /// What to tell a user of its folds.
    #[doc(hidden)]
    pub note: Option<String>,
}

impl Validation {
    /// What to tell a user of its estimated error.
    #[doc(hidden)]
    pub fn warning(&self) -> Option<String> {
        let percent = 100.0 * self.error;
        (self.error > POOR_ERROR).then(|| {
            format!("each row's figures are uncertain by about {percent:.0}%; fit with more samples (four times as many halve that)")
        })
    }
}

impl Posterior {
    /// Builds the result from the latent function's distribution at each training row.
    fn validation(&self, latent: Vec<Normal>, error: f64) -> Validation {
        let predictives = latent.iter().zip(self.training_rows()).map(|(at, row)| at.predictive(row)).collect();
        let prediction = Prediction::new(self.warped(), predictives, error);
        Validation {
            mean: prediction.mean.clone(),
            observed_std: prediction.observed_std.clone(),
            error,
            prediction,
            note: None,
        }
    }

    /// Leaves out each row in turn, with the hyperparameters kept and no new solve. It is exact for up to 4,096
    /// distinct rows, and beyond that it is estimated from the model's samples. Under a likelihood that is not
    /// Gaussian, the other rows keep the sites that they have.
    ///
    /// A row's derivatives are left out with it, and so are its correlated targets, unless this target has gaps in which those are
    /// known. Beyond 4,096 values, such a row is predicted from its neighbours alone.
    pub fn validate(&self) -> Result<Validation> {
        let Model { data, values, conditioned, seed, .. } = &*self.model;
        let call = self.runtime.strict().call(self.workload())?;
        let context = &call.context(*seed);
        let (cavities, error) = match (&self.model.joint, &self.model.reduced) {
            (Some(member), _) => (member.left_out(context, &Vec::from_iter(0..data.len() as u32))?, 0.0),
            (_, Some(member)) => member.validate(self, None)?,
            _ => leave_one_out::of_all(context, (conditioned, data, values))?,
        };
        Ok(self.validation(cavities, error))
    }

    /// Deals the rows at random into folds, and predicts each from the others. The hyperparameters are kept,
    /// and each fold takes a solve, which must converge.
    pub fn validate_folds(&self, folds: usize, seed: u64) -> Result<Validation> {
        let rows = self.rows();
        require!(
            (2..=rows).contains(&folds),
            "{folds} folds were asked of {rows} rows; ask for at least 2, and at most one for each row"
        );
        let mut places = Vec::from_iter(0..rows);
        places.shuffle(&mut Stream::Folds.generator(seed, 0));
        self.by_folds(&Vec::from_iter(places.iter().map(|place| place % folds)), folds)
    }

    /// Each row's group, numbered from 0 in the order of their first rows. `column` is an input, or the name of what
    /// [`Gp::with_group`](crate::Gp::with_group) kept, which is `group` unless it was a column of a file.
    pub fn groups(&self, column: &str) -> Result<Vec<usize>> {
        let (schema, data) = (self.schema()?, &self.model.data);
        let mut names = Vec::from_iter(schema.names().into_iter().map(String::from));
        names.extend(data.groups.iter().map(|_| schema.group.clone().unwrap_or("group".into())));
        let at = find(&names, column).map_err(|reason| {
            invalid!("{reason}. A group is an input, or a column that the fit kept with {}", Note::Name("group"))
        })?;
        let places = schema.places();
        let key = |row: usize| match (places.get(at), &data.groups) {
            (None, Some(groups)) => groups[row].to_bits(),
            (inputs, _) => {
                let values = data.x.dense_row(row);
                inputs
                    .into_iter()
                    .flat_map(|inputs| &values[inputs.clone()])
                    .fold(0, |key, x| mix(key, (x + 0.0).to_bits()))
            }
        };
        Ok(numbered((0..self.rows()).map(key)))
    }

    /// Predicts each row with its whole group left out, such as its station, its track or its year. The hyperparameters are
    /// kept. `groups` has a number for each row, as [`Posterior::groups`] gives them.
    ///
    /// Whole groups are dealt at random into `folds`, and each fold takes a solve. By default each group is a fold, unless
    /// there are over 20 and that would take long.
    pub fn validate_groups(&self, groups: &[usize], folds: Option<usize>, seed: u64) -> Result<Validation> {
        let rows = self.rows();
        require!(
            groups.len() == rows,
            "there are {} groups for the model's {rows} rows; give one for each",
            groups.len()
        );
        let groups = numbered(groups.iter().map(|&group| group as u64));
        let count = groups.iter().max().map_or(0, |last| last + 1);
        require!(count > 1, "all rows are in one group, so none can be left out; choose another column");
        let affordable = USUAL_FOLDS as f64 * (DENSE_ROWS as f64 / rows.clamp(512, DENSE_ROWS) as f64).powi(2);
        let chosen = folds.unwrap_or(if count as f64 <= affordable { count } else { USUAL_FOLDS });
        require!(
            (2..=count).contains(&chosen),
            "{chosen} folds were asked of {count} groups; ask for at least 2, and at most one for each group"
        );
        let mut places = Vec::from_iter(0..count);
        places.shuffle(&mut Stream::Folds.generator(seed, 0));
        let found = self.by_folds(&Vec::from_iter(groups.iter().map(|&group| places[group] % chosen)), chosen)?;
        let note = (folds.is_none() && chosen < count).then(|| {
            format!("the {count} groups were dealt into {chosen} folds, since each fold takes a solve; ask for more folds to leave out fewer at a time")
        });
        Ok(Validation { note, ..found })
    }

    /// Predicts each fold from the others, given each row's.
    pub(super) fn by_folds(&self, of_row: &[usize], folds: usize) -> Result<Validation> {
        if let Some(member) = &self.model.reduced {
            return member.validate(self, Some((of_row, folds))).map(|(latent, error)| self.validation(latent, error));
        }
        let mut latent = vec![Normal::default(); of_row.len()];
        let mut error: f64 = 0.0;
        for fold in 0..folds {
            let (held, kept): (Vec<usize>, Vec<usize>) = (0..of_row.len()).partition(|&row| of_row[row] == fold);
            let (found, of_fold) = match &self.model.joint {
                Some(member) => member.without(self, &held),
                None => self.predict_from(&kept, &held),
            }?;
            held.iter().zip(found).for_each(|(&row, at)| latent[row] = at);
            error = error.hypot(of_fold / (folds as f64).sqrt());
        }
        Ok(self.validation(latent, error))
    }

    /// The distribution of f at the `held` rows, given the `kept` ones, and the error of its std.
    pub(super) fn predict_from(&self, kept: &[usize], held: &[usize]) -> Result<(Vec<Normal>, f64)> {
        let prediction = self.on_rows(kept)?.predict(&self.inputs_of(held))?;
        Ok((prediction.predictives.iter().map(|at| at.latent()).collect(), prediction.latent_std_error))
    }

    /// The scores of a validation of this model. With fidelities, they are those of the best level's rows.
    #[doc(hidden)]
    pub fn scores_of(&self, found: &Validation) -> Result<Scores> {
        let Some(rows) = self.model.best_rows() else { return found.prediction.scores(&self.y()) };
        let rows = Vec::from_iter(rows.into_iter().map(|row| row as usize));
        found.prediction.clone().select(&rows).scores(&self.y().select(ndarray::Axis(0), &rows))
    }

    /// A note on what else is left out with a row, or stays, where there are several outputs.
    #[doc(hidden)]
    pub fn outputs_note(&self) -> Option<String> {
        if self.fidelity().is_some() {
            return Some(
                "these scores are of the best fidelity's rows, and any cheaper run at the same inputs stays in".into(),
            );
        }
        let member = self.model.joint.as_ref().filter(|member| member.helpers().contains(&true))?;
        let name =
            self.target_name().map_or_else(|| format!("target {}", member.target + 1), |name| format!("'{name}'"));
        Some(format!(
            "{name} has gaps, so its scores are for filling those: the targets that they usually have stay in a left-out row. At a new site it does worse"
        ))
    }

    /// [`Posterior::validate`] at some rows, for a small share of its cost.
    #[cfg(feature = "cli")]
    pub(crate) fn left_out(&self, rows: &[usize]) -> Result<Prediction> {
        let Model { conditioned, seed, .. } = &*self.model;
        let call = self.runtime.strict().call(self.workload())?;
        let context = &call.context(*seed);
        if crate::condition::variance::is_exact(&conditioned.functions.system) {
            return Ok(self.validate()?.prediction.select(rows));
        }
        let cavities = self.model.left_out(context, &Vec::from_iter(rows.iter().map(|&row| row as u32)))?;
        let all = self.training_rows();
        Ok(Prediction::new(
            self.warped(),
            cavities.iter().zip(rows).map(|(at, &row)| at.predictive(all[row])).collect(),
            0.0,
        ))
    }

    /// A note for a map whose gaps are far wider than the distance from a left-out row to the others.
    #[doc(hidden)]
    pub fn gaps_note(&self) -> Option<String> {
        super::gaps::has_wide_gaps(&self.model.data, self.compass()).then(|| {
            format!(
                "these scores are of rows right beside known ones, and the map has far wider gaps, where it does worse; to leave out whole tracks, stations or tiles, use {}",
                Note::Name("group")
            )
        })
    }

    /// The latent function with these hyperparameters, given some of the rows.
    fn on_rows(&self, rows: &[usize]) -> Result<Self> {
        let Model { settings, values, seed, .. } = &*self.model;
        let call = self.runtime.strict().call(self.workload())?;
        let context = &call.context(*seed);
        let mut data =
            self.model.transformed_observations().select(&rows.iter().map(|&row| row as u32).collect::<Vec<_>>());
        let found = fit_sites(context, &mut data, values, None)?;
        let draws = if rows.len() <= DENSE_ROWS { 0 } else { self.functions().draws().max(SAMPLES) };
        let prior = Prior::draw(&data, values, Prior::features_for(draws), draws, *seed);
        let (conditioned, report) = Conditioned::new(context, &data, values, prior, None)?;
        let stop = if report.converged() { found.stop } else { report.stop };
        let report = context.options.accept(crate::report::Report { stop, ..report })?;
        Ok(Self {
            model: Arc::new(Model::new(data, settings.clone(), values.clone(), conditioned, report)),
            ..self.clone()
        })
    }
}
