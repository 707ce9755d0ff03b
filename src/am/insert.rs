//! Callbacks that add rows.

use ao_format::table::Origin;

use super::decoding;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::table_am::{InsertOptions, Inserts};
use crate::pg::storage::{lifecycle, serializable, xact};
use crate::storage::{self, Route, RowHeader, RowNumber};

/// `COPY` hands over up to a thousand rows at a time. This many say that more are coming.
const BULK_ROWS: usize = 256;

fn insert_all(relation: Relation, slots: &[Slot], origin: Origin, insert: impl Fn(Slot) -> RowNumber) {
    for &slot in slots {
        let header = RowHeader { number: insert(slot), origin, mark: None };
        slot.identify(relation, header.number, header.system_columns());
    }
    serializable::check_write(relation, None);
    relation.count_inserts(slots.len());
}

pub struct AoInserts;

impl Inserts for AoInserts {
    fn insert(relation: Relation, slots: &[Slot], options: InsertOptions) {
        let origin = Origin { frozen: options.is_frozen, ..Origin::new(xact::current(), options.command) };
        // A conversion keeps the places of its copy's rows.
        let is_converting = relation.is_conversion_copy();
        let is_first_load = options.is_bulk && (relation.has_new_files() || is_converting);
        let route = Route {
            is_bulk: is_first_load || origin.frozen || slots.len() >= BULK_ROWS,
            is_anonymous: !(is_converting || relation.has_indexes_or_triggers())
                && (options.is_bulk || lifecycle::is_plain_insert(options.command)),
        };
        insert_all(relation, slots, origin, |slot| storage::insert(relation, origin, slot, route));
        decoding::inserted(relation, slots.iter().copied());
    }

    fn insert_speculatively(relation: Relation, slot: Slot, command: u32, speculative_token: u32) {
        let origin = Origin { speculative_token, ..Origin::new(xact::current(), command) };
        insert_all(relation, &[slot], origin, |slot| storage::insert_speculatively(relation, origin, slot));
    }

    fn settle_speculation(relation: Relation, slot: Slot, keep: bool) {
        storage::settle_speculation(relation, slot.row_number().expect("the slot's row was inserted"), keep);
        if keep {
            decoding::inserted(relation, [slot].into_iter());
        } else {
            relation.count_delete();
        }
    }

    /// `COPY` calls this whenever it sets a partition aside, so a partition's rows wait for the statement to end.
    fn finish_bulk(relation: Relation) {
        if !relation.class().relispartition {
            storage::flush_table(relation);
        }
    }
}
