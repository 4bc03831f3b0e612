//! The trend and each summand's share of the mean, one above the other along one input.

use ndarray::Array1;
use plotters::prelude::*;

use super::axis::{Axis, chart, write_centred};
use super::canvas::{MODEL, canvas};
use super::subject::Subject;
use crate::Result;
use crate::kernel::{Leaf, Setting};
use crate::text::{label, short};

/// Enough for some hundreds of cycles.
const POINTS: usize = 4000;
const PANEL: (u32, u32) = (1040, 230);

pub fn components(subject: &Subject<'_>, at: usize) -> Result<String> {
    let model = subject.model;
    let across = subject.axis(at, 0.08);
    let (positions, grid) = subject.sweep(at, &across, POINTS)?;
    let mut panels: Vec<(String, Array1<f64>)> = vec![("the mean".into(), model.predict_mean(&grid)?)];
    if let Some(trend) = model.trend() {
        panels.push((format!("the {trend} trend"), model.predict_trend(&grid)?));
    }
    let shares = model.predict_components(&grid)?;
    // Titles keep each period, rounded, because it tells one seasonal component from another.
    let rounded = |period: f64| Setting::at(short(period).parse().unwrap_or(period));
    let outline = model.kernel().map(|leaf| {
        let period = leaf.period.fixed().map_or(Setting::Free, if leaf.is_monthly { Setting::at } else { rounded });
        *leaf = Leaf { period, ..leaf.bare() };
    });
    for ((number, summand), share) in (1..).zip(outline.node()?.summands()).zip(shares.columns()) {
        panels.push((format!("mean_{number}: {}", label(&summand.to_string(), 90)), share.to_owned()));
    }
    let height = PANEL.1 * panels.len() as u32;
    let position = subject.position(&[at]);
    canvas((PANEL.0, height + 24), |area, under| {
        write_centred(area, &position, 14, (PANEL.0 / 2, height + 8), PANEL.0)?;
        for ((title, values), panel) in
            panels.iter().zip(area.split_vertically(height).0.split_evenly((panels.len(), 1)))
        {
            let chart = chart(&panel, title, &across, &Axis::over(&subject.target, values.iter().copied(), 0.06))?;
            let line: Vec<_> = positions.iter().copied().zip(values.iter().copied()).collect();
            under.curve(&chart, &line, MODEL.stroke_width(1));
        }
        Ok(())
    })
}
