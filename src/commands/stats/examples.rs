//! A few samples to look at, with thumbnails of their images.

use std::io::{BufRead, BufReader, Cursor, Seek};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use indicatif::HumanCount;
use shardctl_format::lists::{item_range, items};
use shardctl_format::{Column, Handle, JsonWriter, Kind};
use xxhash_rust::xxh3::xxh3_64;

use super::Chosen;
use crate::base::error::Result;
use crate::base::large::STREAMED_BYTES;
use crate::base::media::{self, Format, Pixels};
use crate::base::text::{shortened, size};
use crate::dataset::Dataset;
use crate::dataset::meanings::{ClassNames, class_names};

const EXAMPLES: u64 = 12;
pub(super) const MOST_CELLS: usize = 30;
const MOST_CHARACTERS: usize = 500;
/// Of a list of structs or of binary values, this many items are shown.
const MOST_ITEMS: usize = 4;
const THUMBNAIL_SIDE: u32 = 192;
/// An image with more pixels gets no thumbnail.
const MOST_PIXEL_BYTES: usize = 160 << 20;

pub(super) struct Example {
    /// Its number in the whole dataset.
    pub number: u64,
    pub cells: Vec<Cell>,
}

pub(super) struct Cell {
    pub name: String,
    pub text: String,
    /// A `data:` URL.
    pub thumbnail: Option<String>,
}

/// One sample from each of some equal stretches of the dataset, always the same.
pub(super) fn examples(chosen: &Chosen) -> Result<Vec<Example>> {
    let (dataset, class_names) = (&chosen.dataset, &class_names(&chosen.columns));
    let names =
        Vec::from_iter(chosen.columns.columns.iter().take(MOST_CELLS + 1).map(|one| one.name.clone()));
    let lookup = dataset.lookup().memory(0).columns(&names)?.with_handles(&chosen.binary_columns());
    let (samples, count) = (dataset.len(), dataset.len().min(EXAMPLES));
    let example = |stretch: u64| {
        let (start, end) = (samples * stretch / count, samples * (stretch + 1) / count);
        // A fixed step could fall in with a pattern in the data, and show one class only.
        let sample = start + xxh3_64(&stretch.to_le_bytes()) % (end - start);
        let mut cells = Cells { dataset, sample, class_names, cells: Vec::new() };
        for (column, array) in lookup.take_plain(&[sample])?.columns() {
            cells.add(&column.name, column, array)?;
        }
        let number = chosen.numbers.as_ref().and_then(|numbers| numbers.member(sample)).unwrap_or(sample);
        Ok(Example { number, cells: cells.cells })
    };
    (0..count).map(example).collect()
}

/// The cells of one sample so far.
struct Cells<'a> {
    dataset: &'a Dataset,
    sample: u64,
    class_names: &'a ClassNames,
    cells: Vec<Cell>,
}

impl Cells<'_> {
    /// Adds the one value of `array`, and takes it apart if it is a struct or holds images. Nulls are left out.
    fn add(&mut self, name: &str, column: &Column, array: &ArrayRef) -> Result<()> {
        if array.logical_null_count() > 0 || self.cells.len() > MOST_CELLS {
            return Ok(());
        }
        let has_parts = |part: &Column| matches!(part.kind, Kind::Struct | Kind::Scalar(DataType::Binary));
        let (text, thumbnail) = match &column.kind {
            Kind::Struct => {
                let mut fields = column.children.iter().zip(array.as_struct().columns());
                return fields.try_for_each(|(field, array)| {
                    self.add(&format!("{name}.{}", field.name), field, array)
                });
            }
            Kind::List | Kind::FixedSizeList(_) if column.any(&has_parts) => {
                let (range, items) = (item_range(array)(0), items(array));
                for (position, item) in range.clone().take(MOST_ITEMS).enumerate() {
                    self.add(&format!("{name}[{position}]"), &column.children[0], &items.slice(item, 1))?;
                }
                match range.len().saturating_sub(MOST_ITEMS) {
                    0 => return Ok(()),
                    more => (format!("and {} more", HumanCount(more as u64)), None),
                }
            }
            Kind::Scalar(DataType::Binary) => {
                let cell = array.as_binary::<i32>().value(0);
                let large = Handle::of(cell).map(|_| self.dataset.open_value(self.sample, name));
                match large.transpose()?.flatten() {
                    Some(file) => describe(file.size(), BufReader::new(file))?,
                    None => describe(cell.len() as u64, Cursor::new(cell))?,
                }
            }
            Kind::Scalar(DataType::Utf8) => {
                (shortened(array.as_string::<i32>().value(0), MOST_CHARACTERS), None)
            }
            _ => {
                let mut json = Vec::new();
                JsonWriter::values(column, array)?.write(0, &mut json);
                let text = shortened(&String::from_utf8_lossy(&json), MOST_CHARACTERS);
                let class =
                    self.class_names.get(name).and_then(|names| names.get(text.parse::<usize>().ok()?));
                (class.map(|class| format!("{class} ({text})")).unwrap_or(text), None)
            }
        };
        self.cells.push(Cell { name: name.to_owned(), text, thumbnail });
        Ok(())
    }
}

/// Words for a binary value, and its thumbnail if it can have one. Of any other, only the header is read.
fn describe(length: u64, mut file: impl BufRead + Seek) -> Result<(String, Option<String>)> {
    let Some(format) = Format::of(file.fill_buf()?) else { return Ok((size(length).to_string(), None)) };
    let sides = format.is_image.then(|| media::image_size(&mut file)).flatten();
    let sides = sides.map(|(width, height)| format!(", {width}x{height}")).unwrap_or_default();
    let mut image = Vec::new();
    if format.is_decoded() && length <= STREAMED_BYTES {
        file.rewind().and_then(|()| file.read_to_end(&mut image))?;
    }
    let thumbnail = media::decode(&image, MOST_PIXEL_BYTES).ok().and_then(|pixels| to_url(&shrink(&pixels)));
    Ok((format!("{}{sides}, {}", format.name, size(length)), thumbnail))
}

/// Each pixel of the result is the mean of a square of `image`.
fn shrink(image: &Pixels) -> Pixels {
    let (step, channels) = (image.width.max(image.height).div_ceil(THUMBNAIL_SIDE).max(1), image.channels);
    let (width, height) = (image.width.div_ceil(step), image.height.div_ceil(step));
    // Each is a sum and its weight. The colour of a transparent pixel means nothing, so it weighs nothing.
    let mut sums = vec![(0u64, 0u64); (width * height) as usize * channels];
    for (y, row) in image.bytes.chunks_exact((image.width as usize * channels).max(1)).enumerate() {
        let sums = &mut sums[y / step as usize * width as usize * channels..];
        for (x, pixel) in row.chunks_exact(channels).enumerate() {
            let alpha = (channels % 2 == 0).then(|| channels - 1);
            for (channel, (sum, weights)) in
                sums[x / step as usize * channels..][..channels].iter_mut().enumerate()
            {
                let weight = alpha.filter(|alpha| *alpha != channel).map_or(1, |alpha| pixel[alpha].into());
                (*sum, *weights) = (*sum + weight * u64::from(pixel[channel]), *weights + weight);
            }
        }
    }
    let bytes = sums.iter().map(|(sum, weights)| u8::try_from(sum / weights.max(&1)).unwrap_or(u8::MAX));
    Pixels { width, height, channels, bytes: bytes.collect() }
}

/// Only pixels reach the page, and never the bytes of a value.
fn to_url(image: &Pixels) -> Option<String> {
    use png::ColorType::{Grayscale, GrayscaleAlpha, Rgb, Rgba};
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, image.width, image.height);
    encoder.set_color([Grayscale, GrayscaleAlpha, Rgb, Rgba][image.channels - 1]);
    let mut writer = encoder.write_header().ok()?;
    writer.write_image_data(&image.bytes).and_then(|()| writer.finish()).ok()?;
    Some(format!("data:image/png;base64,{}", STANDARD.encode(file)))
}
