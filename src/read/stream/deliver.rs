//! Carrying out rounds: decoding their blocks, and putting batches together from the rows.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use arrow_array::RecordBatch;
use shardctl_format::{TOKENS, lists};

use super::Loader;
use super::packed::Packed;
use super::planner::{GROUP_RAW_BYTES, Planner, RoundSize};
use super::queue::{BatchQueue, Bundle, Item, Origin};
use super::round::{Pick, Read, Round};
use crate::base::error::{Error, Result};
use crate::base::memory_cache::MemoryCache;
use crate::base::panics::catch_bugs;
use crate::base::parallel::{Pending, look_ahead, spawn_thread};
use crate::read::decode::{Fetched, copy_rows, gather};
use crate::read::fetch::fetch;
use crate::read::plan::{Group, in_groups};
use crate::read::{Piece, scattered_reads};

/// In stored order a block is used at once, so a long round gains nothing.
const UNSHUFFLED_ROUND_BYTES: u64 = 32 << 20;

/// What the planning thread tells the delivering one.
enum Planned {
    Round(Round),
    EndOfEpoch,
    /// No more will come, because the last epoch is over or because of this error.
    End(Result<()>),
}

/// Starts one thread that plans a round ahead, and one that delivers.
///
/// They are two so that an index that cannot be fetched yet holds up no batch that is at hand.
pub(super) fn start(loader: &Loader, queue: &Arc<BatchQueue>) -> Result<()> {
    let (sender, receiver) = sync_channel(0);
    let (for_planner, planners_queue) = (loader.clone(), queue.clone());
    spawn_thread("shardctl-plan", move || {
        let end = catch_bugs(|| plan(&for_planner, &planners_queue, &sender));
        // Nobody listens if the stream was dropped.
        let _ = sender.send(Planned::End(end));
    })?;
    let (loader, queue) = (loader.clone(), queue.clone());
    spawn_thread("shardctl-deliver", move || queue.end(catch_bugs(|| deliver(&loader, &queue, &receiver))))
}

fn plan(loader: &Loader, queue: &BatchQueue, sender: &SyncSender<Planned>) -> Result<()> {
    let send = |planned| sender.send(planned).map_err(|_| Error::usage("the stream has ended"));
    let (mut planner, budget) = (Planner::new(loader, queue), loader.budget());
    let bytes = if loader.is_shuffled() { budget.held } else { budget.held.min(UNSHUFFLED_ROUND_BYTES) };
    let size = RoundSize { bytes, samples: budget.planned };
    for epoch in loader.epochs() {
        let mut batches = 0..loader.batches(epoch);
        if epoch == loader.first_epoch() {
            // The first batch has a round of its own, so that it does not wait for a long plan.
            send(Planned::Round(planner.next_round(epoch, &mut (0..batches.end.min(1)), size)?))?;
            batches.start = 1;
        }
        while !batches.is_empty() {
            send(Planned::Round(planner.next_round(epoch, &mut batches, size)?))?;
        }
        send(Planned::EndOfEpoch)?;
    }
    Ok(())
}

fn deliver(loader: &Loader, queue: &BatchQueue, plans: &Receiver<Planned>) -> Result<()> {
    let blocks = Arc::new(MemoryCache::new(loader.budget().working));
    let mut decoder = Decoder { loader: loader.clone(), blocks, rounds_done: 0 };
    loop {
        match plans.recv().map_err(|_| Error::environment("the planning thread ended early"))? {
            Planned::Round(round) => {
                deliver_round(&decoder, queue, round)?;
                decoder.rounds_done += 1;
                if decoder.rounds_done == 2 {
                    decoder.blocks = Arc::new(MemoryCache::new(0));
                }
            }
            Planned::EndOfEpoch => queue.push(Item::EndOfEpoch)?,
            Planned::End(result) => return result,
        }
    }
}

/// Decodes the blocks of a stream. The first round is one batch, and the second needs the rest of
/// its blocks, so those are kept from the one to the other.
#[derive(Clone)]
struct Decoder {
    loader: Loader,
    /// Pieces, by the position of their dataset in the mix and their first row.
    blocks: Arc<MemoryCache<(usize, u64)>>,
    rounds_done: u64,
}

/// The rows of a pick that are still due.
struct DueRows {
    records: RecordBatch,
    rows: std::vec::IntoIter<u32>,
    source: u32,
    /// The tokens in each row of `records`. It is empty if they have no column of tokens.
    tokens: Vec<u32>,
    /// While a bundle is put together, the place of `records` among the parts of that bundle.
    part: Option<usize>,
}

impl Decoder {
    /// Starts `read`, whose blocks are `group`, and takes its rows out of `picks`. Gives them decoded, each with its pick.
    fn start(&self, read: Read, group: Group, picks: &mut [Pick]) -> Pending<Vec<(usize, DueRows)>> {
        let (dataset, decoder) = (&self.loader.datasets()[read.source], self.clone());
        if let (Some(packed), Some(first)) = (self.loader.packed(read.source).cloned(), read.first_sequence) {
            let pick = read.wanted[0].1;
            let rows = std::mem::take(&mut picks[pick].rows);
            let sequences = rows.into_iter().map(move |row| first + u64::from(row));
            let work = async move { Ok(vec![(pick, decoder.pack(&packed, sequences, read, group).await?)]) };
            return dataset.context().pool.spawn(work);
        }
        let rows = Vec::from_iter(read.wanted.iter().map(|(_, pick)| std::mem::take(&mut picks[*pick].rows)));
        let fetched = fetch(dataset, group);
        dataset.context().pool.spawn(async move {
            let mut fetched = fetched.await?;
            let decode = |(&(piece, pick), rows): (&(usize, usize), _)| {
                let records = decoder.decode(read.source, &mut fetched, &read.pieces[piece])?;
                Ok((pick, due_rows(read.source, records, rows)?))
            };
            read.wanted.iter().zip(rows).map(decode).collect()
        })
    }

    /// Puts `sequences` together from the texts in the wanted pieces of `read`, whose blocks are `group`.
    async fn pack(
        &self,
        packed: &Packed,
        sequences: impl ExactSizeIterator<Item = u64>,
        read: Read,
        group: Group,
    ) -> Result<DueRows> {
        let pieces = read.wanted.iter().map(|(piece, _)| Ok(read.pieces[*piece].clone()));
        let parts = in_groups(pieces, u64::MAX, GROUP_RAW_BYTES).collect::<Result<Vec<_>>>()?;
        // The usual unit is one part. It is fetched as the group that prefetching and other readers know.
        let mut only_group = Some(group).filter(|_| parts.len() == 1);
        let mut filling = packed.filling(sequences).await?;
        for pieces in parts {
            let group = only_group.take().unwrap_or_else(|| Group::all_of(&pieces));
            let mut fetched = fetch(packed.source(), group).await?;
            for piece in &pieces {
                let texts = self.decode(read.source, &mut fetched, piece)?;
                filling.add(&texts, piece.samples(), |text| piece.row_of(text) as usize)?;
            }
        }
        let (records, tokens) = filling.finish()?;
        let records = packed.in_mix(records, &tokens, &self.loader.columns().schema.plain())?;
        let rows = Vec::from_iter((0..).take(records.num_rows()));
        Ok(DueRows::new(read.source, records, rows, tokens))
    }

    fn decode(&self, source: usize, fetched: &mut Fetched, piece: &Piece) -> Result<RecordBatch> {
        let key = (source, piece.rows.start);
        if self.rounds_done == 1
            && let Some(records) = self.blocks.remove::<RecordBatch>(&key)
        {
            return Ok(Arc::unwrap_or_clone(records));
        }
        let columns = self.loader.packed(source).map_or(self.loader.columns(), Packed::source_columns);
        let (records, bytes) = columns.decode(&fetched.open(piece)?)?;
        if self.rounds_done == 0 && records.num_rows() > 1 {
            self.blocks.insert(key, records.clone(), bytes);
        }
        Ok(records)
    }
}

impl DueRows {
    fn new(source: usize, records: RecordBatch, rows: Vec<u32>, tokens: Vec<u32>) -> Self {
        let source = u32::try_from(source).unwrap_or(u32::MAX);
        Self { records, rows: rows.into_iter(), source, tokens, part: None }
    }
}

fn due_rows(source: usize, mut records: RecordBatch, mut rows: Vec<u32>) -> Result<DueRows> {
    if rows.len() < records.num_rows() {
        records = copy_rows(&records, &rows)?;
        rows = (0..).take(rows.len()).collect();
    }
    let lengths = records.column_by_name(TOKENS).and_then(|tokens| lists::lengths(tokens));
    let tokens = lengths.into_iter().flatten().map(Option::unwrap_or_default).collect();
    Ok(DueRows::new(source, records, rows, tokens))
}

fn deliver_round(decoder: &Decoder, queue: &BatchQueue, round: Round) -> Result<()> {
    let (Round { reads, mut picks, bundles }, loader) = (round, &decoder.loader);
    let mut due: Vec<Option<DueRows>> = picks.iter().map(|_| None).collect();
    let start = |read: Read| {
        // Nothing hides the wait for the first batch, which has only a sample or two of each unit.
        let group = if decoder.rounds_done == 0 { read.group().urgent() } else { read.group() };
        // With a cache, the blocks that are not wanted yet may pass through memory too.
        let passing = group.blocks.iter().filter(|_| loader.datasets()[read.source].cache().is_some());
        let stored = passing.map(|block| block.stored_bytes()).sum::<u64>().max(group.stored_bytes());
        Ok((stored + group.raw_bytes(), decoder.start(read, group, &mut picks)))
    };
    let mut reads = look_ahead(scattered_reads(loader.budget().working), reads.into_iter().map(start));
    let mut reads_done = 0;
    for bundle in bundles {
        for read in reads.by_ref().take(bundle.reads.saturating_sub(reads_done)) {
            queue.wait(read?)?.into_iter().for_each(|(pick, rows)| due[pick] = Some(rows));
            reads_done += 1;
        }
        let (mut records, origins) = assemble(&bundle.picks, &mut due)?;
        if loader.columns().is_plain {
            records = loader.columns().restore(records)?;
        }
        let batch_size = usize::try_from(loader.options().batch_size).unwrap_or(usize::MAX);
        queue.push(Item::Bundle(Bundle { records, batch_size, taken: 0, first: bundle.first, origins }))?;
    }
    Ok(())
}

/// The next row of each of `picks`. A pick that has no more is let go.
fn assemble(picks: &[u32], due: &mut [Option<DueRows>]) -> Result<(RecordBatch, Vec<Origin>)> {
    const PLANNED: &str = "a bundle waits for its picks, which have a row for each use";
    let (mut used, mut rows) = (Vec::new(), Vec::with_capacity(picks.len()));
    let mut origins = Vec::with_capacity(picks.len());
    for &number in picks {
        let pick = due[number as usize].as_mut().expect(PLANNED);
        let part = *pick.part.get_or_insert_with(|| {
            used.push(number as usize);
            used.len() - 1
        });
        let row = pick.rows.next().expect(PLANNED) as usize;
        rows.push((part, row));
        origins.push(Origin { source: pick.source, tokens: pick.tokens.get(row).copied().unwrap_or(0) });
    }
    let parts: Vec<_> = used.iter().map(|pick| &due[*pick].as_ref().expect(PLANNED).records).collect();
    let records = gather(&parts, &rows)?;
    for pick in used {
        due[pick].take_if(|pick| {
            pick.part = None;
            pick.rows.len() == 0
        });
    }
    Ok((records, origins))
}
