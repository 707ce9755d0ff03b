//! The table of a `COPY … FROM`, with an executor of our own to route, check and index its rows.

use pgrx::pg_sys::{self, NodeTag, ffi::pg_guard_ffi_boundary};
use pgrx::{PgBox, PgSqlErrorCode};

use crate::pg::Error;
use crate::pg::options::catalog::Table;
use crate::pg::plan::modify::{Modify, ResultTable};
use crate::pg::plan::{interpreter, query};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::{self, Slot};
use crate::pg::storage::table_am::InsertOptions;
use crate::pg::sys::{self, CopyFromStateData};

/// Whether nothing in the table could tell batches from rows. Partitions are not locked, so this may change for them.
pub(super) fn suits_batches(state: &CopyFromStateData) -> bool {
    // SAFETY: the statement keeps its table open, whose description of triggers is null or live.
    let (table, triggers) = unsafe { (Relation::new(state.rel), (*state.rel).trigdesc.as_ref()) };
    let is_plain = |table: Table| table.is_partitioned() || (table.is_ao() && !table.has_triggers());
    triggers.is_none_or(|has| !(has.trig_insert_before_row || has.trig_insert_after_row))
        && state.transition_capture.is_null()
        && table.obstacle_to_batches().is_none()
        && (!table.is_partitioned()
            || query::with_descendants(table.oid()).iter().filter_map(Table::find).all(is_plain))
}

pub struct Destination {
    pub modify: Modify,
    slot: Slot,
    row_context: *mut pg_sys::ExprContext,
    previous_memory: pg_sys::MemoryContext,
}

impl Destination {
    /// Until it is closed, its memory is the current one. An error leaves closing it to the abort.
    pub(super) fn open(state: &CopyFromStateData, options: InsertOptions) -> Self {
        // SAFETY: the range table has the statement's table alone, which is locked.
        unsafe {
            let executor = pg_sys::CreateExecutorState();
            let previous_memory = pg_sys::MemoryContextSwitchTo((*executor).es_query_cxt);
            (*executor).es_output_cid = options.command;
            pg_sys::ExecInitRangeTable(
                executor,
                state.range_table,
                #[cfg(from_pg16)]
                state.rteperminfos,
                #[cfg(from_pg18)]
                pg_sys::bms_make_singleton(1),
            );
            let table = PgBox::<pg_sys::ResultRelInfo>::alloc_node(NodeTag::T_ResultRelInfo).into_pg();
            pg_sys::ExecInitResultRelation(executor, table, 1);
            let modify = Modify::zeroed();
            modify.update(|node| {
                (node.ps.state, node.operation) = (executor, pg_sys::CmdType::CMD_INSERT);
                (node.mt_nrels, node.resultRelInfo, node.rootResultRelInfo) = (1, table, table);
            });
            if Relation::new(state.rel).is_partitioned() {
                let routing = pg_guard_ffi_boundary(|| sys::ExecSetupPartitionTupleRouting(executor, state.rel));
                modify.update(|node| node.mt_partition_tuple_routing = routing);
            }
            let slot = Slot::new(pg_sys::ExecInitExtraTupleSlot(executor, (*state.rel).rd_att, slot::operations()));
            Self { modify, slot, row_context: pg_sys::CreateExprContext(executor), previous_memory }
        }
    }

    pub(super) fn close(self) {
        let (executor, routing) = (self.modify.ps.state, self.modify.mt_partition_tuple_routing);
        // SAFETY: nothing uses the executor any more.
        unsafe {
            pg_sys::ExecResetTupleTable((*executor).es_tupleTable, false);
            if !routing.is_null() {
                pg_guard_ffi_boundary(|| sys::ExecCleanupTupleRouting(self.modify.raw(), routing));
            }
            pg_sys::ExecCloseResultRelations(executor);
            pg_sys::ExecCloseRangeTableRelations(executor);
            pg_sys::MemoryContextSwitchTo(self.previous_memory);
            pg_sys::FreeExecutorState(executor);
        }
    }

    pub fn root(&self) -> ResultTable {
        self.modify.rootResultRelInfo()
    }

    /// For a row of the root table.
    pub fn slot(&self) -> Slot {
        self.slot
    }

    pub(super) fn row_context(&self) -> *mut pg_sys::ExprContext {
        self.row_context
    }

    /// Frees what PostgreSQL's functions have made for the last row.
    #[inline]
    pub fn begin_row(&self) -> *mut pg_sys::ExprContext {
        // SAFETY: values are copied or stored before the next row is begun.
        unsafe { interpreter::reset(self.row_context) };
        self.row_context
    }

    /// The table that stores the row in [`Self::slot`], and the row with that table's columns.
    pub fn route(&self) -> (ResultTable, Slot) {
        let is_routed = !self.modify.mt_partition_tuple_routing.is_null();
        let table = if is_routed { self.modify.route(self.slot) } else { self.root() };
        // SAFETY: a partition has a slot if its columns differ from the root's, and then a map too.
        unsafe {
            interpreter::reset_row_memory(self.modify.ps.state);
            let slot = match table.ri_PartitionTupleSlot {
                own if own.is_null() => self.slot.raw(),
                own => {
                    #[cfg(from_pg16)]
                    let map = pg_sys::ExecGetRootToChildMap(table.raw(), self.modify.ps.state);
                    #[cfg(not(from_pg16))]
                    let map = table.ri_RootToPartitionMap;
                    pg_sys::execute_attr_map_slot((*map).attrMap, self.slot.raw(), own)
                }
            };
            (*slot).tts_tableOid = table.oid();
            (table, Slot::new(slot))
        }
    }

    /// Raises the error for a routed row that fails a constraint.
    pub fn check(&self, table: ResultTable, slot: Slot) {
        let (executor, relation) = (self.modify.ps.state, table.relation());
        // SAFETY: the slot has a row of the table.
        unsafe {
            if !(*relation.data().rd_att).constr.is_null() {
                pg_sys::ExecConstraints(table.raw(), slot.raw(), executor);
            }
            if table == self.root() && relation.class().relispartition {
                pg_sys::ExecPartitionCheck(table.raw(), slot.raw(), executor, true);
            }
        }
    }

    /// Does all that an `INSERT` would with a routed row, for a partition that takes no batches. False if a trigger
    /// drops the row.
    pub fn insert(&self, table: ResultTable, slot: Slot) -> bool {
        if !table.ri_FdwRoutine.is_null() {
            let message = format!("foreign table \"{}\" became a partition during COPY", table.relation().name());
            Error::new(PgSqlErrorCode::ERRCODE_T_R_SERIALIZATION_FAILURE, message).raise()
        }
        // SAFETY: the slot has a row of the table, which is an ordinary one with its indexes open.
        unsafe {
            (*slot.raw()).tts_tid.ip_posid = pg_sys::InvalidOffsetNumber;
            pg_sys::ExecSimpleRelationInsert(table.raw(), self.modify.ps.state, slot.raw());
            (*slot.raw()).tts_tid.ip_posid != pg_sys::InvalidOffsetNumber
        }
    }
}
