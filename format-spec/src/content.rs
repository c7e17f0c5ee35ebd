use serde::{Deserialize, Serialize};

use crate::canonical::{SampleHash, encode_names, encode_schema};
use crate::error::{Error, damaged};
use crate::hash::Hash;
use crate::schema::Schema;

/// What a sequence of samples adds up to. Two of them join without the samples being read again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    samples: u64,
    logical_bytes: u64,
    digest: Residue,
}

/// Columns that were added together. They are hashed apart, so adding them reads no other column.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// Their names, sorted.
    pub columns: Vec<String>,
    /// What the samples add up to, if they had only these columns.
    #[serde(flatten)]
    pub content: Content,
}

/// How replacing some samples changes a [`Content`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Delta {
    digest: Residue,
    /// Modulo 2^64, since samples may shrink.
    logical_bytes: u64,
}

impl Delta {
    /// Replaces the sample `old`, which `following` others come after, with `new`.
    pub fn replace(&mut self, old: &SampleHash, new: &SampleHash, following: u64) {
        let difference = Residue::of(new).plus(Residue::reduce(PRIME - Residue::of(old).0));
        self.digest = self.digest.plus(difference.times(BASE.power(following)));
        self.logical_bytes = self.logical_bytes.wrapping_add(new.size).wrapping_sub(old.size);
    }
}

impl Content {
    /// How many samples there are.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// The summed lengths of their canonical encodings.
    pub fn logical_bytes(&self) -> u64 {
        self.logical_bytes
    }

    /// Adds one sample at the end.
    pub fn push(&mut self, sample: &SampleHash) {
        self.digest = self.digest.times(BASE).plus(Residue::of(sample));
        self.samples += 1;
        self.logical_bytes = self.logical_bytes.saturating_add(sample.size);
    }

    /// Adds the samples of `later` at the end.
    pub fn append(&mut self, later: &Self) {
        self.digest = self.digest.times(BASE.power(later.samples)).plus(later.digest);
        self.samples = self.samples.saturating_add(later.samples);
        self.logical_bytes = self.logical_bytes.saturating_add(later.logical_bytes);
    }

    /// Replaces the samples that `delta` does.
    pub fn apply(&mut self, delta: &Delta) {
        self.digest = self.digest.plus(delta.digest);
        self.logical_bytes = self.logical_bytes.wrapping_add(delta.logical_bytes);
    }

    /// Stands for `samples` samples that have not been hashed yet.
    pub fn unknown(samples: u64) -> Self {
        Self { samples, ..Self::default() }
    }

    /// The id of the dataset that holds these samples under `schema`.
    pub fn id(&self, schema: &Schema) -> Hash {
        self.id_with(schema, &[])
    }

    /// The same, where this is the first part and `added` are the others.
    pub fn id_with(&self, schema: &Schema, added: &[Part]) -> Hash {
        let mut hasher = blake3::Hasher::new_derive_key("shardctl 1 dataset id");
        hasher.update(&self.samples.to_le_bytes());
        hasher.update(&self.digest.0.to_le_bytes());
        hasher.update(&encode_schema(schema));
        let mut added = Vec::from_iter(added);
        added.sort_by_key(|part| &part.columns);
        for part in added {
            hasher.update(&encode_names(&part.columns));
            hasher.update(&part.content.digest.0.to_le_bytes());
        }
        hasher.finalize().into()
    }
}

const PRIME: u128 = (1 << 127) - 1;
/// The first 32 hexadecimal digits of the fraction of pi.
const BASE: Residue = Residue(0x243f_6a88_85a3_08d3_1319_8a2e_0370_7344);

/// A number modulo [`PRIME`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Residue(u128);

impl Residue {
    fn of(sample: &SampleHash) -> Self {
        Self::reduce(u128::from_le_bytes(sample.hash.bytes_at(0)))
    }

    fn reduce(value: u128) -> Self {
        let folded = (value & PRIME) + (value >> 127);
        Self(if folded >= PRIME { folded - PRIME } else { folded })
    }

    fn plus(self, other: Self) -> Self {
        Self::reduce(self.0 + other.0)
    }

    fn times(self, other: Self) -> Self {
        let (low, high) = self.0.carrying_mul(other.0, 0);
        // 2^128 is 2 modulo the prime, and `high` is below 2^126.
        Self::reduce(low).plus(Self::reduce(high << 1))
    }

    fn power(self, exponent: u64) -> Self {
        (0..u64::BITS - exponent.leading_zeros()).rev().fold(Self(1), |result, bit| {
            let squared = result.times(result);
            if exponent >> bit & 1 == 1 { squared.times(self) } else { squared }
        })
    }
}

impl From<Residue> for String {
    fn from(residue: Residue) -> Self {
        format!("{:032x}", residue.0)
    }
}

impl TryFrom<String> for Residue {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        match u128::from_str_radix(&text, 16) {
            Ok(value) if value < PRIME => Ok(Self(value)),
            _ => Err(damaged("the digest is not a hexadecimal number below 2^127 - 1")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn content(numbers: std::ops::Range<u32>) -> Content {
        let mut content = Content::default();
        for number in numbers {
            let hash = Hash::of(&number.to_le_bytes());
            content.push(&SampleHash { hash, size: number.into(), columns: 1, tokens: None });
        }
        content
    }

    #[test]
    fn parts_join_to_the_whole_at_any_split() {
        for split in 0..=70 {
            let mut joined = content(0..split);
            joined.append(&content(split..70));
            assert_eq!(joined, content(0..70));
        }
    }

    #[test]
    fn order_matters() {
        let mut swapped = content(5..10);
        swapped.append(&content(0..5));
        assert_ne!(swapped.digest, content(0..10).digest);
    }

    #[test]
    fn arithmetic_holds_at_the_edge_of_the_field() {
        let minus_one = Residue(PRIME - 1);
        assert_eq!(minus_one.times(minus_one), Residue(1));
        assert_eq!(minus_one.plus(Residue(1)), Residue(0));
        assert_eq!(Residue::reduce(u128::MAX), Residue(1));
        assert_eq!(Residue(2).power(127), Residue(1));
    }
}
