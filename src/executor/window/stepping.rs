//! Moves one state of an aggregate that has no kernel from frame to frame.
//!
//! Rows are added as a frame's end moves, and taken out by the inverse function as its start does. Where that cannot be
//! done, the state starts afresh.

use std::collections::VecDeque;

use ao_vector::accumulate::{Arguments, Frame, Reader};
use ao_vector::{BATCH_BYTES, BATCH_ROWS, Vector};

use crate::pg::aggregate::ForeignAggregate;

/// Enough for both edges of each piece of a frame.
const KEPT_CHUNKS: usize = 8;

pub struct Stepping {
    aggregate: ForeignAggregate,
    /// The pieces of the frame that the state is of, and its result.
    held: Vec<Frame>,
    result: Vector,
    /// The rows in the state.
    count: usize,
    chunks: Chunks,
}

/// The arguments of neighbouring rows.
struct Chunk {
    positions: Frame,
    /// For each position, its row of `values`, if it is aggregated.
    rows: Vec<Option<u32>>,
    values: Vec<Vector>,
}

/// The last ones used come first.
#[derive(Default)]
struct Chunks(VecDeque<Chunk>);

impl Chunks {
    /// Calls `visit` for each aggregated row, while it returns true. Arguments are computed ahead up to `limit`.
    fn visit(
        &mut self,
        mut rows: Frame,
        limit: i64,
        read: Reader<'_>,
        mut visit: impl FnMut(&[Vector], usize) -> bool,
    ) -> bool {
        while !rows.is_empty() {
            let Chunk { positions, rows: own, values } = self.holding(rows.start, limit, read);
            let end = rows.end.min(positions.end);
            let own = &own[(rows.start - positions.start) as usize..(end - positions.start) as usize];
            if !own.iter().flatten().all(|&row| visit(values, row as usize)) {
                return false;
            }
            rows.start = end;
        }
        true
    }

    fn holding(&mut self, position: i64, limit: i64, read: Reader<'_>) -> &Chunk {
        let known = self.0.iter().position(|chunk| chunk.positions.contains(&position));
        let chunk = known.and_then(|known| self.0.remove(known)).unwrap_or_else(|| {
            let wanted: Vec<_> = (position..limit).take(BATCH_ROWS).collect();
            let Arguments { len, taken, values } = read(&wanted).expect("what may raise errors declines nothing");
            let mut rows = vec![None; len];
            let taken = taken.unwrap_or_else(|| (0..len as u32).collect());
            (0..).zip(taken).for_each(|(row, offset)| rows[offset as usize] = Some(row));
            Chunk { positions: position..position + len as i64, rows, values }
        });
        self.0.truncate(KEPT_CHUNKS - 1);
        self.0.push_front(chunk);
        &self.0[0]
    }
}

/// For each frame, the first position after it that no later frame has.
fn reaches(frames: &[Frame]) -> Vec<i64> {
    let mut reaches: Vec<_> = frames.iter().map(|frame| frame.end).collect();
    for frame in (1..frames.len()).rev() {
        if frames[frame].start <= frames[frame - 1].end {
            reaches[frame - 1] = reaches[frame];
        }
    }
    reaches
}

impl Stepping {
    pub fn new(aggregate: ForeignAggregate) -> Self {
        Self { aggregate, held: Vec::new(), result: Vector::null(1), count: 0, chunks: Chunks::default() }
    }

    pub fn clear(&mut self) {
        self.held.clear();
        self.chunks.0.clear();
    }

    /// As [`ao_vector::accumulate::Sliding::evaluate`], but for only as many of the first frames as fit in a batch. It may
    /// raise errors.
    pub fn evaluate(&mut self, pieces: &[&[Frame]], read: Reader<'_>) -> Vector {
        let reaches: Vec<_> = pieces.iter().map(|frames| reaches(frames)).collect();
        let (mut results, mut sources) = (self.aggregate.result_builder(pieces[0].len()), Vec::new());
        for row in 0..pieces[0].len() {
            if !pieces.iter().map(|frames| &frames[row]).eq(&self.held) {
                if results.bytes() > BATCH_BYTES / 2 {
                    break;
                }
                let kept_end = if let [frames] = pieces { self.keep(&frames[row], read) } else { None };
                if kept_end.is_none() {
                    self.aggregate.restart();
                    self.count = 0;
                }
                self.held.clear();
                for (frames, reaches) in pieces.iter().zip(&reaches) {
                    self.add(kept_end.unwrap_or(frames[row].start)..frames[row].end, reaches[row], read);
                    self.held.push(frames[row].clone());
                }
                self.aggregate.push_result(0, 0, &mut results);
            } else if row == 0 {
                results.push(self.result.get(0));
            }
            sources.push(results.len() as u32 - 1);
        }
        let results = results.finish();
        self.result = results.slice(results.len - 1..results.len);
        results.take(&sources)
    }

    /// Takes out the rows before `frame`. Returns the end of those that are left, unless it must start afresh.
    fn keep(&mut self, frame: &Frame, read: Reader<'_>) -> Option<i64> {
        let Frame { start, end } = *self.held.first()?;
        (start == frame.start || (frame.start < end && self.aggregate.has_inverse())).then_some(())?;
        let remove = |values: &[Vector], row| {
            self.count -= 1;
            // As in PostgreSQL, the inverse function never has to bring back the initial state.
            if self.count == 0 {
                self.aggregate.restart();
            }
            self.count == 0 || self.aggregate.remove_row(values, row)
        };
        self.chunks.visit(start..frame.start, end, read, remove).then_some(end)
    }

    fn add(&mut self, rows: Frame, limit: i64, read: Reader<'_>) {
        self.chunks.visit(rows, limit, read, |values, row| {
            self.count += 1;
            self.aggregate.add_row(values, row);
            true
        });
    }
}
