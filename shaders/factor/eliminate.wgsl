// Takes the earlier columns of tiles out of column j = `step`: Mᵢⱼ −= Σₖ Mᵢₖ Mⱼₖᵀ, where k < j.
// A row above the diagonal belongs to U, which is zero before k = i. The grid is row tiles × blocks.
//
// A thread holds 4 × 8 entries. It subtracts each term from the entry itself: that shrinks quickly, and
// with it the rounding.

@group(0) @binding(1) var<storage, read_write> factors: array<quad>;

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let q = thread % 16u;
    let lane = thread / 16u;
    let own = tile_entry(group.y, group.x, 0u) / 4u + q;
    let other = tile_entry(group.y, job.step, 0u) / 4u + 2u * lane;
    let first_out = own + (job.step * 64u + 8u * lane) * 16u;
    var left$ = factors[first_out + $u * 16u]; //# each 4
    var right$ = factors[first_out + (4u + $u) * 16u]; //# each 4
    for (var k = select(0u, group.x * 64u, group.x < job.step); k < job.step * 64u; k += 4u) {
        var own_rows: Square;
        var left_rows: Square;
        var right_rows: Square;
        own_rows[$] = -factors[own + (k + $u) * 16u]; //# each 4
        left_rows[$] = factors[other + (k + $u) * 16u]; //# each 4
        right_rows[$] = factors[other + (k + $u) * 16u + 1u]; //# each 4
        left$ = accumulate(left$, own_rows, transpose(left_rows)[$]); //# each 4
        right$ = accumulate(right$, own_rows, transpose(right_rows)[$]); //# each 4
    }
    factors[first_out + $u * 16u] = left$; //# each 4
    factors[first_out + (4u + $u) * 16u] = right$; //# each 4
    finish(thread);
}
