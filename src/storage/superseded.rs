//! Remembers the old versions that index lookups have met, but whose entries must stay.
//!
//! A row that is updated again and again, in one transaction or under another's old snapshot, has an index entry for
//! every version, and each lookup passes them all. From memory, that takes no page.

use std::cell::RefCell;

use ao_format::table::{RowNumber, Xid};
use foldhash::HashMap;

use super::table::metapage;
use crate::pg::storage::relation::{FileId, Relation};
use crate::pg::storage::xact::{self, CommitPosition, Status};
use crate::pg::{Snapshot, View};

const MOST_TABLES: usize = 8;
const MOST_ROWS: usize = 50_000;
/// A unique check of this many versions takes longer than indexing a row without the executor.
const MANY_VERSIONS: u64 = 32;

/// The update or delete that ended a version.
#[derive(Clone, Copy)]
struct End {
    xid: Xid,
    /// Set if the transaction is ours. Any other has committed.
    our_command: Option<u32>,
}

struct Versions {
    file: FileId,
    file_id: u64,
    /// Whether this transaction has made sure that they are still worth keeping.
    is_checked: bool,
    oldest: Xid,
    first_commit: Option<CommitPosition>,
    has_ours: bool,
    /// How many were looked up since the table's last update.
    passed: u64,
    ends: HashMap<RowNumber, End>,
}

thread_local!(static TABLES: RefCell<Vec<Versions>> = const { RefCell::new(Vec::new()) });

fn file_id(relation: Relation) -> u64 {
    metapage(relation).map_or(0, |meta| meta.file_id)
}

/// Runs `body` on what is remembered of the table, if anything is.
#[inline]
fn with_versions<R>(relation: Relation, body: impl FnOnce(&mut Versions) -> R) -> Option<R> {
    TABLES.with_borrow_mut(|tables| {
        let index = tables.iter().position(|versions| versions.file == relation.file_id())?;
        let versions = &mut tables[index];
        // A version that has become dead to everyone must be looked up again, so that its index entries go.
        let has_dead = || {
            xact::is_behind_horizon(relation, versions.oldest)
                && versions.first_commit.is_none_or(CommitPosition::is_flushed)
        };
        if !versions.is_checked && (versions.file_id != file_id(relation) || has_dead()) {
            tables.remove(index);
            return None;
        }
        versions.is_checked = true;
        Some(body(versions))
    })
}

/// Notes a row that a command has updated or deleted, unless the outcome is open.
pub(super) fn remember(relation: Relation, row: RowNumber, xid: Xid, command: u32) {
    let end = match xact::status(xid) {
        Status::Ours => End { xid, our_command: Some(command) },
        Status::Committed => End { xid, our_command: None },
        Status::Running | Status::Aborted => return,
    };
    let add = |versions: &mut Versions| {
        if versions.ends.len() < MOST_ROWS {
            versions.ends.insert(row, end);
            versions.oldest = versions.oldest.older(xid);
            match end.our_command {
                Some(_) => versions.has_ours = true,
                None => versions.first_commit = versions.first_commit.or_else(|| Some(CommitPosition::of(xid))),
            }
        }
    };
    if with_versions(relation, add).is_none() {
        let (file, file_id) = (relation.file_id(), file_id(relation));
        let mut versions = Versions {
            file,
            file_id,
            is_checked: true,
            oldest: xid,
            first_commit: None,
            has_ours: false,
            passed: 0,
            ends: HashMap::default(),
        };
        add(&mut versions);
        TABLES.with_borrow_mut(|tables| {
            tables.truncate(MOST_TABLES - 1);
            tables.insert(0, versions);
        });
    }
}

/// Whether the snapshot is known to see the row as gone.
#[inline]
pub fn is_superseded(relation: Relation, row: RowNumber, snapshot: Snapshot) -> bool {
    let look_up = |versions: &mut Versions| versions.ends.get(&row).copied().inspect(|_| versions.passed += 1);
    let Some(end) = with_versions(relation, look_up).flatten() else { return false };
    match (snapshot.view(), end.our_command) {
        (View::Mvcc, Some(command)) => snapshot.is_after_command(command),
        (View::Mvcc, None) => snapshot.saw_finish(end.xid),
        (View::Latest | View::Dirty, _) => true,
        (View::Unvacuumable | View::Any, _) => false,
    }
}

/// Whether lookups have passed many old versions since the last call.
pub fn has_passed_many(relation: Relation) -> bool {
    with_versions(relation, |versions| std::mem::take(&mut versions.passed)) >= Some(MANY_VERSIONS)
}

/// Call when a transaction ends or a subtransaction aborts.
pub(super) fn forget_ours() {
    TABLES.with(|tables| {
        // They are still borrowed only when the backend is exiting from inside a lookup.
        let Ok(mut tables) = tables.try_borrow_mut() else { return };
        tables.retain_mut(|versions| {
            versions.is_checked = false;
            if std::mem::take(&mut versions.has_ours) {
                versions.ends.retain(|_, end| end.our_command.is_none());
            }
            !versions.ends.is_empty()
        });
    });
}

/// Call when row numbers start again, as they do after a `TRUNCATE` that keeps the file.
pub(super) fn forget_table(relation: Relation) {
    TABLES.with_borrow_mut(|tables| tables.retain(|versions| versions.file != relation.file_id()));
}
