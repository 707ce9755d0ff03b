//! The program behind `make bench`, `make demo` and `make psql`.

mod chart;
mod dataset;
mod demo;
mod duckdb;
mod lab;
mod parts;
mod report;
mod timing;
mod tpcds;
mod tpch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};

#[derive(Parser)]
enum Cli {
    /// Measures pg_ao beside heap and DuckDB, and checks its answers against heap's
    Run(Options),
    /// Loads TPC-H's lineitem into all three kinds of table and compares them
    Demo {
        #[arg(long, default_value_t = 1.0)]
        scale: f64,
    },
    /// Opens psql on the demo's data
    Psql,
}

#[derive(Args)]
pub struct Options {
    /// What to measure [default: all]
    parts: Vec<parts::Part>,
    /// The scale factor of TPC-H and TPC-DS
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Rows in the events table
    #[arg(long, default_value_t = 10_000_000)]
    events: u64,
    /// Rows in the trips table
    #[arg(long, default_value_t = 2_000_000)]
    trips: u64,
    /// Rows in the activity table of the reports part
    #[arg(long, default_value_t = 2_000_000)]
    activity: u64,
    /// Rows in the larger table of the features part, and in those of the documents part
    #[arg(long, default_value_t = 1_000_000)]
    feature_rows: u64,
    /// Draw TPC-H's substitution parameters with this seed, in place of the validation parameters
    #[arg(long, value_name = "SEED")]
    parameters: Option<u64>,
    /// Run only the queries or features of these numbers
    #[arg(long, value_delimiter = ',')]
    queries: Vec<usize>,
    /// Run the queries beside DuckDB on ao_column alone, which leaves their answers unchecked
    #[arg(long)]
    column_only: bool,
    /// Leave the server's settings at PostgreSQL's defaults
    #[arg(long)]
    default_settings: bool,
    /// A server setting, such as work_mem=64MB
    #[arg(long = "set", value_name = "NAME=VALUE")]
    settings: Vec<String>,
}

/// Holds generated data, which later runs use again, and the results.
fn output_directory() -> PathBuf {
    let directory = ao_tests::release_directory().with_file_name("bench");
    std::fs::create_dir_all(&directory).expect("the target directory is writable");
    directory
}

fn main() -> ExitCode {
    let succeeded = match Cli::parse() {
        Cli::Run(options) => parts::run(&options),
        Cli::Demo { scale } => demo::run(scale),
        Cli::Psql => demo::psql(),
    };
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
