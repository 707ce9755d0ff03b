//! Locks, deletes and updates rows, with heap's rules for who waits for whom.
//!
//! Each works out a row's new mark from the one that it saw, and starts again if that has changed meanwhile. So no
//! page is locked while waiting or while a MultiXact is made.

use ao_format::table::{LockMode, Mark, Origin, RowNumber, Successor, Xid};
use ao_vector::{Scalar, numeric};

use super::visibility::{changer, holders, later_version};
use super::{Fetcher, Route, RowHeader, Table, statements};
use crate::pg::Snapshot;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::serializable;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::table_am::{Change, Refusal};
use crate::pg::storage::wait::{Purpose, Turn, WaitPolicy, WouldBlock};
use crate::pg::storage::xact::{self, Holder, Status};

impl From<WouldBlock> for Refusal {
    fn from(_: WouldBlock) -> Self {
        Self::WouldBlock
    }
}

/// One command's try at one row.
struct Attempt<'a> {
    table: &'a Table,
    row: RowNumber,
    us: Origin,
    mode: LockMode,
    policy: WaitPolicy,
    purpose: Purpose,
    turn: Option<Turn>,
}

/// The mark that gives these holders their holds.
pub(super) fn mark_for(holders: &[Holder], change: Option<(u32, Successor)>) -> Mark {
    let change = change.filter(|_| holders.iter().any(|holder| holder.changes));
    let mode = holders.iter().map(|holder| holder.mode).max().expect("a mark has a holder");
    match holders {
        [only] => Mark::new(only.xid.0, false, mode, change),
        _ => Mark::new(xact::create_multixact(holders), true, mode, change),
    }
}

/// The holders that still matter: the unfinished ones, and a changer that committed.
pub(super) fn standing_holders(mark: Option<Mark>) -> Vec<(Holder, Status)> {
    let holders = mark.map(holders).unwrap_or_default().into_iter().map(|holder| (holder, xact::status(holder.xid)));
    holders
        .filter(|(holder, status)| *status != Status::Aborted && (holder.changes || *status != Status::Committed))
        .collect()
}

impl<'a> Attempt<'a> {
    fn new(
        table: &'a Table,
        row: RowNumber,
        command: u32,
        mode: LockMode,
        policy: WaitPolicy,
        purpose: Purpose,
    ) -> Self {
        xact::prepare_to_hold_rows();
        Self { table, row, us: Origin::new(xact::current(), command), mode, policy, purpose, turn: None }
    }

    fn reread(&self) -> Option<Mark> {
        self.table.refresh();
        self.table.mark(self.row)
    }

    /// Waits until no holder conflicts with us, keeping `mark` up to date. Returns the holders that remain.
    fn clear_the_way(&mut self, mark: &mut Option<Mark>) -> Result<Vec<(Holder, Status)>, Refusal> {
        loop {
            let holders = standing_holders(*mark);
            let conflicts = |holder: &Holder| holder.mode.conflicts_with(self.mode);
            if let Some(((holder, status), (command, successor))) =
                holders.iter().find(|(holder, _)| holder.changes).zip(mark.and_then(Mark::change))
            {
                match status {
                    Status::Ours if self.purpose == Purpose::LockLaterVersion => {}
                    Status::Ours if command < self.us.command => return Err(Refusal::Invisible),
                    Status::Ours => return Err(Refusal::ChangedByUs { by: holder.xid, command, successor }),
                    Status::Committed if conflicts(holder) => {
                        return Err(Refusal::Changed { by: holder.xid, successor });
                    }
                    _ => {}
                }
            }
            let blocker = holders.iter().find(|(holder, status)| *status == Status::Running && conflicts(holder));
            let Some((blocker, _)) = blocker else { return Ok(holders) };
            // A holder that queued behind those who wait for it would deadlock.
            let may_queue =
                self.purpose != Purpose::LockLaterVersion && !holders.iter().any(|(_, status)| *status == Status::Ours);
            if may_queue && self.turn.is_none() {
                self.turn = Some(Turn::take(self.table.relation, self.row, self.mode, self.policy)?);
            }
            self.policy.wait_for(blocker.xid, self.table.relation, self.row, self.purpose)?;
            *mark = self.reread();
        }
    }

    /// The mark with our hold added. `change` is what we do to the row, if more than lock it.
    fn joined(&self, mark: Option<Mark>, standing: &[(Holder, Status)], change: Option<Successor>) -> Mark {
        let mut ours = Holder { xid: self.us.xid, mode: self.mode, changes: change.is_some() };
        let change = change.map(|successor| (self.us.command, successor)).or(mark.and_then(Mark::change));
        if standing.is_empty() {
            return mark_for(&[ours], change);
        }
        let mut holders = Vec::new();
        for (holder, _) in standing {
            if holder.xid == ours.xid {
                ours.mode = ours.mode.max(holder.mode);
            } else {
                holders.push(*holder);
            }
        }
        holders.push(ours);
        mark_for(&holders, change)
    }

    /// Returns the row's mark afterwards. `before_marking` sees each mark that we are about to replace.
    fn lock(
        &mut self,
        mut mark: Option<Mark>,
        before_marking: impl Fn(Option<Mark>) -> Result<(), Refusal>,
    ) -> Result<Option<Mark>, Refusal> {
        loop {
            let standing = self.clear_the_way(&mut mark)?;
            if standing.iter().any(|(holder, status)| *status == Status::Ours && holder.mode >= self.mode) {
                return Ok(mark);
            }
            before_marking(mark)?;
            let new = self.joined(mark, &standing, None);
            match self.table.replace_mark(self.row, mark, new) {
                Ok(()) => return Ok(Some(new)),
                Err(found) => mark = found,
            }
        }
    }

    fn crosscheck(&self, snapshot: Option<Snapshot>) -> Result<(), Refusal> {
        let is_unseen =
            |snapshot| !Fetcher::with_recent(self.table.relation, |fetcher| fetcher.is_visible(self.row, snapshot));
        if snapshot.is_some_and(is_unseen) { Err(Refusal::FailedCrosscheck) } else { Ok(()) }
    }
}

/// Locks exactly this version of a row. A key-share lock on a row that is being updated goes to the later versions too.
fn lock_version(
    table: &Table,
    header: RowHeader,
    command: u32,
    mode: LockMode,
    policy: WaitPolicy,
) -> Result<RowHeader, Refusal> {
    let lock_later_versions = |mark: Option<Mark>| {
        let mut next = later_version(mark);
        while let Some(row) = next {
            let mut attempt = Attempt::new(table, row, command, mode, WaitPolicy::Block, Purpose::LockLaterVersion);
            next =
                later_version(attempt.lock(attempt.reread(), |_| Ok(())).map_err(|refusal| match (refusal, mark) {
                    // The caller goes on from the version that it asked for.
                    (
                        Refusal::Changed { successor: Successor::Row(_) | Successor::OtherPartition, .. },
                        Some(first),
                    ) => Refusal::Changed { by: changer(first).unwrap_or_default(), successor: first.successor() },
                    _ => refusal,
                })?);
        }
        Ok(())
    };
    let mark = Attempt::new(table, header.number, command, mode, policy, Purpose::Lock)
        .lock(header.mark, lock_later_versions)?;
    Ok(RowHeader { mark, ..header })
}

/// Locks a row or, with `follow`, its last version. Moves `row` to the version that the outcome is about.
pub fn lock_row(
    fetcher: &mut Fetcher,
    row: &mut RowNumber,
    command: u32,
    mode: LockMode,
    policy: WaitPolicy,
    follow: bool,
) -> Result<RowHeader, Refusal> {
    let mut header = fetcher.find(*row).ok_or(Refusal::Invisible)?;
    let origin = header.origin;
    let is_visible = origin.frozen
        || match xact::status(origin.xid) {
            Status::Ours => origin.command < command,
            status => status == Status::Committed,
        };
    if !is_visible {
        return Err(Refusal::Invisible);
    }
    loop {
        match lock_version(&fetcher.table, header, command, mode, policy) {
            Err(Refusal::Changed { by, successor: Successor::Row(next) }) if follow => {
                header = find_last_version(fetcher, row, (by, next), command, policy)?;
            }
            outcome => return outcome,
        }
    }
}

/// Follows committed updates, waiting for running ones without queueing for versions that are about to be outdated.
fn find_last_version(
    fetcher: &mut Fetcher,
    row: &mut RowNumber,
    (mut by, next): (Xid, RowNumber),
    command: u32,
    policy: WaitPolicy,
) -> Result<RowHeader, Refusal> {
    *row = next;
    loop {
        let header = fetcher.find(*row).ok_or(Refusal::Changed { by, successor: Successor::None })?;
        let change = header.mark.and_then(|mark| Some((changer(mark)?, mark.successor())));
        match change.map(|(xid, successor)| (xid, xact::status(xid), successor)) {
            Some((xid, Status::Running, _)) => {
                policy.wait_for(xid, fetcher.table.relation, *row, Purpose::FindLastVersion)?
            }
            Some((xid, Status::Committed | Status::Ours, Successor::Row(next))) => (by, *row) = (xid, next),
            Some((xid, Status::Committed | Status::Ours, successor)) => {
                return Err(Refusal::Changed { by: xid, successor });
            }
            _ if xact::is_ours(by) && header.origin.command >= command => {
                return Err(Refusal::ChangedByUs { by, command: header.origin.command, successor: Successor::None });
            }
            _ => return Ok(header),
        }
    }
}

impl Change {
    pub fn delete(&self, successor: Successor) -> Result<(), Refusal> {
        let table = Table::open(self.relation);
        let mut attempt =
            Attempt::new(&table, self.row, self.command, LockMode::Exclusive, self.policy, Purpose::Delete);
        // Most rows have no mark, so trying at once saves a look.
        let mut mark = self.crosscheck.and_then(|_| table.mark(self.row));
        loop {
            let standing = attempt.clear_the_way(&mut mark)?;
            attempt.crosscheck(self.crosscheck)?;
            match table.replace_mark(self.row, mark, attempt.joined(mark, &standing, Some(successor))) {
                Ok(()) => {
                    serializable::check_write(self.relation, Some(self.row));
                    return Ok(());
                }
                Err(found) => mark = found,
            }
        }
    }

    /// The lock that replacing the row by the slot's takes: the strongest only if a key changes.
    pub fn update_mode(&self, slot: Slot) -> LockMode {
        if self.alters(&self.relation.key_columns(), slot) { LockMode::Exclusive } else { LockMode::NoKeyExclusive }
    }

    /// Whether the slot's row differs from the stored one in any of these columns.
    pub fn alters(&self, columns: &[usize], slot: Slot) -> bool {
        let (mut new, mut differs) = (slot.values(), false);
        if !columns.is_empty() {
            let compare = |column: usize, old: Scalar<'_>| differs |= !is_same_image(old, new.get(column));
            Fetcher::with_recent(self.relation, |fetcher| fetcher.values(self.row, columns, compare));
        }
        differs
    }

    /// Returns the new version.
    pub fn update(&self, slot: Slot, mode: LockMode) -> Result<RowHeader, Refusal> {
        let table = Table::open(self.relation);
        let mut attempt = Attempt::new(&table, self.row, self.command, mode, self.policy, Purpose::Update);
        let mut mark = table.mark(self.row);
        // Nobody can find the new version before the old one's mark points to it.
        let mut new: Option<RowHeader> = None;
        let set_mark = |version: &mut RowHeader, mark: Mark| {
            // `VACUUM` drops the holders that have finished from any mark.
            let mut expected = version.mark.replace(mark);
            while let Err(found) = table.replace_mark(version.number, expected, mark) {
                expected = found;
            }
        };
        loop {
            let standing = attempt
                .clear_the_way(&mut mark)
                .and_then(|standing| attempt.crosscheck(self.crosscheck).map(|()| standing));
            let standing = standing.inspect_err(|_| {
                // Deleted by the command that inserted it, a row is seen by nobody.
                let us = Holder { xid: attempt.us.xid, mode: LockMode::Exclusive, changes: true };
                new.iter_mut()
                    .for_each(|version| set_mark(version, mark_for(&[us], Some((self.command, Successor::None)))));
            })?;
            let version = new.get_or_insert_with(|| {
                let number = statements::insert(self.relation, attempt.us, slot, Route::default());
                RowHeader { number, origin: attempt.us, mark: None }
            });
            let sharers: Vec<_> =
                standing.iter().filter(|(_, status)| *status == Status::Running).map(|(holder, _)| *holder).collect();
            if !sharers.is_empty() {
                set_mark(version, mark_for(&sharers, None));
                crate::failure::point("shared");
            }
            match table.replace_mark(
                self.row,
                mark,
                attempt.joined(mark, &standing, Some(Successor::Row(version.number))),
            ) {
                Err(found) => mark = found,
                Ok(()) => {
                    serializable::check_write(self.relation, Some(self.row));
                    // `RETURNING xmax` tells an upsert's update from its insert by the lock that it took first.
                    let shown =
                        (!standing.is_empty()).then(|| Mark::new(attempt.us.xid.0, false, LockMode::KeyShare, None));
                    return Ok(RowHeader { mark: version.mark.or(shown), ..*version });
                }
            }
        }
    }
}

/// Marks each row as deleted, or as replaced by a successor with the same keys. Stops at the first that a transaction
/// has changed or another holds, and returns how many are marked.
pub fn change_uncontested(relation: Relation, command: u32, rows: &[RowNumber], successors: &[Successor]) -> usize {
    let (table, mut done) = (Table::open(relation), 0);
    // Most rows have no mark, so trying at once saves a look.
    let mut mark = None;
    while let Some(&row) = rows.get(done) {
        crate::pg::check_for_interrupts();
        let standing = standing_holders(mark);
        if standing.iter().any(|(holder, status)| holder.changes || *status != Status::Ours) {
            break;
        }
        let [deleted, replaced] = [LockMode::Exclusive, LockMode::NoKeyExclusive].map(|mode| {
            let attempt = Attempt::new(&table, row, command, mode, WaitPolicy::Skip, Purpose::Update);
            attempt.joined(mark, &standing, Some(Successor::None))
        });
        let new = |index: usize| match successors[done + index] {
            Successor::Row(next) => replaced.followed_by(next),
            _ => deleted,
        };
        match table.replace_marks(&rows[done..], mark, new) {
            Ok(count) => {
                rows[done..done + count].iter().for_each(|row| serializable::check_write(relation, Some(*row)));
                (done, mark) = (done + count, None);
            }
            Err(found) => mark = found,
        }
    }
    done
}

/// Whether two values of a column are sure to have the same bytes.
pub fn is_same_image(stored: Scalar<'_>, new: Scalar<'_>) -> bool {
    match (stored, new) {
        (Scalar::Float(stored), Scalar::Float(new)) => stored.to_bits() == new.to_bits(),
        (Scalar::Decimal { units, scale }, Scalar::Bytes(new)) => numeric::to_decimal(new) == Some((units, scale)),
        _ => stored == new,
    }
}
