use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;

use serde::Serialize;

use super::flags::{InputFlags, LayoutFlags, VersionFlags};
use super::info::published;
use super::terminal::Terminal;
use super::values;
use crate::base::error::Result;
use crate::base::task::Task;
use crate::base::text::{counted, size};
use crate::commands::convert::prepare::{Preparation, PrepareOptions, SpecialTokens, Tally, TokenizeOptions};
use crate::commands::convert::{Bookmark, Conversion};
use crate::commands::info::Info;
use crate::storage::Context;

/// Turn files into a dataset
///
/// If it is cut off, the same command continues from the shards that it had finished.
#[derive(clap::Args)]
pub(super) struct Convert {
    /// Files, folders, globs, brace ranges, URLs or datasets, or - for standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<OsString>,
    /// The dataset to write
    #[arg(short, long, value_name = "DATASET")]
    output: OsString,
    /// Do only part I of N, counted from 0; when all have run, `index` publishes the whole
    #[arg(long, value_name = "I/N")]
    task: Option<Task>,
    /// About the most memory to use; fewer threads work if all would need more
    #[arg(long, value_parser = values::size, value_name = "SIZE", default_value = "1GiB")]
    memory: u64,
    /// Hash columns that were added to a dataset together with its others, as if all had been converted at once
    #[arg(long, conflicts_with = "append", help_heading = "Layout")]
    fold: bool,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    prepare: PrepareFlags,
    #[command(flatten)]
    versions: VersionFlags,
    #[command(flatten)]
    layout: LayoutFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Preparation", group = clap::ArgGroup::new("ends").multiple(true))]
struct PrepareFlags {
    /// Keep only the samples for which this SQL condition holds
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Turn this column of text, or of messages, into the column `tokens`
    #[arg(long, value_name = "COLUMN", requires = "tokenizer")]
    tokenize: Option<String>,
    /// The tokenizer.json of a Hugging Face model
    #[arg(long, value_name = "FILE", requires = "tokenize")]
    tokenizer: Option<PathBuf>,
    /// Tokenize conversations with the template in this tokenizer_config.json or Jinja file, and add the column `mask`
    #[arg(long, value_name = "FILE", requires = "tokenize", group = "ends")]
    chat_template: Option<PathBuf>,
    /// Put this token after each text; no other special token is added
    #[arg(long, value_name = "TOKEN", requires = "tokenize", group = "ends")]
    eos: Option<String>,
    /// What the text of a special token becomes inside a sample [default: parse, with a warning]
    #[arg(long, value_name = "HOW", requires = "tokenize")]
    special_tokens: Option<SpecialTokens>,
    /// Join the texts into samples of exactly N tokens
    #[arg(long, value_name = "N", requires = "ends", value_parser = clap::value_parser!(i32).range(1..=1 << 24))]
    pack: Option<i32>,
}

impl PrepareFlags {
    fn options(self) -> PrepareOptions {
        let Self { filter, tokenize, tokenizer, chat_template, eos, special_tokens, pack } = self;
        let tokenize = tokenize.zip(tokenizer).map(|(path, tokenizer)| TokenizeOptions {
            path,
            tokenizer,
            chat_template,
            eos,
            special_tokens,
        });
        PrepareOptions { filter, tokenize, pack }
    }
}

#[derive(Serialize)]
struct Summary<T> {
    #[serde(flatten)]
    written: T,
    skipped: u64,
    #[serde(flatten)]
    tally: Tally,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hub_commits: Vec<String>,
}

#[derive(Serialize)]
struct WrittenByTask {
    task: String,
    samples: u64,
    shards: u64,
    stored_bytes: u64,
}

impl Convert {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        let (started, context) = (Instant::now(), &context.within(self.memory, Conversion::BYTES_A_THREAD)?);
        let (mut options, layout) = (self.input.options(context)?, self.layout.layout(&self.versions)?);
        if let (Some(rejects), Some(task)) = (&mut options.rejects, self.task) {
            // Tasks may share a file system.
            rejects.as_mut_os_string().push(format!(".{}", task.index));
        }
        let preparation = Preparation::new(self.prepare.options(), options.columns.take())?;
        let conversion = Conversion {
            inputs: self.inputs,
            options,
            preparation,
            output: self.output,
            mode: self.versions.mode(),
            layout,
            fold: self.fold,
        };
        let Some(task) = self.task else {
            let (dataset, end) = conversion.run(context)?;
            let info = Info::of(&dataset)?;
            return summarise(published(&dataset, &info, started), info, &end, context, terminal);
        };
        let (snapshot, end) = conversion.run_task(task, context)?;
        let (samples, shards) = (snapshot.content.samples(), snapshot.shards.len() as u64);
        let stored_bytes = snapshot.shards.iter().map(|shard| shard.size).sum();
        let written =
            format!("{}, {} in {}", counted(samples, "sample"), size(stored_bytes), counted(shards, "shard"));
        let lines = vec![format!(
            "task {task} wrote {written}; `shardctl index` publishes them when all tasks have run"
        )];
        summarise(
            lines,
            WrittenByTask { task: task.to_string(), samples, shards, stored_bytes },
            &end,
            context,
            terminal,
        )
    }
}

fn summarise(
    mut lines: Vec<String>,
    written: impl Serialize,
    end: &Bookmark,
    context: &Context,
    terminal: &Terminal,
) -> Result<()> {
    let (skipped, tally) = (end.position.skipped, end.state.tally);
    let counts = [
        (skipped, format!("skipped   {}", counted(skipped, "bad record"))),
        (tally.filtered, format!("filtered  {} dropped by --where", counted(tally.filtered, "sample"))),
        (
            tally.documents,
            format!("tokenized {} into {}", counted(tally.documents, "text"), counted(tally.tokens, "token")),
        ),
        (
            tally.special_tokens,
            format!(
                "found     the text of {} in the samples",
                counted(tally.special_tokens, "special token")
            ),
        ),
        (tally.without_text, format!("no text   in {}", counted(tally.without_text, "sample"))),
        (
            tally.leftover_tokens,
            format!(
                "left over {} after the last whole sequence, not stored",
                counted(tally.leftover_tokens, "token")
            ),
        ),
    ];
    lines.extend(counts.into_iter().filter(|(count, _)| *count > 0).map(|(_, line)| line));
    terminal.summary(&Summary { written, skipped, tally, hub_commits: context.commits.urls() }, lines)
}
