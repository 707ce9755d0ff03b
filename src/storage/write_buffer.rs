//! The rows of one command that will become one segment file.

use std::ops::Range;

use ao_format::table::{Content, Entry, EntryId, Inserters, Origin, RowNumber, RowSet};
use ao_format::{Numbering, SortingBuilder};
use ao_vector::{Batch, Scalar};
use pgrx::PgSqlErrorCode;

use super::reuse::{Reuse, Scanned};
use super::segments::Finished;
use super::update::Update;
use super::{SEGMENT_ROWS, Table, estimate, tail};
use crate::pg::storage::relation::{FileId, Relation};
use crate::pg::storage::slot::Slot;
use crate::pg::{Error, options};

const FIRST_RESERVATION: u32 = 1024;

enum Contents {
    Building(Box<SortingBuilder>),
    /// Writing it failed. The rows must survive that, since the error may belong to a subtransaction only.
    Finished(Finished),
    /// Encoding it failed, for lack of memory or by a cancel. The command that inserted the rows must fail too.
    Lost,
}

impl Contents {
    #[inline]
    fn builder(&mut self) -> &mut SortingBuilder {
        let Self::Building(builder) = self else { unreachable!("a finished buffer is flushed first") };
        builder
    }
}

pub struct WriteBuffer {
    file: FileId,
    origin: Origin,
    reservations: Vec<EntryId>,
    unused: Range<RowNumber>,
    rows: RowSet,
    contents: Contents,
    reuse: Option<Reuse>,
    /// Whether anyone may know a row by its number. Until then, sorting the rows may renumber them.
    pub is_numbering_known: bool,
}

fn new_builder(relation: Relation, reuse: Option<&Reuse>) -> Box<SortingBuilder> {
    let orientation = relation.orientation().expect("the relation is an AO table");
    // The rows of a file that is reused come sorted.
    let key = Some(options::sort_key(relation)).filter(|key| !key.is_empty() && reuse.is_none());
    Box::new(SortingBuilder::new(orientation, options::column_specs(relation), Vec::new(), key))
}

impl WriteBuffer {
    pub(super) fn new(relation: Relation, origin: Origin, reuse: Option<Reuse>) -> Self {
        Self {
            file: relation.file_id(),
            origin,
            reservations: Vec::new(),
            unused: Range::default(),
            rows: RowSet::default(),
            contents: Contents::Building(new_builder(relation, reuse.as_ref())),
            reuse,
            is_numbering_known: false,
        }
    }

    pub fn rows(&self) -> u32 {
        self.rows.rows()
    }

    /// Whether it must be flushed before it takes another row.
    #[inline]
    pub fn is_full(&self) -> bool {
        let most_rows = self.reuse.as_ref().map_or(SEGMENT_ROWS, Reuse::rows);
        !matches!(&self.contents, Contents::Building(builder) if !builder.is_full() && self.rows() < most_rows)
    }

    /// Before the slot's row is pushed, stops reusing the columns that it does not have from the old file.
    #[inline]
    pub fn check_reuse(&mut self, relation: Relation, scanned: Option<&Scanned>, slot: Slot) {
        let Some(reuse) = &self.reuse else { return };
        let scanned = scanned.filter(|scanned| reuse.has_at(self.rows(), scanned));
        if !scanned.is_some_and(|scanned| reuse.suits(scanned, slot)) {
            self.reuse_only(relation, scanned.and_then(|scanned| reuse.narrowed(scanned, slot)));
        }
    }

    fn reuse_only(&mut self, relation: Relation, next: Option<Reuse>) {
        if let Some(reuse) = self.reuse.take()
            && let Contents::Building(mut partial) = std::mem::replace(&mut self.contents, Contents::Lost)
        {
            let mut builder = new_builder(relation, next.as_ref());
            reuse.refill(self.rows(), &mut partial, &mut builder, next.as_ref());
            (self.contents, self.reuse) = (Contents::Building(builder), next);
        }
    }

    pub fn holds(&mut self, row: RowNumber) -> bool {
        self.is_numbering_known = true;
        self.rows.position_of(row).is_some()
    }

    /// Once false, the buffer must be flushed before it is used for anything else.
    pub fn is_building(&self) -> bool {
        matches!(self.contents, Contents::Building(_))
    }

    #[inline]
    pub fn memory(&self) -> usize {
        if let Contents::Building(builder) = &self.contents { builder.memory() } else { 0 }
    }

    #[inline]
    pub fn push(&mut self, relation: Relation, slot: Slot) -> RowNumber {
        if self.unused.is_empty() {
            self.reserve(relation);
        }
        let (builder, mut values) = (self.contents.builder(), slot.values());
        let is_taken = self.reuse.as_ref().map_or(&[][..], |reuse| &reuse.is_taken);
        for column in 0..values.columns() {
            builder.push(column, if is_taken.get(column) == Some(&true) { Scalar::Null } else { values.get(column) });
        }
        builder.end_row();
        let row = self.unused.start;
        self.unused.start = row.plus(1u8);
        self.rows.push(row);
        row
    }

    /// See [`super::append`].
    pub fn append(
        &mut self,
        relation: Relation,
        batch: &Batch,
        rows: Range<usize>,
        admit: impl FnOnce(RowNumber, usize) -> usize,
    ) -> (RowNumber, usize) {
        if self.unused.is_empty() {
            self.reserve(relation);
        }
        let first = self.unused.start;
        let count = admit(first, rows.len().min((self.unused.end.0 - first.0) as usize));
        match count {
            0 => {}
            _ if count == batch.len => self.contents.builder().append(batch),
            _ => self.contents.builder().append(&batch.slice(rows.start..rows.start + count)),
        }
        self.unused.start = first.plus(count as u64);
        (0..count as u64).for_each(|offset| self.rows.push(first.plus(offset)));
        (first, count)
    }

    /// The entry lets another backend that meets one of the rows through an index find whom to wait for.
    fn reserve(&mut self, relation: Relation) {
        let count = (self.rows() * 3).clamp(FIRST_RESERVATION, SEGMENT_ROWS).min(SEGMENT_ROWS - self.rows());
        let origin = self.origin;
        let entry = Table::open_stale(relation).update(|update| {
            tail::close_page(update);
            let rows = update.take_row_numbers(count.into());
            let entry = update.new_entry(0, Content::Reservation { rows, origin });
            update.put(&entry);
            entry
        });
        self.reservations.push(entry.id);
        self.unused = entry.span();
    }

    pub fn read(
        &mut self,
        relation: Relation,
        row: RowNumber,
        columns: impl Iterator<Item = usize>,
        mut each: impl FnMut(usize, Scalar<'_>),
    ) {
        self.reuse_only(relation, None);
        let position = self.rows.position_of(row).expect("the row is buffered");
        let builder = self.contents.builder();
        columns.for_each(|column| each(column, builder.value(column, position)));
    }

    fn release_numbers(&self, update: &mut Update<'_>) {
        self.reservations.iter().for_each(|id| update.remove(*id));
        update.give_back(self.unused.clone());
    }

    /// Seals the segment file. After an error it can be called again.
    pub fn flush(&mut self, relation: Relation) {
        assert!(self.file == relation.file_id(), "buffered rows outlived their table's file");
        let table = Table::open(relation);
        // An error can come after the update that sealed the file and removed the reservations.
        if self.reservations.first().is_none_or(|id| table.directory().get(*id).is_none()) {
            return;
        }
        if self.rows() == 0 {
            return table.update(|update| self.release_numbers(update));
        }
        if self.reuse.as_ref().is_some_and(|reuse| reuse.rows() != self.rows()) {
            self.reuse_only(relation, None);
        }
        let numbering = if self.is_numbering_known { Numbering::Ascending } else { Numbering::Free };
        self.contents = match std::mem::replace(&mut self.contents, Contents::Lost) {
            Contents::Building(builder) => {
                let finished = Finished::new(*builder, numbering);
                Contents::Finished(if let Some(reuse) = &self.reuse { reuse.complete(finished) } else { finished })
            }
            other => other,
        };
        let Contents::Finished(finished) = &self.contents else {
            let message = format!("could not finish writing rows to table \"{}\"", relation.name());
            Error::new(PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, message)
                .detail("Encoding them failed in a subtransaction, whose error was caught.")
                .raise()
        };
        let entry = finished.write(&table, self.origin.xid, &self.rows, Inserters::One(self.origin));
        crate::failure::point("seal");
        table.update(|update| {
            self.release_numbers(update);
            let born = update.tick();
            update.put(&Entry { born, ..entry });
        });
        crate::failure::point("sealed");
        let rows = std::mem::take(&mut self.rows).rows();
        estimate::report_new_segment(relation, rows);
    }
}
