// k = (1 + √3 r) exp(−√3 r).

const RATE = 1.7320508075688772;

fn profile(squared: quad) -> quad {
    let r = radius(squared);
    return (1.0 + RATE * r) * decay(r, RATE);
}

fn slope(squared: quad) -> quad {
    return -3.0 * decay(radius(squared), RATE);
}
