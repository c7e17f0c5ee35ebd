use std::ffi::{OsStr, OsString};

use serde_json::json;

use super::Outcome;
use super::stream_flags::{CacheFlags, OrderFlags};
use super::terminal::Terminal;
use crate::base::error::Result;
use crate::base::text::{counted, size};
use crate::dataset::Dataset;
use crate::read::stream::{self, Loader};
use crate::storage::Context;
use crate::storage::cache::{DiskCache, Need, Usage};

/// Look after the disk cache of this machine, and the shared cache of a cluster
#[derive(clap::Args)]
pub(super) struct Cache {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cache: CacheFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show where the caches are and how much they hold
    Info,
    /// Empty the caches, the shared one too; readers that are at work fetch again what they need
    Clear,
    /// Fetch datasets into the caches, or just what one rank will read in an epoch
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
        let (cache, shared) = (DiskCache::new(&options, context)?, options.shared(Need::Required, context)?);
        let folder = options.folder()?.display().to_string();
        match self.action {
            Action::Info => {
                let (usage, limit) = (cache.usage()?, cache.limit());
                let mut json =
                    json!({ "folder": folder, "files": usage.files, "bytes": usage.bytes, "limit": limit });
                let holds =
                    format!("{} of {}, in {}", size(usage.bytes), size(limit), counted(usage.files, "file"));
                let mut lines = vec![format!("folder    {folder}"), format!("holds     {holds}")];
                if let Some(shared) = shared {
                    let (location, Usage { files, bytes }) = (shared.locate(), shared.usage()?);
                    json["shared"] = json!({ "location": location, "files": files, "bytes": bytes });
                    lines.push(format!("shared    {location}"));
                    lines.push(format!("holds     {}, in {}", size(bytes), counted(files, "file")));
                }
                terminal.result(&json, lines)?;
            }
            Action::Clear => {
                let usage = cache.clear()?;
                let mut json =
                    json!({ "folder": folder, "deleted_files": usage.files, "freed_bytes": usage.bytes });
                let mut lines = vec![format!("removed {} from {folder}", size(usage.bytes))];
                if let Some(shared) = shared {
                    let (location, Usage { files, bytes }) = (shared.locate(), shared.clear()?);
                    json["shared"] =
                        json!({ "location": location, "deleted_files": files, "freed_bytes": bytes });
                    lines.push(format!("removed {} from {location}", size(bytes)));
                }
                terminal.summary(&json, lines)?;
            }
            Action::Warm { datasets, columns, order } => {
                let wanted =
                    columns.into_iter().fold(order.options(context), |options, names| options.columns(names));
                let open = |location: &OsStr| Dataset::open_cached(location, context, &options);
                let loader = Loader::new(order.open(&datasets, open)?, wanted.clone())?;
                let mut json = json!({ "folder": folder, "fetched_bytes": 0, "complete": true });
                let uses = |has: fn(&Dataset) -> bool| loader.datasets().iter().any(has);
                let mut places = Vec::new();
                // On its own first, since the disk cache would hide blocks from it, and may be too small for all.
                if let Some(shared) = shared.filter(|_| uses(|dataset| dataset.shared_cache().is_some())) {
                    let mix = order.open(&datasets, |location| Ok(open(location)?.for_filling(&shared)))?;
                    stream::warm_shared(&Loader::new(mix, wanted)?, &shared, context.observer.as_ref())?;
                    json["shared"] = json!({ "location": shared.locate() });
                    places.push(shared.locate());
                }
                if places.is_empty() || uses(|dataset| dataset.cache().is_some()) {
                    json["complete"] = stream::warm(&loader, context.observer.as_ref())?.into();
                    places.push(folder);
                }
                let fetched = loader.stats().bytes;
                json["fetched_bytes"] = fetched.into();
                terminal.summary(
                    &json,
                    vec![format!("fetched {} into {}", size(fetched), places.join(" and "))],
                )?;
            }
        }
        Ok(Outcome::Done)
    }
}
