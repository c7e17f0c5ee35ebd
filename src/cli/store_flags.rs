//! The flags that say how to reach a bucket.

use std::time::Duration;

use crate::storage::StoreOptions;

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
    pub fn options(self) -> StoreOptions {
        StoreOptions { endpoint: self.endpoint, profile: self.profile, retry_for: self.retry_for }
    }
}
