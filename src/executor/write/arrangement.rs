//! Puts the columns of a partitioned table in the order of a partition's.

use ao_vector::{Batch, Vector};

use crate::pg::storage::relation::Relation;

/// For a partition, where the root table has each of its columns.
pub struct Arrangement(Option<Vec<Option<usize>>>);

impl Arrangement {
    pub fn new(root: Relation, relation: Relation) -> Self {
        let (own, roots) = (relation.descriptor(), root.descriptor());
        let source = |column| {
            let name = own.name(column);
            let mut candidates = (column.min(roots.columns())..roots.columns()).chain(0..roots.columns());
            candidates.find(|&other| !own.is_dropped(column) && roots.name(other) == name)
        };
        Self((relation.oid() != root.oid()).then(|| (0..own.columns()).map(source).collect()))
    }

    /// Takes rows with the root table's columns.
    pub fn apply(&self, rows: Batch) -> Batch {
        let Some(sources) = &self.0 else { return rows };
        let column = |source: &Option<usize>| source.map_or(Vector::null(rows.len), |at| rows.columns[at].clone());
        Batch { len: rows.len, columns: sources.iter().map(column).collect() }
    }
}
