//! WebDataset: a tar in which the members `KEY.COLUMN` that follow each other are one sample.

use std::collections::HashMap;
use std::io;

use arrow_array::{Array, RecordBatch};
use bytes::Bytes;
use shardctl_format::{Column, Handle, Schema};

use super::columns::{bytes_or_json, cannot_hold, is_binary, is_text, warn_of_lost_types};
use super::{Chunk, ChunkSize, Format, Target};
use crate::base::error::{Error, Result};
use crate::base::large;
use crate::base::observer::Observer;
use crate::base::text::listed;

const KEY: &str = "__key__";
/// Readers fill these in themselves.
const RESERVED_FIELDS: [&str; 4] = [KEY, "__url__", "__local_path__", "__bad__"];
const RECORD_BYTES: usize = 512;
const LONGEST_KEY: usize = 2048;

pub(super) struct WebDataset {
    schema: Schema,
    /// The position of the column of keys. Without one, samples go by their numbers.
    key: Option<usize>,
    digits: usize,
}

pub(super) struct Members {
    bytes: Bytes,
    /// The values that were left out of `bytes`, each with its place there.
    handles: Vec<(usize, Handle)>,
    first_sample: u64,
    first_key: String,
    last_key: String,
}

impl WebDataset {
    pub fn new(schema: &Schema, samples: u64, observer: &dyn Observer) -> Result<Self> {
        let schema = schema.plain();
        let key = schema.columns.iter().position(|column| column.name == KEY);
        if let Some(keys) = schema.column(KEY).filter(|keys| !is_text(keys) && !keys.data_type().is_integer())
        {
            return Err(cannot_hold(KEY, None, format!("a key is text or an integer, and this is {keys}")));
        }
        let fields = || schema.columns.iter().filter(|column| column.name != KEY);
        check_fields(fields(), observer)?;
        let untyped: Vec<_> = fields()
            .filter(|column| !name_says_type(column))
            .map(|column| format!("`{}`", column.name))
            .collect();
        if !untyped.is_empty() {
            observer.note(&format!(
                "WebDataset readers take a type from the end of a name, so these read back as bytes or as another type: {}",
                listed(untyped)
            ));
        }
        let as_json = fields().filter(|column| !is_text(column) && !is_binary(column));
        warn_of_lost_types(Format::Webdataset, as_json, observer);
        Ok(Self { schema, key, digits: samples.to_string().len().max(9) })
    }

    fn keys(&self, first: u64, batch: &RecordBatch) -> Result<Vec<String>> {
        let numbers = (first..).take(batch.num_rows());
        let Some(position) = self.key else {
            return Ok(numbers.map(|number| format!("{number:0width$}", width = self.digits)).collect());
        };
        let array = batch.column(position);
        let write = bytes_or_json(&self.schema.columns[position], array)?;
        let key = |(row, number)| {
            if array.is_null(row) {
                return Err(bad_key(number, "the key is null"));
            }
            let mut key = Vec::new();
            write(row, &mut key);
            let key = String::from_utf8(key).map_err(Error::data)?;
            match fault_of_key(&key) {
                Some(fault) => Err(bad_key(number, &format!("the key `{key:.200}` {fault}"))),
                None => Ok(key),
            }
        };
        numbers.enumerate().map(key).collect()
    }
}

fn check_fields<'a>(columns: impl Iterator<Item = &'a Column>, observer: &dyn Observer) -> Result<()> {
    let (mut fields, mut changed) = (HashMap::new(), Vec::new());
    for Column { name, .. } in columns {
        let field = name.to_lowercase();
        let fault = if name.is_empty() || name.contains('/') || has_unsafe_character(name) {
            "the name of a field cannot be empty or hold a slash, a backslash or a control character"
                .to_owned()
        } else if RESERVED_FIELDS.contains(&field.as_str()) {
            "WebDataset readers keep this name for themselves".to_owned()
        } else if let Some(other) = fields.insert(field.clone(), name) {
            format!("WebDataset readers ignore case, and would take it for `{other}`")
        } else {
            changed.extend((field != *name).then(|| format!("`{name}`")));
            continue;
        };
        return Err(cannot_hold(name, None, fault));
    }
    if !changed.is_empty() {
        observer.warn(&format!("WebDataset readers give these names in lower case: {}", listed(changed)));
    }
    Ok(())
}

/// Whether readers decode a field of this name to the column's type.
fn name_says_type(column: &Column) -> bool {
    match column.name.to_lowercase().rsplit('.').next().unwrap_or_default() {
        "txt" | "text" | "transcript" => is_text(column),
        "json" | "jsn" => !is_text(column) && !is_binary(column),
        "cls" | "cls2" | "class" | "count" | "index" | "inx" | "id" => column.data_type().is_integer(),
        _ => is_binary(column),
    }
}

fn has_unsafe_character(name: &str) -> bool {
    name.contains(|character: char| character == '\\' || character.is_control())
}

/// Why `key` would not read back as it is, or would unpack outside the folder.
fn fault_of_key(key: &str) -> Option<&'static str> {
    let last = key.rsplit('/').next().unwrap_or_default();
    let first = key.split('/').next().unwrap_or_default();
    if key.is_empty() {
        Some("is empty")
    } else if key.len() > LONGEST_KEY {
        Some("is too long for a path")
    } else if has_unsafe_character(key) {
        Some("holds a backslash or a control character")
    } else if key.split('/').any(|part| part.is_empty() || part == "..") || starts_with_drive(key) {
        Some("is not a plain relative path")
    } else if last.contains('.') {
        Some("has a dot in its last part, where readers would end it")
    } else if first != key && is_metadata(first) {
        Some("starts with a folder that readers pass over")
    } else {
        None
    }
}

/// On Windows, a member such as `C:/x` or `C:x` unpacks outside the folder.
fn starts_with_drive(key: &str) -> bool {
    matches!(key.trim_start_matches("./").as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic())
}

/// Whether readers pass over a member whose path starts with this part.
fn is_metadata(part: &str) -> bool {
    part == "__MACOSX" || (part.starts_with("__") && part.ends_with("__"))
}

fn bad_key(sample: u64, cause: &str) -> Error {
    Error::data(cause)
        .at(format!("sample {sample}, column `{KEY}`"))
        .with_help(format!("with --columns that leave out {KEY}, samples go by their numbers"))
}

fn check_follows(previous: &str, key: &str, sample: u64) -> Result<()> {
    match previous.trim_start_matches("./") == key.trim_start_matches("./") {
        true => {
            Err(bad_key(sample, &format!("the sample before also has the key `{key}`, and they would merge")))
        }
        false => Ok(()),
    }
}

/// The name is written as it is: `tar` would tidy it, and so change the key.
///
/// If `value` is a handle, it gives the place where the bytes belong.
fn append(tar: &mut tar::Builder<Vec<u8>>, name: &str, value: &[u8]) -> io::Result<Option<(usize, Handle)>> {
    let mut header = tar::Header::new_ustar();
    let room = &mut header.as_old_mut().name;
    let kept = name.floor_char_boundary(room.len());
    room[..kept].copy_from_slice(&name.as_bytes()[..kept]);
    if kept < name.len() || !name.is_ascii() {
        tar.append_pax_extensions([("path", name.as_bytes())])?;
    }
    header.set_entry_type(tar::EntryType::Regular);
    header.set_size(large::length(value));
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_cksum();
    let Some(handle) = Handle::of(value) else { return tar.append(&header, value).map(|()| None) };
    let bytes = tar.get_mut();
    bytes.extend_from_slice(header.as_bytes());
    let (place, padding) = (bytes.len(), handle.length.wrapping_neg() % RECORD_BYTES as u64);
    bytes.extend((0..padding).map(|_| 0));
    Ok(Some((place, handle)))
}

impl Target for WebDataset {
    type Encoded = Members;
    /// The last key.
    type State = String;

    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn chunk_size(&self) -> ChunkSize {
        ChunkSize::adding((self.schema.columns.len() - usize::from(self.key.is_some())) * 2 * RECORD_BYTES)
    }

    fn encode(&self, chunk: Chunk) -> Result<Members> {
        let (mut tar, mut handles) = (tar::Builder::new(chunk.buffer()), Vec::new());
        let (mut first_key, mut last_key, mut value) = (None, String::new(), Vec::new());
        for (first, batch) in chunk.numbered() {
            let columns = self.schema.columns.iter().zip(batch.columns());
            let fields = columns
                .filter(|(column, _)| column.name != KEY)
                .map(|(column, array)| {
                    Ok((&column.name, array.logical_nulls(), bytes_or_json(column, array)?))
                })
                .collect::<Result<Vec<_>>>()?;
            for (row, key) in self.keys(first, batch)?.into_iter().enumerate() {
                let (sample, before) = (first + row as u64, tar.get_ref().len());
                check_follows(&last_key, &key, sample)?;
                for (field, nulls, write) in &fields {
                    if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                        continue;
                    }
                    let name = format!("{key}.{field}");
                    if !key.contains('/') && is_metadata(&name) {
                        return Err(bad_key(sample, &format!("readers would pass over the member `{name}`")));
                    }
                    value.clear();
                    write(row, &mut value);
                    handles.extend(append(&mut tar, &name, &value)?);
                }
                if tar.get_ref().len() == before {
                    let column = fields.first().map_or(KEY, |(name, ..)| name);
                    let cause = "the sample has no value to make a member of, so WebDataset cannot hold it";
                    return Err(cannot_hold(column, Some(sample), cause));
                }
                first_key.get_or_insert_with(|| key.clone());
                last_key = key;
            }
        }
        // Taken before the builder can end the archive.
        let bytes = std::mem::take(tar.get_mut()).into();
        Ok(Members {
            bytes,
            handles,
            first_sample: chunk.first,
            first_key: first_key.unwrap_or_default(),
            last_key,
        })
    }

    fn add(&self, last_key: &mut String, members: Members) -> Result<Bytes> {
        check_follows(last_key, &members.first_key, members.first_sample)?;
        *last_key = members.last_key;
        Ok(members.bytes)
    }

    fn take_handles(members: &mut Members) -> Vec<(usize, Handle)> {
        std::mem::take(&mut members.handles)
    }

    fn end_part(&self, _: &mut String) -> Result<Vec<Bytes>> {
        Ok(vec![Bytes::from_static(&[0; 2 * RECORD_BYTES])])
    }
}
