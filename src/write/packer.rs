//! Puts blocks into shards, and keeps the spans that say where they are.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use bytes::Bytes;
use shardctl_format::Hash;
use shardctl_format::limits::MAX_SHARD_BLOCKS;
use shardctl_format::manifest::{Shard, Snapshot, Span};
use shardctl_format::shard::{self, HEADER, Place};

use super::blocks::Encoded;
use super::journal::{Finished, Journal, Progress};
use super::reuse::span_of;
use super::shard_file::{Naming, ShardFiles};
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
    layout: shard::Layout,
    /// The open shard's place, which holds the hash of the one before.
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
            layout: shard::Layout::default(),
            place: ready(Place { sequence: 0, previous: salt }),
            spans: Vec::new(),
            ended_spans: 0,
        }
    }

    /// Records each shard in `journal`, and goes on after those that are `finished`.
    pub fn keep_journal(&mut self, journal: Journal, finished: &[Finished]) {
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
    pub fn make_room(&mut self, progress: Option<&Progress>) -> Result<()> {
        let blocks = self.layout.entries().len();
        if blocks > 0 && (self.layout.size() >= self.shard_size || blocks >= MAX_SHARD_BLOCKS as usize / 2) {
            self.end_shard(None, progress.cloned())?;
        }
        Ok(())
    }

    pub fn store(&mut self, block: Encoded) -> Result<()> {
        if self.layout.entries().is_empty() {
            self.files.write(Bytes::from_static(HEADER))?;
        }
        self.refer(span_of(self.position, self.layout.samples(), &block.info));
        self.layout.add(block.info);
        self.files.write(block.bytes)
    }

    /// Ends the run and waits until it is durable. With `marked`, even a run without blocks of its
    /// own leaves a shard, so that its trailer shows that there was one.
    pub fn finish(mut self, mut run: shard::Run, marked: bool) -> Result<Packed> {
        run.reused = self.spans.iter().any(|span| span.shard < self.old_shards);
        let mut snapshot = Snapshot::default();
        (snapshot.content, snapshot.schema) = (run.content, run.schema.clone());
        if marked || !self.layout.entries().is_empty() {
            self.end_shard(Some(run), None)?;
        }
        let stored = self.files.finish()?;
        let sent_bytes = stored.iter().filter(|stored| stored.sent).map(|stored| stored.shard.size).sum();
        self.known.extend(stored.into_iter().map(|stored| stored.shard));

        let mut used = vec![false; self.known.len()];
        used[self.old_shards..].fill(true);
        self.spans.iter().for_each(|span| used[span.shard] = true);
        let mut positions = vec![0; self.known.len()];
        for (known, shard) in self.known.iter().enumerate().filter(|(known, _)| used[*known]) {
            // A shard can come out the same as an old one.
            let twin = || snapshot.shards.iter().take(self.old_shards).position(|old| old.hash == shard.hash);
            positions[known] =
                (known >= self.old_shards).then(twin).flatten().unwrap_or(snapshot.shards.len());
            if positions[known] == snapshot.shards.len() {
                snapshot.shards.push(shard.clone());
            }
        }
        snapshot.spans =
            self.spans.iter().map(|span| Span { shard: positions[span.shard], ..*span }).collect();
        Ok(Packed { snapshot, sent_bytes })
    }

    fn end_shard(&mut self, run: Option<shard::Run>, progress: Option<Progress>) -> Result<()> {
        let layout = std::mem::take(&mut self.layout);
        if layout.entries().is_empty() {
            self.files.write(Bytes::from_static(HEADER))?;
        }
        let (next, next_place) = sync_channel(1);
        let place = std::mem::replace(&mut self.place, next_place);
        let (journal, spans) = (self.journal.clone(), self.spans[self.ended_spans..].to_vec());
        (self.position, self.ended_spans) = (self.position + 1, self.spans.len());
        self.files.end(Box::new(move || {
            let place = place.recv().map_err(|_| Error::environment("the shard before this one failed"))?;
            let (trailer, bytes) = layout.end(place, run)?;
            let naming: Naming = Box::new(move |size, hash| {
                // Nobody waits for the place after the last shard.
                let _ = next.send(place.next(hash));
                let shard = trailer.shard(size, hash);
                if let Some(journal) = journal {
                    journal.record(place.sequence, &Finished { shard: shard.clone(), spans, progress })?;
                }
                Ok(shard)
            });
            Ok((bytes.into(), naming))
        }))
    }
}

fn ready(place: Place) -> Receiver<Place> {
    let (sender, receiver) = sync_channel(1);
    let _ = sender.send(place);
    receiver
}
