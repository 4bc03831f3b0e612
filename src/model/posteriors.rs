//! A model of several targets.

use std::path::Path;

use ndarray::{ArrayRef2, Axis};
use serde::{Deserialize, Serialize};

use super::file::{FORMAT, decode};
use super::job::Job;
use super::pipeline::run;
use super::posterior::Model;
use super::prediction::LatentMarginals;
use super::runtime::Call;
use super::shared::Sharing;
use super::together::{self, Targets};
use super::{Gp, Posterior, Prediction, Update};
use crate::condition::variance;
use crate::error::{Result, invalid, refuse, require};
use crate::kernel::Setting;
use crate::likelihood::Likelihood;
use crate::observations::Observations;
use crate::points::Points;
use crate::storage;
use crate::storage::{Format, Reader, Writer};
use crate::text::listed;

/// A [`Posterior`] for each of several targets of the same inputs, in one file.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// let models = Gp::default().fit_targets(&x, &stack![Axis(1), y, 100.0 * &y])?;
/// assert!(models.target("y2")?.signal_variance() > models.target("y1")?.signal_variance());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Posteriors {
    pub(crate) targets: Vec<Posterior>,
    sharing: Sharing,
}

#[derive(Serialize, Deserialize)]
struct Header {
    targets: usize,
    sharing: Sharing,
}

/// The rows at which target `k` has a value, after checking them.
fn present(y: &ArrayRef2<f64>, k: usize) -> Result<Vec<u32>> {
    if let Some((row, value)) = y.column(k).into_iter().enumerate().find(|entry| entry.1.is_infinite()) {
        refuse!(
            "y is {value} at row {row}, column {k} (counting from 0); remove that row, or mark the value as missing with NaN"
        );
    }
    Ok((0..y.nrows() as u32).filter(|&row| !y[(row as usize, k)].is_nan()).collect())
}

impl Gp {
    /// [`Gp::fit`] to each column of `y`, in which NaN is a missing value.
    ///
    /// The targets share a kernel, each with its own mean and scale, and complete ones share a solve. Under
    /// [`Gp::with_separate_targets`], a trend, refinement, varying noise, a learned transform or a likelihood that is
    /// not Gaussian, each is learned alone. Under [`Gp::with_correlate_targets`] they inform each other.
    pub fn fit_targets<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, y: &ArrayRef2<f64>) -> Result<Posteriors> {
        self.require_no_table()?;
        let points = self.read(x, "x")?;
        self.fit_several(&self.runtime.call(self.workload(x.dim()))?, points, y)
    }

    /// [`Gp::fit_targets`], shared between ranks as [`Gp::fit_distributed`] is.
    #[cfg(feature = "mpi")]
    pub fn fit_targets_distributed<A: Copy + Into<f64>>(
        &self,
        cluster: &crate::backend::Cluster,
        x: &ArrayRef2<A>,
        y: &ArrayRef2<f64>,
    ) -> Result<Posteriors> {
        self.require_no_table()?;
        let open = || cluster.engine(self.runtime.device()?, self.workload(x.dim()));
        cluster.together(|| self.fit_several(&self.runtime.call_on(open)?, self.read(x, "x")?, y))
    }

    pub(super) fn fit_several(&self, call: &Call, x: Points, y: &ArrayRef2<f64>) -> Result<Posteriors> {
        require!(y.ncols() > 0, "y has no columns; give at least one target");
        if y.ncols() == 1 {
            return self.fit_points(call, x, &y.column(0)).map(Posteriors::from);
        }
        require!(
            x.len() == y.nrows(),
            "x has {} rows and y has {}; give each target a value or NaN for each row",
            x.len(),
            y.nrows()
        );
        require!(x.len() > 0, "there are no rows to fit; give at least one");
        require!(!self.gradients.are_observed(), "gradients go with one target alone; fit each target by itself");
        let schema = self.schema(x.dims());
        let names: Vec<String> =
            (0..y.ncols()).map(|k| self.target(k).map_or_else(|| format!("y{}", k + 1), String::from)).collect();
        let whole = self.job(&schema, x, vec![0.0; y.nrows()])?;
        let job = |(k, name): (usize, _)| {
            let rows = present(y, k)?;
            require!(!rows.is_empty(), "the target '{name}' has no value in any row; leave it out");
            self.target_options.check(y.column(k)).map_err(|error| invalid!("'{name}', {error}"))?;
            let data =
                Observations { y: rows.iter().map(|&row| y[(row as usize, k)]).collect(), ..whole.data.select(&rows) };
            Ok(Job {
                data,
                target: Some(name),
                settings: whole.settings.clone(),
                measured: None,
                chosen: None,
                gaps: None,
                ..whole
            })
        };
        let jobs = || names.iter().map(String::as_str).enumerate().map(job);
        let targets = &Targets { whole: &whole, y, names: &names };
        let named = |models: Vec<Model>, sharing| {
            let each = models.into_iter().zip(&names);
            Posteriors {
                targets: each.map(|(model, name)| self.posterior(model, &schema, Some(name))).collect(),
                sharing,
            }
        };
        if self.correlate_targets {
            return Ok(named(self.fit_correlated(call, targets, jobs())?, Sharing::Nothing));
        }
        let jobs = jobs().collect::<Result<_>>()?;
        if let Some(models) = self.try_reduced(call, targets)? {
            return Ok(named(models, Sharing::Nothing));
        }
        let is_simple = self.target_options.likelihood == Likelihood::Gaussian
            && !self.target_options.learns()
            && !self.target_options.has_extra_noise
            && self.trend.is_none()
            && whole.data.structure.inputs.tasks.is_empty()
            && self.refinement == 0;
        let is_given = |setting: &Setting| setting.fixed().is_some();
        let has_given_variances = self.kernel.node()?.leaves().iter().all(|leaf| is_given(&leaf.variance))
            && is_given(&whole.settings.noise_variance);
        let sharing = match (self.has_free_variances()?, has_given_variances) {
            _ if self.separate_targets => Sharing::Nothing,
            (true, _) if is_simple => Sharing::Kernel,
            (_, true) if is_simple => Sharing::Variances,
            _ => {
                call.engine.note("each target was learned alone, as these options need".into());
                Sharing::Nothing
            }
        };
        let models = run(jobs, sharing, call)?;
        Ok(match self.try_joint(call, targets, &models)? {
            Some(together) => named(together, Sharing::Nothing),
            None => named(models, sharing),
        })
    }
}

impl From<Posterior> for Posteriors {
    fn from(target: Posterior) -> Self {
        Self { targets: vec![target], sharing: Sharing::Nothing }
    }
}

impl Posteriors {
    /// Each target's model, in the order of the fit. There is one at least.
    pub fn targets(&self) -> &[Posterior] {
        &self.targets
    }

    /// The model of the target with this name. An array's are y1, y2, …
    pub fn target(&self, name: &str) -> Result<&Posterior> {
        let at = crate::names::find(&self.names(), name);
        at.map(|at| &self.targets[at])
            .map_err(|_| invalid!("the model has no target '{name}'; choose from {}", listed(&self.names())))
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.targets.iter().map(|target| target.target_name().unwrap_or("y").into()).collect()
    }

    /// Applies a setter, such as [`Posterior::with_device`], to each.
    #[must_use]
    pub fn map(self, set: impl FnMut(Posterior) -> Posterior) -> Self {
        Self { targets: self.targets.into_iter().map(set).collect(), ..self }
    }

    /// [`Posterior::predict`] for each. Targets that share a solve share the work on their standard deviations.
    pub fn predict<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Vec<Prediction>> {
        self.predict_with(x, false)
    }

    /// [`Self::predict`], with exact standard deviations on request.
    #[doc(hidden)]
    pub fn predict_with<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, exact: bool) -> Result<Vec<Prediction>> {
        let mut known: Vec<LatentMarginals> = Vec::new();
        for target in &self.targets {
            let system = &target.functions().system;
            let is_twin = |other: &Posterior| {
                let is_plain = |model: &Posterior| model.trend().is_none() && !model.model.is_together();
                is_plain(other) && is_plain(target) && other.functions().system.is_like(system)
            };
            let exact = exact || variance::is_exact(system);
            known.push(match self.targets.iter().zip(&known).find(|earlier| is_twin(earlier.0)) {
                Some((_, marginals)) => LatentMarginals { mean: target.unit_mean(x)?, ..marginals.clone() },
                None => target.marginals(x, exact)?,
            });
        }
        self.targets.iter().zip(known).map(|(target, marginals)| target.prediction(x, &marginals)).collect()
    }

    /// [`Posterior::update_with`], with a column of `y` for each target, in which NaN is a missing value.
    pub fn update_with<A: Copy + Into<f64>>(
        &self,
        x: &ArrayRef2<A>,
        y: &ArrayRef2<f64>,
        options: &Update,
    ) -> Result<Self> {
        require!(
            y.ncols() == self.targets.len(),
            "y has {} columns, and the model has {} targets; give a column for each",
            y.ncols(),
            self.targets.len()
        );
        if let [only] = &self.targets[..] {
            return only.update_with(x, &y.column(0), options).map(Self::from);
        }
        require!(
            x.nrows() == y.nrows(),
            "x has {} rows and y has {}; give each target a value or NaN for each row",
            x.nrows(),
            y.nrows()
        );
        options.check(x.nrows())?;
        if self.targets.iter().any(|target| target.model.is_together()) {
            for (k, target) in self.targets.iter().enumerate() {
                present(y, k).and(target.domain().check(y.column(k)))?;
            }
            let models = self.update_together(&x.mapv(Into::into), y, options)?;
            let targets = self.targets.iter().zip(models).map(|(target, model)| target.replaced(model)).collect();
            return Ok(Self { targets, ..*self });
        }
        let first = &self.targets[0];
        let schema = first.schema()?;
        let call =
            first.runtime.call(crate::backend::Workload { rows: first.rows() + x.nrows(), ..first.workload() })?;
        // Learning a shared kernel again is a new fit of all the rows.
        let together = options.relearn && self.sharing != Sharing::Nothing;
        let mut changed = Vec::new();
        let mut jobs = Vec::new();
        for (k, target) in self.targets.iter().enumerate() {
            target.domain().check(y.column(k))?;
            let rows: Vec<usize> = present(y, k)?.into_iter().map(|row| row as usize).collect();
            if options.relearn || !rows.is_empty() {
                let (x, y) = (x.select(Axis(0), &rows), y.column(k).select(Axis(0), &rows));
                let job = target.extended(&schema, &x, &y, &options.on(&rows))?;
                jobs.push(Job { earlier: job.earlier.filter(|_| !together), ..job });
                changed.push(k);
            }
        }
        let mut updated = self.clone();
        if !jobs.is_empty() {
            let models = run(jobs, if together { self.sharing } else { Sharing::Nothing }, &call)?;
            changed.into_iter().zip(models).for_each(|(k, model)| updated.targets[k] = self.targets[k].replaced(model));
        }
        Ok(updated)
    }

    fn writer(&self) -> Result<Writer<'_>> {
        if let [only] = &self.targets[..] {
            return only.writer();
        }
        if self.joint().is_some() || self.reduced().is_some() {
            return together::writer(&self.targets, None);
        }
        let mut writer = Writer::new(
            Format { version: 4, ..FORMAT },
            &Header { targets: self.targets.len(), sharing: self.sharing },
        );
        for (k, target) in self.targets.iter().enumerate() {
            writer.file(format!("target.{k}"), target.to_bytes()?);
        }
        Ok(writer)
    }

    /// Writes them all to one file, as [`Posterior::save`] does.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.writer()?.save(path.as_ref())
    }

    /// The bytes that [`Posteriors::save`] writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.writer().map(Writer::into_bytes)
    }

    /// Reads a model of any number of targets.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::decode(path.as_ref(), &storage::read(path.as_ref())?)
    }

    /// The inverse of [`Posteriors::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(Path::new("model bytes"), bytes)
    }

    fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        let (reader, header) = Reader::open(FORMAT, path, bytes)?;
        if together::is_together(&header) {
            return Ok(Self { targets: together::read(&reader, header)?, sharing: Sharing::Nothing });
        }
        if !super::file::has_several(&header) {
            return super::file::from_parts(&reader, header, true).map(Self::from);
        }
        let Header { targets, sharing } = reader.parse(header)?;
        let targets: Vec<_> =
            (0..targets).map(|k| decode(path, reader.file(&format!("target.{k}"))?, true)).collect::<Result<_>>()?;
        reader.require(
            !targets.is_empty() && targets.iter().all(|target| target.inputs() == targets[0].inputs()),
            "its targets disagree",
        )?;
        Ok(Self { targets, sharing })
    }
}
