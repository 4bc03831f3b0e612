//! What one cell means.

use std::borrow::Cow;

use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

pub(crate) use crate::calendar::DAY;
use crate::text::exact;

/// A cell that starts with one of these is a formula to a spreadsheet.
pub const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only files have whole numbers and truth values"))]
pub enum Cell<'a> {
    Missing,
    Number(f64),
    /// A number that f64 may not hold, such as an ID.
    Whole(i64),
    Truth(bool),
    /// In days since 1970-01-01 UTC.
    Date(f64),
    /// A date of a file or a frame that gives no zone, in the same unit.
    WallClock(f64),
    /// Text, which may spell any of the others.
    Text(&'a str),
    /// Text whose mark could be a decimal mark or separate thousands.
    Doubtful(&'a str),
}

impl<'a> Cell<'a> {
    /// Parses the cell as a `Number`, a `Date` or `Missing`. Any other text is returned unchanged.
    #[inline]
    pub fn value(self) -> Self {
        match self {
            Self::Number(value) | Self::Date(value) | Self::WallClock(value) if value.is_nan() => Self::Missing,
            Self::WallClock(days) => Self::Date(days),
            Self::Whole(value) => Self::Number(value as f64),
            Self::Truth(value) => Self::Number(value.into()),
            Self::Text(text) => {
                let found = number(text).map(Self::Number).or_else(|| date(text).map(Self::Date));
                found.unwrap_or_else(|| if is_missing(text) { Self::Missing } else { self })
            }
            Self::Missing | Self::Number(_) | Self::Date(_) | Self::Doubtful(_) => self,
        }
    }

    /// The cell as text that reads back as the same value.
    pub fn text(self) -> Cow<'a, str> {
        match self {
            Self::Number(value) | Self::Date(value) | Self::WallClock(value) if value.is_nan() => "".into(),
            Self::Missing => "".into(),
            Self::Number(value) => exact(value).into(),
            Self::Whole(value) => value.to_string().into(),
            Self::Truth(value) => value.to_string().into(),
            Self::Date(days) => format_instant(days, 1).into(),
            Self::WallClock(days) => format_instant(days, 1).trim_end_matches('Z').to_owned().into(),
            Self::Text(text) | Self::Doubtful(text) => text.into(),
        }
    }
}

/// The cell without surrounding space, and without the apostrophe that kept it from being a formula.
pub fn plain(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA_STARTS)).unwrap_or(cell)
}

pub fn is_missing(cell: &str) -> bool {
    ["", "na", "n/a", "nan", "null", "#n/a", "<na>", "nat", "?"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// Whether it is a capital and then small letters, as sodium's `Na` is. No program writes a missing value so.
pub fn is_name(cell: &str) -> bool {
    matches!(cell.as_bytes(), [first, rest @ ..] if first.is_ascii_uppercase() && rest.iter().all(u8::is_ascii_lowercase))
}

/// Whether it is digits with marks of thousands, such as 1,234,567 or 12 345.
pub fn is_grouped(cell: &str) -> bool {
    let mut groups = cell.trim_start_matches('-').split([' ', '.', ',', '\'', '\u{a0}', '\u{202f}']);
    cell.len() > 4 && groups.all(|group| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit()))
}

/// A number with either decimal mark. It may be infinite.
pub fn number(cell: &str) -> Option<f64> {
    let truth = || ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word)).map(|value| value as f64);
    cell.parse()
        .ok()
        .or_else(|| cell.replacen(',', ".", 1).replace('−', "-").parse().ok())
        .filter(|value: &f64| !value.is_nan())
        .or_else(truth)
}

/// A timestamp with ISO's form of the endings ` UTC` and ` +0100`.
fn with_iso_offset(cell: &str) -> Cow<'_, str> {
    match cell.rsplit_once(' ').filter(|(time, _)| time.contains(':')) {
        Some((time, "UTC" | "GMT")) => format!("{time}Z").into(),
        Some((time, offset)) if offset.starts_with(['+', '-']) => format!("{time}{offset}").into(),
        _ => cell.into(),
    }
}

/// The offset from UTC that a timestamp is written with, in seconds.
pub fn written_offset(cell: &str) -> Option<i32> {
    cell.get(10..).filter(|time| time.contains(['Z', 'z', '+', '-', 'C', 'G']))?;
    Some(Pieces::parse(&*with_iso_offset(cell)).ok()?.to_numeric_offset()?.seconds())
}

/// Days since 1970-01-01 of an ISO date, month or timestamp. One without an offset counts as UTC.
pub fn date(cell: &str) -> Option<f64> {
    if cell.as_bytes().get(4) != Some(&b'-') {
        return None;
    }
    let civil = |text: &str| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let instant = with_iso_offset(cell)
        .parse::<Timestamp>()
        .ok()
        .or_else(|| civil(cell))
        .or_else(|| civil(&format!("{cell}-01")).filter(|_| cell.len() == 7))?;
    Some(instant.as_duration().as_secs_f64() / DAY)
}

/// The inverse of [`date`], to the millisecond.
pub fn format_date(days: f64) -> String {
    format_instant(days, 1000)
}

/// Formats days since 1970-01-01 as an ISO date or timestamp, rounded to a multiple of `step` microseconds.
fn format_instant(days: f64, step: i64) -> String {
    let steps = (days * DAY * 1e6 / step as f64).round() as i64;
    let instant = Timestamp::from_duration(SignedDuration::from_micros(steps.saturating_mul(step)));
    instant.map_or_else(|_| days.to_string(), |instant| instant.to_string().trim_end_matches("T00:00:00Z").into())
}

/// Whether the cell is three groups of digits, as a date in some local order is.
pub fn is_local_date(cell: &str) -> bool {
    let parts: Vec<&str> = cell.split(' ').next().unwrap_or(cell).split(['/', '.', '-']).collect();
    parts.len() == 3
        && parts.iter().all(|part| (1..=4).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Whether `mark` could be separating thousands, as in 1,234.
pub fn could_group(cell: &str, mark: char) -> bool {
    let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let parts = cell.trim_start_matches(['-', '+']).split_once(mark);
    parts.is_some_and(|(head, tail)| {
        (1..=3).contains(&head.len()) && !head.starts_with('0') && tail.len() == 3 && digits(head) && digits(tail)
    })
}

/// The decimal marks that a file is seen to use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks {
    point: bool,
    comma: bool,
}

impl Marks {
    pub fn observe<'a>(cells: impl Iterator<Item = &'a str>, semicolons: bool) -> Self {
        let mut marks = Self::default();
        let mut any_point = false;
        let mut any_comma = false;
        for cell in cells.map(plain).filter(|cell| number(cell).is_some()) {
            (any_point, any_comma) = (any_point || cell.contains('.'), any_comma || cell.contains(','));
            marks.point |= cell.contains('.') && !could_group(cell, '.');
            marks.comma |= cell.contains(',') && !could_group(cell, ',');
        }
        // Semicolons are what programs write where the comma is the decimal mark.
        Self { comma: marks.comma || (semicolons && any_comma && !any_point), ..marks }
    }

    /// Whether this number's mark could as well be separating thousands, in this file.
    #[inline]
    fn is_ambiguous(self, cell: &str) -> bool {
        match cell.len().checked_sub(4).map(|at| cell.as_bytes()[at]) {
            Some(b',') => (self.point || !self.comma) && could_group(cell, ','),
            Some(b'.') => self.comma && could_group(cell, '.'),
            _ => false,
        }
    }

    #[inline]
    pub fn cell(self, text: &str) -> Cell<'_> {
        let text = plain(text);
        if self.is_ambiguous(text) { Cell::Doubtful(text) } else { Cell::Text(text) }
    }

    /// The cell, with a decimal point if it is a number in a file of decimal commas.
    #[cfg(feature = "cli")]
    pub fn with_point(self, cell: &str) -> Cow<'_, str> {
        if self.comma && !self.point && number(cell).is_some() { cell.replace(',', ".").into() } else { cell.into() }
    }
}
