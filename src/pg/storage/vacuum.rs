//! What `VACUUM` needs from PostgreSQL: its cutoffs, the indexes, its lock for truncating, and its reports.

use std::ffi::{c_int, c_void};
use std::panic::resume_unwind;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use ao_format::table::{RowNumber, Xid};
use pgrx::pg_sys::{self, ProgressCommandType, VacOptValue};
use pgrx::{PgLogLevel, PgSqlErrorCode};

use crate::pg::storage::relation::Relation;
use crate::pg::storage::{tid, wal, xact};
use crate::pg::{attempt, check_for_interrupts, guard};

/// How long `VACUUM` tries for the lock that truncating needs.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);
const LOCK_RETRY: Duration = Duration::from_millis(50);

/// Answers a cancel and, inside `VACUUM` or `ANALYZE`, sleeps as their cost limit asks. No page may be locked.
#[inline]
pub fn pause() {
    // SAFETY: it may be called anywhere that an interrupt may be.
    unsafe {
        pg_sys::vacuum_delay_point(
            #[cfg(from_pg18)]
            false,
        );
    }
}

/// Sets a column of the running command's progress view.
pub fn report_progress(column: u32, value: u64) {
    // SAFETY: it writes to the backend's own status.
    unsafe { pg_sys::pgstat_progress_update_param(column as c_int, value as i64) }
}

fn start_progress_report(relation: Relation) {
    // SAFETY: it writes to the backend's own status.
    unsafe { pg_sys::pgstat_progress_start_command(ProgressCommandType::PROGRESS_COMMAND_VACUUM, relation.oid()) };
    report_progress(pg_sys::PROGRESS_VACUUM_TOTAL_HEAP_BLKS, relation.page_count().into());
}

/// As `pg_stat_progress_vacuum` shows them.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Phase {
    Scanning = pg_sys::PROGRESS_VACUUM_PHASE_SCAN_HEAP,
    Compacting = pg_sys::PROGRESS_VACUUM_PHASE_VACUUM_HEAP,
    CleaningIndexes = pg_sys::PROGRESS_VACUUM_PHASE_VACUUM_INDEX,
    FinishingIndexes = pg_sys::PROGRESS_VACUUM_PHASE_INDEX_CLEANUP,
    Truncating = pg_sys::PROGRESS_VACUUM_PHASE_TRUNCATE,
}

/// What a `VACUUM` found and did.
pub struct Outcome {
    pub live_rows: u64,
    /// Deleted, but some snapshot may see them.
    pub departed_rows: u64,
    /// Stored by transactions that have not committed.
    pub unfinished_rows: u64,
    /// Aborted, but in a tail page that cannot be packed yet.
    pub stranded_rows: u64,
    pub removed_rows: u64,
    pub rewritten_pages: u64,
    oldest_xid: Xid,
    /// These wrap around as transaction ids do.
    oldest_multixact: Xid,
}

impl Outcome {
    pub fn new(command: &VacuumCommand) -> Self {
        Self {
            live_rows: 0,
            departed_rows: 0,
            unfinished_rows: 0,
            stranded_rows: 0,
            removed_rows: 0,
            rewritten_pages: 0,
            oldest_xid: command.horizon,
            oldest_multixact: command.oldest_multixact,
        }
    }

    /// Notes an id that stays in the table.
    pub fn keep_xid(&mut self, xid: Xid) {
        self.oldest_xid = self.oldest_xid.older(xid);
    }

    pub fn keep_multixact(&mut self, multi: u32) {
        self.oldest_multixact = self.oldest_multixact.older(Xid(multi));
    }
}

pub struct VacuumCommand {
    relation: Relation,
    parameters: pg_sys::VacuumParams,
    strategy: pg_sys::BufferAccessStrategy,
    indexes: Vec<pg_sys::Relation>,
    pub horizon: Xid,
    oldest_multixact: Xid,
    started: pg_sys::TimestampTz,
}

type IsDead<'a> = &'a dyn Fn(RowNumber) -> bool;

impl VacuumCommand {
    /// # Safety
    /// The arguments are those of the `relation_vacuum` callback.
    pub unsafe fn begin(
        relation: Relation,
        parameters: pg_sys::VacuumParams,
        strategy: pg_sys::BufferAccessStrategy,
    ) -> Self {
        let (mut count, mut array) = (0, null_mut());
        // SAFETY: the relation is open and locked for `VACUUM`, and the array is as long as the count says.
        unsafe {
            start_progress_report(relation);
            pg_sys::vac_open_indexes(relation.raw(), pg_sys::RowExclusiveLock as i32, &mut count, &mut array);
            let indexes = (0..count as usize).map(|index| *array.add(index)).collect();
            Self { parameters, strategy, indexes, ..Self::for_upkeep(relation) }
        }
    }

    /// For a writer, who leaves the indexes alone and shows in no progress view.
    pub fn for_upkeep(relation: Relation) -> Self {
        // SAFETY: a look at shared memory, and one at the clock.
        let (oldest_multixact, started) = unsafe { (pg_sys::GetOldestMultiXactId(), pg_sys::GetCurrentTimestamp()) };
        Self {
            relation,
            parameters: pg_sys::VacuumParams::default(),
            strategy: null_mut(),
            indexes: Vec::new(),
            horizon: xact::horizon(relation),
            oldest_multixact: xact::from_raw(oldest_multixact),
            started,
        }
    }

    /// The caller holds `VACUUM`'s lock.
    pub fn for_purge(relation: Relation) -> Self {
        // SAFETY: these parameters ask for nothing special, and no buffer strategy is a valid one.
        unsafe { Self::begin(relation, pg_sys::VacuumParams::default(), null_mut()) }
    }

    pub fn has_indexes(&self) -> bool {
        !self.indexes.is_empty()
    }

    pub fn cleans_indexes(&self) -> bool {
        self.parameters.index_cleanup != VacOptValue::VACOPTVALUE_DISABLED
    }

    pub fn truncates(&self) -> bool {
        self.parameters.truncate != VacOptValue::VACOPTVALUE_DISABLED
    }

    pub fn report_phase(&self, phase: Phase) {
        report_progress(pg_sys::PROGRESS_VACUUM_PHASE, phase as u64);
    }

    pub fn report_pages_done(&self, pages: u64) {
        report_progress(pg_sys::PROGRESS_VACUUM_HEAP_BLKS_VACUUMED, pages);
    }

    /// Removes the entries of dead rows, if there is a test for them, and lets each index tidy up.
    pub fn clean_indexes(&self, is_dead: Option<IsDead<'_>>, rows: f64) {
        unsafe extern "C-unwind" fn test(tid: pg_sys::ItemPointer, is_dead: *mut c_void) -> bool {
            // SAFETY: the index passes an entry's TID, and the state that it was given.
            guard(|| unsafe { tid::row(*tid).is_some_and(*is_dead.cast::<IsDead<'_>>()) })
        }

        for &index in self.indexes.iter().filter(|_| self.cleans_indexes()) {
            let mut info = pg_sys::IndexVacuumInfo {
                index,
                #[cfg(from_pg16)]
                heaprel: self.relation.raw(),
                message_level: pg_sys::DEBUG2 as i32,
                num_heap_tuples: rows,
                strategy: self.strategy,
                ..Default::default()
            };
            // SAFETY: the index is open, and the test outlives the call.
            unsafe {
                let deleted = is_dead.map_or(null_mut(), |mut is_dead| {
                    self.report_phase(Phase::CleaningIndexes);
                    pg_sys::index_bulk_delete(&mut info, null_mut(), Some(test), (&raw mut is_dead).cast())
                });
                self.report_phase(Phase::FinishingIndexes);
                if let Some(result) =
                    pg_sys::index_vacuum_cleanup(&mut info, deleted).as_ref().filter(|result| !result.estimated_count)
                {
                    update_class(index, result.num_pages, result.num_index_tuples, false, Xid::NONE, Xid::NONE);
                }
            }
        }
    }

    /// Runs `body`, unthrottled, under the table's strongest lock. False if the table is in use.
    pub fn with_exclusive_lock(&self, body: impl FnOnce()) -> bool {
        // A standby keeps the lock until the transaction that took it ends, or its subtransaction aborts. The abort
        // undoes nothing else, since no change to the directory or to the file's length is transactional.
        let outcome = attempt::in_subtransaction(false, || {
            self.try_lock_exclusively() && {
                // SAFETY: the backend has one thread, and the end of a failed `VACUUM` resets the flag.
                unsafe {
                    let was_throttled = (&raw mut pg_sys::VacuumCostActive).replace(false);
                    body();
                    pg_sys::VacuumCostActive = was_throttled;
                }
                true
            }
        });
        let was_locked = outcome.unwrap_or_else(|error| resume_unwind(error));
        // Standbys get only what is on disk.
        wal::flush();
        // The abort has ended the report.
        start_progress_report(self.relation);
        self.report_phase(Phase::Truncating);
        was_locked
    }

    /// Never queues for the lock, so that no query waits behind the request.
    fn try_lock_exclusively(&self) -> bool {
        let deadline = Instant::now() + LOCK_PATIENCE;
        // SAFETY: the relation is open.
        while !unsafe { pg_sys::ConditionalLockRelation(self.relation.raw(), pg_sys::AccessExclusiveLock as i32) } {
            if Instant::now() > deadline {
                return false;
            }
            std::thread::sleep(LOCK_RETRY);
            check_for_interrupts();
        }
        true
    }

    /// Ends the command, and leaves the table's statistics as they are.
    pub fn close(&self) {
        // SAFETY: the indexes are open, and are not used again.
        unsafe {
            self.indexes.iter().for_each(|index| pg_sys::index_close(*index, pg_sys::NoLock as i32));
            pg_sys::pgstat_progress_end_command();
        }
    }

    pub fn finish(self, outcome: &Outcome) {
        let (relation, pages) = (self.relation, self.relation.page_count());
        // SAFETY: the relation and its indexes are open.
        unsafe {
            update_class(
                relation.raw(),
                pages,
                outcome.live_rows as f64,
                self.has_indexes(),
                outcome.oldest_xid,
                outcome.oldest_multixact,
            );
            pg_sys::pgstat_report_vacuum(
                relation.oid(),
                false,
                outcome.live_rows as i64,
                outcome.departed_rows as i64,
                #[cfg(from_pg18)]
                self.started,
            );
        }
        self.close();
        if let Some(level) = self.log_level() {
            let Outcome { removed_rows, live_rows, departed_rows, rewritten_pages, .. } = outcome;
            let message = format!(
                "finished vacuuming \"{}\": {removed_rows} rows removed, {live_rows} remain, {departed_rows} are dead but not yet \
                 removable; {rewritten_pages} pages packed or compacted, {pages} in the file",
                relation.name()
            );
            pgrx::ereport!(level, PgSqlErrorCode::ERRCODE_SUCCESSFUL_COMPLETION, message);
        }
    }

    fn log_level(&self) -> Option<PgLogLevel> {
        if self.parameters.options & pg_sys::VACOPT_VERBOSE != 0 {
            return Some(PgLogLevel::INFO);
        }
        // SAFETY: a look at the clock.
        let milliseconds = (unsafe { pg_sys::GetCurrentTimestamp() } - self.started) / 1000;
        (0..=milliseconds).contains(&self.parameters.log_min_duration.into()).then_some(PgLogLevel::LOG)
    }
}

unsafe fn update_class(relation: pg_sys::Relation, pages: u32, rows: f64, has_indexes: bool, xid: Xid, multixact: Xid) {
    // SAFETY: the relation is open.
    unsafe {
        pg_sys::vac_update_relstats(
            relation,
            pages,
            rows,
            0,
            #[cfg(from_pg18)]
            0,
            has_indexes,
            xact::raw(xid),
            xact::raw(multixact),
            null_mut(),
            null_mut(),
            false,
        );
    }
}

pub fn maintenance_memory() -> usize {
    // SAFETY: it only reads a setting.
    unsafe { pg_sys::maintenance_work_mem as usize * 1024 }
}
