//! MosaicML's MDS: an `index.json` and shards. Each shard is an input.

mod encodings;

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use encodings::{Encoding, take_length};
use serde::Deserialize;
use shardctl_format::Hash;

use super::compression::Codec;
use super::file::{File, Reader, Unit, sequential};
use super::rows::{Rows, Value, as_line};
use super::source::Source;
use super::{Input, InputOptions, Piece};
use crate::base::batch::PIECE_BYTES;
use crate::base::error::{Error, Result};
use crate::base::parallel::Job;

const HEADER: &str = "the header of the shard";
const SAMPLE: &str = "a sample";

#[derive(Deserialize)]
pub(super) struct Index {
    version: u64,
    shards: Vec<Shard>,
}

#[derive(Debug, Deserialize)]
struct Shard {
    format: String,
    column_names: Vec<String>,
    column_encodings: Vec<String>,
    #[serde(default)]
    column_sizes: Vec<Option<usize>>,
    compression: Option<String>,
    samples: u64,
    raw_data: ShardFile,
    zip_data: Option<ShardFile>,
}

#[derive(Debug, Deserialize)]
struct ShardFile {
    basename: String,
}

struct Column {
    name: String,
    encoding: Encoding,
    /// The size of every value, unless each sample says it.
    size: Option<usize>,
}

impl Index {
    /// The shards. `find` gives the file of a name, if the index's own folder has one.
    pub fn inputs(self, find: impl Fn(&str) -> Result<Option<Source>>) -> Result<Vec<Box<dyn Input>>> {
        if self.version != 2 {
            return Err(Error::data(format!(
                "this is version {} of MDS, and only 2 is supported",
                self.version
            )));
        }
        let input = |shard: Shard| {
            let (columns, samples) = (shard.columns()?, shard.samples);
            let description = Some(Hash::of(format!("{shard:?}").as_bytes()));
            Ok(File::described(
                shard.source(&find)?,
                Unit::Named("sample"),
                description,
                move |source, options| {
                    let (columns, options) = (columns.clone(), options.clone());
                    Ok(sequential(source, move |reader| {
                        let mut shard = OpenShard::new(reader, samples)?;
                        Ok(move || shard.next_job(columns.clone(), options.clone()))
                    }))
                },
            ))
        };
        self.shards.into_iter().map(input).collect()
    }
}

impl Shard {
    fn columns(&self) -> Result<Arc<[Column]>> {
        if self.format != "mds" {
            return Err(Error::data(format!(
                "a shard has the format `{}`, and only `mds` is read",
                self.format
            )));
        }
        let distinct = self.column_names.iter().collect::<HashSet<_>>().len();
        if [self.column_names.len(), self.column_encodings.len(), self.column_sizes.len()] != [distinct; 3] {
            return Err(Error::data("the names, encodings and sizes of the columns do not match up"));
        }
        let column = |((name, encoding), size): ((&String, &String), &Option<usize>)| {
            let unknown = || Error::data(format!("column `{name}` has the unknown encoding `{encoding}`"));
            Ok(Column {
                name: name.clone(),
                encoding: Encoding::named(encoding).ok_or_else(unknown)?,
                size: *size,
            })
        };
        self.column_names.iter().zip(&self.column_encodings).zip(&self.column_sizes).map(column).collect()
    }

    fn source(&self, find: impl Fn(&str) -> Result<Option<Source>>) -> Result<Source> {
        // The compressed file goes first: it is what was published, and the other is a reader's cache.
        if let (Some(file), Some(compression)) = (&self.zip_data, &self.compression)
            && let Some(source) = find(&file.basename)?
        {
            let codec = Codec::from_extension(compression.split(':').next().unwrap_or_default());
            return codec
                .ok_or_else(|| Error::data(format!("the compression `{compression}` is unknown")))?
                .around(source);
        }
        let name = &self.zip_data.as_ref().unwrap_or(&self.raw_data).basename;
        find(&self.raw_data.basename)?
            .ok_or_else(|| Error::data(format!("it names the shard `{name}`, which is not in its folder")))
    }
}

struct OpenShard {
    reader: Reader,
    /// Where each sample that is still to come ends.
    ends: std::vec::IntoIter<u64>,
}

impl OpenShard {
    fn new(mut reader: Reader, samples: u64) -> Result<Self> {
        let count = u64::from(u32::from_le_bytes(reader.array(HEADER)?));
        if count != samples {
            return Err(Error::data(format!("the shard has {count} samples, and index.json says {samples}")));
        }
        let mut offsets = Vec::new();
        for _ in 0..=count {
            let offset = u64::from(u32::from_le_bytes(reader.array(HEADER)?));
            if offset < offsets.last().copied().unwrap_or(4 * count + 8) {
                return Err(Error::data("the shard is damaged: the offsets of its samples are out of order"));
            }
            offsets.push(offset);
        }
        let mut ends = offsets.into_iter();
        reader.skip(ends.next().unwrap_or_default() - reader.position, HEADER)?;
        Ok(Self { reader, ends })
    }

    fn next_job(&mut self, columns: Arc<[Column]>, options: Arc<InputOptions>) -> Result<Option<Job<Piece>>> {
        let (mut bytes, mut samples, start) = (Vec::new(), Vec::new(), self.reader.position);
        // Each sample weighs a little for itself, since it may be only a few bytes long.
        while self.reader.position - start + 64 * (samples.len() as u64) < PIECE_BYTES
            && let Some(end) = self.ends.next()
        {
            let (length, from) = (end - self.reader.position, bytes.len());
            if length <= options.longest_record() {
                self.reader.append(length, &mut bytes, SAMPLE)?;
                samples.push(Some(from..bytes.len()));
                continue;
            }
            samples.push(None);
            if self.reader.give_up(&options) {
                break;
            }
            self.reader.skip(length, SAMPLE)?;
        }
        if samples.is_empty() {
            let surplus = || Error::data("the shard is damaged: it goes on after its last sample");
            return if self.reader.at_end()? { Ok(None) } else { Err(surplus()) };
        }
        Ok(Some(Job::new(PIECE_BYTES.max(bytes.len() as u64), move || {
            let mut rows = Rows::new(&options);
            for sample in samples.into_iter().map(|range| range.map(|range| &bytes[range])) {
                match sample.map(|sample| (sample, row(sample, &columns, &options))) {
                    None => rows.reject_too_large(Bytes::new()),
                    Some((_, Ok(row))) => rows.push(row)?,
                    Some((sample, Err(cause))) => rows.reject(cause, None, as_line(sample, &options)),
                }
            }
            rows.finish()
        })))
    }
}

fn row<'a>(
    mut sample: &'a [u8],
    columns: &'a [Column],
    options: &InputOptions,
) -> Result<Vec<(&'a str, Value<'a>)>, String> {
    let damaged = || "the sample is damaged: the sizes of its values do not add up".to_owned();
    let variable = columns.iter().filter(|column| column.size.is_none()).count();
    let mut sizes = sample.split_off(..4 * variable).ok_or_else(damaged)?;
    let mut row = Vec::with_capacity(columns.len());
    for Column { name, encoding, size } in columns {
        let size = size.or_else(|| take_length(&mut sizes, 4));
        let bytes = size.and_then(|size| sample.split_off(..size)).ok_or_else(damaged)?;
        let value = if options.wants(name) { encoding.decode(bytes) } else { Some(Value::Bytes(bytes)) };
        row.push((
            name.as_str(),
            value.ok_or_else(|| format!("the value of `{name}` does not fit its encoding"))?,
        ));
    }
    if sample.is_empty() { Ok(row) } else { Err(damaged()) }
}
