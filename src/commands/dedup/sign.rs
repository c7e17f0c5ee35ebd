//! The first stage: the keys and the sketch of each sample of one task.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use shardctl_format::limits::MAX_COLUMNS;
use shardctl_format::{Hash, Schema, expanded_size};

use super::Work;
use super::chunks::Chunker;
use super::contain::reference_grams;
use super::content::{Content, ContentReader};
use super::pair::Id;
use super::profile::{Profile, is_blank};
use super::sketch::{Bands, reduce};
use super::sources::{Sources, share};
use crate::base::batch::Batch;
use crate::base::error::Result;
use crate::base::large;
use crate::base::task::Task;
use crate::expr::select::{SeenPaths, Values, checked, hash, select};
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
    /// The pairs of an input and a reference that it contains.
    pub containing: Option<Runs>,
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
    sizes: Vec<u64>,
    sketches: Vec<u8>,
    sketch_ends: Vec<u64>,
    /// What the handles stand for.
    streamed_bytes: u64,
}

impl Signatures {
    /// `are_sought` says that these samples will also be looked for inside others.
    fn new(batch: &Batch, paths: &[String], bands: Option<Bands>, are_sought: bool) -> Result<Self> {
        let samples = checked(batch)?;
        let size = |row| samples.columns().map(|(_, array)| expanded_size(array, row..row + 1)).sum();
        let mut signatures = Self { sizes: (0..samples.len()).map(size).collect(), ..Self::default() };
        for (row, _, handle) in large::handles(&samples) {
            signatures.sizes[row] += handle.length - handle.to_cell().len() as u64;
            signatures.streamed_bytes += handle.length;
        }
        let selected = select(&samples, paths, &mut signatures.seen)?;
        let whole = paths.is_empty();
        signatures.profile = Profile::of(&selected, samples.len());
        match bands {
            Some(bands) => signatures.add_near(&selected, whole, bands, are_sought)?,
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

    fn add_near(&mut self, selected: &[Values], whole: bool, bands: Bands, are_sought: bool) -> Result<()> {
        let contents = ContentReader::new(selected)?;
        let (mut content, mut sketch) = (Content::default(), Vec::new());
        for row in 0..self.sizes.len() {
            contents.read(row, &mut content)?;
            if whole || !content.is_empty() {
                self.add_identity(row, content.identity());
            }
            if are_sought
                && content.binaries.is_empty()
                && !selected.iter().all(|values| is_blank(values, row))
            {
                self.profile.too_short += u64::from(reference_grams(&content.text).is_empty());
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

impl Work<'_> {
    /// Signs one task's share of the inputs and of the references.
    pub(super) fn sign_share(&self, sources: &Sources, task: Task) -> Result<Share> {
        let (rules, index, tasks) = (self.rules, task.index as usize, task.count as usize);
        let sign = |all: &Inputs| {
            self.sign(&share(all, task)?, rules.reference_paths(), Id::first_reference(index), tasks)
        };
        let references = sources.references.as_ref().map(sign).transpose()?;
        let first = Id::first_input(index);
        let inputs = self.sign(&share(&sources.first, task)?, &rules.on, first, tasks)?;
        let containing = match sources.references.as_ref().zip(rules.threshold) {
            Some((all, threshold)) if rules.containment => {
                Some(self.find_contained(&share(&sources.again, task)?, first, all, threshold)?)
            }
            _ => None,
        };
        Ok(Share { inputs, references, containing })
    }

    /// Signs the values at `paths` of `inputs`, whose first sample is `first`.
    fn sign(&self, inputs: &Inputs, paths: &[String], first: Id, tasks: usize) -> Result<Signed> {
        let Self { work_files, context, .. } = self;
        let mut keys = Sorter::new(work_files, tasks, self.memory / 2, &context.pool)?;
        let (mut sizes, mut sketches, mut offsets) =
            (work_files.create()?, work_files.create()?, work_files.create()?);
        let (mut samples, mut seen, mut profile) = (0, SeenPaths::default(), Profile::default());
        let are_sought = first.is_reference() && self.rules.containment;
        let (paths, bands) = (paths.to_vec(), self.rules.threshold.map(Bands::new));
        if bands.is_some() {
            offsets.push([0])?;
        }
        context.observer.begin("signing", inputs.size());
        let sign = move |batch: &Batch| {
            let schema = Schema::from_arrow(batch.records.schema_ref())?;
            Ok((Signatures::new(batch, &paths, bands, are_sought)?, schema))
        };
        let mut reading = inputs.read(Position::default(), context, sign)?;
        let mut names = Schema::default();
        while let Some((_, batches)) = reading.next()? {
            for (batch, schema) in batches {
                for [high, low, row] in batch.keys {
                    keys.push([high, low, first.0 + samples + row])?;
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
