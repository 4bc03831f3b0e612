//! A column of times: reading it, and writing later times as it was written.

use jiff::civil::Date;
use jiff::fmt::strtime;
use jiff::tz::Offset;

use crate::calendar::{DAY, Zone, civil, days_of};
use crate::table::cell::{format_date, written_offset};
use crate::table::{Cell, Column, Kind, Table};
use crate::text::exact;

/// Ways to write a month or a day that ISO's does not cover, and that cannot be mistaken for each other.
const PATTERNS: [&str; 9] = ["%Y-%m", "%Y %b", "%Y-%b", "%b %Y", "%b-%Y", "%B %Y", "%YM%m", "%Y/%m", "%Y/%m/%d"];
/// Whole numbers are dates only if every one in the column is.
const COMPACT: [(&str, usize); 2] = [("%Y%m", 6), ("%Y%m%d", 8)];

/// One row's time. A plain number is both its instant and its wall clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Time {
    /// In days since 1970-01-01 UTC.
    pub instant: f64,
    /// What the local clock and calendar show, in the same unit.
    pub wall_clock: f64,
}

impl Time {
    pub fn plain(value: f64) -> Self {
        Self { instant: value, wall_clock: value }
    }

    fn local(wall_clock: f64, zone: Option<&Zone>) -> Self {
        Self { instant: zone.map_or(wall_clock, |zone| zone.instant(wall_clock)), wall_clock }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Style {
    Number,
    /// ISO, with no offset, and with this mark between a date and any time of day.
    Local(Option<char>),
    /// ISO, with an offset.
    Zoned,
    Pattern(&'static str),
    /// A year and a quarter, with this between them.
    Quarter(String),
}

fn by_pattern(pattern: &str, text: &str) -> Option<f64> {
    let parts = strtime::parse(pattern, text).ok()?;
    let date = Date::new(parts.year().filter(|&year| year >= 1000)?, parts.month()?, parts.day().unwrap_or(1)).ok()?;
    Some(days_of(date.into()))
}

/// The first day of a quarter such as `1998 Q1`, and what stands between its year and its number.
fn quarter(text: &str) -> Option<(f64, &str)> {
    let (year, rest) = text.split_at_checked(4)?;
    let (between, number) = rest.split_at_checked(rest.len().checked_sub(1)?)?;
    between.trim_start_matches([' ', '-', '_', '/']).eq_ignore_ascii_case("q").then_some(())?;
    let number: i8 = number.parse().ok().filter(|number| (1..=4).contains(number))?;
    Some((days_of(Date::new(year.parse().ok()?, 3 * number - 2, 1).ok()?.into()), between))
}

impl Style {
    /// That of a table's column.
    pub fn of(table: &Table<'_>, column: usize) -> Self {
        let cells = || (0..table.rows()).map(|row| table.cell(row, column));
        let filled = || cells().filter(|cell| cell.value() != Cell::Missing);
        let of = |cell: Cell<'_>| match (cell, cell.value()) {
            (Cell::Date(_), _) => Some(Self::Zoned),
            (Cell::WallClock(days), _) => Some(Self::Local((days.fract() != 0.0).then_some('T'))),
            (_, Cell::Number(_)) => Some(Self::Number),
            (Cell::Text(text), Cell::Date(_)) if written_offset(text).is_some() => Some(Self::Zoned),
            (Cell::Text(text), Cell::Date(_)) if text.len() >= 10 => Some(Self::Local(text.chars().nth(10))),
            (Cell::Text(text), _) => {
                let pattern = PATTERNS.into_iter().find(|pattern| by_pattern(pattern, text).is_some());
                pattern.map(Self::Pattern).or_else(|| quarter(text).map(|found| Self::Quarter(found.1.into())))
            }
            _ => None,
        };
        // Midnight may be written as a bare date, so a few cells are asked.
        let mut styles = filled().filter_map(of);
        let first = styles.next().unwrap_or(Self::Local(None));
        match first {
            Self::Local(None) => styles.take(2000).find(|style| matches!(style, Self::Local(Some(_)) | Self::Zoned)),
            Self::Number => COMPACT.into_iter().find_map(|(pattern, digits)| {
                let is_date = |text: &str| {
                    text.len() == digits && ("18".."22").contains(&text) && by_pattern(pattern, text).is_some()
                };
                filled().all(|cell| is_date(&cell.text())).then_some(Self::Pattern(pattern))
            }),
            _ => None,
        }
        .unwrap_or(first)
    }

    /// A cell's time, or `None` if it is empty.
    pub fn read(&self, cell: Cell<'_>, zone: Option<&Zone>) -> Result<Option<Time>, String> {
        let of_style = match self {
            Self::Pattern(pattern) => by_pattern(pattern, &cell.text()),
            Self::Quarter(_) => quarter(&cell.text()).map(|found| found.0),
            Self::Number | Self::Local(_) | Self::Zoned => None,
        };
        if let Some(days) = of_style {
            return Ok(Some(Time::local(days, zone)));
        }
        let column = Column::new(String::new(), if *self == Self::Number { Kind::Number } else { Kind::Date });
        let Some(value) = column.number(cell, cell.value(), false)? else { return Ok(None) };
        let offset = match cell {
            _ if *self == Self::Number => return Ok(Some(Time::plain(value))),
            _ if civil(value).is_none() => return Err("it is beyond the calendar; correct the cell".into()),
            // Among times in UTC, a bare date is its midnight.
            Cell::Text(text) if *self == Self::Zoned && text.len() == 10 => Some(0),
            Cell::Text(text) => written_offset(text),
            Cell::WallClock(_) => None,
            _ => Some(0),
        };
        Ok(Some(offset.map_or_else(
            || Time::local(value, zone),
            |seconds| {
                let written = value + f64::from(seconds) / DAY;
                Time { instant: value, wall_clock: zone.map_or(written, |zone| zone.wall_clock(value)) }
            },
        )))
    }

    /// The number that stands for a time in a column of this style.
    pub fn value(&self, time: Time) -> f64 {
        if *self == Self::Zoned { time.instant } else { time.wall_clock }
    }

    pub fn write(&self, time: Time) -> String {
        let offset = Offset::from_seconds(((time.wall_clock - time.instant) * DAY).round() as i32);
        match (self, civil(time.wall_clock), offset) {
            // Twelve digits hide the rounding of a sum of steps.
            (Self::Number, ..) => exact(format!("{:.12e}", time.instant).parse().unwrap_or(time.instant)),
            (Self::Local(None), Some(at), _) if at.time() == jiff::civil::Time::midnight() => at.date().to_string(),
            (Self::Local(mark), Some(at), _) => format!("{}{}{}", at.date(), mark.unwrap_or('T'), at.time()),
            (Self::Zoned, Some(at), Ok(Offset::UTC)) => format!("{at}Z"),
            (Self::Zoned, Some(at), Ok(offset)) => {
                let minutes = offset.seconds().abs() / 60;
                format!("{at}{}{:02}:{:02}", if offset.is_negative() { '-' } else { '+' }, minutes / 60, minutes % 60)
            }
            (Self::Pattern(pattern), Some(at), _) => at.strftime(pattern).to_string(),
            (Self::Quarter(between), Some(at), _) => format!("{}{between}{}", at.year(), (at.month() + 2) / 3),
            _ => format_date(time.instant),
        }
    }
}
