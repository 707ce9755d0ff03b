//! DuckDB, through its command-line program, timed by round trips as PostgreSQL is.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use ao_tests::{Database, Row, Run};

use crate::dataset::{Dataset, cached};
use crate::timing;

const PROGRAM: &str = "DUCKDB";
const NULL: &str = "no-value";
const END_OF_OUTPUT: &str = "end-of-output";

pub struct DuckDb {
    process: Child,
    output: BufReader<ChildStdout>,
}

/// Runs the DuckDB that an environment variable names.
pub fn command(variable: &str) -> Command {
    let mut command = Command::new(env::var_os(variable).unwrap_or("duckdb".into()));
    command.args(["-init", "/dev/null", "-batch", "-bail", "-list", "-noheader"]);
    command
}

pub fn version() -> String {
    command(PROGRAM).args(["-c", "SELECT version()"]).run().trim().to_owned()
}

impl DuckDb {
    /// Opens a database of the dataset in DuckDB's own format. `database` may be needed to generate the data.
    pub fn open(dataset: Dataset, database: &Database) -> DuckDb {
        Self::start(dataset, command(PROGRAM).arg("-readonly"), &file_of(dataset, database))
    }

    /// The same, on a copy that may be changed.
    pub fn open_copy(dataset: Dataset, database: &Database) -> DuckDb {
        let copy = dataset.directory().join("changed.duckdb");
        std::fs::remove_file(copy.with_extension("duckdb.wal")).ok();
        std::fs::copy(file_of(dataset, database), &copy).expect("the directory is writable");
        Self::start(dataset, &mut command(PROGRAM), &copy)
    }

    fn start(dataset: Dataset, command: &mut Command, file: &Path) -> DuckDb {
        command.args(["-separator", "\t", "-nullvalue", NULL]);
        command.arg(file).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().expect("DuckDB runs");
        let output = BufReader::new(process.stdout.take().expect("the output is piped"));
        let mut duckdb = DuckDb { process, output };
        duckdb.run("SET threads = 2; SET TimeZone = 'UTC'; SET default_null_order = 'nulls_last_on_asc_first_on_desc'");
        dataset.duckdb_macros().chain(dataset.views()).for_each(|statement| drop(duckdb.run(statement)));
        duckdb
    }

    /// The best time after a run that warms its cache.
    pub fn time(&mut self, sql: &str) -> f64 {
        self.run(sql);
        timing::best(|| self.run(sql)).0
    }

    /// The answer, if no value has a tab or a line break.
    pub fn rows(&mut self, sql: &str) -> Vec<Row> {
        let row = |line: &String| line.split('\t').map(|value| (value != NULL).then(|| value.to_owned())).collect();
        self.run(sql).iter().map(row).collect()
    }

    pub fn run(&mut self, sql: &str) -> Vec<String> {
        let input = self.process.stdin.as_mut().expect("the input is piped");
        input.write_all(format!("{sql};\n.print {END_OF_OUTPUT}\n").as_bytes()).expect("DuckDB is running");
        let mut lines = (&mut self.output).lines().map_while(Result::ok);
        let next = || Some(lines.next().unwrap_or_else(|| panic!("DuckDB failed on {sql}")));
        std::iter::from_fn(next).take_while(|line| line != END_OF_OUTPUT).collect()
    }
}

impl Drop for DuckDb {
    fn drop(&mut self) {
        // Waiting closes its input, on which it exits.
        self.process.wait().ok();
    }
}

fn file_of(dataset: Dataset, database: &Database) -> PathBuf {
    cached(dataset.directory().join(format!("{}.duckdb", version())), |path| load(dataset, database, path))
}

fn load(dataset: Dataset, database: &Database, path: &Path) {
    let mut script = String::new();
    for (table, create) in dataset.tables() {
        dataset.csv(table, database);
        let as_text = create.replace(" jsonb", " json").replace(" text[]", " text");
        script += &format!("{as_text}; COPY {table} FROM '{table}.csv' (HEADER, ALLOW_QUOTED_NULLS false);\n");
        // It does not read PostgreSQL's form of an array.
        for array in create.split(", ").filter_map(|column| column.strip_suffix(" text[]")) {
            script +=
                &format!("ALTER TABLE {table} ALTER {array} TYPE text[] USING split(trim({array}, '{{}}'), ',');\n");
        }
    }
    command(PROGRAM).arg(path).current_dir(dataset.directory()).run_on(script.as_bytes());
}
