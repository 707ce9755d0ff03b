//! Frees retired entries once no scan can need them.

use std::rc::Rc;

use ao_format::table::{Content, Entry, Retirement};

use super::{RowCensus, Vacuum};
use crate::pg::storage::vacuum;
use crate::pg::storage::xact;

impl Vacuum<'_> {
    pub(super) fn retired(&self, test: impl Fn(Retirement) -> bool) -> Vec<Rc<Entry>> {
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
        self.release_after_standbys(&self.retired(|retired| (1..horizon).contains(&retired.needed_until)));
    }

    pub(super) fn release_after_standbys(&mut self, entries: &[Rc<Entry>]) {
        self.announce_full(entries.iter().filter_map(|entry| Some(entry.retired?.needed_until)).max().unwrap_or(0));
        self.release(entries);
    }

    pub(super) fn release(&mut self, entries: &[Rc<Entry>]) {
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
}
