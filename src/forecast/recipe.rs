//! The model of every series: one fixed structure with priors, which forecasts better than a search does (Corani,
//! Benavoli and Zaffalon 2021). docs/series.md lists its summands.
//!
//! Time counts cycles of the longest season from the first row, and the target is in units of its usual change in a cycle.

use std::f64::consts::TAU;
use std::ops::Range;

use ndarray::{Array2, ArrayView2};

use super::grid::Season;
use crate::state_space::{Factor, Harmonic, StateSpace, spectrum};

/// The level's variance, which is wide enough to be flat, and the slope's.
const LEVEL: f64 = 1e4;
const SLOPE: f64 = 0.25;

/// What a summand explains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Component {
    Trend,
    Season(&'static str),
    Features,
}

/// The rows of a series and of its future, as the coordinates that the factors read.
pub(super) struct Recipe {
    pub coordinates: Array2<f64>,
    /// From the shortest on. The cosine and the sine of each one's phase follow the time and the line.
    seasons: Vec<Season>,
    /// In steps.
    cycle: f64,
    /// The coordinates of each group of regressors that share a variance, and of those that reshape the day.
    regressors: Vec<Range<usize>>,
    day_types: Range<usize>,
}

/// A model at one point of the prior, and what each of its terms explains.
pub(super) struct Candidate {
    pub model: StateSpace,
    pub noise_variance: f64,
    pub components: Vec<Component>,
}

/// Turns standard normal numbers, one after the other, into a model's terms.
struct Builder<'a> {
    normals: &'a [f64],
    used: usize,
    factors: Vec<Factor>,
    terms: Vec<(f64, Vec<usize>)>,
    components: Vec<Component>,
}

impl Builder<'_> {
    /// The next hyperparameter, whose prior is log-normal with this median and this std of the logarithm.
    fn next(&mut self, median: f64, spread: f64) -> f64 {
        self.used += 1;
        median * (spread * self.normals.get(self.used - 1).unwrap_or(&0.0)).exp()
    }

    fn add(&mut self, component: Component, std: f64, factors: impl IntoIterator<Item = Factor>) {
        let first = self.factors.len();
        self.factors.extend(factors);
        self.terms.push((std * std, (first..self.factors.len()).collect()));
        self.components.push(component);
    }
}

/// The periodic kernel less its mean, at unit variance, in at most `most` harmonics. On a whole number of steps, the
/// harmonics beyond half of that number fall onto the lower ones.
fn cycle_shape(coordinate: usize, steps: f64, lengthscale: f64, most: usize) -> Factor {
    let whole = Some(steps.round() as usize).filter(|&whole| (steps - whole as f64).abs() < 1e-6);
    // A floor keeps every harmonic possible, and their number the same at any lengthscale.
    let mut harmonics = vec![Harmonic { share: 1e-9, derivative: 0.0 }; most.min((0.5 * steps + 1e-6) as usize)];
    for (k, harmonic) in spectrum(lengthscale).into_iter().enumerate() {
        let alias = whole.map_or(k, |whole| (k % whole).min(whole - k % whole));
        harmonics.get_mut(alias.wrapping_sub(1)).into_iter().for_each(|sum| sum.share += harmonic.share);
    }
    let total: f64 = harmonics.iter().map(|harmonic| harmonic.share).sum();
    harmonics.iter_mut().for_each(|harmonic| harmonic.share /= total);
    Factor::Harmonics { coordinate, radius: 1.0, first: 1, harmonics }
}

impl Recipe {
    /// Each row has a position and a place on the wall clock, both in steps, and a row of each group of `regressors`
    /// and of `day_types`.
    pub fn new(
        [positions, clock]: [&[f64]; 2],
        (seasons, cycle): (&[Season], f64),
        regressors: &[Array2<f64>],
        day_types: ArrayView2<'_, f64>,
    ) -> Self {
        let mut width = 3 + 2 * seasons.len();
        let mut place = |count: usize| {
            width += count;
            width - count..width
        };
        let groups = Vec::from_iter(regressors.iter().filter(|group| group.ncols() > 0));
        let places = Vec::from_iter(groups.iter().map(|group| place(group.ncols())));
        let of_day_types = place(day_types.ncols());
        let mut flat = Vec::with_capacity(positions.len() * width);
        for (row, (position, clock)) in positions.iter().zip(clock).enumerate() {
            let time = (position - positions[0]) / cycle;
            flat.extend([time, LEVEL.sqrt(), SLOPE.sqrt() * time]);
            let phases = seasons.iter().map(|season| (TAU * (clock / season.steps).fract()).sin_cos());
            flat.extend(phases.flat_map(|(sin, cos)| [cos, sin]));
            groups.iter().for_each(|group| flat.extend(group.row(row)));
            flat.extend(day_types.row(row));
        }
        let coordinates = Array2::from_shape_vec((positions.len(), width), flat).expect("whole rows");
        Self { coordinates, seasons: seasons.into(), cycle, regressors: places, day_types: of_day_types }
    }

    /// The harmonics of the season of this rank. They cost the square of their number, so a longer season has only
    /// enough for what the shorter ones cannot show.
    fn most_harmonics(&self, rank: usize) -> usize {
        match (self.seasons[0].name, self.seasons[rank].name) {
            ("day", "day") => 16,
            ("day", "week") => 10,
            ("day", _) => 4,
            _ if rank == 0 => 26,
            _ => 20,
        }
    }

    /// Adds a season, whose shape drifts as a random walk. The shortest of several also changes in other ways.
    fn add_season(&self, all: &mut Builder<'_>, rank: usize) {
        let (season, longest) = (self.seasons[rank], self.seasons.len() - 1);
        let shape =
            |rank: usize, lengthscale, most| cycle_shape(3 + 2 * rank, self.seasons[rank].steps, lengthscale, most);
        let component = Component::Season(season.name);
        let (size, drift, lengthscale) = (all.next(0.36, 1.3), all.next(0.12, 1.0), all.next(0.5, 0.55));
        let walk = Factor::Walk { coordinate: 0, offset: (size / drift).powi(2) };
        all.add(component, drift, [walk, shape(rank, lengthscale, self.most_harmonics(rank))]);
        if rank == 0 && longest > 0 {
            // The shape strays for a while, as with the weather, and then returns.
            let (std, cycles, width) = (all.next(0.2, 1.0), all.next(3.0, 1.0), all.next(0.7, 0.55));
            all.add(component, std, [Factor::matern(1, cycles * season.steps / self.cycle), shape(0, width, 8)]);
        }
        if rank == 0 && longest > 0 && self.seasons[longest].name == "year" {
            let (std, of_year) = (all.next(0.2, 1.3), shape(longest, 1.0, if season.name == "day" { 1 } else { 2 }));
            all.add(component, std, [of_year, shape(0, lengthscale, 4)]);
        }
        if season.name == "day" && !self.day_types.is_empty() {
            let std = all.next(0.2, 1.3);
            all.add(Component::Season("week"), std, [Factor::Linear(self.day_types.clone()), shape(0, lengthscale, 8)]);
        }
    }

    /// The model whose hyperparameters are this many prior stds from their medians, and the number of those.
    pub fn at(&self, normals: &[f64]) -> (Candidate, usize) {
        let mut all = Builder { normals, used: 0, factors: Vec::new(), terms: Vec::new(), components: Vec::new() };
        let noise = all.next(0.35, 0.9);
        all.add(Component::Trend, 1.0, [Factor::Linear(1..3)]);
        let drift = all.next(0.4, 0.7);
        all.add(Component::Trend, drift, [Factor::Walk { coordinate: 0, offset: 0.0 }]);
        let (std, lengthscale) = (all.next(0.6, 0.7), all.next(1.8, 0.7));
        all.add(Component::Trend, std, [Factor::matern(2, lengthscale)]);
        if self.cycle > 20.0 {
            // Where a cycle has many steps, the errors of neighbouring rows are alike.
            let (std, steps) = (all.next(0.3, 1.0), all.next(5.0, 1.5));
            all.add(Component::Trend, std, [Factor::matern(1, steps / self.cycle)]);
        }
        (0..self.seasons.len()).for_each(|rank| self.add_season(&mut all, rank));
        for group in &self.regressors {
            let std = all.next(0.5, 1.3);
            all.add(Component::Features, std, [Factor::Linear(group.clone())]);
        }
        let model = StateSpace::new(Some(0), all.factors, &all.terms, usize::MAX).expect("no limit on the states");
        (Candidate { model, noise_variance: noise * noise, components: all.components }, all.used)
    }
}
