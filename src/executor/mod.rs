//! Custom scan nodes that pass batches to each other.

pub mod aggregate;
mod exchange;
pub mod expression;
pub mod input;
pub mod join;
pub mod node;
mod outlet;
mod output;
mod portions;
mod replay;
pub mod request;
pub mod scan;
pub mod sort;
pub mod top_n;

pub fn install() {
    <aggregate::Aggregate as node::CustomScan>::register();
    <join::HashJoin as node::CustomScan>::register();
    <scan::TableScan as node::CustomScan>::register();
    <sort::Sort as node::CustomScan>::register();
    <top_n::TopN as node::CustomScan>::register();
    ao_vector::interrupts::check_with(crate::pg::check_for_interrupts);
    keep_batch_memory();
}

/// Vectors are allocated and freed for each batch, and glibc would hand their memory back to the system each time. Once
/// it has seen a block of this size freed, it keeps twice as much.
fn keep_batch_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(ao_vector::BATCH_BYTES)));
}
