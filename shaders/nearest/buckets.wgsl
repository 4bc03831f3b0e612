// The closest source in each bucket, as two matrices of queries × buckets.
//
// A thread takes four queries and four buckets. The grid is tiles of queries × 16.

@group(0) @binding(3) var<storage, read_write> keys: array<vec4<f32>>;
@group(0) @binding(4) var<storage, read_write> rows: array<vec4<u32>>;

struct Closest {
    key: vec4<f32>,
    row: vec4<u32>,
}

fn so_far(at: u32) -> Closest {
    var closest = Closest(vec4(FARTHEST), vec4(NO_ROW));
    if job.shard_start + job.first_row > 0u {
        closest = Closest(keys[at], rows[at]);
    }
    return closest;
}

fn offer(closest: Closest, closeness: quad, row: u32) -> Closest {
    let key = select(vec4(FARTHEST), vec4<f32>(closeness), row < job.end_row);
    return Closest(max(closest.key, key), select(closest.row, vec4(job.shard_start + row), key > closest.key));
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let q = group.x * 16u + thread % 16u;
    let bucket = 4u * (group.y * 16u + thread / 16u);
    let x = load_point(q);
    let at = quad_entry(q, bucket, BUCKETS);
    var closest$ = so_far(at + $u * 16u); //# each 4
    for (var row = job.first_row + bucket; row < job.end_row; row += BUCKETS) {
        let closeness = pair(x, row / 4u);
        closest$ = offer(closest$, closeness[$], row + $u); //# each 4
    }
    keys[at + $u * 16u] = closest$.key; //# each 4
    rows[at + $u * 16u] = closest$.row; //# each 4
    finish(thread);
}
