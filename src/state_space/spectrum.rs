//! The periodic kernel as a sum of harmonics (Solin and Särkkä 2014). With x = 1/ℓ² and the Bessel functions Iₖ,
//!
//! exp(x (cos θ − 1)) = e⁻ˣ I₀(x) + Σₖ 2e⁻ˣ Iₖ(x) cos kθ.

/// A harmonic with less than this share of the variance is left out. It is a thousandth of the least noise.
const NEGLIGIBLE: f64 = 1e-13;
/// Below this lengthscale there are thousands of harmonics, and no filter would be quick.
const SHARPEST: f64 = 1e-3;

/// One harmonic's share of the variance, and the derivative of that share in the logarithm of the lengthscale.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Harmonic {
    pub share: f64,
    pub derivative: f64,
}

/// The harmonics from the constant one on.
pub(crate) fn spectrum(lengthscale: f64) -> Vec<Harmonic> {
    let x = lengthscale.max(SHARPEST).powi(-2);
    // The ratios Iₖ/Iₖ₋₁ are stable downward, from a start far past the last harmonic that matters.
    let mut ratios = vec![0.0; 24 + (12.0 * x.sqrt()) as usize];
    for k in (1..ratios.len() - 1).rev() {
        ratios[k] = x / (2.0 * k as f64 + x * ratios[k + 1]);
    }
    let mut shares = vec![1.0];
    for (k, ratio) in ratios.iter().enumerate().skip(1) {
        shares.push(shares[k - 1] * ratio * if k == 1 { 2.0 } else { 1.0 });
    }
    let total: f64 = shares.iter().sum();
    let harmonic = |(k, (share, next_ratio)): (usize, (&f64, &f64))| Harmonic {
        share: share / total,
        derivative: -2.0 * share / total * (k as f64 + x * (next_ratio - 1.0)),
    };
    let all = shares.iter().zip(&ratios[1..]).enumerate().map(harmonic);
    all.take_while(|harmonic| harmonic.share > NEGLIGIBLE).collect()
}
