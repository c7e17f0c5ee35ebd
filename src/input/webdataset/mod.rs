//! WebDataset: a tar archive in which adjacent members with the same key form a sample.

mod members;

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use members::Member;
pub(super) use members::starts;

use super::file::{Reader, sequential};
use super::rows::{Rows, Value};
use super::source::Source;
use super::{InputOptions, Part, Piece};
use crate::base::batch::PIECE_BYTES;
use crate::base::error::Result;
use crate::base::parallel::Job;

const KEY: &str = "__key__";
const NO_FIELD: &str = "passed over a member of a tar archive that is hidden, or has no extension";
const NO_CONTENT: &str = "passed over a member of a tar archive that is a link or a device";

pub(super) fn parts(source: &Source, options: &Arc<InputOptions>) -> Result<Vec<Part>> {
    let (name, options) = (source.name.clone(), options.clone());
    Ok(sequential(source, move |reader| {
        let mut archive = Archive { reader, options: options.clone(), waiting: None, ended: false };
        Ok(move || {
            let (name, options) = (name.clone(), options.clone());
            let job =
                |read: Samples| Job::new(read.content.len() as u64, move || read.decode(name, &options));
            Ok(archive.next()?.map(job))
        })
    }))
}

struct Archive {
    reader: Reader,
    options: Arc<InputOptions>,
    /// The member whose content comes next.
    waiting: Option<Member>,
    ended: bool,
}

#[derive(Default)]
struct Samples {
    content: Vec<u8>,
    samples: Vec<Sample>,
    other_columns: HashSet<String>,
    remarks: BTreeMap<String, u64>,
}

#[derive(Default)]
struct Sample {
    key: Vec<u8>,
    fields: Vec<(String, Range<usize>)>,
    size: u64,
}

/// Why a sample is a bad record, and what may get past it.
type Flaw = (String, Option<&'static str>);

/// The key and the field that a member's name stands for.
fn split_name(name: &[u8]) -> Option<(&[u8], String)> {
    let last = memchr::memrchr(b'/', name).map_or(0, |at| at + 1);
    let dot = last + memchr::memchr(b'.', &name[last..]).filter(|at| *at > 0)?;
    let first = name.split(|byte| *byte == b'/').next()?;
    let is_metadata = first == b"__MACOSX" || first.starts_with(b"__") && first.ends_with(b"__");
    (!is_metadata).then(|| (&name[..dot], String::from_utf8_lossy(&name[dot + 1..]).to_lowercase()))
}

impl Archive {
    fn next(&mut self) -> Result<Option<Samples>> {
        if self.ended {
            return Ok(None);
        }
        let (mut read, start) = (Samples::default(), self.reader.position);
        loop {
            let waiting = self.waiting.take().map(|member| Ok(Some(member)));
            let Some(member) = waiting.unwrap_or_else(|| members::next(&mut self.reader))? else {
                self.ended = true;
                return Ok(Some(read));
            };
            let Some((key, field)) = split_name(&member.name).filter(|_| member.is_file) else {
                *read
                    .remarks
                    .entry(if member.is_file { NO_FIELD } else { NO_CONTENT }.into())
                    .or_default() += 1;
                members::skip_content(&mut self.reader, member.size)?;
                continue;
            };
            let mut sample = match read.samples.pop_if(|sample| sample.key == key) {
                Some(sample) => sample,
                None if self.reader.position - start >= PIECE_BYTES => {
                    self.waiting = Some(member);
                    return Ok(Some(read));
                }
                None => Sample { key: key.to_vec(), ..Sample::default() },
            };
            let (wanted, content_start) = (self.options.wants(&field), read.content.len());
            sample.size = sample.size.saturating_add(if wanted { member.size } else { 0 });
            if wanted && sample.size <= self.options.longest_record() {
                members::read_content(&mut self.reader, member.size, &mut read.content)?;
                sample.fields.push((field, content_start..read.content.len()));
            } else if wanted && self.reader.give_up(&self.options) {
                read.samples.push(sample);
                return Ok(Some(read));
            } else {
                members::skip_content(&mut self.reader, member.size)?;
                read.other_columns.insert(field);
            }
            read.samples.push(sample);
        }
    }
}

impl Samples {
    fn decode(self, name: Arc<str>, options: &InputOptions) -> Result<Piece> {
        let mut rows = Rows::new(options);
        for sample in &self.samples {
            let raw =
                || options.rejects.as_ref().map(|_| sample.as_line(&self.content)).unwrap_or_default().into();
            match sample.row(&self.content, options) {
                _ if sample.size > options.max_sample_size => rows.reject_too_large(raw()),
                Ok(row) => rows.push(row)?,
                Err((cause, help)) => rows.reject(cause, help, raw()),
            }
        }
        let mut piece = rows.finish()?;
        piece.other_columns.extend(self.other_columns);
        let keys: Vec<Vec<u8>> = self.samples.into_iter().map(|sample| sample.key).collect();
        let place =
            move |record: usize| format!("{name}: sample `{}`", String::from_utf8_lossy(&keys[record]));
        Ok(Piece { remarks: self.remarks, place: Some(Box::new(place)), ..piece })
    }
}

impl Sample {
    fn row<'a>(
        &'a self,
        content: &'a [u8],
        options: &InputOptions,
    ) -> Result<Vec<(&'a str, Value<'a>)>, Flaw> {
        let key = str::from_utf8(&self.key).map_err(|_| ("the key is not UTF-8".to_owned(), None))?;
        let (mut row, mut seen) = (vec![(KEY, Value::Text(key))], HashSet::from([KEY]));
        for (field, range) in &self.fields {
            if !seen.insert(field) {
                return Err((format!("the sample has the field `{field}` twice"), None));
            }
            let value = value(field, &content[range.clone()], options).ok_or_else(|| {
                let help = "--schema with the type binary keeps a field as it is";
                (format!("the field `{field}` is not UTF-8 text"), Some(help))
            })?;
            row.push((field, value));
        }
        Ok(row)
    }

    /// An object of the key and of each field in base64.
    fn as_line(&self, content: &[u8]) -> String {
        let fields =
            self.fields.iter().map(|(name, range)| (name.as_str(), STANDARD.encode(&content[range.clone()])));
        let key = (KEY, String::from_utf8_lossy(&self.key).into_owned());
        std::iter::once(key).chain(fields).collect::<serde_json::Value>().to_string()
    }
}

/// Text, JSON and class numbers are decoded, by the extensions that WebDataset gives them.
fn value<'a>(field: &str, bytes: &'a [u8], options: &InputOptions) -> Option<Value<'a>> {
    let text = || simdutf8::basic::from_utf8(bytes).ok();
    let declared = options.declared(field).map(|column| column.plain().data_type());
    Some(match field.rsplit('.').next().unwrap_or_default() {
        _ if declared == Some(DataType::Binary) => Value::Bytes(bytes),
        "txt" | "text" | "transcript" => Value::Text(text()?),
        "json" | "jsn" => Value::Json(text()?.trim_start_matches('\u{feff}').trim_ascii()),
        "cls" | "cls2" | "class" | "count" | "index" | "inx" | "id" => {
            let digits = text()?.trim_ascii();
            match digits.parse::<i64>() {
                Ok(number) if number.to_string() == digits => {
                    Value::number(DataType::Int64, number.to_le_bytes().to_vec())
                }
                _ => Value::Text(text()?),
            }
        }
        _ => Value::Bytes(bytes),
    })
}
