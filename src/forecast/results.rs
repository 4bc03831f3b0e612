//! What a forecast gives back, and what it tells its user.

use std::collections::BTreeMap;

use ndarray::Array1;

use super::Backtest;
use super::problem::Marginals;
use crate::error::{Result, require};
use crate::note::Note;
use crate::text::short;

/// Faults of this many series are given in full.
const MOST_FAULTS: usize = 5;
/// The kinds of warning about one series, and how many of each kind are given in full.
const KINDS: usize = 4;
const MOST_DOUBTS: usize = 3;

/// The futures of a table's series, from [`Forecaster::forecast`](crate::Forecaster::forecast).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Forecast {
    /// In the order of the table. One that cannot be forecast is left out, and `failures` has it.
    pub series: Vec<SeriesForecast>,
    /// Each series that was left out, by its key, with the cause.
    pub failures: Vec<(Vec<String>, String)>,
    /// What a user must not miss, such as those failures.
    pub warnings: Vec<String>,
    /// The steps and the seasons that were found, and the sum of a backtest.
    pub notes: Vec<String>,
    /// The names of the time, the target and the series' columns, as the table has them.
    pub(crate) names: Vec<String>,
    /// Whether times are dates, and if so whether they are instants.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only pictures and files use it"))]
    pub(crate) is_zoned: Option<bool>,
}

/// The future of one series.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SeriesForecast {
    /// Its cell in each of the columns that tell series apart.
    pub key: Vec<String>,
    /// The table's row that has its last value, from 0.
    pub last_row: usize,
    /// Each future time: a number as in the table, or for a date days since 1970, on the table's own clock.
    pub times: Vec<f64>,
    /// The same, written as the table writes them.
    pub labels: Vec<String>,
    /// The mean of each future value.
    pub mean: Array1<f64>,
    /// The standard deviation of each, with its noise.
    pub observed_std: Array1<f64>,
    /// Its scores, if a backtest was asked for.
    pub backtest: Option<Backtest>,
    pub(super) marginals: Marginals,
    /// A warning of each kind that applies.
    pub(super) doubts: [Option<String>; KINDS],
    /// Its step and its seasons, in words.
    pub(super) rhythm: String,
    /// What a picture needs, for the first few series.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only pictures and files use it"))]
    pub(crate) history: Option<History>,
}

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only pictures read it"))]
pub(crate) struct History {
    /// The wall clock of each row with a value, and then of each future one.
    pub times: Vec<f64>,
    pub values: Vec<f64>,
    /// Each component's name and its share at those times, of the values or of their roots.
    pub components: Vec<(String, Array1<f64>)>,
    pub is_root: bool,
}

impl SeriesForecast {
    /// The warnings about this series. [`Forecast::warnings`] has only the first few series' of each kind.
    pub fn warnings(&self) -> Vec<&str> {
        self.doubts.iter().flatten().map(String::as_str).collect()
    }

    /// For each future time, the value that the measurement is at or under with this probability.
    pub fn quantile(&self, probability: f64) -> Result<Array1<f64>> {
        require!(
            probability > 0.0 && probability < 1.0,
            "a quantile's probability is strictly between 0 and 1, not {probability}; write 5% as 0.05"
        );
        Ok(self.marginals.quantile(probability))
    }
}

impl Forecast {
    /// The names of the time, the target and then the series' columns.
    #[doc(hidden)]
    pub fn columns(&self) -> &[String] {
        &self.names
    }

    /// Words the failures, the rhythms and any backtest of this many origins.
    pub(super) fn remark(&mut self, origins: usize) {
        let (failed, all) = (self.failures.len(), self.failures.len() + self.series.len());
        self.warnings.extend(self.failures.iter().take(MOST_FAULTS).map(|failure| failure.1.clone()));
        if failed > 0 {
            let rest = self.failures.iter().skip(MOST_FAULTS).map(|failure| failure.0.join(", "));
            let rest = Vec::from_iter(rest);
            let rest = if rest.is_empty() {
                String::new()
            } else {
                format!(": those above, and {}", crate::text::listed(&rest))
            };
            self.warnings.push(format!("{failed} of {all} series have no forecast{rest}"));
        }
        for kind in 0..KINDS {
            let doubted = Vec::from_iter(self.series.iter().filter(|series| series.doubts[kind].is_some()));
            let (named, rest) = doubted.split_at(doubted.len().min(MOST_DOUBTS));
            self.warnings.extend(named.iter().filter_map(|series| series.doubts[kind].clone()));
            let keys = Vec::from_iter(rest.iter().map(|series| series.key.join(", ")));
            self.warnings.extend(
                (!keys.is_empty())
                    .then(|| format!("the like holds for {} more: {}", keys.len(), crate::text::listed(&keys))),
            );
        }
        let mut rhythms = BTreeMap::new();
        self.series.iter().for_each(|series| *rhythms.entry(&series.rhythm).or_insert(0) += 1);
        let mut rhythms = Vec::from_iter(rhythms);
        rhythms.sort_by_key(|rhythm| -rhythm.1);
        for (rhythm, count) in rhythms.into_iter().take(MOST_FAULTS) {
            let who = if all == 1 {
                "the series has".into()
            } else {
                format!("{count} of the series {}", if count == 1 { "has" } else { "have" })
            };
            self.notes.push(format!("{who} {rhythm}"));
        }

        let tested = Vec::from_iter(self.series.iter().filter_map(|series| series.backtest.as_ref()));
        let short_of = tested.iter().filter(|scores| scores.origins < origins).count();
        if short_of > 0 {
            self.warnings.push(format!(
                "{short_of} of {} series are too short for {origins} origins, one horizon apart, and have fewer; lower {} or the horizon",
                tested.len(),
                Note::Name("backtest")
            ));
        }
        let scored = Vec::from_iter(tested.into_iter().filter(|scores| scores.mase.is_finite()));
        if !scored.is_empty() {
            let mean =
                |of: fn(&Backtest) -> f64| scored.iter().map(|scores| of(scores)).sum::<f64>() / scored.len() as f64;
            let [mase, naive] = [mean(|scores| scores.mase), mean(|scores| scores.naive_mase)];
            let text = format!(
                "in the backtest the MASE is {}, against {} for the seasonal naive forecast, and the 95% intervals hold {:.0}% of the values",
                short(mase),
                short(naive),
                100.0 * mean(|scores| scores.coverage)
            );
            if mase > naive {
                self.warnings.push(text + "; the naive forecast did better")
            } else {
                self.notes.push(text)
            }
        }
    }
}
