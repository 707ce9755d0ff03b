//! Custom scan nodes that pass batches to each other.

pub mod aggregate;
mod child;
mod counters;
pub mod cte;
mod driver;
mod exchange;
pub mod expression;
mod input;
pub mod join;
pub mod lookup;
pub mod memo;
pub mod operator;
mod output;
mod partitioner;
mod portions;
mod provider;
mod replay;
mod request;
mod results;
pub mod scan;
pub mod sort;
mod spool;
pub mod top_n;
pub mod unnest;
pub mod unpivot;
pub mod window;
pub mod write;

pub use provider::path;
pub use results::Results;

pub fn install() {
    provider::register::<aggregate::Aggregate>();
    provider::register::<cte::Cte>();
    provider::register::<join::HashJoin>();
    provider::register::<lookup::Lookup>();
    provider::register::<memo::Memo>();
    provider::register::<scan::TableScan>();
    provider::register::<sort::Sort>();
    provider::register::<top_n::TopN>();
    provider::register::<top_n::per_group::TopPerGroup>();
    provider::register::<window::Window>();
    provider::register::<unnest::Unnest>();
    provider::register::<unpivot::Unpivot>();
    crate::pg::plan::custom_path::register_interposed::<write::Write>();
    ao_vector::interrupts::check_with(crate::pg::check_for_interrupts);
    keep_batch_memory();
}

/// Vectors are allocated and freed for each batch, and glibc would hand their memory back to the system each time. Once
/// it has seen a block of this size freed, it keeps twice as much.
fn keep_batch_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(ao_vector::BATCH_BYTES)));
}
