//! The processes that share one call. All run the same solver on the same host data.

use std::rc::Rc;

use super::Backend;
use crate::error::Result;

pub(crate) trait Team {
    fn ranks(&self) -> usize;

    /// Whether this rank is the one that writes files.
    fn is_root(&self) -> bool;

    /// This rank's place among those on its host.
    fn place_on_host(&self) -> usize;

    /// The largest of the ranks' values. Every rank must call it.
    fn largest(&self, value: u64) -> Result<u64>;

    /// The back end that shares work among the ranks' local back ends.
    fn share(self: Rc<Self>, local: Box<dyn Backend>) -> Box<dyn Backend>;
}

impl dyn Team {
    /// Whether any rank says so. It makes a decision by the clock or by a file the same on all.
    pub fn any(&self, is_true: bool) -> Result<bool> {
        Ok(self.largest(is_true.into())? == 1)
    }

    /// Whether every rank has this value.
    pub fn all_have(&self, value: u64) -> Result<bool> {
        Ok(self.largest(value)? == !self.largest(!value)?)
    }

    /// The root's values, on every rank. All ranks give equally many.
    pub fn of_root(&self, values: &[f64]) -> Result<Vec<f64>> {
        let of_root = |value: &f64| self.largest(if self.is_root() { value.to_bits() } else { 0 });
        values.iter().map(|value| of_root(value).map(f64::from_bits)).collect()
    }
}

/// A process on its own.
pub(super) struct Solo;

impl Team for Solo {
    fn ranks(&self) -> usize {
        1
    }

    fn is_root(&self) -> bool {
        true
    }

    fn place_on_host(&self) -> usize {
        0
    }

    fn largest(&self, value: u64) -> Result<u64> {
        Ok(value)
    }

    fn share(self: Rc<Self>, local: Box<dyn Backend>) -> Box<dyn Backend> {
        local
    }
}
