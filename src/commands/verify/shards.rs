//! Checking the files of shards, and finding where in them damage lies.

use std::ops::Range;

use futures_lite::future::block_on;
use shardctl_format::manifest::PAGES_FOLDER;
use shardctl_format::shard::{FOOTER_BYTES, HEADER, Trailer};

use super::{Checked, Depth, Problem, Report, pages};
use crate::base::error::{At, Result, damage};
use crate::base::parallel::{Job, Pool};
use crate::dataset::{Dataset, ShardIndex};
use crate::read::{self, Block, Fetched};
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

/// Checks those pages and shards of `dataset` that are not `checked` yet.
pub(super) fn check(dataset: &Dataset, checked: &mut Checked, report: &mut Report) -> Result<()> {
    let (context, version, store) = (dataset.context(), Some(dataset.version()), dataset.store().as_ref());
    if let Err(error) = damage(dataset.snapshot().and_then(|_| dataset.versions()))? {
        let mut is_explained = false;
        for file in dataset.manifest().page_files() {
            if let Err(error) = damage(pages::read_checked(store, &file))? {
                report.problems.extend(
                    checked
                        .insert(file.clone())
                        .then(|| Problem { version, ..Problem::new(&file, error.cause()) }),
                );
                is_explained = true;
            }
        }
        report.problems.extend(
            (!is_explained).then(|| Problem { version, ..Problem::new(PAGES_FOLDER, error.to_string()) }),
        );
    }
    let Some(snapshot) = dataset.manifest().snapshot() else { return Ok(()) };
    let shards = &snapshot.shards;
    let positions: Vec<usize> = (0..shards.len())
        .filter(|position| checked.insert(format!("{} {}", shards[*position].name, shards[*position].hash)))
        .collect();
    let bytes = positions.iter().map(|position| shards[*position].size).fold(0, u64::saturating_add);
    report.shard_files.extend(positions.iter().map(|position| shards[*position].file()));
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
            match &snapshot.samples_of_shard(position, samples.unwrap_or_default())[..] {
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
    if let Some(message) = wrong_size(store.size(&file)?, shard.size) {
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

/// What is wrong with a file that should have `size` bytes, if it is missing or has another size.
pub(super) fn wrong_size(found: Option<u64>, size: u64) -> Option<String> {
    let message = |found| format!("the file has {found} bytes, and should have {size}");
    (found != Some(size)).then(|| found.map_or("the file is missing".to_owned(), message))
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
    let if_damaged =
        |fetched: &mut Fetched, block: Block| Ok(fetched.checked(&block).is_err().then_some(block.entry));
    let mut stretches: Vec<(Range<u64>, Range<u64>)> = Vec::new();
    for entry in
        read::map_fetched(dataset, read::blocks_of_shard(dataset, shard)?.into_iter().map(Ok), if_damaged)
    {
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
