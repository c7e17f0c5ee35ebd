//! JSON Lines, as `cat` prints them.

use bytes::Bytes;
use shardctl_format::Schema;

use super::columns::warn_of_lost_types;
use super::{Chunk, ChunkSize, Format, Target};
use crate::base::error::Result;
use crate::base::observer::Observer;
use crate::commands::cat::json_lines;

pub(super) struct JsonLines(Schema);

impl JsonLines {
    pub fn new(schema: &Schema, observer: &dyn Observer) -> Self {
        let plain = schema.plain();
        warn_of_lost_types(Format::Jsonl, &plain.columns, observer);
        Self(plain)
    }
}

impl Target for JsonLines {
    type Encoded = Bytes;
    type State = ();

    fn schema(&self) -> &Schema {
        &self.0
    }

    fn chunk_size(&self) -> ChunkSize {
        ChunkSize::adding(self.0.columns.iter().map(|column| column.name.len() + r#""":,"#.len()).sum())
    }

    fn encode(&self, chunk: Chunk) -> Result<Bytes> {
        Ok(chunk
            .batches
            .iter()
            .map(|batch| json_lines(batch, usize::MAX))
            .collect::<Result<Vec<_>>>()?
            .concat()
            .into())
    }

    fn add(&self, (): &mut (), lines: Bytes) -> Result<Bytes> {
        Ok(lines)
    }

    fn end_part(&self, (): &mut ()) -> Result<Vec<Bytes>> {
        Ok(Vec::new())
    }
}
