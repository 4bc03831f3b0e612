// What each row adds to its block's step δ: Σ꜀ importance꜀ δᵢ꜀² / Σₖ (U zₖ)ᵢ², where zₖ marks every 16th row from k.
//
// A workgroup takes one tile of rows, and the grid is row tiles × blocks. Lane k of its 16 has zₖ, and every 16th column.

@group(0) @binding(1) var<storage, read> factors: array<quad>;
@group(0) @binding(2) var<storage, read> steps: array<quad>;
@group(0) @binding(3) var<storage, read> importance: array<real>;
@group(0) @binding(4) var<storage, read_write> gains: array<quad>;

// [lane][quad].
var<workgroup> squares: array<quad, 256>;
var<workgroup> diagonals: array<quad, 256>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) local: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = in_whole_grid(local);
    let q = (group.y * job.tiles + group.x) * 16u + thread % 16u;
    let lane = thread / 16u;
    var probed = quad(0.0);
    for (var column = group.x * 64u + lane; column < job.tiles * 64u; column += 16u) {
        probed += factors[quad_entry(q, column, job.tiles * 64u)];
    }
    var sum = quad(0.0);
    for (var column = lane; column < job.columns; column += 16u) {
        let step = steps[quad_entry(q, column, job.columns)];
        sum += importance[column] * step * step;
    }
    squares[thread] = sum;
    diagonals[thread] = probed * probed;
    workgroupBarrier();
    if lane == 0u {
        var total = quad(0.0);
        var diagonal = quad(0.0);
        total += squares[$u * 16u + thread]; //# each 16
        diagonal += diagonals[$u * 16u + thread]; //# each 16
        gains[q] = total / diagonal;
    }
    finish(thread);
}
