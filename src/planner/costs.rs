//! What work on batches costs, in the planner's units.

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::pg::plan::paths;

/// The share of PostgreSQL's price for a tuple or an operator that the same work costs on batches.
pub const BATCH_DISCOUNT: f64 = 0.1;

/// The price of one operator on one row of a batch, which takes about a nanosecond.
pub fn step() -> f64 {
    paths::prices().operator * BATCH_DISCOUNT
}

/// What the leader does alone before workers join in. The price of starting them was set for work that goes row by row.
pub fn head_start() -> f64 {
    5.0 * paths::prices().parallel_setup
}

static SMALL_INPUT_ROWS: GucSetting<i32> = GucSetting::<i32>::new(10_000);

pub fn define_settings() {
    GucRegistry::define_int_guc(
        c"ao.small_input_rows",
        c"Below this many rows, sorts, set operations and WITH queries are left to PostgreSQL.",
        c"For developers: a lower value vectorizes them on small tables.",
        &SMALL_INPUT_ROWS,
        0,
        i32::MAX,
        GucContext::Userset,
        GucFlags::default(),
    );
}

/// With fewer there is little to gain, and rows that SQL leaves unordered are better left in heap's order.
pub fn small_input_rows() -> f64 {
    SMALL_INPUT_ROWS.get().into()
}
