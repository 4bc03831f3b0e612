//! Signs that a series is not what its user takes it for. Each is a warning, which follows the series' name.

use ndarray::{Array2, s};

use super::grid::Step;
use super::series::Series;
use super::times::Style;
use crate::text::{label, short};

impl Series {
    /// Times that do not keep to the step, or a gap so long that a date may be mistyped.
    pub fn time_doubt(&self, step: Step, style: &Style) -> Option<String> {
        let gaps = Vec::from_iter(self.times.windows(2).map(|pair| step.position(pair[1]) - step.position(pair[0])));
        let (at, &longest) = gaps.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
        if longest > 12.0 && longest > gaps.iter().sum::<f64>() - longest {
            let [before, after] = [at, at + 1].map(|at| style.write(self.times[at]));
            return Some(format!(
                "has no value from {before} to {after}, which is over half of its span; check those times"
            ));
        }
        let uneven = gaps.iter().filter(|&&gap| gap < 0.5 || (gap - gap.round()).abs() > 0.05).count();
        (10 * uneven > gaps.len() && !matches!(step, Step::Number(_))).then(|| {
            format!("has uneven times, and is forecast in steps of {}; for another step, resample it", step.in_words())
        })
    }

    /// Zeros at the end of a series that had few before.
    pub fn zeros_doubt(&self) -> Option<String> {
        let earlier = self.values.iter().rposition(|&value| value != 0.0)? + 1;
        let (zeros, before) =
            (self.len() - earlier, self.values[..earlier].iter().filter(|&&value| value == 0.0).count());
        (zeros > 1 && earlier >= 12 && 20 * before < earlier).then(|| {
            format!("ends in {zeros} zeros, and its forecast may return toward the earlier values; if those are not reported yet, leave them empty, and if it has ended, leave it out")
        })
    }

    /// The rows that were left out as wild.
    pub fn wild_doubt(&self, wild: &[usize], style: &Style) -> Option<String> {
        let &last = wild.iter().max()?;
        let (value, time) = (short(self.values[last]), style.write(self.times[last]));
        let more = if wild.len() > 1 { format!(" and {} earlier ones", wild.len() - 1) } else { String::new() };
        let remedy = match last + 1 == self.len() {
            true => "if that is a new level, the forecast will follow once a second value confirms it",
            false => "correct it, or if such events recur, flag them in a feature",
        };
        Some(format!("is forecast without the wild value {value} at {time}{more}; {remedy}"))
    }

    /// Refuses numbers that stand for a year and a part of it, whose steps are not those of the numbers.
    pub fn check_numbering(&self, step: Step) -> Result<(), String> {
        let Step::Number(length) = step else { return Ok(()) };
        let codes = Vec::from_iter(self.times.iter().map(|time| (time.instant / length).round() as i64));
        let is_coded = |code: &i64| (1800..2200).contains(&(code / 100)) && (1..=53).contains(&(code % 100));
        let jumps = codes.windows(2).any(|pair| pair[1] / 100 == pair[0] / 100 + 1 && pair[1] % 100 == 1);
        if jumps && codes.iter().all(is_coded) {
            return Err(
                "its times look like a year followed by a week or a month, which is no even scale; write ISO dates"
                    .into(),
            );
        }
        Ok(())
    }
}

/// A future feature that lies further beyond the range of the first `seen` rows than that range is wide.
pub(super) fn feature_doubt(features: &Array2<f64>, names: &[String], seen: usize) -> Option<String> {
    features.columns().into_iter().zip(names).find_map(|(column, name)| {
        let [low, high] = [f64::min, f64::max]
            .map(|extreme| column.slice(s![..seen]).fold(column[0], |so_far, &value| extreme(so_far, value)));
        let far = column.iter().skip(seen).find(|&&value| value < 2.0 * low - high || value > 2.0 * high - low)?;
        let name = label(name, 60);
        Some(match low == high {
            true => {
                format!("has a future '{name}' that its past never had, so its effect is unknown; check its spelling")
            }
            false => format!(
                "has '{name}' at {} in the future, and from {} to {} in the past; check its unit",
                short(*far),
                short(low),
                short(high)
            ),
        })
    })
}
