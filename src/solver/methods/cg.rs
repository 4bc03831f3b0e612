//! Preconditioned conjugate gradients, on every column at once.

use ndarray::Array2;

use super::{Method, Temperament, Workspace};
use crate::backend::{Iterate, Readout};
use crate::columnwise::{add_scaled, dots, ratios};
use crate::error::Result;
use crate::solver::precondition::Preconditioner;

pub(crate) struct ConjugateGradients {
    preconditioner: Box<dyn Preconditioner>,
    /// The last direction p, with its image Ap.
    last: Option<[Array2<f64>; 2]>,
}

impl ConjugateGradients {
    pub fn new(preconditioner: Box<dyn Preconditioner>) -> Self {
        Self { preconditioner, last: None }
    }
}

impl Method for ConjugateGradients {
    fn temperament(&self) -> Temperament {
        Temperament { gain: 0.99, patience: 40, tracks_residual: true, can_back_off: false }
    }

    fn advance(&mut self, iterate: &mut Iterate, work: &mut Workspace<'_, '_>) -> Result<Option<Readout>> {
        let mut direction = self.preconditioner.apply(&iterate.residual);
        // Conjugating explicitly tolerates products that are rounded to f32.
        if let Some([last, last_image]) = self.last.take() {
            let overlap = -ratios(&dots(&direction, &last_image), &dots(&last, &last_image));
            add_scaled(&mut direction, &overlap, &last);
        }
        let mut image = Array2::zeros(direction.dim());
        work.operator.subtract_image(&direction, &mut image, work.counter)?;
        image *= -1.0;
        let step = ratios(&dots(&direction, &iterate.residual), &dots(&direction, &image));
        add_scaled(&mut iterate.weights, &step, &direction);
        add_scaled(&mut iterate.residual, &-step, &image);
        self.last = Some([direction, image]);
        Ok(Some(iterate.readout(work.probes)))
    }

    fn restart(&mut self) {
        self.last = None;
    }
}
