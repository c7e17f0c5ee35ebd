//! `cat`: samples as JSON Lines.

use arrow_array::RecordBatch;
use shardctl_format::JsonWriter;

use crate::base::error::Result;
use crate::read::Scan;
use crate::read::stream::Loader;

/// The lines of `scan`, a block at a time.
pub(crate) fn lines(scan: &Scan) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<>> {
    Ok(scan.map(scan.schema()?.plain(), |batch| json_lines(&batch)))
}

/// The first `limit` lines of the first epoch of `loader`, a few batches at a time.
pub(crate) fn streamed_lines(
    loader: &Loader,
    mut limit: u64,
) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<>> {
    Ok(loader.start()?.into_bundles().map(move |bundle| {
        let bundle = bundle?;
        let rows = bundle.num_rows().min(usize::try_from(limit).unwrap_or(usize::MAX));
        limit -= rows as u64;
        json_lines(&bundle.slice(0, rows))
    }))
}

/// Each row of `batch` as one line.
pub(crate) fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let (writer, mut lines) = (JsonWriter::samples(batch)?, Vec::new());
    for row in 0..batch.num_rows() {
        writer.write(row, &mut lines);
        lines.push(b'\n');
    }
    Ok(lines)
}
