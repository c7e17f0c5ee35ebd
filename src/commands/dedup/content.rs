//! What `--near` sees of a sample: its normalised text and its binary values.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use jiter::{Jiter, JiterResult, Peek};
use shardctl_format::{Hash, JsonWriter, SampleHash};

use super::normalise::normalise;
use crate::base::error::{Error, Result};
use crate::expr::select::{Values, hash};

/// One column, and how to read it.
struct ComparedColumn {
    values: Values,
    /// The hash of each value, unless the column is plain text.
    hashes: Vec<SampleHash>,
    leaves: Vec<Leaf>,
}

enum Leaf {
    Text(arrow_array::StringArray),
    Binary(arrow_array::BinaryArray),
    /// Anything else counts as the strings and numbers in its JSON.
    Json(JsonWriter),
}

/// The content of one sample.
#[derive(Default)]
pub(super) struct Content<'a> {
    /// Its texts, one after the other.
    pub text: Vec<u8>,
    pub binaries: Vec<&'a [u8]>,
    /// For each column that is not null: its name, and where its text lies, or its hash if it is not text.
    columns: Vec<(&'a str, Result<std::ops::Range<usize>, Hash>)>,
    json: Vec<u8>,
}

impl Content<'_> {
    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.binaries.iter().all(|bytes| bytes.is_empty())
    }

    /// The same for samples that are equal once their text columns are normalised.
    pub fn identity(&self) -> Hash {
        let mut hasher = blake3::Hasher::new();
        for (name, value) in &self.columns {
            let bytes = value.as_ref().map_or_else(|hash| &hash.0[..], |range| &self.text[range.clone()]);
            let header =
                [name.len(), usize::from(value.is_ok()), bytes.len()].map(|n| (n as u64).to_le_bytes());
            hasher.update(header.as_flattened()).update(name.as_bytes()).update(bytes);
        }
        hasher.finalize().into()
    }
}

/// Gives the content of each row of a batch.
pub(super) struct ContentReader(Vec<ComparedColumn>);

impl ContentReader {
    pub fn new(selected: &[Values]) -> Result<Self> {
        let source = |values: &Values| {
            let mut leaves = Vec::new();
            add_leaves(values, &mut leaves)?;
            let is_text = values.array.data_type() == &DataType::Utf8 && !values.column.is_json();
            let hashes =
                if is_text { Vec::new() } else { hash(std::slice::from_ref(values), values.array.len())? };
            Ok(ComparedColumn { values: values.clone(), hashes, leaves })
        };
        selected.iter().map(source).collect::<Result<_>>().map(Self)
    }

    /// Puts the content of `row` in place of `content`, whose buffers it uses again.
    pub fn read<'a>(&'a self, row: usize, content: &mut Content<'a>) -> Result<()> {
        content.text.clear();
        content.binaries.clear();
        content.columns.clear();
        for ComparedColumn { values, hashes, leaves } in &self.0 {
            let hash = hashes.get(row);
            if values.array.is_null(row) || hash.is_some_and(|hash| hash.columns == 0) {
                continue;
            }
            let start = content.text.len();
            for leaf in leaves {
                match leaf {
                    Leaf::Text(texts) => normalise(texts.value(row), &mut content.text),
                    Leaf::Binary(binaries) => content.binaries.push(binaries.value(row)),
                    Leaf::Json(writer) => {
                        content.json.clear();
                        writer.write(row, &mut content.json);
                        let mut jiter = Jiter::new(&content.json).with_allow_inf_nan();
                        add_json(&mut jiter, &mut content.text).map_err(Error::data)?;
                    }
                }
            }
            // A string is text whether or not its column also holds other types.
            let is_string = values.column.is_json() && content.json.trim_ascii().starts_with(b"\"");
            let value =
                hash.filter(|_| !is_string).map_or(Ok(start..content.text.len()), |hash| Err(hash.hash));
            content.columns.push((&values.column.name, value));
        }
        Ok(())
    }
}

fn add_leaves(values: &Values, leaves: &mut Vec<Leaf>) -> Result<()> {
    if let Some(mut fields) = values.fields() {
        fields.sort_by(|a, b| a.column.name.cmp(&b.column.name));
        return fields.iter().try_for_each(|field| add_leaves(field, leaves));
    }
    leaves.push(match values.array.data_type() {
        DataType::Utf8 if !values.column.is_json() => Leaf::Text(values.array.as_string().clone()),
        DataType::Binary => Leaf::Binary(values.array.as_binary().clone()),
        _ => Leaf::Json(JsonWriter::values(&values.column, &values.array)?),
    });
    Ok(())
}

/// Adds the next value. Members go in the order of their keys, as the fields of a struct do.
fn add_json(jiter: &mut Jiter, text: &mut Vec<u8>) -> JiterResult<()> {
    match jiter.peek()? {
        Peek::Null => jiter.known_null()?,
        Peek::String => normalise(jiter.known_str()?, text),
        Peek::Array => {
            let mut more = jiter.known_array()?.is_some();
            while more {
                add_json(jiter, text)?;
                more = jiter.array_step()?.is_some();
            }
        }
        Peek::Object => {
            let (mut members, mut next) = (Vec::new(), jiter.known_object()?.map(str::to_owned));
            while let Some(key) = next {
                let mut value = Vec::new();
                add_json(jiter, &mut value)?;
                members.push((key, value));
                next = jiter.next_key()?.map(str::to_owned);
            }
            members.sort();
            members.iter().for_each(|(_, value)| text.extend_from_slice(value));
        }
        peek => {
            let start = jiter.current_index();
            jiter.known_skip(peek)?;
            // An integer may have become a float because of the values beside it.
            let literal = jiter.slice_to_current(start);
            text.extend_from_slice(literal.strip_suffix(b".0").unwrap_or(literal));
            text.push(b' ');
        }
    }
    Ok(())
}
