//! Finds single rows by their number.

use std::cell::Cell;
use std::rc::Rc;

use ao_format::table::{Content, Entry, Origin, PageNumber, RowNumber, RowReader, TailRecord, Xid};
use ao_vector::Scalar;

use super::pages::OrDamaged;
use super::segments::SegmentCursor;
use super::tail_reader::read_overflow;
use super::visibility::{changer, is_change_final, later_version, sees_change};
use super::visimap::Fate;
use super::{RowHeader, Table, sees_insert, statements, superseded, tail};
use crate::pg::datum::ValueType;
use crate::pg::storage::buffer::{SharedPage, holds_page_lock};
use crate::pg::storage::relation::{Descriptor, FileId, Relation};
use crate::pg::storage::serializable::SerializableRead;
use crate::pg::storage::slot::{Filling, Slot};
use crate::pg::storage::table_am::Unseen;
use crate::pg::storage::wait::{Purpose, WaitPolicy};
use crate::pg::storage::xact::{self, Status};
use crate::pg::{Snapshot, View, options};

const OPEN_SEGMENTS: usize = 32;

/// Where the row that was found last is.
#[derive(Clone, Copy)]
enum Place {
    /// In the last of the cursors.
    Segment { position: u32 },
    /// Unless it overflows, its values are in `tail_row`.
    Tail { page: PageNumber, record: TailRecord<()> },
    /// In the memory of the backend that inserts it.
    Buffer(Origin),
}

pub struct Fetcher {
    pub table: Table,
    file: FileId,
    /// The one used last comes last.
    cursors: Vec<SegmentCursor>,
    found: Option<(RowNumber, Place)>,
    tail_row: Vec<u8>,
}

thread_local!(static RECENT: Cell<Option<Fetcher>> = const { Cell::new(None) });

pub fn forget_recent() {
    RECENT.take();
}

impl Fetcher {
    pub fn new(relation: Relation) -> Self {
        let table = Table::open_stale(relation);
        Self { table, file: relation.file_id(), cursors: Vec::new(), found: None, tail_row: Vec::new() }
    }

    /// For callbacks that have no state of their own, but are called for row after row.
    pub fn with_recent<R>(relation: Relation, body: impl FnOnce(&mut Self) -> R) -> R {
        let recent =
            RECENT.take().filter(|recent| recent.table.relation == relation && recent.file == relation.file_id());
        let mut fetcher = recent.unwrap_or_else(|| Self::new(relation));
        let result = body(&mut fetcher);
        RECENT.set(Some(fetcher));
        result
    }

    /// Who inserted the row, unless it was never stored or has been removed.
    fn locate(&mut self, row: RowNumber) -> Option<Origin> {
        self.found = None;
        self.table.refresh();
        let (origin, place) = self.locate_in_directory(row)?;
        if let Place::Buffer(origin) = place
            && xact::status(origin.xid) == Status::Committed
        {
            // Its segment file was sealed, and then committed, since we looked.
            self.table.refresh();
            let (origin, place) =
                self.locate_in_directory(row).filter(|(_, place)| !matches!(place, Place::Buffer(_)))?;
            self.found = Some((row, place));
            return Some(origin);
        }
        self.found = Some((row, place));
        Some(origin)
    }

    fn locate_in_directory(&mut self, row: RowNumber) -> Option<(Origin, Place)> {
        let table = self.table.clone();
        let (relation, directory) = (table.relation, table.directory());
        for entry in directory.segments_spanning(row) {
            let cursor = self.cursor(entry);
            if let Some(position) = cursor.position_of(row) {
                return Some((cursor.origin(position), Place::Segment { position }));
            }
        }
        if let Some(entry) = directory.tail.covering(row) {
            let locked = SharedPage::lock(relation, entry.page());
            let found = tail::read(relation, &locked, &entry).find(row).or_damaged(relation, entry.page())?;
            let record = match found.record {
                TailRecord::Inline(bytes) => {
                    bytes.clone_into(&mut self.tail_row);
                    TailRecord::Inline(())
                }
                TailRecord::Overflow { entry, len } => TailRecord::Overflow { entry, len },
            };
            return Some((found.origin, Place::Tail { page: entry.page(), record }));
        }
        let Content::Reservation { origin, .. } = directory.reservations.covering(row)?.content else { return None };
        let is_unused = xact::is_ours(origin.xid) && !statements::is_buffered(relation, origin, row);
        (!is_unused).then_some((origin, Place::Buffer(origin)))
    }

    /// The row's segment file and its position there, by our copy of the directory.
    #[inline]
    pub(super) fn find_in_segments(&mut self, row: RowNumber) -> Option<(Rc<Entry>, u32)> {
        self.found = None;
        let table = self.table.clone();
        let directory = table.directory();
        let mut entries = directory.segments_spanning(row);
        entries.find_map(|entry| self.cursor(entry).position_of(row).map(|at| (Rc::clone(entry), at)))
    }

    #[inline]
    fn cursor(&mut self, entry: &Rc<Entry>) -> &mut SegmentCursor {
        // An entry is replaced when it is frozen, and its id comes back only after `TRUNCATE`.
        match self.cursors.iter().rposition(|cursor| Rc::ptr_eq(&cursor.entry, entry)) {
            Some(index) if index + 1 == self.cursors.len() => {}
            Some(index) => self.cursors[index..].rotate_left(1),
            None => {
                if self.cursors.len() == OPEN_SEGMENTS {
                    self.cursors.remove(0);
                }
                self.cursors.push(SegmentCursor::open(
                    &self.table,
                    entry,
                    options::verifies_checksums(self.table.relation),
                ));
            }
        }
        self.cursors.last_mut().expect("one was just put there")
    }

    /// The row, whatever snapshots make of it, unless nobody will see it again.
    pub fn find(&mut self, row: RowNumber) -> Option<RowHeader> {
        let origin = self.locate(row)?;
        let Fate::Marked(mark) = self.table.fate(row) else { return None };
        Some(RowHeader { number: row, origin, mark })
    }

    /// Finds a row that the snapshot sees. [`Self::store`] then reads its values.
    pub fn find_visible(&mut self, row: RowNumber, snapshot: Snapshot) -> Result<RowHeader, Unseen> {
        let relation = self.table.relation;
        let header = self.find(row).ok_or(Unseen::ByAnyone)?;
        if snapshot.view() == View::Dirty {
            return self.judge_dirty(header, snapshot);
        }
        let read = SerializableRead::new(relation, snapshot);
        if !sees_insert(snapshot, header.origin) {
            read.inspect(|read| read.missed(header.origin.xid));
            return Err(self.how_unseen(header));
        }
        if header.mark.is_some_and(|mark| sees_change(relation, snapshot, mark)) {
            return Err(self.how_unseen(header));
        }
        if let Some(read) = read {
            read.lock_row(row, if header.origin.frozen { Xid::FROZEN } else { header.origin.xid });
            self.table.refresh();
            self.table.mark(row).and_then(changer).inspect(|xid| read.missed(*xid));
        }
        Ok(header)
    }

    /// Unlike [`Self::find_visible`], this does not count as reading the row.
    pub fn is_visible(&mut self, row: RowNumber, snapshot: Snapshot) -> bool {
        let relation = self.table.relation;
        let is_gone = |header: RowHeader| header.mark.is_some_and(|mark| sees_change(relation, snapshot, mark));
        self.find(row).is_some_and(|header| sees_insert(snapshot, header.origin) && !is_gone(header))
    }

    fn how_unseen(&self, header: RowHeader) -> Unseen {
        let is_aborted = !header.origin.frozen && xact::status(header.origin.xid) == Status::Aborted;
        let is_gone = || header.mark.and_then(changer).is_some_and(|xid| is_change_final(self.table.relation, xid));
        if is_aborted || is_gone() {
            return Unseen::ByAnyone;
        }
        if let Some((mark, xid)) = header.mark.and_then(|mark| Some((mark, changer(mark)?))) {
            superseded::remember(self.table.relation, header.number, xid, mark.command);
        }
        Unseen::ByThisSnapshot
    }

    /// Each transaction's status is read once, so that none can finish between being judged and being reported.
    fn judge_dirty(&mut self, header: RowHeader, snapshot: Snapshot) -> Result<RowHeader, Unseen> {
        let origin = header.origin;
        snapshot.report_running(Xid::NONE, 0, Xid::NONE);
        let is_buffered = matches!(self.found, Some((_, Place::Buffer(_))));
        match if origin.frozen { Status::Committed } else { xact::status(origin.xid) } {
            Status::Aborted => return Err(Unseen::ByAnyone),
            Status::Committed if is_buffered => return self.find_visible(header.number, snapshot),
            // Only a B-tree's unique check runs under a page lock. It needs no values, and does its own waiting.
            Status::Running if is_buffered && !holds_page_lock() => {
                let _never_skips =
                    WaitPolicy::Block.wait_for(origin.xid, self.table.relation, header.number, Purpose::CheckKey);
                return self.find_visible(header.number, snapshot);
            }
            Status::Running => {
                snapshot.report_running(origin.xid, origin.speculative_token, Xid::NONE);
                return Ok(header);
            }
            Status::Ours | Status::Committed => {}
        }
        // The inserter may have changed the row, and committed, since the mark was read.
        let was_running = !origin.frozen && !xact::finished_before_transaction(origin.xid);
        let header = if was_running { self.find(header.number).ok_or(Unseen::ByAnyone)? } else { header };
        match header.mark.and_then(changer).map(|xid| (xid, xact::status(xid))) {
            Some((_, Status::Ours | Status::Committed)) => return Err(self.how_unseen(header)),
            Some((xid, Status::Running)) => snapshot.report_running(Xid::NONE, 0, xid),
            Some((_, Status::Aborted)) | None => {}
        }
        Ok(header)
    }

    /// For an index that wants to drop entries: if nobody sees the row, the transaction that deleted it, if any.
    pub fn removable(&mut self, row: RowNumber, is_known_dead: bool) -> Option<Xid> {
        match self.find(row) {
            None => Some(Xid::NONE),
            Some(header) if is_known_dead || self.how_unseen(header) == Unseen::ByAnyone => Some(
                header.mark.and_then(changer).filter(|xid| xact::status(*xid) == Status::Committed).unwrap_or_default(),
            ),
            Some(_) => None,
        }
    }

    /// The last version of the row that the snapshot sees, or else the row itself.
    pub fn latest_version(&mut self, row: RowNumber, snapshot: Snapshot) -> RowNumber {
        let (mut latest, mut next) = (row, Some(row));
        while let Some(header) = next.and_then(|version| self.find(version)) {
            if self.find_visible(header.number, snapshot).is_ok() {
                latest = header.number;
            }
            next = later_version(header.mark);
        }
        latest
    }

    /// Puts the row that was found last in the slot.
    pub fn store(&mut self, header: RowHeader, slot: Slot) {
        let (relation, is_buffered) = (self.table.relation, matches!(self.found, Some((_, Place::Buffer(_)))));
        let fill = |row: &mut Filling<'_>| {
            self.read(slot.descriptor(), slot.wanted_columns(), |column, of, value| row.set(column, of, value))
        };
        // Another backend's buffer yields no values, so what is read from one must not be kept.
        if is_buffered {
            slot.store(fill)
        } else {
            slot.store_fetched(relation, header.number, fill)
        }
        slot.identify(relation, header.number, header.system_columns());
    }

    /// Reads some columns, in ascending order, of a row that the caller's snapshot sees.
    pub fn values(&mut self, row: RowNumber, columns: &[usize], mut each: impl FnMut(usize, Scalar<'_>)) {
        self.locate(row).expect("a visible row is stored");
        self.read(self.table.relation.descriptor(), columns.iter().copied(), |column, _, value| each(column, value));
    }

    /// As [`Self::values`], into a slot whose other columns become NULL.
    pub fn store_columns(&mut self, row: RowNumber, columns: &[usize], slot: Slot) {
        let descriptor = slot.descriptor();
        slot.store(|new| {
            self.values(row, columns, |column, value| new.set(column, descriptor.value_type(column), value))
        });
    }

    /// A row in another backend's buffer yields nothing.
    #[inline]
    fn read(
        &mut self,
        descriptor: Descriptor,
        columns: impl Iterator<Item = usize> + Clone,
        mut each: impl FnMut(usize, ValueType, Scalar<'_>),
    ) {
        let relation = self.table.relation;
        let mut emit = |column: usize, value: Option<Scalar<'_>>| match value {
            Some(value) => each(column, descriptor.value_type(column), value),
            None => each(column, descriptor.value_type(column), descriptor.missing_value(column).get(0)),
        };
        match self.found.expect("a row has been found") {
            (_, Place::Segment { position }) => {
                let cursor = self.cursors.last_mut().expect("the row's cursor is the last");
                cursor.approach(position, columns.clone());
                for column in columns {
                    let is_stored = cursor.has(column, descriptor.value_type(column).kind());
                    emit(column, is_stored.then(|| cursor.value(column, position)));
                }
            }
            (_, Place::Tail { page, record }) => {
                let mut overflow = Vec::new();
                let mut columns = columns.peekable();
                if let (TailRecord::Overflow { entry, len }, Some(_)) = (record, columns.peek()) {
                    read_overflow(&self.table, page, entry, len, &mut overflow);
                }
                let whole = RowReader(if record == TailRecord::Inline(()) { &self.tail_row } else { &overflow });
                let (mut reader, mut next_column) = (whole, 0);
                for column in columns {
                    if column < next_column {
                        (reader, next_column) = (whole, 0);
                    }
                    emit(
                        column,
                        reader.skip(column - next_column).and_then(|()| reader.next_value()).or_damaged(relation, page),
                    );
                    next_column = column + 1;
                }
            }
            (row, Place::Buffer(origin)) => {
                statements::read_buffered(relation, origin, row, columns, |column, value| emit(column, Some(value)));
            }
        }
    }
}
