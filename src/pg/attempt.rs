//! Goes on after an error.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pgrx::pg_sys::panic::{CaughtError, ErrorReport};
use pgrx::{PgSqlErrorCode, pg_sys};

use super::Error;

/// What PostgreSQL raises for a page that is invalid, in a missing file, or unreadable.
const DAMAGE_CODES: [PgSqlErrorCode; 3] =
    [PgSqlErrorCode::ERRCODE_DATA_CORRUPTED, PgSqlErrorCode::ERRCODE_UNDEFINED_FILE, PgSqlErrorCode::ERRCODE_IO_ERROR];

/// Runs `body` in a subtransaction, whose abort releases what an error leaves locked.
pub(super) fn in_subtransaction<R>(commits: bool, body: impl FnOnce() -> R) -> std::thread::Result<R> {
    // SAFETY: the subtransaction is ended on every path, and the caller's context and owner are put back.
    unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = memory;
        let outcome = catch_unwind(AssertUnwindSafe(body));
        if outcome.is_ok() && commits {
            pg_sys::ReleaseCurrentSubTransaction();
        } else {
            // Raising an error does this, but ours have only unwound so far.
            pg_sys::InterruptHoldoffCount = 0;
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        outcome
    }
}

/// Returns an error as text if the test for its origin accepts it, and raises it otherwise.
fn catch<R>(
    body: impl FnOnce() -> R,
    accepts_ours: fn(&ErrorReport) -> bool,
    accepts_code: fn(PgSqlErrorCode) -> bool,
) -> Result<R, String> {
    in_subtransaction(true, body).map_err(|payload| {
        let found = match (payload.downcast_ref::<ErrorReport>(), payload.downcast_ref::<CaughtError>()) {
            (Some(ours), _) if accepts_ours(ours) => Some((ours.message(), ours.detail())),
            (_, Some(CaughtError::PostgresError(theirs))) if accepts_code(theirs.sql_error_code()) => {
                Some((theirs.message(), theirs.detail()))
            }
            _ => None,
        };
        let text =
            found.map(|(message, detail)| detail.map_or(message.to_owned(), |detail| format!("{message}. {detail}")));
        text.unwrap_or_else(|| resume_unwind(payload))
    })
}

/// An error that reports damage is returned as text. Any other is raised.
pub fn catch_damage<R>(body: impl FnOnce() -> R) -> Result<R, String> {
    catch(body, Error::is_damage, |code| DAMAGE_CODES.contains(&code))
}

/// For work that can be left undone. Any error but a cancel becomes a warning, which starts with `failure`.
pub fn or_warn(failure: &str, body: impl FnOnce()) {
    if let Err(cause) = catch(body, |_| true, |code| code != PgSqlErrorCode::ERRCODE_QUERY_CANCELED) {
        pgrx::warning!("{failure}: {cause}");
    }
}
