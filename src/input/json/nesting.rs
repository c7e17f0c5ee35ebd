//! Finding the end of an array or an object, 64 bytes at a time.
//!
//! Each kind of sign becomes a mask with a bit for each byte. Arithmetic on the masks then tells which
//! bytes lie in strings, so that only the brackets outside them are looked at one by one.

use wide::u8x16;

const WINDOW: usize = 64;
const EVEN_BITS: u64 = u64::MAX / 3;

/// Where a scan stands within a value.
#[derive(Default)]
pub(super) struct Nesting {
    /// How many brackets are open.
    pub depth: u64,
    pub in_string: bool,
}

impl Nesting {
    /// Scans `text`, in which a bracket is open, and adds the lines that it passes to `line`. Gives how far it got.
    ///
    /// It stops after the bracket that closes the value. It stops earlier at what is left to a scan byte by
    /// byte: the last few bytes, a line feed in a string, and a backslash outside one.
    pub fn pass(&mut self, text: &[u8], line: &mut u64) -> usize {
        // The second is 1 if the window before ended with the backslash of an escape.
        let (mut passed, mut carried) = (0, 0);
        for window in text.as_chunks().0 {
            let is = |sign: u8| move |bytes: u8x16| bytes.simd_eq(u8x16::splat(sign));
            let (backslashes, feeds) = (mask(window, is(b'\\')), mask(window, is(b'\n')));
            let escapes = first_of_pairs(backslashes & !carried);
            let escaped = escapes << 1 | carried;
            let in_strings =
                running_parity(mask(window, is(b'"')) & !escaped) ^ u64::from(self.in_string).wrapping_neg();
            // Square brackets differ from curly ones in one bit.
            let brackets = mask(window, |bytes| {
                let curly = bytes | u8x16::splat(0x20);
                is(b'{')(curly) | is(b'}')(curly)
            });
            let mut signs = (brackets | backslashes | feeds) & !in_strings | feeds & in_strings & !escaped;
            while signs != 0 {
                let at = signs.trailing_zeros() as usize;
                let in_string = in_strings >> at & 1 == 1;
                match window[at] {
                    b'[' | b'{' => self.depth += 1,
                    b']' | b'}' => self.depth -= 1,
                    b'\n' if !in_string => *line += 1,
                    _ => {
                        self.in_string = in_string;
                        return passed + at;
                    }
                }
                if self.depth == 0 {
                    self.in_string = false;
                    return passed + at + 1;
                }
                signs &= signs - 1;
            }
            (passed, carried, self.in_string) = (passed + WINDOW, escapes >> 63, in_strings >> 63 == 1);
        }
        passed + usize::from(carried == 1)
    }
}

/// A bit for each byte of `window` that `test` holds for.
#[inline(always)]
fn mask(window: &[u8; WINDOW], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let lanes = window.as_chunks().0.iter().map(|bytes| test(u8x16::from_array(*bytes)).to_bitmask());
    lanes.enumerate().fold(0, |bits, (lane, own)| bits | u64::from(own) << (16 * lane))
}

/// The first, third, fifth and so on of each run of `bits`.
#[inline(always)]
fn first_of_pairs(bits: u64) -> u64 {
    // Adding its first bit to a run clears the run.
    let from_odd = bits & bits.wrapping_add(bits & !(bits << 1) & EVEN_BITS);
    from_odd & !EVEN_BITS | bits & !from_odd & EVEN_BITS
}

/// Each bit says whether an odd number of `bits` are set up to it.
#[inline(always)]
fn running_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, shift| bits ^ bits << shift)
}
