//! Frees retired entries once no scan can need them, and gives the end of the file back.

use std::rc::Rc;

use ao_format::table::{Content, Entry, LOG_BYTES_PER_PAGE, Retirement};

use super::{RowCensus, Vacuum};
use crate::pg::vacuum::{self, Phase};
use crate::pg::xact;

/// As for heap, the strongest lock is worth taking for this many pages, or for this share of the file.
const TRUNCATE_PAGES: u32 = 1000;
const TRUNCATE_FRACTION: u32 = 16;

impl Vacuum<'_> {
    fn retired(&self, test: impl Fn(Retirement) -> bool) -> Vec<Rc<Entry>> {
        self.table.directory().entries().filter(|entry| entry.retired.is_some_and(&test)).cloned().collect()
    }

    /// A scan that includes a retired entry took its snapshot before the switch, here or on a standby. So it does not
    /// see as finished a transaction that starts after it.
    pub(super) fn date_retirements(&mut self) {
        let undated = self.retired(|retired| retired.needed_until == 0);
        if !undated.is_empty() {
            let needed_until = xact::next_full();
            self.table.update(|update| {
                for entry in undated {
                    let retired = entry.retired.map(|retired| Retirement { needed_until, ..retired });
                    update.put(&Entry { retired, ..Entry::clone(&entry) });
                }
            });
        }
    }

    pub(super) fn release_unneeded(&mut self) {
        let horizon = xact::widen(xact::horizon(self.table.relation));
        let unneeded = self.retired(|retired| (1..horizon).contains(&retired.needed_until));
        self.announce_full(unneeded.iter().filter_map(|entry| Some(entry.retired?.needed_until)).max().unwrap_or(0));
        self.release(&unneeded);
    }

    fn release(&mut self, entries: &[Rc<Entry>]) {
        if !entries.is_empty() {
            self.table.update(|update| entries.iter().for_each(|entry| update.remove(entry.id)));
            crate::failure::point("released");
            self.clear_stale_bits();
        }
    }

    /// Old scans needed the bits of the rows that compaction left out.
    fn clear_stale_bits(&mut self) {
        let bitmaps: Vec<_> = self.table.directory().dead.iter().cloned().collect();
        if bitmaps.is_empty() {
            return;
        }
        let stored = RowCensus::of_entries(&self.table, |_| true);
        for entry in bitmaps {
            vacuum::pause();
            let Content::Dead { range } = entry.content else { continue };
            let Some(dead) = self.table.dead_rows(range) else { continue };
            let mut needed = stored.ranges.get(&range).cloned().unwrap_or_default();
            needed.combine(&dead, |stored, dead| stored & dead);
            if needed != dead {
                self.table.write_dead_rows(range, &needed);
            }
        }
    }

    /// How long the file would be if all retired entries were gone and the log were written afresh.
    fn needed_pages(&self) -> u32 {
        let directory = self.table.directory();
        let kept = directory
            .entries()
            .filter(|entry| entry.retired.is_none() && !matches!(entry.content, Content::Dead { .. }));
        kept.flat_map(|entry| &entry.extents).map(|extent| extent.first.0 + extent.pages).fold(1, u32::max)
    }

    pub(super) fn shrink(&mut self) {
        let relation = self.table.relation;
        self.table.refresh();
        let pages = relation.page_count();
        let spare = pages.saturating_sub(self.needed_pages());
        let is_worthwhile = spare >= TRUNCATE_PAGES || (spare > 0 && spare >= pages / TRUNCATE_FRACTION);
        if is_worthwhile && self.run.truncates() {
            self.run.report_phase(Phase::Truncating);
            // Under this lock no scan is running, here or on a standby, so nothing retired is needed.
            if let Some(lock) = self.run.try_lock_exclusively() {
                self.table.refresh();
                self.release(&self.retired(|_| true));
                self.table.shorten_log();
                let end = self.table.directory().free_space().used_end();
                if end < relation.page_count() {
                    relation.truncate(end);
                }
                lock.release();
            }
        }
        let mut shortest = Vec::new();
        self.table.directory().entries().for_each(|entry| entry.write(&mut shortest));
        if self.table.meta().log_bytes as usize > 2 * shortest.len() + LOG_BYTES_PER_PAGE / 2 {
            self.table.shorten_log();
        }
    }
}
