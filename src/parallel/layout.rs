//! The chunks of a scan. Every process works them out from the same two numbers, and so gets the same ones.

use std::ops::Range;

use ao_format::ROW_ALIGNMENT;
use ao_format::table::PAGE_BYTES;
use ao_vector::BATCH_ROWS;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::pg::shared_memory::shareable;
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

shareable! {
    /// What fixes a layout.
    #[derive(Clone, Copy)]
    pub struct Pin {
        /// By the directory's clock. Entries that exist at this moment stay until the scan's snapshot is gone.
        moment: u64,
        min_chunk_bytes: u64,
    }
}

impl Pin {
    pub fn now(table: &Table) -> Self {
        Self { moment: table.meta().clock, min_chunk_bytes: MIN_CHUNK_BYTES.get() as u64 }
    }
}

pub struct Chunk {
    pub part: usize,
    /// Positions in a segment file. `None` stands for a whole group of tail pages.
    pub rows: Option<Range<u32>>,
}

pub struct Layout {
    pub parts: Vec<Part>,
    /// For each part, the chunks that it and those before it have.
    chunks_so_far: Vec<usize>,
    cuts: Cuts,
    /// Of a segment file, on average.
    pub chunk_rows: u64,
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
        let cuts = Cuts::every(chunk_rows);
        let chunks_so_far = parts.iter().scan(0, |count, part| {
            *count += if let Part::Segment(_) = part { cuts.count(part.rows()) } else { 1 };
            Some(*count)
        });
        Self { chunks_so_far: chunks_so_far.collect(), parts, cuts, chunk_rows }
    }

    pub fn chunk_count(&self) -> usize {
        self.chunks_so_far.last().copied().unwrap_or(0)
    }

    pub fn chunk(&self, index: usize) -> Chunk {
        let part = self.chunks_so_far.partition_point(|count| *count <= index);
        let within = index - part.checked_sub(1).map_or(0, |before| self.chunks_so_far[before]);
        let edge = |chunk| self.cuts.edge(chunk).min(self.parts[part].rows()) as u32;
        Chunk { part, rows: matches!(self.parts[part], Part::Segment(_)).then(|| edge(within)..edge(within + 1)) }
    }
}

/// Cuts a segment file every `chunk_rows` on average, at the block edges or batch edges that are nearest.
struct Cuts {
    chunk_rows: u64,
    step: u64,
}

impl Cuts {
    fn every(chunk_rows: u64) -> Self {
        let is_near_enough = |step: &u64| chunk_rows * 4 >= step * 3;
        let step = [ROW_ALIGNMENT.into(), BATCH_ROWS as u64].into_iter().find(is_near_enough).unwrap_or(1);
        Self { chunk_rows: chunk_rows.max(step), step }
    }

    fn edge(&self, chunk: usize) -> u64 {
        (chunk as u64 * self.chunk_rows + self.step / 2) / self.step * self.step
    }

    /// The chunks whose first edge lies below `rows`.
    fn count(&self, rows: u64) -> usize {
        rows.next_multiple_of(self.step).saturating_sub(self.step / 2).div_ceil(self.chunk_rows) as usize
    }
}
