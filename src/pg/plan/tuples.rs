//! Turns tuples into batches, and has PostgreSQL filter and project them.

use ao_vector::{Batch, VectorBuilder};
use pgrx::pg_sys;

use super::{Node, PlanState, Raw};
use crate::pg::datum::ValueType;

pub type Slot = Node<pg_sys::TupleTableSlot>;

impl Slot {
    pub fn is_empty(self) -> bool {
        u32::from(self.tts_flags) & pg_sys::TTS_FLAG_EMPTY != 0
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

/// Makes a tuple of a node's own columns the one that its filter and its projection see.
pub fn start_row(node: PlanState, columns: Slot) {
    // SAFETY: the context is the node's, and the last row's results are not used any more.
    unsafe {
        super::interpreter::reset(node.ps_ExprContext);
        (*node.ps_ExprContext).ecxt_scantuple = columns.raw();
    }
}

pub fn passes_filter(node: PlanState) -> bool {
    // SAFETY: the executor made the filter for this context.
    let passes = unsafe { pg_sys::ExecQual(node.qual, node.ps_ExprContext) };
    node.count_filtered(usize::from(!passes));
    passes
}

pub fn project(node: PlanState, columns: Slot) -> Slot {
    // SAFETY: the executor made the projection for the node's context.
    if node.ps_ProjInfo.is_null() { columns } else { unsafe { Slot::wrap(pg_sys::ExecProject(node.ps_ProjInfo)) } }
}
