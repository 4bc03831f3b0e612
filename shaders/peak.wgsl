// Nothing but multiply-adds, in 16 independent chains: the yardstick of the other shaders' speed.

struct PeakJob {
    rounds: u32,
    factor: f32,
}

var<immediate> job: PeakJob;
@group(0) @binding(1) var<storage, read_write> out: array<quad>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let factor = real(job.factor);
    var chain$ = quad(0.0, 1.0, 2.0, 3.0) + real(id.x + 4u * $u); //# each 4
    for (var i = 0u; i < job.rounds; i++) {
        chain0 = chain0 * factor + factor; //# each 16
        chain1 = chain1 * factor + factor; //# each 16
        chain2 = chain2 * factor + factor; //# each 16
        chain3 = chain3 * factor + factor; //# each 16
    }
    out[id.x] = chain0 + chain1 + chain2 + chain3;
    finish(thread);
}
