//! Conditioning the prior on data. The mean and all samples are columns of one solve:
//!
//! (K + λI) W = [ y, −(f₀(X) + ζ) ],   ζ ~ N(0, λI).

use std::sync::Arc;

use ndarray::{Array2, Axis, s};
use rayon::prelude::*;

use super::functions::prior_values;
use super::{Data, Functions, Hyperparameters, Prior};
use crate::error::{Result, require};
use crate::kernel::Embedding;
use crate::random::{Stream, normal};
use crate::report::{Precision, Report};
use crate::solver::{Columns, Context, Merge, Problem, System};

pub(crate) struct Conditioned {
    pub embedding: Embedding,
    /// For each of the system's rows, the first row of the data that it stands for.
    pub support: Vec<u32>,
    pub rhs: Array2<f64>,
    pub functions: Arc<Functions>,
}

impl Conditioned {
    /// Solves for the weights. `earlier` was conditioned on these rows, or on the first of them,
    /// and gives the solve its start.
    pub fn new(
        context: &Context<'_>,
        data: &Data,
        values: &Hyperparameters,
        prior: Prior,
        earlier: Option<&Self>,
    ) -> Result<(Self, Report)> {
        let embedding = match earlier {
            Some(earlier) => {
                Embedding { centre: earlier.embedding.centre.clone(), lengthscales: values.lengthscales.clone() }
            }
            None => Embedding::new(&data.x, values.lengthscales.clone()),
        };
        let scaled = embedding.apply_checked(data.x.clone())?;
        let (system, merge) =
            System::new(data.covariance, &scaled, data.noise_or(values.noise_variance), values.signal_variance);
        drop(scaled);
        context.check_memory(system.workload(prior.weights.ncols()))?;
        merge.note().into_iter().for_each(|note| context.engine.note(note));

        let targets = merge.average(&((&data.targets() - values.prior_mean) / values.signal_variance.sqrt()))?;
        require!(
            targets.iter().all(|y| y.abs() < 1e100),
            "the targets are too large for the signal variance; check the units of both"
        );
        let mut rhs = probes(context, &system, &merge.support, &prior)?;
        prior.columns.outputs_mut(&mut rhs).assign(&targets);
        let start = earlier.map(|earlier| earlier.carry_over(&merge, rhs.ncols(), values.signal_variance));
        let problem =
            Problem { columns: prior.columns, hyperparameters: values.to_vec(), ..Problem::new(&system, &rhs) };
        let (mut weights, report) = context.solve(&problem, start)?;
        if report.precision == Precision::F32 {
            // The solve's last check saw them in f32 too. Rounding them halves the model file.
            [&mut weights, &mut rhs]
                .into_iter()
                .for_each(|matrix| matrix.mapv_inplace(|value| f64::from(value as f32)));
        }
        let functions = Arc::new(Functions::new(Arc::new(system), prior, weights, report.precision));
        Ok((Self { embedding, support: merge.support, rhs, functions }, report))
    }

    /// These weights, on the rows of another system of the same data.
    fn carry_over(&self, merge: &Merge, columns: usize, signal_variance: f64) -> Array2<f64> {
        let mut start = Array2::zeros((merge.support.len(), columns));
        let shared = columns.min(self.rhs.ncols());
        for (&row, weights) in self.support.iter().zip(self.functions.weights.rows()) {
            start
                .slice_mut(s![merge.position[row as usize] as usize, ..shared])
                .scaled_add(1.0, &weights.slice(s![..shared]));
        }
        let rescale = (self.functions.system.signal_variance / signal_variance).sqrt();
        self.functions.columns().outputs_mut(&mut start).mapv_inplace(|weight| weight * rescale);
        start
    }
}

/// −(f₀(X) + ζ) in the prior's columns. A row keeps its ζ when more rows are added.
fn probes(context: &Context<'_>, system: &System, support: &[u32], prior: &Prior) -> Result<Array2<f64>> {
    let precision = context.options.precision_of_draws(system);
    let mut probes = prior_values(prior, system, context.engine, precision, system.points())?;
    let rows: Vec<_> = probes.axis_iter_mut(Axis(0)).filter(|_| prior.draws() > 0).collect();
    rows.into_par_iter().enumerate().for_each(|(i, mut row)| {
        let generator = &mut Stream::Noise.generator(prior.seed, support[i].into());
        let scale = system.noise[i].sqrt();
        row.iter_mut().skip(prior.columns.outputs).for_each(|value| *value = -(*value + scale * normal(generator)));
    });
    Ok(probes)
}

/// Further samples of a conditioned model, from a new prior. The mean is not solved again.
pub(crate) fn draw(context: &Context<'_>, model: &Conditioned, prior: Prior) -> Result<(Functions, Report)> {
    let system = model.functions.system.clone();
    context.check_memory(system.workload(prior.weights.ncols()))?;
    let mut weights = probes(context, &system, &model.support, &prior)?;
    let columns = prior.columns;
    let rhs = columns.draws_of(&weights);
    let problem = Problem { columns: Columns { outputs: 0, ..columns }, ..Problem::new(&system, &rhs) };
    let (parts, report) = context.solve(&problem, None)?;
    columns.outputs_mut(&mut weights).assign(&columns.outputs_of(&model.functions.weights));
    weights.slice_mut(s![.., columns.draw_range()]).assign(&parts);
    let precision = report.precision.wider(model.functions.precision);
    Ok((Functions::new(system, prior, weights, precision), report))
}
