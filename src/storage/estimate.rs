//! How large a table is, from its metapage alone, and what autovacuum is told of it.

use ao_format::table::{EntryId, Metapage, PAGE_BYTES, PAYLOAD_BYTES, PageKind, RowNumber, TAIL_PAGE_ROWS, TailPage};

use super::pages::{self, OrDamaged};
use super::table::metapage;
use super::{SEGMENT_ROWS, Table};
use crate::pg::storage::buffer::SharedPage;
use crate::pg::storage::relation::Relation;

/// A heap row's header and line pointer.
pub const HEAP_ROW_OVERHEAD: u64 = 28;

#[derive(Clone, Copy, Default)]
pub struct Estimate {
    /// Live, as far as `VACUUM` or `ANALYZE` last saw.
    pub rows: f64,
    /// Dead ones too.
    pub stored_rows: u64,
    pub tail_rows: u64,
    /// The values before encoding, without headers.
    pub uncompressed_bytes: u64,
    pub stored_bytes: u64,
}

impl Estimate {
    /// The share of the rows that are in segment files.
    pub fn packed_share(&self) -> f64 {
        (self.stored_rows - self.tail_rows) as f64 / self.stored_rows.max(1) as f64
    }
}

pub fn estimate(relation: Relation) -> Estimate {
    let Some(meta) = metapage(relation) else { return Estimate::default() };
    let (mut tail_rows, mut tail_bytes) = (meta.tail_rows, meta.tail_pages * PAYLOAD_BYTES as u64);
    if let Some((rows, bytes)) = open_tail_page(relation, meta) {
        tail_rows -= u64::from(TAIL_PAGE_ROWS - rows);
        tail_bytes -= (PAYLOAD_BYTES - bytes) as u64;
    }
    let stored_rows = meta.segment_rows + tail_rows;
    Estimate {
        rows: stored_rows.saturating_sub(meta.unlive_rows) as f64,
        stored_rows,
        tail_rows,
        uncompressed_bytes: meta.segment_raw_bytes + tail_bytes,
        stored_bytes: (meta.segment_pages + meta.tail_pages) * PAGE_BYTES as u64,
    }
}

impl Table {
    /// No row has this number yet, nor a higher one.
    pub fn end_of_rows(&self) -> RowNumber {
        let meta = self.meta();
        let unused = open_tail_page(self.relation, meta).map_or(0, |(rows, _)| TAIL_PAGE_ROWS - rows);
        RowNumber(meta.next_row.0 - u64::from(unused))
    }
}

/// Its rows and their bytes.
fn open_tail_page(relation: Relation, meta: Metapage) -> Option<(u16, usize)> {
    let locked = (meta.open_tail != EntryId::default()).then(|| SharedPage::lock(relation, meta.open_tail_page))?;
    let page = pages::recognize(relation, &locked, PageKind::Tail, meta.open_tail)?;
    let page = TailPage::new(page).or_damaged(relation, locked.number());
    Some((page.row_count(), page.used_bytes()))
}

/// Lets the planner know what `VACUUM` or `ANALYZE` found.
pub fn record_live_rows(relation: Relation, live_rows: f64) {
    let estimate = estimate(relation);
    if estimate.rows != live_rows && estimate.stored_rows > 0 {
        let unlive_rows = estimate.stored_rows.saturating_sub(live_rows as u64);
        Table::open_stale(relation).update(|update| update.meta.unlive_rows = unlive_rows);
    }
}

/// A tail below this is not reported.
pub(super) const HARMLESS_TAIL_ROWS: u64 = 10_000;
/// This share of the table more brings autovacuum. It grows with the table, because `VACUUM` may read every index.
const SUMMONING_SHARE: f64 = 0.001;
const FEWEST_SUMMONING_ROWS: f64 = 10_000.0;
const MOST_SUMMONING_ROWS: f64 = 400_000.0;
/// What a small segment file costs a scan, in tail rows.
pub(super) const SMALL_SEGMENT_WEIGHT: u32 = 1000;

/// Autovacuum waits for a share of the table, which in a large one is far too long. So there, rows that wait to be
/// packed are reported as dead ones, each as this many.
pub fn unpacked_row_weight(relation: Relation, tail_rows: u64) -> f64 {
    if tail_rows <= HARMLESS_TAIL_ROWS {
        return 0.0;
    }
    let rows = f64::from(relation.class().reltuples);
    let summoning_rows = (rows * SUMMONING_SHARE).clamp(FEWEST_SUMMONING_ROWS, MOST_SUMMONING_ROWS);
    Some(relation.autovacuum_threshold() / summoning_rows).filter(|weight| *weight > 1.0).unwrap_or(0.0)
}

pub fn report_tail_growth(relation: Relation, new_rows: u64, tail_rows: u64) {
    relation.count_dead_rows((new_rows as f64 * unpacked_row_weight(relation, tail_rows)).ceil());
}

pub fn report_new_segment(relation: Relation, rows: u32) {
    if rows < SEGMENT_ROWS / 64 {
        report_tail_growth(relation, SMALL_SEGMENT_WEIGHT.into(), u64::MAX);
    }
}
