//! Samples whose fields are files, by WebDataset's rules for names and types.

use std::collections::{HashMap, HashSet};

use arrow_schema::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::base::error::{Error, Result};
use crate::input::blob::{Blob, Purpose};
use crate::input::rows::{Rows, Value};
use crate::input::{Decoded, InputOptions, KeyEnd};

const KEY: &str = "__key__";
const DOTTED: &str = "the names of files have several dots, and their keys end at the first, so files of several samples may have become one; --key-ends last-dot keeps them apart, and --key-ends first-dot says that this is meant";

#[derive(Default)]
pub struct Chunk {
    pub samples: Vec<Sample>,
    pub other_columns: HashSet<String>,
    /// Each counts once.
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct Sample {
    pub key: Vec<u8>,
    pub fields: Vec<(String, Blob)>,
    /// More columns, each with its text.
    pub texts: Vec<(String, String)>,
    pub size: u64,
    /// Set if it is known to be a bad record.
    pub fault: Option<Error>,
}

/// How much of a file's name is its key. A dot follows.
pub fn key_length(name: &[u8], key_ends: Option<KeyEnd>) -> Option<usize> {
    let last = memchr::memrchr(b'/', name).map_or(0, |at| at + 1);
    let dot = last + memchr::memchr(b'.', &name[last..]).filter(|at| *at > 0)?;
    if key_ends == Some(KeyEnd::LastDot) { memchr::memrchr(b'.', name) } else { Some(dot) }
}

/// The key and the field that a file's name stands for.
pub fn split_name(name: &[u8], key_ends: Option<KeyEnd>) -> Option<(&[u8], String)> {
    let (dot, first) = (key_length(name, key_ends)?, name.split(|byte| *byte == b'/').next()?);
    let is_metadata = first == b"__MACOSX" || first.starts_with(b"__") && first.ends_with(b"__");
    (!is_metadata).then(|| (&name[..dot], String::from_utf8_lossy(&name[dot + 1..]).to_lowercase()))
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

    pub fn decode(self, name: &str, options: &InputOptions) -> Result<Decoded> {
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
        self.fault.clone().map_or(Ok(()), Err)?;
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
        for (name, text) in &self.texts {
            if !seen.insert(name) {
                return Err(Error::data(format!("`{name}` is both a field and a part of --path-pattern")));
            }
            row.push((name, Value::Text(text)));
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

pub fn purpose(field: &str, options: &InputOptions) -> Purpose {
    decoding(field, options).map_or(Purpose::Binary, |_| Purpose::Decoded)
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
