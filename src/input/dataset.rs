//! Another shardctl dataset. Each span is a part.

use std::ops::Range;
use std::sync::Arc;

use shardctl_format::manifest::Snapshot;

use super::tables::Table;
use super::{Contents, Decoded, Input, InputOptions, Part, lazy};
use crate::base::error::Result;
use crate::base::parallel::Job;
use crate::dataset::Dataset;
use crate::expr::select::leads_into;
use crate::read::{self, FetchingGroup, Piece, Wanted, choose_columns};

pub(super) fn input(dataset: Dataset) -> Input {
    let name = dataset.store().locate("");
    Input {
        name: name.as_str().into(),
        size: Some(dataset.manifest().totals().span_bytes),
        fingerprint: Some(dataset.manifest().hash()),
        place: Arc::new(move |record| format!("{name}: sample {record}")),
        open: Arc::new(move |options| contents(&dataset, options)),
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
    let wanted = Arc::new(Wanted::columns(dataset.outline(), &columns));
    // An input has no disk cache, so its fetches need nothing of the pool that waits for them.
    let decode = move |group: FetchingGroup<Piece>| {
        let (mut fetched, mut decoded) = (group.fetched.wait()?, Decoded::default());
        for piece in &group.items {
            let (records, first) = (fetched.open(piece)?.to_batch(&columns, &schema)?, decoded.records);
            decoded.records += records.num_rows() as u64;
            decoded.input_bytes += piece.stored_bytes();
            decoded.batches.push((records.into(), (first..decoded.records).collect()));
        }
        Ok(decoded)
    };
    let job = move |group: FetchingGroup<Piece>| {
        let decode = decode.clone();
        Job::new(group.weight, move || decode(group))
    };
    let parts = stretches(dataset.snapshot()?).into_iter().map(|(samples, size)| {
        let (dataset, wanted, job) = (dataset.clone(), wanted.clone(), job.clone());
        let groups = move || read::fetch_ahead(&dataset, read::pieces(&dataset, wanted, samples));
        Part { size, jobs: lazy(move || Ok(groups().map(move |group| group.map(&job)))) }
    });
    Ok(table.contents(0, parts))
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
