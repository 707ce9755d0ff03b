//! Callbacks on a whole table.

use ao_format::table::{PAGE_BYTES, Xid};

use super::cluster;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::table_am::{CopyCounts, SizeEstimate, Tables};
use crate::pg::storage::vacuum::{Outcome, VacuumCommand};
use crate::storage::{self, HEAP_ROW_OVERHEAD};

/// As for heap: a plan that is cached while a new table is empty should still do when it has filled up.
const UNVACUUMED_PAGES: u64 = 10;

pub struct AoTables;

impl Tables for AoTables {
    fn vacuum(relation: Relation, command: &VacuumCommand) -> Outcome {
        storage::vacuum(relation, command)
    }

    fn copy(old: Relation, new: Relation, index: Option<Relation>, horizon: Xid) -> CopyCounts {
        cluster::copy(old, new, index, horizon)
    }

    /// Reports the pages of a heap with the same rows. The planner then sizes workers by the uncompressed table,
    /// however few pages and segment files it has.
    fn estimate_size(relation: Relation, row_width: impl FnOnce() -> u64) -> SizeEstimate {
        let estimate = storage::estimate(relation);
        let bytes = estimate.uncompressed_bytes + (estimate.stored_rows - estimate.tail_rows) * HEAP_ROW_OVERHEAD;
        let (mut heap_pages, mut live_rows) = (bytes.div_ceil(PAGE_BYTES as u64), estimate.rows);
        if heap_pages < UNVACUUMED_PAGES && relation.class().reltuples < 0.0 && !relation.class().relhassubclass {
            let width = row_width() + HEAP_ROW_OVERHEAD;
            heap_pages = UNVACUUMED_PAGES;
            live_rows = live_rows.max((heap_pages * ((PAGE_BYTES as u64 - 24) / width).max(1)) as f64);
        }
        // An index-only scan decodes nothing, and its look at a row's fate is mostly answered from memory.
        SizeEstimate { pages: heap_pages, rows: live_rows, all_visible_share: estimate.packed_share() }
    }
}
