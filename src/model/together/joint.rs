//! One Gaussian process on the standardised rows of several outputs, with a last input that numbers them.

use std::sync::{Arc, OnceLock};

use ndarray::{Array2, Array4, ArrayRef2, Axis, s};

use super::{Latest, Member, Unit};
use crate::condition::leave_one_out;
use crate::error::{Result, invalid, require};
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{Input, Inputs, Nature, Node, Outputs, Role, Setting, Structure, Tasks, Trend};
use crate::likelihood::{Normal, TargetOptions};
use crate::model::check::Circumstances;
use crate::model::job::Job;
use crate::model::pipeline::{checked, run, with_last_notes};
use crate::model::posterior::Model;
use crate::model::runtime::Call;
use crate::model::shared::Sharing;
use crate::model::{Posterior, Update};
use crate::names::find;
use crate::observations::Observations;
use crate::points::{Coding, first_occurrences};
use crate::solver::Context;

/// A target that is missing at under this share of the sites is taken as wanted at new sites alone.
const FEW_GAPS: f64 = 0.05;

pub(crate) struct Joint {
    pub whole: Arc<Model>,
    pub units: Vec<Unit>,
    /// Each row's target and any known noise variance, as they were measured.
    pub(super) y: Vec<f64>,
    pub(super) noise: Option<Vec<f64>>,
    /// The trend that was asked for. The whole has a constant one in any case, for each target's mean.
    pub(super) trend: Option<Trend>,
    pub latest: Latest,
    /// The rows at each distinct input, and each row's place among those.
    sites: OnceLock<(Vec<Vec<u32>>, Vec<u32>)>,
}

/// One measurement: its row of the inputs, its output and its value.
pub(super) type Cell = (usize, usize, f64);

/// What a joint fit is made from.
pub(super) struct Plan {
    pub cells: Vec<Cell>,
    pub units: Vec<Unit>,
    pub outputs: Outputs,
    /// The kernel, given the name of the column of outputs.
    pub node: fn(&Node, &str) -> Node,
    pub has_means: bool,
}

impl Joint {
    pub(super) fn new(
        whole: Arc<Model>,
        units: Vec<Unit>,
        y: Vec<f64>,
        noise: Option<Vec<f64>>,
        trend: Option<Trend>,
    ) -> Arc<Self> {
        Arc::new(Self { whole, units, y, noise, trend, latest: Latest::default(), sites: OnceLock::new() })
    }

    /// Fits the cells of a plan. `job` has all the rows that they refer to.
    pub(super) fn fit(call: &Call, job: &Job<'_>, plan: Plan) -> Result<Arc<Self>> {
        let Plan { mut cells, units, outputs, node, has_means } = plan;
        let base = &job.data.structure;
        require!(
            !base.holds_counts(),
            "several outputs need the fingerprint's columns to be named in the kernel, as in minmax(FIRST..LAST)"
        );
        require!(
            !base.node.has_warp() && job.refinement == 0,
            "correlated targets and gradients take no warp, no tabular kernel and no refinement; omit it"
        );
        cells.retain(|cell| job.data.weight(cell.0) > 0.0);
        let mut inputs = base.inputs.clone();
        let names = Vec::from_iter(inputs.columns.iter().map(|column| column.name.clone()));
        let name = (0..).map(|count| format!("target{}", "_".repeat(count))).find(|name| find(&names, name).is_err());
        let (name, places) = (name.expect("an endless list"), inputs.len()..inputs.len() + 1);
        let node = node(&base.node, &name);
        inputs
            .tasks
            .insert(0, Tasks { places: places.clone(), values: (0..units.len()).map(|task| task as f64).collect() });
        inputs.columns.push(Input { name, places, nature: Nature::Code });
        inputs.sizes.push(1.0);
        (inputs.outputs, inputs.trend) = (Some(outputs), inputs.trend.or(has_means.then_some(Trend::Constant)));

        let rows = job.data.select(&Vec::from_iter(cells.iter().map(|cell| cell.0 as u32)));
        let noise = rows.noise.clone();
        let data = Observations {
            structure: Structure::new(node, inputs)?.into(),
            coding: Coding { levels: rows.coding.levels + 1, ..rows.coding },
            x: rows.x.with_last(|row| cells[row].1 as f64),
            y: cells.iter().map(|&(_, output, y)| units[output].standardised(y)).collect(),
            noise: noise.as_deref().map(|all| standardised_noise(all, &cells, &units)),
            ..rows
        };
        let known_noise = data.noise.as_ref().and_then(|all| ndarray::aview1(all).mean());
        let settings = Settings {
            noise_variance: known_noise.map_or(Setting::Free, Setting::at),
            prior_mean: if has_means { Setting::Free } else { Setting::at(0.0) },
            ..job.settings.clone()
        };
        let whole = Job {
            data,
            settings,
            target_options: TargetOptions::default(),
            open: None,
            checks: false,
            remarks: false,
            ..job.clone()
        };
        let whole = run(vec![whole], Sharing::Nothing, call)?.swap_remove(0);
        Ok(Self::new(whole.into(), units, cells.iter().map(|cell| cell.2).collect(), noise, base.inputs.trend))
    }

    /// This model with further cells, whose rows are those of `x`. `beside` is one of its targets.
    pub(super) fn update(
        &self,
        beside: &Posterior,
        x: &ArrayRef2<f64>,
        mut cells: Vec<Cell>,
        options: &Update,
    ) -> Result<Vec<Model>> {
        cells.retain(|cell| options.weights.as_ref().is_none_or(|weights| weights[cell.0] > 0.0));
        require!(!cells.is_empty(), "there are no rows to add; give at least one with a target");
        let rows = Vec::from_iter(cells.iter().map(|cell| cell.0));
        let entry = |(at, k): (usize, usize)| if k < x.ncols() { x[(rows[at], k)] } else { cells[at].1 as f64 };
        let inputs = Array2::from_shape_fn((cells.len(), x.ncols() + 1), entry);
        let y = cells.iter().map(|&(_, output, y)| self.units[output].standardised(y)).collect::<ndarray::Array1<_>>();
        let mut options = Update { gradients: Default::default(), ..options.on(&rows) };
        let noise =
            self.noise.as_ref().zip(options.noise_variances.as_ref()).map(|(old, new)| [&old[..], new].concat());
        options.noise_variances = options.noise_variances.map(|all| standardised_noise(&all, &cells, &self.units));
        let whole = beside.beside(&self.whole).update_quietly(&inputs, &y, &options)?.model;
        let y = self.y.iter().copied().chain(cells.iter().map(|cell| cell.2)).collect();
        let models = Self::new(whole, self.units.clone(), y, noise, self.trend).models()?;
        check_all(&beside.runtime.call(beside.workload())?, models, &[], false)
    }

    /// Derivatives are no targets.
    pub fn targets(&self) -> usize {
        if self.whole.data.structure.has_derivatives() { 1 } else { self.units.len() }
    }

    /// Each row's output.
    fn outputs(&self) -> impl Iterator<Item = usize> {
        let x = &self.whole.data.x.coordinates;
        x.column(x.ncols() - 1).into_iter().map(|&output| output as usize)
    }

    /// One target's kernel in its own unit, with every value fixed, and its inputs. `None` if a file describes no such thing.
    fn marginal_kernel(&self, target: usize) -> Option<(Node, Inputs)> {
        let (structure, values) = (&self.whole.data.structure, &self.whole.values);
        let mut leaves = 0;
        let marginal = |summand: &Node| {
            leaves += summand.leaves().len();
            let square = self.units[target].scale.powi(2);
            if structure.has_derivatives() {
                return Some(summand.clone().with_variances_times(square));
            }
            let (Node::Product(parts), tasks) = (summand, &structure.parts[leaves - 1]) else { return None };
            let vectors = tasks.vectors.as_ref().filter(|vectors| Some(&vectors.tasks) == structure.outputs())?;
            let variance = values.kernel[tasks.all.end - 1] * vectors.matrix(&values.kernel).row(target).pow2().sum();
            Some(parts[..parts.len() - 1].iter().cloned().reduce(Node::times)?.with_variances_times(square * variance))
        };
        let all = structure.fixed_at(&values.kernel, values.signal_variance);
        let node = all.summands().iter().map(marginal).collect::<Option<Vec<_>>>()?.into_iter().reduce(Node::plus)?;
        let mut inputs = Inputs { outputs: None, trend: self.trend, ..structure.inputs.clone() };
        inputs.tasks.remove(0);
        inputs.sizes.pop();
        inputs.columns.pop().map(|_| (node, inputs))
    }

    /// Each target's model.
    pub(super) fn models(self: &Arc<Self>) -> Result<Vec<Model>> {
        (0..self.targets()).map(|target| self.model(target)).collect()
    }

    pub(super) fn model(self: &Arc<Self>, target: usize) -> Result<Model> {
        let (whole, unit) = (&*self.whole, self.units[target]);
        let rows = Vec::from_iter((0..).zip(self.outputs()).filter(|pair| pair.1 == target).map(|pair| pair.0));
        let malformed = || invalid!("a target of this model has no rows, or no kernel of its own");
        let (node, inputs) = self.marginal_kernel(target).filter(|_| !rows.is_empty()).ok_or_else(malformed)?;
        let pick = |all: &Vec<f64>| Vec::from_iter(rows.iter().map(|&row| all[row as usize]));
        let own = whole.data.x.select(&rows);
        let mut data = Observations {
            noise: self.noise.as_ref().map(pick),
            weights: whole.measured.as_ref().and_then(|measured| measured.weights.as_ref()).map(pick),
            groups: whole.data.groups.as_ref().map(pick),
            ..Observations::new(
                Structure::new(node.bare(), inputs.clone())?.into(),
                Coding { levels: whole.data.coding.levels - 1, ..whole.data.coding.clone() },
                own.columns(&Vec::from_iter(0..inputs.len())),
                pick(&self.y),
            )
        };

        let known =
            data.noise.iter().flatten().zip(&data.y).map(|(&noise, &y)| unit.warp.noise(noise, y) / rows.len() as f64);
        let learned =
            whole.values.kernel[whole.data.structure.noises()].get(target).map(|noise| noise * unit.scale.powi(2));
        let level = whole.conditioned.functions.trend.as_ref().and_then(|(trend, coefficients)| {
            trend.basis.times(&whole.conditioned.embedding.apply(own), &coefficients.slice(s![.., ..1])).mean()
        });
        let mean = unit.origin + unit.scale * (whole.values.prior_mean + whole.signal_std() * level.unwrap_or(0.0));
        let given = Settings {
            noise_variance: Setting::at(learned.unwrap_or_else(|| known.sum())),
            prior_mean: Setting::at(mean),
            ..whole.settings.clone()
        };
        let values = given.fixed(&Structure::new(node, inputs)?).ok_or_else(malformed)?;
        let values = Hyperparameters { stds: self.shared_stds(&data.structure), ..values };
        let measured = unit.take_in(&mut data, values.noise_variance);

        let mut report = whole.report.clone();
        let jacobian: f64 = self.outputs().zip(&self.y).map(|(output, &y)| self.units[output].log_jacobian(y)).sum();
        report.log_marginal_likelihood =
            report.log_marginal_likelihood.map(|value| value + jacobian).filter(|value| value.is_finite());
        let settings = Settings { noise_variance: Setting::Free, prior_mean: Setting::Free, ..given };
        let model = Model::new(data, settings, values, whole.conditioned.of_output(target), report);
        Ok(Model { measured, seed: whole.seed, joint: Some(Member { of: self.clone(), target, rows }), ..model })
    }

    /// The stds of a target's hyperparameters. Only those that all targets share have one.
    fn shared_stds(&self, structure: &Structure) -> Vec<Option<f64>> {
        let is_shared =
            |role: Role| !matches!(role, Role::Variance | Role::Weight(..) | Role::Diagonal(_) | Role::Noise(_));
        let all = self.whole.data.structure.hyperparameters.iter().zip(&self.whole.values.stds);
        let mut stds = all.filter(|(of, _)| is_shared(of.role)).map(|(_, std)| *std);
        structure
            .hyperparameters
            .iter()
            .map(|of| if is_shared(of.role) { stds.next().flatten() } else { None })
            .collect()
    }

    /// The covariance of the targets' latent functions at these rows of a target's inputs: queries × targets, twice.
    pub(crate) fn covariance(&self, beside: &Posterior, x: &ArrayRef2<f64>) -> Result<Array4<f64>> {
        let (count, width) = (self.targets(), x.ncols());
        let entry = |(at, k): (usize, usize)| if k < width { x[(at / count, k)] } else { (at % count) as f64 };
        let all = beside
            .beside(&self.whole)
            .predict_covariance(&Array2::from_shape_fn((x.nrows() * count, width + 1), entry))?;
        let entry = |(i, a, j, b): (usize, usize, usize, usize)| {
            all[(i * count + a, j * count + b)] * self.units[a].scale * self.units[b].scale
        };
        Ok(Array4::from_shape_fn((x.nrows(), count, x.nrows(), count), entry))
    }

    fn sites(&self) -> &(Vec<Vec<u32>>, Vec<u32>) {
        let x = &self.whole.data.x;
        // No lock is held while they are found, because a waiting thread could be one of its workers.
        self.sites.get().unwrap_or_else(|| {
            let (mut sites, mut places) = (Vec::<Vec<u32>>::new(), Vec::<u32>::new());
            for (row, first) in (0..).zip(first_occurrences(&x.columns(&Vec::from_iter(0..x.dims() - 1)))) {
                places.push(if first == row { sites.len() as u32 } else { places[first as usize] });
                sites.extend((first == row).then(Vec::new));
                sites[places[row as usize] as usize].push(row);
            }
            self.sites.get_or_init(|| (sites, places))
        })
    }
}

fn standardised_noise(noise: &[f64], cells: &[Cell], units: &[Unit]) -> Vec<f64> {
    let of =
        |(&noise, &(_, output, y)): (&f64, &Cell)| units[output].warp.noise(noise, y) / units[output].scale.powi(2);
    noise.iter().zip(cells).map(of).collect()
}

/// Has each target check itself. Messages have its name, if there are several.
pub(super) fn check_all(call: &Call, models: Vec<Model>, names: &[String], is_auto: bool) -> Result<Vec<Model>> {
    let is_alone = models.len() == 1;
    let check = |(at, model): (usize, Model)| {
        let name = (!is_alone).then(|| names.get(at).map_or("a target", String::as_str));
        checked(
            &call.context(model.seed),
            model,
            &[],
            Circumstances { has_learned: true, is_auto, is_shared: false },
            name,
        )
    };
    models.into_iter().enumerate().map(check).collect::<Result<_>>().map(with_last_notes)
}

impl Member<Joint> {
    /// For each output, whether it stays when a row of this target is left out.
    ///
    /// A left-out row should look like one that a user will ask about. If the target has gaps, those are the gaps, so the
    /// outputs that they usually have stay. Otherwise it is a new site, where nothing has been measured.
    pub fn helpers(&self) -> Vec<bool> {
        let (outputs, sites) = (Vec::from_iter(self.of.outputs()), &self.of.sites().0);
        let has = |site: &Vec<u32>, output: usize| site.iter().any(|&row| outputs[row as usize] == output);
        let gaps = Vec::from_iter(sites.iter().filter(|site| !has(site, self.target)));
        let has_gaps = gaps.len() as f64 >= FEW_GAPS * sites.len() as f64;
        let is_usual =
            |output: usize| has_gaps && 2 * gaps.iter().filter(|site| has(site, output)).count() >= gaps.len();
        (0..self.of.units.len()).map(is_usual).collect()
    }

    /// For each of these rows of the target, the whole's rows that are left out with it. Its own comes first.
    fn companions(&self, rows: impl Iterator<Item = usize>) -> Vec<Vec<u32>> {
        let (helpers, outputs, (sites, places)) = (self.helpers(), Vec::from_iter(self.of.outputs()), self.of.sites());
        let of = |own: u32| {
            let goes = |&row: &u32| row != own && !helpers[outputs[row as usize]];
            std::iter::once(own).chain(sites[places[own as usize] as usize].iter().copied().filter(goes)).collect()
        };
        rows.map(|row| of(self.rows[row])).collect()
    }

    /// A distribution on the whole's scale, on the target's.
    fn in_unit(&self, at: Normal) -> Normal {
        let Unit { origin, scale, .. } = self.of.units[self.target];
        Normal { mean: origin + scale * at.mean, variance: scale * scale * at.variance }
    }

    /// The distribution of f at some of the target's rows, each without its site.
    pub fn left_out(&self, context: &Context<'_>, rows: &[u32]) -> Result<Vec<Normal>> {
        let Model { data, values, conditioned, .. } = &*self.of.whole;
        let position = conditioned.position(data);
        let merged = |rows: Vec<u32>| {
            let mut merged = Vec::new();
            for at in rows.into_iter().map(|row| position[row as usize]) {
                merged.extend((!merged.contains(&at)).then_some(at));
            }
            merged
        };
        let groups = Vec::from_iter(self.companions(rows.iter().map(|&row| row as usize)).into_iter().map(merged));
        let unscaled = |at: Normal| Normal {
            mean: values.prior_mean + values.signal_variance.sqrt() * at.mean,
            variance: values.signal_variance * at.variance,
        };
        Ok(leave_one_out::of_groups(context, conditioned, &groups)?
            .into_iter()
            .map(|at| self.in_unit(unscaled(at)))
            .collect())
    }

    /// The distribution of f at some of the target's rows without all of their sites, and the error of its std.
    pub fn without(&self, beside: &Posterior, held: &[usize]) -> Result<(Vec<Normal>, f64)> {
        let whole = beside.beside(&self.of.whole);
        let mut stays = vec![true; whole.rows()];
        self.companions(held.iter().copied()).into_iter().flatten().for_each(|row| stays[row as usize] = false);
        let kept = Vec::from_iter((0..stays.len()).filter(|&row| stays[row]));
        let (found, error) =
            whole.predict_from(&kept, &Vec::from_iter(held.iter().map(|&row| self.rows[row] as usize)))?;
        Ok((found.into_iter().map(|at| self.in_unit(at)).collect(), error))
    }

    /// The rows that add up the whole's trend coefficients to this target's, and the numbers of its monomials.
    pub fn own_monomials(&self, monomials: &[[usize; 2]]) -> (Vec<usize>, Array2<f64>) {
        let structure = &self.of.whole.data.structure;
        let slopes = structure.trended.len() - structure.indicators;
        let own = Vec::from_iter((0..monomials.len()).filter(|&at| monomials[at][1] <= slopes));
        let mut sums = Array2::eye(monomials.len()).select(Axis(0), &own);
        for (mut row, &at) in sums.rows_mut().into_iter().zip(&own).filter(|_| self.target > 0) {
            let with_indicator = [monomials[at][1], slopes + self.target];
            monomials.iter().position(|monomial| *monomial == with_indicator).into_iter().for_each(|at| row[at] = 1.0);
        }
        (own, sums)
    }
}
