//! The shards and spans of a manifest, which for a large one are read a page at a time.

use shardctl_format::Manifest;
use shardctl_format::manifest::{CURRENT_FILE, Page, Shard, Snapshot};

use crate::base::error::{At, Result};
use crate::storage::{Store, ahead};

/// The whole snapshot of `manifest`, whose pages lie in `store`.
pub(crate) fn snapshot<'a>(store: &dyn Store, manifest: &'a Manifest) -> Result<&'a Snapshot> {
    if let Some(snapshot) = manifest.snapshot() {
        return Ok(snapshot);
    }
    let (shards, spans) = manifest.pages().map_or((&[][..], &[][..]), |pages| (&pages.shards, &pages.spans));
    let (shards, spans) = (read(store, shards, Page::read_shards)?, read(store, spans, Page::read_spans)?);
    manifest.load(shards, spans).at(store.locate(CURRENT_FILE))
}

/// The files that `manifest` needs: its shards and its pages.
pub(crate) fn files(store: &dyn Store, manifest: &Manifest) -> Result<Vec<String>> {
    let pages = manifest.pages().into_iter().flat_map(|pages| pages.all().map(Page::file));
    Ok(snapshot(store, manifest)?.shards.iter().map(Shard::file).chain(pages).collect())
}

pub(crate) fn read<T>(
    store: &dyn Store,
    pages: &[Page],
    parse: fn(&Page, &[u8]) -> shardctl_format::Result<Vec<T>>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    for fetched in ahead(
        store,
        pages.iter().map(|page| Ok((page.size, (page, store.fetch(&page.file(), 0..page.size))))),
    ) {
        let (page, fetch) = fetched?;
        items.extend(parse(page, &fetch()?).at(store.locate(&page.file()))?);
    }
    Ok(items)
}
