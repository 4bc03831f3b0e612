//! Each input's effect: its partial dependence with a band, and its strongest interaction.

use ndarray::Array1;
use plotters::prelude::*;

use super::axis::{Axis, band, chart, rug, write_centred};
use super::canvas::{Area, Drawn, GROUPS, MODEL, Underlay, canvas, key};
use super::dependence::Dependence;
use super::subject::{CodedRows, Subject};
use crate::Result;
use crate::cli::settings::{self, commonest, thinned};
use crate::text::label;

const MOST_PANELS: usize = 12;
const MOST_LEVELS: usize = 12;
const POINTS: usize = 25;
const PANEL: (u32, u32) = (380, 300);
/// An interaction is drawn from this share of the largest effect's RMS.
const VISIBLE: f64 = 0.1;

struct Effect {
    /// The input's axis. It is vertical for a category.
    along: Axis,
    is_category: bool,
    positions: Vec<f64>,
    data: Vec<f64>,
    dependence: Dependence,
}

impl Effect {
    fn new(subject: &Subject<'_>, training: &CodedRows, at: usize) -> Result<Self> {
        let column = &subject.schema.columns[at];
        let is_category = column.levels().is_some();
        let observed = training.codes.column(at);
        let (along, positions, codes) = if is_category {
            let codes = Vec::from_iter(commonest(observed.iter().copied()).into_iter().take(MOST_LEVELS).rev());
            let labels = codes.iter().map(|&code| label(&column.cell(code).text(), 14)).collect();
            (Axis::labelled(&column.name, labels), Vec::from_iter((0..codes.len()).map(|i| i as f64)), codes)
        } else {
            let along = subject.axis(at, 0.0);
            let positions = Vec::from_iter((0..POINTS).map(|i| along.at(i as f64 / (POINTS - 1) as f64)));
            let codes = positions.iter().map(|&position| along.value(position)).collect();
            (along, positions, codes)
        };
        let data = thinned(observed.len(), 300).into_iter().map(|row| along.position(observed[row]));
        Ok(Self {
            data: data.filter(|&position| along.contains(position)).collect(),
            dependence: Dependence::new(subject, at, &codes)?,
            along,
            is_category,
            positions,
        })
    }

    fn draw(&self, area: &Area<'_>, target: &Axis, under: &mut Underlay) -> Drawn {
        let Self { along, positions, dependence: Dependence { mean, ends, groups, .. }, .. } = self;
        let line = |curve: &Array1<f64>| Vec::from_iter(positions.iter().copied().zip(curve.iter().copied()));
        key(area, (target.left() as i32, 0), groups.iter().map(|group| group.0.clone()).zip(GROUPS))?;
        if self.is_category {
            let mut chart = chart(area, "", target, along)?;
            for (at, (level, mean)) in line(mean).into_iter().enumerate() {
                let ends = ends.each_ref().map(|end| (end[at], level));
                chart.draw_series([PathElement::new(ends, MODEL.mix(0.35).stroke_width(5))])?;
                chart.draw_series([Circle::new((mean, level), 4, MODEL.filled())])?;
            }
            for ((_, curve), colour) in groups.iter().zip(GROUPS) {
                chart.draw_series(
                    line(curve).into_iter().map(|(level, mean)| Circle::new((mean, level), 3, colour.filled())),
                )?;
            }
            return Ok(());
        }
        let mut chart = chart(area, "", along, target)?;
        under.curve(&chart, &band(positions, ends), MODEL.mix(0.25).filled());
        groups
            .iter()
            .zip(GROUPS)
            .for_each(|((_, curve), colour)| under.curve(&chart, &line(curve), colour.stroke_width(2)));
        under.curve(&chart, &line(mean), MODEL.stroke_width(3));
        rug(&mut chart, target, self.data.iter().copied())
    }
}

/// The effects of these columns, or if they are to be `ranked`, of those that matter most.
pub fn effects(subject: &Subject<'_>, mut columns: Vec<usize>, ranked: bool) -> Result<String> {
    if ranked {
        let importances = subject.model.explain()?;
        columns.sort_by(|&a, &b| importances[b].1.total_cmp(&importances[a].1));
        columns.truncate(MOST_PANELS);
    }
    let training = subject.training(20_000);
    let mut effects: Vec<_> = columns.iter().map(|&at| Effect::new(subject, &training, at)).collect::<Result<_>>()?;
    let largest = effects.iter().map(|effect| effect.dependence.mean.std(0.0)).fold(0.0, f64::max);
    for Effect { dependence, .. } in
        effects.iter_mut().filter(|effect| effect.dependence.interaction <= VISIBLE * largest)
    {
        dependence.groups.clear();
    }
    // One scale for all, so that a small effect looks small.
    let curves = effects.iter().map(|effect| &effect.dependence);
    let curves = curves.flat_map(|found| found.groups.iter().map(|group| &group.1).chain(&found.ends));
    let target = Axis::over(&subject.target, curves.flatten().copied(), 0.06);
    let across = if effects.len() == 4 { 2 } else { effects.len().min(if effects.len() > 9 { 4 } else { 3 }) };
    let down = effects.len().div_ceil(across);
    let width = (PANEL.0 * across as u32).max(640);
    let bands = if subject.model.samples().is_empty() { "" } else { ", with 95% of the function" };
    let given = settings::describe(&subject.schema, &subject.held, subject.given.iter().copied());
    let held = if given.is_empty() { "Averaged".into() } else { format!("At {given}, averaged") };
    let caption = format!("{held} over the rows. Other colours show the strongest interaction");
    canvas((width, PANEL.1 * down as u32 + 60), |area, under| {
        write_centred(area, &format!("{} along each input{bands}", subject.target), 19, (width / 2, 22), width)?;
        write_centred(area, &caption, 14, (width / 2, 46), width)?;
        let panels = area.split_vertically(60).1.split_evenly((down, across));
        effects.iter().zip(&panels).try_for_each(|(effect, panel)| effect.draw(panel, &target, under))
    })
}
