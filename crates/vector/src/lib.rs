//! Batches of values and the kernels that work on them. No PostgreSQL.

pub mod accumulate;
mod batch_buffer;
mod builder;
mod bytes;
pub mod catalog;
mod cpu;
pub mod functions;
pub mod group;
pub mod grouping;
pub mod interrupts;
pub mod join;
pub mod jsonb;
pub mod key;
pub mod lines;
pub mod mask;
pub mod numeric;
pub mod records;
mod reshape;
pub mod size;
mod sorting;
mod truth;
mod vector;
pub mod wire;

pub use batch_buffer::BatchBuffer;
pub use builder::VectorBuilder;
pub use bytes::{Bytes, BytesBuilder, Span, without_padding};
pub use size::{BATCH_BYTES, MOST_RESULT_BYTES};
pub use sorting::{Alphabet, Letters, Sorting, shared_start};
pub use truth::Truth;
pub use vector::{Batch, Data, Decimal, Dictionary, Kind, Scalar, Vector};

/// The most rows that a scan puts in one batch.
pub const BATCH_ROWS: usize = 2048;
