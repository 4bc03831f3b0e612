//! The tuned CPU back end: SIMD chosen at run time, on all cores, in f32 or f64.
//!
//! A loop gets its instruction set by being inlined into the function that chose the set. Without optimisation, inlined
//! functions share no stack slots, and that one frame would take megabytes. So the larger ones are inlined only when
//! the build is not `unoptimised`, which build.rs tells.

mod distances;
mod expansion;
mod gram;
mod lanes;
mod layout;
mod product;
mod profile;
mod similarity;
mod sum;
mod sum_derivatives;
mod update;

use std::marker::PhantomData;
use std::sync::Arc;

use ndarray::{Array2, ArrayRef2, s};
use pulp::Arch;
use rayon::prelude::*;

pub(super) use gram::{Wanted, gram};

use self::lanes::Real;
use self::layout::{Sources, Targets};
use self::product::{Product, Scratch};
use super::reference::Reference;
use super::tiles::{SPAN, TILE, Tiles};
use super::{Backend, Expansion, Field, Iterates, Patch, Patches, Space, Term};
use crate::error::Result;
use crate::kernel::Covariance;
use crate::points::{Points, ranges};
use crate::report::Precision;

/// Sources that are packed at a time, which bounds the copy. A whole number of spans.
const SLAB: usize = 32 * SPAN * TILE;

/// The back end on the best instruction set at hand.
pub(super) fn backend(precision: Precision) -> Box<dyn Backend> {
    with_arch(Arch::new(), precision)
}

fn with_arch(arch: Arch, precision: Precision) -> Box<dyn Backend> {
    match precision {
        Precision::F32 => Box::new(Cpu::<f32>(arch, PhantomData)),
        Precision::F64 => Box::new(Cpu::<f64>(arch, PhantomData)),
    }
}

fn instruction_set(arch: Arch) -> &'static str {
    match arch {
        #[cfg(target_arch = "x86_64")]
        Arch::V4(_) => "AVX-512",
        #[cfg(target_arch = "x86_64")]
        Arch::V3(_) => "AVX2",
        #[cfg(target_arch = "aarch64")]
        Arch::Neon(_) => "NEON",
        _ => "scalar",
    }
}

pub(super) fn name() -> String {
    let threads = rayon::current_num_threads();
    format!("cpu ({}, {threads} thread{})", instruction_set(Arch::new()), if threads == 1 { "" } else { "s" })
}

/// The back end on each instruction set that this machine has, best first.
pub(super) fn variants(precision: Precision) -> Vec<(&'static str, Box<dyn Backend>)> {
    let mut all = vec![Arch::new()];
    #[cfg(target_arch = "x86_64")]
    all.extend(pulp::x86::V3::try_new().map(Arch::V3));
    all.push(Arch::Scalar);
    all.dedup_by_key(|arch| instruction_set(*arch));
    all.into_iter().map(|arch| (instruction_set(arch), with_arch(arch, precision))).collect()
}

struct Cpu<T>(Arch, PhantomData<T>);

impl<T: Real> Backend for Cpu<T> {
    fn field(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Field>> {
        if let Covariance::Differentiated(_) = space.covariance {
            return Reference.field(space, points, columns);
        }
        Ok(Box::new(Values::<T> {
            arch: self.0,
            space,
            targets: Targets::new(space, points),
            values: Tiles::zeros(points.len(), columns),
        }))
    }

    fn iterates(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Iterates>> {
        Ok(Box::new(update::State::<T>::new(self.0, space, points, columns)))
    }

    fn patches(&self, patches: Patches<'_>) -> Result<Vec<Array2<f64>>> {
        let Patches { space, term, .. } = patches;
        let columns = term.weights.ncols();
        let memory = || (Scratch::new(columns, space.dims), Tiles::<T>::zeros(0, columns));
        let one = |(scratch, weights): &mut (Scratch<T>, Tiles<T>), patch: &Patch| {
            let mut out = patches.zeros(patch);
            let rows = patch.source_rows();
            if !rows.is_empty() {
                let [targets, sources] = patches.centred(patch, &rows);
                weights.gather(&term.weights, &rows);
                let mut sums = Tiles::zeros(targets.len(), columns);
                let targets = &Targets::new(space, &targets);
                let sources = &Sources::new(space.covariance, &sources);
                Product { arch: self.0, basis: term.basis, targets, sources, weights }.add_here(&mut sums, scratch);
                sums.unpack(&mut out);
            }
            out
        };
        Ok(patches.list.par_iter().map_init(memory, one).collect())
    }

    fn expansion(&self, space: Space, term: Term<'_>) -> Result<Arc<dyn Expansion>> {
        if let Covariance::Differentiated(_) = space.covariance {
            return Reference.expansion(space, term);
        }
        Ok(Arc::new(expansion::Packed::<T>::new(self.0, space, term)))
    }
}

struct Values<T> {
    arch: Arch,
    space: Space,
    targets: Targets<T>,
    values: Tiles<T>,
}

impl<T: Real> Field for Values<T> {
    fn write(&mut self, values: &ArrayRef2<f64>) -> Result<()> {
        self.values = Tiles::pack(values, 1.0);
        Ok(())
    }

    fn add(&mut self, term: Term<'_>, sign: f64) -> Result<()> {
        let Self { arch, space, ref targets, ref mut values } = *self;
        for rows in ranges(term.sources.len(), SLAB) {
            let sources = &Sources::for_products(space.covariance, &term.sources.slice(rows.clone()));
            let weights = &Tiles::pack(&term.weights.slice(s![rows, ..]), sign);
            Product { arch, basis: term.basis, targets, sources, weights }.add_to(values);
        }
        Ok(())
    }

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()> {
        self.values.unpack(out);
        Ok(())
    }

    fn gather(&mut self, rows: &[u32]) -> Result<Array2<f64>> {
        Ok(Array2::from_shape_fn((rows.len(), self.values.width), |(i, column)| {
            (*self.values.at(rows[i] as usize, column)).into()
        }))
    }
}
