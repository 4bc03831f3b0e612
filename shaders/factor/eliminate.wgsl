// Takes the earlier columns of tiles out of column j = `step`: Mᵢⱼ −= Σₖ Mᵢₖ Mⱼₖᵀ, where k < j.
// A row above the diagonal belongs to U, which is zero before k = i. The grid is row tiles × blocks.
//
// A thread holds 4 × 8 entries. It subtracts each term from the entry itself: that shrinks quickly, and
// with it the rounding. The columns k pass through workgroup memory 16 at a time, and the next 16 are
// fetched meanwhile, because a batch has too few workgroups to hide that wait.

@group(0) @binding(1) var<storage, read_write> factors: array<quad>;

// [column][quad of rows], of tile row i and of tile row j.
var<workgroup> own: array<quad, 256>;
var<workgroup> other: array<quad, 256>;

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) local: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = in_whole_grid(local);
    let q = thread % 16u;
    let lane = thread / 16u;
    let own_start = tile_entry(group.y, group.x, 0u) / 4u;
    let other_start = tile_entry(group.y, job.step, 0u) / 4u;
    let first_out = own_start + q + (job.step * 64u + 8u * lane) * 16u;
    var left$ = factors[first_out + $u * 16u]; //# each 4
    var right$ = factors[first_out + (4u + $u) * 16u]; //# each 4
    let first = select(0u, group.x * 1024u, group.x < job.step);
    let end = job.step * 1024u;
    var next_own$ = factors[own_start + first + $u * 128u + thread]; //# each 2
    var next_other$ = factors[other_start + first + $u * 128u + thread]; //# each 2
    for (var at = first; at < end; at += 256u) {
        workgroupBarrier();
        own[$u * 128u + thread] = -next_own$; //# each 2
        other[$u * 128u + thread] = next_other$; //# each 2
        workgroupBarrier();
        // The last turn fetches its own columns again, since the next ones are being written.
        let next = min(at + 256u, end - 256u) + thread;
        next_own$ = factors[own_start + next + $u * 128u]; //# each 2
        next_other$ = factors[other_start + next + $u * 128u]; //# each 2
        for (var k = 0u; k < 256u; k += 64u) {
            var own_rows: Square;
            var left_rows: Square;
            var right_rows: Square;
            own_rows[$] = own[k + $u * 16u + q]; //# each 4
            left_rows[$] = other[k + $u * 16u + 2u * lane]; //# each 4
            right_rows[$] = other[k + $u * 16u + 2u * lane + 1u]; //# each 4
            left$ = accumulate(left$, own_rows, transpose(left_rows)[$]); //# each 4
            right$ = accumulate(right$, own_rows, transpose(right_rows)[$]); //# each 4
        }
    }
    factors[first_out + $u * 16u] = left$; //# each 4
    factors[first_out + (4u + $u) * 16u] = right$; //# each 4
    finish(thread);
}
