//! The columns of a scan, and the summaries of their blocks.

use std::ops::Range;
use std::rc::Rc;

use ao_format::documents::FieldSummary;
use ao_format::{BlockSummary, Bounds, Probe, ROW_ALIGNMENT, Sought, zone_of};
use ao_vector::{Data, Dictionary, Kind, Scalar, Vector, VectorBuilder};
use pgrx::pg_sys;

use super::paths::PathColumn;
use crate::executor::expression::{Blocks, Rows};
use crate::parallel::Scan;
use crate::pg::plan::{Expr, scans};
use crate::pg::storage::relation::Relation;
use crate::storage::{Part, PartReader};

#[derive(Clone)]
pub enum Column {
    Stored(usize),
    Path(Rc<PathColumn>),
    /// `ctid`.
    RowId,
    /// `tableoid`.
    TableId(pg_sys::Oid),
    /// In place of the first column that is fetched late.
    RowNumber,
    /// In place of the others.
    Omitted,
}

impl Column {
    pub fn of(var: Expr, table: Relation) -> Self {
        match var.cast::<pg_sys::Var>().expect("a scan's columns are plain").varattno {
            scans::ROW_ID => Self::RowId,
            scans::TABLE_ID => Self::TableId(table.oid()),
            attribute => Self::Stored(attribute as usize - 1),
        }
    }

    pub fn stored(&self) -> Option<usize> {
        if let Self::Stored(column) = *self { Some(column) } else { None }
    }

    pub fn path(&self) -> Option<&PathColumn> {
        if let Self::Path(column) = self { Some(column) } else { None }
    }

    pub fn is_deferred(&self) -> bool {
        matches!(self, Self::RowNumber | Self::Omitted)
    }

    fn read(&self, source: &mut PartRows<'_>, picked: Option<&[u32]>) -> Vector {
        let (part, rows) = (&mut *source.part, source.rows.clone());
        let len = picked.map_or(rows.len(), <[u32]>::len);
        let position = |row: usize| rows.start + picked.map_or(row as u32, |picked| picked[row]);
        let mut values = match *self {
            Self::Path(ref column) => return source.read_path(column, picked).unwrap_or_else(|| Vector::null(len)),
            Self::Stored(column) => return part.read(column, rows, picked),
            Self::TableId(table) => return Vector::constant(Scalar::Int((table.to_u32() as i32).into()), len),
            Self::Omitted => return Vector::null(len),
            Self::RowId => VectorBuilder::with_capacity(Kind::Bytes, len),
            Self::RowNumber => VectorBuilder::with_capacity(Kind::Int, len),
        };
        for number in (0..len).map(|row| part.row_number(position(row))) {
            if let Self::RowNumber = self {
                values.push(Scalar::Int(number.0 as i64));
            } else {
                let id = crate::pg::storage::tid::of(number);
                values.push(Scalar::Bytes(bytemuck::bytes_of(&[id.ip_blkid.bi_hi, id.ip_blkid.bi_lo, id.ip_posid])));
            }
        }
        values.finish()
    }
}

/// The rows of one batch.
pub struct PartRows<'a> {
    pub part: &'a mut PartReader,
    pub columns: &'a [Column],
    /// The columns to leave NULL.
    pub omitted: &'a [usize],
    pub rows: Range<u32>,
    /// How many tests were answered from encoded values.
    pub tests: u64,
    /// Whether the batch may be given up, and read again in smaller ones.
    pub may_decline: bool,
    /// What the columns of paths may still take. `None` once they have been too large.
    pub room: Option<usize>,
}

impl PartRows<'_> {
    fn read_path(&mut self, column: &PathColumn, picked: Option<&[u32]>) -> Option<Vector> {
        let room = self.room.take()?;
        let values = column.read(self, picked)?;
        let bytes = match &values.data {
            Data::Bytes(strings) if self.may_decline => strings.total_len(),
            _ => 0,
        };
        self.room = Some(room.checked_sub(bytes)?);
        Some(values)
    }
}

impl Rows for PartRows<'_> {
    fn load(&mut self, column: usize, picked: Option<&[u32]>) -> Vector {
        let column = if self.omitted.contains(&column) { &Column::Omitted } else { &self.columns[column] };
        column.read(self, picked)
    }

    fn has_declined(&self) -> bool {
        self.room.is_none()
    }

    fn test(&mut self, column: usize, probe: &Probe) -> Option<Vec<bool>> {
        let passes = match &self.columns[column] {
            Column::Path(path) => {
                let (stored, rows) = (path.extent(self.part, None)?.column?, self.rows.clone());
                self.part.with_reader(path.attribute, |reader, source| reader.test(source, stored, rows, probe))?
            }
            other => self.part.test(other.stored()?, self.rows.clone(), probe),
        };
        passes.inspect(|_| self.tests += 1)
    }
}

/// The summaries of a whole part, or of the blocks that hold the first of some rows.
pub struct Summaries<'a> {
    part: &'a mut PartReader,
    columns: &'a [Column],
    /// As far as every block that was asked for holds them.
    rows: Option<Range<u32>>,
    /// The last answer. The conditions on one column mostly come together.
    last: Option<(usize, BlockSummary)>,
}

impl<'a> Summaries<'a> {
    pub fn of_part(part: &'a mut PartReader, columns: &'a [Column]) -> Self {
        Self { part, columns, rows: None, last: None }
    }

    pub fn of_blocks(part: &'a mut PartReader, columns: &'a [Column], rows: Range<u32>) -> Self {
        Self { part, columns, rows: Some(rows), last: None }
    }

    /// The rows that all answers so far hold for. With no answer, those of the longest block of these columns, or else
    /// of the first column's.
    pub fn common_rows(&mut self, columns: impl Iterator<Item = usize>) -> Range<u32> {
        let rows = self.rows.clone().unwrap_or(0..self.part.rows());
        if self.last.is_some() {
            return rows;
        }
        let mut end = |column: &Column| match column {
            // The blocks of whole documents are short.
            Column::Path(_) => Some((rows.start + 1).next_multiple_of(ROW_ALIGNMENT)),
            _ => Some(self.part.block(column.stored()?, rows.start).rows.end),
        };
        let longest = columns.filter_map(|column| end(&self.columns[column])).max();
        let any = self.columns.last().filter(|last| last.path().is_some()).or(self.columns.first());
        rows.start..longest.or_else(|| end(any?)).map_or(rows.end, |end| end.min(rows.end))
    }

    /// A summary of just these rows for each column, if all are visible and blocks start and end with them.
    pub fn exactly(&mut self, columns: &[usize], rows: Range<u32>) -> Option<Vec<BlockSummary>> {
        let mut summary = |column: usize| {
            let mut summary =
                Some(self.part.block(column, rows.start)).filter(|first| first.rows.start == rows.start)?;
            while summary.rows.end < rows.end {
                summary.extend(&self.part.block(column, summary.rows.end));
            }
            (summary.rows.end == rows.end).then_some(summary)
        };
        let summaries = columns.iter().map(|&column| summary(self.columns[column].stored()?)).collect::<Option<_>>()?;
        self.part.visible(rows).is_none().then_some(summaries)
    }
}

impl Blocks for Summaries<'_> {
    fn summary(&mut self, column: usize) -> Option<BlockSummary> {
        if let Some(path) = self.columns[column].path() {
            // A condition asks only whether there are NULLs and other values, which two rows can show.
            let FieldSummary { may_be_null, may_be_present, bounds, .. } =
                path.extent(self.part, self.rows.as_mut())?;
            let nulls = if may_be_present { may_be_null.into() } else { 2 };
            return Some(BlockSummary { rows: 0..2, nulls, raw_bytes: 0, bounds, sum: None });
        }
        let column = self.columns[column].stored()?;
        let Some(rows) = &mut self.rows else { return Some(self.part.summary(column)) };
        self.last.take_if(|(known, _)| *known != column);
        let (_, block) = self.last.get_or_insert_with(|| (column, self.part.block(column, rows.start)));
        rows.end = rows.end.min(block.rows.end);
        Some(block.clone())
    }

    fn dictionary(&mut self, column: usize) -> Option<Rc<Dictionary>> {
        let Some(path) = self.columns[column].path() else {
            return self.part.dictionary(self.columns[column].stored()?, self.rows.as_ref()?.start);
        };
        let (position, stored) = (self.rows.as_ref()?.start, path.extent(self.part, self.rows.as_mut())?.column?);
        self.part.with_reader(path.attribute, |reader, source| reader.segment().dictionary(source, stored, position))?
    }

    fn may_hold(&mut self, column: usize, sought: &Sought) -> Option<bool> {
        let zones = self.part.zones_with(self.columns[column].stored()?, sought)?;
        let Some(rows) = &mut self.rows else { return Some(zones.any()) };
        rows.end = rows.end.min(zone_of(rows.start).end);
        Some(zones.include(rows.start))
    }
}

/// Whether a column's values rise from the table's first block to its last, where those do not overlap. Every process
/// of a scan finds the same, since segment files do not change.
pub fn ascends(scan: &mut Scan, column: usize) -> Option<bool> {
    let parts = &scan.layout().parts;
    let files: Vec<_> = (0..parts.len()).filter(|&index| matches!(parts[index], Part::Segment(_))).collect();
    let first = files.iter().find_map(|&index| Some(scan.open_part(index)?.block(column, 0)))?;
    let last = files.iter().rev().find_map(|&index| {
        let part = scan.open_part(index)?;
        Some(part.block(column, part.rows().checked_sub(1)?))
    })?;
    let is_below = |left: Bounds, right: Bounds| match (left, right) {
        (Bounds::Int(_, max), Bounds::Int(min, _)) | (Bounds::Decimal { max, .. }, Bounds::Decimal { min, .. }) => {
            max < min
        }
        (Bounds::Float(_, max), Bounds::Float(min, _)) => max < min,
        (Bounds::Bytes { max, .. }, Bounds::Bytes { min, .. }) => *max < *min,
        _ => false,
    };
    let (first, last) = (first.bounds?, last.bounds?);
    is_below(first, last).then_some(true).or(is_below(last, first).then_some(false))
}
