//! Sets of rows across a whole table, at one bit a row.

use std::rc::Rc;

use ao_format::table::{Content, Entry, RowBits, RowNumber, RowRange};
use foldhash::HashMap;

use super::compact::for_each_run;
use crate::pg::storage::vacuum;
use crate::storage::Table;

pub struct RowCensus {
    pub(super) ranges: HashMap<RowRange, RowBits>,
    /// Every row from here on is in the set.
    open_from: RowNumber,
}

impl Default for RowCensus {
    fn default() -> Self {
        Self { ranges: HashMap::default(), open_from: RowNumber(u64::MAX) }
    }
}

impl RowCensus {
    /// The rows that the chosen entries have, or may yet have.
    pub(super) fn of_entries(table: &Table, choose: impl Fn(&Entry) -> bool) -> Self {
        let has_rows = |entry: &Entry| {
            matches!(entry.content, Content::Segment(_) | Content::Tail { .. } | Content::Reservation { .. })
        };
        table.refresh();
        let entries: Vec<Rc<Entry>> =
            table.directory().entries().filter(|entry| has_rows(entry) && choose(entry)).cloned().collect();
        let mut census = Self { open_from: table.meta().next_row, ..Self::default() };
        for entry in entries {
            vacuum::pause();
            for_each_run(table, &entry, |range, rows| census.ranges.entry(range).or_default().insert_all(rows));
        }
        census
    }

    /// The rows whose index entries must stay.
    pub(super) fn of_needed_rows(table: &Table) -> Self {
        let mut census = Self::of_entries(table, |entry| entry.retired.is_none());
        for (range, rows) in &mut census.ranges {
            if let Some(dead) = table.dead_rows(*range) {
                rows.combine(&dead, |stored, dead| stored & !dead);
            }
        }
        census
    }

    pub fn insert(&mut self, row: RowNumber) {
        self.ranges.entry(RowRange::of(row)).or_default().insert(row);
    }

    #[inline]
    pub fn contains(&self, row: RowNumber) -> bool {
        row >= self.open_from || self.ranges.get(&RowRange::of(row)).is_some_and(|rows| rows.contains(row))
    }
}
