use std::ffi::OsString;

use serde_json::json;

use super::Outcome;
use super::stream_flags::{CacheFlags, OrderFlags};
use super::terminal::Terminal;
use crate::base::error::Result;
use crate::base::text::{counted, size};
use crate::read::stream::{self, Loader};
use crate::storage::Context;
use crate::storage::cache::DiskCache;

/// Look after the disk cache that readers of buckets share
#[derive(clap::Args)]
pub(super) struct Cache {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cache: CacheFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show where the cache is and how much it holds
    Info,
    /// Empty the cache; readers that are at work fetch again what they need
    Clear,
    /// Fetch datasets into the cache, or just what one rank will read in an epoch
    Warm {
        /// A dataset in a bucket, or several that are mixed
        #[arg(required = true, value_name = "DATASET")]
        datasets: Vec<OsString>,
        /// Only the tracks of these columns
        #[arg(long, value_delimiter = ',', value_name = "A,B")]
        columns: Option<Vec<String>>,
        #[command(flatten)]
        order: OrderFlags,
    },
}

impl Cache {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<Outcome> {
        let options = self.cache.options();
        let cache = DiskCache::new(&options, context)?;
        let folder = options.folder()?.display().to_string();
        match self.action {
            Action::Info => {
                let (usage, limit) = (cache.usage()?, cache.limit());
                let json =
                    json!({ "folder": folder, "files": usage.files, "bytes": usage.bytes, "limit": limit });
                let holds =
                    format!("{} of {}, in {}", size(usage.bytes), size(limit), counted(usage.files, "file"));
                terminal.result(&json, vec![format!("folder    {folder}"), format!("holds     {holds}")])?;
            }
            Action::Clear => {
                let usage = cache.clear()?;
                let json =
                    json!({ "folder": folder, "deleted_files": usage.files, "freed_bytes": usage.bytes });
                terminal.summary(&json, vec![format!("removed {} from {folder}", size(usage.bytes))])?;
            }
            Action::Warm { datasets, columns, order } => {
                let wanted =
                    columns.into_iter().fold(order.options(context), |options, names| options.columns(names));
                let loader = Loader::new(order.open(&datasets, None, context, &options)?, wanted)?;
                let complete = stream::warm(&loader, context.observer.as_ref())?;
                let fetched = loader.stats().bytes;
                let json = json!({ "folder": folder, "fetched_bytes": fetched, "complete": complete });
                terminal.summary(&json, vec![format!("fetched {} into {folder}", size(fetched))])?;
            }
        }
        Ok(Outcome::Done)
    }
}
