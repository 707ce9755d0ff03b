//! A table's life beyond its rows: changes of method, swapped files, updates of the extension, and leaving it.

mod estimate;
mod functions;
mod leaving;
mod partman;
mod repack;
mod toast;
mod update;

use ao_tests::Session;

/// A value that heap can store only in a TOAST table.
const LARGE: &str = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 1000) i)";

fn has_toast_table(session: &mut Session, table: &str) -> bool {
    session.value(&format!("SELECT reltoastrelid <> 0 FROM pg_class WHERE oid = '{table}'::regclass")) == "t"
}

/// Exchanges two relations' files as pg_repack does, if neither has a TOAST table.
fn swap_files(one: &str, other: &str) -> String {
    format!(
        "UPDATE pg_class SET relfilenode = other.relfilenode, relfrozenxid = other.relfrozenxid FROM pg_class other
         WHERE (pg_class.oid, other.oid) IN (('{one}'::regclass, '{other}'::regclass), ('{other}'::regclass, '{one}'::regclass))"
    )
}
