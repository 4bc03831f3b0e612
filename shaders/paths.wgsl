// Values and input gradients of Σⱼ φ(x, sⱼ) wⱼ, each point with a column of weights of its own.
//
// A thread takes one point against one span of sources, four at a time. The grid's y axis runs over
// spans, and its z axis over runs of SLAB gradient entries. The partial sums are a matrix of
// DIMS + 1 columns, the value last, for reduce.wgsl.

struct Job {
    tiles: u32,
    first_source_tile: u32,
    source_tiles: u32,
    columns: u32,
}

var<immediate> job: Job;
@group(0) @binding(1) var<storage, read> points: array<real>;
@group(0) @binding(2) var<storage, read> chosen: array<u32>;
@group(0) @binding(3) var<storage, read> sources: array<quad>;
@group(0) @binding(4) var<storage, read> weights: array<quad>;
@group(0) @binding(5) var<storage, read_write> partials: array<real>;

fn direction(x: real, s: quad) -> quad {
    return s; //# if COSINE
    return x - s; //# if !COSINE
}

fn total(lanes: quad) -> real {
    return (lanes.x + lanes.y) + (lanes.z + lanes.w);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    // Entries past the last input repeat it, and are not stored.
    let k$ = min(id.z * SLAB + $u, DIMS - 1u); let x$ = points[entry(id.x, k$, DIMS)]; var g$ = quad(0.0); //# each SLAB
    var value = quad(0.0);
    let column = chosen[id.x];
    let first = job.first_source_tile * 16u;
    for (var j = first + id.y * SPAN * 16u; j < first + min(job.source_tiles, (id.y + 1u) * SPAN) * 16u; j++) {
        let at = quad_entry(j, 0u, SOURCE_WIDTH);
        let s$ = sources[at + k$ * 16u]; //# each SLAB
        var sum = sources[at + DIMS * 16u]; //# if COSINE
        var sum = quad(0.0); //# if !COSINE
        sum = join(sum, quad(x$), s$); //# each HELD
        for (var k = HELD; k + 8u <= DIMS; k += 8u) {
            sum = join(sum, quad(points[entry(id.x, k + $u, DIMS)]), sources[at + (k + $u) * 16u]); //# each EIGHT
        }
        sum = join(sum, quad(points[entry(id.x, DIMS - 1u - $u, DIMS)]), sources[at + (DIMS - 1u - $u) * 16u]); //# each TAIL
        let w = weights[quad_entry(j, column, job.columns)];
        value += profile(sum) * w;
        let pull = slope(sum) * w;
        g$ += pull * direction(x$, s$); //# each SLAB
    }
    let row = id.y * job.tiles * 64u + id.x;
    if id.z * SLAB + $u < DIMS { partials[entry(row, k$, DIMS + 1u)] = total(g$); } //# each SLAB
    if id.z == 0u {
        partials[entry(row, DIMS, DIMS + 1u)] = total(value);
    }
    finish(thread);
}
