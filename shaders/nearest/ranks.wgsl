// Each query's list of rows: its neighbours from the closest on, the query itself, and padding.
//
// A workgroup takes one query. A thread ranks four buckets, by counting those that come before them.

@group(0) @binding(1) var<storage, read> keys: array<f32>;
@group(0) @binding(2) var<storage, read> rows: array<u32>;
@group(0) @binding(3) var<storage, read_write> lists: array<u32>;

var<workgroup> staged: array<vec4<f32>, 256>;

// 1 for each of four buckets that another comes before. Equal keys go by their buckets.
fn behind(own: vec4<f32>, buckets: vec4<u32>, key: f32, bucket: u32) -> vec4<u32> {
    return vec4<u32>((vec4(key) > own) | ((vec4(key) == own) & (vec4(bucket) < buckets)));
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let buckets = 4u * thread + vec4(0u, 1u, 2u, 3u);
    var own: vec4<f32>;
    own[$] = keys[entry(group.x, buckets[$], BUCKETS)]; //# each 4
    staged[thread] = own;
    workgroupBarrier();
    var ranks = vec4(0u);
    for (var j = 0u; j < 256u; j++) {
        let others = staged[j];
        ranks += behind(own, buckets, others[$], 4u * j + $u); //# each 4
    }
    let first = group.x * job.height;
    if ranks[$] < job.count { lists[first + ranks[$]] = rows[entry(group.x, buckets[$], BUCKETS)]; } //# each 4
    if job.count + thread < job.height {
        lists[first + job.count + thread] = select(NO_ROW, job.first_query + group.x, thread == 0u);
    }
    finish(thread);
}
