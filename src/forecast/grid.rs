//! A series' step, the seasons that follow from it, and the times that come next.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::{Date, DateTime};
use jiff::{Span, ToSpan};

use super::times::Time;
use crate::calendar::{DAY, MONTH, YEAR, Zone, civil, days_of, month_of};
use crate::columnwise::median;
use crate::text::short;

/// The most steps in a forecast.
pub(super) const MOST_STEPS: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// Of a column of plain numbers.
    Number(f64),
    /// Less than a day of elapsed time, in days.
    Elapsed(f64),
    /// Days of the calendar, of which some have 23 or 25 hours.
    Days(u32),
    /// Calendar months, each on this day or on its last.
    Months(i32, i8),
}

/// How far a forecast goes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Horizon {
    Steps(usize),
    Span(Span),
}

impl Horizon {
    pub fn parse(text: &str) -> Option<Self> {
        let span = || text.trim().parse().ok().filter(|span: &Span| span.is_positive()).map(Self::Span);
        text.trim().parse().ok().filter(|steps| (1..=MOST_STEPS).contains(steps)).map(Self::Steps).or_else(span)
    }
}

/// A cycle of the wall clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Season {
    pub name: &'static str,
    pub steps: f64,
}

fn greatest_common_divisor(a: i32, b: i32) -> i32 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// The usual gap between distinct values in order. Missing rows only lengthen gaps, so it is a short one.
fn usual_gap(values: impl Iterator<Item = f64> + Clone) -> Option<f64> {
    let mut gaps = Vec::from_iter(values.clone().zip(values.skip(1)).map(|(a, b)| b - a).filter(|&gap| gap > 0.0));
    gaps.sort_by(f64::total_cmp);
    let least = *gaps.get(gaps.len() / 10)?;
    // Times may be rounded, so single steps differ a little, and their mean is the step.
    let singles = Vec::from_iter(gaps.iter().copied().filter(|gap| (gap / least - 1.0).abs() < 0.2));
    let step = singles.iter().sum::<f64>() / singles.len() as f64;
    let is_multiple = |gap: &&f64| (*gap / step - (*gap / step).round()).abs() < 0.15;
    Some(if 10 * gaps.iter().filter(is_multiple).count() >= 8 * gaps.len() { step } else { median(gaps) })
}

/// The day of the week, from 0 for Monday.
pub(super) fn weekday(wall_clock: f64) -> i64 {
    ((wall_clock + 1e-7).floor() as i64 + 3).rem_euclid(7)
}

pub(super) fn second_of_day(wall_clock: f64) -> i64 {
    ((wall_clock * DAY).round() as i64).rem_euclid(DAY as i64)
}

impl Step {
    /// That of times in order, if there are two or more distinct ones.
    pub fn of(times: &[Time], is_dated: bool) -> Option<Self> {
        let elapsed = usual_gap(times.iter().map(|time| time.instant))?;
        if !is_dated {
            return Some(Self::Number(elapsed));
        }
        let days = usual_gap(times.iter().map(|time| time.wall_clock)).unwrap_or(elapsed);
        if days < 0.9 {
            let unit = if elapsed * DAY < 2.0 { 1e3 * DAY } else { DAY };
            return Some(Self::Elapsed((elapsed * unit).round().max(1.0) / unit));
        }
        let dates = Vec::from_iter(times.iter().filter_map(|time| civil(time.wall_clock)).map(DateTime::date));
        let is_last = |date: &Date| date.day() == date.days_in_month();
        let latest = dates.iter().map(|date| date.day()).max()?;
        let is_on_one_day = dates.iter().all(|date| date.day() == latest || is_last(date));
        let is_weekly = times.iter().all(|time| weekday(time.wall_clock) == weekday(times[0].wall_clock));
        let months =
            dates.windows(2).map(|pair| month_of(pair[1]) - month_of(pair[0])).fold(0, greatest_common_divisor);
        let is_near_months = (days / (MONTH * f64::from(months)) - 1.0).abs() < 0.15;
        Some(match months {
            1.. if is_on_one_day && days > 27.0 => {
                Self::Months(months, if dates.iter().all(is_last) { 31 } else { latest })
            }
            // Such as each month's first or last working day.
            1.. if is_near_months && !is_weekly => {
                Self::Months(months, if latest > 27 { 31 } else { dates.iter().map(|date| date.day()).min()? })
            }
            _ => Self::Days(days.round() as u32),
        })
    }

    /// Its length, in days or in the column's unit.
    pub fn length(self) -> f64 {
        match self {
            Self::Number(length) | Self::Elapsed(length) => length,
            Self::Days(days) => days.into(),
            Self::Months(months, _) => MONTH * f64::from(months),
        }
    }

    /// A time in steps since 1970, or since zero.
    pub fn position(self, time: Time) -> f64 {
        match self {
            Self::Number(_) | Self::Elapsed(_) => time.instant / self.length(),
            Self::Days(_) | Self::Months(..) => self.on_clock(time),
        }
    }

    /// The same on the wall clock, which the seasons follow.
    pub fn on_clock(self, time: Time) -> f64 {
        match (self, civil(time.wall_clock)) {
            (Self::Months(months, _), Some(at)) => f64::from(month_of(at.date())) / f64::from(months),
            _ => time.wall_clock / self.length(),
        }
    }

    /// The calendar's seasons in rows from `first` to `last`, the shortest first. The shortest is there however few the
    /// rows, since its prior then keeps it small. A longer one must have come round once and a half.
    pub fn seasons(self, first: Time, last: Time) -> Vec<Season> {
        let span = last.instant - first.instant;
        let calendar: &[(&str, f64)] = match self {
            Self::Number(step) => {
                // Decimal years are often rounded, and a week is no whole part of a year.
                let is_whole = (step.recip().round() * step - 1.0).abs() < 2e-3;
                let steps = if is_whole { step.recip().round() } else { step.recip() };
                let is_in_years = (1000.0..3000.0).contains(&first.instant)
                    && [2.0, 4.0, 12.0, 52.0, YEAR].iter().any(|usual| (steps / usual - 1.0).abs() < 0.01);
                return Vec::from_iter((is_in_years).then_some(Season { name: "year", steps }));
            }
            Self::Elapsed(_) | Self::Days(_) | Self::Months(..) => &[("day", 1.0), ("week", 7.0), ("year", YEAR)],
        };
        let all = calendar.iter().map(|&(name, days)| (days, Season { name, steps: days / self.length() }));
        let resolved = all.filter(|(_, season)| season.steps > 1.99).enumerate();
        let seen = resolved.filter(|&(rank, (days, season))| span >= 1.5 * days || (rank == 0 && season.steps < 30.0));
        seen.map(|(_, (_, season))| season).collect()
    }

    pub fn in_words(self) -> String {
        let (count, unit) = match self {
            Self::Number(step) => return short(step),
            Self::Elapsed(days) if (days * DAY).round() % 3600.0 == 0.0 && days > 0.01 => (days * 24.0, "hour"),
            Self::Elapsed(days) if (days * DAY).round() % 60.0 == 0.0 && days > 1e-4 => (days * 1440.0, "minute"),
            Self::Elapsed(days) => (days * DAY, "second"),
            Self::Days(days) if days % 7 == 0 => (f64::from(days / 7), "week"),
            Self::Days(days) => (days.into(), "day"),
            Self::Months(months, _) if months % 12 == 0 => (f64::from(months / 12), "year"),
            Self::Months(months, _) => (months.into(), "month"),
        };
        format!("{} {unit}{}", short(count), if short(count) == "1" { "" } else { "s" })
    }

    /// The time `count` steps after `last`. Without a zone, the clock keeps its last offset.
    fn after(self, last: Time, count: usize, zone: Option<&Zone>) -> Option<Time> {
        let offset = last.wall_clock - last.instant;
        let instant = last.instant + count as f64 * self.length();
        let wall_clock = match self {
            Self::Number(_) => return Some(Time::plain(instant)),
            Self::Elapsed(_) => {
                let instant = days_of(civil(instant)?);
                return Some(Time {
                    instant,
                    wall_clock: zone.map_or(instant + offset, |zone| zone.wall_clock(instant)),
                });
            }
            Self::Days(_) => days_of(civil(last.wall_clock + count as f64 * self.length())?),
            Self::Months(months, day) => {
                let from = civil(last.wall_clock)?;
                let months = Span::new().try_months(count as i64 * i64::from(months)).ok()?;
                let month = from.first_of_month().checked_add(months).ok()?;
                days_of(month.checked_add(i64::from(day.min(month.days_in_month()) - 1).days()).ok()?)
            }
        };
        Some(Time { instant: zone.map_or(wall_clock - offset, |zone| zone.instant(wall_clock)), wall_clock })
    }

    /// The times that follow these, up to the horizon. It skips the days of the week and the times of day that a long
    /// enough history never has, such as weekends and nights.
    pub fn future(self, history: &[Time], horizon: Horizon, zone: Option<&Zone>) -> Result<Vec<Time>, String> {
        let last = history[history.len() - 1];
        let is_fine = matches!(self, Self::Elapsed(_) | Self::Days(1));
        let seen = |of: fn(f64) -> i64, days: f64| {
            let mut visits = BTreeMap::new();
            history.iter().for_each(|time| *visits.entry(of(time.wall_clock)).or_insert(0) += 1);
            // A stray row, as on one Saturday, does not open its slot.
            let most = visits.values().copied().max().unwrap_or(0);
            let seen = BTreeSet::from_iter(visits.into_iter().filter(|slot| 5 * slot.1 > most).map(|slot| slot.0));
            // A slot may be missing by chance, unless those that are there are nearly always there.
            let span = (last.instant - history[0].instant) / days;
            (is_fine && span >= 3.0 && history.len() as f64 >= 0.6 * span * seen.len() as f64).then_some(seen)
        };
        let weekdays = seen(weekday, 7.0);
        // A clock whose changes are unknown, or a step that does not divide the day, moves the times of day.
        let divides = (self.length().recip() - self.length().recip().round()).abs() < 1e-6;
        let seconds = seen(second_of_day, 1.0).filter(|seen| divides && seen.len() > 1);
        let is_open = |time: &Time| {
            weekdays.as_ref().is_none_or(|seen| seen.contains(&weekday(time.wall_clock)))
                && seconds.as_ref().is_none_or(|seen| seen.contains(&second_of_day(time.wall_clock)))
        };
        // Months that are dated by a working day stay so.
        let is_on_weekdays = matches!(self, Self::Months(..))
            && history.len() >= 8
            && history.iter().all(|time| weekday(time.wall_clock) < 5);
        let off_weekend = |time: Time| {
            let days = match (self, weekday(time.wall_clock)) {
                (Self::Months(_, 28..), day @ 5..) if is_on_weekdays => 4 - day,
                (_, day @ 5..) if is_on_weekdays => 7 - day,
                _ => return time,
            } as f64;
            let wall_clock = time.wall_clock + days;
            Time { instant: zone.map_or(time.instant + days, |zone| zone.instant(wall_clock)), wall_clock }
        };
        let (most, end) = match (horizon, self) {
            (Horizon::Steps(steps), _) => (steps, f64::INFINITY),
            (Horizon::Span(span), Self::Number(step)) if !self.seasons(history[0], last).is_empty() => {
                let years = span.total((jiff::Unit::Year, Date::constant(2001, 1, 1))).unwrap_or(f64::INFINITY);
                (MOST_STEPS + 1, last.instant + years + 0.5 * step)
            }
            (Horizon::Span(_), Self::Number(_)) => {
                return Err("its times are plain numbers, so the horizon takes no unit; give a number of steps".into());
            }
            (Horizon::Span(span), _) => {
                let end = civil(last.wall_clock).and_then(|from| from.checked_add(span).ok());
                // A month's end may come up to three days after the same day of another.
                let slack = if let Self::Months(..) = self { 3.5 } else { 0.01 * self.length() };
                (MOST_STEPS + 1, end.map_or(f64::INFINITY, days_of) + slack)
            }
        };
        let all = (1..20 * MOST_STEPS).map_while(|count| self.after(last, count, zone)).map(off_weekend);
        let future = Vec::from_iter(all.take_while(|time| time.wall_clock <= end).filter(is_open).take(most));
        if future.is_empty() && end.is_finite() {
            return Err(format!(
                "the horizon is shorter than its step of {}; give a longer one, in which months are mo and minutes are min",
                self.in_words()
            ));
        }
        if future.len() > MOST_STEPS || (end.is_infinite() && future.len() < most) {
            return Err(format!(
                "the horizon is past the calendar's end, or over {MOST_STEPS} steps; give a shorter one"
            ));
        }
        Ok(future)
    }
}
