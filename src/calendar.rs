//! Calendar months and local clocks, on times in days since 1970-01-01.

use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, invalid};
use crate::text::label;

/// In seconds.
pub(crate) const DAY: f64 = 86_400.0;
/// In days, on average.
pub(crate) const YEAR: f64 = 365.25;
pub(crate) const MONTH: f64 = YEAR / 12.0;

/// The instant of these days, to the millisecond, if it is within the calendar's 20,000 years.
fn instant(days: f64) -> Option<Timestamp> {
    Timestamp::from_duration(SignedDuration::from_millis((days * DAY * 1e3).round() as i64)).ok()
}

/// What a clock and a calendar in UTC show.
pub(crate) fn civil(days: f64) -> Option<DateTime> {
    instant(days).map(|instant| Offset::UTC.to_datetime(instant))
}

/// The inverse of [`civil`].
pub(crate) fn days_of(time: DateTime) -> f64 {
    time.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_secs_f64() / DAY
}

/// The number of a date's month, from January 1970.
pub(crate) fn month_of(date: Date) -> i32 {
    (i32::from(date.year()) - 1970) * 12 + i32::from(date.month()) - 1
}

/// A time on a scale where every month is as long as the average one, and the rate of that scale there.
pub(crate) fn in_even_months(days: f64) -> (f64, f64) {
    let Some(date) = civil(days).map(DateTime::date) else { return (days, 1.0) };
    let rate = MONTH / f64::from(date.days_in_month());
    (MONTH * f64::from(month_of(date)) + rate * (days - days_of(date.first_of_month().into())), rate)
}

/// A time zone of the IANA database, which is built in, so that a model means the same on every machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Zone(TimeZone);

impl Zone {
    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// Its offset from UTC at an instant.
    pub fn offset(&self, days: f64) -> Offset {
        instant(days).map_or(Offset::UTC, |instant| self.0.to_offset(instant))
    }

    /// What its clocks show at an instant.
    pub fn wall_clock(&self, days: f64) -> f64 {
        days + f64::from(self.offset(days).seconds()) / DAY
    }

    /// The instant at which its clocks show this time. Of an hour that comes twice it is the first, and an hour that is
    /// skipped counts on from the hour before.
    pub fn instant(&self, wall_clock: f64) -> f64 {
        let found = civil(wall_clock).and_then(|time| self.0.to_timestamp(time).ok());
        found.map_or(wall_clock, |instant| instant.as_duration().as_secs_f64() / DAY)
    }
}

impl TryFrom<String> for Zone {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        let found = TimeZone::get(name.trim()).ok().filter(|zone| !zone.is_unknown());
        found.map(Self).ok_or_else(|| {
            invalid!("there is no time zone '{}'; give an IANA name, such as Europe/Berlin or UTC", label(&name, 40))
        })
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name().into()
    }
}
