//! Text in other encodings than UTF-8, and with other line ends than LF.

use std::io::{self, Cursor, Read};

use bytes::Bytes;
use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::source::{HEAD_BYTES, Source, Stream};
use super::{Format, InputOptions};
use crate::base::error::{Error, Result};

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
pub(super) const NOT_UTF8: &str = "the text is not UTF-8";
pub(super) const NAME_THE_ENCODING: &str = "--encoding names the file's encoding, such as windows-1252";

/// Signs of Windows-1252. The letters are missing whose bytes are common ones in other code pages.
const WESTERN: &str = "àáâãäåçèéêëíîïñòóôöùúüßÀÁÂÃÄÅÇÈÉÊÍÑÓÔÖÚÜ€‚„…‘’“”•–—™\u{a0}¡§©«®°±²µ·»×";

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
    let known =
        Encoding::for_bom(&head).map(|(encoding, _)| encoding).or(options.encoding).or_else(|| utf16(&head));
    // JSON is Unicode by definition, so there a stray byte is more likely damage.
    let may_guess = matches!(format, Some(Format::Csv | Format::Tsv | Format::Text));
    let is_utf8 = || str::from_utf8(&head).err().is_none_or(|error| error.error_len().is_none());
    let guessed = known.is_none() && may_guess && !is_utf8() && looks_western(&head);
    let Some(encoding) = known.or(guessed.then_some(WINDOWS_1252)).filter(|encoding| *encoding != UTF_8)
    else {
        return Ok((source, head));
    };
    if guessed {
        warnings
            .push("it is not UTF-8, and was read as Windows-1252; --encoding names another encoding".into());
    }
    let source = source.filtered(move |stored| {
        let decoder = Some(encoding.new_decoder_with_bom_removal());
        Ok(Box::new(Transcoder { stored, decoder, guessed, ready: Cursor::default() }))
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

/// Whether what is not ASCII is a Western letter or sign here and there, and never UTF-8.
fn looks_western(bytes: &[u8]) -> bool {
    let is_western = |run: &[u8]| {
        let signs = WINDOWS_1252.decode_without_bom_handling(run).0;
        run.len() <= 3 && str::from_utf8(run).is_err() && signs.chars().all(|sign| WESTERN.contains(sign))
    };
    bytes.split(u8::is_ascii).filter(|run| !run.is_empty()).all(is_western)
}

struct Transcoder {
    stored: Stream,
    /// Until the end.
    decoder: Option<encoding_rs::Decoder>,
    guessed: bool,
    ready: Cursor<Vec<u8>>,
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.position() == self.ready.get_ref().len() as u64
            && let Some(decoder) = &mut self.decoder
        {
            let mut stored = Vec::new();
            let last = self.stored.by_ref().take(HEAD_BYTES).read_to_end(&mut stored)? == 0;
            if self.guessed && !looks_western(&stored) {
                let error = Error::data("the text is not UTF-8, and only its start looks like Windows-1252");
                return Err(error.with_help(NAME_THE_ENCODING).into());
            }
            // No byte becomes more than three, and the decoder may hold a few from before.
            let (mut text, mut rest, mut length) = (vec![0; 3 * stored.len() + 32], &stored[..], 0);
            loop {
                let (result, read, written) =
                    decoder.decode_to_utf8_without_replacement(rest, &mut text[length..], last);
                (rest, length) = (&rest[read..], length + written);
                match result {
                    DecoderResult::InputEmpty => break,
                    DecoderResult::OutputFull => text.resize(2 * text.len(), 0),
                    // No UTF-8 has this byte, so the record is refused with its place.
                    DecoderResult::Malformed(..) => {
                        text.insert(length, 0xff);
                        length += 1;
                    }
                }
            }
            text.truncate(length);
            self.ready = Cursor::new(text);
            self.decoder.take_if(|_| last);
        }
        self.ready.read(buffer)
    }
}

/// `source` with LF for CR, if its lines end in CR alone.
pub(super) fn with_line_feeds(source: Source, head: &[u8]) -> Result<Source> {
    // The last byte may be the first half of a CRLF.
    let before_last = if head.len() as u64 == HEAD_BYTES { &head[..head.len() - 1] } else { head };
    if head.contains(&b'\n') || !before_last.contains(&b'\r') {
        return Ok(source);
    }
    source.filtered(|stored| Ok(Box::new(LineFeeds(stored))))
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
