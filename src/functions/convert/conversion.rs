//! The transactions of one table's conversion.

use std::panic::resume_unwind;
use std::thread;

use pgrx::pg_sys::Oid;

use super::manners::{self, Manners, StartOver};
use super::mirror::Mirror;
use crate::ddl::Storage;
use crate::failure;
use crate::pg::convert::change_log;
use crate::pg::convert::locks::{Claim, Strength};
use crate::pg::convert::procedure::{Procedure, as_owner, is_dump_running};
use crate::pg::convert::progress::Progress;
use crate::pg::convert::work_tables::{self, Role, WorkTables};
use crate::pg::options::catalog::Table;
use crate::pg::storage::relation::Relation;

/// False if there was nothing to do, or the table has been dropped.
pub fn run(procedure: &Procedure, table: Oid, storage: &Storage) -> bool {
    let mut restarts = 0;
    loop {
        let Some(found) = Table::find(table) else { return false };
        if Role::Log.find(table).is_none() && storage.is_that_of(&found) {
            return false;
        }
        let claim = Claim::take(table);
        let outcome = attempt(procedure, table, storage, Manners::after(restarts));
        claim.release();
        match outcome.map_err(|payload| payload.downcast::<StartOver>()) {
            Ok(is_converted) => return is_converted,
            Err(Ok(why)) => pgrx::notice!("starting over on \"{}\", {}", found.name().to_string_lossy(), why.0),
            Err(Err(error)) => resume_unwind(error),
        }
        restarts += 1;
    }
}

fn attempt(procedure: &Procedure, table: Oid, storage: &Storage, manners: Manners) -> thread::Result<bool> {
    let Some(table) = Table::find(table) else { return Ok(false) };
    procedure.transaction(|| {
        table.require_owner();
        Relation::with(table.oid(), Relation::require_convertible);
        clean_up(table.oid(), manners);
    })?;
    if storage.is_that_of(&table) {
        return Ok(false);
    }
    let work = procedure.transaction(|| as_owner(table.owner(), || prepare(&table, storage, manners)))?;
    let outcome = procedure.transaction(|| as_owner(table.owner(), || fill_and_swap(&table, work, storage, manners)));
    Progress::end();
    if outcome.is_err() {
        procedure.transaction(|| work_tables::drop_at_once(table.oid()))?;
    }
    outcome.map(|()| true)
}

/// Drops what a failed conversion has left.
fn clean_up(table: Oid, manners: Manners) {
    work_tables::drop_copy(table);
    if let Some(log) = Role::Log.find(table) {
        Relation::with(table, |relation| manners.lock(relation, &[table, log], Strength::Alone, &mut ()));
        work_tables::drop_log_and_trigger(table);
    }
}

/// Once this has committed, every change is in the log or visible to a new snapshot.
fn prepare(table: &Table, storage: &Storage, manners: Manners) -> WorkTables {
    Relation::with(table.oid(), |relation| {
        let work = WorkTables::create(relation, storage.method(), |copy| storage.store(table, copy));
        // A materialized view changes only under locks that the claim keeps out.
        if !table.is_materialized_view() {
            manners.lock(relation, &[table.oid()], Strength::NoWriters, &mut ());
            change_log::create_trigger(table.oid());
        }
        work
    })
}

fn fill_and_swap(table: &Table, work: WorkTables, storage: &Storage, manners: Manners) {
    work.open();
    failure::point("convert_prepared");
    Mirror::with(&work, manners, |mirror| {
        mirror.copy_rows();
        failure::point("convert_copied");
        mirror.build_indexes();
        failure::point("convert_indexed");
        manners.lock(mirror.original, &work.relations_to_swap(), Strength::Alone, mirror);
        mirror.finish();
    });
    storage.store(table, table.oid());
    work.swap();
    failure::point("convert_swapped");
    if is_dump_running() {
        manners::start_over("since pg_dump has just begun");
    }
}
