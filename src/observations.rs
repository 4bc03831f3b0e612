//! The rows that a model is fitted to.

use std::sync::Arc;

use crate::columnwise::median;
use crate::error::{Result, require};
use crate::kernel::Structure;
use crate::likelihood::{LatentMoments, Likelihood, Measurement};
use crate::points::{Coding, Points, first_occurrences};

/// One target's rows, in the user's order, and in the user's units or those of a transform.
#[derive(Clone, Debug)]
pub(crate) struct Observations {
    pub structure: Arc<Structure>,
    pub coding: Coding,
    pub x: Points,
    pub y: Vec<f64>,
    /// A model is conditioned on Gaussian observations alone. Any others are first replaced by their sites.
    pub likelihood: Likelihood,
    /// Each row's known noise variance.
    pub noise: Option<Vec<f64>>,
    /// Or else each row's noise variance over the shared one.
    pub relative_noise: Option<Vec<f64>>,
    pub exposures: Option<Vec<f64>>,
    /// How many rows each counts as. Where there is a noise, that divides its variance.
    pub weights: Option<Vec<f64>>,
    /// Each row's group, as [`group_of`] keys it.
    pub groups: Option<Vec<f64>>,
    /// Whether the shared noise variance is added to the known ones.
    pub has_extra_noise: bool,
    /// The prior variance of a trend's coefficients, where these are the sites of a likelihood that has one.
    pub trend_variance: Option<f64>,
}

/// The evidence about a shared noise variance in the rows that have the same inputs, which merging them loses.
#[derive(Clone, Copy, Default)]
pub(crate) struct Repeats {
    /// The number of rows after the first.
    pub twins: f64,
    /// The degrees of freedom of `scatter`. Mere copies have none, since they are no evidence of a low noise.
    pub freedom: f64,
    /// The squared deviations from their weighted mean, each over the row's relative noise.
    pub scatter: f64,
}

/// A hash of a group's label that an f64 holds. A number has one key however it is written. Model files rely on it.
pub(crate) fn group_of(label: &str) -> f64 {
    use crate::random::{mix, uniform};
    let label = label.trim();
    // Long whole numbers are IDs, which f64 would round into each other.
    let number = label.parse::<f64>().ok().filter(|number| number.abs() < 1e15);
    let text = number.map_or_else(|| label.into(), crate::text::exact);
    uniform(text.bytes().map(u64::from).fold(mix(0, 0), mix))
}

pub(crate) fn check_groups(groups: &[f64], rows: usize) -> Result<()> {
    require!(groups.len() == rows, "there are {} groups for {rows} rows; give one label for each row", groups.len());
    Ok(())
}

impl Observations {
    /// Observations with constant Gaussian noise.
    pub fn new(structure: Arc<Structure>, coding: Coding, x: Points, y: Vec<f64>) -> Self {
        let likelihood = Likelihood::Gaussian;
        Self {
            structure,
            coding,
            x,
            y,
            likelihood,
            noise: None,
            relative_noise: None,
            exposures: None,
            weights: None,
            groups: None,
            has_extra_noise: false,
            trend_variance: None,
        }
    }

    /// Other targets at the same inputs, with one Gaussian noise.
    pub fn with_targets(&self, y: Vec<f64>) -> Self {
        Self::new(self.structure.clone(), self.coding.clone(), self.x.clone(), y)
    }

    pub fn len(&self) -> usize {
        self.y.len()
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        let pick = |all: &Vec<f64>| rows.iter().map(|&row| all[row as usize]).collect();
        Self {
            likelihood: self.likelihood,
            has_extra_noise: self.has_extra_noise,
            trend_variance: self.trend_variance,
            noise: self.noise.as_ref().map(pick),
            relative_noise: self.relative_noise.as_ref().map(pick),
            exposures: self.exposures.as_ref().map(pick),
            weights: self.weights.as_ref().map(pick),
            groups: self.groups.as_ref().map(pick),
            ..Self::new(self.structure.clone(), self.coding.clone(), self.x.select(rows), pick(&self.y))
        }
    }

    /// A row, given the shared noise variance.
    pub fn measurement(&self, row: usize, shared: f64) -> Measurement {
        let of = |column: &Option<Vec<f64>>| column.as_ref().map(|values| values[row]);
        let noise = match of(&self.noise) {
            Some(known) if self.has_extra_noise => known + shared,
            Some(known) => known,
            None => shared * of(&self.relative_noise).unwrap_or(1.0),
        };
        let weight = self.weight(row);
        let (noise, weight) = if self.likelihood.model().has_noise() { (noise / weight, 1.0) } else { (noise, weight) };
        Measurement { y: self.y[row], noise, exposure: of(&self.exposures).unwrap_or(1.0), weight }
    }

    pub fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    pub fn mean_weight(&self) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights.iter().sum::<f64>() / weights.len() as f64)
    }

    /// Leaves out the rows of weight 0.
    pub fn drop_weightless(&mut self) -> Result<()> {
        let rows = Vec::from_iter((0..self.len() as u32).filter(|&row| self.weight(row as usize) > 0.0));
        require!(!rows.is_empty(), "every weight is zero; give some row a positive one");
        if rows.len() < self.len() {
            *self = self.select(&rows);
        }
        Ok(())
    }

    /// The rows that hyperparameters are learned from, if the weights change them.
    ///
    /// Whole weights that add up to at most `few` become copies, since the priors of few rows depend on the data's moments.
    /// Otherwise a heavy class or count would pass for many measurements that all agree, which only a rough function
    /// explains. So those weights are scaled down until the rows with half of the total count once at most.
    pub fn for_learning(&self, few: usize) -> Option<Self> {
        let weights = self.weights.as_ref()?;
        let total: f64 = weights.iter().sum();
        if total <= few as f64 && weights.iter().all(|weight| weight.fract() == 0.0) {
            let copies = (0..).zip(weights).flat_map(|(row, &weight)| std::iter::repeat_n(row, weight as usize));
            return Some(Self { weights: None, ..self.select(&Vec::from_iter(copies)) });
        }
        if self.likelihood.model().has_noise() {
            return None;
        }
        let mut sorted = weights.clone();
        sorted.sort_by(|a, b| b.total_cmp(a));
        let mut above = 0.0;
        let unit = sorted.into_iter().find(|weight| {
            above += weight;
            above >= 0.499 * total
        })?;
        Some(Self {
            weights: Some(weights.iter().map(|weight| (weight / unit.max(1.0)).min(1.0)).collect()),
            ..self.clone()
        })
    }

    pub fn measurements(&self, shared: f64) -> Vec<Measurement> {
        (0..self.len()).map(|row| self.measurement(row, shared)).collect()
    }

    /// The rows, with any noise variance raised to `floor`.
    pub fn floored_measurements(&self, shared: f64, floor: f64) -> Vec<Measurement> {
        let floor = if self.likelihood.model().has_noise() { floor } else { 0.0 };
        let rows = self.measurements(shared).into_iter();
        rows.map(|row| Measurement { noise: row.noise.max(floor), ..row }).collect()
    }

    /// The prior variance of each coefficient of a trend. In place of a flat prior it is a wide one.
    pub fn proper_trend_variance(&self) -> f64 {
        let wide = || 1e4 * self.latent_moments().std.powi(2);
        self.trend_variance.or(self.likelihood.model().trend_variance()).unwrap_or_else(wide)
    }

    /// Each row's noise variance, given the shared one.
    pub fn noise_or(&self, shared: f64) -> impl Iterator<Item = f64> {
        (0..self.len()).map(move |row| self.measurement(row, shared).noise)
    }

    /// Turns any relative or extra noise, and any weights, into known variances, at this shared one.
    pub fn fix_noise(&mut self, shared: f64) {
        if self.relative_noise.is_some() || self.has_extra_noise || self.weights.is_some() {
            self.noise = Some(self.noise_or(shared).collect());
            (self.relative_noise, self.weights, self.has_extra_noise) = (None, None, false);
        }
    }

    pub fn latent_moments(&self) -> LatentMoments {
        self.likelihood.model().latent_moments(&self.measurements(1.0))
    }

    /// The [`Repeats`] of each merged row. `support` has each merged row's first row, and `position` has each row's
    /// merged row. All are zero if the noise is known.
    pub fn repeats(&self, support: &[u32], position: &[u32]) -> Vec<Repeats> {
        let mut sums = vec![[0.0; 4]; support.len()];
        for (row, &merged) in position.iter().enumerate().filter(|_| self.noise.is_none()) {
            let gap = self.y[row] - self.y[support[merged as usize] as usize];
            let weight = self.measurement(row, 1.0).noise.recip();
            let terms = [1.0, weight, weight * gap, weight * gap * gap];
            sums[merged as usize].iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
        }
        let of = |[rows, weight, sum, squares]: [f64; 4]| match squares > 0.0 {
            true => Repeats { twins: rows - 1.0, freedom: rows - 1.0, scatter: squares - sum * (sum / weight) },
            false => Repeats { twins: (rows - 1.0).max(0.0), ..Repeats::default() },
        };
        sums.into_iter().map(of).collect()
    }

    /// Whether repeated inputs are common and all but always repeat their target too, as copies of a record do and
    /// new measurements do not. Where most targets are equal, such as zeros, two of those agree by chance and do not count.
    fn has_copies(&self) -> bool {
        let usual = median(self.y.iter().copied());
        let firsts = first_occurrences(&self.x).into_iter().map(|first| first as usize).enumerate();
        let pairs: Vec<_> = firsts.filter(|(row, first)| row != first).map(|(a, b)| [self.y[a], self.y[b]]).collect();
        let telling: Vec<_> = pairs.iter().filter(|&&pair| pair != [usual; 2]).collect();
        let differing = telling.iter().filter(|[a, b]| a != b).count();
        50 * pairs.len() >= self.len() && telling.len() >= 10 && 50 * differing < telling.len()
    }

    /// Without the rows that repeat both the inputs and the target of the first row with those inputs. Under a noise
    /// they can only be copies. Whole numbers also agree by chance, so they go only if [`Self::has_copies`].
    pub fn without_copies(&self) -> Self {
        let drops = self.likelihood.model().has_noise() || self.has_copies();
        let first = first_occurrences(&self.x);
        let is_copy = |row: usize| first[row] as usize != row && self.y[row] == self.y[first[row] as usize];
        self.select(&Vec::from_iter((0..self.len() as u32).filter(|&row| !(drops && is_copy(row as usize)))))
    }

    /// A hash of the inputs and the targets.
    pub fn digest(&self) -> u64 {
        let rows = self.x.digests().into_iter().map(|digest| digest as u64);
        rows.chain(self.y.iter().map(|y| (y + 0.0).to_bits())).fold(0, crate::random::mix)
    }

    /// The targets as a matrix of one column.
    pub fn targets(&self) -> ndarray::ArrayView2<'_, f64> {
        ndarray::aview1(&self.y).insert_axis(ndarray::Axis(1))
    }
}
