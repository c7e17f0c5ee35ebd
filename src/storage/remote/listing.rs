//! The pages of a bucket's listing, with every key exactly as it is stored.
//!
//! `object_store` fails a whole page for one key with `//` or a control character, and drops the slash that ends
//! the marker of a folder. So each key is put into base64 before it sees the page, and is taken out afterwards.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use object_store::list::PaginatedListOptions;

use super::backend::{Objects, listed};
use super::failure::Tried;
use crate::storage::Listed;

/// Marks a request whose answer should go through [`wrap_keys`].
#[derive(Clone)]
pub(super) struct WrapKeys;

/// The elements that hold a key: that of S3 and GCS, and that of Azure.
const ELEMENTS: [(&str, &str); 2] = [("<Key>", "</Key>"), ("<Name>", "</Name>")];

pub(super) fn wrap_keys(page: &str) -> String {
    ELEMENTS.iter().fold(page.to_owned(), |page, (open, close)| {
        let wrap = |piece: &str| match piece.split_once(close) {
            Some((key, rest)) => format!("{}{close}{rest}", BASE64_URL_SAFE.encode(key)),
            None => piece.to_owned(),
        };
        page.split(open).map(wrap).collect::<Vec<_>>().join(open)
    })
}

fn unwrap_key(wrapped: &str) -> Option<String> {
    let xml = String::from_utf8(BASE64_URL_SAFE.decode(wrapped).ok()?).ok()?;
    Some(quick_xml::escape::unescape(&xml).ok()?.into_owned())
}

/// The files of one page, by their whole keys, and the token of the next page.
pub(super) async fn page(
    bucket: &dyn Objects,
    folder: &str,
    page_token: Option<String>,
) -> Tried<(Vec<Listed>, Option<String>)> {
    let mut options = PaginatedListOptions { page_token, ..PaginatedListOptions::default() };
    options.extensions.insert(WrapKeys);
    let prefix = (!folder.is_empty()).then(|| format!("{folder}/"));
    let page = bucket.list_paginated(prefix.as_deref(), options).await?;
    let files = page.result.objects.into_iter().map(listed);
    let files = files.map(|file| Listed { name: unwrap_key(&file.name).unwrap_or(file.name), ..file });
    Ok((files.collect(), page.page_token.filter(|token| !token.is_empty())))
}

/// Drops the keys by which consoles, Hadoop and file system drivers mark a folder.
pub(super) fn drop_markers(files: &mut Vec<Listed>) {
    let parents = files.iter().flat_map(|file| file.name.match_indices('/').map(|(at, _)| &file.name[..at]));
    let folders: HashSet<String> = parents.map(str::to_owned).collect();
    files.retain(|Listed { name, size, .. }| {
        !name.ends_with('/') && (*size > 0 || !name.ends_with("_$folder$") && !folders.contains(name))
    });
}
