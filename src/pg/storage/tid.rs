//! Row numbers as PostgreSQL's tuple identifiers.

use ao_format::table::RowNumber;
use pgrx::pg_sys::{BlockIdData, ItemPointerData};

/// Few enough for TID bitmaps and GIN.
pub const ROWS_PER_BLOCK: u64 = 256;

/// What stands for the next version of a row that moved to another partition.
pub const MOVED_PARTITIONS: ItemPointerData = new(u32::MAX, 0xFFFD);

pub const fn new(block: u32, offset: u16) -> ItemPointerData {
    ItemPointerData { ip_blkid: BlockIdData { bi_hi: (block >> 16) as u16, bi_lo: block as u16 }, ip_posid: offset }
}

#[inline]
pub fn of(row: RowNumber) -> ItemPointerData {
    new((row.0 / ROWS_PER_BLOCK) as u32, (row.0 % ROWS_PER_BLOCK) as u16 + 1)
}

/// Reads a value of the type `tid`.
#[inline]
pub fn from_bytes(bytes: &[u8]) -> ItemPointerData {
    let [bi_hi, bi_lo, ip_posid] = bytemuck::pod_read_unaligned::<[u16; 3]>(bytes);
    ItemPointerData { ip_blkid: BlockIdData { bi_hi, bi_lo }, ip_posid }
}

#[inline]
pub fn block(tid: ItemPointerData) -> u32 {
    u32::from(tid.ip_blkid.bi_hi) << 16 | u32::from(tid.ip_blkid.bi_lo)
}

/// `None` for an identifier that no row can have.
#[inline]
pub fn row(tid: ItemPointerData) -> Option<RowNumber> {
    (1..=ROWS_PER_BLOCK).contains(&tid.ip_posid.into()).then(|| first_row_from(tid))
}

/// The first row whose identifier is not below `tid`.
#[inline]
pub fn first_row_from(tid: ItemPointerData) -> RowNumber {
    RowNumber(u64::from(block(tid)) * ROWS_PER_BLOCK + u64::from(tid.ip_posid.saturating_sub(1)).min(ROWS_PER_BLOCK))
}

/// The first row whose identifier is above `tid`.
pub fn first_row_after(tid: ItemPointerData) -> RowNumber {
    RowNumber(u64::from(block(tid)) * ROWS_PER_BLOCK + u64::from(tid.ip_posid).min(ROWS_PER_BLOCK))
}
