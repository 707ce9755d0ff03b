//! Aggregates over whole partitions, without a sort.
//!
//! Each process spools its rows and groups them. All then merge all groups, and return their own rows with the results.
//! If the groups outgrow their memory, or anything may be an error, the spooled rows are sorted after all.

use std::sync::atomic::{AtomicU32, Ordering};

use ao_vector::accumulate::Output;
use ao_vector::grouping::{Aggregate, Grouping};
use ao_vector::{BATCH_ROWS, Batch, BatchBuffer, Scalar, Vector};

use super::calls::RunningCall;
use super::layout::Layout;
use crate::executor::exchange::Exchange;
use crate::executor::expression::Mode;
use crate::executor::input::Input;
use crate::executor::sort::shares::SortedShares;
use crate::executor::spool::Spool;
use crate::pg::plan::environment::Collation;
use crate::pg::plan::{Expr, builtins, sorting};
use crate::pg::team::{Team, hash_memory_limit};

/// Below this, a table would not hold the groups of one batch.
const LEAST_BYTES: usize = 256 << 10;

pub struct Totals {
    key_columns: Vec<usize>,
    grouping: Grouping,
    outputs: Vec<(usize, Output)>,
    spool: Spool,
    /// For each call, the result of each group; and the position of the next row to be returned.
    results: Option<(Vec<Vector>, i64)>,
    pub sorted: SortedShares,
}

/// For the groups of all processes together.
pub fn group_memory() -> usize {
    (hash_memory_limit() / 2).max(LEAST_BYTES)
}

impl Totals {
    /// It lasts as long as the current memory context.
    pub fn new(layout: &Layout, columns: &[Expr], calls: &[RunningCall]) -> Self {
        let keys = layout.keys.iter().map(|key| key.grouped(columns[key.column]));
        let aggregates = calls.iter().enumerate().map(|(position, RunningCall { call, arguments, .. })| {
            let kernel = builtins::aggregate(call.oid).expect("the aggregate has a kernel");
            let accumulator = kernel.accumulator(&Collation(call.collation));
            (Aggregate { accumulator, arguments: arguments.values.len() }, (position, kernel.entry.output))
        });
        let (aggregates, outputs) = aggregates.unzip();
        Self {
            key_columns: layout.keys.iter().map(|key| key.column).collect(),
            grouping: Grouping::new(&keys.collect::<Vec<_>>(), aggregates, group_memory()),
            outputs,
            spool: Spool::new(sorting::work_memory()),
            results: None,
            sorted: SortedShares::new(&layout.keys, columns),
        }
    }

    /// Reads the input. False if the rows are to be had from `sorted` instead.
    pub fn load(&mut self, input: &mut dyn Input, calls: &mut [RunningCall], team: &Team) -> bool {
        let mut exchange = Exchange::new(team, "totals", 1, group_memory());
        if !exchange.begin() {
            return true;
        }
        // It is joined now, so that no process can be through with it before this one has had its turn.
        self.sorted.begin(team);
        let (failures, mut waiting) = (team.state::<AtomicU32>("failures"), BatchBuffer::default());
        let has_failed = || failures[0].load(Ordering::Relaxed) > 0;
        let mut is_read = false;
        while !is_read {
            is_read = input.next_batch().map(|batch| waiting.push(batch)).is_none();
            if waiting.rows() >= if is_read { 1 } else { BATCH_ROWS / 2 } || waiting.bytes() > LEAST_BYTES {
                let rows = if let [_] = waiting.batches() {
                    std::mem::take(&mut waiting).into_batches().remove(0)
                } else {
                    waiting.take_all()
                };
                if !has_failed() && self.add(&rows, calls, group_memory() / team.processes()).is_none() {
                    failures[0].store(1, Ordering::Relaxed);
                }
                self.spool.push(rows);
            }
        }
        if team.is_shared() && !has_failed() {
            let groups: Vec<_> = (0..self.grouping.len() as u32).collect();
            groups.chunks(BATCH_ROWS).for_each(|groups| exchange.write(0, &self.grouping.export(groups)));
            self.grouping.clear();
        }
        exchange.finish();
        exchange.wait();
        self.results = if has_failed() { None } else { self.finish(&exchange).map(|results| (results, 0)) };
        if self.results.is_none() {
            self.grouping.clear();
            let mut position = 0;
            self.sorted.load(std::iter::from_fn(|| take_page(&mut self.spool, &mut position, team)));
        }
        self.results.is_some()
    }

    fn keys_of(&self, rows: &Batch) -> Batch {
        Batch { len: rows.len, columns: self.key_columns.iter().map(|&column| rows.columns[column].clone()).collect() }
    }

    fn add(&mut self, rows: &Batch, calls: &mut [RunningCall], memory: usize) -> Option<()> {
        let mut grouped = self.keys_of(rows);
        for call in calls {
            // The planner hashes such a call only if all rows are wanted.
            let mode = if call.call.is_row_by_row { Mode::Raise } else { Mode::Probe };
            let (taken, values) = call.arguments.aggregated(rows, mode)?;
            let columns = std::iter::once(Vector::constant(Scalar::Int(1), taken.as_ref().map_or(rows.len, Vec::len)));
            grouped.columns.extend(columns.chain(values).map(|values| match &taken {
                Some(taken) => Vector::interleave(&[(taken, values)], rows.len),
                None => values,
            }));
        }
        self.grouping.add(&grouped).ok().filter(|()| self.grouping.memory() <= memory)
    }

    /// Every process merges the same states in the same order, so all get the same results, or none does.
    fn finish(&mut self, exchange: &Exchange) -> Option<Vec<Vector>> {
        exchange.read(0).try_for_each(|groups| self.grouping.merge(&groups)).ok()?;
        if self.grouping.is_empty() {
            return Some(Vec::new());
        }
        let groups: Vec<_> = (0..self.grouping.len() as u32).collect();
        Some(self.grouping.finish(&groups, &self.outputs).ok()?.columns.split_off(self.key_columns.len()))
    }

    pub fn next(&mut self, team: &Team) -> Option<Batch> {
        let mut rows = take_page(&mut self.spool, &mut self.results.as_mut()?.1, team)?;
        let groups = self.grouping.groups_of(&self.keys_of(&rows));
        rows.columns.extend(self.results.as_ref()?.0.iter().map(|results| results.take(&groups)));
        Some(rows)
    }

    pub fn clear(&mut self) {
        self.grouping.clear();
        self.spool.clear();
        self.sorted.clear();
        self.results = None;
    }
}

fn take_page(spool: &mut Spool, position: &mut i64, team: &Team) -> Option<Batch> {
    let page = spool.page(*position)?;
    *position = page.end();
    team.count_spill(spool.forget_before(*position));
    Some(page.rows.clone())
}
