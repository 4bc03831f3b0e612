//! A model in a few lines for people.

use super::posterior::Model;
use super::{Hyperparameter, Posterior};
use crate::calendar::YEAR;
use crate::columnwise::moments;
use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::kernel::{Angle, Family, Leaf, Nature, Node, Profile, Role, Setting};
use crate::likelihood::{Likelihood, Noise};
use crate::observations::Observations;
use crate::report::Stop;
use crate::text::{exact, label, printable, short};

/// The columns that a short summary names.
const MOST_COLUMNS: usize = 8;
/// The longest kernel text in a short summary, in bytes.
const MOST_KERNEL: usize = 320;
/// A season is steady if its envelope is longer than this many of its input's standard deviations.
const STEADY: f64 = 6.0;

impl Posterior {
    /// Names and values. Unless it is `whole`, it has only the columns that matter most, and those come first.
    #[doc(hidden)]
    pub fn summary(&self, whole: bool) -> Result<Vec<(String, String)>> {
        let report = self.report();
        let outcome = match report.stop {
            Stop::Converged => "converged".into(),
            _ if report.is_unchecked() => "NOT checked, since the passes were fixed,".into(),
            stop => format!("NOT converged ({stop})"),
        };
        let gap = report.estimated_gap.map_or(String::new(), |gap| format!(", about {:.2}% from exact", 100.0 * gap));
        let ranks = if report.ranks > 1 { format!(" on {} ranks", report.ranks) } else { String::new() };
        let per_row = match (self.noise_variances(), self.noise(), self.likelihood().model().is_robust()) {
            (Some(_), ..) if self.extra_noise_variance().is_some() => " (the mean of the rows' own, with the extra)",
            (Some(_), ..) => " (the mean of the rows' own)",
            (_, Noise::Varying, _) => " (its mean; it varies with the inputs)",
            _ if !self.structure().noises().is_empty() => " (the mean of the levels' own)",
            (.., true) => " (the square of its scale)",
            _ => "",
        };
        let target = self.target_name().unwrap_or("unnamed");
        let method = format!("{} in {}", report.solver, report.precision);
        let mut pairs: Vec<(String, String)> = [
            ("data", format!("{} rows, {} inputs, target {target}", self.rows(), self.inputs())),
            ("device", format!("{}{ranks}", report.device)),
            (
                "solver",
                format!("{method}: {outcome} after {:.1} passes, residual {:.1e}{gap}", report.passes, report.residual),
            ),
            ("time", format!("{:.2} s, of which learning {:.2} s", report.seconds, report.learning_seconds)),
            ("samples", self.samples().len().to_string()),
            ("kernel", kernel(self, whole)),
            ("signal variance", short(self.signal_variance())),
            ("noise variance", short(self.noise_variance()) + per_row),
            ("prior mean", short(self.prior_mean())),
        ]
        .map(|(name, value)| (name.into(), value))
        .into();
        pairs.retain(|pair| pair.0 != "noise variance" || self.likelihood().model().has_noise());
        pairs.extend(
            (self.likelihood() != Likelihood::Gaussian).then(|| ("likelihood".into(), self.likelihood().to_string())),
        );
        pairs.extend(self.of_outputs());
        pairs.extend(self.extra_noise_variance().map(|extra| ("extra noise variance".into(), short(extra))));
        pairs.extend(self.dispersion().map(|dispersion| ("dispersion".into(), short(dispersion))));
        pairs.extend(self.warped().warp.describe().map(|words| ("transform".into(), words)));
        if self.likelihood().model().is_robust() {
            let rows: Vec<String> = self.outliers().iter().map(usize::to_string).collect();
            let shown = if whole { rows.len() } else { rows.len().min(12) };
            let more = if shown < rows.len() { ", and more that `info` lists" } else { "" };
            let list = format!("{}: rows {} (counting from 0){more}", rows.len(), rows[..shown].join(", "));
            pairs.push(("outliers".into(), if rows.is_empty() { "none".into() } else { list }));
        }
        pairs.extend(self.structure().inputs.trend_text().map(|trend| ("trend".into(), trend)));
        let coefficients = self.trend_coefficients();
        for Hyperparameter { name, value, std } in
            coefficients.iter().filter(|_| whole || coefficients.len() <= MOST_COLUMNS)
        {
            let error = std.map_or(String::new(), |std| format!(" ± {}", short(std)));
            pairs.push((format!("trend {}", label(name, 32)), short(*value) + &error));
        }
        pairs.extend(self.schema()?.crs.as_ref().map(|crs| ("crs".into(), crs.to_string())));
        pairs.extend(self.sphere().map(|names| ("sphere".into(), names.join(", "))));
        pairs.extend(report.log_marginal_likelihood.map(|value| {
            let is_exact = report.log_marginal_likelihood_is_exact == Some(true);
            let text = match report.log_marginal_likelihood_error {
                _ if is_exact => format!("{value:.2}"),
                Some(error) => format!("about {value:.2} ± {error:.2}"),
                None => format!("about {}", short(value)),
            };
            ("log likelihood".into(), text)
        }));
        pairs.extend(report.validation.map(|scores| {
            let [rmse, nll, baseline_rmse, baseline_nll] =
                [scores.rmse, scores.nll, scores.baseline_rmse, scores.baseline_nll].map(short);
            let coverage = scores
                .coverage95
                .map_or(String::new(), |share| format!(", {:.0}% in their 95% intervals", 100.0 * share));
            (
                "left-out rows".into(),
                format!("RMSE {rmse}, NLL {nll}{coverage}; a constant has {baseline_rmse} and {baseline_nll}"),
            )
        }));
        pairs.extend(lengthscales(self, whole)?);
        // A period or a direction is often the very thing that a fit is for.
        let is_telling = |name: &str| name.ends_with(".period") || name.ends_with("angle");
        let with_std = |one: Hyperparameter| {
            Some((format!("std of {}", one.name), short(one.std.filter(|_| whole || is_telling(&one.name))?)))
        };
        pairs.extend(self.hyperparameters().into_iter().filter_map(with_std));
        // A short summary follows a fit, which has given its warnings already.
        let notes = report.notes.iter().filter(|note| whole || !report.alarms.contains(note));
        pairs.extend(notes.map(|note| ("note".into(), note.clone())));
        Ok(pairs.into_iter().map(|(name, value)| (printable(&name), printable(&value))).collect())
    }
}

impl Posterior {
    /// The lines on fidelities and on observed derivatives.
    fn of_outputs(&self) -> Vec<(String, String)> {
        let Model { data, values, .. } = self.model.whole();
        let Some(tasks) = data.structure.outputs() else { return Vec::new() };
        let of_rows = tasks.of_rows(&data.x.coordinates);
        let roles = || data.structure.hyperparameters.iter().zip(&values.kernel);
        let value = |role: Role| roles().find(|(of, _)| of.role == role).map(|(_, &value)| value);
        let line = |task: usize| {
            let rows = of_rows.iter().filter(|&&of_row| of_row == task).count();
            let scale = self.model.joint.as_ref().map_or(1.0, |member| member.of.units[task].scale);
            let multiple = value(Role::Multiple(task))
                .map_or(String::new(), |value| format!(", {} times the level below", short(value)));
            let noise = value(Role::Noise(task))
                .map_or(String::new(), |value| format!(", noise variance {}", short(value * scale * scale)));
            format!("{rows} rows{multiple}{noise}")
        };
        if let Some(name) = self.fidelity() {
            return (0..tasks.len())
                .map(|task| (format!("{} {}", label(name, 32), exact(tasks.values[task])), line(task)))
                .collect();
        }
        let derivatives = data.structure.inputs.outputs.iter().flat_map(|outputs| &outputs.derivatives).zip(1..);
        derivatives
            .map(|(&(k, _), task)| {
                (format!("derivative in {}", label(&data.structure.inputs.owner(k).name, 32)), line(task))
            })
            .collect()
    }
}

/// Unless it is `whole`, values are rounded, and a long kernel's are left out.
fn kernel(model: &Posterior, whole: bool) -> String {
    let kernel = model.kernel();
    if whole {
        return model.kernel_text();
    }
    let round = |setting: &mut Setting, digits: usize| {
        let rounded = setting.fixed().and_then(|value| format!("{value:.digits$e}").parse().ok());
        *setting = rounded.map_or(Setting::Free, Setting::at);
    };
    let rounded = kernel.map(|leaf| {
        leaf.lengthscales
            .iter_mut()
            .chain([&mut leaf.variance, &mut leaf.shape, &mut leaf.quality])
            .for_each(|setting| round(setting, 3));
        for value in leaf.weights.iter_mut().chain(&mut leaf.diagonal).chain(&mut leaf.multiples) {
            *value = format!("{value:.3e}").parse().unwrap_or(*value);
        }
        if let Angle::Own(angle) = &mut leaf.angle {
            round(angle, 3);
        }
        if model.structure().is_simple {
            *leaf = Leaf { angle: leaf.angle.clone(), ..Leaf::new(leaf.family) };
            return;
        }
        round(&mut leaf.period, if leaf.is_monthly { 16 } else { 7 });
    });
    let text = rounded.to_string();
    if text.len() <= MOST_KERNEL {
        text
    } else {
        label(&model.structure().node.bare().to_string(), MOST_KERNEL) + "; `info` has its values"
    }
}

/// What a search chose, as an expression and as a sentence. Its summands are single leaves, seasons, and products of space and time.
pub(crate) fn in_words(data: &Observations, values: &Hyperparameters) -> String {
    let structure = &data.structure;
    let inputs = &structure.inputs;
    let words = |summand: &Node| {
        let leaves = summand.leaves();
        let std = short(leaves.iter().map(|leaf| leaf.variance.clamp(1.0)).product::<f64>().sqrt());
        if let [envelope, periodic] = leaves[..] {
            let column = inputs.of(periodic).map_or(&inputs.columns[0], |columns| columns[0]);
            let span = |setting: &Setting| match (column.nature, setting.clamp(1.0)) {
                (Nature::Date, 1.0) => "a day".into(),
                (Nature::Date, 7.0) => "a week".into(),
                (Nature::Date, YEAR) => "a year".into(),
                (Nature::Date, days) => format!("{} days", short(days)),
                (_, value) => short(value),
            };
            if envelope.columns != periodic.columns {
                return match periodic.family {
                    Family::Periodic => {
                        format!("a cycle of {} that varies from place to place", span(&periodic.period))
                    }
                    _ => format!("variation of size {std} that lasts about {}", span(&periodic.lengthscales[0])),
                };
            }
            let [period, drift] = [&periodic.period, &envelope.lengthscales[0]].map(span);
            let spread = moments(data.x.coordinates.column(column.places.start)).1;
            let lasts = envelope.lengthscales[0].clamp(1.0) > STEADY * spread;
            let shape = if lasts { "a steady shape".into() } else { format!("a shape that lasts about {drift}") };
            return format!("a cycle of {period} in '{}' with {shape}", label(&column.name, 32));
        }
        if leaves[0].family == Family::Walk {
            return format!("a level that strays by {std} in a day");
        }
        let texture = match leaves[0].family {
            Family::Stationary(Profile::Matern12) => "rough",
            Family::Stationary(Profile::Matern32) => "fairly smooth",
            Family::Stationary(Profile::Matern52) => "smooth",
            _ => "very smooth",
        };
        format!("{texture} variation of size {std}")
    };
    let node = structure.fixed_at(&values.kernel, values.signal_variance);
    let parts = node.summands().iter().map(words).collect::<Vec<_>>().join(", plus ");
    match inputs.trend_text() {
        Some(trend) => format!("{} with a {trend} trend: about the trend, {parts}", structure.node),
        None => format!("{}: {parts}", structure.node),
    }
}

fn lengthscales(model: &Posterior, whole: bool) -> Result<Vec<(String, String)>> {
    let schema = model.schema()?;
    let values = model.lengthscales();
    let structure = model.structure();
    let turned = structure.parts[0].axes.filter(|_| structure.node.leaves()[0].angle != Angle::Own(Setting::at(0.0)));
    let line = |name: &str, owner: usize, values: &[f64]| {
        let column = &schema.columns[owner];
        let [least, most] = [f64::min, f64::max].map(|pick| short(values.iter().copied().fold(values[0], pick)));
        let unit = match column.levels() {
            Some(levels) if !whole || levels.is_coded() => format!(" (levels: {})", levels.names.len()),
            None if model.sphere().is_some_and(|names| names.contains(&&*column.name)) => " km".into(),
            None if column.is_date() => " days".into(),
            None if column.log => " (log scale)".into(),
            _ => String::new(),
        };
        let axis = turned.and_then(|axes| axes.iter().position(|&at| schema.owners()[at] == owner));
        let name = axis.map_or(name, |axis| ["along the angle", "across the angle"][axis]);
        (format!("lengthscale {name}"), if least == most { least } else { format!("{least} to {most}") } + &unit)
    };
    if whole || values.is_empty() {
        let inputs = schema.input_names().into_iter().zip(schema.owners()).zip(values);
        return Ok(inputs.map(|((name, owner), &value)| line(&name, owner, &[value])).collect());
    }
    let spreads = model.spreads();
    let places = schema.places();
    let weight = |at: usize| spreads[places[at].clone()].iter().map(|spread| spread * spread).sum::<f64>();
    let mut order: Vec<usize> = (0..places.len()).collect();
    order.sort_by(|&a, &b| weight(b).total_cmp(&weight(a)));
    // A line about one more column might as well name it.
    let count = if order.len() > MOST_COLUMNS + 1 { MOST_COLUMNS } else { order.len() };
    let shown = order.iter().take(count);
    let mut lines: Vec<_> =
        shown.map(|&at| line(&label(&schema.columns[at].name, 32), at, &values[places[at].clone()])).collect();
    if order.len() > count {
        lines.push((format!("{} more columns", order.len() - count), "they matter less, and `info` lists them".into()));
    }
    Ok(lines)
}
