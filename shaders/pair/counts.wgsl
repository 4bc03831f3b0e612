// Sums over packed counts. A word packs 32 bits, four bytes or two 16-bit counts. The file of the profile defines `overlap`.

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

// Two empty rows have similarity 1.
fn similarity(both: quad, sizes: quad) -> quad {
    let either = sizes - both;
    return select(quad(1.0), both / max(either, quad(1.0)), either > quad(0.0));
}
