//! Tail pages: rows of many transactions, one after another.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::page::PAYLOAD_AT;
use super::{EntryId, Origin, PAGE_BYTES, Page, PageKind, PageNumber, Patch, RowNumber, Xid};
use crate::Damage;

/// The most rows in one tail page.
pub const TAIL_PAGE_ROWS: u16 = 256;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TailHeader {
    first_row: RowNumber,
    rows: u16,
    /// Where the next row goes.
    end: u16,
    /// The rows of earlier transactions are frozen, or have lost their id if they were aborted.
    frozen_before: Xid,
    closed: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RowHeader {
    xid: Xid,
    speculative_token: u32,
    command: u32,
    len: u16,
    overflows: u16,
}

const ROWS_AT: usize = PAYLOAD_AT + size_of::<TailHeader>();

/// The values of a tail row, as [`super::push_value`] writes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TailRecord<T> {
    Inline(T),
    /// In the pages of another entry.
    Overflow {
        entry: EntryId,
        len: u64,
    },
}

impl TailRecord<&[u8]> {
    pub const MOST_INLINE_BYTES: usize = PAGE_BYTES - ROWS_AT - size_of::<RowHeader>();
}

#[derive(Clone, Copy)]
pub struct TailRow<'a> {
    pub number: RowNumber,
    pub origin: Origin,
    pub record: TailRecord<&'a [u8]>,
    offset: usize,
}

#[derive(Clone, Copy)]
pub struct TailPage<'a> {
    page: Page<'a>,
    header: TailHeader,
}

impl<'a> TailPage<'a> {
    #[inline]
    pub fn new(page: Page<'a>) -> Result<Self, Damage> {
        let header: TailHeader = page.read(PAYLOAD_AT);
        if header.rows > TAIL_PAGE_ROWS || !(ROWS_AT..=PAGE_BYTES).contains(&header.end.into()) {
            return Err(Damage("a tail page is out of its bounds".into()));
        }
        Ok(Self { page, header })
    }

    /// Fails unless its rows are the first of those that the directory has given it.
    #[inline]
    pub fn within(self, rows: Range<RowNumber>) -> Result<Self, Damage> {
        if self.header.first_row != rows.start || self.end_row() > rows.end {
            return Err(Damage("a tail page's row numbers differ from the directory's".into()));
        }
        Ok(self)
    }

    /// A page with its first row.
    pub fn create(
        owner: EntryId,
        number: PageNumber,
        first_row: RowNumber,
        origin: Origin,
        record: TailRecord<&[u8]>,
    ) -> Patch {
        let empty = TailHeader { first_row, rows: 0, end: ROWS_AT as u16, frozen_before: Xid::NONE, closed: 0 };
        let replace = |parts: &[(usize, &[u8])]| Patch::replace(PageKind::Tail, owner, number, parts);
        with_row_parts(empty, origin, record, replace).expect("a record fits in an empty page")
    }

    pub fn row_count(self) -> u16 {
        self.header.rows
    }

    /// The number that the next row gets.
    pub fn end_row(self) -> RowNumber {
        self.header.first_row.plus(self.header.rows)
    }

    pub fn used_bytes(self) -> usize {
        usize::from(self.header.end) - ROWS_AT
    }

    /// `None` when the page is full or closed.
    pub fn append(self, origin: Origin, record: TailRecord<&[u8]>) -> Option<Patch> {
        with_row_parts(self.header, origin, record, |parts| Patch::amend(self.page, parts))
    }

    pub fn close(self) -> Patch {
        Patch::amend(self.page, &[(PAYLOAD_AT, bytemuck::bytes_of(&TailHeader { closed: 1, ..self.header }))])
    }

    /// Makes the outcome of the transactions before `horizon` part of the page. `aborted` are their rows that failed.
    pub fn freeze(self, horizon: Xid, aborted: &[TailRow<'_>]) -> Patch {
        // PostgreSQL's horizon can move back, and what has been frozen must stay so.
        let header = TailHeader { frozen_before: horizon.newer(self.header.frozen_before), ..self.header };
        let mut parts = vec![(PAYLOAD_AT, bytemuck::bytes_of(&header))];
        parts.extend(aborted.iter().map(|row| (row.offset, bytemuck::bytes_of(&Xid::NONE))));
        Patch::amend(self.page, &parts)
    }

    /// Confirms a speculative insert, or takes it back.
    pub fn settle(self, row: TailRow<'_>, keep: bool) -> Patch {
        let xid_and_token = [if keep { row.origin.xid.0 } else { Xid::NONE.0 }, 0];
        Patch::amend(self.page, &[(row.offset, bytemuck::bytes_of(&xid_and_token))])
    }

    pub fn rows(self) -> impl Iterator<Item = Result<TailRow<'a>, Damage>> {
        let mut offset = ROWS_AT;
        (0..self.header.rows).map(move |index| self.next_row(index, &mut offset))
    }

    pub fn find(self, row: RowNumber) -> Result<Option<TailRow<'a>>, Damage> {
        if !(self.header.first_row..self.end_row()).contains(&row) {
            return Ok(None);
        }
        let (index, mut offset) = ((row.0 - self.header.first_row.0) as u16, ROWS_AT);
        for _ in 0..index {
            offset += size_of::<RowHeader>() + self.split_row(offset)?.1.len();
        }
        self.next_row(index, &mut offset).map(Some)
    }

    #[inline]
    fn split_row(self, offset: usize) -> Result<(RowHeader, &'a [u8]), Damage> {
        let rest = self.page.0[..self.header.end.into()].get(offset..);
        let split = rest.and_then(|rest| rest.split_at_checked(size_of::<RowHeader>())).and_then(|(header, rest)| {
            let header: RowHeader = bytemuck::pod_read_unaligned(header);
            Some((header, rest.get(..header.len.into())?))
        });
        split.ok_or_else(|| Damage("a tail row runs past the end of its page".into()))
    }

    #[inline]
    fn next_row(self, index: u16, next_offset: &mut usize) -> Result<TailRow<'a>, Damage> {
        let offset = *next_offset;
        let (header, bytes) = self.split_row(offset)?;
        *next_offset += size_of::<RowHeader>() + bytes.len();
        let record = match header.overflows {
            0 => TailRecord::Inline(bytes),
            _ => {
                let stub = bytemuck::try_pod_read_unaligned(bytes);
                let [entry, len]: [u64; 2] =
                    stub.map_err(|_| Damage("an overflow row's stub has the wrong length".into()))?;
                TailRecord::Overflow { entry: EntryId(entry), len }
            }
        };
        let RowHeader { xid, command, speculative_token, .. } = header;
        let frozen = xid != Xid::NONE && xid.precedes(self.header.frozen_before);
        let origin = Origin { xid, command, frozen, speculative_token };
        Ok(TailRow { number: self.header.first_row.plus(index), origin, record, offset })
    }
}

/// Calls `write` with what adding a row changes, if there is room for it.
fn with_row_parts(
    header: TailHeader,
    origin: Origin,
    record: TailRecord<&[u8]>,
    write: impl FnOnce(&[(usize, &[u8])]) -> Patch,
) -> Option<Patch> {
    let stub;
    let (bytes, overflows) = match record {
        TailRecord::Inline(bytes) => (bytes, 0),
        TailRecord::Overflow { entry, len } => {
            stub = [entry.0, len];
            (bytemuck::bytes_of(&stub), 1)
        }
    };
    let (row_at, values_at) = (usize::from(header.end), usize::from(header.end) + size_of::<RowHeader>());
    if header.closed != 0 || header.rows == TAIL_PAGE_ROWS || values_at + bytes.len() > PAGE_BYTES {
        return None;
    }
    let header = TailHeader { rows: header.rows + 1, end: (values_at + bytes.len()) as u16, ..header };
    let Origin { xid, command, speculative_token, .. } = origin;
    let row = RowHeader { xid, speculative_token, command, len: bytes.len() as u16, overflows };
    Some(write(&[(PAYLOAD_AT, bytemuck::bytes_of(&header)), (row_at, bytemuck::bytes_of(&row)), (values_at, bytes)]))
}
