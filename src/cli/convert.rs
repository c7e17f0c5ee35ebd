use std::ffi::OsString;
use std::time::Instant;

use serde::Serialize;

use super::flags::{InputFlags, LayoutFlags, VersionFlags};
use super::info::published;
use super::terminal::Terminal;
use crate::context::Context;
use crate::convert::Conversion;
use crate::error::Result;
use crate::info::Info;
use crate::input::Position;
use crate::task::Task;
use crate::text::{counted, size};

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
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    versions: VersionFlags,
    #[command(flatten)]
    layout: LayoutFlags,
}

#[derive(Serialize)]
struct Summary<T> {
    #[serde(flatten)]
    written: T,
    skipped: u64,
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
        let started = Instant::now();
        let (mut options, layout) = (self.input.options()?, self.layout.layout(&self.versions)?);
        if let (Some(rejects), Some(task)) = (&mut options.rejects, self.task) {
            // Tasks may share a file system.
            rejects.as_mut_os_string().push(format!(".{}", task.index));
        }
        let conversion = Conversion {
            inputs: self.inputs,
            options,
            output: self.output,
            mode: self.versions.mode(),
            layout,
        };
        let Some(task) = self.task else {
            let (dataset, end) = conversion.run(context)?;
            let info = Info::of(&dataset);
            return summarise(published(&dataset, &info, started), info, &end, terminal);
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
            terminal,
        )
    }
}

fn summarise(
    mut lines: Vec<String>,
    written: impl Serialize,
    end: &Position,
    terminal: &Terminal,
) -> Result<()> {
    if end.skipped > 0 {
        lines.push(format!("skipped   {}", counted(end.skipped, "bad record")));
    }
    terminal.summary(&Summary { written, skipped: end.skipped }, lines)
}
