//! `cat`: samples as JSON Lines, or as an Arrow stream.

use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::SchemaRef;
use shardctl_format::{JsonWriter, Samples, Schema};

use crate::base::error::Result;
use crate::read::Scan;
use crate::read::stream::Loader;

/// What is printed, piece by piece.
type Printed = Box<dyn Iterator<Item = Result<Vec<u8>>>>;

#[derive(Clone, Copy)]
pub(crate) enum Output {
    /// With the first `most_bytes` of each binary value.
    Lines {
        most_bytes: usize,
    },
    Arrow,
}

/// The samples of `scan`, a block at a time.
pub(crate) fn scanned(scan: Scan, output: Output) -> Result<Printed> {
    let Output::Lines { most_bytes } = output else {
        let batches = scan.batches()?;
        return arrow_stream(batches.schema(), batches);
    };
    Ok(Box::new(scan.map(scan.schema()?.plain(), move |batch| json_lines(&batch, most_bytes))))
}

/// The first `limit` samples of the first epoch of `loader`, a few batches at a time.
pub(crate) fn streamed(loader: &Loader, mut limit: u64, output: Output) -> Result<Printed> {
    let bundles = loader.start()?.into_bundles().map(move |bundle| -> Result<RecordBatch> {
        let bundle = bundle?;
        let rows = bundle.num_rows().min(usize::try_from(limit).unwrap_or(usize::MAX));
        limit -= rows as u64;
        Ok(bundle.slice(0, rows))
    });
    let Output::Lines { most_bytes } = output else {
        let schema = Schema::from_arrow(&loader.schema())?.plain();
        let arrow = schema.to_arrow();
        return arrow_stream(
            arrow.clone(),
            bundles.map(move |bundle| Ok(Samples::from_batch(&bundle?)?.0.to_batch(&schema, &arrow)?)),
        );
    };
    Ok(Box::new(bundles.map(move |bundle| json_lines(&bundle?, most_bytes))))
}

fn arrow_stream(
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>> + 'static,
) -> Result<Printed> {
    let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
    Ok(Box::new(batches.map(Some).chain([None]).flat_map(move |batch| {
        let written = match batch {
            Some(batch) => batch.and_then(|batch| Ok(writer.write(&batch)?)),
            None => writer.finish().map_err(Into::into),
        };
        let mut bytes = std::mem::take(writer.get_mut());
        // Readers take a stream that stops between two messages for a whole one. This starts another.
        if written.is_err() {
            bytes.extend([0xff; 5]);
        }
        std::iter::once(Ok(bytes)).chain(written.err().map(Err))
    })))
}

/// Each row of `batch` as one line, with the first `most_bytes` of each binary value.
pub(crate) fn json_lines(batch: &RecordBatch, most_bytes: usize) -> Result<Vec<u8>> {
    let (writer, mut lines) = (JsonWriter::shortened(batch, most_bytes)?, Vec::new());
    for row in 0..batch.num_rows() {
        writer.write(row, &mut lines);
        lines.push(b'\n');
    }
    Ok(lines)
}
