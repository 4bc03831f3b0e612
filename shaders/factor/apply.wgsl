// out = U · values, or Uᵀ · values if TRANSPOSED, for one block of a batch that blocks.wgsl describes.
//
// A workgroup takes one tile of rows and COLUMNS columns. Its 16 lanes share out the inner sum.

struct ApplyJob {
    tiles: u32,
    block: u32,
    columns: u32,
    first_out_tile: u32,
}

var<immediate> job: ApplyJob;
@group(0) @binding(1) var<storage, read> factors: array<quad>;
@group(0) @binding(2) var<storage, read> values: array<quad>;
@group(0) @binding(3) var<storage, read_write> out: array<quad>;

// [lane][quad].
var<workgroup> sums: array<quad, 256>;

// Rows 4i to 4i + 3 and columns 4j to 4j + 3 of U.
fn square(i: u32, j: u32) -> Square {
    let at = quad_entry(job.block * job.tiles * 16u + i, 4u * j, job.tiles * 64u);
    return Square(factors[at], factors[at + 16u], factors[at + 32u], factors[at + 48u]);
}

fn oriented(i: u32, j: u32) -> Square {
    if TRANSPOSED != 0u {
        return transpose(square(j, i));
    }
    return square(i, j);
}

fn emit_total(thread: u32, slot: u32, tile: u32, column: u32, own: quad) {
    workgroupBarrier();
    sums[slot] = own;
    workgroupBarrier();
    if thread < 16u && column < job.columns {
        var total = quad(0.0);
        total += sums[$u * 16u + thread]; //# each 16
        out[quad_entry((job.first_out_tile + tile) * 16u + thread, column, job.columns)] = total;
    }
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    // Neighbouring threads run along U's rows either way, so that their reads are adjacent.
    let transposed = TRANSPOSED != 0u;
    let q = select(thread % 16u, thread / 16u, transposed);
    let lane = select(thread / 16u, thread % 16u, transposed);
    let first_tile = select(group.x, 0u, transposed);
    let end_tile = select(job.tiles, group.x + 1u, transposed);
    // A column past the end repeats the last one, and is not stored.
    let column$ = min(group.y * COLUMNS + $u, job.columns - 1u); //# each COLUMNS
    var sum$ = quad(0.0); //# each COLUMNS
    for (var j = first_tile * 16u + lane; j < end_tile * 16u; j += 16u) {
        let part = oriented(group.x * 16u + q, j);
        sum$ = accumulate(sum$, part, values[quad_entry(j, column$, job.columns)]); //# each COLUMNS
    }
    emit_total(thread, lane * 16u + q, group.x, group.y * COLUMNS + $u, sum$); //# each COLUMNS
    finish(thread);
}
