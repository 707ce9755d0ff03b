//! Updates and deletes the rows of one table.

use ao_vector::{Batch, Vector};
use pgrx::pg_sys::CmdType;

use super::actions::{self, Actions, Outcome, pick};
use super::window::Leftovers;
use super::{FEW_ROWS, Statement};
use crate::am::Bulk;
use crate::executor::expression::Filter;
use crate::pg::plan::expr;
use crate::pg::plan::modify::{Action, Modify, ResultTable, Tally};
use crate::storage::{self, Gatherer, RowNumber};

/// A stored row, and the row of the window that has found it.
pub type Found = (RowNumber, u32);

pub struct Changer {
    table: ResultTable,
    actions: Actions,
    /// Absent if no action updates.
    constraints: Option<Filter>,
    /// The columns that the actions read, keep, or must not alter.
    fetched: Vec<usize>,
    /// The assigned columns of unique indexes. Whether a new value conflicts depends on the order of single rows.
    keys: Vec<usize>,
    gatherer: Gatherer,
    rows_seen: usize,
}

/// Rows whose changes have been worked out.
#[derive(Default)]
pub struct Prepared {
    rows: Vec<RowNumber>,
    /// For each, its row of the window.
    sources: Vec<u32>,
    is_update: Vec<bool>,
    /// Whether it fails a constraint, leaves its partition or changes a key.
    is_special: Vec<bool>,
    /// For each row that is updated.
    versions: Batch,
    /// Rows of the window that found a row a second time.
    repeats: Vec<u32>,
    next_row: usize,
    next_version: usize,
}

impl Changer {
    pub fn new(statement: &Statement, modify: Modify, table: ResultTable) -> Self {
        let (relation, changes, width) = (table.relation(), modify.changes(table), statement.width());
        let descriptor = relation.descriptor();
        let updates: Vec<_> = changes.iter().filter(|action| action.command == CmdType::CMD_UPDATE).collect();
        let assigns = |action: &&Action, column| action.assignments.iter().any(|(assigned, _)| *assigned == column);
        let mut keys = if updates.is_empty() { Vec::new() } else { table.unique_columns() };
        keys.retain(|&column| updates.iter().any(|action| assigns(action, column)));
        let read: Vec<_> = changes.iter().flat_map(Action::expressions).flat_map(expr::vars).collect();
        let is_fetched = |&column: &usize| {
            let is_read = read.iter().any(|var| var.varattno as usize == width + column + 1);
            let is_kept = updates.iter().any(|action| !assigns(action, column));
            !descriptor.is_dropped(column) && (is_read || is_kept || keys.contains(&column))
        };
        Self {
            table,
            actions: Actions::new(&changes, descriptor.columns(), &statement.scope),
            constraints: (!updates.is_empty()).then(|| actions::constraints(relation, false, &statement.scope)),
            fetched: (0..descriptor.columns()).filter(is_fetched).collect(),
            keys,
            gatherer: Gatherer::new(relation, statement.state.snapshot()),
            rows_seen: 0,
        }
    }

    /// Notes that so many more rows have come, and says whether their new versions are worth a segment file.
    pub fn expect(&mut self, rows: usize) -> bool {
        self.rows_seen += rows;
        self.constraints.is_none() || self.rows_seen > FEW_ROWS
    }

    /// `None` if the rows are too large for a batch, which a single one never is.
    pub fn prepare(&mut self, statement: &Statement, window: &Batch, found: &[Found]) -> Option<Prepared> {
        let (rows, sources): (Vec<_>, Vec<_>) = found.iter().copied().unzip();
        let mut input = super::take_fitting(window, &sources)?;
        let width = input.columns.len();
        input.columns.resize(width + self.table.relation().descriptor().columns(), Vector::null(input.len));
        for (column, values) in self.fetched.iter().zip(self.gatherer.read(&rows, &self.fetched)?) {
            input.columns[width + column] = values;
        }
        let Outcome { commands, new } = self.actions.apply(&input)?;
        statement.count_skipped(commands.iter().filter(|it| **it == CmdType::CMD_NOTHING).count());

        let passing = self.constraints.as_mut().filter(|_| new.len > 0).and_then(|filter| filter.select(&new));
        let (mut prepared, mut versions, mut version) = (Prepared::default(), Vec::new(), 0);
        for (at, command) in commands.into_iter().enumerate().filter(|(_, it)| *it != CmdType::CMD_NOTHING) {
            let is_update = command == CmdType::CMD_UPDATE;
            let alters = |&key: &usize| {
                !storage::is_same_image(input.columns[width + key].get(at), new.columns[key].get(version as usize))
            };
            if prepared.rows.last() == Some(&rows[at]) {
                prepared.repeats.push(sources[at]);
            } else {
                let fails = || passing.as_ref().is_some_and(|passing| passing.binary_search(&version).is_err());
                prepared.is_special.push(is_update && (fails() || self.keys.iter().any(alters)));
                prepared.rows.push(rows[at]);
                prepared.sources.push(sources[at]);
                prepared.is_update.push(is_update);
                versions.extend(is_update.then_some(version));
            }
            version += u32::from(is_update);
        }
        Some(Prepared { versions: pick(&new, &versions), ..prepared })
    }

    /// Changes rows up to one that needs PostgreSQL's node, and adds that to `left`. Says whether all are done.
    pub fn advance(&self, statement: &Statement, modify: Modify, of: &mut Prepared, left: &mut Leftovers) -> bool {
        let start = of.next_row;
        let end = start + of.is_special[start..].iter().take_while(|is| !**is).count();
        let index = |slot| modify.index(self.table, slot, true);
        let bulk = Bulk {
            relation: self.table.relation(),
            command: modify.command_id(),
            is_frozen: false,
            index: (of.versions.len > 0 && self.table.has_indexes()).then_some(&index),
        };
        let done = bulk.change(&of.rows[start..end], &of.is_update[start..end], &of.versions, of.next_version);
        let updated = of.is_update[start..start + done].iter().filter(|is| **is).count();
        modify.count(&Tally { updated, deleted: done - updated, ..Tally::default() });
        statement.count_written(done);
        (of.next_row, of.next_version) = (start + done, of.next_version + updated);
        let Some(&source) = of.sources.get(of.next_row) else {
            of.repeats.iter().for_each(|&row| left.push_in_turn(row));
            return true;
        };
        if start + done == end {
            left.push_in_turn(source);
        } else {
            left.ready.push_back(source);
        }
        of.next_version += usize::from(of.is_update[of.next_row]);
        of.next_row += 1;
        false
    }
}
