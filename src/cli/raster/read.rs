//! Reading a GeoTIFF, one row of its strips or tiles at a time.

use std::io::{Read, Seek};
use std::ops::Range;

use tiff::decoder::{ChunkType, Decoder, DecodingResult, Limits};
use tiff::tags::Tag;
use tiff::{TiffError, TiffResult};

use super::{GDAL_METADATA, Layout};
use crate::cli::input::guarded;
use crate::table::Crs;

/// The most cells times bands.
const MOST_VALUES: usize = 1 << 28;
const REWRITE: &str = "write it again with: gdal_translate -ot Float32 -co COMPRESS=DEFLATE -co PHOTOMETRIC=MINISBLACK";

trait Seekable: Read + Seek {}
impl<T: Read + Seek> Seekable for T {}

pub struct Raster {
    pub layout: Layout,
    /// The description of each band of data, which may be empty.
    pub bands: Vec<String>,
    /// Whether GDAL has a scale or an offset on record for the stored values.
    pub is_scaled: bool,
    decoder: Decoder<Box<dyn Seekable>>,
    /// The values in a cell. One beyond the bands is an alpha band, which is zero at empty cells.
    samples: usize,
    no_data: Option<f64>,
    /// The bytes of each strip or tile, which are none if it is empty.
    lengths: Vec<u64>,
    /// Why its values cannot be read, though its layout can.
    obstacle: Option<String>,
    /// The rows that are in memory, and their values by row, column and sample.
    rows: Range<usize>,
    values: Vec<f64>,
}

pub fn is_tiff(start: &[u8]) -> bool {
    [b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"].iter().any(|magic| start.starts_with(*magic))
}

fn failed(error: TiffError) -> String {
    match error {
        TiffError::UnsupportedError(cause) => format!("this kind of GeoTIFF cannot be read ({cause}); {REWRITE}"),
        cause => format!("it cannot be read as a GeoTIFF ({cause}); check that the file is whole"),
    }
}

fn reals(decoder: &mut Decoder<impl Seekable>, tag: Tag) -> TiffResult<Vec<f64>> {
    decoder.find_tag(tag)?.map_or(Ok(Vec::new()), |value| value.into_f64_vec())
}

fn text(decoder: &mut Decoder<impl Seekable>, tag: Tag) -> TiffResult<String> {
    decoder.find_tag(tag)?.map_or(Ok(String::new()), |value| value.into_string())
}

fn layout(decoder: &mut Decoder<impl Seekable>) -> Result<Layout, String> {
    let (width, height) = decoder.dimensions().map_err(failed)?;
    let tags = [Tag::ModelTransformationTag, Tag::ModelTiepointTag, Tag::ModelPixelScaleTag, Tag::GeoDoubleParamsTag];
    let [matrix, ties, scale, doubles] = tags.map(|tag| reals(decoder, tag).map_err(failed));
    let mut transform = match (&matrix?[..], &ties?[..], &scale?[..]) {
        (&[a, b, _, x, c, d, _, y, ..], ..) => [[x, a, b], [y, c, d]],
        (_, &[column, row, _, x, y, _], &[dx, dy, ..]) => [[x - column * dx, dx, 0.0], [y + row * dy, 0.0, -dy]],
        // A plain TIFF counts its cells, as GDAL has it.
        (_, [], _) => [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
        _ => return Err("it is placed by control points, and not on a grid; put it on one with gdalwarp".into()),
    };
    let keys = decoder.find_tag_unsigned_vec(Tag::GeoKeyDirectoryTag).map_err(failed)?.unwrap_or_default();
    let mut crs = Crs { keys, doubles: doubles?, text: text(decoder, Tag::GeoAsciiParamsTag).map_err(failed)? };
    if crs.take_cells_as_areas() {
        transform.iter_mut().for_each(|[corner, along, down]| *corner -= 0.5 * (*along + *down));
    }
    let [[_, a, b], [_, c, d]] = transform;
    if !(a * d - b * c).is_normal()
        || !transform.as_flattened().iter().chain(&crs.doubles).all(|value| value.is_finite())
    {
        return Err("its cells have no size or no place; correct its georeference with gdal_edit".into());
    }
    Ok(Layout { width: width as usize, height: height as usize, transform, crs: crs.is_known().then_some(crs) })
}

/// Whether a further image in the file is a mask, which the decoder cannot read.
fn has_mask(decoder: &mut Decoder<impl Seekable>) -> TiffResult<bool> {
    let first = decoder.ifd_pointer().map(|pointer| decoder.read_directory(pointer)).transpose()?;
    let mut next = first.and_then(|directory| directory.next());
    // Overviews halve a raster each time, so a longer chain is a stack of images or a loop.
    for _ in 0..64 {
        let Some(directory) = next.map(|pointer| decoder.read_directory(pointer)).transpose()? else { break };
        let kind = decoder.read_directory_tags(&directory).find_tag_unsigned::<u32>(Tag::NewSubfileType)?;
        if kind.is_some_and(|kind| kind & 4 != 0) {
            return Ok(true);
        }
        next = directory.next();
    }
    Ok(false)
}

fn obstacle(decoder: &mut Decoder<impl Seekable>, samples: usize) -> TiffResult<Option<String>> {
    let colours = decoder.find_tag_unsigned::<u16>(Tag::PhotometricInterpretation)?;
    let is_plain = |kind: tiff::ColorType| usize::from(kind.num_samples()) == samples && kind.bit_depth() >= 8;
    Ok(if !matches!(colours, Some(1 | 2)) || !decoder.colortype().is_ok_and(is_plain) {
        Some(format!("its values are packed bits, or are stored as a palette or as colours; {REWRITE}"))
    } else {
        let remedy =
            "it marks its empty cells by a mask; give them a no-data value with: gdalwarp -ot Float32 -dstnodata nan";
        has_mask(decoder)?.then(|| remedy.into())
    })
}

/// The values, with NaN for the no-data value. That is rounded as a file's own floats are.
fn numbers(chunk: DecodingResult, no_data: Option<f64>) -> Vec<f64> {
    macro_rules! of_any {
        ($($kind:ident)*) => {
            match chunk {
                DecodingResult::F16(all) => (all.into_iter().map(f64::from).collect(), no_data.map(|value| half::f16::from_f64(value).into())),
                DecodingResult::F32(all) => (all.into_iter().map(f64::from).collect(), no_data.map(|value| f64::from(value as f32))),
                DecodingResult::F64(all) => (all, no_data),
                $(DecodingResult::$kind(all) => (all.into_iter().map(|value| value as f64).collect(), no_data),)*
            }
        };
    }
    let (mut values, no_data): (Vec<f64>, Option<f64>) = of_any!(U8 U16 U32 U64 I8 I16 I32 I64);
    values.iter_mut().filter(|value| Some(**value) == no_data).for_each(|value| *value = f64::NAN);
    values
}

impl Raster {
    /// Reads all but the values. Errors do not name the file.
    pub fn open(file: impl Read + Seek + 'static) -> Result<Self, String> {
        guarded(|| {
            let mut limits = Limits::default();
            (limits.decoding_buffer_size, limits.intermediate_buffer_size) = (8 * MOST_VALUES, 8 * MOST_VALUES);
            let mut decoder = Decoder::new(Box::new(file) as Box<dyn Seekable>).map_err(failed)?;
            let layout = layout(&mut decoder)?;
            let mut raster = Self::described(decoder, layout).map_err(failed)?;
            // Tiles may reach far beyond a small raster.
            let (across, down) = raster.decoder.chunk_dimensions();
            let Layout { width, height, .. } = raster.layout;
            let rows =
                if raster.decoder.get_chunk_type() == ChunkType::Tile { height.max(down as usize) } else { height };
            if width.max(across as usize) as f64 * rows as f64 * raster.samples as f64 > MOST_VALUES as f64 {
                return Err(format!(
                    "its {width} × {height} cells in {} bands unpack past the limit of {MOST_VALUES} values; cut or coarsen it with gdal_translate",
                    raster.samples
                ));
            }
            raster.decoder = raster.decoder.with_limits(limits);
            Ok(raster)
        })
    }

    fn described(mut decoder: Decoder<Box<dyn Seekable>>, layout: Layout) -> TiffResult<Self> {
        let samples = usize::from(decoder.find_tag_unsigned::<u16>(Tag::SamplesPerPixel)?.unwrap_or(1));
        let extras = decoder.find_tag_unsigned_vec::<u16>(Tag::ExtraSamples)?.unwrap_or_default();
        let no_data = text(&mut decoder, Tag::GdalNodata)?.trim().parse().ok();
        // GDAL calls the last of any four bands of bytes alpha, and itself ignores that if there is a no-data value.
        let has_alpha = samples > 1 && matches!(extras.last(), Some(1 | 2)) && no_data.is_none();
        let mut bands = vec![String::new(); samples - usize::from(has_alpha)];
        let mut is_scaled = false;
        let metadata = text(&mut decoder, GDAL_METADATA)?;
        for item in roxmltree::Document::parse(&metadata).iter().flat_map(|document| document.descendants()) {
            let band = item.attribute("sample").and_then(|sample| bands.get_mut(sample.parse::<usize>().ok()?));
            match (item.attribute("role"), item.text().unwrap_or(""), band) {
                (Some("description"), text, Some(band)) => *band = text.into(),
                (Some("scale"), text, _) => is_scaled |= text.parse() != Ok(1.0),
                (Some("offset"), text, _) => is_scaled |= text.parse() != Ok(0.0),
                _ => {}
            }
        }
        let is_tiled = decoder.get_chunk_type() == ChunkType::Tile;
        let lengths = decoder.get_tag_u64_vec(if is_tiled { Tag::TileByteCounts } else { Tag::StripByteCounts })?;
        let obstacle = obstacle(&mut decoder, samples)?;
        Ok(Self {
            layout,
            bands,
            is_scaled,
            decoder,
            samples,
            no_data,
            lengths,
            obstacle,
            rows: 0..0,
            values: Vec::new(),
        })
    }

    /// Reads the strip or the tiles that hold this row.
    fn load(&mut self, row: usize) -> TiffResult<()> {
        let Layout { width, height, .. } = self.layout;
        let [across, down] = <[u32; 2]>::from(self.decoder.chunk_dimensions()).map(|count| count as usize);
        let (in_row, in_plane) = (width.div_ceil(across), width.div_ceil(across) * height.div_ceil(down));
        let planes =
            if self.decoder.find_tag_unsigned::<u16>(Tag::PlanarConfiguration)? == Some(2) { self.samples } else { 1 };
        let depth = self.samples / planes;
        self.rows = row / down * down..height.min((row / down + 1) * down);
        // As in GDAL, a chunk that was never written holds the no-data value, or else zero.
        self.values = vec![if self.no_data.is_some() { f64::NAN } else { 0.0 }; self.rows.len() * width * self.samples];
        for (plane, column) in (0..planes).flat_map(|plane| (0..in_row).map(move |column| (plane, column))) {
            let index = plane * in_plane + row / down * in_row + column;
            if self.lengths.get(index) == Some(&0) {
                continue;
            }
            let chunk = numbers(self.decoder.read_chunk(index as u32)?, self.no_data);
            let filled = across.min(width - column * across);
            for (line, values) in self.values.chunks_mut(width * self.samples).zip(chunk.chunks(filled * depth)) {
                for (cell, values) in line.chunks_mut(self.samples).skip(column * across).zip(values.chunks(depth)) {
                    cell[plane..plane + depth].copy_from_slice(values);
                }
            }
        }
        Ok(())
    }

    /// A cell's bands, with NaN for no data, or `None` if it is empty. Cells are best asked for in order.
    pub fn cell(&mut self, cell: usize) -> Result<Option<&[f64]>, String> {
        let width = self.layout.width;
        if !self.rows.contains(&(cell / width)) {
            self.obstacle.clone().map_or(Ok(()), Err)?;
            guarded(|| self.load(cell / width).map_err(failed))?;
        }
        let samples = &self.values[(cell - self.rows.start * width) * self.samples..][..self.samples];
        let (bands, alpha) = samples.split_at(self.bands.len());
        Ok((alpha != [0.0] && bands.iter().any(|value| !value.is_nan())).then_some(bands))
    }
}
