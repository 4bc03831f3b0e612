// Takes steps δ of block descent on the rows that one shard holds: α += δ, and r −= λδ.
// The padding's steps become zero, so that it is no source. The grid's y axis is the column.

struct RowsJob {
    first_slot: u32,
    slots: u32,
    first_row: u32,
    rows: u32,
    columns: u32,
}

var<immediate> job: RowsJob;
@group(0) @binding(1) var<storage, read> rows: array<u32>;
@group(0) @binding(2) var<storage, read> noise: array<real>;
@group(0) @binding(3) var<storage, read_write> steps: array<real>;
@group(0) @binding(4) var<storage, read_write> residual: array<real>;
@group(0) @binding(5) var<storage, read_write> weights: array<real>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if id.x < job.slots {
        let slot = job.first_slot + id.x;
        // Padding is past the shard, and so is a row before it, which wraps around.
        let row = rows[slot] - job.first_row;
        if rows[slot] == NO_ROW {
            steps[entry(slot, id.y, job.columns)] = real(0.0);
        } else if row < job.rows {
            let at = entry(row, id.y, job.columns);
            let step = steps[entry(slot, id.y, job.columns)];
            weights[at] += step;
            residual[at] -= noise[slot] * step;
        }
    }
    finish(thread);
}
