//! Regular expressions as DuckDB reads them, which is with RE2.

use regex::Regex;

/// `pattern` in the syntax of the `regex` crate. In RE2, `\d`, `\s`, `\w` and `\b` know only ASCII, and a class has
/// no classes or set operations inside it.
pub(super) fn from_re2(pattern: &str) -> String {
    let (mut translated, mut rest, mut is_in_class) = (String::new(), pattern, false);
    while let Some(first) = rest.chars().next() {
        let starts = |options: &[&str]| {
            options.iter().find(|start| rest.starts_with(**start)).map(|start| start.len())
        };
        let length = match first {
            '\\' => rest.chars().take(2).map(char::len_utf8).sum(),
            // A `]` that comes first in a class does not end it.
            '[' if !is_in_class => starts(&["[^]", "[]"]).unwrap_or(1),
            '[' if rest.starts_with("[:") => rest.find(":]").map_or(1, |end| end + 2),
            _ => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        translated.push_str(match token {
            r"\d" => "[0-9]",
            r"\D" => "[^0-9]",
            r"\s" => r"[\t\n\f\r ]",
            r"\S" => r"[^\t\n\f\r ]",
            r"\w" => "[[:word:]]",
            r"\W" => "[[:^word:]]",
            r"\b" => r"(?-u:\b)",
            r"\B" => r"(?-u:\B)",
            r"\<" => "<",
            r"\>" => ">",
            "[" if is_in_class => r"\[",
            "&" => r"\&",
            "~" => r"\~",
            other => other,
        });
        is_in_class = if is_in_class { token != "]" } else { first == '[' };
    }
    translated
}

/// Unlike `find_iter`, it counts an empty match that directly follows another match.
pub(super) fn count(regex: &Regex, text: &str) -> usize {
    let next = |last: &regex::Match| match last.is_empty() {
        true => regex.find_at(text, last.end() + text[last.end()..].chars().next()?.len_utf8()),
        false => regex.find_at(text, last.end()),
    };
    std::iter::successors(regex.find(text), next).count()
}
