//! `--attach`, and the tables of an image folder: the files that a column names become a column.
//!
//! A megabyte of paths can stand for many gigabytes. So the table is decoded while the jobs are made, and
//! each job gets only as many rows as have about a megabyte of files.

mod folder;
mod paths;
mod pointers;
mod rows;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use folder::Locator;
pub(super) use folder::TableFolder;
use paths::{Paths, image_target};
use pointers::with_pointer_warnings;
use rows::Rows;
use serde_json::json;
use shardctl_format::Hash;

use super::discover::{is_media_file, no_file_names};
use super::share::{scaled, trimmed};
use super::{Contents, Decoded, Input, InputOptions, Jobs, OnError, hash_of, lazy};
use crate::base::error::{At, Result};
use crate::base::panics::catch_bugs;
use crate::base::parallel::Job;
use crate::base::text::{counted, listed};
use crate::read::unknown_column;
use crate::storage::Context;

#[derive(Clone)]
pub(super) struct Attached {
    table: Input,
    locator: Arc<Locator>,
    /// Set for the share of a task: the part of the table's size that its records make up.
    share: Option<Range<u64>>,
    survey: OnceLock<Survey>,
}

/// What a look for each of the files has shown.
#[derive(Clone)]
struct Survey {
    fingerprint: Hash,
    /// Those of the table and the files together. `None` if the look has failed.
    bytes: Option<u64>,
}

/// The inputs, each with the files that it names. One that is a file of records comes with its folder.
pub(super) fn add_files(
    inputs: Vec<(Input, Option<TableFolder>)>,
    root: Option<TableFolder>,
    options: &InputOptions,
    context: &Context,
) -> Result<Vec<Input>> {
    let is_of_images = |folder: &TableFolder| folder.image_columns.is_some();
    let with_folder = |(table, folder): &(Input, Option<TableFolder>)| {
        Some((table.clone(), folder.clone().filter(is_of_images)?))
    };
    let image_tables = Vec::from_iter(inputs.iter().filter_map(with_folder));
    for tables in image_tables.chunk_by(|(_, one), (_, next)| Arc::ptr_eq(&one.listing, &next.listing)) {
        options.warn_of_each(context, unnamed_files(tables, options)?)?;
    }
    let add = |(table, folder): (Input, Option<TableFolder>)| {
        let folder = match folder {
            Some(folder) if is_of_images(&folder) => folder,
            Some(folder) if options.media.attach.is_empty() && options.warns_of_paths => {
                return Ok(with_pointer_warnings(table, folder));
            }
            _ if options.media.attach.is_empty() => return Ok(table),
            own => root.clone().or(own).unwrap_or_else(TableFolder::current),
        };
        let locator = Arc::new(Locator::new(folder, context)?);
        Ok(Attached { table, locator, share: None, survey: OnceLock::new() }.into_input())
    };
    inputs.into_iter().map(add).collect()
}

/// The chunks of `table`, decoded on the thread that asks for them.
fn chunks(
    table: &Input,
    options: &Arc<InputOptions>,
) -> Result<impl Iterator<Item = Result<Decoded>> + use<>> {
    let jobs = (table.open)(options)?.parts.into_iter().flat_map(|part| part.jobs);
    Ok(jobs.map(|job| catch_bugs(job?.run)))
}

impl Attached {
    fn into_input(self) -> Input {
        let (table, share) = (self.table.clone(), self.share.clone());
        Input {
            size: share.as_ref().map(|bytes| bytes.end - bytes.start).or(table.size),
            fingerprint: table.fingerprint.map(|table| hash_of(json!([table, share]))),
            attached: Some(Arc::new(self.clone())),
            open: Arc::new(move |options| {
                let (this, options) = (self.clone(), options.clone());
                Ok(Contents::of(lazy(move || this.jobs(options))))
            }),
            ..table
        }
    }

    /// The rows that stand for some of the table's bytes. Its own parts would be too coarse to share out among tasks.
    pub fn share(&self, bytes: Range<u64>) -> Input {
        Self { share: Some(bytes), survey: OnceLock::new(), ..self.clone() }.into_input()
    }

    /// Changes whenever the files may have, which takes a look for each.
    pub fn files_fingerprint(&self, options: &InputOptions) -> Hash {
        let of_all = || {
            let options = Arc::new(InputOptions { only_finds_files: true, ..options.clone() });
            let (mut hasher, mut bytes) = (blake3::Hasher::new(), 0u64);
            for job in self.clone().jobs(options.clone()).ok()? {
                let decoded = catch_bugs(job.ok()?.run).ok()?;
                if options.on_error == OnError::Fail && !decoded.rejects.is_empty() {
                    return None;
                }
                hasher.update(&decoded.files_fingerprint.to_le_bytes());
                bytes = bytes.saturating_add(decoded.input_bytes);
            }
            Some(Survey { fingerprint: hasher.finalize().into(), bytes: Some(bytes) })
        };
        // The reading will report what has failed here. Until then, the files count as changed.
        let failed = || Survey { fingerprint: Hash::of(&fastrand::u128(..).to_le_bytes()), bytes: None };
        self.survey.get_or_init(|| of_all().unwrap_or_else(failed)).fingerprint
    }

    /// The bytes that reading it reports as progress, if the [fingerprint](Self::files_fingerprint) has been made.
    pub fn size_with_files(&self) -> Option<u64> {
        self.survey.get()?.bytes
    }

    fn is_image_table(&self) -> bool {
        self.locator.folder.image_columns.is_some()
    }

    fn jobs(self, options: Arc<InputOptions>) -> Result<Jobs> {
        let sources = options.media.attach.iter().map(|(source, _)| source.clone());
        let columns = options.columns.clone().filter(|_| !self.is_image_table());
        let of_table = Arc::new(InputOptions {
            columns: columns.map(|columns| columns.into_iter().chain(sources).collect()),
            needed: None,
            condition: None,
            ..options.as_ref().clone()
        });
        // The table is small beside its files, so each task may read all of it to find its own rows.
        let mut kept = 0..u64::MAX;
        if let Some((bytes, size)) = self.share.as_ref().zip(self.table.size) {
            let total =
                chunks(&self.table, &of_table)?.map(|chunk| Ok(chunk?.records)).sum::<Result<u64>>()?;
            kept = scaled(total, bytes.start, size.max(1))..scaled(total, bytes.end, size.max(1));
        }
        let (mut before, mut seen, mut has_rows) = (0, BTreeSet::new(), false);
        let is_lenient = options.on_error == OnError::Skip || options.media.allow_missing;
        let chunks = chunks(&self.table, &of_table)?.map(Some).chain([None]);
        Ok(Box::new(chunks.flat_map(move |chunk| {
            let jobs_of_chunk = || -> Result<Jobs> {
                let chunk = chunk.transpose()?;
                for (batch, _) in chunk.iter().flat_map(|chunk| &chunk.batches) {
                    has_rows |= batch.rows() > 0;
                    seen.extend(batch.records.schema_ref().fields().iter().map(|field| field.name().clone()));
                }
                // Where rows may lack a path, only the end of the table shows that a column is not there.
                if has_rows && (chunk.is_none() || !is_lenient) {
                    self.check_columns(&seen, &options)?;
                }
                let chunk = chunk.unwrap_or_default();
                let records = before..before + chunk.records;
                before = records.end;
                self.jobs_of(
                    if self.share.is_some() { trimmed(chunk, &records, &kept)? } else { chunk },
                    &options,
                )
            };
            jobs_of_chunk().unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        })))
    }

    fn check_columns(&self, seen: &BTreeSet<String>, options: &InputOptions) -> Result<()> {
        if let Some((source, _)) = options.media.attach.iter().find(|(source, _)| !seen.contains(source)) {
            Err(unknown_column(source, seen.iter().map(String::as_str)))
        } else if self.is_image_table() && seen.iter().all(|name| image_target(name).is_none()) {
            Err(no_file_names(seen.iter()))
        } else {
            Ok(())
        }
    }

    /// The jobs for one chunk of the table. All number their records as the chunk does, so only the last counts them.
    fn jobs_of(&self, mut chunk: Decoded, options: &Arc<InputOptions>) -> Result<Jobs> {
        let (batches, records) = (std::mem::take(&mut chunk.batches), std::mem::take(&mut chunk.records));
        let rows: u64 = batches.iter().map(|(batch, _)| batch.rows() as u64).sum();
        let input_bytes = chunk.input_bytes / rows.max(1);
        chunk.input_bytes -= input_bytes * rows;
        let mut all = Vec::new();
        for (batch, records) in batches {
            let columns = Paths::all_in(&batch.records, self.is_image_table(), options)?;
            let (locator, options) = (self.locator.clone(), options.clone());
            all.push(Rows { locator, options, batch, records, columns, input_bytes });
        }
        let [first, last] =
            [chunk, Decoded { records, ..Decoded::default() }].map(|decoded| Ok(Job::new(0, || Ok(decoded))));
        Ok(Box::new([first].into_iter().chain(all.into_iter().flat_map(Rows::into_jobs)).chain([last])))
    }
}

/// A warning if an image folder has media files that none of its `tables` names.
fn unnamed_files(tables: &[(Input, TableFolder)], options: &InputOptions) -> Result<Option<String>> {
    let Some(listing) = tables.first().map(|(_, folder)| &folder.listing).filter(|listing| listing.is_whole)
    else {
        return Ok(None);
    };
    let (options, mut is_named) =
        (Arc::new(InputOptions { columns: None, ..options.clone() }), vec![false; listing.files.len()]);
    for (table, folder) in tables {
        for chunk in chunks(table, &options).at(&table.name)? {
            for (batch, _) in chunk.at(&table.name)?.batches {
                for column in Paths::all_in(&batch.records, true, &options).at(&table.name)? {
                    let names = (0..batch.rows())
                        .flat_map(|row| column.of_row(row))
                        .filter_map(|at| column.get(at).ok()?);
                    names
                        .filter_map(|name| listing.position(&folder.resolve(&name)?))
                        .for_each(|at| is_named[at] = true);
                }
            }
        }
    }
    let unnamed =
        || listing.files.iter().zip(&is_named).filter(|(file, is_named)| !**is_named && is_media_file(file));
    let (count, names) = (unnamed().count() as u64, listed(unnamed().map(|(file, _)| file.path.display())));
    Ok((count > 0).then(|| {
        format!("{}: passed over {} that no table names: {names}", listing.name, counted(count, "file"))
    }))
}
