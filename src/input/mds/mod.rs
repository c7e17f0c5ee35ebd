//! MosaicML's MDS: an `index.json` and shards. Each shard is an input.

mod encodings;
mod hashes;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use encodings::{Encoding, take_length};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::compression::Codec;
use super::file::{self, Reader, Splitter};
use super::rows::{Rows, Value, as_line};
use super::source::Source;
use super::{Decoded, Input, InputOptions, hash_of};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{Error, Result};
use crate::base::parallel::Job;
use crate::base::text::listed;

const HEADER: &str = "the header of the shard";
const SAMPLE: &str = "a sample";

#[derive(Deserialize)]
pub(super) struct MdsIndex {
    version: u64,
    shards: Vec<MdsShard>,
}

#[derive(Serialize, Deserialize)]
struct MdsShard {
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

#[derive(Serialize, Deserialize)]
struct ShardFile {
    basename: String,
    /// Each hash of the file, by the name of its algorithm.
    #[serde(default)]
    hashes: BTreeMap<String, String>,
}

struct MdsColumn {
    name: String,
    encoding: Encoding,
    /// The size of every value, unless each sample says it.
    size: Option<usize>,
}

impl MdsIndex {
    /// A warning if it has hashes, but only of kinds that cannot be checked.
    pub fn unchecked_hashes(&self) -> Option<String> {
        let mut all = self.shards.iter().map(|shard| &shard.raw_data.hashes);
        let unknown = all.find(|hashes| !hashes.is_empty() && !hashes::can_check(hashes))?;
        Some(format!(
            "the shards are not checked, since their hashes ({}) are not supported",
            listed(unknown.keys())
        ))
    }

    /// The shards. `find` gives the file of a name, if the index's own folder has one.
    pub fn inputs(self, find: impl Fn(&str) -> Result<Option<Source>>) -> Result<Vec<Input>> {
        if self.version != 2 {
            return Err(Error::data(format!(
                "this is version {} of MDS, and only 2 is supported",
                self.version
            )));
        }
        let input = |shard: MdsShard| {
            let (columns, samples) = (shard.columns()?, shard.samples);
            let open = move |reader| ShardSplitter::new(reader, samples, columns.clone());
            let input = file::sequential(
                hashes::checked(shard.source(&find)?, &shard.raw_data.hashes)?,
                "sample",
                open,
            );
            // The index says how the shard's bytes are read.
            Ok(Input { fingerprint: input.fingerprint.map(|file| hash_of(json!([file, shard]))), ..input })
        };
        self.shards.into_iter().map(input).collect()
    }
}

impl MdsShard {
    fn columns(&self) -> Result<Arc<[MdsColumn]>> {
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
            Ok(MdsColumn {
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

struct ShardSplitter {
    reader: Reader,
    columns: Arc<[MdsColumn]>,
    /// Where each sample that is still to come ends.
    ends: std::vec::IntoIter<u64>,
}

impl ShardSplitter {
    fn new(mut reader: Reader, samples: u64, columns: Arc<[MdsColumn]>) -> Result<Self> {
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
        Ok(Self { reader, columns, ends })
    }
}

impl Splitter for ShardSplitter {
    fn next_job(&mut self) -> Result<Option<Job<Decoded>>> {
        let (mut bytes, mut samples, start) = (Vec::new(), Vec::new(), self.reader.position);
        // Each sample weighs a little for itself, since it may be only a few bytes long.
        while self.reader.position - start + 64 * (samples.len() as u64) < CHUNK_BYTES
            && let Some(end) = self.ends.next()
        {
            samples.push(self.reader.record(end - self.reader.position, &mut bytes, SAMPLE)?);
            if samples.last() == Some(&None) && self.reader.give_up() {
                break;
            }
        }
        if samples.is_empty() {
            let surplus = || Error::data("the shard is damaged: it goes on after its last sample");
            return if self.reader.at_end()? { Ok(None) } else { Err(surplus()) };
        }
        let columns = self.columns.clone();
        Ok(Some(self.reader.job(bytes.len() + 64 * samples.len(), move |options| {
            let mut rows = Rows::new(options);
            for sample in samples.into_iter().map(|range| range.map(|range| &bytes[range])) {
                match sample
                    .ok_or_else(|| options.too_large())
                    .and_then(|sample| row(sample, &columns, options))
                {
                    Ok(row) => rows.push(row)?,
                    Err(error) => rows.reject(error, as_line(sample.unwrap_or_default(), options)),
                }
            }
            rows.finish()
        })))
    }
}

fn row<'a>(
    mut sample: &'a [u8],
    columns: &'a [MdsColumn],
    options: &InputOptions,
) -> Result<Vec<(&'a str, Value<'a>)>> {
    let damaged = || Error::data("the sample is damaged: the sizes of its values do not add up");
    let variable = columns.iter().filter(|column| column.size.is_none()).count();
    let mut sizes = sample.split_off(..4 * variable).ok_or_else(damaged)?;
    let mut row = Vec::with_capacity(columns.len());
    for MdsColumn { name, encoding, size } in columns {
        let size = size.or_else(|| take_length(&mut sizes, 4));
        let bytes = size.and_then(|size| sample.split_off(..size)).ok_or_else(damaged)?;
        let value = if options.wants(name) { encoding.decode(bytes) } else { Some(Value::Bytes(bytes)) };
        let misfit = || Error::data(format!("the value of `{name}` does not fit its encoding"));
        row.push((name.as_str(), value.ok_or_else(misfit)?));
    }
    if sample.is_empty() { Ok(row) } else { Err(damaged()) }
}
