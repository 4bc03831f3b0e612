//! Maximising each of many sample paths over a box: screen shared candidates, then climb from each
//! path's best few.
//! Points are inputs as the model holds them, and steps are in units of each input's scale.

use ndarray::{Array1, Array2, aview1};
use rand::RngExt;

use super::maximise::{Climber, Landscape, climb};
use crate::condition::Functions;
use crate::error::Result;
use crate::kernel::Embedding;
use crate::points::ranges;
use crate::progress::{Progress, Stage};
use crate::random::{Generator, normal};
use crate::solver::Context;

/// The share of candidates that is uniform over the box. The others lie near good observations.
const UNIFORM_SHARE: f64 = 0.2;
/// Steps that every start gets, and further steps that each path's best quarter gets.
const STEPS: [usize; 2] = [10, 25];

pub(crate) struct PathSearch<'a> {
    pub low: Array1<f64>,
    pub high: Array1<f64>,
    /// 1 to maximise, −1 to minimise.
    pub sign: f64,
    pub embedding: &'a Embedding,
    pub scales: Array1<f64>,
    /// The observations, and their distinct rows with the best target first.
    pub observed: &'a Array2<f64>,
    pub ranking: &'a [u32],
    pub candidates: usize,
    pub starts: usize,
}

impl PathSearch<'_> {
    /// One maximiser for each sample.
    pub fn run(&self, context: &Context<'_>, functions: &Functions, generator: &mut Generator) -> Result<Array2<f64>> {
        let starts = self.screen(context, functions, generator)?;
        let mut paths = Paths { search: self, context, functions, each: starts.len() / functions.draws(), done: 0 };
        let widest = ((&self.high - &self.low) / &self.scales).fold(0.0, |most: f64, &width| most.max(width)).min(1.0);
        let found = paths.evaluate(&starts, &Vec::from_iter(0..starts.len()))?;
        let start = |(point, (value, gradient)): (_, (_, Option<_>))| Climber {
            point,
            value,
            gradient: gradient.unwrap_or_default(),
            length: 0.0,
        };
        let mut climbers: Vec<Climber> = starts.into_iter().zip(found).map(start).collect();
        for (steps, kept) in STEPS.into_iter().zip([paths.each.div_ceil(4), 1]) {
            climbers.iter_mut().for_each(|climber| climber.length = 0.1 * widest);
            climb(&mut paths, &mut climbers, steps)?;
            climbers.chunks_mut(paths.each).for_each(|of_path| of_path.sort_by(|a, b| b.value.total_cmp(&a.value)));
            climbers =
                climbers.into_iter().enumerate().filter(|(i, _)| i % paths.each < kept).map(|(_, best)| best).collect();
            paths.each = kept;
        }
        Ok(Array2::from_shape_fn((climbers.len(), self.low.len()), |(i, k)| climbers[i].point[k]))
    }

    fn candidate(&self, generator: &mut Generator) -> Vec<f64> {
        let uniform = generator.random_bool(UNIFORM_SHARE);
        // Ranks and distances are log-uniform, so that the best rows get candidates both near and far.
        let rank = (self.ranking.len() as f64 + 1.0).powf(generator.random::<f64>().sqrt()) as usize;
        let centre = self.observed.row(self.ranking[rank.clamp(1, self.ranking.len()) - 1] as usize);
        let spread = 0.6 * 0.2f64.powf(generator.random());
        let coordinate = |(((&low, &high), centre), &scale): (((&f64, &f64), &f64), &f64)| {
            let near = centre.clamp(low, high) + spread * (high - low).min(scale) * normal(generator);
            (if uniform { low + (high - low) * generator.random::<f64>() } else { near }).clamp(low, high)
        };
        self.low.iter().zip(&self.high).zip(centre).zip(&self.scales).map(coordinate).collect()
    }

    /// Each sample's best candidates, in runs of equal length.
    fn screen(&self, context: &Context<'_>, functions: &Functions, generator: &mut Generator) -> Result<Vec<Vec<f64>>> {
        let dims = self.low.len();
        let each = self.starts.min(self.candidates);
        let mut best: Vec<Vec<(f64, Vec<f64>)>> = vec![Vec::new(); functions.draws()];
        for rows in ranges(self.candidates, functions.chunk_rows(context.engine)) {
            context
                .observer
                .tell(&Progress::new(Stage::Evaluating, 0.5 * rows.start as f64 / self.candidates as f64))?;
            let flat = rows.clone().flat_map(|_| self.candidate(generator)).collect();
            let points = Array2::from_shape_vec((rows.len(), dims), flat).expect("one row for each");
            let values = functions.samples(context.engine, &self.embedding.apply(points.clone().into()))?;
            for (values, point) in values.rows().into_iter().zip(points.rows()) {
                for (held, value) in best.iter_mut().zip(values.iter().map(|value| self.sign * value)) {
                    if held.len() < each || value > held[each - 1].0 {
                        held.insert(held.partition_point(|other| other.0 >= value), (value, point.to_vec()));
                        held.truncate(each);
                    }
                }
            }
        }
        Ok(best.into_iter().flatten().map(|(_, point)| point).collect())
    }
}

/// The sample paths as objectives. Each run of `each` consecutive climbers is on one path.
struct Paths<'a> {
    search: &'a PathSearch<'a>,
    context: &'a Context<'a>,
    functions: &'a Functions,
    each: usize,
    /// The steps so far.
    done: usize,
}

impl Landscape for Paths<'_> {
    const STRIDES: &'static [f64] = &[1.0];
    const SHRINK: f64 = 1.0 / 3.0;

    fn evaluate(&self, points: &[Vec<f64>], climbers: &[usize]) -> Result<Vec<(f64, Option<Array1<f64>>)>> {
        let PathSearch { embedding, scales, sign, .. } = self.search;
        let x = Array2::from_shape_fn((points.len(), scales.len()), |(i, k)| points[i][k]);
        let paths: Vec<u32> = climbers.iter().map(|climber| (climber / self.each) as u32).collect();
        // Each row is the gradient in the embedded coordinates, and then the value.
        let found =
            self.functions.sample_derivatives(self.context.engine, &embedding.apply(x.clone().into()), &paths)?;
        let each = x.rows().into_iter().zip(found.rows());
        Ok(each
            .map(|(x, row)| (sign * row[row.len() - 1], Some(embedding.pull_back(x, &row) * scales * *sign)))
            .collect())
    }

    fn prepare(&mut self, _: &mut [Climber]) -> Result<()> {
        self.done += 1;
        let share = self.done as f64 / STEPS.iter().sum::<usize>() as f64;
        self.context.observer.tell(&Progress::new(Stage::Evaluating, 0.5 + 0.5 * share))
    }

    fn stepped(&self, from: &[f64], step: &mut Array1<f64>) -> Option<Vec<f64>> {
        let PathSearch { low, high, scales, .. } = self.search;
        let to: Vec<f64> = (0..from.len()).map(|k| (from[k] + step[k] * scales[k]).clamp(low[k], high[k])).collect();
        *step = (&aview1(&to) - &aview1(from)) / scales;
        Some(to)
    }
}
