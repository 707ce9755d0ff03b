//! `ALTER TABLE`: changes of options, and of the access method that they depend on.

use std::ffi::{CStr, CString};

use ao_format::SortedMap;
use pgrx::PgSqlErrorCode::{ERRCODE_INVALID_PARAMETER_VALUE, ERRCODE_SYNTAX_ERROR, ERRCODE_UNDEFINED_COLUMN};

use super::defaults::Defaults;
use super::{check_level, inherited_method, is_ao, method_holder, parse, refuse_brin, require_ao, with_method};
use crate::pg::Error;
use crate::pg::ddl::{self, AlterTable, Change, Pending, TextSetting};
use crate::pg::options::catalog::{self, Holder, PARTITIONED_TABLES_TAKE_METHODS, Table};
use crate::pg::options::{Name, Options};

/// Options by column name, and the table's own under `None`.
pub(super) type Layout = SortedMap<Option<CString>, Options>;

pub fn prepare(mut statement: AlterTable) -> Option<Pending> {
    if !statement.changes().iter().any(|change| matches!(change, Change::Options { .. } | Change::Method(_))) {
        return None;
    }
    let table = statement.lock_table().filter(Table::can_be_ao)?;
    let stored = stored_layout(&table);
    let new_columns = new_columns(&mut statement, &table);
    let new_method = statement.changes().into_iter().find_map(|change| match change {
        Change::Method(method) => Some(method),
        _ => None,
    });
    let method = match &new_method {
        Some(named) => named.clone().or_else(|| (!table.is_partitioned()).then(ddl::default_method)),
        None => inherited_method(table),
    };
    let [was_ao, will_be_ao] = [&table.method(), &method].map(|method| method.as_deref().is_some_and(is_ao));

    let mut layout = match new_method {
        Some(_) if !will_be_ao => Layout::new(),
        _ => starting_layout(&table, &stored, will_be_ao && !was_ao),
    };
    layout.retain(|column, _| !column.as_ref().is_some_and(|name| new_columns.contains(name)));
    let edited = apply_changes(&mut statement, &mut layout);
    if !edited && new_method.is_none() {
        layout.clone_from(&stored);
    } else {
        settle_method(&table, method, &mut layout);
    }
    if new_method.is_some() && (was_ao || will_be_ao) && table.is_partitioned() && !PARTITIONED_TABLES_TAKE_METHODS {
        statement.remove(|change| matches!(change, Change::Method(_)));
    }
    if new_method.is_some() && will_be_ao && table.has_brin_index() {
        refuse_brin(&table.name().to_string_lossy());
    }
    if !edited && stored.values().chain(layout.values()).all(|options| options.is_empty()) {
        return None;
    }

    let exists = |name: &CStr| table.column(name).is_some() || new_columns.iter().any(|new| **new == *name);
    layout.values().filter_map(|options| options.sort_key.as_ref()).for_each(|key| key.check(exists));
    run_other_options(&mut statement, &table, &stored, &new_columns);
    store(&table, &stored, layout, &new_columns)
}

pub(super) fn stored_layout(table: &Table) -> Layout {
    let columns = table.column_options().into_iter().map(|(name, options)| (Some(name), options));
    columns.chain([(None, table.options())]).collect()
}

/// A table that becomes append-optimized starts out as a new one would.
pub(super) fn starting_layout(table: &Table, stored: &Layout, becomes_ao: bool) -> Layout {
    if !becomes_ao {
        return stored.clone();
    }
    let mut layout =
        table.parent().and_then(method_holder).map(|ancestor| stored_layout(&ancestor)).unwrap_or_default();
    let own = layout.entry(None).or_default();
    if !table.is_partitioned() {
        *own = own.clone().over(&Defaults::current().0).without_method();
    }
    layout
}

/// The columns that do not exist until the statement has added them.
fn new_columns(statement: &mut AlterTable, table: &Table) -> Vec<CString> {
    let changes = statement.changes();
    let is_dropped =
        |name: &CString| changes.iter().any(|change| matches!(change, Change::DropColumn(dropped) if dropped == name));
    let new_name = |change: &Change| match change {
        Change::AddColumn(name) if table.column(name).is_none() || is_dropped(name) => Some(name.clone()),
        _ => None,
    };
    changes.iter().filter_map(new_name).collect()
}

/// Moves our options from the statement to the layout, and says whether there were any.
fn apply_changes(statement: &mut AlterTable, layout: &mut Layout) -> bool {
    let mut edited = false;
    for change in statement.changes() {
        let Change::Options { column, is_reset, mut list } = change else { continue };
        let given = list.take_ours();
        if given.is_empty() {
            continue;
        }
        edited = true;
        given.iter().for_each(|&(name, _)| check_name(name, column.is_some()));
        let options = layout.entry(column).or_default();
        if !is_reset {
            *options = parse(given).over(options);
            check_level(options);
        } else if given.iter().any(|(_, value)| value.is_some()) {
            Error::new(ERRCODE_SYNTAX_ERROR, "RESET must not include values for parameters").raise();
        } else {
            given.iter().for_each(|&(name, _)| options.reset(name));
        }
    }
    statement.remove(|change| matches!(change, Change::Options { list, .. } if list.is_empty()));
    edited
}

pub(super) fn check_name(name: Name, for_column: bool) {
    let refuse = |why: &str, hint: &str| {
        Error::new(ERRCODE_INVALID_PARAMETER_VALUE, format!("option \"{}\" {why}", name.text())).hint(hint).raise()
    };
    if for_column && !name.applies_to_columns() {
        refuse("is not for columns", "A column takes compresstype, compresslevel, blocksize and bloom.");
    } else if name.chooses_method() {
        refuse("is only for CREATE TABLE", "Use ALTER TABLE ... SET ACCESS METHOD.");
    }
}

/// Checks that the method takes the options, and records it if the table is partitioned.
fn settle_method(table: &Table, method: Option<CString>, layout: &mut Layout) {
    if method.is_none() && layout.values().all(|options| options.is_empty()) {
        return;
    }
    let method = method.unwrap_or_else(ddl::default_method);
    layout.values().for_each(|options| require_ao(options, &method));
    if table.is_partitioned() {
        let own = layout.entry(None).or_default();
        *own = with_method(own, &method);
    }
}

/// PostgreSQL checks the stored options again when it changes one of its own, so ours step aside while it does.
fn run_other_options(statement: &mut AlterTable, table: &Table, stored: &Layout, new_columns: &[CString]) {
    let exists = |column: &Option<CString>| !column.as_ref().is_some_and(|name| new_columns.contains(name));
    for change in statement.changes() {
        if let Change::Options { column, .. } = change
            && stored.contains_key(&column)
        {
            catalog::write(holder(table, &column), &Options::default());
        }
    }
    statement.run_early(table, |change| matches!(change, Change::Options { column, .. } if exists(column)));
}

pub(super) fn store(table: &Table, stored: &Layout, mut layout: Layout, new_columns: &[CString]) -> Option<Pending> {
    let take = |name: &CString| Some((name.clone(), layout.remove(&Some(name.clone()))?));
    let columns: Vec<_> = new_columns.iter().filter_map(take).collect();
    for column in stored.keys().chain(layout.keys()) {
        catalog::write(holder(table, column), layout.get(column).unwrap_or(&Options::default()));
    }
    (!columns.is_empty()).then(|| Pending { table_name: table.name(), table: None, columns })
}

fn holder(table: &Table, column: &Option<CString>) -> Holder {
    let Some(name) = column else { return Holder::Table(table.oid()) };
    table.column(name).unwrap_or_else(|| {
        let [name, table] = [name, &table.name()].map(|name| name.to_string_lossy().into_owned());
        Error::new(ERRCODE_UNDEFINED_COLUMN, format!("column \"{name}\" of relation \"{table}\" does not exist"))
            .raise()
    })
}
