//! Statistics of columns that were never analyzed, from a small sample and the footers.

use super::samples::Samples;
use crate::pg::plan::Root;
use crate::pg::plan::supplied_statistics::Statistics;
use crate::pg::storage::relation::Relation;

thread_local!(static STATISTICS: Samples<Statistics, 2048> = Samples::new());

pub fn supply(root: Root, table: Relation, column: usize) -> Option<Statistics> {
    STATISTICS.with(|known| {
        known.get(root, table, column, |sample, rows| {
            Statistics::of(table, column, &sample.values, rows, sample.most_distinct)
        })
    })
}
