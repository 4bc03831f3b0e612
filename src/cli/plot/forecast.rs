//! A forecast after its history, and under it the components. Several series have a forecast each.

use plotters::prelude::*;

use super::axis::{Axis, band, chart};
use super::canvas::{Area, Drawn, INK, MODEL, Underlay, canvas};
use crate::error::require;
use crate::forecast::History;
use crate::table::{Column, Kind};
use crate::text::label;
use crate::{Forecast, Result, SeriesForecast};

const PANEL: (u32, u32) = (1040, 260);
/// The history that is shown: this many horizons, and at least this many rows.
const HORIZONS: usize = 4;
const LEAST_ROWS: usize = 150;

/// One series, from its first row that is shown.
struct Shown<'a> {
    series: &'a SeriesForecast,
    history: &'a History,
    first: usize,
    across: Axis,
}

impl Shown<'_> {
    fn line<'v>(&self, first: usize, values: impl IntoIterator<Item = &'v f64>) -> Vec<(f64, f64)> {
        self.history.times[first..].iter().copied().zip(values.into_iter().copied()).collect()
    }

    fn draw_forecast(&self, area: &Area<'_>, under: &mut Underlay, target: &str) -> Drawn {
        let seen = self.history.values.len();
        let (past, mean) =
            (self.line(self.first, &self.history.values[self.first..]), self.line(seen, &self.series.mean));
        let bands = [0.025, 0.1].map(|tail| {
            let edges = [tail, 1.0 - tail].map(|probability| self.series.quantile(probability).expect("a probability"));
            band(&self.history.times[seen..], &edges)
        });
        let up = Axis::over(target, past.iter().chain(&bands[0]).map(|point| point.1), 0.04);
        let name = if self.series.key.is_empty() { target.into() } else { label(&self.series.key.join(", "), 50) };
        let mut chart = chart(area, &format!("{name}: the forecast, with 80% and 95% intervals"), &self.across, &up)?;
        bands.iter().for_each(|outline| under.curve(&chart, outline, MODEL.mix(0.15).filled()));
        under.curve(&chart, &past, INK.stroke_width(1));
        under.curve(&chart, &mean, MODEL.stroke_width(if mean.len() > 100 { 1 } else { 2 }));
        // A line needs two points.
        for (points, colour) in [(&past, INK), (&mean, MODEL)].into_iter().filter(|line| line.0.len() <= 12) {
            chart.draw_series(points.iter().map(|&point| Circle::new(point, 3, colour.filled())))?;
        }
        Ok(())
    }
}

/// The picture as SVG. The forecast must have been made with its picture in mind.
pub fn forecast(forecast: &Forecast) -> Result<String> {
    let (time, target) = (&forecast.names[0], &forecast.names[1]);
    let column = Column::new(time.clone(), if forecast.is_zoned.is_some() { Kind::Date } else { Kind::Number });
    let all = Vec::from_iter(forecast.series.iter().filter_map(|series| {
        let history = series.history.as_ref()?;
        let first = history.values.len().saturating_sub((HORIZONS * series.mean.len()).max(LEAST_ROWS));
        Some(Shown { series, history, first, across: Axis::of(&column, history.times[first..].iter().copied(), 0.01) })
    }));
    require!(!all.is_empty(), "none of the first series has a forecast to draw; mend them, or leave them out");
    let components = if let [only] = &all[..] { &only.history.components[..] } else { &[] };
    let count = all.len() + components.len();
    canvas((PANEL.0, PANEL.1 * count as u32), |area, under| {
        let panels = area.split_evenly((count, 1));
        all.iter().zip(&panels).try_for_each(|(shown, panel)| shown.draw_forecast(panel, under, target))?;
        let shown = &all[0];
        let unit = if shown.history.is_root { format!("√{target}") } else { target.clone() };
        for ((title, share), panel) in components.iter().zip(&panels[1..]) {
            let line = shown.line(shown.first, share.iter().skip(shown.first));
            let chart = chart(panel, title, &shown.across, &Axis::over(&unit, line.iter().map(|point| point.1), 0.06))?;
            let (past, future) = line.split_at(shown.history.values.len() - shown.first);
            under.curve(&chart, past, INK.stroke_width(1));
            under.curve(&chart, &[&past[past.len() - 1..], future].concat(), MODEL.stroke_width(1));
        }
        Ok(())
    })
}
