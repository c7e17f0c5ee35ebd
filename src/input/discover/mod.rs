//! From the names on a command line to inputs.

mod archive;
mod containers;
mod files;
mod folder;
mod hub;
mod image_folder;
mod listing;
mod numbering;
mod pairs;
mod patterns;
mod table_formats;
mod urls;

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use archive::Kind;
pub(super) use archive::{is_zip, zip_sources};
use containers::Container;
pub(super) use image_folder::{is_media_file, no_file_names};
pub(super) use listing::{Entry, Listing};
use patterns::{WILDCARDS, expand_braces, expand_glob, no_such_file};
pub(crate) use patterns::{is_pipe, local_paths};
use shardctl_format::Hash;
use shardctl_format::manifest::CURRENT_FILE;

use super::attach::{self, TableFolder};
use super::detect::{Detected, detect};
use super::partition::{self, Partition};
use super::remote::ReadAhead;
use super::source::Source;
use super::{Format, HubOptions, Input, InputOptions, Inputs};
use crate::base::error::{At, Error, Result};
use crate::base::parallel::{Job, Pool};
use crate::base::text::listed;
use crate::dataset::{Dataset, location};
use crate::read::unknown_column;
use crate::storage::{Context, HubUrl};

impl Inputs {
    /// The inputs that `names` stand for. The folder `output` is never one, even inside another.
    pub fn discover(
        names: &[OsString],
        options: InputOptions,
        output: Option<&Path>,
        context: &Context,
    ) -> Result<Self> {
        let options = Arc::new(options);
        let mut finder = Finder {
            options: &options,
            output: output.and_then(|path| path.canonicalize().ok()),
            output_url: output.and_then(Path::to_str).map(|url| format!("{}/", url.trim_end_matches('/'))),
            read_ahead: ReadAhead::default(),
            rejects: options.rejects.as_ref().and_then(|path| path.canonicalize().ok()),
            context,
            found: Vec::new(),
            previews: Vec::new(),
            datasets: Vec::new(),
            loose_files: Vec::new(),
            seen_files: HashSet::new(),
            has_used_pattern: false,
            has_used_hub_options: false,
            commits: BTreeSet::new(),
        };
        names.iter().try_for_each(|name| finder.add(name))?;
        finder.end_loose_files()?;
        if options.media.path_pattern.is_some() && !finder.has_used_pattern {
            return Err(Error::usage(
                "--path-pattern is for folders and archives of files, and no input is one",
            ));
        }
        if options.hub != HubOptions::default() && !finder.has_used_hub_options {
            let error = Error::usage(
                "--config and --split choose in a whole repository or folder on the Hub, and no input is one",
            );
            return Err(
                error.with_help("a path, as in hf://datasets/OWNER/NAME/data/test-*, chooses them anywhere")
            );
        }
        let root = options.media.attach_root.as_deref().map(|name| finder.attach_root(name)).transpose()?;
        let Finder { found, mut previews, datasets, commits, .. } = finder;
        let folders = Vec::from_iter(found.iter().map(|found| match found {
            Found::File { folder, .. } => Some(folder.clone()),
            Found::Input(_) => None,
        }));
        let tables = open(found, &mut previews, &options, context)?.into_iter().zip(folders).collect();
        let inputs = attach::add_files(tables, root, &options, context)?.into();
        let inputs = Self {
            inputs,
            options,
            previews: previews.into(),
            datasets: datasets.into(),
            commits: commits.into(),
        };
        inputs.check_columns()?;
        Ok(inputs)
    }

    /// Finds a misspelt column before any work, if every input can tell its columns.
    fn check_columns(&self) -> Result<()> {
        let mut missing = self.options.columns.clone().unwrap_or_default();
        let mut known = Vec::new();
        for input in self.inputs.iter() {
            if missing.is_empty() {
                break;
            }
            let Some(columns) = (input.open)(&self.options).at(&input.name)?.columns else { return Ok(()) };
            missing.retain(|name| !columns.contains(name));
            known.extend(columns.into_iter().filter(|name| !known.contains(name)).collect::<Vec<_>>());
        }
        missing.first().map_or(Ok(()), |name| Err(unknown_column(name, known.iter().map(String::as_str))))
    }
}

enum Found {
    Input(Input),
    /// A file that has not been looked into yet.
    File {
        source: Source,
        format: Option<Format>,
        partition: Partition,
        /// What the paths in it start from.
        folder: TableFolder,
    },
}

/// Threads for small requests, which mostly wait.
fn waiting_pool() -> Result<Pool> {
    Pool::shared(32)
}

fn open(
    found: Vec<Found>,
    previews: &mut Vec<Hash>,
    options: &Arc<InputOptions>,
    context: &Context,
) -> Result<Vec<Input>> {
    let jobs = found.iter().filter_map(|found| {
        let Found::File { source, format, .. } = found else { return None };
        let (source, format, options) = (source.clone(), *format, options.clone());
        Some(Ok(Job::new(0, move || detect(source, format, &options))))
    });
    let remote =
        found.iter().filter(|found| matches!(found, Found::File { source, .. } if source.is_remote()));
    let pool = if remote.count() > 1 { waiting_pool()? } else { context.pool.clone() };
    let detected: Vec<Detected> = pool.run(jobs).collect::<Result<_>>()?;
    previews.extend(detected.iter().map(|file| file.preview));
    let mut files = super::detect::open_all(detected, options, context)?.into_iter();
    let inputs = found.into_iter().filter_map(|found| match found {
        Found::Input(input) => Some((input, Partition::new())),
        Found::File { partition, .. } => Some((files.next()?, partition)),
    });
    Ok(partition::add_columns(inputs.collect(), context))
}

struct Finder<'a> {
    options: &'a InputOptions,
    output: Option<PathBuf>,
    output_url: Option<String>,
    read_ahead: ReadAhead,
    rejects: Option<PathBuf>,
    context: &'a Context,
    found: Vec<Found>,
    previews: Vec<Hash>,
    datasets: Vec<Dataset>,
    /// Files that were named one after the other. They share a root, whoever expanded the glob.
    loose_files: Vec<PathBuf>,
    /// The hashes of the full names of the files so far.
    seen_files: HashSet<u64>,
    has_used_pattern: bool,
    has_used_hub_options: bool,
    commits: BTreeSet<String>,
}

impl Finder<'_> {
    /// Warns of something about the files of `listing`.
    fn warn(&self, listing: &Listing, warnings: impl IntoIterator<Item = String>) -> Result<()> {
        let placed = warnings.into_iter().map(|warning| format!("{}: {warning}", listing.name));
        self.options.warn_of_each(self.context, placed)
    }

    fn add(&mut self, name: &OsStr) -> Result<()> {
        if name == "-" {
            return self.add_pipe(Source::pipe("<stdin>", Box::new(std::io::stdin()))?);
        }
        if let Some(url) = name.to_str().filter(|_| crate::storage::is_url(name)) {
            return if crate::storage::is_hub(name) { self.add_from_hub(url) } else { self.add_url(url) };
        }
        let exists = |name: &OsStr| Path::new(name).try_exists().at(name.display());
        if exists(name)? {
            return self.add_path(name.as_ref());
        }
        for name in expand_braces(name.to_str().ok_or_else(|| no_such_file(name.display()))?)? {
            let (root, version) = location::resolve(name.as_ref(), self.context);
            if exists(name.as_ref())? {
                self.add_path(name.as_ref())?;
            } else if version.is_some() && exists(root)? {
                self.add_dataset(name.as_ref())?;
            } else if name.contains(WILDCARDS) {
                let output = self.output.clone();
                let is_output = |path: &PathBuf| {
                    output
                        .as_ref()
                        .is_some_and(|output| path.canonicalize().is_ok_and(|path| path.starts_with(output)))
                };
                expand_glob(&name)?
                    .iter()
                    .filter(|path| !is_output(path))
                    .try_for_each(|path| self.add_path(path))?;
            } else if let Some(index) = self.index_of_prefix(&name).filter(|index| Path::new(index).is_file())
            {
                self.add_path(index.as_ref())?;
            } else {
                return Err(no_such_file(name));
            }
        }
        Ok(())
    }

    fn add_path(&mut self, path: &Path) -> Result<()> {
        let kind = std::fs::metadata(path).at(path.display())?.file_type();
        if kind.is_dir() {
            if self.output == path.canonicalize().ok() && !path.join(CURRENT_FILE).exists() {
                let error = Error::usage("this folder is both an input and the output");
                return Err(error.at(path.display()).with_help("give the dataset a folder of its own"));
            }
            if containers::is_dataset(path) && Container::Dataset.suits(self.options.format) {
                if let others @ [_, ..] = &containers::beside_dataset(path)[..] {
                    let (folder, others) = (path.display(), listed(others));
                    self.context.observer.note(&format!("{folder} is read as a dataset, without {others}"));
                }
                return self.add_dataset(path.as_os_str());
            }
            self.end_loose_files()?;
            self.add_folder(Listing::of_folder(path, self.output.as_deref(), &self.context.pool)?)
        } else if kind.is_file() {
            self.loose_files.push(path.into());
            Ok(())
        } else {
            let name = path.display().to_string();
            self.add_pipe(Source::pipe(&name, Box::new(std::fs::File::open(path).at(&name)?))?)
        }
    }

    fn add_pipe(&mut self, source: Source) -> Result<()> {
        self.end_loose_files()?;
        let (format, folder) = (self.options.format, TableFolder::current());
        let is_folder = match format {
            Some(Format::Imagefolder) => true,
            Some(Format::Npy) => false,
            _ => self.options.takes_whole_files() || is_zip(&source.head()?),
        };
        if !is_folder {
            self.found.push(Found::File { source, format, partition: Partition::new(), folder });
            return Ok(());
        }
        let source = source.seekable()?;
        let no_archive =
            || Error::usage("files can come through a pipe only as a zip or tar archive").at(&source.name);
        let kind = Kind::by_content(&source)?.ok_or_else(no_archive)?;
        self.add_archives(vec![(source, kind)])
    }

    fn add_dataset(&mut self, location: &OsStr) -> Result<()> {
        self.end_loose_files()?;
        let dataset = Dataset::open_in(location, self.context)?;
        self.previews.push(dataset.manifest().id());
        self.datasets.push(dataset.clone());
        self.found.push(Found::Input(super::dataset::input(dataset)));
        Ok(())
    }

    fn end_loose_files(&mut self) -> Result<()> {
        if self.loose_files.is_empty() {
            return Ok(());
        }
        let listing = Listing::of_files(&std::mem::take(&mut self.loose_files))?;
        self.add_named_files(listing)
    }

    /// Adds files that were named or matched, and that may be only some of their folder's.
    fn add_named_files(&mut self, listing: Listing) -> Result<()> {
        let is_images = self.options.format == Some(Format::Imagefolder);
        if is_images || self.options.takes_whole_files() {
            return match self.archives(&listing)? {
                Some(archives) => self.add_archives(archives),
                None if is_images => self.add_image_folder(listing),
                None => self.add_whole_files(listing),
            };
        } else if listing.files.len() > 1 {
            self.warn(&listing, table_formats::around(&listing))?;
            self.warn(&listing, numbering::missing_parts(&listing, false))?;
        }
        self.add_records(listing, None)
    }

    /// The folder, prefix or archive that `--attach-root` names.
    fn attach_root(&mut self, name: &OsStr) -> Result<TableFolder> {
        let (path, url) = (Path::new(name), name.to_str().filter(|_| crate::storage::is_url(name)));
        if let Some(place) = url.filter(|_| crate::storage::is_hub(name)).map(HubUrl::parse).transpose()? {
            // Its listing then tells of every file.
            self.open_repository(&place)?.list(place.path)?;
        }
        let listing = match url {
            Some(url) if Kind::by_name(path).is_some() => {
                let (folder, file) = url.rsplit_once('/').unwrap_or_default();
                let store = crate::storage::open(folder.as_ref(), self.context)?;
                let file = store.stat(file)?.ok_or_else(|| no_such_file(store.locate(file)))?;
                Listing::of_store(folder, store, vec![file], ReadAhead::default())
            }
            Some(url) => {
                let store = crate::storage::open(name, self.context)?;
                return Ok(TableFolder::root(Listing::of_store(
                    url,
                    store,
                    Vec::new(),
                    ReadAhead::default(),
                )));
            }
            None if path.is_dir() => return Ok(TableFolder::root(Listing::local(path))),
            None if path.is_file() => Listing::of_files(&[path.into()])?,
            None => return Err(no_such_file(name.display())),
        };
        let source = listing.source(&listing.files[0]);
        let neither =
            || Error::usage("--attach-root takes a folder, or a zip or tar archive").at(&source.name);
        let kind = Kind::by_content(&source)?.ok_or_else(neither)?;
        self.open_archive(source, kind).map(TableFolder::root)
    }
}
