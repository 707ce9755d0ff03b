//! `pg_aoload`, a parallel bulk loader that loses nothing. `docs/loader.md` is its manual.
//!
//! Each module uses only those after it: `run`, `load`, `report`, `inspect`, `layout`, `names`, `source`, `job`, `cli`,
//! `db`, `parse`, `typed`, `value`, `encoding`, `memory`.

mod cli;
mod db;
mod encoding;
mod inspect;
mod job;
mod layout;
mod load;
mod memory;
mod names;
mod parse;
mod report;
mod run;
mod source;
mod typed;
mod value;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::Cli;
use crate::job::Job;
use crate::report::{Report, Status};

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const FINISHED_WITH_REJECTS: u8 = 3;

fn main() -> ExitCode {
    let fail = |error: anyhow::Error, status: u8| {
        eprintln!("pg_aoload: error: {error:#}");
        ExitCode::from(status)
    };
    memory::return_large_blocks_when_freed();
    let cli = Cli::parse();
    if let Some(generated) = cli.generate {
        return generated.print().map_or_else(|error| fail(error, FAILED), |()| ExitCode::SUCCESS);
    }
    let job = match Job::new(cli) {
        Ok(job) => job,
        Err(error) => return fail(error, WRONG_USAGE),
    };
    let report = Report::new(job.quiet, job.dry_run);
    let result = run::run(&job, &report);
    match report.finish(result, job.json) {
        Status::Loaded => ExitCode::SUCCESS,
        Status::Rejects => ExitCode::from(FINISHED_WITH_REJECTS),
        Status::Failed => ExitCode::from(FAILED),
    }
}

/// Property tests that run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
