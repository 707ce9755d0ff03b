//! Steps through a scan row by row, in either direction, decoding a batch at a time.

use std::ops::Range;

use crate::parallel::Scan;
use crate::pg::check_for_interrupts;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::{Decoded, Slot};
use crate::storage::{PartReader, Positions, RowHeader, RowNumber};

/// A `LIMIT` or a cursor may want only a few rows, so the first batch is short.
const FIRST_ROWS: u32 = 32;

/// Some rows of one batch, decoded.
pub struct Window {
    start: u32,
    /// Offsets from `start`, unless all `len` rows are there.
    picked: Option<Vec<u32>>,
    pub len: usize,
    columns: Decoded,
}

impl Window {
    /// Decodes the columns that the slot wants.
    pub fn load(part: &mut PartReader, rows: Range<u32>, picked: Option<Vec<u32>>, slot: Slot) -> Self {
        let (descriptor, len) = (slot.descriptor(), picked.as_ref().map_or(rows.len(), Vec::len));
        let read = |column| (column, descriptor.value_type(column), part.read(column, rows.clone(), picked.as_deref()));
        let columns = if len == 0 { Vec::new() } else { slot.wanted_columns().map(read).collect() };
        Self { start: rows.start, picked, len, columns: Decoded::new(columns) }
    }

    #[inline]
    fn position(&self, index: usize) -> u32 {
        self.start + self.picked.as_ref().map_or(index as u32, |picked| picked[index])
    }

    #[inline]
    pub fn store_values(&self, index: usize, slot: Slot) {
        slot.store_decoded(&self.columns, index);
    }

    #[inline]
    pub fn store(&self, index: usize, part: &mut PartReader, relation: Relation, slot: Slot) -> RowHeader {
        self.store_values(index, slot);
        let header = part.header(self.position(index));
        slot.identify(relation, header.number, header.system_columns());
        header
    }
}

/// Cuts `rows` into batches of the columns that the slot wants.
pub fn batches(part: &mut PartReader, mut rows: Range<u32>, slot: Slot) -> Vec<Range<u32>> {
    part.use_descriptor(slot.descriptor());
    let (columns, mut batches): (Vec<_>, _) = (slot.wanted_columns().collect(), Vec::new());
    while !rows.is_empty() {
        let end = part.batch_end(&columns, rows.clone());
        batches.push(std::mem::replace(&mut rows.start, end)..end);
    }
    batches
}

/// The next of `len` places. `None` stands before the first or after the last, whichever is being left.
#[inline]
fn step(at: Option<usize>, len: usize, forward: bool) -> Option<usize> {
    let next = if forward { at.map_or(0, |at| at + 1) } else { at.unwrap_or(len).checked_sub(1)? };
    (next < len).then_some(next)
}

pub struct Cursor {
    pub relation: Relation,
    pub scan: Scan,
    pub is_shared: bool,
    /// Only these rows are returned.
    pub limits: Option<Range<RowNumber>>,
    /// Where those rows are in the open part.
    within_limits: Option<Positions>,
    chunk: Option<usize>,
    batches: Vec<Range<u32>>,
    batch: Option<usize>,
    window: Option<Window>,
    row: Option<usize>,
}

impl Cursor {
    pub fn new(relation: Relation, scan: Scan, is_shared: bool) -> Self {
        Self {
            relation,
            scan,
            is_shared,
            limits: None,
            within_limits: None,
            chunk: None,
            batches: Vec::new(),
            batch: None,
            window: None,
            row: None,
        }
    }

    pub fn rewind(&mut self) {
        self.scan.rescan();
        self.batches.clear();
        (self.chunk, self.batch, self.window, self.row) = (None, None, None, None);
    }

    /// The share of the chunks that lie behind.
    pub fn progress(&self) -> f64 {
        self.scan.chunks_passed() as f64 / f64::from(self.scan.chunk_count().max(1))
    }

    #[inline]
    pub fn next(&mut self, forward: bool, slot: Slot) -> Option<RowHeader> {
        loop {
            if let Some(window) = &self.window {
                self.row = step(self.row, window.len, forward);
                if let Some(row) = self.row {
                    return Some(window.store(row, self.scan.part(), self.relation, slot));
                }
            }
            if self.next_window(forward, slot).is_none() {
                self.scan.rest();
                slot.clear();
                return None;
            }
        }
    }

    /// Of the present row, in its part.
    pub fn position(&self) -> Option<u32> {
        Some(self.window.as_ref()?.position(self.row?))
    }

    fn next_window(&mut self, forward: bool, slot: Slot) -> Option<()> {
        self.window = None;
        let rows = loop {
            check_for_interrupts();
            self.batch = step(self.batch, self.batches.len(), forward);
            if let Some(batch) = self.batch {
                break self.batches[batch].clone();
            }
            self.batches.clear();
            let rows = self.next_chunk(forward)?;
            self.batches = batches(self.scan.part(), rows, slot);
            self.batches.retain(|rows| self.within_limits.as_ref().is_none_or(|within| within.meet(rows.clone())));
            if let (Some(0), Some(first)) = (self.chunk, self.batches.first_mut())
                && first.len() > FIRST_ROWS as usize
            {
                let start = first.start;
                first.start += FIRST_ROWS;
                self.batches.insert(0, start..start + FIRST_ROWS);
            }
        };
        let mut visible = self.scan.part().visible(rows.clone());
        if let Some(within) = &self.within_limits {
            visible = within.narrow(rows.clone(), visible);
        }
        self.window = Some(Window::load(self.scan.part(), rows, visible, slot));
        Some(())
    }

    fn next_chunk(&mut self, forward: bool) -> Option<Range<u32>> {
        if self.is_shared {
            return self.scan.next_chunk();
        }
        if let Some(limits) = self.limits.clone() {
            return self.next_part_within(limits, forward);
        }
        loop {
            self.chunk = step(self.chunk, self.scan.chunk_count() as usize, forward);
            if let Some(rows) = self.scan.open_chunk(self.chunk?) {
                return Some(rows);
            }
        }
    }

    /// Under limits, each part counts as one chunk.
    fn next_part_within(&mut self, limits: Range<RowNumber>, forward: bool) -> Option<Range<u32>> {
        loop {
            self.chunk = step(self.chunk, self.scan.layout().parts.len(), forward);
            let index = self.chunk?;
            let span = self.scan.layout().parts[index].span();
            if limits.start < span.end
                && span.start < limits.end
                && let Some(part) = self.scan.open_part(index)
            {
                return Some(self.within_limits.insert(part.positions_of(limits)).range.clone());
            }
        }
    }
}
