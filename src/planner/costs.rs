//! What work on batches costs, in the planner's units.

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

use super::yields_batches;
use crate::pg::plan::{Path, paths};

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

/// What PostgreSQL charges for tuples that pass through Subquery Scans and Appends, where our nodes pass batches.
pub fn relay_saving(path: Path) -> f64 {
    let own = |tuples: f64| tuples * paths::prices().tuple * (1.0 - BATCH_DISCOUNT);
    let saving = if !yields_batches(path) {
        0.0
    } else if let Some(projection) = path.cast::<pg_sys::ProjectionPath>() {
        relay_saving(projection.subpath())
    } else if let Some(subquery) = path.cast::<pg_sys::SubqueryScanPath>() {
        own(path.rows).min(path.total_cost - subquery.subpath().total_cost) + relay_saving(subquery.subpath())
    } else if let Some(append) = path.cast::<pg_sys::AppendPath>() {
        own(path.rows / 2.0) + append.subpaths().iter().map(relay_saving).sum::<f64>()
    } else {
        0.0
    };
    saving.min(path.total_cost * (1.0 - BATCH_DISCOUNT))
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
