use std::collections::VecDeque;

use super::Store;
use crate::base::error::Result;

/// Enough to keep a few dozen requests open.
const REMOTE_BYTES: u64 = 32 << 20;
const REMOTE_ITEMS: usize = 256;

/// Takes items that start fetches, each with its bytes, far enough ahead to hide a network's delay.
pub(crate) fn ahead<T, I>(store: &dyn Store, items: I) -> impl Iterator<Item = Result<T>> + use<T, I>
where
    I: Iterator<Item = Result<(u64, T)>>,
{
    let most = if store.folder().is_some() { 1 } else { REMOTE_ITEMS };
    let (mut items, mut started, mut bytes) = (items.fuse(), VecDeque::<Result<(u64, T)>>::new(), 0);
    // A reader that stops after the first items should not have paid for many more.
    let mut window = 1;
    std::iter::from_fn(move || {
        window = most.min(window * 4);
        while started.len() < window
            && bytes < REMOTE_BYTES
            && !matches!(started.back(), Some(Err(_)))
            && let Some(item) = items.next()
        {
            bytes += item.as_ref().map_or(0, |(size, _)| *size);
            started.push_back(item);
        }
        Some(started.pop_front()?.map(|(size, item)| {
            bytes -= size;
            item
        }))
    })
}
