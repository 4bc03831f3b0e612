// A fingerprint kernel: the overlap of two rows, over the sum of their sizes less that overlap.
//
// A word packs 32 bits, four bytes or two 16-bit counts. A row's words are followed by two more,
// the low 24 bits of its size and the rest. The file of the profile defines `overlap`.

alias word = u32;

fn origin(source: u32) -> quad {
    return quad(0.0);
}

fn count(words: vec4<u32>, place: u32) -> vec4<u32> {
    return extractBits(words, place * COUNT_BITS, COUNT_BITS);
}

fn join(sum: quad, x: vec4<u32>, s: vec4<u32>) -> quad {
    if COUNT_BITS == 1u {
        return sum + quad(countOneBits(x & s));
    }
    let first = overlap(count(x, 0u), count(s, 0u));
    let second = overlap(count(x, 1u), count(s, 1u));
    if COUNT_BITS == 16u {
        // Two such products may not fit one word.
        return sum + quad(first) + quad(second);
    }
    return sum + quad(first + second + overlap(count(x, 2u), count(s, 2u)) + overlap(count(x, 3u), count(s, 3u)));
}

fn size(low: vec4<u32>, high: vec4<u32>) -> quad {
    return quad(low) + 16777216.0 * quad(high);
}

// Two empty rows have similarity 1.
fn similarity(both: quad, sizes: quad) -> quad {
    let either = sizes - both;
    return select(quad(1.0), both / max(either, quad(1.0)), either > quad(0.0));
}

fn values(sums: Square, point: u32, source: u32) -> Square {
    let own = size(points[point + WORDS * 16u], points[point + WORDS * 16u + 16u]);
    let others = size(sources[source + WORDS * 16u], sources[source + WORDS * 16u + 16u]);
    var out: Square;
    out[$] = similarity(sums[$], own + others[$]); //# each 4
    return out;
}
