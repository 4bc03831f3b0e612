// A sum of products, in place of pair/pair.wgsl. The host writes `pair` and `pulled` from the sum's structure.
//
// Each factor has its own copy of the files of its form, with its number in place of the F of `_F`. They define
// `arguments`, `values` and `gradients` for the four points at `x` and the four sources at `s`.

@group(0) @binding(1) var<storage, read> points: array<quad>;
@group(0) @binding(2) var<storage, read> sources: array<quad>;

struct Point {
    at: u32,
}

// Values, and their derivatives in one coordinate of the points.
struct Pulled {
    values: Square,
    gradients: Square,
}

fn load_point(q: u32) -> Point {
    return Point(quad_entry(q, 0u, WIDTH));
}

// A coordinate that all rows share. Padding has zeros, and comes after the rows of its quad.
fn shared_by_all(s: u32, k: u32) -> real {
    return sources[s + k * 16u].x;
}

fn times(a: Square, b: Square) -> Square {
    var out: Square;
    out[$] = a[$] * b[$]; //# each 4
    return out;
}

fn differences(x: u32, s: u32, k: u32) -> Square {
    let own = points[x + k * 16u];
    let others = sources[s + k * 16u];
    var out: Square;
    out[$] = own - others[$]; //# each 4
    return out;
}

// ln(1 + u), for u ≥ 0. The built-in logarithm has no f64 form, and no relative accuracy near 1.
// With p the power of two nearest to 1 + u, this is ln p + ln((1 + z)/(1 − z)).
fn log_1p(u: quad) -> quad {
    let biased = bitcast<vec4<u32>>(vec4<f32>(1.0 + u) * 1.4142135) >> vec4(23u);
    let power = quad(bitcast<vec4<f32>>(biased << vec4(23u)));
    let z = select((u + 1.0 - power), u, biased == vec4(127u)) / (u + 1.0 + power);
    // The bias comes off as an integer. NVIDIA's compiler would multiply a real one by ln 2 first, and lose digits.
    return quad(vec4<f32>(vec4<i32>(biased) - 127)) * 0.6931471805599453 + z * log_series(z * z);
}
