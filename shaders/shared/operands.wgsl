// The operands of both product shaders: out += Φ(points, sources) · weights.
//
// Sources are summed in spans of SPAN tiles. With many points, a workgroup adds each span to `out`
// in turn. With few, the grid's y axis runs over the spans, `out` takes one partial sum for each,
// and reduce.wgsl adds them in the same order. A row's result is the same either way.

struct Job {
    first_tile: u32,
    tiles: u32,
    first_source_tile: u32,
    source_tiles: u32,
    columns: u32,
    partial: u32,
    negate: u32,
}

var<immediate> job: Job;
@group(0) @binding(1) var<storage, read> points: array<vec4<word>>;
@group(0) @binding(2) var<storage, read> sources: array<vec4<word>>;
@group(0) @binding(3) var<storage, read> weights: array<quad>;
@group(0) @binding(4) var<storage, read_write> out: array<quad>;

// The first source tile of the workgroup at this y, and the end of its last span.
fn source_range(y: u32) -> vec2<u32> {
    return vec2(y * SPAN, select(job.source_tiles, min(job.source_tiles, (y + 1u) * SPAN), job.partial != 0u));
}

// Hands in a span's sum for quad q of the job's points.
fn emit(q: u32, column: u32, y: u32, sum: quad) {
    if q < job.tiles * 16u && column < job.columns {
        let signed_sum = select(sum, -sum, job.negate != 0u);
        if job.partial != 0u {
            out[quad_entry(y * job.tiles * 16u + q, column, job.columns)] = signed_sum;
        } else {
            out[quad_entry(job.first_tile * 16u + q, column, job.columns)] += signed_sum;
        }
    }
}
