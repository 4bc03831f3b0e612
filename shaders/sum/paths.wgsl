// What paths.wgsl gives, for a sum of products.
//
// A thread takes four points and one entry of their gradients, against one span of sources. A workgroup is the
// 16 quads of a tile × 4 entries, and the grid's z axis runs over further entries.

struct PathsJob {
    tiles: u32,
    first_source_tile: u32,
    source_tiles: u32,
    columns: u32,
    common_share: f32,
}

var<immediate> job: PathsJob;
@group(0) @binding(3) var<storage, read> weights: array<quad>;
@group(0) @binding(4) var<storage, read> chosen: array<vec4<u32>>;
@group(0) @binding(5) var<storage, read_write> partials: array<quad>;

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let q = group.x * 16u + thread % 16u;
    let k = group.z * 4u + thread / 16u;
    let x = load_point(q);
    let columns = chosen[q];
    var value = quad(0.0);
    var gradient = quad(0.0);
    let first = (job.first_source_tile + group.y * SPAN) * 16u;
    let end = (job.first_source_tile + min(job.source_tiles, (group.y + 1u) * SPAN)) * 16u;
    for (var j = first; j < end; j++) {
        let common_weight = real(job.common_share) * weights[quad_entry(j, 0u, job.columns)];
        var by_point: Square;
        by_point[$] = weights[quad_entry(j, columns[$], job.columns)] + common_weight; //# each 4
        let by_source = transpose(by_point);
        let found = pulled(x, j, k);
        value += found.values[$] * by_source[$]; //# each 4
        gradient += found.gradients[$] * by_source[$]; //# each 4
    }
    let out = group.y * job.tiles * 16u + q;
    if k < WORDS {
        partials[quad_entry(out, k, WORDS + 1u)] = gradient;
    }
    if k == 0u {
        partials[quad_entry(out, WORDS, WORDS + 1u)] = value;
    }
    finish(thread);
}
