//! Turns the rows of a batch into tuples.

use ao_vector::Vector;
use pgrx::pg_sys;

use super::tuples::{Slot, types};
use super::{Node, Raw};
use crate::pg::datum::{Arena, ValueType};
use crate::pg::datums::Datums;

/// Fills columns of a virtual slot.
pub struct TupleWriter {
    slot: Slot,
    /// Each column's position, in the batch and in the slot, and its type.
    columns: Vec<(usize, ValueType)>,
    arena: Arena,
    datums: Datums,
}

impl TupleWriter {
    /// # Safety
    /// The slot is virtual, and its columns at these positions have these types.
    pub(super) unsafe fn new(
        slot: *mut pg_sys::TupleTableSlot,
        columns: impl Iterator<Item = (usize, ValueType)>,
    ) -> Self {
        // SAFETY: the caller vouches for the slot, whose memory lasts as long as it does.
        let (slot, arena) = unsafe { (Slot::wrap(slot), Arena::new((*slot).tts_mcxt)) };
        Self { slot, columns: columns.collect(), arena, datums: Datums::NONE }
    }

    /// For the rows that a node returns.
    pub fn of_results(node: Node<pg_sys::CustomScanState>) -> Self {
        // SAFETY: a custom scan's result slot is virtual, and made from its target list.
        unsafe {
            Self::new(node.ss.ps.ps_ResultTupleSlot, types(node.base().plan().targetlist()).into_iter().enumerate())
        }
    }

    /// For some of a node's own columns.
    pub fn of_columns(
        node: Node<pg_sys::CustomScanState>,
        plan: Node<pg_sys::CustomScan>,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Self {
        let columns = types(plan.custom_scan_tlist()).into_iter().enumerate().filter(|(column, _)| is_wanted(*column));
        // SAFETY: a custom scan's scan slot is virtual, and made from this list unless that is empty.
        unsafe { Self::new(node.ss.ss_ScanTupleSlot, columns) }
    }

    /// To be called before the rows of another batch are written.
    pub fn start_batch(&mut self) {
        self.datums = Datums::NONE;
    }

    /// The values last until the next call.
    #[inline]
    pub fn write(&mut self, batch: &[Vector], row: usize) -> Slot {
        let columns = self.columns.iter().map(|&(column, value_type)| (value_type, &batch[column]));
        // SAFETY: the arena serves nothing else, and the number of columns never changes.
        let values = unsafe { self.datums.row(columns, row, &mut self.arena) };
        let slot = self.slot.raw();
        // SAFETY: the slot is virtual, and has these columns.
        unsafe {
            if u32::from((*slot).tts_flags) & pg_sys::TTS_FLAG_SHOULDFREE != 0 {
                pg_sys::ExecClearTuple(slot);
            }
            let (datums, nulls) = ((*slot).tts_values, (*slot).tts_isnull);
            for (&(column, _), value) in self.columns.iter().zip(values) {
                datums.add(column).write(value.value);
                nulls.add(column).write(value.isnull);
            }
            (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            (*slot).tts_nvalid = (*(*slot).tts_tupleDescriptor).natts as i16;
        }
        self.slot
    }
}
