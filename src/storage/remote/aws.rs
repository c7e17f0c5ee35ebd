//! Logging in to S3 as the AWS CLI does.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_types::service_config::ServiceConfigKey;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use url::Url;

use super::backend::Bucket;
use super::clouds::no_retries;
use super::failure::{Failure, Tried, failed};
use super::transport::Transport;
use crate::base::error::{Error, Result};
use crate::storage::StoreOptions;

/// Temporary keys are renewed this long before they expire.
const RENEW_AHEAD: Duration = Duration::from_secs(300);
/// Their source may go on giving the same ones for a while.
const RENEW_EVERY: Duration = Duration::from_secs(10);

/// `region` is where the store has said that the bucket is.
pub(super) async fn connect(bucket: &str, options: &StoreOptions, region: Option<String>) -> Tried<Bucket> {
    let config = load(options.profile.as_deref()).await;
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(no_retries());
    if let Some(region) = region.or_else(|| config.region().map(Region::to_string)) {
        builder = builder.with_region(region);
    }
    let endpoint = options.endpoint.clone().or_else(|| configured_endpoint(&config));
    let endpoint = endpoint.or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Endpoint));
    let endpoint = endpoint.as_deref().map(parse_endpoint).transpose()?;
    builder = builder
        .with_http_connector(Transport::new(endpoint.as_ref().is_none_or(|url| url.scheme() == "https"))?);
    if let Some(endpoint) = endpoint {
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
    }
    let unsigned =
        builder.get_config_value(&AmazonS3ConfigKey::SkipSignature).is_some_and(|skip| skip == "true");
    let keys = if unsigned { None } else { find_keys(&config, options.profile.as_deref()).await? };
    match keys {
        Some(keys) => Bucket::new(builder.with_credentials(Arc::new(keys)).build(), false),
        None => Bucket::new(builder.with_skip_signature(true).build(), true),
    }
}

async fn load(profile: Option<&str>) -> SdkConfig {
    let (mut loader, mut of_profile) =
        (aws_config::defaults(BehaviorVersion::latest()), ProfileFileRegionProvider::builder());
    if let Some(profile) = profile {
        (loader, of_profile) = (loader.profile_name(profile), of_profile.profile_name(profile));
    }
    // The default chain would wait for the instance's metadata, though the bucket tells its region.
    let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(of_profile.build())
        .or_else(Region::from_static("us-east-1"));
    loader.region(region).load().await
}

fn configured_endpoint(config: &SdkConfig) -> Option<String> {
    let key =
        ServiceConfigKey::builder().service_id("S3").env("AWS_ENDPOINT_URL").profile("endpoint_url").build();
    let for_s3 = key.ok().and_then(|key| config.service_config()?.load_config(key));
    for_s3.or_else(|| config.endpoint_url().map(str::to_owned))
}

fn parse_endpoint(text: &str) -> Result<Url> {
    let plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && plain(url)).ok_or_else(
        || {
            Error::usage("the endpoint is not the URL of a server")
                .with_help("write it as https://HOST or http://HOST:PORT")
        },
    )
}

/// `None` if nothing says how to log in.
async fn find_keys(config: &SdkConfig, profile: Option<&str>) -> Tried<Option<Keys>> {
    let source = match profile {
        // A profile that is asked for by name goes before keys in the environment.
        Some(profile) => {
            let settings = ProviderConfig::without_region().with_region(config.region().cloned());
            let builder =
                ProfileFileCredentialsProvider::builder().configure(&settings).profile_name(profile);
            Some(SharedCredentialsProvider::new(builder.build()))
        }
        None => config.credentials_provider(),
    };
    let Some(source) = source else { return Ok(None) };
    let named = profile.is_some() || std::env::var_os("AWS_PROFILE").is_some_and(|name| !name.is_empty());
    match source.provide_credentials().await {
        Ok(keys) => Ok(Some(Keys { source, current: (keys, Instant::now()).into() })),
        Err(CredentialsError::CredentialsNotLoaded(_)) if !named => Ok(None),
        Err(error) => {
            let help = "check the profile; one that uses SSO needs `aws sso login`";
            Err(failed("cannot log in", error).with_help(help).into())
        }
    }
}

#[derive(Debug)]
struct Keys {
    source: SharedCredentialsProvider,
    /// The keys, and when the source was last asked for them.
    current: tokio::sync::Mutex<(Credentials, Instant)>,
}

#[async_trait::async_trait]
impl object_store::CredentialProvider for Keys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let (keys, asked) = &mut *self.current.lock().await;
        let ends_within = |time| keys.expiry().is_some_and(|end| end <= SystemTime::now() + time);
        let expired = ends_within(Duration::ZERO);
        if expired || (ends_within(RENEW_AHEAD) && asked.elapsed() >= RENEW_EVERY) {
            *asked = Instant::now();
            match self.source.provide_credentials().await {
                Ok(renewed) => *keys = renewed,
                Err(error) if expired => {
                    let source = Box::new(Failure::Network(failed("cannot renew the login", error)));
                    return Err(object_store::Error::Generic { store: "S3", source });
                }
                Err(_) => {}
            }
        }
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        }))
    }
}
