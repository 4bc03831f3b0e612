// Mᵢⱼ ← Mᵢⱼ Lⱼⱼ⁻ᵀ, for the other tiles of column j = `step`. The grid is row tiles × blocks.
//
// This is a substitution. A product with the corner's inverse would be five times less accurate.
// A thread holds one row in registers, as 16 runs of four columns, so that it never waits for another.

@group(0) @binding(1) var<storage, read> corners: array<quad>;
@group(0) @binding(2) var<storage, read_write> factors: array<real>;

// [column][quad of rows]: the pivots, with their columns below them.
var<workgroup> corner: array<quad, 1024>;

fn load_run(at: u32) -> quad {
    return quad(factors[at], factors[at + 64u], factors[at + 128u], factors[at + 192u]);
}

// Run i of the corner's rows, in run j of its columns.
fn square(i: u32, j: u32) -> Square {
    let at = 64u * j + i;
    return Square(corner[at], corner[at + 16u], corner[at + 32u], corner[at + 48u]);
}

// The multiples of the columns of a square on the diagonal that make up these four entries.
fn multiples(entries: quad, diagonal: Square) -> quad {
    var rest = entries;
    var found: quad;
    found[$] = rest[$] / diagonal[$][$]; rest -= found[$] * diagonal[$]; //# each 4
    return found;
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) local: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = in_whole_grid(local);
    corner[$u * 64u + thread] = corners[group.y * 1024u + $u * 64u + thread]; //# each 16
    workgroupBarrier();
    if group.x != job.step {
        let first = tile_entry(group.y, group.x, job.step) + thread;
        var run$ = load_run(first + $u * 256u); //# each 16
        for (var j = 0u; j < 16u; j++) {
            var entries: quad;
            if j == $u { entries = run$; } //# each 16
            let diagonal = square(j, j);
            let found = multiples(entries, diagonal);
            factors[first + (4u * j + $u) * 64u] = found[$] * sqrt(diagonal[$][$]); //# each 4
            if j < $u { run$ = accumulate(run$, square($u, j), -found); } //# each 16
        }
    }
    finish(thread);
}
