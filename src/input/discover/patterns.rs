//! Brace ranges and globs.

use std::ffi::OsStr;
use std::path::PathBuf;

use crate::base::error::{Error, ErrorKind, Result};
use crate::dataset::versions;

const MOST_NAMES: usize = 1_000_000;
pub(super) const WILDCARDS: [char; 3] = ['*', '?', '['];
pub(super) const MATCHING: glob::MatchOptions = glob::MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// The names that `{000..127}` and `{a,b}` in `pattern` stand for, in order.
pub(super) fn expand_braces(pattern: &str) -> Result<Vec<String>> {
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, inner, after)) = next_braces(rest) {
        let choices: Vec<String> = choices(inner).take(MOST_NAMES + 1).collect();
        if names.len() * choices.len() > MOST_NAMES {
            return Err(Error::usage("the pattern stands for more than a million names").at(pattern));
        }
        names = names
            .iter()
            .flat_map(|name| choices.iter().map(move |choice| format!("{name}{before}{choice}")))
            .collect();
        rest = after;
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

fn next_braces(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once('{')?;
    rest.split_once('}').map(|(inner, after)| (before, inner, after))
}

fn choices(inner: &str) -> Box<dyn Iterator<Item = String> + '_> {
    if let Some((from, to)) = inner.split_once("..")
        && let (Ok(first), Ok(last)) = (from.parse::<u64>(), to.parse::<u64>())
    {
        let padded = [from, to].iter().any(|end| end.len() > 1 && end.starts_with('0'));
        let width = if padded { from.len().max(to.len()) } else { 0 };
        let number = move |step| if first <= last { first + step } else { first - step };
        Box::new((0..=first.abs_diff(last)).map(move |step| format!("{:0width$}", number(step))))
    } else if inner.contains(',') {
        Box::new(inner.split(',').map(str::to_owned))
    } else {
        Box::new(std::iter::once(format!("{{{inner}}}")))
    }
}

/// The paths that the glob `pattern` matches, sorted.
pub(super) fn expand_glob(pattern: &str) -> Result<Vec<PathBuf>> {
    let matches = glob::glob_with(pattern, MATCHING)
        .map_err(|error| Error::wrap(ErrorKind::Usage, error).at(pattern))?;
    let paths = matches
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| Error::wrap(ErrorKind::Environment, error).at(pattern))?;
    if paths.is_empty() { Err(no_match(pattern)) } else { Ok(paths) }
}

/// Every path on this machine that the input `name` may stand for.
pub(crate) fn local_paths(name: &OsStr) -> Vec<PathBuf> {
    let names = name.to_str().and_then(|name| expand_braces(name).ok()).unwrap_or_default();
    let matches = names.iter().flat_map(|name| expand_glob(name).unwrap_or_default());
    let roots = names.iter().map(|name| versions::split(name.as_ref()).0.into());
    matches.chain(roots).chain([name.into()]).collect()
}

pub(super) fn no_match(pattern: &str) -> Error {
    Error::usage("the pattern matches nothing").at(pattern)
}

pub(super) fn no_such_file(name: impl std::fmt::Display) -> Error {
    Error::usage("there is no such file or folder").at(name)
}

#[cfg(test)]
mod tests {
    use super::expand_braces;

    #[test]
    fn braces_expand_as_in_a_shell() {
        assert_eq!(
            expand_braces("{a,b}-{09..10}.tar").unwrap(),
            ["a-09.tar", "a-10.tar", "b-09.tar", "b-10.tar"]
        );
        assert_eq!(expand_braces("{10..9}{x}").unwrap(), ["10{x}", "9{x}"]);
        assert!(expand_braces("{0..18446744073709551615}").is_err());
    }
}
