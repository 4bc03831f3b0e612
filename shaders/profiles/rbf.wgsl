// k = exp(−r²/2).

fn profile(squared: quad) -> quad {
    return decay(squared, 0.5);
}

fn slope(squared: quad) -> quad {
    return -decay(squared, 0.5);
}
