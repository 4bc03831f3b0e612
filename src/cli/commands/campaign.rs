//! `dualgp next` and `dualgp best`.

use std::path::{Path, PathBuf};

use ndarray::Array2;
use serde_json::{Value, json};

use crate::campaign::{ROUND, text_of};
use crate::cli::append::{Appendix, bytes_of, decode};
use crate::cli::campaign::{SpaceSource, open, read, tell_earlier_file};
use crate::cli::input::{ReadArgs, Type, Written};
use crate::cli::options::DeviceArgs;
use crate::cli::output::Output;
use crate::cli::results::Results;
use crate::cli::{console, json, plot};
use crate::error::refuse;
use crate::table::Table;
use crate::text::{label, listed, short};
use crate::{Campaign, Experiment, Result, Standing};

/// The most inputs that a note names as important.
const MOST_NAMED: usize = 6;

#[derive(clap::Args)]
struct Common {
    /// A TOML file with the inputs, constraints and outcomes
    space: PathBuf,
    /// The experiments so far. An empty outcome is pending, and "failed" is a run that gave no result
    results: PathBuf,
    /// The results of a related campaign, with the same columns. They count as far as this one's agree
    #[arg(long, value_name = "FILE")]
    earlier: Option<PathBuf>,
    /// Write here, and not to standard output: Parquet or a workbook if the name ends in .parquet or .xlsx, and otherwise CSV
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write JSON
    #[arg(long)]
    json: bool,
    /// Draw the progress, and with several goals the front, to a .svg or .png file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    on: DeviceArgs,
    #[command(flatten)]
    read: ReadArgs,
}

#[derive(clap::Args)]
pub struct Next {
    /// The number of experiments to choose
    #[arg(long, value_name = "Q", default_value_t = 1)]
    batch: usize,
    /// Add them to the results, which are text or an .xlsx workbook, as pending rows. The file is made if it does not exist
    #[arg(long)]
    append: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Best {
    #[command(flatten)]
    common: Common,
}

type Read = Option<(Table<'static>, Option<Written>)>;

impl Common {
    /// Checks the arguments, and that the output and the plot can be written, and opens the output.
    fn output(&self) -> Result<Output> {
        let inputs = Vec::from_iter([&*self.space, &*self.results].into_iter().chain(self.earlier.as_deref()));
        if let Some(path) = &self.plot {
            plot::is_png(path)?;
            Output::probe(path, &inputs)?;
        }
        if self.output.as_ref() == Some(&self.results) {
            refuse!("the output is the results table; to add the suggestions to that, use --append");
        }
        if self.read.drop_missing || self.read.unseen.is_some() {
            refuse!(
                "a campaign takes neither --drop-missing nor --unseen: an empty outcome is pending, and any level is learned from"
            );
        }
        Output::for_table(self.output.as_deref(), &inputs)
    }

    /// Opens the campaign and, unless the results file `is_blank`, tells it that table and returns it too.
    fn open(&self, is_blank: bool) -> Result<(Campaign, Read)> {
        let campaign =
            open(&SpaceSource::File(&self.space), None)?.with_seed(self.on.seed).with_device(self.on.device()?);
        let mut campaign = campaign.with_progress(console::progress);
        let warn = |campaign: &Campaign| campaign.warnings().iter().for_each(|warning| console::warn(warning));
        let table = (!is_blank).then(|| read(&campaign, &self.results, &self.read)).transpose()?;
        table.iter().try_for_each(|table| campaign.tell_titled(&table.0))?;
        warn(&campaign);
        if let Some(path) = &self.earlier {
            tell_earlier_file(&mut campaign, path)?;
            warn(&campaign);
        }
        Ok((campaign, table))
    }

    fn draw(&self, campaign: &Campaign) -> Result<()> {
        let Some(path) = &self.plot else { return Ok(()) };
        let svg = plot::campaign(campaign)?;
        let mut output = Output::open(Some(path), &[])?;
        output.write(&if plot::is_png(path)? { plot::png(&svg)? } else { svg.into_bytes() })?;
        output.finish()
    }
}

/// Writes experiments as a table: their own columns, and then each outcome's predicted mean and interval.
fn write_table(output: Output, campaign: &Campaign, rows: &[Experiment]) -> Result<()> {
    let columns = |name: &String| ["", "_low", "_high"].map(|end| format!("predicted_{name}{end}"));
    let predicted: Vec<String> = campaign.outcome_names().iter().flat_map(columns).collect();
    let mut headings: Vec<(String, Type)> = Vec::new();
    for (name, _) in rows.iter().flat_map(|row| &row.cells).filter(|cell| !predicted.contains(&cell.0)) {
        if headings.iter().all(|heading| heading.0 != *name) {
            let is_numeric =
                rows.iter().filter_map(|row| row.cell(name)).all(|value| value.is_number() || value.is_null());
            headings.push((name.clone(), if is_numeric { Type::Number } else { Type::Text }));
        }
    }
    let cells = |row: &Experiment| headings.iter().map(|heading| row.text(&heading.0).unwrap_or_default()).collect();
    let cells: Vec<Vec<String>> = rows.iter().map(cells).collect();
    let numbers = Array2::from_shape_fn((rows.len(), predicted.len()), |(row, k)| {
        let found = rows[row].predicted(&campaign.outcomes()[k / 3].name);
        found.map_or(f64::NAN, |predicted| {
            rounded([predicted.mean, predicted.low, predicted.high][k % 3], predicted.high - predicted.low)
        })
    });
    let mut results = Results::new(output, headings, &predicted)?;
    results.write(&cells, &numbers)?;
    results.finish()
}

/// Rounds a prediction at the third significant digit of its interval's width.
fn rounded(value: f64, width: f64) -> f64 {
    let places = (2.0 - width.log10().floor()).clamp(0.0, 300.0) as usize;
    format!("{value:.places$}").parse().unwrap_or(value)
}

fn write_json(mut output: Output, value: &Value) -> Result<()> {
    output.write(format!("{value:#}\n").as_bytes())?;
    output.finish()
}

/// A one-line summary of the rows so far.
fn summary(campaign: &Campaign) -> String {
    let [measured, failed, pending] = campaign.counts();
    let best = campaign.best_observed();
    let goals: Vec<&String> = campaign
        .outcomes()
        .iter()
        .filter(|outcome| outcome.aim().is_objective())
        .map(|outcome| &outcome.name)
        .collect();
    let has_limits = campaign.outcomes().iter().any(|outcome| outcome.limits().is_some());
    let standing = match (best.first(), &goals[..]) {
        (None, _) if measured == 0 || (goals.is_empty() && !has_limits) => String::new(),
        (None, _) if has_limits => ". None of the space is known to be within the limits yet".into(),
        (None, _) => ". None of the space has its goal measured yet".into(),
        (Some(_), []) => format!(". Within the limits: {}", best.len()),
        (Some(best), [goal]) => {
            let inputs = campaign.inputs().filter_map(|(name, _)| {
                Some(format!("{name} = {}", label(&text_of(best.cell(name).filter(|cell| !cell.is_null())?), 24)))
            });
            let value = short(best.number(goal).unwrap_or(f64::NAN));
            let open = campaign
                .outcomes()
                .iter()
                .filter(|outcome| outcome.limits().is_some() && best.number(&outcome.name).is_none());
            let open = String::from_iter(open.map(|outcome| format!("; its {} is not measured yet", outcome.name)));
            format!(". The best {goal} is {value}, at {}{open}", label(&inputs.collect::<Vec<_>>().join(", "), 200))
        }
        _ => format!(". The Pareto front has {}", best.len()),
    };
    let partly = Some(campaign.partly_measured())
        .filter(|&count| count > 0)
        .map_or(String::new(), |count| format!(" ({count} in part)"));
    format!("{measured} measured{partly}, {failed} failed, {pending} pending{standing}")
}

/// What an outcome's model says, in a sentence or two.
fn in_words(standing: &Standing) -> String {
    let Standing { outcome, importances, error, .. } = standing;
    let percent = |share: f64| format!("{:.*}%", usize::from(share < 0.095), 100.0 * share);
    let leading = importances.iter().take(MOST_NAMED).filter(|input| input.1 >= 0.005 && importances.len() > 1);
    let leading = Vec::from_iter(leading.map(|(name, share)| format!("{} {:.0}%", label(name, 32), 100.0 * share)));
    let gain = standing.expected_gain.zip(standing.most_gain);
    let parts = [
        gain.map(|(expected, most)| {
            format!(
                "more experiments are expected to gain {}, with a 5% chance of gaining over {}",
                rough(expected),
                rough(most)
            )
        }),
        standing
            .misclassified
            .map(|share| format!("about {} of the space is put on the wrong side of the boundary", percent(share))),
        standing.within_limits.map(|share| format!("about {} of the space is within its limits", percent(share))),
        gain.is_none().then(|| format!("the model's typical error is {}", rough(*error))),
        (!leading.is_empty()).then(|| format!("by the results so far, what matters is {}", leading.join(", "))),
    ];
    format!("{}: {}", label(outcome, 40), Vec::from_iter(parts.into_iter().flatten()).join("; "))
}

/// Two significant digits.
fn rough(value: f64) -> String {
    short(format!("{value:.1e}").parse().unwrap_or(value))
}

impl Next {
    pub fn run(&self) -> Result<()> {
        let common = &self.common;
        let output = common.output()?;
        let path = &*common.results;
        let is_stream = path == Path::new("-") || (path.exists() && !path.is_file());
        if self.append && is_stream {
            refuse!("--append needs a file, and {} is none; give the table's path", path.display());
        }
        let bytes = if is_stream { Vec::new() } else { bytes_of(path)? };
        let is_blank = !is_stream && decode(&bytes, path).is_ok_and(|text| text.trim().is_empty());
        let (mut campaign, table) = common.open(is_blank)?;
        let headings = [vec![ROUND.into()], campaign.headings()].concat();
        let appendix = self.append.then(|| Appendix::new(path, bytes, &common.read, table, headings)).transpose()?;
        let standing = if is_blank {
            let inputs = Vec::from_iter(campaign.inputs().map(|input| input.0.to_owned()));
            format!("{} has no rows yet, so this starts a campaign with the inputs {}", path.display(), listed(&inputs))
        } else {
            summary(&campaign)
        };
        let round = campaign.next_round();
        let batch = campaign.ask(self.batch)?;
        console::note(&standing);
        if batch[0].predicted.is_empty() {
            let how = if campaign.has_earlier() {
                "are half the best by the earlier results, and half fill the space"
            } else {
                "fill the space evenly"
            };
            console::note(&format!(
                "these experiments {how}. Predictions come once there are enough results that differ"
            ));
        }
        common.draw(&campaign)?;
        if let Some(appendix) = appendix {
            appendix.write(&batch, round)?;
            console::note(&format!("added round {round} to {}", path.display()));
        }
        if common.json {
            return write_json(output, &json!({ "next": json::experiments(&batch) }));
        }
        write_table(output, &campaign, &batch)
    }
}

impl Best {
    pub fn run(&self) -> Result<()> {
        let common = &self.common;
        let output = common.output()?;
        let campaign = common.open(false)?.0;
        if campaign.counts()[0] == 0 {
            refuse!("{} has no row with a result yet; fill some in", common.results.display());
        }
        let ([observed, predicted], standing) = campaign.overview()?;
        console::note(&summary(&campaign));
        standing.iter().for_each(|standing| console::note(&in_words(standing)));
        common.draw(&campaign)?;
        if common.json {
            let [observed, predicted] = [observed, predicted].map(|rows| json::experiments(&rows));
            return write_json(output, &json!({ "observed": observed, "predicted": predicted, "standing": standing }));
        }
        let taken = |name: &String| observed.iter().chain(&predicted).any(|experiment| experiment.cell(name).is_some());
        let heading =
            (0..).map(|marks| format!("best{}", "_".repeat(marks))).find(|name| !taken(name)).expect("endless");
        let mut rows = Vec::new();
        for (kind, all) in [("observed", observed), ("predicted", predicted)] {
            for mut row in all {
                row.cells.insert(0, (heading.clone(), kind.into()));
                rows.push(row);
            }
        }
        write_table(output, &campaign, &rows)
    }
}
