//! Reads one segment file, or one group of tail pages, under a snapshot.

use std::ops::Range;
use std::rc::Rc;

use ao_format::table::{Content, Entry, Inserters, Mark, Origin, RowBits, RowNumber, RowRange, RowSet};
use ao_format::{BlockSummary, Bounds, Damage, Probe, SegmentReader, Sought, Source, Zones};
use ao_vector::{BATCH_BYTES, BATCH_ROWS, Dictionary, Kind, Scalar, Vector, mask};

use super::scattered::{self, Scattered};
use super::segments::{SegmentCursor, stored_origin};
use super::tail_reader::TailReader;
use super::visibility::sees_change;
use super::{RowHeader, Table, sees_insert};
use crate::pg::storage::relation::Descriptor;
use crate::pg::storage::xact;
use crate::pg::{Snapshot, View, options};

/// Rows that are read together.
#[derive(Clone)]
pub enum Part {
    Segment(Rc<Entry>),
    /// In the order of their row numbers.
    Tail(Vec<Rc<Entry>>),
}

impl Part {
    pub fn entries(&self) -> &[Rc<Entry>] {
        match self {
            Self::Segment(entry) => std::slice::from_ref(entry),
            Self::Tail(entries) => entries,
        }
    }

    pub fn span(&self) -> Range<RowNumber> {
        let entries = self.entries();
        entries[0].span().start..entries[entries.len() - 1].span().end
    }

    /// Of the tail, at most this many.
    pub fn rows(&self) -> u64 {
        let rows = |entry: &Rc<Entry>| {
            entry.segment().map_or(entry.span().end.0 - entry.span().start.0, |file| file.rows.into())
        };
        self.entries().iter().map(rows).sum()
    }

    /// False for a segment file of one insert that the snapshot does not see.
    pub fn may_be_visible(&self, snapshot: Snapshot) -> bool {
        match self.entries()[0].segment().map(|file| file.inserters) {
            Some(Inserters::One(origin)) => sees_insert(snapshot, origin),
            _ => true,
        }
    }

    /// Orders segment files and tail pages by their first row, and groups neighbouring tail pages.
    pub fn group(mut entries: Vec<Rc<Entry>>, tail_pages: usize) -> Vec<Self> {
        entries.sort_by_key(|entry| (entry.span().start, entry.id));
        let mut parts = Vec::new();
        for entry in entries {
            match (&entry.content, parts.last_mut()) {
                (Content::Segment(_), _) => parts.push(Self::Segment(entry)),
                (_, Some(Self::Tail(pages))) if pages.len() < tail_pages => pages.push(entry),
                _ => parts.push(Self::Tail(vec![entry])),
            }
        }
        parts
    }
}

impl Table {
    /// The segment files and tail pages of a scan that began at `moment`.
    pub fn stored_at(&self, moment: u64) -> Vec<Rc<Entry>> {
        let holds_rows = |entry: &&Rc<Entry>| matches!(entry.content, Content::Segment(_) | Content::Tail { .. });
        self.directory().entries().filter(holds_rows).filter(|entry| entry.exists_at(moment)).cloned().collect()
    }
}

/// Some positions in a part.
pub struct Positions {
    /// From the first of them to the last.
    pub range: Range<u32>,
    /// In order, unless they are the whole range.
    some: Option<Vec<u32>>,
}

impl Positions {
    /// Whether any lie in this part of the range.
    pub fn meet(&self, rows: Range<u32>) -> bool {
        self.some.as_ref().is_none_or(|some| !scattered::within(some, rows).is_empty())
    }

    /// Narrows what [`PartReader::visible`] has found in this part of the range.
    pub fn narrow(&self, rows: Range<u32>, visible: Option<Vec<u32>>) -> Option<Vec<u32>> {
        let Some(some) = &self.some else { return visible };
        let offsets = scattered::within(some, rows.clone()).iter().map(|position| position - rows.start);
        Some(
            offsets
                .filter(|offset| visible.as_ref().is_none_or(|visible| visible.binary_search(offset).is_ok()))
                .collect(),
        )
    }
}

enum Body {
    Segment(SegmentCursor),
    Tail(TailReader),
}

/// The visimap of the range that is being read, as far as the part's rows reach.
struct RangeView {
    range: RowRange,
    rows: Range<RowNumber>,
    /// `None` when the snapshot sees no row of the range as gone.
    gone: Option<RowBits>,
    /// In order. They are read again if a row's header is asked for.
    marks: Option<Vec<(RowNumber, Mark)>>,
    /// How many of them come before the row that was last asked for.
    marks_passed: usize,
}

/// Rows are addressed by their position in the part, which need not follow their numbers. A part that [`Part::may_be_visible`] rules out is not opened.
pub struct PartReader {
    table: Table,
    snapshot: Snapshot,
    /// A rewrite reads the old file under the old columns.
    descriptor: Option<Descriptor>,
    body: Body,
    is_touched: bool,
    view: Option<RangeView>,
    /// Present if its rows do not lie in the order of their numbers.
    scattered: Option<Scattered>,
    /// Some of the hidden column, from this position on.
    inserters: Option<(u32, Vector)>,
}

impl PartReader {
    pub fn open(table: &Table, part: &Part, snapshot: Snapshot) -> Self {
        let body = match part {
            Part::Segment(entry) => {
                Body::Segment(SegmentCursor::open(table, entry, options::verifies_checksums(table.relation)))
            }
            Part::Tail(entries) => Body::Tail(TailReader::load(table, entries, snapshot)),
        };
        if snapshot.view() != View::Mvcc {
            table.refresh();
        }
        let is_touched = table.is_touched(part.span());
        let scattered = matches!(&body, Body::Segment(cursor) if !cursor.is_in_number_order()).then(Scattered::default);
        Self {
            table: table.clone(),
            snapshot,
            descriptor: None,
            body,
            is_touched,
            view: None,
            scattered,
            inserters: None,
        }
    }

    pub fn use_descriptor(&mut self, descriptor: Descriptor) {
        self.descriptor = Some(descriptor);
    }

    #[inline]
    fn descriptor(&self) -> Descriptor {
        self.descriptor.unwrap_or_else(|| self.table.relation.descriptor())
    }

    pub fn rows(&self) -> u32 {
        match &self.body {
            Body::Segment(cursor) => cursor.file().rows,
            Body::Tail(tail) => tail.numbers.rows(),
        }
    }

    #[inline]
    pub fn row_number(&mut self, position: u32) -> RowNumber {
        match (&mut self.scattered, &mut self.body) {
            (Some(scattered), Body::Segment(cursor)) => scattered.row_number(cursor, position),
            (_, body) => body.row_set().row_at(position),
        }
    }

    pub fn is_in_number_order(&self) -> bool {
        self.scattered.is_none()
    }

    /// Row numbers among which are those of all the `positions`, of which there are some.
    pub fn span_of(&self, positions: Range<u32>) -> Range<RowNumber> {
        let rows = self.body.row_set();
        match self.is_in_number_order() {
            true => rows.row_at(positions.start)..rows.row_at(positions.end - 1).plus(1u8),
            false => rows.span(),
        }
    }

    /// Where the rows with these numbers are.
    pub fn positions_of(&mut self, numbers: Range<RowNumber>) -> Positions {
        let rows = self.body.row_set();
        let ranks = rows.rank(numbers.start)..rows.rank(numbers.end);
        match &mut self.body {
            Body::Segment(cursor) if !cursor.is_in_number_order() && ranks != (0..cursor.file().rows) => {
                let some = scattered::positions_of(cursor, ranks);
                let range = some.first().zip(some.last()).map_or(0..0, |(first, last)| *first..last + 1);
                Positions { range, some: Some(some) }
            }
            _ => Positions { range: ranks, some: None },
        }
    }

    pub fn blocks_read(&self) -> u64 {
        if let Body::Segment(cursor) = &self.body { cursor.blocks_read() } else { 0 }
    }

    /// The segment file, if the part is one and has the column.
    fn segment_with(&self, column: usize) -> Option<&SegmentCursor> {
        let (Body::Segment(cursor), descriptor) = (&self.body, self.descriptor()) else { return None };
        (!descriptor.is_dropped(column) && cursor.has(column, descriptor.value_type(column).kind())).then_some(cursor)
    }

    /// `picked` are ascending offsets from `rows.start`.
    pub fn read(&mut self, column: usize, rows: Range<u32>, picked: Option<&[u32]>) -> Vector {
        let (descriptor, is_stored) = (self.descriptor(), self.segment_with(column).is_some());
        let len = picked.map_or(rows.len(), <[u32]>::len);
        match &mut self.body {
            Body::Segment(cursor) if is_stored => cursor.read(column, rows, picked),
            Body::Tail(tail) if !descriptor.is_dropped(column) => {
                let vector = tail.read(&self.table, descriptor, column, rows);
                picked.map_or_else(|| vector.clone(), |picked| vector.take(picked))
            }
            _ => Vector { len, ..descriptor.missing_value(column) },
        }
    }

    /// Asks the reader of the segment file, if the part is one and has the column.
    pub fn with_reader<R>(
        &mut self,
        column: usize,
        ask: impl FnOnce(&mut SegmentReader, &mut dyn Source) -> Result<R, Damage>,
    ) -> Option<R> {
        self.segment_with(column)?;
        let Body::Segment(cursor) = &mut self.body else { return None };
        Some(cursor.with_reader(ask))
    }

    /// Which of `rows` pass, where their encoded values can tell.
    pub fn test(&mut self, column: usize, rows: Range<u32>, probe: &Probe) -> Option<Vec<bool>> {
        self.with_reader(column, |reader, source| reader.test(source, column, rows, probe))?
    }

    /// Where the column may hold one of some values, if it has Bloom filters.
    pub fn zones_with(&mut self, column: usize, sought: &Sought) -> Option<&Zones> {
        self.segment_with(column)?;
        let Body::Segment(cursor) = &mut self.body else { return None };
        cursor.zones_with(column, sought)
    }

    /// Of the block that holds `position`.
    pub fn block(&mut self, column: usize, position: u32) -> BlockSummary {
        let descriptor = self.descriptor();
        if let Some(cursor) = self.segment_with(column) {
            return cursor.footer(|segment, source| segment.block(source, column, position));
        }
        match &mut self.body {
            Body::Tail(tail) if !descriptor.is_dropped(column) => tail.block(&self.table, descriptor, column, position),
            _ => constant_summary(descriptor.missing_value(column).get(0), self.rows()),
        }
    }

    /// Of the whole part.
    pub fn summary(&mut self, column: usize) -> BlockSummary {
        if let Some(cursor) = self.segment_with(column) {
            return cursor.footer(|segment, source| segment.summary(source, column));
        }
        let mut summary = self.block(column, 0);
        while summary.rows.end < self.rows() {
            summary.extend(&self.block(column, summary.rows.end));
        }
        summary
    }

    /// A dictionary that has every value of the block that holds `position`.
    pub fn dictionary(&mut self, column: usize, position: u32) -> Option<Rc<Dictionary>> {
        self.segment_with(column)?.footer(|segment, source| segment.dictionary(source, column, position))
    }

    /// In `ao_row`, the first edge between blocks at or after `position`.
    pub fn row_block_edge(&mut self, position: u32) -> u32 {
        match &self.body {
            Body::Segment(cursor) if cursor.columns() > 0 && (1..self.rows()).contains(&position) => {
                cursor.footer(|segment, source| segment.block(source, 0, position - 1)).rows.end
            }
            _ => position,
        }
    }

    pub fn segment_entry(&self) -> Option<&Rc<Entry>> {
        if let Body::Segment(cursor) = &self.body { Some(&cursor.entry) } else { None }
    }

    pub fn is_tail(&self) -> bool {
        !matches!(self.body, Body::Segment(_))
    }

    /// Whether every row's [`Self::header`] is that of a live row.
    pub fn is_plain(&self) -> bool {
        let is_settled = |cursor: &SegmentCursor| match cursor.file().inserters {
            Inserters::One(origin) => origin.frozen || xact::is_ours(origin.xid) || !xact::is_unfinished(origin.xid),
            Inserters::Many { .. } => true,
        };
        !self.is_touched && matches!(&self.body, Body::Segment(cursor) if is_settled(cursor))
    }

    /// Where a batch of these columns that starts at `rows.start` should end.
    pub fn batch_end(&mut self, columns: &[usize], rows: Range<u32>) -> u32 {
        self.end_within_memory(columns, rows.start..rows.end.min((rows.start + 1).next_multiple_of(BATCH_ROWS as u32)))
    }

    /// The same for a batch of any number of rows.
    pub fn end_within_memory(&mut self, columns: &[usize], rows: Range<u32>) -> u32 {
        let mut end = rows.end;
        let file = match &self.body {
            Body::Tail(tail) => return rows.end.min(tail.block_rows(rows.start).end),
            Body::Segment(cursor) => cursor.file(),
        };
        if file.raw_bytes <= BATCH_BYTES as u64 {
            return end;
        }
        let descriptor = self.descriptor();
        let may_be_wide =
            |column: &&usize| matches!(descriptor.value_type(**column).kind(), Kind::Bytes | Kind::Numeric);
        let share = BATCH_BYTES as u64 / columns.iter().filter(may_be_wide).count().max(1) as u64;
        for &column in columns.iter().filter(may_be_wide) {
            let (mut position, mut bytes) = (rows.start, 0);
            while position < end && bytes < share {
                let block = self.block(column, position);
                bytes += block.raw_bytes * u64::from(block.rows.end.min(end) - position) / block.rows.len() as u64;
                position = block.rows.end;
            }
            end = end.min(position);
        }
        end
    }

    /// The offsets from `rows.start` of the rows that the snapshot sees, or `None` if it sees all.
    pub fn visible(&mut self, rows: Range<u32>) -> Option<Vec<u32>> {
        let visible = self.visibility(rows.clone()).map(|visible| mask::selection(&visible));
        if self.snapshot.view() == View::Mvcc {
            self.table.relation.count_scanned_rows(visible.as_ref().map_or(rows.len(), Vec::len));
        }
        visible
    }

    /// This does not count as reading the rows.
    pub fn sees_all(&mut self) -> bool {
        self.visibility(0..self.rows()).is_none()
    }

    #[inline]
    fn visibility(&mut self, rows: Range<u32>) -> Option<Vec<bool>> {
        let mut visible: Option<Vec<bool>> = None;
        let mut hide = |position: u32| {
            visible.get_or_insert_with(|| vec![true; rows.len()])[(position - rows.start) as usize] = false
        };
        if self.has_unseen_inserts() {
            let mut last = None;
            for position in rows.clone() {
                let origin = self.origin(position);
                let seen = last.filter(|(known, _)| *known == origin).map(|(_, seen)| seen);
                let seen = seen.unwrap_or_else(|| sees_insert(self.snapshot, origin));
                last = Some((origin, seen));
                if !seen {
                    hide(position);
                }
            }
        }
        let Self { table, snapshot, view, .. } = self;
        match (&mut self.scattered, &mut self.body) {
            _ if !self.is_touched => {}
            (Some(scattered), Body::Segment(cursor)) => {
                let find = |all: &RowSet| {
                    let mut gone = Vec::new();
                    RangeView::for_each_gone(view, table, *snapshot, all, 0..all.rows(), |rank| gone.push(rank));
                    gone
                };
                scattered.for_each_gone(cursor, rows.clone(), find, hide);
            }
            (_, body) => RangeView::for_each_gone(view, table, *snapshot, body.row_set(), rows.clone(), hide),
        }
        visible
    }

    fn has_unseen_inserts(&self) -> bool {
        let Body::Segment(cursor) = &self.body else { return false };
        let Inserters::Many { unfrozen: Some((_, newest)) } = cursor.file().inserters else { return false };
        self.snapshot.view() == View::Mvcc && !self.snapshot.is_after(newest)
    }

    #[inline]
    pub fn origin(&mut self, position: u32) -> Origin {
        let cursor = match &mut self.body {
            Body::Tail(tail) => return tail.origin(position),
            Body::Segment(cursor) => cursor,
        };
        if let Some(origin) = cursor.sole_origin() {
            return origin;
        }
        let start = position - position % BATCH_ROWS as u32;
        self.inserters.take_if(|(first, _)| *first != start);
        let (_, inserters) = self.inserters.get_or_insert_with(|| {
            (start, cursor.read_inserters(start..cursor.file().rows.min(start + BATCH_ROWS as u32)))
        });
        stored_origin(inserters.get((position - start) as usize), cursor.file().inserters)
    }

    #[inline]
    pub fn header(&mut self, position: u32) -> RowHeader {
        let number = self.row_number(position);
        let mark = match (&mut self.scattered, &self.body) {
            _ if !self.is_touched => None,
            (Some(scattered), Body::Segment(cursor)) => scattered.mark(&self.table, cursor, number),
            (_, body) => {
                RangeView::of(&mut self.view, &self.table, self.snapshot, body.row_set(), RowRange::of(number))
                    .mark(&self.table, number)
            }
        };
        RowHeader { number, origin: self.origin(position), mark }
    }
}

impl Body {
    #[inline]
    fn row_set(&self) -> &RowSet {
        match self {
            Self::Segment(cursor) => cursor.row_set(),
            Self::Tail(tail) => &tail.numbers,
        }
    }
}

impl RangeView {
    #[inline]
    fn of<'a>(
        cached: &'a mut Option<Self>,
        table: &Table,
        snapshot: Snapshot,
        numbers: &RowSet,
        range: RowRange,
    ) -> &'a mut Self {
        cached.take_if(|view| view.range != range);
        cached.get_or_insert_with(|| Self::load(table, snapshot, numbers.span(), range))
    }

    /// Calls `each` with those of the `ranks` of `numbers` whose rows the snapshot sees as gone.
    #[inline]
    fn for_each_gone(
        cached: &mut Option<Self>,
        table: &Table,
        snapshot: Snapshot,
        numbers: &RowSet,
        ranks: Range<u32>,
        mut each: impl FnMut(u32),
    ) {
        for (rank, run) in numbers.runs(ranks) {
            for (range, piece) in RowRange::split(run.clone()) {
                let first = rank + (piece.start.0 - run.start.0) as u32;
                if let Some(gone) = &Self::of(cached, table, snapshot, numbers, range).gone {
                    gone.for_each_in(piece, |distance| each(first + distance));
                }
            }
        }
    }

    fn load(table: &Table, snapshot: Snapshot, span: Range<RowNumber>, range: RowRange) -> Self {
        let rows = span.start.max(range.rows().start)..span.end.min(range.rows().end);
        let mut gone: Option<RowBits> = None;
        // Neighbouring marks are mostly the work of one command.
        let (mut last_author, mut is_seen) = (None, false);
        table.for_each_mark(rows.clone(), |row, mark| {
            if last_author != Some(mark.author()) {
                (last_author, is_seen) = (Some(mark.author()), sees_change(table.relation, snapshot, mark));
            }
            if is_seen {
                gone.get_or_insert_default().insert(row);
            }
        });
        if let Some(dead) = table.dead_rows(range) {
            gone.get_or_insert_default().combine(&dead, |marked, dead| marked | dead);
        }
        Self { range, rows, gone, marks: last_author.is_none().then(Vec::new), marks_passed: 0 }
    }

    #[inline]
    fn mark(&mut self, table: &Table, row: RowNumber) -> Option<Mark> {
        let marks = self.marks.get_or_insert_with(|| {
            let mut marks = table.marks(self.rows.clone());
            marks.sort_unstable_by_key(|(row, _)| *row);
            marks
        });
        // Rows mostly come in order, so this seldom takes more than a step.
        let is_before = |index: usize| marks.get(index).is_some_and(|(marked, _)| *marked < row);
        let passed = self.marks_passed + usize::from(is_before(self.marks_passed));
        let is_right = !is_before(passed) && passed.checked_sub(1).is_none_or(is_before);
        self.marks_passed = if is_right { passed } else { marks.partition_point(|(marked, _)| *marked < row) };
        marks.get(self.marks_passed).filter(|(marked, _)| *marked == row).map(|(_, mark)| *mark)
    }
}

/// Of a column that was added after the rows were stored.
fn constant_summary(value: Scalar<'_>, rows: u32) -> BlockSummary {
    let (bounds, sum) = match value {
        Scalar::Int(value) => (Some(Bounds::Int(value, value)), Some(i128::from(value) * i128::from(rows))),
        _ => (None, None),
    };
    let nulls = if value == Scalar::Null { rows } else { 0 };
    BlockSummary { rows: 0..rows, nulls, raw_bytes: 0, bounds, sum }
}
