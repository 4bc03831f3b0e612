// Two counts overlap by the smaller one.

fn overlap(x: vec4<u32>, s: vec4<u32>) -> vec4<u32> {
    return min(x, s);
}
