//! A stable sort of batches within a memory limit: it sorts runs of rows, and merges them.

use std::collections::VecDeque;
use std::rc::Rc;

use ao_vector::{BATCH_ROWS, Batch, BatchBuffer, size, wire};

use super::order::RowOrder;
use crate::executor::exchange::Partition;
use crate::pg::team::{FilePlace, Team};

/// A longer run would keep a cancel waiting, and be no faster.
const MOST_RUN_ROWS: usize = 1 << 19;
const MOST_RUN_BYTES: usize = 256 << 20;
/// Below this, a run would not hold one batch.
const LEAST_BYTES: usize = 256 << 10;
/// What sorting takes for each row: its rank, its word and its place.
const WORKING_BYTES: usize = 32;
/// The most runs in one merge.
pub(super) const MERGE_WIDTH: usize = 32;

/// Rows in order.
enum SortedRun {
    Held {
        rows: Batch,
        order: Vec<u32>,
        taken: usize,
    },
    Filed(VecDeque<(FilePlace, usize)>),
    /// From another process.
    Received(Partition),
}

/// Each batch as one piece, or as several where a merge within `memory` would have no room for it: sorting can bring the
/// few wide rows together.
fn for_each_piece(memory: usize, batches: impl Iterator<Item = Batch>, mut take: impl FnMut(&Batch)) {
    for batch in batches {
        let mut waiting = vec![batch];
        while let Some(rows) = waiting.pop() {
            if size::fit(&rows.columns, memory / MERGE_WIDTH) {
                take(&rows);
            } else {
                waiting.extend([rows.slice(rows.len / 2..rows.len), rows.slice(0..rows.len / 2)]);
            }
        }
    }
}

impl SortedRun {
    fn sort(mut buffered: BatchBuffer, order: &RowOrder) -> Self {
        let rows = buffered.take_all();
        Self::Held { order: order.sorted(&rows), rows, taken: 0 }
    }

    fn file(team: &Team, memory: usize, batches: impl Iterator<Item = Batch>) -> Self {
        let (mut pieces, mut bytes) = (VecDeque::new(), Vec::new());
        for_each_piece(memory, batches, |rows| {
            bytes.clear();
            wire::write(rows, &mut bytes);
            pieces.push_back((team.append(&bytes), bytes.len()));
        });
        Self::Filed(pieces)
    }

    /// At most `most` rows, unless they were filed together.
    fn next(&mut self, team: &Team, most: usize) -> Option<Batch> {
        crate::pg::check_for_interrupts();
        match self {
            Self::Held { rows, order, taken } => {
                let next = order[*taken..].chunks(most).next()?;
                *taken += next.len();
                Some(rows.take(next))
            }
            Self::Filed(pieces) => {
                let (place, len) = pieces.pop_front()?;
                let mut bytes = vec![0; len];
                team.read(place, &mut bytes);
                Some(wire::read(&bytes))
            }
            Self::Received(pieces) => pieces.next(),
        }
    }
}

/// A run, and the rows of it that are in memory, of which the first `merged` have gone.
struct Head {
    run: SortedRun,
    rows: Batch,
    merged: usize,
}

struct Merge {
    heads: Vec<Head>,
    /// The rows of the last round.
    ready: Option<SortedRun>,
}

impl Merge {
    fn new(mut runs: Vec<SortedRun>) -> Self {
        let ready = if runs.len() == 1 { runs.pop() } else { None };
        Self { heads: runs.into_iter().map(|run| Head { run, rows: Batch::default(), merged: 0 }).collect(), ready }
    }

    fn next(&mut self, order: &RowOrder, team: &Team, most: usize) -> Option<Batch> {
        loop {
            if let Some(batch) = self.ready.as_mut().and_then(|ready| ready.next(team, most)) {
                return Some(batch);
            }
            self.heads.retain_mut(|head| {
                head.merged < head.rows.len
                    || head.run.next(team, most).map(|rows| (head.rows, head.merged) = (rows, 0)).is_some()
            });
            self.ready = None;
            self.ready = Some(SortedRun::sort(self.take_round(order)?, order));
        }
    }

    /// The rows that come before any that is not in memory yet.
    fn take_round(&mut self, order: &RowOrder) -> Option<BatchBuffer> {
        let last_of = |run: usize| (&self.heads[run].rows, self.heads[run].rows.len as u32 - 1);
        let limiting = (0..self.heads.len()).min_by(|&left, &right| order.compare(last_of(left), last_of(right)))?;
        let end_of = |(run, head): (usize, &Head)| {
            let (mut low, mut high) = (head.merged, head.rows.len);
            while low < high {
                let middle = low.midpoint(high);
                // Among equal rows, those of earlier runs come first.
                let ordering = order.compare((&head.rows, middle as u32), last_of(limiting)).then(run.cmp(&limiting));
                if ordering.is_le() { low = middle + 1 } else { high = middle }
            }
            if run == limiting { head.rows.len } else { low }
        };
        let (ends, mut round): (Vec<_>, _) =
            (self.heads.iter().enumerate().map(end_of).collect(), BatchBuffer::default());
        for (head, end) in self.heads.iter_mut().zip(ends).filter(|(head, end)| head.merged < *end) {
            round.push(head.rows.slice(std::mem::replace(&mut head.merged, end)..end));
        }
        Some(round)
    }
}

/// It takes all its rows, and then returns them. Without an error, call [`Sorter::clear`] before it goes.
pub struct Sorter {
    order: Rc<RowOrder>,
    memory: usize,
    /// For its temporary file.
    team: Team,
    unsorted: BatchBuffer,
    runs: Vec<SortedRun>,
    held_bytes: usize,
    /// So many rows of each run fit in memory during a merge.
    piece_rows: usize,
    merge: Option<Merge>,
}

impl Sorter {
    pub fn new(order: Rc<RowOrder>, memory: usize) -> Self {
        Self {
            order,
            memory: memory.max(LEAST_BYTES),
            team: Team::alone(),
            unsorted: BatchBuffer::default(),
            runs: Vec::new(),
            held_bytes: 0,
            piece_rows: BATCH_ROWS,
            merge: None,
        }
    }

    fn unsorted_bytes(&self) -> usize {
        self.unsorted.bytes() + self.unsorted.rows() * WORKING_BYTES
    }

    pub fn push(&mut self, batch: Batch) {
        self.unsorted.push(batch);
        let bytes = self.unsorted_bytes();
        if self.unsorted.rows() < MOST_RUN_ROWS && bytes < (self.memory / 2).min(MOST_RUN_BYTES) {
            return;
        }
        let mut run = self.sort_unsorted();
        if self.held_bytes + bytes < self.memory / 2 {
            self.held_bytes += bytes;
            self.runs.push(run);
        } else {
            self.runs.push(SortedRun::file(
                &self.team,
                self.memory,
                std::iter::from_fn(|| run.next(&self.team, self.piece_rows)),
            ));
        }
    }

    pub fn next(&mut self) -> Option<Batch> {
        if self.merge.is_none() {
            self.merge = Some(Merge::new(self.take_runs()));
        }
        self.merge.as_mut()?.next(&self.order, &self.team, self.piece_rows)
    }

    /// Follows the last row. Gives up its rows in pieces, each with the number of its run, below [`MERGE_WIDTH`].
    pub(super) fn send(&mut self, mut write: impl FnMut(usize, &Batch)) {
        for (number, mut run) in self.take_runs().into_iter().enumerate() {
            let rows = std::iter::from_fn(|| run.next(&self.team, self.piece_rows));
            for_each_piece(self.memory, rows, |piece| write(number, piece));
        }
    }

    /// Follows the last row. Adds the runs that others have sent, which `runs` may wait for.
    pub(super) fn receive<I: Iterator<Item = Partition>>(&mut self, runs: impl FnOnce() -> I) {
        self.runs = self.take_runs();
        self.runs.extend(runs().map(SortedRun::Received));
    }

    /// All its rows, in no more runs than one merge takes.
    fn take_runs(&mut self) -> Vec<SortedRun> {
        if self.unsorted.rows() > 0 {
            let last = self.sort_unsorted();
            self.runs.push(last);
        }
        let mut runs = std::mem::take(&mut self.runs);
        // Only neighbours are merged, which keeps ties in order, and no more of them than it takes.
        let mut first = 0;
        while runs.len() > MERGE_WIDTH {
            let count = MERGE_WIDTH.min(runs.len() - MERGE_WIDTH + 1);
            first = if first + count > runs.len() { 0 } else { first };
            let mut merge = Merge::new(runs.drain(first..first + count).collect());
            let rows = std::iter::from_fn(|| merge.next(&self.order, &self.team, self.piece_rows));
            runs.insert(first, SortedRun::file(&self.team, self.memory, rows));
            first += 1;
        }
        runs
    }

    fn sort_unsorted(&mut self) -> SortedRun {
        let fitting = self.memory / 2 / MERGE_WIDTH / self.unsorted.bytes().div_ceil(self.unsorted.rows()).max(1);
        self.piece_rows = self.piece_rows.min(fitting.max(1));
        SortedRun::sort(std::mem::take(&mut self.unsorted), &self.order)
    }

    /// Forgets its rows and removes its file. Returns the bytes that it wrote there.
    pub fn clear(&mut self) -> u64 {
        let mut old = std::mem::replace(self, Self::new(self.order.clone(), self.memory));
        old.team.restart();
        old.team.spilled_bytes()
    }
}
