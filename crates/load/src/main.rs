//! `pg_aoload`, a parallel bulk loader that loses nothing. `docs/loader.md` is its manual. Under the name
//! `pg_aoexport` the program is the exporter.
//!
//! Each module uses only those after it: `export`, `run`, `load`, `report`, `inspect`, `layout`, `names`, `source`, `job`,
//! `cli`, `db`, `parse`, `typed`, `value`, `encoding`, `memory`.

mod cli;
mod db;
mod encoding;
mod export;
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

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

use crate::cli::Cli;
use crate::job::Job;
use crate::report::{Report, Status};

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const FINISHED_WITH_REJECTS: u8 = 3;

fn main() -> ExitCode {
    let path = std::env::args_os().next().unwrap_or_default();
    if Path::new(&path).file_stem() == Some("pg_aoexport".as_ref()) { export() } else { load() }
}

fn fail(program: &str, error: anyhow::Error, status: u8) -> ExitCode {
    eprintln!("{program}: error: {error:#}");
    ExitCode::from(status)
}

fn export() -> ExitCode {
    let (cli, fail) = (export::Cli::parse(), |error, status| fail("pg_aoexport", error, status));
    let result = match (cli.generate, cli.target()) {
        (Some(generated), _) => generated.print::<export::Cli>(),
        (None, Err(error)) => return fail(error, WRONG_USAGE),
        (None, Ok(target)) => {
            let report = Report::new(cli.quiet, false);
            let result = export::run(&cli, target, &report);
            report.end_bar();
            result
        }
    };
    result.map_or_else(|error| fail(error, FAILED), |()| ExitCode::SUCCESS)
}

fn load() -> ExitCode {
    memory::return_large_blocks_when_freed();
    let (cli, fail) = (Cli::parse(), |error, status| fail("pg_aoload", error, status));
    if let Some(generated) = cli.generate {
        return generated.print::<Cli>().map_or_else(|error| fail(error, FAILED), |()| ExitCode::SUCCESS);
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
