//! What a node may ask of the nodes below it, so that they do less.

use std::rc::Rc;

use ao_format::BlockSummary;
use ao_vector::Vector;

use super::expression::{Projection, RuntimeFilter};

/// Is given a count of rows, and a summary of exactly those rows for each column asked for.
pub type SummarySink = Rc<dyn Fn(u32, &[BlockSummary]) -> Accounted>;

/// What a sink has taken from summaries.
pub enum Accounted {
    /// The rows are not to come as batches.
    Rows,
    /// They are, but with NULL in these, which are positions among the columns asked for.
    Columns(Vec<usize>),
}

/// Columns that a scan leaves out of its batches, to be fetched for the few rows that are kept.
pub struct Deferral {
    /// The first holds row numbers, and the others NULL.
    pub columns: Vec<usize>,
    /// Gets the values of `columns` for row numbers.
    pub fetch: Box<Fetch>,
}

type Fetch = dyn FnMut(&[i64]) -> Vec<Vector>;

/// It is made before the first batch, and holds until the next rescan.
#[derive(Clone)]
pub enum Request {
    Filter {
        column: usize,
        filter: Rc<dyn RuntimeFilter>,
    },
    /// Where it is easy, return the rows with the least values of a column first, or those with the greatest.
    Order {
        column: usize,
        is_descending: bool,
    },
    /// Offer runs of rows that are all visible and all pass the filter to `sink`, instead of reading them.
    Summaries {
        columns: Vec<usize>,
        sink: SummarySink,
    },
}

impl Request {
    /// The same request in terms of a projection's input. `sees_filter` says whether whoever takes it up knows of
    /// every filter between itself and that projection.
    pub(super) fn through(self, projection: &Projection, sees_filter: bool) -> Option<Self> {
        Some(match self {
            Self::Filter { column, filter } => Self::Filter { column: projection.source(column)?, filter },
            Self::Order { column, is_descending } => Self::Order { column: projection.source(column)?, is_descending },
            Self::Summaries { .. } if !sees_filter || projection.can_fail() => return None,
            Self::Summaries { columns, sink } => {
                let columns = columns.into_iter().map(|column| projection.source(column)).collect::<Option<_>>()?;
                Self::Summaries { columns, sink }
            }
        })
    }
}
