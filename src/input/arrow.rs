//! Arrow IPC, as a file or as a stream.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_ipc::Block;
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::reader::{FileDecoder, StreamReader, read_footer_length};
use arrow_schema::ArrowError;

use super::file::{self, Reader, Splitter};
use super::source::{Source, cut_short};
use super::tables::Table;
use super::{Contents, Decoded, Input, InputOptions, Part, lazy};
use crate::base::error::{Error, Result};
use crate::base::panics::catch_bad_data;
use crate::base::parallel::Job;

pub(super) const FILE_MARK: &[u8] = b"ARROW1";
pub(super) const STREAM_MARK: &[u8] = &[0xff; 4];
const UNENDED: &str = "an Arrow stream has no end mark, so it may be cut short";

pub(super) fn input(source: Source, is_file: bool) -> Result<Input> {
    if is_file {
        return Ok(file::input(source.seekable()?, "row", |source, options| batches(source, options)));
    }
    let open = |reader| Ok(Streams { unopened: Some(reader), open: None, ready: VecDeque::new() });
    Ok(file::sequential(source, "row", open))
}

/// A part for each record batch of a file.
fn batches(source: &Source, options: &InputOptions) -> Result<Contents> {
    let (size, no_footer) = (source.size().unwrap_or_default(), || cut_short("without Arrow's footer"));
    let footer_end = size.checked_sub(10).ok_or_else(no_footer)?;
    let trailer = source.read_at(footer_end..size)?.first_chunk().copied().unwrap_or_default();
    let length = read_footer_length(trailer).map_err(|error| no_footer().with_source(error))?;
    let footer = source.read_at(footer_end.checked_sub(length as u64).ok_or_else(no_footer)?..footer_end)?;
    let footer = arrow_ipc::root_as_footer(&footer)
        .map_err(|error| Error::data("Arrow's footer is damaged").with_source(error.to_string()))?;
    let schema = footer.schema().ok_or_else(|| Error::data("Arrow's footer has no schema"))?;
    if !schema.endianness().equals_to_target_endianness() {
        return Err(Error::data("the file is big-endian, which is not supported"));
    }
    let schema = Arc::new(catch_bad_data(|| Ok(try_fb_to_schema(schema)?))?);
    let blocks: Vec<Block> = footer.recordBatches().iter().flatten().copied().collect();
    // The number of each batch's first row. Reading them costs a request each, so they stay 0 unless an index needs them.
    let mut firsts = vec![0; blocks.len() + 1];
    let count_rows = || {
        for (position, block) in blocks.iter().enumerate() {
            let Some(rows) = row_count(source, block)? else { return Ok(None) };
            firsts[position + 1] = rows.saturating_add(firsts[position]);
        }
        Ok(firsts.last().copied())
    };
    let table = Arc::new(Table::new(&schema, options).with_index(&schema, options, count_rows)?);
    let mut decoder = FileDecoder::new(schema, footer.version());
    for block in footer.dictionaries().iter().flatten() {
        let bytes = read_block(source, block)?;
        catch_bad_data(|| Ok(decoder.read_dictionary(block, &bytes)?))?;
    }
    let decoder = Arc::new(decoder);
    let part = |(block, first): (Block, u64)| {
        let (source, decoder, table, size) =
            (source.clone(), decoder.clone(), table.clone(), block_bytes(&block));
        let jobs = lazy(move || {
            let bytes = read_block(&source, &block)?;
            let records = catch_bad_data(|| Ok(decoder.read_record_batch(&block, &bytes)?))?;
            let records = records.ok_or_else(|| Error::data("Arrow's footer points at no record batch"))?;
            Ok(table.jobs(&records.project(&table.positions)?, first, size).into_iter().map(Ok))
        });
        Part { size, jobs }
    };
    Ok(table.contents(size, blocks.into_iter().zip(firsts).map(part)))
}

fn row_count(source: &Source, block: &Block) -> Result<Option<u64>> {
    let start = block.offset().unsigned_abs();
    let header = source.read_at(start..start.saturating_add(block.metaDataLength().unsigned_abs().into()))?;
    // The message comes after its length.
    let message = header.strip_prefix(STREAM_MARK).unwrap_or(&header).get(4..).unwrap_or_default();
    let batch = arrow_ipc::root_as_message(message).ok().and_then(|message| message.header_as_record_batch());
    Ok(batch.map(|batch| batch.length().unsigned_abs()))
}

fn block_bytes(block: &Block) -> u64 {
    block.bodyLength().unsigned_abs().saturating_add(block.metaDataLength().unsigned_abs().into())
}

fn read_block(source: &Source, block: &Block) -> Result<Buffer> {
    let start = block.offset().unsigned_abs();
    Ok(source.read_at(start..start.saturating_add(block_bytes(block)))?.into())
}

/// One stream, or several that were concatenated.
struct Streams {
    unopened: Option<Reader>,
    open: Option<(StreamReader<Reader>, Table)>,
    ready: VecDeque<Job<Decoded>>,
}

impl Splitter for Streams {
    fn next_job(&mut self) -> Result<Option<Job<Decoded>>> {
        if let Some(job) = self.ready.pop_front() {
            return Ok(Some(job));
        }
        if let Some(reader) = self.unopened.take() {
            let batches = catch_bad_data(|| StreamReader::try_new(reader, None).map_err(damaged))?;
            let (schema, options) = (batches.schema(), &batches.get_ref().options);
            let table = Table::new(&schema, options).with_index(&schema, options, || Ok(None))?;
            return Ok(Some(self.open.insert((batches, table)).1.opening(0)));
        }
        let Some((batches, table)) = &mut self.open else { return Ok(None) };
        let before = batches.get_ref().position;
        if let Some(records) = catch_bad_data(|| batches.next().transpose().map_err(damaged))? {
            self.ready.extend(table.jobs(&records.project(&table.positions)?, 0, 0));
            return self.next_job();
        }
        // The library does not give its reader back, so an empty one takes its place.
        let empty = Reader::new(Box::new(std::io::empty()), Arc::default(), Arc::default());
        let mut reader = std::mem::replace(batches.get_mut(), empty);
        self.open = None;
        match reader.position - before {
            0 => Ok(Some(Job::new(0, || {
                Ok(Decoded { warnings: [(UNENDED.into(), 1)].into(), ..Decoded::default() })
            }))),
            1..4 => Err(cut_short("inside an Arrow message")),
            _ => {
                self.unopened = (!reader.at_end()?).then_some(reader);
                self.next_job()
            }
        }
    }
}

fn damaged(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
            cut_short("inside an Arrow message")
        }
        other => other.into(),
    }
}
