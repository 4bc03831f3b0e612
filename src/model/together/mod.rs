//! Targets that are modelled together. Each still has a [`Model`] of its own, with its rows and its marginal hyperparameters,
//! but its functions come from what they share.
//!
//! [`joint`] is one Gaussian process on the rows of all outputs, which are correlated targets or a target and its derivatives.
//! [`reduced`] has a process for each principal component of many targets.

mod correlated;
mod file;
mod gradients;
mod joint;
mod mixing;
mod principal;
mod reduced;

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

use ndarray::Array1;
use serde::{Deserialize, Serialize};

pub(super) use self::correlated::Targets;
pub(super) use self::file::{is_together, read, writer};
pub(super) use self::gradients::Gradients;
pub(crate) use self::joint::Joint;
pub(crate) use self::reduced::Reduced;
use super::measured::MeasuredTarget;
use super::posterior::{Labels, Model};
use super::{Posterior, Posteriors};
use crate::columnwise::moments;
use crate::error::{Result, require};
use crate::likelihood::{TargetOptions, Transform, Warp};
use crate::observations::Observations;

/// One target's place in what it shares with others.
pub(crate) struct Member<T> {
    pub of: Arc<T>,
    pub target: usize,
    /// Its rows among all of them.
    pub rows: Vec<u32>,
}

/// How an output is standardised: it is transformed, and then has the mean 0 and the std 1 on the first fit's rows.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Unit {
    transform: Option<Transform>,
    warp: Warp,
    pub origin: f64,
    pub scale: f64,
}

impl Unit {
    /// `origin` is a given prior mean. A constant target gets a tiny scale.
    fn new(y: &[f64], (transform, warp): (Option<Transform>, Warp), origin: Option<f64>) -> Result<Self> {
        let (mean, std) = moments(Array1::from_iter(y.iter().map(|&y| warp.apply(y))).view());
        let origin = origin.unwrap_or(mean);
        let scale =
            [std.hypot(mean - origin), 1e-6 * mean.abs(), 1e-6].into_iter().find(|&scale| scale > 0.0).unwrap_or(1.0);
        require!(
            (1e-140..1e140).contains(&scale),
            "a target varies by about {scale:e}, whose square is beyond f64; rescale it"
        );
        Ok(Self { transform, warp, origin, scale })
    }

    fn standardised(self, y: f64) -> f64 {
        (self.warp.apply(y) - self.origin) / self.scale
    }

    /// The logarithm of that map's slope.
    fn log_jacobian(self, y: f64) -> f64 {
        self.warp.log_jacobian(y) - self.scale.ln()
    }

    /// Turns a target's rows as they were measured into Gaussian ones, and returns the originals if they differ.
    fn take_in(self, data: &mut Observations, noise_variance: f64) -> Option<MeasuredTarget> {
        (self.transform.is_some() || data.weights.is_some()).then(|| {
            let options = TargetOptions { transform: self.transform, ..TargetOptions::default() };
            let measured = MeasuredTarget::under(self.warp, options, data);
            measured.fill(data, self.warp);
            data.fix_noise(noise_variance);
            measured
        })
    }
}

/// The latest result of each kind of work. Targets are asked one after another for the same thing, and only the first pays.
#[derive(Default)]
pub(crate) struct Latest(Mutex<Vec<(&'static str, u64, Kept)>>);

type Kept = Arc<dyn Any + Send + Sync>;

impl Latest {
    /// `key` is a digest of all that the work depends on.
    pub fn get<T: Any + Send + Sync>(
        &self,
        kind: &'static str,
        key: u64,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let held = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = held()
            .iter()
            .find(|entry| (entry.0, entry.1) == (kind, key))
            .and_then(|entry| entry.2.clone().downcast().ok());
        if let Some(known) = known {
            return Ok(known);
        }
        // No lock is held meanwhile, because a waiting thread could be one of the work's own.
        let made = Arc::new(work()?);
        let mut all = held();
        all.retain(|entry| entry.0 != kind);
        all.push((kind, key, made.clone()));
        Ok(made)
    }
}

impl Model {
    pub fn is_together(&self) -> bool {
        self.joint.is_some() || self.reduced.is_some()
    }

    /// Its number among the targets that it is modelled with.
    pub fn target(&self) -> usize {
        let of_joint = self.joint.as_ref().map(|member| member.target);
        of_joint.or(self.reduced.as_ref().map(|member| member.target)).unwrap_or(0)
    }
}

impl Posterior {
    /// Another model, which runs where this one does.
    pub(super) fn beside(&self, model: &Arc<Model>) -> Self {
        Self { model: model.clone(), labels: Labels::default(), runtime: self.runtime.clone(), is_latent: false }
    }
}

impl Posteriors {
    /// What all its targets share, if they are all of its own, in their order.
    fn shared<T>(&self, member: impl Fn(&Model) -> Option<&Member<T>>, count: impl Fn(&T) -> usize) -> Option<&Arc<T>> {
        let first = &member(&self.targets[0].model)?.of;
        let is_next = |(at, target): (usize, &Posterior)| {
            member(&target.model).is_some_and(|member| member.target == at && Arc::ptr_eq(&member.of, first))
        };
        (count(first) == self.targets.len() && self.targets.iter().enumerate().all(is_next)).then_some(first)
    }

    pub(crate) fn joint(&self) -> Option<&Arc<Joint>> {
        self.shared(|model| model.joint.as_ref(), Joint::targets)
    }

    pub(crate) fn reduced(&self) -> Option<&Arc<Reduced>> {
        self.shared(|model| model.reduced.as_ref(), Reduced::targets)
    }
}
