//! Callbacks that delete, update and lock rows.

use ao_format::table::{LockMode, Successor, Xid};
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, ItemPointer, LockTupleMode, LockWaitPolicy, TM_FailureData, TM_Result, TupleTableSlot};

use super::callbacks;
use super::insert::refuse_if_published;
use crate::pg::relation::Relation;
use crate::pg::slot::Slot;
use crate::pg::table_am::{self, UpdateIndexes};
use crate::pg::wait::WaitPolicy;
use crate::pg::{Error, Snapshot, tid, xact};
use crate::storage::{self, Change, Fetcher, Refusal, RowNumber};

const NO_COMMAND: u32 = u32::MAX;

/// Puts a refusal in the executor's terms.
fn explain(refusal: Refusal, row: RowNumber, failure: &mut TM_FailureData) -> TM_Result::Type {
    let (result, by, command, successor) = match refusal {
        Refusal::Invisible => (TM_Result::TM_Invisible, Xid::NONE, NO_COMMAND, Successor::None),
        Refusal::WouldBlock => (TM_Result::TM_WouldBlock, Xid::NONE, NO_COMMAND, Successor::None),
        Refusal::FailedCrosscheck => (TM_Result::TM_Updated, Xid::NONE, NO_COMMAND, Successor::None),
        Refusal::ChangedByUs { by, command, successor } => (TM_Result::TM_SelfModified, by, command, successor),
        Refusal::Changed { by, successor: Successor::None } => (TM_Result::TM_Deleted, by, NO_COMMAND, Successor::None),
        Refusal::Changed { by, successor } => (TM_Result::TM_Updated, by, NO_COMMAND, successor),
    };
    failure.ctid = match successor {
        Successor::None => tid::of(row),
        Successor::Row(next) => tid::of(next),
        Successor::OtherPartition => tid::MOVED_PARTITIONS,
    };
    (failure.xmax, failure.cmax) = (xact::raw(by), command);
    result
}

fn explain_change(refusal: Refusal, verb: &str, row: RowNumber, failure: &mut TM_FailureData) -> TM_Result::Type {
    if matches!(refusal, Refusal::Invisible) {
        Error::new(
            PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            format!("attempted to {verb} invisible tuple"),
        )
        .raise();
    }
    explain(refusal, row, failure)
}

unsafe fn change(
    relation: pg_sys::Relation,
    tid: ItemPointer,
    command: u32,
    crosscheck: pg_sys::Snapshot,
    wait: bool,
) -> Change {
    // SAFETY: the callbacks pass their arguments on.
    unsafe {
        Change {
            relation: Relation::new(relation),
            row: tid::row(*tid).expect("the executor changes rows that it has read"),
            command,
            crosscheck: (!crosscheck.is_null()).then(|| Snapshot::new(crosscheck)),
            policy: if wait { WaitPolicy::Block } else { WaitPolicy::Skip },
        }
    }
}

fn refuse_published_delete(relation: Relation) {
    refuse_if_published(relation, "delete from", |actions| actions.pubdelete);
}

pub fn delete_many(relation: Relation, rows: &[RowNumber], command: u32) -> usize {
    refuse_published_delete(relation);
    let deleted = storage::delete_uncontested(relation, rows, command);
    (0..deleted).for_each(|_| relation.count_delete());
    deleted
}

callbacks! {
    fn delete(
        relation: pg_sys::Relation,
        tid: ItemPointer,
        command: u32,
        _: pg_sys::Snapshot,
        crosscheck: pg_sys::Snapshot,
        wait: bool,
        failure: *mut TM_FailureData,
        changes_partition: bool,
    ) -> TM_Result::Type {
        let change = change(relation, tid, command, crosscheck, wait);
        refuse_published_delete(change.relation);
        if let Err(refusal) = change.delete(if changes_partition { Successor::OtherPartition } else { Successor::None }) {
            return explain_change(refusal, "delete", change.row, &mut *failure);
        }
        change.relation.count_delete();
        TM_Result::TM_Ok
    }

    fn update(
        relation: pg_sys::Relation,
        tid: ItemPointer,
        slot: *mut TupleTableSlot,
        command: u32,
        _: pg_sys::Snapshot,
        crosscheck: pg_sys::Snapshot,
        wait: bool,
        failure: *mut TM_FailureData,
        lock_mode: *mut LockTupleMode::Type,
        update_indexes: *mut UpdateIndexes,
    ) -> TM_Result::Type {
        let (change, slot) = (change(relation, tid, command, crosscheck, wait), Slot::new(slot));
        refuse_if_published(change.relation, "update", |actions| actions.pubupdate);
        let mode = change.update_mode(slot);
        let outcome = change.update(slot, mode);
        (*lock_mode, *update_indexes) = (mode as LockTupleMode::Type, table_am::update_indexes(false));
        let new = match outcome {
            Ok(new) => new,
            Err(refusal) => return explain_change(refusal, "update", change.row, &mut *failure),
        };
        slot.identify(change.relation, new.number, new.system_columns());
        let is_indexed = storage::has_passed_many(change.relation)
            && mode == LockMode::NoKeyExclusive
            && change.relation.index_unchecked(change.row, new.number, slot);
        *update_indexes = table_am::update_indexes(!is_indexed);
        change.relation.count_update();
        TM_Result::TM_Ok
    }

    fn lock(
        relation: pg_sys::Relation,
        tid: ItemPointer,
        _: pg_sys::Snapshot,
        slot: *mut TupleTableSlot,
        command: u32,
        mode: LockTupleMode::Type,
        policy: LockWaitPolicy::Type,
        flags: u8,
        failure: *mut TM_FailureData,
    ) -> TM_Result::Type {
        let policy = match policy {
            LockWaitPolicy::LockWaitSkip => WaitPolicy::Skip,
            LockWaitPolicy::LockWaitError => WaitPolicy::Fail,
            _ => WaitPolicy::Block,
        };
        let follow = u32::from(flags) & pg_sys::TUPLE_LOCK_FLAG_FIND_LAST_VERSION != 0;
        let first = tid::row(*tid).expect("the executor locks rows that it has read");
        Fetcher::with_recent(Relation::new(relation), |fetcher| {
            let mut row = first;
            let outcome = storage::lock_row(fetcher, &mut row, command, LockMode::ALL[mode as usize], policy, follow);
            if follow && matches!(outcome, Err(Refusal::Changed { successor: Successor::OtherPartition, .. })) {
                let message = "tuple to be locked was already moved to another partition due to concurrent update";
                Error::new(PgSqlErrorCode::ERRCODE_T_R_SERIALIZATION_FAILURE, message).raise();
            }
            // The executor looks at the row even when it could not be locked.
            if let Some(header) = outcome.ok().or_else(|| fetcher.find(row)) {
                fetcher.store(header, Slot::new(slot));
            }
            // Before 15.15, `MERGE` goes on from the failure's `ctid` even when the lock was granted.
            (*tid, (*failure).ctid, (*failure).traversed) = (tid::of(row), tid::of(row), row != first);
            outcome.map_or_else(|refusal| explain(refusal, row, &mut *failure), |_| TM_Result::TM_Ok)
        })
    }
}
