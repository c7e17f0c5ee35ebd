//! The third stage: one pass over the pairs in sample order, which decides who stays.
//!
//! A sample is removed only if it is like one that is kept. So a chain of small differences never
//! removes a sample that is unlike all survivors.

use std::cmp::Reverse;

use super::Work;
use super::matching::Matched;
use super::pair::{Id, Likeness, Relation, Similarity};
use super::passages::Passages;
use super::report::{Cut, Removal, Report, Summary, Tally};
use super::search::read_words;
use super::sign::Share;
use super::sketch::similarity;
use super::sketches::Sketches;
use super::write::Deletion;
use crate::base::error::Result;
use crate::storage::scratch::sort::{Merge, Runs};
use crate::storage::scratch::table::Table;
use crate::storage::scratch::work_files::WorkFileWriter;

/// An earlier sample, and how a later one is like it.
type Partner = (Id, Likeness);

/// Why a sample goes: its survivor, unless it was emptied, and how it is like that.
type Verdict = (Option<Id>, Likeness);

/// Where each task's samples start among all references, and among all inputs.
struct Numbering(Vec<[u64; 2]>);

impl Numbering {
    fn new(shares: &[Share]) -> Self {
        let mut starts = vec![[0, 0]];
        for share in shares {
            let [references, inputs] = starts[starts.len() - 1];
            let more = share.references.as_ref().map_or(0, |signed| signed.samples);
            starts.push([references + more, inputs + share.inputs.samples]);
        }
        Self(starts)
    }

    fn of(&self, id: Id) -> u64 {
        self.0.get(id.task()).map_or(0, |starts| starts[usize::from(!id.is_reference())]) + id.number()
    }

    /// Prefers a reference to an input, then the most similar, then the earliest.
    fn best(&self, partners: impl IntoIterator<Item = Partner>) -> Option<Partner> {
        partners
            .into_iter()
            .max_by_key(|(id, likeness)| (id.is_reference(), *likeness, Reverse(self.of(*id))))
    }
}

/// The 64-bit words that `Decisions::details` holds for each removed sample.
mod word {
    pub const SURVIVOR: u64 = 0;
    pub const LIKENESS: u64 = 1;
    /// The first and the latest sample that was like it and stayed. Zero for none.
    pub const LATER_KEPT: [u64; 2] = [2, 3];
    pub const COUNT: u64 = 4;
}

/// What became of the samples so far. Exact matching needs none of it, as the first copy stays.
struct Decisions<'a> {
    numbering: &'a Numbering,
    sketches: Sketches,
    threshold: Similarity,
    /// A bit for each input.
    removed: Table,
    details: Table,
}

impl Decisions<'_> {
    fn is_removed(&mut self, id: Id) -> Result<bool> {
        Ok(!id.is_reference() && self.removed.bit(self.numbering.of(id))?)
    }

    fn detail(&mut self, id: Id, word: u64) -> Result<u64> {
        self.details.get(self.numbering.of(id) * word::COUNT + word)
    }

    fn set_detail(&mut self, id: Id, word: u64, value: u64) -> Result<()> {
        self.details.set(self.numbering.of(id) * word::COUNT + word, value)
    }

    /// The survivor that `id` duplicates, or None if `id` is kept.
    fn decide(&mut self, id: Id, partners: &[Partner]) -> Result<Option<Partner>> {
        let (mut kept, mut gone) = (Vec::new(), Vec::new());
        for &(partner, likeness) in partners {
            if !self.is_removed(partner)? {
                kept.push((partner, likeness));
            } else if likeness.relation == Relation::Identical {
                let likeness = Likeness::from_word(self.detail(partner, word::LIKENESS)?);
                kept.push((Id(self.detail(partner, word::SURVIVOR)?), likeness));
            } else {
                gone.push(partner);
            }
        }
        if kept.is_empty() {
            kept = self.compare_with_related(id, &gone)?;
        }
        let best = self.numbering.best(kept);
        if let Some((survivor, likeness)) = best {
            self.removed.set_bit(self.numbering.of(id))?;
            self.set_detail(id, word::SURVIVOR, survivor.0)?;
            self.set_detail(id, word::LIKENESS, likeness.to_word())?;
        } else {
            for partner in gone {
                let later = word::LATER_KEPT[usize::from(self.detail(partner, word::LATER_KEPT[0])? != 0)];
                self.set_detail(partner, later, id.0)?;
            }
        }
        Ok(best)
    }

    /// Among many similar samples, all that `id` was compared with may have been removed. It is then
    /// compared with the survivors that those were like, or else most of the duplicates would stay.
    fn compare_with_related(&mut self, id: Id, gone: &[Id]) -> Result<Vec<Partner>> {
        let mut related = Vec::new();
        for partner in gone {
            if !Likeness::from_word(self.detail(*partner, word::LIKENESS)?).relation.is_inside() {
                related.push(Id(self.detail(*partner, word::SURVIVOR)?));
            }
            for later in word::LATER_KEPT {
                related.extend(Some(Id(self.detail(*partner, later)?)).filter(|later| later.0 != 0));
            }
        }
        related.sort_unstable();
        related.dedup();
        if related.is_empty() {
            return Ok(Vec::new());
        }
        related.push(id);
        let mut sketches = self.sketches.load(&related)?;
        let own = sketches.pop().unwrap_or_default();
        let likeness = |sketch: &Vec<u32>| Likeness {
            similarity: similarity(&own, sketch),
            relation: Relation::Similar,
        };
        let compared = related.into_iter().zip(sketches.iter().map(likeness));
        Ok(compared.filter(|(_, likeness)| likeness.similarity >= self.threshold).collect())
    }
}

/// Decides on the passages of each sample.
struct Cutter<'a> {
    passages: &'a Passages,
    numbering: &'a Numbering,
    repeats: Merge<4>,
    /// A bit for each input that goes as a duplicate or a leak.
    removed: Table,
    /// A bit for each input that goes because all its text is cut.
    emptied: Table,
}

impl Cutter<'_> {
    fn is_emptied(&mut self, id: Id) -> Result<bool> {
        Ok(!id.is_reference() && self.emptied.bit(self.numbering.of(id))?)
    }

    /// Makes the cuts of `id`, unless it goes as a duplicate of `partner`. Gives why it goes, if it does.
    fn decide(
        &mut self,
        id: Id,
        partner: Option<Partner>,
        tally: &mut Tally,
        out: &mut WorkFileWriter,
    ) -> Result<Option<Verdict>> {
        let number = self.numbering.of(id);
        // An emptied sample is not kept, so it removes no other.
        if let Some((survivor, likeness)) = partner
            && !self.is_emptied(survivor)?
        {
            while self.repeats.next_of(id.0)?.is_some() {}
            self.removed.set_bit(number)?;
            return Ok(Some((Some(survivor), likeness)));
        }
        let mut is_removed = |earlier| self.removed.bit(self.numbering.of(earlier));
        while let Some(span) = self.passages.next_span(&mut self.repeats, id, &mut is_removed)? {
            let (first, first_start) = (self.numbering.of(span.first.0), span.first.1);
            let cut = Cut { cut: number, start: span.bytes.start, end: span.bytes.end, first, first_start };
            tally.cut(cut, span.is_whole_text)?;
            if span.is_whole_text {
                self.emptied.set_bit(number)?;
                return Ok(Some((None, Likeness::EMPTIED)));
            }
            out.push([id.number(), Deletion::of_bytes(span.bytes).0])?;
        }
        Ok(None)
    }
}

/// Takes the pairs of `id` from `pairs`.
fn read_partners(pairs: &mut Merge<3>, id: Id, partners: &mut Vec<Partner>) -> Result<()> {
    partners.clear();
    while let Some([_, earlier, likeness]) = pairs.next_of(id.0)? {
        let partner = (Id(earlier), Likeness::from_word(likeness));
        // Whether further references were found inside it depends on the memory, so they do not count.
        let relation = partner.1.relation;
        let further = relation.is_inside() && partners.iter().any(|(_, known)| known.relation == relation);
        if !further && partners.last() != Some(&partner) {
            partners.push(partner);
        }
    }
    Ok(())
}

impl Work<'_> {
    /// Gives what to remove: one part for each of `shares`, with records of a sample's number in it and a [`Deletion`].
    pub(super) fn resolve(
        &self,
        shares: &[Share],
        matched: &[Matched],
        report: Option<&mut Report>,
    ) -> Result<(Runs, Summary)> {
        self.context.observer.begin("resolving", None);
        let numbering = Numbering::new(shares);
        let samples = numbering.0[shares.len()][1];
        let decisions = self.rules.threshold.map(|threshold| -> Result<_> {
            Ok(Decisions {
                numbering: &numbering,
                sketches: Sketches::new(&self.work_files, shares),
                threshold,
                removed: Table::new(samples / 64, self.memory / 4, &self.scratch),
                details: Table::new(samples * word::COUNT, self.memory / 8, &self.scratch),
            })
        });
        let mut decisions = decisions.transpose()?;
        let cutter = self.rules.passages.as_ref().map(|passages| -> Result<_> {
            let repeats = matched.iter().flat_map(|matched| &matched.repeats);
            let repeats = Merge::new(&self.work_files, repeats, self.memory / 8)?;
            let [removed, emptied] =
                [(); 2].map(|()| Table::new(samples / 64, self.memory / 16, &self.scratch));
            Ok(Cutter { passages, numbering: &numbering, repeats, removed, emptied })
        });
        let mut cutter = cutter.transpose()?;
        let findings = || shares.iter().flat_map(|share| &share.findings);
        let files = matched.iter().map(|matched| &matched.pairs).chain(findings().map(|found| &found.pairs));
        let mut pairs = Merge::new(&self.work_files, files, self.memory / 4)?;
        let mut words = Merge::new(&self.work_files, findings().map(|found| &found.words), self.memory / 16)?;
        let mut tally = Tally::new(self, report)?;
        let (mut removals, mut parts, mut partners) = (self.work_files.create()?, Vec::new(), Vec::new());
        for (task, share) in shares.iter().enumerate() {
            let mut sizes = Merge::new(&self.work_files, [&share.inputs.sizes], self.memory / 8)?;
            let mut id = Id::first_input(task);
            while let Some([size]) = sizes.next()? {
                tally.count(size);
                read_partners(&mut pairs, id, &mut partners)?;
                let partner = match &mut decisions {
                    Some(decisions) if !partners.is_empty() => decisions.decide(id, &partners)?,
                    _ => numbering.best(partners.iter().copied()),
                };
                let verdict = match &mut cutter {
                    Some(cutter) => cutter.decide(id, partner, &mut tally, &mut removals)?,
                    None => partner.map(|(survivor, likeness)| (Some(survivor), likeness)),
                };
                if let Some((survivor, likeness)) = verdict {
                    removals.push([id.number(), Deletion::SAMPLE.0])?;
                    let [kept, against] = [false, true].map(|is_reference| {
                        survivor.filter(|id| id.is_reference() == is_reference).map(|id| numbering.of(id))
                    });
                    let overlapped = survivor.filter(|_| likeness.relation == Relation::Overlaps);
                    let words = overlapped.map(|reference| read_words(&mut words, id, reference));
                    let words = words.transpose()?.unwrap_or_default();
                    tally.remove(
                        Removal { removed: numbering.of(id), kept, against, likeness, words },
                        size,
                    )?;
                }
                id.0 += 1;
            }
            parts.push(Vec::from_iter(removals.end_section()?));
        }
        if pairs.peek().is_some() {
            return Err(self.work_files.damaged(""));
        }
        drop((decisions, cutter, pairs, words));
        let skipped = shares.iter().map(|share| share.inputs.skipped).sum();
        Ok((Runs { file: removals.finish()?, parts }, Summary { skipped, ..tally.finish(self)? }))
    }
}
