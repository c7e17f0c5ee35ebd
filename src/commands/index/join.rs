//! One dataset from several, without recompressing.

use std::ffi::{OsStr, OsString};

use serde_json::json;

use crate::base::error::Result;
use crate::dataset::Dataset;
use crate::storage::Context;
use crate::write::{Destination, Import, Journal, Mode, ShardOptions, published};

/// Publishes at `output` the samples of `sources`, in that order.
pub(crate) fn join(
    sources: &[OsString],
    output: &OsStr,
    mode: Mode,
    options: ShardOptions,
    context: &Context,
) -> Result<Dataset> {
    let sources =
        sources.iter().map(|source| Dataset::open_in(source, context)).collect::<Result<Vec<_>>>()?;
    let destination = Destination::open(output, mode, context)?;
    // The key is spelt as in every release, so that a join that an older one published is not made twice.
    let ids: Vec<String> = sources.iter().map(|source| json!(source.id()).to_string()).collect();
    let key = format!("join {} [{}]", json!(mode).as_str().unwrap_or_default(), ids.join(", "));
    let journal = Journal::new(&destination, &key);
    if let Some((current, _)) = destination.current().zip(published::command(&destination, &journal)?) {
        journal.finish_publishing(&destination)?;
        return Ok(current.clone());
    }
    destination.refuse_existing()?;
    let import = Import::plan(&sources, &destination, &options, None)?;
    context.observer.begin("joining", Some(import.new_bytes));
    journal.publish(&destination, import.run()?.0, Default::default())
}
