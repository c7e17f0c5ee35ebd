//! Sets of rows or of sample numbers, in pages that are stored and read on their own.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, damaged, require};

/// How many numbers one page covers.
pub const PAGE_NUMBERS: u64 = 1 << 22;

/// The members of one page, counted from its start.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BitmapPage(RoaringBitmap);

impl BitmapPage {
    /// Reads Roaring's portable form.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let bitmap = RoaringBitmap::deserialize_from(bytes)
            .map_err(|error| damaged(format!("the bitmap is unreadable: {error}")))?;
        let is_inside = bitmap.max().is_none_or(|last| u64::from(last) < PAGE_NUMBERS);
        require(is_inside, "the bitmap goes past the end of its page").map(|()| Self(bitmap))
    }

    /// Roaring's portable form. Equal sets give equal bytes, however they were built.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (mut fresh, mut bytes) = (RoaringBitmap::from_iter(&self.0), Vec::new());
        fresh.optimize();
        fresh.serialize_into(&mut bytes).expect("writing to memory cannot fail");
        bytes
    }

    /// How many members it has.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The member that has `rank` others before it.
    pub fn member(&self, rank: u64) -> Option<u64> {
        self.0.select(u32::try_from(rank).ok()?).map(u64::from)
    }

    /// The members in `numbers`, in order.
    pub fn within(&self, numbers: Range<u64>) -> impl Iterator<Item = u64> + '_ {
        self.0.range(in_page(numbers.start.min(numbers.end))..in_page(numbers.end)).map(u64::from)
    }
}

fn in_page(number: u64) -> u32 {
    u32::try_from(number.min(PAGE_NUMBERS)).unwrap_or(u32::MAX)
}

/// The page of `number`, and its place there.
fn split(number: u64) -> (usize, u32) {
    (usize::try_from(number / PAGE_NUMBERS).unwrap_or(usize::MAX), in_page(number % PAGE_NUMBERS))
}

/// A set of numbers. It takes at most a bit for each number up to its last. Cloning it is cheap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "Vec<String>", try_from = "Vec<String>")]
pub struct Bitmap {
    /// The last is not empty.
    pages: Vec<Arc<BitmapPage>>,
    /// The members before each page, and in all.
    before: OnceLock<Vec<u64>>,
}

impl PartialEq for Bitmap {
    fn eq(&self, other: &Self) -> bool {
        self.pages == other.pages
    }
}

impl Bitmap {
    /// The set that has these pages.
    pub fn of_pages(mut pages: Vec<Arc<BitmapPage>>) -> Self {
        while pages.pop_if(|last| last.count() == 0).is_some() {}
        Self { pages, before: OnceLock::new() }
    }

    /// All of `numbers`.
    pub fn of_range(numbers: Range<u64>) -> Self {
        let mut bitmap = Self::default();
        bitmap.insert_range(numbers);
        bitmap
    }

    /// Its pages, up to the last that has a member.
    pub fn pages(&self) -> &[Arc<BitmapPage>] {
        &self.pages
    }

    fn page_mut(&mut self, page: usize) -> &mut RoaringBitmap {
        self.before.take();
        self.pages.resize_with(self.pages.len().max(page + 1), Arc::default);
        &mut Arc::make_mut(&mut self.pages[page]).0
    }

    fn before(&self) -> &[u64] {
        let sums = self.pages.iter().scan(0, |sum, page| {
            *sum += page.count();
            Some(*sum)
        });
        self.before.get_or_init(|| [0].into_iter().chain(sums).collect())
    }

    /// Adds `number`.
    pub fn insert(&mut self, number: u64) {
        let (page, offset) = split(number);
        self.page_mut(page).insert(offset);
    }

    /// Adds all of `numbers`.
    pub fn insert_range(&mut self, mut numbers: Range<u64>) {
        while !numbers.is_empty() {
            let (page, offset) = split(numbers.start);
            let end = in_page(u64::from(offset).saturating_add(numbers.end - numbers.start));
            self.page_mut(page).insert_range(offset..end);
            numbers.start += u64::from(end - offset);
        }
    }

    /// Adds the members of `other`.
    pub fn insert_all(&mut self, other: &Self) {
        other.pages.iter().enumerate().for_each(|(page, members)| *self.page_mut(page) |= &members.0);
    }

    /// The members that `other` lacks.
    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        let page = |(at, own): (usize, &Arc<BitmapPage>)| match other.pages.get(at) {
            Some(theirs) => Arc::new(BitmapPage(&own.0 - &theirs.0)),
            None => own.clone(),
        };
        Self::of_pages(self.pages.iter().enumerate().map(page).collect())
    }

    /// Whether `number` is a member.
    pub fn contains(&self, number: u64) -> bool {
        let (page, offset) = split(number);
        self.pages.get(page).is_some_and(|page| page.0.contains(offset))
    }

    /// How many members it has.
    pub fn len(&self) -> u64 {
        self.before()[self.pages.len()]
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    /// The number after its last member.
    pub fn end(&self) -> u64 {
        let last = self.pages.last().and_then(|page| page.0.max());
        last.map_or(0, |last| (self.pages.len() as u64 - 1) * PAGE_NUMBERS + u64::from(last) + 1)
    }

    /// How many members are below `number`.
    pub fn rank(&self, number: u64) -> u64 {
        let (page, offset) = split(number);
        match self.pages.get(page) {
            Some(members) => self.before()[page] + members.0.range_cardinality(..offset),
            None => self.len(),
        }
    }

    /// How many members are in `numbers`.
    pub fn count(&self, numbers: &Range<u64>) -> u64 {
        self.rank(numbers.end).saturating_sub(self.rank(numbers.start))
    }

    /// The member that has `rank` others before it.
    pub fn member(&self, rank: u64) -> Option<u64> {
        let page = self.before().partition_point(|before| *before <= rank) - 1;
        Some(page as u64 * PAGE_NUMBERS + self.pages.get(page)?.member(rank - self.before()[page])?)
    }

    /// The members, in order.
    pub fn iter(&self) -> impl Iterator<Item = u64> + '_ {
        self.within(0..u64::MAX)
    }

    /// The members in `numbers`, in order.
    pub fn within(&self, numbers: Range<u64>) -> impl Iterator<Item = u64> + '_ {
        let starts = (0..).map(|page| page * PAGE_NUMBERS).zip(&self.pages).skip(split(numbers.start).0);
        starts.take_while(move |(start, _)| *start < numbers.end).flat_map(move |(start, page)| {
            page.within(numbers.start.saturating_sub(start)..numbers.end - start).map(move |at| start + at)
        })
    }

    /// The members whose ranks are in `ranks`. This turns sample numbers into the rows of a selection.
    #[must_use]
    pub fn at_ranks(&self, ranks: &Self) -> Self {
        self.iter()
            .zip(0..ranks.end())
            .filter(|(_, rank)| ranks.contains(*rank))
            .map(|(row, _)| row)
            .collect()
    }

    /// What has been removed in all, if this was removed first, and then `later` from what was left.
    #[must_use]
    pub fn then_removing(&self, later: &Self) -> Self {
        let (mut all, mut earlier, mut passed) = (self.clone(), self.iter().peekable(), 0);
        for number in later.iter() {
            while earlier.next_if(|removed| *removed <= number + passed).is_some() {
                passed += 1;
            }
            all.insert(number + passed);
        }
        all
    }
}

impl Extend<u64> for Bitmap {
    fn extend<I: IntoIterator<Item = u64>>(&mut self, numbers: I) {
        numbers.into_iter().for_each(|number| self.insert(number));
    }
}

impl FromIterator<u64> for Bitmap {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let mut bitmap = Self::default();
        bitmap.extend(numbers);
        bitmap
    }
}

impl From<Bitmap> for Vec<String> {
    fn from(bitmap: Bitmap) -> Self {
        bitmap.pages.iter().map(|page| BASE64_STANDARD.encode(page.to_bytes())).collect()
    }
}

impl TryFrom<Vec<String>> for Bitmap {
    type Error = Error;

    fn try_from(pages: Vec<String>) -> Result<Self> {
        let page = |text: &String| {
            BitmapPage::read(&BASE64_STANDARD.decode(text).map_err(|error| damaged(error.to_string()))?)
        };
        Ok(Self::of_pages(pages.iter().map(|text| page(text).map(Arc::new)).collect::<Result<_>>()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_and_members_cross_pages() {
        let numbers = [3, PAGE_NUMBERS - 1, PAGE_NUMBERS, 3 * PAGE_NUMBERS + 7];
        let bitmap = Bitmap::from_iter(numbers);
        for (rank, number) in (0..).zip(numbers) {
            assert_eq!((bitmap.rank(number), bitmap.member(rank)), (rank, Some(number)));
        }
        assert_eq!((bitmap.len(), bitmap.end(), bitmap.member(4)), (4, numbers[3] + 1, None));
        assert_eq!(Vec::from_iter(bitmap.within(4..numbers[3])), numbers[1..3]);
        assert_eq!(bitmap.without(&Bitmap::of_range(4..4 * PAGE_NUMBERS)), Bitmap::from_iter([3]));
        assert_eq!(bitmap.at_ranks(&Bitmap::from_iter([0, 2])), Bitmap::from_iter([3, PAGE_NUMBERS]));
        assert_eq!(Bitmap::try_from(Vec::from(bitmap.clone())).unwrap(), bitmap);
    }

    #[test]
    fn two_removals_are_one() {
        let (first, second) = (Bitmap::from_iter([0, 3, 4, 9]), Bitmap::from_iter([0, 2, 3, 6]));
        assert_eq!(Vec::from_iter(first.then_removing(&second).iter()), [0, 1, 3, 4, 5, 6, 9, 10]);
    }

    #[test]
    fn equal_sets_have_equal_bytes() {
        let bytes = |bitmap: Bitmap| bitmap.pages()[0].to_bytes();
        for numbers in [5..7, 5..8, 0..70_000] {
            assert_eq!(bytes(Bitmap::of_range(numbers.clone())), bytes(numbers.collect()));
        }
    }
}
