use std::ffi::OsString;

use indicatif::HumanCount;

use super::Outcome;
use super::markdown::{Markdown, MarkdownFlag, code};
use super::terminal::Terminal;
use crate::base::error::Result;
use crate::base::text::{listed, size};
use crate::commands::diff::diff;
use crate::dataset::Dataset;
use crate::storage::Context;

/// Show the samples and bytes that two datasets share, and those that are added and removed
///
/// Samples are compared by value, wherever they stand: a changed one counts as removed and added.
/// Bytes are those of whole blocks, which is what `upload` can reuse.
#[derive(clap::Args)]
pub(super) struct Diff {
    /// The earlier dataset, or version of one
    #[arg(value_name = "OLD")]
    old: OsString,
    /// The later one
    #[arg(value_name = "NEW")]
    new: OsString,
    /// Read only the indexes, and so count all the samples of a changed block as changed
    #[arg(long)]
    quick: bool,
    #[command(flatten)]
    markdown: MarkdownFlag,
}

impl Diff {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<Outcome> {
        self.markdown.around("diff", context, terminal, |page| self.compare(page, context, terminal))
    }

    fn compare(&self, page: &mut Markdown, context: &Context, terminal: &Terminal) -> Result<Outcome> {
        let (old, new) = (Dataset::open_in(&self.old, context)?, Dataset::open_in(&self.new, context)?);
        let found = diff(&old, &new, self.quick)?;
        let row = |label: &str, samples, bytes| {
            [label.into(), HumanCount(samples).to_string(), size(bytes).to_string()]
        };
        let table = [
            ["", "samples", "stored"].map(String::from),
            row("shared", found.shared_samples, found.shared_bytes),
            row("added", found.added_samples, found.added_bytes),
            row("removed", found.removed_samples, found.removed_bytes),
        ];
        let mut lines = Vec::from_iter(
            table.iter().map(|[label, samples, bytes]| format!("{label:9} {samples:>15} {bytes:>12}")),
        );
        let columns = [
            ("added", &found.added_columns),
            ("removed", &found.removed_columns),
            ("retyped", &found.retyped_columns),
        ];
        let changed = columns.into_iter().filter(|(_, names)| !names.is_empty());
        lines.extend(changed.map(|(how, names)| format!("columns {how}: {}", listed(names))));
        if found.same {
            lines.push("they have the same id: the same samples in the same order".to_owned());
        } else if lines.len() == 4 && found.added_samples + found.removed_samples == 0 {
            lines.push("they have the same samples in another order".to_owned());
        }
        let named = |dataset: &Dataset| {
            format!("{} version {}", code(&dataset.store().locate("")), dataset.version())
        };
        page.heading(None, &format!("{} → {}", named(&old), named(&new)));
        page.table(&table);
        page.block(lines[table.len()..].iter().cloned());
        terminal.result(&found, lines)?;
        Ok(Outcome::Done)
    }
}
