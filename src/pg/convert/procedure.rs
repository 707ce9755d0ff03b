//! A procedure that runs several transactions.

use std::ffi::{CStr, CString};

use pgrx::PgSqlErrorCode::{ERRCODE_ACTIVE_SQL_TRANSACTION, ERRCODE_NULL_VALUE_NOT_ALLOWED};
use pgrx::pg_sys::{self, Datum, NodeTag, Oid};

use crate::pg::attempt::in_subtransaction;
use crate::pg::settings::with_settings;
use crate::pg::sql_function::Call;
use crate::pg::{Error, Snapshot};

pub struct Procedure(Call);

impl Procedure {
    pub fn run(call: Call, name: &CStr, body: impl FnOnce(&Self)) -> Datum {
        // SAFETY: the call is running, and the context's tag is checked. An error leaves ending SPI to the abort.
        unsafe {
            let (raw, shown) = (&*call.raw(), name.to_string_lossy());
            if !pgrx::is_a(raw.context, NodeTag::T_CallContext) || (*raw.context.cast::<pg_sys::CallContext>()).atomic {
                Error::new(ERRCODE_ACTIVE_SQL_TRANSACTION, format!("{shown} cannot run inside a transaction block"))
                    .hint("It commits several times. Send the CALL by itself, and not from a function.")
                    .raise();
            }
            if raw.args.as_slice(raw.nargs as usize).iter().any(|argument| argument.isnull) {
                Error::new(ERRCODE_NULL_VALUE_NOT_ALLOWED, format!("no argument of {shown} may be null")).raise();
            }
            pg_sys::PreventCommandIfReadOnly(name.as_ptr());
            pg_sys::SPI_connect_ext(pg_sys::SPI_OPT_NONATOMIC as i32);
            body(&Self(call));
            pg_sys::SPI_finish();
        }
        Datum::null()
    }

    pub(super) fn argument(&self, index: usize) -> Datum {
        // SAFETY: the call is running, and has as many arguments as it says.
        unsafe { (*self.0.raw()).args.as_slice((*self.0.raw()).nargs as usize)[index].value }
    }

    pub fn table_argument(&self, index: usize) -> Oid {
        Oid::from(self.argument(index).value() as u32)
    }

    pub fn text_argument(&self, index: usize) -> CString {
        // SAFETY: the scripts declare the argument as text, and it is not null.
        unsafe { CStr::from_ptr(pg_sys::text_to_cstring(self.argument(index).cast_mut_ptr())) }.to_owned()
    }

    pub fn commit(&self) {
        // SAFETY: SPI is connected, and allows it.
        unsafe { pg_sys::SPI_commit() }
    }

    /// Runs `body` as a transaction, which no snapshot has been taken in yet. If it unwinds, its work is undone.
    pub fn transaction<R>(&self, body: impl FnOnce() -> R) -> std::thread::Result<R> {
        // SAFETY: the backend has one thread. Each of our snapshots must see all that has been committed.
        unsafe { pg_sys::XactIsoLevel = pg_sys::XACT_READ_COMMITTED as i32 };
        let outcome = in_subtransaction(true, || {
            // SAFETY: the context lasts until the commit.
            unsafe { pg_sys::CurrentMemoryContext = pg_sys::CurTransactionContext };
            Snapshot::with_fresh(|_| body())
        });
        self.commit();
        outcome
    }
}

/// Runs `body` as PostgreSQL runs an index's expressions for `REINDEX`: the owner's code gets the owner's rights.
pub fn as_owner<R>(owner: Oid, body: impl FnOnce() -> R) -> R {
    let (mut user, mut restrictions) = (Oid::INVALID, 0);
    // SAFETY: the user is put back, after an error by the abort.
    with_settings(&[], || unsafe {
        pg_sys::GetUserIdAndSecContext(&mut user, &mut restrictions);
        pg_sys::SetUserIdAndSecContext(owner, restrictions | pg_sys::SECURITY_RESTRICTED_OPERATION as i32);
        #[cfg(from_pg17)]
        pg_sys::RestrictSearchPath();
        let result = body();
        pg_sys::SetUserIdAndSecContext(user, restrictions);
        result
    })
}

const DUMPS: &str = "SELECT pid FROM pg_stat_get_activity(NULL) JOIN pg_database ON oid = datid
                     WHERE application_name = 'pg_dump' AND datname = current_database() AND pid <> pg_backend_pid()";

/// Whether `pg_dump` is connected to this database.
pub fn is_dump_running() -> bool {
    finds_row(DUMPS)
}

/// Whether it waits, directly or behind others, for a lock of ours.
pub fn holds_up_dump() -> bool {
    finds_row(&format!(
        "WITH RECURSIVE chain (pid) AS ({DUMPS} UNION SELECT unnest(pg_blocking_pids(pid)) FROM chain)
         SELECT FROM chain WHERE pid = pg_backend_pid()"
    ))
}

fn finds_row(query: &str) -> bool {
    let query = CString::new(query).expect("it has no zero byte");
    // SAFETY: the query is a C string, and SPI is finished, after an error by the abort.
    with_settings(&[(c"search_path", c"pg_catalog, pg_temp")], || unsafe {
        pg_sys::pgstat_clear_snapshot();
        pg_sys::SPI_connect();
        pg_sys::SPI_execute(query.as_ptr(), true, 1);
        let is_found = pg_sys::SPI_processed > 0;
        pg_sys::SPI_finish();
        is_found
    })
}
