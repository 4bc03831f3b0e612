// The argument of a stationary factor: r².

fn arguments_F(x: u32, s: u32) -> Square {
    var sums = Square();
    for (var k = FIRST_F; k < END_F; k++) {
        let steps = differences(x, s, k);
        sums += times(steps, steps);
    }
    for (var k = FIRST_CODE_F; k < END_CODE_F; k++) {
        let others = sources[s + k * 16u];
        sums[$] += level_gap(points[x + k * 16u], quad(others[$]), shared_by_all(s, k + LEVELS)); //# each 4
    }
    return sums;
}
