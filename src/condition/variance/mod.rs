//! The latent variance 1 − kᵀ(K + λI)⁻¹k of a large model, from a cheap approximation and the samples.
//!
//! An approximation has the variance v. Given the same prior draw and noise, its sample is e + δ, where e is the full
//! sample's zero-mean part. e and δ are independent and their variances add up to v. So the estimate is
//! v · Σe² / (Σe² + Σδ²). With S samples, its root errs by about s/√S, where s is δ's share of v. The approximation is
//! chosen by that error, measured at probe points.

mod averages;
mod exact;
mod gradient;
mod local;
mod low_rank;
mod pooled;

use std::sync::{Arc, OnceLock};

use ndarray::{Array1, Array2, Zip, s};

pub(crate) use averages::WeightedSums;
pub(crate) use exact::{covariance, exact, is_dense, is_exact, is_factorable};
pub(crate) use gradient::gradient;

use self::local::Neighbours;
use self::low_rank::LowRank;
use self::pooled::{POOLING_ERROR, Pooled, WIDTHS};
use super::{Conditioned, row_squares};
use crate::backend::Resident;
use crate::columnwise::{dots, median};
use crate::dense::{in_panels, multiply};
use crate::error::Result;
use crate::points::{Points, select_rows};
use crate::progress::Stage;
use crate::report::Precision;
use crate::solver::{Context, typical_queries};
use crate::tree::few_axes;

/// Fewer samples than this could make the estimate far too small, so v replaces the missing ones.
const LEAST_SAMPLES: usize = 32;
/// A method is accepted if the std's estimated relative error is below `GOOD_ERROR`. One above `POOR_ERROR` gets a
/// warning.
pub(super) const GOOD_ERROR: f64 = 0.03;
pub(crate) const POOR_ERROR: f64 = 0.04;
const PROBES: usize = 96;
/// From this many queries, their own error is stated in place of that of the probes.
const ENOUGH_QUERIES: usize = 32;

/// What to tell a user of standard deviations with this estimated error.
pub fn std_warning(error: f64) -> Option<String> {
    (error > POOR_ERROR).then(|| {
        format!(
            "the latent std is uncertain by about {:.0}%; fit with more samples (four times as many halve that), or ask for the exact std",
            100.0 * error
        )
    })
}

struct Approximation {
    variances: Array1<f64>,
    /// The approximation's update to the prior draws: queries × the model's columns.
    updates: Array2<f64>,
}

enum Method {
    Neighbours(Neighbours),
    /// With this many rows for each query.
    Pooled(Arc<Pooled>, usize),
    LowRank(Box<LowRank>),
    Dense,
}

/// A model's method for variances, and its estimated error. It is chosen on first use, and does not depend on the
/// queries.
#[derive(Default)]
pub(crate) struct Variance(OnceLock<(Method, f64)>);

/// A model's values at some queries.
struct Sampled<'a> {
    context: &'a Context<'a>,
    model: &'a Conditioned,
    queries: &'a Points,
    /// See [`super::Functions::parts`]. The draws are those of the process alone, with no trend.
    parts: Array2<f64>,
    prior: Array2<f64>,
    /// See [`super::Functions::trend_factor`].
    trend_factor: Array2<f64>,
}

impl<'a> Sampled<'a> {
    fn new(context: &'a Context<'a>, model: &'a Conditioned, queries: &'a Points) -> Result<Self> {
        let functions = &model.functions;
        let (mut parts, prior) = functions.parts(context.engine, queries)?;
        let trend_factor = functions.trend_factor(context.engine, queries)?;
        if let Some((trend, coefficients)) = &functions.trend {
            let draws = functions.columns().draw_range();
            let whitened = trend.whiten(&coefficients.slice(s![.., draws.clone()]));
            let of_trend =
                in_panels((queries.len(), draws.len()), |rows| multiply(&select_rows(&trend_factor, rows), &whitened));
            parts.slice_mut(s![.., draws]).scaled_add(-1.0, &of_trend);
        }
        Ok(Self { context, model, queries, parts, prior, trend_factor })
    }

    /// Each query's variance, and the RMS relative error of their roots.
    fn estimate(&self, method: &Method) -> Result<(Array1<f64>, f64)> {
        let (variances, squared_errors) = self.each(method)?;
        Ok((variances, method.error(&squared_errors)))
    }

    /// [`Self::estimate`], where a query for which a few pooled rows are enough is spared the method's many. On a raster
    /// that holds for every cell that has a value.
    fn estimate_thriftily(&self, method: &Method) -> Result<(Array1<f64>, f64)> {
        let pooled = match method {
            Method::Pooled(pooled, width) if *width > WIDTHS[0] => pooled,
            _ => return self.estimate(method),
        };
        let (mut variances, mut squared_errors) = self.each(&Method::Pooled(pooled.clone(), WIDTHS[0] / 2))?;
        let hard =
            Vec::from_iter((0..variances.len() as u32).filter(|&i| squared_errors[i as usize] > POOLING_ERROR.powi(2)));
        let queries = &self.queries.select(&hard);
        let [parts, prior, trend_factor] =
            [&self.parts, &self.prior, &self.trend_factor].map(|all| select_rows(all, &hard));
        let (found, errors) = Sampled { queries, parts, prior, trend_factor, ..*self }.each(method)?;
        for (at, &i) in hard.iter().enumerate() {
            (variances[i as usize], squared_errors[i as usize]) = (found[at], errors[at]);
        }
        Ok((variances, method.error(&squared_errors)))
    }

    /// Each query's variance, and the squared relative error of its root.
    fn each(&self, method: &Method) -> Result<(Array1<f64>, Vec<f64>)> {
        let Self { context, model, queries, .. } = *self;
        // The low-rank variance is not exactly that of its own samples, and errs by a part of √s.
        let (Approximation { variances, updates }, bias) = match method {
            Method::Neighbours(neighbours) => (neighbours.at(context, model, queries)?, 0.0),
            Method::Pooled(pooled, width) => (pooled.at(context, model, queries, *width)?, 0.0),
            Method::LowRank(low_rank) => (low_rank.at(context, model, queries)?, 0.2),
            Method::Dense => {
                let system = &model.functions.system;
                let factor = context.factor(system, Stage::Evaluating, true)?;
                return Ok((exact::from_factor(&factor, context.matrix(system), queries), vec![0.0; queries.len()]));
            }
        };
        let columns = model.functions.columns();
        let gaps = updates + &self.prior - &self.parts;
        let dots = |a: &Array2<f64>, b: &Array2<f64>| dots(&columns.draws_of(a).t(), &columns.draws_of(b).t());
        let squares = dots(&self.parts, &self.parts);
        let mut rest = dots(&gaps, &gaps);
        // The solve's error is in e, and with the other sign in δ. Where v is tiny, as on a much repeated row,
        // it can swamp both. It shows as a correlation that chance does not explain.
        Zip::from(&mut rest).and(&squares).and(&dots(&self.parts, &gaps)).for_each(|rest, sample_squares, shared| {
            let chance = 1.5 * (sample_squares * *rest / columns.draws as f64).sqrt();
            *rest = (*rest - 2.0 * (-shared - chance).max(0.0)).max(0.0);
        });
        let lacking = LEAST_SAMPLES.saturating_sub(columns.draws) as f64;
        let share = |sample_squares: f64, rest: f64| if rest > 0.0 { rest / (sample_squares + rest) } else { 0.0 };
        let mut squared_errors = Vec::with_capacity(queries.len());
        let estimates =
            Zip::from(&variances).and(&squares).and(&rest).map_collect(|&variance, &sample_squares, &rest| {
                let plain = share(sample_squares, rest);
                let padded = share(sample_squares + lacking * variance, rest);
                let padding = 0.5 * (plain - padded) / (1.0 - 0.5 * (plain + padded)).max(1e-3);
                squared_errors.push(plain * plain / columns.draws as f64 + bias * bias * plain + padding * padding);
                variance * (1.0 - padded)
            });
        Ok((estimates, squared_errors))
    }
}

impl Method {
    /// The RMS of these errors, with what the samples cannot show.
    fn error(&self, squared_errors: &[f64]) -> f64 {
        let unseen = if let Self::Pooled(..) = self { POOLING_ERROR } else { 0.0 };
        (squared_errors.iter().sum::<f64>() / squared_errors.len() as f64).sqrt().hypot(unseen)
    }
}

/// Chooses the cheapest method that is accurate enough, or else the most accurate.
fn choose(context: &Context<'_>, model: &Conditioned) -> Result<(Method, f64)> {
    let system = &model.functions.system;
    let queries = typical_queries(system, PROBES, context.seed);
    let sampled = Sampled::new(context, model, &queries)?;
    let mut best = (Method::Dense, f64::INFINITY);
    let is_panel = system.geometry.panel().is_some();
    if few_axes(&system.embedding.structure).is_some() && !is_panel {
        let pooled = Arc::new(Pooled::new(context, model));
        for method in WIDTHS.map(|width| Method::Pooled(pooled.clone(), width)) {
            let error = sampled.estimate(&method)?.1;
            // Queries in gaps fare worse than the probes do.
            if error <= 0.5 * GOOD_ERROR {
                return Ok((method, error));
            }
            best = (method, error);
        }
        if best.1 <= GOOD_ERROR {
            return Ok(best);
        }
    }
    let (variances, error) =
        sampled.estimate(&Method::Neighbours(Neighbours { precision: Precision::F64, resident: None }))?;
    let typical = median(variances.iter().copied());
    let least = median(variances.into_iter().filter(|&variance| variance <= typical));
    let precision = Precision::of_variances(least).wider(model.functions.exactness().precision);
    if error < best.1 {
        best = (Method::Neighbours(Neighbours { precision, resident: None }), error);
        if context.engine.on_gpu() && !is_panel {
            // A GPU's own search misses a few neighbours, which seldom costs anything.
            let method = Method::Neighbours(Neighbours { precision, resident: Some(Resident::default()) });
            let measured_error = sampled.estimate(&method)?.1;
            if measured_error <= error.max(GOOD_ERROR) {
                best = (method, measured_error);
            }
        }
    }
    if error > GOOD_ERROR
        && let Some(low_rank) = LowRank::new(context, model, typical)?
    {
        let method = Method::LowRank(Box::new(low_rank));
        let error = sampled.estimate(&method)?.1;
        if error < best.1 {
            best = (method, error);
        }
    }
    Ok(if best.1 > GOOD_ERROR && exact::is_factorable(system) { (Method::Dense, 0.0) } else { best })
}

impl Variance {
    fn chosen(&self, context: &Context<'_>, model: &Conditioned) -> Result<&(Method, f64)> {
        // No lock is held during the choice, because a waiting thread could be one of its workers.
        if let Some(chosen) = self.0.get() {
            return Ok(chosen);
        }
        let chosen = choose(context, model)?;
        log::debug!(
            "the std comes from {}, to about {:.3}",
            match &chosen.0 {
                Method::Neighbours(_) => "neighbours",
                Method::Pooled(..) => "pooled rows",
                Method::LowRank(_) => "a low-rank part",
                Method::Dense => "the dense factor",
            },
            chosen.1
        );
        Ok(self.0.get_or_init(|| chosen))
    }

    /// The outputs and the variance at each query, and the estimated relative error of a typical std.
    pub fn estimate(
        &self,
        context: &Context<'_>,
        model: &Conditioned,
        queries: &Points,
    ) -> Result<(Array2<f64>, Array1<f64>, f64)> {
        let (method, error) = self.chosen(context, model)?;
        let sampled = Sampled::new(context, model, queries)?;
        let (variances, measured_error) = sampled.estimate_thriftily(method)?;
        let error = if queries.len() >= ENOUGH_QUERIES { measured_error } else { *error };
        Ok((
            model.functions.columns().outputs_of(&sampled.parts).to_owned(),
            variances + row_squares(&sampled.trend_factor),
            error,
        ))
    }
}
