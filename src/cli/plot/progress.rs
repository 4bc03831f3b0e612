//! A campaign: each outcome run by run, and for each pair of goals the front.

use plotters::prelude::*;

use super::axis::{Axis, chart};
use super::canvas::{Area, Drawn, INK, MODEL, TEST, canvas};
use crate::campaign::{Aim, Mark, Outcome};
use crate::{Campaign, Experiment, Result};

/// With many goals, only the first so many pairs are drawn.
const MOST_PAIRS: usize = 6;

/// A picture of a campaign, as SVG.
pub fn campaign(campaign: &Campaign) -> Result<String> {
    let history = campaign.history();
    let outcomes = campaign.outcomes();
    let best = campaign.best_observed();
    let goals: Vec<usize> = (0..outcomes.len()).filter(|&k| outcomes[k].aim().is_objective()).collect();
    let pairs = goals.iter().flat_map(|&a| goals.iter().filter(move |&&b| b > a).map(move |&b| [a, b]));
    let pairs: Vec<[usize; 2]> = pairs.take(MOST_PAIRS).collect();
    let panels = outcomes.len() + pairs.len();
    let across = if panels == 4 { 2 } else { panels.min(3) };
    let down = panels.div_ceil(across);
    canvas((if panels == 1 { 720 } else { 480 } * across as u32, 410 * down as u32), |area, _| {
        let areas = area.split_evenly((down, across));
        (0..outcomes.len()).try_for_each(|k| progress(&areas[k], &outcomes[k], k, &history))?;
        pairs
            .iter()
            .zip(&areas[outcomes.len()..])
            .try_for_each(|(&pair, area)| front(area, outcomes, pair, &history, &best))
    })
}

/// A run that misses a limit is hollow.
fn dot(at: (f64, f64), is_within: bool) -> Circle<(f64, f64), i32> {
    Circle::new(at, 3, if is_within { MODEL.mix(0.7).filled() } else { INK.mix(0.6).into() })
}

fn progress(area: &Area<'_>, outcome: &Outcome, k: usize, history: &[Mark]) -> Drawn {
    let limits = [outcome.at_least, outcome.at_most, outcome.aim().level()].into_iter().flatten();
    let last = history.len().max(1) as f64;
    let across = Axis::over("experiment", [0.0, (last + 1.0).max(6.0)], 0.0);
    let values = history.iter().filter_map(|mark| mark.0[k]).chain(limits.clone());
    let up =
        Axis::over(&outcome.name, values.chain(history.iter().all(|mark| mark.0[k].is_none()).then_some(0.0)), 0.08);
    let failures = if history.iter().any(|mark| mark.0[k].is_none()) { ", × failed" } else { "" };
    let hollow = if history.iter().any(|mark| mark.0[k].is_some() && !mark.1) { ", ○ misses a limit" } else { "" };
    let title = match outcome.aim() {
        Aim::Extreme(_) | Aim::Target(_) => "Best so far",
        Aim::None => "Against the limit",
        Aim::Learn | Aim::Boundary(_) => "Readings",
    };
    let mut plot = chart(area, &format!("{title}{hollow}{failures}"), &across, &up)?;
    let mut steps: Vec<(f64, f64)> = Vec::new();
    for (number, (values, is_within)) in (1..).map(f64::from).zip(history) {
        let Some(value) = values[k] else {
            plot.draw_series([Cross::new((number, up.at(0.025)), 3, INK)])?;
            continue;
        };
        plot.draw_series([dot((number, value), *is_within)])?;
        let before = steps.last().map(|step| step.1);
        if *is_within && outcome.aim().objective(value) > before.and_then(|best| outcome.aim().objective(best)) {
            steps.extend(before.into_iter().chain([value]).map(|level| (number, level)));
        }
    }
    steps.extend(steps.last().map(|step| (last, step.1)));
    plot.draw_series([PathElement::new(steps, TEST.stroke_width(2))])?;
    let line = |limit: f64| PathElement::new([0.0, 1.0].map(|end| (across.at(end), limit)), INK);
    plot.draw_series(limits.map(line)).map(drop)
}

fn front(area: &Area<'_>, outcomes: &[Outcome], [a, b]: [usize; 2], history: &[Mark], best: &[Experiment]) -> Drawn {
    let dots: Vec<((f64, f64), bool)> =
        history.iter().filter_map(|mark| Some((mark.0[a].zip(mark.0[b])?, mark.1))).collect();
    let alone = dots.is_empty().then_some(0.0);
    let across = Axis::over(&outcomes[a].name, dots.iter().map(|dot| dot.0.0).chain(alone), 0.05);
    let up = Axis::over(&outcomes[b].name, dots.iter().map(|dot| dot.0.1).chain(alone), 0.05);
    let mut plot = chart(area, "Pareto front", &across, &up)?;
    plot.draw_series(dots.iter().map(|&(at, is_within)| dot(at, is_within)))?;
    let front = best
        .iter()
        .filter_map(|experiment| experiment.number(&outcomes[a].name).zip(experiment.number(&outcomes[b].name)));
    plot.draw_series(front.map(|at| Circle::new(at, 5, TEST.filled()))).map(drop)
}
