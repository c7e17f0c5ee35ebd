//! JSON Lines: one object a line.

use std::sync::Arc;

use bytes::Bytes;
use shardctl_format::Hash;

use super::json::Records;
use super::source::Source;
use super::{Input, InputOptions, Part, Piece, lines};
use crate::error::Result;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) struct JsonLines(pub Source);

impl Input for JsonLines {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn size(&self) -> Option<u64> {
        self.0.size()
    }

    fn stamp(&self) -> Option<Hash> {
        self.0.stamp()
    }

    fn place(&self, record: u64) -> String {
        format!("{}:{}", self.0.name, record + 1)
    }

    fn parts(&self, options: &Arc<InputOptions>) -> Result<Vec<Part>> {
        Ok(vec![lines::part(&self.0, options, decode)])
    }
}

fn decode(text: &Bytes, options: &InputOptions) -> Result<Piece> {
    let (mut records, mut start, mut line) = (Records::new(text, options), 0, 0);
    while start < text.len() {
        let next = memchr::memchr(b'\n', &text[start..]).map_or(text.len(), |at| start + at + 1);
        // On any line, since files with a mark get concatenated.
        if text[start..].starts_with(BYTE_ORDER_MARK) {
            start += BYTE_ORDER_MARK.len();
        }
        let length = text[start..next].trim_ascii_end().len();
        if length > 0 {
            records.push(line, start..start + length)?;
        }
        (start, line) = (next, line + 1);
    }
    records.finish(line)
}
