//! Inserts, updates and deletes a batch of rows, with all that the callbacks do for one.

use std::ops::Range;

use ao_format::table::{LockMode, Origin, Successor};
use ao_vector::Batch;

use super::decoding;
use super::insert::AoInserts;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::{Decoded, Slot};
use crate::pg::storage::table_am::{Change, InsertOptions, Inserts};
use crate::pg::storage::wait::WaitPolicy;
use crate::pg::storage::{serializable, xact};
use crate::storage::{self, RowHeader, RowNumber};

/// One command's writes to one table. Its batches have a vector for each of the table's columns.
pub struct Bulk<'a> {
    pub relation: Relation,
    pub command: u32,
    pub is_frozen: bool,
    /// Gives a new row its index entries, if the table has indexes.
    pub index: Option<&'a dyn Fn(Slot)>,
}

/// Rows in turn, each in the slot of the one before.
type Slots<'a> = &'a mut dyn ExactSizeIterator<Item = Slot>;

/// Runs `body` with a function that puts one of the rows in a slot of the table.
pub fn with_rows<R>(relation: Relation, rows: &Batch, body: impl FnOnce(&dyn Fn(usize) -> Slot) -> R) -> R {
    let descriptor = relation.descriptor();
    let columns = rows.columns.iter().enumerate().filter(|(column, _)| !descriptor.is_dropped(*column));
    let decoded = Decoded::new(columns.map(|(at, values)| (at, descriptor.value_type(at), values.clone())).collect());
    relation.with_slot(|slot| {
        body(&|row| {
            crate::pg::check_for_interrupts();
            slot.store_decoded(&decoded, row);
            slot
        })
    })
}

impl Bulk<'_> {
    fn origin(&self) -> Origin {
        Origin { frozen: self.is_frozen, ..Origin::new(xact::current(), self.command) }
    }

    /// Logs for decoding and indexes those of the `rows` that have been stored with numbers from `first` on.
    fn announce(&self, rows: &Batch, stored: Range<usize>, first: RowNumber, log: impl FnOnce(Slots)) {
        if stored.is_empty() || (self.index.is_none() && !self.relation.is_logically_logged()) {
            return;
        }
        let origin = self.origin();
        with_rows(self.relation, rows, |slot_of| {
            let slots = stored.clone().map(|row| {
                let header = RowHeader { number: first.plus((row - stored.start) as u32), origin, mark: None };
                let slot = slot_of(row);
                slot.identify(self.relation, header.number, header.system_columns());
                slot
            });
            if self.relation.is_logically_logged() {
                log(&mut slots.clone());
            }
            self.index.inspect(|index| slots.for_each(index));
        });
    }

    /// The caller counts them for the table's statistics, since a parallel worker's counts outlive an abort.
    pub fn insert(&self, rows: &Batch) {
        let is_anonymous = self.index.is_none() && !self.relation.is_conversion_copy();
        let mut done = 0;
        while done < rows.len {
            let (first, count) =
                storage::append(self.relation, self.origin(), (rows, done..rows.len), is_anonymous, |_, room| room);
            serializable::check_write(self.relation, None);
            self.announce(rows, done..done + count, first, |slots| decoding::inserted(self.relation, slots));
            done += count;
        }
    }

    /// Inserts one row as `COPY` does, so that a table's first few go to the tail. It is counted.
    pub fn insert_row(&self, slot: Slot) {
        let options = InsertOptions { command: self.command, is_frozen: self.is_frozen, is_bulk: true };
        AoInserts::insert(self.relation, &[slot], options);
        self.index.inspect(|index| index(slot));
    }

    /// Deletes rows or, where `is_update` says so, replaces them by those of `versions` from `next` on, which keep their
    /// keys. Stops at the first row that a transaction has changed or another holds. Returns how many are done.
    pub fn change(&self, rows: &[RowNumber], is_update: &[bool], versions: &Batch, mut next: usize) -> usize {
        let (relation, command) = (self.relation, self.command);
        let updates_in = |range: Range<usize>| is_update[range].iter().filter(|is| **is).count();
        let (mut done, mut is_refused) = (0, false);
        while done < rows.len() && !is_refused {
            let start = done;
            // The marks come first, so that a row which cannot be had leaves no version behind. Until the transaction
            // ends, a reserved number looks the same to others whether or not it has a row.
            let mut mark = |first: RowNumber, room: usize| {
                let mut numbers = (0..room as u32).map(|offset| Successor::Row(first.plus(offset)));
                let successor = |&is_update: &bool| if is_update { numbers.next() } else { Some(Successor::None) };
                let successors: Vec<_> = is_update[start..].iter().map_while(successor).collect();
                done += storage::change_uncontested(relation, command, &rows[start..][..successors.len()], &successors);
                is_refused = done < start + successors.len();
                crate::failure::point("marked");
                updates_in(start..done)
            };
            let (first, updates) = match updates_in(start..rows.len()) {
                0 => (RowNumber::default(), mark(RowNumber::default(), 0)),
                wanted => storage::append(relation, self.origin(), (versions, next..next + wanted), false, mark),
            };
            let of_kind = |kind: bool| (start..done).filter(move |&at| is_update[at] == kind).map(|at| rows[at]);
            let deleted = Vec::from_iter(of_kind(false));
            decoding::deleted(relation, &deleted);
            self.announce(versions, next..next + updates, first, |slots| {
                for (slot, row) in slots.zip(of_kind(true)) {
                    let change = Change { relation, row, command, crosscheck: None, policy: WaitPolicy::Skip };
                    decoding::updated(change, LockMode::NoKeyExclusive, slot);
                }
            });
            deleted.iter().for_each(|_| relation.count_delete());
            (0..updates).for_each(|_| relation.count_update());
            next += updates;
        }
        done
    }
}
