//! Takes groupings from their first row to their last result, within a memory limit and across processes.
//!
//! A grouping that outgrows its memory hands its partial groups to an exchange, split by hash, and starts afresh. In a
//! parallel plan every grouping does so at the end too. Each partition is then finished by whichever process claims
//! it, and is split again if it is still too large. Where states cannot be merged, the groups in memory stay there,
//! and it is the rows of other groups that go to the exchange.

use std::ops::Range;

use ao_vector::accumulate::{Output, Overflow};
use ao_vector::grouping::{Grouping, partition};
use ao_vector::{BATCH_ROWS, Batch};
use pgrx::PgSqlErrorCode;

use crate::executor::exchange::Exchange;
use crate::pg::team::Team;
use crate::pg::{self, Error};

/// How many bits of the hash choose a partition, at first and when one is split again.
const FIRST_BITS: u32 = 7;
const LATER_BITS: u32 = 4;

/// Past this, a table is slower to fill than partitions are, and too slow to grow between two checks for interrupts.
const MOST_GROUPS: usize = 1 << 21;
const MOST_BYTES: usize = 1 << 30;
/// Below this, a table would not hold the groups of one batch.
const LEAST_BYTES: usize = 256 << 10;

/// Groups that go to other processes anyway are sent as soon as they no longer fit the CPU's cache, unless each
/// stands for this many rows.
const CACHED_BYTES: usize = 4 << 20;
const ROWS_PER_KEPT_GROUP: usize = 8;

/// How many groups are split into partitions at a time.
const GROUPS_PER_ROUND: usize = 1 << 17;
/// Results of PostgreSQL's own aggregates may be large.
const UNMERGEABLE_BATCH_ROWS: usize = 64;

/// A grouping, and what is wanted of it.
pub(super) struct Member {
    pub(super) grouping: Grouping,
    outputs: Vec<(usize, Output)>,
    rows: usize,
    /// Whether some of its input has gone to the present outlet.
    has_overflowed: bool,
}

impl Member {
    pub(super) fn new(grouping: Grouping, outputs: Vec<(usize, Output)>) -> Self {
        Self { grouping, outputs, rows: 0, has_overflowed: false }
    }

    fn clear(&mut self) {
        self.grouping.clear();
        (self.rows, self.has_overflowed) = (0, false);
    }

    /// Takes in rows, or partial groups.
    fn absorb(&mut self, batch: &Batch, is_partial: bool, limit: usize, outlet: &mut Outlet, lane: usize) {
        let is_mergeable = self.grouping.is_mergeable();
        if self.has_overflowed && !is_mergeable {
            let rest = or_raise(self.grouping.add_to_existing(batch));
            let lists = partition(&self.grouping.row_hashes(&rest), 0, outlet.shift, outlet.bits);
            return outlet.write(lane, &lists, |rows| rest.take(rows));
        }
        or_raise(if is_partial { self.grouping.merge(batch) } else { self.grouping.add(batch) });
        self.rows += batch.len;
        let (groups, memory) = (self.grouping.len(), self.grouping.memory());
        let is_full = memory > limit || groups > MOST_GROUPS;
        let is_cold = outlet.team.is_shared() && memory > CACHED_BYTES && self.rows < groups * ROWS_PER_KEPT_GROUP;
        if (is_full || is_cold) && groups > 1 && outlet.shift + outlet.bits <= u32::BITS {
            self.has_overflowed = true;
            self.flush(outlet, lane);
        }
    }

    /// Sends the groups after those that have gone before them, if any have.
    fn flush(&mut self, outlet: &mut Outlet, lane: usize) {
        if !self.has_overflowed || !self.grouping.is_mergeable() {
            return;
        }
        for first in (0..self.grouping.len()).step_by(GROUPS_PER_ROUND) {
            let hashes = &self.grouping.group_hashes()[first..self.grouping.len().min(first + GROUPS_PER_ROUND)];
            let lists = partition(hashes, first as u32, outlet.shift, outlet.bits);
            outlet.write(lane, &lists, |groups| self.grouping.export(groups));
        }
        self.grouping.clear();
        self.rows = 0;
    }
}

/// An exchange that is opened when first needed. It has one lane of partitions for each of its members.
struct Outlet {
    team: Team,
    slot: usize,
    budget: usize,
    members: Range<usize>,
    /// Which bits of the hash choose the partition.
    shift: u32,
    bits: u32,
    exchange: Option<Exchange>,
}

impl Outlet {
    /// False if the other processes have finished writing.
    fn open(&mut self) -> bool {
        let partitions = self.members.len() << self.bits;
        self.exchange.insert(Exchange::new(&self.team, self.slot, partitions, self.budget)).begin()
    }

    fn write(&mut self, lane: usize, lists: &[Vec<u32>], mut batch_of: impl FnMut(&[u32]) -> Batch) {
        if self.exchange.is_none() {
            self.open();
        }
        let exchange = self.exchange.as_mut().expect("the exchange is open");
        for (partition, list) in (lane << self.bits..).zip(lists) {
            pg::check_for_interrupts();
            list.chunks(BATCH_ROWS).for_each(|chunk| exchange.write(partition, &batch_of(chunk)));
        }
    }

    fn finish(&mut self) {
        self.exchange.iter_mut().for_each(Exchange::finish);
    }

    /// Files of this process alone, for splitting one partition of `member` again.
    fn nested(&self, member: usize) -> Self {
        let (members, shift) = (member..member + 1, self.shift + self.bits);
        Self { team: Team::alone(), slot: 0, budget: 0, members, shift, bits: LATER_BITS, exchange: None }
    }
}

pub(super) struct Pass {
    pub(super) members: Vec<Member>,
    /// The memory for each member's groups.
    limit: usize,
    /// The team's outlet, then those of the partitions that are being split again.
    outlets: Vec<Outlet>,
    /// The members whose groups are complete, and the first group of the first one that is yet to be returned.
    complete: Range<usize>,
    next_group: usize,
}

impl Pass {
    pub(super) fn new(members: Vec<Member>) -> Self {
        Self { members, limit: 0, outlets: Vec::new(), complete: 0..0, next_group: 0 }
    }

    /// Each member may use `memory` in each process. False if the other processes have been through the input: then
    /// this one goes straight to `next`.
    pub(super) fn begin(&mut self, team: &Team, slot: usize, memory: usize) -> bool {
        let is_shared = team.is_shared() && !self.members.is_empty();
        let limit = (memory / 2).min(MOST_BYTES);
        let budget = (memory - limit).saturating_mul(self.members.len() * team.processes());
        self.limit = limit.max(LEAST_BYTES);
        self.members.iter_mut().for_each(|member| member.has_overflowed = is_shared);
        let members = 0..self.members.len();
        let mut outlet =
            Outlet { team: team.clone(), slot, budget, members, shift: 0, bits: FIRST_BITS, exchange: None };
        let takes_part = !is_shared || outlet.open();
        self.outlets.push(outlet);
        takes_part
    }

    pub(super) fn add(&mut self, member: usize, rows: &Batch) {
        self.members[member].absorb(rows, false, self.limit, &mut self.outlets[0], member);
    }

    /// Follows this process's last row.
    pub(super) fn finish(&mut self) {
        for (lane, member) in self.members.iter_mut().enumerate() {
            member.flush(&mut self.outlets[0], lane);
        }
        self.outlets[0].finish();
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
            let most = if member.grouping.is_mergeable() { BATCH_ROWS } else { UNMERGEABLE_BATCH_ROWS };
            let end = member.grouping.len().min(self.next_group + most);
            let groups: Vec<u32> = (std::mem::replace(&mut self.next_group, end) as u32..end as u32).collect();
            if !groups.is_empty() {
                return Some((self.complete.start, or_raise(member.grouping.finish(&groups, &member.outputs))));
            }
            if self.next_group > 0 {
                member.clear();
            }
            (self.complete.start, self.next_group) = (self.complete.start + 1, 0);
        }
    }

    /// Aggregates one partition. `None` when there is none left.
    fn load_partition(&mut self) -> Option<()> {
        let outlet = self.outlets.last()?;
        outlet.exchange.iter().for_each(Exchange::wait);
        let Some((exchange, claimed)) = outlet.exchange.as_ref().and_then(|open| Some((open, open.claim()?))) else {
            self.close_outlet();
            return Some(());
        };
        let index = outlet.members.start + (claimed >> outlet.bits);
        let (member, mut nested) = (&mut self.members[index], outlet.nested(index));
        member.has_overflowed = false;
        let is_partial = member.grouping.is_mergeable();
        for batch in exchange.read(claimed).oldest_first(!is_partial) {
            member.absorb(&batch, is_partial, self.limit, &mut nested, 0);
        }
        member.flush(&mut nested, 0);
        if nested.exchange.is_some() {
            nested.finish();
            self.outlets[0].team.count_spill(nested.team.spilled_bytes());
            self.outlets.push(nested);
        }
        self.complete = index..index + 1;
        Some(())
    }

    fn close_outlet(&mut self) {
        if let Some(mut outlet) = self.outlets.pop().filter(|outlet| outlet.shift > 0) {
            outlet.team.restart();
        }
    }

    /// Closes this pass's own files and forgets its groups.
    pub(super) fn reset(&mut self) {
        while !self.outlets.is_empty() {
            self.close_outlet();
        }
        self.members.iter_mut().for_each(Member::clear);
        (self.complete, self.next_group) = (0..0, 0);
    }
}

fn or_raise<T>(result: Result<T, Overflow>) -> T {
    result.unwrap_or_else(|overflow| {
        let message = match overflow {
            Overflow::Float => "value out of range: overflow",
            Overflow::Numeric => "value overflows numeric format",
        };
        Error::new(PgSqlErrorCode::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, message).raise()
    })
}
