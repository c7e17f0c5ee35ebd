//! An array of words that may be larger than memory.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::work_files::Scratch;
use crate::base::error::Result;

const PAGE_WORDS: usize = 512;
const PAGE_BYTES: u64 = 8 * PAGE_WORDS as u64;

struct Page {
    number: u64,
    changed: bool,
    words: Box<[[u8; 8]; PAGE_WORDS]>,
}

/// All zero at first. A page goes to a sparse file when another needs its slot.
pub(crate) struct Table {
    slots: Vec<Option<Page>>,
    /// Made when the first page must go there.
    file: Option<File>,
    bytes: u64,
    scratch: Scratch,
}

impl Table {
    pub fn new(words: u64, memory: usize, scratch: &Scratch) -> Self {
        let pages = words / PAGE_WORDS as u64 + 1;
        let slots = (memory / (8 * PAGE_WORDS)).clamp(1, usize::try_from(pages).unwrap_or(usize::MAX));
        Self {
            slots: (0..slots).map(|_| None).collect(),
            file: None,
            bytes: pages * PAGE_BYTES,
            scratch: scratch.clone(),
        }
    }

    pub fn get(&mut self, index: u64) -> Result<u64> {
        let (page, at) = self.find(index)?;
        Ok(u64::from_le_bytes(page.words[at]))
    }

    pub fn set(&mut self, index: u64, word: u64) -> Result<()> {
        let (page, at) = self.find(index)?;
        (page.words[at], page.changed) = (word.to_le_bytes(), true);
        Ok(())
    }

    /// The table as an array of bits, 64 to a word.
    pub fn bit(&mut self, index: u64) -> Result<bool> {
        Ok(self.get(index / 64)? >> (index % 64) & 1 == 1)
    }

    pub fn set_bit(&mut self, index: u64) -> Result<()> {
        let word = self.get(index / 64)?;
        self.set(index / 64, word | 1 << (index % 64))
    }

    fn find(&mut self, index: u64) -> Result<(&mut Page, usize)> {
        let remainder = |of: u64, by: usize| usize::try_from(of % by as u64).unwrap_or_default();
        let number = index / PAGE_WORDS as u64;
        let slot = remainder(number, self.slots.len());
        // A slot's first page has never been anywhere else, so it is still zero.
        let zeros = || Page { number, changed: false, words: Box::new([[0; 8]; PAGE_WORDS]) };
        let page = self.slots[slot].get_or_insert_with(zeros);
        if page.number != number {
            let (bytes, failed) = (page.words.as_flattened_mut(), |error| self.scratch.failed(error));
            let file = match &mut self.file {
                Some(file) => file,
                absent => {
                    let file = self.scratch.file()?;
                    file.set_len(self.bytes).map_err(failed)?;
                    absent.insert(file)
                }
            };
            if page.changed {
                file.write_all_at(bytes, page.number * PAGE_BYTES).map_err(failed)?;
            }
            file.read_exact_at(bytes, number * PAGE_BYTES).map_err(failed)?;
            (page.number, page.changed) = (number, false);
        }
        Ok((page, remainder(index, PAGE_WORDS)))
    }
}
