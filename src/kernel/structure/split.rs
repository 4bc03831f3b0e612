//! Kernels whose every leaf reads either one input, such as time, or only others, such as those of a place.

use super::Structure;
use crate::kernel::Nature;
use crate::points::{Panel, Points};

/// One way to part a kernel into time and space. Each of its terms is then a kernel in time times one in space.
#[derive(Clone, Debug)]
pub(crate) struct Split {
    pub input: usize,
    /// The leaves that read the time, and the coordinates that depend on it.
    pub leaves: Vec<usize>,
    pub coordinates: Vec<usize>,
}

impl Structure {
    /// These embedded points as sites by times, if they are distinct, and they and the kernel have that form.
    pub fn panel(&self, points: &Points) -> Option<Panel> {
        Panel::find(points, &Vec::from_iter(self.splits().into_iter().map(|split| split.coordinates)))
    }

    /// Every split, with the input that is likeliest to be a time first: a date, or else the last. Tasks come after those.
    pub fn splits(&self) -> Vec<Split> {
        if self.parts.len() < 2 || self.warp.is_some() || !self.counted.is_empty() {
            return Vec::new();
        }
        let inputs_of = |leaf| self.inputs.of(leaf).unwrap_or_default().iter().map(|of| of.places.start).collect();
        let read: Vec<Vec<usize>> = self.node.leaves().into_iter().map(inputs_of).collect();
        let split = |k: usize| {
            let leaves = Vec::from_iter((0..read.len()).filter(|&leaf| read[leaf].contains(&k)));
            let is_apart = |&leaf: &usize| read[leaf].len() == 1 && self.parts[leaf].levels.is_empty();
            let is_timed = |&at: &usize| {
                let indicators = &self.trended[self.trended.len() - self.indicators..];
                self.coordinates[at].0 == k
                    || (indicators.contains(&at) && self.inputs.is_task(k))
                    || leaves.iter().any(|&leaf| self.parts[leaf].reals.contains(&at))
            };
            let coordinates = (0..self.coordinates.len()).filter(is_timed).collect();
            ((1..read.len()).contains(&leaves.len()) && leaves.iter().all(is_apart)).then_some(Split {
                input: k,
                leaves,
                coordinates,
            })
        };
        let mut inputs = self.numbers();
        inputs.retain(|&k| !self.inputs.is_on_globe(k));
        inputs.sort_by_key(|&k| (self.inputs.owner(k).nature != Nature::Date, std::cmp::Reverse(k)));
        // In few axes, the tree works on the distinct sites already.
        inputs.extend(self.inputs.tasks.first().filter(|_| self.few_axes().is_none()).map(|tasks| tasks.places.start));
        inputs.into_iter().filter_map(split).collect()
    }
}
