//! The conditional writes of `manifest.json`: a writer's commit, and a collector's marker.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use bytes::Bytes;
use shardctl_format::manifest::{CURRENT_FILE, Collection, Pages, version_file};
use shardctl_format::{Hash, Manifest};

use super::{Destination, lost_race};
use crate::base::error::{Error, ErrorKind, Result};
use crate::dataset::Dataset;
use crate::dataset::{pages, versions};
use crate::storage::{Revision, Store};
use crate::write::Mode;
use crate::write::journal::{Committing, Journal};
use crate::write::reuse::have_their_sizes;

/// A collector renews its marker before each batch, and gives a batch up well within this time.
const COLLECTOR_LEASE: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Stores the pages of a `manifest` that was made here, except those that `current` has too.
pub(super) fn put_pages(store: &dyn Store, manifest: &Manifest, current: Option<&Manifest>) -> Result<()> {
    let Some(snapshot) = manifest.pages().and(manifest.snapshot()) else { return Ok(()) };
    let stored: HashSet<Hash> =
        current.and_then(Manifest::pages).into_iter().flat_map(Pages::all).map(|page| page.hash).collect();
    let mut new = Pages::files(snapshot).filter(|(page, _)| !stored.contains(&page.hash));
    new.try_for_each(|(page, bytes)| store.put(&page.file(), bytes.into()))
}

impl Destination {
    /// Makes `manifest` the current version, unless another writer was first.
    pub fn publish(&mut self, manifest: Manifest) -> Result<Dataset> {
        self.keep_current()?;
        let published = self.commit(&manifest)?;
        // The version is published whatever happens now, and the next writer makes this copy if we cannot.
        let (file, bytes) =
            (version_file(manifest.history().version), Bytes::copy_from_slice(manifest.bytes()));
        if let Err(error) = self.store.put(&file, bytes) {
            let warning = format!("the new version is published, but its spare manifest is not: {error}");
            self.context.observer.warn(&warning);
        }
        Ok(Dataset::new(&self.context, self.store.clone(), published))
    }

    fn commit(&self, manifest: &Manifest) -> Result<Manifest> {
        let first_seen = self.current.as_ref().map(|(_, revision)| &revision.bytes);
        let mut refused = None;
        loop {
            let now = self.when_collected()?;
            let (current, revision) = (now.as_ref().map(|now| &now.0), now.as_ref().map(|now| &now.1));
            if current.map(Manifest::hash) != self.current_hash() {
                // Ours may have arrived with its reply lost, and been built on. An equal append is another's.
                let is_ours = |current: &&Manifest| {
                    current.versions().any(|version| version.hash == manifest.hash())
                        && (self.mode != Mode::Append || (refused.is_some() && *current != manifest))
                };
                return current
                    .filter(is_ours)
                    .map(|_| manifest.clone())
                    .ok_or_else(|| lost_race(self.store.as_ref()));
            }
            let (mut collection, seen) = (
                current.map(Manifest::collection).unwrap_or_default(),
                revision.map(|file| file.bytes.clone()),
            );
            if collection.running && !self.is_locked() {
                let error = Error::environment("a `gc` was cut off here, so nothing can be published");
                return Err(error
                    .at(self.store.locate(""))
                    .with_help("run `shardctl gc` again, and then this command"));
            }
            put_pages(self.store.as_ref(), manifest, current)?;
            let mut bytes = manifest.bytes().to_vec();
            if seen.as_ref() != first_seen {
                self.recheck(manifest)?;
                collection.running = false;
                bytes = manifest.restated(collection);
            }
            if self.store.swap(CURRENT_FILE, revision, bytes.clone().into())? {
                return Ok(Manifest::read(bytes)?);
            }
            if refused.replace(seen.clone()) == Some(seen) {
                let error = Error::environment("the store refuses conditional writes whose condition holds");
                return Err(error.at(self.store.locate(CURRENT_FILE)));
            }
        }
    }

    /// The current manifest, when no collector is at work. Its marker may remain if it was killed.
    fn when_collected(&self) -> Result<Option<(Manifest, Revision)>> {
        let mut renewed: Option<(u64, Instant)> = None;
        loop {
            let now = versions::current(self.store.as_ref())?;
            let collection = now.as_ref().map(|(manifest, _)| manifest.collection()).unwrap_or_default();
            if !collection.running || self.is_locked() {
                return Ok(now);
            } else if renewed.is_none() {
                self.context.observer.note("waiting for a `gc` of this dataset to end");
            }
            renewed.take_if(|(round, _)| *round != collection.round);
            if renewed.get_or_insert((collection.round, Instant::now())).1.elapsed() > COLLECTOR_LEASE {
                return Ok(now);
            }
            std::thread::sleep(LOOK_EVERY);
        }
    }

    fn recheck(&self, manifest: &Manifest) -> Result<()> {
        let shards = &pages::snapshot(self.store.as_ref(), manifest)?.shards;
        match have_their_sizes(self.store.as_ref(), shards)?.iter().position(|whole| !whole) {
            None => Ok(()),
            Some(gone) => {
                let error =
                    Error::new(ErrorKind::Conflict, "a `gc` removed this shard before it was published");
                Err(error.at(self.store.locate(&shards[gone].file())).with_help("run the command again"))
            }
        }
    }

    /// Waits until no other collector is at work, and looks again.
    pub fn wait_for_collector(&mut self) -> Result<()> {
        if self.current().is_some_and(|current| current.manifest().collection().running) {
            self.adopt(self.when_collected()?);
        }
        Ok(())
    }

    /// Restates the current manifest with the next round. Says whether nobody had changed it.
    pub fn mark(&mut self, oldest: u64, running: bool) -> Result<bool> {
        let Some((current, revision)) = &self.current else { return Ok(false) };
        let mut collection: Collection = current.manifest().collection();
        (collection.round, collection.oldest, collection.running) =
            (collection.round.saturating_add(1), oldest, running);
        let bytes = Bytes::from(current.manifest().restated(collection));
        let swapped = self.store.swap(CURRENT_FILE, Some(revision), bytes.clone())?;
        let now = versions::current(self.store.as_ref())?;
        // Once the marker is lifted, a writer may follow at once.
        let held = swapped && (!running || now.as_ref().is_some_and(|(_, revision)| revision.bytes == bytes));
        self.adopt(now);
        Ok(held)
    }

    pub(super) fn adopt(&mut self, now: Option<(Manifest, Revision)>) {
        self.current = now.map(|(manifest, revision)| {
            (Dataset::new(&self.context, self.store.clone(), manifest), revision)
        });
        self.forget_damage();
    }

    /// As [`Self::publish`], with a note from which [`Self::has_published`] can tell after a kill.
    pub fn publish_noted(&mut self, manifest: Manifest, command: Hash) -> Result<Dataset> {
        let journal = Journal::new(self.store.clone(), command, None);
        journal.record_commit(&Committing { manifest: manifest.hash(), bookmark: Default::default() })?;
        let dataset = self.publish(manifest)?;
        self.clear_note(command);
        Ok(dataset)
    }

    /// Whether `command` was cut off just after it had published the current version.
    pub fn has_published(&self, command: Hash) -> Result<bool> {
        let noted = Journal::new(self.store.clone(), command, None).commit()?;
        Ok(noted.is_some_and(|commit| Some(commit.manifest) == self.current_hash()))
    }

    pub fn clear_note(&self, command: Hash) {
        if let Err(error) = Journal::new(self.store.clone(), command, None).clear() {
            self.context.observer.warn(&format!("the run's notes could not be removed: {error}"));
        }
    }
}
