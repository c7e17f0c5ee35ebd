//! From the files that were chosen in a folder to inputs.

use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::{Entry, Finder, Found, Listing, numbering};
use crate::base::error::{Error, Result};
use crate::base::text::{counted, listed};
use crate::input::attach::TableFolder;
use crate::input::files::{Files, plain};
use crate::input::partition;
use crate::input::path_columns::PathColumns;
use crate::input::stems::{Stems, has_field};

/// How a file is known among those that have been added.
pub(super) fn name_hash(listing: &Listing, path: &Path) -> u64 {
    xxh3_64(listing.full_name(path).as_encoded_bytes())
}

impl Finder<'_> {
    /// Leaves the files for which `is_kept` holds, and says which are passed over.
    pub(super) fn keep(
        &self,
        listing: &mut Listing,
        is_kept: impl Fn(&Listing, &Entry) -> bool,
    ) -> Result<()> {
        let mut files = std::mem::take(&mut listing.files);
        let passed_over = Vec::from_iter(files.extract_if(.., |file| !is_kept(listing, file)));
        self.note_passed_over(listing, &Vec::from_iter(&passed_over));
        (listing.files, listing.unlisted, listing.is_whole) = (files, Vec::new(), false);
        if listing.files.is_empty() {
            return Err(Error::usage("the folder holds no file to read").at(&listing.name));
        }
        Ok(())
    }

    pub(super) fn note_passed_over(&self, listing: &Listing, files: &[&Entry]) {
        let paths = || files.iter().map(|file| &*file.path).chain(listing.unlisted.iter().map(AsRef::as_ref));
        if paths().next().is_some() {
            let (count, names) =
                (counted(paths().count() as u64, "file"), listed(paths().map(|path| path.display())));
            self.context.observer.note(&format!("{}: passed over {count}: {names}", listing.name));
        }
    }

    /// Leaves the files that match `--path-pattern`, and warns of the others.
    pub(super) fn keep_matching(&self, listing: &mut Listing) -> Result<()> {
        let Some(pattern) = &self.options.media.path_pattern else { return Ok(()) };
        let others =
            Vec::from_iter(listing.files.extract_if(.., |file| !pattern.matches(&plain(&file.path))));
        let (count, names) =
            (counted(others.len() as u64, "file"), listed(others.iter().map(|file| file.path.display())));
        if listing.files.is_empty() {
            let error =
                Error::usage(format!("no file matches the pattern `{}`", pattern.text)).at(&listing.name);
            return Err(error.with_help(format!("it has to match a whole path, and the paths are {names}")));
        }
        self.warn(
            listing,
            others
                .first()
                .map(|_| format!("passed over {count} that --path-pattern does not match: {names}")),
        )
    }

    /// The columns of `--path-pattern`, if that is given.
    pub(super) fn use_pattern(&mut self) -> Option<PathColumns> {
        self.has_used_pattern = true;
        self.options.media.path_pattern.clone().map(PathColumns::Pattern)
    }

    /// Fails if `--rejects` would overwrite a file, and warns of files that have been added before.
    pub(super) fn check_files(&mut self, listing: &Listing) -> Result<()> {
        if let Some(rejects) = &self.rejects
            && let Some(file) = listing.files.iter().find(|file| listing.is_same_file(file, rejects))
        {
            let error = Error::usage("this is an input, and --rejects would overwrite it");
            return Err(error.at(listing.locate(&file.path)));
        }
        let is_repeat = |file: &&Entry| !self.seen_files.insert(name_hash(listing, &file.path));
        let repeats = Vec::from_iter(listing.files.iter().filter(is_repeat).map(|file| file.path.display()));
        let twice = repeats
            .first()
            .map(|_| format!("these files are named twice, and so are read twice: {}", listed(&repeats)));
        self.warn(listing, twice)
    }

    /// Adds files that are each a sample, or with `--group-by-stem` a field of one.
    pub(super) fn add_whole_files(&mut self, mut listing: Listing) -> Result<()> {
        self.keep_matching(&mut listing)?;
        let is_grouped = self.options.media.group_by_stem;
        if is_grouped {
            self.keep(&mut listing, |listing, file| has_field(file) || listing.leads_out(file))?;
        }
        let has_labels = !is_grouped && listing.files.iter().any(|file| plain(&file.path).contains('/'));
        let usual = if has_labels { PathColumns::FirstFolder } else { PathColumns::NONE };
        let columns = self.use_pattern().unwrap_or(usual);
        self.add_samples(listing, columns)
    }

    pub(super) fn add_samples(&mut self, mut listing: Listing, columns: PathColumns) -> Result<()> {
        self.check_files(&listing)?;
        let stems = self.options.media.group_by_stem.then(|| Stems::group(&mut listing, self.options));
        self.found.push(Found::Input(Files { listing, columns, stems }.into_input()));
        Ok(())
    }

    /// Adds files of records, and archives of such files. `whole` is their folder, if its listing is at hand.
    pub(super) fn add_records(&mut self, mut listing: Listing, whole: Option<Arc<Listing>>) -> Result<()> {
        self.warn(&listing, numbering::out_of_order(&listing))?;
        let (root, mut tables) = (whole.unwrap_or_else(|| listing.with_files(Vec::new()).into()), Vec::new());
        for file in std::mem::take(&mut listing.files) {
            let Some(archive) = self.archives(&listing.with_files(vec![file.clone()]))? else {
                tables.push(file);
                continue;
            };
            self.add_tables(listing.with_files(std::mem::take(&mut tables)), &root)?;
            self.check_files(&listing.with_files(vec![file]))?;
            self.add_archives(archive)?;
        }
        self.add_tables(listing.with_files(tables), &root)
    }

    fn add_tables(&mut self, mut listing: Listing, root: &Arc<Listing>) -> Result<()> {
        if listing.files.is_empty() {
            return Ok(());
        }
        self.keep_matching(&mut listing)?;
        let sources = self.paired_sources(&mut listing)?;
        self.check_files(&listing)?;
        let columns = self.use_pattern().unwrap_or(PathColumns::NONE);
        self.found.extend(listing.files.iter().zip(sources).map(|(file, source)| {
            let (mut partition, path) = (partition::of_path(&file.path), plain(&file.path));
            partition
                .extend(columns.of(&path).into_iter().map(|(name, text)| (name.into(), Some(text.into()))));
            let folder = TableFolder::of(root, &file.path, None);
            Found::File { source, format: self.options.format, partition, folder }
        }));
        Ok(())
    }
}
