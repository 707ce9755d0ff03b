//! Decides where blocks end.

use std::ops::Range;

use super::encoder::has_long_strings;
use super::pending::Pending;
use crate::{ColumnSpec, Orientation, ROW_ALIGNMENT};

/// Of `ao_row`, whose lookups read a whole row from few pages, and of tables so wide that pending values add up.
const SHORT_BLOCK_ROWS: u32 = 2048;
const MANY_COLUMNS: usize = 128;

/// With a `blocksize`, it is bytes that end a block.
const SIZED_BLOCK_ROWS: u32 = 32_768;
const BLOCKSIZES: (usize, usize) = (8 << 10, 2 << 20);

const DEFAULT_BYTES: usize = 512 << 10;
const DEFAULT_BYTES_PER_COLUMN: usize = 8 << 10;

/// Long strings go through a codec, so a lookup decompresses their whole block.
pub const LONG_STRINGS_BLOCK_BYTES: usize = 64 << 10;

/// Columns whose blocks hold the same rows and lie side by side: all of them in `ao_row`, one in `ao_column`.
pub struct Stream {
    pub columns: Range<usize>,
    /// The first row that is not yet in a block.
    pub first_row: u32,
    /// Of its blocks so far.
    pub size: u64,
    max_rows: u32,
    max_bytes: usize,
    is_sized: bool,
}

impl Stream {
    pub fn all(orientation: Orientation, specs: &[ColumnSpec]) -> Vec<Self> {
        let is_short = orientation == Orientation::Row || specs.len() > MANY_COLUMNS;
        let together = if orientation == Orientation::Row { specs.len().max(1) } else { 1 };
        let streams = specs.chunks(together).enumerate().map(|(stream, specs)| {
            let asked = specs.iter().filter_map(|spec| spec.block_bytes).min();
            let (max_rows, max_bytes) = match asked {
                Some(bytes) => (SIZED_BLOCK_ROWS, (bytes as usize).clamp(BLOCKSIZES.0, BLOCKSIZES.1)),
                None if is_short => (SHORT_BLOCK_ROWS, DEFAULT_BYTES.max(specs.len() * DEFAULT_BYTES_PER_COLUMN)),
                None => (ROW_ALIGNMENT, DEFAULT_BYTES),
            };
            let columns = stream * together..(stream + 1) * together;
            Self { columns, first_row: 0, size: 0, max_rows, max_bytes, is_sized: asked.is_some() }
        });
        streams.collect()
    }

    /// The row at which the pending block must end, if not sooner.
    pub fn row_limit(&self) -> u32 {
        (self.first_row / self.max_rows + 1).saturating_mul(self.max_rows)
    }

    /// How many bytes the pending block can still take. Below zero, its last row does not fit.
    pub fn room(&self, pending: &[Pending]) -> isize {
        self.max_bytes as isize - pending.iter().map(Pending::raw_bytes).sum::<usize>() as isize
    }

    /// How many of the `pending` rows should now become a block, if any.
    pub fn rows_to_cut(&self, pending: &[Pending]) -> Option<usize> {
        let rows = pending[0].rows();
        if self.room(pending) < 0 && rows > 1 {
            let fitting = rows as u32 - 1;
            if pending.iter().map(Pending::last_row_bytes).sum::<usize>() > self.max_bytes / 32 {
                return Some(fitting as usize);
            }
            // Edges at multiples of a power of two tend to be those of batches and chunks too.
            let step = 1 << fitting.ilog2();
            return Some(((self.first_row + fitting) / step * step - self.first_row) as usize);
        }
        let is_slow_to_look_up = |column: &Pending| {
            !self.is_sized && column.string_bytes() > LONG_STRINGS_BLOCK_BYTES && has_long_strings(column)
        };
        let is_full = self.first_row + rows as u32 == self.row_limit() || self.room(pending) < 0;
        (is_full || pending.iter().any(is_slow_to_look_up)).then_some(rows)
    }
}
