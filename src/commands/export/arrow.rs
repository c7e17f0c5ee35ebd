//! The Arrow IPC file format, not compressed, so that readers can map it into memory.

use arrow_array::RecordBatch;
use arrow_ipc::writer::FileWriter;
use bytes::Bytes;
use shardctl_format::Schema;

use super::columns::{retyped, spelled_out};
use super::{Chunk, ChunkSize, Target};
use crate::base::error::Result;

type Writer = FileWriter<Vec<u8>>;

pub(super) struct Arrow(Schema);

impl Arrow {
    /// A file has one dictionary a column. It would grow with the dataset and could outgrow its
    /// keys, so the values are written instead.
    pub fn new(schema: &Schema) -> Self {
        Self(retyped(schema, &spelled_out))
    }

    fn take_or_start(&self, writer: &mut Option<Writer>) -> Result<Writer> {
        Ok(writer.take().map_or_else(|| FileWriter::try_new(Vec::new(), &self.0.to_arrow()), Ok)?)
    }
}

impl Target for Arrow {
    type Encoded = Vec<RecordBatch>;
    type State = Option<Writer>;

    fn schema(&self) -> &Schema {
        &self.0
    }

    fn chunk_size(&self) -> ChunkSize {
        // Each slice of a view column would bring the whole block's buffer along.
        ChunkSize { cuts_blocks: false, ..ChunkSize::adding(0) }
    }

    fn encode(&self, chunk: Chunk) -> Result<Vec<RecordBatch>> {
        Ok(chunk.batches)
    }

    fn add(&self, state: &mut Option<Writer>, batches: Vec<RecordBatch>) -> Result<Bytes> {
        let writer = self.take_or_start(state)?;
        let writer = state.insert(writer);
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        Ok(std::mem::take(writer.get_mut()).into())
    }

    fn end_part(&self, state: &mut Option<Writer>) -> Result<Vec<Bytes>> {
        Ok(vec![self.take_or_start(state)?.into_inner()?.into()])
    }
}
