//! The chunks of a scan. Every process works them out from the same two numbers, and so gets the same ones.

use std::ops::Range;

use ao_format::ROW_ALIGNMENT;
use ao_format::table::PAGE_BYTES;
use ao_vector::BATCH_ROWS;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::storage::{Part, Table};

const TARGET_CHUNKS: u64 = 2048;
const MAX_CHUNK_BYTES: u64 = 32 << 20;
/// A chunk of the tail is copied out of its pages at once.
const MAX_TAIL_PAGES: u64 = 64;

static MIN_CHUNK_BYTES: GucSetting<i32> = GucSetting::<i32>::new(512 << 10);

pub fn define_settings() {
    GucRegistry::define_int_guc(
        c"ao.min_chunk_size",
        c"The smallest share of a scan that a process claims, before compression.",
        c"For developers: a lower value gives small tables many chunks.",
        &MIN_CHUNK_BYTES,
        1,
        MAX_CHUNK_BYTES as i32,
        GucContext::Userset,
        GucFlags::UNIT_BYTE,
    );
}

/// What fixes a layout.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pin {
    /// By the directory's clock. Entries that exist at this moment stay until the scan's snapshot is gone.
    moment: u64,
    min_chunk_bytes: u64,
}

impl Pin {
    pub fn now(table: &Table) -> Self {
        Self { moment: table.meta().clock, min_chunk_bytes: MIN_CHUNK_BYTES.get() as u64 }
    }
}

#[derive(Clone)]
pub struct Chunk {
    pub part: usize,
    /// Positions in a segment file. `None` stands for a whole group of tail pages.
    pub rows: Option<Range<u32>>,
}

pub struct Layout {
    pub parts: Vec<Part>,
    pub chunks: Vec<Chunk>,
    /// Whether a few chunks at most share a block of `ao_column`.
    pub has_large_chunks: bool,
}

impl Layout {
    pub fn now(table: &Table) -> Self {
        Self::new(table, Pin::now(table))
    }

    pub(super) fn new(table: &Table, pin: Pin) -> Self {
        let entries = table.stored_at(pin.moment);
        let files = || entries.iter().filter_map(|entry| entry.segment());
        let rows: u64 = files().map(|file| u64::from(file.rows)).sum();
        let bytes: u64 = files().map(|file| file.raw_bytes).sum::<u64>().max(rows);
        let tail_bytes = ((entries.len() - files().count()) * PAGE_BYTES) as u64;
        let chunk_bytes = ((bytes + tail_bytes) / TARGET_CHUNKS).clamp(pin.min_chunk_bytes, MAX_CHUNK_BYTES);
        let chunk_rows = (u128::from(chunk_bytes) * u128::from(rows) / u128::from(bytes.max(1))).max(1) as u64;

        let parts = Part::group(entries, (chunk_bytes / PAGE_BYTES as u64).clamp(1, MAX_TAIL_PAGES) as usize);
        let mut chunks = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            match part {
                Part::Tail(_) => chunks.push(Chunk { part: index, rows: None }),
                Part::Segment(_) => {
                    chunks.extend(divide(part.rows(), chunk_rows).map(|rows| Chunk { part: index, rows: Some(rows) }))
                }
            }
        }
        Self { parts, chunks, has_large_chunks: chunk_rows >= BATCH_ROWS as u64 }
    }
}

/// Cuts a segment file every `chunk_rows` on average, at the block edges or batch edges that are nearest.
fn divide(rows: u64, chunk_rows: u64) -> impl Iterator<Item = Range<u32>> {
    let is_near_enough = |step: &u64| chunk_rows * 4 >= step * 3;
    let step = [ROW_ALIGNMENT.into(), BATCH_ROWS as u64].into_iter().find(is_near_enough).unwrap_or(1);
    let chunk_rows = chunk_rows.max(step);
    let edge = move |chunk: u64| ((chunk * chunk_rows + step / 2) / step * step).min(rows) as u32;
    (0..).map(move |chunk| edge(chunk)..edge(chunk + 1)).take_while(|rows| !rows.is_empty())
}
