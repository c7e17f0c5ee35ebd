//! How a folder is to be read.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::containers::Container;
use super::image_folder::is_metadata;
use super::listing::Entry;
use super::{Finder, Listing, numbering, pairs, table_formats};
use crate::base::error::{Error, Result};
use crate::base::text::listed;
use crate::input::compression::unpack;
use crate::input::path_columns::SPLITS;
use crate::input::{Format, InputOptions, unreadable};

fn steps(file: &Entry) -> impl DoubleEndedIterator<Item = &[u8]> {
    file.path.as_os_str().as_encoded_bytes().split(|byte| *byte == b'/')
}

fn name(file: &Entry) -> String {
    String::from_utf8_lossy(steps(file).next_back().unwrap_or_default()).to_lowercase()
}

/// What operating systems and tools leave in any folder.
pub(super) fn is_litter(file: &Entry) -> bool {
    const NAMES: [&[u8]; 4] = [b"__macosx", b"thumbs.db", b"desktop.ini", b"_success"];
    steps(file).any(|step| step.starts_with(b".") || NAMES.iter().any(|name| name.eq_ignore_ascii_case(step)))
}

fn is_documentation(file: &Entry) -> bool {
    let name = name(file);
    let (stem, extension) = name.split_once('.').unwrap_or((&name, ""));
    matches!(stem, "readme" | "license" | "licence" | "copying" | "notice" | "changelog" | "citation")
        && matches!(extension, "" | "md" | "txt" | "rst" | "html" | "cff")
}

/// Whether a file that lies among records is known to hold none.
pub(super) fn accompanies_records(file: &Entry) -> bool {
    // Spark and its kin mark their own files and folders so.
    is_no_data(file) || steps(file).any(|step| step.starts_with(b"_") && !step.contains(&b'='))
}

/// The same, by its kind alone.
pub(super) fn is_no_data(file: &Entry) -> bool {
    let name = name(file);
    let extension = name.rsplit('.').next().unwrap_or_default();
    is_litter(file)
        || is_documentation(file)
        || matches!(extension, "md" | "crc" | "md5" | "sha256" | "md5sums" | "sha256sums" | "idx" | "lock")
        || matches!(name.as_str(), "dataset_info.json" | "dataset_infos.json" | "features.json")
}

impl Finder<'_> {
    pub(super) fn add_folder(&mut self, mut listing: Listing) -> Result<()> {
        if self.add_containers(&listing)? {
            return Ok(());
        }
        let options = self.options;
        if !options.takes_whole_files() {
            self.warn(&listing, table_formats::check(&listing, options.format.is_some())?)?;
        }
        self.warn(&listing, unfinished_download(&listing))?;
        let chosen = match options.format {
            _ if options.takes_whole_files() => None,
            Some(Format::Imagefolder) => return self.add_image_folder(listing),
            Some(Format::Megatron) => Some(Vec::new()),
            Some(Format::Mds) => {
                return Err(Error::usage("the folder has no index.json of MDS").at(&listing.name));
            }
            _ => choose_records(&listing, options)?,
        };
        let Some(formats) = chosen else { return self.add_folder_of_samples(listing) };
        // Spark leaves out the parts that are empty, and this file says that it has written all others.
        let is_complete = listing.files.iter().any(|file| name(file) == "_success");
        let whole = (!options.media.attach.is_empty()).then(|| Arc::new(listing.clone()));
        self.keep(&mut listing, |_, file| match options.format {
            Some(Format::Megatron) => !is_litter(file) && pairs::other_half(&file.path).is_some(),
            _ => !accompanies_records(file) && formats.contains(&format_of(file, options)),
        })?;
        self.warn_of_splits(&listing, listing.files.iter().map(|file| &*file.path), true)?;
        if !is_complete {
            self.warn(&listing, numbering::missing_parts(&listing, true))?;
        }
        self.add_records(listing, whole)
    }

    fn add_folder_of_samples(&mut self, mut listing: Listing) -> Result<()> {
        let (is_guessed, media) = (self.options.format.is_none(), &self.options.media);
        self.keep(&mut listing, |listing, file| {
            listing.leads_out(file)
                || !(is_litter(file) || is_guessed && steps(file).count() == 1 && is_documentation(file))
        })?;
        // Grouping the archives themselves would make no sense.
        if media.group_by_stem
            && let Some(archives) = self.archives(&listing)?
        {
            return self.add_archives(archives);
        }
        self.warn_of_splits(&listing, listing.files.iter().map(|file| &*file.path), false)?;
        if !media.group_by_stem {
            self.warn(&listing, is_guessed.then(|| unreadable_records(&listing)).transpose()?.flatten())?;
            self.warn(&listing, is_guessed.then(|| pairs::taken_for_samples(&listing)).flatten())?;
            self.warn(
                &listing,
                one_label(&listing).filter(|_| self.options.wants("label") && media.path_pattern.is_none()),
            )?;
        }
        self.add_whole_files(listing)
    }

    /// Adds the folder if it is a container, or else the containers in it. Says whether there were any.
    pub(super) fn add_containers(&mut self, listing: &Listing) -> Result<bool> {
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

    /// Training on the test set is too costly a mistake to let pass without a word.
    fn warn_of_splits<'a>(
        &self,
        listing: &Listing,
        paths: impl Iterator<Item = &'a Path>,
        by_file_name: bool,
    ) -> Result<()> {
        let mut previous = None;
        let split_words = |path: &'a Path| {
            let path = if by_file_name { path } else { path.parent()? };
            let path =
                (previous.replace(path) != Some(path)).then(|| path.to_string_lossy().to_lowercase())?;
            let known = |word: &str| SPLITS.into_iter().flatten().copied().find(|name| *name == word);
            let words = path.split(|letter: char| !letter.is_alphabetic()).filter_map(known);
            Some(Vec::from_iter(words)).filter(|words| !words.is_empty())
        };
        let paths: BTreeSet<Vec<&str>> = paths.filter_map(split_words).collect();
        // Words that all paths start with, as under a folder `training_data`, tell no split from another.
        let words_at =
            |at: usize| BTreeSet::from_iter(paths.iter().filter_map(|words| words.get(at).copied()));
        let depth = paths.iter().map(Vec::len).min().unwrap_or_default();
        let splits = (0..depth).map(words_at).find(|words| words.len() > 1).unwrap_or_default();
        let help = if by_file_name {
            ""
        } else {
            "; --path-pattern '{split}/{label}/*' makes columns of the folders"
        };
        let is_doubtful = splits.len() > 1 && self.options.media.path_pattern.is_none();
        self.warn(
            listing,
            is_doubtful.then(|| format!("the splits {} all go into one dataset{help}", listed(splits))),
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
        _ => steps(file).any(|step| step.eq_ignore_ascii_case(b"_temporary")),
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
            let way = if listing.is_archive() {
                "--path-pattern '*/{label}/*'".into()
            } else {
                format!("{inner} as the input")
            };
            format!("the only label is `{label}`; with {way}, its sub-folders are the labels")
        },
    )
}

/// The format that the name of a file in a folder stands for.
fn format_of(file: &Entry, options: &InputOptions) -> Option<Format> {
    // A folder of arrays usually has one for each sample.
    Format::from_name(&name(file))
        .filter(|format| *format != Format::Npy || options.format == Some(Format::Npy))
}

/// The formats, by name, of the files that hold the records. `None` if each file is a sample.
fn choose_records(listing: &Listing, options: &InputOptions) -> Result<Option<Vec<Option<Format>>>> {
    let mut kinds: BTreeMap<Option<Format>, &Entry> = BTreeMap::new();
    for file in listing.files.iter().filter(|file| !accompanies_records(file)) {
        kinds.entry(format_of(file, options)).or_insert(file);
    }
    let formats: Vec<Option<Format>> = kinds.keys().copied().collect();
    if let Some(wanted) = options.format {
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
        [None, Some(table)] if !options.media.attach.is_empty() => return Ok(Some(vec![Some(table)])),
        _ if formats.iter().all(is_part) => return Ok(Some(formats)),
        _ => {}
    }
    let way = |(format, file): (&Option<Format>, &&Entry)| {
        Some(format!("--format {} reads the records in files such as {}", (*format)?, file.path.display()))
    };
    let mut ways: Vec<String> = kinds.iter().filter_map(way).collect();
    if let Some(table) = listing.files.iter().find(|file| is_metadata(file)) {
        ways.insert(
            0,
            format!("--format imagefolder reads {} with the files that it names", table.path.display()),
        );
    } else if kinds.contains_key(&None) {
        ways.insert(0, "--group-by-stem makes one sample of files such as a.jpg and a.txt".into());
    }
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
        Some(format) => format != Format::Npy,
        None => is_bare && head.starts_with(b"{\""),
    })
}
