//! The gradient ½ tr(M ∂A) of a negative log likelihood, where M = A⁻¹ − Σ ααᵀ, in one backward sweep.
//!
//! With r = Σ Φᵀuⱼαⱼ over the rows after row i, and m = Σ Φvⱼαⱼ over that row and those before it, the derivative in vᵢ
//! is −Nwᵢ − rαᵢ + ½Mᵢᵢuᵢ, and that in the drift F over the next gap Δ is −Δ (NS + rmᵀ).

use ndarray::ArrayRef2;

use super::filter::Smoother;
use super::states::{States, add_scaled, dot};
use super::step::Direction::Backward;
use super::step::Step;
use super::{Factor, Filter, StateSpace};

/// Derivatives in logarithms, but for the phases and the noise.
pub(crate) struct Gradient {
    /// In each term's weight.
    pub weights: Vec<f64>,
    /// For each factor, in its time scale: a Matérn lengthscale, or an oscillator's period.
    pub scales: Vec<f64>,
    /// For each factor, in an oscillator's quality or the lengthscale of harmonics.
    pub shapes: Vec<f64>,
    /// For each factor that was asked for, in each row's phase in radians.
    pub phases: Vec<Vec<f64>>,
    /// In each row's noise variance.
    pub noise: Vec<f64>,
}

impl StateSpace {
    /// The states that hold a cosine of this factor's harmonics, those of their sines, and the harmonics' numbers.
    fn waves(&self, factor: usize) -> Vec<(usize, usize, f64)> {
        let Factor::Harmonics { first, .. } = self.factors[factor] else { return Vec::new() };
        let size = self.factors[factor].size();
        let mut found = Vec::new();
        for term in &self.terms {
            for (_, stride) in self.axes(term).filter(|axis| axis.0 == factor) {
                let places = term.states().map(|state| (state, (state - term.first) / stride % size + first));
                let cosines = places.filter(|(_, place)| place % 2 == 1);
                found.extend(cosines.map(|(state, place)| (state, state + stride, place.div_ceil(2) as f64)));
            }
        }
        found
    }

    /// Adds the derivatives in the logarithm of each state's loading, and in each term's drift, to those of the factors.
    fn pull_back(&self, loadings: &[f64], drifts: &[Vec<f64>], gradient: &mut Gradient) {
        for (term, drift) in self.terms.iter().zip(drifts) {
            let loadings = &loadings[term.states()];
            gradient.weights.push(loadings.iter().sum());
            for (f, stride) in self.axes(term) {
                let factor = &self.factors[f];
                let place = |state: usize| state / stride % factor.size();
                let each = loadings.iter().enumerate().map(|(state, of)| of * factor.loading(place(state)).1);
                gradient.shapes[f] += each.sum::<f64>();
                // A term's drift is the Kronecker sum of its factors'.
                for (at, derivative) in drift.iter().enumerate().filter(|_| factor.is_dynamic()) {
                    let [a, b] = [at / term.order, at % term.order].map(|run| run * term.copies);
                    if a - place(a) * stride == b - place(b) * stride {
                        let (entry, by_shape) = factor.drift(place(a), place(b));
                        gradient.scales[f] -= derivative * entry;
                        gradient.shapes[f] += derivative * by_shape;
                    }
                }
            }
        }
    }
}

impl Filter {
    /// `alphas` has a column for each α. `phased` lists the harmonic factors whose phases are wanted.
    pub fn gradient(&self, alphas: &ArrayRef2<f64>, phased: &[usize]) -> Gradient {
        let (sequence, model) = (&self.sequence, &self.sequence.model);
        let (n, states, columns) = (sequence.len(), model.states, alphas.ncols());
        let mut gradient = Gradient {
            weights: Vec::new(),
            scales: vec![0.0; model.factors.len()],
            shapes: vec![0.0; model.factors.len()],
            phases: vec![vec![0.0; n]; phased.len()],
            noise: vec![0.0; n],
        };
        let waves = Vec::from_iter(phased.iter().map(|&factor| model.waves(factor)));
        let mut of_loadings = vec![0.0; states];
        let mut of_drifts = Vec::from_iter(model.terms.iter().map(|term| vec![0.0; term.order * term.order]));

        let mut step = Step::new(model);
        let mut smoother = Smoother::new(States::zeros(states, states), states);
        let mut later = States::zeros(columns, states);
        let mut work = [(); 2].map(|()| States::zeros(1, states));
        let mut of_v = vec![0.0; states];
        let mut saved = vec![(States::zeros(states, states), later.clone()); sequence.segment(0).len()];
        for (segment, mut earlier) in sequence.earlier_sums(alphas).into_iter().enumerate().rev() {
            let mut explained = self.explained[segment].clone();
            for (i, saved) in sequence.segment(segment).zip(&mut saved) {
                self.explain(&mut step, i, &mut explained, &mut work);
                sequence.add_earlier(&mut step, i, alphas, &mut earlier);
                saved.0.copy_from_slice(&explained);
                saved.1.copy_from_slice(&earlier);
            }
            for (i, (explained, earlier)) in sequence.segment(segment).zip(&mut saved).rev() {
                let (row, gap) = (sequence.source(i), sequence.gap(i + 1));
                let precision = smoother.reach(self, &mut step, i);
                step.apply(Backward, &mut later);
                for (term, drift) in model.terms.iter().zip(&mut of_drifts).filter(|pair| !pair.0.dynamic.is_empty()) {
                    for (run, drift) in drift.chunks_mut(term.order).enumerate() {
                        for (other, derivative) in drift.iter_mut().enumerate() {
                            let [a, b] = [run, other].map(|run| term.first + run * term.copies);
                            let of_data = |c: usize| dot(&later.row(c)[a..][..term.copies], &earlier.row(c)[b..]);
                            let of_inverse = smoother.information.inner(explained, [a, b], term.copies);
                            *derivative -= gap * (of_inverse + (0..columns).map(of_data).sum::<f64>());
                        }
                    }
                }
                let diagonal = 0.5 * (precision - (0..columns).map(|c| alphas[(row, c)].powi(2)).sum::<f64>());
                gradient.noise[row] = diagonal;
                let each = of_v.iter_mut().zip(step.u.iter()).zip(smoother.pull.iter());
                each.for_each(|((of_v, u), pull)| *of_v = diagonal * u - pull);
                (0..columns).for_each(|c| add_scaled(&mut of_v, -alphas[(row, c)], later.row(c)));
                of_loadings.iter_mut().zip(&of_v).zip(step.v.iter()).for_each(|((sum, of_v), v)| *sum += of_v * v);
                if !phased.is_empty() {
                    // The derivative in u is ½Mᵢᵢv plus Σ Mᵢⱼ Φvⱼ over the earlier rows, for which S and m lose this one.
                    let [later_rows, of_u] = &mut work;
                    let each = later_rows.iter_mut().zip(step.u.iter()).zip(smoother.pull.iter());
                    each.for_each(|((out, u), pull)| *out = pull - precision * u);
                    explained.multiply(None, later_rows, of_u);
                    add_scaled(of_u, -self.pivot(i) * dot(self.gain(i), later_rows), self.gain(i));
                    (0..columns).for_each(|c| add_scaled(of_u, -alphas[(row, c)], earlier.row(c)));
                    add_scaled(of_u, precision - diagonal, &step.v);
                    let turn = |of: &[f64], x: &[f64], cos: usize, sin: usize| of[sin] * x[cos] - of[cos] * x[sin];
                    for (phases, waves) in gradient.phases.iter_mut().zip(&waves) {
                        let of_wave = |&(cos, sin, k): &(usize, usize, f64)| {
                            k * (turn(of_u, &step.u, cos, sin) + turn(&of_v, &step.v, cos, sin))
                        };
                        phases[row] = waves.iter().map(of_wave).sum();
                    }
                }
                smoother.absorb(&step, precision);
                (0..columns).for_each(|c| add_scaled(later.row_mut(c), alphas[(row, c)], &step.u));
            }
        }
        model.pull_back(&of_loadings, &of_drifts, &mut gradient);
        gradient
    }
}
