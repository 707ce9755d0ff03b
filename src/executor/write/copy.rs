//! Loads the rows of a `COPY … FROM` a batch at a time.
//!
//! Kernels convert whole columns and test the constraints. They raise no error. What they leave is then done by
//! PostgreSQL's own functions, row after row, so that errors, notices and sequence numbers come in heap's order.

use std::cell::Cell;

use ao_vector::functions::FieldReader;
use ao_vector::records::{Line, Records};
use ao_vector::{BATCH_BYTES, Batch, Scalar, Truth, Vector, VectorBuilder};
use foldhash::HashMap;
use pgrx::pg_sys::{CmdType, Oid};

use super::FEW_ROWS;
use super::actions::pick;
use super::arrangement::Arrangement;
use crate::am::{self, Bulk};
use crate::executor::child;
use crate::executor::expression::{Expression, Mode};
use crate::pg::datum::ValueType;
use crate::pg::import::{Destination, Source};
use crate::pg::plan::index_backlog::IndexBacklog;
use crate::pg::plan::modify::ResultTable;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::table_am::InsertOptions;

pub fn load(source: Source, destination: &Destination, options: InsertOptions) -> u64 {
    let (mut load, mut splitter) = (Load::new(source, destination, options), source.splitter());
    let (mut batched, mut single) = (0, 0);
    loop {
        let is_full = source.fill(&mut splitter);
        if let Some(records) = splitter.finish() {
            let last = source.line();
            load.add(&records);
            source.blame(last, None);
            source.report_rows(records.lines.len() as u64);
            batched += records.lines.len() as u64;
        }
        if !is_full {
            if source.read_row(destination).is_none() {
                break;
            }
            if let Some((leaf, slot)) = load.admit() {
                source.blame(source.line(), None);
                load.with_bulk(load.leaves[leaf].table, &|| {}, |bulk| bulk.insert_row(slot));
            }
            source.report_rows(1);
            single += 1;
        }
    }
    load.backlog.flush();
    pgrx::debug1!("COPY read {batched} rows in batches, and {single} one by one between them");
    batched + single - load.dropped
}

/// A table that stores rows.
struct Leaf {
    table: ResultTable,
    arrangement: Arrangement,
    takes_batches: bool,
    rows_seen: usize,
    /// Its rows of the batch at hand.
    rows: Vec<u32>,
}

/// The values of one column that PostgreSQL makes.
struct Patch {
    column: usize,
    origin: Origin,
    /// The rows that need one, from the last to the first. `None` for all.
    wanted: Option<Vec<u32>>,
    rows: Vec<u32>,
    values: VectorBuilder,
}

#[derive(Clone, Copy)]
enum Origin {
    Field(usize),
    Default(usize),
}

struct Load<'a> {
    source: Source,
    destination: &'a Destination,
    options: InsertOptions,
    backlog: IndexBacklog,
    types: Vec<ValueType>,
    /// For each field, its column.
    readers: Vec<(usize, Option<FieldReader>)>,
    defaulted: Vec<usize>,
    /// `None` for a partitioned table, whose rows are routed and checked one by one.
    conditions: Option<Vec<Expression>>,
    leaves: Vec<Leaf>,
    leaf_by_oid: HashMap<Oid, usize>,
    /// The leaves that have rows in the batch at hand.
    touched: Vec<usize>,
    /// By triggers that partitions have got since the statement began.
    dropped: u64,
}

impl<'a> Load<'a> {
    fn new(source: Source, destination: &'a Destination, options: InsertOptions) -> Self {
        let (root, scope) = (destination.root().relation(), child::scope(destination.modify.base()));
        let compile = |condition| Expression::new(condition, &scope);
        let mut load = Self {
            source,
            destination,
            options,
            backlog: IndexBacklog::new(destination.modify, super::memory_limit()),
            types: root.types(),
            readers: source.columns().into_iter().map(|column| (column, source.reader(column))).collect(),
            defaulted: source.defaulted_columns(),
            conditions: (!root.is_partitioned()).then(|| root.conditions().into_iter().map(compile).collect()),
            leaves: Vec::new(),
            leaf_by_oid: HashMap::default(),
            touched: Vec::new(),
            dropped: 0,
        };
        if !root.is_partitioned() {
            load.leaf_of(destination.root());
            load.leaves[0].rows_seen = FEW_ROWS;
        }
        load
    }

    fn leaf_of(&mut self, table: ResultTable) -> usize {
        *self.leaf_by_oid.entry(table.oid()).or_insert_with(|| {
            self.leaves.push(Leaf {
                table,
                arrangement: Arrangement::new(self.destination.root().relation(), table.relation()),
                takes_batches: table.relation().is_ao() && table.obstacle(CmdType::CMD_INSERT).is_none(),
                rows_seen: 0,
                rows: Vec::new(),
            });
            self.leaves.len() - 1
        })
    }

    /// Routes and checks the row in the destination's slot. `None` if that has stored it too.
    fn admit(&mut self) -> Option<(usize, Slot)> {
        let (table, slot) = self.destination.route();
        let leaf = self.leaf_of(table);
        if !self.leaves[leaf].takes_batches {
            // A trigger may search the table.
            self.backlog.flush();
            self.dropped += u64::from(!self.destination.insert(table, slot));
            return None;
        }
        self.destination.check(table, slot);
        Some((leaf, slot))
    }

    /// All that kernels can convert, and what is missing from it, in the order in which PostgreSQL makes a row's values.
    fn convert(&self, records: &Records) -> (Batch, Vec<Patch>) {
        let len = records.lines.len();
        let (mut batch, mut patches) = (Batch { len, columns: vec![Vector::null(len); self.types.len()] }, Vec::new());
        let mut patch = |column: usize, origin, wanted| {
            let values = VectorBuilder::new(self.types[column].kind());
            patches.push(Patch { column, origin, wanted, rows: Vec::new(), values });
        };
        for (field, (column, reader)) in self.readers.iter().enumerate() {
            match reader.as_ref().and_then(|reader| reader.read(&records.columns[field])) {
                Some((values, mut declined)) => {
                    batch.columns[*column] = values;
                    if !declined.is_empty() {
                        declined.reverse();
                        patch(*column, Origin::Field(field), Some(declined));
                    }
                }
                None => patch(*column, Origin::Field(field), None),
            }
        }
        self.defaulted.iter().enumerate().for_each(|(index, &column)| patch(column, Origin::Default(index), None));
        (batch, patches)
    }

    /// Whether every row meets the constraints, as long as no patch gives it a NULL where the table wants none.
    fn surely_passes(&mut self, batch: &Batch, patches: &[Patch]) -> bool {
        let Some(conditions) = &mut self.conditions else { return false };
        let patch_of = |column: usize| patches.iter().find(|patch| patch.column == column);
        let has_values = |(column, values): (usize, &Vector)| {
            !self.destination.slot().descriptor().attributes()[column].attnotnull
                || patch_of(column).is_some_and(|patch| patch.wanted.is_none())
                || values.null_mask().is_none()
        };
        let holds = |condition: &mut Expression| {
            let is_known = condition.columns().iter().all(|&column| patch_of(column).is_none());
            let values = is_known.then(|| condition.evaluate_in(batch, Mode::Probe)).flatten();
            values.is_some_and(|values| !Truth::of(&values).is_true.contains(&false))
        };
        batch.columns.iter().enumerate().all(has_values) && conditions.iter_mut().all(holds)
    }

    fn add(&mut self, records: &Records) {
        let (batch, mut patches) = self.convert(records);
        let passes = self.surely_passes(&batch, &patches);
        let mut start = 0;
        if passes && patches.is_empty() {
            self.assign(0, 0..batch.len as u32);
        } else {
            for row in 0..batch.len {
                if patches.iter().map(|patch| patch.values.bytes()).sum::<usize>() > BATCH_BYTES {
                    self.write(batch.slice(start..row), &mut patches, &records.lines[start..]);
                    start = row;
                }
                let place = (row - start) as u32;
                if let Some(leaf) = self.complete(records, &batch, &mut patches, (row, place), passes) {
                    self.assign(leaf, place..place + 1);
                }
            }
        }
        self.write(batch.slice(start..batch.len), &mut patches, &records.lines[start..]);
    }

    fn assign(&mut self, leaf: usize, rows: std::ops::Range<u32>) {
        if self.leaves[leaf].rows.is_empty() {
            self.touched.push(leaf);
        }
        self.leaves[leaf].rows.extend(rows);
    }

    /// Has PostgreSQL make a row's missing values, and check it unless it `passes`. Returns the leaf that it is due in.
    fn complete(
        &mut self,
        records: &Records,
        batch: &Batch,
        patches: &mut [Patch],
        (row, place): (usize, u32),
        mut passes: bool,
    ) -> Option<usize> {
        let (source, destination) = (self.source, self.destination);
        let descriptor = destination.slot().descriptor();
        crate::pg::check_for_interrupts();
        destination.begin_row();
        source.blame(records.lines[row].number, Some(records.text(row)));
        for patch in &mut *patches {
            if patch.wanted.as_mut().is_some_and(|wanted| wanted.pop_if(|next| *next as usize == row).is_none()) {
                continue;
            }
            match patch.origin {
                Origin::Field(at) => {
                    source.convert(destination, patch.column, records.columns[at].get(row), &mut patch.values)
                }
                Origin::Default(index) => source.add_default(destination, index, &mut patch.values),
            }
            patch.rows.push(place);
            passes &= !descriptor.attributes()[patch.column].attnotnull || patch.last() != Scalar::Null;
        }
        if passes {
            return Some(0);
        }
        destination.slot().store(|filling| {
            for (column, values) in batch.columns.iter().enumerate() {
                filling.set(column, self.types[column], values.get(row));
            }
            for patch in patches.iter().filter(|patch| patch.rows.last() == Some(&place)) {
                filling.set(patch.column, self.types[patch.column], patch.last());
            }
        });
        self.admit().map(|(leaf, _)| leaf)
    }

    /// Stores the rows that have been assigned, and empties the patches.
    fn write(&mut self, mut batch: Batch, patches: &mut [Patch], lines: &[Line]) {
        for patch in patches {
            let values =
                std::mem::replace(&mut patch.values, VectorBuilder::new(self.types[patch.column].kind())).finish();
            let column = &mut batch.columns[patch.column];
            *column = if values.len == batch.len { values } else { column.clone().replacing(&patch.rows, values) };
            patch.rows.clear();
        }
        self.source.blame(self.source.line(), None);
        self.touched.sort_unstable();
        for leaf in std::mem::take(&mut self.touched) {
            let leaf = &mut self.leaves[leaf];
            let rows = std::mem::take(&mut leaf.rows);
            leaf.rows_seen += rows.len();
            let (table, is_many, own) =
                (leaf.table, leaf.rows_seen > FEW_ROWS, leaf.arrangement.apply(pick(&batch, &rows)));
            let indexed = Cell::new(0);
            let blame_next =
                || self.source.blame(lines[rows[indexed.replace(indexed.get() + 1)] as usize].number, None);
            self.with_bulk(table, &blame_next, |bulk| {
                if is_many {
                    bulk.insert(&own);
                    bulk.relation.count_inserts(own.len);
                } else {
                    am::with_rows(bulk.relation, &own, |slot_of| {
                        (0..own.len).map(slot_of).for_each(|it| bulk.insert_row(it))
                    });
                }
            });
        }
    }

    fn with_bulk(&self, table: ResultTable, before_indexing: &dyn Fn(), work: impl FnOnce(Bulk)) {
        let index = |slot| {
            before_indexing();
            self.backlog.add(table, slot);
        };
        let InsertOptions { command, is_frozen, .. } = self.options;
        work(Bulk { relation: table.relation(), command, is_frozen, index: table.has_indexes().then_some(&index) });
    }
}

impl Patch {
    fn last(&self) -> Scalar<'_> {
        self.values.get(self.values.len() - 1)
    }
}
