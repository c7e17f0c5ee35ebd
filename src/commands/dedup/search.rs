//! Looking for the references inside the inputs, with as many in memory at a time as fit.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::contain::Containment;
use super::content::{Content, ContentReader};
use super::ngram::Ngrams;
use super::pair::{Id, Likeness};
use super::words::Words;
use super::{Rules, Work};
use crate::base::batch::Batch;
use crate::base::error::Result;
use crate::expr::select::{SeenPaths, select};
use crate::input::{Inputs, Position};
use crate::storage::scratch::sort::{Merge, Runs, Sorter};

/// One way to look for references inside texts. All texts are normalised.
pub(super) trait Method: Copy + Send + Sync + 'static {
    type Gram: Send + 'static;
    type Index: Send + Sync + 'static;
    /// What one gram costs at most while the index is built.
    const GRAM_BYTES: usize;

    /// The grams by which a reference is looked for. There are none if it is too short.
    fn grams(self, text: &[u8]) -> Box<[Self::Gram]>;

    /// The index of some references, each with its number.
    fn index(self, references: Vec<(u64, Box<[Self::Gram]>)>) -> Self::Index;

    /// The first reference that is found in `text`.
    fn search(self, index: &Self::Index, text: &[u8]) -> Option<Found>;
}

pub(super) struct Found {
    pub reference: u64,
    pub likeness: Likeness,
    /// The words that both have. Empty unless the method goes by words.
    pub words: String,
}

/// What one task found. A reference is named by its number among all, which is its [`Id`] were
/// there only one task.
#[derive(Serialize, Deserialize)]
pub(super) struct Findings {
    /// A sample has one pair for each method and each part of the references.
    pub pairs: Runs,
    /// Records of a sample, a reference, a serial number and eight bytes of the words that they share.
    pub words: Runs,
}

/// Takes the records up to those of `id` from `words`, and gives the words that it shares with `reference`.
pub(super) fn read_words(words: &mut Merge<4>, id: Id, reference: Id) -> Result<String> {
    let mut bytes = Vec::new();
    while let Some([sample, other, _, piece]) = words.next_if(|record| record[0] <= id.0)? {
        if [sample, other] == [id.0, reference.0] {
            bytes.extend(piece.to_le_bytes().into_iter().filter(|byte| *byte != 0));
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Rules {
    fn containment(&self) -> Option<Containment> {
        self.threshold.filter(|_| self.containment).map(Containment)
    }

    pub(super) fn looks_inside(&self) -> bool {
        self.containment().is_some() || self.ngram.is_some()
    }

    /// Whether a reference with this text is long enough to be looked for inside the inputs.
    pub(super) fn can_look_for(&self, text: &[u8]) -> bool {
        self.containment().is_some_and(|method| !method.grams(text).is_empty())
            || self.ngram.is_some_and(|words| Words::of(text).count() >= words)
    }
}

/// What `each` makes of the text of each row of `batch`.
fn map_texts<T>(batch: &Batch, rules: &Rules, each: impl Fn(&[u8]) -> T) -> Result<Vec<T>> {
    let contents =
        ContentReader::new(&select(&rules.checked(batch)?, &rules.on, &mut SeenPaths::default())?)?;
    let mut content = Content::default();
    (0..batch.rows()).map(|row| contents.read(row, &mut content).map(|()| each(&content.text))).collect()
}

struct Search<'a> {
    work: &'a Work<'a>,
    inputs: &'a Inputs,
    first: Id,
    pairs: Sorter<3>,
    words: Sorter<4>,
}

impl Work<'_> {
    /// Looks for `references` inside `inputs`, whose first sample is `first`.
    pub(super) fn look_inside(&self, inputs: &Inputs, first: Id, references: &Inputs) -> Result<Findings> {
        let (files, memory, pool) = (&self.work_files, self.memory / 8, &self.context.pool);
        let (pairs, words) = (Sorter::new(files, 1, memory, pool)?, Sorter::new(files, 1, memory, pool)?);
        let mut search = Search { work: self, inputs, first, pairs, words };
        if let Some(method) = self.rules.containment() {
            search.run(method, references, ", and --no-containment leaves them out")?;
        }
        if let Some(words) = self.rules.ngram {
            search.run(Ngrams(words), references, "")?;
        }
        Ok(Findings { pairs: search.pairs.finish()?, words: search.words.finish()? })
    }
}

impl Search<'_> {
    /// Reads the inputs once for each part of the references. `remedy` ends the note about that.
    fn run<M: Method>(&mut self, method: M, references: &Inputs, remedy: &str) -> Result<()> {
        let (work, rules) = (self.work, self.work.rules.for_references());
        let read = move |batch: &Batch| map_texts(batch, &rules, |text| method.grams(text));
        let mut reading = references.read(Position::default(), &work.silent(), read)?;
        let (mut part, mut bytes, mut number, mut noted) = (Vec::new(), 0, 0, false);
        while let Some((_, batches)) = reading.next()? {
            for grams in batches.into_iter().flatten() {
                if bytes > work.memory / 2 {
                    if !std::mem::replace(&mut noted, true) {
                        work.context.observer.note(&format!(
                            "looking for so many references inside the inputs takes several passes; \
                             more --memory makes them fewer{remedy}"
                        ));
                    }
                    self.pass(method, method.index(std::mem::take(&mut part)))?;
                    bytes = 0;
                }
                if !grams.is_empty() {
                    bytes += grams.len() * M::GRAM_BYTES;
                    part.push((number, grams));
                }
                number += 1;
            }
        }
        if part.is_empty() { Ok(()) } else { self.pass(method, method.index(part)) }
    }

    fn pass<M: Method>(&mut self, method: M, index: M::Index) -> Result<()> {
        let (index, rules) = (Arc::new(index), self.work.rules.clone());
        let search = move |batch: &Batch| map_texts(batch, &rules, |text| method.search(&index, text));
        self.work.context.observer.begin("searching", self.inputs.size());
        let mut reading = self.inputs.read(Position::default(), &self.work.rereading(), search)?;
        let mut ids = self.first.0..;
        while let Some((_, batches)) = reading.next()? {
            for (found, id) in batches.into_iter().flatten().zip(&mut ids) {
                let Some(Found { reference, likeness, words }) = found else { continue };
                self.pairs.push([id, reference, likeness.to_word()])?;
                for (serial, bytes) in (0..).zip(words.as_bytes().chunks(8)) {
                    let mut piece = [0; 8];
                    piece[..bytes.len()].copy_from_slice(bytes);
                    self.words.push([id, reference, serial, u64::from_le_bytes(piece)])?;
                }
            }
        }
        Ok(())
    }
}
