//! Counting how often each value occurs: exactly while the values fit in memory, and then with sketches.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use datasketches::frequencies::{ErrorType, FrequentItemsSketch};
use datasketches::hll::{HllSketch, HllType};
use foldhash::fast::FixedState;

/// How many of the commonest values are kept. A column with no more than these can be one of classes.
pub(super) const MOST_CLASSES: usize = 1000;
/// How much of a text is kept to show it.
const PREVIEW_BYTES: usize = 200;
/// A value's place in a table, with the table's spare room.
const ENTRY_BYTES: usize = 80;
/// An estimated count is reported only if it is this many times its possible error, and so within 3%.
const COUNT_PER_ERROR: u64 = 34;

/// The bytes that one counter may hold.
#[derive(Clone, Copy)]
pub(super) struct Room(usize);

impl Room {
    /// For each of this many columns and fields.
    pub fn shared_by(columns: usize) -> Self {
        Self(((96 << 20) / columns.max(1)).min(32 << 20))
    }

    /// Whether there are so many columns that each must make do with smaller sketches.
    pub fn is_tight(self) -> bool {
        self.0 < 1 << 20
    }
}

pub(super) trait Key: Clone + Ord + Hash {
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl Key for i128 {}

/// The start of a text.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Preview {
    pub text: Box<str>,
    pub is_cut: bool,
}

impl Preview {
    pub fn of(text: &str) -> Self {
        Self {
            text: text[..text.floor_char_boundary(PREVIEW_BYTES)].into(),
            is_cut: text.len() > PREVIEW_BYTES,
        }
    }
}

/// A value of any size. Its hash alone tells it from others.
#[derive(Clone)]
pub(super) struct Hashed {
    pub hash: u64,
    pub preview: Preview,
}

impl Key for Hashed {
    fn heap_bytes(&self) -> usize {
        self.preview.text.len()
    }
}

impl PartialEq for Hashed {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Eq for Hashed {}

impl Ord for Hashed {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.hash.cmp(&other.hash)
    }
}

impl PartialOrd for Hashed {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Hashed {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

impl Borrow<u64> for Hashed {
    fn borrow(&self) -> &u64 {
        &self.hash
    }
}

pub(super) struct Counter<K> {
    /// Its hasher has a fixed seed, since the order in which values reach a sketch changes its estimates.
    exact: HashMap<K, u64, FixedState>,
    heap_bytes: usize,
    /// Once these are there, `exact` stays empty.
    sketches: Option<Box<Sketches<K>>>,
}

struct Sketches<K> {
    distinct: HllSketch,
    frequent: FrequentItemsSketch<K>,
}

/// What a [`Counter`] has found.
pub(super) struct Counted<K> {
    pub distinct: u64,
    /// The commonest values with their counts, the commonest first.
    pub top: Vec<(K, u64)>,
    /// No other value occurs more often than this.
    pub most_unlisted: u64,
    pub is_estimate: bool,
}

impl<K> Default for Counter<K> {
    fn default() -> Self {
        Self { exact: HashMap::default(), heap_bytes: 0, sketches: None }
    }
}

impl Counter<Hashed> {
    /// As [`Self::add`], but it makes a preview only of a value that is new.
    pub fn add_hashed(&mut self, hash: u64, preview: impl FnOnce() -> Preview) {
        match self.exact.get_mut(&hash) {
            Some(count) => *count += 1,
            None => self.add(Hashed { hash, preview: preview() }, 1),
        }
    }
}

impl<K: Key> Counter<K> {
    #[inline]
    pub fn add(&mut self, key: K, count: u64) {
        if let Some(sketches) = &mut self.sketches {
            sketches.distinct.update(&key);
            return sketches.frequent.update_with_weight(key, count);
        }
        let heap_bytes = key.heap_bytes();
        *self.exact.entry(key).or_insert_with(|| {
            self.heap_bytes += heap_bytes;
            0
        }) += count;
    }

    /// Makes room for `values` different values.
    pub fn reserve(&mut self, values: usize) {
        if self.sketches.is_none() {
            self.exact.reserve(values.saturating_sub(self.exact.len()));
        }
    }

    /// Each value with its count. There are none once it has turned to sketches.
    pub fn entries(&self) -> impl Iterator<Item = (&K, u64)> {
        self.exact.iter().map(|(key, count)| (key, *count))
    }

    /// Adds the values of `later`, which are still exact.
    pub fn append(&mut self, later: Self) {
        // Filling a smaller table in the order of a larger one with the same hasher takes quadratic time.
        self.reserve(later.exact.len());
        later.exact.into_iter().for_each(|(key, count)| self.add(key, count));
    }

    pub fn outgrows(&self, room: Room) -> bool {
        self.exact.len() * ENTRY_BYTES + self.heap_bytes > room.0
    }

    /// From here on it holds a fixed number of bytes.
    pub fn turn_to_sketches(&mut self, room: Room) {
        let slots = (room.0 / 512).next_power_of_two().clamp(32, 1 << 15);
        let sketches = Sketches {
            distinct: HllSketch::new(if room.is_tight() { 14 } else { 16 }, HllType::Hll8)
                .expect("a valid size"),
            frequent: FrequentItemsSketch::new(slots).expect("a power of two"),
        };
        let exact = std::mem::replace(self, Self { sketches: Some(Box::new(sketches)), ..Self::default() });
        self.append(exact);
    }

    /// Adds the values of `later`, and stays within `room`.
    pub fn merge(&mut self, later: Self, room: Room) {
        self.append(later);
        if self.outgrows(room) {
            self.turn_to_sketches(room);
        }
    }

    /// Equally common values come in the order of `rank`.
    #[expect(clippy::cast_possible_truncation, reason = "a count of values")]
    pub fn finish(self, rank: impl Fn(&K, &K) -> std::cmp::Ordering) -> Counted<K> {
        let is_estimate = self.sketches.is_some();
        let (distinct, mut top, mut most_unlisted) = match self.sketches {
            None => (self.exact.len() as u64, Vec::from_iter(self.exact), 0),
            Some(sketches) => {
                let (frequent, error) = (&sketches.frequent, sketches.frequent.maximum_error());
                let rows = frequent
                    .frequent_items_with_threshold(ErrorType::NoFalsePositives, error * COUNT_PER_ERROR);
                let top = rows.iter().map(|row| (row.item().clone(), row.estimate())).collect();
                let distinct = (sketches.distinct.estimate().round() as u64).min(frequent.total_weight());
                (distinct, top, error * (COUNT_PER_ERROR + 1))
            }
        };
        let order =
            |a: &(K, u64), b: &(K, u64)| Reverse(a.1).cmp(&Reverse(b.1)).then_with(|| rank(&a.0, &b.0));
        if top.len() > MOST_CLASSES {
            most_unlisted = top.select_nth_unstable_by(MOST_CLASSES, order).1.1;
            top.truncate(MOST_CLASSES);
        }
        top.sort_unstable_by(order);
        Counted { distinct, top, most_unlisted, is_estimate }
    }
}
