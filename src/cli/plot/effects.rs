//! Each input's effect: the mean and its band along that input, with the others held.

use ndarray::{Array1, Axis as Dimension};
use plotters::prelude::*;

use super::axis::{Axis, band, chart, rug, write_centred};
use super::canvas::{Area, Drawn, MODEL, Underlay, canvas};
use super::subject::{CodedRows, Subject};
use crate::Result;
use crate::cli::settings::{self, commonest, thinned};
use crate::text::label;

const MOST_PANELS: usize = 12;
const MOST_LEVELS: usize = 12;
const POINTS: usize = 100;
const PANEL: (u32, u32) = (380, 290);

struct Effect {
    /// The input's axis. It is vertical for a category.
    along: Axis,
    is_category: bool,
    positions: Vec<f64>,
    data: Vec<f64>,
    mean: Array1<f64>,
    ends: [Array1<f64>; 2],
}

impl Effect {
    fn new(subject: &Subject<'_>, training: &CodedRows, at: usize) -> Result<Self> {
        let column = &subject.schema.columns[at];
        let is_category = column.levels().is_some();
        let observed = training.codes.column(at);
        let (along, (positions, x)) = if is_category {
            let codes: Array1<f64> = commonest(observed.iter().copied()).into_iter().take(MOST_LEVELS).rev().collect();
            let labels = codes.iter().map(|&code| label(&column.cell(code).text(), 14)).collect();
            let positions = (0..codes.len()).map(|i| i as f64).collect();
            (Axis::labelled(&column.name, labels), (positions, subject.slice(&[at], &codes.insert_axis(Dimension(1)))?))
        } else {
            let along = subject.axis(at, 0.0);
            (along.clone(), subject.sweep(at, &along, POINTS)?)
        };
        let data = thinned(observed.len(), 300).into_iter().map(|row| along.position(observed[row]));
        let mean = subject.model.predict_mean(&x)?;
        Ok(Self {
            data: data.filter(|&position| along.contains(position)).collect(),
            ends: subject.predict(&x)?.map_or_else(|| [mean.clone(), mean.clone()], |found| found.latent_band()),
            mean,
            along,
            is_category,
            positions,
        })
    }

    fn draw(&self, area: &Area<'_>, target: &Axis, under: &mut Underlay) -> Drawn {
        let Self { along, positions, mean, ends, .. } = self;
        if self.is_category {
            let mut chart = chart(area, "", target, along)?;
            for (at, (&level, &mean)) in positions.iter().zip(mean).enumerate() {
                let ends = ends.each_ref().map(|end| (end[at], level));
                chart.draw_series([PathElement::new(ends, MODEL.mix(0.35).stroke_width(5))])?;
                chart.draw_series([Circle::new((mean, level), 4, MODEL.filled())])?;
            }
            return Ok(());
        }
        let mut chart = chart(area, "", along, target)?;
        under.curve(&chart, &band(positions, ends), MODEL.mix(0.25).filled());
        let line: Vec<_> = positions.iter().copied().zip(mean.iter().copied()).collect();
        under.curve(&chart, &line, MODEL.stroke_width(2));
        rug(&mut chart, target, self.data.iter().copied())
    }
}

/// The effects of these columns, or if they are to be `ranked`, of those that matter most.
pub fn effects(subject: &Subject<'_>, mut columns: Vec<usize>, ranked: bool) -> Result<String> {
    if ranked {
        columns = subject.relevance(&columns)?.into_iter().take(MOST_PANELS).map(|ranked| ranked.0).collect();
    }
    let training = subject.training(20_000);
    let effects: Vec<Effect> = columns.iter().map(|&at| Effect::new(subject, &training, at)).collect::<Result<_>>()?;
    subject.warnings.borrow_mut().truncate(1);
    // One scale for all, so that a small effect looks small.
    let heights = effects.iter().flat_map(|effect| band(&effect.positions, &effect.ends));
    let target = Axis::over(subject.target, heights.map(|dot| dot.1), 0.06);
    let across = if effects.len() == 4 { 2 } else { effects.len().min(if effects.len() > 9 { 4 } else { 3 }) };
    let down = effects.len().div_ceil(across);
    let width = (PANEL.0 * across as u32).max(640);
    let bands = if subject.model.samples().is_empty() { "" } else { ", with 95% of the function" };
    let given = settings::describe(&subject.schema, &subject.held, subject.given.iter().copied());
    let held = if given.is_empty() { "The others are".into() } else { format!("At {given}. Any others are") };
    canvas((width, PANEL.1 * down as u32 + 36), |area, under| {
        write_centred(area, &format!("{} along each input{bands}", subject.target), 19, (width / 2, 22), width)?;
        write_centred(area, &format!("{held} held at their median or commonest level"), 14, (width / 2, 46), width)?;
        let panels = area.split_vertically(36).1.split_evenly((down, across));
        effects.iter().zip(&panels).try_for_each(|(effect, panel)| effect.draw(panel, &target, under))
    })
}
