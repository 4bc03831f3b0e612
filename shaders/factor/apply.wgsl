// out = U · values, or Uᵀ · values if TRANSPOSED, for each block. The matrices have the blocks stacked.
//
// A workgroup takes one tile of rows and COLUMNS columns, and the grid's z axis is the block. The workgroup's
// 16 lanes share out the inner sum.

@group(0) @binding(1) var<storage, read> factors: array<quad>;
@group(0) @binding(2) var<storage, read> values: array<quad>;
@group(0) @binding(3) var<storage, read_write> out: array<quad>;

// [lane][quad].
var<workgroup> sums: array<quad, 256>;

// Rows 4i to 4i + 3 and columns 4j to 4j + 3 of U.
fn square(block: u32, i: u32, j: u32) -> Square {
    let at = quad_entry(block * job.tiles * 16u + i, 4u * j, job.tiles * 64u);
    return Square(factors[at], factors[at + 16u], factors[at + 32u], factors[at + 48u]);
}

fn oriented(block: u32, i: u32, j: u32) -> Square {
    if TRANSPOSED != 0u {
        return transpose(square(block, j, i));
    }
    return square(block, i, j);
}

fn emit_total(thread: u32, slot: u32, tile: u32, column: u32, own: quad) {
    workgroupBarrier();
    sums[slot] = own;
    workgroupBarrier();
    if thread < 16u && column < job.columns {
        var total = quad(0.0);
        total += sums[$u * 16u + thread]; //# each 16
        out[quad_entry(tile * 16u + thread, column, job.columns)] = total;
    }
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) local: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = in_whole_grid(local);
    // Neighbouring threads run along U's rows either way, so that their reads are adjacent.
    let transposed = TRANSPOSED != 0u;
    let q = select(thread % 16u, thread / 16u, transposed);
    let lane = select(thread / 16u, thread % 16u, transposed);
    let first_tile = select(group.x, 0u, transposed);
    let end_tile = select(job.tiles, group.x + 1u, transposed);
    let top = (group.z - job.first_block) * job.tiles;
    // A column past the end repeats the last one, and is not stored.
    let column$ = min(group.y * COLUMNS + $u, job.columns - 1u); //# each COLUMNS
    var sum$ = quad(0.0); //# each COLUMNS
    for (var j = first_tile * 16u + lane; j < end_tile * 16u; j += 16u) {
        let part = oriented(group.z, group.x * 16u + q, j);
        sum$ = accumulate(sum$, part, values[quad_entry(top * 16u + j, column$, job.columns)]); //# each COLUMNS
    }
    emit_total(thread, lane * 16u + q, top + group.x, group.y * COLUMNS + $u, sum$); //# each COLUMNS
    finish(thread);
}
