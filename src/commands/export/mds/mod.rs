//! MosaicML's MDS: shards that start with the offsets of their samples, and an index of the shards.

mod encoding;

use arrow_array::Array;
use bytes::Bytes;
use encoding::Encoding;
use serde_json::{Value, json};
use shardctl_format::{Column, Schema};

use super::columns::{cannot_hold, warn_of_lost_types};
use super::{Chunk, ChunkSize, Format, Target};
use crate::base::batch::size_of_rows;
use crate::base::error::{Error, Result};
use crate::base::observer::Observer;
use crate::read::Scan;

const VERSION: u32 = 2;
const OFFSET_BYTES: usize = size_of::<u32>();

pub(super) struct Mds {
    /// Sorted by name, as MDS has them.
    schema: Schema,
    encodings: Vec<Encoding>,
}

pub(super) struct Samples {
    bytes: Bytes,
    ends: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Shards {
    /// The samples of the current shard, which wait until all their offsets are known.
    waiting: Vec<Samples>,
    finished: Vec<Value>,
}

impl Mds {
    pub fn new(scan: &Scan, observer: &dyn Observer) -> Result<Self> {
        let mut schema = scan.schema()?.plain();
        schema.columns.sort_by(|a, b| a.name.cmp(&b.name));
        let nulls = find_nulls(scan, &schema, observer)?;
        let choose = |column: &Column| match Encoding::of(column) {
            // Bytes would turn into text, and decimals into floats. Their first null is an error.
            exact @ (Encoding::Bytes | Encoding::Decimal) => exact,
            _ if nulls.contains(&column.name) => {
                observer.note(&format!("column `{}` has nulls, so its encoding is json", column.name));
                Encoding::Json
            }
            other => other,
        };
        let encodings: Vec<_> = schema.columns.iter().map(choose).collect();
        let as_json = schema.columns.iter().zip(&encodings).filter(|pair| *pair.1 == Encoding::Json);
        warn_of_lost_types(Format::Mds, as_json.map(|pair| pair.0), observer);
        Ok(Self { schema, encodings })
    }

    /// What a shard says of itself, both in its header and in the index.
    fn description(&self) -> Value {
        json!({
            "column_encodings": self.encodings.iter().map(|encoding| encoding.name()).collect::<Vec<_>>(),
            "column_names": self.schema.columns.iter().map(|column| &column.name).collect::<Vec<_>>(),
            "column_sizes": self.encodings.iter().map(|encoding| encoding.size()).collect::<Vec<_>>(),
            "compression": null,
            "format": "mds",
            "hashes": [],
            "size_limit": null,
            "version": VERSION,
        })
    }
}

/// The columns that need JSON only for their nulls. A schema says which may, but not which do.
fn find_nulls(scan: &Scan, schema: &Schema, observer: &dyn Observer) -> Result<Vec<String>> {
    let mut doubtful = schema.clone();
    doubtful.columns.retain(|column| {
        matches!(Encoding::of(column), Encoding::Text | Encoding::Number(_) | Encoding::Array(..))
            && column.any(&|column| !column.required)
    });
    if doubtful.columns.is_empty() {
        return Ok(Vec::new());
    }
    observer.begin("look for nulls", None);
    let encodings: Vec<_> = doubtful.columns.iter().map(Encoding::of).collect();
    let mut found = vec![false; encodings.len()];
    let blocks = scan.map(doubtful.clone(), move |batch| {
        let nulls = encodings.iter().zip(batch.columns()).map(|(encoding, array)| encoding.finds_null(array));
        Ok((size_of_rows(&batch), nulls.collect::<Vec<_>>()))
    });
    for block in blocks {
        let (size, nulls) = block?;
        found.iter_mut().zip(nulls).for_each(|(found, here)| *found |= here);
        observer.advance(size);
    }
    Ok(doubtful.columns.into_iter().zip(found).filter(|pair| pair.1).map(|pair| pair.0.name).collect())
}

fn offset(bytes: usize) -> Result<[u8; OFFSET_BYTES]> {
    u32::try_from(bytes).map(u32::to_le_bytes).map_err(|_| {
        Error::data("an MDS shard cannot hold more than 4 GiB").with_help("try a smaller --part-size")
    })
}

impl Target for Mds {
    type Encoded = Samples;
    type State = Shards;

    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn chunk_size(&self) -> ChunkSize {
        let as_json = self.encodings.iter().filter(|encoding| **encoding == Encoding::Json).count();
        ChunkSize::adding(OFFSET_BYTES + as_json * (OFFSET_BYTES + "null".len()))
    }

    /// A sample is the length of each value whose size is not fixed, and then all values.
    fn encode(&self, chunk: Chunk) -> Result<Samples> {
        let (mut bytes, mut ends) = (chunk.buffer(), Vec::new());
        let lengths = self.encodings.iter().filter(|encoding| encoding.size().is_none()).count();
        for (first, batch) in chunk.numbered() {
            let mut writers = Vec::new();
            for ((column, encoding), array) in
                self.schema.columns.iter().zip(&self.encodings).zip(batch.columns())
            {
                if *encoding != Encoding::Json
                    && let Some(row) = array.nulls().and_then(|nulls| nulls.iter().position(|valid| !valid))
                {
                    let cause = format!("the value is null, and MDS has no null among {column} values");
                    return Err(cannot_hold(&column.name, Some(first + row as u64), cause));
                }
                writers.push((encoding.writer(column, array)?, encoding.size().is_none()));
            }
            for row in 0..batch.num_rows() {
                let mut next_length = bytes.len();
                bytes.resize(bytes.len() + lengths * OFFSET_BYTES, 0);
                for (write, has_length) in &writers {
                    let start = bytes.len();
                    write(row, &mut bytes);
                    if *has_length {
                        let length = offset(bytes.len() - start)?;
                        bytes[next_length..][..OFFSET_BYTES].copy_from_slice(&length);
                        next_length += OFFSET_BYTES;
                    }
                }
                ends.push(bytes.len());
            }
        }
        Ok(Samples { bytes: bytes.into(), ends })
    }

    fn add(&self, shards: &mut Shards, samples: Samples) -> Result<Bytes> {
        shards.waiting.push(samples);
        Ok(Bytes::new())
    }

    fn end_part(&self, shards: &mut Shards) -> Result<Vec<Bytes>> {
        let mut entry = self.description();
        let description = entry.to_string();
        let count: usize = shards.waiting.iter().map(|samples| samples.ends.len()).sum();
        let mut size = (count + 2) * OFFSET_BYTES + description.len();
        let mut header = [offset(count)?, offset(size)?].concat();
        for samples in &shards.waiting {
            for end in &samples.ends {
                header.extend(offset(size + end)?);
            }
            size += samples.bytes.len();
        }
        header.extend(description.as_bytes());
        let name = Format::Mds.file_name(shards.finished.len());
        entry["raw_data"] = json!({ "basename": name, "bytes": size, "hashes": {} });
        entry["samples"] = count.into();
        entry["zip_data"] = Value::Null;
        shards.finished.push(entry);
        Ok([header.into()].into_iter().chain(shards.waiting.drain(..).map(|samples| samples.bytes)).collect())
    }

    fn index(&self, shards: Shards) -> Option<Bytes> {
        Some(json!({ "shards": shards.finished, "version": VERSION }).to_string().into())
    }
}
