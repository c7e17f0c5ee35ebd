//! The order of one dataset: units, dealt to lanes, and shuffled a window at a time.

use std::ops::Range;

use super::permutation::{Permutation, key};
use super::{Source, scale};

const UNIT_BYTES: u64 = 1 << 20;
const UNITS_A_WINDOW: u64 = 8;
/// A shorter lane would leave an epoch little to shuffle.
const SHORTEST_LANE: u64 = 16;

/// How many of `lanes` the shuffle of a dataset with this many samples uses.
#[doc(hidden)]
pub fn lanes_in_use(samples: u64, mut lanes: u32) -> u32 {
    while lanes > 1 && samples < SHORTEST_LANE * u64::from(lanes) {
        lanes /= 2;
    }
    lanes
}

/// `total` items in `parts` runs whose lengths differ by at most one. `phase` moves the long ones.
#[derive(Clone, Copy, Debug)]
struct Split {
    total: u64,
    parts: u64,
    phase: u64,
}

impl Split {
    fn part(&self, part: u64) -> Range<u64> {
        scale(part, self.total, self.phase, self.parts)..scale(part + 1, self.total, self.phase, self.parts)
    }

    fn part_of(&self, item: u64) -> u64 {
        scale(item, self.parts, self.parts - 1 - self.phase, self.total)
    }

    fn long_parts(&self) -> u64 {
        self.total % self.parts
    }
}

/// Some units of a lane, whose samples are shuffled together.
#[derive(Clone, Debug)]
struct Window {
    pass: u64,
    /// The part of the lane that it fills.
    offsets: Range<u64>,
    permutation: Permutation,
    /// Where each unit starts in the window, and its samples.
    units: Vec<(u64, Range<u64>)>,
}

#[derive(Clone, Debug)]
pub(super) struct Lanes {
    seed: Option<u64>,
    /// The number of the source in its mix.
    source: u64,
    count: u64,
    units: Split,
    /// The last window of each lane.
    windows: Vec<Option<Box<Window>>>,
}

impl Lanes {
    pub fn new(of: &Source, source: u64, seed: Option<u64>, lanes: u32) -> Self {
        let lanes = if seed.is_some() { lanes_in_use(of.samples, lanes) } else { 1 };
        let count = u64::from(lanes);
        let by_size = scale(of.logical_bytes, 1, count * UNIT_BYTES / 2, count * UNIT_BYTES);
        let units =
            Split { total: of.samples, parts: count * by_size.min(of.samples / count).max(1), phase: 0 };
        Self { seed, source, count, units, windows: vec![None; lanes as usize] }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Which lane fills this index of a pass.
    pub fn turn(&self, index: u64) -> u64 {
        index & (self.count - 1)
    }

    /// The sample at this index of a pass, and its unit.
    pub fn sample(&mut self, pass: u64, index: u64) -> (u64, Range<u64>) {
        let Some(seed) = self.seed else { return (index, self.units.part(self.units.part_of(index))) };
        let offset = index >> self.count.trailing_zeros();
        let window = self.window(seed, pass, self.turn(index), offset);
        let place = window.permutation.at(offset - window.offsets.start);
        let (start, unit) = &window.units[window.units.partition_point(|(start, _)| *start <= place) - 1];
        (unit.start + (place - start), unit.clone())
    }

    pub fn window_end(&mut self, pass: u64, index: u64) -> Option<u64> {
        let count = self.count;
        Some(self.window(self.seed?, pass, 0, index / count).offsets.end * count)
    }

    fn window(&mut self, seed: u64, pass: u64, lane: u64, offset: u64) -> &Window {
        let at = usize::try_from(lane).unwrap_or_default();
        let last = self.windows[at].take().filter(|last| last.pass == pass && last.offsets.contains(&offset));
        let window = last.unwrap_or_else(|| Box::new(self.lay_out(seed, pass, lane, offset)));
        self.windows[at].insert(window)
    }

    fn lay_out(&self, seed: u64, pass: u64, lane: u64, offset: u64) -> Window {
        let lane_key = |purpose| key(purpose, &[seed, self.source, pass, lane]);
        let parts = self.units.parts / self.count;
        let total = (self.units.total - lane).div_ceil(self.count);
        let places = Split { total, parts, phase: lane_key("phase") % parts };
        let short_length = self.units.total / self.units.parts;
        let long = total - short_length * parts;
        let long_order = Permutation::new(lane_key("long places"), long);
        let short_order = Permutation::new(lane_key("short places"), parts - long);

        let windows = Split { total: parts, parts: parts.div_ceil(UNITS_A_WINDOW), phase: 0 };
        let number = windows.part_of(places.part_of(offset));
        let own = windows.part(number);
        let offsets = places.part(own.start).start..places.part(own.end - 1).end;
        let unit_at = |place| {
            let Range { start, end } = places.part(place);
            let long_before = start - place * short_length;
            let card = match end - start > short_length {
                true => long_order.at(long_before),
                false => long + short_order.at(place - long_before),
            };
            (start - offsets.start, self.units.part(self.dealt(seed, card * self.count + lane)))
        };
        let units = own.map(unit_at).collect();
        let window_key = key("window", &[seed, self.source, pass, lane, number]);
        Window {
            pass,
            permutation: Permutation::new(window_key, offsets.end - offsets.start),
            offsets,
            units,
        }
    }

    /// The unit that is dealt as this card. The long units go first, so lanes get equally many.
    fn dealt(&self, seed: u64, card: u64) -> u64 {
        let (all, long) = (self.units.parts, self.units.long_parts());
        let shuffled =
            |purpose, size, index| Permutation::new(key(purpose, &[seed, self.source]), size).at(index);
        if card < long {
            scale(shuffled("long units", long, card), all, all - 1, long)
        } else {
            scale(shuffled("short units", all - long, card - long), all, 0, all - long)
        }
    }
}
