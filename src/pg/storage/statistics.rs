//! The counters behind `pg_stat_user_tables`, which also summon autovacuum.

use std::ffi::CStr;

use pgrx::pg_sys;

use crate::pg::storage::relation::Relation;

/// Adds to a counter, whose name lost its prefix in 16.
macro_rules! add {
    ($relation:expr, $before_16:ident, $name:ident, $amount:expr) => {
        if let Some(status) = $relation.pending_counts() {
            #[cfg(not(from_pg16))]
            let counter = &mut status.t_counts.$before_16;
            #[cfg(from_pg16)]
            let counter = &mut status.counts.$name;
            *counter += $amount as i64;
        }
    };
}

impl Relation {
    #[inline]
    fn pending_counts<'a>(self) -> Option<&'a mut pg_sys::PgStat_TableStatus> {
        // SAFETY: the relation is open, and its counters are this backend's own.
        unsafe {
            if self.data().pgstat_info.is_null() && self.data().pgstat_enabled {
                pg_sys::pgstat_assoc_relation(self.raw());
            }
            self.data().pgstat_info.as_mut()
        }
    }

    pub fn count_scan(self) {
        add!(self, t_numscans, numscans, 1);
    }

    pub fn count_scanned_rows(self, rows: usize) {
        add!(self, t_tuples_returned, tuples_returned, rows);
    }

    /// What `ReadBuffer` counts for a page in shared buffers, and `ReadRecentBuffer` does not.
    pub(super) fn count_buffer_hit(self) {
        add!(self, t_blocks_fetched, blocks_fetched, 1);
        add!(self, t_blocks_hit, blocks_hit, 1);
        // SAFETY: it only adds to a counter of this backend.
        #[cfg(from_pg16)]
        unsafe {
            pg_sys::pgstat_count_io_op(
                pg_sys::IOObject::IOOBJECT_RELATION,
                pg_sys::IOContext::IOCONTEXT_NORMAL,
                pg_sys::IOOp::IOOP_HIT,
                #[cfg(from_pg18)]
                1,
                #[cfg(from_pg18)]
                0,
            );
        }
    }

    pub fn count_fetched_row(self) {
        add!(self, t_tuples_fetched, tuples_fetched, 1);
    }

    /// Reports work for `VACUUM` as so many dead rows.
    pub fn count_dead_rows(self, rows: f64) {
        add!(self, t_delta_dead_tuples, delta_dead_tuples, rows);
    }

    pub fn count_inserts(self, rows: usize) {
        // SAFETY: the relation is open.
        unsafe { pg_sys::pgstat_count_heap_insert(self.raw(), rows as i64) }
    }

    pub fn count_update(self) {
        // SAFETY: the relation is open.
        unsafe {
            pg_sys::pgstat_count_heap_update(
                self.raw(),
                false,
                #[cfg(from_pg16)]
                true,
            );
        }
    }

    pub fn count_delete(self) {
        // SAFETY: the relation is open.
        unsafe { pg_sys::pgstat_count_heap_delete(self.raw()) }
    }

    fn autovacuum_options<'a>(self) -> Option<&'a pg_sys::AutoVacOpts> {
        // SAFETY: a table's options, where it has any, are `StdRdOptions`.
        unsafe { self.data().rd_options.cast::<pg_sys::StdRdOptions>().as_ref() }.map(|options| &options.autovacuum)
    }

    /// False for a temporary table, and under `autovacuum_enabled = off`.
    pub fn allows_autovacuum(self) -> bool {
        !self.file_id().temporary && self.autovacuum_options().is_none_or(|options| options.enabled)
    }

    /// About how many dead rows bring autovacuum to the table.
    pub fn autovacuum_threshold(self) -> f64 {
        let own_scale = self.autovacuum_options().map(|options| options.vacuum_scale_factor);
        // SAFETY: the setting always has a value.
        let scale = own_scale.filter(|scale| *scale >= 0.0).unwrap_or_else(|| unsafe {
            let text = pg_sys::GetConfigOption(c"autovacuum_vacuum_scale_factor".as_ptr(), false, false);
            CStr::from_ptr(text).to_string_lossy().parse().expect("the setting is a number")
        });
        scale * f64::from(self.class().reltuples.max(0.0))
    }
}
