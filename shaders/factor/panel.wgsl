// Mᵢⱼ ← Mᵢⱼ Lⱼⱼ⁻ᵀ, for the other tiles of column j = `step`. The grid is row tiles × blocks.
//
// This is a substitution. A product with the corner's inverse would be five times less accurate.

@group(0) @binding(1) var<storage, read> corners: array<real>;
@group(0) @binding(2) var<storage, read_write> factors: array<quad>;

var<workgroup> tile: array<quad, 1024>;

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if group.x != job.step {
        let q = thread % 16u;
        let part = thread / 16u;
        let first = tile_entry(group.y, group.x, job.step) / 4u;
        let corner = group.y * 4096u;
        tile[$u * 128u + thread] = factors[first + $u * 128u + thread]; //# each 8
        for (var j = 0u; j < 64u; j++) {
            workgroupBarrier();
            let pivot = corners[corner + j * 64u + j];
            let multiple = tile[j * 16u + q] / pivot;
            for (var column = j + 1u + part; column < 64u; column += 8u) {
                tile[column * 16u + q] -= multiple * corners[corner + j * 64u + column];
            }
            if part == j % 8u {
                factors[first + j * 16u + q] = multiple * sqrt(pivot);
            }
        }
    }
    finish(thread);
}
