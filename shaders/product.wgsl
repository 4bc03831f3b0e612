// out += sign · Φ(points, sources) · weights.
//
// A workgroup takes a tile of 64 points against a slice of 32 sources at a time. Its threads are 16 quads
// of points × 8 lanes, and each computes the pairs of its four points with its lane's four sources, once.
// The columns are 8 × STAGED + DIRECT, so that none is padding:
//
// - For the first kind the pairs pass through workgroup memory, and a lane owns every 8th column.
// - For the second a thread multiplies its own pairs, and the lanes' sums meet at the end of a span.
//
// Sources are summed in spans of SPAN tiles. With many points, a workgroup adds each span to `out` in
// turn. With few, the grid's y axis runs over the spans, `out` takes one partial sum for each, and
// reduce.wgsl adds them in the same order. A row's result is the same either way.

struct ProductJob {
    first_tile: u32,
    tiles: u32,
    first_source_tile: u32,
    source_tiles: u32,
    weight_columns: u32,
    out_columns: u32,
    first_column: u32,
    partial: u32,
    masked: u32,
    sign: f32,
}

var<immediate> job: ProductJob;
@group(0) @binding(3) var<storage, read> weights: array<quad>;
// If `masked` is 1, what near.wgsl found. If it is 2, each tile's own first source tile and number of them.
@group(0) @binding(4) var<storage, read> masks: array<u32>;
@group(0) @binding(5) var<storage, read_write> out: array<quad>;

// [source][quad of points]. It also holds the lanes' sums.
var<workgroup> staged_pairs: array<quad, select(128u, 512u, STAGED != 0u)>;
// [column][quad of sources].
var<workgroup> staged_weights: array<quad, max(1u, 64u * STAGED)>;

// A bit for each slice of the span that this tile of points must visit.
fn slices_of(tile: u32, span: u32, spans: u32, source_tiles: u32) -> u32 {
    // After an early return, FXC could not tell that all threads reach the same barriers.
    var slices = (1u << (2u * min(SPAN, source_tiles - span * SPAN))) - 1u;
    if job.masked == 1u {
        slices = masks[tile * spans + span];
    }
    return slices;
}

// Stages entry i of a slice's weights, which start at `first`.
fn stage_weight(i: u32, first: u32) {
    if i < 64u * STAGED {
        staged_weights[i] = weights[first + i / 8u * 16u + i % 8u];
    }
}

fn sum_of_lanes(thread: u32, own: quad) -> quad {
    workgroupBarrier();
    staged_pairs[thread] = own;
    workgroupBarrier();
    var total = quad(0.0);
    total += staged_pairs[$u * 16u + thread % 16u]; //# each 8
    return total;
}

// Hands in a span's sum for one quad of `out`.
fn emit(at: u32, sum: quad) {
    if job.partial != 0u {
        out[at] = real(job.sign) * sum;
    } else {
        out[at] += real(job.sign) * sum;
    }
}

fn emit_total(thread: u32, at: u32, own: quad) {
    let total = sum_of_lanes(thread, own);
    if thread < 16u {
        emit(at, total);
    }
}

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let q = thread % 16u;
    let lane = thread / 16u;
    let x = load_point((job.first_tile + group.x) * 16u + q);
    let first_column = job.first_column + group.z * (8u * STAGED + DIRECT);
    let out_tile = group.x + select(job.first_tile, group.y * job.tiles, job.partial != 0u);
    let first_out = quad_entry(out_tile * 16u + q, first_column, job.out_columns);
    var first_source_tile = job.first_source_tile;
    var source_tiles = job.source_tiles;
    if job.masked == 2u {
        first_source_tile = masks[2u * group.x];
        source_tiles = masks[2u * group.x + 1u];
    }
    let spans = (source_tiles + SPAN - 1u) / SPAN;
    let last_span = select(spans - 1u, group.y, job.partial != 0u);

    for (var span = group.y; span <= last_span; span++) {
        var slices = slices_of(group.x, span, spans, source_tiles);
        if slices == 0u && job.partial == 0u {
            continue;
        }
        var staged_sum$ = quad(0.0); //# each STAGED
        var direct_sum$ = quad(0.0); //# each DIRECT
        for (; slices != 0u; slices &= slices - 1u) {
            let first_source = (first_source_tile + span * SPAN) * 16u + firstTrailingBit(slices) * 8u;
            let first_weight = quad_entry(first_source, first_column, job.weight_columns);
            let first_direct = first_weight + 8u * STAGED * 16u + lane;
            let own = pair(x, first_source + lane);
            direct_sum$ = accumulate(direct_sum$, own, weights[first_direct + $u * 16u]); //# each DIRECT
            if STAGED != 0u {
                workgroupBarrier();
                staged_pairs[(4u * lane + $u) * 16u + q] = own[$]; //# each 4
                stage_weight($u * 128u + thread, first_weight); //# each 4
                workgroupBarrier();
                for (var j = 0u; j < 8u; j++) {
                    var pairs: Square;
                    pairs[$] = staged_pairs[(4u * j + $u) * 16u + q]; //# each 4
                    staged_sum$ = accumulate(staged_sum$, pairs, staged_weights[($u * 8u + lane) * 8u + j]); //# each STAGED
                }
            }
        }
        emit(first_out + ($u * 8u + lane) * 16u, staged_sum$); //# each STAGED
        emit_total(thread, first_out + (8u * STAGED + $u) * 16u, direct_sum$); //# each DIRECT
    }
    finish(thread);
}
