//! What `ao.convert` needs of PostgreSQL, to fill a copy of a table that is in use and exchange their files.

pub mod change_log;
pub mod locks;
pub mod partitions;
pub mod procedure;
pub mod progress;
pub mod row_map;
mod swap;
pub mod work_tables;
pub mod writer;

use pgrx::pg_sys::ItemPointerData;

use crate::pg::storage::tid;

/// Where a version of a row is, in a table of any access method: its `ctid`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    block: u32,
    offset: u16,
}

impl Place {
    fn of(tid: ItemPointerData) -> Self {
        Self { block: tid::block(tid), offset: tid.ip_posid }
    }

    fn tid(self) -> ItemPointerData {
        tid::new(self.block, self.offset)
    }
}
