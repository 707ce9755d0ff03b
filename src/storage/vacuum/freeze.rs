//! Makes the outcome of old inserts part of the table, and retires what aborts and crashes left.

use std::rc::Rc;

use ao_format::table::{Content, Entry, EntryId, Inserters, Origin, SegmentFile, TailRecord, Xid};
use foldhash::HashSet;

use super::Vacuum;
use crate::pg::storage::buffer::ExclusivePage;
use crate::pg::storage::vacuum;
use crate::pg::storage::xact::{self, Status};
use crate::storage::pages::{self, OrDamaged};
use crate::storage::tail;

/// A closed tail page whose inserts have all finished.
pub struct Packable {
    pub entry: Rc<Entry>,
    /// Those of its overflow rows.
    pub overflow: Vec<EntryId>,
}

impl Vacuum<'_> {
    pub(super) fn freeze(&mut self) -> Vec<Packable> {
        // Whatever these writers went on to do is in the directory and the tail when we look again below.
        let writer = |entry: &Entry| match entry.content {
            Content::Bytes { writer } => Some(writer),
            Content::Reservation { origin, .. } => Some(origin.xid),
            _ => None,
        };
        let finished = self
            .entries()
            .into_iter()
            .filter(|entry| entry.retired.is_none() && writer(entry).is_some_and(|xid| !xact::is_unfinished(xid)));
        let mut abandoned: HashSet<EntryId> = finished.map(|entry| entry.id).collect();
        self.table.refresh();

        let open_tail = self.table.meta().open_tail;
        let mut packable = Vec::new();
        for entry in self.entries() {
            vacuum::pause();
            match &entry.content {
                Content::Segment(file) => self.freeze_segment(&entry, file),
                Content::Tail { .. } => {
                    let (is_settled, overflow) = self.freeze_tail_page(&entry);
                    overflow.iter().for_each(|id| _ = abandoned.remove(id));
                    if is_settled && entry.retired.is_none() && entry.id != open_tail {
                        packable.push(Packable { entry, overflow });
                    }
                }
                _ => writer(&entry)
                    .filter(|xid| xact::is_unfinished(*xid))
                    .into_iter()
                    .for_each(|xid| self.outcome.keep_xid(xid)),
            }
        }
        self.drop_abandoned(abandoned);
        packable
    }

    fn entries(&self) -> Vec<Rc<Entry>> {
        self.table.directory().entries().cloned().collect()
    }

    /// No reader looks at the pages of a file that was never sealed, or of an overflow row that has no stub.
    fn drop_abandoned(&mut self, abandoned: HashSet<EntryId>) {
        for id in abandoned {
            self.table.update(|update| match update.directory.get(id).map(|entry| &entry.content) {
                Some(Content::Reservation { rows, .. }) => {
                    update.meta.unswept_rows += rows.end.0 - rows.start.0;
                    update.remove(id);
                }
                Some(Content::Bytes { .. }) => update.remove(id),
                _ => {}
            });
        }
    }

    fn freeze_segment(&mut self, entry: &Entry, file: &SegmentFile) {
        let with =
            |inserters| Entry { content: Content::Segment(SegmentFile { inserters, ..file.clone() }), ..entry.clone() };
        let frozen = match file.inserters {
            Inserters::One(Origin { frozen: true, .. }) | Inserters::Many { unfrozen: None } => return,
            Inserters::One(origin) => match xact::status(origin.xid) {
                Status::Aborted if entry.retired.is_some() => return,
                Status::Aborted => {
                    self.note_removed(file.rows.into());
                    return self.table.update(|update| update.retire(&with(Inserters::One(Origin::new(Xid::NONE, 0)))));
                }
                Status::Committed if origin.xid.precedes(self.horizon) => {
                    self.announce(origin.xid);
                    Inserters::One(Origin { frozen: true, ..origin })
                }
                status => {
                    self.outcome.unfinished_rows += if status == Status::Committed { 0 } else { file.rows.into() };
                    return self.outcome.keep_xid(origin.xid);
                }
            },
            Inserters::Many { unfrozen: Some((_, newest)) } if newest.precedes(self.horizon) => {
                self.announce(newest);
                Inserters::Many { unfrozen: None }
            }
            Inserters::Many { unfrozen: Some((oldest, _)) } => return self.outcome.keep_xid(oldest),
        };
        self.table.update(|update| update.put(&with(frozen)));
    }

    /// Pages that are about to be packed are frozen too: old scans go on reading them, perhaps after the commit log
    /// has been cut. Returns whether all inserts have finished, and the entries of the overflow rows.
    fn freeze_tail_page(&mut self, entry: &Entry) -> (bool, Vec<EntryId>) {
        let relation = self.table.relation;
        let locked = ExclusivePage::lock(relation, entry.page());
        let page = tail::read(relation, &locked, entry);
        let (mut overflow, mut aborted, mut newest_frozen) = (Vec::new(), Vec::new(), Xid::NONE);
        let (mut running_rows, mut unlive_rows) = (0, 0);
        for row in page.rows().map(|row| row.or_damaged(relation, entry.page())) {
            if let TailRecord::Overflow { entry, .. } = row.record {
                overflow.push(entry);
            }
            let xid = row.origin.xid;
            let status = if row.origin.frozen { continue } else { xact::status(xid) };
            unlive_rows += u64::from(status != Status::Committed);
            match status {
                Status::Aborted => aborted.extend((xid != Xid::NONE).then_some(row)),
                Status::Committed if xid.precedes(self.horizon) => newest_frozen = newest_frozen.newer(xid),
                _ => {
                    running_rows += u64::from(status != Status::Committed);
                    self.outcome.keep_xid(xid);
                }
            }
        }
        if running_rows > 0 {
            self.outcome.unfinished_rows += unlive_rows;
            self.outcome.stranded_rows += unlive_rows - running_rows;
        }
        let aborted_rows = aborted.len() as u64;
        if newest_frozen != Xid::NONE || aborted_rows > 0 {
            let patch = page.freeze(self.horizon, &aborted);
            self.announce(newest_frozen);
            pages::commit(relation, &mut [(locked, patch)]);
        } else {
            drop(locked);
        }
        self.note_removed(aborted_rows);
        (running_rows == 0, overflow)
    }
}
