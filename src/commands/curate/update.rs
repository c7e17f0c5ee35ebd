//! `update`: new values for some samples. Only those samples are read, and only their blocks written.

use std::ops::Range;

use arrow_array::UInt32Array;
use arrow_array::cast::AsArray;
use serde::{Deserialize, Serialize};
use shardctl_format::manifest::Snapshot;
use shardctl_format::{Bitmap, Column, Delta, Samples, Schema};

use super::Curation;
use super::join::Values;
use super::joined::Joined;
use super::room::Room;
use crate::base::error::{Error, Result};
use crate::base::large;
use crate::base::text::counted;
use crate::dataset::Dataset;
use crate::write::{NewValues, Patch, Patched, check_extension};

/// What an update has done to some rows.
#[derive(Serialize, Deserialize)]
pub(super) struct Updated {
    patched: Patched,
    /// For each part.
    deltas: Vec<Delta>,
    schema: Schema,
}

/// The types that new values are cast to, since JSON and CSV have no way to say `int8` or `date32`.
pub(super) fn types_to_keep(source: &Dataset, values: &Values) -> Schema {
    let is_declared =
        |name: &str| values.options.schema.as_ref().is_some_and(|declared| declared.column(name).is_some());
    let mut types = source.columns().plain();
    types.columns.retain(|column| {
        !column.is_null() && !values.on.contains(&column.name) && !is_declared(&column.name)
    });
    types
}

/// The schema of `source` once it holds values of `given`.
fn widened(source: &Schema, given: &Schema) -> Result<Schema> {
    if let Some(unknown) = given.columns.iter().find(|column| source.column(&column.name).is_none()) {
        let error = Error::usage(format!("the dataset has no column `{}`", unknown.name));
        return Err(error.with_help("`shardctl add-columns` adds one, and --columns leaves it out"));
    }
    check_extension(source, given)?;
    let mut schema = source.clone();
    for (own, new) in
        schema.columns.iter_mut().filter_map(|own| given.column(&own.name).map(|new| (own, new)))
    {
        let mut joined = own.join(new)?;
        if joined.plain() != own.plain() {
            if joined.to_string() == own.to_string() {
                joined.metadata = std::mem::take(&mut own.metadata);
            }
            joined.required = own.required;
            *own = joined;
        }
    }
    Ok(schema)
}

/// Writes the blocks that start in `rows` and get new values.
pub(super) fn write(
    curation: &Curation,
    joined: &Joined,
    given: &Schema,
    rows: Range<u64>,
    is_task: bool,
) -> Result<Updated> {
    let (source, room) = (&curation.source, Room::of(curation));
    let (snapshot, schema) = (source.snapshot()?, widened(source.columns(), given)?);
    let (layout, names) =
        (snapshot.layout(), Vec::from_iter(given.columns.iter().map(|column| column.name.clone())));
    let parts = Vec::from_iter(
        (0..=snapshot.parts.len()).filter(|part| names.iter().any(|name| layout.part_of(name) == *part)),
    );
    let only = |kept: &dyn Fn(&Column) -> bool| {
        let mut chosen = schema.plain();
        chosen.columns.retain(kept);
        chosen
    };
    let (changing, hashed) = (
        only(&|column| names.contains(&column.name)),
        only(&|column| parts.contains(&layout.part_of(&column.name))),
    );
    // Tasks must agree on which blocks change, so they cannot go by the values that only one of them reads.
    let of_task = is_task
        .then(|| Patch::plan(source, &snapshot.selected().at_ranks(&joined.samples), &names, &rows))
        .transpose()?;
    let (own, end) = (snapshot.samples_in(&rows), of_task.as_ref().map_or(0, Patch::end).max(rows.end));

    let lookup = source
        .lookup()
        .memory(room.bytes)
        .columns(hashed.columns.iter().map(|column| &column.name))?
        .streamed();
    let (mut deltas, mut changed, mut nulls) =
        (vec![Delta::default(); snapshot.parts.len() + 1], Bitmap::default(), 0);
    let (mut values, mut hashes) =
        (room.queue()?, parts.iter().map(|_| room.queue()).collect::<Result<Vec<_>>>()?);
    let (mut empty_texts, mut strict) = (0, schema.clone());
    // Plain types allow a null anywhere, so values that must have all their fields and items are tried as they are.
    strict.columns.iter_mut().for_each(|column| column.required = false);
    let forbids_nulls = |column: &Column| column.any(&|part| part.required);
    strict.columns.retain(|column| names.contains(&column.name) && forbids_nulls(column));
    curation.context().observer.begin("updating", None);
    joined.for_each(
        snapshot.samples_in(&(rows.start..end)),
        snapshot.logical_bytes() / source.len().max(1),
        |samples, given, bytes| {
            let given = Samples::from_batch(&given.to_batch(&changing, &changing.to_arrow())?)?.0;
            given.to_batch(&strict, &strict.to_arrow()).map_err(|error| {
                Error::data(format!("the input lacks a field or an item that the dataset requires: {error}"))
            })?;
            nulls += given.columns().map(|(_, array)| array.logical_null_count() as u64).sum::<u64>();
            let texts = given.columns().filter_map(|(_, array)| array.as_string_opt::<i32>());
            empty_texts += texts.flatten().flatten().filter(|text| text.is_empty()).count() as u64;
            let old = lookup.take_plain(samples)?;
            let new = old.patched(&Vec::from_iter((0..).take(samples.len())), &given)?;
            let hash = |samples: &Samples, part: &usize| {
                large::hash(&samples.project(|name| layout.part_of(name) == *part))
            };
            let pairs = parts
                .iter()
                .map(|part| Ok((hash(&old, part)?, hash(&new, part)?)))
                .collect::<Result<Vec<_>>>()?;
            let differs = |row: &u32| pairs.iter().any(|(old, new)| old[*row as usize] != new[*row as usize]);
            let differing = UInt32Array::from_iter_values((0..).take(samples.len()).filter(differs));
            for ((part, (old, new)), hashes) in parts.iter().zip(&pairs).zip(&mut hashes) {
                for row in differing
                    .values()
                    .iter()
                    .map(|row| *row as usize)
                    .filter(|row| own.contains(&samples[*row]))
                {
                    deltas[*part].replace(&old[row], &new[row], source.len() - 1 - samples[row]);
                }
                hashes.push(&Samples::of_hashes(new).take(&differing)?)?;
            }
            changed.extend(differing.values().iter().map(|row| snapshot.row_of(samples[*row as usize])));
            curation.context().observer.advance(bytes);
            values.push(&given.take(&differing)?)
        },
    )?;
    if nulls > 0 {
        let warning =
            format!("the input has {}, and a null leaves the value as it was", counted(nulls, "null"));
        curation.context().observer.warn(&warning);
    }

    // An empty cell of CSV is such a text, and may have been meant as no change.
    if empty_texts > 0 {
        let warning = format!(
            "the input has {}, and unlike a null that replaces the value",
            counted(empty_texts, "empty text")
        );
        curation.context().observer.warn(&warning);
    }

    let patch = of_task.map_or_else(|| Patch::plan(source, &changed, &names, &rows), Ok)?;
    let mut new =
        NewValues { rows: changed, values: Some(values.finish(&changing)), hashes: vec![None; deltas.len()] };
    parts
        .iter()
        .zip(hashes)
        .for_each(|(part, hashes)| new.hashes[*part] = Some(hashes.finish(&Samples::hash_schema())));
    Ok(Updated { patched: patch.write(&new, &[], &schema, &curation.destination)?, deltas, schema })
}

/// `source` after the updates of all its rows.
pub(super) fn apply(source: &Dataset, updates: Vec<Updated>) -> Result<Snapshot> {
    let (mut snapshot, mut all) = (source.start_descendant(Bitmap::default())?, Vec::new());
    for Updated { patched, deltas, schema } in updates {
        snapshot.contents_mut().zip(&deltas).for_each(|(content, delta)| content.apply(delta));
        all.push(patched);
        snapshot.schema = schema;
    }
    Patched::apply(all, &mut snapshot);
    Ok(snapshot)
}
