// cos 2π(ω·x + φ), as a function of the phase in turns. A source's row is (ω, φ).

alias word = real;

fn origin(source: u32) -> quad {
    return sources[source + WORDS * 16u];
}

fn join(sum: quad, x: quad, s: quad) -> quad {
    return sum + x * s;
}

fn values(sums: Square, point: u32, source: u32) -> Square {
    var out: Square;
    out[$] = profile(sums[$]); //# each 4
    return out;
}

// Built-in cosines are only promised to 2⁻¹¹, so this is a polynomial in both precisions.
fn profile(turns: quad) -> quad {
    let part = fraction(turns);
    return cos_series(part * part);
}

// g, where the gradient in x is g · ω.
fn slope(turns: quad) -> quad {
    return 6.283185307179586 * profile(turns + 0.25);
}

fn direction(x: quad, s: quad) -> quad {
    return s;
}
