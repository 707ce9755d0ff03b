//! The measurements. They run in the order of `Part`, which puts those that change the tables last.

mod churn;
mod documents;
mod exports;
mod features;
mod loader;
mod logical;
mod queries;
mod rows;
mod scans;
mod skipping;
mod steady;
mod storage;
mod writes;

use std::fs;

use ao_tests::Server;
use clap::ValueEnum;

use crate::dataset::Dataset;
use crate::lab::Lab;
use crate::{Options, duckdb, timing};

const SETTINGS: [&str; 6] = [
    "shared_buffers = 4GB",
    "work_mem = 256MB",
    "maintenance_work_mem = 256MB",
    "max_parallel_workers_per_gather = 1",
    "max_parallel_maintenance_workers = 1",
    "max_wal_size = 16GB",
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Sizes and COPY times
    Storage,
    /// Each codec on lineitem
    Codecs,
    /// Writer memory with 1,000 partitions
    Partitions,
    /// pg_aoload beside psql and pgloader
    Loader,
    /// Parallel speed-up, and full scans of ao_row
    Scans,
    /// Sort keys and Bloom filters
    Skipping,
    /// The 24 events queries
    Events,
    /// The same at the default work_mem
    LowMemory,
    /// The same on 1,000 rows
    SmallTable,
    /// Twenty queries over an unordered table of trips
    Trips,
    /// Fifty reports on a product's activity: windows, percentiles, collations, everyday functions, arrays and jsonb
    Reports,
    /// The 22 TPC-H queries, without indexes and with them
    Tpch,
    /// The 99 TPC-DS queries: without indexes, at the default work_mem, without ANALYZE, and with primary keys
    Tpcds,
    /// Thirty queries as ORMs, BI tools and dbt write them
    Models,
    /// jsonb by column, and numeric with no declared scale
    Documents,
    /// COPY TO and pg_aoexport beside DuckDB
    Exports,
    /// CREATE TABLE AS, INSERT, UPDATE, DELETE, MERGE and COPY FROM beside DuckDB
    Writes,
    /// Lookups, changes, index builds and ANALYZE
    Rows,
    /// One-row transactions, deleted rows and steady updates
    Churn,
    /// Queries after a minute of one-row changes
    Steady,
    /// WAL and write times under wal_level = logical, and a subscriber's backlog
    Logical,
    /// Dumps, sorts, windows, jsonb, wide tables, partitions, rewrites and cold reads
    Features,
}

impl Options {
    fn tpch(&self) -> Dataset {
        Dataset::Tpch { scale: self.scale }
    }

    fn chooses(&self, number: usize) -> bool {
        self.queries.is_empty() || self.queries.contains(&number)
    }

    fn events(&self) -> Dataset {
        Dataset::Scripted { name: "events", rows: self.events }
    }
}

/// Returns whether all answers were right.
pub fn run(options: &Options) -> bool {
    let tuning = if options.default_settings { &[] } else { SETTINGS.as_slice() };
    let given = options.settings.iter().map(String::as_str);
    let settings: Vec<&str> = ["jit = on"].iter().chain(tuning).copied().chain(given).collect();
    // Page checksums would cost heap more than us.
    let server = Server::start_without_checksums(&settings);
    let mut lab = Lab::new(server.existing_database("postgres"));
    describe(&mut lab, options, &settings);

    for &part in Part::value_variants().iter().filter(|part| options.parts.is_empty() || options.parts.contains(part)) {
        let measure = match part {
            Part::Storage => storage::sizes,
            Part::Codecs => storage::codecs,
            Part::Partitions => storage::partitions,
            Part::Loader => loader::run,
            Part::Scans => scans::run,
            Part::Skipping => skipping::run,
            Part::Events => queries::events,
            Part::LowMemory => queries::low_memory,
            Part::SmallTable => queries::small_table,
            Part::Trips => queries::trips,
            Part::Reports => queries::reports,
            Part::Tpch => queries::tpch,
            Part::Tpcds => queries::tpcds,
            Part::Models => queries::models,
            Part::Documents => documents::run,
            Part::Exports => exports::run,
            Part::Writes => writes::run,
            Part::Rows => rows::run,
            Part::Churn => churn::run,
            Part::Steady => steady::run,
            Part::Logical => logical::run,
            Part::Features => features::run,
        };
        let (time, ()) = timing::time(|| measure(&mut lab, options));
        eprintln!("(That part took {:.0} s.)\n", time / 1000.0);
    }
    std::mem::take(&mut lab.report).finish()
}

fn describe(lab: &mut Lab, options: &Options, settings: &[&str]) {
    let cpu_info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let processor = cpu_info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let postgres = lab.database.session().value("SELECT split_part(current_setting('server_version'), ' ', 1)");
    let parameters =
        options.parameters.map_or("the validation parameters".to_owned(), |seed| format!("parameter seed {seed}"));
    lab.report.heading("Method");
    lab.report.paragraph(&format!(
        "PostgreSQL {postgres} and DuckDB {} with two threads, on {}. TPC-H at scale {} with {parameters}, \
         and {} events. Caches are warm. A query's time is its best of seven runs (of more to fill 50 ms, or of as \
         many as start within a second), measured at the client. Settings: `{}`, `fsync = off`.",
        duckdb::version(),
        processor.map_or("an unknown processor", |(_, name)| name),
        options.scale,
        options.events,
        settings.join("`, `"),
    ));
}
