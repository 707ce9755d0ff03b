//! What a snapshot makes of a row's insert and of its mark.

use ao_format::table::{Content, Inserters, Mark, Origin, RowNumber, Successor, Xid};

use super::pages::OrDamaged;
use super::{Part, PartReader, Table, tail};
use crate::pg::storage::buffer::SharedPage;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::serializable::SerializableRead;
use crate::pg::storage::slot::SystemColumns;
use crate::pg::storage::xact::{self, Holder, Status};
use crate::pg::{Snapshot, View, check_for_interrupts};

/// Aborted rows are not seen by any snapshot, not even `SnapshotAny`: they may not fit today's columns.
#[inline]
pub fn sees_insert(snapshot: Snapshot, origin: Origin) -> bool {
    origin.frozen
        || match snapshot.view() {
            View::Mvcc => snapshot.sees(origin.xid, origin.command),
            View::Latest => matches!(xact::status(origin.xid), Status::Ours | Status::Committed),
            View::Dirty | View::Unvacuumable | View::Any => xact::status(origin.xid) != Status::Aborted,
        }
}

#[inline]
pub fn sees_change(relation: Relation, snapshot: Snapshot, mark: Mark) -> bool {
    changer(mark).is_some_and(|xid| match snapshot.view() {
        View::Mvcc => snapshot.sees(xid, mark.command),
        View::Latest | View::Dirty => matches!(xact::status(xid), Status::Ours | Status::Committed),
        View::Unvacuumable => is_change_final(relation, xid),
        View::Any => false,
    })
}

/// Whether every snapshot sees what `changer` did, after a crash too: indexes act on this without logging it.
pub fn is_change_final(relation: Relation, changer: Xid) -> bool {
    xact::status(changer) == Status::Committed
        && xact::is_behind_horizon(relation, changer)
        && xact::is_durable(changer)
}

pub fn holders(mark: Mark) -> Vec<Holder> {
    if mark.is_multi() {
        return xact::multixact_members(mark.holder, !mark.changes());
    }
    vec![Holder { xid: Xid(mark.holder), mode: mark.mode(), changes: mark.changes() }]
}

/// The transaction that updated or deleted the row, whatever became of it.
#[inline]
pub fn changer(mark: Mark) -> Option<Xid> {
    match (mark.changes(), mark.is_multi()) {
        (false, _) => None,
        (true, false) => Some(Xid(mark.holder)),
        (true, true) => holders(mark).into_iter().find(|holder| holder.changes).map(|holder| holder.xid),
    }
}

/// The next version, if the change that made it stands so far.
pub fn later_version(mark: Option<Mark>) -> Option<RowNumber> {
    let mark = mark.filter(|mark| changer(*mark).is_some_and(|xid| xact::status(xid) != Status::Aborted))?;
    if let Successor::Row(row) = mark.successor() { Some(row) } else { None }
}

/// All that is known of a row but its values.
#[derive(Clone, Copy)]
pub struct RowHeader {
    pub number: RowNumber,
    pub origin: Origin,
    pub mark: Option<Mark>,
}

/// Where a row that was not aborted stands, for those who read without a snapshot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Life {
    /// Another transaction is inserting it.
    Arriving,
    /// Another transaction may be deleting it.
    Live,
    /// Deleted, but some snapshot may see it.
    Departed,
    Dead,
}

impl RowHeader {
    #[inline]
    pub fn system_columns(self) -> SystemColumns {
        let (xmax, change) = self.mark.map_or((0, None), |mark| (mark.holder, mark.change()));
        SystemColumns {
            xmin: self.origin.xid,
            xmax,
            command: change.map_or(self.origin.command, |(command, _)| command),
        }
    }

    #[inline]
    pub fn life(self, horizon: Xid) -> Life {
        match self.mark.and_then(changer).map(|xid| (xid, xact::status(xid))) {
            Some((xid, Status::Committed)) if xid.precedes(horizon) => Life::Dead,
            Some((_, Status::Committed | Status::Ours)) => Life::Departed,
            _ if !self.origin.frozen && xact::status(self.origin.xid) == Status::Running => Life::Arriving,
            _ => Life::Live,
        }
    }
}

/// Tells SERIALIZABLE that the whole table is read, and of every concurrent write that the snapshot misses.
///
/// This is done ahead of the scan, which may skip blocks and never sees buffered rows. Later writers find the lock.
pub fn record_table_read(table: &Table, snapshot: Snapshot) {
    let relation = table.relation;
    let Some(read) = SerializableRead::new(relation, snapshot) else { return };
    read.lock_table();
    table.refresh();

    let mut writers = foldhash::HashSet::default();
    let mut note =
        |origin: Origin| writers.extend((!origin.frozen && !snapshot.is_after(origin.xid)).then_some(origin.xid));
    let entries: Vec<_> = table.directory().entries().filter(|entry| entry.retired.is_none()).cloned().collect();
    for entry in entries {
        check_for_interrupts();
        match &entry.content {
            Content::Reservation { origin, .. } => note(*origin),
            Content::Segment(file) => match file.inserters {
                Inserters::One(origin) => note(origin),
                Inserters::Many { unfrozen: Some((_, newest)) } if !snapshot.is_after(newest) => {
                    let mut reader = PartReader::open(table, &Part::Segment(entry.clone()), Snapshot::any());
                    (0..file.rows).for_each(|position| note(reader.origin(position)));
                }
                Inserters::Many { .. } => {}
            },
            Content::Tail { .. } => {
                let locked = SharedPage::lock(relation, entry.page());
                tail::read(relation, &locked, &entry)
                    .rows()
                    .for_each(|row| note(row.or_damaged(relation, entry.page()).origin));
            }
            _ => {}
        }
    }
    table.for_each_mark(RowNumber(0)..RowNumber(u64::MAX), |_, mark| {
        changer(mark).into_iter().for_each(|xid| note(Origin::new(xid, mark.command)));
    });
    writers.into_iter().for_each(|xid| read.missed(xid));
}
