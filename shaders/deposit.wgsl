// out[rows[slot]] += steps[slot], for the rows that one shard holds. The grid's y axis is the column.

struct RowsJob {
    first_slot: u32,
    slots: u32,
    first_row: u32,
    rows: u32,
    columns: u32,
}

var<immediate> job: RowsJob;
@group(0) @binding(1) var<storage, read> rows: array<u32>;
@group(0) @binding(2) var<storage, read> steps: array<real>;
@group(0) @binding(3) var<storage, read_write> out: array<real>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if id.x < job.slots {
        let slot = job.first_slot + id.x;
        // A row before the shard wraps around, and so is outside it too.
        let row = rows[slot] - job.first_row;
        if row < job.rows {
            out[entry(row, id.y, job.columns)] += steps[entry(slot, id.y, job.columns)];
        }
    }
    finish(thread);
}
