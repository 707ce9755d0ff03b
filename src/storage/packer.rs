//! Writes rows of many transactions to new segment files, for `VACUUM` and for rewrites.

use std::ops::Range;

use ao_format::table::{Entry, Inserters, Origin, RowNumber, RowSet, Xid};
use ao_format::{ColumnSpec, Identity, KeyColumn, Numbering, Role, SortingBuilder};
use ao_vector::{Batch, Kind, Scalar, Vector, VectorBuilder};

use super::segments::Finished;
use super::update::Update;
use super::{PartReader, SEGMENT_ROWS, Table, write_budget};
use crate::pg::options;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::xact;

pub struct Packer {
    table: Table,
    /// Inserts before this are frozen.
    horizon: Xid,
    key: Option<Vec<KeyColumn>>,
    builder: SortingBuilder,
    /// Of the builder's rows, as they came.
    numbers: Vec<RowNumber>,
    unfrozen: Option<(Xid, Xid)>,
    written: Vec<Entry>,
    /// Of the inserts that were not frozen before.
    pub newest_frozen: Xid,
}

fn new_builder(table: &Table, key: Option<Vec<KeyColumn>>) -> SortingBuilder {
    let orientation = table.relation.orientation().expect("the relation is an AO table");
    let inserters = (Identity::of_rows(Role::INSERTER), ColumnSpec::new(Kind::Int));
    SortingBuilder::new(orientation, options::column_specs(table.relation), vec![inserters], key)
}

/// Some rows of a batch: their `columns`, then their numbers and their origins.
pub fn read(source: &mut PartReader, columns: usize, rows: Range<u32>, picked: &[u32]) -> Batch {
    let header = |offset: &u32| {
        let position = rows.start + offset;
        (source.row_number(position).0 as i64, source.origin(position).to_column())
    };
    let (numbers, origins) = picked.iter().map(header).unzip();
    let some = (picked.len() < rows.len()).then_some(picked);
    let columns = (0..columns).map(|column| source.read(column, rows.clone(), some));
    Batch { len: picked.len(), columns: columns.chain([numbers, origins].map(Vector::of_integers)).collect() }
}

impl Packer {
    /// `is_in_order` promises that rows come in the order of their numbers. Each file is sorted by the table's key.
    pub fn new(table: &Table, horizon: Xid, is_in_order: bool) -> Self {
        let key = Some(options::sort_key(table.relation)).filter(|key| !key.is_empty() || !is_in_order);
        let builder = new_builder(table, key.clone());
        Self {
            table: table.clone(),
            horizon,
            key,
            builder,
            numbers: Vec::new(),
            unfrozen: None,
            written: Vec::new(),
            newest_frozen: Xid::NONE,
        }
    }

    /// Notes the next row, and returns its value for the hidden column.
    #[inline]
    fn admit(&mut self, number: RowNumber, origin: Origin) -> Scalar<'static> {
        self.numbers.push(number);
        let frozen = origin.frozen || origin.xid.precedes(self.horizon);
        if !frozen {
            let (oldest, newest) = self.unfrozen.unwrap_or((origin.xid, origin.xid));
            self.unfrozen = Some((oldest.older(origin.xid), newest.newer(origin.xid)));
        } else if !origin.frozen {
            self.newest_frozen = self.newest_frozen.newer(origin.xid);
        }
        // Only the inserter's own snapshots tell its commands apart, and the column is smaller without them.
        let command = if !frozen && origin.command > 0 && xact::is_ours(origin.xid) { origin.command } else { 0 };
        Scalar::Int(Origin { frozen, command, ..origin }.to_column())
    }

    fn make_room(&mut self, rows: usize) {
        if self.numbers.len() + rows > SEGMENT_ROWS as usize
            || self.builder.memory() > write_budget()
            || self.builder.is_full()
        {
            self.write_segment();
        }
    }

    /// Adds rows that [`read`] gave. `number` gives each its number, from the one that it has.
    pub fn append(&mut self, mut rows: Batch, mut number: impl FnMut(RowNumber) -> RowNumber) {
        self.make_room(rows.len);
        let headers = rows.columns.split_off(rows.columns.len() - 2);
        let mut inserters = VectorBuilder::with_capacity(Kind::Int, rows.len);
        for row in 0..rows.len {
            let (Scalar::Int(old), Scalar::Int(origin)) = (headers[0].get(row), headers[1].get(row)) else {
                unreachable!("each row has a number and an origin")
            };
            inserters.push(self.admit(number(RowNumber(old as u64)), Origin::from_column(origin)));
        }
        rows.columns.push(inserters.finish());
        self.builder.append(&rows);
    }

    pub fn push(&mut self, number: RowNumber, origin: Origin, slot: Slot) {
        self.make_room(1);
        let (inserter, mut values) = (self.admit(number, origin), slot.values());
        for column in 0..values.columns() {
            self.builder.push(column, values.get(column));
        }
        self.builder.push(values.columns(), inserter);
        self.builder.end_row();
    }

    fn write_segment(&mut self) {
        if self.numbers.is_empty() {
            return;
        }
        let (numbers, mut rows) = (std::mem::take(&mut self.numbers), RowSet::default());
        let mut ascending = numbers.clone();
        ascending.sort_unstable();
        ascending.into_iter().for_each(|number| rows.push(number));
        let ranks: Option<Vec<_>> = (!numbers.is_sorted()).then(|| numbers.iter().map(|&row| rows.rank(row)).collect());
        drop(numbers);
        let builder = std::mem::replace(&mut self.builder, new_builder(&self.table, self.key.clone()));
        let finished = Finished::new(builder, ranks.as_deref().map_or(Numbering::Ascending, Numbering::Ranked));
        let inserters = Inserters::Many { unfrozen: self.unfrozen.take() };
        self.written.push(finished.write(&self.table, Xid::NONE, &rows, inserters));
    }

    /// Shows the new files to scans, in one step with whatever else `switch` does.
    pub fn finish(mut self, switch: impl FnOnce(&mut Update<'_>)) {
        self.write_segment();
        crate::failure::point("switch");
        self.table.update(|update| {
            for entry in self.written {
                let born = update.tick();
                update.put(&Entry { born, ..entry });
            }
            switch(update);
        });
    }
}
