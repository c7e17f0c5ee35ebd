//! Text in other encodings than UTF-8, and with other line ends than LF.

use std::io::{self, BufReader, Read};

use bytes::Bytes;
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_rw::{DecodingReader, MalformedError};

use super::source::{HEAD_BYTES, Source, Stream};
use super::{Format, InputOptions};
use crate::base::error::{Error, Result};

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) fn not_utf8() -> Error {
    Error::data("the text is not UTF-8")
        .with_help("--encoding names the file's encoding, such as windows-1252")
}

/// `source` as UTF-8, and its head.
pub(super) fn to_utf8(
    source: Source,
    head: Bytes,
    format: Option<Format>,
    options: &InputOptions,
    warnings: &mut Vec<String>,
) -> Result<(Source, Bytes)> {
    if matches!(head[..], [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..]) {
        return Err(Error::data("the text is UTF-32").at(&source.name).with_help("save it as UTF-8"));
    }
    let marked = Encoding::for_bom(&head).map(|(encoding, _)| encoding);
    let mut encoding = marked.or(options.encoding).or_else(|| utf16(&head));
    // JSON is Unicode by definition, so there a stray byte is more likely damage.
    if encoding.is_none()
        && matches!(format, Some(Format::Csv | Format::Tsv | Format::Text))
        && is_western(&head)
    {
        warnings
            .push("it is not UTF-8, and was read as Windows-1252; --encoding names another encoding".into());
        encoding = Some(WINDOWS_1252);
    }
    let Some(encoding) = encoding.filter(|encoding| *encoding != UTF_8) else { return Ok((source, head)) };
    let source = source.transformed(move |stored| {
        let text = DecodingReader::new(BufReader::new(stored), encoding.new_decoder_with_bom_removal());
        Ok(Box::new(MarksMalformed(text)))
    })?;
    let head = source.head()?;
    Ok((source, head))
}

/// UTF-16 without a byte order mark shows in the zero byte that each ASCII character has.
fn utf16(head: &[u8]) -> Option<&'static Encoding> {
    let units = head.as_chunks::<2>().0;
    let is_text = |byte: u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let mostly = |low: usize| {
        let ascii = units.iter().filter(|unit| is_text(unit[low]) && unit[1 - low] == 0).count();
        ascii > 1 && 2 * ascii > units.len()
    };
    [(0, UTF_16LE), (1, UTF_16BE)].into_iter().find(|(low, _)| mostly(*low)).map(|(_, encoding)| encoding)
}

/// Whether `head` is Windows-1252. Text with any UTF-8 in it is damaged UTF-8 instead.
fn is_western(head: &[u8]) -> bool {
    let is_utf8 = |run: &[u8]| !run.is_empty() && str::from_utf8(run).is_ok();
    if head.is_ascii() || head.split(u8::is_ascii).any(is_utf8) {
        return false;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(head, (head.len() as u64) < HEAD_BYTES);
    // A Western domain tips the balance where a few accents would fit several code pages.
    detector.guess(Some(b"fr"), Utf8Detection::Allow) == WINDOWS_1252
}

/// Gives a byte that no UTF-8 has for what cannot be decoded, so that only that record is refused.
struct MarksMalformed(DecodingReader<BufReader<Stream>>);

impl Read for MarksMalformed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if MalformedError::wrapped_in(&error).is_some() => [0xff].as_slice().read(buffer),
            read => read,
        }
    }
}

/// `source` with LF for CR, if its lines end in CR alone.
pub(super) fn with_line_feeds(source: Source, head: &[u8]) -> Result<Source> {
    // The last byte may be the first half of a CRLF.
    let before_last = if head.len() as u64 == HEAD_BYTES { &head[..head.len() - 1] } else { head };
    if head.contains(&b'\n') || !before_last.contains(&b'\r') {
        return Ok(source);
    }
    source.transformed(|stored| Ok(Box::new(LineFeeds(stored))))
}

struct LineFeeds(Stream);

impl Read for LineFeeds {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        if buffer[..read].contains(&b'\n') {
            let error = Error::data("the first lines end in CR, and later ones in LF");
            return Err(error.with_help("save the file with one kind of line end").into());
        }
        buffer[..read].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(read)
    }
}
