// The product for any number of inputs and columns, and for fingerprints.
//
// A workgroup of 16 × 16 threads takes 64 points against 64 sources. First each thread builds a
// 4 × 4 register tile of kernel values, from inputs staged 16 at a time. The values then pass
// through workgroup memory into a matrix product, where a thread owns four points and every 16th
// column. So each kernel value is computed once for up to 16 × COLUMNS columns.

// First the staged inputs (256 quads of points, 256 of sources), then the values as [source][quad].
var<workgroup> stage: array<quad, 1024>;
// f64 holds a packed word exactly, and leaves no room for this array.
var<workgroup> words: array<vec4<u32>, 512>; //# if OWN_WORDS

fn put(i: u32, value: vec4<word>) {
    stage[i] = quad(value); //# if !OWN_WORDS
    words[i] = value; //# if OWN_WORDS
}

fn take(i: u32) -> vec4<word> {
    return vec4<word>(stage[i]); //# if !OWN_WORDS
    return words[i]; //# if OWN_WORDS
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let q = thread % 16u;
    let lane = thread / 16u;
    let own = (job.first_tile + group.x) * WIDTH * 16u;
    let first_column = group.z * COLUMNS * 16u + lane;
    let sizes = size(points[own + DIMS * 16u + q], points[own + DIMS * 16u + 16u + q]); //# if PACKED

    let range = source_range(group.y);
    for (var start = range.x; start < range.y; start += SPAN) {
        var sum$ = quad(0.0); //# each COLUMNS
        for (var tile = start; tile < min(range.y, start + SPAN); tile++) {
            let other = (job.first_source_tile + tile) * SOURCE_WIDTH * 16u;
            let phases = sources[other + DIMS * 16u + lane]; //# if COSINE
            let phases = quad(0.0); //# if !COSINE
            var a = phases.xxxx; var b = phases.yyyy; var c = phases.zzzz; var d = phases.wwww;
            for (var slab = 0u; slab < DIMS; slab += 16u) {
                workgroupBarrier();
                if slab + lane < DIMS {
                    put(thread, points[own + slab * 16u + thread]);
                    put(256u + thread, sources[other + slab * 16u + thread]);
                }
                workgroupBarrier();
                for (var k = 0u; k < min(16u, DIMS - slab); k++) {
                    let x = take(k * 16u + q);
                    let s = take(256u + k * 16u + lane);
                    a = join(a, x, s.xxxx); b = join(b, x, s.yyyy); c = join(c, x, s.zzzz); d = join(d, x, s.wwww);
                }
            }
            a = profile(a); b = profile(b); c = profile(c); d = profile(d); //# if !PACKED
            let others = size(sources[other + DIMS * 16u + lane], sources[other + DIMS * 16u + 16u + lane]); //# if PACKED
            a = similarity(a, sizes + others.x); b = similarity(b, sizes + others.y); //# if PACKED
            c = similarity(c, sizes + others.z); d = similarity(d, sizes + others.w); //# if PACKED

            workgroupBarrier();
            let at = lane * 64u + q;
            stage[at] = a; stage[at + 16u] = b; stage[at + 32u] = c; stage[at + 48u] = d;
            workgroupBarrier();

            if first_column < job.columns {
                // A column past the end repeats the last one, and `emit` drops it.
                let w$ = ((job.first_source_tile + tile) * job.columns + min(first_column + $u * 16u, job.columns - 1u)) * 16u; //# each COLUMNS
                for (var j = 0u; j < 16u; j++) {
                    let k$ = stage[j * 64u + $u * 16u + q]; //# each FOUR
                    let v$ = weights[w$ + j]; sum$ = sum$ + k0 * v$.x + k1 * v$.y + k2 * v$.z + k3 * v$.w; //# each COLUMNS
                }
            }
        }
        emit(group.x * 16u + q, first_column + $u * 16u, group.y, sum$); //# each COLUMNS
    }
    finish(thread);
}
