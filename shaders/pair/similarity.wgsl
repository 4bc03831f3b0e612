// A fingerprint kernel: the overlap of two rows, over the sum of their sizes less that overlap.
//
// A row's words, which counts.wgsl describes, are followed by two more: the low 24 bits of its size, and the rest.

alias word = u32;

fn origin(source: u32) -> quad {
    return quad(0.0);
}

fn size(low: vec4<u32>, high: vec4<u32>) -> quad {
    return quad(low) + 16777216.0 * quad(high);
}

fn values(sums: Square, point: u32, source: u32) -> Square {
    let own = size(points[point + WORDS * 16u], points[point + WORDS * 16u + 16u]);
    let others = size(sources[source + WORDS * 16u], sources[source + WORDS * 16u + 16u]);
    var out: Square;
    out[$] = similarity(sums[$], own + others[$]); //# each 4
    return out;
}
