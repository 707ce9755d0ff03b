//! Moves deletions that everyone sees to the bitmaps, and drops the marks that mean nothing any more.

use std::ops::Range;

use ao_format::table::{Leaf, Mark, RowNumber, RowRange, Xid};
use foldhash::HashMap;

use super::Vacuum;
use crate::pg::storage::xact::Status;
use crate::pg::storage::{vacuum, wal};
use crate::storage::changes::{mark_for, standing_holders};
use crate::storage::pages;
use crate::storage::visibility::holders;

/// For each row, the mark that was judged and what is to replace it.
type Verdicts = HashMap<RowNumber, (Mark, Option<Mark>)>;

impl Vacuum<'_> {
    pub(super) fn fold_marks(&mut self) {
        let mut ranges: Vec<_> =
            self.table.directory().leaves.iter().map(|leaf| RowRange::of(leaf.span().start)).collect();
        ranges.dedup();
        if !ranges.is_empty() {
            // An index forgets a folded row without logging that, so no crash may undo the commits before the horizon.
            wal::flush();
        }
        ranges.into_iter().for_each(|range| self.fold_range(range, self.table.marks(range.rows())));
    }

    /// Judges these of the range's marks.
    pub(super) fn fold_range(&mut self, range: RowRange, marks: Vec<(RowNumber, Mark)>) {
        let mut dead = self.table.dead_rows(range).unwrap_or_default();
        let (mut verdicts, mut folded_rows, mut newest) = (Verdicts::default(), 0, Xid::NONE);
        for (row, mark) in marks {
            let replacement = match standing_holders(Some(mark))[..] {
                [] => None,
                [(changer, Status::Committed)] if changer.xid.precedes(self.horizon) => {
                    dead.insert(row);
                    (folded_rows, newest) = (folded_rows + 1, newest.newer(changer.xid));
                    None
                }
                [(only, _)] => Some(mark_for(&[only], mark.change())),
                _ => Some(mark),
            };
            if let Some(kept) = replacement {
                self.note_kept(kept);
            }
            if replacement != Some(mark) {
                verdicts.insert(row, (mark, replacement));
            }
        }
        if folded_rows > 0 {
            self.announce(newest);
            self.note_removed(folded_rows);
            self.table.write_dead_rows(range, &dead);
            crate::failure::point("bits");
        }
        self.rewrite_leaves(range.rows(), &verdicts, folded_rows > 0);
    }

    fn note_kept(&mut self, mark: Mark) {
        if mark.is_multi() {
            self.outcome.keep_multixact(mark.holder);
        }
        for holder in holders(mark) {
            self.outcome.keep_xid(holder.xid);
            self.outcome.departed_rows +=
                u64::from(holder.changes && crate::pg::storage::xact::status(holder.xid) == Status::Committed);
        }
    }

    fn rewrite_leaves(&mut self, mut rows: Range<RowNumber>, verdicts: &Verdicts, folded: bool) {
        loop {
            vacuum::pause();
            let Some((entry, locked)) = self.table.lock_leaf(rows.clone()) else { return };
            let leaf = self.table.locked_leaf(&locked);
            rows.start = leaf.rows().end;
            // A mark that has changed since it was judged has only holders that were running then, or later.
            let revise = |(row, mark)| match verdicts.get(&row) {
                Some(&(judged, replacement)) if judged == mark => Some((row, replacement?)),
                _ => Some((row, mark)),
            };
            let kept: Vec<_> = leaf.marks().filter_map(revise).collect();
            if kept.is_empty() {
                self.table.vacate(&entry, locked);
            } else if !leaf.marks().eq(kept.iter().copied()) {
                let patch = Leaf::create(entry.id, entry.page(), leaf.rows(), folded || leaf.has_folded(), &kept);
                pages::commit(self.table.relation, &mut [(locked, patch)]);
            }
        }
    }
}
