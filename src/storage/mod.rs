//! A table in its main fork: the directory, segment files, the tail and the visimap.
//!
//! Page locks are taken in this order: a leaf of the visimap, the metapage, any other page.

mod changes;
mod directory;
mod estimate;
mod fetch;
mod forecast;
mod gather;
mod inspect;
mod packer;
mod pages;
mod part;
mod reuse;
mod rewrite;
mod sampling;
mod scattered;
mod segments;
mod statements;
mod stream;
mod superseded;
mod table;
mod tail;
mod tail_reader;
mod update;
mod vacuum;
mod verify;
mod visibility;
mod visimap;
mod write_buffer;

pub use ao_format::table::RowNumber;
pub use changes::{change_uncontested, is_same_image, lock_row};
pub use estimate::{HEAP_ROW_OVERHEAD, estimate, record_live_rows, unpacked_row_weight};
pub use fetch::Fetcher;
pub use forecast::forecast;
pub use gather::Gatherer;
pub use pages::tolerating_directory_damage;
pub use part::{Part, PartReader, Positions};
pub use reuse::Scanned;
pub use rewrite::Rewrite;
pub use sampling::ColumnSample;
pub use statements::{Route, TAIL_ROWS, append, flush_all, flush_command, flush_table, flush_visible, insert};
pub use superseded::{has_passed_many, is_superseded};
pub use table::Table;
pub use tail::{insert_speculatively, settle_speculation};
pub use vacuum::{RowCensus, do_chores, purge, vacuum};
pub use verify::verify;
pub use visibility::{Life, RowHeader, record_table_read, sees_insert};

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

/// The most rows in one segment file.
const SEGMENT_ROWS: u32 = 1 << 20;

static WRITE_BUFFER_KB: GucSetting<i32> = GucSetting::<i32>::new(64 * 1024);
static COMPACTION_THRESHOLD: GucSetting<i32> = GucSetting::<i32>::new(10);
static PACK_THRESHOLD: GucSetting<i32> = GucSetting::<i32>::new(4096);

pub fn define_settings() {
    GucRegistry::define_int_guc(
        c"ao.pack_threshold",
        c"Rows by which a table's tail grows before a committing writer packs it.",
        c"A higher value makes fewer commits slower, and scans slower until VACUUM.",
        &PACK_THRESHOLD,
        256,
        i32::MAX,
        GucContext::Userset,
        GucFlags::default(),
    );
    GucRegistry::define_int_guc(
        c"ao.write_buffer_size",
        c"Memory for the rows that a backend has not yet written to segment files.",
        c"All tables and partitions that the backend writes to share it. It also caps the size of a segment file.",
        &WRITE_BUFFER_KB,
        64,
        1024 * 1024,
        GucContext::Userset,
        GucFlags::UNIT_KB,
    );
    GucRegistry::define_int_guc(
        c"ao.compaction_threshold",
        c"Percentage of dead rows above which VACUUM rewrites a segment file.",
        c"",
        &COMPACTION_THRESHOLD,
        0,
        100,
        GucContext::Userset,
        GucFlags::default(),
    );
}

fn write_budget() -> usize {
    WRITE_BUFFER_KB.get() as usize * 1024
}

/// Drops what belonged to the transaction. After a commit, no row is buffered any more.
pub fn end_transaction() {
    end_subtransaction(0);
    pages::forget_verified();
    vacuum::forget_chores();
}

/// Drops the buffered rows of an aborted subtransaction and its children.
pub fn end_subtransaction(aborted: pg_sys::SubTransactionId) {
    statements::discard_from(aborted);
    fetch::forget_recent();
    Scanned::forget();
    superseded::forget_ours();
}
