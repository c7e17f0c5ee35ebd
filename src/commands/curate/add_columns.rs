//! `add-columns`: new tracks beside the others, and a new part of the id.

use std::ops::Range;

use shardctl_format::manifest::Snapshot;
use shardctl_format::{Bitmap, Content, Part, Schema};

use super::Curation;
use super::joined::Joined;
use crate::base::error::{Error, Result};
use crate::dataset::Dataset;
use crate::write::{ColumnWriter, Packed};

/// Fails unless `columns` can be added to `source`.
pub(super) fn check(source: &Dataset, columns: &Schema) -> Result<()> {
    if let Some(taken) = columns.columns.iter().find(|column| source.columns().column(&column.name).is_some())
    {
        let error = Error::usage(format!("the dataset has a column `{}` already", taken.name));
        return Err(error.with_help(
            "--on names a key, --columns leaves a column out, and `shardctl update` changes values",
        ));
    }
    Ok(source.columns().join(columns).map(drop)?)
}

/// Writes `columns` for `rows` of the source.
pub(super) fn write(
    curation: &Curation,
    joined: &Joined,
    mut columns: Schema,
    rows: Range<u64>,
) -> Result<Packed> {
    check(&curation.source, &columns)?;
    // Samples that are appended later may lack them.
    columns.columns.iter_mut().for_each(|column| column.required = false);
    let (snapshot, observer) = (curation.source.snapshot()?, &curation.context().observer);
    let mut writer =
        ColumnWriter::new(snapshot, rows.clone(), columns, joined.in_input_order(), &curation.destination)?;
    observer.begin("writing", None);
    joined.for_each(snapshot.samples_in(&rows), 0, |samples, values, bytes| {
        observer.advance(bytes);
        writer.write(&Vec::from_iter(samples.iter().map(|sample| snapshot.row_of(*sample))), &values, bytes)
    })?;
    writer.finish()
}

/// `source` with the columns that were `written` for its rows, in order.
pub(super) fn apply(source: &Dataset, written: Vec<Packed>) -> Result<Snapshot> {
    let mut snapshot = source.start_descendant(Bitmap::default())?;
    let (mut tracks, mut content) = (snapshot.spans_by_track(), Content::default());
    let columns = written.first().map(|packed| packed.run.schema.columns.clone()).unwrap_or_default();
    for packed in written {
        content.append(&packed.run.content);
        let mut added = snapshot.adopt(&packed.shards, packed.tracks, packed.extents);
        added.iter_mut().for_each(|(track, _)| track.role.part = snapshot.parts.len() + 1);
        tracks.extend(added);
    }
    let mut names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
    names.sort();
    snapshot.parts.push(Part { columns: names, content });
    snapshot.schema.columns.extend(columns);
    snapshot.set_tracks(tracks);
    Ok(snapshot)
}
