// out[slot] = values[rows[slot]], for the rows that one shard holds, and zero where the list is padded.
// The grid's y axis is the column.

struct RowsJob {
    first_slot: u32,
    slots: u32,
    first_row: u32,
    rows: u32,
    columns: u32,
}

var<immediate> job: RowsJob;
@group(0) @binding(1) var<storage, read> rows: array<u32>;
@group(0) @binding(2) var<storage, read> values: array<word>;
@group(0) @binding(3) var<storage, read_write> out: array<word>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if id.x < job.slots {
        let slot = job.first_slot + id.x;
        let wanted = rows[slot];
        // A row before the shard wraps around, and so is outside it too.
        let row = wanted - job.first_row;
        if wanted == NO_ROW {
            out[entry(slot, id.y, job.columns)] = word(0);
        } else if row < job.rows {
            out[entry(slot, id.y, job.columns)] = values[entry(row, id.y, job.columns)];
        }
    }
    finish(thread);
}
