//! Finding the records of a JSON document as it streams past. Only brackets, quotes and keys are looked at.

use std::ops::Range;

use super::nesting::Nesting;
use crate::base::error::{Error, Result};
use crate::base::text::listed;
use crate::input::encoding::BYTE_ORDER_MARK;
use crate::input::file::Reader;
use crate::input::source::cut_short;

/// Enough to help with a misspelt path.
const REMEMBERED_KEYS: usize = 20;

/// Where a record lies in [`Walker::text`].
pub(super) struct Found {
    /// Its name with the quotes, if it is a member of an object.
    pub key: Option<Range<usize>>,
    /// `None` if it was too long to keep.
    pub value: Option<Range<usize>>,
    pub line: u64,
    /// Where the value lies in the file.
    pub offsets: Range<u64>,
}

/// An array or an object that has not been closed yet.
struct Open {
    closer: u8,
    /// How many bytes of the path have led here. `None` if its members are the records.
    walked: Option<usize>,
    is_empty: bool,
}

pub(super) struct Walker {
    pub reader: Reader,
    /// What has been read and not yet taken. The next sign is at `at`, on `line`.
    text: Vec<u8>,
    pub at: usize,
    pub line: u64,
    read_bytes: u64,
    /// The keys that lead to the records, with dots between them.
    path: String,
    /// Whether the members of an object at the end of the path are the records. Otherwise it is one itself.
    enters_objects: bool,
    /// The longest record that is kept. `None` if only their places matter.
    pub longest: Option<u64>,
    open: Vec<Open>,
    /// How many values the file has had at its top, and whether no other may follow.
    documents: u64,
    is_over: bool,
    /// How many arrays or objects it has entered at the end of the path.
    pub arrivals: u64,
    pub has_ended: bool,
    /// The keys beside the path, until it has been found.
    other_keys: Option<Vec<String>>,
}

impl Walker {
    /// It reads `read_bytes` at a time.
    pub fn new(reader: Reader, path: &str, enters_objects: bool, read_bytes: u64) -> Self {
        Self {
            longest: Some(reader.options.longest_record()),
            reader,
            text: Vec::new(),
            at: 0,
            line: 1,
            read_bytes,
            path: path.to_owned(),
            enters_objects,
            open: Vec::new(),
            documents: 0,
            is_over: false,
            arrivals: 0,
            has_ended: false,
            other_keys: (!path.is_empty()).then(Vec::new),
        }
    }

    pub fn text(&self, range: Range<usize>) -> &[u8] {
        &self.text[range]
    }

    /// The text that has been walked, which the ranges so far point into.
    pub fn take_text(&mut self) -> Vec<u8> {
        // The next text is about as long, and growing step by step would copy it several times over.
        let room = (self.at as u64).min(4 * self.read_bytes) + 2 * self.read_bytes;
        let mut rest = Vec::with_capacity(usize::try_from(room).unwrap_or_default());
        rest.extend_from_slice(&self.text[self.at..]);
        self.text.truncate(std::mem::take(&mut self.at));
        std::mem::replace(&mut self.text, rest)
    }

    /// Forgets the text that has been walked, once that is worth the copying.
    pub fn forget_text(&mut self) {
        if self.at as u64 >= self.read_bytes {
            self.take_text();
        }
    }

    /// Whether it stands between the values at the top of the file.
    pub fn is_at_top(&self) -> bool {
        self.open.is_empty()
    }

    /// The next record, until the file ends.
    pub fn next(&mut self) -> Result<Option<Found>> {
        while !self.has_ended {
            if let Some(found) = self.step()? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Passes one bracket or value, and gives it if it is a record.
    pub fn step(&mut self) -> Result<Option<Found>> {
        let sign = self.next_sign()?;
        let Some(Open { closer, walked, is_empty }) = self.open.last_mut() else {
            return self.step_at_top(sign);
        };
        let (closer, walked, is_first) = (*closer, *walked, std::mem::take(is_empty));
        if sign == Some(closer) {
            self.at += 1;
            self.open.pop();
            return Ok(None);
        } else if !is_first {
            let what = match closer {
                b']' => "a comma or the end of the array",
                _ => "a comma or the end of the object",
            };
            self.expect(b',', what)?;
        }
        let key = if closer == b'}' { Some(self.key()?) } else { None };
        match (walked, key) {
            (None, key) => self.record(key).map(Some),
            (Some(walked), None) => self.follow_path(walked),
            (Some(walked), Some(key)) => {
                let key: String = serde_json::from_slice(self.text(key)).unwrap_or_default();
                // A key may have dots of its own.
                match self.path[walked..].strip_prefix(&key) {
                    Some(rest) if rest.is_empty() || rest.starts_with('.') => {
                        self.follow_path(self.path.len().min(walked + key.len() + 1))
                    }
                    _ => {
                        if let Some(keys) =
                            self.other_keys.as_mut().filter(|keys| keys.len() < REMEMBERED_KEYS)
                        {
                            keys.push(format!("{}{key}", &self.path[..walked]));
                        }
                        self.pass_value(None).map(|_| None)
                    }
                }
            }
        }
    }

    fn step_at_top(&mut self, sign: Option<u8>) -> Result<Option<Found>> {
        if self.text[self.at..].starts_with(BYTE_ORDER_MARK) {
            self.at += BYTE_ORDER_MARK.len();
            return Ok(None);
        } else if sign.is_none() {
            self.has_ended = true;
            return self.other_keys.take().filter(|_| self.documents > 0).map_or(Ok(None), |keys| {
                let error =
                    Error::usage(format!("the JSON has nothing at `{}`", self.path)).at(&self.reader.name);
                Err(error.with_help(format!("--records can name: {}", listed(keys))))
            });
        } else if self.is_over {
            return Err(self.broken("the text goes on after the end of the array"));
        }
        self.documents += 1;
        match (sign, self.path.is_empty()) {
            // Among values that follow each other, an array is one of them.
            (Some(b'['), true) if self.documents > 1 => return self.record(None).map(Some),
            (Some(b'['), true) => self.is_over = true,
            _ => {}
        }
        self.follow_path(0)
    }

    /// Goes into the value that comes next, to which `walked` bytes of the path have led.
    fn follow_path(&mut self, walked: usize) -> Result<Option<Found>> {
        let has_arrived = walked == self.path.len();
        self.other_keys.take_if(|_| has_arrived);
        let closer = match self.next_sign()? {
            Some(b'[') => b']',
            Some(b'{') if self.enters_objects || !has_arrived => b'}',
            // An API gives null for a page without records.
            Some(b'n') if !self.path.is_empty() => return self.pass_value(None).map(|_| None),
            _ if has_arrived => return self.record(None).map(Some),
            _ => return self.pass_value(None).map(|_| None),
        };
        if self.open.len() > shardctl_format::limits::MAX_JSON_DEPTH {
            return Err(Error::from(super::syntax::Failure::TooDeep).at(self.place(self.line)));
        }
        self.at += 1;
        self.arrivals += u64::from(has_arrived);
        self.open.push(Open { closer, walked: (!has_arrived).then_some(walked), is_empty: true });
        Ok(None)
    }

    fn key(&mut self) -> Result<Range<usize>> {
        self.expect(b'"', "a key")?;
        let start = self.at - 1;
        loop {
            match self.peek()? {
                Some(b'"') => break,
                Some(b'\n') | None => return Err(self.broken("the line ends inside a key")),
                Some(byte) => self.at += if byte == b'\\' { 2 } else { 1 },
            }
        }
        self.at += 1;
        let key = start..self.at;
        self.expect(b':', "a colon").map(|()| key)
    }

    fn record(&mut self, key: Option<Range<usize>>) -> Result<Found> {
        self.next_sign()?;
        let (line, start) = (self.line, self.offset());
        let value = self.pass_value(self.longest)?;
        Ok(Found { key, value, line, offsets: start..self.offset() })
    }

    fn offset(&self) -> u64 {
        self.reader.position - (self.text.len() - self.at) as u64
    }

    /// Passes the value that comes next. Gives where it lies, unless it grew past `longest` and was dropped.
    fn pass_value(&mut self, longest: Option<u64>) -> Result<Option<Range<usize>>> {
        match self.next_sign()? {
            None => return Err(self.ended()),
            Some(sign @ (b',' | b']' | b'}')) => {
                return Err(
                    self.broken(&format!("a record should come here, and not `{}`", char::from(sign)))
                );
            }
            _ => {}
        }
        let (start, line) = (self.at, self.line);
        let (mut nesting, mut kept) = (Nesting::default(), true);
        loop {
            if self.at >= self.text.len() && (self.text.len() - start) as u64 > longest.unwrap_or(0) {
                self.at -= self.text.len() - start;
                self.text.truncate(start);
                kept = false;
                if longest.is_some() && self.reader.give_up() {
                    (self.at, self.has_ended) = (start, true);
                    break;
                }
            }
            let Some(byte) = self.peek()? else {
                if nesting.depth == 0 && !nesting.in_string {
                    break;
                }
                return Err(cut_short("inside the record that starts here").at(self.place(line)));
            };
            match (nesting.in_string, byte) {
                (true, b'"') => nesting.in_string = false,
                (true, b'\\') => self.at += 1,
                (true, b'\n') => return Err(self.broken("the line ends inside a string")),
                (true, _) => {
                    let rest = &self.text[self.at..];
                    self.at += memchr::memchr3(b'"', b'\\', b'\n', rest).unwrap_or(rest.len());
                    continue;
                }
                (_, b',' | b']' | b'}' | b'\n') if nesting.depth == 0 => break,
                (_, b'"') => nesting.in_string = true,
                (_, b'[' | b'{') => nesting.depth += 1,
                (_, b']' | b'}') => nesting.depth -= 1,
                (_, b'\n') => self.line += 1,
                _ => {}
            }
            self.at += 1;
            if nesting.depth > 0 {
                self.at += nesting.pass(self.text.get(self.at..).unwrap_or_default(), &mut self.line);
                if nesting.depth == 0 {
                    break;
                }
            } else if matches!(byte, b']' | b'}') {
                break;
            }
        }
        Ok(kept.then_some(start..self.at))
    }

    fn expect(&mut self, sign: u8, what: &str) -> Result<()> {
        match self.next_sign()? {
            Some(found) if found == sign => self.at += 1,
            Some(_) => return Err(self.broken(&format!("{what} should come here"))),
            None => return Err(self.ended()),
        }
        Ok(())
    }

    /// Passes white space, and gives the byte after it.
    fn next_sign(&mut self) -> Result<Option<u8>> {
        let start = self.at;
        loop {
            // So that no amount of white space takes memory.
            if self.at == self.text.len() {
                self.text.truncate(start);
                self.at = start;
            }
            match self.peek()? {
                Some(byte @ (b' ' | b'\t' | b'\r' | b'\n')) => self.line += u64::from(byte == b'\n'),
                sign => return Ok(sign),
            }
            self.at += 1;
        }
    }

    #[inline]
    fn peek(&mut self) -> Result<Option<u8>> {
        if self.at >= self.text.len() {
            self.reader.append_some(self.read_bytes, &mut self.text)?;
        }
        Ok(self.text.get(self.at).copied())
    }

    pub fn place(&self, line: u64) -> String {
        format!("{}:{line}", self.reader.name)
    }

    fn ended(&self) -> Error {
        let is_object = self.open.last().is_some_and(|open| open.closer == b'}');
        cut_short(if is_object { "inside the JSON object" } else { "inside the JSON array" })
            .at(self.place(self.line))
    }

    /// Nobody can tell where the next record starts after this, so it cannot be skipped.
    fn broken(&self, cause: &str) -> Error {
        let error = Error::data(format!("this is not JSON: {cause}")).at(self.place(self.line));
        if self.is_at_top() {
            error.with_help("if each line is a record, --format jsonl can skip the bad ones")
        } else {
            error
        }
    }
}
