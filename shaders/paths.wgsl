// Values and input gradients of Σⱼ φ(x, sⱼ) wⱼ, each point with a column of weights of its own.
//
// A thread takes one point against one span of sources, four at a time. The grid's y axis runs over
// spans, and its z axis over runs of SLAB gradient entries. The partial sums are a matrix of
// WORDS + 1 columns, the value last, for reduce.wgsl.

struct PathsJob {
    tiles: u32,
    first_source_tile: u32,
    source_tiles: u32,
    columns: u32,
    // Every point's weights gain column 0 times `common_share`.
    common_share: f32,
}

var<immediate> job: PathsJob;
@group(0) @binding(1) var<storage, read> points: array<quad>;
@group(0) @binding(2) var<storage, read> sources: array<quad>;
@group(0) @binding(3) var<storage, read> weights: array<quad>;
@group(0) @binding(4) var<storage, read> chosen: array<u32>;
@group(0) @binding(5) var<storage, read_write> partials: array<real>;

fn coordinate(row: u32, k: u32) -> quad {
    return quad(points[quad_entry(row / 4u, k, WORDS)][row % 4u]);
}

// What the level codes in word k add to the squared distances.
fn level_term(row: u32, source: u32, k: u32) -> quad {
    return level_gap(coordinate(row, k), sources[source + k * 16u], coordinate(row, k + LEVELS).x);
}

fn put_gradient(row: u32, k: u32, gradient: real) {
    if k < WORDS {
        partials[entry(row, k, WORDS + 1u)] = gradient;
    }
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    // Entries past the last input repeat it, and are not stored.
    let k$ = min(select(id.z * SLAB, 0u, HELD != 0u) + $u, WORDS - 1u); //# each SLAB
    let x$ = coordinate(id.x, k$); //# each SLAB
    var gradient$ = real(0.0); //# each SLAB
    var value = quad(0.0);
    let column = chosen[id.x];
    let first = (job.first_source_tile + id.y * SPAN) * 16u;
    let end = (job.first_source_tile + min(job.source_tiles, (id.y + 1u) * SPAN)) * 16u;
    for (var j = first; j < end; j++) {
        let at = quad_entry(j, 0u, SOURCE_WIDTH);
        let s$ = sources[at + k$ * 16u]; //# each SLAB
        var sum = origin(at);
        sum = join(sum, x$, s$); //# each HELD
        const REST = WORDS - TAIL;
        for (var k = HELD; k < REST; k += RUN) {
            sum = join(sum, coordinate(id.x, k + $u), sources[at + (k + $u) * 16u]); //# each RUN
        }
        sum = join(sum, coordinate(id.x, REST + $u), sources[at + (REST + $u) * 16u]); //# each TAIL
        sum += level_term(id.x, at, WORDS - 2u * LEVELS + $u); //# each LEVELS
        let common_weight = weights[quad_entry(j, 0u, job.columns)];
        let weight = weights[quad_entry(j, column, job.columns)] + real(job.common_share) * common_weight;
        value += profile(sum) * weight;
        let pull = slope(sum) * weight;
        gradient$ += dot(pull, direction(x$, s$)); //# each SLAB
    }
    let row = id.y * job.tiles * 64u + id.x;
    put_gradient(row, id.z * SLAB + $u, gradient$); //# each SLAB
    if id.z == 0u {
        partials[entry(row, WORDS, WORDS + 1u)] = (value.x + value.y) + (value.z + value.w);
    }
    finish(thread);
}
