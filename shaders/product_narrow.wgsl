// The product for few inputs and few columns, where kernel values are nearly all the work.
//
// A thread keeps four points in registers and meets four sources at a time, which the workgroup
// stages a tile at a time. No kernel value leaves the registers.

var<workgroup> staged: array<quad, SOURCE_WIDTH * 16u>;
var<workgroup> staged_weights: array<quad, COLUMNS * 16u>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let q = group.x * THREADS + thread;
    // Threads past the end repeat the last quad, so that all reach every barrier.
    let own = quad_entry(job.first_tile * 16u + min(q, job.tiles * 16u - 1u), 0u, WIDTH);
    let x$ = points[own + $u * 16u]; //# each DIMS

    let range = source_range(group.y);
    for (var start = range.x; start < range.y; start += SPAN) {
        var sum$ = quad(0.0); //# each COLUMNS
        for (var tile = start; tile < min(range.y, start + SPAN); tile++) {
            workgroupBarrier();
            for (var i = thread; i < SOURCE_WIDTH * 16u; i += THREADS) {
                staged[i] = sources[(job.first_source_tile + tile) * SOURCE_WIDTH * 16u + i];
            }
            for (var i = thread; i < COLUMNS * 16u; i += THREADS) {
                staged_weights[i] = weights[(job.first_source_tile + tile) * COLUMNS * 16u + i];
            }
            workgroupBarrier();
            for (var j = 0u; j < 16u; j++) {
                let phases = staged[DIMS * 16u + j]; //# if COSINE
                let phases = quad(0.0); //# if !COSINE
                var a = phases.xxxx; var b = phases.yyyy; var c = phases.zzzz; var d = phases.wwww;
                let s$ = staged[$u * 16u + j]; a = join(a, x$, s$.xxxx); b = join(b, x$, s$.yyyy); c = join(c, x$, s$.zzzz); d = join(d, x$, s$.wwww); //# each DIMS
                a = profile(a); b = profile(b); c = profile(c); d = profile(d);
                let w$ = staged_weights[$u * 16u + j]; sum$ = sum$ + a * w$.x + b * w$.y + c * w$.z + d * w$.w; //# each COLUMNS
            }
        }
        emit(q, $u, group.y, sum$); //# each COLUMNS
    }
    finish(thread);
}
