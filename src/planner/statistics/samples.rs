//! Samples that are taken while planning, and what each backend remembers of them.

use std::cell::RefCell;

use foldhash::HashMap;
use pgrx::pg_sys::Oid;

use crate::pg::Snapshot;
use crate::pg::plan::Root;
use crate::pg::storage::relation::Relation;
use crate::planner::costs::small_input_rows;
use crate::storage::{self, ColumnSample, Table};

/// A column is sampled again once its table has grown or shrunk by this share.
const STALE_SHARE: f64 = 0.1;
/// A level with thousands of partitions is not searched for a large one each time that a column is asked about.
const SEARCHED_TABLES: usize = 64;

#[derive(PartialEq, Eq, Hash)]
struct SampledColumn {
    table: Oid,
    file: u64,
    column: usize,
    type_oid: Oid,
    collation: Oid,
}

/// What has been made of the samples of up to `MOST` columns, each with the rows that its table had.
pub(super) struct Samples<T, const MOST: usize>(RefCell<HashMap<SampledColumn, (f64, Option<T>)>>);

impl<T: Clone, const MOST: usize> Samples<T, MOST> {
    pub(super) fn new() -> Self {
        Self(RefCell::default())
    }

    /// `None` where a sample would not pay, or the user may not read all of the column. `make` gets the table's rows too.
    pub(super) fn get(
        &self,
        root: Root,
        relation: Relation,
        column: usize,
        make: impl FnOnce(ColumnSample, f64) -> Option<T>,
    ) -> Option<T> {
        let rows = storage::estimate(relation).rows;
        // Where all tables are small, no plan takes as long as a sample does.
        let sizes = root.tables().take(SEARCHED_TABLES).map(|table| table.tuples);
        let pays = rows > 0.0 && sizes.chain([rows]).any(|rows| rows >= small_input_rows());
        // The planner hands the values to any function that the query calls.
        let may_hide_rows = root.qual_security_level > 0 || root.may_be_behind_barrier();
        if !pays || may_hide_rows || !relation.is_column_readable(column) {
            return None;
        }
        let (table, attribute) = (Table::open(relation), &relation.descriptor().attributes()[column]);
        let (type_oid, collation) = (attribute.atttypid, attribute.attcollation);
        let key = SampledColumn { table: relation.oid(), file: table.meta().file_id, column, type_oid, collation };
        if let Some((_, made)) = self.0.borrow().get(&key).filter(|(then, _)| (rows - then).abs() <= STALE_SHARE * then)
        {
            return made.clone();
        }
        let made = table.sample(column, Snapshot::active()?).and_then(|sample| make(sample, rows));
        let mut all = self.0.borrow_mut();
        if all.len() >= MOST {
            all.clear();
        }
        all.insert(key, (rows, made.clone()));
        made
    }
}
