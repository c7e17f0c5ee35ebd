//! The configs that the YAML header of a repository's README names.

use serde::Deserialize;
use yaml_serde::{Mapping, Value};

use super::splits::Split;
use crate::base::error::{Error, Result};

pub(super) const CARD_FILE: &str = "README.md";
/// The name of a config that has no other, and of the one that is read if none is chosen.
const DEFAULT: &str = "default";
/// The keys of a config that are heeded here, or that have no bearing on its samples.
const KNOWN_KEYS: [&str; 6] = ["config_name", "data_dir", "data_files", "default", "description", "version"];

/// One of the datasets in a repository.
#[derive(Default)]
pub(super) struct Config {
    pub name: String,
    pub is_default: bool,
    /// The folder that its patterns start from.
    pub folder: String,
    /// Empty if the names of the files have to tell.
    pub splits: Vec<Split>,
    /// The options that it gives the readers of `datasets`, such as `sep`.
    pub other_keys: Vec<String>,
}

#[derive(Deserialize)]
struct Card {
    configs: Option<Vec<Mapping>>,
}

impl Config {
    /// The config of a folder that nothing describes.
    pub fn of_folder(folder: &str) -> Self {
        Self { name: DEFAULT.into(), is_default: true, folder: folder.into(), ..Self::default() }
    }
}

/// A name such as 2019 is a number to YAML.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// One path, or a list of them.
fn paths(value: &Value) -> Option<Vec<String>> {
    let items = value.as_sequence().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().map(|item| text(item).map(|path| plain(&path))).collect()
}

fn plain(path: &str) -> String {
    Vec::from_iter(path.split('/').filter(|part| !matches!(*part, "" | "."))).join("/")
}

fn splits(files: &Value) -> Option<Vec<Split>> {
    if let Some(patterns) = paths(files) {
        return Some(vec![Split { name: "train".into(), patterns }]);
    }
    let split =
        |item: &Value| Some(Split { name: text(item.get("split")?)?, patterns: paths(item.get("path")?)? });
    files.as_sequence()?.iter().map(split).collect()
}

fn config(keys: &Mapping) -> Result<Config> {
    let get = |key: &str| keys.get(key).filter(|value| !value.is_null());
    let name = get("config_name").and_then(text).unwrap_or_else(|| DEFAULT.into());
    let unreadable =
        || format!("`data_files` of the config `{name}` is neither paths nor a list of `split` and `path`");
    Ok(Config {
        splits: get("data_files")
            .map_or(Some(Vec::new()), splits)
            .ok_or_else(|| Error::data(unreadable()))?,
        is_default: name == DEFAULT || get("default").and_then(Value::as_bool) == Some(true),
        folder: get("data_dir").and_then(text).map(|folder| plain(&folder)).unwrap_or_default(),
        other_keys: keys.keys().filter_map(text).filter(|key| !KNOWN_KEYS.contains(&key.as_str())).collect(),
        name,
    })
}

/// The configs in `readme`, which may have none.
pub(super) fn configs(readme: &str) -> Result<Vec<Config>> {
    let lines = Vec::from_iter(readme.trim_start_matches('\u{feff}').trim_start().lines());
    let mut marks = (0..lines.len()).filter(|at| lines[*at].trim_end() == "---");
    let (Some(0), Some(end)) = (marks.next(), marks.next()) else { return Ok(Vec::new()) };
    // With its first mark, so that an error has the file's own line numbers.
    let card: Option<Card> = yaml_serde::from_str(&lines[..end].join("\n"))
        .map_err(|error| Error::data(format!("its YAML header cannot be read: {error}")))?;
    card.and_then(|card| card.configs).iter().flatten().map(config).collect()
}
