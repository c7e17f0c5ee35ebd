//! From samples to shards: cuts each track into blocks, encodes those on the pool, and packs or reuses them.

mod large;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use shardctl_format::track::{Holds, Role, Track};
use shardctl_format::{Content, Cutter, Part, Samples, Schema, shard};

use super::blocks::{Cut, Encoded, Prepared, encode};
use super::chunks::{Cell, KnownChunks};
use super::journal::{Place, Progress};
use super::packer::{Packed, Packer};
use super::reuse::Reuse;
use super::{Catalog, Choice, ShardOptions, SharedLayout};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::Result;
use crate::base::observer::Observer;
use crate::base::parallel::{Job, Queue};
use crate::read::unknown_column;
use crate::storage::Context;

pub(super) struct Pipeline {
    pub progress: Progress,
    pub layout: SharedLayout,
    packer: Packer,
    catalog: Arc<Catalog>,
    options: ShardOptions,
    /// Until the layout is chosen: the choice, and the batches so far, each with the place before it.
    undecided: Option<(Choice, Vec<(Place, Prepared)>)>,
    /// How many of the coming samples are in finished shards in every track. A run goes on from a
    /// bookmark in its input, which may lie before the end of those.
    to_skip: u64,
    tracks: Vec<TrackWriter>,
    /// Ended blocks, until there are enough for a job.
    ended: Vec<Ended<Cut>>,
    ended_bytes: u64,
    encoding: Encoding,
    /// The next row. Unlike the samples of `progress`, it counts those that are not selected.
    row: u64,
    /// Made when the first chunk is packed.
    known_chunks: Option<KnownChunks>,
    /// How many bytes of some large values are in finished shards.
    resumed_values: HashMap<Cell, u64>,
    observer: Arc<dyn Observer>,
}

struct TrackWriter {
    role: Role,
    cutter: Cutter,
    /// How many more rows than `to_skip` this track has in finished shards.
    ahead: u64,
    open: Cut,
    reuse: Reuse<Encoded>,
    /// The state of the run at the end of the last block that was packed.
    packed: Progress,
}

/// Blocks that are being encoded, in their order.
type Encoding = Queue<Output>;

enum Output {
    Rows(Vec<Ended<Vec<Encoded>>>),
    /// The next chunks of a large value.
    Chunks(Cell, Vec<Encoded>),
}

/// The rows of a block that has ended.
struct Ended<T> {
    track: usize,
    rows: T,
    /// The state of the run after them.
    after: Progress,
}

impl Pipeline {
    /// A pipeline that goes on from `progress`, and reuses the blocks in `catalog`.
    pub fn new(
        mut progress: Progress,
        choice: Choice,
        packer: Packer,
        catalog: Arc<Catalog>,
        options: ShardOptions,
        context: &Context,
    ) -> Result<Self> {
        let (choice, layout) =
            (progress.layout.as_deref().cloned().map_or(choice, Choice::of), SharedLayout::default());
        layout.set(choice.layout.clone());
        progress.parts.resize(choice.layout.parts.len(), Content::default());
        let is_ready = choice.is_ready();
        let mut pipeline = Self {
            to_skip: progress.since_bookmark,
            undecided: Some((choice, Vec::new())),
            tracks: Vec::new(),
            ended: Vec::new(),
            ended_bytes: 0,
            encoding: Queue::new(&context.pool),
            row: progress.content.samples(),
            known_chunks: None,
            resumed_values: packer.resumed_values(progress.content.samples()),
            observer: context.observer.clone(),
            progress,
            layout,
            packer,
            catalog,
            options,
        };
        if is_ready {
            pipeline.decide()?;
        }
        Ok(pipeline)
    }

    /// How many samples it has been given.
    pub fn samples(&self) -> u64 {
        let held = self.undecided.iter().flat_map(|(_, held)| held).map(|(_, batch)| batch.rows() as u64);
        self.progress.content.samples() + held.sum::<u64>()
    }

    pub fn write(&mut self, mut batch: Prepared) -> Result<()> {
        if let Some((choice, held)) = &mut self.undecided {
            choice.add(&batch.samples()?, batch.sizes())?;
            let before = self.progress.place();
            self.progress.since_bookmark += batch.rows() as u64;
            held.extend((batch.rows() > 0).then_some((before, batch)));
            return if choice.is_ready() { self.decide() } else { Ok(()) };
        }
        batch.fit(&self.layout.get())?;
        self.cut(batch)?;
        if self.ended_bytes >= CHUNK_BYTES / 2 && !self.ended.is_empty() {
            self.encode();
        }
        self.pack_while(Queue::is_full)
    }

    /// Fails if a column that was to get a track of its own is not in `schema`.
    pub fn check_separate(&self, schema: &Schema) -> Result<()> {
        let unknown = self
            .options
            .separate
            .iter()
            .find(|name| !schema.columns.is_empty() && schema.column(name).is_none());
        unknown.map_or(Ok(()), |name| {
            Err(unknown_column(name, schema.columns.iter().map(|column| column.name.as_str()))
                .at("--separate"))
        })
    }

    /// Hands every sample so far to the packer.
    pub fn flush(&mut self) -> Result<()> {
        self.decide()?;
        for track in 0..self.tracks.len() {
            if !self.tracks[track].open.rows.is_empty() {
                self.end_block(track);
            }
        }
        self.encode();
        self.pack_while(|_| true)?;
        self.end_stretches()
    }

    /// What the last shard says about the samples, which have been flushed and have `schema`.
    pub fn trailer(&self, schema: Schema) -> shard::Run {
        let (mut run, layout) = (shard::Run::new(self.progress.content, schema), self.layout.get());
        let part = |(columns, content): (&Vec<String>, &Content)| Part {
            columns: columns.clone(),
            content: *content,
        };
        run.parts = layout.parts.iter().zip(&self.progress.parts).map(part).collect();
        run
    }

    /// As [`Packer::finish`].
    pub fn finish(self, run: shard::Run, even_if_empty: bool) -> Result<Packed> {
        self.packer.finish(run, even_if_empty)
    }

    /// Chooses the layout, unless that is done, and writes the batches that waited for it.
    fn decide(&mut self) -> Result<()> {
        let Some((choice, held)) = self.undecided.take() else { return Ok(()) };
        self.layout.set(choice.make());
        let (latest, layout) = (self.progress.place(), self.layout.get());
        self.progress.layout = Some(layout.clone());
        held.first().into_iter().for_each(|(before, _)| self.progress.move_to(before.clone()));
        let mut roles = layout.roles();
        if roles != [Role::default()] {
            roles.iter_mut().for_each(|role| role.made_with = self.options.made_with());
        }
        self.packer.set_tracks(roles.iter().map(|role| Track::new(role.clone(), 0)).collect());
        for (track, role) in roles.into_iter().enumerate() {
            self.tracks.push(TrackWriter {
                cutter: Cutter::new(self.options.block_size, role.light),
                ahead: self.packer.rows(track).saturating_sub(self.progress.content.samples()),
                open: Cut::default(),
                reuse: Reuse::new(self.catalog.clone()),
                packed: self.progress.clone(),
                role,
            });
        }
        for (before, batch) in held {
            self.progress.move_to(before);
            self.write(batch)?;
        }
        self.progress.move_to(latest);
        Ok(())
    }

    fn cut(&mut self, mut batch: Prepared) -> Result<()> {
        let rows = batch.rows();
        let skipped = usize::try_from(self.to_skip).unwrap_or(rows).min(rows);
        self.to_skip -= skipped as u64;
        self.progress.since_bookmark += skipped as u64;
        let with_large = batch.with_large().into_iter().flat_map(Samples::large_cells);
        let with_large = HashSet::<usize>::from_iter(with_large.map(|(row, ..)| row));
        let sources = self.tracks.iter().map(|track| batch.rows_of(&track.role).map(Arc::new));
        let (mut sources, mut starts) =
            (sources.collect::<Result<Vec<_>>>()?, vec![skipped; self.tracks.len()]);
        for row in skipped..rows {
            let has_large = !with_large.is_empty() && with_large.contains(&row);
            if has_large && self.write_large(&mut batch, row)? {
                for (source, track) in sources
                    .iter_mut()
                    .zip(&self.tracks)
                    .filter(|(_, track)| track.role.holds == Holds::Hashes)
                {
                    *source = Arc::new(batch.rows_of(&track.role)?);
                }
            }
            self.row += 1;
            if batch.selected.as_ref().is_none_or(|selected| selected[row]) {
                let contents = [&mut self.progress.content].into_iter().chain(&mut self.progress.parts);
                contents.zip(&batch.measured.hashes).for_each(|(content, hashes)| content.push(&hashes[row]));
            }
            self.progress.since_bookmark += 1;
            for (at, weights) in batch.measured.weights.iter().enumerate() {
                let track = &mut self.tracks[at];
                self.ended_bytes += if has_large { 0 } else { weights[row].size() };
                if track.ahead > 0 {
                    (track.ahead, starts[at]) = (track.ahead - 1, row + 1);
                } else if track.cutter.ends_block(weights[row]) {
                    track.open.rows.push((sources[at].clone(), starts[at]..row + 1));
                    self.end_block(at);
                    starts[at] = row + 1;
                }
            }
        }
        let is_split = self.tracks.len() > 1;
        for ((track, source), start) in
            self.tracks.iter_mut().zip(sources).zip(starts).filter(|(_, start)| *start < rows)
        {
            if is_split {
                track.open.copy_out()?;
            }
            track.open.rows.push((source, start..rows));
        }
        Ok(())
    }

    fn end_block(&mut self, track: usize) {
        let rows = std::mem::take(&mut self.tracks[track].open);
        self.ended.push(Ended { track, rows, after: self.progress.clone() });
    }

    fn encode(&mut self) {
        let (ended, compression) = (std::mem::take(&mut self.ended), self.options.compression);
        let schema = self.progress.schema.clone().unwrap_or_default();
        let roles = Vec::from_iter(self.tracks.iter().map(|track| track.role.clone()));
        let encoded = move |Ended { track, rows, after }: Ended<Cut>| {
            Ok(Ended { track, rows: encode(rows.into_parts()?, &roles[track], &schema, compression)?, after })
        };
        let weight = std::mem::take(&mut self.ended_bytes);
        self.encoding.push(Job::new(weight, move || {
            ended.into_iter().map(encoded).collect::<Result<_>>().map(Output::Rows)
        }));
    }

    fn pack_while(&mut self, go_on: fn(&Encoding) -> bool) -> Result<()> {
        while go_on(&self.encoding)
            && let Some(output) = self.encoding.pop()
        {
            let ended = match output? {
                Output::Rows(ended) => ended,
                Output::Chunks(cell, chunks) => {
                    self.pack_chunks(&cell, chunks)?;
                    continue;
                }
            };
            for Ended { track, rows, after } in ended {
                if self.packer.is_full() {
                    self.end_shards()?;
                }
                for block in rows {
                    self.packer.place(track, self.tracks[track].reuse.push(block.info, block)?)?;
                }
                self.tracks[track].packed = after;
            }
        }
        Ok(())
    }

    /// All tracks end their shards together. A later run goes on from the track that is furthest behind.
    fn end_shards(&mut self) -> Result<()> {
        self.end_stretches()?;
        let behind =
            self.tracks.iter().map(|track| &track.packed).min_by_key(|packed| packed.content.samples());
        self.packer.end_shards(behind.cloned())
    }

    fn end_stretches(&mut self) -> Result<()> {
        self.tracks
            .iter_mut()
            .enumerate()
            .try_for_each(|(at, track)| self.packer.place(at, track.reuse.end_stretch()))
    }
}
