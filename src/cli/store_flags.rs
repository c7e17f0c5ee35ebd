//! The flags that say how to reach a bucket.

use std::time::Duration;

use clap::{Arg, ArgMatches, Command};

use crate::storage::StoreOptions;

const STORAGE_CLASS: &str = "storage-class";
/// The commands that can write shards or parity into a bucket.
const WRITERS: [&str; 10] =
    ["convert", "dedup", "index", "upload", "protect", "remove", "add-columns", "update", "gc", "verify"];

#[derive(clap::Args)]
#[command(next_help_heading = "Buckets")]
pub(super) struct StoreFlags {
    /// The address of an S3-compatible store
    #[arg(long, global = true, value_name = "URL")]
    endpoint: Option<String>,
    /// The AWS profile to log in with
    #[arg(long, global = true, value_name = "NAME")]
    profile: Option<String>,
    /// How long to keep trying in an outage [default: 10m]
    #[arg(long, global = true, value_parser = humantime::parse_duration, value_name = "DURATION")]
    retry_for: Option<Duration>,
}

impl StoreFlags {
    /// `matches` are those of a command line that went through [`with_storage_class`].
    pub fn options(self, matches: &ArgMatches) -> StoreOptions {
        let class = matches.subcommand().and_then(|(_, flags)| flags.try_get_one(STORAGE_CLASS).ok()?);
        let Self { endpoint, profile, retry_for } = self;
        StoreOptions { endpoint, profile, retry_for, storage_class: class.cloned() }
    }
}

/// Gives `--storage-class` to the commands that it has an effect on, so that the others refuse it.
pub(super) fn with_storage_class(program: Command) -> Command {
    let flag = Arg::new(STORAGE_CLASS)
        .long(STORAGE_CLASS)
        .value_name("CLASS")
        .value_parser(class_name)
        .help("The storage class of new shards and parity, such as STANDARD_IA, NEARLINE or Cool")
        .help_heading("Buckets");
    program.mut_subcommands(|command| match WRITERS.contains(&command.get_name()) {
        true => command.arg(&flag),
        false => command,
    })
}

/// Each store has classes of its own, so only the store can tell whether it knows this one.
fn class_name(text: &str) -> Result<String, &'static str> {
    match !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        true => Ok(text.to_owned()),
        false => Err("the name of a class has only letters, digits, `_` and `-`"),
    }
}
