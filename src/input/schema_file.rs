//! The file that `--schema` and `--expect-schema` name.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::Value;
use shardctl_format::{Column, Schema};

use crate::base::error::{At, Error, Result};
use crate::dataset::meanings::{ClassNames, text_labels};

/// A data file may be named by mistake.
const MOST_BYTES: u64 = 64 << 20;
const FORMS: &str = r#"write {"id": "int64", "text": "string"}, or save what `shardctl info --json` prints"#;

/// Reads an object of names and types, or the `columns` that `info --json` prints, or all of that.
///
/// In the last form it also has the `class_names`.
pub(crate) fn read(path: &Path) -> Result<(Schema, ClassNames)> {
    let invalid = |cause: String| Error::usage(cause).at(path.display()).with_help(FORMS);
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            return Err(invalid("there is no such file".into()));
        }
        Ok(length) if length as u64 > MOST_BYTES => {
            return Err(invalid("this is too large for a schema".into()));
        }
        read => read.at(path.display())?,
    };
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let value: Value = serde_json::from_slice(json)
        .map_err(|error| invalid(format!("this is not JSON: {error}")).with_source(error))?;
    let pairs: Vec<(Option<&str>, &Value)> = match (value.get("columns").unwrap_or(&value), &value) {
        (Value::Array(columns), _) => {
            columns.iter().map(|column| (column["name"].as_str(), &column["type"])).collect()
        }
        (_, Value::Object(types)) => types.iter().map(|(name, text)| (Some(name.as_str()), text)).collect(),
        _ => return Err(invalid("this is not a schema".into())),
    };
    let column = |(name, text): (Option<&str>, &Value)| match (name, text.as_str()) {
        (Some(name), Some(text)) => Column::parse(name, text)
            .map_err(|error| invalid(format!("column `{name}`: {error}")).with_source(error)),
        _ => Err(invalid("each column needs a name and a type, both as text".into())),
    };
    let schema = Schema::new(pairs.into_iter().map(column).collect::<Result<_>>()?)
        .map_err(|error| invalid(error.to_string()).with_source(error))?;
    let mut classes: ClassNames = serde_json::from_value(value["class_names"].clone()).unwrap_or_default();
    // Labels that are text mean what they say, so their set is no part of the schema.
    classes.retain(|name, _| text_labels(&schema).is_none_or(|labels| labels.name != *name));
    Ok((schema, classes))
}
