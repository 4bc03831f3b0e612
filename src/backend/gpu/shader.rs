//! Shader variants, and the WGSL source of each.

use std::fmt::Write;

use crate::backend::series::{COS_F32, COS_F64, EXP2_F64};
use crate::backend::tiles::SPAN;
use crate::backend::{Basis, Space};
use crate::kernel::Family;

/// Loop iterations that one invocation may run. Mesa 22 silently ends loops after 65,535 in all.
const LOOP_BUDGET: usize = 30_000;
/// Gradient entries that a thread of the paths shader holds.
const PATH_SLAB: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Shader {
    Narrow {
        space: Space,
        basis: Basis,
        columns: usize,
        threads: usize,
    },
    /// `columns` is the number for each thread.
    Product {
        space: Space,
        basis: Basis,
        columns: usize,
    },
    Paths {
        space: Space,
        basis: Basis,
    },
    Reduce,
    Gather,
    Triangular,
    Gradient,
    Update,
}

/// Values or packed words that describe a point, without the trailing size.
pub(super) fn words(space: Space) -> usize {
    if space.count_bits == 0 { space.dims } else { (space.dims * space.count_bits).div_ceil(32) }
}

/// Lines in a tile of points, or of this basis's sources.
pub(super) fn width(space: Space, basis: Basis) -> usize {
    words(space) + if space.count_bits > 0 { 2 } else { usize::from(basis == Basis::Cosine) }
}

impl Shader {
    /// The storage buffers that it reads, and those that it writes, in binding order.
    pub fn bindings(self) -> (usize, usize) {
        match self {
            Self::Narrow { .. } | Self::Product { .. } => (3, 1),
            Self::Paths { .. } => (4, 1),
            Self::Reduce => (1, 1),
            Self::Gather | Self::Triangular => (2, 1),
            Self::Gradient => (3, 2),
            Self::Update => (0, 3),
        }
    }

    /// The most tiles of sources that one invocation may visit. Every loop counts once more for its exit.
    pub fn tile_budget(self) -> usize {
        let for_each_tile = match self {
            Self::Narrow { .. } => 40,
            Self::Product { space, .. } => words(space) + 2 * words(space).div_ceil(16) + 24,
            Self::Paths { space, .. } => 16 * (space.dims / 8 + 2),
            _ => 1,
        };
        (LOOP_BUDGET / for_each_tile).max(1)
    }

    pub fn span(self) -> usize {
        SPAN.min(self.tile_budget())
    }

    /// Runs of gradient entries in the paths shader.
    pub fn path_slabs(space: Space) -> usize {
        space.dims.div_ceil(PATH_SLAB)
    }

    pub fn source(self, double: bool) -> String {
        let mut constants =
            vec![("DOUBLE", usize::from(double)), ("SPAN", self.span()), ("FOUR", 4), ("EIGHT", 8), ("SIXTEEN", 16)];
        let operands = include_str!("../../../shaders/shared/operands.wgsl");
        let (pairing, body) = match self {
            Self::Narrow { space, basis, columns, threads } => {
                constants.extend([("COLUMNS", columns), ("THREADS", threads)]);
                (Some((space, basis)), [operands, include_str!("../../../shaders/product_narrow.wgsl")].concat())
            }
            Self::Product { space, basis, columns } => {
                constants.extend([("COLUMNS", columns), ("OWN_WORDS", usize::from(space.count_bits > 0 && !double))]);
                (Some((space, basis)), [operands, include_str!("../../../shaders/product.wgsl")].concat())
            }
            Self::Paths { space, basis } => {
                let held = if space.dims <= PATH_SLAB { space.dims } else { 0 };
                constants.extend([
                    ("SLAB", space.dims.min(PATH_SLAB)),
                    ("HELD", held),
                    ("TAIL", (space.dims - held) % 8),
                ]);
                (Some((space, basis)), include_str!("../../../shaders/paths.wgsl").into())
            }
            Self::Reduce => (None, include_str!("../../../shaders/reduce.wgsl").into()),
            Self::Gather => (None, include_str!("../../../shaders/gather.wgsl").into()),
            Self::Triangular => (None, include_str!("../../../shaders/triangular.wgsl").into()),
            Self::Gradient => (None, include_str!("../../../shaders/gradient.wgsl").into()),
            Self::Update => (None, include_str!("../../../shaders/update.wgsl").into()),
        };

        let mut source =
            String::from(if double { "enable wgpu_f64;\nalias real = f64;\n" } else { "alias real = f32;\n" });
        source += include_str!("../../../shaders/shared/prelude.wgsl");
        if let Some((space, basis)) = pairing {
            constants.extend(pairing_constants(space, basis));
            if space.count_bits > 0 {
                source += "alias word = u32;\n";
                source += include_str!("../../../shaders/shared/similarity.wgsl");
            } else {
                source += "alias word = real;\n";
                source += &series("exp2_series", &EXP2_F64);
                source += &series("cos_series", if double { &COS_F64 } else { &COS_F32 });
                source += include_str!("../../../shaders/shared/profile.wgsl");
            }
        }
        expand(&(source + &body), &constants)
    }
}

fn pairing_constants(space: Space, basis: Basis) -> Vec<(&'static str, usize)> {
    let is = |family| basis == Basis::Kernel && space.family == family;
    let flags = [
        ("COSINE", basis == Basis::Cosine),
        ("RBF", is(Family::Rbf)),
        ("MATERN12", is(Family::Matern12)),
        ("MATERN32", is(Family::Matern32)),
        ("MATERN52", is(Family::Matern52)),
        ("MINMAX", is(Family::Minmax)),
        ("PACKED", space.count_bits > 0),
        ("BITS", space.count_bits == 1),
        ("BYTES", space.count_bits == 8),
        ("SHORTS", space.count_bits == 16),
    ];
    let sizes = [("DIMS", words(space)), ("WIDTH", width(space, Basis::Kernel)), ("SOURCE_WIDTH", width(space, basis))];
    flags.into_iter().map(|(name, on)| (name, usize::from(on))).chain(sizes).collect()
}

/// A WGSL function for the polynomial with these coefficients, highest power first.
fn series(name: &str, coefficients: &[f64]) -> String {
    let horner = coefficients[1..]
        .iter()
        .fold(format!("quad({:e})", coefficients[0]), |sum, c| format!("({sum} * x + ({c:e}))"));
    format!("fn {name}(x: quad) -> quad {{ return {horner}; }}\n")
}

/// Carries out the directives that prelude.wgsl describes, and declares the constants.
fn expand(source: &str, constants: &[(&str, usize)]) -> String {
    let value =
        |name: &str| constants.iter().find(|constant| constant.0 == name).expect("shaders name known constants").1;
    let mut out = String::new();
    for line in source.lines().filter(|line| !line.starts_with("//")) {
        let (code, directive) = line.split_once("//# ").unwrap_or((line, ""));
        let repeats = match directive.split_once(' ') {
            Some(("each", name)) => value(name),
            Some((_, name)) => usize::from((value(name.trim_start_matches('!')) == 0) == name.starts_with('!')),
            None => 1,
        };
        (0..repeats).for_each(|i| out += &(code.replace('$', &i.to_string()) + "\n"));
    }
    for (name, value) in constants {
        let _ = writeln!(out, "const {name}: u32 = {value}u;");
    }
    out
}

#[cfg(test)]
mod tests {
    use naga::back::{hlsl, msl, spv};

    use super::*;

    fn variants() -> Vec<Shader> {
        let mut all = vec![Shader::Reduce, Shader::Gather, Shader::Triangular, Shader::Gradient, Shader::Update];
        for family in Family::ALL {
            for (dims, count_bits, columns) in [(1, 1, 1), (16, 8, 4), (43, 16, 8)] {
                let space = Space { family, dims, count_bits: if family.is_stationary() { 0 } else { count_bits } };
                all.push(Shader::Product { space, basis: Basis::Kernel, columns });
                for basis in [Basis::Kernel, Basis::Cosine].into_iter().filter(|_| family.is_stationary()) {
                    all.extend([
                        Shader::Product { space, basis, columns },
                        Shader::Narrow { space, basis, columns, threads: 64 },
                        Shader::Paths { space, basis },
                    ]);
                }
            }
        }
        all
    }

    #[test]
    fn every_variant_translates_to_spirv_msl_and_hlsl() {
        for (shader, double) in variants().into_iter().flat_map(|shader| [(shader, false), (shader, true)]) {
            let source = shader.source(double);
            let module = naga::front::wgsl::parse_str(&source)
                .unwrap_or_else(|error| panic!("{shader:?}: {}", error.emit_to_string(&source)));
            let mut validator =
                naga::valid::Validator::new(naga::valid::ValidationFlags::all(), naga::valid::Capabilities::all());
            let info = validator
                .validate(&module)
                .unwrap_or_else(|error| panic!("{shader:?}: {}", error.emit_to_string(&source)));
            assert!(!spv::write_vec(&module, &info, &spv::Options::default(), None).unwrap().is_empty());
            // Only Vulkan runs f64 shaders.
            if !double {
                let options = msl::Options { lang_version: (2, 1), ..Default::default() };
                let (metal, entries) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
                assert!(metal.contains("kernel void") && entries.entry_point_names[0].is_ok(), "{shader:?}");
                let options =
                    hlsl::Options { immediates_target: Some(hlsl::BindTarget::default()), ..Default::default() };
                let mut text = String::new();
                hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None).unwrap();
                assert!(text.contains("numthreads"), "{shader:?}");
            }
        }
    }
}
