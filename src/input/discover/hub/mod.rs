//! Repositories on the Hugging Face Hub, and the configs and splits in them.

mod card;
mod splits;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use card::{CARD_FILE, Config};
use shardctl_format::manifest::CURRENT_FILE;
use splits::{Split, common_folder, matching};

use super::archive::Kind;
use super::containers::Container;
use super::folder::{accompanies_records, is_no_data};
use super::image_folder::is_metadata;
use super::patterns::{WILDCARDS, no_such_file};
use super::{Entry, Finder, Listing, is_media_file};
use crate::base::error::{At, Error, Result};
use crate::base::text::{counted, listed};
use crate::dataset::location::resolve;
use crate::input::Format;
use crate::storage::{self, HubUrl, Listed, Store};

const LARGEST_CARD: u64 = 32 << 20;
const BY_PATH: &str = "or name a folder or files in the repository";

fn is_zip(file: &Entry) -> bool {
    Kind::by_name(&file.path) == Some(Kind::Zip) && !accompanies_records(file)
}

fn format_of(file: &Entry) -> Option<Format> {
    Format::from_name(&file.path.to_string_lossy())
}

/// Whether the name of `file` says that it holds records, or is that of an archive.
fn is_known(file: &Entry) -> bool {
    format_of(file).is_some() || is_zip(file)
}

/// Those of `all` that are `wanted`, or else the only one. `what` is also the name of the flag.
fn choose<'a, T>(what: &str, all: &'a [T], name: fn(&T) -> &str, wanted: &[String]) -> Result<Vec<&'a T>> {
    let names = listed(all.iter().map(name));
    match all {
        [only] if wanted.is_empty() => return Ok(vec![only]),
        [first, ..] if wanted.is_empty() => {
            let error = Error::usage(format!("there are {}: {names}", counted(all.len() as u64, what)));
            return Err(
                error.with_help(format!("choose with --{what}, as in --{what} {}, {BY_PATH}", name(first)))
            );
        }
        _ => {}
    }
    let find = |wanted: &String| {
        let unknown =
            || Error::usage(format!("there is no {what} `{wanted}`")).with_help(format!("it has {names}"));
        all.iter().rfind(|one| name(one) == wanted).ok_or_else(unknown)
    };
    wanted.iter().map(find).collect()
}

impl Finder<'_> {
    pub(super) fn add_from_hub(&mut self, url: &str) -> Result<()> {
        self.end_loose_files()?;
        if resolve(url.as_ref(), self.context).1.is_some() && self.holds_dataset(url)? {
            return self.add_dataset(url.as_ref());
        }
        let (place, options) = (HubUrl::parse(url)?, self.options);
        let store = self.open_repository(&place)?;
        if place.path.is_empty() {
            return self.add_repository(&place, store.as_ref());
        }
        // One listing answers all that is asked of its files later, where each question would be a request.
        let attaches_beside = !options.media.attach.is_empty() && options.media.attach_root.is_none();
        let has_extension = Path::new(place.path).extension().is_some();
        let is_chosen_in = !options.hub.splits.is_empty() && Format::from_name(place.path).is_none();
        let is_folder = !place.path.contains(WILDCARDS)
            && !place.path.contains('{')
            && (!has_extension || is_chosen_in)
            && !store.list(place.path)?.is_empty();
        if is_folder && is_chosen_in {
            return self.add_configs(&place, &[Config::of_folder(place.path)]);
        } else if !is_folder && (attaches_beside || place.path.contains(WILDCARDS)) {
            store.list(&common_folder([place.path]))?;
        }
        self.add_url(url)
    }

    /// The store of the whole repository. Its commit becomes one of the things that tasks must agree on.
    pub(super) fn open_repository(&mut self, place: &HubUrl<'_>) -> Result<Arc<dyn Store>> {
        let store = storage::open(place.root.as_ref(), self.context)?;
        self.commits.insert(self.context.commits.pinned(place.root.as_ref()).display().to_string());
        Ok(store)
    }

    fn add_repository(&mut self, place: &HubUrl<'_>, store: &dyn Store) -> Result<()> {
        let readme = if place.is_converted() { None } else { store.read(CARD_FILE, LARGEST_CARD)? };
        let mut configs = if let Some(readme) = readme {
            card::configs(&String::from_utf8_lossy(&readme.bytes))
                .map_err(|error| error.with_help("name a folder or files in the repository"))
                .at(store.locate(CARD_FILE))?
        } else {
            let files = store.list("")?;
            let is_converted = place.is_converted() || splits::is_converted(&files);
            if is_converted { splits::converted_configs(&files) } else { Vec::new() }
        };
        if configs.is_empty() {
            configs.push(Config::of_folder(""));
        }
        self.add_configs(place, &configs)
    }

    fn add_configs(&mut self, place: &HubUrl<'_>, configs: &[Config]) -> Result<()> {
        let mut wanted = self.options.hub.configs.clone();
        let defaults = Vec::from_iter(configs.iter().filter(|config| config.is_default));
        if let ([], [default], [_, _, ..]) = (&wanted[..], &defaults[..], configs) {
            let names = listed(configs.iter().map(|config| &config.name));
            let note =
                format!("its default config `{}` is read; --config chooses among {names}", default.name);
            self.context.observer.note(&format!("{}: {note}", place.root));
            wanted.push(default.name.clone());
        }
        let chosen = choose("config", configs, |config| &config.name, &wanted).at(place.root)?;
        chosen.into_iter().try_for_each(|config| self.add_config(place, config))
    }

    fn add_config(&mut self, place: &HubUrl<'_>, config: &Config) -> Result<()> {
        let url = format!("{}/{}", place.root, config.folder);
        let (store, read_ahead) = (storage::open(url.as_ref(), self.context)?, self.read_ahead.clone());
        let listing_of =
            |files: Vec<Listed>| Listing::of_store(&url, store.clone(), files, read_ahead.clone());
        let mut splits = config.splits.clone();
        if splits.is_empty() {
            let files = store.list("")?;
            let all = listing_of(files.clone());
            if let Some(manifest) = all.find(CURRENT_FILE.as_ref())
                && matches!(Container::marked_by(manifest, &all)?, Some((Container::Dataset, _)))
                && Container::Dataset.suits(self.options.format)
            {
                return self.add_dataset(url.as_ref());
            }
            splits = splits::named_by(&files)?;
            self.note_files_of_no_split(&all, &files, &splits)?;
        } else if !self.options.media.attach.is_empty() && self.options.media.attach_root.is_none() {
            store.list("")?;
        }
        self.has_used_hub_options = true;
        let name = format!("{}, config {}", store.locate(""), config.name);
        if let keys @ [_, ..] = &config.other_keys[..] {
            let warning = format!("{name}: {CARD_FILE} sets {}, which only `datasets` applies", listed(keys));
            self.options.warn(self.context, &warning)?;
        }
        for split in choose("split", &splits, |split| &split.name, &self.options.hub.splits).at(&name)? {
            let files = store.list(&common_folder(split.patterns.iter().map(String::as_str)))?;
            let name = format!("{name}, split {}", split.name);
            if !config.splits.is_empty() {
                self.check_patterns(split, &files, &name)?;
            }
            let listing = listing_of(split.files(&files)?.into_iter().cloned().collect());
            if listing.files.is_empty() {
                return Err(no_such_file(name));
            }
            self.context.observer.note(&format!("{name}: {}", counted(listing.files.len() as u64, "file")));
            self.add_split(listing, place, !config.splits.is_empty())?;
        }
        Ok(())
    }

    fn note_files_of_no_split(&self, all: &Listing, files: &[Listed], splits: &[Split]) -> Result<()> {
        let mut in_splits = HashSet::new();
        for split in splits {
            in_splits.extend(split.files(files)?.into_iter().map(|file| Path::new(&file.name)));
        }
        let is_left = |file: &&Entry| !in_splits.contains(&*file.path) && !accompanies_records(file);
        self.note_passed_over(all, &Vec::from_iter(all.files.iter().filter(is_left)));
        Ok(())
    }

    /// A pattern of the README that matches nothing may stand for files that were never uploaded.
    fn check_patterns(&self, split: &Split, files: &[Listed], name: &str) -> Result<()> {
        for pattern in &split.patterns {
            if matching(pattern, files)?.is_empty() {
                let cause = format!("{name}: {CARD_FILE} names `{pattern}`, and there is no such file");
                if split.patterns.len() == 1 || !pattern.contains(WILDCARDS) {
                    return Err(Error::data(cause));
                }
                self.options.warn(self.context, &cause)?;
            }
        }
        Ok(())
    }

    /// Files of several `formats` are often copies of the same samples, of which `datasets` reads one.
    fn doubt_formats(&self, listing: &Listing, formats: &BTreeSet<Format>) -> Result<()> {
        let cause = format!("the split has files of several formats: {}", listed(formats));
        let (help, mut by_stem) = (format!("choose one with --format, {BY_PATH}"), HashMap::new());
        let mut records = listing.files.iter().filter(|file| is_known(file) && !accompanies_records(file));
        if records
            .any(|file| *by_stem.entry(file.path.file_prefix()).or_insert(format_of(file)) != format_of(file))
        {
            return Err(Error::usage(cause).at(&listing.name).with_help(help));
        }
        self.options
            .warn(self.context, &format!("{}: {cause}; if they hold the same samples, {help}", listing.name))
    }

    /// Reads the files of a split as a folder, in the layouts that are usual on the Hub. `is_named` says that the
    /// README chose them.
    fn add_split(&mut self, mut listing: Listing, place: &HubUrl<'_>, is_named: bool) -> Result<()> {
        let options = self.options;
        let is_guessed =
            options.format.is_none() && !options.takes_whole_files() && options.media.attach.is_empty();
        let has_media = listing.files.iter().any(is_media_file);
        if has_media && (is_guessed || options.format == Some(Format::Imagefolder)) {
            listing.make_whole();
        }
        let is_records = |file: &Entry| is_known(file) && !accompanies_records(file);
        let formats =
            BTreeSet::from_iter(listing.files.iter().filter(|file| is_records(file)).filter_map(format_of));
        let has_records = listing.files.iter().any(is_records);
        // A folder would lose `_b.jsonl`. But `_info.json` beside archives is still no data.
        let is_alike = |file: &Entry| {
            !is_no_data(file) && format_of(file).is_some_and(|own| !has_records || formats.contains(&own))
        };
        let has_marked = listing.files.iter().any(|file| is_alike(file) && accompanies_records(file));
        let is_table = !has_media && !options.takes_whole_files();
        if is_named && has_marked && is_table && formats.len() <= 1 {
            self.keep(&mut listing, |_, file| is_alike(file))?;
            return self.add_named_files(listing);
        }
        let mut data = listing.files.iter().filter(|file| is_records(file)).peekable();
        if !has_media && data.peek().is_some() && data.all(is_zip) {
            // In an ordinary folder, each archive would be one sample.
            self.keep(&mut listing, |_, file| is_zip(file))?;
            return self.add_named_files(listing);
        } else if !is_guessed {
            return self.add_folder(listing);
        }
        if has_media && listing.files.iter().all(|file| !is_records(file) || is_metadata(file)) {
            self.context.observer.note(&format!("{} is read as --format imagefolder", listing.name));
            return self.add_image_folder(listing);
        } else if has_records {
            if self.add_containers(&listing)? {
                return Ok(());
            } else if is_table && formats.len() > 1 {
                self.doubt_formats(&listing, &formats)?;
            }
            self.keep(&mut listing, |_, file| is_known(file) || is_media_file(file))?;
        } else if listing.files.iter().any(|file| file.path.extension() == Some("py".as_ref())) {
            let error =
                Error::usage("the repository has a loading script and no data, and scripts are not run");
            let help = format!(
                "hf://datasets/{}@~parquet is the Hub's Parquet copy, if it has made one",
                place.repository
            );
            return Err(error.at(&listing.name).with_help(help));
        }
        self.add_folder(listing)
    }
}
