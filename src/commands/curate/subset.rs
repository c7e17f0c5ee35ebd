//! Some of the samples of a version, with what they add up to.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use shardctl_format::manifest::Snapshot;
use shardctl_format::{Bitmap, Content, SampleHash, Schema};

use crate::base::error::{Error, Result};
use crate::dataset::Dataset;
use crate::read::{self, OpenPiece, Wanted};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Subset {
    /// Their numbers in that version.
    samples: Bitmap,
    /// For each part.
    contents: Vec<Content>,
}

impl Subset {
    pub(super) fn empty(source: &Dataset) -> Self {
        Self {
            samples: Bitmap::default(),
            contents: vec![Content::default(); source.outline().parts.len() + 1],
        }
    }

    /// The samples of `source` with these numbers. Only their own hashes are read.
    pub fn of(source: &Dataset, samples: Bitmap) -> Result<Self> {
        if samples.len() == source.len() {
            return Ok(Self { samples, contents: source.outline().contents().copied().collect() });
        }
        let view = source.only(&samples)?;
        let mut all = partition(&view, 0..view.len(), &Schema::default(), 1, |_, hashes| {
            Ok(vec![Some(0); hashes.len()])
        })?;
        Ok(Self { contents: all.remove(0).contents, samples })
    }

    pub fn len(&self) -> u64 {
        self.samples.len()
    }

    /// What its samples add up to in each part.
    pub(super) fn contents(&self) -> &[Content] {
        &self.contents
    }

    /// Adds samples that all come after its own.
    pub(super) fn append(&mut self, later: &Self) {
        self.samples.insert_all(&later.samples);
        self.contents.iter_mut().zip(&later.contents).for_each(|(content, more)| content.append(more));
    }

    /// The version that has only these samples of `source`.
    pub fn snapshot(&self, source: &Dataset) -> Result<Snapshot> {
        if self.samples.end() > source.len() || self.contents.len() != source.outline().parts.len() + 1 {
            return Err(Error::usage("these samples were chosen from another dataset"));
        }
        let removed = Bitmap::of_range(0..source.len()).without(&self.samples);
        if removed.is_empty() {
            source.snapshot().cloned()
        } else {
            Ok(self.narrow(source.start_descendant(removed)?))
        }
    }

    fn narrow(&self, mut snapshot: Snapshot) -> Snapshot {
        snapshot.select(
            snapshot.selection.as_ref().map_or(self.samples.clone(), |rows| rows.at_ranks(&self.samples)),
        );
        snapshot.contents_mut().zip(&self.contents).for_each(|(content, own)| *content = *own);
        snapshot
    }
}

/// Sorts `samples` of `source` into `sides` subsets, in one pass over `columns` and the sample hashes.
///
/// `judge` gets each piece with the hashes of its first part, and gives each sample's side, if it has one.
pub(super) fn partition(
    source: &Dataset,
    samples: Range<u64>,
    columns: &Schema,
    sides: usize,
    judge: impl Fn(&OpenPiece, &[SampleHash]) -> Result<Vec<Option<usize>>> + Send + Sync + 'static,
) -> Result<Vec<Subset>> {
    let (parts, observer) = (source.outline().parts.len() + 1, &source.context().observer);
    let sort = move |piece: OpenPiece| {
        let hashes = (0..parts).map(|part| piece.hashes(part)).collect::<Result<Vec<_>>>()?;
        let (judged, mut contents) =
            (judge(&piece, &hashes[0])?, vec![vec![Content::default(); parts]; sides]);
        for (row, side) in judged.iter().enumerate().filter_map(|(row, side)| Some((row, (*side)?))) {
            contents[side].iter_mut().zip(&hashes).for_each(|(content, hashes)| content.push(&hashes[row]));
        }
        Ok((piece.piece.samples(), judged, contents, piece.piece.stored_bytes()))
    };
    observer.begin("selecting", None);
    let (wanted, mut subsets) = (
        Wanted::columns(source.outline(), columns).with_hashes(0..parts),
        vec![Subset::empty(source); sides],
    );
    for sorted in read::map_pieces(source, wanted, samples, sort) {
        let (numbers, judged, contents, bytes) = sorted?;
        numbers
            .zip(judged)
            .filter_map(|(number, side)| Some((number, side?)))
            .for_each(|(number, side)| subsets[side].samples.insert(number));
        for (subset, contents) in subsets.iter_mut().zip(contents) {
            subset.contents.iter_mut().zip(contents).for_each(|(content, more)| content.append(&more));
        }
        observer.advance(bytes);
    }
    Ok(subsets)
}
