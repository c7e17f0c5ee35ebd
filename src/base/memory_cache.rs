//! Keeping what was costly to fetch or decode, within a number of bytes.

use std::any::Any;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::fast::RandomState;
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};

use super::error::Result;

/// Keeps the entries of those who share a cache apart. Each is unlike any other in the process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Owner(u64);

impl Owner {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: u64,
}

#[derive(Clone)]
struct BySize;

impl<K> Weighter<K, Entry> for BySize {
    fn weight(&self, _: &K, entry: &Entry) -> u64 {
        128 + entry.bytes
    }
}

/// Values of any type. One of another type counts as absent, but `get_or_load` needs a key to keep its type.
pub(crate) struct MemoryCache<K>(Cache<K, Entry, BySize, RandomState>);

impl<K: Clone + Eq + Hash> MemoryCache<K> {
    pub fn new(bytes: u64) -> Self {
        // With so few items expected, the cache is not split into parts, and a large item fits.
        Self(Cache::with(32, bytes, BySize, RandomState::default(), DefaultLifecycle::default()))
    }

    pub fn get<T: Any + Send + Sync>(&self, key: &K) -> Option<Arc<T>> {
        self.0.get(key)?.value.downcast().ok()
    }

    pub fn remove<T: Any + Send + Sync>(&self, key: &K) -> Option<Arc<T>> {
        self.0.remove(key)?.1.value.downcast().ok()
    }

    pub fn insert<T: Any + Send + Sync>(&self, key: K, value: T, bytes: u64) {
        self.0.insert(key, Entry { value: Arc::new(value), bytes });
    }

    /// `load` gives the value and its size. Of many who want the same key at once, one runs it.
    pub async fn get_or_load<T: Any + Send + Sync>(
        &self,
        key: &K,
        load: impl Future<Output = Result<(T, u64)>>,
    ) -> Result<Arc<T>> {
        let entry = match self.0.get_value_or_guard_async(key).await {
            Ok(entry) => entry,
            Err(vacancy) => {
                let (value, bytes) = load.await?;
                let entry = Entry { value: Arc::new(value), bytes };
                // This fails only if the key was removed meanwhile.
                let _ = vacancy.insert(entry.clone());
                entry
            }
        };
        Ok(entry.value.downcast().expect("a key decides the type of its value"))
    }
}
