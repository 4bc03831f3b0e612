// What the shaders that factor a batch of blocks, and apply the factors, share.
//
// Each block is one square matrix of `tiles` × `tiles` tiles, and a batch is these stacked. Eliminating
// A = LLᵀ with an identity below it turns the identity into U = L⁻ᵀ, so that A⁻¹ = UUᵀ. L's diagonal
// tiles are not needed again, so U fits on and above the diagonal, and L below it. After gram.wgsl,
// each column of tiles in turn goes through eliminate.wgsl, corner.wgsl and panel.wgsl.

struct FactorJob {
    tiles: u32,
    // The column of tiles.
    step: u32,
    least_pivot: f32,
    // Those of the matrix that the factors are applied to, and the block that its first rows belong to.
    columns: u32,
    first_block: u32,
    // Where this dispatch starts. A grid is cut into several, so that none outlasts a watchdog.
    first_x: u32,
    first_y: u32,
    first_z: u32,
}

var<immediate> job: FactorJob;

fn in_whole_grid(group: vec3<u32>) -> vec3<u32> {
    return group + vec3(job.first_x, job.first_y, job.first_z);
}

// The index of a tile's first entry. Its 4,096 entries follow as [column][row].
fn tile_entry(block: u32, row_tile: u32, column_tile: u32) -> u32 {
    return ((block * job.tiles + row_tile) * job.tiles + column_tile) * 4096u;
}
