// k = exp(−r). At its kink the slope is taken as zero.

fn profile(squared: quad) -> quad {
    return decay(radius(squared), 1.0);
}

fn slope(squared: quad) -> quad {
    let r = radius(squared);
    return select(quad(0.0), -decay(r, 1.0) / max(r, quad(1e-30)), r > quad(0.0));
}
