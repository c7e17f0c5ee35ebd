//! What the shards of a dataset say about themselves.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use shardctl_format::manifest::{Extent, SHARDS_FOLDER, Shard, Snapshot, Span};
use shardctl_format::shard::{Run, Trailer};
use shardctl_format::track::Track;

use crate::base::error::{At, Error, Result, damage};
use crate::base::parallel::Job;
use crate::base::text::counted;
use crate::commands::verify::read_trailer;
use crate::storage::{Context, Store, hash_shards, shard_files};

/// A run whose shards are all there.
pub(super) struct FoundRun {
    pub run: Run,
    /// In their order in the run.
    shards: Vec<FoundShard>,
}

#[derive(Clone)]
struct FoundShard {
    file: String,
    size: u64,
    trailer: Trailer,
    /// What it holds of its run, once that is known.
    track: Track,
}

/// The shards that no known manifest names.
pub(super) struct Survey {
    pub runs: Vec<FoundRun>,
    /// The files that are damaged, or belong to no whole run.
    pub strays: Vec<String>,
}

/// Reads the trailer of every shard that is not among `known`.
pub(super) fn survey(store: &Arc<dyn Store>, known: &HashSet<String>, context: &Context) -> Result<Survey> {
    let mut files = shard_files(store.as_ref())?;
    files.retain(|file| !known.contains(&file.name));
    let jobs = files.iter().map(|file| {
        let (store, file, size) = (store.clone(), file.name.clone(), file.size);
        Ok(Job::new(0, move || {
            Ok(damage(read_trailer(store.as_ref(), &file, size))?.ok().map(|trailer| FoundShard {
                file,
                size,
                trailer,
                track: Track::default(),
            }))
        }))
    });
    let found: Vec<FoundShard> =
        context.pool.run(jobs).filter_map(Result::transpose).collect::<Result<_>>()?;
    let by_file: HashMap<&str, &FoundShard> =
        found.iter().map(|shard| (shard.file.as_str(), shard)).collect();
    let runs = whole_jobs(found.iter().filter_map(|last| FoundRun::ending_in(last, &by_file)).collect())?;
    let placed: HashSet<&str> =
        runs.iter().flat_map(|run| &run.shards).map(|shard| shard.file.as_str()).collect();
    let strays =
        files.into_iter().map(|file| file.name).filter(|name| !placed.contains(name.as_str())).collect();
    Ok(Survey { strays, runs })
}

/// `runs`, with the tasks of each job as one run. Those of a job that lacks a task are left out.
fn whole_jobs(runs: Vec<FoundRun>) -> Result<Vec<FoundRun>> {
    let (mut tasks, mut whole): (Vec<_>, Vec<_>) =
        runs.into_iter().partition(|found| found.run.task.is_some());
    let job = |found: &FoundRun| (found.run.appended_to, found.run.task.map(|task| (task.job, task.count)));
    tasks.sort_by_key(|found| (job(found), found.run.task.map(|task| task.index)));
    for tasks in tasks.chunk_by(|a, b| job(a) == job(b)) {
        let in_place = |(index, found): (u32, &FoundRun)| {
            found.run.task.is_some_and(|task| task.index == index && task.count as usize == tasks.len())
        };
        if (0..).zip(tasks).all(in_place) {
            let (mut joined, mut shards) = (Snapshot::default(), Vec::new());
            for found in tasks {
                let mut own = found.shards.clone();
                for FoundShard { track, trailer, .. } in &mut own {
                    track.first = track.first.saturating_add(joined.content.samples());
                    for Extent { row, span, .. } in &mut trailer.extents {
                        *row = row.saturating_add(joined.content.samples());
                        span.shard = span.shard.saturating_add(shards.len());
                    }
                }
                shards.extend(own);
                joined.append(&found.without_shards())?;
            }
            let mut run = Run::new(joined.content, joined.schema);
            (run.parts, run.appended_to) = (joined.parts, tasks[0].run.appended_to);
            whole.push(FoundRun { run, shards });
        }
    }
    Ok(whole)
}

impl FoundRun {
    fn without_shards(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        (snapshot.content, snapshot.schema) = (self.run.content, self.run.schema.clone());
        snapshot.parts.clone_from(&self.run.parts);
        snapshot
    }

    /// The run whose last shard is `last`, if it is one and all the shards before it are there.
    fn ending_in(last: &FoundShard, by_file: &HashMap<&str, &FoundShard>) -> Option<Self> {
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
        // A shard that names no track has whole samples, which follow those of the shard before it.
        let mut end = 0;
        for FoundShard { trailer, track, .. } in shards.iter_mut().filter(|shard| !shard.trailer.chunks) {
            *track = trailer
                .track
                .clone()
                .unwrap_or(Track { count: trailer.samples, ..Track::new(Default::default(), end) });
            end = track.rows().end;
        }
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
        let (mut snapshot, mut positions, mut tracks) = (self.without_shards(), HashMap::new(), Vec::new());
        for (found, &hash) in self.shards.iter().zip(&hashes) {
            let (shard, place) = (found.trailer.shard(found.size, hash), store.locate(&found.file));
            if shard.file() != found.file {
                return Err(Error::data("the shard does not match the hash in its name").at(place));
            }
            shard.check().at(&place)?;
            let entries =
                shard.index().read(&store.fetch(&found.file, shard.index().range()).wait()?).at(&place)?;
            let raw_bytes = entries.iter().map(|entry| u64::from(entry.info.raw_bytes)).sum();
            // Two tasks with the same samples can write the same shard.
            let position = *positions.entry(hash).or_insert(snapshot.shards.len());
            let span = Span {
                shard: position,
                first: 0,
                count: shard.samples,
                raw_bytes,
                stored_bytes: shard.block_bytes(),
            };
            tracks.push((found.track.clone(), Vec::from_iter(Some(span).filter(|_| found.track.count > 0))));
            if position == snapshot.shards.len() {
                snapshot.shards.push(shard);
            }
        }
        snapshot.set_tracks(tracks);
        let placed = |extent: &Extent| {
            let shard = positions[hashes.get(extent.span.shard)?];
            Some(Extent { span: Span { shard, ..extent.span }, ..extent.clone() })
        };
        let extents = self
            .shards
            .iter()
            .flat_map(|found| &found.trailer.extents)
            .map(placed)
            .collect::<Option<Vec<_>>>();
        snapshot.add_extents(
            extents.ok_or_else(|| {
                Error::data("a trailer names a shard that its run lacks").at(store.locate(""))
            })?,
        );
        Ok(snapshot)
    }
}
