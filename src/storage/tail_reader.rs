//! Reads tail pages as columns.

use std::ops::Range;
use std::rc::Rc;

use ao_format::table::{Entry, EntryId, Origin, PageNumber, RowNumber, RowReader, RowSet, TailRecord};
use ao_format::{BlockSummary, Damage, Source};
use ao_vector::{BATCH_BYTES, BATCH_ROWS, Kind, Scalar, Vector, VectorBuilder};

use super::pages::{self, OrDamaged};
use super::stream::Stream;
use super::visibility::{changer, is_change_final};
use super::visimap::Fate;
use super::{Table, sees_insert, tail};
use crate::pg::storage::buffer::SharedPage;
use crate::pg::storage::relation::Descriptor;
use crate::pg::{Snapshot, View, check_for_interrupts, datum};

/// Appends the values of a row that did not fit in its tail page.
pub fn read_overflow(table: &Table, tail_page: PageNumber, id: EntryId, len: u64, into: &mut Vec<u8>) {
    if table.directory().get(id).is_none() {
        table.refresh();
    }
    let Some(entry) = table.directory().get(id).cloned() else {
        pages::damaged(
            table.relation,
            tail_page,
            Damage("the pages of an overflow row are not in the directory".into()),
        )
    };
    Stream::new(table.relation, &entry, true).append(0, len as usize, into);
}

/// The page's first row that is not known to be dead to everyone. Heap prunes such rows as it reads, and without this
/// each scan of a small, busy table would judge every version since the last `VACUUM`.
fn skip_dead_rows(table: &Table, entry: &Entry) -> RowNumber {
    let known = table.directory().dead_before.get(&entry.id).copied().unwrap_or(entry.span().start);
    let is_dead = |row| match table.fate(row) {
        Fate::Dead => true,
        Fate::Marked(mark) => mark.and_then(changer).is_some_and(|xid| is_change_final(table.relation, xid)),
    };
    let mut first = known;
    while first < entry.span().end && is_dead(first) {
        first = first.plus(1u8);
    }
    if first > known {
        table.directory.borrow_mut().dead_before.insert(entry.id, first);
    }
    first
}

struct Row {
    origin: Origin,
    page: PageNumber,
    record: TailRecord<Range<usize>>,
}

/// The block that is being read.
struct Decoding {
    rows: Range<u32>,
    bytes: Vec<u8>,
    /// Where each row starts, how far it has been read, and where it ends.
    cursors: Vec<[usize; 3]>,
    /// The column that the cursors stand at.
    column: usize,
    vectors: Vec<Option<Vector>>,
}

/// The rows of some tail pages whose insert a snapshot sees. The others may not even fit today's columns.
pub struct TailReader {
    pub numbers: RowSet,
    rows: Vec<Row>,
    inline: Vec<u8>,
    /// Where each block ends. A block is as much as one batch may hold.
    block_ends: Vec<u32>,
    decoding: Option<Decoding>,
}

impl TailReader {
    pub fn load(table: &Table, entries: &[Rc<Entry>], snapshot: Snapshot) -> Self {
        let relation = table.relation;
        let (mut numbers, mut rows, mut inline) = (RowSet::default(), Vec::new(), Vec::new());
        let (mut block_ends, mut block_rows, mut block_bytes) = (Vec::new(), 0, 0);
        for entry in entries {
            check_for_interrupts();
            let first = if snapshot.view() == View::Mvcc { skip_dead_rows(table, entry) } else { entry.span().start };
            if first >= entry.span().end {
                continue;
            }
            let locked = SharedPage::lock(relation, entry.page());
            let page = tail::read(relation, &locked, entry);
            if first >= page.end_row() {
                continue;
            }
            for row in page.rows() {
                let row = row.or_damaged(relation, entry.page());
                if row.number < first || !sees_insert(snapshot, row.origin) {
                    continue;
                }
                let (record, len) = match row.record {
                    TailRecord::Inline(bytes) => {
                        inline.extend_from_slice(bytes);
                        (TailRecord::Inline(inline.len() - bytes.len()..inline.len()), bytes.len() as u64)
                    }
                    TailRecord::Overflow { entry, len } => (TailRecord::Overflow { entry, len }, len),
                };
                if block_rows == BATCH_ROWS || (block_rows > 0 && block_bytes + len > BATCH_BYTES as u64) {
                    block_ends.push(rows.len() as u32);
                    (block_rows, block_bytes) = (0, 0);
                }
                (block_rows, block_bytes) = (block_rows + 1, block_bytes + len);
                numbers.push(row.number);
                rows.push(Row { origin: row.origin, page: entry.page(), record });
            }
        }
        block_ends.push(rows.len() as u32);
        Self { numbers, rows, inline, block_ends, decoding: None }
    }

    pub fn origin(&self, position: u32) -> Origin {
        self.rows[position as usize].origin
    }

    pub fn block_rows(&self, position: u32) -> Range<u32> {
        let index = self.block_ends.partition_point(|end| *end <= position);
        index.checked_sub(1).map_or(0, |before| self.block_ends[before])..self.block_ends[index]
    }

    fn start_block(&self, table: &Table, rows: Range<u32>, columns: usize) -> Decoding {
        let mut bytes = Vec::new();
        let copy = |row: &Row| {
            let start = bytes.len();
            match row.record {
                TailRecord::Inline(ref span) => bytes.extend_from_slice(&self.inline[span.clone()]),
                TailRecord::Overflow { entry, len } => read_overflow(table, row.page, entry, len, &mut bytes),
            }
            [start, start, bytes.len()]
        };
        let cursors = self.rows[rows.start as usize..rows.end as usize].iter().map(copy).collect();
        Decoding { rows, bytes, cursors, column: 0, vectors: vec![None; columns] }
    }

    /// A column of the block that holds `position`, with that block's rows.
    fn column(&mut self, table: &Table, descriptor: Descriptor, column: usize, position: u32) -> (Range<u32>, &Vector) {
        self.decoding.take_if(|decoding| !decoding.rows.contains(&position));
        if self.decoding.is_none() {
            self.decoding = Some(self.start_block(table, self.block_rows(position), descriptor.columns()));
        }
        let decoding = self.decoding.as_mut().expect("set above");
        if decoding.vectors[column].is_none() {
            let page = self.rows[position as usize].page;
            decoding.vectors[column] = Some(decoding.decode(descriptor, column).or_damaged(table.relation, page));
        }
        (decoding.rows.clone(), decoding.vectors[column].as_ref().expect("set above"))
    }

    pub fn read(&mut self, table: &Table, descriptor: Descriptor, column: usize, rows: Range<u32>) -> Vector {
        let (mut pieces, mut start) = (Vec::new(), rows.start);
        while start < rows.end {
            let (block, vector) = self.column(table, descriptor, column, start);
            let end = block.end.min(rows.end);
            if block == rows {
                return vector.clone();
            }
            pieces.push(vector.slice((start - block.start) as usize..(end - block.start) as usize));
            start = end;
        }
        Vector::concat(&pieces)
    }

    pub fn block(&mut self, table: &Table, descriptor: Descriptor, column: usize, position: u32) -> BlockSummary {
        let (rows, vector) = self.column(table, descriptor, column, position);
        let nulls = vector.null_mask().map_or(0, |mask| ao_vector::mask::count(&mask)) as u32;
        let raw_bytes = self.decoding.as_ref().map_or(0, |decoding| decoding.bytes.len() as u64);
        BlockSummary { rows, nulls, raw_bytes, bounds: None, sum: None }
    }
}

impl Decoding {
    fn decode(&mut self, descriptor: Descriptor, column: usize) -> Result<Vector, Damage> {
        let kind = descriptor.value_type(column).kind();
        let mut builder = VectorBuilder::with_capacity(kind, self.cursors.len());
        let mut missing = None;
        let resumes = self.column <= column;
        for [start, at, end] in &mut self.cursors {
            let mut reader = RowReader(&self.bytes[if resumes { *at } else { *start }..*end]);
            reader.skip(if resumes { column - self.column } else { column })?;
            builder.push(match reader.next_value()? {
                Some(value) => of_kind(value, kind),
                None => missing.get_or_insert_with(|| descriptor.missing_value(column)).get(0),
            });
            *at = *end - reader.0.len();
        }
        self.column = column + 1;
        Ok(builder.finish())
    }
}

#[inline]
fn of_kind(value: Scalar<'_>, kind: Kind) -> Scalar<'_> {
    match (value, kind) {
        (Scalar::Null, _)
        | (Scalar::Int(_), Kind::Int)
        | (Scalar::Float(_), Kind::Float)
        | (Scalar::Bytes(_), Kind::Bytes | Kind::Numeric) => value,
        _ => datum::mismatch(),
    }
}
