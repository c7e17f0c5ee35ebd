//! Dividing one batch of a table by the sizes of its files, and adding those files to its rows.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, StringArray};
use arrow_schema::{DataType, Field};
use bytes::Bytes;
use shardctl_format::JsonWriter;
use unicode_normalization::{is_nfc, is_nfd};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::folder::{Located, Locator};
use super::paths::{FILE_NAME, Paths};
use crate::base::batch::{Batch, CHUNK_BYTES};
use crate::base::error::{Error, Result, damage};
use crate::base::parallel::{Job, Limit, Pending, look_ahead};
use crate::input::blob::{self, Blob, Origin};
use crate::input::files::{FILE_WEIGHT, plain, pointer_warning};
use crate::input::handles::without_handles;
use crate::input::path_columns::PathColumns;
use crate::input::{Decoded, InputOptions, Jobs};

/// How many rows' files are looked for at once, which in a bucket takes a request each.
const LOOKUPS: Limit = Limit { items: 128, bytes: u64::MAX, slow_start: false };

/// What a row counts for besides its files, so that rows without any fill a job too.
const ROW_WEIGHT: u64 = 512;

/// What one path stands for.
enum Content {
    File(Located),
    Embedded(Bytes),
    Null,
}

/// The files of one row, for each column of paths. A data error makes the row a bad record.
type Row<T> = Result<Vec<Vec<T>>>;

pub(super) struct Rows {
    pub locator: Arc<Locator>,
    pub options: Arc<InputOptions>,
    pub batch: Batch,
    /// For each row, the record of the table's chunk that it came from.
    pub records: Vec<u64>,
    pub columns: Vec<Paths>,
    /// What each row counts for in the progress, besides its files.
    pub input_bytes: u64,
}

impl Rows {
    pub fn into_jobs(self) -> Jobs {
        let (this, mut start) = (Arc::new(self), 0);
        let shared = this.clone();
        // Even a batch without rows gets a job, since it has columns.
        let mut is_first = true;
        let mut found = look_ahead(LOOKUPS, (0..this.batch.rows()).map(move |row| Ok((0, shared.find(row)))));
        let mut next_job = move || {
            let (mut weight, mut file_bytes, mut fingerprints, mut loading) = (0, 0u64, 0u64, Vec::new());
            while weight < CHUNK_BYTES
                && let Some(row) = found.next()
            {
                let row = damage(row?.and_then(wait_for_all))?;
                let mut held = 0u64;
                for (column, contents) in this.columns.iter().zip(row.iter().flatten()) {
                    for content in contents {
                        let Content::File((_, file)) = content else { continue };
                        fingerprints = xxh3_64_with_seed(
                            &file.fingerprint.map_or(file.size, u64::from).to_le_bytes(),
                            fingerprints,
                        );
                        weight += FILE_WEIGHT;
                        file_bytes = file_bytes.saturating_add(file.size);
                        if this.options.wants(&column.target) {
                            held = held.saturating_add(blob::weight(file.size, column.purpose()));
                        }
                    }
                }
                let fits = held <= this.options.max_sample_size;
                let row = if fits { row } else { Err(this.options.too_large()) };
                // Where a file is missing counts too.
                fingerprints = fingerprints.rotate_left(1);
                weight += ROW_WEIGHT + if fits { held } else { 0 };
                loading.push(row.map(|row| this.load(row)));
            }
            if loading.is_empty() && !std::mem::take(&mut is_first) {
                return Ok(None);
            }
            let (this, first) = (this.clone(), start);
            (start, is_first) = (start + loading.len(), false);
            Ok(Some(Job::new(weight, move || {
                let input_bytes = file_bytes.saturating_add(this.input_bytes * loading.len() as u64);
                Ok(Decoded { input_bytes, files_fingerprint: fingerprints, ..this.decode(first, loading)? })
            })))
        };
        Box::new(std::iter::from_fn(move || next_job().transpose()))
    }

    fn find(&self, row: usize) -> Row<Pending<Content>> {
        let of_column =
            |column: &Paths| column.of_row(row).map(|position| self.find_one(column, position)).collect();
        self.columns.iter().map(of_column).collect()
    }

    fn find_one(&self, column: &Paths, position: usize) -> Result<Pending<Content>> {
        let allows_missing = self.options.media.allow_missing;
        let missing = move |cause: String| match allows_missing {
            true => Ok(Content::Null),
            false => Err(Error::data(cause).with_help("--allow-missing keeps such samples, with a null")),
        };
        let embedded = column.embedded.as_ref().filter(|bytes| bytes.is_valid(position));
        let known = match (embedded, column.get(position)?) {
            (Some(bytes), _) => Content::Embedded(Bytes::copy_from_slice(bytes.value(position))),
            (None, None) if column.is_required => missing(format!("`{}` names no file", column.source))?,
            (None, None) => Content::Null,
            (None, Some(name)) => {
                let looking = self.locator.find(&name)?;
                return Ok(Pending::new(async move {
                    let found = looking.await?.map(Content::File);
                    found.map_or_else(|| missing(not_found(&name)), Ok)
                }));
            }
        };
        Ok(Pending::new(std::future::ready(Ok(known))))
    }

    fn load(&self, row: Vec<Vec<Content>>) -> Vec<Vec<Pending<Option<Blob>>>> {
        let ready = |blob| Pending::new(std::future::ready(Ok(blob)));
        let load = |content, column: &Paths, is_read: bool| match content {
            Content::File((listing, file)) if is_read => {
                let loading =
                    blob::load(file.size, Origin::Listed(&listing, &file), column.purpose(), &self.options);
                Pending::new(async { loading.await.map(Some) })
            }
            Content::Embedded(bytes) => ready(Some(bytes.into())),
            _ => ready(None),
        };
        let of_column = |(column, contents): (&Paths, Vec<Content>)| {
            let is_read = self.options.wants(&column.target) && !self.options.only_finds_files;
            contents.into_iter().map(|content| load(content, column, is_read)).collect()
        };
        self.columns.iter().zip(row).map(of_column).collect()
    }

    /// The rows from `first` on, whose files are `loading`.
    fn decode(&self, first: usize, loading: Vec<Row<Pending<Option<Blob>>>>) -> Result<Decoded> {
        let loaded =
            loading.into_iter().map(|row| damage(row.and_then(wait_for_all))).collect::<Result<Vec<_>>>()?;
        let mut decoded = Decoded::default();
        let mut start = first;
        for run in loaded
            .chunk_by(|one, next| one.is_ok() && next.is_ok())
            .chain(loaded.is_empty().then_some(&[][..]))
        {
            let rows = start..start + run.len();
            start = rows.end;
            if let [Err(error)] = run {
                let mut raw = Vec::new();
                if self.options.rejects.is_some() {
                    JsonWriter::samples(&without_handles(self.batch.records.slice(rows.start, 1))?)?
                        .write(0, &mut raw);
                }
                decoded.reject(self.records[rows.start], error.clone(), raw.into());
            } else {
                let batch = self.with_files(rows.clone(), &Vec::from_iter(run.iter().flatten()))?;
                let names = batch.records.schema_ref().fields().iter().map(|field| field.name().clone());
                decoded.other_columns = names.filter(|name| !self.options.wants(name)).collect();
                decoded
                    .batches
                    .push((batch.project(|name| self.options.wants(name))?, self.records[rows].to_vec()));
            }
        }
        let blobs = loaded.iter().flatten().flatten().flatten().flatten();
        blobs.filter_map(pointer_warning).for_each(|warning| decoded.warn(&warning, 1));
        Ok(decoded)
    }

    fn with_files(&self, rows: Range<usize>, loaded: &[&Vec<Vec<Option<Blob>>>]) -> Result<Batch> {
        let mut batch = self.batch.slice(rows.clone())?;
        for (position, column) in self.columns.iter().enumerate() {
            let blobs = Vec::from_iter(loaded.iter().flat_map(|row| &row[position]).map(Option::as_ref));
            let (field, array) = column.column(rows.clone(), &blobs)?;
            batch.set_column(field, array)?;
        }
        match self
            .locator
            .folder
            .image_columns
            .as_ref()
            .zip(self.columns.iter().find(|column| column.source == FILE_NAME))
        {
            Some((columns, own)) => self.as_image_samples(batch, rows, own, columns),
            None => Ok(batch),
        }
    }

    /// `batch` with the columns that files have without a table: `path`, `data`, and what the path tells.
    fn as_image_samples(
        &self,
        mut batch: Batch,
        rows: Range<usize>,
        own: &Paths,
        columns: &PathColumns,
    ) -> Result<Batch> {
        let path = |row| {
            let name = own.get(own.of_row(row).next()?).ok()??;
            Some(self.locator.folder.resolve(&name).map_or(name, |path| plain(&path)))
        };
        let paths = Vec::from_iter(rows.map(path));
        let text = |name: &str| Field::new(name, DataType::Utf8, true);
        // A table's own column has the values that its writer meant.
        let is_new = |name: &&str| self.batch.records.column_by_name(name).is_none();
        for name in columns.names().into_iter().filter(is_new) {
            let values =
                paths.iter().map(|path| columns.of(path.as_ref()?).into_iter().find(|(own, _)| *own == name));
            batch.set_column(
                text(name),
                Arc::new(StringArray::from_iter(values.map(|value| Some(value?.1)))),
            )?;
        }
        if is_new(&"path") {
            batch.set_column(text("path"), Arc::new(StringArray::from(paths)))?;
            batch = batch.project(|name| name != FILE_NAME)?;
        }
        batch.starting_with(&["path", "data"])
    }
}

fn wait_for_all<T>(row: Vec<Vec<Pending<T>>>) -> Row<T> {
    row.into_iter().map(|column| column.into_iter().map(Pending::wait).collect()).collect()
}

fn not_found(name: &str) -> String {
    // Both forms look the same, so the file would seem to be right there.
    let hint = match (is_nfc(name), is_nfd(name)) {
        (true, true) => "",
        (true, false) => ", or has its name in Unicode's form NFD, as from macOS, where the table has NFC",
        (false, _) => ", or has its name in Unicode's form NFC, which the table does not",
    };
    format!("the file `{name:.300}` is missing{hint}")
}
