// Each column's sum of squares, in 64 parts that the host adds: one tile. The grid is parts × columns.

struct SquaresJob {
    rows: u32,
    columns: u32,
}

var<immediate> job: SquaresJob;
@group(0) @binding(1) var<storage, read> values: array<quad>;
@group(0) @binding(2) var<storage, read_write> out: array<real>;

var<workgroup> sums: array<real, 256>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    var sum = real(0.0);
    for (var q = group.x * 256u + thread; 4u * q < job.rows; q += 64u * 256u) {
        // Products also fill the rows of padding.
        let present = 4u * q + vec4(0u, 1u, 2u, 3u) < vec4(job.rows);
        let value = select(quad(0.0), values[quad_entry(q, group.y, job.columns)], present);
        sum += dot(value, value);
    }
    sums[thread] = sum;
    for (var width = 128u; width > 0u; width /= 2u) {
        workgroupBarrier();
        if thread < width {
            sums[thread] += sums[thread + width];
        }
    }
    if thread == 0u {
        out[entry(group.x, group.y, job.columns)] = sums[0];
    }
    finish(thread);
}
