//! Spares a rewrite by `ALTER TABLE` from encoding the columns of `ao_column` that it does not change.
//!
//! PostgreSQL scans the old table and inserts each row into the new one, and tells neither side which columns change.
//! But it hands the others on as the very same datums. Where that holds for every row of an old segment file, the new
//! one takes the column's bytes as they are.

use std::cell::Cell;
use std::rc::Rc;

use ao_format::table::Entry;
use ao_format::{KeyColumn, Orientation, SortingBuilder};
use ao_vector::Scalar;
use pgrx::pg_sys::{Datum, Oid};

use super::segments::{Finished, SegmentCursor};
use super::{PartReader, Table};
use crate::pg::datum::ValueType;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::{check_for_interrupts, options};

/// Smaller files are better merged.
const LEAST_ROWS: u32 = 4096;

/// A row of a segment file, on its way from the scan to the insert.
pub struct Scanned {
    table: Oid,
    entry: Rc<Entry>,
    position: u32,
    /// Only ever compared, since they may point at freed memory.
    datums: Vec<Option<Datum>>,
    /// Only with the first row of a file whose rows will all come.
    types: Option<Vec<ValueType>>,
}

thread_local!(static SCANNED: Cell<Option<Scanned>> = const { Cell::new(None) });

impl Scanned {
    /// Call for each row that a scan under the table's old columns has put in the slot.
    pub fn note(relation: Relation, part: &mut PartReader, position: u32, slot: Slot) {
        let is_worthwhile = relation.orientation() == Some(Orientation::Column) && part.rows() >= LEAST_ROWS;
        let is_whole = is_worthwhile && position == 0 && part.sees_all();
        SCANNED.set(part.segment_entry().filter(|_| is_worthwhile).map(|entry| Self {
            table: relation.oid(),
            entry: Rc::clone(entry),
            position,
            datums: slot.values().datums().collect(),
            types: is_whole.then(|| slot.descriptor().types()),
        }));
    }

    pub fn forget() {
        SCANNED.take();
    }

    /// The row that the one now going into `relation` was made from.
    pub(super) fn take(relation: Relation) -> Option<Self> {
        SCANNED.take().filter(|scanned| scanned.table == relation.class().relrewrite)
    }
}

/// The columns that a write buffer leaves NULL, because an old segment file has them.
pub(super) struct Reuse {
    table: Oid,
    entry: Rc<Entry>,
    key: Vec<KeyColumn>,
    pub is_taken: Vec<bool>,
}

impl Reuse {
    /// For the first row of a file. The slot has what became of it.
    pub fn start(relation: Relation, scanned: &Scanned, slot: Slot) -> Option<Self> {
        let old_types = scanned.types.as_ref().filter(|_| relation.orientation() == Some(Orientation::Column))?;
        let (entry, key) = (Rc::clone(&scanned.entry), options::sort_key(relation));
        let all = Self { table: scanned.table, entry, key, is_taken: Vec::new() };
        let is_taken = all.with_cursor(|cursor| {
            let descriptor = relation.descriptor();
            let is_kept = |column: usize| {
                let of = descriptor.value_type(column);
                !descriptor.is_dropped(column) && old_types.get(column) == Some(&of) && cursor.has(column, of.kind())
            };
            let is_sorted =
                all.key.is_empty() || cursor.footer(|segment, source| segment.is_sorted_by(source, &all.key));
            is_sorted.then(|| (0..descriptor.columns()).map(is_kept).collect())
        })?;
        Self { is_taken, ..all }.narrowed(scanned, slot)
    }

    fn with_cursor<R>(&self, body: impl FnOnce(&mut SegmentCursor) -> R) -> R {
        Relation::with(self.table, |old| {
            body(&mut SegmentCursor::open(&Table::open(old), &self.entry, options::verifies_checksums(old)))
        })
    }

    pub fn rows(&self) -> u32 {
        self.entry.segment().map_or(0, |file| file.rows)
    }

    /// Whether it is the file's row at this position.
    pub fn has_at(&self, position: u32, scanned: &Scanned) -> bool {
        scanned.entry.id == self.entry.id && scanned.position == position
    }

    /// For each column, whether it is taken and the slot has it as it was scanned.
    fn unchanged(&self, scanned: &Scanned, slot: Slot) -> impl Iterator<Item = bool> {
        let datums = slot.values().datums().enumerate().zip(&self.is_taken);
        datums.map(|((column, datum), &is_taken)| is_taken && scanned.datums[column] == datum)
    }

    #[inline]
    pub fn suits(&self, scanned: &Scanned, slot: Slot) -> bool {
        self.unchanged(scanned, slot).eq(self.is_taken.iter().copied())
    }

    /// Without the columns that this row has changed. `None` if no column is left, or the rows need sorting anew.
    pub fn narrowed(&self, scanned: &Scanned, slot: Slot) -> Option<Self> {
        let is_taken: Vec<_> = self.unchanged(scanned, slot).collect();
        let is_useful = is_taken.contains(&true) && self.key.iter().all(|column| is_taken[column.attribute]);
        is_useful.then(|| Self { table: self.table, entry: Rc::clone(&self.entry), key: self.key.clone(), is_taken })
    }

    /// Copies the first `rows` to a builder that takes only the columns of `next` from the old file.
    pub fn refill(&self, rows: u32, from: &mut SortingBuilder, to: &mut SortingBuilder, next: Option<&Self>) {
        self.with_cursor(|cursor| {
            for row in 0..rows {
                check_for_interrupts();
                for (column, &is_taken) in self.is_taken.iter().enumerate() {
                    let value = match is_taken {
                        true if next.is_some_and(|next| next.is_taken[column]) => Scalar::Null,
                        true => cursor.value(column, row),
                        false => from.value(column, row),
                    };
                    to.push(column, value);
                }
                to.end_row();
            }
        });
    }

    /// `rest` has all of the file's rows.
    pub fn complete(&self, rest: Finished) -> Finished {
        self.with_cursor(|cursor| rest.splice(cursor, &self.is_taken, &self.key))
    }
}
