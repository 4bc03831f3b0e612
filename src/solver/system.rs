//! The matrix A = K + diag(λ), with unit signal variance, on distinct rows in spatial order.
//!
//! Rows with equal inputs merge exactly: they act as one observation, their precision-weighted
//! mean, whose precision is their sum. That shrinks n and removes the worst of the conditioning.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use ndarray::{Array2, ArrayRef2};

use super::kronecker::Kronecker;
use crate::backend::{Engine, Host, Matrix, Space};
use crate::dense::Cholesky;
use crate::error::{Result, require};
use crate::kernel::{Covariance, Embedding};
use crate::points::{Geometry, Placement, Points};
use crate::state_space::{Filter, Sequence};
use crate::tree::Tree;

/// The least λ/σ² of a row. Below it, f64 cannot keep a smooth kernel's matrix positive definite.
pub(crate) const NOISE_FLOOR: f64 = 1e-10;
/// The least λ/σ² of merged rows.
const MERGED_FLOOR: f64 = 1e-12;

pub(crate) struct System {
    pub covariance: Covariance,
    /// The map from the caller's inputs to these points.
    pub embedding: Embedding,
    pub geometry: Arc<Geometry>,
    /// λ/σ² of each row.
    pub noise: Vec<f64>,
    /// σ², for converting settings from the user's units.
    pub signal_variance: f64,
    /// The Cholesky factor of the whole matrix, once a solve or a variance has computed it.
    pub factor: OnceLock<Arc<Cholesky>>,
    /// log |A| from a factor, which may have been too large to keep.
    pub exact_log_determinant: OnceLock<f64>,
    /// log |A| as a preconditioner has estimated it, and the error that pooling brings to that.
    pub log_determinant: OnceLock<(f64, f64)>,
    /// The rows in order of time, once a solve has chosen a filter, and that filter.
    pub sequence: OnceLock<Sequence>,
    filter: OnceLock<Filter>,
    kronecker: OnceLock<Option<Arc<Kronecker>>>,
    /// The most recently built tree.
    tree: Mutex<Option<Arc<Tree>>>,
}

/// How a caller's rows map to those of a system.
pub(crate) struct Merge {
    /// For each of the system's rows, the first of the caller's that it stands for.
    pub support: Vec<u32>,
    /// For each of the caller's rows, its row in the system.
    pub position: Vec<u32>,
    /// For each of the caller's rows, its share of the merged row's precision.
    pub share: Vec<f64>,
    /// The caller's λ/σ², before the floor.
    noise: Vec<f64>,
}

impl System {
    /// `points` are embedded, and `noise` is each row's variance in the target's unit.
    pub fn new(
        embedding: &Embedding,
        points: &Points,
        noise: impl Iterator<Item = f64>,
        signal_variance: f64,
    ) -> (Self, Merge) {
        let (geometry, placement) = Geometry::new(embedding.structure.covariance.metric(), points);
        let geometry = geometry.with_splits(embedding.structure.splits().into_iter().map(|split| split.coordinates));
        Self::arranged(embedding, geometry.into(), Vec::new(), signal_variance).with_noise(
            placement,
            noise,
            signal_variance,
        )
    }

    /// The system of the same rows under another noise. It shares their order, their index and any tree.
    pub fn with_noise(
        &self,
        placement: Placement,
        noise: impl Iterator<Item = f64>,
        signal_variance: f64,
    ) -> (Self, Merge) {
        let Placement { support, position } = placement;
        // The ceiling keeps a row that is all noise within f32's range.
        let noise: Vec<f64> = noise.map(|variance| (variance / signal_variance).min(1e30)).collect();
        let precisions = || position.iter().zip(&noise).map(|(&i, noise)| (i as usize, noise.max(NOISE_FLOOR).recip()));
        let mut totals = vec![0.0; support.len()];
        precisions().for_each(|(i, precision)| totals[i] += precision);
        let share = precisions().map(|(i, precision)| precision / totals[i]).collect();
        let merged = totals.iter().map(|total| total.recip().max(MERGED_FLOOR)).collect();
        let system = Self::arranged(&self.embedding, self.geometry.clone(), merged, signal_variance);
        system.last_tree().clone_from(&self.last_tree());
        (system, Merge { support, position, share, noise })
    }

    /// A system of rows that are already merged and ordered. `noise` is each row's λ/σ².
    pub fn arranged(embedding: &Embedding, geometry: Arc<Geometry>, noise: Vec<f64>, signal_variance: f64) -> Self {
        Self {
            covariance: embedding.structure.covariance,
            embedding: embedding.clone(),
            geometry,
            noise,
            signal_variance,
            factor: OnceLock::new(),
            exact_log_determinant: OnceLock::new(),
            log_determinant: OnceLock::new(),
            sequence: OnceLock::new(),
            filter: OnceLock::new(),
            kronecker: OnceLock::new(),
            tree: Mutex::default(),
        }
    }

    /// The factor of A, if the system has a [`Self::sequence`].
    pub fn filter(&self) -> Option<&Filter> {
        let sequence = self.sequence.get()?;
        Some(
            self.filter.get_or_init(|| Filter::new(sequence.clone(), &self.noise, &mut Array2::zeros((self.len(), 0)))),
        )
    }

    /// The product on sites by times, if the rows and the kernel have that form.
    pub fn kronecker(&self) -> Option<&Arc<Kronecker>> {
        // No lock is held while it is made, because a waiting thread could be one of its workers.
        let found = self.kronecker.get().unwrap_or_else(|| {
            let made =
                self.geometry.panel().and_then(|panel| Kronecker::new(&self.embedding, self.points(), panel.clone()));
            self.kronecker.get_or_init(|| made.map(Arc::new))
        });
        found.as_ref()
    }

    fn last_tree(&self) -> MutexGuard<'_, Option<Arc<Tree>>> {
        self.tree.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The cached tree if it has this `error`, and otherwise one from [`Tree::new`].
    pub fn tree(&self, engine: &Engine, error: f64, effort: f64) -> Option<Arc<Tree>> {
        let known = self.last_tree().clone().filter(|tree| tree.error == error);
        known.or_else(|| {
            let tree = Arc::new(Tree::new(engine, &self.embedding, self.points(), error, effort)?);
            Some(self.last_tree().insert(tree).clone())
        })
    }

    pub fn len(&self) -> usize {
        self.noise.len()
    }

    pub fn points(&self) -> &Points {
        &self.geometry.points
    }

    /// Whether the matrices are the same but for rounding.
    pub fn is_like(&self, other: &Self) -> bool {
        let near = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-12 * a.abs();
        let [points, others] = [self, other].map(|system| system.points());
        self.covariance == other.covariance
            && self.len() == other.len()
            && self.embedding.centre == other.embedding.centre
            && self.noise.iter().zip(&other.noise).all(near)
            && points.coordinates.iter().zip(&others.coordinates).all(near)
            && points.counts.parts() == others.counts.parts()
    }

    pub fn space(&self) -> Space {
        Space::of(self.covariance, self.points(), [])
    }

    pub fn matrix(&self, host: Host) -> Matrix<'_> {
        Matrix { space: self.space(), points: self.points(), noise: &self.noise, host }
    }
}

impl Merge {
    /// A line for the report, if any row's noise was raised to the floor.
    pub fn note(&self) -> Option<String> {
        let raised = self.noise.iter().any(|&noise| noise < 0.99 * NOISE_FLOOR);
        raised.then(|| {
            format!(
                "the noise variance was raised to {NOISE_FLOOR:e} of the signal variance, the least that f64 resolves"
            )
        })
    }

    /// Maps the caller's row numbers to the system's.
    pub fn positions(&self, rows: &[u32]) -> Vec<u32> {
        rows.iter().map(|&row| self.position[row as usize]).collect()
    }

    /// The precision-weighted mean of each merged row's values.
    pub fn average(&self, values: &ArrayRef2<f64>) -> Result<Array2<f64>> {
        let mut out = Array2::zeros((self.support.len(), values.ncols()));
        let mut exact = HashMap::new();
        for (row, row_values) in values.rows().into_iter().enumerate() {
            out.row_mut(self.position[row] as usize).scaled_add(self.share[row], &row_values);
            if self.noise[row] == 0.0 {
                let earlier = *exact.entry(self.position[row]).or_insert(row);
                require!(
                    values.row(earlier) == row_values,
                    "rows {earlier} and {row} (counting from 0) repeat the same inputs with different targets, which zero noise cannot fit; give a positive noise variance, or omit it to have it learned"
                );
            }
        }
        Ok(out)
    }

    /// The sum of each merged row's weights.
    pub fn total(&self, weights: &ArrayRef2<f64>) -> Array2<f64> {
        let mut out = Array2::zeros((self.support.len(), weights.ncols()));
        self.position
            .iter()
            .zip(weights.rows())
            .for_each(|(&i, row_weights)| out.row_mut(i as usize).scaled_add(1.0, &row_weights));
        out
    }

    /// The unmerged system's solution: αᵢ = (bᵢ − b̄)/λᵢ + shareᵢ · ᾱ.
    pub fn expand(&self, rhs: &ArrayRef2<f64>, averaged: &ArrayRef2<f64>, weights: &ArrayRef2<f64>) -> Array2<f64> {
        Array2::from_shape_fn(rhs.dim(), |(row, column)| {
            let merged = (self.position[row] as usize, column);
            (rhs[(row, column)] - averaged[merged]) / self.noise[row].max(NOISE_FLOOR)
                + self.share[row] * weights[merged]
        })
    }
}
