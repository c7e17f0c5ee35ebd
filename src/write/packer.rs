//! Puts the blocks of each track, and the chunks of large values, into shards. It keeps the spans that say
//! where they are.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use serde::{Deserialize, Serialize};
use shardctl_format::Hash;
use shardctl_format::limits::MAX_SHARD_BLOCKS;
use shardctl_format::manifest::{Extent, Shard, Snapshot, Span, TrackSpans};
use shardctl_format::shard::{self, HEADER, Place};
use shardctl_format::track::{Role, Track};

use super::blocks::Encoded;
use super::chunks::Cell;
use super::journal::{Journal, Progress, ShardRecord};
use super::reuse::{Placement, span_of};
use super::shard_file::ShardFiles;
use crate::base::error::{Error, Result};
use crate::storage::Store;

/// Stands for the position of a shard that has not ended. Shards are numbered as they end.
const OPEN: usize = usize::MAX;
/// Stands for the track of the shard that takes chunks.
const CHUNKS: usize = usize::MAX;

/// What a packer made.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Packed {
    pub run: shard::Run,
    /// The old shards that are pointed at, and all new ones.
    pub shards: Vec<Shard>,
    pub tracks: Vec<TrackSpans>,
    #[serde(default)]
    pub extents: Vec<Extent>,
    /// The bytes of the shards that were not in the store yet.
    pub sent_bytes: u64,
}

impl Packed {
    /// The samples of a run that has all their rows.
    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        (snapshot.content, snapshot.schema) = (self.run.content, self.run.schema.clone());
        snapshot.parts.clone_from(&self.run.parts);
        let tracks = snapshot.adopt(&self.shards, self.tracks.clone(), self.extents.clone());
        snapshot.set_tracks(tracks);
        snapshot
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
    large: LargeValues,
}

#[derive(Default)]
struct LargeValues {
    /// The chunks of the open shard.
    shard: shard::Builder,
    /// The position of each shard of chunks that has ended, apart from those of an earlier try.
    positions: Vec<usize>,
    extents: Vec<Extent>,
    /// How many of `extents` were there when the shards last ended.
    ended_extents: usize,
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
            large: LargeValues::default(),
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
            self.large.extents.extend_from_slice(&record.extents);
            self.large.ended_extents = self.large.extents.len();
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
        if !spans[*ended_spans..].last_mut().is_some_and(|last| last.absorb(&span)) {
            spans.push(span);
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

    /// Ends the open shards if they are full. No later try can go on from there.
    pub fn make_room(&mut self) -> Result<()> {
        if self.is_full() { self.end_shards(None) } else { Ok(()) }
    }

    /// Whether a track other than `track` has a shard open.
    pub fn is_busy_with_others(&self, track: usize) -> bool {
        self.open.iter().any(|open| *open != track)
    }

    /// Whether the open shards together have the size of one.
    pub fn is_full(&self) -> bool {
        let open = || {
            self.open
                .iter()
                .map(|track| self.tracks.get(*track).map_or(&self.large.shard, |open| &open.shard))
        };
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
        let old_shards = self.old_shards;
        run.reused |= self.all_spans().any(|span| span.shard < old_shards);
        if self.open.is_empty() && (even_if_empty || self.position > self.old_shards) {
            self.open.push(self.tracks.len());
            self.files.write(self.tracks.len(), HEADER)?;
            self.tracks.push(OpenTrack::default());
        }
        self.end_open(Some(run.clone()), None)?;
        let stored = self.files.finish()?;
        let sent_bytes = stored.iter().filter(|stored| stored.sent).map(|stored| stored.shard.size).sum();
        self.known.extend(stored.into_iter().map(|stored| stored.shard));

        let mut used = vec![false; self.known.len()];
        used[self.old_shards..].fill(true);
        self.all_spans().for_each(|span| used[span.shard] = true);
        let (mut shards, mut positions) = (Vec::new(), Vec::new());
        for (shard, used) in self.known.drain(..).zip(used) {
            positions.push(shards.len());
            shards.extend(used.then_some(shard));
        }
        self.all_spans().for_each(|span| span.shard = positions[span.shard]);
        let tracks = self.tracks.into_iter().map(|open| (open.track, open.spans)).collect();
        Ok(Packed { run, shards, tracks, extents: self.large.extents, sent_bytes })
    }

    fn all_spans(&mut self) -> impl Iterator<Item = &mut Span> {
        let of_tracks = self.tracks.iter_mut().flat_map(|open| &mut open.spans);
        of_tracks.chain(self.large.extents.iter_mut().map(|extent| &mut extent.span))
    }

    /// The last shard to end gets `run` and `progress`, and lists what is new since the shards last ended.
    fn end_open(&mut self, mut run: Option<shard::Run>, mut progress: Option<Progress>) -> Result<()> {
        let mut ending = std::mem::take(&mut self.open);
        ending.sort_unstable();
        for (number, &track) in ending.iter().enumerate() {
            let (position, mut contents) = (self.position, shard::Contents::default());
            let number_open =
                |span: &mut Span| span.shard = if span.shard == OPEN { position } else { span.shard };
            let layout = match self.tracks.get_mut(track) {
                Some(open) => {
                    open.spans[open.ended_spans..].iter_mut().for_each(number_open);
                    let held = Track::new(open.track.role.clone(), open.first_row);
                    let held = Track { count: open.shard.samples(), ..held };
                    contents.track = Some(held).filter(|held| held.count > 0 && !self.is_plain);
                    std::mem::take(&mut open.shard)
                }
                None => {
                    let LargeValues { shard, positions, extents, ended_extents } = &mut self.large;
                    extents[*ended_extents..].iter_mut().map(|extent| &mut extent.span).for_each(number_open);
                    positions.push(position);
                    contents.chunks = true;
                    std::mem::take(shard)
                }
            };
            self.position += 1;
            let mut news = News::default();
            if number + 1 == ending.len() {
                news = self.take_news(progress.take());
                (contents.extents, contents.run) = (self.within_run(&news.extents), run.take());
            }
            self.end_shard(track, layout, contents, news)?;
        }
        Ok(())
    }

    fn take_news(&mut self, progress: Option<Progress>) -> News {
        let new_spans = |open: &mut OpenTrack| {
            let ended = std::mem::replace(&mut open.ended_spans, open.spans.len());
            open.spans[ended..].to_vec()
        };
        let ended = std::mem::replace(&mut self.large.ended_extents, self.large.extents.len());
        let extents = self.large.extents[ended..].to_vec();
        News { tracks: self.tracks.iter_mut().map(new_spans).collect(), extents, progress }
    }

    /// `extents` as a trailer lists them. A run that points at old shards cannot be rebuilt anyway.
    fn within_run(&self, extents: &[Extent]) -> Vec<Extent> {
        let numbered = |extent: &Extent| {
            let shard = extent.span.shard.checked_sub(self.old_shards)?;
            Some(Extent { span: Span { shard, ..extent.span }, ..extent.clone() })
        };
        extents.iter().map(numbered).collect::<Option<_>>().unwrap_or_default()
    }

    fn end_shard(
        &mut self,
        track: usize,
        layout: shard::Builder,
        contents: shard::Contents,
        news: News,
    ) -> Result<()> {
        let News { tracks, extents, progress } = news;
        let (next, next_place) = sync_channel(1);
        let (place, journal) = (std::mem::replace(&mut self.place, next_place), self.journal.clone());
        let ending = move |mut hasher: blake3::Hasher| {
            let place = place.recv().map_err(|_| Error::environment("the shard before this one failed"))?;
            let (trailer, bytes) = layout.end(place, contents)?;
            hasher.update(&bytes);
            let shard = trailer.shard(hasher.count(), hasher.finalize().into());
            // Nobody waits for the place after the last shard.
            let _ = next.send(place.next(shard.hash));
            if let Some(journal) = journal {
                journal.record(
                    place.sequence,
                    &ShardRecord { shard: shard.clone(), tracks, extents, progress },
                )?;
            }
            Ok((bytes.into(), shard))
        };
        self.files.end(track, Box::new(ending))
    }
}

/// The chunks of large values.
impl Packer {
    /// Stores a chunk. Gives how many shards of chunks have ended before its own, and its number in that.
    pub fn store_chunk(&mut self, Encoded { info, bytes }: Encoded) -> Result<(usize, u64)> {
        let number = self.large.shard.samples();
        if number == 0 {
            self.open.push(CHUNKS);
            self.files.write(CHUNKS, HEADER)?;
        }
        self.large.shard.add(info);
        self.files.write(CHUNKS, &bytes).map(|()| (self.large.positions.len(), number))
    }

    /// What a span calls the shard that [`Self::store_chunk`] gave as `ordinal`.
    pub fn chunk_shard(&self, ordinal: usize) -> usize {
        self.large.positions.get(ordinal).copied().unwrap_or(OPEN)
    }

    /// Makes the chunks of `span` the next of the value in `cell`.
    pub fn add_extent(&mut self, (row, column): &Cell, span: Span) {
        let LargeValues { extents, ended_extents, .. } = &mut self.large;
        let last = extents[*ended_extents..].last_mut().filter(|last| last.value() == (*row, column));
        if !last.is_some_and(|last| last.span.absorb(&span)) {
            extents.push(Extent { row: *row, column: column.clone(), span });
        }
    }

    /// How many bytes an earlier try has stored of each large value from the row `first` on.
    pub fn resumed_values(&self, first: u64) -> HashMap<Cell, u64> {
        let mut stored = HashMap::new();
        for Extent { row, column, span } in self.large.extents.iter().filter(|extent| extent.row >= first) {
            *stored.entry((*row, column.clone())).or_default() += span.raw_bytes;
        }
        stored
    }

    /// The positions of the shards of chunks that an earlier try has finished.
    pub fn resumed_chunk_shards(&self) -> Vec<usize> {
        let all = BTreeSet::from_iter(self.large.extents.iter().map(|extent| extent.span.shard));
        all.range(self.old_shards..self.known.len()).copied().collect()
    }

    /// The shards that it did not write itself.
    pub fn known_shards(&self) -> &[Shard] {
        &self.known
    }

    pub fn store_of_shards(&self) -> &dyn Store {
        self.files.store()
    }
}

/// What the journal records with the last of the shards that end together.
#[derive(Default)]
struct News {
    tracks: Vec<Vec<Span>>,
    extents: Vec<Extent>,
    progress: Option<Progress>,
}

fn ready(place: Place) -> Receiver<Place> {
    let (sender, receiver) = sync_channel(1);
    let _ = sender.send(place);
    receiver
}
