use std::ffi::OsString;
use std::time::Instant;

use super::flags::VersionFlags;
use super::info::published;
use super::terminal::Terminal;
use crate::base::error::{Error, Result};
use crate::commands::index::{join, rebuild};
use crate::commands::info::Info;
use crate::storage::Context;
use crate::write::Mode;

/// Publish finished tasks, rebuild a lost or damaged manifest, or join datasets
#[derive(clap::Args)]
pub(super) struct Index {
    /// The dataset to publish or rebuild, or those to join
    #[arg(required = true, value_name = "DATASET")]
    datasets: Vec<OsString>,
    /// Join the datasets into this one, without recompressing
    #[arg(short, long, value_name = "DATASET")]
    output: Option<OsString>,
    /// Publish this run of shards, where several could be meant; repeat it to join runs
    #[arg(long = "run", value_name = "KEY", conflicts_with = "output")]
    runs: Vec<String>,
    #[command(flatten)]
    versions: VersionFlags,
}

impl Index {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        let (started, mode) = (Instant::now(), self.versions.mode());
        let dataset = match (&self.output, self.datasets.as_slice()) {
            (Some(output), sources) => join(sources, output, mode, self.versions.layout(), context)?,
            (None, [dataset]) if mode == Mode::Refuse => rebuild(dataset, &self.runs, context)?,
            (None, _) => {
                return Err(Error::usage("a join needs a dataset to write to").with_help("name it with -o"));
            }
        };
        let info = Info::of(&dataset)?;
        terminal.summary(&info, published(&dataset, &info, started))
    }
}
