//! Inserts rows into a table, or into the partitions that they belong in.

use std::collections::VecDeque;

use ao_vector::Batch;
use foldhash::HashMap;
use pgrx::pg_sys::{CmdType, Oid};

use super::actions::{self, Actions, Outcome, pick};
use super::arrangement::Arrangement;
use super::{FEW_ROWS, Statement};
use crate::am::{self, Bulk};
use crate::executor::expression::Filter;
use crate::pg::plan::index_backlog::IndexBacklog;
use crate::pg::plan::modify::{Action, Modify, ResultTable, Tally};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::table_am::InsertOptions;

pub struct Inserter {
    table: Oid,
    options: InsertOptions,
    /// Absent for a table that the statement has just made, and in a parallel worker.
    modify: Option<Modify>,
    backlog: Option<IndexBacklog>,
    actions: Actions,
    leaves: HashMap<u32, Leaf>,
}

/// A table that stores rows.
struct Leaf {
    table: Option<ResultTable>,
    arrangement: Arrangement,
    /// Whether something in its definition could tell in which order the statement's rows are written.
    sees_order: bool,
    /// Present for an AO table that takes batches.
    constraints: Option<Filter>,
    rows_seen: usize,
}

impl Leaf {
    fn new(statement: &Statement, root: Relation, table: Option<ResultTable>) -> Self {
        let relation = table.map_or(root, ResultTable::relation);
        let is_routed = relation.oid() != root.oid();
        let sees_order = table.is_some_and(|table| table.obstacle(CmdType::CMD_INSERT).is_some());
        Self {
            table,
            arrangement: Arrangement::new(root, relation),
            sees_order,
            constraints: (relation.is_ao() && !sees_order)
                .then(|| actions::constraints(relation, is_routed, &statement.scope)),
            rows_seen: 0,
        }
    }
}

impl Inserter {
    pub fn new(
        statement: &Statement,
        table: Oid,
        options: InsertOptions,
        modify: Option<Modify>,
        actions: &[Action],
    ) -> Self {
        let columns = Relation::with(table, |relation| relation.descriptor().columns());
        Self {
            table,
            options,
            modify,
            backlog: modify.map(|modify| IndexBacklog::new(modify, super::memory_limit())),
            actions: Actions::new(actions, columns, &statement.scope),
            leaves: HashMap::default(),
        }
    }

    /// Inserts what comes of some rows of the window, and adds those that it leaves to PostgreSQL to `left`. `None` if
    /// the rows are too large for a batch, which a single one never is.
    pub fn insert(
        &mut self,
        statement: &Statement,
        window: &Batch,
        rows: &[u32],
        left: &mut VecDeque<u32>,
    ) -> Option<()> {
        let Outcome { commands, new } = self.actions.apply(&super::take_fitting(window, rows)?)?;
        let inserted = rows.iter().zip(commands).filter(|(_, command)| *command == CmdType::CMD_INSERT);
        let sources: Vec<u32> = inserted.map(|(row, _)| *row).collect();
        statement.count_skipped(rows.len() - new.len);
        if new.len > 0 {
            let mut unwritten = Relation::with(self.table, |root| self.write(statement, root, &new));
            unwritten.sort_unstable();
            left.extend(unwritten.into_iter().map(|row| sources[row as usize]));
        }
        Some(())
    }

    pub fn complete_indexes(&self) {
        self.backlog.iter().for_each(IndexBacklog::flush);
    }

    /// The rows for each leaf, by its OID.
    fn route(&mut self, statement: &Statement, root: Relation, rows: &Batch) -> Vec<(u32, Vec<u32>)> {
        let mut meet = |oid: Oid, table| {
            self.leaves.entry(oid.to_u32()).or_insert_with(|| Leaf::new(statement, root, table));
            oid.to_u32()
        };
        let Some(modify) = self.modify.filter(|_| root.is_partitioned()) else {
            let leaf = meet(root.oid(), self.modify.map(Modify::rootResultRelInfo));
            return vec![(leaf, (0..rows.len as u32).collect())];
        };
        let mut routed: Vec<_> = am::with_rows(root, rows, |slot_of| {
            (0..rows.len).map(|row| (modify.route(slot_of(row)), row as u32)).collect()
        });
        routed.sort_by_key(|(table, _)| table.oid().to_u32());
        let groups = routed.chunk_by(|left, right| left.0.oid() == right.0.oid());
        groups
            .map(|group| (meet(group[0].0.oid(), Some(group[0].0)), group.iter().map(|(_, row)| *row).collect()))
            .collect()
    }

    /// Returns the rows that it has not written.
    fn write(&mut self, statement: &Statement, root: Relation, rows: &Batch) -> Vec<u32> {
        let groups = self.route(statement, root, rows);
        if groups.iter().any(|(leaf, _)| self.leaves.get(leaf).is_some_and(|leaf| leaf.sees_order)) {
            return (0..rows.len as u32).collect();
        }
        let mut unwritten = Vec::new();
        for (leaf, picked) in groups {
            let leaf = self.leaves.get_mut(&leaf).expect("routing has met it");
            leaf.rows_seen += picked.len();
            let is_worthwhile = leaf.constraints.is_some() && (self.options.is_bulk || leaf.rows_seen > FEW_ROWS);
            let own = is_worthwhile.then(|| leaf.arrangement.apply(pick(rows, &picked)));
            // PostgreSQL raises the error for the first row that fails.
            let passes = |own: &Batch| {
                let passing = leaf.constraints.as_mut().and_then(|constraints| constraints.select(own));
                passing.is_none_or(|passing| passing.len() == own.len)
            };
            let Some(own) = own.filter(passes) else {
                unwritten.extend(picked);
                continue;
            };
            let indexed = self.backlog.as_ref().zip(leaf.table.filter(|table| table.has_indexes()));
            let index = |slot| indexed.into_iter().for_each(|(backlog, table)| backlog.add(table, slot));
            let relation = leaf.table.map_or(root, ResultTable::relation);
            let InsertOptions { command, is_frozen, .. } = self.options;
            Bulk { relation, command, is_frozen, index: indexed.is_some().then_some(&index) }.insert(&own);
            statement.count_written(own.len);
            match self.modify {
                Some(modify) => {
                    relation.count_inserts(own.len);
                    modify.count(&Tally { inserted: own.len, ..Tally::default() });
                }
                None => statement.uncounted.update(|rows| rows + own.len),
            }
        }
        unwritten
    }
}
