//! Writing results as the bands of a GeoTIFF, a row at a time. Values are f64, and NaN is no data.

use std::io::{BufWriter, Write};

use ndarray::Array2;
use tiff::encoder::{DirectoryEncoder, TiffEncoder, TiffKind, TiffKindBig, TiffKindStandard};
use tiff::tags::{Tag, Type};
use tiff::{Directory, TiffError, TiffResult};

use super::{GDAL_METADATA, Layout};
use crate::cli::output::Output;
use crate::error::invalid;
use crate::text::printable;
use crate::{Error, Result};

/// Some cells in rising order, with a row of results for each.
pub type Cells = (Vec<usize>, Array2<f64>);

type Encoder<'a, 'w, 'o, K> = DirectoryEncoder<'a, &'w mut BufWriter<&'o mut Output>, K>;

/// Writes a band for each name. `next` gives further cells until there are none. Those that it leaves out are empty.
pub fn write(
    mut output: Output,
    layout: &Layout,
    names: &[String],
    next: impl FnMut() -> Result<Option<Cells>>,
) -> Result<()> {
    // Plain TIFF's offsets end at 4 GiB.
    if (8 * names.len() * layout.width + 8) as f64 * layout.height as f64 > 4e9 {
        write_as::<TiffKindBig>(&mut output, layout, names, next)?;
    } else {
        write_as::<TiffKindStandard>(&mut output, layout, names, next)?;
    }
    output.finish()
}

fn write_as<K: TiffKind>(
    output: &mut Output,
    layout: &Layout,
    names: &[String],
    mut next: impl FnMut() -> Result<Option<Cells>>,
) -> Result<()> {
    let path = output.path.clone();
    let failed = |error: TiffError| -> Error {
        invalid!("cannot write {}: {error}; a GeoTIFF needs a plain file, and the free space for it", path.display())
    };
    let mut file = BufWriter::new(output);
    let mut encoder = TiffEncoder::<_, K>::new_generic(&mut file).map_err(failed)?;
    let mut image = encoder.image_directory().map_err(failed)?;
    let mut line = Array2::from_elem((layout.width, names.len()), f64::NAN);
    let mut offsets = Vec::new();
    // Writes every row above this one.
    let mut reach = |row: usize, line: &mut Array2<f64>| {
        while offsets.len() < row {
            offsets.push(image.write_data(line.as_slice().expect("a new array"))?);
            line.fill(f64::NAN);
        }
        Ok(())
    };
    while let Some((cells, results)) = next()? {
        for (cell, results) in cells.into_iter().zip(results.rows()) {
            reach(cell / layout.width, &mut line).map_err(failed)?;
            line.row_mut(cell % layout.width).assign(&results);
        }
    }
    reach(layout.height, &mut line).map_err(failed)?;
    describe(&mut image, layout, names, &offsets).and_then(|()| place(&mut image, layout)).map_err(failed)?;
    image.finish().and_then(|()| Ok(file.flush()?)).map_err(failed)
}

/// The encoder's own tags of text take only ASCII, and GDAL's are UTF-8.
fn write_text<K: TiffKind>(image: &mut Encoder<'_, '_, '_, K>, tag: Tag, text: &str) -> TiffResult<()> {
    let entry = image.write_entry_bytes(Type::ASCII, &[text.as_bytes(), &[0]].concat())?;
    image.extend_from(&Directory::from_iter([(tag, entry)]));
    Ok(())
}

/// The tags of the bands, and of the strips, which are one row each.
fn describe<K: TiffKind>(
    image: &mut Encoder<'_, '_, '_, K>,
    layout: &Layout,
    names: &[String],
    offsets: &[u64],
) -> TiffResult<()> {
    let bands = names.len();
    image.write_tag(Tag::ImageWidth, u32::try_from(layout.width)?)?;
    image.write_tag(Tag::ImageLength, u32::try_from(layout.height)?)?;
    image.write_tag(Tag::SamplesPerPixel, u16::try_from(bands)?)?;
    // No compression, plain values, and a cell's bands side by side.
    for tag in [Tag::Compression, Tag::PhotometricInterpretation, Tag::PlanarConfiguration, Tag::RowsPerStrip] {
        image.write_tag(tag, 1u16)?;
    }
    for (tag, value, count) in
        [(Tag::BitsPerSample, 64u16, bands), (Tag::SampleFormat, 3, bands), (Tag::ExtraSamples, 0, bands - 1)]
    {
        if count > 0 {
            image.write_tag(tag, &vec![value; count][..])?;
        }
    }
    let lengths = vec![8 * (bands * layout.width) as u64; offsets.len()];
    for (tag, values) in [(Tag::StripOffsets, offsets), (Tag::StripByteCounts, &lengths[..])] {
        let values: Vec<_> = values.iter().map(|&value| K::convert_offset(value)).collect::<TiffResult<_>>()?;
        image.write_tag(tag, K::convert_slice(&values))?;
    }
    write_text(image, Tag::GdalNodata, "nan")?;
    let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // GDAL unescapes a description twice.
    let item = |(band, name): (usize, &String)| {
        format!(
            r#"<Item name="DESCRIPTION" sample="{band}" role="description">{}</Item>"#,
            escaped(&escaped(&printable(name)))
        )
    };
    write_text(
        image,
        GDAL_METADATA,
        &format!("<GDALMetadata>{}</GDALMetadata>", String::from_iter(names.iter().enumerate().map(item))),
    )
}

/// The tags that say where the cells are.
fn place<K: TiffKind>(image: &mut Encoder<'_, '_, '_, K>, layout: &Layout) -> TiffResult<()> {
    let [[x, a, b], [y, c, d]] = layout.transform;
    if layout.sides().is_some() && d < 0.0 {
        image.write_tag(Tag::ModelPixelScaleTag, &[a, -d, 0.0][..])?;
        image.write_tag(Tag::ModelTiepointTag, &[0.0, 0.0, 0.0, x, y, 0.0][..])?;
    } else {
        let matrix = [[a, b, 0.0, x], [c, d, 0.0, y], [0.0; 4], [0.0, 0.0, 0.0, 1.0]];
        image.write_tag(Tag::ModelTransformationTag, matrix.as_flattened())?;
    }
    let Some(crs) = &layout.crs else { return Ok(()) };
    image.write_tag(Tag::GeoKeyDirectoryTag, &crs.keys[..])?;
    if !crs.doubles.is_empty() {
        image.write_tag(Tag::GeoDoubleParamsTag, &crs.doubles[..])?;
    }
    if crs.text.is_empty() { Ok(()) } else { write_text(image, Tag::GeoAsciiParamsTag, &crs.text) }
}
