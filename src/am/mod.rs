//! The callbacks of the two table access methods. They are the same: only the layout of new segment files differs.

mod analyze;
mod block_scan;
mod bulk;
mod cluster;
mod cursor;
mod decoding;
mod fetch;
mod index_build;
mod insert;
mod modify;
mod relation;
mod scan;

pub use bulk::{Bulk, with_rows};
pub use cursor::{Window, batches};

use ao_format::Orientation;
use pgrx::pg_sys::Datum;

use crate::pg::sql_function::export_function;
use crate::pg::storage::lifecycle::{self, Callbacks};
use crate::pg::storage::relation::{method_routine, register_methods};
use crate::pg::storage::table_am::{self, AccessMethod};
use crate::storage;

pub fn install() {
    register_methods(table_am::routine::<AppendOptimized>());
    lifecycle::install(Callbacks {
        needs_all_rows: storage::flush_all,
        command_ended: storage::flush_command,
        committing: storage::do_chores,
        subtransaction_aborted: storage::end_subtransaction,
        transaction_ended: storage::end_transaction,
        find_system_columns: fetch::system_columns,
        copy_value: fetch::copy_value,
    });
}

export_function!(ao_row_handler, |_| Datum::from(method_routine(Orientation::Row)));
export_function!(ao_column_handler, |_| Datum::from(method_routine(Orientation::Column)));

struct AppendOptimized;

impl AccessMethod for AppendOptimized {
    type SequentialScan = cursor::Cursor;
    type BlockScan = block_scan::BlockReader;
    type AnalyzeScan = analyze::Sampler;
    type Fetches = fetch::AoFetches;
    type Inserts = insert::AoInserts;
    type Modifications = modify::AoModifications;
    type IndexBuilds = index_build::AoIndexBuilds;
    type Tables = relation::AoTables;
}
