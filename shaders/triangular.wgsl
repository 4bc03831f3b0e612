// out = W · values, or Wᵀ · values, for the lower triangular inverse factor W of one block.
//
// A workgroup takes one tile of rows and one column. Its 16 lanes share out the inner sum.

struct Job {
    tiles: u32,
    columns: u32,
    first_factor_quad: u32,
    first_out_tile: u32,
    transpose: u32,
    rows: u32,
}

var<immediate> job: Job;
@group(0) @binding(1) var<storage, read> factors: array<quad>;
@group(0) @binding(2) var<storage, read> values: array<quad>;
@group(0) @binding(3) var<storage, read_write> out: array<quad>;

var<workgroup> sums: array<quad, 256>;

// Rows 4q to 4q + 3 of one column of W.
fn factor(q: u32, column: u32) -> quad {
    return factors[job.first_factor_quad + quad_entry(q, column, job.tiles * 64u)];
}

// Padding may hold anything that an earlier block left there.
fn value(q: u32, column: u32) -> quad {
    return select(quad(0.0), values[quad_entry(q, column, job.columns)], vec4(4u * q) + vec4(0u, 1u, 2u, 3u) < vec4(job.rows));
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    var sum = quad(0.0);
    if job.transpose == 0u {
        let q = group.x * 16u + thread % 16u;
        for (var j = thread / 16u; j <= q; j += 16u) {
            let v = value(j, group.y);
            sum += factor(q, 4u * j) * v.x + factor(q, 4u * j + 1u) * v.y + factor(q, 4u * j + 2u) * v.z + factor(q, 4u * j + 3u) * v.w;
        }
        sums[thread] = sum;
    } else {
        // Here neighbouring threads share a quad of results, so that their reads are still adjacent.
        let i = 4u * (group.x * 16u + thread / 16u);
        for (var j = group.x * 16u + thread % 16u; j < job.tiles * 16u; j += 16u) {
            let v = value(j, group.y);
            sum += quad(dot(factor(j, i), v), dot(factor(j, i + 1u), v), dot(factor(j, i + 2u), v), dot(factor(j, i + 3u), v));
        }
        sums[thread % 16u * 16u + thread / 16u] = sum;
    }
    workgroupBarrier();
    if thread < 16u {
        var total = quad(0.0);
        total += sums[$u * 16u + thread]; //# each SIXTEEN
        out[quad_entry((job.first_out_tile + group.x) * 16u + thread, group.y, job.columns)] = total;
    }
    finish(thread);
}
