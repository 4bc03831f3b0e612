//! Random features of a sum of products. Each term has its own, side by side, and each of those is a product of
//! independent features of the term's factors: their frequencies add, and their importance weights multiply.
//!
//! A term of stationary factors gives plain waves, which a device evaluates. In any other, the host multiplies
//! each wave by a hash feature for a fingerprint, by ±x₁ ± x₂ ± … for a dot product, and by a feature of a walk.

use std::f64::consts::TAU;
use std::ops::Range;

use ndarray::{Array1, Array2, ArrayRef2, ArrayView1, Axis, s};
use pulp::Arch;
use rand::RngExt;
use rand::seq::SliceRandom;
use rand_distr::Gamma;

use super::fourier::{Distances, cos_turns, draw_frequencies, level_frequency, with_levels};
use super::hashed::Hashes;
use super::temporal::{WalkFeature, oscillator_frequency};
use super::{Factor, Formula, Profile, Sum};
use crate::dense::multiply;
use crate::points::Points;
use crate::random::{Generator, Stream, mix, uniform};
use crate::simd::vectorised;

pub(crate) struct Summed {
    /// Rows of (ω, φ): first those that a device evaluates, and then those of each of `hosted`.
    pub frequencies: Array2<f64>,
    pub amplitudes: Vec<f64>,
    pub waves: Points,
    pub typical_size: f64,
    hosted: Vec<Hosted>,
}

struct Hosted {
    rows: Range<usize>,
    /// For each dot product, its coordinates and their signs: coordinates × features.
    dots: Vec<(Range<usize>, Array2<f64>)>,
    /// For each walk, its coordinate and its features.
    walks: Vec<(usize, Vec<WalkFeature>)>,
    hashes: Vec<Hashes>,
}

fn is_wave(factor: &Factor) -> bool {
    matches!(factor.formula, Formula::Profile(_) | Formula::Rational(_) | Formula::Oscillator(_))
}

/// The terms in the order of their features, and how many of them are plain waves.
fn ordered(sum: &Sum) -> (Vec<&(Vec<usize>, usize)>, usize) {
    let (mut plain, hosted): (Vec<_>, Vec<_>) =
        sum.terms.iter().partition(|term| term.0.iter().all(|&f| is_wave(&sum.factors[f])));
    let count = plain.len();
    plain.extend(hosted);
    (plain, count)
}

/// A stationary factor's frequencies, in its reals and then its codes, and their importance weights.
fn draw_factor(factor: &Factor, points: &Points, count: usize, generator: &mut Generator) -> (Array2<f64>, Vec<f64>) {
    let x = points.coordinates.row(0);
    if let Formula::Oscillator(at) = factor.formula {
        let draw = |j: usize| {
            let (turns, weight) = oscillator_frequency([x[at], x[at + 1]], (j as f64 + 0.5) / count as f64, generator);
            ([f64::from(turns as f32), generator.random::<f32>().into()], weight)
        };
        let (waves, weights): (Vec<[f64; 2]>, Vec<f64>) = (0..count).map(draw).unzip();
        return (waves.into(), weights);
    }
    let reals = factor.reals.len();
    let gaps: Vec<f64> = factor.codes.clone().map(|k| x[k + points.levels]).collect();
    let profile = if let Formula::Profile(profile) = factor.formula { profile } else { Profile::Rbf };
    let distances = Distances::of(&points.coordinates.slice(s![.., factor.reals.clone()]));
    let (waves, amplitudes) = draw_frequencies(profile, reals.max(1), distances, count, generator);
    let mut waves = with_levels(profile, &waves, reals, &gaps, generator);
    if let Formula::Rational(at) = factor.formula {
        // It is a mixture of RBFs whose squared scale has a gamma distribution.
        let scales = Gamma::new(x[at + 1], x[at + 1].recip()).expect("a positive shape");
        for mut row in waves.rows_mut() {
            let squared: f64 = generator.sample(scales);
            row.slice_mut(s![..reals]).mapv_inplace(|omega| f64::from((omega * squared.sqrt()) as f32));
            gaps.iter().zip(reals..).for_each(|(gap, k)| row[k] = level_frequency(squared * gap, generator));
        }
    }
    (waves, amplitudes.iter().map(|amplitude| 0.5 * count as f64 * amplitude * amplitude).collect())
}

impl Summed {
    /// Features that suit these embedded points about as well as `count` would suit one term.
    pub fn draw(sum: &Sum, points: &Points, count: usize, seed: u64, typical_size: f64) -> Self {
        let each = 2 * count / (sum.terms.len() + 1);
        let generator = &mut Stream::Features.generator(seed, 0);
        let mut frequencies = Array2::zeros((each * sum.terms.len(), sum.width + 1));
        let mut amplitudes = Vec::new();
        for ((factors, weight), mut rows) in
            ordered(sum).0.into_iter().zip(frequencies.axis_chunks_iter_mut(Axis(0), each.max(1)))
        {
            let mut weights = vec![1.0; each];
            // With no frequency, this phase gives every feature its mean square.
            rows.column_mut(sum.width).fill(0.125);
            for factor in factors.iter().map(|&f| &sum.factors[f]).filter(|factor| is_wave(factor)) {
                let (waves, of_factor) = draw_factor(factor, points, each, generator);
                // Draws are stratified by their place, which must not tie one factor's to another's.
                let mut order = Vec::from_iter(0..each);
                order.shuffle(generator);
                for ((mut row, weight), j) in rows.rows_mut().into_iter().zip(&mut weights).zip(order) {
                    let coordinates = factor.reals.clone().chain(factor.codes.clone());
                    coordinates.zip(waves.row(j)).for_each(|(k, &omega)| row[k] = omega);
                    row[sum.width] = waves[(j, waves.ncols() - 1)];
                    *weight *= of_factor[j];
                }
            }
            let scale = 2.0 * points.coordinates[(0, *weight)] / weights.iter().sum::<f64>();
            amplitudes.extend(weights.iter().map(|weight| (scale * weight).sqrt()));
        }
        Self::new(sum, points.counts.dims(), frequencies, amplitudes, seed, typical_size)
    }

    /// There are equally many rows for each term. Model files rely on what the seed gives here.
    pub fn new(
        sum: &Sum,
        counts: usize,
        frequencies: Array2<f64>,
        amplitudes: Vec<f64>,
        seed: u64,
        typical_size: f64,
    ) -> Self {
        let each = amplitudes.len() / sum.terms.len();
        let (terms, plain) = ordered(sum);
        let host = |(t, term): (usize, &(Vec<usize>, usize))| {
            let mut hosted =
                Hosted { rows: t * each..(t + 1) * each, dots: Vec::new(), walks: Vec::new(), hashes: Vec::new() };
            for &f in &term.0 {
                let key = mix(mix(seed, t as u64), f as u64);
                let Factor { formula, reals, .. } = &sum.factors[f];
                let sign = |(k, j)| if mix(mix(key, k as u64), j as u64) & 1 == 0 { 1.0 } else { -1.0 };
                match *formula {
                    Formula::Dot(_) => {
                        let signs = Array2::from_shape_fn((reals.len(), each), sign);
                        hosted.dots.push((reals.clone(), formula.gain().sqrt() * signs));
                    }
                    Formula::Overlap(overlap) => {
                        hosted.hashes.push(Hashes::new(overlap, counts, each, key, typical_size))
                    }
                    Formula::Walk => {
                        // A shuffle stratifies the frequencies, and does not tie them to those of another walk.
                        let mut order = Vec::from_iter(0..each as u64);
                        order.sort_by_key(|&j| mix(key, j));
                        let feature = |j: u64| WalkFeature::new((j as f64 + 0.5) / each as f64, uniform(mix(!key, j)));
                        hosted.walks.push((reals.start, order.into_iter().map(feature).collect()));
                    }
                    Formula::Profile(_) | Formula::Rational(_) | Formula::Oscillator(_) => {}
                }
            }
            hosted
        };
        let hosted = terms.into_iter().enumerate().skip(plain).filter(|_| each > 0).map(host).collect();
        let waves = frequencies.slice(s![..plain * each, ..]).to_owned().into();
        Self { frequencies, amplitudes, waves, typical_size, hosted }
    }

    pub fn has_hosted(&self) -> bool {
        !self.hosted.is_empty()
    }

    /// The phases of a term's waves, in turns: points × features.
    fn turns(&self, hosted: &Hosted, x: &ArrayRef2<f64>) -> Array2<f64> {
        let frequencies = self.frequencies.slice(s![hosted.rows.clone(), ..]);
        multiply(x, &frequencies.slice(s![.., ..-1]).t()) + frequencies.column(x.ncols()).to_owned()
    }

    /// Φ(points) · weights, over the features that the host evaluates.
    pub fn values(&self, points: &Points, weights: &ArrayRef2<f64>) -> Array2<f64> {
        let x = &points.coordinates;
        let mut out = Array2::zeros((points.len(), weights.ncols()));
        for hosted in &self.hosted {
            let mut features = self.turns(hosted, x);
            for (mut row, x) in features.rows_mut().into_iter().zip(x.rows()) {
                let row = row.as_slice_mut().expect("a new array");
                vectorised(
                    Arch::new(),
                    #[inline(always)]
                    || {
                        for feature in row.iter_mut() {
                            *feature = cos_turns(*feature);
                        }
                        for (k, walk) in &hosted.walks {
                            let since = x[*k];
                            for (feature, of_walk) in row.iter_mut().zip(walk) {
                                *feature *= of_walk.value(since);
                            }
                        }
                    },
                );
            }
            for (reals, signs) in &hosted.dots {
                features *= &multiply(&x.slice(s![.., reals.clone()]), signs);
            }
            let mut of_row = vec![0.0; hosted.rows.len()];
            for hashes in &hosted.hashes {
                for (i, mut row) in features.rows_mut().into_iter().enumerate() {
                    hashes.features(points.counts.row(i), &mut of_row);
                    row.zip_mut_with(&ndarray::aview1(&of_row), |value, hash| {
                        *value *= hash * (of_row.len() as f64).sqrt()
                    });
                }
            }
            out += &multiply(&features, &weights.slice(s![hosted.rows.clone(), ..]));
        }
        out
    }

    /// The gradient of [`Self::values`] at one point with no counts, followed by its value.
    pub fn derivatives(&self, x: ArrayView1<'_, f64>, weights: ArrayView1<'_, f64>) -> Array1<f64> {
        let mut out = Array1::zeros(x.len() + 1);
        for hosted in &self.hosted {
            let angles =
                self.turns(hosted, &x.insert_axis(Axis(0))).remove_axis(Axis(0)).mapv(|turns| TAU * turns.fract());
            let dots = hosted.dots.iter().map(|(reals, signs)| x.slice(s![reals.clone()]).dot(signs));
            let walks = hosted.walks.iter().map(|(k, walk)| walk.iter().map(|feature| feature.value(x[*k])).collect());
            let multipliers: Vec<Array1<f64>> = dots.chain(walks).collect();
            let without = |left_out: usize| {
                let others = multipliers.iter().enumerate().filter(|entry| entry.0 != left_out);
                others.fold(weights.slice(s![hosted.rows.clone()]).to_owned(), |product, entry| product * entry.1)
            };
            let all = without(multipliers.len());
            let cosines = angles.cos();
            let omegas = self.frequencies.slice(s![hosted.rows.clone(), ..-1]);
            out.slice_mut(s![..-1]).scaled_add(-TAU, &(angles.sin() * &all).dot(&omegas));
            for (d, (reals, signs)) in hosted.dots.iter().enumerate() {
                out.slice_mut(s![reals.clone()]).scaled_add(1.0, &signs.dot(&(without(d) * &cosines)));
            }
            for (d, (k, walk)) in (hosted.dots.len()..).zip(&hosted.walks) {
                out[*k] += Array1::from_iter(walk.iter().map(|feature| feature.derivative(x[*k])))
                    .dot(&(without(d) * &cosines));
            }
            out[x.len()] += all.dot(&cosines);
        }
        out
    }
}
