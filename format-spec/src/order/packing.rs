//! Where the texts of a tokenized dataset lie when they are packed into sequences of one length.

use crate::hash::Hash;

/// Packing starts afresh after this many texts, so a reader can begin at any group.
pub const GROUP_TEXTS: u64 = 8192;
/// A whole text may go into any of the last so many sequences. More would pad less, and read further afield.
const OPEN_SEQUENCES: usize = 16;

/// Whether a text may lie in several sequences, and if not, what becomes of one that is longer than they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// The texts follow each other without a gap.
    Split,
    /// A reader refuses a dataset that has a longer one.
    Whole,
    /// Only its start is kept.
    Cut,
    /// It is left out.
    Skip,
}

/// All that decides the samples of a packed dataset, apart from its source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    /// The column of token ids.
    pub column: String,
    /// The tokens in a sequence, at least 1.
    pub length: u32,
    /// How texts are fitted in.
    pub fit: Fit,
    /// The id that fills what is left of a sequence.
    pub pad: i64,
    /// Whether there is a column `position_ids`.
    pub positions: bool,
    /// Whether the column `mask` is packed too.
    pub mask: bool,
}

/// A text among the tokens of its group's sequences, laid end to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    /// Where its first token lies.
    pub start: u64,
    /// How many of its tokens are kept.
    pub length: u32,
    /// Its number in the group.
    pub text: u32,
}

impl Placed {
    /// Where the token after its last lies.
    pub fn end(&self) -> u64 {
        self.start + u64::from(self.length)
    }
}

impl Packing {
    /// The id of the dataset `source`, packed in this way.
    pub fn id(&self, source: Hash) -> Hash {
        let Self { column, length, fit, pad, positions, mask } = self;
        let (fit, pad) = match fit {
            Fit::Split => ("split", &0),
            Fit::Whole => ("whole", pad),
            Fit::Cut => ("cut", pad),
            Fit::Skip => ("skip", pad),
        };
        let (positions, mask) = (u8::from(*positions), u8::from(*mask));
        Hash::of(
            format!("shardctl packed 1 {source} {length} {fit} {pad} {positions} {mask} {column}").as_bytes(),
        )
    }

    /// How many of a text's `tokens` are kept.
    pub fn kept(&self, tokens: u32) -> u32 {
        match self.fit {
            Fit::Split => tokens,
            Fit::Cut => tokens.min(self.length),
            Fit::Whole | Fit::Skip if tokens > self.length => 0,
            Fit::Whole | Fit::Skip => tokens,
        }
    }

    /// The texts of one group, which have these `lengths`, sorted by where they lie. Also where the next group starts.
    pub fn place(&self, lengths: &[u32]) -> (Vec<Placed>, u64) {
        let kept =
            (0..).zip(lengths.iter().map(|tokens| self.kept(*tokens))).filter(|(_, length)| *length > 0);
        let mut placed = Vec::with_capacity(lengths.len());
        if self.fit == Fit::Split {
            let mut start = 0;
            for (text, length) in kept {
                placed.push(Placed { start, length, text });
                start += u64::from(length);
            }
            return (placed, start);
        }
        let (mut filled, size) = (Vec::<u32>::new(), u64::from(self.length));
        for (text, length) in kept {
            let mut open = filled.len().saturating_sub(OPEN_SEQUENCES)..filled.len();
            let sequence = open.find(|at| length <= self.length - filled[*at]).unwrap_or(filled.len());
            filled.resize(filled.len().max(sequence + 1), 0);
            placed.push(Placed { start: sequence as u64 * size + u64::from(filled[sequence]), length, text });
            filled[sequence] += length;
        }
        placed.sort_unstable_by_key(|placed| placed.start);
        (placed, filled.len() as u64 * size)
    }
}
