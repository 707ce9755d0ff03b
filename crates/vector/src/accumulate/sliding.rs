//! An aggregate over frames of rows that only move forwards. States are merged and never taken apart, so no float is
//! subtracted, and no rows are combined unless some frame has them all.
//!
//! The edges of a batch's frames cut the rows into segments, each with a state. A frame is then a suffix of the
//! segments before a pivot, and a prefix of those after it. Rows that an earlier batch has read are mostly not read
//! again: its last frame is kept, and so are the states of aligned blocks, which form a segment tree.

use std::ops::Range;

use hashbrown::HashMap;

use super::{Accumulator, Output, Overflow};
use crate::group::Groups;
use crate::{BATCH_BYTES, BATCH_ROWS, Kind, Vector, interrupts};

/// Positions of rows.
pub type Frame = Range<i64>;

/// The rows of the smallest block.
const BLOCK_ROWS: i64 = 4096;
/// So many states may grow between two looks at their memory. A short value can stand for a `numeric` of 100,000 digits.
const UNCHECKED_STATES: usize = 128;
/// The group of an empty frame.
const EMPTY: u32 = 0;

/// Why there are no results.
#[derive(Debug, PartialEq)]
pub enum Stop {
    /// Fewer frames at a time may succeed.
    Declined,
    Overflow(Overflow),
}

impl From<Overflow> for Stop {
    fn from(overflow: Overflow) -> Self {
        Self::Overflow(overflow)
    }
}

/// The arguments for the first `len` of some positions.
pub struct Arguments {
    pub len: usize,
    /// Which of them are aggregated, unless all are. `values` has just these, and no NULL.
    pub taken: Option<Vec<u32>>,
    pub values: Vec<Vector>,
}

/// It is given positions that ascend, and may decline.
pub type Reader<'a> = &'a mut dyn FnMut(&[i64]) -> Option<Arguments>;

/// One exported state.
type State = Vec<Vector>;
/// By their first row and their length.
type Blocks = HashMap<(i64, i64), State, foldhash::fast::FixedState>;

pub struct Sliding {
    accumulator: Box<dyn Accumulator>,
    output: Output,
    /// For each piece, the last frame and its state.
    last: Vec<(Frame, State)>,
    blocks: Blocks,
    /// How many blocks were left when the needless ones last went.
    blocks_kept: usize,
}

impl Sliding {
    pub fn new(accumulator: Box<dyn Accumulator>, output: Output) -> Self {
        Self { accumulator, output, last: Vec::new(), blocks: Blocks::default(), blocks_kept: 0 }
    }

    pub fn clear(&mut self) {
        self.last.clear();
        self.blocks.clear();
        self.blocks_kept = 0;
    }

    /// A result for each frame. Frames come in pieces, since some of their rows may be excluded: `pieces[p][f]` is piece
    /// `p` of frame `f`. Neither edge of a piece ever moves back, also from one call that succeeds to the next. Where a
    /// piece starts where the last one did, the rows of that one are not asked for.
    pub fn evaluate(&mut self, pieces: &[&[Frame]], read: Reader<'_>) -> Result<Vector, Stop> {
        let count = pieces[0].len();
        self.accumulator.clear();
        let mut round = Round {
            accumulator: &mut *self.accumulator,
            blocks: &mut self.blocks,
            read,
            groups: EMPTY + 1,
            waiting: Default::default(),
            steps: Vec::new(),
            most_width: if count == 1 { usize::MAX } else { BATCH_BYTES / (count * pieces.len()) },
            most_memory: if count == 1 { usize::MAX } else { BATCH_BYTES },
        };
        let of_piece = |(piece, frames): (usize, &&[Frame])| round.states_of(frames, self.last.get(piece));
        let states: Vec<_> = pieces.iter().enumerate().map(of_piece).collect::<Result<_, _>>()?;
        let mut groups = match &states[..] {
            [only] => only.clone(),
            _ => (0..count).map(|frame| round.union(states.iter().map(|groups| groups[frame]))).collect(),
        };
        round.run_steps()?;

        let mut distinct = groups.clone();
        distinct.dedup();
        let mut results = self.accumulator.finish(self.output, &distinct)?;
        if distinct.len() < count {
            let mut place = 0;
            for group in &mut groups {
                place += usize::from(distinct[place] != *group);
                *group = place as u32;
            }
            results = results.take(&groups);
        }
        let last = |(frames, groups): (&&[Frame], &Vec<u32>)| {
            (frames[count - 1].clone(), self.accumulator.export(&groups[count - 1..]))
        };
        self.last = pieces.iter().zip(&states).map(last).collect();
        if self.blocks.len() > 2 * self.blocks_kept {
            self.blocks.retain(|&(start, _), _| start >= self.last[0].0.start);
            self.blocks_kept = self.blocks.len();
        }
        Ok(results)
    }
}

/// The work for one batch of frames.
struct Round<'a> {
    accumulator: &'a mut dyn Accumulator,
    blocks: &'a mut Blocks,
    read: Reader<'a>,
    groups: u32,
    /// Positions that are yet to be read, and their groups.
    waiting: (Vec<i64>, Vec<u32>),
    /// For [`Accumulator::merge_within`].
    steps: Vec<(u32, u32)>,
    /// Each frame may get a copy of a string, so longer ones are declined.
    most_width: usize,
    most_memory: usize,
}

impl Round<'_> {
    /// The first of `count` new groups.
    fn allocate(&mut self, count: usize) -> u32 {
        self.groups += count as u32;
        self.groups - count as u32
    }

    /// A group that will hold the states of these.
    fn union(&mut self, parts: impl Iterator<Item = u32>) -> u32 {
        let group = self.allocate(1);
        self.steps.extend(parts.map(|part| (group, part)));
        group
    }

    fn run_steps(&mut self) -> Result<(), Stop> {
        self.accumulator.grow(self.groups as usize);
        for steps in std::mem::take(&mut self.steps).chunks(UNCHECKED_STATES) {
            self.accumulator.merge_within(steps)?;
            self.check_memory()?;
        }
        Ok(())
    }

    fn check_memory(&self) -> Result<(), Stop> {
        if self.accumulator.memory() > self.most_memory { Err(Stop::Declined) } else { Ok(()) }
    }

    fn update(&mut self, groups: Vec<u32>, values: &[Vector]) -> Result<(), Stop> {
        let are_fixed = values.iter().all(|values| values.kind() != Some(Kind::Bytes));
        let most = if are_fixed { BATCH_ROWS } else { UNCHECKED_STATES };
        for (first, groups) in (0..).step_by(most).zip(groups.chunks(most)) {
            let values: Vec<_> = values.iter().map(|values| values.slice(first..first + groups.len())).collect();
            self.accumulator.update(&Groups::Each(groups.to_vec()), &values)?;
            self.check_memory()?;
        }
        Ok(())
    }

    /// For each frame, the group that will hold its state.
    fn states_of(&mut self, frames: &[Frame], last: Option<&(Frame, State)>) -> Result<Vec<u32>, Stop> {
        let filled = || frames.iter().filter(|frame| !frame.is_empty());
        let mut cuts: Vec<_> = filled().map(|frame| frame.start).chain(filled().map(|frame| frame.end)).collect();
        cuts.sort();
        cuts.dedup();
        let first = self.allocate(cuts.len());
        let segment = |index: usize| first + index as u32;

        // `prefix` has the segments from `pivot` to `reached`. Each one before has become the suffix that it starts.
        let (mut pivot, mut reached, mut prefix) = (0, 0, EMPTY);
        let (mut low, mut high, mut previous) = (0, 0, (&(0..0), EMPTY));
        let mut groups = Vec::with_capacity(frames.len());
        for frame in frames {
            if frame.is_empty() || frame == previous.0 {
                groups.push(if frame.is_empty() { EMPTY } else { previous.1 });
                continue;
            }
            while cuts[low] < frame.start {
                low += 1;
            }
            while cuts[high] < frame.end {
                high += 1;
            }
            if low >= reached {
                (pivot, reached, prefix) = (low, low, EMPTY);
            }
            for index in reached..high {
                self.fill(segment(index), cuts[index]..cuts[index + 1], last)?;
            }
            if low > pivot {
                self.steps.extend((low..high - 1).rev().map(|index| (segment(index), segment(index + 1))));
                (pivot, prefix) = (high, EMPTY);
            } else if prefix == EMPTY && reached + 1 == high {
                prefix = segment(reached);
            } else if reached < high {
                prefix = self.union(std::iter::once(prefix).chain((reached..high).map(segment)));
            }
            reached = high;
            let group = match prefix {
                _ if low == pivot => prefix,
                EMPTY => segment(low),
                _ => self.union([segment(low), prefix].into_iter()),
            };
            groups.push(group);
            previous = (frame, group);
        }
        self.read_waiting()?;
        Ok(groups)
    }

    /// Aggregates a segment.
    #[inline]
    fn fill(&mut self, group: u32, mut rows: Frame, last: Option<&(Frame, State)>) -> Result<(), Stop> {
        let Some((known, state)) = last.filter(|(known, _)| rows.start < known.end) else {
            return self.add_rows(group, rows);
        };
        if known.start == rows.start && known.end <= rows.end {
            self.add_state(group, state)?;
            return self.add_rows(group, known.end..rows.end);
        }
        let (aligned, end) = ((rows.start as u64).next_multiple_of(BLOCK_ROWS as u64) as i64, rows.end.min(known.end));
        if aligned + BLOCK_ROWS <= end {
            self.add_rows(group, rows.start..aligned)?;
            rows.start = aligned;
            while rows.start + BLOCK_ROWS <= end {
                let len = 1 << rows.start.trailing_zeros().min((end - rows.start).ilog2());
                let state = self.block(rows.start, len)?;
                self.add_state(group, &state)?;
                rows.start += len;
            }
        }
        self.add_rows(group, rows)
    }

    fn block(&mut self, start: i64, len: i64) -> Result<State, Stop> {
        if let Some(state) = self.blocks.get(&(start, len)) {
            return Ok(state.clone());
        }
        self.read_waiting()?;
        let group = self.allocate(1);
        if len == BLOCK_ROWS {
            self.add_rows(group, start..start + len)?;
            self.read_waiting()?;
        } else {
            for half in [start, start + len / 2] {
                let state = self.block(half, len / 2)?;
                self.add_state(group, &state)?;
            }
        }
        let state = self.accumulator.export(&[group]);
        self.blocks.insert((start, len), state.clone());
        Ok(state)
    }

    fn check_width(&self, values: &[Vector]) -> Result<(), Stop> {
        if values.iter().any(|values| values.longest_string() > self.most_width) { Err(Stop::Declined) } else { Ok(()) }
    }

    fn add_state(&mut self, group: u32, state: &State) -> Result<(), Stop> {
        self.check_width(state)?;
        self.read_waiting()?;
        Ok(self.accumulator.merge(&Groups::single(group, 1), state)?)
    }

    #[inline]
    fn add_rows(&mut self, group: u32, rows: Frame) -> Result<(), Stop> {
        for position in rows {
            self.waiting.0.push(position);
            self.waiting.1.push(group);
            if self.waiting.0.len() == BATCH_ROWS {
                self.read_waiting()?;
            }
        }
        Ok(())
    }

    fn read_waiting(&mut self) -> Result<(), Stop> {
        interrupts::check();
        self.accumulator.grow(self.groups as usize);
        let mut done = 0;
        while done < self.waiting.0.len() {
            let Arguments { len, taken, values } = (self.read)(&self.waiting.0[done..]).ok_or(Stop::Declined)?;
            self.check_width(&values)?;
            let groups = &self.waiting.1[done..done + len];
            let of_taken = |taken: Vec<u32>| taken.iter().map(|&row| groups[row as usize]).collect();
            self.update(taken.map_or_else(|| groups.to_vec(), of_taken), &values)?;
            done += len;
        }
        self.waiting.0.clear();
        self.waiting.1.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::integer::IntegerSum;
    use super::super::states::boxed;
    use super::*;
    use crate::Scalar;

    fn step() -> impl Strategy<Value = i64> {
        prop_oneof![8 => 0..3i64, 1 => 0..20_000i64]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn each_frame_has_just_its_rows(
            width in 0..50_000i64,
            steps in prop::collection::vec((step(), step()), 1..60),
            batch in 1..20usize,
        ) {
            let advance = |frame: &mut Frame, &(head, tail): &(i64, i64)| {
                *frame = frame.start + head..(frame.end + tail).max(frame.start + head);
                Some(frame.clone())
            };
            let frames: Vec<_> = steps.iter().scan(0..width, advance).collect();
            let mut sliding = Sliding::new(boxed(IntegerSum), Output::Value);
            let mut read = |positions: &[i64]| {
                let some = &positions[..positions.len().min(700)];
                Some(Arguments { len: some.len(), taken: None, values: vec![Vector::of_integers(some.to_vec())] })
            };
            for frames in frames.chunks(batch) {
                let sums = sliding.evaluate(&[frames], &mut read).unwrap();
                for (row, Frame { start, end }) in frames.iter().enumerate() {
                    let sum = Scalar::Int((start + end - 1) * (end - start) / 2);
                    prop_assert_eq!(sums.get(row), if start == end { Scalar::Null } else { sum });
                }
            }
        }
    }
}
