//! DuckDB, through its command-line program, timed by round trips as PostgreSQL is.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use ao_tests::{Database, Run};

use crate::dataset::{Dataset, cached};
use crate::timing;

const END_OF_OUTPUT: &str = "end-of-output";

pub struct DuckDb {
    process: Child,
    output: BufReader<ChildStdout>,
}

fn command() -> Command {
    let mut command = Command::new(env::var_os("DUCKDB").unwrap_or("duckdb".into()));
    command.args(["-init", "/dev/null", "-batch", "-bail", "-list", "-noheader"]);
    command
}

pub fn version() -> String {
    command().args(["-c", "SELECT version()"]).run().trim().to_owned()
}

impl DuckDb {
    /// Opens a database of the dataset in DuckDB's own format. `database` may be needed to generate the data.
    pub fn open(dataset: Dataset, database: &Database) -> DuckDb {
        let file =
            cached(dataset.directory().join(format!("{}.duckdb", version())), |path| load(dataset, database, path));
        let mut command = command();
        command.arg("-readonly").arg(file).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().expect("DuckDB runs");
        let output = BufReader::new(process.stdout.take().expect("the output is piped"));
        let mut duckdb = DuckDb { process, output };
        duckdb.run("SET threads = 2; SET TimeZone = 'UTC'");
        duckdb
    }

    /// The best time after a run that warms its cache.
    pub fn time(&mut self, sql: &str) -> f64 {
        self.run(sql);
        timing::best(|| self.run(sql)).0
    }

    fn run(&mut self, sql: &str) {
        let input = self.process.stdin.as_mut().expect("the input is piped");
        input.write_all(format!("{sql};\n.print {END_OF_OUTPUT}\n").as_bytes()).expect("DuckDB is running");
        let finished = (&mut self.output).lines().map_while(Result::ok).any(|line| line == END_OF_OUTPUT);
        assert!(finished, "DuckDB failed on {sql}");
    }
}

impl Drop for DuckDb {
    fn drop(&mut self) {
        // Waiting closes its input, on which it exits.
        self.process.wait().ok();
    }
}

fn load(dataset: Dataset, database: &Database, path: &Path) {
    let mut script = String::new();
    for (table, create) in dataset.tables() {
        dataset.csv(table, database);
        script += &format!("{create}; COPY {table} FROM '{table}.csv' (HEADER, ALLOW_QUOTED_NULLS false);\n");
    }
    command().arg(path).current_dir(dataset.directory()).run_on(script.as_bytes());
}
