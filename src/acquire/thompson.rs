//! Parallel Thompson sampling: each member of a batch is the optimum of a fresh posterior sample.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use ndarray::{Array1, Array2, ArrayRef2};
use rand::RngExt;

use super::Screen;
use super::paths::PathSearch;
use crate::backend::Workload;
use crate::condition::Functions;
use crate::error::{Result, invalid, require};
use crate::limits;
use crate::model::Posterior;
use crate::points::{Coding, Points, ranges};
use crate::random::{Generator, Stream, mix};

/// Far more than help. Beyond them a search would run for days.
const MOST_STARTS: usize = 1_000_000;
const MOST_SCREENED: usize = 1_000_000_000;

/// Samples that are solved together. More would cost memory and gain no speed.
const GROUP: usize = 256;
/// The number of random features in each group's prior draws.
const FEATURES: usize = 2048;

/// Chooses a batch of next experiments, over a box or from a set of candidates.
///
/// A batch has exactly the size asked for. It has no repeats, and nothing that is observed or
/// pending. The solves must converge.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// # let posterior = Gp::default().fit(&x, &y)?;
/// let batch = Thompson::maximize().with_batch_size(4).suggest(&posterior, [0.0..=3.0])?;
/// assert!(batch.iter().all(|x| (x - 1.57).abs() < 0.7));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Thompson {
    pub(super) sign: f64,
    pub(super) batch_size: usize,
    seed: u64,
    pending: Option<Array2<f64>>,
    screened: usize,
    starts: usize,
}

impl Thompson {
    /// Looks for large values of the target.
    pub fn maximize() -> Self {
        Self { sign: 1.0, batch_size: 1, seed: 0, pending: None, screened: 10_000, starts: 8 }
    }

    /// Looks for small values of the target.
    pub fn minimize() -> Self {
        Self { sign: -1.0, ..Self::maximize() }
    }

    /// The number of experiments to choose; by default 1.
    pub fn with_batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// The seed; by default 0. The draws also depend on the observations and the number of pending rows,
    /// so one seed serves a whole campaign.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Experiments that are under way, and are not to be chosen again.
    pub fn with_pending<A: Copy + Into<f64>>(self, pending: &ArrayRef2<A>) -> Self {
        Self { pending: Some(pending.mapv(Into::into)), ..self }
    }

    /// Over a box, the number of random points that are screened for starts; by default 10,000.
    pub fn with_screened_points(self, points: usize) -> Self {
        Self { screened: points, ..self }
    }

    /// Over a box, the number of starts of gradient ascent on each sample; by default 8.
    pub fn with_starts(self, starts: usize) -> Self {
        Self { starts, ..self }
    }

    /// The digests of the rows that may not be chosen, after checking the options.
    pub(super) fn taken(&self, posterior: &Posterior) -> Result<HashSet<u128>> {
        require!(self.batch_size > 0, "the batch size must be at least 1");
        limits::SUGGESTIONS.check(self.batch_size)?;
        let pending = self.pending.as_ref().map(|rows| posterior.model.read(rows, "the pending set")).transpose()?;
        Ok(pending
            .iter()
            .chain([&posterior.model.data.x])
            .flat_map(|set| (0..set.len()).map(|i| set.digest(i)))
            .collect())
    }

    fn round_seed(&self, posterior: &Posterior) -> u64 {
        mix(mix(!self.seed, posterior.rows() as u64), self.pending.as_ref().map_or(0, |rows| rows.nrows() as u64))
    }

    /// One sample for each member, a group at a time. If the batch exceeds [`GROUP`], half the samples are antithetic
    /// (reflected about the mean), which halves the work.
    pub(super) fn groups(&self, posterior: &Posterior) -> impl Iterator<Item = Result<Functions>> {
        let size = self.batch_size.div_ceil(self.batch_size.div_ceil(2 * GROUP));
        ranges(self.batch_size, size).flat_map(move |members| {
            let images = if self.batch_size > GROUP { members.len() / 2 } else { 0 };
            let seed = mix(self.round_seed(posterior), members.start as u64);
            let drawn = posterior.draw(members.len() - images, FEATURES, seed);
            let mirrored = drawn.as_ref().ok().filter(|_| images > 0).map(|original| Ok(original.mirrored(images)));
            std::iter::once(drawn).chain(mirrored)
        })
    }

    /// A batch from a box, with one range for each input: batch size × inputs.
    /// A range with equal ends holds that input fixed.
    pub fn suggest(
        &self,
        posterior: &Posterior,
        bounds: impl IntoIterator<Item = RangeInclusive<f64>>,
    ) -> Result<Array2<f64>> {
        let posterior = &posterior.alone()?;
        let model = &*posterior.model;
        let mut taken = self.taken(posterior)?;
        model.require_gradients("has no box to search; give candidates")?;
        require!(
            self.screened > 0 && self.starts > 0,
            "the numbers of screened points and of starts must be at least 1"
        );
        require!(
            self.starts <= MOST_STARTS && self.screened <= MOST_SCREENED,
            "a search takes at most {MOST_STARTS} starts and {MOST_SCREENED} screened points; ask for fewer"
        );
        limits::check_memory(
            4.0 * (GROUP * (posterior.inputs() + 8)) as f64 * self.starts.min(self.screened) as f64,
            "this search",
            "use fewer starts",
        )?;
        let corners = corners(bounds, posterior.inputs())?;
        let coding = &model.data.coding;
        let held = coding.hold(Points::from(corners.clone()), "a bound")?;
        model.data.structure.check(&held.coordinates, "a bound")?;
        let structure = &model.data.structure;
        let tasks = structure.inputs.tasks.iter().flat_map(|tasks| tasks.places.clone());
        for k in structure.levels.iter().flat_map(|level| level.0.places.clone()).chain(tasks) {
            require!(
                corners[(0, k)] == corners[(1, k)],
                "input {k} (counting from 0) is the number of a level; hold it at one, or choose among candidates"
            );
        }
        let embedding = &model.conditioned.embedding;
        embedding.apply_checked(held.clone())?;
        let mut ranking: Vec<u32> = (0..model.conditioned.support.len() as u32).collect();
        let targets = posterior.functions().columns().outputs_of(&model.conditioned.rhs);
        let signed_target = |&row: &u32| self.sign * targets.row(row as usize).sum();
        ranking.sort_by(|a, b| signed_target(b).total_cmp(&signed_target(a)));
        ranking.iter_mut().for_each(|row| *row = model.conditioned.support[*row as usize]);
        if let Some(member) = &model.joint {
            ranking = ranking.iter().filter_map(|row| Some(member.rows.binary_search(row).ok()? as u32)).collect();
        }
        let [low, high] = [0, 1].map(|side| held.coordinates.row(side).to_owned());
        let search = PathSearch {
            low,
            high,
            sign: self.sign,
            embedding,
            scales: embedding.scales().into(),
            observed: &model.data.x.coordinates,
            ranking: &ranking,
            candidates: self.screened,
            starts: self.starts,
        };

        let call = posterior.runtime.call(Workload { columns: self.batch_size.min(GROUP), ..posterior.workload() })?;
        let generator = &mut Stream::Candidates.generator(self.round_seed(posterior), 0);
        let mut batch = Array2::zeros((0, posterior.inputs()));
        for functions in self.groups(posterior) {
            for optimum in search.run(&call.context(self.seed), &functions?, generator)?.rows() {
                // A point on a face gets that face's value exactly.
                let unscale = |k: usize| match optimum[k] {
                    z if z <= search.low[k] => corners[(0, k)],
                    z if z >= search.high[k] => corners[(1, k)],
                    z => coding.release(k, z).clamp(corners[(0, k)], corners[(1, k)]),
                };
                let point = (0..posterior.inputs()).map(unscale).collect();
                let point = untaken(point, &corners, coding, &mut taken, generator)?;
                batch.push_row(point.view()).expect("one value for each input");
            }
        }
        Ok(batch)
    }

    /// A batch from a set of candidates, as row numbers. Rows with equal inputs count as one.
    pub fn choose<A: Copy + Into<f64>>(&self, posterior: &Posterior, candidates: &ArrayRef2<A>) -> Result<Vec<usize>> {
        let mut screen = self.screen(posterior)?;
        screen.push(candidates, |row| row)?;
        screen.finish()
    }

    /// [`Thompson::choose`] for candidates that come in pieces, in memory that does not grow with their number.
    pub fn screen<T: Clone>(&self, posterior: &Posterior) -> Result<Screen<T>> {
        Screen::new(self, &posterior.alone()?)
    }
}

/// The lower and upper corner of the box, after checking them.
fn corners(bounds: impl IntoIterator<Item = RangeInclusive<f64>>, inputs: usize) -> Result<Array2<f64>> {
    let ends: Vec<[f64; 2]> = bounds.into_iter().map(|range| [*range.start(), *range.end()]).collect();
    require!(ends.len() == inputs, "there are {} bounds for {inputs} inputs; give a range for each input", ends.len());
    for (k, &[low, high]) in ends.iter().enumerate() {
        require!(
            (high - low).is_finite(),
            "the bounds of input {k} (counting from 0) must be finite, not {low} and {high}"
        );
        require!(low <= high, "the bounds of input {k} (counting from 0) are reversed: {low} is above {high}");
    }
    Ok(Array2::from_shape_fn((2, inputs), |(side, k)| ends[k][side]))
}

/// The point, or if it is taken a random one near it. Several samples often peak in one corner.
fn untaken(
    optimum: Array1<f64>,
    corners: &Array2<f64>,
    coding: &Coding,
    taken: &mut HashSet<u128>,
    generator: &mut Generator,
) -> Result<Array1<f64>> {
    for attempt in 0..200 {
        let share = (0.02 * f64::from(attempt)).min(1.0);
        let mut nudge = |k: usize| {
            let low = corners[(0, k)];
            let high = corners[(1, k)];
            (optimum[k] + share * (low + (high - low) * generator.random::<f64>() - optimum[k])).clamp(low, high)
        };
        let point = Points::from(Array2::from_shape_fn((1, optimum.len()), |(_, k)| nudge(k)));
        if taken.insert(coding.hold(point.clone(), "a suggestion")?.digest(0)) {
            return Ok(point.coordinates.row(0).to_owned());
        }
    }
    Err(invalid!(
        "the box has too few distinct points that are neither observed nor pending; widen a bound, or ask for a smaller batch"
    ))
}

#[cfg(test)]
mod tests {
    use ndarray::{Axis, array, s};

    use super::*;
    use crate::{Gp, Kernel, Trend};

    #[test]
    fn a_large_batch_has_mirror_images_with_the_posteriors_spread() {
        let x = Array2::from_shape_fn((12, 1), |(i, _)| i as f64);
        let kernel = Kernel::matern32().with_lengthscale(2.0).with_signal_variance(1.0);
        let gp = Gp::new(kernel).with_noise_variance(0.1).with_trend(Trend::Linear);
        let model = gp.fit(&x, &x.column(0).mapv(|x| x.sin() + 0.3 * x)).unwrap();
        let queries = array![[3.4], [20.0]];
        let points = model.model.embed(&queries, "a query").unwrap();
        let call = model.runtime.call(model.workload()).unwrap();
        let values =
            |group: Result<Functions>| model.model.in_units(group.unwrap().samples(&call.engine, &points).unwrap());
        let groups: Vec<_> = Thompson::maximize().with_batch_size(1001).groups(&model).map(values).collect();
        assert_eq!(groups.iter().map(|group| group.ncols()).collect::<Vec<_>>(), [251, 250, 250, 250]);
        let exact = model.predict(&queries).unwrap();
        let middles = (&groups[0].slice(s![.., ..250]) + &groups[1]) / 2.0 - exact.mean.insert_axis(Axis(1));
        assert!(middles.iter().all(|gap| gap.abs() < 1e-4));
        let ratios = groups[3].std_axis(Axis(1), 0.0) / exact.latent_std;
        assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.15), "{ratios}");
    }
}
