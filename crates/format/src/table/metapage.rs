//! The metapage, and the chain of pages that holds the directory's log. The metapage is the first of them.

use bytemuck::{Pod, Zeroable};

use super::page::PAYLOAD_AT;
use super::{EntryId, PAGE_BYTES, Page, PageKind, PageNumber, Patch, RowNumber};

/// What this build writes. It reads every earlier version too.
pub const FORMAT_VERSION: u32 = 2;

const METAPAGE_AT: usize = PAYLOAD_AT;
const NEXT_PAGE_AT: usize = 248;
const LOG_AT: usize = 256;
pub const LOG_BYTES_PER_PAGE: usize = PAGE_BYTES - LOG_AT;

/// The fields of the metapage. All zeroes stand for a table with no pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Metapage {
    /// No segment file of the table has a later one.
    pub version: u32,
    /// The tail page that takes new rows, or zero.
    pub open_tail_page: PageNumber,
    pub open_tail: EntryId,
    /// Random, and new whenever the file starts again from no pages.
    pub file_id: u64,
    /// Goes up whenever the log is written afresh. It is the owner of the log's other pages.
    pub generation: u64,
    pub log_bytes: u64,
    /// The last entry id or moment that was given out.
    pub clock: u64,
    pub next_row: RowNumber,
    pub segment_rows: u64,
    /// The size of the segment files' values before encoding.
    pub segment_raw_bytes: u64,
    pub segment_pages: u64,
    /// In closed tail pages.
    pub tail_rows: u64,
    pub tail_pages: u64,
    /// How many stored rows were not live when `VACUUM` or `ANALYZE` last looked.
    pub unlive_rows: u64,
    /// Rows that have died since the indexes were last cleaned.
    pub unswept_rows: u64,
}

impl Metapage {
    pub const NUMBER: PageNumber = PageNumber(0);
    pub const OWNER: EntryId = EntryId(0);

    /// Where in the page the fields are, and their words.
    #[inline]
    pub fn image(&self) -> (usize, [u64; size_of::<Self>() / 8]) {
        (METAPAGE_AT, bytemuck::cast(*self))
    }

    #[inline]
    pub fn read(page: Page<'_>) -> Self {
        page.read(METAPAGE_AT)
    }

    pub fn write(&self, page: Page<'_>) -> Patch {
        Patch::amend(page, &[(METAPAGE_AT, bytemuck::bytes_of(self))])
    }

    /// Changes the fields, and adds to the log that the metapage holds.
    pub fn write_and_append(&self, page: LogPage<'_>, at: usize, log: &[u8], next: PageNumber) -> Patch {
        let [log, next] = LogPage::parts(at, log, &next);
        Patch::amend(page.0, &[(METAPAGE_AT, bytemuck::bytes_of(self)), log, next])
    }

    /// A metapage whose log starts afresh.
    pub fn write_afresh(&self, log: &[u8], next: PageNumber) -> Patch {
        let [log, next] = LogPage::parts(0, log, &next);
        Patch::replace(
            PageKind::Metapage,
            Self::OWNER,
            Self::NUMBER,
            &[(METAPAGE_AT, bytemuck::bytes_of(self)), log, next],
        )
    }
}

/// The metapage or a later page of the log.
#[derive(Clone, Copy)]
pub struct LogPage<'a>(pub Page<'a>);

impl<'a> LogPage<'a> {
    fn parts<'b>(at: usize, log: &'b [u8], next: &'b PageNumber) -> [(usize, &'b [u8]); 2] {
        [(LOG_AT + at, log), (NEXT_PAGE_AT, bytemuck::bytes_of(next))]
    }

    pub fn log(self) -> &'a [u8] {
        &self.0.0[LOG_AT..]
    }

    /// Meaningful only when the log is longer than this page reaches.
    pub fn next(self) -> PageNumber {
        self.0.read(NEXT_PAGE_AT)
    }

    pub fn append(self, at: usize, log: &[u8], next: PageNumber) -> Patch {
        Patch::amend(self.0, &Self::parts(at, log, &next))
    }

    pub fn create(generation: u64, number: PageNumber, log: &[u8], next: PageNumber) -> Patch {
        Patch::replace(PageKind::Log, EntryId(generation), number, &Self::parts(0, log, &next))
    }
}
