// A factor with one of the profiles.

fn values_F(squared: Square, x: u32, s: u32) -> Square {
    var out: Square;
    out[$] = profile(squared[$]); //# each 4
    return out;
}

fn gradients_F(squared: Square, x: u32, s: u32, k: u32) -> Square {
    var out: Square;
    out[$] = slope(squared[$]); //# each 4
    return times(out, differences(x, s, k));
}
