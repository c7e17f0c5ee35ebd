//! WebDataset: a tar archive in which adjacent members with the same key form a sample.

mod members;

use std::collections::{HashMap, HashSet};

use arrow_schema::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use members::Member;
pub(super) use members::starts;

use super::blob::{self, Blob, Purpose};
use super::file::{self, Reader, Splitter};
use super::rows::{Rows, Value};
use super::source::Source;
use super::{Decoded, Input, InputOptions, KeyEnd};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{Error, Result};
use crate::base::parallel::Job;

const KEY: &str = "__key__";
const NO_FIELD: &str = "passed over a member of a tar archive that is hidden, or has no extension";
const NO_CONTENT: &str = "passed over a member of a tar archive that is a link or a device";
const DOTTED: &str = "names in a tar archive have several dots, and their keys end at the first, so files of several samples may have become one; --key-ends last-dot keeps them apart, and --key-ends first-dot says that this is meant";

pub(super) fn input(source: Source) -> Input {
    file::sequential(source, "sample", |reader| Ok(Archive { reader, waiting: None, ended: false }))
}

struct Archive {
    reader: Reader,
    /// The member whose content comes next.
    waiting: Option<Member>,
    ended: bool,
}

#[derive(Default)]
struct Chunk {
    samples: Vec<Sample>,
    other_columns: HashSet<String>,
    /// A warning for each member that was passed over.
    warnings: Vec<&'static str>,
}

#[derive(Default)]
struct Sample {
    key: Vec<u8>,
    fields: Vec<(String, Blob)>,
    size: u64,
}

/// The key and the field that a member's name stands for.
fn split_name(name: &[u8], key_ends: Option<KeyEnd>) -> Option<(&[u8], String)> {
    let last = memchr::memrchr(b'/', name).map_or(0, |at| at + 1);
    let dot = last + memchr::memchr(b'.', &name[last..]).filter(|at| *at > 0)?;
    let dot = if key_ends == Some(KeyEnd::LastDot) { memchr::memrchr(b'.', name)? } else { dot };
    let first = name.split(|byte| *byte == b'/').next()?;
    let is_metadata = first == b"__MACOSX" || first.starts_with(b"__") && first.ends_with(b"__");
    (!is_metadata).then(|| (&name[..dot], String::from_utf8_lossy(&name[dot + 1..]).to_lowercase()))
}

impl Splitter for Archive {
    fn next_job(&mut self) -> Result<Option<Job<Decoded>>> {
        if self.ended {
            return Ok(None);
        }
        let (chunk, name) = (self.next_chunk()?, self.reader.name.clone());
        let fields = chunk.samples.iter().flat_map(|sample| &sample.fields);
        let size = fields.map(|(_, content)| content.bytes().len()).sum();
        Ok(Some(self.reader.job(size, move |options| chunk.decode(&name, options))))
    }
}

impl Archive {
    fn next_chunk(&mut self) -> Result<Chunk> {
        let (mut read, start) = (Chunk::default(), self.reader.position);
        loop {
            let waiting = self.waiting.take().map(|member| Ok(Some(member)));
            let Some(member) = waiting.unwrap_or_else(|| members::next(&mut self.reader))? else {
                self.ended = true;
                return Ok(read);
            };
            let Some((key, field)) =
                split_name(&member.name, self.reader.options.key_ends).filter(|_| member.is_file)
            else {
                read.warnings.push(if member.is_file { NO_FIELD } else { NO_CONTENT });
                members::skip_content(&mut self.reader, member.size)?;
                continue;
            };
            let mut sample = match read.samples.pop_if(|sample| sample.key == key) {
                Some(sample) => sample,
                None if self.reader.position - start >= CHUNK_BYTES => {
                    self.waiting = Some(member);
                    return Ok(read);
                }
                None => Sample { key: key.to_vec(), ..Sample::default() },
            };
            let (wanted, purpose) = (self.reader.options.wants(&field), purpose(&field, &self.reader));
            sample.size =
                sample.size.saturating_add(if wanted { blob::weight(member.size, purpose) } else { 0 });
            if wanted && sample.size <= self.reader.options.longest_record() {
                sample.fields.push((field, members::load_content(&mut self.reader, member.size, purpose)?));
            } else if wanted && self.reader.give_up() {
                read.samples.push(sample);
                return Ok(read);
            } else {
                members::skip_content(&mut self.reader, member.size)?;
                read.other_columns.insert(field);
            }
            read.samples.push(sample);
        }
    }
}

impl Chunk {
    /// Whether a field such as `0.png` or `rf.3fa9.jpg` seems to start with the rest of a key.
    fn has_keys_in_fields(&self) -> bool {
        let mut counts = HashMap::<&str, usize>::new();
        for (field, _) in self.samples.iter().flat_map(|sample| &sample.fields) {
            if let Some((stem, _)) =
                field.rsplit_once('.').filter(|(stem, _)| stem.contains(char::is_numeric))
            {
                *counts.entry(stem).or_default() += 1;
            }
        }
        // A field that every sample has is meant as one, however it is named.
        let samples = self.samples.len();
        counts.iter().any(|(stem, count)| {
            if samples > 1 {
                *count < samples && (*count <= 2 || stem.parse::<u64>().is_ok())
            } else {
                stem.parse::<u64>().is_ok()
            }
        })
    }

    fn decode(self, name: &str, options: &InputOptions) -> Result<Decoded> {
        let mut rows = Rows::new(options);
        for sample in &self.samples {
            let raw = || options.rejects.as_ref().map(|_| sample.as_line()).unwrap_or_default().into();
            match sample.row(options) {
                _ if sample.size > options.max_sample_size => rows.reject(options.too_large(), raw()),
                Ok(row) => rows.push(row)?,
                Err(error) => rows.reject(error, raw()),
            }
        }
        let mut decoded = rows.finish()?;
        self.warnings.iter().for_each(|warning| decoded.warn(warning, 1));
        if options.key_ends.is_none() && self.has_keys_in_fields() {
            decoded.warn(DOTTED, 1);
            // It is also why a sample would have too many fields.
            for reject in &mut decoded.rejects {
                reject.error = Error::data(reject.error.cause()).with_help(DOTTED);
            }
        }
        decoded.other_columns.extend(self.other_columns);
        let (name, samples) = (name.to_owned(), self.samples);
        let place = move |record: usize| {
            format!("{name}: sample `{}`", String::from_utf8_lossy(&samples[record].key))
        };
        Ok(Decoded { place: Some(Box::new(place)), ..decoded })
    }
}

impl Sample {
    fn row(&self, options: &InputOptions) -> Result<Vec<(&str, Value<'_>)>> {
        let key = str::from_utf8(&self.key)
            .map_err(|error| Error::data("the key is not UTF-8").with_source(error))?;
        let (mut row, mut seen) = (vec![(KEY, Value::Text(key))], HashSet::from([KEY]));
        for (field, content) in &self.fields {
            if !seen.insert(field) {
                return Err(Error::data(format!("the sample has the field `{field}` twice")));
            }
            let value = value(field, content, options).ok_or_else(|| {
                Error::data(format!("the field `{field}` is not UTF-8 text"))
                    .with_help("--schema with the type binary keeps a field as it is")
            })?;
            row.push((field, value));
        }
        Ok(row)
    }

    /// An object of the key and of each field in base64.
    fn as_line(&self) -> String {
        let fields =
            self.fields.iter().map(|(name, content)| (name.as_str(), STANDARD.encode(content.bytes())));
        let key = (KEY, String::from_utf8_lossy(&self.key).into_owned());
        std::iter::once(key).chain(fields).collect::<serde_json::Value>().to_string()
    }
}

enum Decoding {
    Text,
    Json,
    Class,
}

/// Text, JSON and class numbers are decoded, by the extensions that WebDataset gives them.
fn decoding(field: &str, options: &InputOptions) -> Option<Decoding> {
    let declared = options.declared(field).map(|column| column.plain().data_type());
    match field.rsplit('.').next().unwrap_or_default() {
        _ if declared == Some(DataType::Binary) => None,
        "txt" | "text" | "transcript" => Some(Decoding::Text),
        "json" | "jsn" => Some(Decoding::Json),
        "cls" | "cls2" | "class" | "count" | "index" | "inx" | "id" => Some(Decoding::Class),
        _ => None,
    }
}

fn purpose(field: &str, reader: &Reader) -> Purpose {
    if reader.can_jump() && decoding(field, &reader.options).is_none() {
        Purpose::Binary
    } else {
        Purpose::Decoded
    }
}

/// `None` if the content has to be text, and is not.
fn value<'a>(field: &str, content: &'a Blob, options: &InputOptions) -> Option<Value<'a>> {
    let Some(decoding) = decoding(field, options) else { return Some(Value::File(content)) };
    let text = simdutf8::basic::from_utf8(content.bytes()).ok()?;
    Some(match decoding {
        Decoding::Text => Value::Text(text),
        Decoding::Json => Value::Json(text.trim_start_matches('\u{feff}').trim_ascii()),
        Decoding::Class => match text.trim_ascii().parse::<i64>() {
            Ok(number) if number.to_string() == text.trim_ascii() => {
                Value::number(DataType::Int64, number.to_le_bytes().to_vec())
            }
            _ => Value::Text(text),
        },
    })
}
