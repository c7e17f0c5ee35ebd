//! State that everything in a process shares, and that a forked child must not inherit.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

/// Locks `mutex` even if a thread panicked with it. Use it for state that is never left half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that each process makes for itself. A child leaks its parent's: the threads behind it
/// are gone, and its sockets are still the parent's.
///
/// Getting it takes no lock, which a fork could leave held for good.
pub(crate) struct PerProcess<T>(OnceLock<Box<OfProcess<T>>>);

struct OfProcess<T> {
    process: u32,
    value: T,
    /// Used when this process is a forked child of `process`.
    next: PerProcess<T>,
}

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn get(&self, make: impl Fn() -> T) -> &T {
        let process = std::process::id();
        let made = self.0.get_or_init(|| Box::new(OfProcess { process, value: make(), next: Self::new() }));
        if made.process == process { &made.value } else { made.next.get(make) }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if let Some(inherited) = self.0.take().filter(|made| made.process != std::process::id()) {
            std::mem::forget(inherited.value);
        }
    }
}

/// Gives everyone in this process who asks with the same key the same value, while any of them holds it.
pub(crate) struct Registry<K, V>(PerProcess<Mutex<HashMap<K, Weak<V>>>>);

impl<K: Eq + Hash, V> Registry<K, V> {
    pub const fn new() -> Self {
        Self(PerProcess::new())
    }

    pub fn get(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let Ok(value) = self.try_get(key, || Ok::<_, std::convert::Infallible>(make()));
        value
    }

    /// All that anyone holds.
    pub fn values(&self) -> Vec<Arc<V>> {
        lock(self.0.get(Mutex::default)).values().filter_map(Weak::upgrade).collect()
    }

    pub fn try_get<E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<Arc<V>, E> {
        let mut values = lock(self.0.get(Mutex::default));
        if let Some(value) = values.get(&key).and_then(Weak::upgrade) {
            return Ok(value);
        }
        values.retain(|_, value| value.strong_count() > 0);
        let value = Arc::new(make()?);
        values.insert(key, Arc::downgrade(&value));
        Ok(value)
    }
}
