//! A classifier's diagnostics: ROC curves, reliability curves, and the inputs' importance.

use ndarray::{Array1, Array2, ArrayView1, Axis as Dimension, s};
use plotters::prelude::*;

use super::axis::{Axis, TOP, chart};
use super::canvas::{Area, Drawn, GROUPS, INK, MODEL, canvas, key};
use super::diagnostics::bars;
use crate::cli::settings::thinned;
use crate::model::classes::probabilities;
use crate::model::scores::area_under_curve;
use crate::text::label;
use crate::{Posteriors, Result};

/// The most classes that are drawn, from the commonest.
const MOST_CLASSES: usize = 6;
const MOST_BINS: usize = 10;
const LEAST_IN_BIN: usize = 15;

/// One class against the rest.
struct Curves {
    name: String,
    area: f64,
    roc: Vec<(f64, f64)>,
    /// The mean probability in bins of equally many rows, and the share of them that are of the class.
    reliability: Vec<(f64, f64)>,
}

impl Curves {
    fn new(name: &str, truth: ArrayView1<'_, f64>, found: ArrayView1<'_, f64>) -> Self {
        let mut pairs = Vec::from_iter(found.iter().copied().zip(truth.iter().copied()));
        pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
        let totals = [pairs.len() as f64 - truth.sum(), truth.sum()].map(|total| total.max(1.0));
        let mut counts = [0.0; 2];
        let point = |tied: &[(f64, f64)]| {
            tied.iter().for_each(|pair| counts[pair.1 as usize] += 1.0);
            (counts[0] / totals[0], counts[1] / totals[1])
        };
        let all = Vec::from_iter(pairs.chunk_by(|a, b| a.0 == b.0).map(point));
        let roc =
            [(0.0, 0.0)].into_iter().chain(thinned(all.len(), 1000).into_iter().map(|at| all[at])).chain([(1.0, 1.0)]);
        let mean = |bin: &[(f64, f64)]| {
            bin.iter()
                .fold((0.0, 0.0), |sum, pair| (sum.0 + pair.0 / bin.len() as f64, sum.1 + pair.1 / bin.len() as f64))
        };
        let bins = (pairs.len() / LEAST_IN_BIN).clamp(3, MOST_BINS);
        let reliability = pairs.chunks(pairs.len().div_ceil(bins)).map(mean).collect();
        Self { name: label(name, 24), area: area_under_curve(&truth, &found), roc: roc.collect(), reliability }
    }
}

fn colours() -> impl Iterator<Item = RGBColor> {
    [MODEL].into_iter().chain(GROUPS).chain([RGBColor(86, 180, 233), RGBColor(230, 159, 0)])
}

/// Lines over the unit square, with its diagonal.
fn square<'a>(
    area: &Area<'_>,
    [title, across, up]: [&str; 3],
    lines: impl Iterator<Item = &'a Vec<(f64, f64)>>,
) -> Drawn {
    let [across, up] = [across, up].map(|name| Axis::over(name, [0.0, 1.0], 0.02));
    let mut plot = chart(area, title, &across, &up)?;
    plot.draw_series([PathElement::new([(0.0, 0.0), (1.0, 1.0)], INK)])?;
    for (line, colour) in lines.zip(colours()) {
        plot.draw_series([PathElement::new(line.clone(), colour.stroke_width(2))])?;
        plot.draw_series(
            line.iter().filter(|_| line.len() <= MOST_BINS).map(|&dot| Circle::new(dot, 3, colour.filled())),
        )?;
    }
    Ok(())
}

/// The picture of a model of one 0/1 target, or of one for each class. `test` has inputs and a column for each target.
/// Without it, each training row is left out in turn.
pub fn diagnostics(models: &Posteriors, test: Option<(Array2<f64>, Array2<f64>)>) -> Result<String> {
    let targets = models.targets();
    let (which, found, truth) = match test {
        Some((x, y)) => ("test rows", models.predict_probabilities(&x)?, y),
        None => {
            let means: Vec<Array1<f64>> =
                targets.iter().map(|model| Ok(model.validate()?.mean)).collect::<Result<_>>()?;
            let truth = ndarray::stack(Dimension(1), &Vec::from_iter(targets.iter().map(|model| model.y())));
            ("left-out rows", probabilities(&means), truth.expect("the same rows"))
        }
    };
    let found = found.slice(s![.., found.ncols() - truth.ncols()..]);
    let mut order = Vec::from_iter(0..targets.len());
    order.sort_by(|&a, &b| truth.column(b).sum().total_cmp(&truth.column(a).sum()));
    let names = models.names();
    let of_class = |&k: &usize| Curves::new(&names[k], truth.column(k), found.column(k));
    let curves = Vec::from_iter(order.iter().take(MOST_CLASSES).map(of_class));
    let importances = if targets[0].schema()?.counts { Vec::new() } else { models.explain()? };
    let count = if importances.is_empty() { 2 } else { 3 };
    canvas((440 * count as u32, 410), |area, _| {
        let panels = area.split_evenly((1, count));
        let roc = [&format!("ROC curve on {which}"), "false positive rate", "true positive rate"];
        square(&panels[0], roc, curves.iter().map(|class| &class.roc))?;
        let named = |class: &Curves| match class.area.is_finite() {
            true => format!("{}: AUC {:.3}", class.name, class.area),
            false => class.name.clone(),
        };
        key(&panels[0], (190, TOP as i32 + 210), curves.iter().map(named).zip(colours()))?;
        let reliability = [&format!("Reliability on {which}"), "predicted probability", "share of rows in the class"];
        square(&panels[1], reliability, curves.iter().map(|class| &class.reliability))?;
        panels.get(2).map_or(Ok(()), |panel| bars(panel, &importances))
    })
}
