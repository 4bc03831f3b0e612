//! Shader variants, and the WGSL source of each: files joined end to end, and constants.

use std::fmt::Write;

use super::sum;
use crate::backend::series::{COS_F32, COS_F64, EXP2_F64, log_series};
use crate::backend::tiles::SPAN;
use crate::backend::{Basis, Space};
use crate::kernel::{Covariance, Profile};
use crate::points::Overlap;

/// Loop iterations that one invocation may run. Mesa 22 silently ends loops after 65,535 in all.
const LOOP_BUDGET: usize = 30_000;
/// The columns of a product's full layer.
pub(super) const LAYER: usize = 64;
/// Words that one turn of a loop over inputs takes.
const RUN: usize = 4;

macro_rules! wgsl {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("../../../shaders/", $name, ".wgsl"))),+)
    };
}
pub(super) use wgsl;

pub(super) fn profile_file(profile: Profile) -> &'static str {
    match profile {
        Profile::Rbf => wgsl!("profiles/rbf"),
        Profile::Matern12 => wgsl!("profiles/matern12"),
        Profile::Matern32 => wgsl!("profiles/matern32"),
        Profile::Matern52 => wgsl!("profiles/matern52"),
    }
}

pub(super) fn overlap_file(overlap: Overlap) -> &'static str {
    match overlap {
        Overlap::Tanimoto => wgsl!("profiles/tanimoto"),
        Overlap::Minmax => wgsl!("profiles/minmax"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Shader {
    /// It keeps the first `held` words of its points in registers.
    Product {
        space: Space,
        basis: Basis,
        columns: usize,
        held: usize,
    },
    /// A thread holds `slab` entries of the gradient.
    Paths {
        space: Space,
        basis: Basis,
        slab: usize,
    },
    Near,
    Reduce,
    /// It moves real numbers, or `packed` words.
    Gather {
        packed: bool,
    },
    Scatter,
    Copy,
    Squares,
    Gram {
        space: Space,
    },
    Eliminate,
    Corner,
    Panel,
    Apply {
        transposed: bool,
        columns: usize,
    },
    Gradient,
    Update,
    Peak,
}

/// Values or packed words that describe a point, without the trailing size.
pub(super) fn words(space: Space) -> usize {
    match space.covariance {
        Covariance::Stationary(_) => space.dims,
        Covariance::Similarity(_) => (space.dims * space.count_bits).div_ceil(32),
        Covariance::Sum(own) => own.width + sum::count_words(own, space),
    }
}

/// Lines in a tile of points, or of this basis's sources.
pub(super) fn width(space: Space, basis: Basis) -> usize {
    words(space) + if space.count_bits > 0 { 2 } else { usize::from(basis == Basis::Cosine) }
}

/// Instructions for one pair of points.
pub(super) fn pair_work(space: Space) -> usize {
    12 * space.covariance.factors() + words(space) * if space.count_bits > 1 { 16 } else { 2 }
}

impl Shader {
    pub const GATHER_REALS: Self = Self::Gather { packed: false };

    /// The storage buffers that it reads, and those that it writes, in binding order.
    pub fn bindings(self) -> (usize, usize) {
        match self {
            Self::Product { .. } | Self::Paths { .. } | Self::Gram { .. } => (4, 1),
            Self::Scatter | Self::Gradient => (3, 2),
            Self::Near | Self::Gather { .. } | Self::Apply { .. } => (2, 1),
            Self::Reduce | Self::Copy | Self::Squares | Self::Panel => (1, 1),
            Self::Corner | Self::Update => (0, 3),
            Self::Eliminate | Self::Peak => (0, 1),
        }
    }

    /// The most tiles of sources that one invocation may visit. Every loop counts once more for its exit.
    pub fn tile_budget(self) -> usize {
        let of_sum = |space: Space| {
            let Covariance::Sum(own) = space.covariance else { return None };
            Some(own.width + own.overlaps().count() * sum::count_words(own, space) + 2 * own.factors.len())
        };
        let for_each_tile = match self {
            Self::Product { space, .. } => 2 * (of_sum(space).unwrap_or(words(space) / RUN) + 13),
            Self::Paths { space, .. } => 16 * (of_sum(space).unwrap_or(space.dims / (2 * RUN)) + 2),
            _ => 1,
        };
        (LOOP_BUDGET / for_each_tile).max(1)
    }

    pub fn span(self) -> usize {
        SPAN.min(self.tile_budget())
    }

    pub fn source(self, double: bool) -> String {
        let mut source = Source::new(double);
        source.constants.push(("SPAN", self.span()));
        let body = match self {
            Self::Product { space, basis, columns, held } => {
                source.add_pair(space, basis, held);
                source.constants.extend([("STAGED", columns / 8), ("DIRECT", columns % 8)]);
                wgsl!("product")
            }
            Self::Paths { space: space @ Space { covariance: Covariance::Sum(_), .. }, basis, .. } => {
                source.add_pair(space, basis, 0);
                wgsl!("sum/paths")
            }
            Self::Paths { space, basis, slab } => {
                source.add_basis(space, basis, if slab == space.dims { slab } else { 0 }, 2 * RUN);
                source.constants.push(("SLAB", slab));
                wgsl!("paths")
            }
            Self::Gram { space } => {
                source.add_pair(space, Basis::Kernel, 0);
                wgsl!("factor/blocks", "factor/gram")
            }
            Self::Apply { transposed, columns } => {
                source.constants.extend([("TRANSPOSED", transposed.into()), ("COLUMNS", columns)]);
                wgsl!("factor/apply")
            }
            Self::Gather { packed } => {
                source.text += if packed { "alias word = u32;\n" } else { "alias word = real;\n" };
                wgsl!("gather")
            }
            Self::Eliminate => wgsl!("factor/blocks", "factor/eliminate"),
            Self::Corner => wgsl!("factor/blocks", "factor/corner"),
            Self::Panel => wgsl!("factor/blocks", "factor/panel"),
            Self::Near => wgsl!("near"),
            Self::Reduce => wgsl!("reduce"),
            Self::Scatter => wgsl!("scatter"),
            Self::Copy => wgsl!("copy"),
            Self::Squares => wgsl!("squares"),
            Self::Gradient => wgsl!("gradient"),
            Self::Update => wgsl!("update"),
            Self::Peak => wgsl!("peak"),
        };
        source.text += body;
        source.expand()
    }
}

/// A shader as it is put together.
struct Source {
    double: bool,
    text: String,
    constants: Vec<(&'static str, usize)>,
}

impl Source {
    fn new(double: bool) -> Self {
        let text = if double {
            ["enable wgpu_f64;\n", wgsl!("shared/f64"), &series("exp2_series", &EXP2_F64)].concat()
        } else {
            wgsl!("shared/f32").into()
        };
        Self { double, text: text + wgsl!("shared/prelude"), constants: Vec::new() }
    }

    /// Adds `load_point` and `pair`.
    fn add_pair(&mut self, space: Space, basis: Basis, held: usize) {
        self.add_basis(space, basis, held, RUN);
        if !matches!(space.covariance, Covariance::Sum(_)) {
            self.text += wgsl!("pair/pair");
        }
    }

    /// Adds what a pair function is made of. Past the `held` words, a loop takes `run` at a time.
    fn add_basis(&mut self, space: Space, basis: Basis, held: usize, run: usize) {
        match basis {
            Basis::Cosine => {
                self.text += &series("cos_series", if self.double { &COS_F64 } else { &COS_F32 });
                self.text += wgsl!("pair/wave");
            }
            Basis::Kernel => {
                self.text += if self.double { "const NEGLIGIBLE = 1e-18;\n" } else { "const NEGLIGIBLE = 1e-8;\n" };
                self.text += &match space.covariance {
                    Covariance::Stationary(profile) => [wgsl!("pair/distance"), profile_file(profile)].concat(),
                    Covariance::Similarity(overlap) => {
                        [wgsl!("pair/similarity", "pair/counts"), overlap_file(overlap)].concat()
                    }
                    Covariance::Sum(own) => {
                        let logarithm: &[f64] = if self.double { &log_series::<11>() } else { &log_series::<5>() };
                        sum::source(own, space) + &series("log_series", logarithm)
                    }
                };
            }
        }
        self.constants.extend([
            ("WORDS", words(space)),
            ("WIDTH", width(space, Basis::Kernel)),
            ("SOURCE_WIDTH", width(space, basis)),
            ("COUNT_BITS", space.count_bits),
            ("LEVELS", if basis == Basis::Kernel { space.levels } else { 0 }),
            ("HELD", held),
            ("RUN", run),
            ("TAIL", (words(space) - held) % run),
        ]);
    }

    /// Repeats lines as prelude.wgsl describes, and declares the constants.
    fn expand(&self) -> String {
        let named = |name: &str| self.constants.iter().find(|constant| constant.0 == name).map(|constant| constant.1);
        let mut out = String::new();
        for line in self.text.lines().filter(|line| !line.starts_with("//")) {
            let (code, count) = line.split_once("//# each ").unwrap_or((line, "1"));
            for i in 0..count.parse().ok().or_else(|| named(count)).expect("shaders name known constants") {
                let _ = writeln!(out, "{}", code.replace('$', &i.to_string()));
            }
        }
        for (name, value) in &self.constants {
            let _ = writeln!(out, "const {name}: u32 = {value}u;");
        }
        out
    }
}

/// A WGSL function for the polynomial with these coefficients, highest power first.
fn series(name: &str, coefficients: &[f64]) -> String {
    let horner = coefficients[1..]
        .iter()
        .fold(format!("quad({:e})", coefficients[0]), |sum, c| format!("({sum} * x + ({c:e}))"));
    format!("fn {name}(x: quad) -> quad {{ return {horner}; }}\n")
}

#[cfg(test)]
mod tests {
    use naga::back::{hlsl, msl, spv};

    use super::Shader::*;
    use super::*;
    use crate::backend::gpu::jobs;

    fn variants() -> Vec<Shader> {
        let mut all = vec![Near, Reduce, Scatter, Copy, Squares, Eliminate, Corner, Panel, Gradient, Update, Peak];
        all.extend([Gather { packed: false }, Gather { packed: true }]);
        all.extend([Apply { transposed: false, columns: 1 }, Apply { transposed: true, columns: 4 }]);
        for covariance in crate::kernel::Covariance::all() {
            let stationary = matches!(covariance, Covariance::Stationary(_));
            for (dims, count_bits, columns) in [(1, 1, 1), (16, 8, 64), (43, 16, 71)] {
                let levels = if stationary { dims / 20 } else { 0 };
                let space = Space { covariance, dims, count_bits: if stationary { 0 } else { count_bits }, levels };
                let held = words(space).min(8);
                all.extend([Gram { space }, Product { space, basis: Basis::Kernel, columns, held }]);
                if stationary {
                    all.push(Paths { space, basis: Basis::Kernel, slab: dims.min(16) });
                }
                if covariance == Covariance::Stationary(Profile::Rbf) {
                    let basis = Basis::Cosine;
                    all.extend([Product { space, basis, columns, held }, Paths { space, basis, slab: dims.min(16) }]);
                }
            }
        }
        for (text, dims) in crate::backend::check::SUMS {
            let (covariance, points) = crate::backend::check::sum_points(text, dims, 9, 0).unwrap();
            let space = Space::of(covariance, &points, []);
            all.extend([Gram { space }, Product { space, basis: Basis::Kernel, columns: 9, held: 1 }]);
            all.extend((space.count_bits == 0).then_some(Paths { space, basis: Basis::Kernel, slab: 4 }));
        }
        all
    }

    fn parse(shader: Shader, double: bool) -> (naga::Module, naga::valid::ModuleInfo) {
        let source = shader.source(double);
        let module = naga::front::wgsl::parse_str(&source)
            .unwrap_or_else(|error| panic!("{shader:?}: {}", error.emit_to_string(&source)));
        let info = naga::valid::Validator::new(naga::valid::ValidationFlags::all(), naga::valid::Capabilities::all())
            .validate(&module)
            .unwrap_or_else(|error| panic!("{shader:?}: {}", error.emit_to_string(&source)));
        (module, info)
    }

    #[test]
    fn every_variant_translates_to_spirv_msl_and_hlsl() {
        for shader in variants() {
            for double in [false, true] {
                let (module, info) = parse(shader, double);
                assert!(!spv::write_vec(&module, &info, &spv::Options::default(), None).unwrap().is_empty());
                // Only Vulkan runs f64 shaders.
                if double {
                    continue;
                }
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

    #[test]
    fn every_job_has_the_layout_of_its_twin() {
        for shader in variants() {
            let (module, _) = parse(shader, true);
            let (_, job) = module.global_variables.iter().find(|(_, own)| own.name.as_deref() == Some("job")).unwrap();
            let job = &module.types[job.ty];
            let naga::TypeInner::Struct { members, .. } = &job.inner else { panic!("{shader:?}") };
            let fields = members.iter().map(|member| {
                let kind = match module.types[member.ty].inner {
                    naga::TypeInner::Scalar(naga::Scalar::U32) => "u32",
                    naga::TypeInner::Scalar(naga::Scalar::F32) => "f32",
                    _ => "another type",
                };
                (member.name.as_deref().unwrap(), kind, member.offset as usize)
            });
            assert_eq!(fields.collect::<Vec<_>>(), jobs::layout(job.name.as_ref().unwrap()), "{shader:?}");
        }
    }

    #[test]
    fn workgroup_memory_is_within_what_an_adapter_must_have() {
        for shader in variants() {
            for (double, limit) in [(false, 16 << 10), (true, 32 << 10)] {
                let (module, _) = parse(shader, double);
                let shared =
                    module.global_variables.iter().filter(|(_, own)| own.space == naga::AddressSpace::WorkGroup);
                let bytes: u32 = shared.map(|(_, own)| module.types[own.ty].inner.size(module.to_ctx())).sum();
                assert!(bytes <= limit, "{shader:?} needs {bytes} bytes");
            }
        }
    }
}
