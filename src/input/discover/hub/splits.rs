//! Which files make up a split, as Hugging Face `datasets` decides it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use glob::Pattern;

use super::card::{CARD_FILE, Config};
use crate::base::error::{Error, ErrorKind, Result};
use crate::input::discover::patterns::{MATCHING, WILDCARDS};
use crate::input::path_columns::SPLITS;
use crate::storage::Listed;

/// What `push_to_hub` puts between the name of a split and the extension.
const SHARD_NUMBERS: &str = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*";
/// What sets off a split's name in that of a file or a folder.
const GAP: &str = "[-._ 0-9]";
/// These describe a dataset. Only a pattern that spells one out matches it.
const DESCRIPTIONS: [&str; 6] = [
    CARD_FILE,
    "config.json",
    "dataset_info.json",
    "dataset_infos.json",
    "dataset_dict.json",
    "dummy_data.zip",
];

#[derive(Clone)]
pub(super) struct Split {
    pub name: String,
    pub patterns: Vec<String>,
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// How many folders in `path` are like `__pycache__`.
fn special_folders(path: &str) -> usize {
    path.rsplit('/').skip(1).filter(|folder| folder.starts_with("__")).count()
}

/// Those of the sorted `files` that `pattern` matches.
pub(super) fn matching<'a>(pattern: &str, files: &'a [Listed]) -> Result<Vec<&'a Listed>> {
    let glob = Pattern::new(pattern).map_err(|error| Error::wrap(ErrorKind::Data, error).at(pattern))?;
    // A README may name each of thousands of files.
    let start = &pattern[..pattern.find(WILDCARDS).unwrap_or(pattern.len())];
    let candidates = files[files.partition_point(|file| file.name.as_str() < start)..].iter();
    let matches = |file: &&Listed| {
        let name = last_part(&file.name);
        glob.matches_with(&file.name, MATCHING)
            && (!DESCRIPTIONS.contains(&name) || name == last_part(pattern))
            && special_folders(&file.name) == special_folders(pattern)
    };
    Ok(candidates.take_while(|file| file.name.starts_with(start)).filter(matches).collect())
}

/// The deepest folder that holds all that `patterns` can match.
pub(super) fn common_folder<'a>(patterns: impl IntoIterator<Item = &'a str>) -> String {
    let folders = patterns.into_iter().map(|pattern| {
        let plain = pattern.split(|sign| sign == '{' || WILDCARDS.contains(&sign)).next().unwrap_or_default();
        Vec::from_iter(plain.rsplit_once('/').unwrap_or_default().0.split('/'))
    });
    let common = |one: Vec<&'a str>, other: Vec<&'a str>| {
        one.into_iter().zip(other).take_while(|(a, b)| a == b).map(|(part, _)| part).collect()
    };
    folders.reduce(common).unwrap_or_default().join("/")
}

impl Split {
    /// Its files, each once, in the order of the patterns.
    pub fn files<'a>(&self, files: &'a [Listed]) -> Result<Vec<&'a Listed>> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        for pattern in &self.patterns {
            found.extend(matching(pattern, files)?.into_iter().filter(|file| seen.insert(&file.name)));
        }
        Ok(found)
    }
}

/// The splits that the names of `files` show. Without any such names, all files are the split `train`.
pub(super) fn named_by(files: &[Listed]) -> Result<Vec<Split>> {
    let shards = matching(&format!("data/*{SHARD_NUMBERS}"), files)?;
    let names = shards
        .iter()
        .filter_map(|file| Some(last_part(&file.name).rsplit_once("-of-")?.0.rsplit_once('-')?.0));
    let sharded = BTreeSet::from_iter(names).into_iter().map(|name| Split {
        name: name.into(),
        patterns: vec![format!("data/{}{SHARD_NUMBERS}", Pattern::escape(name))],
    });
    let by_words = |forms: &[&str]| {
        let split = |words: &&[&str]| {
            let patterns = words.iter().flat_map(|word| forms.iter().map(|form| form.replace("WORD", word)));
            Split { name: words[0].into(), patterns: patterns.map(|form| form.replace('_', GAP)).collect() }
        };
        Vec::from_iter(SPLITS.iter().map(split))
    };
    let in_folders = by_words(&["**/WORD/**", "**/WORD_*/**", "**/*_WORD/**", "**/*_WORD_*/**"]);
    for splits in [sharded.collect(), in_folders, by_words(&["**/WORD_*", "**/*_WORD_*"])] {
        let mut found = Vec::new();
        for split in splits {
            if !split.files(files)?.is_empty() {
                found.push(split);
            }
        }
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Ok(vec![Split { name: "train".into(), patterns: vec!["**".into()] }])
}

/// Whether `files` are laid out as the Hub's Parquet copy is. A commit has no name that would tell.
pub(super) fn is_converted(files: &[Listed]) -> bool {
    let is_part = |file: &Listed| match Vec::from_iter(file.name.split('/'))[..] {
        [_, _, name] => name.strip_suffix(".parquet").is_some_and(|number| number.parse::<u32>().is_ok()),
        _ => false,
    };
    files.iter().all(|file| is_part(file) || file.name.starts_with('.'))
}

/// The configs of the Hub's Parquet copy, whose files are `CONFIG/SPLIT/0000.parquet`.
pub(super) fn converted_configs(files: &[Listed]) -> Vec<Config> {
    let mut folders = BTreeMap::<&str, BTreeSet<&str>>::new();
    for file in files.iter().filter(|file| file.name.ends_with(".parquet")) {
        if let [config, split, _] = Vec::from_iter(file.name.split('/'))[..] {
            folders.entry(config).or_default().insert(split);
        }
    }
    let split = |name: &str| Split {
        name: name.into(),
        patterns: vec![format!("{}/*.parquet", Pattern::escape(name))],
    };
    let config = |(name, splits): (&str, BTreeSet<&str>)| Config {
        name: name.into(),
        is_default: name == "default",
        splits: splits.into_iter().map(split).collect(),
        ..Config::of_folder(name)
    };
    folders.into_iter().map(config).collect()
}
