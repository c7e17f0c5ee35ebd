//! Finding the assistant's turns in the text of a template that does not mark them.
//!
//! A turn starts where the prompt for it ends, and it ends where the conversation would end had it stopped there.
//! But many templates write earlier messages differently once others follow: they drop reasoning, or move the
//! system prompt. So texts are compared only from the last message that is not the assistant's, which a marker shows.

use std::ops::Range;
use std::sync::LazyLock;

use minijinja::{Value, context};
use regex::Regex;

use super::jinja::is_space;
use super::{Rendered, markers};
use crate::base::error::{Error, Result};

/// Runs the template on some messages, with or without the prompt for the assistant's next turn.
type Run<'a> = &'a dyn Fn(&[Value], bool) -> Result<String>;

/// What templates start and end turns with, such as `<|im_end|>` and `[/INST]`.
static TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"<[^<>\s]+>|\[/?[A-Z_]+\]").expect("the pattern is valid"));

pub(super) struct TurnFinder {
    /// Whether the template can write the prompt for a turn.
    has_prompt: bool,
    /// Whether it writes an end mark after the last turn. If not, the next tag is what ends a turn.
    closes_last_turn: bool,
    /// Some templates end every text with the prompt, asked or not. It belongs to no turn.
    forced_prompt: String,
}

impl TurnFinder {
    pub fn new(source: &str, run: Run<'_>) -> Self {
        let question = context! { role => "user", content => markers::marker(0) };
        let probe = with_marked_reply(&[question], run).unwrap_or_default();
        let forced_prompt = match Vec::from_iter(probe.split(&markers::marker(0)))[..] {
            [_, between, after] if between == after => after[leading_tag(after).len()..].trim_start(),
            _ => "",
        };
        Self {
            has_prompt: source.contains("add_generation_prompt"),
            closes_last_turn: !probe.trim_end().ends_with(&markers::marker(0)),
            forced_prompt: forced_prompt.to_owned(),
        }
    }

    pub fn find(&self, messages: &[Value], run: Run<'_>) -> Result<Rendered> {
        let text = run(messages, false)?;
        let (plain, marked) = (messages, Vec::from_iter(messages.iter().enumerate().map(with_marker)));
        // Markers are of no use if the template looks at them and writes something else.
        let (messages, whole) = match run(&marked, false) {
            Ok(whole) if markers::remove(&whole) == text => (&marked[..], whole),
            _ => (messages, text.clone()),
        };
        let found = Vec::from_iter(markers::find(&whole));
        let in_text = |at| at - found.iter().filter(|marker| marker.end <= at).map(Range::len).sum::<usize>();
        let mut turns = Vec::new();
        for position in (0..messages.len()).filter(|position| is_reply(&messages[*position])) {
            let turn = self.turn(messages, position, &whole, run).ok_or_else(|| {
                Error::data(format!("the chat template does not show where message {} lies", position + 1))
                    .with_help(
                        "put {% generation %} and {% endgeneration %} around the assistant's turn in it",
                    )
            })?;
            turns.push(in_text(turn.start)..in_text(turn.end));
        }
        turns.extend(moved_replies(plain, &text, &turns, run));
        turns.sort_by_key(|turn| turn.start);
        Ok(Rendered { text, turns })
    }

    fn without_forced_prompt<'a>(&self, text: &'a str) -> &'a str {
        text.strip_suffix(&self.forced_prompt).unwrap_or(text)
    }

    /// Where the message at `position` lies in `whole`, the text of all `messages`.
    fn turn(&self, messages: &[Value], position: usize, whole: &str, run: Run<'_>) -> Option<Range<usize>> {
        let (earlier, is_last) = (&messages[..position], position + 1 == messages.len());
        let prompt = self.prompt(earlier, run)?;
        let anchor = markers::find(&prompt).last().map(|marker| &prompt[marker]);
        let after_anchor = |text: &str| match anchor {
            Some(anchor) => Some(text.rfind(anchor)? + anchor.len()),
            None => Some(0),
        };
        let tail_of = |messages| {
            let mut text = run(messages, false).ok()?;
            Some(text.split_off(after_anchor(&text)?))
        };
        // From the message before the turn to the message after it.
        let offset = after_anchor(whole)?;
        let region = &whole[offset..];
        let region = &region[..markers::find(region).next().map_or(region.len(), |marker| marker.start)];

        let prompt = &prompt[after_anchor(&prompt)?..];
        let start = if region.starts_with(prompt) {
            prompt.len()
        } else if earlier.is_empty() {
            // A template may write its default system prompt only once there is a message.
            let header = &prompt[common_prefix(prompt, &tail_of(earlier).unwrap_or_default())..];
            region.find(header)? + header.len()
        } else {
            // A prompt may go on to open the reasoning, which the finished turn lacks. All before must agree,
            // except for an end mark where this message continues the turn before it.
            let agreed = common_prefix(prompt, region);
            (agreed >= common_prefix(prompt, unclosed(&tail_of(earlier)?))).then_some(agreed)?
        };
        if is_last {
            return Some(offset + start..self.without_forced_prompt(whole).len().max(offset + start));
        }

        let stopped = tail_of(&messages[..=position])?;
        let stopped = self.without_forced_prompt(&stopped);
        let end = if !self.closes_last_turn {
            // The turn's text may differ from that in `stopped` at its start, but not at its end.
            let ending = &stopped[stopped.floor_char_boundary(stopped.len().saturating_sub(8))..];
            let end = if region.starts_with(stopped) {
                stopped.len()
            } else {
                region.rfind(ending)? + ending.len()
            };
            end + leading_tag(&region[end..]).len()
        } else if region.starts_with(stopped) {
            stopped.len()
        } else {
            // The last turn is written differently. This one ends with the same mark, or with that of other messages.
            let before = tail_of(earlier).unwrap_or_default();
            let (mut marks, open) = ([stopped, &before].into_iter().filter_map(end_mark), unclosed(stopped));
            match region.strip_prefix(open) {
                // If there is no mark, the template only adds one to the end of the whole text.
                Some(rest) => open.len() + marks.find(|mark| rest.starts_with(mark)).map_or(0, str::len),
                None => marks.filter_map(|mark| Some(region.rfind(mark)? + mark.len())).max()?,
            }
        };
        (start <= end).then_some(offset + start..offset + end)
    }

    /// The text up to the start of a turn that follows `earlier`.
    fn prompt(&self, earlier: &[Value], run: Run<'_>) -> Option<String> {
        if self.has_prompt
            && let Ok(prompt) = run(earlier, true)
        {
            return Some(prompt);
        }
        let mut text = with_marked_reply(earlier, run)?;
        text.truncate(text.find(&markers::marker(0))?);
        Some(text)
    }
}

fn is_reply(message: &Value) -> bool {
    message.get_attr("role").is_ok_and(|role| role.as_str() == Some("assistant"))
}

/// The text of `earlier` and of a reply that is only a marker. Some templates take content only as a list of parts.
fn with_marked_reply(earlier: &[Value], run: Run<'_>) -> Option<String> {
    let parts = vec![context! { type => "text", text => markers::marker(0) }];
    [Value::from(markers::marker(0)), Value::from(parts)].into_iter().find_map(|content| {
        run(&[earlier, &[context! { role => "assistant", content }]].concat(), false).ok()
    })
}

/// What the assistant says while it calls tools, where the template puts that after their results and so
/// outside of `turns`. Each is given with its end mark.
fn moved_replies(messages: &[Value], text: &str, turns: &[Range<usize>], run: Run<'_>) -> Vec<Range<usize>> {
    let enclose = |message: &Value| {
        let calls_tools = is_reply(message) && message.get_attr("tool_calls").ok()?.is_true();
        let content = message.get_attr("content").ok().filter(|_| calls_tools)?;
        let said = Some(content.as_str()?.trim_matches(is_space)).filter(|said| !said.is_empty())?;
        let marked = content.as_str()?.replacen(said, &format!("{0}{said}{0}", markers::marker(0)), 1);
        replaced(message, &Value::from("content"), &Value::from(marked))
    };
    let enclosed = Vec::from_iter(messages.iter().map(enclose));
    if enclosed.iter().all(Option::is_none) {
        return Vec::new();
    }
    let marked =
        enclosed.into_iter().zip(messages).map(|(marked, plain)| marked.unwrap_or_else(|| plain.clone()));
    let whole = run(&Vec::from_iter(marked), false).ok().filter(|whole| markers::remove(whole) == text);
    let mut moved = whole.as_deref().map(markers::enclosed).unwrap_or_default();
    moved.retain(|said| turns.iter().all(|turn| turn.end <= said.start || said.end <= turn.start));
    for said in &mut moved {
        let rest = &text[said.end..];
        said.end = text.len() - rest[leading_tag(rest).len()..].trim_start_matches('\n').len();
    }
    moved
}

/// A copy of `object` with another `value` for `key`.
fn replaced(object: &Value, key: &Value, value: &Value) -> Option<Value> {
    let member = |name: Value| {
        let member = if name == *key { value.clone() } else { object.get_item(&name).unwrap_or_default() };
        (name, member)
    };
    Some(Value::from_pairs(object.try_iter().ok()?.map(member)))
}

/// `message` with a marker early in its text, unless it is the assistant's.
fn with_marker((position, message): (usize, &Value)) -> Value {
    let marked = (!is_reply(message)).then(|| insert(message, &markers::marker(position + 1)));
    marked.flatten().unwrap_or_else(|| message.clone())
}

/// A copy of a message, or of a part of one, with `marker` in its first text.
fn insert(value: &Value, marker: &str) -> Option<Value> {
    if let Some(text) = value.as_str() {
        // Templates trim a text, and look for a tag at its start.
        let rest = text.trim_start_matches(is_space);
        let (before, after) = text.split_at(text.len() - rest.len() + leading_tag(rest).len());
        return (!rest.is_empty()).then(|| format!("{before}{marker}{after}").into());
    }
    let mut items = Vec::from_iter(value.try_iter().ok()?);
    if let Some(holder) = items.iter().find(|key| matches!(key.as_str(), Some("content" | "text"))) {
        return replaced(value, holder, &insert(&value.get_item(holder).ok()?, marker)?);
    }
    let mut parts = items.iter().enumerate().filter(|(_, part)| part.as_str().is_none());
    let (position, marked) = parts.find_map(|(position, part)| Some((position, insert(part, marker)?)))?;
    items[position] = marked;
    Some(items.into())
}

fn leading_tag(text: &str) -> &str {
    TAG.find(text).filter(|tag| tag.start() == 0).map_or("", |tag| tag.as_str())
}

/// The tag that `text` ends with, and the white space after it.
fn end_mark(text: &str) -> Option<&str> {
    let tag = TAG.find_iter(text).last().filter(|tag| tag.end() == text.trim_end().len())?;
    Some(&text[tag.start()..])
}

/// `text` without its [`end_mark`].
fn unclosed(text: &str) -> &str {
    &text[..text.len() - end_mark(text).map_or(0, str::len)]
}

/// How many bytes both start with, without a part of a character or of a tag.
fn common_prefix(a: &str, b: &str) -> usize {
    let length = a.floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count());
    TAG.find_iter(a).find(|tag| tag.range().contains(&length)).map_or(length, |tag| tag.start())
}
