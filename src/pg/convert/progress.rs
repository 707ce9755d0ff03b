//! A conversion's row in `pg_stat_progress_cluster`.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, ProgressCommandType};

use crate::pg::storage::relation::Relation;
use crate::pg::storage::vacuum::report_progress;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Phase {
    Copying = pg_sys::PROGRESS_CLUSTER_PHASE_SEQ_SCAN_HEAP,
    Indexing = pg_sys::PROGRESS_CLUSTER_PHASE_REBUILD_INDEX,
    CatchingUp = pg_sys::PROGRESS_CLUSTER_PHASE_WRITE_NEW_HEAP,
    Swapping = pg_sys::PROGRESS_CLUSTER_PHASE_SWAP_REL_FILES,
}

pub struct Progress {
    table: Relation,
    pages: u64,
    expected_rows: f64,
    pub scanned_rows: u64,
    pub written_rows: u64,
    pub built_indexes: u64,
}

impl Progress {
    pub fn new(table: Relation) -> Self {
        let mut expected_rows = 0.0;
        // SAFETY: the relation is open.
        unsafe { pg_sys::estimate_rel_size(table.raw(), null_mut(), &mut 0, &mut expected_rows, &mut 0.0) };
        let pages = super::writer::page_count(table).into();
        Self { table, pages, expected_rows, scanned_rows: 0, written_rows: 0, built_indexes: 0 }
    }

    /// The row is made anew, since the abort of any subtransaction removes it.
    pub fn start(&self, phase: Phase) {
        // SAFETY: it writes to the backend's own status.
        unsafe {
            pg_sys::pgstat_progress_start_command(ProgressCommandType::PROGRESS_COMMAND_CLUSTER, self.table.oid())
        };
        report_progress(pg_sys::PROGRESS_CLUSTER_COMMAND, pg_sys::PROGRESS_CLUSTER_COMMAND_VACUUM_FULL.into());
        self.show(phase);
    }

    pub fn show(&self, phase: Phase) {
        let share = match phase {
            Phase::Copying => (self.scanned_rows as f64 / self.expected_rows.max(1.0)).min(1.0),
            _ => 1.0,
        };
        report_progress(pg_sys::PROGRESS_CLUSTER_PHASE, phase as u64);
        report_progress(pg_sys::PROGRESS_CLUSTER_TOTAL_HEAP_BLKS, self.pages);
        report_progress(pg_sys::PROGRESS_CLUSTER_HEAP_BLKS_SCANNED, (self.pages as f64 * share) as u64);
        report_progress(pg_sys::PROGRESS_CLUSTER_HEAP_TUPLES_SCANNED, self.scanned_rows);
        report_progress(pg_sys::PROGRESS_CLUSTER_HEAP_TUPLES_WRITTEN, self.written_rows);
        report_progress(pg_sys::PROGRESS_CLUSTER_INDEX_REBUILD_COUNT, self.built_indexes);
    }

    pub fn end() {
        // SAFETY: it writes to the backend's own status.
        unsafe { pg_sys::pgstat_progress_end_command() }
    }
}
