//! Telling when a run could not have found what it looks for. A gate that passes for that reason is worse than none.

use super::Rules;
use super::profile::{BYTES, Facts, NUMBERS, Profile, named};
use crate::base::text::{counted, listed};

/// How the names of columns end that usually name a sample or its file.
const NAMING_ENDS: [&str; 9] =
    ["path", "key__", "url__", "name", "id", "idx", "index", "unnamed: 0", "level_0__"];

/// The warnings for references that few or no inputs could match.
pub(super) fn of_references(rules: &Rules, inputs: &Profile, references: &Profile) -> Vec<String> {
    let Profile { samples, blank, too_short, .. } = *references;
    if samples == 0 {
        return vec!["--against holds no sample, so nothing can match it".into()];
    }
    let mut warnings = Vec::new();
    if 2 * references.usable() < samples {
        let reason = match rules.ngram {
            Some(words) => format!("--ngram asks for {}", counted(words as u64, "word")),
            None => "--no-containment compares only whole values".to_owned(),
        };
        let short = format!(", and {too_short} are too short to look for inside longer texts ({reason})");
        let short = if too_short > 0 { &short } else { "" };
        warnings
            .push(format!("of the {} in --against, {blank} are blank{short}", counted(samples, "sample")));
    } else if inputs.samples > 0 && inputs.blank == inputs.samples {
        warnings
            .push("the values to compare are blank in every input, so nothing can match --against".into());
    }
    let only_in = |one: &Profile, other: &Profile| {
        Vec::from_iter(
            one.filled()
                .filter(|(name, _)| other.columns.get(*name).is_none_or(|facts| facts.kinds == 0))
                .map(|(name, _)| format!("`{name}`")),
        )
    };
    let mut unshared = [only_in(inputs, references), only_in(references, inputs)].concat();
    unshared.sort();
    if rules.on.is_empty() && rules.ngram.is_none() && !unshared.is_empty() {
        let names = listed(unshared);
        warnings.push(format!("whole samples are compared, and only one side of --against has {names}: name the columns to compare with --on and --against-on"));
    }
    for (name, ours) in inputs.filled() {
        let Some(theirs) = references.columns.get(name).filter(|theirs| theirs.kinds != 0) else { continue };
        let can_match = ours.kinds & theirs.kinds != 0
            || rules.compares_text() && (ours.kinds | theirs.kinds) & BYTES == 0;
        if !can_match {
            let path = path_of(rules, name);
            let (ours, theirs) = (named(ours.kinds), named(theirs.kinds));
            let remedy = if rules.against_on.is_empty() {
                "--schema gives both one type"
            } else {
                "`convert --schema` gives one side the other's type"
            };
            warnings.push(format!("`{path}` holds {ours} in the inputs and {theirs} in --against, so nothing can match; {remedy}"));
        }
    }
    warnings
}

/// The compared columns by their paths, with the fields of a struct in its place.
fn leaves<'a>(rules: &Rules, profile: &'a Profile) -> Vec<(String, &'a Facts)> {
    let mut leaves = Vec::new();
    for (name, facts) in profile.filled() {
        let path = path_of(rules, name);
        leaves.extend(facts.fields.iter().map(|(field, facts)| (format!("{path}.{field}"), facts)));
        leaves.extend(facts.fields.is_empty().then(|| (path.clone(), facts)));
    }
    leaves.retain(|(_, facts)| facts.kinds != 0);
    leaves
}

fn path_of<'a>(rules: &'a Rules, column: &'a String) -> &'a String {
    column.parse().ok().and_then(|position: usize| rules.on.get(position)).unwrap_or(column)
}

/// A warning if some column keeps two copies of a sample apart: each sample has its own value, or each side has.
pub(super) fn of_unique_columns(rules: &Rules, inputs: &Profile, references: &Profile) -> Option<String> {
    let (ours, theirs) = (leaves(rules, inputs), leaves(rules, references));
    // One or two values are distinct and constant by chance, and then only a column's name tells.
    let has_enough = inputs.samples > 2;
    let separates = |(path, facts): &&(String, &Facts)| {
        let other =
            theirs.iter().find(|(other, _)| other == path).and_then(|(_, facts)| facts.constant.as_ref());
        let marks_side =
            has_enough && facts.constant.as_ref().zip(other).is_some_and(|(one, other)| one != other);
        let is_naming = NAMING_ENDS.iter().any(|end| path.to_lowercase().ends_with(end));
        // What --on names is meant to be compared.
        !rules.on.contains(path)
            && (marks_side || facts.is_distinct && (is_naming || has_enough && facts.is_short))
    };
    let (mut apart, mut content): (Vec<_>, Vec<_>) = ours.iter().partition(separates);
    // Words that are all different may be the content, beside a counter.
    if content.is_empty() {
        let is_text = |(path, facts): &mut &(String, &Facts)| {
            facts.is_distinct
                && facts.kinds & NUMBERS == 0
                && !NAMING_ENDS.iter().any(|end| path.to_lowercase().ends_with(end))
        };
        content = apart.extract_if(.., is_text).collect();
    }
    // Labels alone would match everything.
    if rules.compares_text() || apart.is_empty() || !content.iter().any(|(_, facts)| facts.is_distinct) {
        return None;
    }
    // The same image may have another label or caption, and its metadata often holds its name.
    if content.iter().any(|(_, facts)| facts.kinds == BYTES) {
        content.retain(|(_, facts)| facts.kinds == BYTES);
    }
    let apart = listed(apart.iter().map(|(path, _)| format!("`{path}`")));
    let on = Vec::from_iter(content.iter().map(|(path, _)| path.as_str())).join(",");
    let is_plain = on.chars().all(|letter| letter.is_alphanumeric() || "_.,-".contains(letter));
    let on = if is_plain { on } else { format!("'{}'", on.replace('\'', r"'\''")) };
    Some(format!("two copies of a sample that differ only in {apart} are not found; --on {on} finds them"))
}
