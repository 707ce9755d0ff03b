//! Changes the directory. Each update takes effect with one write of the metapage, or not at all.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use ao_format::table::{
    Content, Entry, EntryId, Extent, FORMAT_VERSION, FreeSpace, LOG_BYTES_PER_PAGE, LogPage, Metapage, Page, PageKind,
    PageNumber, Patch, Record, Retirement, RowNumber, Xid,
};
use pgrx::PgSqlErrorCode;

use super::directory::Directory;
use super::table::read_metapage;
use super::{Table, pages, superseded};
use crate::pg::Error;
use crate::pg::storage::buffer::{ExclusivePage, Sighting};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::wal;

/// The last TID block is not valid.
pub(super) const ROW_LIMIT: RowNumber = RowNumber((1 << 40) - 256);

/// A change in the making, under the metapage's lock. It may touch each entry once.
pub struct Update<'a> {
    pub relation: Relation,
    pub meta: Metapage,
    /// As it was before the update.
    pub directory: &'a Directory,
    free: Option<FreeSpace>,
    log: Vec<u8>,
    changes: Vec<(ExclusivePage, Patch)>,
}

impl Table {
    pub(super) fn update<R>(&self, body: impl FnOnce(&mut Update<'_>) -> R) -> R {
        self.change_directory(body, Update::append_log)
    }

    /// Writes the log afresh, with one record for each entry, in the lowest free pages.
    pub(super) fn shorten_log(&self) {
        self.change_directory(|_| (), Update::replace_log);
    }

    fn change_directory<R>(
        &self,
        body: impl FnOnce(&mut Update<'_>) -> R,
        write_log: impl FnOnce(&mut Update<'_>, Page<'_>) -> Patch,
    ) -> R {
        let relation = self.relation;
        let (locked, meta) = lock_metapage(relation);
        let directory = &mut *self.directory.borrow_mut();
        directory.catch_up(relation, meta, Page(locked.bytes()));

        // The free space is out of the directory meanwhile, so that an error cannot leave it wrong.
        let free = directory.free.take();
        let mut update = Update { relation, meta, directory, free, log: Vec::new(), changes: Vec::new() };
        let result = body(&mut update);
        let patch = write_log(&mut update, Page(locked.bytes()));
        let Update { meta, free, mut changes, .. } = update;
        changes.insert(0, (locked, patch));
        pages::commit(relation, &mut changes);

        directory.free = free;
        directory.catch_up(relation, meta, Page(changes[0].0.bytes()));
        directory.metapage = Sighting::of(&changes[0].0);
        result
    }
}

fn lock_metapage(relation: Relation) -> (ExclusivePage, Metapage) {
    if !relation.has_pages() {
        relation.extend_to(1);
    }
    let locked = ExclusivePage::lock(relation, Metapage::NUMBER);
    if let Some(meta) = read_metapage(relation, &locked) {
        return (locked, meta);
    }
    superseded::forget_table(relation);
    let file_id = RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now())) | 1;
    let meta = Metapage { version: FORMAT_VERSION, file_id, ..Metapage::default() };
    let mut changes = [(locked, meta.write_afresh(&[], Metapage::NUMBER))];
    pages::commit(relation, &mut changes);
    // Growing the file is not logged, and after a crash more pages behind a blank metapage would look like damage.
    // Files that this transaction made do not outlive such a crash.
    if !relation.has_new_files() {
        wal::flush();
    }
    let [(locked, _)] = changes;
    (locked, meta)
}

impl Update<'_> {
    /// A moment later than all before it.
    pub fn tick(&mut self) -> u64 {
        self.meta.clock += 1;
        self.meta.clock
    }

    /// The caller puts the entry.
    pub fn new_entry(&mut self, pages: u32, content: Content) -> Entry {
        Entry::new(EntryId(self.tick()), self.allocate(pages), content)
    }

    fn allocate(&mut self, pages: u32) -> Vec<Extent> {
        if pages == 0 {
            return Vec::new();
        }
        let free = self.free.get_or_insert_with(|| self.directory.free_space());
        free.allocate(pages).unwrap_or_else(|| self.exhausted("pages"))
    }

    /// Puts an entry that owns every free page below `end`.
    pub fn claim_free_pages(&mut self, end: u32) -> Entry {
        let free = self.free.get_or_insert_with(|| self.directory.free_space());
        let extents: Vec<_> = free.gaps(end).collect();
        extents.iter().for_each(|extent| free.take(*extent));
        let entry = Entry::new(EntryId(self.tick()), extents, Content::Bytes { writer: Xid::NONE });
        self.put(&entry);
        entry
    }

    pub fn take_row_numbers(&mut self, count: u64) -> Range<RowNumber> {
        let first = self.meta.next_row;
        self.meta.next_row = first.plus(count);
        if self.meta.next_row > ROW_LIMIT {
            self.exhausted("row numbers");
        }
        first..self.meta.next_row
    }

    /// Takes back numbers that no row got, if no later ones have been given out.
    pub fn give_back(&mut self, unused: Range<RowNumber>) {
        if self.meta.next_row == unused.end {
            self.meta.next_row = unused.start;
        }
    }

    fn exhausted(&self, what: &str) -> ! {
        let message = format!("table \"{}\" has run out of {what}", self.relation.name());
        Error::new(PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED, message)
            .hint("Rewrite it with VACUUM FULL, or partition it.")
            .raise()
    }

    pub fn put(&mut self, entry: &Entry) {
        self.discount(entry.id);
        self.count(entry, u64::wrapping_add);
        entry.write(&mut self.log);
    }

    /// Its pages are free at once.
    pub fn remove(&mut self, id: EntryId) {
        self.discount(id);
        Record::Remove(id).write(&mut self.log);
    }

    /// Hides the entry from new scans, and keeps its pages for the old ones.
    pub fn retire(&mut self, entry: &Entry) {
        let retired = Some(Retirement { moment: self.tick(), needed_until: 0 });
        self.put(&Entry { retired, ..entry.clone() });
    }

    /// Changes another page together with the directory. There is room for three.
    pub fn also(&mut self, page: ExclusivePage, patch: Patch) {
        self.changes.push((page, patch));
    }

    /// Puts an entry of one new page, together with that page.
    pub fn add_page(&mut self, content: Content, write: impl FnOnce(EntryId, PageNumber) -> Patch) -> Entry {
        let entry = self.new_entry(1, content);
        self.also(pages::lock_new(self.relation, entry.page()), write(entry.id, entry.page()));
        self.put(&entry);
        entry
    }

    /// Takes a page out of the visimap. Backends that still expect it there find it vacated.
    pub fn vacate(&mut self, entry: &Entry, locked: ExclusivePage) {
        self.also(locked, Patch::new_page(PageKind::Vacated, entry.id, entry.page(), &[]));
        self.remove(entry.id);
    }

    fn discount(&mut self, id: EntryId) {
        if let Some(old) = self.directory.get(id) {
            self.count(old, u64::wrapping_sub);
        }
    }

    /// Keeps the metapage's totals.
    fn count(&mut self, entry: &Entry, operation: fn(u64, u64) -> u64) {
        let meta = &mut self.meta;
        let apply = |total: &mut u64, amount: u64| *total = operation(*total, amount);
        match &entry.content {
            _ if entry.retired.is_some() => {}
            Content::Segment(file) => {
                apply(&mut meta.segment_rows, file.rows.into());
                apply(&mut meta.segment_raw_bytes, file.raw_bytes);
                apply(&mut meta.segment_pages, entry.page_count());
            }
            Content::Tail { rows } => {
                apply(&mut meta.tail_rows, rows.end.0 - rows.start.0);
                apply(&mut meta.tail_pages, 1);
            }
            _ => {}
        }
    }

    /// Writes the log's new bytes past its committed end, and returns the change that commits them.
    fn append_log(update: &mut Update<'_>, metapage: Page<'_>) -> Patch {
        let log = std::mem::take(&mut update.log);
        let at = update.meta.log_bytes as usize % LOG_BYTES_PER_PAGE;
        let (first, next) = update.spill_log(&log, LOG_BYTES_PER_PAGE - at);
        update.meta.log_bytes += log.len() as u64;
        let last_page = update.directory.log_pages[update.directory.log_pages.len() - 1];
        if last_page == Metapage::NUMBER {
            return update.meta.write_and_append(LogPage(metapage), at, first, next);
        }
        if !first.is_empty() {
            let locked = ExclusivePage::lock(update.relation, last_page);
            let page = pages::expect(update.relation, &locked, PageKind::Log, EntryId(update.meta.generation));
            let patch = LogPage(page).append(at, first, next);
            pages::commit(update.relation, &mut [(locked, patch)]);
        }
        update.meta.write(metapage)
    }

    /// The old log's pages are free at once: it is only ever read under the metapage's lock.
    fn replace_log(update: &mut Update<'_>, _: Page<'_>) -> Patch {
        let mut log = Vec::new();
        update.directory.entries().for_each(|entry| entry.write(&mut log));
        update.meta.generation += 1;
        update.meta.log_bytes = log.len() as u64;
        let (first, next) = update.spill_log(&log, LOG_BYTES_PER_PAGE);
        update.meta.write_afresh(first, next)
    }

    /// Writes all but the first `room` bytes to new pages. Returns those bytes, and the page that follows them.
    fn spill_log<'b>(&mut self, log: &'b [u8], room: usize) -> (&'b [u8], PageNumber) {
        let Some((first, rest)) = log.split_at_checked(room) else { return (log, Metapage::NUMBER) };
        let numbers: Vec<_> = (0..=rest.len() / LOG_BYTES_PER_PAGE).map(|_| self.allocate(1)[0].first).collect();
        let mut pieces = rest.chunks(LOG_BYTES_PER_PAGE);
        for (index, &number) in numbers.iter().enumerate() {
            let next = numbers.get(index + 1).copied().unwrap_or_default();
            let patch = LogPage::create(self.meta.generation, number, pieces.next().unwrap_or_default(), next);
            pages::commit(self.relation, &mut [(pages::lock_new(self.relation, number), patch)]);
        }
        (first, numbers[0])
    }
}
