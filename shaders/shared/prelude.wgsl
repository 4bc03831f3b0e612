// The start of every shader. The host adds the variant's constants, and the file of its precision.
//
// A line that ends in `//# each COUNT` is repeated that many times, with `$` as the index. The repeats
// give register tiles named variables, which compile better than arrays indexed by a loop.
//
// A matrix is stored as [tile][column][64 rows]. A `quad` holds four consecutive rows of one column,
// and a `Square` four such columns.

alias quad = vec4<real>;
alias Square = mat4x4<real>;

// What pads a list of rows.
const NO_ROW = 0xffffffffu;

// Workgroups that have finished. Metal reports a timed-out submission as a success, so the host
// compares this with the number that it dispatched.
@group(0) @binding(0) var<storage, read_write> finished: atomic<u32>;

fn finish(thread: u32) {
    if thread == 0u {
        atomicAdd(&finished, 1u);
    }
}

// The index of an entry, in a matrix of this width.
fn entry(row: u32, column: u32, width: u32) -> u32 {
    return ((row / 64u) * width + column) * 64u + row % 64u;
}

// The index of the quad that holds rows 4q to 4q + 3 of a column.
fn quad_entry(q: u32, column: u32, width: u32) -> u32 {
    return ((q / 16u) * width + column) * 16u + q % 16u;
}

// sum + values · weights, as one chain of 16 multiply-adds. The built-in product would take 20 instructions.
fn accumulate(sum: quad, values: Square, weights: quad) -> quad {
    var total = sum;
    total += values[$] * weights[$]; //# each 4
    return total;
}

// What a column of level codes adds to squared distances.
fn level_gap(codes: quad, others: quad, gap: real) -> quad {
    return select(quad(0.0), quad(gap), codes != others);
}
