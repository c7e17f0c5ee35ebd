//! What the shards of a dataset say about themselves.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use shardctl_format::manifest::{SHARDS_FOLDER, Shard, Snapshot, Span};
use shardctl_format::shard::{Run, Trailer};

use crate::context::Context;
use crate::error::{At, Error, ErrorKind, Result};
use crate::parallel::Job;
use crate::store::Store;
use crate::text::counted;
use crate::verify::{hash_shards, read_trailer};

/// A run whose shards are all there.
pub(super) struct FoundRun {
    pub run: Run,
    /// Their files and sizes, in order, each with its trailer.
    shards: Vec<Found>,
}

#[derive(Clone)]
struct Found {
    file: String,
    size: u64,
    trailer: Trailer,
}

/// The shards that no known manifest names.
pub(super) struct Survey {
    pub runs: Vec<FoundRun>,
    /// The files that are damaged, or belong to no whole run.
    pub strays: Vec<String>,
}

/// Reads the trailer of every shard that is not among `known`.
pub(super) fn survey(store: &Arc<dyn Store>, known: &HashSet<String>, context: &Context) -> Result<Survey> {
    let mut files = store.list(SHARDS_FOLDER)?;
    files.retain(|file| file.name.ends_with(".shard") && !known.contains(&file.name));
    let jobs = files.iter().map(|file| {
        let (store, file, size) = (store.clone(), file.name.clone(), file.size);
        Ok(Job::new(0, move || match read_trailer(store.as_ref(), &file, size) {
            Err(error) if error.kind() == ErrorKind::Data => Ok(None),
            trailer => Ok(Some(Found { trailer: trailer?, file, size })),
        }))
    });
    let found: Vec<Found> = context.pool.run(jobs).filter_map(Result::transpose).collect::<Result<_>>()?;
    let by_file: HashMap<&str, &Found> = found.iter().map(|shard| (shard.file.as_str(), shard)).collect();
    let runs: Vec<FoundRun> = found.iter().filter_map(|last| FoundRun::ending_in(last, &by_file)).collect();
    let placed: HashSet<&str> =
        runs.iter().flat_map(|run| &run.shards).map(|shard| shard.file.as_str()).collect();
    let strays =
        files.into_iter().map(|file| file.name).filter(|name| !placed.contains(name.as_str())).collect();
    Ok(Survey { strays, runs })
}

impl FoundRun {
    fn ending_in(last: &Found, by_file: &HashMap<&str, &Found>) -> Option<Self> {
        let (run, mut shards) = (last.trailer.run.clone()?, vec![last.clone()]);
        let mut place = last.trailer.place;
        while let Some(sequence) = place.sequence.checked_sub(1) {
            let file = format!("{SHARDS_FOLDER}/{}", Shard::name_for(sequence, &place.previous?));
            let before =
                by_file.get(file.as_str()).filter(|shard| shard.trailer.place.sequence == sequence)?;
            place = before.trailer.place;
            shards.push((*before).clone());
        }
        shards.reverse();
        Some(Self { run, shards })
    }

    /// What `--run` calls it: the hash in the name of its last shard.
    pub fn key(&self) -> &str {
        let file = self.shards.last().map_or("", |last| last.file.trim_end_matches(".shard"));
        file.rsplit('-').next().unwrap_or(file)
    }

    pub fn describe(&self) -> String {
        let (samples, shards) =
            (counted(self.run.content.samples(), "sample"), counted(self.shards.len() as u64, "shard"));
        let kind = match (self.run.reused, self.run.appended_to) {
            (true, _) => ", which needs its manifest",
            (false, Some(_)) => ", appended to another",
            (false, None) => "",
        };
        format!("{} ({samples} in {shards}{kind})", self.key())
    }

    /// Its samples and where they lie. Every byte is read, since a manifest vouches for them all.
    pub fn snapshot(&self, store: &Arc<dyn Store>, context: &Context) -> Result<Snapshot> {
        if self.run.reused {
            let cause = format!(
                "run {} points at blocks of an earlier version, and only its lost manifest knew which",
                self.key()
            );
            return Err(Error::data(cause).at(store.locate("")));
        }
        context.observer.begin("hashing", Some(self.shards.iter().map(|shard| shard.size).sum()));
        let files = self.shards.iter().map(|shard| (shard.file.clone(), shard.size)).collect();
        let hashes = hash_shards(context, store, files, |bytes| context.observer.advance(bytes))?;
        let mut snapshot = Snapshot::default();
        (snapshot.content, snapshot.schema) = (self.run.content, self.run.schema.clone());
        for (found, hash) in self.shards.iter().zip(hashes) {
            let (shard, place) = (found.trailer.shard(found.size, hash), store.locate(&found.file));
            if shard.file() != found.file {
                return Err(Error::data("the shard does not match the hash in its name").at(place));
            }
            shard.check().at(&place)?;
            let entries = shard.read_index(&store.fetch(&found.file, shard.index_range())()?).at(&place)?;
            let raw_bytes = entries.iter().map(|entry| u64::from(entry.info.raw_bytes)).sum();
            let span = Span {
                shard: snapshot.shards.len(),
                first: 0,
                count: shard.samples,
                raw_bytes,
                stored_bytes: shard.block_bytes(),
            };
            snapshot.spans.extend(Some(span).filter(|span| span.count > 0));
            snapshot.shards.push(shard);
        }
        Ok(snapshot)
    }
}
