// Factors the diagonal tile of column `step`, and leaves U's tile in its place. One workgroup for each block.
//
// As in the whole matrix, the identity's rows take the room above the diagonal. Columns stay unscaled
// until the end, so that a step only reads its own column, and one barrier serves it.

@group(0) @binding(1) var<storage, read_write> factors: array<real>;
// Each block's tile as eliminated, for panel.wgsl: the pivots, with their columns below them.
@group(0) @binding(2) var<storage, read_write> corners: array<real>;
// Not zero for a block with a pivot that rounding has made unreliable.
@group(0) @binding(3) var<storage, read_write> failures: array<u32>;

var<workgroup> tile: array<real, 4096>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) local: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = in_whole_grid(local);
    let row = thread % 64u;
    let part = thread / 64u;
    let first = tile_entry(group.x, job.step, job.step);
    for (var i = thread; i < 4096u; i += 256u) {
        tile[i] = factors[first + i];
    }
    for (var j = 0u; j < 64u; j++) {
        workgroupBarrier();
        let multiple = select(tile[j * 64u + row], real(1.0), row == j) / tile[j * 64u + j];
        for (var column = j + 1u + part; column < 64u; column += 4u) {
            let before = select(tile[column * 64u + row], real(0.0), row == j);
            tile[column * 64u + row] = before - multiple * tile[j * 64u + column];
        }
    }
    workgroupBarrier();
    for (var column = part; column < 64u; column += 4u) {
        let at = column * 64u + row;
        let pivot = tile[column * 64u + column];
        let unscaled = select(tile[at], real(row == column), row >= column);
        factors[first + at] = unscaled / sqrt(pivot);
        corners[group.x * 4096u + at] = tile[at];
        // The first bad pivot is a number, whatever it makes of the later ones.
        if row == column && pivot <= real(job.least_pivot) {
            failures[group.x] = 1u;
        }
    }
    finish(thread);
}
