//! JSON text, encoded as the value that it stands for.

use std::ops::Range;

use jiter::{Jiter, JiterError, NumberFloat, Peek};

use super::{Encoding, tag};
use crate::limits::MAX_JSON_DEPTH;

/// Buffers kept from one value to the next.
#[derive(Default)]
pub(super) struct Scratch {
    tape: Vec<u8>,
    /// The members of every object that is still open.
    members: Vec<Member>,
    unsorted: Vec<u8>,
}

/// Where one key and its value lie in the encoding.
struct Member {
    key: Range<usize>,
    whole: Range<usize>,
}

enum Failure {
    Syntax(JiterError),
    Other(String),
}

impl From<JiterError> for Failure {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl Encoding {
    pub(super) fn json(&mut self, text: &str) {
        let tape = std::mem::take(&mut self.json.tape);
        let mut jiter = Jiter::with_tape(text.as_bytes(), tape).with_allow_inf_nan();
        self.failure = match self.json_document(&mut jiter) {
            Ok(()) => self.failure.take(),
            Err(Failure::Syntax(error)) => Some(format!("the text is not JSON: {error}")),
            Err(Failure::Other(cause)) => Some(cause),
        };
        self.json.tape = jiter.into_tape();
    }

    fn json_document(&mut self, jiter: &mut Jiter<'_>) -> Result<(), Failure> {
        let peek = jiter.peek()?;
        self.json_value(jiter, peek, 0)?;
        Ok(jiter.finish()?)
    }

    fn json_value(&mut self, jiter: &mut Jiter<'_>, peek: Peek, depth: usize) -> Result<(), Failure> {
        match peek {
            Peek::Null => {
                jiter.known_null()?;
                self.tag(tag::NULL);
            }
            Peek::True | Peek::False => self.boolean(jiter.known_bool(peek)?),
            Peek::String => self.string(jiter.known_str()?.as_bytes()),
            Peek::Array | Peek::Object if depth == MAX_JSON_DEPTH => {
                let cause = format!("the value is nested more than {MAX_JSON_DEPTH} levels deep");
                return Err(Failure::Other(cause));
            }
            Peek::Array => {
                self.start_list();
                let mut next = jiter.known_array()?;
                while let Some(peek) = next {
                    self.json_value(jiter, peek, depth + 1)?;
                    next = jiter.array_step()?;
                }
                self.end();
            }
            Peek::Object => self.json_object(jiter, depth)?,
            _ => self.json_number(jiter.known_number_bytes(peek)?)?,
        }
        Ok(())
    }

    fn json_number(&mut self, text: &[u8]) -> Result<(), Failure> {
        if text.iter().all(|byte| byte.is_ascii_digit() || *byte == b'-') {
            match str::from_utf8(text).ok().and_then(|text| text.parse().ok()) {
                Some(value) => self.integer(value),
                None => self.sized(tag::BIG_INTEGER, text),
            }
        } else {
            let number = NumberFloat::from_bytes(text, true);
            self.float(number.map_err(|error| Failure::Other(error.to_string()))?.0);
        }
        Ok(())
    }

    fn json_object(&mut self, jiter: &mut Jiter<'_>, depth: usize) -> Result<(), Failure> {
        self.tag(tag::OBJECT);
        let (start, first_member) = (self.bytes.len(), self.json.members.len());
        let mut next = jiter.known_object()?;
        while let Some(name) = next {
            let member_start = self.bytes.len();
            self.string(name.as_bytes());
            let key = self.bytes.len() - name.len()..self.bytes.len();
            let peek = jiter.peek()?;
            self.json_value(jiter, peek, depth + 1)?;
            self.json.members.push(Member { key, whole: member_start..self.bytes.len() });
            next = jiter.next_key()?;
        }
        self.sort_members(start, first_member);
        self.end();
        Ok(())
    }

    /// Puts the members written since `start` in the order of their keys. Of equal keys the last stays.
    fn sort_members(&mut self, start: usize, first_member: usize) {
        let Scratch { members: open, unsorted, .. } = &mut self.json;
        let members = &mut open[first_member..];
        if !members.is_sorted_by(|a, b| self.bytes[a.key.clone()] < self.bytes[b.key.clone()]) {
            unsorted.clear();
            unsorted.extend_from_slice(&self.bytes[start..]);
            self.bytes.truncate(start);
            let part = |range: &Range<usize>| &unsorted[range.start - start..range.end - start];
            members.sort_by_key(|member| part(&member.key));
            for same_key in members.chunk_by(|a, b| part(&a.key) == part(&b.key)) {
                self.bytes.extend_from_slice(part(&same_key[same_key.len() - 1].whole));
            }
        }
        open.truncate(first_member);
    }
}
