//! Starting work before its result is needed, in bounded memory.

use std::collections::VecDeque;

use crate::base::error::Result;

/// How much may be under way. The item that reaches a limit is still started.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub items: usize,
    pub bytes: u64,
    /// Whether to start with a few items, so that a reader that stops early has not paid for many.
    pub slow_start: bool,
}

/// Work that is under way, oldest first.
pub(crate) struct LookAhead<T> {
    limit: Limit,
    /// The limit on items for now. In a slow start it grows with each item that is taken.
    most_items: usize,
    started: VecDeque<(u64, T)>,
    bytes: u64,
}

impl<T> LookAhead<T> {
    pub fn new(limit: Limit) -> Self {
        let most_items = if limit.slow_start { limit.items.min(4) } else { limit.items };
        Self { limit, most_items, started: VecDeque::new(), bytes: 0 }
    }

    /// Whether an item should be taken before another is added.
    pub fn is_full(&self) -> bool {
        !self.started.is_empty() && (self.started.len() >= self.most_items || self.bytes >= self.limit.bytes)
    }

    /// Whether an item should be taken before one of `bytes` is added, for a limit that must not be passed.
    pub fn lacks_room_for(&self, bytes: u64) -> bool {
        !self.started.is_empty() && self.bytes + bytes > self.limit.bytes
    }

    /// `bytes` is about how much memory the item holds until it is taken.
    pub fn push(&mut self, bytes: u64, item: T) {
        self.bytes += bytes;
        self.started.push_back((bytes, item));
    }

    pub fn pop(&mut self) -> Option<T> {
        let (bytes, item) = self.started.pop_front()?;
        self.bytes -= bytes;
        self.most_items = self.limit.items.min(self.most_items.saturating_mul(4));
        Some(item)
    }
}

/// `items`, made as far ahead of the consumer as `limit` allows. It ends after the first error.
///
/// Making an item starts its work. Each comes with the bytes that it holds.
pub(crate) fn look_ahead<T, I>(limit: Limit, items: I) -> impl Iterator<Item = Result<T>> + use<T, I>
where
    I: Iterator<Item = Result<(u64, T)>>,
{
    let (mut items, mut ahead) = (super::until_error(items), LookAhead::new(limit));
    std::iter::from_fn(move || {
        while !ahead.is_full()
            && let Some(item) = items.next()
        {
            ahead.push(item.as_ref().map_or(0, |(bytes, _)| *bytes), item.map(|(_, item)| item));
        }
        ahead.pop()
    })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::base::error::Error;

    /// How many items of 10 bytes had been made when each of the first three was taken.
    fn made(items: usize, bytes: u64, slow_start: bool) -> Vec<u32> {
        let made = Cell::new(0);
        let endless = std::iter::repeat_with(|| Ok((10, made.set(made.get() + 1))));
        look_ahead(Limit { items, bytes, slow_start }, endless).take(3).map(|_| made.get()).collect()
    }

    #[test]
    fn it_stays_within_either_limit_and_always_makes_progress() {
        assert_eq!(made(5, 1000, false), [5, 6, 7]);
        assert_eq!(made(5, 25, false), [3, 4, 5]);
        assert_eq!(made(5, 0, false), [1, 2, 3]);
        assert_eq!(made(30, 1000, true), [4, 17, 32]);
    }

    #[test]
    fn an_error_comes_in_its_turn_and_is_the_end() {
        let items = [Ok((0, 1)), Err(Error::data("bad")), Ok((0, 3))].into_iter();
        let taken = look_ahead(Limit { items: 9, bytes: 9, slow_start: false }, items);
        assert_eq!(Vec::from_iter(taken.map(Result::ok)), [Some(1), None]);
    }
}
