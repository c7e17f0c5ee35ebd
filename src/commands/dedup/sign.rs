//! The first stage: the keys and the sketch of each sample of one task.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use shardctl_format::limits::MAX_COLUMNS;
use shardctl_format::{Hash, Schema, expanded_size};

use super::chunks::Chunker;
use super::content::{Content, ContentReader};
use super::pair::Id;
use super::profile::{Profile, is_blank};
use super::search::Findings;
use super::sketch::{Bands, reduce};
use super::sources::{Sources, share};
use super::{Rules, Work};
use crate::base::batch::Batch;
use crate::base::error::Result;
use crate::base::large;
use crate::base::task::Task;
use crate::expr::select::{SeenPaths, Values, hash, select};
use crate::input::{Inputs, Position};
use crate::storage::scratch::sort::{Runs, Sorter};

/// Set in the second word of a key that equal samples share, and clear in that of a band.
pub(super) const IDENTITY: u64 = 1;

/// What is known of some inputs after reading them once.
#[derive(Serialize, Deserialize)]
pub(super) struct Signed {
    pub samples: u64,
    pub skipped: u64,
    pub seen: SeenPaths,
    #[serde(default)]
    pub profile: Profile,
    /// Records of a 128-bit key and an [`Id`], in one part for each task of the next stage.
    pub keys: Runs,
    /// With `--passages`, records of a hash, an [`Id`] and a window's place, in the same parts.
    pub windows: Option<Runs>,
    /// The size of each sample.
    pub sizes: Runs,
    /// The file of all sketches, and that of where each starts and the last ends.
    pub sketches: String,
    pub sketch_offsets: String,
}

/// What one task of this stage leaves.
#[derive(Serialize, Deserialize)]
pub(super) struct Share {
    pub inputs: Signed,
    pub references: Option<Signed>,
    /// The references that were found inside the inputs.
    pub findings: Option<Findings>,
}

impl Share {
    pub fn signed(&self) -> impl Iterator<Item = &Signed> {
        self.references.iter().chain([&self.inputs])
    }
}

/// The signatures of one batch, whose rows count from 0.
#[derive(Default)]
struct Signatures {
    seen: SeenPaths,
    profile: Profile,
    keys: Vec<[u64; 3]>,
    windows: Vec<[u64; 3]>,
    sizes: Vec<u64>,
    sketches: Vec<u8>,
    sketch_ends: Vec<u64>,
    /// What the handles stand for.
    streamed_bytes: u64,
}

impl Signatures {
    fn new(batch: &Batch, rules: &Rules, bands: Option<Bands>, are_references: bool) -> Result<Self> {
        let (paths, samples) = (&rules.on, rules.checked(batch)?);
        let size = |row| samples.columns().map(|(_, array)| expanded_size(array, row..row + 1)).sum();
        let mut signatures = Self { sizes: (0..samples.len()).map(size).collect(), ..Self::default() };
        for (row, _, handle) in large::handles(&samples) {
            signatures.sizes[row] += handle.length - handle.to_cell().len() as u64;
            signatures.streamed_bytes += handle.length;
        }
        let selected = select(&samples, paths, &mut signatures.seen)?;
        let whole = paths.is_empty();
        signatures.profile = Profile::of(&selected, samples.len());
        if are_references && rules.looks_inside() {
            signatures.profile.too_short = count_too_short(&selected, samples.len(), rules)?;
        }
        if let Some(passages) = &rules.passages {
            signatures.windows = passages.windows(&samples, !selected.is_empty())?;
        }
        match bands {
            Some(bands) => signatures.add_near(&selected, whole, bands)?,
            None => {
                for (row, sample) in hash(&selected, samples.len())?.iter().enumerate() {
                    if whole || !selected.iter().all(|values| values.is_empty(row)) {
                        signatures.add_identity(row, sample.hash);
                    }
                }
            }
        }
        Ok(signatures)
    }

    fn add_identity(&mut self, row: usize, hash: Hash) {
        let [first, second] = [0, 8].map(|start| u64::from_le_bytes(hash.bytes_at(start)));
        self.keys.push([first, second | IDENTITY, row as u64]);
    }

    fn add_near(&mut self, selected: &[Values], whole: bool, bands: Bands) -> Result<()> {
        let contents = ContentReader::new(selected)?;
        let (mut content, mut sketch) = (Content::default(), Vec::new());
        for row in 0..self.sizes.len() {
            contents.read(row, &mut content)?;
            if whole || !content.is_empty() {
                self.add_identity(row, content.identity());
            }
            sketch.clear();
            Chunker::TEXT.hash_chunks(&content.text, &mut sketch);
            content.binaries.iter().try_for_each(|cell| Chunker::BINARY.hash_value(cell, &mut sketch))?;
            reduce(&mut sketch);
            if !sketch.is_empty() {
                self.keys.extend(bands.keys(&sketch).map(|key| [key, 0, row as u64]));
            }
            self.sketches.extend(sketch.iter().flat_map(|hash| hash.to_le_bytes()));
            self.sketch_ends.push(self.sketches.len() as u64);
        }
        Ok(())
    }
}

/// How many references are text, but too little of it to be looked for inside the inputs.
fn count_too_short(selected: &[Values], rows: usize, rules: &Rules) -> Result<u64> {
    let contents = ContentReader::new(selected)?;
    let (mut content, mut count) = (Content::default(), 0);
    for row in (0..rows).filter(|row| !selected.iter().all(|values| is_blank(values, *row))) {
        contents.read(row, &mut content)?;
        // With `--near`, binary values are compared by their chunks.
        let has_other_use = rules.threshold.is_some() && !content.binaries.is_empty();
        count += u64::from(!has_other_use && !rules.can_look_for(&content.text));
    }
    Ok(count)
}

impl Work<'_> {
    /// Signs one task's share of the inputs and of the references.
    pub(super) fn sign_share(&self, sources: &Sources, task: Task) -> Result<Share> {
        let (rules, index, tasks) = (self.rules, task.index as usize, task.count as usize);
        let sign = |all: &Inputs| self.sign(&share(all, task)?, Id::first_reference(index), tasks);
        let references = sources.references.as_ref().map(sign).transpose()?;
        let first = Id::first_input(index);
        let inputs = self.sign(&share(&sources.first, task)?, first, tasks)?;
        let sought = sources.references.as_ref().filter(|_| rules.looks_inside());
        let findings = sought.map(|all| self.look_inside(&share(&sources.again, task)?, first, all));
        Ok(Share { inputs, references, findings: findings.transpose()? })
    }

    /// Signs `inputs`, whose first sample is `first`.
    fn sign(&self, inputs: &Inputs, first: Id, tasks: usize) -> Result<Signed> {
        let Self { work_files, context, .. } = self;
        let rules = if first.is_reference() { self.rules.for_references() } else { self.rules.clone() };
        let sorter = |memory| Sorter::new(work_files, tasks, memory, &context.pool);
        let (mut keys, mut windows) = match rules.passages {
            Some(_) => (sorter(self.memory / 4)?, Some(sorter(self.memory / 4)?)),
            None => (sorter(self.memory / 2)?, None),
        };
        let (mut sizes, mut sketches, mut offsets) =
            (work_files.create()?, work_files.create()?, work_files.create()?);
        let (mut samples, mut seen, mut profile) = (0, SeenPaths::default(), Profile::default());
        let bands = rules.threshold.map(Bands::new);
        if bands.is_some() {
            offsets.push([0])?;
        }
        context.observer.begin("signing", inputs.size());
        let sign = move |batch: &Batch| {
            let schema = Schema::from_arrow(batch.records.schema_ref())?;
            Ok((Signatures::new(batch, &rules, bands, first.is_reference())?, schema))
        };
        let mut reading = inputs.read(Position::default(), context, sign)?;
        let mut names = Schema::default();
        while let Some((_, batches)) = reading.next()? {
            for (batch, schema) in batches {
                for [high, low, row] in batch.keys {
                    keys.push([high, low, first.0 + samples + row])?;
                }
                if let Some(windows) = &mut windows {
                    let number = |[hash, row, place]: [u64; 3]| [hash, first.0 + samples + row, place];
                    batch.windows.into_iter().try_for_each(|window| windows.push(number(window)))?;
                }
                batch.sizes.iter().try_for_each(|size| sizes.push([*size]))?;
                batch.sketch_ends.iter().try_for_each(|end| offsets.push([sketches.position() + end]))?;
                sketches.write(&batch.sketches)?;
                samples += batch.sizes.len() as u64;
                context.observer.advance(batch.streamed_bytes);
                seen.add(&batch.seen);
                profile.add(&batch.profile);
                add_columns(&mut names, schema);
            }
        }
        // Another task may be the only one to see a column.
        let names = if tasks > 1 { self.with_chosen_columns(names) } else { names };
        Ok(Signed {
            samples,
            skipped: reading.finish(names)?.0.skipped,
            seen,
            profile,
            keys: keys.finish()?,
            windows: windows.map(Sorter::finish).transpose()?,
            sizes: Runs::whole(sizes)?,
            sketches: sketches.finish()?,
            sketch_offsets: offsets.finish()?,
        })
    }
}

/// Only the names count here, to check `--columns`. Joining the types is left to the writer.
fn add_columns(known: &mut Schema, batch: Schema) {
    if !batch.columns.iter().map(|column| &column.name).eq(known.columns.iter().map(|column| &column.name)) {
        let names: HashSet<_> = known.columns.iter().map(|column| &column.name).collect();
        let new: Vec<_> = batch.columns.into_iter().filter(|column| !names.contains(&column.name)).collect();
        known.columns.extend(new);
        known.columns.truncate(MAX_COLUMNS);
    }
}
