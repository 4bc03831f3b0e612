// The factor x·s, times a power of two.

fn arguments_F(x: u32, s: u32) -> Square {
    var sums = Square();
    for (var k = FIRST_F; k < END_F; k++) {
        let others = sources[s + k * 16u];
        sums[$] += points[x + k * 16u] * others[$]; //# each 4
    }
    return sums;
}

fn values_F(dots: Square, x: u32, s: u32) -> Square {
    return real(GAIN_F) * dots;
}

fn gradients_F(dots: Square, x: u32, s: u32, k: u32) -> Square {
    let others = real(GAIN_F) * sources[s + k * 16u];
    return Square(others.xxxx, others.yyyy, others.zzzz, others.wwww);
}
