//! Turns rows of batches into tuples, and tuples into batches.

use ao_vector::{Batch, Vector, VectorBuilder};
use pgrx::pg_sys;

use super::{Node, PlanState, Raw};
use crate::pg::datum::{Arena, ValueType};

pub type Slot = Node<pg_sys::TupleTableSlot>;

impl Slot {
    pub fn is_empty(self) -> bool {
        u32::from(self.tts_flags) & pg_sys::TTS_FLAG_EMPTY != 0
    }

    fn width(self) -> usize {
        // SAFETY: every slot of a plan node has a descriptor.
        unsafe { (*self.tts_tupleDescriptor).natts as usize }
    }
}

/// Fills a virtual slot.
pub struct TupleWriter {
    slot: Slot,
    types: Vec<ValueType>,
    arena: Arena,
}

impl TupleWriter {
    /// # Safety
    /// The slot is virtual, and its first columns have these types.
    pub(super) unsafe fn new(slot: *mut pg_sys::TupleTableSlot, types: Vec<ValueType>) -> Self {
        // SAFETY: the caller vouches for the slot, whose memory lasts as long as it does.
        let (slot, arena) = unsafe { (Slot::wrap(slot), Arena::new((*slot).tts_mcxt)) };
        assert!(types.len() <= slot.width());
        Self { slot, types, arena }
    }

    /// For the rows that a node returns.
    pub fn of_results(node: Node<pg_sys::CustomScanState>) -> Self {
        // SAFETY: a custom scan's result slot is virtual, and made from its target list.
        unsafe { Self::new(node.ss.ps.ps_ResultTupleSlot, types(node.base().plan().targetlist())) }
    }

    /// For a node's own columns.
    pub fn of_columns(node: Node<pg_sys::CustomScanState>, plan: Node<pg_sys::CustomScan>) -> Self {
        // SAFETY: a custom scan's scan slot is virtual, and made from this list unless that is empty.
        unsafe { Self::new(node.ss.ss_ScanTupleSlot, types(plan.custom_scan_tlist())) }
    }

    /// The values last until the next call.
    #[inline]
    pub fn write(&mut self, columns: &[Vector], row: usize) -> Slot {
        assert!(columns.len() >= self.types.len());
        self.arena.reset();
        let slot = self.slot.raw();
        // SAFETY: the slot is virtual, and has room for a value of each type.
        unsafe {
            if u32::from((*slot).tts_flags) & pg_sys::TTS_FLAG_SHOULDFREE != 0 {
                pg_sys::ExecClearTuple(slot);
            }
            for (index, (value_type, column)) in self.types.iter().zip(columns).enumerate() {
                let datum = value_type.datum(column.get(row), &mut self.arena);
                (*slot).tts_values.add(index).write(datum.value);
                (*slot).tts_isnull.add(index).write(datum.isnull);
            }
            (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            (*slot).tts_nvalid = self.types.len() as i16;
        }
        self.slot
    }
}

/// The types of a target list's columns.
pub fn types(entries: super::List<Node<pg_sys::TargetEntry>>) -> Vec<ValueType> {
    entries.iter().map(|entry| super::expr::value_type(entry.expr())).collect()
}

/// Collects the rows that a plan node returns.
pub struct TupleReader {
    node: PlanState,
    types: Vec<ValueType>,
}

impl TupleReader {
    pub fn new(node: PlanState) -> Self {
        Self { node, types: types(node.plan().targetlist()) }
    }

    /// Reads until the batch has `rows` rows or `bytes` bytes, and says whether the node has no more.
    pub fn read(&self, rows: usize, bytes: usize) -> (Batch, bool) {
        let mut builders: Vec<_> = self.types.iter().map(|of| VectorBuilder::with_capacity(of.kind(), rows)).collect();
        let (mut len, mut size, mut is_done) = (0, 0, false);
        while len < rows && size < bytes {
            let Some(slot) = self.node.next_tuple() else {
                is_done = true;
                break;
            };
            size = 0;
            // SAFETY: the slot holds a row of the node's target list.
            unsafe {
                if (slot.tts_nvalid as usize) < self.types.len() {
                    pg_sys::slot_getsomeattrs_int(slot.raw(), self.types.len() as i32);
                }
                for (index, (value_type, builder)) in self.types.iter().zip(&mut builders).enumerate() {
                    value_type.push(slot.tts_values.add(index).read(), slot.tts_isnull.add(index).read(), builder);
                    size += builder.bytes();
                }
            }
            len += 1;
        }
        (Batch { len, columns: builders.into_iter().map(VectorBuilder::finish).collect() }, is_done)
    }
}

/// Has PostgreSQL apply a node's filter, unless that is done, and its projection to a tuple of its own columns.
pub fn filter_and_project(node: PlanState, columns: Slot, is_filtered: bool) -> Option<Slot> {
    // SAFETY: the executor made the context, the filter and the projection for this node's scan slot.
    unsafe {
        let context = node.ps_ExprContext;
        super::interpreter::reset(context);
        (*context).ecxt_scantuple = columns.raw();
        if !is_filtered && !pg_sys::ExecQual(node.qual, context) {
            node.count_filtered(1);
            return None;
        }
        Some(if node.ps_ProjInfo.is_null() { columns } else { Slot::wrap(pg_sys::ExecProject(node.ps_ProjInfo)) })
    }
}
