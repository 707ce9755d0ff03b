//! Writes the copy's rows and indexes. No trigger, constraint or policy applies, and nothing is computed again.

use std::ptr::null_mut;

use pgrx::PgBox;
use pgrx::pg_sys::{self, NodeTag, Oid};

use super::Place;
use super::work_tables::update_class;
use crate::pg::Snapshot;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;

const FLAGS: i32 = (pg_sys::TABLE_INSERT_SKIP_FSM | pg_sys::TABLE_INSERT_NO_LOGICAL) as i32;

pub(super) fn page_count(relation: Relation) -> u32 {
    // SAFETY: the relation is open.
    unsafe { pg_sys::RelationGetNumberOfBlocksInFork(relation.raw(), pg_sys::ForkNumber::MAIN_FORKNUM) }
}

impl Slot {
    /// Where its row is stored.
    pub fn place(self) -> Place {
        // SAFETY: the slot is alive.
        Place::of(unsafe { (*self.raw()).tts_tid })
    }
}

impl Relation {
    /// False if the snapshot sees no row there.
    pub fn fetch_into(self, place: Place, snapshot: Snapshot, slot: Slot) -> bool {
        // SAFETY: the relation is open, and the slot is of its kind.
        unsafe { pg_sys::table_tuple_fetch_row_version(self.raw(), &mut place.tid(), snapshot.raw(), slot.raw()) }
    }

    /// Builds one of the copy's indexes, which writers keep up from then on.
    pub fn build_index(self, index: Oid) {
        // SAFETY: both relations are open, and the index is empty.
        unsafe {
            Relation::with(index, |index| {
                pg_sys::index_build(self.raw(), index.raw(), pg_sys::BuildIndexInfo(index.raw()), false, true);
            });
            pg_sys::index_set_state_flags(index, pg_sys::IndexStateFlagsAction::INDEX_CREATE_SET_READY);
            pg_sys::CommandCounterIncrement();
        }
    }

    /// Tells the planner the copy's size.
    pub fn record_size(self, rows: u64) {
        let pages = page_count(self);
        update_class(self.oid(), |class| (class.relpages, class.reltuples) = (pages as i32, rows as f32));
    }
}

/// One command's changes to the copy.
pub struct Writer {
    copy: Relation,
    slot: Slot,
    executor: *mut pg_sys::EState,
    target: *mut pg_sys::ResultRelInfo,
    bulk: pg_sys::BulkInsertState,
    command: u32,
}

impl Writer {
    /// Runs `body`, and makes its changes visible. An error leaves tidying up to the abort.
    pub fn with(copy: Relation, is_bulk: bool, body: impl FnOnce(&mut Self)) {
        // SAFETY: the relation is open, and all that is made here is in the executor's memory, or is freed here.
        copy.with_slot(|slot| unsafe {
            let executor = pg_sys::CreateExecutorState();
            let previous = pg_sys::MemoryContextSwitchTo((*executor).es_query_cxt);
            pg_sys::MakePerTupleExprContext(executor);
            let target = PgBox::<pg_sys::ResultRelInfo>::alloc_node(NodeTag::T_ResultRelInfo).into_pg();
            pg_sys::InitResultRelInfo(target, copy.raw(), 0, null_mut(), 0);
            pg_sys::ExecOpenIndices(target, false);
            let bulk = if is_bulk { pg_sys::GetBulkInsertState() } else { null_mut() };
            body(&mut Self { copy, slot, executor, target, bulk, command: pg_sys::GetCurrentCommandId(true) });
            if is_bulk {
                pg_sys::FreeBulkInsertState(bulk);
            }
            pg_sys::table_finish_bulk_insert(copy.raw(), FLAGS);
            pg_sys::ExecCloseIndices(target);
            pg_sys::MemoryContextSwitchTo(previous);
            pg_sys::FreeExecutorState(executor);
            pg_sys::CommandCounterIncrement();
        });
    }

    /// Inserts a row of the original, whose columns are the copy's.
    pub fn insert(&mut self, row: Slot) -> Place {
        let (columns, from, to) = (self.copy.descriptor(), row.raw(), self.slot.raw());
        assert_eq!(row.values().columns(), columns.columns());
        // SAFETY: both slots have that many columns, and the row's have been extracted.
        unsafe {
            pg_sys::ExecClearTuple(to);
            for column in 0..columns.columns() {
                *(*to).tts_values.add(column) = *(*from).tts_values.add(column);
                *(*to).tts_isnull.add(column) = *(*from).tts_isnull.add(column) || columns.is_dropped(column);
            }
            pg_sys::ExecStoreVirtualTuple(to);
            let memory = (*(*self.executor).es_per_tuple_exprcontext).ecxt_per_tuple_memory;
            let previous = pg_sys::MemoryContextSwitchTo(memory);
            pg_sys::table_tuple_insert(self.copy.raw(), to, self.command, FLAGS, self.bulk);
            pg_sys::MemoryContextSwitchTo(previous);
            // Before its indexes are built, the copy is only loaded.
            if self.bulk.is_null() && (*self.target).ri_NumIndices > 0 {
                pg_sys::ExecInsertIndexTuples(
                    self.target,
                    to,
                    self.executor,
                    false,
                    false,
                    null_mut(),
                    null_mut(),
                    #[cfg(from_pg16)]
                    false,
                );
            }
            if !(*memory).isReset {
                pg_sys::MemoryContextReset(memory);
            }
        }
        self.slot.place()
    }

    /// Deletes a row that an earlier command inserted.
    pub fn delete(&mut self, place: Place, snapshot: Snapshot) {
        // SAFETY: the relation is open.
        unsafe { pg_sys::simple_table_tuple_delete(self.copy.raw(), &mut place.tid(), snapshot.raw()) }
    }
}
