//! `ao.convert()` and `ao.convert_partitions()`: a change of access method while a table is in use.

mod conversion;
mod manners;
mod mirror;

use pgrx::PgSqlErrorCode::{ERRCODE_FEATURE_NOT_SUPPORTED, ERRCODE_WRONG_OBJECT_TYPE};
use pgrx::pg_sys::{Datum, Oid};

use crate::ddl::Storage;
use crate::pg::Error;
use crate::pg::access::vanished;
use crate::pg::convert::partitions::{End, Moment};
use crate::pg::convert::procedure::Procedure;
use crate::pg::options::catalog::Table;
use crate::pg::sql_function::{Call, export_function};

export_function!(ao_convert, convert);
export_function!(ao_convert_partitions, convert_partitions);

fn convert(call: Call) -> Datum {
    Procedure::run(call, c"ao.convert()", |procedure| {
        let storage = Storage::new(procedure.text_argument(1), &procedure.text_argument(2));
        let table = owned_table(procedure.table_argument(0));
        if !table.can_be_ao() {
            refuse_kind(table, "a table or a materialized view");
        }
        if convert_each(procedure, leaves(table), &storage, table.is_partitioned()) == 0 {
            pgrx::notice!("\"{}\" is stored that way already", table.name().to_string_lossy());
        }
    })
}

fn convert_partitions(call: Call) -> Datum {
    Procedure::run(call, c"ao.convert_partitions()", |procedure| {
        let storage = Storage::new(procedure.text_argument(2), &procedure.text_argument(3));
        let parent = owned_table(procedure.table_argument(0));
        if !parent.is_partitioned() {
            refuse_kind(parent, "a partitioned table");
        }
        let ends = partition_ends(parent, procedure.age_argument(1));
        let has = |wanted| ends.iter().any(|&(_, end)| end == wanted);
        if has(End::Timeless) && !has(End::Passed) && !has(End::Later) {
            let message = format!("\"{}\" is not partitioned by ranges of time", parent.name().to_string_lossy());
            Error::new(ERRCODE_FEATURE_NOT_SUPPORTED, message)
                .detail("The key of some level must start with a date, a timestamp or a timestamptz.")
                .hint("Call ao.convert() for each partition.")
                .raise();
        }
        let ended = ends.into_iter().filter(|&(_, end)| end == End::Passed);
        convert_each(procedure, ended.flat_map(|(partition, _)| leaves(partition)).collect(), &storage, true);
    })
}

fn owned_table(oid: Oid) -> Table {
    let table = Table::find(oid).unwrap_or_else(|| vanished(oid));
    table.require_owner();
    table
}

fn refuse_kind(table: Table, wanted: &str) -> ! {
    Error::new(ERRCODE_WRONG_OBJECT_TYPE, format!("\"{}\" is not {wanted}", table.name().to_string_lossy())).raise()
}

/// The table itself, or those of its partitions that hold rows.
fn leaves(table: Table) -> Vec<Table> {
    match table.is_partitioned() {
        true => table.children().into_iter().flat_map(leaves).collect(),
        false => table.holds_rows().then_some(table).into_iter().collect(),
    }
}

/// Each partition, and below any that has not ended, its own.
fn partition_ends(parent: Table, moment: Moment) -> Vec<(Table, End)> {
    let with_descendants = |partition: Table| {
        let end = partition.end_by(moment);
        let is_open = end != End::Passed && partition.is_partitioned();
        std::iter::once((partition, end)).chain(if is_open { partition_ends(partition, moment) } else { Vec::new() })
    };
    parent.children().into_iter().flat_map(with_descendants).collect()
}

/// Returns how many needed it.
fn convert_each(procedure: &Procedure, tables: Vec<Table>, storage: &Storage, names_each: bool) -> usize {
    // Whoever may not lock a table must not queue for it.
    tables.iter().for_each(Table::require_owner);
    procedure.commit();
    let converted = tables.iter().filter(|table| conversion::run(procedure, table.oid(), storage));
    let tell = |table: &&Table| {
        if names_each {
            pgrx::notice!("converted \"{}\"", table.name().to_string_lossy());
        }
    };
    converted.inspect(tell).count()
}
