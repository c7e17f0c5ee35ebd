//! What is counted of a column. Each piece of the dataset is tallied on the pool, and the tallies are merged in order.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Cursor, Seek};

use arrow_arith::aggregate::{max_string, min_string};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_lite::future::block_on;
use shardctl_format::lists::{item_range, items};
use shardctl_format::{Column, JsonWriter, Kind};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::counter::{Counter, Hashed, Preview, Room};
use super::json::Members;
use super::numbers::Numbers;
use super::scale::Scale;
use crate::base::error::Result;
use crate::base::media::{Format, image_size};
use crate::base::text::size;
use crate::dataset::Dataset;
use crate::expr::select::{Values, hash};
use crate::read::{Piece, chunks_of};

/// How much of a binary value is kept to show it.
const BINARY_PREVIEW_BYTES: usize = 48;
/// What a binary value is counted as, unless it is media.
pub(super) const NOT_MEDIA: &str = "other";

/// Each type fills the fields that apply to it. JSON may fill most of them.
#[derive(Default)]
pub(super) struct Tally {
    /// The values that are not null.
    pub count: u64,
    /// The values, if the column has a [`Scale`]. For JSON, those that are numbers.
    pub numbers: Numbers,
    /// The values of any other column.
    pub values: Counter<Hashed>,
    /// The first and the last text, in the order of their bytes.
    pub range: Option<(Preview, Preview)>,
    /// The characters of each text, or the bytes of each binary value.
    pub lengths: Numbers,
    pub text_bytes: u64,
    /// How many items each list has.
    pub list_lengths: Numbers,
    /// The formats of binary values, or the types of JSON values.
    pub kinds: BTreeMap<&'static str, u64>,
    pub images: Option<Box<Images>>,
    /// One for each field of a struct, or one for the items of lists.
    pub children: Vec<Tally>,
    /// What JSON objects hold.
    pub members: Option<Box<Members>>,
}

#[derive(Default)]
pub(super) struct Images {
    pub widths: Numbers,
    pub heights: Numbers,
    pub sizes: Counter<Hashed>,
}

impl Tally {
    /// The values of `array`, which has the plain type `column`.
    pub fn of(column: &Column, array: &ArrayRef) -> Result<Self> {
        let mut tally = Self::default();
        if array.logical_null_count() == array.len() {
            return Ok(tally);
        }
        let rows = || (0..array.len()).filter(|row| array.is_valid(*row));
        match (&column.kind, Scale::of(column)) {
            (_, Some(scale)) => {
                tally.numbers.counter.reserve(if scale == Scale::Float { array.len() } else { 0 });
                scale.keys(array, |key| tally.numbers.add(key))?;
            }
            (Kind::Scalar(DataType::Utf8), _) => {
                let texts = array.as_string::<i32>();
                for text in texts.iter().flatten() {
                    tally.values.add_hashed(xxh3_64(text.as_bytes()), || Preview::of(text));
                    tally.add_length(text);
                }
                tally.range = min_string(texts).map(Preview::of).zip(max_string(texts).map(Preview::of));
            }
            (Kind::Scalar(DataType::Binary | DataType::FixedSizeBinary(_)), _) => {
                for bytes in arrow_cast::cast(array, &DataType::Binary)?.as_binary::<i32>().iter().flatten() {
                    tally.add_binary(xxh3_64(bytes), bytes.len() as u64, Cursor::new(bytes))?;
                }
            }
            (Kind::Json, _) => {
                array.as_string::<i32>().iter().flatten().try_for_each(|text| tally.add_json(text))?;
                return Ok(tally);
            }
            // Intervals and 256-bit decimals have no keys, so they count as the JSON that `cat` prints.
            (Kind::Scalar(_), _) => {
                let (writer, mut text) = (JsonWriter::values(column, array)?, Vec::new());
                for row in rows() {
                    text.clear();
                    writer.write(row, &mut text);
                    tally.add_json(&String::from_utf8_lossy(&text))?;
                }
                return Ok(tally);
            }
            _ => {
                let hashes = hash(&[Values { column: column.clone(), array: array.clone() }], array.len())?;
                for row in rows() {
                    tally
                        .values
                        .add_hashed(u64::from_le_bytes(hashes[row].hash.bytes_at(0)), Preview::default);
                }
                let arrays = if let Some(structs) = array.as_struct_opt() {
                    structs.columns().to_vec()
                } else {
                    let range = item_range(array);
                    rows().for_each(|row| tally.list_lengths.add(range(row).len() as u64));
                    let (start, end) = (range(0).start, range(array.len() - 1).end);
                    vec![items(array).slice(start, end - start)]
                };
                let children =
                    column.children.iter().zip(&arrays).map(|(child, array)| Self::of(child, array));
                tally.children = children.collect::<Result<_>>()?;
            }
        }
        tally.count = (array.len() - array.null_count()) as u64;
        Ok(tally)
    }

    /// The large value that `piece` has in `column`, if any. Only its header is fetched: the checksums of its
    /// chunks tell it from other values.
    pub fn of_large(dataset: &Dataset, piece: &Piece, column: &str) -> Result<Option<Self>> {
        let Some(value) = piece.large.iter().find(|value| *value.column == *column) else { return Ok(None) };
        let Some(file) = dataset.open_value(piece.first_sample, column)? else { return Ok(None) };
        let mut hasher = Xxh3::new();
        for span in &value.spans {
            for chunk in block_on(chunks_of(dataset, piece.rows.start, *span))? {
                hasher.update(&chunk.checksum().bytes_at::<16>(0));
            }
        }
        let mut tally = Self { count: 1, ..Self::default() };
        tally.add_binary(hasher.digest(), value.length(), BufReader::new(file))?;
        Ok(Some(tally))
    }

    pub fn add_length(&mut self, text: &str) {
        self.lengths.add(if text.is_ascii() { text.len() } else { text.chars().count() } as u64);
        self.text_bytes += text.len() as u64;
    }

    fn add_binary(&mut self, hash: u64, length: u64, mut file: impl BufRead + Seek) -> Result<()> {
        let head = file.fill_buf()?;
        let format = Format::of(head);
        self.lengths.add(length);
        *self.kinds.entry(format.map_or(NOT_MEDIA, |format| format.name)).or_default() += 1;
        self.values.add_hashed(hash, || match format {
            Some(format) => {
                Preview { text: format!("{} of {}", format.name, size(length)).into(), is_cut: true }
            }
            None => Preview {
                text: STANDARD.encode(&head[..head.len().min(BINARY_PREVIEW_BYTES)]).into(),
                is_cut: head.len() > BINARY_PREVIEW_BYTES,
            },
        });
        if let Some((width, height)) = format.filter(|format| format.is_image).and_then(|_| image_size(file))
        {
            let images = self.images.get_or_insert_default();
            images.widths.add(width);
            images.heights.add(height);
            let both = u64::from(width) << 32 | u64::from(height);
            images.sizes.add_hashed(both, || Preview::of(&format!("{width}x{height}")));
        }
        Ok(())
    }

    /// How many tallies it is made of.
    pub fn size(&self) -> usize {
        let members = self.members.iter().flat_map(|members| members.by_key.values());
        1 + self.children.iter().chain(members).map(Self::size).sum::<usize>()
    }

    /// Adds the tally of a `later` piece. `column` is `None` inside JSON.
    pub fn merge(&mut self, later: Self, column: Option<&Column>, budget: &mut Budget) {
        let room = budget.room;
        self.count += later.count;
        self.text_bytes += later.text_bytes;
        self.numbers.merge(later.numbers, &column.and_then(Scale::of).unwrap_or(Scale::Float), room);
        self.values.merge(later.values, room);
        self.lengths.merge(later.lengths, &Scale::Integer, room);
        self.list_lengths.merge(later.list_lengths, &Scale::Integer, room);
        self.range =
            self.range.take().into_iter().chain(later.range).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        later.kinds.into_iter().for_each(|(kind, count)| *self.kinds.entry(kind).or_default() += count);
        if let Some(later) = later.images {
            let images = self.images.get_or_insert_default();
            images.widths.merge(later.widths, &Scale::Integer, room);
            images.heights.merge(later.heights, &Scale::Integer, room);
            images.sizes.merge(later.sizes, room);
        }
        self.children.resize_with(self.children.len().max(later.children.len()), Self::default);
        for (position, (child, later)) in self.children.iter_mut().zip(later.children).enumerate() {
            child.merge(later, column.and_then(|column| column.children.get(position)), budget);
        }
        if let Some(later) = later.members {
            self.members.get_or_insert_default().merge(*later, budget);
        }
    }
}

/// What bounds the memory of all tallies together.
pub(super) struct Budget {
    pub room: Room,
    /// How many more keys of JSON objects may get a tally.
    pub spare_members: usize,
}
