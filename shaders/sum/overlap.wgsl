// A fingerprint factor. Its words follow the coordinates, as whole numbers of up to 24 bits, which f32 holds
// exactly. After them comes a row's size under each kind of overlap.

fn arguments_F(x: u32, s: u32) -> Square {
    var sums = Square();
    // No index reaches 2³¹, but a compiler cannot know that. With a bound that it knows, it unrolls the loop, loads all
    // the words first, and runs out of registers.
    let end = WORDS + (s >> 31u);
    for (var k = COORDINATES; k < end; k++) {
        let own = vec4<u32>(vec4<f32>(points[x + k * 16u]));
        let others = vec4<u32>(vec4<f32>(sources[s + k * 16u]));
        sums[$] = join(sums[$], own, vec4(others[$])); //# each 4
    }
    return sums;
}

fn values_F(both: Square, x: u32, s: u32) -> Square {
    let others = sources[s + SIZE_F * 16u];
    var out: Square;
    out[$] = similarity(both[$], points[x + SIZE_F * 16u] + others[$]); //# each 4
    return out;
}
