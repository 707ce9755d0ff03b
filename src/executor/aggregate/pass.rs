//! Takes groupings from their first row to their last result, within a memory limit and across processes.
//!
//! A grouping that outgrows its memory hands its partial groups to a partitioner, split by hash, and starts afresh. In a
//! parallel plan every grouping does so at the end too. Each partition is then finished by whichever process claims
//! it, and is split again if it is still too large. Where states cannot be merged, the groups in memory stay there,
//! and it is the rows of other groups that go to the partitioner.
//!
//! A grouping may have heirs, with some of its keys. They get its groups before it parts with them, and when the input ends.

use std::ops::Range;
use std::rc::Rc;

use ao_vector::accumulate::{Output, Overflow};
use ao_vector::grouping::{Exported, Grouping};
use ao_vector::{BATCH_BYTES, BATCH_ROWS, Batch, BatchBuffer};
use pgrx::PgSqlErrorCode;

use crate::executor::partitioner::HashPartitioner;
use crate::pg::team::Team;
use crate::pg::{self, Error};

/// Past this, a table is slower to fill than partitions are, and too slow to grow between two checks for interrupts.
const MOST_GROUPS: usize = 1 << 21;
const MOST_BYTES: usize = 1 << 30;
/// Below this, a table would not hold the groups of one batch.
const LEAST_BYTES: usize = 256 << 10;

/// Groups go to the partitioner as soon as they no longer fit the CPU's cache, unless this share has been there before.
const CACHED_BYTES: usize = 4 << 20;
const RETURNING_SHARE: f64 = 0.5;
/// They also stay if a batch brings new ones at less than this share of the rate so far, since few more will come.
const DWINDLING_SHARE: f64 = 0.6;

/// How many groups are split into partitions at a time.
const GROUPS_PER_ROUND: usize = 1 << 17;
/// Results of PostgreSQL's own aggregates may be large.
const UNMERGEABLE_BATCH_ROWS: usize = 64;

/// A grouping, and what is wanted of it.
pub(super) struct Member {
    pub(super) grouping: Grouping,
    outputs: Vec<(usize, Output)>,
    progress: Progress,
}

/// A member that takes another's partial groups in place of the input's rows.
pub(super) struct Heir {
    pub(super) member: usize,
    pub(super) source: usize,
    /// Its keys, among the first `source_keys` columns of those groups. It takes all the later columns too.
    pub(super) keys: Vec<usize>,
    pub(super) source_keys: usize,
}

/// What a member is given.
#[derive(Clone, Copy, PartialEq)]
enum Intake {
    Rows,
    FinerGroups,
    /// Its own partial groups, from a partition.
    OwnGroups,
}

/// What starts anew with each partition.
#[derive(Default)]
struct Progress {
    /// Whether some of the input has gone to the present partitioner.
    has_overflowed: bool,
    exported: Exported,
    /// The rows that the groups in memory stand for.
    rows: usize,
    /// How often the groups have been given twice the room that they had.
    doublings: u32,
    /// Rows on their way to the partitioner. They wait until each partition gets a good number.
    rows_left: BatchBuffer,
    /// How many unmergeable groups are finished next, going by the size of the last results. Zero before the first.
    result_rows: usize,
}

impl Member {
    pub(super) fn new(grouping: Grouping, outputs: Vec<(usize, Output)>) -> Self {
        Self { grouping, outputs, progress: Progress::default() }
    }

    fn clear(&mut self) {
        self.grouping.clear();
        self.progress = Progress::default();
    }

    /// Returns whether it is time to `flush`.
    fn absorb(&mut self, batch: &Batch, intake: Intake, limit: usize, partitioner: &HashPartitioner) -> bool {
        let is_mergeable = self.grouping.is_mergeable();
        if self.progress.has_overflowed && !is_mergeable {
            self.progress.rows_left.push(or_raise(self.grouping.add_to_existing(batch)));
            return self.progress.rows_left.bytes() > CACHED_BYTES.min(limit / 4);
        }
        let known = self.grouping.len();
        self.progress.rows += batch.len;
        or_raise(if intake == Intake::Rows { self.grouping.add(batch) } else { self.grouping.merge(batch) });
        let is_full = self.grouping.memory() > limit || self.grouping.len() > MOST_GROUPS;
        let can_split = self.grouping.len() > 1 && partitioner.has_bits_left();
        let is_input = intake != Intake::OwnGroups;
        let overflows = can_split
            && (is_full || (is_mergeable && is_input && self.is_cold(self.grouping.len() - known, batch.len)));
        self.progress.has_overflowed |= overflows;
        if overflows && is_input {
            self.progress.exported.record(self.grouping.group_hashes());
        }
        overflows
    }

    /// Whether the groups are better sent on than kept. Those that keep coming back are given more room instead.
    /// The last `rows` rows made `new` groups.
    fn is_cold(&mut self, new: usize, rows: usize) -> bool {
        if self.grouping.memory() <= CACHED_BYTES << self.progress.doublings {
            return false;
        }
        let expected = (rows * self.grouping.len()) as f64 / self.progress.rows as f64;
        let is_cold = new as f64 >= DWINDLING_SHARE * expected
            && self.progress.exported.share_of(self.grouping.group_hashes()) < RETURNING_SHARE;
        self.progress.doublings += u32::from(!is_cold);
        is_cold
    }

    /// Sends what it holds after what has gone before, if anything has. `index` is its own among the members.
    fn flush(&mut self, partitioner: &mut HashPartitioner, index: usize) {
        if self.progress.rows_left.rows() > 0 {
            let rows = self.progress.rows_left.take_all();
            let lists = partitioner.split(&self.grouping.row_hashes(&rows), 0);
            partitioner.write(index, &lists, |positions| rows.take(positions));
        }
        if self.progress.has_overflowed && self.grouping.is_mergeable() {
            for first in (0..self.grouping.len()).step_by(GROUPS_PER_ROUND) {
                let end = self.grouping.len().min(first + GROUPS_PER_ROUND);
                let lists = partitioner.split(&self.grouping.group_hashes()[first..end], first);
                partitioner.write(index, &lists, |groups| self.grouping.export(groups));
            }
            self.grouping.clear();
            self.progress.rows = 0;
        }
    }
}

pub(super) struct Pass {
    pub(super) members: Vec<Member>,
    /// In an order in which a member is an heir before it is a source.
    heirs: Rc<[Heir]>,
    /// Whether the heirs have had all that is theirs.
    is_settled: bool,
    /// The memory for each member's groups.
    limit: usize,
    /// The team's partitioner, then those of the partitions that are being split again.
    partitioners: Vec<HashPartitioner>,
    /// The members whose groups are complete, and the first group of the first one that is yet to be returned.
    complete: Range<usize>,
    next_group: usize,
}

impl Pass {
    pub(super) fn new(members: Vec<Member>, heirs: Vec<Heir>) -> Self {
        Self {
            members,
            heirs: heirs.into(),
            is_settled: false,
            limit: 0,
            partitioners: Vec::new(),
            complete: 0..0,
            next_group: 0,
        }
    }

    /// Each member may use `memory` in each process. False if the other processes have been through the input: then
    /// this one goes straight to `next`.
    pub(super) fn begin(&mut self, team: &Team, name: &str, memory: usize) -> bool {
        // Half is for the groups, an eighth for their index's shortcuts, and the rest for the partitioner.
        self.limit = (memory / 2).clamp(LEAST_BYTES, MOST_BYTES);
        let partitioner = HashPartitioner::new(team, name, self.members.len(), memory / 8 * 3 * self.members.len());
        self.members.iter_mut().for_each(|member| member.progress.has_overflowed = partitioner.is_shared());
        self.is_settled = false;
        self.partitioners.push(partitioner);
        self.partitioners[0].takes_input()
    }

    pub(super) fn add(&mut self, member: usize, rows: &Batch) {
        self.take_in(member, rows, Intake::Rows);
    }

    fn take_in(&mut self, member: usize, batch: &Batch, intake: Intake) {
        let limit = if intake == Intake::Rows { self.room_of(member) } else { self.limit };
        if self.members[member].absorb(batch, intake, limit, &self.partitioners[0]) {
            if !self.is_settled {
                self.heirs.clone().iter().filter(|heir| heir.source == member).for_each(|heir| self.hand_down(heir));
            }
            self.members[member].flush(&mut self.partitioners[0], member);
        }
    }

    /// Heirs stay empty for as long as their source has room, so it may use what they leave.
    fn room_of(&self, member: usize) -> usize {
        if !self.heirs.iter().any(|heir| heir.source == member) {
            return self.limit;
        }
        let unused = |heir: &Heir| self.limit.saturating_sub(self.members[heir.member].grouping.memory());
        let sources = self.members.len() - self.heirs.len();
        (self.limit + self.heirs.iter().map(unused).sum::<usize>() / sources).min(MOST_BYTES)
    }

    fn hand_down(&mut self, heir: &Heir) {
        let groups = self.members[heir.source].grouping.len();
        for first in (0..groups).step_by(BATCH_ROWS) {
            pg::check_for_interrupts();
            let chosen: Vec<u32> = (first as u32..groups.min(first + BATCH_ROWS) as u32).collect();
            let mut partial = self.members[heir.source].grouping.export(&chosen);
            let keys: Vec<_> = heir.keys.iter().map(|&key| partial.columns[key].clone()).collect();
            partial.columns.splice(..heir.source_keys, keys);
            self.take_in(heir.member, &partial, Intake::FinerGroups);
        }
    }

    /// Follows the input's last row. Rows that are added later count for their own member alone.
    pub(super) fn settle_heirs(&mut self) {
        self.heirs.clone().iter().for_each(|heir| self.hand_down(heir));
        self.is_settled = true;
    }

    /// Follows this process's last row.
    pub(super) fn finish(&mut self) {
        for (index, member) in self.members.iter_mut().enumerate() {
            member.flush(&mut self.partitioners[0], index);
        }
        self.partitioners[0].finish();
        self.complete = 0..self.members.len();
    }

    /// A member, and some of its finished groups. It first waits for the other processes to `finish`.
    pub(super) fn next(&mut self) -> Option<(usize, Batch)> {
        loop {
            pg::check_for_interrupts();
            if self.complete.is_empty() {
                self.load_partition()?;
                continue;
            }
            let member = &mut self.members[self.complete.start];
            let most = if member.grouping.is_mergeable() { BATCH_ROWS } else { member.progress.result_rows.max(1) };
            let end = member.grouping.len().min(self.next_group + most);
            let groups: Vec<u32> = (std::mem::replace(&mut self.next_group, end) as u32..end as u32).collect();
            if !groups.is_empty() {
                let results = or_raise(member.grouping.finish(&groups, &member.outputs));
                if !member.grouping.is_mergeable() {
                    let fitting = BATCH_BYTES / results.widest_row().max(1);
                    member.progress.result_rows = fitting.min(most * 4).min(UNMERGEABLE_BATCH_ROWS);
                }
                return Some((self.complete.start, results));
            }
            if self.next_group > 0 {
                member.clear();
            }
            (self.complete.start, self.next_group) = (self.complete.start + 1, 0);
        }
    }

    /// Aggregates one partition. `None` when there is none left.
    fn load_partition(&mut self) -> Option<()> {
        let partitioner = self.partitioners.last_mut()?;
        let Some((index, sources)) = partitioner.claim() else {
            return self.partitioners.pop().map(HashPartitioner::close);
        };
        let (member, mut nested) = (&mut self.members[index], partitioner.nested(index));
        member.progress = Progress::default();
        let is_partial = member.grouping.is_mergeable();
        for batch in sources.into_iter().flat_map(|source| source.oldest_first(!is_partial)) {
            if member.absorb(&batch, if is_partial { Intake::OwnGroups } else { Intake::Rows }, self.limit, &nested) {
                member.flush(&mut nested, index);
            }
        }
        if member.progress.has_overflowed {
            member.flush(&mut nested, index);
            nested.finish();
            self.partitioners.push(nested);
        }
        self.complete = index..index + 1;
        Some(())
    }

    /// Closes this pass's own files and forgets its groups.
    pub(super) fn reset(&mut self) {
        self.partitioners.drain(..).for_each(HashPartitioner::close);
        self.members.iter_mut().for_each(Member::clear);
        (self.complete, self.next_group) = (0..0, 0);
    }
}

fn or_raise<T>(result: Result<T, Overflow>) -> T {
    result.unwrap_or_else(|overflow| raise_overflow(overflow))
}

pub fn raise_overflow(overflow: Overflow) -> ! {
    let (code, message) = match overflow {
        Overflow::Float => (PgSqlErrorCode::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow"),
        Overflow::Numeric => (PgSqlErrorCode::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format"),
        Overflow::Interval => (PgSqlErrorCode::ERRCODE_DATETIME_FIELD_OVERFLOW, "interval out of range"),
    };
    Error::new(code, message).raise()
}
