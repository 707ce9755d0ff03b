//! The steps of `ALTER EXTENSION pg_ao UPDATE` that SQL cannot take. A new installation runs every update script, so
//! these functions stay for good.

use pgrx::prelude::pg_extern;

use crate::pg::access::{with_table, with_table_alone};
use crate::pg::attempt::catch_damage;
use crate::pg::extension;
use crate::pg::options::catalog::Table;
use crate::pg::storage::relation::Relation;

/// 0.1.0 made no TOAST table for an AO table, and so none for one that it turned into heap. It also let pg_repack
/// give a table the wrong kind of file.
#[pg_extern(sql = false)]
fn update_tables_of_0_1_0() {
    if extension::is_new() {
        return;
    }
    extension::announce_update();
    let inspect = |relation: Relation| {
        if !relation.is_within_reach() {
            return false;
        }
        if let Err(problem) = catch_damage(|| relation.require_own_file()) {
            pgrx::warning!("{problem}");
        }
        relation.lacks_toast_table()
    };
    for table in Table::of_users().iter().filter(|table| table.holds_rows() && (table.is_ao() || table.is_heap())) {
        if with_table(table.oid(), inspect) == Some(true) {
            with_table_alone(table.oid(), Relation::add_toast_table);
        }
    }
}
