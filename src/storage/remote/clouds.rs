//! Logging in to Google Cloud Storage and Azure, from their usual environment.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use google_cloud_auth::credentials::AccessTokenCredentials;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{CredentialProvider, RetryConfig};
use url::Url;

use super::backend::{Bucket, bad_settings};
use super::failure::{Failure, Tried, failed};
use super::transport::Transport;
use super::uploads::{Signer, Uploads};

/// A machine in the cloud answers at once when it is asked for its identity.
const IDENTITY_WAIT: Duration = Duration::from_secs(2);
/// One that has just started may not, which is worth waiting for once the store has denied us.
const IDENTITY_PATIENCE: Duration = Duration::from_secs(5);
const IDENTITY_PAUSE: Duration = Duration::from_millis(500);

/// Requests are tried again further out, where the whole budget is known.
pub(super) fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

fn has_variable(prefix: &str, words: &[&str]) -> bool {
    let mut names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.any(|name| name.starts_with(prefix) && words.iter().any(|word| name.contains(word)))
}

async fn has_identity<T>(source: &dyn CredentialProvider<Credential = T>, is_needed: bool) -> bool {
    let ask = async {
        while source.get_credential().await.is_err() {
            if !is_needed {
                return false;
            }
            tokio::time::sleep(IDENTITY_PAUSE).await;
        }
        true
    };
    tokio::time::timeout(if is_needed { IDENTITY_PATIENCE } else { IDENTITY_WAIT }, ask)
        .await
        .unwrap_or(false)
}

/// A login that is traded for one of Google's, as in CI. `object_store` knows only keys and users.
#[derive(Debug)]
struct Federated(AccessTokenCredentials);

#[async_trait::async_trait]
impl CredentialProvider for Federated {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        let granted = self.0.access_token().await.map_err(|error| {
            let failure = if error.is_transient() { Failure::Network } else { Failure::Final };
            object_store::Error::Generic {
                store: "GCS",
                source: Box::new(failure(failed("cannot log in", error))),
            }
        })?;
        Ok(Arc::new(GcpCredential { bearer: granted.token }))
    }
}

fn is_federated(login_file: &std::path::Path) -> bool {
    let login: Option<serde_json::Value> =
        std::fs::read(login_file).ok().and_then(|json| serde_json::from_slice(&json).ok());
    login.is_some_and(|login| {
        matches!(login["type"].as_str(), Some("external_account" | "impersonated_service_account"))
    })
}

/// `needs_login` says that the store has denied an anonymous request.
pub(super) async fn gcs(bucket: &str, needs_login: bool) -> Tried<Bucket> {
    let transport = Transport::new(true)?;
    let mut builder = GoogleCloudStorageBuilder::from_env()
        .with_bucket_name(bucket)
        .with_retry(no_retries())
        .with_http_connector(transport.clone());
    let of_gcloud =
        env::home_dir().map(|home| home.join(".config/gcloud/application_default_credentials.json"));
    let login_file = env::var_os("GOOGLE_APPLICATION_CREDENTIALS")
        .map(Into::into)
        .or(of_gcloud.filter(|file| file.exists()));
    let has_other_login = has_variable("GOOGLE_", &["SERVICE_ACCOUNT", "BEARER_TOKEN"]);
    if !has_other_login && login_file.as_deref().is_some_and(is_federated) {
        let login = google_cloud_auth::credentials::Builder::default().build_access_token_credentials();
        builder = builder
            .with_credentials(Arc::new(Federated(login.map_err(|error| failed("cannot log in", error))?)));
    }
    let server = builder
        .get_config_value(&GoogleConfigKey::BaseUrl)
        .unwrap_or("https://storage.googleapis.com".into());
    let store = builder.clone().build().map_err(bad_settings)?;
    let has_login = login_file.is_some()
        || has_variable("GOOGLE_", &["SERVICE_ACCOUNT", "CREDENTIALS", "TOKEN", "SKIP_SIGNATURE"])
        || has_identity(store.credentials().as_ref(), needs_login).await;
    let signer = Signer::Google(store.credentials().clone());
    let store =
        if has_login { store } else { builder.with_skip_signature(true).build().map_err(bad_settings)? };
    let mut connected = Bucket::new(store, !has_login);
    connected.unpacks_gzip = true;
    let bucket_url = Url::parse(&format!("{server}/{bucket}")).ok().filter(|_| has_login);
    connected.uploads = bucket_url.map(|bucket_url| Uploads { bucket_url, signer, transport });
    Ok(connected)
}

pub(super) async fn azure(container: &str, needs_login: bool) -> Tried<Bucket> {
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
            || has_identity(store.credentials().as_ref(), needs_login).await;
    let store =
        if has_login { store } else { builder.with_skip_signature(true).build().map_err(bad_settings)? };
    Ok(Bucket::new(store, !has_login))
}
