//! A folder with a file for each value, as `convert` found it.

use std::ffi::OsStr;
use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use bytes::Bytes;
use shardctl_format::{Column, Handle, Hash, Schema};

use super::columns::{bytes_or_json, is_binary, is_text};
use super::output::claim_folder;
use super::{Exported, Format};
use crate::base::error::{Error, Result};
use crate::base::large::{self, STREAMED_BYTES};
use crate::base::observer::Observer;
use crate::base::parallel::{Job, Pool, each_or_error};
use crate::base::text::listed;
use crate::read::Scan;
use crate::storage::scratch::sort::{Merge, Sorter};
use crate::storage::scratch::work_files::{Scratch, WorkFiles};
use crate::storage::{Context, Listed, Store, UNFINISHED_FOLDER};

const KEY: &str = "__key__";
/// It lies in the folder for as long as files are missing.
const MARKER: &str = "EXPORT-UNFINISHED.txt";
const MARKER_TEXT: &[u8] = b"This export is not finished. Run `shardctl export --overwrite` again.\n";
const LONGEST_NAME: usize = 255;
const SORT_MEMORY: usize = 32 << 20;
/// Writing a small file is mostly waiting, for the disk or for the network.
const WRITING_THREADS: usize = 16;

/// Which columns become files, and under which names.
struct Naming {
    /// The column of paths or of keys.
    names: Column,
    /// The columns of contents, each with what it adds to the name.
    contents: Vec<(Column, String)>,
}

impl Naming {
    fn choose(schema: &Schema, observer: &dyn Observer) -> Result<Self> {
        let columns = || schema.columns.iter();
        if let Some(keys) = schema.column(KEY) {
            let fields = columns().filter(|column| column.name != KEY);
            let contents = fields.map(|column| (column.clone(), format!(".{}", column.name))).collect();
            return Ok(Self { names: keys.clone(), contents });
        }
        let only = |is_kind: fn(&Column) -> bool, usual: &[&str]| {
            let candidates = Vec::from_iter(columns().filter(|column| is_kind(column)));
            let named = usual.iter().find_map(|name| candidates.iter().find(|column| column.name == *name));
            named.or(candidates.first().filter(|_| candidates.len() == 1)).map(|column| (*column).clone())
        };
        let Some((names, content)) = only(is_text, &["path", "file_name"]).zip(only(is_binary, &["data"]))
        else {
            let all = listed(columns().map(|column| format!("{}: {column}", column.name)));
            return Err(Error::usage("files need one column of paths and one of bytes, or `__key__`")
                .with_help(format!("--columns chooses them among {all}")));
        };
        let others = Vec::from_iter(columns().filter(|column| ![&names, &content].contains(column)));
        if !others.is_empty() {
            let others = listed(others.iter().map(|column| format!("`{}`", column.name)));
            observer.note(&format!("`{}` is written to `{}`, without {others}", content.name, names.name));
        }
        Ok(Self { names, contents: vec![(content, String::new())] })
    }

    /// The path or the key of each row of `batch`, which has that column first.
    fn names_in(&self, batch: &RecordBatch) -> Result<Vec<Option<String>>> {
        let (array, write) = (batch.column(0), bytes_or_json(&self.names, batch.column(0))?);
        let name = |row| {
            let mut name = Vec::new();
            write(row, &mut name);
            // Tar archives often have keys such as `./0001`.
            String::from_utf8_lossy(&name).trim_start_matches("./").to_owned()
        };
        Ok((0..array.len()).map(|row| array.is_valid(row).then(|| name(row))).collect())
    }

    fn bad_name(&self, sample: u64, cause: String) -> Error {
        Error::data(cause)
            .at(format!("sample {sample}, column `{}`", self.names.name))
            .with_help("nothing was written; `shardctl remove` or `shardctl update` gets past such a sample")
    }
}

/// Why `path` cannot name a file inside the folder.
fn fault_of_path(path: &str) -> Option<&'static str> {
    let first = path.split('/').next().unwrap_or_default();
    // The folder may be read on Windows later.
    if path.starts_with(['/', '\\']) || path.split(['/', '\\']).any(|step| step == "..") {
        Some("leads out of the folder")
    } else if path.contains('\0') || path.split('/').any(|step| matches!(step, "" | ".")) {
        Some("is not the plain path of a file")
    } else if path.split('/').any(|step| step.len() > LONGEST_NAME) {
        Some("has a name that is too long for a file")
    } else if first == MARKER || first == UNFINISHED_FOLDER {
        Some("is one that the export needs for itself")
    } else {
        None
    }
}

/// What stands at a path, in the order in which they are sorted. A sample's file is `FILE` plus its number.
const FOLDER: u64 = 0;
const EXISTING: u64 = 1;
const FILE: u64 = 2;

/// Reads only the names, and fails unless each file has a place of its own in the folder.
///
/// Nothing can be taken back once it is in a bucket, so this comes before any writing.
fn check_paths(
    scan: &Scan,
    first: u64,
    naming: &Arc<Naming>,
    existing: &[Listed],
    pool: &Pool,
) -> Result<()> {
    let work_files = WorkFiles::private(&Scratch(Arc::new(std::env::temp_dir())));
    let mut sorter = Sorter::<3>::new(&work_files, 1, SORT_MEMORY, pool)?;
    let mut push = |path: &str, what: u64| {
        let hash = Hash::of(path.as_bytes());
        sorter.push([u64::from_le_bytes(hash.bytes_at(0)), u64::from_le_bytes(hash.bytes_at(8)), what])
    };
    // A link to a folder is listed as a file, so no path can lead through one.
    existing.iter().try_for_each(|file| push(&file.name, EXISTING))?;
    let (scan, shared) = (scan.clone().columns([&naming.names.name]), naming.clone());
    let names = || {
        let naming = shared.clone();
        Ok::<_, Error>(scan.map(scan.schema()?.plain(), move |batch| naming.names_in(&batch)))
            .map(|batches| (first..).zip(batches.flat_map(each_or_error)))
    };
    let paths = |name: &str| Vec::from_iter(naming.contents.iter().map(|(_, end)| format!("{name}{end}")));
    let folders = |path: &str| Vec::from_iter(path.match_indices('/').map(|(at, _)| path[..at].to_owned()));
    for (sample, name) in names()? {
        let name = name?.ok_or_else(|| naming.bad_name(sample, "the name of the file is null".into()))?;
        for path in paths(&name) {
            if let Some(fault) = fault_of_path(&path) {
                return Err(naming.bad_name(sample, format!("the path `{path:.300}` {fault}")));
            }
            folders(&path).iter().try_for_each(|folder| push(folder, FOLDER))?;
            push(&path, FILE + sample)?;
        }
    }
    let (mut sorted, mut before) = (Merge::<3>::new(&work_files, [&sorter.finish()?], SORT_MEMORY)?, None);
    while let Some([high, low, what]) = sorted.next()? {
        let earlier = before.replace(([high, low], what)).filter(|(hash, _)| *hash == [high, low]);
        let cause = match (earlier.map(|(_, what)| what), what) {
            (Some(FOLDER), EXISTING) => {
                let is_it = |file: &&Listed| Hash::of(file.name.as_bytes()).bytes_at(0) == high.to_le_bytes();
                let name = listed(existing.iter().find(is_it).map(|file| &file.name));
                return Err(Error::usage(format!("`{name}` is a file or a link, and has to be a folder")));
            }
            (Some(FOLDER), FILE..) => "is a folder in the path of another sample".to_owned(),
            (Some(other @ FILE..), _) => format!("is also that of sample {}", other - FILE),
            _ => continue,
        };
        let name = names()?.find(|(sample, _)| *sample == what - FILE).map(|(_, name)| name).transpose()?;
        let name = name.flatten().unwrap_or_default();
        return Err(naming.bad_name(what - FILE, format!("the name `{name:.300}` {cause}")));
    }
    Ok(())
}

/// Writes one value, or what a handle stands for, as the file `path`. Gives its size.
fn write_file(store: &dyn Store, path: &str, value: Bytes, progress: Arc<dyn Observer>) -> Result<u64> {
    let size = large::length(&value);
    let mut file = store.create_as(path, size, progress)?;
    match Handle::of(&value) {
        Some(handle) => large::read(handle, |segment| file.write(segment))?,
        None => file.write(value)?,
    }
    file.finish(path).map(|()| size)
}

/// A job for each value of `batch`, whose columns are the names and then the contents.
fn jobs(
    batch: &RecordBatch,
    naming: &Naming,
    store: &Arc<dyn Store>,
    context: &Context,
) -> Result<Vec<Job<u64>>> {
    let (names, mut jobs) = (naming.names_in(batch)?, Vec::new());
    for ((column, ending), array) in naming.contents.iter().zip(&batch.columns()[1..]) {
        let (write, nulls) = (bytes_or_json(column, array)?, array.logical_nulls());
        for (row, name) in names.iter().enumerate() {
            let Some(name) = name.as_ref().filter(|_| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)))
            else {
                continue;
            };
            let mut value = Vec::new();
            write(row, &mut value);
            let (store, path, progress) =
                (store.clone(), format!("{name}{ending}"), context.observer.clone());
            jobs.push(Job::new(large::length(&value).min(2 * STREAMED_BYTES), move || {
                write_file(&*store, &path, value.into(), progress)
            }));
        }
    }
    Ok(jobs)
}

/// Writes the files of `scan`, which has `samples`, into the folder `path`.
pub(super) fn export(
    scan: Scan,
    samples: std::ops::Range<u64>,
    path: &OsStr,
    overwrite: bool,
    context: &Context,
) -> Result<Exported> {
    let naming = Arc::new(Naming::choose(&scan.schema()?.plain(), context.observer.as_ref())?);
    let (store, _lock, existing) = claim_folder(path, overwrite, context)?;
    check_paths(&scan, samples.start, &naming, &existing, &context.pool)?;
    let contents = naming.contents.iter().map(|(column, _)| &column.name);
    let scan = scan.columns([&naming.names.name].into_iter().chain(contents)).streamed();
    let (shared, shared_context) = (store.clone(), context.clone());
    let batches =
        scan.map(scan.schema()?.plain(), move |batch| jobs(&batch, &naming, &shared, &shared_context));
    context.observer.begin("export", None);
    store.put(MARKER, Bytes::from_static(MARKER_TEXT))?;
    let (mut files, mut bytes) = (0, 0);
    for size in Pool::shared(WRITING_THREADS)?.run(batches.flat_map(each_or_error)) {
        (files, bytes) = (files + 1, bytes + size?);
    }
    store.delete(&[MARKER.to_owned()])?;
    Ok(Exported {
        place: store.locate(""),
        format: Format::Files,
        samples: samples.end - samples.start,
        files,
        bytes,
    })
}
