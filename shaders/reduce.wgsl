// out += each of `parts` partial sums, in order.

struct ReduceJob {
    quads: u32,
    parts: u32,
    first_out_quad: u32,
}

var<immediate> job: ReduceJob;
@group(0) @binding(1) var<storage, read> partials: array<quad>;
@group(0) @binding(2) var<storage, read_write> out: array<quad>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if id.x < job.quads {
        var sum = out[job.first_out_quad + id.x];
        for (var part = 0u; part < job.parts; part++) {
            sum += partials[part * job.quads + id.x];
        }
        out[job.first_out_quad + id.x] = sum;
    }
    finish(thread);
}
