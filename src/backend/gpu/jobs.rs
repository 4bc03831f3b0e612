//! What each dispatch tells its shader. Every struct has a WGSL twin of the same name, which describes its fields.

use bytemuck::{Pod, Zeroable};

/// Bytes of immediates that every pipeline has.
pub(super) const JOB_BYTES: usize = 48;

macro_rules! jobs {
    ($($name:ident { $($field:ident: $type:ident),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy, Pod, Zeroable)]
            pub(super) struct $name {
                $(pub $field: $type),*
            }
            const _: () = assert!(size_of::<$name>() <= JOB_BYTES);
        )*

        /// The name, type and offset of each field of the job of this name.
        #[cfg(test)]
        pub(super) fn layout(name: &str) -> Vec<(&'static str, &'static str, usize)> {
            match name {
                $(stringify!($name) => {
                    vec![$((stringify!($field), stringify!($type), std::mem::offset_of!($name, $field))),*]
                })*
                _ => panic!("{name} has no twin"),
            }
        }
    };
}

jobs! {
    ProductJob {
        first_tile: u32,
        tiles: u32,
        first_source_tile: u32,
        source_tiles: u32,
        weight_columns: u32,
        out_columns: u32,
        first_column: u32,
        partial: u32,
        masked: u32,
        sign: f32,
    }
    NearJob { first_tile: u32, first_source_tile: u32, source_tiles: u32, span: u32, dims: u32, cutoff: f32 }
    NearestJob { first_row: u32, end_row: u32, shard_start: u32, count: u32, height: u32, first_query: u32 }
    PathsJob { tiles: u32, first_source_tile: u32, source_tiles: u32, columns: u32, common_share: f32 }
    ReduceJob { quads: u32, parts: u32, first_out_quad: u32 }
    RowsJob { first_slot: u32, slots: u32, first_row: u32, rows: u32, columns: u32 }
    CopyJob { quads: u32 }
    SquaresJob { rows: u32, columns: u32 }
    FactorJob {
        tiles: u32,
        step: u32,
        least_pivot: f32,
        columns: u32,
        first_block: u32,
        first_x: u32,
        first_y: u32,
        first_z: u32,
    }
    GradientJob { first_slot: u32, slots: u32, first_row: u32, rows: u32, columns: u32, step: f32 }
    UpdateJob { quads: u32, momentum: f32, averaging: f32 }
    PeakJob { rounds: u32, factor: f32 }
}
