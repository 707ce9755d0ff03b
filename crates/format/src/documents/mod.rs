//! `jsonb` by column.
//!
//! The frequent paths of a column's documents form a tree. Each node has a column with the type of its value in every
//! row, and columns for its strings, numbers and containers. An object is stored without the keys that have nodes.

mod cast;
mod condition;
mod field;
mod jsonpath;
mod read;
mod rebuild;
mod tree;

pub use self::cast::{Cast, Target};
pub use self::condition::Condition;
pub use self::field::{Field, FieldSummary, Found};
pub use self::jsonpath::JsonPath;
pub(crate) use self::rebuild::{Cells, Rebuilder};
pub(crate) use self::tree::{Holding, MOST_DEPTH, ROOT, Tree, UNSPLIT};

/// The keys that lead from a document to one of its values.
pub type Keys = Vec<Vec<u8>>;

/// A larger document is stored whole.
pub(crate) const MOST_SPLIT_BYTES: usize = 4 << 20;
