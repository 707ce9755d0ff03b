//! Custom scan nodes that pass batches to each other.

mod exchange;
