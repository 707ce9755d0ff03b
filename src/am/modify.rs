//! Callbacks that delete, update and lock rows.

use ao_format::table::{LockMode, Successor};
use pgrx::PgSqlErrorCode;

use super::decoding;
use crate::pg::Error;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::table_am::{Change, Locked, Modifications, Refusal, Updated};
use crate::storage::{self, Fetcher};

pub struct AoModifications;

impl Modifications for AoModifications {
    fn delete(change: Change, successor: Successor) -> Result<(), Refusal> {
        change.delete(successor)?;
        decoding::deleted(change.relation, &[change.row]);
        change.relation.count_delete();
        Ok(())
    }

    fn update(change: Change, slot: Slot) -> Updated {
        let relation = change.relation;
        let mode = change.update_mode(slot);
        let needs_index_entries = change.update(slot, mode).map(|new| {
            slot.identify(relation, new.number, new.system_columns());
            decoding::updated(change, mode, slot);
            let is_indexed = storage::has_passed_many(relation)
                && mode == LockMode::NoKeyExclusive
                && relation.index_unchecked(change.row, new.number, slot);
            relation.count_update();
            !is_indexed
        });
        Updated { mode, needs_index_entries }
    }

    fn lock(change: Change, mode: LockMode, follow: bool, slot: Slot) -> Locked {
        Fetcher::with_recent(change.relation, |fetcher| {
            let mut row = change.row;
            let outcome = storage::lock_row(fetcher, &mut row, change.command, mode, change.policy, follow);
            if follow && matches!(outcome, Err(Refusal::Changed { successor: Successor::OtherPartition, .. })) {
                let message = "tuple to be locked was already moved to another partition due to concurrent update";
                Error::new(PgSqlErrorCode::ERRCODE_T_R_SERIALIZATION_FAILURE, message).raise();
            }
            // The executor looks at the row even when it could not be locked.
            if let Some(header) = outcome.ok().or_else(|| fetcher.find(row)) {
                fetcher.store(header, slot);
            }
            Locked { row, outcome: outcome.map(drop) }
        })
    }
}
