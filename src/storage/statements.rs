//! Sends each command's rows to the tail or to a write buffer, and keeps all buffers within one budget.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use ao_format::SortedMap;
use ao_format::table::{Origin, RowNumber};
use ao_vector::{Batch, Scalar};
use pgrx::pg_sys::{Oid, SubTransactionId};

use super::reuse::{Reuse, Scanned};
use super::write_buffer::WriteBuffer;
use super::{sees_insert, tail, write_budget};
use crate::pg::Snapshot;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::xact;

/// A command's first rows go to the tail, up to either limit. Most commands have no more.
pub const TAIL_ROWS: u32 = 256;
const TAIL_BYTES_PER_ROW: usize = 1024;
/// A buffer that someone had to flush with fewer rows sends its command back to the tail for a while.
const WORTHWHILE_ROWS: u32 = 4096;
/// Commands that are not the executor's leave their record behind, until there are this many.
const IDLE_STATEMENTS: usize = 16_384;

/// What the caller knows of the rows to come.
#[derive(Clone, Copy, Default)]
pub struct Route {
    /// There will be many, or no others.
    pub is_bulk: bool,
    /// Nobody will keep the row's number, so it may get another when its segment file is sorted.
    pub is_anonymous: bool,
}

/// One command's inserts into one table.
struct Statement {
    origin: Origin,
    table: Oid,
    subtransaction: SubTransactionId,
    /// Rows that will still go to the tail. A large row counts for several.
    tail_allowance: u32,
    tail_page: tail::OpenPage,
    inserted: u64,
    /// Someone has needed the rows early.
    interrupted: bool,
    buffer: Option<WriteBuffer>,
    /// The buffer's share of `BUFFERED_BYTES`.
    counted_bytes: usize,
}

type StatementId = (u32, u32, u32);
type Shared = Rc<RefCell<Statement>>;

thread_local! {
    static STATEMENTS: RefCell<SortedMap<StatementId, Shared>> = const { RefCell::new(SortedMap::new()) };
    static BUFFERED_BYTES: Cell<usize> = const { Cell::new(0) };
}

fn key(table: Oid, origin: Origin) -> StatementId {
    (origin.command, table.to_u32(), origin.xid.0)
}

fn find(relation: Relation, origin: Origin) -> Option<Shared> {
    STATEMENTS.with_borrow(|statements| statements.get(&key(relation.oid(), origin)).cloned())
}

fn select(test: impl Fn(&Statement) -> bool) -> Vec<Shared> {
    STATEMENTS
        .with_borrow(|statements| statements.values().filter(|statement| test(&statement.borrow())).cloned().collect())
}

fn start(relation: Relation, origin: Origin) -> Shared {
    let statement = Rc::new(RefCell::new(Statement {
        origin,
        table: relation.oid(),
        subtransaction: xact::current_subtransaction(),
        tail_allowance: TAIL_ROWS,
        tail_page: tail::OpenPage::default(),
        inserted: 0,
        interrupted: false,
        buffer: None,
        counted_bytes: 0,
    }));
    STATEMENTS.with_borrow_mut(|statements| {
        if statements.len() % IDLE_STATEMENTS == IDLE_STATEMENTS - 1 {
            statements
                .retain(|(command, ..), statement| *command == origin.command || statement.borrow().buffer.is_some());
        }
        statements.insert(key(relation.oid(), origin), Rc::clone(&statement));
    });
    statement
}

/// Inserts the slot's row. Whichever way it goes, it is visible by `origin` alone.
pub fn insert(relation: Relation, origin: Origin, slot: Slot, route: Route) -> RowNumber {
    let statement = find(relation, origin).unwrap_or_else(|| start(relation, origin));
    let row = statement.borrow_mut().insert(relation, slot, route);
    keep_within_budget();
    row
}

/// Buffers the first of some rows of a batch, for a table without an exclusion constraint. `admit` is told the number
/// that the first will get and how many can follow on, and says how many to take. Returns that number and that count.
/// See [`Route`] for `is_anonymous`.
pub fn append(
    relation: Relation,
    origin: Origin,
    (batch, rows): (&Batch, Range<usize>),
    is_anonymous: bool,
    admit: impl FnOnce(RowNumber, usize) -> usize,
) -> (RowNumber, usize) {
    let shared = find(relation, origin).unwrap_or_else(|| start(relation, origin));
    let mut statement = shared.borrow_mut();
    if statement.buffer.as_ref().is_some_and(WriteBuffer::is_full) {
        statement.flush();
    }
    statement.tail_allowance = 0;
    let buffer = statement.buffer.get_or_insert_with(|| WriteBuffer::new(relation, origin, None));
    buffer.is_numbering_known |= !is_anonymous;
    let (first, count) = buffer.append(relation, batch, rows, admit);
    let bytes = buffer.memory();
    statement.count(bytes);
    statement.inserted += count as u64;
    drop(statement);
    keep_within_budget();
    (first, count)
}

#[inline]
fn keep_within_budget() {
    while BUFFERED_BYTES.get() > write_budget() {
        let largest =
            STATEMENTS.with_borrow(|all| all.values().max_by_key(|other| other.borrow().counted_bytes).cloned());
        largest.expect("buffered bytes belong to a statement").borrow_mut().flush();
    }
}

impl Statement {
    #[inline]
    fn insert(&mut self, relation: Relation, slot: Slot, route: Route) -> RowNumber {
        self.inserted += 1;
        if self.buffer.as_ref().is_some_and(WriteBuffer::is_full) {
            self.flush();
        }
        if relation.class().relrewrite != Oid::INVALID {
            self.follow_rewrite(relation, slot);
        }
        if self.buffer.is_none() {
            let wants_buffer = self.tail_allowance == 0 || (route.is_bulk && !self.interrupted);
            // Exclusion checks compare with the rows of other running transactions.
            if wants_buffer && relation.has_exclusion_constraint() {
                (self.tail_allowance, self.interrupted) = (u32::MAX, true);
            } else if wants_buffer {
                self.tail_allowance = 0;
                self.buffer = Some(WriteBuffer::new(relation, self.origin, None));
            }
        }
        let Some(buffer) = &mut self.buffer else {
            let (row, bytes) = tail::insert(relation, self.origin, slot, &mut self.tail_page);
            self.tail_allowance = self.tail_allowance.saturating_sub(1 + (bytes / TAIL_BYTES_PER_ROW) as u32);
            return row;
        };
        buffer.is_numbering_known |= !route.is_anonymous;
        let (row, bytes) = (buffer.push(relation, slot), buffer.memory());
        self.count(bytes);
        row
    }

    /// An old segment file whose columns can be reused gets a buffer to itself.
    fn follow_rewrite(&mut self, relation: Relation, slot: Slot) {
        let scanned = Scanned::take(relation);
        if let Some(reuse) = scanned.as_ref().and_then(|scanned| Reuse::start(relation, scanned, slot)) {
            self.flush();
            self.buffer = Some(WriteBuffer::new(relation, self.origin, Some(reuse)));
        } else if let Some(buffer) = &mut self.buffer {
            buffer.check_reuse(relation, scanned.as_ref(), slot);
        }
    }

    #[inline]
    fn count(&mut self, bytes: usize) {
        BUFFERED_BYTES.set(BUFFERED_BYTES.get() - std::mem::replace(&mut self.counted_bytes, bytes) + bytes);
    }

    fn flush(&mut self) {
        if let Some(buffer) = &mut self.buffer {
            Relation::with(self.table, |relation| buffer.flush(relation));
            self.buffer = None;
            self.count(0);
        }
    }

    /// A trigger that reads the table for each row must not make a segment file of each.
    fn flush_early(&mut self) {
        if self.buffer.as_ref().is_some_and(|buffer| buffer.rows() < WORTHWHILE_ROWS) {
            self.tail_allowance = u32::try_from(self.inserted).unwrap_or(u32::MAX).max(TAIL_ROWS);
            self.interrupted = true;
        }
        self.flush();
    }
}

impl Drop for Statement {
    fn drop(&mut self) {
        self.count(0);
    }
}

/// At the end of a command.
pub fn flush_command(command: u32) {
    let keys = (command, 0, 0)..=(command, u32::MAX, u32::MAX);
    while let Some((key, statement)) =
        STATEMENTS.with_borrow(|all| all.range(keys.clone()).next().map(|(key, found)| (*key, Rc::clone(found))))
    {
        statement.borrow_mut().flush();
        STATEMENTS.with_borrow_mut(|all| all.remove(&key));
    }
}

/// Before anything that works on files and not through this backend's buffers, and before the commit.
pub fn flush_all() {
    flush_where(|_| true);
}

pub fn flush_table(relation: Relation) {
    flush_where(|statement| statement.table == relation.oid());
}

/// Before a scan.
pub fn flush_visible(relation: Relation, snapshot: Snapshot) {
    flush_where(|statement| statement.table == relation.oid() && sees_insert(snapshot, statement.origin));
}

fn flush_where(test: impl Fn(&Statement) -> bool) {
    for statement in select(|statement| statement.buffer.is_some() && test(statement)) {
        statement.borrow_mut().flush_early();
    }
}

pub fn discard_from(aborted: SubTransactionId) {
    // A statement is still borrowed only when the backend is exiting from inside a write.
    let is_kept = |statement: &Shared| statement.try_borrow().is_ok_and(|statement| statement.subtransaction < aborted);
    STATEMENTS.with_borrow_mut(|statements| statements.retain(|_, statement| is_kept(statement)));
}

/// Whether a reserved number has been given to a row of ours that is still in memory.
pub fn is_buffered(relation: Relation, origin: Origin, row: RowNumber) -> bool {
    find(relation, origin)
        .is_some_and(|statement| statement.borrow_mut().buffer.as_mut().is_some_and(|buffer| buffer.holds(row)))
}

pub fn read_buffered(
    relation: Relation,
    origin: Origin,
    row: RowNumber,
    columns: impl Iterator<Item = usize>,
    mut each: impl FnMut(usize, Scalar<'_>),
) {
    let Some(statement) = find(relation, origin) else { return };
    let mut statement = statement.borrow_mut();
    match &mut statement.buffer {
        Some(buffer) if buffer.is_building() => buffer.read(relation, row, columns, each),
        _ => {
            statement.flush();
            super::Fetcher::new(relation).values(
                row,
                &columns.collect::<Vec<_>>(),
                &mut each as &mut dyn FnMut(usize, Scalar<'_>),
            );
        }
    }
}
