//! The pages of a table: what surrounds its segment files. `docs/format-pages.md` gives every layout.

mod entry;
mod marks;
mod metapage;
mod numbers;
mod page;
mod row_bits;
mod row_set;
mod space;
mod tail;
mod tail_row;

pub use entry::{Content, Entry, Extent, Inserters, Record, Retirement, SegmentFile};
pub use marks::{Leaf, LockMode, Mark, Successor};
pub use metapage::{FORMAT_VERSION, LOG_BYTES_PER_PAGE, LogPage, Metapage};
pub use numbers::{EntryId, Origin, PageNumber, RowNumber, Xid};
pub use page::{Header, PAGE_BYTES, PAYLOAD_BYTES, Page, PageKind, Patch};
pub use row_bits::{RANGE_ROWS, RowBits, RowRange};
pub use row_set::RowSet;
pub use space::FreeSpace;
pub use tail::{TAIL_PAGE_ROWS, TailPage, TailRecord, TailRow};
pub use tail_row::{RowReader, push_value};
