//! `cat`: samples as JSON Lines.

use arrow_array::RecordBatch;
use shardctl_format::JsonWriter;

use crate::error::Result;
use crate::read::Scan;

/// The lines of `scan`, a block at a time.
pub(crate) fn lines(scan: &Scan) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<>> {
    Ok(scan.map(scan.schema()?.plain(), |batch| json_lines(&batch)))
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
