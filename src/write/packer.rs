//! Puts blocks into shards, and keeps the spans that say where they are.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use bytes::Bytes;
use shardctl_format::Hash;
use shardctl_format::block::BlockInfo;
use shardctl_format::limits::MAX_SHARD_BLOCKS;
use shardctl_format::manifest::{Shard, Snapshot, Span};
use shardctl_format::shard::{self, HEADER, Place};

use super::journal::{Journal, Progress, ShardRecord};
use super::reuse::span_of;
use super::shard_file::ShardFiles;
use crate::base::error::{Error, Result};
use crate::storage::Store;

/// What a packer made.
pub(super) struct Packed {
    pub snapshot: Snapshot,
    /// The bytes of the shards that were not in the store yet.
    pub sent_bytes: u64,
}

pub(super) struct Packer {
    files: ShardFiles,
    shard_size: u64,
    journal: Option<Journal>,
    /// The shards that may be pointed at, then those that an earlier try finished.
    known: Vec<Shard>,
    /// How many of `known` are of the first kind.
    old_shards: usize,
    /// The position that the open shard will have after `known`.
    position: usize,
    /// The blocks of the open shard.
    open: shard::Builder,
    /// The open shard's place in the run. It holds the hash of the shard before, so it comes from that one's thread.
    place: Receiver<Place>,
    spans: Vec<Span>,
    /// How many of `spans` belong to ended shards.
    ended_spans: usize,
}

impl Packer {
    /// A packer whose spans may point into `old`. `salt` sets its shards apart from any others.
    pub fn new(store: Arc<dyn Store>, shard_size: u64, old: Vec<Shard>, salt: Option<Hash>) -> Self {
        Self {
            files: ShardFiles::new(store),
            shard_size,
            journal: None,
            old_shards: old.len(),
            position: old.len(),
            known: old,
            open: shard::Builder::default(),
            place: ready(Place { sequence: 0, previous: salt }),
            spans: Vec::new(),
            ended_spans: 0,
        }
    }

    /// Records each shard in `journal`, and goes on after those that are `finished`.
    pub fn keep_journal(&mut self, journal: Journal, finished: &[ShardRecord]) {
        self.journal = Some(journal);
        for (sequence, record) in (0..).zip(finished) {
            self.known.push(record.shard.clone());
            self.spans.extend(&record.spans);
            self.place = ready(Place { sequence, previous: None }.next(record.shard.hash));
        }
        (self.position, self.ended_spans) = (self.known.len(), self.spans.len());
    }

    /// Points at samples in an old shard.
    pub fn refer(&mut self, span: Span) {
        match self.spans[self.ended_spans..].last_mut() {
            Some(last) if last.shard == span.shard && last.samples().end == span.first => {
                last.count += span.count;
                last.raw_bytes += span.raw_bytes;
                last.stored_bytes += span.stored_bytes;
            }
            _ => self.spans.push(span),
        }
    }

    /// Ends the open shard if it is full. `progress` says how a later try would go on from here.
    pub fn end_if_full(&mut self, progress: Option<Progress>) -> Result<()> {
        let blocks = self.open.entries().len();
        if blocks > 0 && (self.open.size() >= self.shard_size || blocks >= MAX_SHARD_BLOCKS as usize / 2) {
            self.end_shard(None, progress)?;
        }
        Ok(())
    }

    pub fn store(&mut self, info: BlockInfo, bytes: Bytes) -> Result<()> {
        if self.open.entries().is_empty() {
            self.files.write(HEADER)?;
        }
        self.refer(span_of(self.position, self.open.samples(), &info));
        self.open.add(info);
        self.files.write(&bytes)
    }

    /// Ends the run and waits until it is durable. With `even_if_empty`, a run without blocks of its
    /// own leaves a shard too, so that its trailer shows that there was such a run.
    pub fn finish(mut self, mut run: shard::Run, even_if_empty: bool) -> Result<Packed> {
        run.reused = self.spans.iter().any(|span| span.shard < self.old_shards);
        let mut snapshot = Snapshot::default();
        (snapshot.content, snapshot.schema) = (run.content, run.schema.clone());
        if even_if_empty || !self.open.entries().is_empty() {
            self.end_shard(Some(run), None)?;
        }
        let stored = self.files.finish()?;
        let sent_bytes = stored.iter().filter(|stored| stored.sent).map(|stored| stored.shard.size).sum();
        self.known.extend(stored.into_iter().map(|stored| stored.shard));

        // The snapshot lists the old shards that are pointed at and all new ones, each once.
        let mut used = vec![false; self.known.len()];
        used[self.old_shards..].fill(true);
        self.spans.iter().for_each(|span| used[span.shard] = true);
        let mut positions = HashMap::new();
        for (shard, _) in self.known.iter().zip(used).filter(|(_, used)| *used) {
            positions.entry(shard.hash).or_insert_with(|| {
                snapshot.shards.push(shard.clone());
                snapshot.shards.len() - 1
            });
        }
        let renumbered = |span: &Span| Span { shard: positions[&self.known[span.shard].hash], ..*span };
        snapshot.spans = self.spans.iter().map(renumbered).collect();
        Ok(Packed { snapshot, sent_bytes })
    }

    fn end_shard(&mut self, run: Option<shard::Run>, progress: Option<Progress>) -> Result<()> {
        let layout = std::mem::take(&mut self.open);
        if layout.entries().is_empty() {
            self.files.write(HEADER)?;
        }
        let (next, next_place) = sync_channel(1);
        let place = std::mem::replace(&mut self.place, next_place);
        let (journal, spans) = (self.journal.clone(), self.spans[self.ended_spans..].to_vec());
        (self.position, self.ended_spans) = (self.position + 1, self.spans.len());
        self.files.end(Box::new(move |mut hasher| {
            let place = place.recv().map_err(|_| Error::environment("the shard before this one failed"))?;
            let (trailer, bytes) = layout.end(place, run)?;
            hasher.update(&bytes);
            let shard = trailer.shard(hasher.count(), hasher.finalize().into());
            // Nobody waits for the place after the last shard.
            let _ = next.send(place.next(shard.hash));
            if let Some(journal) = journal {
                journal.record(place.sequence, &ShardRecord { shard: shard.clone(), spans, progress })?;
            }
            Ok((bytes.into(), shard))
        }))
    }
}

fn ready(place: Place) -> Receiver<Place> {
    let (sender, receiver) = sync_channel(1);
    let _ = sender.send(place);
    receiver
}
