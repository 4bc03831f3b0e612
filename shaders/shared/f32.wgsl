// Single precision.

alias real = f32;

// e^(−rate · x), for x ≥ 0.
fn decay(x: quad, rate: real) -> quad {
    return exp2(x * (rate * -1.4426950408889634));
}

fn radius(squared: quad) -> quad {
    return sqrt(squared);
}

// The distance from the nearest whole number, with its sign.
fn fraction(x: quad) -> quad {
    return x - round(x);
}
