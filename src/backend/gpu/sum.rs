//! A sum of products on the device: the WGSL of its pair function, and the rows that this reads.

use ndarray::{Array2, s};

use super::shader::{overlap_file, profile_file, wgsl, words};
use crate::backend::Space;
use crate::kernel::{Factor, Formula, Sum};
use crate::points::{Overlap, Points};

/// The bits of counts in one real number.
const WORD_BITS: usize = 24;
/// What the files that single kernels share define. Each factor gets its own copy.
const SHARED_NAMES: [&str; 7] = ["profile(", "slope(", "RATE", "overlap(", "count(", "join(", "similarity("];

/// The words that hold a row's counts.
pub(super) fn count_words(sum: &Sum, space: Space) -> usize {
    WORD_BITS.checked_div(space.count_bits).map_or(0, |each| (space.dims - sum.width).div_ceil(each))
}

/// The coordinates, followed by what sum/overlap.wgsl reads.
pub(super) fn rows(sum: &Sum, space: Space, points: &Points) -> Array2<f64> {
    if space.count_bits == 0 {
        return points.coordinates.clone();
    }
    let each = WORD_BITS / space.count_bits;
    let mut rows = Array2::zeros((points.len(), words(space) + Overlap::ALL.len()));
    rows.slice_mut(s![.., ..sum.width]).assign(&points.coordinates);
    for (i, mut row) in rows.rows_mut().into_iter().enumerate() {
        let counts = points.counts.row(i);
        for (k, count) in counts.entries() {
            row[sum.width + k / each] += f64::from(u32::from(count) << (k % each * space.count_bits));
        }
        Overlap::ALL.into_iter().for_each(|overlap| row[words(space) + overlap as usize] = overlap.size(counts));
    }
    rows
}

fn factor_source(factor: &Factor, f: usize, space: Space) -> String {
    let Factor { formula, reals, codes } = factor;
    let mut constants =
        vec![("FIRST", reals.start), ("END", reals.end), ("FIRST_CODE", codes.start), ("END_CODE", codes.end)];
    let files = match *formula {
        Formula::Profile(profile) => [wgsl!("sum/distance", "sum/profile"), profile_file(profile)].concat(),
        Formula::Rational(at) => {
            constants.push(("SHAPE", at));
            wgsl!("sum/distance", "sum/rational").into()
        }
        Formula::Oscillator(at) => {
            constants.push(("SHAPE", at));
            wgsl!("sum/oscillator").into()
        }
        Formula::Walk => wgsl!("sum/walk").into(),
        Formula::Dot(_) => format!("{}const GAIN_F = {:e};\n", wgsl!("sum/dot"), formula.gain()),
        Formula::Overlap(overlap) => {
            constants.push(("SIZE", words(space) + overlap as usize));
            [wgsl!("sum/overlap", "pair/counts"), overlap_file(overlap)].concat()
        }
    };
    let numbered = files.replace("_F", &format!("_{f}"));
    let renamed = SHARED_NAMES.iter().fold(numbered, |text, name| text.replace(name, &format!("of_{f}_{name}")));
    constants.iter().fold(renamed, |text, (name, value)| format!("{text}const {name}_{f}: u32 = {value}u;\n"))
}

/// The sum of these terms, each with a further first factor if there is one.
fn polynomial(terms: impl Iterator<Item = (Vec<usize>, usize)>, first: Option<&str>) -> String {
    let term = |(factors, weight): (Vec<usize>, usize)| {
        let names = first.map(String::from).into_iter().chain(factors.iter().map(|f| format!("factor_{f}")));
        let product = names.reduce(|left, right| format!("times({left}, {right})")).expect("a factor at least");
        format!("shared_by_all(s, {weight}u) * {product}")
    };
    terms.map(term).collect::<Vec<_>>().join(" + ")
}

/// sum/shared.wgsl, with all that it needs.
pub(super) fn source(sum: &Sum, space: Space) -> String {
    let mut text = String::from(wgsl!("sum/shared"));
    let mut start = String::from("let s = quad_entry(q, 0u, WIDTH);\n");
    let mut gradients = String::new();
    for (f, factor) in sum.factors.iter().enumerate() {
        text += &factor_source(factor, f, space);
        start += &format!(
            "let argument_{f} = arguments_{f}(x.at, s);\nlet factor_{f} = values_{f}(argument_{f}, x.at, s);\n"
        );
        let pull = polynomial(sum.cofactors(f), Some("own"));
        if !factor.reals.is_empty() && !pull.is_empty() {
            gradients += &format!(
                "if k >= FIRST_{f} && k < END_{f} {{ let own = gradients_{f}(argument_{f}, x.at, s, k); gradients = {pull}; }}\n"
            );
        }
    }
    let value = polynomial(sum.terms.iter().cloned(), None);
    text += &format!("fn pair(x: Point, q: u32) -> Square {{\n{start}return {value};\n}}\n");
    text += &format!(
        "fn pulled(x: Point, q: u32, k: u32) -> Pulled {{\n{start}var gradients = Square();\n{gradients}return Pulled({value}, gradients);\n}}\n"
    );
    text + &format!("const COORDINATES: u32 = {}u;\n", sum.width)
}
