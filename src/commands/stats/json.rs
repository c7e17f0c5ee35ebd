//! Tallying JSON, which has no schema: each key that turns up is counted like a field of a struct.

use std::collections::BTreeMap;

use jiter::{Jiter, JiterResult, Peek};
use xxhash_rust::xxh3::xxh3_64;

use super::counter::{Counter, Hashed, Preview};
use super::scale::float_key;
use super::tally::{Budget, Tally};
use crate::base::error::{Error, Result};

/// Objects with more different keys than this use them as data, such as words or ids.
const MOST_KEYS: usize = 100;
/// What is nested deeper is not taken apart.
const MOST_LEVELS: usize = 6;

/// What the objects at one path hold.
#[derive(Default)]
pub(super) struct Members {
    pub keys: Counter<Hashed>,
    /// Empty once it has too many keys.
    pub by_key: BTreeMap<String, Tally>,
    pub has_too_many: bool,
}

impl Members {
    /// Counts `key`, and gives the tally for its value.
    fn add_key(&mut self, key: &str) -> Option<&mut Tally> {
        self.keys.add_hashed(xxh3_64(key.as_bytes()), || Preview::of(key));
        self.tally_of(key, &mut { MOST_KEYS })
    }

    fn tally_of(&mut self, key: &str, spare: &mut usize) -> Option<&mut Tally> {
        if !self.has_too_many && !self.by_key.contains_key(key) {
            if self.by_key.len() == MOST_KEYS || *spare == 0 {
                self.give_up();
            } else {
                *spare -= 1;
                self.by_key.insert(key.to_owned(), Tally::default());
            }
        }
        self.by_key.get_mut(key)
    }

    fn give_up(&mut self) {
        (self.by_key, self.has_too_many) = (BTreeMap::new(), true);
    }

    pub fn merge(&mut self, later: Self, budget: &mut Budget) {
        self.keys.merge(later.keys, budget.room);
        if later.has_too_many {
            self.give_up();
        }
        for (key, later) in later.by_key {
            if let Some(tally) = self.tally_of(&key, &mut budget.spare_members) {
                tally.merge(later, None, budget);
            }
        }
    }
}

impl Tally {
    pub fn add_json(&mut self, text: &str) -> Result<()> {
        self.add_next(&mut Jiter::new(text.as_bytes()).with_allow_inf_nan(), text, 0).map_err(Error::data)
    }

    /// Adds the next value of `jiter`, which reads `text`.
    fn add_next(&mut self, jiter: &mut Jiter, text: &str, level: usize) -> JiterResult<()> {
        let peek = jiter.peek()?;
        let (start, mut respelt) = (jiter.current_index(), None);
        let kind = match peek {
            Peek::Null => return jiter.known_null(),
            Peek::True | Peek::False => jiter.known_bool(peek).map(|_| "boolean")?,
            Peek::String => {
                let string = jiter.known_str()?;
                self.add_length(string);
                // A string is the same value whichever of its characters are escaped.
                if text.as_bytes()[start + 1..][..string.len()].contains(&b'\\') {
                    respelt = serde_json::to_string(string).ok();
                }
                "string"
            }
            Peek::Array if level < MOST_LEVELS => self.add_array(jiter, text, level).map(|()| "array")?,
            Peek::Object if level < MOST_LEVELS => self.add_object(jiter, text, level).map(|()| "object")?,
            Peek::Array => jiter.known_skip(peek).map(|()| "array")?,
            Peek::Object => jiter.known_skip(peek).map(|()| "object")?,
            _ => jiter
                .known_float(peek)
                .map(|number| self.numbers.add(float_key(number)))
                .map(|()| "number")?,
        };
        let value = respelt.as_deref().unwrap_or(&text[start..jiter.current_index()]);
        self.count += 1;
        *self.kinds.entry(kind).or_default() += 1;
        self.values.add_hashed(xxh3_64(value.as_bytes()), || Preview::of(value));
        Ok(())
    }

    fn add_array(&mut self, jiter: &mut Jiter, text: &str, level: usize) -> JiterResult<()> {
        self.children.resize_with(1, Self::default);
        let (mut next, mut length) = (jiter.known_array()?, 0u64);
        while next.is_some() {
            self.children[0].add_next(jiter, text, level + 1)?;
            (next, length) = (jiter.array_step()?, length + 1);
        }
        self.list_lengths.add(length);
        Ok(())
    }

    fn add_object(&mut self, jiter: &mut Jiter, text: &str, level: usize) -> JiterResult<()> {
        let members = self.members.get_or_insert_default();
        let mut next = jiter.known_object()?;
        while let Some(key) = next {
            match members.add_key(key) {
                Some(tally) => tally.add_next(jiter, text, level + 1)?,
                None => jiter.next_skip()?,
            }
            next = jiter.next_key()?;
        }
        Ok(())
    }
}
