// K + λI of each block on and below the diagonal of tiles, and zeros above. Padding gets the identity.
// The grid is row tiles × column tiles × blocks.

@group(0) @binding(3) var<storage, read> rows: array<vec4<u32>>;
@group(0) @binding(4) var<storage, read> noise: array<quad>;
@group(0) @binding(5) var<storage, read_write> factors: array<quad>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) local: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = in_whole_grid(local);
    let own = (group.z * job.tiles + group.x) * 16u + thread % 16u;
    let other = (group.z * job.tiles + group.y) * 16u + thread / 16u;
    var entries = Square();
    if group.y <= group.x {
        let own_present = select(quad(0.0), quad(1.0), rows[own] != vec4(NO_ROW));
        let other_present = select(quad(0.0), quad(1.0), rows[other] != vec4(NO_ROW));
        let pairs = pair(load_point(own), other);
        entries[$] = pairs[$] * own_present * other_present[$]; //# each 4
        if own == other {
            let diagonal = noise[own] + (1.0 - own_present);
            entries[$][$] += diagonal[$]; //# each 4
        }
    }
    let first = tile_entry(group.z, group.x, group.y) / 4u + thread / 16u * 64u + thread % 16u;
    factors[first + $u * 16u] = entries[$]; //# each 4
    finish(thread);
}
