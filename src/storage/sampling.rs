//! A small sample of one column, which the planner can afford to take.

use ao_format::{BlockSummary, Bounds, ROW_ALIGNMENT};
use ao_vector::key::hash_int;
use ao_vector::{Vector, VectorBuilder};

use super::visibility::sees_change;
use super::{Part, PartReader, Table, sees_insert};
use crate::pg::{self, Snapshot};

/// The rows are cut into this many slices. Each gives a few from one place, so that few blocks are opened.
const SLICES: u64 = 256;
const ROWS_PER_SLICE: u64 = 8;
/// Blocks of values that are wider on average take too long to read.
const WIDEST_BYTES: u64 = 256;

pub struct ColumnSample {
    /// In the order of their rows.
    pub values: Vector,
    /// How many integers lie within the footers' bounds, if the sample has met every footer.
    pub most_distinct: Option<f64>,
}

impl Table {
    /// Takes only rows that the snapshot sees. The same table always gives the same sample.
    pub fn sample(&self, column: usize, snapshot: Snapshot) -> Option<ColumnSample> {
        let mut parts = Part::group(self.stored_at(self.meta().clock), 1);
        parts.retain(|part| part.may_be_visible(snapshot));
        let mut chosen = choose_rows(parts.iter().map(Part::rows).sum()).into_iter().peekable();
        let mut values = VectorBuilder::new(self.relation.descriptor().value_type(column).kind());
        let (mut start, mut footers) = (0, Vec::new());
        for part in &parts {
            let end = start + part.rows();
            let mut positions: Vec<u32> =
                std::iter::from_fn(|| chosen.next_if(|&row| row < end)).map(|row| (row - start) as u32).collect();
            start = end;
            if positions.is_empty() {
                continue;
            }
            let mut reader = PartReader::open(self, part, snapshot);
            positions.retain(|&position| position < reader.rows() && self.is_seen(&mut reader, position, snapshot));
            if positions.is_empty() {
                continue;
            }
            let footer = reader.summary(column);
            if footer.raw_bytes > WIDEST_BYTES * footer.rows.len() as u64 {
                return None;
            }
            footers.push(footer);
            for near in positions.chunk_by(|left, right| left / ROW_ALIGNMENT == right / ROW_ALIGNMENT) {
                pg::check_for_interrupts();
                let offsets: Vec<u32> = near.iter().map(|position| position - near[0]).collect();
                let read = reader.read(column, near[0]..near[near.len() - 1] + 1, Some(&offsets));
                (0..read.len).for_each(|row| values.push(read.get(row)));
            }
        }
        let most_distinct = integers_within(&footers).filter(|_| footers.len() == parts.len());
        Some(ColumnSample { values: values.finish(), most_distinct })
    }

    fn is_seen(&self, reader: &mut PartReader, position: u32, snapshot: Snapshot) -> bool {
        reader.is_plain() || {
            let header = reader.header(position);
            sees_insert(snapshot, header.origin)
                && !header.mark.is_some_and(|mark| sees_change(self.relation, snapshot, mark))
        }
    }
}

/// Ascending positions among `rows`.
fn choose_rows(rows: u64) -> Vec<u64> {
    if rows <= SLICES * ROWS_PER_SLICE {
        return (0..rows).collect();
    }
    let window = (rows / SLICES).min(ROW_ALIGNMENT as u64);
    let row = |draw: u64| draw / ROWS_PER_SLICE * rows / SLICES + hash_int(draw as i64) % window;
    let mut chosen: Vec<u64> = (0..SLICES * ROWS_PER_SLICE).map(row).collect();
    chosen.sort_unstable();
    chosen.dedup();
    chosen
}

fn integers_within(footers: &[BlockSummary]) -> Option<f64> {
    let bounds = footers.iter().filter_map(|footer| match footer.bounds? {
        Bounds::Int(least, greatest) => Some((least, greatest)),
        _ => None,
    });
    let (least, greatest) = bounds.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)))?;
    Some(greatest.abs_diff(least) as f64 + 1.0)
}
