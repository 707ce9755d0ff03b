//! Gives free space back to the file system.

use std::rc::Rc;

use ao_format::table::{Content, Entry, LOG_BYTES_PER_PAGE, PAGE_BYTES, Page, PageKind, Patch, Xid};

use super::Vacuum;
use super::compact::is_committed;
use crate::pg::storage::buffer::ExclusivePage;
use crate::pg::storage::vacuum::{self, Phase};
use crate::storage::stream::{self, Stream};
use crate::storage::{HEAP_ROW_OVERHEAD, estimate, pages};

/// As for heap, the strongest lock is worth taking for this many pages, or for this share of the file.
const TRUNCATE_PAGES: u64 = 1000;
const TRUNCATE_FRACTION: u64 = 16;
/// Compaction writes at the end of the file. Moving that down is worth it for this share of the file.
const MOVE_FRACTION: u64 = 4;
const MOVE_PAGES: u64 = 16;

fn is_worth_truncating(free_pages: u64, pages: u64) -> bool {
    free_pages >= (pages / TRUNCATE_FRACTION).clamp(1, TRUNCATE_PAGES)
}

fn end_of(entry: &Entry) -> u32 {
    entry.extents.last().map_or(0, |extent| extent.first.0 + extent.pages)
}

impl Vacuum<'_> {
    pub(super) fn shrink(&mut self) {
        self.table.refresh();
        if self.command.truncates() && self.would_heap_truncate() {
            self.command.report_phase(Phase::Truncating);
            if self.is_mostly_free() && (self.retired(|_| true).is_empty() || self.truncate()) {
                self.move_down();
            }
            if self.has_free_end() {
                self.truncate();
            }
        }
        let mut shortest = Vec::new();
        self.table.directory().entries().for_each(|entry| entry.write(&mut shortest));
        if self.table.meta().log_bytes as usize > 2 * shortest.len() + LOG_BYTES_PER_PAGE / 2 {
            self.table.shorten_log();
        }
    }

    fn live_entries(&self) -> Vec<Rc<Entry>> {
        self.table.directory().entries().filter(|entry| entry.retired.is_none()).cloned().collect()
    }

    /// Whether a heap with the same history would end in enough empty pages. Truncating cancels queries on standbys
    /// whatever their feedback, so it must come no more often than there.
    fn would_heap_truncate(&self) -> bool {
        let has_rows = |entry: &Rc<Entry>| {
            matches!(entry.content, Content::Segment(_) | Content::Tail { .. } | Content::Reservation { .. })
        };
        let ends = self.live_entries().into_iter().filter(has_rows).map(|entry| entry.span().end);
        let Some(end) = ends.max() else { return true };
        let removed_rows = self.table.meta().next_row.0.saturating_sub(end.0);
        let kept = estimate(self.table.relation);
        let row_bytes = kept.uncompressed_bytes / kept.stored_rows.max(1) + HEAP_ROW_OVERHEAD;
        let pages = |rows: u64| rows.saturating_mul(row_bytes) / PAGE_BYTES as u64;
        is_worth_truncating(pages(removed_rows), pages(removed_rows + kept.stored_rows))
    }

    fn is_mostly_free(&self) -> bool {
        let pages = u64::from(self.table.relation.page_count());
        let free = pages.saturating_sub(self.live_entries().iter().map(|entry| entry.page_count()).sum());
        free >= MOVE_PAGES.max(pages / MOVE_FRACTION)
    }

    /// Bitmaps do not count: most go when the retired entries do.
    fn has_free_end(&self) -> bool {
        let kept = self.live_entries().into_iter().filter(|entry| !matches!(entry.content, Content::Dead { .. }));
        let pages = self.table.relation.page_count();
        let free = pages.saturating_sub(kept.map(|entry| end_of(&entry)).fold(1, u32::max));
        is_worth_truncating(free.into(), pages.into())
    }

    /// False if the table is in use.
    fn truncate(&mut self) -> bool {
        // Under this lock no scan is running, here or on a standby, so nothing retired is needed.
        let command = self.command;
        command.with_exclusive_lock(|| {
            self.table.refresh();
            self.release(&self.retired(|_| true));
            self.table.shorten_log();
            crate::failure::point("truncate");
            let end = self.table.directory().free_space().used_end();
            if end < self.table.relation.page_count() {
                self.table.relation.truncate(end);
            }
        })
    }

    /// Copies what lies at the end of the file to free pages below, for as long as it fits there.
    fn move_down(&mut self) {
        let mut entries = self.live_entries();
        entries.sort_by_key(|entry| end_of(entry));
        let mut free = self.table.directory().free_space();
        while let Some(entry) = entries.pop().filter(|entry| !entry.extents.is_empty()) {
            vacuum::pause();
            let target = free.allocate(entry.page_count() as u32).and_then(|extents| extents.last().copied());
            if target.is_none_or(|last| last.first.0 + last.pages >= end_of(&entry)) {
                break;
            }
            match entry.content {
                Content::Segment(_) if is_committed(&entry) => self.move_segment(&entry),
                Content::Marks { .. } => self.move_page(&entry, PageKind::Marks),
                Content::Dead { .. } => self.move_page(&entry, PageKind::Dead),
                _ => break,
            }
        }
        self.date_retirements();
    }

    fn move_segment(&mut self, entry: &Entry) {
        let len = entry.segment().map_or(0, |file| file.bytes + u64::from(file.row_set_bytes));
        let bytes = Stream::new(self.table.relation, entry, true).read_vec(0, len as usize);
        let copy = stream::write(&self.table, Xid::NONE, len, [bytes.as_slice()].into_iter());
        crate::failure::point("move");
        self.table.update(|update| {
            let born = update.tick();
            update.retire(entry);
            update.put(&Entry { born, content: entry.content.clone(), ..copy });
        });
    }

    fn move_page(&mut self, entry: &Entry, kind: PageKind) {
        let locked = ExclusivePage::lock(self.table.relation, entry.page());
        let bytes = Box::new(*pages::expect(self.table.relation, &locked, kind, entry.id).0);
        self.table.update(|update| {
            // A leaf may have been split since we listed it.
            let content =
                update.directory.get(entry.id).expect("only VACUUM removes the visimap's pages").content.clone();
            update.vacate(entry, locked);
            update.add_page(content, |id, number| Patch::new_page(kind, id, number, Page(&bytes).payload()));
        });
    }
}
