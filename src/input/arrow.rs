//! Arrow IPC, as a file or as a stream.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_ipc::Block;
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::reader::{FileDecoder, StreamReader, read_footer_length};
use arrow_schema::ArrowError;

use super::file::{File, Reader, Unit, sequential};
use super::source::{Source, cut_short};
use super::tables::Table;
use super::{Input, InputOptions, Part, Piece, lazy_part};
use crate::base::error::{Error, Result};
use crate::base::panics::catch_bad_data;
use crate::base::parallel::Job;

pub(super) const FILE_MARK: &[u8] = b"ARROW1";
pub(super) const STREAM_MARK: &[u8] = &[0xff; 4];
const ROW: Unit = Unit::Named("row");
const UNENDED: &str = "an Arrow stream has no end mark, so it may be cut short";

pub(super) fn open(source: Source, is_file: bool) -> Result<Box<dyn Input>> {
    Ok(if is_file {
        File::input(source.seekable()?, ROW, |source, options| catch_bad_data(|| batches(source, options)))
    } else {
        File::input(source, ROW, |source, options| Ok(stream(source, options.clone())))
    })
}

/// A part for each record batch of a file.
fn batches(source: &Source, options: &InputOptions) -> Result<Vec<Part>> {
    let (size, no_footer) = (source.size().unwrap_or_default(), || cut_short("without Arrow's footer"));
    let footer_end = size.checked_sub(10).ok_or_else(no_footer)?;
    let trailer = source.read_at(footer_end..size)?.first_chunk().copied().unwrap_or_default();
    let length = read_footer_length(trailer).map_err(|_| no_footer())?;
    let footer = source.read_at(footer_end.checked_sub(length as u64).ok_or_else(no_footer)?..footer_end)?;
    let footer = arrow_ipc::root_as_footer(&footer).map_err(|_| Error::data("Arrow's footer is damaged"))?;
    let schema = footer.schema().ok_or_else(|| Error::data("Arrow's footer has no schema"))?;
    if !schema.endianness().equals_to_target_endianness() {
        return Err(Error::data("the file is big-endian, which is not supported"));
    }
    let schema = Arc::new(try_fb_to_schema(schema)?);
    let table = Arc::new(Table::new(&schema, options));
    let mut decoder = FileDecoder::new(schema, footer.version());
    for block in footer.dictionaries().iter().flatten() {
        decoder.read_dictionary(block, &read_block(source, block)?)?;
    }
    let blocks: Vec<Block> = footer.recordBatches().iter().flatten().copied().collect();
    let (decoder, in_blocks) =
        (Arc::new(decoder), blocks.iter().map(block_bytes).fold(0, u64::saturating_add));
    let mut parts: Vec<Part> =
        vec![Box::new([Ok(table.opening(size.saturating_sub(in_blocks)))].into_iter())];
    parts.extend(blocks.into_iter().map(|block| {
        let (source, decoder, table) = (source.clone(), decoder.clone(), table.clone());
        lazy_part(move || {
            let records = decoder.read_record_batch(&block, &read_block(&source, &block)?)?;
            let records = records.ok_or_else(|| Error::data("Arrow's footer points at no record batch"))?;
            Ok(table.jobs(&records.project(&table.positions)?, block_bytes(&block)).into_iter().map(Ok))
        })
    }));
    Ok(parts)
}

fn block_bytes(block: &Block) -> u64 {
    block.bodyLength().unsigned_abs().saturating_add(block.metaDataLength().unsigned_abs().into())
}

fn read_block(source: &Source, block: &Block) -> Result<Buffer> {
    let start = block.offset().unsigned_abs();
    Ok(source.read_at(start..start.saturating_add(block_bytes(block)))?.into())
}

fn stream(source: &Source, options: Arc<InputOptions>) -> Vec<Part> {
    sequential(source, move |reader| {
        let mut streams = Streams { options, unopened: Some(reader), open: None, ready: VecDeque::new() };
        Ok(move || streams.next())
    })
}

/// One stream, or several that were concatenated.
struct Streams {
    options: Arc<InputOptions>,
    unopened: Option<Reader>,
    open: Option<(StreamReader<Reader>, Table)>,
    ready: VecDeque<Job<Piece>>,
}

impl Streams {
    fn next(&mut self) -> Result<Option<Job<Piece>>> {
        if let Some(job) = self.ready.pop_front() {
            return Ok(Some(job));
        }
        if let Some(reader) = self.unopened.take() {
            let batches = StreamReader::try_new(reader, None).map_err(damaged)?;
            let table = Table::new(&batches.schema(), &self.options);
            return Ok(Some(self.open.insert((batches, table)).1.opening(0)));
        }
        let Some((batches, table)) = &mut self.open else { return Ok(None) };
        let before = batches.get_ref().position;
        if let Some(records) = batches.next().transpose().map_err(damaged)? {
            self.ready.extend(table.jobs(&records.project(&table.positions)?, 0));
            return self.next();
        }
        let mut reader = std::mem::replace(batches.get_mut(), Reader::new(Box::new(std::io::empty())));
        self.open = None;
        match reader.position - before {
            0 => Ok(Some(Job::new(0, || {
                Ok(Piece { remarks: [(UNENDED.into(), 1)].into(), ..Piece::default() })
            }))),
            1..4 => Err(cut_short("inside an Arrow message")),
            _ => {
                self.unopened = (!reader.at_end()?).then_some(reader);
                self.next()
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
