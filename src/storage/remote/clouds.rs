//! Logging in to Google Cloud Storage and Azure, from their usual environment.

use std::env;
use std::time::Duration;

use object_store::RetryConfig;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;

use super::backend::{Bucket, bad_settings};
use super::failure::Tried;
use super::transport::Transport;

/// A machine in the cloud answers at once when it is asked for its identity.
const IDENTITY_WAIT: Duration = Duration::from_secs(2);

/// Requests are tried again further out, where the whole budget is known.
pub(super) fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

fn has_variable(prefix: &str, words: &[&str]) -> bool {
    let mut names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.any(|name| name.starts_with(prefix) && words.iter().any(|word| name.contains(word)))
}

async fn is_granted<T>(identity: impl Future<Output = object_store::Result<T>>) -> bool {
    matches!(tokio::time::timeout(IDENTITY_WAIT, identity).await, Ok(Ok(_)))
}

pub(super) async fn gcs(bucket: &str) -> Tried<Bucket> {
    let builder = GoogleCloudStorageBuilder::from_env()
        .with_bucket_name(bucket)
        .with_retry(no_retries())
        .with_http_connector(Transport::new(true)?);
    let store = builder.clone().build().map_err(bad_settings)?;
    let gcloud_login =
        env::home_dir().map(|home| home.join(".config/gcloud/application_default_credentials.json"));
    let has_login = has_variable("GOOGLE_", &["SERVICE_ACCOUNT", "CREDENTIALS", "TOKEN", "SKIP_SIGNATURE"])
        || gcloud_login.is_some_and(|file| file.exists())
        || is_granted(store.credentials().get_credential()).await;
    Bucket::new(if has_login { Ok(store) } else { builder.with_skip_signature(true).build() }, !has_login)
}

pub(super) async fn azure(container: &str) -> Tried<Bucket> {
    let mut builder = MicrosoftAzureBuilder::from_env()
        .with_container_name(container)
        .with_retry(no_retries())
        .with_http_connector(Transport::new(true)?);
    // The names that the Azure CLI reads.
    if let Ok(account) = env::var("AZURE_STORAGE_ACCOUNT") {
        builder = builder.with_account(account);
    }
    if let Ok(key) = env::var("AZURE_STORAGE_KEY") {
        builder = builder.with_access_key(key);
    }
    let store = builder.clone().build().map_err(bad_settings)?;
    let has_login =
        has_variable("AZURE_", &["KEY", "TOKEN", "SECRET", "AZURE_CLI", "EMULATOR", "SKIP_SIGNATURE"])
            || is_granted(store.credentials().get_credential()).await;
    Bucket::new(if has_login { Ok(store) } else { builder.with_skip_signature(true).build() }, !has_login)
}
