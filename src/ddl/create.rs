//! The method and options of a new table: the statement's, else its partitioned parent's, else the defaults.

use std::ffi::{CStr, CString};

use ao_format::Orientation;
use pgrx::PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE;

use super::defaults::Defaults;
use super::{check_level, inherited_method, is_ao, method_holder, parse, partman, require_ao, with_method};
use crate::pg::Error;
use crate::pg::ddl::{self, CreateTable, Pending, TextSetting};
use crate::pg::options::catalog::PARTITIONED_TABLES_TAKE_METHODS;
use crate::pg::options::{Options, orientation_of};

pub fn prepare(mut statement: CreateTable) -> Option<Pending> {
    let given = parse(statement.options.take_ours());
    let Defaults(defaults) = Defaults::current();
    let parent = statement.partition_of.and_then(|name| name.find()).or_else(|| partman::model(&statement));
    let chosen = stated_method(&statement, &given, &defaults).or_else(|| inherited_method(parent?));

    // The defaults are for tables that hold rows, so a partitioned table keeps only what it was told.
    if statement.is_partitioned && chosen.is_none() && given.is_empty() {
        return None;
    }
    let method = chosen.unwrap_or_else(|| default_method(&defaults));
    require_ao(&given, &method);

    let mut options = given.without_method();
    let mut columns = Vec::new();
    if is_ao(&method) {
        if let Some(ancestor) = parent.and_then(method_holder) {
            options = options.over(&ancestor.options().without_method());
            columns = ancestor.column_options();
        }
        if !statement.is_partitioned {
            options = options.over(&defaults.without_method());
        }
        check_level(&options);
    }

    if statement.is_partitioned {
        options = with_method(&options, &method);
    }
    let is_recorded_instead = options.append_optimized.is_some() && !PARTITIONED_TABLES_TAKE_METHODS;
    statement.set_method(Some(method.as_c_str()).filter(|_| !is_recorded_instead));
    let has_options = !options.is_empty() || !columns.is_empty();
    has_options.then(|| Pending { table_name: statement.name.unqualified(), table: Some(options), columns })
}

/// The method that the statement names, by `USING` or by Greenplum's clauses.
fn stated_method(statement: &CreateTable, given: &Options, defaults: &Options) -> Option<CString> {
    if given.append_optimized == Some(false) && given.orientation == Some(Orientation::Column) {
        Error::new(ERRCODE_INVALID_PARAMETER_VALUE, "orientation = column is only for append-optimized tables").raise();
    }
    let clauses =
        Options { append_optimized: given.append_optimized.or(given.orientation.map(|_| true)), ..given.clone() };
    let Some(using) = statement.method() else {
        return Options { orientation: clauses.orientation.or(defaults.orientation), ..clauses }
            .method()
            .map(CStr::to_owned);
    };
    let implied = Options { orientation: clauses.orientation.or(orientation_of(&using)), ..clauses }.method();
    if let Some(implied) = implied.filter(|&implied| implied != using.as_c_str()) {
        let [using, implied] = [&using, implied].map(CStr::to_string_lossy);
        Error::new(
            ERRCODE_INVALID_PARAMETER_VALUE,
            format!("USING {using} conflicts with options that mean {implied}"),
        )
        .hint("Leave out appendoptimized and orientation.")
        .raise();
    }
    Some(using)
}

/// A dump names each table's method with `SET default_table_access_method`, so that outranks our setting.
fn default_method(defaults: &Options) -> CString {
    match defaults.method() {
        Some(method) if !ddl::default_method_was_set_in_session() => method.to_owned(),
        _ => ddl::default_method(),
    }
}
