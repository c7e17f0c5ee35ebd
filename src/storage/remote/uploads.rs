//! Listing the multipart uploads of S3 and GCS, which `object_store` cannot do.

use std::time::SystemTime;

use http::header::{AUTHORIZATION, SERVER};
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpRequest, HttpRequestBody, HttpService};
use object_store::gcp::GcpCredentialProvider;
use serde::Deserialize;
use url::Url;

use super::failure::{Tried, failed};
use super::transport::Transport;
use crate::storage::Listed;

const UNREADABLE: &str = "cannot list the unfinished uploads";

pub(super) enum Signer {
    Aws { keys: AwsCredentialProvider, region: String },
    Google(GcpCredentialProvider),
}

pub(super) struct Uploads {
    pub bucket_url: Url,
    pub signer: Signer,
    pub transport: Transport,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Page {
    upload: Vec<Upload>,
    is_truncated: bool,
    next_key_marker: String,
    next_upload_id_marker: String,
    #[serde(skip)]
    is_minio: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Upload {
    key: String,
    upload_id: String,
    initiated: String,
}

impl Uploads {
    /// Those whose keys start with `prefix`, each with its id as its tag.
    pub async fn list(&self, prefix: &str) -> Tried<Vec<Listed>> {
        let (mut found, mut asked, mut page) = (Vec::new(), prefix, Page::default());
        loop {
            page = self.page(asked, &page).await?;
            if page.is_minio && !asked.is_empty() {
                // MinIO takes a prefix for a whole key.
                (asked, page) = ("", Page::default());
                continue;
            }
            found.extend(page.upload.drain(..).filter(|upload| upload.key.starts_with(prefix)).map(
                |upload| {
                    let modified =
                        humantime::parse_rfc3339(&upload.initiated).unwrap_or_else(|_| SystemTime::now());
                    Listed { name: upload.key, size: 0, modified, tag: Some(upload.upload_id) }
                },
            ));
            if !page.is_truncated || page.next_key_marker.is_empty() {
                return Ok(found);
            }
        }
    }

    async fn page(&self, prefix: &str, before: &Page) -> Tried<Page> {
        let query = [
            ("prefix", prefix),
            ("key-marker", &before.next_key_marker),
            ("upload-id-marker", &before.next_upload_id_marker),
        ];
        let mut url = self.bucket_url.clone();
        url.query_pairs_mut()
            .append_pair("uploads", "")
            .extend_pairs(query.iter().filter(|(_, value)| !value.is_empty()));
        let mut request = http::Request::get(url.as_str());
        if let Signer::Google(tokens) = &self.signer {
            request =
                request.header(AUTHORIZATION, format!("Bearer {}", tokens.get_credential().await?.bearer));
        }
        let mut request: HttpRequest =
            request.body(HttpRequestBody::empty()).map_err(|error| failed(UNREADABLE, error))?;
        if let Signer::Aws { keys, region } = &self.signer {
            AwsAuthorizer::new(&*keys.get_credential().await?, "s3", region)
                .try_authorize(&mut request, None)?;
        }
        let carried = |error| object_store::Error::Generic { store: "bucket", source: Box::new(error) };
        let (head, body) = self.transport.call(request).await.map_err(carried)?.into_parts();
        let page = quick_xml::de::from_reader(&*body.bytes().await.map_err(carried)?);
        let is_minio = head.headers.get(SERVER).is_some_and(|server| server.as_bytes().starts_with(b"MinIO"));
        Ok(Page { is_minio, ..page.map_err(|error| failed(UNREADABLE, error))? })
    }
}
