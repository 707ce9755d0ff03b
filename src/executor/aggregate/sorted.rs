//! Aggregates that take their rows in an order: with `ORDER BY`, `DISTINCT` or `WITHIN GROUP`.
//!
//! The rows of all groups go through one sort, by group first, and the groups are then aggregated one after another. A
//! hypothetical-set aggregate sorts again by itself, which is quick for rows that are in order.

use std::rc::Rc;

use ao_vector::accumulate::{Accumulator, Output, Overflow};
use ao_vector::group::Groups;
use ao_vector::grouping::rows_where;
use ao_vector::{Batch, Scalar, Vector, VectorBuilder};
use pgrx::pg_sys::{self, Oid};

use crate::executor::sort::order::{RowOrder, SortKey};
use crate::executor::sort::sorter::Sorter;
use crate::pg::aggregate::{ForeignAggregate, placeholder};
use crate::pg::plan::grouping::{Aggref, GroupClause};
use crate::pg::plan::{PlanState, expr};

pub fn group_numbers(groups: &Groups) -> Vector {
    Vector::of_integers(groups.of_each_row().into_iter().map(i64::from).collect())
}

/// The rows of an aggregate, sorted by group and then as it asks. Without an error, call `clear` before it goes.
pub struct SortedGroups {
    /// Of the group, then the aggregate's arguments and sort expressions.
    pub order: Rc<RowOrder>,
    sorter: Sorter,
    /// Sorted rows, and how many of them have been taken.
    sorted: (Batch, usize),
}

impl SortedGroups {
    /// The sort goes to a temporary file past `memory_limit`.
    pub fn new(call: Aggref, memory_limit: usize) -> Self {
        let group = SortKey::ascending_integers(0);
        let key = |clause: GroupClause| {
            let argument = call.args().iter().position(|entry| entry.ressortgroupref == clause.tleSortGroupRef);
            SortKey::new(1 + argument.expect("a sort key is among the arguments"), clause)
        };
        // The keys of `DISTINCT` start with those of `ORDER BY`.
        let clauses = if call.aggdistinct().is_empty() { call.aggorder() } else { call.aggdistinct() };
        let keys: Vec<_> = std::iter::once(group).chain(clauses.iter().map(key)).collect();
        let columns: Vec<_> = std::iter::once(placeholder(pg_sys::INT8OID, Oid::INVALID))
            .chain(expr::of_entries(call.args()).iter())
            .collect();
        let order = Rc::new(RowOrder::new(&keys, &columns));
        Self { sorter: Sorter::new(order.clone(), memory_limit), order, sorted: Default::default() }
    }

    pub fn push(&mut self, groups: &Groups, arguments: &[Vector]) {
        let numbers = group_numbers(groups);
        self.push_rows(Batch { len: numbers.len, columns: [&[numbers], arguments].concat() });
    }

    /// Their first column has their groups.
    pub fn push_rows(&mut self, rows: Batch) {
        self.sorter.push(rows);
    }

    /// More rows of `group`, once those of all earlier groups have been taken.
    pub fn next_of(&mut self, group: u32) -> Option<Batch> {
        if self.sorted.1 == self.sorted.0.len {
            self.sorted = (self.sorter.next()?, 0);
        }
        let (rows, taken) = &mut self.sorted;
        let is_own = |row: &usize| rows.columns[0].get(*row) == Scalar::Int(group.into());
        let end = if is_own(&(rows.len - 1)) { rows.len } else { (*taken..rows.len).take_while(is_own).last()? + 1 };
        Some(rows.slice(std::mem::replace(taken, end)..end))
    }

    pub fn clear(&mut self) {
        self.sorter.clear();
        self.sorted = Default::default();
    }
}

pub struct SortedAggregate {
    /// Holds one group at a time.
    inner: ForeignAggregate,
    sorted: SortedGroups,
    /// The first of the groups last finished, and their results for each final function.
    finished: Option<(u32, Vec<Vector>)>,
}

impl SortedAggregate {
    /// As [`ForeignAggregate::new`] and [`SortedGroups::new`].
    pub fn new(calls: &[Aggref], memory_limit: usize, node: PlanState) -> Self {
        Self {
            inner: ForeignAggregate::new(calls, false, node),
            sorted: SortedGroups::new(calls[0], memory_limit),
            finished: None,
        }
    }

    /// Aggregates the sorted rows of `group`, which are the next ones.
    fn take_group(&mut self, group: u32) -> Result<(), Overflow> {
        self.inner.clear();
        self.inner.grow(1);
        while let Some(rows) = self.sorted.next_of(group) {
            let mut own = Batch { len: rows.len, columns: rows.columns[1..=self.inner.argument_count()].to_vec() };
            if self.inner.skips_nulls()
                && let Some(present) = rows_where(&Vector::constant(Scalar::Int(1), own.len), &own.columns)
            {
                own = own.take(&present);
            }
            self.inner.update(&Groups::single(0, own.len), &own.columns)?;
        }
        Ok(())
    }
}

impl Accumulator for SortedAggregate {
    fn grow(&mut self, _groups: usize) {}

    fn clear(&mut self) {
        self.inner.clear();
        self.sorted.clear();
        self.finished = None;
    }

    /// The sort keeps to a limit of its own.
    fn memory(&self) -> usize {
        0
    }

    /// A sort expression may be NULL whatever the transition function.
    fn skips_nulls(&self) -> bool {
        false
    }

    fn update(&mut self, groups: &Groups, arguments: &[Vector]) -> Result<(), Overflow> {
        self.sorted.push(groups, arguments);
        Ok(())
    }

    /// Groups are finished in the order of their numbers.
    fn finish(&mut self, output: Output, groups: &[u32]) -> Result<Vector, Overflow> {
        let Output::Foreign(call) = output else { unreachable!("the aggregate has no kernel") };
        if let Some((_, results)) = self.finished.as_ref().filter(|(first, _)| *first == groups[0]) {
            return Ok(results[call].clone());
        }
        let mut results: Vec<_> = self.inner.result_kinds().map(VectorBuilder::new).collect();
        for &group in groups {
            self.take_group(group)?;
            results.iter_mut().enumerate().for_each(|(call, results)| self.inner.push_result(call, 0, results));
        }
        let (_, results) = self.finished.insert((groups[0], results.into_iter().map(VectorBuilder::finish).collect()));
        Ok(results[call].clone())
    }
}
