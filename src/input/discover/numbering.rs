//! What the numbers in the names of parts give away: that one is missing, or that they are out of order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Listing;
use crate::base::text::listed;

/// A file's name around one of its numbers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Series<'a> {
    folder: &'a Path,
    before: &'a str,
    after: &'a str,
}

/// Each run of digits in the name of `path`, with the series that it would be a number of.
fn numbers(path: &Path) -> impl Iterator<Item = (Series<'_>, &str)> {
    let (folder, name) =
        (path.parent().unwrap_or(path), path.file_name().and_then(|name| name.to_str()).unwrap_or_default());
    let is_digit = |letter: char| letter.is_ascii_digit();
    let starts = name.match_indices(is_digit).filter(move |(at, _)| !name[..*at].ends_with(is_digit));
    starts.map(move |(at, _)| {
        let after = name[at..].trim_start_matches(is_digit);
        (Series { folder, before: &name[..at], after }, &name[at..name.len() - after.len()])
    })
}

/// The `-of-00016` that `after` starts with, and its number.
fn stated_count(after: &str) -> Option<(&str, u64)> {
    let rest = after.strip_prefix("-of-")?.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let stated = &after[..after.len() - rest.len()];
    Some((stated, stated["-of-".len()..].parse().ok()?))
}

/// Whether its number is that of a day or a month, or part of a word such as `5shot`.
fn is_no_part(series: &Series) -> bool {
    let is_year = |digits: &str| digits.len() == 4 && (digits.starts_with("19") || digits.starts_with("20"));
    let mut numbers_before =
        series.before.rsplit(char::is_alphabetic).next().unwrap_or_default().split(['-', '_']);
    series.after.starts_with(char::is_alphabetic) || numbers_before.any(is_year)
}

/// A warning for each series of parts that lacks some. `is_whole` says that the listing is of a whole folder.
pub(super) fn missing_parts(listing: &Listing, is_whole: bool) -> Vec<String> {
    let mut all = BTreeMap::<Series, (BTreeSet<u64>, usize, &str)>::new();
    for (series, digits) in listing.files.iter().flat_map(|file| numbers(&file.path)) {
        // The Hugging Face Hub puts a hash after the count.
        let (ending, after) =
            (series.after, stated_count(series.after).map_or(series.after, |(stated, _)| stated));
        let (present, width, _) =
            all.entry(Series { after, ..series }).or_insert((BTreeSet::new(), digits.len(), ending));
        present.extend(digits.parse::<u64>());
        *width = digits.len().min(*width);
    }
    let warning = |(series, (present, width, ending)): (Series, (BTreeSet<u64>, usize, &str))| {
        let (&first, &last) = (present.first()?, present.last()?);
        let name = |number: u64, after: &str| {
            series.folder.join(format!("{}{number:0width$}{after}", series.before))
        };
        let expected = match stated_count(series.after) {
            // Some count from 0 and some from 1.
            Some((_, count)) => {
                if last == count && first > 0 {
                    1..count.saturating_add(1)
                } else {
                    0..count
                }
            }
            None if is_no_part(&series) => return None,
            // Otherwise only a series with few gaps is one of parts, and not of years or ids.
            None if first <= 1 && last - first < 2 * present.len() as u64 => first..last,
            None => return None,
        };
        let is_missing = |number: &u64| {
            let elsewhere =
                || listing.exists(&name(*number, ending)).unwrap_or(!(first..last).contains(number));
            !present.contains(number) && (is_whole || !elsewhere())
        };
        let missing: Vec<u64> = expected.take(1 << 20).filter(is_missing).collect();
        let names = listed(missing.iter().map(|number| name(*number, series.after).display().to_string()));
        (!missing.is_empty())
            .then(|| format!("the download may be incomplete, since these parts are missing: {names}"))
    };
    all.into_iter().filter_map(warning).collect()
}

/// A warning if sorting by name has put a part before one with a lower number.
pub(super) fn out_of_order(listing: &Listing) -> Option<String> {
    listing.files.windows(2).find_map(|pair| {
        let (first, second) = (&pair[0].path, &pair[1].path);
        let (one, other) = first.iter().zip(second.iter()).find(|(one, other)| one != other)?;
        // The folders of a partitioned table have no order.
        let numbers = numbers(one.as_ref()).zip(numbers(other.as_ref()));
        let mut numbers = numbers.filter(|((series, _), _)| !series.before.contains('='));
        numbers.find(|((series, one), (same, other))| series == same && one < other && one.len() > other.len())?;
        let (first, second) = (first.display(), second.display());
        Some(format!("{first} is read before {second}; a brace range such as part-{{0..10}} reads parts by their numbers"))
    })
}
