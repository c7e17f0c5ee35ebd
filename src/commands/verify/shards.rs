//! Checking the files of shards, and finding where in them damage lies.

use std::collections::HashSet;
use std::ops::Range;

use futures_lite::future::block_on;
use shardctl_format::Hash;
use shardctl_format::manifest::{PAGES_FOLDER, Snapshot};
use shardctl_format::shard::{FOOTER_BYTES, HEADER, Trailer};

use super::{Depth, Problem, Report};
use crate::base::error::{At, Result, damage};
use crate::base::parallel::{Job, Pool};
use crate::dataset::{Dataset, ShardIndex};
use crate::read::{self, Block, StoredBlock};
use crate::storage::{Store, hash_shards};

/// What is wrong with a shard, and which of its samples that concerns.
type Finding = (String, Option<Range<u64>>);

/// What is known of one shard.
#[derive(Default)]
struct ShardState {
    /// In the manifest's list.
    position: usize,
    has_its_size: bool,
    has_its_index: bool,
    findings: Vec<Finding>,
}

/// Checks those shards of `dataset` that are not `checked` yet.
pub(super) fn check(dataset: &Dataset, checked: &mut HashSet<Hash>, report: &mut Report) -> Result<()> {
    let (context, version) = (dataset.context(), Some(dataset.version()));
    let snapshot = match damage(dataset.snapshot())? {
        Ok(snapshot) => snapshot,
        Err(error) => {
            report.problems.push(Problem { version, ..Problem::new(PAGES_FOLDER, error.to_string()) });
            return Ok(());
        }
    };
    let shards = &snapshot.shards;
    let positions: Vec<usize> =
        (0..shards.len()).filter(|position| checked.insert(shards[*position].hash)).collect();
    let bytes = positions.iter().map(|position| shards[*position].size).fold(0, u64::saturating_add);
    report.shards += positions.len() as u64;
    report.stored_bytes = report.stored_bytes.saturating_add(bytes);

    // In a bucket these jobs only wait, so there may be more of them than cores.
    let waiting = dataset.store().tuning().look_ahead.items.min(positions.len()).min(32);
    let pool = Pool::shared(waiting.max(context.pool.threads())).unwrap_or_else(|_| context.pool.clone());
    let jobs = positions.into_iter().map(|position| {
        let dataset = dataset.clone();
        Ok(Job::new(0, move || check_all_but_blocks(&dataset, position)))
    });
    let mut states: Vec<ShardState> = pool.run(jobs).collect::<Result<_>>()?;
    if report.depth >= Depth::Full {
        context.observer.begin("verifying", Some(bytes));
        let whole: Vec<_> = states.iter_mut().filter(|state| state.has_its_size).collect();
        let files =
            whole.iter().map(|state| (shards[state.position].file(), shards[state.position].size)).collect();
        let hashes = hash_shards(context, dataset.store(), files, |bytes| context.observer.advance(bytes))?;
        for (state, _) in
            whole.into_iter().zip(hashes).filter(|(state, hash)| *hash != shards[state.position].hash)
        {
            if state.has_its_index {
                state.findings.extend(damaged_blocks(dataset, state.position)?);
            }
            if state.findings.is_empty() {
                state.findings.push(("the shard does not match its hash".to_owned(), None));
            }
        }
    }
    for ShardState { position, findings, .. } in states {
        for (message, samples) in findings {
            let problem =
                |samples| Problem { samples, version, ..Problem::new(&shards[position].file(), &message) };
            match &in_dataset(snapshot, position, samples.unwrap_or_default())[..] {
                [] => report.problems.push(problem(None)),
                ranges => report.problems.extend(ranges.iter().cloned().map(Some).map(problem)),
            }
        }
    }
    Ok(())
}

/// Checks a shard's size, header, index and trailer.
fn check_all_but_blocks(dataset: &Dataset, position: usize) -> Result<ShardState> {
    let shard_index = block_on(ShardIndex::open(dataset, position))?;
    let (store, shard) = (dataset.store(), &shard_index.shard);
    let (file, all) = (shard.file(), Some(0..shard.samples));
    let size = store.size(&file)?;
    if size != Some(shard.size) {
        let wrong_size = |size| format!("the file has {size} bytes, and should have {}", shard.size);
        let message = size.map_or("the file is missing".to_owned(), wrong_size);
        return Ok(ShardState { position, findings: vec![(message, all)], ..ShardState::default() });
    }
    let mut findings = Vec::new();
    let header = store.fetch(&file, 0..HEADER.len() as u64);
    let index = damage(block_on(shard_index.all()))?;
    if let Err(error) = &index {
        findings.push((error.cause().to_owned(), all));
    }
    if header.wait()? != HEADER[..] {
        findings.push(("the file does not start as a shard does".to_owned(), None));
    }
    match damage(read_trailer(store.as_ref(), &file, shard.size))? {
        Ok(trailer) if trailer.shard(shard.size, shard.hash) == *shard => {}
        Ok(_) => findings.push(("the trailer does not agree with the manifest".to_owned(), None)),
        Err(error) => findings.push((error.cause().to_owned(), None)),
    }
    Ok(ShardState { position, has_its_size: true, has_its_index: index.is_ok(), findings })
}

/// The checked trailer of the shard in `file`.
pub(crate) fn read_trailer(store: &dyn Store, file: &str, size: u64) -> Result<Trailer> {
    // Most trailers come with the footer in one read.
    let start = size.saturating_sub(4096);
    let tail = store.fetch(file, start..size).wait()?;
    let (before, footer) =
        tail.split_at(tail.len().saturating_sub(usize::try_from(FOOTER_BYTES).unwrap_or_default()));
    let range = Trailer::range(size, footer).at(store.locate(file))?;
    let trailer = match range.start.checked_sub(start).and_then(|at| before.get(usize::try_from(at).ok()?..))
    {
        Some(bytes) => Trailer::read(bytes, footer),
        None => Trailer::read(&store.fetch(file, range).wait()?, footer),
    };
    trailer.at(store.locate(file))
}

fn damaged_blocks(dataset: &Dataset, shard: usize) -> Result<Vec<Finding>> {
    let index = block_on(ShardIndex::open(dataset, shard))?;
    let entries = block_on(index.all())?;
    let block = |&entry| Ok(Block { shard: index.reference.clone(), entry, rows: 0..0, first_sample: 0 });
    let if_damaged = |block: StoredBlock| Ok(Some(block.block.entry).filter(|_| block.checked().is_err()));
    let mut stretches: Vec<(Range<u64>, Range<u64>)> = Vec::new();
    for entry in read::map_blocks(dataset, entries.iter().map(block), if_damaged) {
        let Some(entry) = entry? else { continue };
        match stretches.last_mut() {
            Some((bytes, samples)) if bytes.end == entry.offset => {
                (bytes.end, samples.end) = (entry.bytes().end, entry.samples().end)
            }
            _ => stretches.push((entry.bytes(), entry.samples())),
        }
    }
    let finding = |(bytes, samples): (Range<u64>, _)| {
        (format!("bytes {}..{} do not match their checksum", bytes.start, bytes.end), Some(samples))
    };
    Ok(stretches.into_iter().map(finding).collect())
}

/// The numbers that `samples` of the shard at `position` have in the dataset.
fn in_dataset(snapshot: &Snapshot, position: usize, samples: Range<u64>) -> Vec<Range<u64>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for (placed, span) in snapshot.placed_spans().filter(|(_, span)| span.shard == position) {
        let number = |sample: u64| placed.start + sample.saturating_sub(span.first).min(span.count);
        let range = number(samples.start)..number(samples.end);
        match ranges.last_mut() {
            _ if range.is_empty() => {}
            Some(last) if last.end == range.start => last.end = range.end,
            _ => ranges.push(range),
        }
    }
    ranges
}
