//! What can be wrong with JSON text, and its compact form.

use jiter::{JiterError, JiterErrorType, JsonErrorType};
use shardctl_format::limits::{MAX_COLUMNS, MAX_JSON_DEPTH};

use crate::input::encoding::{NAME_THE_ENCODING, NOT_UTF8};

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

const CUT_SHORT: Option<&str> = Some("if the file is cut short, fetch it again");

impl Failure {
    /// The cause, and what may get past it.
    pub fn describe(&self) -> (String, Option<&'static str>) {
        use JsonErrorType::*;
        let (error, byte) = match self {
            Self::Syntax(error) => (&error.error_type, error.index + 1),
            Self::NotAnObject => {
                return ("the record is not a JSON object, so it has no columns".into(), None);
            }
            Self::NotUtf8 => return (NOT_UTF8.into(), Some(NAME_THE_ENCODING)),
            Self::TooDeep => {
                return (
                    format!("a value is nested deeper than the depth limit of {MAX_JSON_DEPTH} levels"),
                    None,
                );
            }
            Self::TooManyColumns => {
                let cause = format!("the record has more than the limit of {MAX_COLUMNS} columns");
                return (cause, Some("--columns chooses some"));
            }
        };
        match error {
            JiterErrorType::JsonError(EofWhileParsingString) => {
                ("the line ends inside a string".into(), CUT_SHORT)
            }
            JiterErrorType::JsonError(EofWhileParsingList | EofWhileParsingObject | EofWhileParsingValue) => {
                ("the line ends inside a JSON value".into(), CUT_SHORT)
            }
            JiterErrorType::JsonError(RecursionLimitExceeded) => Self::TooDeep.describe(),
            JiterErrorType::JsonError(InvalidUnicodeCodePoint) => {
                (format!("the text is not valid Unicode at byte {byte}"), None)
            }
            JiterErrorType::JsonError(LoneLeadingSurrogateInHexEscape | UnexpectedEndOfHexEscape) => (
                format!("the escape before byte {byte} is half of a surrogate pair, which is no character"),
                None,
            ),
            JiterErrorType::JsonError(other) => (format!("this is not JSON: {other} at byte {byte}"), None),
            JiterErrorType::WrongType { .. } => {
                (format!("this is not JSON: expected a value at byte {byte}"), None)
            }
        }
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
