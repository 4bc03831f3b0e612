// The factor (1 + c r²)^−α, with c in coordinate SHAPE and α in the next.

fn scaled_F(squared: quad, s: u32) -> quad {
    return min(shared_by_all(s, SHAPE_F) * squared, quad(1e30));
}

fn values_F(squared: Square, x: u32, s: u32) -> Square {
    var out: Square;
    out[$] = decay(log_1p(scaled_F(squared[$], s)), shared_by_all(s, SHAPE_F + 1u)); //# each 4
    return out;
}

fn gradients_F(squared: Square, x: u32, s: u32, k: u32) -> Square {
    let rate = -2.0 * shared_by_all(s, SHAPE_F) * shared_by_all(s, SHAPE_F + 1u);
    var out = values_F(squared, x, s);
    out[$] *= rate / (1.0 + scaled_F(squared[$], s)); //# each 4
    return times(out, differences(x, s, k));
}
