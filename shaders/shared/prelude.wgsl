// The start of every shader. The host puts the variant's aliases and constants before it.
//
// Two directives end a line: `//# if NAME` keeps it where that constant is not zero (`if !NAME`:
// where it is), and `//# each NAME` repeats it that many times with `$` as the index. The repeats
// give register tiles named variables, which compile better than arrays indexed by a loop.
//
// A matrix is stored as [tile][column][64 rows]. A `quad` holds four consecutive rows.

alias quad = vec4<real>;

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
