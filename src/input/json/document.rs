//! A JSON array of objects, or objects one after the other, however they are laid out in lines.
//!
//! One thread finds where the records start and end, and many parse them.

use std::ops::Range;

use bytes::Bytes;

use super::Records;
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{Error, Result};
use crate::base::parallel::Job;
use crate::input::encoding::BYTE_ORDER_MARK;
use crate::input::file::{self, LINE, Reader, Splitter};
use crate::input::source::{Source, cut_short};
use crate::input::{Decoded, Input, InputOptions};

const ONE_OBJECT: &str = "a JSON file holds one object and not an array, so it gave one sample";

pub(in crate::input) fn input(source: Source) -> Input {
    file::sequential(source, LINE, |reader| {
        Ok(Document { reader, text: Vec::new(), at: 0, line: 1, records: 0, expected: Expected::Start })
    })
}

/// What may come next.
#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Start,
    NextValue,
    FirstElement,
    Element,
    Comma,
    End,
    Nothing,
}

/// Where a record lies, unless it was too long to keep, and the line that it starts on.
type Record = (Option<Range<usize>>, u64);

struct Document {
    reader: Reader,
    /// What has been read and is in no job yet. The next sign is at `at`, on `line`.
    text: Vec<u8>,
    at: usize,
    line: u64,
    records: u64,
    expected: Expected,
}

impl Splitter for Document {
    fn next_job(&mut self) -> Result<Option<Job<Decoded>>> {
        if self.expected == Expected::Nothing {
            return Ok(None);
        }
        let (mut records, first, mut is_one_object) = (Vec::new(), self.records, false);
        while (self.at as u64) < CHUNK_BYTES && self.expected != Expected::Nothing {
            let byte = self.peek()?;
            is_one_object = byte.is_none() && self.expected == Expected::NextValue && self.records == 1;
            self.step(byte, &mut records)?;
        }
        let rest = self.text.split_off(std::mem::take(&mut self.at));
        let text = Bytes::from(std::mem::replace(&mut self.text, rest));
        let name = self.reader.name.clone();
        Ok(Some(self.reader.job(text.len(), move |options| {
            let mut decoded = decode(&text, &records, options)?;
            decoded.warn(ONE_OBJECT, is_one_object.into());
            let place = move |record: usize| {
                format!("{name}:{} (record {})", records[record].1, first + record as u64 + 1)
            };
            Ok(Decoded { place: Some(Box::new(place)), ..decoded })
        })))
    }
}

impl Document {
    /// Takes the sign or the record that starts with `byte`.
    fn step(&mut self, byte: Option<u8>, records: &mut Vec<Record>) -> Result<()> {
        use Expected::*;
        let (length, expected) = match (self.expected, byte) {
            (Start | NextValue | End, None) => (0, Nothing),
            (_, None) => return Err(cut_short("inside the JSON array").at(self.place(self.line))),
            (same, Some(b' ' | b'\t' | b'\r' | b'\n')) => (1, same),
            (same @ (Start | NextValue), _) if self.text[self.at..].starts_with(BYTE_ORDER_MARK) => {
                (BYTE_ORDER_MARK.len(), same)
            }
            (Start, Some(b'[')) => (1, FirstElement),
            (FirstElement | Comma, Some(b']')) => (1, End),
            (Comma, Some(b',')) => (1, Element),
            (Comma, _) => return Err(self.broken("a comma or the end of the array should come here")),
            (End | Nothing, _) => return Err(self.broken("the text goes on after the end of the array")),
            (_, Some(sign @ (b',' | b']' | b'}'))) => {
                return Err(
                    self.broken(&format!("a record should come here, and not `{}`", char::from(sign)))
                );
            }
            (before, Some(_)) => {
                self.expected = if matches!(before, Start | NextValue) { NextValue } else { Comma };
                records.push(self.record()?);
                self.records += 1;
                return Ok(());
            }
        };
        self.line += u64::from(byte == Some(b'\n'));
        (self.at, self.expected) = (self.at + length, expected);
        Ok(())
    }

    /// Passes the value that starts here. Only its brackets and quotes are looked at.
    fn record(&mut self) -> Result<Record> {
        let (start, line) = (self.at, self.line);
        let (mut depth, mut in_string, mut kept) = (0_u64, false, true);
        loop {
            if self.at >= self.text.len()
                && (self.text.len() - start) as u64 > self.reader.options.longest_record()
            {
                self.at -= self.text.len() - start;
                self.text.truncate(start);
                kept = false;
                if self.reader.give_up() {
                    (self.at, self.expected) = (start, Expected::Nothing);
                    break;
                }
            }
            let Some(byte) = self.peek()? else {
                if depth == 0 && !in_string {
                    break;
                }
                return Err(cut_short("inside the record that starts here").at(self.place(line)));
            };
            match (in_string, byte) {
                (true, b'"') => in_string = false,
                (true, b'\\') => self.at += 1,
                (true, b'\n') => return Err(self.broken("the line ends inside a string")),
                (true, _) => {
                    let rest = &self.text[self.at..];
                    self.at += memchr::memchr3(b'"', b'\\', b'\n', rest).unwrap_or(rest.len());
                    continue;
                }
                (_, b',' | b']' | b'}' | b'\n') if depth == 0 => break,
                (_, b'"') => in_string = true,
                (_, b'[' | b'{') => depth += 1,
                (_, b']' | b'}') => depth -= 1,
                (_, b'\n') => self.line += 1,
                _ => {}
            }
            self.at += 1;
            if depth == 0 && matches!(byte, b']' | b'}') {
                break;
            }
        }
        Ok((kept.then_some(start..self.at), line))
    }

    #[inline]
    fn peek(&mut self) -> Result<Option<u8>> {
        if self.at >= self.text.len() {
            self.reader.append_some(CHUNK_BYTES / 4, &mut self.text)?;
        }
        Ok(self.text.get(self.at).copied())
    }

    fn place(&self, line: u64) -> String {
        format!("{}:{line}", self.reader.name)
    }

    /// Nobody can tell where the next record starts after this, so it cannot be skipped.
    fn broken(&self, cause: &str) -> Error {
        let error = Error::data(format!("this is not JSON: {cause}")).at(self.place(self.line));
        match self.expected {
            Expected::Start | Expected::NextValue => {
                error.with_help("if each line is a record, --format jsonl can skip the bad ones")
            }
            _ => error,
        }
    }
}

fn decode(text: &Bytes, records: &[Record], options: &InputOptions) -> Result<Decoded> {
    let (mut parsed, mut too_large) = (Records::new(text, options), Vec::new());
    for (number, (range, _)) in (0..).zip(records) {
        match range {
            Some(range) => parsed.push(number, range.clone())?,
            None => too_large.push(number),
        }
    }
    let mut decoded = parsed.finish(records.len() as u64)?;
    // The rejects file has one record a line.
    for reject in &mut decoded.rejects {
        reject.raw =
            reject.raw.iter().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte }).collect();
    }
    too_large.into_iter().for_each(|number| decoded.reject(number, options.too_large(), Bytes::new()));
    Ok(decoded)
}
