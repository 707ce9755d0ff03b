//! Throw-away PostgreSQL servers with pg_ao in them, for tests and benchmarks.
//!
//! Servers run from a private copy of the installation that `PG_CONFIG` names, and listen only on a Unix socket in their
//! own directory. Whatever is not named `try_*` panics on failure, with the cause.

mod installation;
mod plan;
mod process;
mod released;
mod server;
mod session;
mod twins;

pub use installation::{Installation, project_root, release_directory};
pub use plan::Plan;
pub use process::{Run, process_kilobytes, wait_until};
pub use released::released_file;
pub use server::{Database, Server};
pub use session::{Outcome, Row, Session, SqlError};
pub use twins::{Twins, difference, forgive_rounding};

pub const AO_METHODS: [&str; 2] = ["ao_row", "ao_column"];
/// Heap comes first, since it gives the right answer.
pub const METHODS: [&str; 3] = ["heap", "ao_row", "ao_column"];

/// Settings that make the planner use three workers on a table of any size.
pub const FORCE_PARALLEL: &str = "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; \
     SET min_parallel_table_scan_size = 0; SET max_parallel_workers_per_gather = 3";

/// How much of something a seeded test does under `make test`, or under `make soak`.
pub fn quick_or_soak(quick: u64, soak: u64) -> u64 {
    if number_from_env("SOAK", 0) == 1 { soak } else { quick }
}

pub fn number_from_env(name: &str, default: u64) -> u64 {
    match std::env::var(name) {
        Ok(text) if !text.is_empty() => {
            text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}"))
        }
        _ => default,
    }
}
