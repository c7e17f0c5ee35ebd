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
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, Checksum};
use url::Url;

use super::backend::{Bucket, bad_settings};
use super::clouds::no_retries;
use super::failure::{Failure, Tried, failed};
use super::transport::Transport;
use super::uploads::{Signer, Uploads};
use crate::base::error::{Error, Result};
use crate::storage::StoreOptions;

/// Temporary keys are renewed this long before they expire.
const RENEW_AHEAD: Duration = Duration::from_secs(300);
/// Their source may go on giving the same ones for a while.
const RENEW_EVERY: Duration = Duration::from_secs(10);

/// What the store's refusals have taught us.
#[derive(Default)]
pub(super) struct Learned {
    pub region: Option<String>,
    pub needs_checksums: bool,
}

/// `own_profile` is one that the URL names. Its settings go before those that all URLs share.
pub(super) async fn connect(
    bucket: &str,
    own_profile: Option<&str>,
    options: &StoreOptions,
    learned: &Learned,
) -> Tried<Bucket> {
    let profile = own_profile.or(options.profile.as_deref());
    let (config, settings) = (load(profile).await, profile_settings(profile).await);
    let own = |name: &str| own_profile.and(settings(name));
    let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(no_retries());
    let is_set = |key| {
        builder
            .get_config_value(&key)
            .is_some_and(|value| matches!(&*value.to_lowercase(), "true" | "1" | "yes" | "on" | "y"))
    };

    let region = learned
        .region
        .clone()
        .or(own("region"))
        .or(config.region().map(Region::to_string))
        .unwrap_or_default();
    let endpoint = own("endpoint_url").or(options.endpoint.clone()).or_else(|| configured_endpoint(&config));
    let endpoint = endpoint.or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Endpoint));
    let endpoint = endpoint.as_deref().map(parse_endpoint).transpose()?;
    let style = own("addressing_style")
        .or(std::env::var("AWS_S3_ADDRESSING_STYLE").ok())
        .or(settings("addressing_style"));
    let style = match style.as_deref() {
        Some("virtual") => Style::Virtual,
        None if is_set(AmazonS3ConfigKey::VirtualHostedStyleRequest) => Style::VirtualUnlessNamed,
        _ => Style::Path,
    };
    let unsigned = own_profile.is_none() && is_set(AmazonS3ConfigKey::SkipSignature);
    let is_directory = endpoint.is_none() && bucket.ends_with("--x-s3");
    let bucket_url = bucket_url(bucket, endpoint, &region, style)?;
    let is_aws =
        bucket_url.domain().is_some_and(|host| host.trim_end_matches(".cn").ends_with(".amazonaws.com"));

    let transport = Transport::new(bucket_url.scheme() == "https")?;
    let mut builder = builder.with_region(&region).with_http_connector(transport.clone());
    builder = match is_directory {
        true => builder.with_s3_express(true),
        // In this style the library takes the URL as it is.
        false => builder
            .with_virtual_hosted_style_request(true)
            .with_config(AmazonS3ConfigKey::S3Endpoint, bucket_url.as_str().trim_end_matches('/')),
    };
    // Object Lock demands one, and the signature needs this hash anyway. Not every other store accepts it.
    if (is_aws || learned.needs_checksums) && builder.get_config_value(&AmazonS3ConfigKey::Checksum).is_none()
    {
        builder = builder.with_checksum_algorithm(Checksum::SHA256);
    }
    let keys = if unsigned { None } else { find_keys(&config, profile).await? };
    let Some(keys) = keys.map(Arc::new) else {
        return Ok(Bucket::new(builder.with_skip_signature(true).build().map_err(bad_settings)?, true));
    };
    let objects =
        builder.with_skip_signature(false).with_credentials(keys.clone()).build().map_err(bad_settings)?;
    let mut connected = Bucket::new(objects, false);
    connected.uploads =
        (!is_directory).then(|| Uploads { bucket_url, signer: Signer::Aws { keys, region }, transport });
    Ok(connected)
}

/// Where the name of the bucket goes.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    Path,
    /// Into the name of the host.
    Virtual,
    /// The same, for `object_store`'s own variable, whose users put the bucket into the endpoint.
    VirtualUnlessNamed,
}

/// The URL that a key is appended to.
fn bucket_url(bucket: &str, endpoint: Option<Url>, region: &str, style: Style) -> Result<Url> {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let mut url = endpoint.map_or_else(|| parse_endpoint(&format!("https://s3.{region}.{domain}")), Ok)?;
    let names_bucket =
        url.path() != "/" || url.domain().is_some_and(|host| host.starts_with(&format!("{bucket}.")));
    // A certificate's wildcard does not reach across a dot.
    let fits_host = style != Style::Path && !(bucket.contains('.') && url.scheme() == "https");
    match url.domain().filter(|_| fits_host).map(|host| format!("{bucket}.{host}")) {
        _ if style == Style::VirtualUnlessNamed && names_bucket => {}
        Some(host) => url
            .set_host(Some(&host))
            .map_err(|error| failed("the bucket cannot be part of a host's name", error))?,
        None => url.set_path(&format!("{}/{bucket}", url.path().trim_end_matches('/'))),
    }
    Ok(url)
}

/// Looks up a setting in the profile itself, first among those that are indented under `s3 =`.
async fn profile_settings(name: Option<&str>) -> impl Fn(&str) -> Option<String> + use<> {
    let chosen = name.map(|name| name.to_owned().into());
    let profiles =
        aws_config::profile::load(&Default::default(), &Default::default(), &Default::default(), chosen)
            .await
            .ok();
    move |setting| {
        let profile = profiles.as_ref()?;
        let mut nested =
            profile.get("s3").unwrap_or_default().lines().filter_map(|line| line.split_once('='));
        let value = nested.find(|(name, _)| name.trim() == setting).map(|(_, value)| value.trim());
        value.or(profile.get(setting)).map(str::to_owned)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bucket_is_in_its_url_once() {
        for (bucket, endpoint, style, expected) in [
            ("b", "https://host/under/", Style::Path, "https://host/under/b"),
            ("objects", "https://objects.host", Style::Virtual, "https://objects.objects.host/"),
            ("a.b", "https://host", Style::Virtual, "https://host/a.b"),
            ("b", "http://127.0.0.1:9000", Style::Virtual, "http://127.0.0.1:9000/b"),
            ("b", "https://host/b", Style::VirtualUnlessNamed, "https://host/b"),
        ] {
            assert_eq!(bucket_url(bucket, endpoint.parse().ok(), "", style).unwrap().as_str(), expected);
        }
    }
}
