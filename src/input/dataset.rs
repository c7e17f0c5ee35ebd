//! Another shardctl dataset. Each span is a part.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;
use shardctl_format::manifest::Snapshot;
use shardctl_format::track::{Holds, Track};
use shardctl_format::{Bitmap, Column, Samples};

use super::tables::Table;
use super::{Contents, Decoded, Input, InputOptions, Part, lazy};
use crate::base::error::Result;
use crate::base::parallel::Job;
use crate::dataset::Dataset;
use crate::expr::filter::Filter;
use crate::expr::select::{columns_of_paths, leads_into};
use crate::read::{self, FetchingGroup, Piece, Wanted, choose_columns};

pub(super) fn input(dataset: Dataset) -> Input {
    let name = dataset.store().locate("");
    Input {
        name: name.as_str().into(),
        size: Some(dataset.manifest().totals().span_bytes),
        fingerprint: Some(dataset.manifest().hash()),
        place: Arc::new(move |record| format!("{name}: sample {record}")),
        open: Arc::new(move |options| contents(&dataset, options)),
        is_scanned: false,
        attached: None,
    }
}

fn contents(dataset: &Dataset, options: &InputOptions) -> Result<Contents> {
    let all = || dataset.columns().columns.iter().map(|column| &column.name);
    // With a path that leads nowhere, all columns are read, so that the error can list them.
    let needed = options
        .needed
        .as_ref()
        .filter(|paths| paths.iter().all(|path| all().any(|name| leads_into(path, name))));
    let is_needed =
        |name: &&String| needed.is_none_or(|paths| paths.iter().any(|path| leads_into(path, name)));
    let names = Vec::from_iter(all().filter(|name| options.wants(name)).filter(is_needed).cloned());
    let table =
        Table::new(&dataset.schema(), &InputOptions { columns: Some(names.clone()), ..options.clone() });
    let (columns, schema) = (Arc::new(choose_columns(dataset.columns(), &names)?), table.schema.clone());
    // Other binary types are rare, and are read as bytes, so that a handle is never looked for in them.
    let is_held = |column: &&Column| !options.streams(&column.name) || column.data_type() != DataType::Binary;
    let held = columns.columns.iter().filter(is_held).map(|column| column.name.clone()).collect();
    let wanted = Arc::new(Wanted::columns(dataset.outline(), &columns).streamed_except(held));
    // An input has no disk cache, so its fetches need nothing of the pool that waits for them.
    let decode = move |group: FetchingGroup<Piece>| {
        let (mut fetched, mut decoded) = (group.fetched.wait()?, Decoded::default());
        for piece in &group.items {
            let (records, first) = (fetched.open(piece)?.to_batch(&columns, &schema)?, decoded.records);
            decoded.records += records.num_rows() as u64;
            decoded.input_bytes += piece.stored_bytes() + piece.streamed_bytes();
            decoded.batches.push((records.into(), (first..decoded.records).collect()));
        }
        Ok(decoded)
    };
    let job = move |group: FetchingGroup<Piece>| {
        let decode = decode.clone();
        Job::new(group.weight, move || decode(group))
    };
    // A cast may change what the condition says.
    let condition = options.condition.as_deref().filter(|_| options.schema.is_none());
    let filter =
        condition.map(Filter::parse).transpose()?.filter(|filter| is_cheap(filter, dataset)).map(Arc::new);
    let parts = stretches(dataset.snapshot()?).into_iter().map(|(samples, size)| {
        let (dataset, wanted, job, filter) = (dataset.clone(), wanted.clone(), job.clone(), filter.clone());
        let groups = move || {
            // The samples' own turn comes with a better error, and with `--on-error`.
            let matching = filter.and_then(|filter| matching(&dataset, &filter, samples.clone()).ok());
            let is_light =
                Vec::from_iter(dataset.outline().all_tracks().iter().map(|track| track.role.light));
            let without_waste = move |mut piece: Piece| {
                if matching.as_ref().is_some_and(|matching| matching.within(piece.samples()).next().is_none())
                {
                    piece.keep_tracks(|track| is_light[track]);
                }
                piece
            };
            let pieces = read::pieces(&dataset, wanted, samples).map(move |piece| piece.map(&without_waste));
            read::fetch_ahead(&dataset, pieces)
        };
        Part { size, jobs: lazy(move || Ok(groups().map(move |group| group.map(&job)))) }
    });
    Ok(table.contents(0, parts))
}

/// Whether `filter` reads only light tracks, in a dataset that has others.
fn is_cheap(filter: &Filter, dataset: &Dataset) -> bool {
    let tracks = dataset.outline().all_tracks();
    let is_spared = |track: &Track| match &track.role.holds {
        Holds::Column(name) => !filter.paths.iter().any(|path| leads_into(path, name)),
        _ => false,
    };
    let mut heavy = tracks.iter().filter(|track| !track.role.light).peekable();
    let is_looked_at = |(name, _): (&String, _)| filter.paths.iter().any(|path| leads_into(path, name));
    heavy.peek().is_some() && heavy.all(is_spared) && !dataset.manifest().large_totals().any(is_looked_at)
}

/// Those of `samples` for which `filter` holds.
fn matching(dataset: &Dataset, filter: &Filter, samples: Range<u64>) -> Result<Bitmap> {
    let columns = columns_of_paths(dataset.columns(), &filter.paths)?.plain();
    let (wanted, arrow) = (Arc::new(Wanted::columns(dataset.outline(), &columns)), columns.to_arrow());
    let mut matching = Bitmap::default();
    for group in read::fetch_ahead(dataset, read::pieces(dataset, wanted, samples)) {
        let FetchingGroup { items, fetched, .. } = group?;
        let mut fetched = fetched.wait()?;
        for piece in &items {
            let values = Samples::from_batch(&fetched.open(piece)?.to_batch(&columns, &arrow)?)?.0;
            let holds = filter.apply(&values)?;
            matching.extend(
                piece
                    .samples()
                    .zip(&holds)
                    .filter(|(_, holds)| *holds == Some(true))
                    .map(|(sample, _)| sample),
            );
        }
    }
    Ok(matching)
}

/// All samples, divided where a span of large blocks ends, each stretch with about its stored bytes.
fn stretches(snapshot: &Snapshot) -> Vec<(Range<u64>, u64)> {
    let tracks = snapshot.all_tracks();
    let has_large = tracks.iter().any(|track| !track.role.light);
    let spans = snapshot.placed_spans().filter(|(track, ..)| !has_large || !tracks[*track].role.light);
    let mut ends =
        Vec::from_iter(spans.map(|(_, rows, span)| (snapshot.samples_in(&rows).end, span.stored_bytes)));
    ends.sort_unstable();
    ends.push((snapshot.content.samples(), 1));
    let mut start = 0;
    let stretches = ends.into_iter().map(|(end, bytes)| (std::mem::replace(&mut start, end)..end, bytes));
    stretches.filter(|(samples, _)| !samples.is_empty()).collect()
}
