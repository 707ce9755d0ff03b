//! The callbacks on a whole table.

use ao_format::table::{PAGE_BYTES, Xid};
use pgrx::pg_sys::{self, ForkNumber};

use crate::pg::guard;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::vacuum::{Outcome, VacuumCommand};
use crate::pg::storage::{scan_nodes, slot, xact};

pub trait Tables {
    fn vacuum(relation: Relation, command: &VacuumCommand) -> Outcome;
    /// `VACUUM FULL`, or `CLUSTER` if there is an index. It must freeze or drop everything before `horizon`.
    fn copy(old: Relation, new: Relation, index: Option<Relation>, horizon: Xid) -> CopyCounts;
    /// `row_width` gives the planner's guess of a row's bytes.
    fn estimate_size(relation: Relation, row_width: impl FnOnce() -> u64) -> SizeEstimate;
}

pub struct CopyCounts {
    pub kept_rows: u64,
    pub dead_rows: u64,
    /// Kept although deleted, because some snapshot may see them.
    pub departed_rows: u64,
}

pub struct SizeEstimate {
    pub pages: u64,
    pub rows: f64,
    pub all_visible_share: f64,
}

pub(super) fn register<T: Tables>(routine: &mut pg_sys::TableAmRoutine) {
    routine.slot_callbacks = Some(slot_operations);
    routine.relation_vacuum = Some(vacuum::<T>);
    routine.relation_copy_for_cluster = Some(copy::<T>);
    routine.relation_estimate_size = Some(estimate_size::<T>);
    routine.relation_nontransactional_truncate = Some(truncate);
    routine.relation_size = Some(size);
    routine.relation_needs_toast_table = Some(needs_toast_table);
    routine.relation_toast_am = Some(toast_method);
}

extern "C-unwind" fn slot_operations(_: pg_sys::Relation) -> *const pg_sys::TupleTableSlotOps {
    guard(|| {
        scan_nodes::note_new_slot();
        std::ptr::from_ref(slot::operations())
    })
}

unsafe extern "C-unwind" fn vacuum<T: Tables>(
    relation: pg_sys::Relation,
    parameters: *mut pg_sys::VacuumParams,
    strategy: pg_sys::BufferAccessStrategy,
) {
    // SAFETY: these are the arguments that `VacuumCommand::begin` asks for.
    guard(|| unsafe {
        let relation = Relation::new(relation);
        let command = VacuumCommand::begin(relation, *parameters, strategy);
        let outcome = T::vacuum(relation, &command);
        command.finish(&outcome);
    });
}

/// The caller's cutoffs hold as they are, since nothing before `horizon` is left.
unsafe extern "C-unwind" fn copy<T: Tables>(
    old: pg_sys::Relation,
    new: pg_sys::Relation,
    index: pg_sys::Relation,
    _use_sort: bool,
    horizon: pg_sys::TransactionId,
    _xid_cutoff: *mut pg_sys::TransactionId,
    _multixact_cutoff: *mut pg_sys::MultiXactId,
    kept_rows: *mut f64,
    dead_rows: *mut f64,
    departed_rows: *mut f64,
) {
    // SAFETY: the relations are open, only `index` may be null, and the counts are variables of the caller's.
    guard(|| unsafe {
        let index = (!index.is_null()).then(|| Relation::new(index));
        let counts = T::copy(Relation::new(old), Relation::new(new), index, xact::from_raw(horizon));
        (*kept_rows, *dead_rows) = (counts.kept_rows as f64, counts.dead_rows as f64);
        *departed_rows = counts.departed_rows as f64;
    });
}

unsafe extern "C-unwind" fn estimate_size<T: Tables>(
    relation: pg_sys::Relation,
    widths: *mut i32,
    pages: *mut u32,
    rows: *mut f64,
    all_visible_share: *mut f64,
) {
    // SAFETY: the relation is open, `widths` is null or has a place for each column, and the rest are variables.
    guard(|| unsafe {
        let estimate =
            T::estimate_size(Relation::new(relation), || pg_sys::get_rel_data_width(relation, widths) as u64);
        *pages = estimate.pages.min(u64::from(pg_sys::InvalidBlockNumber - 1)) as u32;
        (*rows, *all_visible_share) = (estimate.rows, estimate.all_visible_share);
    });
}

unsafe extern "C-unwind" fn truncate(relation: pg_sys::Relation) {
    // SAFETY: the relation is open.
    guard(|| unsafe { Relation::new(relation) }.truncate(0));
}

unsafe extern "C-unwind" fn size(relation: pg_sys::Relation, fork: ForkNumber::Type) -> u64 {
    if ![ForkNumber::InvalidForkNumber, ForkNumber::MAIN_FORKNUM].contains(&fork) {
        return 0;
    }
    // SAFETY: the relation is open.
    u64::from(guard(|| unsafe { Relation::new(relation) }.page_count())) * PAGE_BYTES as u64
}

unsafe extern "C-unwind" fn needs_toast_table(relation: pg_sys::Relation) -> bool {
    // SAFETY: the relation is open.
    guard(|| unsafe { Relation::new(relation) }.answer_toast_request())
}

extern "C-unwind" fn toast_method(_: pg_sys::Relation) -> pg_sys::Oid {
    pg_sys::HEAP_TABLE_AM_OID
}
