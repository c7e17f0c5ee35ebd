//! Columns whose values are parts of a file's path, such as its label.

use std::str::FromStr;

use regex::Regex;

/// The names of each split, as Hugging Face `datasets` knows them. The first is the usual one.
pub(super) const SPLITS: [&[&str]; 3] = [
    &["train", "training"],
    &["validation", "valid", "dev", "val"],
    &["test", "testing", "eval", "evaluation"],
];
/// The columns that files have anyway.
const RESERVED: [&str; 3] = ["path", "data", "__key__"];

/// What `--path-pattern` is given, such as `{split}/{label}/*`.
#[derive(Clone)]
pub(crate) struct PathPattern {
    pub text: String,
    /// It has a group for each of `names`.
    regex: Regex,
    names: Vec<String>,
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut regex, mut names) = (String::from("(?s)^"), Vec::<String>::new());
        let mut rest = text.trim_start_matches("./");
        while let Some(first) = rest.chars().next() {
            let (piece, length) = match first {
                '{' => {
                    let name = rest[1..].split_once('}').ok_or("a `{` is not closed")?.0;
                    if name.is_empty() || name.contains(['{', '/', ',', '*']) {
                        return Err("expected the name of a column between `{` and `}`".into());
                    } else if RESERVED.contains(&name) || names.iter().any(|earlier| earlier == name) {
                        return Err(format!("there is already a column `{name}`"));
                    }
                    names.push(name.into());
                    ("([^/]+)".into(), name.len() + 2)
                }
                '*' if rest.starts_with("**/") => ("(?:.*/)?".into(), 3),
                '*' if rest.starts_with("**") => (".*".into(), 2),
                '*' => ("[^/]*".into(), 1),
                '?' => ("[^/]".into(), 1),
                _ => (regex::escape(&first.to_string()), first.len_utf8()),
            };
            regex.push_str(&piece);
            rest = &rest[length..];
        }
        let regex = Regex::new(&(regex + "$")).map_err(|error| error.to_string())?;
        Ok(Self { text: text.into(), regex, names })
    }
}

impl PathPattern {
    pub(super) fn matches(&self, path: &str) -> bool {
        self.regex.is_match(path)
    }
}

#[derive(Clone)]
pub(super) enum PathColumns {
    /// `label` is the first folder.
    FirstFolder,
    /// `split` is that of the first folder that names one, and `label` is the last folder.
    ImageFolder {
        split: bool,
        label: bool,
    },
    Pattern(PathPattern),
}

impl PathColumns {
    pub const NONE: Self = Self::ImageFolder { split: false, label: false };

    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::FirstFolder => vec!["label"],
            Self::ImageFolder { split, label } => {
                split.then_some("split").into_iter().chain(label.then_some("label")).collect()
            }
            Self::Pattern(pattern) => pattern.names.iter().map(String::as_str).collect(),
        }
    }

    /// The columns that have a value for `path`.
    pub fn of<'a>(&'a self, path: &'a str) -> Vec<(&'a str, &'a str)> {
        match self {
            Self::FirstFolder => Vec::from_iter(path.split_once('/').map(|(first, _)| ("label", first))),
            Self::ImageFolder { split, label } => {
                let split = split.then(|| split_of(path)).flatten().map(|split| ("split", split));
                let label = path.rsplit('/').nth(1).filter(|_| *label).map(|last| ("label", last));
                split.into_iter().chain(label).collect()
            }
            Self::Pattern(PathPattern { regex, names, .. }) => {
                let groups = regex.captures(path);
                let values = groups.iter().flat_map(|groups| groups.iter().skip(1).flatten());
                names.iter().map(String::as_str).zip(values.map(|value| value.as_str())).collect()
            }
        }
    }
}

/// The split that a folder's name holds as a word, as in `train` or `val2017`.
pub(super) fn split_named(folder: &str) -> Option<&'static str> {
    let mut words = folder.split(|letter: char| "-._ ".contains(letter) || letter.is_ascii_digit());
    words.find_map(|word| SPLITS.iter().find(|names| names.contains(&word)).map(|names| names[0]))
}

/// The split of the first folder in `path` that names one.
pub(super) fn split_of(path: &str) -> Option<&'static str> {
    path.rsplit_once('/')?.0.split('/').find_map(split_named)
}
