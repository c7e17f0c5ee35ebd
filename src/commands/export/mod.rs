//! `export`: a dataset in the formats of other tools.

mod arrow;
mod chunks;
mod columns;
mod files;
mod format;
mod jsonl;
mod mds;
mod megatron;
mod output;
mod parquet;
mod webdataset;

use std::ffi::OsStr;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use chunks::{Chunk, ChunkSize};
pub(crate) use format::Format;
use output::Output;
use serde::Serialize;
use shardctl_format::{Handle, Schema};

use crate::base::error::{Error, Result};
use crate::base::large;
use crate::base::parallel::Job;
use crate::dataset::{Dataset, refuse_own_files};
use crate::expr::filter::Filter;
use crate::read::Scan;

/// A row group outweighs all that may wait for a thread. Counted in full, one would run at a time.
/// A sample that is far larger than a row group counts for more.
const HEAVIEST_JOB: u64 = 4 << 20;

pub(crate) struct ExportOptions {
    /// `None` leaves it to the extension.
    pub format: Option<Format>,
    pub columns: Option<Vec<String>>,
    pub range: Range<u64>,
    /// Those of the range that meet it are numbered anew, from 0.
    pub condition: Option<String>,
    pub part_size: Option<u64>,
    pub overwrite: bool,
}

/// What an export wrote.
#[derive(Serialize)]
pub(crate) struct Exported {
    /// The output, as messages name it.
    #[serde(skip)]
    pub place: String,
    pub format: Format,
    pub samples: u64,
    pub files: u64,
    pub bytes: u64,
}

/// A format that is written: chunks are encoded on the pool, and then put into parts in order.
trait Target: Send + Sync + 'static {
    type Encoded: Send + 'static;
    /// What is remembered from one chunk to the next.
    type State: Default;

    /// The types in which it takes the samples.
    fn schema(&self) -> &Schema;

    fn chunk_size(&self) -> ChunkSize;

    fn encode(&self, chunk: Chunk) -> Result<Self::Encoded>;

    /// The next bytes of the current part.
    fn add(&self, state: &mut Self::State, encoded: Self::Encoded) -> Result<Bytes>;

    /// Takes out of `encoded` the values that are not among its bytes, each with its place in those.
    /// Only a target that is given a [streamed](Scan::streamed) scan has any.
    fn take_handles(_encoded: &mut Self::Encoded) -> Vec<(usize, Handle)> {
        Vec::new()
    }

    /// The last bytes of the current part, to which nothing may have been added.
    fn end_part(&self, state: &mut Self::State) -> Result<Vec<Bytes>>;

    /// Writes the further files of the part that has just ended, if the format has any.
    fn after_part(&self, _state: &mut Self::State, _output: &mut Output) -> Result<()> {
        Ok(())
    }

    /// The file that lists the parts, if the format has one.
    fn index(&self, _state: Self::State) -> Option<Bytes> {
        None
    }
}

/// About how much memory each thread of an export to `path` takes. One for Parquet holds whole row groups.
pub(crate) fn bytes_a_thread(path: &OsStr, format: Option<Format>) -> Result<u64> {
    Ok(if Format::choose(path, format)?.0 == Format::Parquet { 128 << 20 } else { 48 << 20 })
}

pub(crate) fn export(dataset: &Dataset, path: &OsStr, options: ExportOptions) -> Result<Exported> {
    refuse_own_files(path, dataset.context())?;
    let (format, file) = Format::choose(path, options.format)?;
    let part_size = match (&file, options.part_size) {
        (None, size) => format.part_size(size)?,
        (Some(_), None) => u64::MAX,
        (Some(_), Some(_)) => {
            return Err(Error::usage("--part-size is for a folder of parts, and this names one file")
                .at(path.display())
                .with_help("end the name with `/`, or leave out its extension"));
        }
    };
    let end = options.range.end.min(dataset.len());
    let mut samples = options.range.start.min(end)..end;
    let observer = dataset.context().observer.as_ref();
    if samples.is_empty() && !dataset.is_empty() {
        observer.warn(&format!("--range holds no sample: the dataset has {}", dataset.len()));
    }
    let sample_bytes = dataset.content().logical_bytes().div_ceil(dataset.len().max(1));
    let mut dataset = dataset.clone();
    if let Some(condition) = &options.condition {
        dataset = dataset.only(&Filter::parse(condition)?.matching(&dataset, samples, u64::MAX)?)?;
        samples = 0..dataset.len();
        if samples.is_empty() {
            observer.warn("no sample meets --where");
        }
    }
    let mut scan = dataset.scan().range(samples.clone());
    if let Some(columns) = options.columns {
        scan = scan.columns(columns);
    }
    let (schema, context) = (scan.schema()?, dataset.context());
    if schema.columns.is_empty() && !samples.is_empty() && !matches!(format, Format::Jsonl | Format::Arrow) {
        return Err(Error::data(format!("{format} cannot hold samples that have no column")));
    }
    let output = match file {
        _ if format == Format::Files => {
            return files::export(scan, samples, path, options.overwrite, context);
        }
        Some((folder, name)) => Output::file(&folder, name, options.overwrite, context)?,
        None => Output::folder(path, format, options.overwrite, context)?,
    };
    let scan = if format == Format::Webdataset { scan.streamed() } else { scan };
    let run = Export { dataset: &dataset, scan, samples, sample_bytes, format, part_size, output };
    match format {
        Format::Jsonl => run.write(jsonl::JsonLines::new(&schema, observer)),
        Format::Parquet => run.write(parquet::Parquet::new(&schema)?),
        Format::Arrow => run.write(arrow::Arrow::new(&schema)),
        Format::Webdataset => run.write(webdataset::WebDataset::new(&schema, dataset.len(), observer)?),
        Format::Mds => {
            let target = mds::Mds::new(&run.scan, observer)?;
            run.write(target)
        }
        Format::Megatron => run.write(megatron::Megatron::new(&schema, observer)?),
        Format::Files => unreachable!("files have no parts"),
    }
}

struct Export<'a> {
    dataset: &'a Dataset,
    scan: Scan,
    samples: Range<u64>,
    /// The mean, for the progress bar.
    sample_bytes: u64,
    format: Format,
    part_size: u64,
    output: Output,
}

impl Export<'_> {
    fn write<T: Target>(self, target: T) -> Result<Exported> {
        let Self { dataset, scan, samples, sample_bytes, format, part_size, mut output } = self;
        let (target, context) = (Arc::new(target), dataset.context());
        context.observer.begin("export", Some(sample_bytes * (samples.end - samples.start)));

        let batches = chunks::batches(&scan, target.schema(), dataset.columns());
        let jobs =
            chunks::chunks(batches, samples.start, target.chunk_size().within(part_size)).map(|chunk| {
                let (chunk, target) = (chunk?, target.clone());
                let (size, rows) = (chunk.size, chunk.rows());
                Ok(Job::new(size.min(HEAVIEST_JOB.max(size / 8)), move || {
                    Ok((size, rows, target.encode(chunk)?))
                }))
            });
        let end_part = |state: &mut T::State, output: &mut Output| {
            target.end_part(state)?.into_iter().try_for_each(|bytes| output.write(bytes))?;
            output.end_file()?;
            target.after_part(state, output)
        };
        let (mut state, mut filled, mut written) = (T::State::default(), 0, 0);
        for result in context.pool.run(jobs) {
            let (size, rows, mut encoded) = result?;
            if filled > 0 && filled + size > part_size {
                end_part(&mut state, &mut output)?;
                filled = 0;
            }
            let (handles, mut streamed) = (T::take_handles(&mut encoded), 0);
            let (bytes, mut start) = (target.add(&mut state, encoded)?, 0);
            for (place, handle) in handles {
                output.write(bytes.slice(std::mem::replace(&mut start, place)..place))?;
                large::read(handle, |segment| {
                    context.observer.advance(segment.len() as u64);
                    output.write(segment)
                })?;
                streamed += handle.length;
            }
            output.write(bytes.slice(start..))?;
            filled += size;
            written += rows;
            context.observer.advance((rows * sample_bytes).saturating_sub(streamed));
        }
        end_part(&mut state, &mut output)?;
        let place = output.place();
        let (files, bytes) = output.finish(target.index(state))?;
        Ok(Exported { place, format, samples: written, files, bytes })
    }
}
