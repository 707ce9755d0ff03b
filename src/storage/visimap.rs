//! The visimap: marks of locked, updated and deleted rows, and bitmaps of the rows that nobody sees.
//!
//! `VACUUM` sets a row's bit before it drops the mark, so readers look at marks first and at bits second.

use std::ops::Range;
use std::rc::Rc;

use ao_format::table::{Content, Entry, Leaf, Mark, PageKind, Patch, RowBits, RowNumber, RowRange};

use super::pages::{self, OrDamaged};
use super::{Table, vacuum};
use crate::pg::check_for_interrupts;
use crate::pg::storage::buffer::{ExclusivePage, SharedPage};

/// What the visimap says of one row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Marked(Option<Mark>),
    Dead,
}

impl Table {
    /// Whether the visimap has any page for these rows.
    pub(super) fn is_touched(&self, rows: Range<RowNumber>) -> bool {
        let directory = self.directory();
        directory.leaves.first_overlapping(rows.clone()).or_else(|| directory.dead.first_overlapping(rows)).is_some()
    }

    /// The leaf, unless it has left the directory or been split since our copy was made. The lock must then be
    /// released before [`Self::refresh_past`].
    #[inline]
    fn current_leaf<'a>(&self, locked: &'a SharedPage, entry: &Entry) -> Option<Leaf<'a>> {
        let page = pages::recognize(self.relation, locked, PageKind::Marks, entry.id)?;
        Some(Leaf::new(page).or_damaged(self.relation, entry.page())).filter(|leaf| leaf.rows() == entry.span())
    }

    /// Catches up with a change to `stale`. If there was none, its page is damaged.
    #[cold]
    fn refresh_past(&self, stale: &Rc<Entry>) {
        self.refresh();
        if self.directory().get(stale.id) == Some(stale) {
            pages::misplaced(self.relation, stale.page());
        }
    }

    /// Reads the first leaf that overlaps `rows`.
    #[inline]
    fn read_leaf<R>(&self, rows: Range<RowNumber>, read: impl FnOnce(Leaf<'_>) -> R) -> Option<R> {
        loop {
            let entry = self.directory().leaves.first_overlapping(rows.clone())?;
            let locked = SharedPage::lock(self.relation, entry.page());
            if let Some(leaf) = self.current_leaf(&locked, &entry) {
                let (result, has_folded) = (read(leaf), leaf.has_folded());
                drop(locked);
                if has_folded && self.directory().dead.covering(entry.span().start).is_none() {
                    self.refresh();
                }
                return Some(result);
            }
            drop(locked);
            self.refresh_past(&entry);
        }
    }

    /// Locks the first leaf that overlaps `rows`. [`Self::locked_leaf`] reads it.
    #[inline]
    pub(super) fn lock_leaf(&self, rows: Range<RowNumber>) -> Option<(Rc<Entry>, ExclusivePage)> {
        loop {
            let entry = self.directory().leaves.first_overlapping(rows.clone())?;
            let locked = ExclusivePage::lock(self.relation, entry.page());
            if self.current_leaf(&locked, &entry).is_some() {
                return Some((entry, locked));
            }
            drop(locked);
            self.refresh_past(&entry);
        }
    }

    #[inline]
    pub(super) fn locked_leaf<'a>(&self, locked: &'a SharedPage) -> Leaf<'a> {
        Leaf::new(ao_format::table::Page(locked.bytes())).or_damaged(self.relation, locked.number())
    }

    #[inline]
    fn read_dead<R>(&self, row: RowNumber, read: impl FnOnce(ao_format::table::Page<'_>) -> R) -> Option<R> {
        loop {
            let entry = self.directory().dead.covering(row)?;
            let locked = SharedPage::lock(self.relation, entry.page());
            if let Some(page) = pages::recognize(self.relation, &locked, PageKind::Dead, entry.id) {
                return Some(read(page));
            }
            drop(locked);
            self.refresh_past(&entry);
        }
    }

    pub(super) fn dead_rows(&self, range: RowRange) -> Option<RowBits> {
        self.read_dead(range.rows().start, RowBits::read)
    }

    /// For a row that cannot be dead, because the caller's snapshot needs it.
    #[inline]
    pub(super) fn mark(&self, row: RowNumber) -> Option<Mark> {
        self.read_leaf(row..row.plus(1u8), |leaf| leaf.get(row)).flatten()
    }

    #[inline]
    pub(super) fn fate(&self, row: RowNumber) -> Fate {
        let mark = self.mark(row);
        if self.read_dead(row, |page| RowBits::page_contains(page, row)) == Some(true) {
            Fate::Dead
        } else {
            Fate::Marked(mark)
        }
    }

    pub(super) fn for_each_mark(&self, mut rows: Range<RowNumber>, mut each: impl FnMut(RowNumber, Mark)) {
        while let Some(end) = self.read_leaf(rows.clone(), |leaf| {
            leaf.marks().filter(|(row, _)| rows.contains(row)).for_each(|(row, mark)| each(row, mark));
            leaf.rows().end
        }) {
            check_for_interrupts();
            rows.start = end;
        }
    }

    pub(super) fn marks(&self, rows: Range<RowNumber>) -> Vec<(RowNumber, Mark)> {
        let mut marks = Vec::new();
        self.for_each_mark(rows, |row, mark| marks.push((row, mark)));
        marks
    }

    /// Sets a row's mark if it still is `expected`. Otherwise returns what it is.
    pub(super) fn replace_mark(&self, row: RowNumber, expected: Option<Mark>, new: Mark) -> Result<(), Option<Mark>> {
        self.replace_marks(&[row], expected, |_| new).map(drop)
    }

    /// The same for the first of `rows`, and for as many more as one change of its page can take. `new` is given
    /// each one's index. Returns how many.
    pub(super) fn replace_marks(
        &self,
        rows: &[RowNumber],
        expected: Option<Mark>,
        new: impl Fn(usize) -> Mark,
    ) -> Result<usize, Option<Mark>> {
        let row = rows[0];
        loop {
            let Some((entry, locked)) = self.lock_leaf(row..row.plus(1u8)) else {
                match expected {
                    Some(_) => return Err(None),
                    None if self.add_leaf(row, new(0)) => return Ok(1),
                    None => continue,
                }
            };
            let leaf = self.locked_leaf(&locked);
            let found = leaf.get(row);
            if found != expected {
                return Err(found);
            }
            let Some((count, patch)) = leaf.set(rows, &new) else {
                self.split_leaf(&entry, locked, row, new(0));
                return Ok(1);
            };
            if found.is_none() {
                vacuum::note_leaf_growth(self.relation, row, leaf.count(), leaf.count() + count);
            }
            pages::commit(self.relation, &mut [(locked, patch)]);
            return Ok(count);
        }
    }

    /// Gives the rows around `row` that have no leaf one. False if someone else just did.
    fn add_leaf(&self, row: RowNumber, mark: Mark) -> bool {
        self.update(|update| {
            let (leaves, range) = (&update.directory.leaves, RowRange::of(row).rows());
            let start = leaves.before(row.plus(1u8)).map_or(range.start, |leaf| leaf.span().end.max(range.start));
            if start > row {
                return false;
            }
            let rows = start..leaves.first_overlapping(row..range.end).map_or(range.end, |leaf| leaf.span().start);
            let content = Content::Marks { rows: rows.clone() };
            update.add_page(content, |id, page| Leaf::create(id, page, rows, false, &[(row, mark)]));
            true
        })
    }

    fn split_leaf(&self, entry: &Entry, locked: ExclusivePage, row: RowNumber, mark: Mark) {
        let leaf = self.locked_leaf(&locked);
        let (rows, folded) = (leaf.rows(), leaf.has_folded());
        let (middle, patch, moved) = if leaf.marks().all(|(marked, _)| marked < row) {
            // A statement that works through the table in order leaves full leaves behind it.
            (row, leaf.shorten(row), vec![(row, mark)])
        } else {
            let mut marks: Vec<_> = leaf.marks().chain([(row, mark)]).collect();
            marks.sort_unstable_by_key(|(row, _)| *row);
            let moved = marks.split_off(marks.len() / 2);
            (moved[0].0, Leaf::create(entry.id, entry.page(), rows.start..moved[0].0, folded, &marks), moved)
        };
        self.update(|update| {
            update.also(locked, patch);
            update.put(&Entry { content: Content::Marks { rows: rows.start..middle }, ..entry.clone() });
            let content = Content::Marks { rows: middle..rows.end };
            update.add_page(content, |id, page| Leaf::create(id, page, middle..rows.end, folded, &moved));
        });
    }

    pub(super) fn vacate(&self, entry: &Entry, locked: ExclusivePage) {
        self.update(|update| update.vacate(entry, locked));
    }

    /// The caller has `VACUUM`'s turn.
    pub(super) fn write_dead_rows(&self, range: RowRange, dead: &RowBits) {
        let write = |id, page| Patch::new_page(PageKind::Dead, id, page, dead.bytes());
        let entry = self.directory().dead.covering(range.rows().start);
        match entry {
            None if dead.is_empty() => {}
            None => drop(self.update(|update| update.add_page(Content::Dead { range }, write))),
            Some(entry) if dead.is_empty() => self.vacate(&entry, ExclusivePage::lock(self.relation, entry.page())),
            Some(entry) => {
                let locked = ExclusivePage::lock(self.relation, entry.page());
                pages::commit(self.relation, &mut [(locked, write(entry.id, entry.page()))]);
            }
        }
    }
}
