//! The columns of a join's build rows.

use std::rc::Rc;

use super::Array;
use crate::wire::Layout;
use crate::{Batch, Data, Dictionary, Vector, batch_buffer};

/// Up to this many rows, strings come out as codes, so that the nodes above work once for each build row.
const DICTIONARY_ROWS: usize = 1 << 17;
/// Up to this many rows, each process copies a shared table.
const COPIED_ROWS: usize = 1 << 15;

/// The rows that one process contributed to a shared table: a written batch, which is read in place.
pub struct Slab {
    first_row: u32,
    bytes: Array<u8>,
    layout: Layout,
}

impl Slab {
    pub fn new(first_row: u32, bytes: Array<u8>) -> Self {
        Self { first_row, layout: Layout::of(&bytes), bytes }
    }
}

pub enum Store {
    Private(Batch),
    /// In the order of their rows.
    Shared(Vec<Slab>),
}

impl Store {
    pub fn private(mut rows: Batch) -> Self {
        for column in &mut rows.columns {
            if column.len <= DICTIONARY_ROWS && matches!(column.data, Data::Bytes(_)) {
                let codes = Rc::new((0..column.len as u32).collect());
                let dictionary = Dictionary::new(column.clone());
                *column = Vector { len: column.len, data: Data::Dictionary { codes, dictionary }, nulls: None };
            }
        }
        Self::Private(rows)
    }

    /// Small tables are copied, since private columns are faster to read.
    pub fn shared(mut slabs: Vec<Slab>, rows: usize, width: usize) -> Self {
        slabs.sort_by_key(|slab| slab.first_row);
        let shared = Self::Shared(slabs);
        if rows > COPIED_ROWS {
            return shared;
        }
        let all: Vec<u32> = (0..rows as u32).collect();
        Self::private(Batch { len: rows, columns: (0..width).map(|column| shared.take(column, &all)).collect() })
    }

    /// Reorders pairs of rows as [`Store::take`] needs them.
    pub(super) fn arrange(&self, probe_rows: &mut Vec<u32>, build_rows: &mut Vec<u32>) {
        let Self::Shared(slabs) = self else { return };
        if slabs.len() < 2 {
            return;
        }
        // Each pair is written whether or not it belongs to the slab, which needs one more place and no branch.
        let (mut probes, mut builds) = (vec![0; build_rows.len() + 1], vec![0; build_rows.len() + 1]);
        let mut placed = 0;
        for (position, slab) in slabs.iter().enumerate() {
            let len = slabs.get(position + 1).map_or(u32::MAX, |next| next.first_row) - slab.first_row;
            for (&probe, &build) in probe_rows.iter().zip(build_rows.iter()) {
                (probes[placed], builds[placed]) = (probe, build);
                placed += usize::from(build.wrapping_sub(slab.first_row) < len);
            }
        }
        probes.truncate(placed);
        builds.truncate(placed);
        (*probe_rows, *build_rows) = (probes, builds);
    }

    /// One column of `rows`, which are ascending or arranged.
    pub(super) fn take(&self, column: usize, mut rows: &[u32]) -> Vector {
        let slabs = match self {
            Self::Private(batch) => return batch.columns[column].take(rows),
            Self::Shared(slabs) => slabs,
        };
        let len = rows.len();
        let mut parts = Vec::new();
        for slab in slabs.iter().rev() {
            let inside;
            (rows, inside) = rows.split_at(rows.partition_point(|&row| row < slab.first_row));
            if !inside.is_empty() {
                let offsets: Vec<u32> = inside.iter().map(|row| row - slab.first_row).collect();
                parts.push(slab.layout.take(&slab.bytes, column, &offsets));
            }
        }
        parts.reverse();
        batch_buffer::concat(&parts, len)
    }
}
