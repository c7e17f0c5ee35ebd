//! How a folder is to be read.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use super::containers::Container;
use super::listing::Entry;
use super::{Finder, Found, Listing, numbering, table_formats};
use crate::base::error::{Error, Result};
use crate::base::text::{counted, listed};
use crate::input::Format;
use crate::input::compression::unpack;
use crate::input::{files, unreadable};

const SPLITS: [&str; 6] = ["train", "test", "validation", "valid", "val", "dev"];

fn steps(file: &Entry) -> impl DoubleEndedIterator<Item = String> {
    file.path.iter().map(|step| step.to_string_lossy().to_lowercase())
}

fn name(file: &Entry) -> String {
    steps(file).next_back().unwrap_or_default()
}

/// What operating systems and tools leave in any folder.
fn is_litter(file: &Entry) -> bool {
    steps(file).any(|step| {
        step.starts_with('.')
            || matches!(step.as_str(), "__macosx" | "thumbs.db" | "desktop.ini" | "_success")
    })
}

fn is_documentation(file: &Entry) -> bool {
    let name = name(file);
    let (stem, extension) = name.split_once('.').unwrap_or((&name, ""));
    matches!(stem, "readme" | "license" | "licence" | "copying" | "notice" | "changelog" | "citation")
        && matches!(extension, "" | "md" | "txt" | "rst" | "html" | "cff")
}

/// Whether a file that lies among records is known to hold none.
fn accompanies_records(file: &Entry) -> bool {
    let name = name(file);
    let extension = name.rsplit('.').next().unwrap_or_default();
    is_litter(file)
        || is_documentation(file)
        || steps(file).any(|step| step.starts_with('_') && !step.contains('='))
        || matches!(extension, "md" | "crc" | "md5" | "sha256" | "md5sums" | "sha256sums" | "idx" | "lock")
        || matches!(name.as_str(), "dataset_info.json" | "dataset_infos.json" | "features.json")
}

impl Finder<'_> {
    pub(super) fn add_folder(&mut self, mut listing: Listing) -> Result<()> {
        if self.add_containers(&listing)? {
            return Ok(());
        }
        let guessed = self.options.format.is_none();
        if self.options.format != Some(Format::Files) {
            self.warn(&listing, table_formats::check(&listing, !guessed)?)?;
        }
        self.warn(&listing, unfinished_download(&listing))?;
        // Spark leaves out the parts that are empty, and this file says that it has written all others.
        let is_complete = listing.files.iter().any(|file| name(file) == "_success");
        let chosen = match self.options.format {
            Some(Format::Files) => None,
            Some(Format::Mds) => {
                return Err(Error::usage("the folder has no index.json of MDS").at(&listing.name));
            }
            wanted => choose_records(&listing, wanted)?,
        };
        let is_sample = |file: &Entry| {
            !(is_litter(file) || guessed && steps(file).count() == 1 && is_documentation(file))
        };
        let is_part = |file: &Entry, formats: &[Option<Format>]| {
            !accompanies_records(file) && formats.contains(&Format::from_name(&name(file)))
        };
        let is_kept =
            |file: &Entry| chosen.as_ref().map_or_else(|| is_sample(file), |formats| is_part(file, formats));
        let passed_over: Vec<Entry> = listing.files.extract_if(.., |file| !is_kept(file)).collect();
        self.note_passed_over(&listing, &passed_over.iter().collect::<Vec<_>>());
        if listing.files.is_empty() {
            return Err(Error::usage("the folder holds no file to read").at(&listing.name));
        }
        self.warn_of_splits(
            &listing,
            listing.files.iter().map(|file| file.path.as_path()),
            chosen.is_some(),
        )?;
        if chosen.is_some() && !is_complete {
            self.warn(&listing, numbering::missing_parts(&listing, true))?;
        } else if chosen.is_none() {
            self.warn(&listing, guessed.then(|| unreadable_records(&listing)).transpose()?.flatten())?;
            self.warn(&listing, one_label(&listing).filter(|_| self.options.wants("label")))?;
        }
        self.add_files(listing, chosen.is_none())
    }

    /// Adds the files of `listing`: each as a sample, or each as a file of records.
    pub(super) fn add_files(&mut self, listing: Listing, as_samples: bool) -> Result<()> {
        if let Some(rejects) = &self.rejects
            && let Some(file) = listing.files.iter().find(|file| listing.is_same_file(file, rejects))
        {
            let error = Error::usage("this is an input, and --rejects would overwrite it");
            return Err(error.at(listing.locate(&file.path)));
        }
        let is_repeat = |file: &&Entry| file.fingerprint.is_some_and(|file| !self.seen_files.insert(file));
        let repeats: Vec<_> =
            listing.files.iter().filter(is_repeat).map(|file| file.path.display()).collect();
        let twice = repeats
            .first()
            .map(|_| format!("these files are named twice, and so are read twice: {}", listed(&repeats)));
        self.warn(&listing, twice)?;
        if as_samples {
            self.found.push(Found::Input(files::input(listing)));
            return Ok(());
        }
        self.warn(&listing, numbering::out_of_order(&listing))?;
        self.found.extend(listing.files.iter().map(|file| Found::File {
            source: listing.source(file),
            format: self.options.format,
            partition: crate::input::partition::of_path(&file.path),
        }));
        Ok(())
    }

    /// Adds the folder if it is a container, or else the containers in it. Says whether there were any.
    fn add_containers(&mut self, listing: &Listing) -> Result<bool> {
        let mut markers: Vec<&Entry> =
            listing.files.iter().filter(|file| file.path.extension() == Some("json".as_ref())).collect();
        markers.sort_by_key(|file| file.path.iter().count());
        let (mut folders, mut containers) = (HashSet::new(), BTreeMap::new());
        for file in markers.into_iter().filter(|file| !is_litter(file)) {
            if !file.path.ancestors().any(|folder| folders.contains(folder))
                && let Some((kind, folder)) = Container::marked_by(file, listing)?
                && kind.suits(self.options.format)
            {
                folders.insert(folder);
                containers.insert(folder, (kind, file));
            }
        }
        let Some(first) = containers.keys().next() else { return Ok(false) };
        let outside: Vec<&Entry> = listing
            .files
            .iter()
            .filter(|file| !file.path.ancestors().any(|folder| folders.contains(folder)))
            .collect();
        if let Some(other) = outside.iter().find(|file| !accompanies_records(file)) {
            let (first, other) = (listing.locate(first), listing.locate(&other.path));
            let error =
                Error::usage(format!("the folder holds both a dataset ({first}) and other files ({other})"));
            return Err(error.at(&listing.name).with_help("name the ones to read, or use a glob"));
        }
        if !first.as_os_str().is_empty() {
            self.note_passed_over(listing, &outside);
            self.warn_of_splits(listing, containers.keys().copied(), true)?;
        }
        containers.into_values().try_for_each(|(kind, marker)| self.add_container(kind, marker, listing))?;
        Ok(true)
    }

    fn note_passed_over(&self, listing: &Listing, files: &[&Entry]) {
        let paths = || files.iter().map(|file| &file.path).chain(&listing.unlisted);
        if paths().next().is_some() {
            let (count, names) =
                (counted(paths().count() as u64, "file"), listed(paths().map(|path| path.display())));
            self.context.observer.note(&format!("{}: passed over {count}: {names}", listing.name));
        }
    }

    /// Training on the test set is too costly a mistake to let pass without a word.
    fn warn_of_splits<'a>(
        &self,
        listing: &Listing,
        paths: impl Iterator<Item = &'a Path>,
        by_file_name: bool,
    ) -> Result<()> {
        let split = |path: &Path| {
            let path = if by_file_name { path } else { path.parent()? }.to_string_lossy().to_lowercase();
            let mut words = path.split(|letter: char| !letter.is_alphabetic());
            words.find_map(|word| SPLITS.into_iter().find(|split| *split == word))
        };
        let splits: BTreeSet<&str> = paths.filter_map(split).collect();
        self.warn(
            listing,
            (splits.len() > 1).then(|| format!("the splits {} all go into one dataset", listed(splits))),
        )
    }
}

/// A warning if some files only stand in for others that were never fetched.
fn unfinished_download(listing: &Listing) -> Option<String> {
    let is_placeholder = |file: &&Entry| match file.path.extension().and_then(|extension| extension.to_str())
    {
        Some("incomplete" | "crdownload" | "partial" | "aria2" | "icloud" | "gstmp") => true,
        Some("part") => Format::from_name(name(file).trim_end_matches(".part")).is_some(),
        Some("dvc") => {
            !listing.files.iter().any(|other| other.path.starts_with(file.path.with_extension("")))
        }
        _ => steps(file).any(|step| step == "_temporary"),
    };
    let mut placeholders =
        listing.files.iter().filter(is_placeholder).map(|file| file.path.display()).peekable();
    placeholders.peek()?;
    Some(format!(
        "the folder may be incomplete, since these stand for files that are not there yet: {}",
        listed(placeholders)
    ))
}

/// Fails if the files that would each be a sample hold records. Gives a warning if some may.
fn unreadable_records(listing: &Listing) -> Result<Option<String>> {
    let found = |file: &Entry| unreadable::by_name(&name(file));
    let first = &listing.files[0];
    // Hive gives its parts no extension.
    let by_content = || unreadable::by_mark(&listing.source(first).head().ok()?);
    let of_all = listing.files.iter().map(found).reduce(|one, other| one.and(other)).flatten();
    if let Some(format) = of_all
        .or_else(|| if name(first).contains('.') { None } else { by_content() })
        .filter(|format| format.is_rows)
    {
        return Err(format.error().at(listing.locate(&first.path)));
    }
    Ok(listing.files.iter().find_map(|file| {
        let (path, what) = (file.path.display(), found(file)?.what);
        Some(format!(
            "{path} is {what}, and becomes one sample of bytes; --format files says that this is meant"
        ))
    }))
}

/// A warning if the classes seem to lie one folder further down, so that the label tells nothing.
fn one_label(listing: &Listing) -> Option<String> {
    let mut folders =
        listing.files.iter().filter_map(|file| file.path.parent()).filter(|folder| *folder != Path::new(""));
    let first = folders.next()?;
    let wrapper = first.iter().next()?;
    (folders.clone().all(|folder| folder.starts_with(wrapper)) && folders.any(|folder| folder != first)).then(
        || {
            let (label, inner) = (wrapper.display(), listing.locate(wrapper.as_ref()));
            format!("the only label is `{label}`; with {inner} as the input, its sub-folders are the labels")
        },
    )
}

/// The formats, by name, of the files that hold the records. `None` if each file is a sample.
fn choose_records(listing: &Listing, wanted: Option<Format>) -> Result<Option<Vec<Option<Format>>>> {
    let mut kinds: BTreeMap<Option<Format>, &Entry> = BTreeMap::new();
    for file in listing.files.iter().filter(|file| !accompanies_records(file)) {
        kinds.entry(Format::from_name(&name(file))).or_insert(file);
    }
    let formats: Vec<Option<Format>> = kinds.keys().copied().collect();
    if let Some(wanted) = wanted {
        // Parts are often named `.json` though they are JSON Lines, or have no extension at all.
        let fits =
            [Some(wanted), wanted.sibling(), None].into_iter().find(|format| kinds.contains_key(format));
        return Ok(Some(fits.map_or(formats, |format| vec![format])));
    }
    let is_part =
        |format: &Option<Format>| matches!(format, Some(Format::Jsonl | Format::Parquet | Format::Arrow));
    match formats[..] {
        [] => return Ok(None),
        [None] => return Ok(holds_records(listing, kinds[&None])?.then_some(formats)),
        [Some(only)] if only != Format::Text => return Ok(Some(formats)),
        _ if formats.iter().all(is_part) => return Ok(Some(formats)),
        _ => {}
    }
    let way = |(format, file): (&Option<Format>, &&Entry)| {
        Some(format!("--format {} reads the records in files such as {}", (*format)?, file.path.display()))
    };
    let ways: Vec<String> = kinds.iter().filter_map(way).collect();
    let example =
        kinds.get(&None).map(|file| format!(", such as {}", file.path.display())).unwrap_or_default();
    let help = format!("{}; --format files makes a sample of each file{example}", ways.join("; "));
    Err(Error::usage("the folder can be read in more than one way").at(&listing.name).with_help(help))
}

/// Whether a file whose name tells nothing, such as `part-00000`, holds records.
fn holds_records(listing: &Listing, file: &Entry) -> Result<bool> {
    let Ok((_, head)) = unpack(listing.source(file)) else { return Ok(false) };
    let is_bare = !Format::without_compression(&name(file)).contains('.');
    Ok(match Format::from_mark(&head) {
        // Other kinds of file are tar archives too.
        Some(Format::Webdataset) => is_bare,
        Some(_) => true,
        None => is_bare && head.starts_with(b"{\""),
    })
}
