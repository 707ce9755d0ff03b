//! A backend's copy of a table's directory, kept up by replaying the log.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::rc::Rc;

use ao_format::table::{
    Content, Entry, EntryId, Extent, FreeSpace, LOG_BYTES_PER_PAGE, LogPage, Metapage, Page, PageKind, PageNumber,
    Record, RowNumber,
};
use ao_format::{Damage, SortedMap};
use foldhash::HashMap;

use super::pages::{self, OrDamaged};
use crate::pg::storage::buffer::{SharedPage, Sighting};
use crate::pg::storage::relation::Relation;

/// The entry that covers some rows, if any does.
type Answer = (Range<RowNumber>, Option<Rc<Entry>>);

/// Entries whose spans do not overlap, by their first row.
#[derive(Default)]
pub struct SpanIndex {
    entries: SortedMap<RowNumber, Rc<Entry>>,
    /// Rows mostly come in order, so the last answer is often the next.
    last: Cell<Option<Answer>>,
}

impl SpanIndex {
    fn changing(&mut self) -> &mut SortedMap<RowNumber, Rc<Entry>> {
        self.last.take();
        &mut self.entries
    }

    #[inline]
    pub fn covering(&self, row: RowNumber) -> Option<Rc<Entry>> {
        if self.entries.is_empty() {
            return None;
        }
        let (rows, entry) = self.last.take().filter(|(rows, _)| rows.contains(&row)).unwrap_or_else(|| {
            match self.before(row.plus(1u8)) {
                Some(entry) if row < entry.span().end => (entry.span(), Some(Rc::clone(entry))),
                _ => (row..self.entries.range(row..).next().map_or(RowNumber(u64::MAX), |(start, _)| *start), None),
            }
        });
        self.last.set(Some((rows, entry.clone())));
        entry
    }

    /// The last entry that starts below `row`.
    pub fn before(&self, row: RowNumber) -> Option<&Rc<Entry>> {
        self.entries.range(..row).next_back().map(|(_, entry)| entry)
    }

    #[inline]
    pub fn first_overlapping(&self, rows: Range<RowNumber>) -> Option<Rc<Entry>> {
        if rows.is_empty() {
            return None;
        }
        let later = rows.start.plus(1u8)..rows.end;
        let first_later = || (!later.is_empty()).then(|| self.entries.range(later).next()).flatten();
        self.covering(rows.start).or_else(|| first_later().map(|(_, entry)| Rc::clone(entry)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rc<Entry>> {
        self.entries.values()
    }
}

#[derive(Default)]
pub struct Directory {
    /// As of the last refresh.
    pub meta: Metapage,
    /// The pages of the log, ending with the one that takes its next byte.
    pub log_pages: Vec<PageNumber>,
    entries: SortedMap<EntryId, Rc<Entry>>,
    // These hold no retired entries.
    pub reservations: SpanIndex,
    pub tail: SpanIndex,
    pub leaves: SpanIndex,
    pub dead: SpanIndex,
    /// Segment files by first row, each with the highest end among it and those before. Their spans may overlap.
    segments: OnceCell<Vec<(Rc<Entry>, RowNumber)>>,
    /// Only writers need it, so it is worked out on demand.
    pub free: Option<FreeSpace>,
    pub metapage: Option<Sighting>,
    /// For a tail page, the row before which this backend has found all to be dead to everyone.
    pub dead_before: HashMap<EntryId, RowNumber>,
    /// An error has emptied this copy, which must be read again before it is used.
    pub is_lost: bool,
}

impl Directory {
    /// Whether the metapage can be seen, without a lock, to be as it was.
    #[inline]
    pub fn is_current(&self) -> bool {
        let (offset, words) = self.meta.image();
        self.metapage.is_some_and(|sighting| sighting.still_has(offset, words))
    }

    pub fn get(&self, id: EntryId) -> Option<&Rc<Entry>> {
        self.entries.get(&id)
    }

    /// Retired ones included.
    pub fn entries(&self) -> impl Iterator<Item = &Rc<Entry>> {
        self.entries.values()
    }

    fn sorted_segments(&self) -> &[(Rc<Entry>, RowNumber)] {
        self.segments.get_or_init(|| {
            let live = self.entries().filter(|entry| entry.segment().is_some() && entry.retired.is_none());
            let mut segments: Vec<_> = live.map(|entry| (Rc::clone(entry), entry.span().end)).collect();
            segments.sort_by_key(|(entry, _)| entry.span().start);
            let mut highest = RowNumber(0);
            for (_, end) in &mut segments {
                highest = highest.max(*end);
                *end = highest;
            }
            segments
        })
    }

    /// The segment files that are not retired, by first row.
    pub fn segments(&self) -> impl Iterator<Item = &Rc<Entry>> {
        self.sorted_segments().iter().map(|(entry, _)| entry)
    }

    /// The segment files that may hold `row`.
    #[inline]
    pub fn segments_spanning(&self, row: RowNumber) -> impl Iterator<Item = &Rc<Entry>> {
        let segments = self.sorted_segments();
        let started = &segments[..segments.partition_point(|(entry, _)| entry.span().start <= row)];
        let reaching = started.iter().rev().take_while(move |(_, reach)| *reach > row);
        reaching.map(|(entry, _)| entry).filter(move |entry| entry.span().end > row)
    }

    pub fn free_space(&self) -> FreeSpace {
        let mut free = FreeSpace::default();
        let log = self.log_pages.iter().map(|page| Extent { first: *page, pages: 1 });
        log.chain(self.entries().flat_map(|entry| entry.extents.iter().copied())).for_each(|extent| free.take(extent));
        free
    }

    /// Replays what has been logged since the last call. The caller holds the metapage's lock.
    #[inline]
    pub fn catch_up(&mut self, relation: Relation, meta: Metapage, metapage: Page<'_>) {
        let log_of = |meta: &Metapage| (meta.file_id, meta.generation, meta.log_bytes);
        if log_of(&self.meta) != log_of(&meta) {
            // An error below leaves this copy empty, and not half-way.
            let mut directory = std::mem::replace(self, Self { is_lost: true, ..Self::default() });
            if (directory.meta.file_id, directory.meta.generation) != (meta.file_id, meta.generation) {
                directory = Self { log_pages: vec![Metapage::NUMBER], ..Self::default() };
            }
            directory.replay(relation, meta, metapage);
            *self = directory;
        }
        self.meta = meta;
    }

    fn replay(&mut self, relation: Relation, meta: Metapage, metapage: Page<'_>) {
        let (mut log, known_pages) = (Vec::new(), self.log_pages.len());
        let mut position = self.meta.log_bytes as usize;
        // Its pages could be chained in a circle.
        let last_page = meta.log_bytes / LOG_BYTES_PER_PAGE as u64;
        if last_page > known_pages as u64 && last_page >= relation.page_count().into() {
            pages::damaged(relation, Metapage::NUMBER, Damage("the directory is longer than the table".into()));
        }
        while position < meta.log_bytes as usize {
            let number = *self.log_pages.last().expect("the log starts in the metapage");
            let locked = (number != Metapage::NUMBER).then(|| SharedPage::lock(relation, number));
            let later_page =
                locked.as_ref().map(|page| pages::expect(relation, page, PageKind::Log, EntryId(meta.generation)));
            let page = LogPage(later_page.unwrap_or(metapage));
            let rest = &page.log()[position % LOG_BYTES_PER_PAGE..];
            let len = rest.len().min(meta.log_bytes as usize - position);
            log.extend_from_slice(&rest[..len]);
            position += len;
            if len == rest.len() {
                self.log_pages.push(page.next());
            }
        }
        crate::failure::point("replay");
        for record in Record::read_all(&log) {
            match record.or_damaged(relation, Metapage::NUMBER) {
                Record::Put(entry) => self.put(Rc::new(entry)),
                Record::Remove(id) => self.remove(id),
            }
        }
        // Only now: a new page of the log may have had another owner in the records above.
        if let Some(free) = &mut self.free {
            self.log_pages[known_pages..].iter().for_each(|page| free.take(Extent { first: *page, pages: 1 }));
        }
    }

    fn put(&mut self, entry: Rc<Entry>) {
        match self.entries.insert(entry.id, Rc::clone(&entry)) {
            Some(old) => self.unlist(&old),
            None => self.free.iter_mut().for_each(|free| entry.extents.iter().for_each(|extent| free.take(*extent))),
        }
        if let Some(index) = self.index_for(&entry) {
            index.changing().insert(entry.span().start, entry);
        }
    }

    fn remove(&mut self, id: EntryId) {
        if let Some(old) = self.entries.remove(&id) {
            self.unlist(&old);
            self.dead_before.remove(&id);
            self.free.iter_mut().for_each(|free| old.extents.iter().for_each(|extent| free.give(*extent)));
        }
    }

    fn unlist(&mut self, entry: &Entry) {
        if let Some(index) = self.index_for(entry) {
            index.changing().remove(&entry.span().start);
        }
    }

    /// The index that must change with `entry`. That of the segment files is dropped instead.
    fn index_for(&mut self, entry: &Entry) -> Option<&mut SpanIndex> {
        match entry.content {
            _ if entry.retired.is_some() => None,
            Content::Reservation { .. } => Some(&mut self.reservations),
            Content::Tail { .. } => Some(&mut self.tail),
            Content::Marks { .. } => Some(&mut self.leaves),
            Content::Dead { .. } => Some(&mut self.dead),
            Content::Bytes { .. } => None,
            Content::Segment(_) => {
                self.segments.take();
                None
            }
        }
    }
}
