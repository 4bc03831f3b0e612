//! Keeping a term on the device from one call to the next.

use std::sync::{Arc, Mutex, PoisonError};

use super::engine::Place;
use super::{Engine, Expansion, Space, Term};
use crate::error::Result;
use crate::report::Precision;

/// One term's copies on the device that last evaluated it. They are freed with it.
#[derive(Default)]
pub(crate) struct Resident(Mutex<Vec<Held>>);

struct Held {
    formula: (Precision, Space),
    place: Place,
    expansion: Arc<dyn Expansion>,
}

impl Resident {
    /// Evaluates `term`, which must be the same in every call. Only the first call uploads it.
    pub fn with<R>(
        &self,
        engine: &Engine,
        precision: Precision,
        space: Space,
        term: Term<'_>,
        mut evaluate: impl FnMut(&dyn Expansion) -> Result<R>,
    ) -> Result<R> {
        let held = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let formula = (precision, space);
        engine.retry(|| {
            let place = engine.place(precision);
            held().retain(|copy| copy.formula != formula || copy.place == place);
            let found = held().iter().find(|copy| copy.formula == formula).map(|copy| copy.expansion.clone());
            if let Some(expansion) = found {
                return evaluate(&*expansion);
            }
            // No lock is held here, because a thread that waits for it could be one of this one's workers.
            let expansion = engine.backend(precision).expansion(space, term)?;
            let result = evaluate(&*expansion)?;
            let mut copies = held();
            copies.retain(|copy| copy.formula != formula);
            copies.push(Held { formula, place, expansion });
            Ok(result)
        })
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;
    use crate::backend::{Device, Workload};
    use crate::kernel::{Covariance, Profile};
    use crate::points::Points;

    #[test]
    fn a_term_is_uploaded_once_for_each_device() {
        let points = Points::from(array![[0.0]]);
        let space = Space::of(Covariance::Stationary(Profile::Rbf), &points, []);
        let resident = Resident::default();
        // A second upload would show in the value, because each call offers other weights.
        let value = |engine: &Engine, weight: f64| {
            let weights = array![[weight]];
            let term = Term::kernel(&points, &weights);
            resident.with(engine, Precision::F32, space, term, |held| held.values(&points, 1)).unwrap()[(0, 0)].round()
        };
        let cpu = Engine::open(Device::Cpu, Workload::HUGE).unwrap();
        assert_eq!([value(&cpu, 1.0), value(&cpu, 2.0)], [1.0, 1.0]);
        let Some((gpu, sabotage)) = Engine::breakable(Device::Auto) else { return };
        assert_eq!([value(&gpu, 3.0), value(&gpu, 4.0)], [3.0, 3.0]);
        sabotage(true);
        assert_eq!(value(&gpu, 5.0), 5.0);
    }
}
