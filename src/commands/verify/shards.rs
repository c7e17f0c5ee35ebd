//! Checking the files of shards, and finding where in them damage lies.

use std::collections::HashSet;
use std::ops::Range;

use shardctl_format::Hash;
use shardctl_format::manifest::{PAGES_FOLDER, Snapshot};
use shardctl_format::shard::{FOOTER_BYTES, HEADER, Trailer};

use super::{Depth, Problem, Report, damage};
use crate::base::error::{At, Result};
use crate::base::parallel::{Job, Pool};
use crate::dataset::Dataset;
use crate::dataset::ShardIndex;
use crate::read::{self, Block, StoredBlock};
use crate::storage::Store;
use crate::storage::hash_shards;
use futures_lite::future::block_on;

/// What is wrong with a shard, and which of its samples that concerns.
type Finding = (String, Option<Range<u64>>);

/// Checks those shards of `dataset` that are not `checked` yet.
pub(super) fn check(
    dataset: &Dataset,
    depth: Depth,
    checked: &mut HashSet<Hash>,
    report: &mut Report,
) -> Result<()> {
    let Ok(snapshot) = damage(dataset.snapshot())?.map_err(|error| {
        report.problems.push(Problem {
            version: Some(dataset.version()),
            ..Problem::new(PAGES_FOLDER, error.to_string())
        });
    }) else {
        return Ok(());
    };
    let (context, shards) = (dataset.context(), &snapshot.shards);
    let positions: Vec<usize> =
        (0..shards.len()).filter(|position| checked.insert(shards[*position].hash)).collect();
    let bytes = positions.iter().map(|position| shards[*position].size).fold(0, u64::saturating_add);
    report.shards += positions.len() as u64;
    report.stored_bytes = report.stored_bytes.saturating_add(bytes);

    let jobs = positions.iter().map(|&position| {
        let dataset = dataset.clone();
        Ok(Job::new(0, move || check_frame(&dataset, position)))
    });
    // In a bucket these jobs only wait, so there may be more of them than cores.
    let waiting =
        Pool::shared(dataset.store().tuning().look_ahead.items.min(positions.len()).clamp(1, 32)).ok();
    let waiting = waiting.filter(|pool| pool.threads() > context.pool.threads());
    let mut frames: Vec<Frame> =
        waiting.as_ref().unwrap_or(&context.pool).run(jobs).collect::<Result<_>>()?;
    if depth >= Depth::Full {
        context.observer.begin("verifying", Some(bytes));
        let whole = positions.iter().zip(&frames).filter(|(_, frame)| frame.has_its_size);
        let files = whole.map(|(position, _)| (shards[*position].file(), shards[*position].size)).collect();
        let hashes = hash_shards(context, dataset.store(), files, |bytes| context.observer.advance(bytes))?;
        let whole = positions.iter().zip(&mut frames).filter(|(_, frame)| frame.has_its_size);
        for ((position, frame), _) in
            whole.zip(hashes).filter(|((position, _), hash)| *hash != shards[**position].hash)
        {
            if frame.has_its_index {
                frame.findings.extend(damaged_blocks(dataset, *position)?);
            }
            if frame.findings.is_empty() {
                frame.findings.push(("the shard does not match its hash".to_owned(), None));
            }
        }
    }
    for (position, frame) in positions.into_iter().zip(frames) {
        frame.findings.into_iter().for_each(|finding| {
            report_finding((snapshot, dataset.version()), position, finding, &mut report.problems)
        });
    }
    Ok(())
}

/// The state of everything in a shard but its blocks.
#[derive(Default)]
struct Frame {
    has_its_size: bool,
    has_its_index: bool,
    findings: Vec<Finding>,
}

fn check_frame(dataset: &Dataset, position: usize) -> Result<Frame> {
    let shard_index = block_on(ShardIndex::open(dataset, position))?;
    let (store, shard) = (dataset.store(), &shard_index.shard);
    let (file, all) = (shard.file(), Some(0..shard.samples));
    let wrong_size = match store.size(&file)? {
        None => Some("the file is missing".to_owned()),
        Some(size) if size != shard.size => {
            Some(format!("the file has {size} bytes, and should have {}", shard.size))
        }
        Some(_) => None,
    };
    if let Some(message) = wrong_size {
        return Ok(Frame { findings: vec![(message, all)], ..Frame::default() });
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
    Ok(Frame { has_its_size: true, has_its_index: index.is_ok(), findings })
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

/// One problem for each stretch of the dataset's samples that `finding` concerns.
fn report_finding(
    (snapshot, version): (&Snapshot, u64),
    position: usize,
    (message, samples): Finding,
    problems: &mut Vec<Problem>,
) {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    let samples = samples.unwrap_or_default();
    for (placed, span) in snapshot.placed_spans().filter(|(_, span)| span.shard == position) {
        let in_dataset = |sample: u64| placed.start + sample.saturating_sub(span.first).min(span.count);
        let range = in_dataset(samples.start)..in_dataset(samples.end);
        match ranges.last_mut() {
            _ if range.is_empty() => {}
            Some(last) if last.end == range.start => last.end = range.end,
            _ => ranges.push(range),
        }
    }
    let file = snapshot.shards[position].file();
    let problem = |samples| Problem { samples, version: Some(version), ..Problem::new(&file, &message) };
    if ranges.is_empty() {
        problems.push(problem(None));
    }
    problems.extend(ranges.into_iter().map(Some).map(problem));
}
