//! `dualgp validate`.

use std::path::PathBuf;

use ndarray::{Array2, Axis, stack};

use crate::cli::console;
use crate::cli::options::{ModelArgs, for_each_target};
use crate::cli::output::Output;
use crate::cli::report::print_scores;
use crate::cli::results::Results;
use crate::error::refuse;
use crate::model::classes::probabilities;
use crate::solver::Options as SolverOptions;
use crate::{Result, Scores};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Predict this many random folds, each from the others. By default each row is left out alone
    #[arg(long, value_name = "K")]
    folds: Option<usize>,
    /// Leave out whole stations, tracks or years: an input, or the column that fit --group kept. With --folds, the groups are dealt into that many
    #[arg(long, value_name = "COLUMN")]
    group: Option<String>,
    /// Print the scores as JSON
    #[arg(long)]
    json: bool,
    /// Write each training row's mean and observed_std here, as CSV or Parquet
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    solver: SolverOptions,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let output =
            self.output.as_deref().map(|path| Output::for_table(Some(path), &[&self.model.path])).transpose()?;
        let models = self.model.load_with(&self.solver)?;
        let first = &models.targets()[0];
        if output.is_some() && models.targets().iter().skip(1).any(|model| model.x() != first.x()) {
            refuse!("some targets are missing in some rows, so their rows do not make one table; omit -o");
        }
        if self.group.is_none() && first.schema()?.columns.iter().any(|column| column.is_date()) && first.inputs() == 1
        {
            console::note(
                "these scores are of rows between known ones, and a forecast does far worse; for its scores, run `dualgp forecast --backtest 4`",
            );
        }
        first.gaps_note().filter(|_| self.group.is_none()).iter().for_each(|note| console::note(note));
        let mut table = Array2::zeros((first.rows(), 0));
        let (mut all, mut means) = (Vec::new(), Vec::new());
        for model in models.targets() {
            let seed = self.model.on.seed;
            let found = match (&self.group, self.folds) {
                (Some(column), folds) => model.validate_groups(&model.groups(column)?, folds, seed),
                (None, Some(folds)) => model.validate_folds(folds, seed),
                (None, None) => model.validate(),
            }?;
            found.note.iter().chain(&model.outputs_note()).for_each(|note| console::note(note));
            found.warning().iter().for_each(|warning| console::warn(warning));
            if output.is_some() {
                table.append(Axis(1), stack![Axis(1), found.mean, found.observed_std].view()).expect("the same rows");
            }
            all.push(model.scores_of(&found)?);
            means.push(found.mean);
        }
        let mut names = for_each_target(&models, |_| Ok(vec!["mean".into(), "observed_std".into()]))?;
        if let Some(classes) = models.several_classes() {
            let truth = stack(Axis(1), &Vec::from_iter(models.targets().iter().map(|model| model.y())));
            table = probabilities(&means);
            all = vec![Scores::of_classes(&table, &truth.expect("the same rows"))];
            names = classes.names.names.iter().map(|class| format!("p_{class}")).collect();
        }
        if let Some(output) = output {
            let mut results = Results::new(output, Vec::new(), &names)?;
            results.write(&vec![Vec::new(); first.rows()], &table)?;
            results.finish()?;
        }
        print_scores(&models, all, self.json)
    }
}
