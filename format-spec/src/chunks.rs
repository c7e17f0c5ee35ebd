//! Large binary values: which they are, and where their chunks end.

use bytes::{Buf, Bytes};
use fastcdc::v2020::FastCDC;

/// A binary value of more bytes than this is *large*, and is stored in chunks outside its row.
pub const LARGE_BYTES: u64 = 1 << 20;

const SHORTEST: usize = 32 << 10;
const USUAL: usize = 64 << 10;
const LONGEST: usize = 128 << 10;

/// Cuts one value into chunks, at places that depend on the bytes around them, and not on how they arrive.
#[derive(Default)]
pub struct Splitter {
    /// Too few bytes to know where their chunk ends.
    rest: Bytes,
}

fn first_length(bytes: &[u8]) -> usize {
    FastCDC::new(bytes, SHORTEST, USUAL, LONGEST).cut(0, bytes.len()).1
}

impl Splitter {
    /// Takes the next bytes of the value, and gives the chunks that are now known.
    pub fn push(&mut self, mut more: Bytes) -> Vec<Bytes> {
        let mut chunks = Vec::new();
        while self.rest.len() + more.len() >= LONGEST {
            if self.rest.is_empty() {
                chunks.push(more.split_to(first_length(&more)));
                continue;
            }
            let mut joined = [&self.rest[..], &more[..LONGEST - self.rest.len()]].concat();
            joined.truncate(first_length(&joined));
            let from_rest = joined.len().min(self.rest.len());
            self.rest.advance(from_rest);
            more.advance(joined.len() - from_rest);
            chunks.push(joined.into());
        }
        self.rest = [&self.rest[..], &more[..]].concat().into();
        chunks
    }

    /// The last chunks.
    pub fn finish(mut self) -> Vec<Bytes> {
        let next = || (!self.rest.is_empty()).then(|| self.rest.split_to(first_length(&self.rest)));
        std::iter::from_fn(next).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_do_not_depend_on_how_the_bytes_arrive() {
        let mut value = vec![0; 1_500_001];
        blake3::Hasher::new().finalize_xof().fill(&mut value[..1_200_000]);
        let whole = FastCDC::new(&value, SHORTEST, USUAL, LONGEST);
        let expected = Vec::from_iter(whole.map(|chunk| &value[chunk.offset..][..chunk.length]));
        for step in [1000, LONGEST - 1, LONGEST, 300_007, value.len()] {
            let mut splitter = Splitter::default();
            let mut chunks = Vec::from_iter(
                value.chunks(step).flat_map(|more| splitter.push(Bytes::copy_from_slice(more))),
            );
            chunks.extend(splitter.finish());
            assert!(chunks == expected, "{step}");
        }
    }
}
