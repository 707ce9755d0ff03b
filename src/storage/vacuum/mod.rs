//! `VACUUM`. Each step leaves the table whole, so it can be cancelled anywhere, and none blocks readers or writers.
//!
//! Only one runs on a table at a time, and only it removes what holds rows. It takes turns with the writers' upkeep.

mod census;
mod compact;
mod fold;
mod freeze;
mod purge;
mod release;
mod shrink;
mod upkeep;

pub use census::RowCensus;
pub(super) use compact::{TINY_ROWS, dead_rows_in, is_small};
pub use purge::purge;
pub use upkeep::do_chores;
pub(super) use upkeep::{forget_chores, note_leaf_growth, note_tail_growth};

use ao_format::table::{LockMode, Xid};

use super::update::ROW_LIMIT;
use super::{Table, estimate, record_live_rows, tail};
use crate::failure;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::vacuum::{Outcome, Phase, VacuumCommand};
use crate::pg::storage::wait::{Turn, WaitPolicy};
use crate::pg::storage::{wal, xact};

struct Vacuum<'a> {
    table: Table,
    command: &'a VacuumCommand,
    /// Every snapshot sees the transactions before this one as finished.
    horizon: Xid,
    /// Standbys have been told to end the queries that do not see this transaction as finished.
    announced: u64,
    /// Every segment file that holds a deleted value is rewritten.
    is_purging: bool,
    outcome: Outcome,
    turn: Option<Turn>,
}

/// Only who has the turn retires entries or changes bitmaps. It is the lock of a row that cannot exist: a lock of the
/// table would make autovacuum pass the table over, and keep writers out while the indexes are cleaned.
fn take_turn(relation: Relation, policy: WaitPolicy) -> Option<Turn> {
    Turn::take(relation, ROW_LIMIT, LockMode::Exclusive, policy).ok()
}

pub fn vacuum(relation: Relation, command: &VacuumCommand) -> Outcome {
    let mut vacuum = Vacuum::new(relation, command, take_turn(relation, WaitPolicy::Block));
    if vacuum.remove_dead_rows() {
        vacuum.shrink();
    }
    vacuum.outcome
}

impl<'a> Vacuum<'a> {
    fn new(relation: Relation, command: &'a VacuumCommand, turn: Option<Turn>) -> Self {
        let (horizon, outcome) = (command.horizon, Outcome::new(command));
        Self { table: Table::open(relation), command, horizon, announced: 0, is_purging: false, outcome, turn }
    }

    /// False if the table has no pages.
    fn remove_dead_rows(&mut self) -> bool {
        if self.table.meta().file_id == 0 {
            self.command.clean_indexes(None, 0.0);
            return false;
        }
        self.table.update(tail::close_page);
        self.release_unneeded();

        self.command.report_phase(Phase::Scanning);
        self.fold_marks();
        failure::point("folded");
        let packable = self.freeze();
        failure::point("frozen");

        self.command.report_phase(Phase::Compacting);
        self.compact(packable);
        failure::point("compacted");
        self.date_retirements();
        self.release_unneeded();

        self.count_rows();
        self.clean_indexes();
        true
    }

    /// Call before making the outcome of `xid` final: a standby's snapshots may be older than ours.
    fn announce(&mut self, xid: Xid) {
        if xid != Xid::NONE {
            self.announce_full(xact::widen(xid));
        }
    }

    fn announce_full(&mut self, xid: u64) {
        if xid > self.announced {
            wal::log_recovery_conflict(self.table.relation, xid);
            self.announced = xid;
        }
    }

    /// Counts rows that have become dead to everyone, and whose index entries can go.
    fn note_removed(&mut self, rows: u64) {
        if rows > 0 {
            self.outcome.removed_rows += rows;
            self.table.update(|update| update.meta.unswept_rows += rows);
        }
    }

    fn count_rows(&mut self) {
        let unlive = self.stored_dead_rows() + self.outcome.departed_rows + self.outcome.unfinished_rows;
        self.outcome.live_rows = estimate(self.table.relation).stored_rows.saturating_sub(unlive);
        record_live_rows(self.table.relation, self.outcome.live_rows as f64);
    }

    /// Row numbers are never reused, so an index entry that stays behind is only ever a waste of space.
    fn clean_indexes(&mut self) {
        let rows = (self.outcome.live_rows + self.outcome.departed_rows) as f64;
        let swept_rows = self.table.meta().unswept_rows;
        let is_due = swept_rows > 0;
        let census = (is_due && self.command.cleans_indexes() && self.command.has_indexes())
            .then(|| RowCensus::of_needed_rows(&self.table));
        self.turn = None;
        self.command.clean_indexes(
            census.as_ref().map(|census| move |row| !census.contains(row)).as_ref().map(|test| test as _),
            rows,
        );
        self.turn = take_turn(self.table.relation, WaitPolicy::Block);
        self.table.refresh();
        if is_due && self.command.cleans_indexes() {
            self.table.update(|update| update.meta.unswept_rows -= swept_rows);
        }
    }
}
