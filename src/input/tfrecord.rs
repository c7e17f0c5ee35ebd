//! TFRecord files of `Example` or `SequenceExample` messages.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_schema::DataType;
use bytes::Bytes;
use prost::Message;

use super::file::{self, Reader, Splitter};
use super::rows::{Rows, Value, as_line};
use super::source::Source;
use super::{Decoded, Input, InputOptions};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{Error, Result};
use crate::base::parallel::Job;

const RECORD: &str = "a record";

/// An `Example` is one of these without lists.
#[derive(Message)]
struct SequenceExample {
    #[prost(message, optional, tag = "1")]
    context: Option<Features>,
    #[prost(message, optional, tag = "2")]
    lists: Option<FeatureLists>,
}

#[derive(Message)]
struct Features {
    #[prost(btree_map = "string, message", tag = "1")]
    named: BTreeMap<String, Feature>,
}

#[derive(Message)]
struct FeatureLists {
    #[prost(btree_map = "string, message", tag = "1")]
    named: BTreeMap<String, FeatureList>,
}

#[derive(PartialEq, Message)]
struct FeatureList {
    #[prost(message, repeated, tag = "1")]
    steps: Vec<Feature>,
}

#[derive(PartialEq, Message)]
struct Feature {
    #[prost(oneof = "TypedList", tags = "1, 2, 3")]
    values: Option<TypedList>,
}

#[derive(PartialEq, prost::Oneof)]
enum TypedList {
    #[prost(message, tag = "1")]
    Bytes(BytesList),
    #[prost(message, tag = "2")]
    Floats(FloatList),
    #[prost(message, tag = "3")]
    Integers(IntegerList),
}

#[derive(PartialEq, Message)]
struct BytesList {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    items: Vec<Bytes>,
}

#[derive(PartialEq, Message)]
struct FloatList {
    #[prost(float, repeated, tag = "1")]
    items: Vec<f32>,
}

#[derive(PartialEq, Message)]
struct IntegerList {
    #[prost(int64, repeated, tag = "1")]
    items: Vec<i64>,
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// Whether `head` starts with a length and its checksum.
pub(super) fn starts(head: &[u8]) -> bool {
    head.len() >= 12 && checksum(&head[..8]) == head[8..12]
}

pub(super) fn input(source: Source) -> Input {
    file::sequential(source, "record", |reader| Ok(RecordSplitter(reader)))
}

/// Where a record's payload lies, and its checksum.
type Frame = (Range<usize>, [u8; 4]);

struct RecordSplitter(Reader);

impl Splitter for RecordSplitter {
    fn next_job(&mut self) -> Result<Option<Job<Decoded>>> {
        let Self(reader) = self;
        let (mut payloads, mut frames, start) = (Vec::new(), Vec::new(), reader.position);
        while reader.position - start < CHUNK_BYTES && !reader.at_end()? {
            let (position, length) = (reader.position, reader.array::<8>(RECORD)?);
            if reader.array(RECORD)? != checksum(&length) {
                return Err(Error::data(format!(
                    "the length of the record at byte {position} fails its CRC check"
                )));
            }
            let payload = reader.record(u64::from_le_bytes(length), &mut payloads, RECORD)?;
            if payload.is_none() && reader.give_up() {
                frames.push(None);
                break;
            }
            frames.push(payload.zip(Some(reader.array(RECORD)?)));
        }
        let is_end = frames.is_empty();
        Ok((!is_end)
            .then(|| reader.job(payloads.len(), move |options| decode(&payloads.into(), frames, options))))
    }
}

/// A frame is `None` if its record was too long to read.
fn decode(payloads: &Bytes, frames: Vec<Option<Frame>>, options: &InputOptions) -> Result<Decoded> {
    let parse = |frame: Option<Frame>| match frame {
        Some((range, sum)) => (example(payloads.slice(range.clone()), sum), &payloads[range]),
        None => (Err(options.too_large()), &[][..]),
    };
    let examples: Vec<_> = frames.into_iter().map(parse).collect();
    let mut rows = Rows::new(options);
    for (example, payload) in &examples {
        match example.as_ref().map_err(Error::clone).and_then(row) {
            Ok(row) => rows.push(row)?,
            Err(error) => rows.reject(error, as_line(payload, options)),
        }
    }
    rows.finish()
}

fn example(payload: Bytes, sum: [u8; 4]) -> Result<SequenceExample> {
    if checksum(&payload) != sum {
        return Err(Error::data("the record is damaged: it fails its CRC check"));
    }
    let other_message = || Error::data("the record is neither an Example nor a SequenceExample");
    if !has_only_known_fields(&payload) {
        return Err(other_message());
    }
    SequenceExample::decode(payload).map_err(|error| other_message().with_source(error))
}

/// A decoder passes over unknown fields, and would make an empty sample of any other message.
fn has_only_known_fields(mut payload: &[u8]) -> bool {
    while let [0x0a | 0x12, rest @ ..] = payload {
        let mut rest = rest;
        match prost::decode_length_delimiter(&mut rest).ok().and_then(|length| rest.get(length..)) {
            Some(after) => payload = after,
            None => return false,
        }
    }
    payload.is_empty()
}

fn row(example: &SequenceExample) -> Result<Vec<(&str, Value<'_>)>> {
    let context = example.context.iter().flat_map(|features| &features.named);
    let mut row: Vec<_> =
        context.filter_map(|(name, feature)| Some((name.as_str(), value(feature)?))).collect();
    for (name, list) in example.lists.iter().flat_map(|lists| &lists.named) {
        if example.context.as_ref().is_some_and(|features| features.named.contains_key(name)) {
            return Err(Error::data(format!("`{name}` names both a context feature and a feature list")));
        }
        let items: Vec<_> = list.steps.iter().map(value).collect();
        let mut types = items.iter().flatten().map(Value::data_type);
        let item = types.next().unwrap_or(DataType::Null);
        if types.any(|other| other != item) {
            return Err(Error::data(format!("the steps of `{name}` differ in type")));
        }
        row.push((name, Value::List { item, items }));
    }
    Ok(row)
}

fn value(feature: &Feature) -> Option<Value<'_>> {
    let (item, length, bytes): (_, _, Vec<u8>) = match feature.values.as_ref()? {
        TypedList::Bytes(list) => return Some(Value::blobs(list.items.iter().map(Bytes::as_ref))),
        TypedList::Floats(FloatList { items }) => {
            (DataType::Float32, items.len(), items.iter().flat_map(|item| item.to_le_bytes()).collect())
        }
        TypedList::Integers(IntegerList { items }) => {
            (DataType::Int64, items.len(), items.iter().flat_map(|item| item.to_le_bytes()).collect())
        }
    };
    Some(Value::Numbers { item, shape: vec![length], same_shape: false, bytes: bytes.into() })
}
