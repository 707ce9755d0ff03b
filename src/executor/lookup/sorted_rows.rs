//! Rows in the order of their keys' hashes, and then of some columns, in memory or in a temporary file.

use std::cmp::Ordering;
use std::rc::Rc;

use ao_vector::functions::{Comparison, Order, Relation};
use ao_vector::{Batch, BatchBuffer, Data, Kind, Scalar, Vector, VectorBuilder, size, wire};
use pgrx::pg_sys::{self, Oid};

use crate::executor::sort::order::{RowOrder, SortKey};
use crate::executor::sort::sorter::Sorter;
use crate::pg::aggregate::placeholder;
use crate::pg::plan::{Expr, expr, sorting};
use crate::pg::team::{FilePlace, Team};
use crate::pg::widening::Widening;

/// A lookup reads a whole page from the file. Memory holds one fence for each page.
const PAGE_ROWS: usize = 256;
const PAGE_BYTES: usize = 32 << 10;
/// A parent often wants only the first row.
const FIRST_ROWS: usize = 4;

enum Page {
    Held(Rc<Batch>),
    Filed(FilePlace, usize),
}

/// Its batches have two more columns. The last is the hash. The one before is the row's reach, if rows are intervals: the
/// greatest end so far among those of its hash, which rises as the starts do.
pub(super) struct SortedRows {
    order: Rc<RowOrder>,
    memory: usize,
    sorter: Sorter,
    /// The column that searches may bound, whether it descends, and how its values are held.
    bounded: Option<(usize, bool, Kind)>,
    pages: Vec<Page>,
    /// The last row of each page, with only the bounded value, the reach and the hash. `None` until all rows have come.
    fences: Option<Batch>,
    /// Owns the temporary file of the pages that memory does not hold.
    team: Team,
    spilled_bytes: u64,
    last_read: Option<(usize, Rc<Batch>)>,
}

/// What a stored value must meet, once it has been widened.
pub(super) struct Limit {
    pub comparison: Comparison,
    pub widening: Widening,
    pub value: Vector,
}

impl Limit {
    /// `None` if the value cannot be compared here.
    fn is_met_by(&self, stored: Scalar<'_>) -> Option<bool> {
        let Comparison { relation, order } = self.comparison;
        Some(relation.holds(order.compare(self.widening.value(stored), self.value.get(0))?))
    }
}

#[derive(Default)]
pub(super) struct Limits {
    /// Of the bounded column.
    pub bounds: Vec<Limit>,
    pub least_end: Option<Limit>,
}

pub(super) struct Search {
    hash: i64,
    limits: Limits,
    page: usize,
    /// The next row of that page, once the first has been found.
    row: Option<usize>,
}

impl SortedRows {
    pub(super) fn new(order: &[SortKey], columns: impl Iterator<Item = Expr>, memory: usize) -> Self {
        let columns: Vec<_> = columns.chain([placeholder(pg_sys::INT8OID, Oid::INVALID); 2]).collect();
        let by_hash = SortKey::ascending_integers(columns.len() - 1);
        let keys: Vec<_> = [by_hash].into_iter().chain(order.iter().copied()).collect();
        let bounded = |key: &SortKey| {
            (key.column, sorting::is_descending(key.operator), expr::value_type(columns[key.column]).kind())
        };
        Self::empty(Rc::new(RowOrder::new(&keys, &columns)), order.first().map(bounded), memory)
    }

    pub(super) fn empty_like(&self) -> Self {
        Self::empty(self.order.clone(), self.bounded, self.memory)
    }

    fn empty(order: Rc<RowOrder>, bounded: Option<(usize, bool, Kind)>, memory: usize) -> Self {
        Self {
            sorter: Sorter::new(order.clone(), memory),
            order,
            memory,
            bounded,
            pages: Vec::new(),
            fences: None,
            team: Team::alone(),
            spilled_bytes: 0,
            last_read: None,
        }
    }

    /// The rows with their two further columns.
    pub(super) fn keyed(hashes: Vec<i64>, ends: Option<Vector>, mut rows: Batch) -> Batch {
        rows.columns.push(ends.unwrap_or(Vector::null(rows.len)));
        rows.columns.push(Vector::of_integers(hashes));
        rows
    }

    /// Takes what [`Self::keyed`] returns.
    pub(super) fn push(&mut self, rows: Batch) {
        if rows.len > 0 {
            self.sorter.push(rows);
        }
    }

    /// Pushes all the rows of one that is complete, and like it.
    pub(super) fn absorb(&mut self, mut other: Self) {
        (0..).map_while(|number| other.page(number)).for_each(|page| self.sorter.push(Batch::clone(&page)));
        other.clear();
    }

    /// Sorts the rows into pages, once the last has been pushed.
    pub(super) fn complete(&mut self) {
        let mut fences = [self.bounded.map_or(Kind::Int, |it| it.2), Kind::Int, Kind::Int].map(VectorBuilder::new);
        let (mut held_bytes, mut written, mut reach) = (0, Vec::new(), None);
        while let Some(mut sorted) = self.sorter.next() {
            turn_ends_to_reaches(&mut sorted, &mut reach);
            let mut start = 0;
            while start < sorted.len {
                let page = page_from(&sorted, start);
                start += page.len;
                let last = Self::position(&page, self.bounded.map(|it| it.0), page.len - 1);
                fences.iter_mut().zip(last).for_each(|(fence, value)| fence.push(value));
                self.pages.push(if held_bytes < self.memory {
                    // The copy keeps nothing else of the sort alive.
                    let mut copy = BatchBuffer::default();
                    copy.push(Batch { len: page.len, columns: page.columns.iter().map(Vector::flatten).collect() });
                    held_bytes += copy.bytes();
                    Page::Held(Rc::new(copy.take_all()))
                } else {
                    written.clear();
                    wire::write(&page, &mut written);
                    Page::Filed(self.team.append(&written), written.len())
                });
            }
        }
        self.spilled_bytes += self.sorter.clear() + self.team.spilled_bytes();
        self.fences = Some(Batch { len: self.pages.len(), columns: fences.map(VectorBuilder::finish).into() });
    }

    pub(super) fn is_complete(&self) -> bool {
        self.fences.is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    pub(super) fn take_spilled_bytes(&mut self) -> u64 {
        std::mem::take(&mut self.spilled_bytes)
    }

    /// Forgets its rows and removes its files.
    pub(super) fn clear(&mut self) {
        self.spilled_bytes += self.sorter.clear();
        std::mem::take(&mut self.team).restart();
        (self.pages, self.fences, self.last_read) = Default::default();
    }

    /// A row's bounded value, reach and hash.
    fn position(rows: &Batch, bounded: Option<usize>, row: usize) -> [Scalar<'_>; 3] {
        let [.., reach, hash] = &rows.columns[..] else { unreachable!("two columns have been added") };
        [bounded.map_or(Scalar::Null, |column| rows.columns[column].get(row)), reach.get(row), hash.get(row)]
    }

    /// Where a row lies relative to those that are sought. `None` if its value cannot be compared here.
    fn place(&self, search: &Search, [value, reach, hash]: [Scalar<'_>; 3]) -> Option<Ordering> {
        if hash != Scalar::Int(search.hash) {
            return Order::Int.compare(hash, Scalar::Int(search.hash));
        }
        if let Some(limit) = &search.limits.least_end
            && !limit.is_met_by(reach)?
        {
            return Some(Ordering::Less);
        }
        let is_descending = self.bounded.is_some_and(|(_, is_descending, _)| is_descending);
        let mut place = Ordering::Equal;
        for limit in &search.limits.bounds {
            if !limit.is_met_by(value)? {
                let is_too_small = matches!(limit.comparison.relation, Relation::Greater | Relation::GreaterOrEqual);
                if is_too_small != is_descending {
                    return Some(Ordering::Less);
                }
                place = Ordering::Greater;
            }
        }
        Some(place)
    }

    pub(super) fn search(&self, hash: i64, limits: Limits) -> Search {
        let fences = self.fences.as_ref().expect("all rows have come");
        let has_null = limits.bounds.iter().chain(&limits.least_end).any(|limit| limit.value.get(0) == Scalar::Null);
        let mut search = Search { hash, limits, page: self.pages.len(), row: None };
        if !has_null {
            let place = |page: usize| self.place(&search, Self::position(fences, Some(0), page));
            search.page = first_where(0..fences.len, |page| place(page) != Some(Ordering::Less));
        }
        search
    }

    /// The next of the rows that are sought, and maybe some others of the same hash.
    pub(super) fn next(&mut self, search: &mut Search) -> Option<Batch> {
        let page = self.page(search.page)?;
        let place = |row: usize| self.place(search, Self::position(&page, self.bounded.map(|it| it.0), row));
        let start = search.row.unwrap_or_else(|| first_where(0..page.len, |row| place(row) != Some(Ordering::Less)));
        let most = if search.row.is_none() { page.len.min(start + FIRST_ROWS) } else { page.len };
        let end = first_where(start..most, |row| place(row) == Some(Ordering::Greater));
        (search.page, search.row) = match end {
            _ if end < most => (self.pages.len(), None),
            _ if end == page.len => (search.page + 1, Some(0)),
            _ => (search.page, Some(end)),
        };
        let columns = page.columns[..page.columns.len() - 2].iter().map(|column| column.slice(start..end));
        Some(if start < end { Batch { len: end - start, columns: columns.collect() } } else { Batch::default() })
    }

    pub(super) fn is_finished(&self, search: &Search) -> bool {
        search.page == self.pages.len()
    }

    fn page(&mut self, number: usize) -> Option<Rc<Batch>> {
        let (place, len) = match self.pages.get(number)? {
            Page::Held(page) => return Some(page.clone()),
            &Page::Filed(place, len) => (place, len),
        };
        self.last_read.take_if(|(known, _)| *known != number);
        let (_, page) = self.last_read.get_or_insert_with(|| {
            let mut bytes = vec![0; len];
            self.team.read(place, &mut bytes);
            (number, Rc::new(wire::read(&bytes)))
        });
        Some(page.clone())
    }
}

/// As many rows from `start` on as fit a page.
pub(super) fn page_from(rows: &Batch, start: usize) -> Batch {
    let mut page = rows.slice(start..rows.len.min(start + PAGE_ROWS));
    while !size::fit(&page.columns, PAGE_BYTES) {
        page = page.slice(0..page.len / 2);
    }
    page
}

/// `reach` is the hash and the reach of the row before these.
fn turn_ends_to_reaches(sorted: &mut Batch, reach: &mut Option<(i64, i64)>) {
    let [.., ends, hashes] = &mut sorted.columns[..] else { return };
    let (Data::Int(own), Data::Int(hashes)) = (ends.flatten().data, hashes.flatten().data) else { return };
    let extend = |(&end, &hash): (&i64, &i64)| {
        let greatest = reach.filter(|(known, _)| *known == hash).map_or(end, |(_, greatest)| greatest.max(end));
        reach.insert((hash, greatest)).1
    };
    *ends = Vector {
        len: ends.len,
        data: Data::Int(Rc::new(own.iter().zip(hashes.iter()).map(extend).collect())),
        nulls: None,
    };
}

/// A binary search. `test` holds at the result unless that is the end, and fails just before it unless that is the start.
fn first_where(mut range: std::ops::Range<usize>, test: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        if test(middle) { range.end = middle } else { range.start = middle + 1 }
    }
    range.start
}
