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

fn similarity(overlap: Overlap) -> String {
    [wgsl!("pair/similarity", "pair/counts"), overlap_file(overlap)].concat()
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
    Buckets {
        space: Space,
    },
    Ranks,
    Near,
    Reduce,
    /// It moves real numbers, or `packed` words.
    Gather {
        packed: bool,
    },
    Scatter,
    Deposit,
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
    Gains,
    Gradient,
    Update,
    Peak,
}

/// Values or packed words that describe a point, without the trailing size.
pub(super) fn words(space: Space) -> usize {
    match space.covariance {
        Covariance::Stationary(_) | Covariance::Differentiated(_) => space.dims,
        Covariance::Similarity(_) => (space.dims * space.count_bits).div_ceil(32),
        Covariance::Sum(summed) => summed.width + sum::count_words(summed, space),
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

    pub fn gather_points(space: Space) -> Self {
        Self::Gather { packed: matches!(space.covariance, Covariance::Similarity(_)) }
    }

    /// The shader that finds nearest neighbours in this space. `None` if points have both coordinates and counts.
    pub fn buckets(space: Space) -> Option<Self> {
        match space.covariance {
            Covariance::Similarity(_) => Some(Self::Buckets { space }),
            // Any profile will do, so that all kernels share the shader.
            _ => (space.count_bits == 0).then_some(Self::Buckets {
                space: Space { covariance: Covariance::Stationary(Profile::Rbf), ..space },
            }),
        }
    }

    /// The product with this many columns, at the usual work sizes.
    pub fn product(space: Space, basis: Basis, columns: usize, double: bool) -> Self {
        Self::Product { space, basis, columns, held: words(space).min(if double { 4 } else { 12 }) }
    }

    pub fn paths(space: Space, basis: Basis, double: bool) -> Self {
        let slab = match space.covariance {
            // For a sum, the slab belongs to a workgroup and not to a thread.
            Covariance::Sum(_) => 4,
            Covariance::Differentiated(_) => unreachable!("the host serves it"),
            Covariance::Stationary(_) | Covariance::Similarity(_) => space.dims.min(if double { 8 } else { 16 }),
        };
        Self::Paths { space, basis, slab }
    }

    /// The shader that applies a factor to a matrix of this many columns, of which a thread holds up to four.
    pub fn apply(transposed: bool, columns: usize) -> Self {
        Self::Apply { transposed, columns: columns.min(4) }
    }

    /// A name for messages and files, such as `product-matern32-d8-columns1-f32`.
    pub fn name(self, double: bool) -> String {
        let of = |space: Space, basis: Basis| {
            let function = match (basis, space.covariance) {
                (Basis::Cosine, _) => "cosine".into(),
                (_, Covariance::Sum(sum)) => format!("sum{}", sum.factors.len()),
                (_, single) => single.name().to_string(),
            };
            let sizes = [("d", space.dims), ("bits", space.count_bits), ("levels", space.levels)];
            sizes.iter().filter(|size| size.1 > 0).fold(function, |name, (what, size)| format!("{name}-{what}{size}"))
        };
        let name = match self {
            Self::Product { space, basis, columns, .. } => format!("product-{}-columns{columns}", of(space, basis)),
            Self::Paths { space, basis, .. } => format!("paths-{}", of(space, basis)),
            Self::Buckets { space } => format!("buckets-{}", of(space, Basis::Kernel)),
            Self::Gram { space } => format!("gram-{}", of(space, Basis::Kernel)),
            Self::Gather { packed } => format!("gather-{}", if packed { "words" } else { "reals" }),
            Self::Apply { transposed, columns } => {
                format!("apply{}-columns{columns}", if transposed { "-transposed" } else { "" })
            }
            plain => format!("{plain:?}").to_lowercase(),
        };
        name + if double { "-f64" } else { "-f32" }
    }

    /// The storage buffers that it reads, and those that it writes, in binding order.
    pub fn bindings(self) -> (usize, usize) {
        match self {
            Self::Product { .. } | Self::Paths { .. } | Self::Gram { .. } => (4, 1),
            Self::Gains => (3, 1),
            Self::Gradient => (3, 2),
            Self::Buckets { .. } => (2, 2),
            Self::Scatter => (2, 3),
            Self::Near | Self::Ranks | Self::Deposit | Self::Gather { .. } | Self::Apply { .. } => (2, 1),
            Self::Reduce | Self::Copy | Self::Squares | Self::Panel => (1, 1),
            Self::Corner | Self::Update => (0, 3),
            Self::Eliminate | Self::Peak => (0, 1),
        }
    }

    /// The most tiles of sources that one invocation may visit. Every loop counts once more for its exit.
    pub fn tile_budget(self) -> usize {
        let of_sum = |space: Space| {
            let Covariance::Sum(summed) = space.covariance else { return None };
            Some(summed.width + summed.overlaps().count() * sum::count_words(summed, space) + 2 * summed.factors.len())
        };
        let for_each_tile = match self {
            Self::Product { space, .. } => 2 * (of_sum(space).unwrap_or(words(space) / RUN) + 13),
            // It takes one quad of every 16 tiles.
            Self::Buckets { space } => (words(space) / RUN + 2).div_ceil(16),
            Self::Paths { space, .. } => 16 * (of_sum(space).unwrap_or(space.dims / (2 * RUN)) + 2),
            _ => 1,
        };
        (LOOP_BUDGET / for_each_tile).max(1)
    }

    pub fn span(self) -> usize {
        SPAN.min(self.tile_budget())
    }

    pub fn source(self, double: bool) -> String {
        let mut source = ShaderText::new(double);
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
            Self::Buckets { space } => {
                source.text += &match space.covariance {
                    Covariance::Similarity(overlap) => similarity(overlap),
                    _ => wgsl!("pair/closeness").into(),
                };
                source.add_sizes(space, Basis::Kernel, 0, RUN);
                wgsl!("pair/pair", "nearest/job", "nearest/buckets")
            }
            Self::Ranks => wgsl!("nearest/job", "nearest/ranks"),
            Self::Apply { transposed, columns } => {
                source.constants.extend([("TRANSPOSED", transposed.into()), ("COLUMNS", columns)]);
                wgsl!("factor/blocks", "factor/apply")
            }
            Self::Gather { packed } => {
                source.text += if packed { "alias word = u32;\n" } else { "alias word = real;\n" };
                wgsl!("gather")
            }
            Self::Eliminate => wgsl!("factor/blocks", "factor/eliminate"),
            Self::Corner => wgsl!("factor/blocks", "factor/corner"),
            Self::Panel => wgsl!("factor/blocks", "factor/panel"),
            Self::Gains => wgsl!("factor/blocks", "factor/gains"),
            Self::Deposit => wgsl!("deposit"),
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
struct ShaderText {
    double: bool,
    text: String,
    constants: Vec<(&'static str, usize)>,
}

impl ShaderText {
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
                    Covariance::Differentiated(_) => unreachable!("the host serves it"),
                    Covariance::Stationary(profile) => [wgsl!("pair/distance"), profile_file(profile)].concat(),
                    Covariance::Similarity(overlap) => similarity(overlap),
                    Covariance::Sum(summed) => {
                        let logarithm: &[f64] = if self.double { &log_series::<11>() } else { &log_series::<5>() };
                        let cosine: &[f64] = if self.double { &COS_F64 } else { &COS_F32 };
                        sum::source(summed, space) + &series("log_series", logarithm) + &series("ring_series", cosine)
                    }
                };
            }
        }
        self.add_sizes(space, basis, held, run);
    }

    fn add_sizes(&mut self, space: Space, basis: Basis, held: usize, run: usize) {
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
