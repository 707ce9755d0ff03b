//! Refuses a statement that leaves a table with `decoded = false` in a publication.

use std::ffi::CStr;

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, NodeTag, Oid};

use super::Statement;
use super::hooks::triggering_statement;
use crate::pg::options::catalog::Table;
use crate::pg::plan::{List, Raw};
use crate::pg::sql_function::{Call, export_function};
use crate::pg::{Error, sys};

export_function!(ao_check_publications, check_publications);

/// The event trigger on `ddl_command_end`.
fn check_publications(call: Call) -> Datum {
    let is_undecoded = |table: &Table| table.can_be_ao() && !table.is_heap() && table.options().decoded == Some(false);
    affected_tables(&call).into_iter().filter(is_undecoded).for_each(require_unpublished);
    Datum::null()
}

/// For a table that has `decoded = false`, or is about to get it.
pub fn require_unpublished(table: Table) {
    if let Some(publication) = publication_of(table) {
        let name = table.name().to_string_lossy().into_owned();
        let message = format!("table \"{name}\" cannot have decoded = false and be in publication \"{publication}\"");
        Error::new(PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .detail("Subscribers would miss its changes.")
            .hint("Leave the table out of the publication, or give it decoded = true.")
            .raise();
    }
}

fn affected_tables(call: &Call) -> Vec<Table> {
    use NodeTag::*;
    let tree = triggering_statement(call, "ao.check_publications");
    // SAFETY: the tree is the running statement's, and is only read.
    let (tag, statement) = unsafe { ((*tree).type_, Statement::new(tree)) };
    match (tag, statement) {
        (_, Some(Statement::Create(create))) => create.name.find().into_iter().collect(),
        (_, Some(Statement::Alter(alter))) => alter.name().find().map(with_descendants).unwrap_or_default(),
        (T_CreatePublicationStmt | T_AlterPublicationStmt | T_AlterObjectSchemaStmt | T_CreateSchemaStmt, _) => {
            Table::of_users()
        }
        _ => Vec::new(),
    }
}

fn with_descendants(table: Table) -> Vec<Table> {
    let (oid, no_lock) = (table.oid(), pg_sys::NoLock as i32);
    // SAFETY: a catalog lookup that returns a list of OIDs.
    let family = unsafe {
        List::<Oid>::wrap(pg_guard_ffi_boundary(|| sys::find_all_inheritors(oid, no_lock, std::ptr::null_mut())))
    };
    family.iter().filter_map(Table::find).collect()
}

/// The name of a publication that would replicate the table's rows. It takes no lock, and so waits for nobody.
fn publication_of(table: Table) -> Option<String> {
    if !table.can_be_published() {
        return None;
    }
    // SAFETY: catalog lookups that return lists of OIDs, and a publication with its name.
    unsafe {
        let of_table = |table: Table| {
            [pg_sys::GetRelationPublications(table.oid()), pg_sys::GetSchemaPublications(table.schema())]
        };
        let lists = std::iter::successors(Some(table), Table::parent).flat_map(of_table);
        lists
            .chain([pg_sys::GetAllTablesPublications()])
            .flat_map(|list| List::<Oid>::wrap(list).iter())
            .map(|oid| &*pg_sys::GetPublication(oid))
            .find(|found| found.pubactions.pubinsert || found.pubactions.pubupdate || found.pubactions.pubdelete)
            .map(|found| CStr::from_ptr(found.name).to_string_lossy().into_owned())
    }
}
