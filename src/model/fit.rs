//! From options and data to a posterior.

use std::sync::Arc;

use ndarray::{ArrayRef1, ArrayRef2};

use super::job::Job;
use super::pipeline::run;
use super::posterior::{Labels, Model};
use super::runtime::Call;
use super::shared::Sharing;
use super::{Gp, Posterior};
use crate::backend::Workload;
use crate::condition::Evidence;
use crate::error::{Result, require};
use crate::kernel::Structure;
use crate::observations::{Observations, check_groups};
use crate::points::{Points, require_finite};
use crate::random::mix;
use crate::table::{ReadOptions, Schema};

/// Checks the targets of this many rows.
pub(super) fn check_targets(rows: usize, y: &ArrayRef1<f64>) -> Result<()> {
    require!(rows == y.len(), "x has {rows} rows and y has {} values; give one target for each row", y.len());
    require!(!y.is_empty(), "there are no rows to fit; give at least one");
    require_finite(&y.view().insert_axis(ndarray::Axis(1)), "y")
}

/// What identifies a job to a checkpoint and to other ranks.
pub(super) fn digest(x: &Points, values: impl Iterator<Item = f64>, settings: &impl std::fmt::Debug) -> u64 {
    let rows = x.digests().into_iter().map(|digest| digest as u64);
    rows.chain(values.map(f64::to_bits)).chain(format!("{settings:?}").bytes().map(u64::from)).fold(0, mix)
}

/// What tells one structure from another on the same data.
pub(super) fn identity(structure: &Structure) -> impl std::fmt::Debug {
    (structure.node.to_string(), structure.width(), structure.inputs.sphere, structure.inputs.trend_text())
}

impl Gp {
    /// Learns the omitted hyperparameters, and solves for the posterior mean and samples.
    ///
    /// # Errors
    /// Invalid input, a job past a limit, a failed device, cancellation, or a solve that misses its
    /// tolerance (see [`Solver::with_best_effort`](crate::Solver::with_best_effort)).
    pub fn fit<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, y: &ArrayRef1<f64>) -> Result<Posterior> {
        self.require_no_table()?;
        self.fit_points(&self.runtime.call(self.workload(x.dim()))?, self.read(x, "x")?, y)
    }

    /// [`Gp::fit`], shared between the ranks of a cluster. Every rank must call it with the same
    /// options and all the data, and every rank gets the same model, or an error.
    #[cfg(feature = "mpi")]
    pub fn fit_distributed<A: Copy + Into<f64>>(
        &self,
        cluster: &crate::backend::Cluster,
        x: &ArrayRef2<A>,
        y: &ArrayRef1<f64>,
    ) -> Result<Posterior> {
        self.require_no_table()?;
        let open = || cluster.engine(self.runtime.device()?, self.workload(x.dim()));
        cluster.together(|| self.fit_points(&self.runtime.call_on(open)?, self.read(x, "x")?, y))
    }

    pub(super) fn require_no_table(&self) -> Result<()> {
        require!(
            self.reading == ReadOptions::default(),
            "categories, log scales, missing values and time zones are options of tables; put the data in a Table, and call fit_table"
        );
        Ok(())
    }

    pub(super) fn workload(&self, (rows, inputs): (usize, usize)) -> Workload {
        Workload { rows, inputs, columns: self.samples.saturating_add(1) }
    }

    /// Copies the caller's inputs, called `name` in messages, in the form that the kernel takes.
    pub(super) fn read<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, name: &str) -> Result<Points> {
        Points::read(x, self.kernel.takes_counts(), name)
    }

    pub(super) fn fit_points(&self, call: &Call, x: Points, y: &ArrayRef1<f64>) -> Result<Posterior> {
        check_targets(x.len(), y)?;
        self.target_options.check(y)?;
        let schema = self.schema(x.dims());
        let job = self.job(&schema, x, y.to_vec())?;
        let model = match self.gradients.are_observed() {
            true => self.fit_with_gradients(call, job)?,
            false => run(vec![job], Sharing::Nothing, call)?.swap_remove(0),
        };
        Ok(self.posterior(model, &schema, self.target(0)))
    }

    pub(super) fn target(&self, k: usize) -> Option<&str> {
        self.described.as_ref()?.1.get(k).map(String::as_str)
    }

    /// Checks the options, and binds them to these rows.
    pub(super) fn job<'a>(&'a self, schema: &'a Schema, x: Points, y: Vec<f64>) -> Result<Job<'a>> {
        let settings = self.settings(x.len())?;
        self.groups.iter().try_for_each(|groups| check_groups(groups, x.len()))?;
        let coding = schema.coding();
        require!(
            coding.suits(x.coordinates.ncols()),
            "the {} kernel compares counts, so it takes no log scale and no category of over 1,000 levels; choose a Matérn or RBF kernel",
            self.kernel.name()
        );
        let x = coding.hold(x, "x")?;
        let data = Observations {
            noise: self.noise_variances.clone(),
            exposures: self.exposures.clone(),
            weights: self.weights.clone(),
            groups: self.groups.clone(),
            ..Observations::new(self.structure(schema, &x)?, coding, x, y)
        };
        Ok(Job {
            data,
            target_options: self.target_options,
            schema,
            target: self.target(0),
            settings,
            samples: self.samples,
            refinement: self.refinement,
            seed: self.seed,
            searches: self.kernel.is_auto() || (self.fidelity.is_some() && self.chooses_kernel()),
            is_warp_open: false,
            open: self.open()?,
            chosen: None,
            gaps: None,
            evidence: if self.refine_likelihood || self.refinement > 0 { Evidence::Refined } else { Evidence::Quick },
            checks: self.checks,
            remarks: true,
            measured: None,
            earlier: None,
            keep: false,
        })
    }

    pub(super) fn posterior(&self, model: Model, schema: &Arc<Schema>, target: Option<&str>) -> Posterior {
        let mut runtime = self.runtime.clone();
        runtime.solver = runtime.solver.auxiliary();
        let labels = Labels { target: target.map(String::from), ..Labels::default() };
        let posterior = Posterior { model: Arc::new(model), labels, runtime, is_latent: false };
        let posterior = posterior.with_class_names(schema.classes.as_ref());
        if self.described.is_some() { posterior.with_schema(schema.clone()) } else { posterior }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;

    use ndarray::Array2;

    use crate::backend::Engine;
    use crate::{Device, Error, Gp, Kernel, Solver};

    #[test]
    fn a_failed_gpu_hands_over_under_auto_and_is_an_error_when_it_was_asked_for() {
        let x = Array2::from_shape_fn((900, 2), |(i, k)| (i * (7 + 4 * k) % 101) as f64 / 10.0 + i as f64 / 1e3);
        let y = x.column(0).mapv(f64::sin) + x.column(1).mapv(f64::cos);
        let gp = Gp::new(Kernel::matern32().with_lengthscale(1.0).with_signal_variance(1.0))
            .with_noise_variance(0.01)
            .with_prior_mean(0.0)
            .with_samples(2);
        let exact = gp.clone().with_device(Device::Cpu).fit(&x, &y).unwrap().predict_mean(&x).unwrap();
        for solver in [Solver::block(), Solver::cg(), Solver::sdd()] {
            for (choice, lose) in
                [(Device::Auto, true), (Device::Auto, false), (Device::Gpu, true), (Device::Gpu, false)]
            {
                let Some((engine, sabotage)) = Engine::breakable(choice) else { return };
                let gp =
                    gp.clone().with_device(Device::Cpu).with_solver(solver.clone().with_tolerance(1e-3)).with_progress(
                        move |progress| {
                            if progress.passes > 1.5 {
                                sabotage(lose);
                            }
                            ControlFlow::Continue(())
                        },
                    );
                match gp.fit_points(&gp.runtime.call_on(|| Ok(engine)).unwrap(), gp.read(&x, "x").unwrap(), &y) {
                    Ok(posterior) if choice == Device::Auto => {
                        let report = posterior.report();
                        assert!(
                            report.device.starts_with("cpu")
                                && report.notes.iter().any(|note| note.contains("the CPU took over")),
                            "{report:?}"
                        );
                        assert!((posterior.predict_mean(&x).unwrap() - &exact).iter().all(|gap| gap.abs() < 0.01));
                    }
                    other => assert!(
                        choice == Device::Gpu && matches!(other, Err(Error::Device(_))),
                        "{solver:?} {choice:?}: {other:?}"
                    ),
                }
            }
        }
    }
}
