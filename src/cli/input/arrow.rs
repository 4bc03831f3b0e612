//! The units of durations in a Parquet file. Parquet has no such type, so Arrow's writers store them as plain integers,
//! and name the unit in the metadata `ARROW:schema`: a FlatBuffers message, laid out by Arrow's `Schema.fbs`.

use base64::Engine;

/// The number of `Duration` in the union of Arrow's types.
const DURATION: u8 = 18;

/// A place in a FlatBuffers message. Whatever points outside it gives `None`.
#[derive(Clone, Copy)]
struct Place<'a>(&'a [u8], usize);

impl Place<'_> {
    fn read<const N: usize>(self, offset: usize) -> Option<[u8; N]> {
        self.0.get(self.1.checked_add(offset)?..)?.first_chunk().copied()
    }

    /// What the offset that is stored here points to.
    fn follow(self) -> Option<Self> {
        Some(Self(self.0, self.1.checked_add(u32::from_le_bytes(self.read(0)?) as usize)?))
    }

    /// A table's field of this number, unless it has its default value.
    fn field(self, number: usize) -> Option<Self> {
        let offsets = Self(self.0, self.1.checked_add_signed(-(i32::from_le_bytes(self.read(0)?) as isize))?);
        let [size, offset] = [0, 4 + 2 * number].map(|at| offsets.read(at).map_or(0, u16::from_le_bytes) as usize);
        (4 + 2 * number < size && offset > 0).then_some(Self(self.0, self.1 + offset))
    }
}

/// For each of the first `count` columns that holds durations, its ticks in a second.
pub fn duration_ticks(schema: &str, count: usize) -> Vec<Option<i64>> {
    let bytes = base64::engine::general_purpose::STANDARD.decode(schema).unwrap_or_default();
    let of_column = |column: usize| {
        // A marker and a length come first. Then: Message.header, Schema.fields, Field.type and Duration.unit.
        let fields = Place(&bytes, 8).follow()?.field(2)?.follow()?.field(1)?.follow()?;
        (column < u32::from_le_bytes(fields.read(0)?) as usize).then_some(())?;
        let field = Place(&bytes, fields.1 + 4 + 4 * column).follow()?;
        (field.field(2)?.read(0)? == [DURATION]).then_some(())?;
        let unit = field.field(3)?.follow()?.field(0).map_or(Some(1), |unit| unit.read(0).map(u16::from_le_bytes))?;
        [1, 1_000, 1_000_000, 1_000_000_000].get(usize::from(unit)).copied()
    };
    (0..count).map(of_column).collect()
}
