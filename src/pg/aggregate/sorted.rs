//! Aggregates that take their rows in an order: with `ORDER BY`, `DISTINCT` or `WITHIN GROUP`.
//!
//! The rows of all groups go through one of PostgreSQL's sorts, by group first, and the groups are then aggregated one
//! after another.

use std::ptr::null_mut;

use ao_vector::accumulate::{Accumulator, Output, Overflow};
use ao_vector::group::Groups;
use ao_vector::{Vector, VectorBuilder};
use pgrx::pg_sys::{self, Datum, NullableDatum, Oid};

use super::{ForeignAggregate, placeholder};
use crate::pg::check_for_interrupts;
use crate::pg::datum::ValueType;
use crate::pg::plan::grouping::Aggref;
use crate::pg::plan::{Expr, List, PlanState, expr};

const LEAST_SORT_KILOBYTES: usize = 64;

/// The arrays that describe a sort's keys to PostgreSQL.
#[derive(Default)]
struct SortKeys {
    columns: Vec<i16>,
    operators: Vec<Oid>,
    collations: Vec<Oid>,
    nulls_first: Vec<bool>,
}

impl SortKeys {
    /// A row is its group, then the aggregate's arguments and sort expressions.
    fn of(call: Aggref) -> Self {
        let mut keys = Self::default();
        keys.push(1, pg_sys::Int4LessOperator.into(), Oid::INVALID, false);
        // The keys of `DISTINCT` start with those of `ORDER BY`. An ordered-set aggregate sorts by itself.
        let clauses = if call.aggdistinct().is_empty() { call.aggorder() } else { call.aggdistinct() };
        for clause in clauses.iter().filter(|_| !call.is_ordered_set()) {
            let entry = call.args().iter().find(|entry| entry.ressortgroupref == clause.tleSortGroupRef);
            let entry = entry.expect("a sort key is among the arguments");
            keys.push(entry.resno + 1, clause.sortop, expr::collation_of(entry.expr()), clause.nulls_first);
        }
        keys
    }

    fn push(&mut self, column: i16, operator: Oid, collation: Oid, nulls_first: bool) {
        self.columns.push(column);
        self.operators.push(operator);
        self.collations.push(collation);
        self.nulls_first.push(nulls_first);
    }
}

pub struct SortedAggregate {
    /// Holds one group at a time.
    inner: ForeignAggregate,
    keys: SortKeys,
    columns: Vec<ValueType>,
    kilobytes: i32,
    memory: pg_sys::MemoryContext,
    /// Null until there is a row.
    sort: *mut pg_sys::Tuplesortstate,
    unsorted: *mut pg_sys::TupleTableSlot,
    /// Once the sort is done, the next row, or nothing after the last.
    sorted: *mut pg_sys::TupleTableSlot,
    /// The first of the groups last finished, and their results for each final function.
    finished: Option<(u32, Vec<Vector>)>,
}

impl SortedAggregate {
    /// As [`ForeignAggregate::new`]. The sort goes to temporary files past `memory_limit`.
    pub fn new(calls: &[Aggref], memory_limit: usize, node: PlanState) -> Self {
        let arguments = expr::of_entries(calls[0].args());
        let row: List<Expr> =
            std::iter::once(placeholder(pg_sys::INT4OID, Oid::INVALID)).chain(arguments.iter()).collect();
        // SAFETY: the node is being started, so the current memory context lasts as long as it does.
        let (memory, unsorted, sorted) = unsafe {
            let descriptor = pg_sys::ExecTypeFromExprList(row.raw());
            let unsorted = pg_sys::MakeSingleTupleTableSlot(descriptor, &raw const pg_sys::TTSOpsVirtual);
            let sorted = pg_sys::MakeSingleTupleTableSlot(descriptor, &raw const pg_sys::TTSOpsMinimalTuple);
            (pg_sys::CurrentMemoryContext, unsorted, sorted)
        };
        Self {
            inner: ForeignAggregate::new(calls, false, node),
            keys: SortKeys::of(calls[0]),
            columns: arguments.iter().map(expr::value_type).collect(),
            kilobytes: (memory_limit >> 10).max(LEAST_SORT_KILOBYTES).try_into().unwrap_or(i32::MAX),
            memory,
            sort: null_mut(),
            unsorted,
            sorted,
            finished: None,
        }
    }

    fn begin_sort(&mut self) {
        let keys = &mut self.keys;
        // SAFETY: the arrays have one entry for each key, and are copied. The context outlives the sort.
        unsafe {
            let previous = pg_sys::MemoryContextSwitchTo(self.memory);
            self.sort = pg_sys::tuplesort_begin_heap(
                (*self.unsorted).tts_tupleDescriptor,
                keys.columns.len() as i32,
                keys.columns.as_mut_ptr(),
                keys.operators.as_mut_ptr(),
                keys.collations.as_mut_ptr(),
                keys.nulls_first.as_mut_ptr(),
                self.kilobytes,
                null_mut(),
                pg_sys::TUPLESORT_NONE as i32,
            );
            pg_sys::MemoryContextSwitchTo(previous);
        }
    }

    fn fetch(&mut self) {
        // SAFETY: the sort is done, and the row is used only until the next one is fetched.
        unsafe {
            if pg_sys::tuplesort_gettupleslot(self.sort, true, false, self.sorted, null_mut()) {
                pg_sys::slot_getsomeattrs_int(self.sorted, self.columns.len() as i32 + 1);
            }
        }
    }

    /// Aggregates the sort's rows of `group`, which are the next ones.
    fn take_group(&mut self, group: u32) {
        self.inner.clear();
        self.inner.grow(1);
        let slot = self.sorted;
        // SAFETY: a slot that is not empty has all its columns, and those after the first are the arguments.
        unsafe {
            while (*slot).tts_nvalid > 0 && (*slot).tts_values.read().value() as u32 == group {
                let column =
                    |n| NullableDatum { value: *(*slot).tts_values.add(n), isnull: *(*slot).tts_isnull.add(n) };
                self.inner.take_row(0, (1..=self.inner.arguments.len()).map(column));
                self.fetch();
            }
        }
    }
}

impl Accumulator for SortedAggregate {
    fn grow(&mut self, _groups: usize) {}

    fn clear(&mut self) {
        self.inner.clear();
        self.finished = None;
        if !self.sort.is_null() {
            // SAFETY: the slot lets go of the sort's row before the sort ends.
            unsafe {
                pg_sys::ExecClearTuple(self.sorted);
                pg_sys::tuplesort_end(std::mem::replace(&mut self.sort, null_mut()));
            }
        }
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
        if self.sort.is_null() {
            self.begin_sort();
        }
        let slot = self.unsorted;
        groups.for_each(|group, row| {
            check_for_interrupts();
            // SAFETY: the slot has these columns, and the sort copies them.
            self.inner.scratch.run(|arena| unsafe {
                pg_sys::ExecClearTuple(slot);
                let values =
                    self.columns.iter().zip(arguments).map(|(form, values)| form.datum(values.get(row), arena));
                let group = NullableDatum { value: Datum::from(group), isnull: false };
                for (column, value) in std::iter::once(group).chain(values).enumerate() {
                    (*(*slot).tts_values.add(column), *(*slot).tts_isnull.add(column)) = (value.value, value.isnull);
                }
                pg_sys::tuplesort_puttupleslot(self.sort, pg_sys::ExecStoreVirtualTuple(slot));
            });
        });
        Ok(())
    }

    /// Groups are finished in the order of their numbers.
    fn finish(&mut self, output: Output, groups: &[u32]) -> Result<Vector, Overflow> {
        let Output::Foreign(call) = output else { unreachable!("the aggregate has no kernel") };
        if let Some((_, results)) = self.finished.as_ref().filter(|(first, _)| *first == groups[0]) {
            return Ok(results[call].clone());
        }
        if self.finished.is_none() && !self.sort.is_null() {
            // SAFETY: the sort has been given all its rows.
            unsafe { pg_sys::tuplesort_performsort(self.sort) };
            self.fetch();
        }
        let mut results: Vec<_> =
            self.inner.finishers.iter().map(|finisher| VectorBuilder::new(finisher.result.kind())).collect();
        for &group in groups {
            self.take_group(group);
            results.iter_mut().enumerate().for_each(|(call, results)| self.inner.push_result(call, 0, results));
        }
        let (_, results) = self.finished.insert((groups[0], results.into_iter().map(VectorBuilder::finish).collect()));
        Ok(results[call].clone())
    }
}
