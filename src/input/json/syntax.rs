//! What can be wrong with JSON text, and its compact form.

use jiter::{JiterError, JiterErrorType, JsonErrorType};
use shardctl_format::limits::MAX_JSON_DEPTH;

use crate::base::error::Error;
use crate::input::encoding::not_utf8;
use crate::input::too_many_columns;

pub(super) enum Failure {
    Syntax(JiterError),
    NotAnObject,
    NotUtf8,
    TooDeep,
    TooManyColumns,
}

impl From<JiterError> for Failure {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Syntax(error) => syntax_error(&error).with_source(error),
            Failure::NotAnObject => Self::data("the record is not a JSON object, so it has no columns"),
            Failure::NotUtf8 => not_utf8(),
            Failure::TooDeep => Self::data(format!(
                "a value is nested deeper than the depth limit of {MAX_JSON_DEPTH} levels"
            )),
            Failure::TooManyColumns => too_many_columns(),
        }
    }
}

fn syntax_error(error: &JiterError) -> Error {
    use JsonErrorType::*;
    let byte = error.index + 1;
    let JiterErrorType::JsonError(kind) = &error.error_type else {
        return Error::data(format!("this is not JSON: expected a value at byte {byte}"));
    };
    let cut_short = |cause| Error::data(cause).with_help("if the file is cut short, fetch it again");
    match kind {
        EofWhileParsingString => cut_short("the line ends inside a string"),
        EofWhileParsingList | EofWhileParsingObject | EofWhileParsingValue => {
            cut_short("the line ends inside a JSON value")
        }
        RecursionLimitExceeded => Failure::TooDeep.into(),
        InvalidUnicodeCodePoint => Error::data(format!("the text is not valid Unicode at byte {byte}")),
        LoneLeadingSurrogateInHexEscape | UnexpectedEndOfHexEscape => Error::data(format!(
            "the escape before byte {byte} is half of a surrogate pair, which is no character"
        )),
        other => Error::data(format!("this is not JSON: {other} at byte {byte}")),
    }
}

/// Appends the well-formed JSON `text` to `out` without its white space.
pub(super) fn minify(text: &[u8], out: &mut Vec<u8>) -> Result<(), Failure> {
    simdutf8::basic::from_utf8(text).map_err(|_| Failure::NotUtf8)?;
    let (mut at, mut copied, mut depth) = (0, 0, 0);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => at = closing_quote(text, at + 1),
            b'[' | b'{' if depth == MAX_JSON_DEPTH => return Err(Failure::TooDeep),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b' ' | b'\t' | b'\n' | b'\r' => {
                out.extend_from_slice(&text[copied..at]);
                copied = at + 1;
            }
            _ => {}
        }
        at += 1;
    }
    out.extend_from_slice(&text[copied..]);
    Ok(())
}

/// Whether the JSON `text` has more than about `most` values. Only a text long enough for that is looked at.
pub(super) fn has_more_values(text: &[u8], most: u64) -> bool {
    if text.len() as u64 / 2 <= most {
        return false;
    }
    let (mut at, mut commas) = (0, 0);
    while let Some(found) =
        text.get(at..).and_then(|rest| memchr::memchr2(b'"', b',', rest)).filter(|_| commas < most)
    {
        at += found;
        if text[at] == b'"' {
            at = closing_quote(text, at + 1)
        } else {
            commas += 1
        }
        at += 1;
    }
    commas >= most
}

/// Where the string that goes on at `at` ends.
fn closing_quote(text: &[u8], mut at: usize) -> usize {
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found;
        if text[at] == b'"' {
            return at;
        }
        at += 2;
    }
    text.len()
}
