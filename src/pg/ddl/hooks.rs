//! Catches statements in the utility hook or, by an event trigger, while the library is not loaded yet.

use std::cell::RefCell;
use std::ffi::{CString, c_int, c_void};
use std::sync::OnceLock;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{PgMemoryContexts, PgSqlErrorCode};

use super::Statement;
use crate::pg::options::catalog::{self, Holder, Table};
use crate::pg::options::{Options, follow_column};
use crate::pg::sql_function::{Call, export_function};
use crate::pg::{Error, extension, guard};

/// Edits a statement, and returns the options of what does not exist until it runs.
pub type Prepare = fn(Statement) -> Option<Pending>;

/// Options that are stored as soon as their table or column is created, so that they apply to its first row.
#[derive(Clone)]
pub struct Pending {
    pub table_name: CString,
    /// `None` if the table exists already.
    pub table: Option<Options>,
    pub columns: Vec<(CString, Options)>,
}

/// Each statement has its own, so one that is skipped, fails or runs others leaves nothing for another.
#[derive(Default)]
struct Scope {
    seen_by_hook: bool,
    pending: Option<Pending>,
}

thread_local! {
    static SCOPE: RefCell<Scope> = RefCell::default();
}

/// Puts the enclosing statement's scope back.
struct Enclosing(Scope);

impl Drop for Enclosing {
    fn drop(&mut self) {
        SCOPE.set(std::mem::take(&mut self.0));
    }
}

struct Hooks {
    prepare: Prepare,
    next_object_access: pg_sys::object_access_hook_type,
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();

fn hooks() -> &'static Hooks {
    HOOKS.get().expect("the hooks are installed when the library is loaded")
}

pub fn install(prepare: Prepare) {
    // SAFETY: the backend has one thread.
    HOOKS.get_or_init(|| unsafe {
        Hooks { prepare, next_object_access: (&raw mut pg_sys::object_access_hook).replace(Some(object_access)) }
    });
}

/// Runs a utility statement by `run`, which is also told whether the statement is read-only.
///
/// # Safety
/// The arguments are those of PostgreSQL's utility hook. `run` may leave by a long jump.
pub(in crate::pg) unsafe fn run_utility(
    planned: *mut pg_sys::PlannedStmt,
    read_only: bool,
    run: impl FnOnce(*mut pg_sys::PlannedStmt, bool) + Copy,
) {
    // SAFETY: by the caller's promise. A read-only tree is copied before it is edited.
    unsafe {
        if Statement::new((*planned).utilityStmt).is_none() {
            return run(planned, read_only);
        }
        guard(|| {
            let planned = if read_only { pg_sys::copyObjectImpl(planned.cast()).cast() } else { planned };
            let pending = prepare((*planned).utilityStmt);
            let _enclosing = Enclosing(SCOPE.replace(Scope { seen_by_hook: true, pending }));
            pg_guard_ffi_boundary(|| run(planned, false));
        })
    }
}

/// # Safety
/// `tree` is a utility statement that may be edited, and the current memory context lives as long as it is used.
unsafe fn prepare(tree: *mut pg_sys::Node) -> Option<Pending> {
    // SAFETY: by the caller's promise.
    unsafe {
        // PostgreSQL is about to refuse the statement in the first two cases. A preloaded library runs in every database.
        if pg_sys::XactReadOnly || pg_sys::IsInParallelMode() || !extension::exists() {
            return None;
        }
        (hooks().prepare)(Statement::new(tree)?)
    }
}

/// The parse tree for which an event trigger has called `function`.
pub(super) fn triggering_statement(call: &Call, function: &str) -> *mut pg_sys::Node {
    // SAFETY: the context's tag is checked.
    unsafe {
        let context = (*call.raw()).context;
        if !pgrx::is_a(context, pg_sys::NodeTag::T_EventTriggerData) {
            let message = format!("{function}() is only for its event trigger");
            Error::new(PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED, message).raise();
        }
        (*context.cast::<pg_sys::EventTriggerData>()).parsetree
    }
}

export_function!(ao_prepare_ddl, prepare_ddl);

/// The event trigger on `ddl_command_start`. Calling it loads the library, too late for the hook to see this statement.
fn prepare_ddl(call: Call) -> Datum {
    let tree = triggering_statement(&call, "ao.prepare_ddl");
    // SAFETY: PostgreSQL has copied a read-only tree before it fires event triggers.
    unsafe {
        // A statement of another kind has no scope of its own, and must leave the enclosing statement's alone.
        if Statement::new(tree).is_some() && !SCOPE.with_borrow(|scope| scope.seen_by_hook) {
            let pending =
                PgMemoryContexts::For(pg_sys::GetMemoryChunkContext(tree.cast())).switch_to(|_| prepare(tree));
            // Nothing ends this scope, but the hook opens another for every later statement.
            SCOPE.set(Scope { seen_by_hook: false, pending });
        }
        Datum::null()
    }
}

unsafe extern "C-unwind" fn object_access(
    access: pg_sys::ObjectAccessType::Type,
    catalog: Oid,
    object: Oid,
    column: c_int,
    argument: *mut c_void,
) {
    if let Some(next) = hooks().next_object_access {
        // SAFETY: the arguments are PostgreSQL's.
        unsafe { next(access, catalog, object, column, argument) };
    }
    if access == pg_sys::ObjectAccessType::OAT_POST_CREATE && catalog == pg_sys::RelationRelationId {
        guard(|| store_pending(object, column));
    } else if access == pg_sys::ObjectAccessType::OAT_DROP && catalog == pg_sys::AccessMethodRelationId {
        guard(|| extension::before_dropping_method(object));
    } else if catalog == pg_sys::RelationRelationId && column > 0 {
        let number = column as i16;
        guard(|| match access {
            pg_sys::ObjectAccessType::OAT_DROP => follow_column(object, number, || None),
            pg_sys::ObjectAccessType::OAT_POST_ALTER => {
                follow_column(object, number, || catalog::latest_column_name(object, number));
            }
            _ => {}
        });
    }
}

/// `column` is zero when the whole relation is new.
fn store_pending(relation: Oid, column: c_int) {
    let Some(pending) = SCOPE.with_borrow(|scope| scope.pending.clone()) else { return };
    // SAFETY: the new catalog rows are complete when the hook is called.
    unsafe { pg_sys::CommandCounterIncrement() };
    let is_meant = |table: &Table| table.can_be_ao() && table.name() == pending.table_name;
    let Some(table) = Table::find(relation).filter(is_meant) else { return };
    if let Some(options) = pending.table {
        SCOPE.with_borrow_mut(|scope| scope.pending = None);
        options.sort_key.iter().for_each(|key| key.check(|name| table.column(name).is_some()));
        catalog::write(Holder::Table(relation), &options);
    }
    for (name, options) in pending.columns {
        let is_new = |&holder: &Holder| column == 0 || holder == Holder::Column(relation, column as i16);
        if let Some(holder) = table.column(&name).filter(is_new) {
            catalog::write(holder, &options);
        }
    }
}
