//! What values mean beyond their type, as far as a schema's metadata says.
//!
//! Label 0 may be a cat in one file and a dog in the next. Their types join, and their samples must not.

use std::collections::BTreeMap;

use serde_json::Value;
use shardctl_format::{Column, Kind, Schema, TOKENIZER_KEY};

use crate::base::error::{Error, Result};
use crate::base::text::listed;

/// Extension types whose parameters change what a stored value stands for.
const WITH_PARAMETERS: [&str; 3] = ["pandas.period", "pandas.interval", "arrow.fixed_shape_tensor"];

/// The key, in the metadata of a column of token ids, of the id that was put after each text.
pub(crate) const EOS_KEY: &str = "shardctl:eos";
/// The key, in the metadata of a column of token ids, of the hash of the chat template's text.
pub(crate) const CHAT_TEMPLATE_KEY: &str = "shardctl:chat_template";

/// The names of the classes, by the path of the column that holds their numbers.
pub(crate) type ClassNames = BTreeMap<String, Vec<String>>;

/// The class names that Hugging Face `datasets` has noted for the columns of `schema`.
pub(crate) fn class_names(schema: &Schema) -> ClassNames {
    let noted: Option<Value> =
        schema.metadata.get("huggingface").and_then(|json| serde_json::from_str(json).ok());
    let (noted, mut found) = (noted.unwrap_or_default(), ClassNames::new());
    for column in &schema.columns {
        find_class_names(&noted["info"]["features"][&column.name], &column.name, &mut found);
    }
    found
}

/// The column `label`, if it has the names of classes and not their numbers.
pub(crate) fn text_labels(schema: &Schema) -> Option<&Column> {
    schema.column("label").filter(|column| !column.is_json() && column.plain().data_type().is_string())
}

fn find_class_names(feature: &Value, path: &str, found: &mut ClassNames) {
    match (feature, feature["_type"].as_str()) {
        (_, Some("ClassLabel")) => {
            found.extend(
                serde_json::from_value(feature["names"].clone()).map(|names| (path.to_owned(), names)),
            );
        }
        // The two ways to write a list.
        (_, Some(_)) => find_class_names(&feature["feature"], path, found),
        (Value::Array(items), _) => items.iter().for_each(|item| find_class_names(item, path, found)),
        (Value::Object(fields), _) => {
            fields.iter().for_each(|(name, field)| find_class_names(field, &format!("{path}.{name}"), found));
        }
        _ => {}
    }
}

/// Each column's extension type with its parameters, where those matter.
fn extension_types(schema: &Schema) -> impl Iterator<Item = (&String, String)> {
    schema.columns.iter().filter_map(|column| {
        let name = column
            .metadata
            .get("ARROW:extension:name")
            .filter(|name| WITH_PARAMETERS.contains(&name.as_str()))?;
        let parameters: Value =
            serde_json::from_str(column.metadata.get("ARROW:extension:metadata")?).ok()?;
        Some((&column.name, format!("{name} {parameters}")))
    })
}

/// How the samples in a column of token ids were made. `Column::join` compares the tokenizers.
fn token_recipe(column: &Column) -> Option<String> {
    column.metadata.get(TOKENIZER_KEY)?;
    let source = match column.metadata.get(CHAT_TEMPLATE_KEY) {
        Some(hash) => format!("chats in template {hash:.12}"),
        None => "texts".to_owned(),
    };
    Some(match column.kind {
        Kind::FixedSizeList(length) => format!("{source} packed to {length} tokens"),
        _ => format!("unpacked {source}"),
    })
}

/// The paths whose values mean something else in `new` than in `old`.
pub(crate) fn changed(old: &Schema, new: &Schema) -> Vec<String> {
    let all = |schema| {
        let types = extension_types(schema).map(|(name, kind)| (name.clone(), vec![kind]));
        ClassNames::from_iter(types.chain(class_names(schema)))
    };
    let (before, after) = (all(old), all(new));
    let differs =
        |(path, meaning): &(String, Vec<String>)| before.get(path).is_some_and(|other| other != meaning);
    after.into_iter().filter(differs).map(|(path, _)| path).collect()
}

/// The meanings in all schemas so far. A joined schema forgets metadata that differs, so it cannot serve.
#[derive(Default)]
pub(crate) struct Meanings {
    class_names: ClassNames,
    extension_types: BTreeMap<String, String>,
    token_recipes: BTreeMap<String, String>,
}

impl Meanings {
    /// Fails if a value under `schema` stands for something else than before. More classes at the end are fine.
    pub fn add(&mut self, schema: &Schema) -> Result<()> {
        for (path, names) in class_names(schema) {
            let known = self.class_names.entry(path.clone()).or_default();
            if known.iter().zip(&names).any(|(earlier, later)| earlier != later) {
                let (later, earlier) = (listed(&names), listed(known.iter()));
                return Err(conflict(&path, &format!("has the classes {later} here, but {earlier} before")));
            } else if names.len() > known.len() {
                *known = names;
            }
        }
        for (name, later) in extension_types(schema) {
            let earlier = self.extension_types.entry(name.clone()).or_insert_with(|| later.clone());
            if *earlier != later {
                return Err(conflict(name, &format!("is {later} here, but {earlier} before")));
            }
        }
        for column in &schema.columns {
            let (name, Some(later)) = (&column.name, token_recipe(column)) else { continue };
            let earlier = self.token_recipes.entry(name.clone()).or_insert_with(|| later.clone());
            if *earlier != later {
                return Err(Error::data(format!("column `{name}` has {later} here, but {earlier} before"))
                    .with_help(
                        "tokenize both with the same --pack and --chat-template, or keep them apart",
                    ));
            }
        }
        Ok(())
    }
}

fn conflict(path: &str, how: &str) -> Error {
    Error::data(format!("column `{path}` {how}, so one value would mean two things"))
        .with_help("write the inputs again so that they agree, or leave the column out with --columns")
}
