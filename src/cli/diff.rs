use std::ffi::OsString;

use indicatif::HumanCount;

use super::Outcome;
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
}

impl Diff {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<Outcome> {
        let found =
            diff(&Dataset::open_in(&self.old, context)?, &Dataset::open_in(&self.new, context)?, self.quick)?;
        let row = |label, samples, bytes| {
            format!("{label:9} {:>15} {:>12}", HumanCount(samples).to_string(), size(bytes).to_string())
        };
        let mut lines = vec![
            format!("{:9} {:>15} {:>12}", "", "samples", "stored"),
            row("shared", found.shared_samples, found.shared_bytes),
            row("added", found.added_samples, found.added_bytes),
            row("removed", found.removed_samples, found.removed_bytes),
        ];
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
        terminal.result(&found, lines)?;
        Ok(Outcome::Done)
    }
}
