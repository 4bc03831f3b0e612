// The sparse half of a step of stochastic dual descent, on the batch's rows in one shard:
// g = offsets + noise · w, then w −= step · g and m −= step · g. The grid's y axis is the column.

struct GradientJob {
    first_slot: u32,
    slots: u32,
    first_row: u32,
    rows: u32,
    columns: u32,
    step: f32,
}

var<immediate> job: GradientJob;
@group(0) @binding(1) var<storage, read> rows: array<u32>;
@group(0) @binding(2) var<storage, read> noise: array<real>;
@group(0) @binding(3) var<storage, read> offsets: array<real>;
@group(0) @binding(4) var<storage, read_write> ahead: array<real>;
@group(0) @binding(5) var<storage, read_write> push: array<real>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if id.x < job.slots {
        let slot = job.first_slot + id.x;
        // A row before the shard wraps around, and fails this test too.
        let row = rows[slot] - job.first_row;
        if row < job.rows {
            let at = entry(row, id.y, job.columns);
            let change = real(job.step) * (offsets[entry(slot, id.y, job.columns)] + noise[slot] * ahead[at]);
            ahead[at] -= change;
            push[at] -= change;
        }
    }
    finish(thread);
}
