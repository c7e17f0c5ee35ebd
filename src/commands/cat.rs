//! `cat`: samples as JSON Lines.

use arrow_array::RecordBatch;
use shardctl_format::JsonWriter;

use crate::base::error::Result;
use crate::read::Scan;
use crate::read::stream::Loader;

/// The lines of `scan`, a block at a time. `most_bytes` is as in [`json_lines`].
pub(crate) fn lines(scan: &Scan, most_bytes: usize) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<>> {
    Ok(scan.map(scan.schema()?.plain(), move |batch| json_lines(&batch, most_bytes)))
}

/// The first `limit` lines of the first epoch of `loader`, a few batches at a time.
pub(crate) fn streamed_lines(
    loader: &Loader,
    mut limit: u64,
    most_bytes: usize,
) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<>> {
    Ok(loader.start()?.into_bundles().map(move |bundle| {
        let bundle = bundle?;
        let rows = bundle.num_rows().min(usize::try_from(limit).unwrap_or(usize::MAX));
        limit -= rows as u64;
        json_lines(&bundle.slice(0, rows), most_bytes)
    }))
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
