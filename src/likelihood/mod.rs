//! How a measurement follows from the latent function f: its likelihood, its transform, and its predictive distribution.
//!
//! Each likelihood is one file that implements [`ObservationModel`].

mod bernoulli;
mod counts;
mod gaussian;
mod model;
mod negative_binomial;
mod poisson;
mod predictive;
mod quadrature;
mod sites;
mod student;
mod transform;

use serde::{Deserialize, Serialize};

pub(crate) use model::{LatentMoments, Measurement, ObservationModel};
pub(crate) use predictive::{Predictive, WarpedLikelihood};
pub(crate) use quadrature::{normal_cdf, normal_quantile};
pub(crate) use sites::{Normal, Schedule, Site, Sites, State};
pub(crate) use transform::Warp;

use crate::choice::named;
use crate::error::{Result, invalid, require};
use crate::text::exact;

named! {
    /// The distribution of a measurement, given the latent function f.
    ///
    /// ```
    /// # use dualgp::{*, ndarray::*};
    /// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
    /// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
    /// let classes = y.mapv(|y| f64::from(y > 0.0));
    /// let posterior = Gp::default().with_likelihood(Likelihood::Bernoulli).fit(&x, &classes)?;
    /// assert!(posterior.predict_mean(&array![[1.6]])?[0] > 0.5);
    /// # Ok::<(), Error>(())
    /// ```
    #[derive(Default)]
    Likelihood, "likelihood" {
        /// f plus normal noise. The posterior is exact.
        #[default]
        Gaussian = "gaussian",
        /// f plus Student's noise with four degrees of freedom, which wild readings barely move.
        StudentT = "student-t",
        /// 1 with the probability 1 / (1 + e^−f), and otherwise 0.
        Bernoulli = "bernoulli",
        /// A count with the mean e^f, times its exposure.
        Poisson = "poisson",
        /// Such a count with the variance μ + dμ² at the mean μ, where the dispersion d is learned.
        NegativeBinomial = "negative-binomial"
    }
}

named! {
    /// What is done to a target before it is modelled. Results come back in the target's own unit.
    ///
    /// ```
    /// # use dualgp::{*, ndarray::*};
    /// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
    /// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
    /// let posterior = Gp::default().with_transform(Transform::Log).fit(&x, &y.exp())?;
    /// assert!(posterior.predict(&array![[30.0]])?.quantile(0.001)?[0] > 0.0);
    /// # Ok::<(), Error>(())
    /// ```
    Transform, "transform" {
        /// The natural logarithm, of a positive target.
        Log = "log",
        /// ln(y / (1 − y)), of a share.
        Logit = "logit",
        /// A learned power from 0 to 2: Box and Cox's, or Yeo and Johnson's, which takes any sign.
        Power = "power",
        /// Whichever of those, or none, makes the data likeliest.
        Auto = "auto"
    }
}

named! {
    /// How the noise variance depends on the inputs.
    ///
    /// ```
    /// # use dualgp::{*, ndarray::*};
    /// let x = Array2::from_shape_fn((300, 1), |(i, _)| i as f64 / 300.0);
    /// let y = x.column(0).mapv(|x| 3.0 * x + (0.1 + x) * (1e6 * x * x).sin());
    /// let stds = Gp::default().with_noise(Noise::Varying).fit(&x, &y)?.predict(&array![[0.1], [0.9]])?.observed_std;
    /// assert!(stds[1] > 2.0 * stds[0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[derive(Default)]
    Noise, "noise" {
        /// Not at all, unless each row's is given.
        #[default]
        Constant = "constant",
        /// Its logarithm is a second Gaussian process, which is learned.
        Varying = "varying"
    }
}

/// The user's choice of likelihood, transform and noise model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TargetOptions {
    pub likelihood: Likelihood,
    pub transform: Option<Transform>,
    pub noise: Noise,
    /// Whether the shared noise variance is added to each row's own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_extra_noise: bool,
}

impl Likelihood {
    pub(crate) fn model(self) -> &'static dyn ObservationModel {
        match self {
            Self::Gaussian => &gaussian::Gaussian,
            Self::StudentT => &student::StudentT,
            Self::Bernoulli => &bernoulli::Bernoulli,
            Self::Poisson => &poisson::Poisson,
            Self::NegativeBinomial => &negative_binomial::NegativeBinomial,
        }
    }
}

impl TargetOptions {
    pub fn is_plain(self) -> bool {
        self == Self::default()
    }

    /// The name of the hyperparameter that scales the noise.
    pub fn noise_name(self) -> &'static str {
        match self.likelihood.model().has_dispersion() {
            true => "dispersion",
            false if self.has_extra_noise => "extra_noise_variance",
            false => "noise_variance",
        }
    }

    pub fn learns_transform(self) -> bool {
        matches!(self.transform, Some(Transform::Power | Transform::Auto))
    }

    /// Whether it learns more than the hyperparameters.
    pub fn learns(self) -> bool {
        self.learns_transform() || self.noise == Noise::Varying
    }

    /// Why this cannot be a target, with the remedy.
    pub fn refusal(self, y: f64) -> Option<String> {
        let rule = match self.transform {
            Some(Transform::Log) if y <= 0.0 => {
                "the log transform takes positive targets; choose the power transform, which takes any"
            }
            Some(Transform::Logit) if y <= 0.0 || y >= 1.0 => {
                "the logit transform takes shares strictly between 0 and 1; rescale the target, or choose the power transform or the bernoulli likelihood"
            }
            _ => self.likelihood.model().refusal(y)?,
        };
        Some(format!("the target is {}, and {rule}", exact(y)))
    }

    /// Refuses targets outside the domain. NaN is passed over.
    pub fn check<'a>(self, y: impl IntoIterator<Item = &'a f64>) -> Result<()> {
        check_rows(y, |y| self.refusal(y).filter(|_| !y.is_nan()))
    }
}

/// Fails at the first row that has a refusal.
fn check_rows<'a>(values: impl IntoIterator<Item = &'a f64>, refusal: impl Fn(f64) -> Option<String>) -> Result<()> {
    let fault = values.into_iter().enumerate().find_map(|(row, &value)| Some((row, refusal(value)?)));
    fault.map_or(Ok(()), |(row, reason)| Err(invalid!("row {row} (counting from 0): {reason}")))
}

/// Why this cannot be an exposure.
pub(crate) fn exposure_refusal(exposure: f64) -> Option<String> {
    (!(exposure > 0.0 && exposure.is_finite())).then(|| {
        format!("the exposure is {}, and must be positive and finite; leave out rows that had none", exact(exposure))
    })
}

/// Why this cannot be a weight.
pub(crate) fn weight_refusal(weight: f64) -> Option<String> {
    let is_valid = weight == 0.0 || (1e-100..=1e100).contains(&weight);
    (!is_valid).then(|| format!("the weight is {}, and must be finite and not negative; correct it", exact(weight)))
}

/// Checks the weights of this many rows.
pub(crate) fn check_weights(weights: &[f64], rows: usize) -> Result<()> {
    require!(weights.len() == rows, "there are {} weights for {rows} rows; give one for each row", weights.len());
    check_rows(weights, weight_refusal)
}

/// Checks the exposures of this many rows.
pub(crate) fn check_exposures(likelihood: Likelihood, exposures: &[f64], rows: usize) -> Result<()> {
    require!(
        likelihood.model().has_exposure(),
        "an exposure multiplies a count's rate; choose the poisson or negative-binomial likelihood, or omit it"
    );
    require!(exposures.len() == rows, "there are {} exposures for {rows} rows; give one for each row", exposures.len());
    check_rows(exposures, exposure_refusal)
}
