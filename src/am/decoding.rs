//! Tells logical decoding of each change that has been made, or refuses the change if a subscriber would miss it.
//!
//! A change comes first and gives the transaction its id, so a slot that is made after the check waits for it.

use ao_format::table::LockMode;
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::PublicationActions;

use crate::pg::Error;
use crate::pg::storage::decoding::{self, Decoding};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::table_am::Change;
use crate::storage::{Fetcher, RowNumber};

#[inline]
fn must_log(relation: Relation, verb: &str, is_published: fn(PublicationActions) -> bool) -> bool {
    if !relation.is_logically_logged() {
        return false;
    }
    relation.catch_up_with_catalog();
    let hint = match relation.decoding() {
        Decoding::On => return true,
        Decoding::Off => "Use ALTER TABLE ... RESET (decoded), or take the table out of the publication.",
        Decoding::AwaitsUpdate => "Run ALTER EXTENSION pg_ao UPDATE.",
    };
    if is_published(relation.published_actions()) {
        let message =
            format!("cannot {verb} append-optimized table \"{}\", because a publication includes it", relation.name());
        Error::new(PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .detail("The table's changes cannot be decoded, so subscribers would miss them.")
            .hint(hint)
            .raise();
    }
    false
}

/// Calls `log` for each row, with a slot that holds these of its columns, if an old row is logged at all.
fn with_old_rows(relation: Relation, rows: &[RowNumber], columns: &[usize], log: impl Fn(Option<Slot>)) {
    if columns.is_empty() && !relation.has_full_identity() {
        return rows.iter().for_each(|_| log(None));
    }
    relation.with_slot(|slot| {
        for &row in rows {
            Fetcher::with_recent(relation, |fetcher| fetcher.store_columns(row, columns, slot));
            log(Some(slot));
        }
    });
}

#[inline]
pub fn inserted(relation: Relation, slots: impl ExactSizeIterator<Item = Slot>) {
    if must_log(relation, "insert into", |actions| actions.pubinsert) {
        decoding::log_inserts(relation, slots);
    }
}

#[inline]
pub fn deleted(relation: Relation, rows: &[RowNumber]) {
    if !rows.is_empty() && must_log(relation, "delete from", |actions| actions.pubdelete) {
        with_old_rows(relation, rows, &relation.identity_columns(), |old| decoding::log_delete(relation, old));
    }
}

#[inline]
pub fn updated(change: Change, mode: LockMode, new: Slot) {
    let relation = change.relation;
    if must_log(relation, "update", |actions| actions.pubupdate) {
        let mut identity = relation.identity_columns();
        // An old key is logged only if it has changed, which takes the strongest lock.
        if !(relation.has_full_identity() || (mode == LockMode::Exclusive && change.alters(&identity, new))) {
            identity.clear();
        }
        with_old_rows(relation, &[change.row], &identity, |old| decoding::log_update(relation, old, new));
    }
}
