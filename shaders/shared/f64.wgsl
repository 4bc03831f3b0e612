// Double precision. Rounding goes through f32, because some drivers leave an f64 beyond 2²⁴ as it is.

alias real = f64;

// e^(−rate · x), for x ≥ 0 and down to 2⁻¹²⁶. WGSL has no f64 exp, so this is a polynomial times a power of two.
fn decay(x: quad, rate: real) -> quad {
    let exponent = max(x * (rate * -1.4426950408889634), quad(-126.0));
    let whole = round(vec4<f32>(exponent));
    let power = bitcast<vec4<f32>>((vec4<i32>(whole) + 127) << vec4(23u));
    return exp2_series(exponent - quad(whole)) * quad(power);
}

// The limit keeps a polynomial in r from outgrowing the least value of `decay`.
fn radius(squared: quad) -> quad {
    return sqrt(min(squared, quad(1e4)));
}

// The distance from the nearest whole number, with its sign. Each step removes up to 24 bits, exactly.
fn fraction(x: quad) -> quad {
    var rest = x;
    rest -= quad(round(vec4<f32>(rest))); //# each 3
    return rest;
}
