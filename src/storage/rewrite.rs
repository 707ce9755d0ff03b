//! Fills a table's new file for `VACUUM FULL` and `CLUSTER`. Nobody else uses either file meanwhile.

use std::ops::Range;

use ao_format::table::{Mark, Origin, RowNumber, Successor, Xid};
use ao_vector::Batch;
use foldhash::HashMap;

use super::changes::{mark_for, standing_holders};
use super::packer::{self, Packer};
use super::{Life, PartReader, RowHeader, Table};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;

pub struct Rewrite {
    new: Table,
    horizon: Xid,
    packer: Packer,
    numbering: Numbering,
    /// The marks that old snapshots still need, by old row number.
    marks: Vec<(RowNumber, Mark)>,
    pub dead_rows: u64,
    pub departed_rows: u64,
}

struct Numbering {
    next: RowNumber,
    /// The new numbers of the rows that marks belong to or point at.
    wanted: HashMap<RowNumber, Option<RowNumber>>,
}

impl Numbering {
    fn assign(&mut self, old: RowNumber) -> RowNumber {
        let new = self.next;
        self.next = new.plus(1u8);
        if let Some(wanted) = self.wanted.get_mut(&old) {
            *wanted = Some(new);
        }
        new
    }
}

impl Rewrite {
    pub fn new(old: Relation, new: Relation, horizon: Xid) -> Self {
        let mut marks = Vec::new();
        Table::open(old).for_each_mark(RowNumber(0)..RowNumber(u64::MAX), |number, mark| {
            let origin = Origin { frozen: true, ..Origin::new(Xid::NONE, 0) };
            if (RowHeader { number, origin, mark: Some(mark) }).life(horizon) != Life::Dead
                && !standing_holders(Some(mark)).is_empty()
            {
                marks.push((number, mark));
            }
        });
        let successor = |mark: Mark| if let Successor::Row(row) = mark.successor() { Some(row) } else { None };
        let wanted =
            marks.iter().flat_map(|(row, mark)| [Some(*row), successor(*mark)]).flatten().map(|row| (row, None));
        let numbering = Numbering { next: RowNumber(0), wanted: wanted.collect() };
        let new = Table::open(new);
        Self {
            packer: Packer::new(&new, horizon, true),
            new,
            horizon,
            numbering,
            marks,
            dead_rows: 0,
            departed_rows: 0,
        }
    }

    /// Whether the row must be copied. Counts it.
    pub fn keeps(&mut self, header: RowHeader) -> bool {
        let life = header.life(self.horizon);
        self.dead_rows += u64::from(life == Life::Dead);
        self.departed_rows += u64::from(life == Life::Departed);
        life != Life::Dead
    }

    /// Those of some rows that must be copied. The table's columns come first.
    pub fn read_batch(&mut self, source: &mut PartReader, rows: Range<u32>) -> Batch {
        let mut picked = source.visible(rows.clone()).unwrap_or_else(|| (0..rows.len() as u32).collect());
        picked.retain(|offset| self.keeps(source.header(rows.start + offset)));
        packer::read(source, self.new.relation.descriptor().columns(), rows, &picked)
    }

    /// Takes rows that [`Self::read_batch`] gave, in any order.
    pub fn copy_batch(&mut self, rows: Batch) {
        self.packer.append(rows, |old| self.numbering.assign(old));
    }

    pub fn copy_row(&mut self, old: RowNumber, origin: Origin, slot: Slot) {
        self.packer.push(self.numbering.assign(old), origin, slot);
    }

    pub fn copied_rows(&self) -> u64 {
        self.numbering.next.0
    }

    pub fn finish(self) {
        let (rows, departed_rows) = (self.copied_rows(), self.departed_rows);
        if rows == 0 {
            return;
        }
        self.packer.finish(|update| {
            update.take_row_numbers(rows);
            update.meta.unlive_rows = departed_rows;
        });
        let renumber = |old: RowNumber| self.numbering.wanted[&old];
        let mut marks: Vec<_> = self.marks.iter().filter_map(|(row, mark)| Some((renumber(*row)?, *mark))).collect();
        marks.sort_unstable_by_key(|(row, _)| *row);
        for (row, mark) in marks {
            crate::pg::check_for_interrupts();
            let holders: Vec<_> = standing_holders(Some(mark)).into_iter().map(|(holder, _)| holder).collect();
            let change = mark.change().map(|(command, successor)| match successor {
                Successor::Row(next) => (command, renumber(next).map_or(Successor::None, Successor::Row)),
                other => (command, other),
            });
            crate::pg::storage::xact::prepare_to_hold_rows();
            self.new.replace_mark(row, None, mark_for(&holders, change)).expect("nobody else uses the new file");
        }
    }
}
