//! `--chat-template`: from a conversation to its text, and to the assistant's part of that.

mod jinja;
mod markers;
mod template;
mod turns;
mod values;

use std::ops::Range;

use minijinja::Value;
pub(super) use template::ChatTemplate;
pub(super) use values::JsonColumn;

use super::tokenizer::{Encoder, SpecialTokens};
use super::tokens::Tokens;
use crate::base::error::{Error, Result};

/// The column that holds the tools of a conversation, if the input has it.
pub(super) const TOOLS: &str = "tools";

/// What a template made of a conversation.
struct Rendered {
    text: String,
    /// The bytes of `text` that are the assistant's, in order.
    turns: Vec<Range<usize>>,
}

impl ChatTemplate {
    /// Appends the ids and the mask of the conversation in `row`. Gives how often it holds the text of a
    /// special token, or `None` if it is null.
    pub fn encode(
        &self,
        (messages, tools): (&JsonColumn, Option<&JsonColumn>),
        row: usize,
        encoder: &mut Encoder<'_>,
        out: &mut Tokens,
    ) -> Result<Option<u64>> {
        let (tokenizer, mut special_tokens) = (encoder.tokenizer, 0);
        let mut inspect = |text: &str| {
            let starts = Vec::from_iter(tokenizer.find_special(text));
            special_tokens += starts.len() as u64;
            match tokenizer.special_tokens {
                SpecialTokens::Parse => Value::from(text),
                // The template's own special tokens must still be parsed, so only these are broken up.
                SpecialTokens::Text => markers::break_up(text, &starts).into(),
            }
        };
        let Some(messages) = messages.objects(row, "messages", &mut inspect)? else { return Ok(None) };
        let tools = tools.map(|tools| tools.objects(row, "tools", &mut inspect)).transpose()?.flatten();
        let Rendered { text, turns } = self.render(&messages, tools.map(Value::from))?;

        let is_broken_up = special_tokens > 0 && tokenizer.special_tokens == SpecialTokens::Text;
        let offsets =
            encoder.encode_with_offsets(&text, is_broken_up.then(markers::separator), &mut out.ids)?;
        let first = out.mask.len();
        out.mask.extend(offsets.iter().map(|token| {
            let turn = turns.get(turns.partition_point(|turn| turn.end <= token.start));
            u8::from(turn.is_some_and(|turn| turn.start < token.end))
        }));
        if !out.mask[first..].contains(&1) {
            return Err(Error::data("the mask is empty: the conversation has no turn of the assistant")
                .with_help("the assistant's messages need the `role` \"assistant\""));
        }
        Ok(Some(special_tokens))
    }
}
