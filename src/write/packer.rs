//! Puts the blocks of each track into shards, and keeps the spans that say where they are.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use serde::{Deserialize, Serialize};
use shardctl_format::Hash;
use shardctl_format::limits::MAX_SHARD_BLOCKS;
use shardctl_format::manifest::{Shard, Snapshot, Span, TrackSpans};
use shardctl_format::shard::{self, HEADER, Place};
use shardctl_format::track::{Role, Track};

use super::blocks::Encoded;
use super::journal::{Journal, Progress, ShardRecord};
use super::reuse::{Placement, span_of};
use super::shard_file::ShardFiles;
use crate::base::error::{Error, Result};
use crate::storage::Store;

/// Stands for the position of a shard that has not ended. Shards are numbered as they end.
const OPEN: usize = usize::MAX;

/// What a packer made.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Packed {
    pub run: shard::Run,
    /// The old shards that are pointed at, and all new ones.
    pub shards: Vec<Shard>,
    pub tracks: Vec<TrackSpans>,
    /// The bytes of the shards that were not in the store yet.
    pub sent_bytes: u64,
}

impl Packed {
    /// The samples of a run that has all their rows.
    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        (snapshot.content, snapshot.schema) = (self.run.content, self.run.schema.clone());
        snapshot.parts.clone_from(&self.run.parts);
        self.put_into(&mut snapshot);
        snapshot
    }

    /// Makes these the shards and tracks of `snapshot`.
    pub fn put_into(&self, snapshot: &mut Snapshot) {
        snapshot.shards.clear();
        let tracks = snapshot.adopt(&self.shards, self.tracks.clone());
        snapshot.set_tracks(tracks);
    }
}

pub(super) struct Packer {
    files: ShardFiles,
    shard_size: u64,
    journal: Option<Journal>,
    /// The shards that may be pointed at, then those that an earlier try finished.
    known: Vec<Shard>,
    /// How many of `known` are of the first kind.
    old_shards: usize,
    /// The position that the next shard to end will have after `known`.
    position: usize,
    /// That shard's place in the run. It holds the hash of the shard before, so it comes from that one's thread.
    place: Receiver<Place>,
    tracks: Vec<OpenTrack>,
    /// Whether there is only the one track that format 1 implies.
    is_plain: bool,
    /// The tracks that have a shard open.
    open: Vec<usize>,
}

#[derive(Default)]
struct OpenTrack {
    /// Its rows so far.
    track: Track,
    /// The blocks of its open shard, and the row of the first.
    shard: shard::Builder,
    first_row: u64,
    spans: Vec<Span>,
    /// How many of `spans` were there when its shard last ended.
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
            place: ready(Place { sequence: 0, previous: salt }),
            tracks: Vec::new(),
            is_plain: true,
            open: Vec::new(),
        }
    }

    /// Records each shard in `journal`, and goes on after those that are `finished`.
    pub fn keep_journal(&mut self, journal: Journal, finished: &[ShardRecord]) {
        self.journal = Some(journal);
        for (sequence, record) in (0..).zip(finished) {
            self.known.push(record.shard.clone());
            self.tracks.resize_with(self.tracks.len().max(record.tracks.len()), OpenTrack::default);
            for (open, spans) in self.tracks.iter_mut().zip(&record.tracks) {
                open.track.count += spans.iter().map(|span| span.count).sum::<u64>();
                open.spans.extend(spans);
                open.ended_spans = open.spans.len();
            }
            self.place = ready(Place { sequence, previous: None }.next(record.shard.hash));
        }
        self.position = self.known.len();
    }

    /// Says the role and the first row of each track. The other calls name them by their positions here.
    pub fn set_tracks(&mut self, tracks: Vec<Track>) {
        self.is_plain = matches!(&tracks[..], [Track { role, first: 0, .. }] if *role == Role::default());
        self.tracks.resize_with(tracks.len(), OpenTrack::default);
        for (open, Track { role, first, .. }) in self.tracks.iter_mut().zip(tracks) {
            (open.track.role, open.track.first) = (role, first);
        }
    }

    /// How many rows `track` has so far.
    pub fn rows(&self, track: usize) -> u64 {
        self.tracks[track].track.count
    }

    /// Points at rows in an old shard.
    pub fn refer(&mut self, track: usize, span: Span) {
        let OpenTrack { track, spans, ended_spans, .. } = &mut self.tracks[track];
        track.count += span.count;
        match spans[*ended_spans..].last_mut() {
            Some(last) if last.shard == span.shard && last.samples().end == span.first => {
                last.count += span.count;
                last.raw_bytes += span.raw_bytes;
                last.stored_bytes += span.stored_bytes;
            }
            _ => spans.push(span),
        }
    }

    pub fn store(&mut self, track: usize, Encoded { info, bytes }: Encoded) -> Result<()> {
        let open = &mut self.tracks[track];
        if open.shard.entries().is_empty() {
            open.first_row = open.track.rows().end;
            self.open.push(track);
            self.files.write(track, HEADER)?;
        }
        let span = span_of(OPEN, open.shard.samples(), &info);
        open.shard.add(info);
        self.refer(track, span);
        self.files.write(track, &bytes)
    }

    /// Stores or points at each of `placements`.
    pub fn place(&mut self, track: usize, placements: Vec<Placement<Encoded>>) -> Result<()> {
        for placement in placements {
            match placement {
                Placement::Reuse(span) => self.refer(track, span),
                Placement::Store(block) => self.store(track, block)?,
            }
        }
        Ok(())
    }

    /// Whether a track other than `track` has a shard open.
    pub fn is_busy_with_others(&self, track: usize) -> bool {
        self.open.iter().any(|open| *open != track)
    }

    /// Whether the open shards together have the size of one.
    pub fn is_full(&self) -> bool {
        let open = || self.open.iter().map(|track| &self.tracks[*track].shard);
        let has_many_blocks = open().any(|shard| shard.entries().len() >= MAX_SHARD_BLOCKS as usize / 2);
        open().map(shard::Builder::size).sum::<u64>() >= self.shard_size || has_many_blocks
    }

    /// Ends the open shards. `progress` says how a later try would go on from here.
    pub fn end_shards(&mut self, progress: Option<Progress>) -> Result<()> {
        self.end_open(None, progress)
    }

    /// Ends the run and waits until it is durable. With `even_if_empty`, a run without blocks of its
    /// own leaves a shard too, so that its trailer shows that there was such a run.
    pub fn finish(mut self, mut run: shard::Run, even_if_empty: bool) -> Result<Packed> {
        run.reused |=
            self.tracks.iter().flat_map(|open| &open.spans).any(|span| span.shard < self.old_shards);
        if self.open.is_empty() && (even_if_empty || self.position > self.old_shards) {
            self.open.push(self.tracks.len());
            self.files.write(self.tracks.len(), HEADER)?;
            self.tracks.push(OpenTrack::default());
        }
        self.end_open(Some(run.clone()), None)?;
        let stored = self.files.finish()?;
        let sent_bytes = stored.iter().filter(|stored| stored.sent).map(|stored| stored.shard.size).sum();
        self.known.extend(stored.into_iter().map(|stored| stored.shard));

        let mut tracks = Vec::from_iter(self.tracks.into_iter().map(|open| (open.track, open.spans)));
        let mut used = vec![false; self.known.len()];
        used[self.old_shards..].fill(true);
        tracks.iter().flat_map(|(_, spans)| spans).for_each(|span| used[span.shard] = true);
        let (mut shards, mut positions) = (Vec::new(), Vec::new());
        for (shard, used) in self.known.into_iter().zip(used) {
            positions.push(shards.len());
            shards.extend(used.then_some(shard));
        }
        tracks.iter_mut().flat_map(|(_, spans)| spans).for_each(|span| span.shard = positions[span.shard]);
        Ok(Packed { run, shards, tracks, sent_bytes })
    }

    /// The last shard to end gets `run` and `progress`.
    fn end_open(&mut self, mut run: Option<shard::Run>, mut progress: Option<Progress>) -> Result<()> {
        let mut ending = std::mem::take(&mut self.open);
        ending.sort_unstable();
        for (number, track) in ending.iter().enumerate() {
            let OpenTrack { spans, ended_spans, .. } = &mut self.tracks[*track];
            spans[*ended_spans..]
                .iter_mut()
                .filter(|span| span.shard == OPEN)
                .for_each(|span| span.shard = self.position);
            self.position += 1;
            if number + 1 < ending.len() {
                self.end_shard(*track, None, Vec::new(), None)?;
                continue;
            }
            let new_spans = |open: &mut OpenTrack| {
                let ended = std::mem::replace(&mut open.ended_spans, open.spans.len());
                open.spans[ended..].to_vec()
            };
            let spans = self.tracks.iter_mut().map(new_spans).collect();
            self.end_shard(*track, run.take(), spans, progress.take())?;
        }
        Ok(())
    }

    fn end_shard(
        &mut self,
        track: usize,
        run: Option<shard::Run>,
        tracks: Vec<Vec<Span>>,
        progress: Option<Progress>,
    ) -> Result<()> {
        let open = &mut self.tracks[track];
        let layout = std::mem::take(&mut open.shard);
        let held = Track { count: layout.samples(), ..Track::new(open.track.role.clone(), open.first_row) };
        let held = Some(held).filter(|held| held.count > 0 && !self.is_plain);
        let (next, next_place) = sync_channel(1);
        let (place, journal) = (std::mem::replace(&mut self.place, next_place), self.journal.clone());
        let ending = move |mut hasher: blake3::Hasher| {
            let place = place.recv().map_err(|_| Error::environment("the shard before this one failed"))?;
            let (trailer, bytes) = layout.end(place, held, run)?;
            hasher.update(&bytes);
            let shard = trailer.shard(hasher.count(), hasher.finalize().into());
            // Nobody waits for the place after the last shard.
            let _ = next.send(place.next(shard.hash));
            if let Some(journal) = journal {
                journal.record(place.sequence, &ShardRecord { shard: shard.clone(), tracks, progress })?;
            }
            Ok((bytes.into(), shard))
        };
        self.files.end(track, Box::new(ending))
    }
}

fn ready(place: Place) -> Receiver<Place> {
    let (sender, receiver) = sync_channel(1);
    let _ = sender.send(place);
    receiver
}
