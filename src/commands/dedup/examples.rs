//! Excerpts that make an example readable.

use std::ops::Range;

use arrow_array::cast::AsArray;

use super::content::{Content, ContentReader};
use super::normalise::normalise;
use super::report::{CutExample, Example, Summary};
use super::sources::Sources;
use super::{Rules, Work};
use crate::base::batch::Batch;
use crate::base::error::Result;
use crate::base::text::shortened;
use crate::expr::select::{SeenPaths, checked, select};
use crate::input::{Inputs, Position};

/// An example that lies further into the inputs is not worth the wait, and has only its numbers.
const SEARCHED_BYTES: u64 = 64 << 20;
const EXCERPT_CHARACTERS: usize = 72;

/// A sample's number, the bytes of its text that are meant if not all are, and where the excerpt goes.
type Needed<'a> = (u64, Option<Range<u64>>, &'a mut Option<String>);

fn excerpt(batch: &Batch, paths: &[String], bytes: Option<Range<u64>>) -> Result<Option<String>> {
    // Only text is shown.
    let selected = select(&checked(batch)?.without_large(), paths, &mut SeenPaths::default())?;
    let (contents, mut content) = (ContentReader::new(&selected)?, Content::default());
    match bytes.zip(selected.first().and_then(|values| values.array.as_string_opt::<i32>())) {
        Some((bytes, texts)) => {
            let [start, end] = [bytes.start, bytes.end].map(|at| usize::try_from(at).unwrap_or_default());
            normalise(texts.value(0).get(start..end).unwrap_or_default(), &mut content.text);
        }
        None => contents.read(0, &mut content)?,
    }
    let text = String::from_utf8_lossy(content.text.trim_ascii_end());
    Ok((!text.is_empty()).then(|| shortened(&text, EXCERPT_CHARACTERS)))
}

impl Work<'_> {
    pub(super) fn add_excerpts(&self, summary: &mut Summary, sources: &Sources) -> Result<()> {
        let (mut inputs, mut references) = (Vec::new(), Vec::new());
        for CutExample { cut, excerpt } in summary.passages.iter_mut().flat_map(|cuts| &mut cuts.examples) {
            inputs.push((cut.cut, Some(cut.start..cut.end), excerpt));
        }
        for Example { removal, excerpts: [removed, other] } in &mut summary.examples {
            inputs.push((removal.removed, None, removed));
            match removal.kept {
                Some(kept) => inputs.push((kept, None, other)),
                None => references.extend(removal.against.map(|against| (against, None, other))),
            }
        }
        self.fill(inputs, &sources.again, self.rules)?;
        sources
            .references
            .as_ref()
            .map_or(Ok(()), |all| self.fill(references, all, &self.rules.for_references()))
    }

    fn fill(&self, mut needed: Vec<Needed>, inputs: &Inputs, rules: &Rules) -> Result<()> {
        let own = rules.clone();
        let keep = move |batch: &Batch| own.checked(batch).map(|_| batch.clone());
        let mut reading = inputs.read(Position::default(), &self.silent(), keep)?;
        let mut first = 0;
        while !needed.is_empty()
            && let Some((position, batches)) = reading.next()?
            && position.input_bytes < SEARCHED_BYTES
        {
            for batch in batches {
                let end = first + batch.rows() as u64;
                for (number, bytes, slot) in needed.extract_if(.., |(number, ..)| *number < end) {
                    let row = usize::try_from(number - first).unwrap_or_default();
                    *slot = excerpt(&batch.slice(row..row + 1)?, &rules.on, bytes)?;
                }
                first = end;
            }
        }
        Ok(())
    }
}
