//! Reading the Arrow stream of a block: a schema, one record batch, and the end marker.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::ArrowError;

use crate::error::{Error, Result, damaged};
use crate::samples::Samples;
use crate::schema::Column;

const END_MARKER: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
/// A thread keeps the schema that it met last, and others up to this many bytes of messages.
const KEPT_BYTES: usize = 8 << 10;

thread_local! {
    /// Most blocks of a track start with the same schema, and reading it takes as long as decoding a small block.
    /// The one that was used last is at the back.
    static DECODERS: RefCell<VecDeque<Decoder>> = const { RefCell::new(VecDeque::new()) };
}

/// Has read a schema. It takes the batches of all blocks that start with it as if they were one stream.
struct Decoder {
    schema_message: Vec<u8>,
    stream: StreamDecoder,
    columns: Arc<[Column]>,
}

impl Decoder {
    /// For the blocks that start as `raw` does.
    fn new(raw: &Buffer) -> Result<Self> {
        let no_schema = || damaged("a block is not an Arrow stream: it does not start with a schema");
        // A message starts with a mark and its length, which have four bytes each.
        let length = raw.get(4..).and_then(<[u8]>::first_chunk).ok_or_else(no_schema)?;
        let message =
            raw.get(..(u32::from_le_bytes(*length) as usize).saturating_add(8)).ok_or_else(no_schema)?;
        let mut stream = StreamDecoder::new();
        let batch = stream.decode(&mut raw.slice_with_length(0, message.len())).map_err(unreadable)?;
        stream.finish().map_err(unreadable)?;
        let schema = stream.schema().filter(|_| batch.is_none()).ok_or_else(no_schema)?;
        Ok(Self { schema_message: message.to_vec(), stream, columns: Samples::stored_columns(&schema)? })
    }
}

/// The samples in `raw`, of which there must be `rows`.
pub(crate) fn read(mut raw: Buffer, rows: usize) -> Result<Samples> {
    DECODERS.with_borrow_mut(|decoders| {
        // It is put back only after a whole block, since an error may leave it in the middle of a message.
        let known = decoders.iter().rposition(|decoder| raw.starts_with(&decoder.schema_message));
        let mut decoder = known.and_then(|at| decoders.remove(at)).map_or_else(|| Decoder::new(&raw), Ok)?;
        raw.advance(decoder.schema_message.len());
        let batch = decoder.stream.decode(&mut raw).map_err(unreadable)?;
        let batch = batch.filter(|batch| batch.num_rows() == rows && (raw.is_empty() || *raw == END_MARKER));
        let batch =
            batch.ok_or_else(|| damaged("a block does not hold the samples that the index states"))?;
        let samples = Samples::from_stored(decoder.columns.clone(), batch);
        while decoders.iter().map(|decoder| decoder.schema_message.len()).sum::<usize>() > KEPT_BYTES {
            decoders.pop_front();
        }
        decoders.push_back(decoder);
        Ok(samples)
    })
}

fn unreadable(error: ArrowError) -> Error {
    damaged(format!("a block is not an Arrow stream: {error}"))
}
