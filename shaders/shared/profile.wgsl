// Stationary kernels as functions of r², and the cosine basis as a function of its phase in turns.

// e^(−x) for x ≥ 0. WGSL has no f64 exp, so that is a polynomial times a power of two.
fn decay(x: quad) -> quad {
    return exp(-x); //# if !DOUBLE
    let y = max(x * -1.4426950408889634, quad(-126.0)); //# if DOUBLE
    let whole = round(y); //# if DOUBLE
    return exp2_series(y - whole) * quad(bitcast<vec4<f32>>((vec4<i32>(whole) + 127) << vec4(23u))); //# if DOUBLE
}

// Built-in cosines are only promised to 2⁻¹¹, so this is a polynomial in both precisions.
fn cos_turns(turns: quad) -> quad {
    let fraction = turns - round(turns);
    return cos_series(fraction * fraction);
}

// The clamp keeps ∞ · 0 out of the Matérn formulas.
fn radius(squared: quad) -> quad {
    return sqrt(min(squared, quad(1e4)));
}

fn profile(x: quad) -> quad {
    return cos_turns(x); //# if COSINE
    return decay(0.5 * x); //# if RBF
    return decay(radius(x)); //# if MATERN12
    let s = 1.7320508075688772 * radius(x); return (1.0 + s) * decay(s); //# if MATERN32
    let s = 2.23606797749979 * radius(x); return (1.0 + s + s * s * (1.0 / 3.0)) * decay(s); //# if MATERN52
}

// g, where the gradient in x is g · (x − s) for a kernel and g · ω for a cosine.
fn slope(x: quad) -> quad {
    return 6.283185307179586 * cos_turns(x + 0.25); //# if COSINE
    return -decay(0.5 * x); //# if RBF
    let r = radius(x); return select(quad(0.0), -decay(r) / max(r, quad(1e-30)), r > quad(0.0)); //# if MATERN12
    return -3.0 * decay(1.7320508075688772 * radius(x)); //# if MATERN32
    let s = 2.23606797749979 * radius(x); return (-5.0 / 3.0) * (1.0 + s) * decay(s); //# if MATERN52
}

// Adds one input's share to r² or to the phase. Distances are direct differences, because
// ‖x‖² + ‖s‖² − 2x·s cancels badly in f32.
fn join(sum: quad, x: quad, s: quad) -> quad {
    return sum + x * s; //# if COSINE
    return sum + (x - s) * (x - s); //# if !COSINE
}
