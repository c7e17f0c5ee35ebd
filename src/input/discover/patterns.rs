//! Brace ranges and globs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use glob::Pattern;
use walkdir::WalkDir;

use super::listing::{is_hidden, walk_error};
use crate::base::error::{Error, ErrorKind, Result};
use crate::dataset::location;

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

/// The files and folders that the glob `pattern` matches, sorted. Hidden ones and pipes never match.
///
/// The glob crate's own walk goes round a loop of links, and panics at a name that is not UTF-8.
pub(super) fn expand_glob(pattern: &str) -> Result<Vec<PathBuf>> {
    let parse =
        |text: &str| Pattern::new(text).map_err(|error| Error::wrap(ErrorKind::Usage, error).at(pattern));
    let mut steps: Vec<&str> = pattern.split('/').filter(|step| !step.is_empty()).collect();
    steps.dedup_by(|step, before| *step == "**" && step == before);
    let steps = steps.into_iter().map(parse).collect::<Result<Vec<_>>>()?;
    let mut paths = Vec::new();
    add_matches(if pattern.starts_with('/') { "/" } else { "" }.into(), &steps, &mut paths)?;
    // A link that leads nowhere stays, so that it is reported.
    paths.retain(|path| path.is_dir() || !pattern.ends_with('/') && (path.is_file() || !path.exists()));
    if paths.is_empty() { Err(no_match(pattern)) } else { Ok(paths) }
}

/// Adds what `steps` lead to from `start`.
fn add_matches(start: PathBuf, steps: &[Pattern], paths: &mut Vec<PathBuf>) -> Result<()> {
    let (name, rest, depth) = match steps {
        [] => {
            paths.extend(start.symlink_metadata().is_ok().then_some(start));
            return Ok(());
        }
        [any, rest @ ..] if any.as_str() == "**" => {
            (rest.first(), rest.get(1..).unwrap_or_default(), usize::MAX)
        }
        [name, rest @ ..] if name.as_str().contains(WILDCARDS) => (Some(name), rest, 1),
        [name, rest @ ..] => return add_matches(start.join(name.as_str()), rest, paths),
    };
    let folder = Path::new(".").join(&start);
    if !folder.is_dir() {
        return Ok(());
    }
    let walk = WalkDir::new(&folder).min_depth(1).max_depth(depth).follow_links(true).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry.path())) {
        let path = match entry {
            Ok(entry) => entry.into_path(),
            Err(error) if error.loop_ancestor().is_some() => continue,
            Err(error) => match error.path().filter(|path| path.is_symlink() && !path.exists()) {
                Some(dead_link) => dead_link.into(),
                None => return Err(walk_error(error, &folder)),
            },
        };
        let own_name = path.file_name().unwrap_or_default().to_string_lossy();
        if !is_hidden(&path)
            && name.map_or_else(|| path.is_dir(), |name| name.matches_with(&own_name, MATCHING))
        {
            add_matches(start.join(path.strip_prefix(&folder).unwrap_or(&path)), rest, paths)?;
        }
    }
    Ok(())
}

/// Whether the input `name` can be read only once.
pub(crate) fn is_pipe(name: &OsStr) -> bool {
    name == "-" || Path::new(name).metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Every path on this machine that the input `name` may stand for.
pub(crate) fn local_paths(name: &OsStr) -> Vec<PathBuf> {
    let names = name.to_str().and_then(|name| expand_braces(name).ok()).unwrap_or_default();
    let matches = names.iter().flat_map(|name| expand_glob(name).unwrap_or_default());
    let roots = names.iter().filter_map(|name| location::split(name.as_ref())).map(|(root, _)| root.into());
    matches.chain(roots).chain(names.iter().map(PathBuf::from)).chain([name.into()]).collect()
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
