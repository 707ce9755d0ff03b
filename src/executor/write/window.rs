//! Rows that have been read from the plan, and the order in which they are written.

use std::collections::VecDeque;

use ao_vector::{BATCH_ROWS, Batch, BatchBuffer, Scalar};
use foldhash::HashMap;

use super::Statement;
use super::changes::{Changer, Found, Prepared};
use super::inserts::Inserter;
use crate::executor::input::Input;
use crate::pg::plan::modify::{Modify, ResultTable};
use crate::pg::storage::tid;

/// Rows that a join returns out of order share blocks, and pages of the visimap, only in such numbers.
const MOST_ROWS: usize = 1 << 20;

/// The tables whose rows a statement finds.
pub struct Targets {
    modify: Modify,
    row_ids: usize,
    /// Whether rows come in the order of an index. Statements that lock them in that order cannot deadlock.
    keeps_order: bool,
    /// The AO tables, by their OIDs.
    tables: HashMap<u32, (ResultTable, Option<Changer>)>,
}

impl Targets {
    pub fn new(modify: Modify, keeps_order: bool) -> Option<Self> {
        let mut tables = HashMap::default();
        for table in modify.tables().filter(|table| table.relation().is_ao()) {
            tables.insert(table.oid().to_u32(), (table, None));
        }
        Some(Self { modify, row_ids: modify.row_id_column()?, keeps_order, tables })
    }

    /// `None` for a table that is not an AO table.
    fn changer(&mut self, statement: &Statement, table: u32) -> Option<&mut Changer> {
        let (table, changer) = self.tables.get_mut(&table)?;
        Some(changer.get_or_insert_with(|| Changer::new(statement, self.modify, *table)))
    }
}

/// Rows of the window for PostgreSQL's node.
#[derive(Default)]
pub struct Leftovers {
    /// It gets these before any more are written.
    pub ready: VecDeque<u32>,
    /// Present while rows are worked on in another order than the plan's.
    postponed: Option<Vec<u32>>,
}

impl Leftovers {
    /// For a row that must keep its place among such rows in the plan's order: it may take the key that another frees.
    pub fn push_in_turn(&mut self, row: u32) {
        match &mut self.postponed {
            Some(postponed) => postponed.push(row),
            None => self.ready.push_back(row),
        }
    }

    /// False if no rows were postponed.
    fn release(&mut self) -> bool {
        let mut rows = self.postponed.take().unwrap_or_default();
        rows.sort_unstable();
        self.ready.extend(&rows);
        !rows.is_empty()
    }
}

pub struct Window {
    pub rows: Batch,
    pub left: Leftovers,
    /// Runs of rows of one table, with its OID.
    changes: VecDeque<(u32, VecDeque<Found>)>,
    prepared: Option<(u32, Prepared)>,
    /// They come last, so that no key that is about to go is in their way.
    insertions: VecDeque<u32>,
    /// How many rows to work on at once. Fewer, if they are large.
    stride: usize,
}

impl Window {
    pub fn new(rows: Batch) -> Self {
        let (left, changes, insertions) = Default::default();
        Self { rows, left, changes, prepared: None, insertions, stride: BATCH_ROWS }
    }

    pub fn read(statement: &Statement, input: &mut dyn Input, targets: Option<&mut Targets>) -> Option<Self> {
        let Some(targets) = targets else {
            let rows = input.next_batch()?;
            return Some(Self { insertions: (0..rows.len as u32).collect(), ..Self::new(rows) });
        };
        let (mut buffer, limit) = (BatchBuffer::default(), super::memory_limit());
        buffer.push(input.next_batch()?);
        let most_rows = if targets.keeps_order { BATCH_ROWS } else { MOST_ROWS };
        while buffer.rows() < most_rows
            && buffer.bytes() < limit
            && let Some(batch) = input.next_batch()
        {
            buffer.push(batch);
        }
        let mut window = Self::new(buffer.take_all());
        window.sort(statement, targets);
        Some(window)
    }

    fn sort(&mut self, statement: &Statement, targets: &mut Targets) {
        let table_ids = targets.modify.table_id_column().map(|column| &self.rows.columns[column]);
        let only_table = targets.modify.tables().next().map_or(0, |table| table.oid().to_u32());
        let mut found = Vec::with_capacity(self.rows.len);
        for row in 0..self.rows.len {
            let table = match table_ids.map(|ids| ids.get(row)) {
                Some(Scalar::Int(table)) => table as u32,
                _ => only_table,
            };
            match self.rows.columns[targets.row_ids].get(row) {
                Scalar::Bytes(id) => found.push((table, tid::first_row_from(tid::from_bytes(id)), row as u32)),
                _ => self.insertions.push_back(row as u32),
            }
        }
        if !targets.keeps_order && !found.is_sorted() {
            found.sort_unstable();
            self.left.postponed = Some(Vec::new());
        }
        for run in found.chunk_by(|left, right| left.0 == right.0) {
            let is_worthwhile = targets.changer(statement, run[0].0).is_some_and(|changer| changer.expect(run.len()));
            // No table has the OID zero.
            let table = if is_worthwhile { run[0].0 } else { 0 };
            self.changes.push_back((table, run.iter().map(|&(_, number, row)| (number, row)).collect()));
        }
    }

    /// Writes some rows or leaves some. False if there were none.
    pub fn advance(
        &mut self,
        statement: &Statement,
        targets: Option<&mut Targets>,
        inserter: Option<&mut Inserter>,
    ) -> bool {
        if targets.is_some_and(|targets| self.change(statement, targets)) || self.left.release() {
            return true;
        }
        if self.insertions.is_empty() {
            return false;
        }
        let Some(inserter) = inserter else {
            self.left.ready.append(&mut self.insertions);
            return true;
        };
        let rows = Vec::from_iter(self.insertions.iter().copied().take(self.stride));
        let is_done = inserter.insert(statement, &self.rows, &rows, &mut self.left.ready).is_some();
        self.insertions.drain(..if is_done { rows.len() } else { 0 });
        self.adapt_stride(rows.len(), is_done);
        true
    }

    fn change(&mut self, statement: &Statement, targets: &mut Targets) -> bool {
        let modify = targets.modify;
        if let Some((table, prepared)) = &mut self.prepared {
            let changer = targets.changer(statement, *table).expect("it has prepared the rows");
            if changer.advance(statement, modify, prepared, &mut self.left) {
                self.prepared = None;
            }
            return true;
        }
        let Some((table, run)) = self.changes.front_mut() else { return false };
        let Some(changer) = targets.changer(statement, *table).filter(|_| !run.is_empty()) else {
            run.iter().for_each(|&(_, row)| self.left.push_in_turn(row));
            self.changes.pop_front();
            return true;
        };
        let rows = Vec::from_iter(run.iter().copied().take(self.stride));
        self.prepared = changer.prepare(statement, &self.rows, &rows).map(|prepared| (*table, prepared));
        run.drain(..if self.prepared.is_some() { rows.len() } else { 0 });
        self.adapt_stride(rows.len(), self.prepared.is_some());
        true
    }

    fn adapt_stride(&mut self, tried: usize, did_fit: bool) {
        assert!(did_fit || tried > 1, "a single row fits in a batch");
        self.stride = if did_fit { BATCH_ROWS.min(self.stride + self.stride.div_ceil(8)) } else { tried.div_ceil(4) };
    }
}
