// The dense half of a step of stochastic dual descent: momentum and averaging in one sweep.
// On entry `ahead` is the new iterate α and `push` the new velocity v. `gap` is ᾱ − α.

struct UpdateJob {
    quads: u32,
    momentum: f32,
    averaging: f32,
}

var<immediate> job: UpdateJob;
@group(0) @binding(1) var<storage, read_write> ahead: array<quad>;
@group(0) @binding(2) var<storage, read_write> push: array<quad>;
@group(0) @binding(3) var<storage, read_write> gap: array<quad>;

@compute @workgroup_size(256)
fn main(
    @builtin(global_invocation_id) id: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    for (var i = id.x; i < job.quads; i += groups.x * 256u) {
        let velocity = push[i];
        let lag = gap[i] - velocity;
        gap[i] = lag - real(job.averaging) * lag;
        push[i] = real(job.momentum) * velocity;
        ahead[i] += real(job.momentum) * velocity;
    }
    finish(thread);
}
