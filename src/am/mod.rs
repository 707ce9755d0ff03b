//! The callbacks of the two table access methods. They are the same: only the layout of new segment files differs.

mod analyze;
mod block_scan;
mod cluster;
mod cursor;
mod fetch;
mod index_build;
mod insert;
mod modify;
mod relation;
mod scan;

pub use cursor::{Window, batches};

use ao_format::Orientation;
use pgrx::pg_sys::{self, Datum};

use crate::pg::lifecycle::{self, Callbacks};
use crate::pg::relation::{method_routine, register_methods};
use crate::pg::{declare_sql_functions, table_am};
use crate::storage;

/// Defines callbacks whose bodies run under [`crate::pg::guard`].
///
/// Each body may rely on its arguments being what `tableam.h` promises.
macro_rules! callbacks {
    ($($(#[$meta:meta])* fn $name:ident($($arg:tt: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)+) => {$(
        $(#[$meta])*
        #[allow(unused_unsafe, clippy::too_many_arguments, reason = "the signatures are PostgreSQL's")]
        pub(super) unsafe extern "C-unwind" fn $name($($arg: $type),*) $(-> $result)? {
            // SAFETY: PostgreSQL passes open relations, live slots and snapshots, and descriptors that we made.
            $crate::pg::guard(|| unsafe { $body })
        }
    )+};
}

use callbacks;

pub fn install() {
    register_methods(routine());
    lifecycle::install(Callbacks {
        needs_all_rows: storage::flush_all,
        command_ended: storage::flush_command,
        subtransaction_aborted: storage::end_subtransaction,
        transaction_ended: storage::end_transaction,
        find_system_columns: fetch::system_columns,
        copy_value: fetch::copy_value,
        delete_many: modify::delete_many,
    });
}

declare_sql_functions!(pg_finfo_ao_row_handler, pg_finfo_ao_column_handler);

#[unsafe(no_mangle)]
extern "C" fn ao_row_handler(_: pg_sys::FunctionCallInfo) -> Datum {
    Datum::from(method_routine(Orientation::Row))
}

#[unsafe(no_mangle)]
extern "C" fn ao_column_handler(_: pg_sys::FunctionCallInfo) -> Datum {
    Datum::from(method_routine(Orientation::Column))
}

fn routine() -> pg_sys::TableAmRoutine {
    pg_sys::TableAmRoutine {
        slot_callbacks: Some(relation::slot_operations),

        scan_begin: Some(scan::begin),
        scan_end: Some(scan::end),
        scan_rescan: Some(scan::rescan),
        scan_getnextslot: Some(scan::next),
        scan_set_tidrange: Some(scan::set_tid_range),
        scan_getnextslot_tidrange: Some(scan::next),
        parallelscan_estimate: Some(scan::shared_size),
        parallelscan_initialize: Some(scan::initialize_shared),
        parallelscan_reinitialize: Some(scan::reset_shared),
        scan_sample_next_block: Some(block_scan::next_sample_block),
        scan_sample_next_tuple: Some(block_scan::next_sample_row),
        scan_analyze_next_tuple: Some(analyze::next_row),

        index_fetch_begin: Some(fetch::begin),
        index_fetch_reset: Some(fetch::reset),
        index_fetch_end: Some(fetch::end),
        index_fetch_tuple: Some(fetch::for_index),
        tuple_fetch_row_version: Some(fetch::version),
        tuple_tid_valid: Some(fetch::is_valid),
        tuple_get_latest_tid: Some(fetch::latest_version),
        tuple_satisfies_snapshot: Some(fetch::is_visible),
        index_delete_tuples: Some(fetch::choose_deletable),

        tuple_insert: Some(insert::one),
        multi_insert: Some(insert::many),
        tuple_insert_speculative: Some(insert::speculatively),
        tuple_complete_speculative: Some(insert::settle),
        finish_bulk_insert: Some(insert::finish),
        tuple_delete: Some(modify::delete),
        tuple_update: Some(modify::update),
        tuple_lock: Some(modify::lock),

        index_build_range_scan: Some(index_build::build),
        index_validate_scan: Some(index_build::validate),
        relation_copy_for_cluster: Some(cluster::copy),
        relation_vacuum: Some(relation::vacuum),
        relation_nontransactional_truncate: Some(relation::truncate),
        relation_size: Some(relation::size),
        relation_estimate_size: Some(relation::estimate_size),
        relation_needs_toast_table: Some(relation::needs_toast_table),
        relation_toast_am: Some(relation::toast_method),
        ..table_am::versioned_callbacks::<block_scan::Blocks>()
    }
}
