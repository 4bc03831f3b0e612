//! Maximising each of many sample paths over a box: screen shared candidates, then climb from each
//! path's best few.
//!
//! The climb is projected gradient ascent with Barzilai–Borwein steps, which need no tuning to the
//! lengthscale. A step that does not gain is taken back. Points are inputs as the model holds them, and steps are in units
//! of each input's scale.

use ndarray::{Array1, Array2, Zip, s};
use rand::RngExt;

use crate::condition::Functions;
use crate::error::Result;
use crate::kernel::Embedding;
use crate::points::{ranges, select_rows};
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
        let mut points = self.screen(context, functions, generator)?;
        let mut each = points.nrows() / functions.draws();
        for (steps, kept) in STEPS.into_iter().zip([each.div_ceil(4), 1]) {
            let values = self.climb(context, functions, &mut points, each, steps)?;
            let mut order: Vec<u32> = (0..values.len() as u32).collect();
            for own in order.chunks_mut(each) {
                own.sort_by(|&a, &b| values[b as usize].total_cmp(&values[a as usize]));
            }
            let best: Vec<u32> = order.chunks(each).flat_map(|own| &own[..kept]).copied().collect();
            points = select_rows(&points, &best);
            each = kept;
        }
        Ok(points)
    }

    fn candidate(&self, generator: &mut Generator) -> Vec<f64> {
        let uniform = generator.random_bool(UNIFORM_SHARE);
        // Ranks and distances are log-uniform, so that the best rows get both close and far company.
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
    fn screen(&self, context: &Context<'_>, functions: &Functions, generator: &mut Generator) -> Result<Array2<f64>> {
        let dims = self.low.len();
        let each = self.starts.min(self.candidates);
        let mut best: Vec<Vec<(f64, Array1<f64>)>> = vec![Vec::new(); functions.draws()];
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
                        held.insert(held.partition_point(|other| other.0 >= value), (value, point.to_owned()));
                        held.truncate(each);
                    }
                }
            }
        }
        Ok(Array2::from_shape_fn((best.len() * each, dims), |(i, k)| best[i / each][i % each].1[k]))
    }

    /// Moves the points uphill, each run of `each` on its own path, and returns their values.
    fn climb(
        &self,
        context: &Context<'_>,
        functions: &Functions,
        points: &mut Array2<f64>,
        each: usize,
        steps: usize,
    ) -> Result<Array1<f64>> {
        let dims = points.ncols();
        let columns = (0..points.nrows()).map(|i| (i / each) as u32).collect::<Vec<_>>();
        // Each row is the gradient in units of the scales, and then the value.
        let evaluate = |points: &Array2<f64>| -> Result<Array2<f64>> {
            let found =
                functions.sample_derivatives(context.engine, &self.embedding.apply(points.clone().into()), &columns)?;
            let mut out = Array2::zeros((points.nrows(), dims + 1));
            for ((mut out, x), found) in out.rows_mut().into_iter().zip(points.rows()).zip(found.rows()) {
                out.slice_mut(s![..dims]).assign(&(self.embedding.pull_back(x, &found) * &self.scales));
                out[dims] = found[found.len() - 1];
            }
            Ok(out * self.sign)
        };
        let mut at = evaluate(points)?;
        let widest = ((&self.high - &self.low) / &self.scales).fold(0.0, |most: f64, &width| most.max(width)).min(1.0);
        let mut rates = at
            .slice(s![.., ..dims])
            .map_axis(ndarray::Axis(1), |derivative| 0.1 * widest / derivative.dot(&derivative).sqrt().max(1e-100));
        for step in 0..steps {
            context.observer.tell(&Progress::new(Stage::Evaluating, 0.5 + 0.5 * step as f64 / steps as f64))?;
            let trial = Array2::from_shape_fn(points.dim(), |(i, k)| {
                (points[(i, k)] + rates[i] * at[(i, k)] * self.scales[k]).clamp(self.low[k], self.high[k])
            });
            let found = evaluate(&trial)?;
            Zip::from(points.rows_mut())
                .and(at.rows_mut())
                .and(trial.rows())
                .and(found.rows())
                .and(&mut rates)
                .for_each(|mut point, mut at, trial, found, rate| {
                    if found[dims] > at[dims] {
                        let moved = (&trial - &point) / &self.scales;
                        let bend = moved.dot(&(&at - &found).slice(s![..dims]));
                        *rate = if bend > 0.0 { (moved.dot(&moved) / bend).min(10.0 * *rate) } else { 3.0 * *rate };
                        point.assign(&trial);
                        at.assign(&found);
                    } else {
                        *rate /= 3.0;
                    }
                });
        }
        Ok(at.column(dims).to_owned())
    }
}
