//! What writers do of `VACUUM`'s work as they commit, since a minute of small changes would slow every scan down.
//!
//! They pack the tail and fold crowded leaves. They freeze and free nothing, so that standbys meet a conflict only
//! where heap's pruning would cause one.

use std::cell::RefCell;
use std::rc::Rc;

use ao_format::table::{Entry, Mark, Metapage, PAGE_BYTES, RowNumber, RowRange, TailRecord, Xid};
use pgrx::pg_sys::Oid;

use super::compact::is_committed;
use super::freeze::Packable;
use super::{TINY_ROWS, Vacuum, dead_rows_in, take_turn};
use crate::pg::storage::buffer::SharedPage;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::vacuum::VacuumCommand;
use crate::pg::storage::wait::WaitPolicy;
use crate::pg::storage::xact::{self, Status};
use crate::pg::{access, attempt, check_for_interrupts};
use crate::storage::pages::OrDamaged;
use crate::storage::visibility::holders;
use crate::storage::{PACK_THRESHOLD, estimate, tail};

/// Where fewer rows fill a page, the tail's growth is counted in pages.
const ROWS_PER_PAGE: u64 = 16;
/// A transaction packs up to this many steps more than it added, so a backlog shrinks and no commit takes long.
const SPARE_STEPS: f64 = 3.0;
/// A leaf with this many marks is about to be split.
const CROWDED_MARKS: usize = 400;
/// Folding writes whole pages, so it waits until it can take this many marks, and a quarter of the range's.
const FEWEST_FOLDED_MARKS: usize = 100;
/// In one commit.
const MOST_FOLDED_RANGES: usize = 8;

/// What this transaction's writes have made due on one table.
struct Chores {
    table: Oid,
    tail_steps: u32,
    crowded: Vec<RowRange>,
}

thread_local!(static DUE: RefCell<Vec<Chores>> = const { RefCell::new(Vec::new()) });

fn note(relation: Relation, add: impl FnOnce(&mut Chores)) {
    DUE.with_borrow_mut(|due| {
        let index = due.iter().rposition(|chores| chores.table == relation.oid()).unwrap_or_else(|| {
            due.push(Chores { table: relation.oid(), tail_steps: 0, crowded: Vec::new() });
            due.len() - 1
        });
        add(&mut due[index]);
    });
}

/// The tail is packed whenever it has grown by a step, which is this many rows or this many pages.
fn step() -> (u64, u64) {
    let rows = PACK_THRESHOLD.get() as u64;
    (rows, rows / ROWS_PER_PAGE)
}

pub fn note_tail_growth(relation: Relation, before: &Metapage, after: &Metapage) {
    let (rows, pages) = step();
    if after.tail_rows / rows > before.tail_rows / rows || after.tail_pages / pages > before.tail_pages / pages {
        note(relation, |chores| chores.tail_steps += 1);
    }
}

/// The leaf of `row` had `before` marks, and has `after`.
#[inline]
pub fn note_leaf_growth(relation: Relation, row: RowNumber, before: usize, after: usize) {
    if before < CROWDED_MARKS && CROWDED_MARKS <= after {
        note(relation, |Chores { crowded, .. }| {
            if crowded.len() < MOST_FOLDED_RANGES && !crowded.contains(&RowRange::of(row)) {
                crowded.push(RowRange::of(row));
            }
        });
    }
}

pub fn forget_chores() {
    // They are still borrowed only when the backend is exiting from inside a write.
    DUE.with(|due| due.try_borrow_mut().iter_mut().for_each(|due| due.clear()));
}

/// Call before the commit. It waits for nobody, and a failure costs the transaction only a warning.
pub fn do_chores() {
    for chores in DUE.take() {
        attempt::or_warn("could not tidy an append-optimized table", || {
            access::with_table_at_once(chores.table, |relation| chores.run(relation));
        });
    }
}

impl Chores {
    fn run(&self, relation: Relation) {
        // Packing under columns that this transaction has changed would lose values if it did not commit after all.
        if !relation.is_ao() || !relation.allows_autovacuum() || relation.is_ours_alone() {
            return;
        }
        let turn @ Some(_) = take_turn(relation, WaitPolicy::Skip) else { return };
        let command = VacuumCommand::for_upkeep(relation);
        let mut vacuum = Vacuum::new(relation, &command, turn);
        self.crowded.iter().for_each(|range| vacuum.fold_old_marks(*range));
        if self.tail_steps > 0 {
            // No insert precedes this horizon, so none is frozen.
            vacuum.horizon = Xid::NONE;
            vacuum.pack_tail(f64::from(self.tail_steps) + SPARE_STEPS);
        }
    }
}

/// How much work some rows are.
fn steps(rows: u64, bytes: u64) -> f64 {
    let (step_rows, step_pages) = step();
    (rows as f64 / step_rows as f64).max(bytes as f64 / (step_pages * PAGE_BYTES as u64) as f64)
}

/// A closed tail page, with what packing it takes.
struct Survey {
    page: Packable,
    rows: u64,
    aborted_rows: u64,
    bytes: u64,
}

impl Vacuum<'_> {
    fn fold_old_marks(&mut self, range: RowRange) {
        // An index forgets a folded row without logging that, so no crash may undo the change.
        let is_final = |xid: Xid| xid.precedes(self.horizon) && xact::is_durable(xid);
        let is_old = |mark: Mark| match mark.is_multi() {
            true => holders(mark).iter().all(|holder| is_final(holder.xid)),
            false => is_final(Xid(mark.holder)),
        };
        let (mut old, mut count) = (Vec::new(), 0);
        self.table.for_each_mark(range.rows(), |row, mark| {
            count += 1;
            old.extend(is_old(mark).then_some((row, mark)));
        });
        if old.len() >= FEWEST_FOLDED_MARKS.max(count / 4) {
            self.fold_range(range, old);
        }
    }

    fn pack_tail(&mut self, mut budget: f64) {
        let mut afford = |steps: f64| (steps <= budget).then(|| budget -= steps).is_some();
        let (mut pages, mut rows, mut aborted_rows, mut bytes) = (Vec::new(), 0, 0, 0);
        self.table.refresh();
        let open_tail = self.table.meta().open_tail;
        let closed: Vec<_> = self.table.directory().tail.iter().filter(|page| page.id != open_tail).cloned().collect();
        for survey in closed.into_iter().filter_map(|entry| self.survey(entry)) {
            // A page with huge rows is left to `VACUUM`.
            if steps(0, survey.bytes) > SPARE_STEPS {
                continue;
            }
            if !afford(steps(survey.rows, survey.bytes)) {
                break;
            }
            (rows, aborted_rows, bytes) =
                (rows + survey.rows, aborted_rows + survey.aborted_rows, bytes + survey.bytes);
            pages.push(survey.page);
        }
        if steps(rows, bytes) < 0.5 {
            return;
        }

        // Otherwise a small table that is updated again and again would gain a file at each step.
        let is_mostly_dead = |entry: &&Rc<Entry>| {
            entry.segment().is_some_and(|file| {
                let (rows, bytes) = (u64::from(file.rows), file.raw_bytes);
                let live = || rows - dead_rows_in(&self.table, entry);
                rows < 2 * TINY_ROWS && live() * 2 < rows && is_committed(entry) && afford(steps(live(), bytes))
            })
        };
        let files: Vec<_> = self.table.directory().segments().cloned().collect();
        let files = files.iter().filter(is_mostly_dead).cloned().collect();
        self.note_removed(aborted_rows);
        self.pack(pages, files);
        self.date_retirements();
        // Only `VACUUM` frees the old pages and merges the new files.
        estimate::report_tail_growth(self.table.relation, rows, u64::MAX);
    }

    /// `None` if one of its inserts has not finished.
    fn survey(&self, entry: Rc<Entry>) -> Option<Survey> {
        check_for_interrupts();
        let relation = self.table.relation;
        let locked = SharedPage::lock(relation, entry.page());
        let page = tail::read(relation, &locked, &entry);
        let (mut overflow, mut aborted_rows, mut bytes) = (Vec::new(), 0, page.used_bytes() as u64);
        for row in page.rows().map(|row| row.or_damaged(relation, entry.page())) {
            match if row.origin.frozen { Status::Committed } else { xact::status(row.origin.xid) } {
                Status::Ours | Status::Running => return None,
                Status::Aborted => aborted_rows += 1,
                Status::Committed => {}
            }
            if let TailRecord::Overflow { entry, len } = row.record {
                overflow.push(entry);
                bytes += len;
            }
        }
        Some(Survey { rows: page.row_count().into(), aborted_rows, bytes, page: Packable { entry, overflow } })
    }
}
