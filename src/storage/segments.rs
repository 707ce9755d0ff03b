//! Writes segment files to pages and reads them back, with a cache of their footers.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use ao_format::table::{Content, Entry, EntryId, Inserters, Origin, RowNumber, RowSet, SegmentFile, Xid};
use ao_format::{
    Bounds, Damage, Identity, KeyColumn, Numbering, Role, Sealed, Segment, SegmentReader, SortingBuilder, Sought,
    Source, Zones,
};
use ao_vector::{Kind, Scalar, Vector};
use foldhash::HashMap;

use super::Table;
use super::pages::OrDamaged;
use super::stream::{self, Rounds, Stream};
use crate::pg::datum;
use crate::pg::storage::buffer;
use crate::pg::storage::relation::{FileId, Relation};

/// A finished segment file that is still in memory.
pub struct Finished {
    sealed: Sealed,
    raw_bytes: u64,
}

impl Finished {
    pub fn new(builder: SortingBuilder, numbering: Numbering<'_>) -> Self {
        Self { raw_bytes: builder.raw_bytes(), sealed: builder.finish(numbering) }
    }

    /// As [`Sealed::splice`].
    pub fn splice(self, other: &SegmentCursor, is_taken: &[bool], key: &[KeyColumn]) -> Self {
        let (sealed, raw_bytes) = other.footer(|segment, source| self.sealed.splice((segment, source), is_taken, key));
        Self { sealed, raw_bytes }
    }

    /// Writes the pages. Scans see them once the caller puts the entry.
    pub fn write(&self, table: &Table, writer: Xid, rows: &RowSet, inserters: Inserters) -> Entry {
        let row_set = rows.to_bytes();
        let parts = self.sealed.parts().chain([row_set.as_slice()]);
        let entry = stream::write(table, writer, self.sealed.len() + row_set.len() as u64, parts);
        let file = SegmentFile {
            span: rows.span(),
            rows: rows.rows(),
            bytes: self.sealed.len(),
            row_set_bytes: row_set.len() as u32,
            raw_bytes: self.raw_bytes,
            inserters,
        };
        Entry { content: Content::Segment(file), ..entry }
    }
}

/// What is worth keeping of a segment file from one query to the next.
struct Cached {
    segment: Rc<Segment>,
    /// How many of the table's columns it has.
    attributes: usize,
    /// The column of each row's inserter, in a file that has many.
    inserters: usize,
    rows: OnceCell<Rc<RowSet>>,
    /// The value of that column, if all rows have the same.
    sole_inserter: OnceCell<Option<i64>>,
    last_use: Cell<u64>,
}

impl Cached {
    fn memory(&self) -> usize {
        self.segment.memory() + self.rows.get().map_or(0, |rows| rows.memory())
    }
}

const CACHE_BYTES: usize = 96 << 20;

#[derive(Default)]
struct Cache {
    files: HashMap<(FileId, u64, EntryId), Rc<Cached>>,
    uses: u64,
    next_check: u64,
}

thread_local!(static CACHE: RefCell<Cache> = RefCell::default());

impl Cache {
    /// Footers grow as their columns are read, so their size is added up only now and then.
    fn trim(&mut self) {
        self.next_check = self.uses + 8 + self.files.len() as u64 / 16;
        if self.files.values().map(|cached| cached.memory()).sum::<usize>() > CACHE_BYTES {
            let mut uses: Vec<u64> = self.files.values().map(|cached| cached.last_use.get()).collect();
            let middle = *uses.select_nth_unstable(self.files.len() / 2).1;
            self.files.retain(|_, cached| cached.last_use.get() > middle);
        }
    }
}

pub fn forget_footers(relation: Relation) {
    CACHE.with_borrow_mut(|cache| cache.files.retain(|(file, ..), _| *file != relation.file_id()));
}

/// Reads one segment file.
///
/// A row's *position* is where it lies in the file, and its *rank* is the place of its number among the file's. They
/// differ in a sorted file. Only [`Self::position`] and [`Self::ranks`] lead from one to the other.
pub struct SegmentCursor {
    relation: Relation,
    pub entry: Rc<Entry>,
    cached: Rc<Cached>,
    reader: SegmentReader,
    verify: bool,
    neighbourhood: Neighbourhood,
    /// What the Bloom filters of columns have answered lately. A scan asks again for each block.
    searches: Vec<(usize, Sought, Option<Zones>)>,
}

const REMEMBERED_SEARCHES: usize = 64;

const NEIGHBOURHOOD_ROWS: u32 = 256;
/// After this many lookups among the same rows, decoding all of them is the cheaper way.
const LOOKUPS_BEFORE_DECODING: u32 = 8;
const MOST_NEIGHBOURHOOD_BYTES: u64 = 1 << 20;

thread_local! {
    /// As of the last lookup. If it has grown since, the next one is likely to need the disk too.
    static PAGES_READ: Cell<i64> = const { Cell::new(0) };
}

/// The rows around the last lookup.
#[derive(Default)]
struct Neighbourhood {
    rows: Range<u32>,
    lookups: u32,
    /// The columns that have been decoded. Empty while lookups go value by value.
    columns: Vec<Option<Vector>>,
}

impl SegmentCursor {
    pub fn open(table: &Table, entry: &Rc<Entry>, verify: bool) -> Self {
        let relation = table.relation;
        let key = (relation.file_id(), table.meta().file_id, entry.id);
        let cached = CACHE.with_borrow(|cache| cache.files.get(&key).cloned()).unwrap_or_else(|| {
            let file = entry.segment().expect("the entry is a segment file");
            let segment = Segment::open(&mut Stream::new(relation, entry, verify), file.bytes)
                .and_then(|segment| match segment.rows() == file.rows {
                    true => Ok(Rc::new(segment)),
                    false => Err(Damage("a segment file's row count differs from the directory's".into())),
                })
                .or_damaged(relation, entry.page());
            // Version 1 has the inserters as if they were one more attribute.
            let hidden = segment.find(&Identity::of_rows(Role::INSERTER));
            let is_unmarked = hidden.is_none() && matches!(file.inserters, Inserters::Many { .. });
            let attributes = segment.attributes().saturating_sub(is_unmarked.into());
            let cached = Rc::new(Cached {
                segment,
                attributes,
                inserters: hidden.unwrap_or(attributes),
                rows: OnceCell::new(),
                sole_inserter: OnceCell::new(),
                last_use: Cell::new(0),
            });
            CACHE.with_borrow_mut(|cache| cache.files.insert(key, Rc::clone(&cached)));
            cached
        });
        CACHE.with_borrow_mut(|cache| {
            cache.uses += 1;
            cached.last_use.set(cache.uses);
            if cache.uses >= cache.next_check {
                cache.trim();
            }
        });
        let reader = SegmentReader::new(Rc::clone(&cached.segment));
        let (neighbourhood, searches) = Default::default();
        Self { relation, entry: Rc::clone(entry), cached, reader, verify, neighbourhood, searches }
    }

    #[inline]
    pub fn file(&self) -> &SegmentFile {
        self.entry.segment().expect("the entry is a segment file")
    }

    #[inline]
    pub fn is_in_number_order(&self) -> bool {
        self.cached.segment.is_in_number_order()
    }

    /// `None` if the file does not have the row.
    #[inline]
    pub fn position_of(&mut self, row: RowNumber) -> Option<u32> {
        let rank = self.row_set().position_of(row)?;
        Some(if self.is_in_number_order() { rank } else { self.position(rank) })
    }

    pub fn position(&mut self, rank: u32) -> u32 {
        let mut source = Stream::new(self.relation, &self.entry, self.verify);
        self.reader.position(&mut source, rank).or_damaged(self.relation, self.entry.page())
    }

    pub fn ranks(&mut self, positions: Range<u32>) -> Vec<u32> {
        let mut source = Stream::new(self.relation, &self.entry, self.verify);
        self.reader.ranks(&mut source, positions).or_damaged(self.relation, self.entry.page())
    }

    pub fn row_numbers(&mut self, positions: Range<u32>) -> Vec<RowNumber> {
        let (ranks, rows) = (self.ranks(positions), self.row_set());
        ranks.into_iter().map(|rank| rows.row_at(rank)).collect()
    }

    /// Its row numbers, by rank.
    #[inline]
    pub fn row_set(&self) -> &Rc<RowSet> {
        self.cached.rows.get_or_init(|| {
            let file = self.file();
            let bytes = Stream::new(self.relation, &self.entry, true).read_vec(file.bytes, file.row_set_bytes as usize);
            Rc::new(
                RowSet::from_bytes(&bytes, file.span.clone(), file.rows).or_damaged(self.relation, self.entry.page()),
            )
        })
    }

    /// How many of the table's columns the file has. Those added since are missing.
    #[inline]
    pub fn columns(&self) -> usize {
        self.cached.attributes
    }

    /// Whether the file has the column. One that it holds in another form raises an error.
    #[inline]
    pub fn has(&self, column: usize, kind: Kind) -> bool {
        if column < self.columns() && self.cached.segment.kind(column) != kind {
            datum::mismatch();
        }
        column < self.columns()
    }

    /// Asks the footer.
    pub fn footer<R>(&self, ask: impl FnOnce(&Segment, &mut dyn Source) -> Result<R, Damage>) -> R {
        let mut source = Stream::new(self.relation, &self.entry, self.verify);
        ask(&self.cached.segment, &mut source).or_damaged(self.relation, self.entry.page())
    }

    pub fn read(&mut self, column: usize, rows: Range<u32>, picked: Option<&[u32]>) -> Vector {
        self.with_reader(|reader, source| reader.read(source, column, rows, picked))
    }

    /// Asks the reader.
    pub fn with_reader<R>(&mut self, ask: impl FnOnce(&mut SegmentReader, &mut dyn Source) -> Result<R, Damage>) -> R {
        let mut source = Stream::new(self.relation, &self.entry, self.verify);
        ask(&mut self.reader, &mut source).or_damaged(self.relation, self.entry.page())
    }

    /// `None` if the column has no Bloom filters that can tell.
    pub fn zones_with(&mut self, column: usize, sought: &Sought) -> Option<&Zones> {
        let known = self.searches.iter().position(|search| (search.0, &search.1) == (column, sought));
        let index = known.unwrap_or_else(|| {
            let zones = self.footer(|segment, source| segment.zones_with(source, column, sought));
            self.searches.truncate(REMEMBERED_SEARCHES - 1);
            self.searches.insert(0, (column, sought.clone(), zones));
            0
        });
        self.searches[index].2.as_ref()
    }

    /// Has the pages of all the columns read at once, where a lookup would wait for one after another.
    #[cold]
    fn prefetch(&self, position: u32, columns: impl Iterator<Item = usize>) {
        let mut source = Rounds::new(Stream::new(self.relation, &self.entry, self.verify));
        let mut waiting: Vec<_> = columns.filter(|column| *column < self.columns()).collect();
        while !waiting.is_empty() {
            // The lookup itself reports any damage.
            waiting.retain(|column| self.cached.segment.prefetch(&mut source, *column, position) == Ok(false));
            source.next_round();
        }
    }

    /// Call once for each row whose values are about to be looked up.
    #[inline]
    pub fn approach(&mut self, position: u32, columns: impl Iterator<Item = usize>) {
        let pages_read = buffer::pages_read();
        if PAGES_READ.replace(pages_read) != pages_read && !self.neighbourhood.rows.contains(&position) {
            self.prefetch(position, columns);
        }
        let (rows, raw_bytes, near) = (self.file().rows, self.file().raw_bytes, &mut self.neighbourhood);
        if !near.rows.contains(&position) {
            let start = position - position % NEIGHBOURHOOD_ROWS;
            // A run of lookups in order will go on as it has.
            let goes_on = start == near.rows.end && near.lookups >= 2 * LOOKUPS_BEFORE_DECODING;
            near.lookups = if goes_on { LOOKUPS_BEFORE_DECODING - 1 } else { 0 };
            near.rows = start..rows.min(start + NEIGHBOURHOOD_ROWS);
            near.columns.clear();
        }
        near.lookups = near.lookups.saturating_add(1);
        if near.lookups == LOOKUPS_BEFORE_DECODING
            && raw_bytes / u64::from(rows) * near.rows.len() as u64 <= MOST_NEIGHBOURHOOD_BYTES
        {
            near.columns.resize(self.cached.segment.columns(), None);
        }
    }

    #[inline]
    pub fn value(&mut self, column: usize, position: u32) -> Scalar<'_> {
        let rows = self.neighbourhood.rows.clone();
        if rows.contains(&position) && column < self.neighbourhood.columns.len() {
            if self.neighbourhood.columns[column].is_none() {
                self.neighbourhood.columns[column] = Some(self.read(column, rows.clone(), None));
            }
            return self.neighbourhood.columns[column]
                .as_ref()
                .expect("set above")
                .get((position - rows.start) as usize);
        }
        let mut source = Stream::new(self.relation, &self.entry, self.verify);
        self.reader.value(&mut source, column, position).or_damaged(self.relation, self.entry.page())
    }

    /// Who inserted the rows, if one transaction inserted them all.
    #[inline]
    pub fn sole_origin(&self) -> Option<Origin> {
        if let Inserters::One(origin) = self.file().inserters {
            return Some(origin);
        }
        let find = || match self.footer(|segment, source| segment.summary(source, self.cached.inserters)).bounds {
            Some(Bounds::Int(least, greatest)) if least == greatest => Some(least),
            _ => None,
        };
        self.cached
            .sole_inserter
            .get_or_init(find)
            .map(|value| stored_origin(Scalar::Int(value), self.file().inserters))
    }

    pub fn origin(&mut self, position: u32) -> Origin {
        let inserters = self.file().inserters;
        self.sole_origin().unwrap_or_else(|| stored_origin(self.value(self.cached.inserters, position), inserters))
    }

    /// Values for [`stored_origin`], of a file that has no [`Self::sole_origin`].
    pub fn read_inserters(&mut self, rows: Range<u32>) -> Vector {
        self.read(self.cached.inserters, rows, None)
    }

    pub fn blocks_read(&self) -> u64 {
        self.reader.blocks_read()
    }
}

/// Reads a value of the hidden column.
#[inline]
pub fn stored_origin(value: Scalar<'_>, inserters: Inserters) -> Origin {
    let Scalar::Int(value) = value else { datum::mismatch() };
    let origin = Origin::from_column(value);
    let file_is_frozen = matches!(inserters, Inserters::Many { unfrozen: None });
    Origin { frozen: origin.frozen || file_is_frozen, ..origin }
}
