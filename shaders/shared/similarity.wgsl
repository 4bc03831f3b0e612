// Fingerprint kernels on packed words: 32 bits, four bytes or two 16-bit counts in each.
// A row's words are followed by two more, the low 24 bits of its size and the rest.

fn overlap(x: vec4<u32>, s: vec4<u32>, shift: u32, mask: u32) -> vec4<u32> {
    let a = (x >> vec4(shift)) & vec4(mask);
    let b = (s >> vec4(shift)) & vec4(mask);
    return min(a, b); //# if MINMAX
    return a * b; //# if !MINMAX
}

fn join(sum: quad, x: vec4<u32>, s: vec4<u32>) -> quad {
    return sum + quad(countOneBits(x & s)); //# if BITS
    return sum + quad(overlap(x, s, 0u, 255u) + overlap(x, s, 8u, 255u) + overlap(x, s, 16u, 255u) + overlap(x, s, 24u, 255u)); //# if BYTES
    return sum + quad(overlap(x, s, 0u, 65535u)) + quad(overlap(x, s, 16u, 65535u)); //# if SHORTS
}

fn size(low: vec4<u32>, high: vec4<u32>) -> quad {
    return quad(low) + 16777216.0 * quad(high);
}

// Two empty rows have similarity 1.
fn similarity(common_part: quad, sizes: quad) -> quad {
    let either = sizes - common_part;
    return select(quad(1.0), common_part / max(either, quad(1.0)), either > quad(0.0));
}
