//! `ANALYZE` samples the pages of the file. Page `b` of `n` stands for the `b`-th of `n` slices of the rows.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use ao_format::table::Xid;

use super::cursor::{Window, batches};
use crate::parallel::Scan;
use crate::pg::Snapshot;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::table_am::{AnalyzeScan, RowCounts};
use crate::storage::{self, Life, Part};

/// A compressed page holds many rows. All are counted, but only about this many times the sample are decoded.
const OVERSAMPLING: f64 = 1.5;

/// How many of `rows` come before the slice that `page` stands for.
pub fn slice_start(page: u32, pages: u32, rows: u64) -> u64 {
    (u128::from(rows) * u128::from(page.min(pages)) / u128::from(pages.max(1))) as u64
}

pub struct Sampler {
    relation: Relation,
    scan: Scan,
    /// Where each part ends, with all parts laid end to end.
    part_ends: Vec<u64>,
    pages: u32,
    slice: Range<u64>,
    /// The batches of the open part that are still to come, the next one last.
    batches: Vec<Range<u32>>,
    window: Option<(Window, usize)>,
    thinning: Thinning,
    tail_weight: f64,
    seen_rows: u64,
    live_rows: u64,
}

/// Keeps each row with the same chance.
struct Thinning {
    chance: f64,
    random: RandomState,
    draws: u64,
    rows_to_skip: u64,
}

impl Thinning {
    #[inline]
    fn keeps(&mut self) -> bool {
        if self.rows_to_skip > 0 {
            self.rows_to_skip -= 1;
            return false;
        }
        self.draws += 1;
        let uniform = 1.0 - (self.random.hash_one(self.draws) >> 11) as f64 / (1u64 << 53) as f64;
        self.rows_to_skip = (uniform.ln() / (1.0 - self.chance).ln()) as u64;
        true
    }
}

impl Sampler {
    /// Moves to the next part that the slice overlaps, and returns how many dead rows to count for it.
    fn next_part(&mut self, slot: Slot) -> Option<f64> {
        if self.slice.is_empty() {
            return None;
        }
        let index = self.part_ends.partition_point(|end| *end <= self.slice.start);
        let part = self.scan.layout().parts[index].clone();
        let (part_start, end) = (self.part_ends[index] - part.rows(), self.part_ends[index].min(self.slice.end));
        let offsets = std::mem::replace(&mut self.slice.start, end) - part_start..end - part_start;
        let Some(reader) = self.scan.open_part(index) else {
            self.seen_rows += offsets.end - offsets.start;
            return Some((offsets.end - offsets.start) as f64);
        };
        // The reader of tail pages leaves aborted rows out, and an open page has fewer rows than numbers.
        let position = |offset: u64| (offset * u64::from(reader.rows()) / part.rows()) as u32;
        let rows = position(offsets.start)..position(offsets.end);
        self.seen_rows += rows.len() as u64;
        let weight = if matches!(part, Part::Tail(_)) { self.tail_weight * rows.len() as f64 } else { 0.0 };
        self.batches = batches(reader, rows, slot);
        self.batches.reverse();
        Some(weight)
    }

    /// Returns how many live and dead rows the batch has.
    fn load(&mut self, rows: Range<u32>, horizon: Xid, slot: Slot) -> (usize, usize) {
        let reader = self.scan.part();
        let mut picked = reader.visible(rows.clone()).unwrap_or_else(|| (0..rows.len() as u32).collect());
        let mut dead = 0;
        if !reader.is_plain() {
            picked.retain(|offset| {
                let life = reader.header(rows.start + offset).life(horizon);
                dead += usize::from(matches!(life, Life::Departed | Life::Dead));
                life == Life::Live
            });
        }
        let live = picked.len();
        self.live_rows += live as u64;
        picked.retain(|_| self.thinning.keeps());
        self.window = Some((Window::load(reader, rows, Some(picked), slot), 0));
        (live, dead)
    }
}

impl AnalyzeScan for Sampler {
    fn begin(relation: Relation) -> Self {
        let scan = Scan::uncounted(relation, Snapshot::any(), None);
        let ends = scan.layout().parts.iter().scan(0, |end, part| {
            *end += part.rows();
            Some(*end)
        });
        let (pages, wanted, estimate) =
            (relation.page_count(), relation.sample_size() as f64, storage::estimate(relation));
        let offered = estimate.rows * (wanted / f64::from(pages)).min(1.0);
        // A table that is not much larger than the sample gives all its rows, as a heap would.
        let chance = if offered > 4.0 * wanted { OVERSAMPLING * wanted / offered } else { 1.0 };
        Self {
            relation,
            part_ends: ends.collect(),
            scan,
            pages,
            slice: 0..0,
            batches: Vec::new(),
            window: None,
            thinning: Thinning { chance, random: RandomState::new(), draws: 0, rows_to_skip: 0 },
            tail_weight: storage::unpacked_row_weight(relation, estimate.tail_rows),
            seen_rows: 0,
            live_rows: 0,
        }
    }

    fn start_page(&mut self, page: u32) {
        let rows = self.part_ends.last().copied().unwrap_or(0);
        self.slice = slice_start(page, self.pages, rows)..slice_start(page + 1, self.pages, rows);
    }

    fn next_row(&mut self, horizon: Xid, counts: RowCounts<'_>, slot: Slot) -> bool {
        slot.use_for_sample();
        loop {
            if let Some((window, next)) = self.window.as_mut().filter(|(window, next)| *next < window.len) {
                window.store(*next, self.scan.part(), self.relation, slot);
                *next += 1;
                return true;
            }
            if let Some(rows) = self.batches.pop() {
                let (live_rows, dead_rows) = self.load(rows, horizon, slot);
                *counts.live += live_rows as f64;
                *counts.dead += dead_rows as f64;
            } else if let Some(dead_rows) = self.next_part(slot) {
                *counts.dead += dead_rows;
            } else {
                slot.clear();
                return false;
            }
        }
    }

    fn finish(&self) {
        if self.seen_rows > 0 {
            let live_share = self.live_rows as f64 / self.seen_rows as f64;
            storage::record_live_rows(
                self.relation,
                (storage::estimate(self.relation).stored_rows as f64 * live_share).round(),
            );
        }
    }
}
