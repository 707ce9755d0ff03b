//! Writes rows of many transactions to new segment files, for `VACUUM` and for rewrites.

use std::ops::Range;

use ao_format::table::{Entry, Inserters, Origin, RowNumber, RowSet, Xid};
use ao_format::{ColumnSpec, Identity, Role, SegmentBuilder};
use ao_vector::{Batch, Kind, Scalar, VectorBuilder};

use super::segments::Finished;
use super::update::Update;
use super::{PartReader, SEGMENT_ROWS, Table, write_budget};
use crate::pg::options;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::xact;

/// Takes rows in the order of their numbers.
pub struct Packer {
    table: Table,
    /// Inserts before this are frozen.
    horizon: Xid,
    builder: SegmentBuilder,
    rows: RowSet,
    unfrozen: Option<(Xid, Xid)>,
    written: Vec<Entry>,
    /// Of the inserts that were not frozen before.
    pub newest_frozen: Xid,
}

fn new_builder(table: &Table) -> SegmentBuilder {
    let orientation = table.relation.orientation().expect("the relation is an AO table");
    let inserters = (Identity::of_rows(Role::INSERTER), ColumnSpec::new(Kind::Int));
    SegmentBuilder::with_hidden(orientation, options::column_specs(table.relation), vec![inserters])
}

impl Packer {
    pub fn new(table: &Table, horizon: Xid) -> Self {
        let builder = new_builder(table);
        Self {
            table: table.clone(),
            horizon,
            builder,
            rows: RowSet::default(),
            unfrozen: None,
            written: Vec::new(),
            newest_frozen: Xid::NONE,
        }
    }

    /// Notes the next row, and returns its value for the hidden column.
    #[inline]
    fn admit(&mut self, number: RowNumber, origin: Origin) -> Scalar<'static> {
        self.rows.push(number);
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
        if self.rows.rows() + rows as u32 > SEGMENT_ROWS || self.builder.memory() > write_budget() {
            self.write_segment();
        }
    }

    /// Copies one batch. `number` gives each row its number, from the one that it has.
    pub fn copy(
        &mut self,
        source: &mut PartReader,
        rows: Range<u32>,
        picked: &[u32],
        mut number: impl FnMut(RowNumber) -> RowNumber,
    ) {
        self.make_room(picked.len());
        let mut inserters = VectorBuilder::with_capacity(Kind::Int, picked.len());
        for position in picked.iter().map(|offset| rows.start + offset) {
            inserters.push(self.admit(number(source.row_number(position)), source.origin(position)));
        }
        let some = (picked.len() < rows.len()).then_some(picked);
        let columns =
            (0..self.table.relation.descriptor().columns()).map(|column| source.read(column, rows.clone(), some));
        self.builder.append(&Batch { len: picked.len(), columns: columns.chain([inserters.finish()]).collect() });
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
        if self.rows.rows() > 0 {
            let finished = Finished::new(std::mem::replace(&mut self.builder, new_builder(&self.table)));
            let inserters = Inserters::Many { unfrozen: self.unfrozen.take() };
            self.written.push(finished.write(&self.table, Xid::NONE, &std::mem::take(&mut self.rows), inserters));
        }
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
