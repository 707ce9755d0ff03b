//! The callbacks that delete, update and lock rows.

use ao_format::table::{LockMode, RowNumber, Successor, Xid};
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, ItemPointer, LockTupleMode, LockWaitPolicy, TM_FailureData, TM_Result, TupleTableSlot};

use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::wait::WaitPolicy;
use crate::pg::storage::{tid, xact};
use crate::pg::{Error, Snapshot, guard};

const NO_COMMAND: u32 = u32::MAX;

/// A command's deletion, update or lock of one row.
#[derive(Clone, Copy)]
pub struct Change {
    pub relation: Relation,
    pub row: RowNumber,
    pub command: u32,
    /// Under REPEATABLE READ, a foreign key's action must not touch rows that this snapshot does not see.
    pub crosscheck: Option<Snapshot>,
    pub policy: WaitPolicy,
}

/// Why a row could not be locked or changed.
#[derive(Clone, Copy)]
pub enum Refusal {
    /// The command cannot see it.
    Invisible,
    /// This command, or a later one of our transaction, has changed it.
    ChangedByUs {
        by: Xid,
        command: u32,
        successor: Successor,
    },
    /// Another transaction has changed it and committed.
    Changed {
        by: Xid,
        successor: Successor,
    },
    /// The snapshot of a foreign key's transaction does not see it.
    FailedCrosscheck,
    WouldBlock,
}

pub struct Updated {
    pub mode: LockMode,
    /// Whether the executor is to add the new version to the indexes.
    pub needs_index_entries: Result<bool, Refusal>,
}

pub struct Locked {
    /// The version that was locked, or that could not be.
    pub row: RowNumber,
    pub outcome: Result<(), Refusal>,
}

pub trait Modifications {
    fn delete(request: Change, successor: Successor) -> Result<(), Refusal>;
    fn update(request: Change, slot: Slot) -> Updated;
    /// With `follow`, locks the row's last version. Stores the version in the slot even if it could not be locked.
    fn lock(request: Change, mode: LockMode, follow: bool, slot: Slot) -> Locked;
}

pub(super) fn register<M: Modifications>(routine: &mut pg_sys::TableAmRoutine) {
    routine.tuple_delete = Some(delete::<M>);
    routine.tuple_update = Some(update::<M>);
    routine.tuple_lock = Some(lock::<M>);
}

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

/// # Safety
/// The arguments are those of a callback. Only `crosscheck` may be null.
unsafe fn request(
    relation: pg_sys::Relation,
    tid: ItemPointer,
    command: u32,
    crosscheck: pg_sys::Snapshot,
    policy: WaitPolicy,
) -> Change {
    // SAFETY: by the caller's promise.
    unsafe {
        Change {
            relation: Relation::new(relation),
            row: tid::row(*tid).expect("the executor changes rows that it has read"),
            command,
            crosscheck: (!crosscheck.is_null()).then(|| Snapshot::new(crosscheck)),
            policy,
        }
    }
}

fn wait_if(wait: bool) -> WaitPolicy {
    if wait { WaitPolicy::Block } else { WaitPolicy::Skip }
}

unsafe extern "C-unwind" fn delete<M: Modifications>(
    relation: pg_sys::Relation,
    tid: ItemPointer,
    command: u32,
    _: pg_sys::Snapshot,
    crosscheck: pg_sys::Snapshot,
    wait: bool,
    failure: *mut TM_FailureData,
    changes_partition: bool,
) -> TM_Result::Type {
    guard(|| {
        // SAFETY: the arguments are passed on, and `failure` is a variable of the caller's.
        let (request, failure) = unsafe { (request(relation, tid, command, crosscheck, wait_if(wait)), &mut *failure) };
        match M::delete(request, if changes_partition { Successor::OtherPartition } else { Successor::None }) {
            Ok(()) => TM_Result::TM_Ok,
            Err(refusal) => explain_change(refusal, "delete", request.row, failure),
        }
    })
}

#[cfg(not(from_pg16))]
type UpdateIndexes = bool;
#[cfg(from_pg16)]
type UpdateIndexes = pg_sys::TU_UpdateIndexes::Type;

fn update_indexes(all: bool) -> UpdateIndexes {
    #[cfg(not(from_pg16))]
    return all;
    #[cfg(from_pg16)]
    if all { pg_sys::TU_UpdateIndexes::TU_All } else { pg_sys::TU_UpdateIndexes::TU_None }
}

unsafe extern "C-unwind" fn update<M: Modifications>(
    relation: pg_sys::Relation,
    tid: ItemPointer,
    slot: *mut TupleTableSlot,
    command: u32,
    _: pg_sys::Snapshot,
    crosscheck: pg_sys::Snapshot,
    wait: bool,
    failure: *mut TM_FailureData,
    lock_mode: *mut LockTupleMode::Type,
    indexes: *mut UpdateIndexes,
) -> TM_Result::Type {
    // SAFETY: the arguments are passed on, and the last three are variables of the caller's.
    guard(|| unsafe {
        let request = request(relation, tid, command, crosscheck, wait_if(wait));
        let Updated { mode, needs_index_entries } = M::update(request, Slot::new(slot));
        (*lock_mode, *indexes) = (mode as LockTupleMode::Type, update_indexes(matches!(needs_index_entries, Ok(true))));
        match needs_index_entries {
            Ok(_) => TM_Result::TM_Ok,
            Err(refusal) => explain_change(refusal, "update", request.row, &mut *failure),
        }
    })
}

unsafe extern "C-unwind" fn lock<M: Modifications>(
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
    // SAFETY: the arguments are passed on. `tid` may point into the slot or `failure`, so no reference to it is made.
    guard(|| unsafe {
        let request = request(relation, tid, command, std::ptr::null_mut(), policy);
        let Locked { row, outcome } = M::lock(request, LockMode::ALL[mode as usize], follow, Slot::new(slot));
        // Before 15.15, `MERGE` goes on from the failure's `ctid` even when the lock was granted.
        (*tid, (*failure).ctid, (*failure).traversed) = (tid::of(row), tid::of(row), row != request.row);
        outcome.map_or_else(|refusal| explain(refusal, row, &mut *failure), |()| TM_Result::TM_Ok)
    })
}
