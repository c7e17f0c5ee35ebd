//! Wording that messages and summaries share.

use std::fmt::Display;

/// Whether a terminal would act on `character`, or change the direction of the text for it.
fn is_obeyed(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Lines of JSON that mean the same, with everything escaped that a terminal would obey.
pub(crate) fn printable_json(lines: &str) -> String {
    let mut safe = String::with_capacity(lines.len());
    for character in lines.chars() {
        if is_obeyed(character) && !matches!(character, '\n' | '\t') {
            safe.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// `text` with everything escaped that a terminal would obey.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_obeyed(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// The first `characters` of `text`, with a mark if there are more.
pub(crate) fn shortened(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// "1 shard", "1,200 shards".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

/// "1.50 MB".
pub(crate) fn size(bytes: u64) -> impl Display {
    indicatif::DecimalBytes(bytes)
}

/// The first few of `items`, and how many more there are.
pub(crate) fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(20).map(|item| item.to_string()).collect();
    match items.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
