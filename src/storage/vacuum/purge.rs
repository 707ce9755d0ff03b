//! Erases deleted values from a table's files: a `VACUUM` that rewrites all that holds any, and clears free pages.

use std::rc::Rc;
use std::time::Duration;

use ao_format::table::{Entry, Page, PageKind, Patch};

use super::{Vacuum, take_turn};
use crate::pg::storage::buffer::ExclusivePage;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::vacuum::{self, VacuumCommand};
use crate::pg::storage::wait::WaitPolicy;
use crate::storage::segments::SegmentCursor;
use crate::storage::{Table, pages};

/// How long to wait for the transactions that may be reading the old segment files.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Purge {
    pub removed_rows: u64,
    pub erased_pages: u64,
    /// Deleted, but some snapshot may see them, or they share a page with an insert that is still running.
    pub held_rows: u64,
    /// Of old segment files and tail pages that some scan may be reading.
    pub held_pages: u64,
}

/// The caller holds `VACUUM`'s lock.
pub fn purge(relation: Relation) -> Purge {
    crate::storage::flush_table(relation);
    let command = VacuumCommand::for_purge(relation);
    let mut vacuum =
        Vacuum { is_purging: true, ..Vacuum::new(relation, &command, take_turn(relation, WaitPolicy::Block)) };
    let mut purge = Purge::default();
    if vacuum.remove_dead_rows() {
        // Our own snapshot is too old for the usual rule. But a scan keeps the table locked until its transaction ends.
        let retired = vacuum.retired(|_| true);
        if retired.is_empty() || relation.outlast_users(PATIENCE) {
            vacuum.release_after_standbys(&retired);
        }
        purge = Purge {
            removed_rows: vacuum.outcome.removed_rows,
            erased_pages: erase_free_pages(&vacuum.table),
            held_rows: vacuum.table.deleted_rows() + vacuum.outcome.stranded_rows,
            held_pages: vacuum.retired(|_| true).iter().map(|entry| entry.page_count()).sum(),
        };
        relation.flush_pages();
    }
    command.close();
    purge
}

pub(super) fn holds_dropped_values(table: &Table, entry: &Rc<Entry>) -> bool {
    let (descriptor, cursor) = (table.relation.descriptor(), SegmentCursor::open(table, entry, true));
    let mut dropped = (0..cursor.columns().min(descriptor.columns())).filter(|column| descriptor.is_dropped(*column));
    dropped.any(|column| cursor.footer(|segment, source| segment.summary(source, column)).nulls < cursor.file().rows)
}

fn erase_free_pages(table: &Table) -> u64 {
    let relation = table.relation;
    let claim = table.update(|update| update.claim_free_pages(relation.page_count()));
    let mut erased = 0;
    for number in claim.pages() {
        vacuum::pause();
        let locked = ExclusivePage::lock(relation, number);
        let page = Page(locked.bytes());
        if !page.is_blank() && page.header().kind != PageKind::Vacated as u16 {
            pages::commit(relation, &mut [(locked, Patch::new_page(PageKind::Vacated, claim.id, number, &[]))]);
            erased += 1;
        }
    }
    table.update(|update| update.remove(claim.id));
    erased
}
