// Which slices of 32 sources have one near enough to a tile of points to count: a bit for each slice
// of a span. A workgroup takes one tile and one span, and a thread four sources.

struct NearJob {
    first_tile: u32,
    first_source_tile: u32,
    source_tiles: u32,
    span: u32,
    dims: u32,
    // The r² from which the kernel is zero.
    cutoff: f32,
}

var<immediate> job: NearJob;
// The least and the greatest coordinate, as [tile][input].
@group(0) @binding(1) var<storage, read> boxes: array<vec2<real>>;
@group(0) @binding(2) var<storage, read> sources: array<quad>;
@group(0) @binding(3) var<storage, read_write> masks: array<u32>;

var<workgroup> mask: atomic<u32>;

@compute @workgroup_size(128)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    if thread == 0u {
        atomicStore(&mask, 0u);
    }
    workgroupBarrier();
    let tile = group.y * job.span + thread / 16u;
    if thread / 16u < job.span && tile < job.source_tiles {
        let at = quad_entry((job.first_source_tile + tile) * 16u + thread % 16u, 0u, job.dims);
        var squared = quad(0.0);
        for (var k = 0u; k < job.dims; k++) {
            let side = boxes[(job.first_tile + group.x) * job.dims + k];
            let s = sources[at + k * 16u];
            let gap = max(max(side.x - s, s - side.y), quad(0.0));
            squared += gap * gap;
        }
        if any(squared <= quad(real(job.cutoff))) {
            atomicOr(&mask, 1u << (thread / 8u));
        }
    }
    workgroupBarrier();
    if thread == 0u {
        masks[group.x * groups.y + group.y] = atomicLoad(&mask);
    }
    finish(thread);
}
