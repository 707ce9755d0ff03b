//! Storage options in DDL.
//!
//! PostgreSQL checks a table's options against heap's list. So we take ours out of a statement before it runs, check
//! them, and store them ourselves.

mod alter;
mod create;
mod defaults;
mod partman;
mod repack;
mod storage;

use std::ffi::{CStr, CString};

use pgrx::PgSqlErrorCode::{ERRCODE_FEATURE_NOT_SUPPORTED, ERRCODE_INVALID_PARAMETER_VALUE};

use crate::pg::Error;
use crate::pg::ddl::{self, Pending, Statement, TextSetting};
use crate::pg::options::catalog::{PARTITIONED_TABLES_TAKE_METHODS, Table};
use crate::pg::options::{Name, Options, orientation_of};
pub use storage::Storage;

pub fn install_hooks() {
    defaults::Defaults::define();
    ddl::install(prepare);
}

fn prepare(statement: Statement) -> Option<Pending> {
    match statement {
        Statement::Create(statement) => match repack::WorkTable::made_by(&statement) {
            Some(table) => table.prepare(statement),
            None => create::prepare(statement),
        },
        Statement::Alter(statement) => alter::prepare(statement),
        Statement::CreateBrinIndex(name) => {
            let table = name.find()?;
            if inherited_method(table).is_some_and(|method| is_ao(&method)) {
                refuse_brin(&table.name().to_string_lossy());
            }
            None
        }
    }
}

/// BRIN takes a TID's block for a physical page, and so would miss rows.
pub fn refuse_brin(table: &str) -> ! {
    Error::new(ERRCODE_FEATURE_NOT_SUPPORTED, format!("append-optimized table \"{table}\" cannot have a BRIN index"))
        .hint("Scans already skip blocks by their minimum and maximum. Leave the index out, or use a B-tree.")
        .raise()
}

fn is_ao(method: &CStr) -> bool {
    orientation_of(method).is_some()
}

/// The table itself if it has a method, or else the nearest partitioned table above it that has one.
fn method_holder(table: Table) -> Option<Table> {
    std::iter::successors(Some(table), Table::parent).find(|table| table.method().is_some())
}

fn inherited_method(table: Table) -> Option<CString> {
    method_holder(table)?.method()
}

/// An option without a value means true, as PostgreSQL's own do.
fn parse(given: Vec<(Name, Option<CString>)>) -> Options {
    let given = given.into_iter().map(|(name, value)| (name, value.unwrap_or(c"true".to_owned())));
    Options::parse(given).unwrap_or_else(|invalid| invalid.raise())
}

fn check_level(options: &Options) {
    options.check_level().unwrap_or_else(|invalid| invalid.raise());
}

fn require_ao(options: &Options, method: &CStr) {
    let given = Name::ALL.into_iter().find(|&name| options.without_method().value(name).is_some());
    if let Some(name) = given.filter(|_| !is_ao(method)) {
        Error::new(
            ERRCODE_INVALID_PARAMETER_VALUE,
            format!("option \"{}\" is only for append-optimized tables", name.text()),
        )
        .detail(format!("The table's access method is {}.", method.to_string_lossy()))
        .hint("Use the access method ao_column or ao_row.")
        .raise()
    }
}

/// The options of a partitioned table whose new partitions get `method`.
///
/// Unlike a method in `pg_class`, these exist on every major, and come back with the `CREATE TABLE` of a dump.
fn with_method(options: &Options, method: &CStr) -> Options {
    let orientation = orientation_of(method);
    let is_worth_recording = orientation.is_some() || (method == c"heap" && !PARTITIONED_TABLES_TAKE_METHODS);
    Options { append_optimized: is_worth_recording.then_some(orientation.is_some()), orientation, ..options.clone() }
}
