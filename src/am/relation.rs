//! Callbacks on a whole table.

use ao_format::table::PAGE_BYTES;
use pgrx::pg_sys;

use super::callbacks;
use crate::pg::relation::Relation;
use crate::pg::vacuum::VacuumRun;
use crate::pg::{scan_nodes, slot};
use crate::storage::{self, HEAP_ROW_OVERHEAD};

/// As for heap: a plan that is cached while a new table is empty should still do when it has filled up.
const UNVACUUMED_PAGES: u64 = 10;

callbacks! {
    fn slot_operations(_: pg_sys::Relation) -> *const pg_sys::TupleTableSlotOps {
        scan_nodes::note_new_slot();
        std::ptr::from_ref(slot::operations())
    }

    fn vacuum(relation: pg_sys::Relation, parameters: *mut pg_sys::VacuumParams, strategy: pg_sys::BufferAccessStrategy) {
        let relation = Relation::new(relation);
        let run = VacuumRun::begin(relation, *parameters, strategy);
        let outcome = storage::vacuum(relation, &run);
        run.finish(&outcome);
    }

    fn truncate(relation: pg_sys::Relation) {
        Relation::new(relation).truncate(0);
    }

    fn size(relation: pg_sys::Relation, fork: pg_sys::ForkNumber::Type) -> u64 {
        let is_counted = [pg_sys::ForkNumber::InvalidForkNumber, pg_sys::ForkNumber::MAIN_FORKNUM].contains(&fork);
        if is_counted { u64::from(Relation::new(relation).page_count()) * PAGE_BYTES as u64 } else { 0 }
    }

    /// Reports the pages of a heap with the same rows. The planner then sizes workers by the uncompressed table,
    /// however few pages and segment files it has.
    fn estimate_size(raw: pg_sys::Relation, widths: *mut i32, pages: *mut u32, rows: *mut f64, all_visible: *mut f64) {
        let relation = Relation::new(raw);
        let estimate = storage::estimate(relation);
        let bytes = estimate.uncompressed_bytes + (estimate.stored_rows - estimate.tail_rows) * HEAP_ROW_OVERHEAD;
        let (mut heap_pages, mut live_rows) = (bytes.div_ceil(PAGE_BYTES as u64), estimate.rows);
        if heap_pages < UNVACUUMED_PAGES && relation.class().reltuples < 0.0 && !relation.class().relhassubclass {
            let width = pg_sys::get_rel_data_width(raw, widths) as u64 + HEAP_ROW_OVERHEAD;
            heap_pages = UNVACUUMED_PAGES;
            live_rows = live_rows.max((heap_pages * ((PAGE_BYTES as u64 - 24) / width).max(1)) as f64);
        }
        // An index-only scan decodes nothing, and its look at a row's fate is mostly answered from memory.
        (*pages, *rows, *all_visible) = (heap_pages.min(u64::from(u32::MAX - 1)) as u32, live_rows, estimate.packed_share());
    }

    fn needs_toast_table(relation: pg_sys::Relation) -> bool {
        Relation::new(relation).answer_toast_request()
    }

    fn toast_method(_: pg_sys::Relation) -> pg_sys::Oid {
        pg_sys::HEAP_TABLE_AM_OID
    }
}
