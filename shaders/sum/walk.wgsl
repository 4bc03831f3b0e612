// The factor min(|x|, |s|) where x and s have one sign, and otherwise zero.

fn arguments_F(x: u32, s: u32) -> Square {
    let own = points[x + FIRST_F * 16u];
    let others = sources[s + FIRST_F * 16u];
    var out: Square;
    out[$] = select(quad(0.0), min(abs(own), quad(abs(others[$]))), own * others[$] > quad(0.0)); //# each 4
    return out;
}

fn values_F(least: Square, x: u32, s: u32) -> Square {
    return least;
}

fn gradients_F(least: Square, x: u32, s: u32, k: u32) -> Square {
    let own = points[x + k * 16u];
    let others = sources[s + k * 16u];
    var out: Square;
    out[$] = select(quad(0.0), sign(own), (least[$] > quad(0.0)) & (abs(own) < quad(abs(others[$])))); //# each 4
    return out;
}
