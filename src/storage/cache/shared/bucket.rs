//! A shared cache in a bucket: one object a page, which is replaced whenever it gains bytes.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::{PAGE_BYTES, Page, Pages, Patch};
use crate::base::error::{Result, damage};
use crate::base::parallel::Pending;
use crate::storage::Store;

/// Each try that fails means that another writer got its bytes in. After these, ours are left to a later reader.
const TRIES: usize = 32;

pub(super) struct Bucket {
    pub reads: Arc<dyn Store>,
    pub writes: Arc<dyn Store>,
}

fn name(page: Page) -> String {
    format!("{}/{}", page.shard.name(), page.number)
}

impl Pages for Bucket {
    fn read(&self, page: Page, range: Range<u64>) -> Pending<Bytes> {
        let start = page.bytes().start;
        self.reads.fetch(&name(page), range.start - start..range.end - start)
    }

    fn write(&self, page: Page, patches: &[Patch]) -> Result<()> {
        let name = name(page);
        let covered = patches.iter().try_fold(page.bytes().start, |end, (start, bytes)| {
            (*start <= end).then(|| end.max(start + bytes.len() as u64))
        });
        if covered == Some(page.bytes().end) {
            return self.writes.put(&name, patched(page, &[], patches));
        }
        for _ in 0..TRIES {
            let Ok(old) = damage(self.writes.read(&name, PAGE_BYTES))? else {
                return self.writes.put(&name, patched(page, &[], patches));
            };
            let old_bytes = old.as_ref().map_or(&[][..], |old| &old.bytes);
            let new = patched(page, old_bytes, patches);
            if new == old_bytes || self.writes.swap(&name, old.as_ref(), new)? {
                break;
            }
        }
        Ok(())
    }
}

fn patched(page: Page, old: &[u8], patches: &[Patch]) -> Bytes {
    let mut new = old.to_vec();
    new.resize(page.bytes().count(), 0);
    for (start, bytes) in patches {
        new[(page.bytes().start..*start).count()..][..bytes.len()].copy_from_slice(bytes);
    }
    new.into()
}
