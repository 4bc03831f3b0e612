// Two counts overlap by their product.

fn overlap(x: vec4<u32>, s: vec4<u32>) -> vec4<u32> {
    return x * s;
}
