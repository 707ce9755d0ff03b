//! Tools such as pg_repack exchange two tables' files, and leave each table its access method.
//!
//! A transaction that would so give a file to a method that cannot read it is stopped before it commits. 0.1.0 let it
//! pass, so a table in that state is recognised too.

use std::ptr::null_mut;

use ao_format::table::{Metapage, PAGE_BYTES, Page, PageKind};
use foldhash::HashMap;
use pgrx::PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED;
use pgrx::pg_sys::{self, Oid};

use crate::pg::options::catalog::Table;
use crate::pg::storage::buffer::SharedPage;
use crate::pg::storage::relation::Relation;
use crate::pg::{Error, extension};

/// Raises an error if the transaction has passed a file between an AO table and one of another kind.
pub(in crate::pg) fn check_transaction() {
    let changed = changed_relations();
    if changed.len() < 2 || !extension::exists() {
        return;
    }
    let mut owners = HashMap::default();
    for table in changed.into_iter().flat_map(Table::versions_in_transaction) {
        let Some(file) = table.file() else { continue };
        let other: Table = *owners.entry(file).or_insert(table);
        if other.oid() != table.oid() && other.is_ao() != table.is_ao() {
            let [one, other] = [other, table].map(|table| table.name().to_string_lossy().into_owned());
            Error::new(ERRCODE_FEATURE_NOT_SUPPORTED, format!("cannot swap the files of \"{one}\" and \"{other}\""))
                .detail("Only one of the tables is append-optimized, so neither could read the other's file.")
                .hint("Give the working copy the access method of the original, or use VACUUM FULL.")
                .raise();
        }
    }
}

/// Every change to a row of `pg_class` queues an invalidation of its relation.
fn changed_relations() -> Vec<Oid> {
    let mut messages = null_mut();
    // SAFETY: no subtransaction is open before a commit. The array is as long as the count, and its tag says what a
    // message is.
    let mut relations: Vec<Oid> = unsafe {
        let count = pg_sys::xactGetCommittedInvalidationMessages(&mut messages, &mut false);
        let messages = (0..count as usize).map(|index| &*messages.add(index));
        let is_of_relation =
            |message: &&pg_sys::SharedInvalidationMessage| i32::from(message.id) == pg_sys::SHAREDINVALRELCACHE_ID;
        messages.filter(is_of_relation).map(|message| message.rc.relId).collect()
    };
    relations.sort_unstable_by_key(|relation| relation.to_u32());
    relations.dedup();
    relations
}

impl Relation {
    /// Raises an error if the table has been given the file of one of another kind.
    pub fn require_own_file(self) {
        if self.has_pages() {
            self.require_own_first_page(Page(SharedPage::lock(self, Metapage::NUMBER).bytes()));
        }
    }

    #[cold]
    pub fn require_own_first_page(self, page: Page) {
        let (table, file) = match self.is_ao() {
            true if has_heap_rows(page.0) => ("append-optimized table", "a heap table"),
            false if page.is(PageKind::Metapage, Metapage::OWNER, Metapage::NUMBER) => {
                ("table", "an append-optimized table")
            }
            _ => return,
        };
        Error::swapped_file(format!("{table} \"{}\" has the file of {file}", self.name()))
            .detail("A tool such as pg_repack has swapped in a copy that it made with another access method.")
            .raise()
    }
}

/// On a heap page, a line pointer leads to the row at `pd_upper`. On ours, `pd_upper` is the end of the page.
fn has_heap_rows(page: &[u8; PAGE_BYTES]) -> bool {
    const LINE_POINTERS_AT: usize = 24;
    let [lower, upper] = [12, 14].map(|at| usize::from(u16::from_le_bytes([page[at], page[at + 1]])));
    let leads_to_upper = |pointer: &[u8; 4]| {
        let bits = u32::from_le_bytes(*pointer);
        (bits & 0x7FFF, bits >> 15 & 3) == (upper as u32, pg_sys::LP_NORMAL)
    };
    (lower..PAGE_BYTES).contains(&upper)
        && page.get(LINE_POINTERS_AT..lower).is_some_and(|pointers| pointers.as_chunks().0.iter().any(leads_to_upper))
}
