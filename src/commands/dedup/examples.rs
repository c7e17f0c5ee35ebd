//! Excerpts that make an example pair readable.

use super::Work;
use super::content::{Content, ContentReader};
use super::report::Example;
use super::sources::Sources;
use crate::base::batch::Batch;
use crate::base::error::Result;
use crate::expr::select::{SeenPaths, checked, select};
use crate::input::{Inputs, Position};

/// An example that lies further into the inputs is not worth the wait, and has only its numbers.
const SEARCHED_BYTES: u64 = 64 << 20;
const EXCERPT_CHARACTERS: usize = 72;

fn excerpt(batch: &Batch, paths: &[String]) -> Result<Option<String>> {
    // Only text is shown.
    let contents =
        ContentReader::new(&select(&checked(batch)?.without_large(), paths, &mut SeenPaths::default())?)?;
    let mut content = Content::default();
    contents.read(0, &mut content)?;
    let text = String::from_utf8_lossy(content.text.trim_ascii_end());
    Ok(match text.char_indices().nth(EXCERPT_CHARACTERS) {
        Some((end, _)) => Some(format!("{}…", &text[..end])),
        None => (!text.is_empty()).then(|| text.into_owned()),
    })
}

impl Work<'_> {
    pub(super) fn add_excerpts(&self, examples: &mut [Example], sources: &Sources) -> Result<()> {
        let (mut inputs, mut references) = (Vec::new(), Vec::new());
        for Example { removal, excerpts: [removed, other] } in examples {
            inputs.push((removal.removed, removed));
            match removal.kept {
                Some(kept) => inputs.push((kept, other)),
                None => references.extend(removal.against.map(|against| (against, other))),
            }
        }
        self.fill(inputs, &sources.again, &self.rules.on)?;
        sources
            .references
            .as_ref()
            .map_or(Ok(()), |all| self.fill(references, all, self.rules.reference_paths()))
    }

    fn fill(
        &self,
        mut needed: Vec<(u64, &mut Option<String>)>,
        inputs: &Inputs,
        paths: &[String],
    ) -> Result<()> {
        let keep = |batch: &Batch| checked(batch).map(|_| batch.clone());
        let mut reading = inputs.read(Position::default(), &self.silent(), keep)?;
        let mut first = 0;
        while !needed.is_empty()
            && let Some((position, batches)) = reading.next()?
            && position.input_bytes < SEARCHED_BYTES
        {
            for batch in batches {
                let end = first + batch.rows() as u64;
                for (number, slot) in needed.extract_if(.., |(number, _)| *number < end) {
                    let row = usize::try_from(number - first).unwrap_or_default();
                    *slot = excerpt(&batch.slice(row..row + 1)?, paths)?;
                }
                first = end;
            }
        }
        Ok(())
    }
}
