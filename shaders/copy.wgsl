// out = values. Unlike a copy command, it does not end the compute pass.

struct CopyJob {
    quads: u32,
}

var<immediate> job: CopyJob;
@group(0) @binding(1) var<storage, read> values: array<quad>;
@group(0) @binding(2) var<storage, read_write> out: array<quad>;

@compute @workgroup_size(256)
fn main(
    @builtin(global_invocation_id) id: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    for (var i = id.x; i < job.quads; i += groups.x * 256u) {
        out[i] = values[i];
    }
    finish(thread);
}
