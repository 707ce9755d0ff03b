//! The table that `CREATE TABLE AS` or `REFRESH MATERIALIZED VIEW` fills.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys::{self, CommandDest, Oid};

use super::hooks::Statement;
use super::{Node, PlanState, Raw, links};
use crate::pg::options::{self, catalog::Table};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::table_am::InsertOptions;

/// A statement in the executor.
pub type Execution = Node<pg_sys::QueryDesc>;

links! {
    QueryDesc { planstate: PlanState, plannedstmt: Statement }
}

/// How the receiver of `CREATE TABLE AS` starts. No header declares it.
#[repr(C)]
struct Creation {
    receiver: pg_sys::DestReceiver,
    clause: *const pg_sys::IntoClause,
    table: pg_sys::Relation,
    address: pg_sys::ObjectAddress,
    command: u32,
    flags: c_int,
}

/// The same for `REFRESH MATERIALIZED VIEW`.
#[repr(C)]
struct Refresh {
    receiver: pg_sys::DestReceiver,
    table_id: Oid,
    table: pg_sys::Relation,
    command: u32,
    flags: c_int,
}

#[derive(Clone, Copy)]
pub struct NewTable(Receiver);

#[derive(Clone, Copy)]
enum Receiver {
    Creation(*const Creation),
    Refresh(*const Refresh),
}

/// # Safety
/// The clause is live.
pub(in crate::pg) unsafe fn makes_ao_table(clause: *const pg_sys::IntoClause) -> bool {
    // SAFETY: the method is null or a name, and the setting is a name.
    let method = unsafe {
        let named = (*clause).accessMethod;
        CStr::from_ptr(if named.is_null() { pg_sys::default_table_access_method } else { named })
    };
    options::orientation_of(method).is_some()
}

impl NewTable {
    /// If the statement's rows go to a new AO table.
    pub fn of(run: Execution) -> Option<Self> {
        // SAFETY: a receiver is null or live, and is what its kind says.
        unsafe {
            match run.dest.as_ref()?.mydest {
                CommandDest::DestIntoRel => {
                    let creation = run.dest.cast::<Creation>();
                    makes_ao_table((*creation).clause).then_some(Self(Receiver::Creation(creation)))
                }
                CommandDest::DestTransientRel => {
                    let refresh = run.dest.cast::<Refresh>();
                    Table::find((*refresh).table_id)?.is_ao().then_some(Self(Receiver::Refresh(refresh)))
                }
                _ => None,
            }
        }
    }

    /// `None` until the executor runs.
    pub fn destination(self) -> Option<(Oid, InsertOptions)> {
        // SAFETY: the receiver outlives the run, and its table is null or open.
        let (table, command, flags) = unsafe {
            let (table, command, flags) = match self.0 {
                Receiver::Creation(it) => ((*it).table, (*it).command, (*it).flags),
                Receiver::Refresh(it) => ((*it).table, (*it).command, (*it).flags),
            };
            (Relation::new(table.as_mut()?), command, flags)
        };
        table.is_ao().then(|| (table.oid(), InsertOptions::new(command, flags, true)))
    }
}

impl Execution {
    /// Whether the statement is started only to be shown.
    pub fn is_only_explained(self) -> bool {
        // SAFETY: it has been started.
        unsafe { (*self.estate).es_top_eflags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY as c_int != 0 }
    }

    /// Has it run another plan. The statement may be a cached one, which stays as it is.
    pub fn replace_plan(self, plan: super::Plan) {
        let statement = self.plannedstmt().shallow_copy();
        statement.update(|statement| statement.planTree = plan.unwrap_raw());
        self.update(|run| run.plannedstmt = statement.raw());
    }
}
