// k = (1 + √5 r + 5r²/3) exp(−√5 r).

const RATE = 2.23606797749979;

fn profile(squared: quad) -> quad {
    let r = radius(squared);
    return (1.0 + r * (RATE + r * (5.0 / 3.0))) * decay(r, RATE);
}

fn slope(squared: quad) -> quad {
    let r = radius(squared);
    return (-5.0 / 3.0) * (1.0 + RATE * r) * decay(r, RATE);
}
