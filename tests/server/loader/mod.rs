//! `pg_aoload`, run as a user would run it.

mod connecting;
mod exporter;
mod exports;
mod files;
mod migrating;
mod rejects;
mod resume;
mod sources;
mod tables;
mod typed;
mod values;

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use ao_tests::{Database, Run, Session, release_directory};
use tempfile::TempDir;

const PAIR: &str = "n int, word text";

/// A database, a session on it, and a directory in which the loader runs.
struct Place<'a> {
    database: Database<'a>,
    sql: Session,
    directory: TempDir,
}

struct Ran {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Place<'static> {
    fn new(setup: &str) -> Self {
        Self::on(Database::create(), setup)
    }
}

impl<'a> Place<'a> {
    fn on(database: Database<'a>, setup: &str) -> Self {
        let mut sql = database.session();
        sql.run(setup);
        Self { database, sql, directory: TempDir::new().unwrap() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn rejects(&self, name: &str) -> Vec<u8> {
        fs::read(self.path("pg_aoload-rejects").join(name)).unwrap()
    }

    fn shell(&self, script: &str) {
        Command::new("sh").args(["-ec", script]).current_dir(&self.directory).run();
    }

    /// `words` are split at spaces, and `more` are passed as they are.
    fn command(&self, words: &str, more: &[&str]) -> Command {
        let mut command = self.database.client(release_directory().join("pg_aoload"));
        command.current_dir(&self.directory).args(words.split_whitespace()).args(more);
        command
    }

    fn load(&self, words: &str) -> Ran {
        self.load_with(words, &[])
    }

    fn load_with(&self, words: &str, more: &[&str]) -> Ran {
        self.command(words, more).try_run(b"").into()
    }

    fn start(&self, words: &str, more: &[&str]) -> Child {
        self.command(words, more).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Makes a fresh table `t` and loads `bytes` into it from `in.csv`.
    fn load_new(&mut self, columns: &str, bytes: impl AsRef<[u8]>, options: &str) -> Ran {
        self.sql.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})"));
        self.write("in.csv", bytes);
        fs::remove_dir_all(self.path("pg_aoload-rejects")).ok();
        self.load(&format!("-t t in.csv {options}"))
    }

    /// The rows of `t` in order, each as the server writes a record.
    fn rows(&mut self) -> String {
        self.sql.lines("SELECT t::text AS record FROM t ORDER BY t").concat()
    }

    fn count(&mut self) -> i64 {
        self.sql.number("SELECT count(*) FROM t")
    }

    fn wait_until_loader_meets_lock(&mut self) {
        self.sql.wait_until(
            "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'",
        );
    }

    fn has_journal(&mut self) -> bool {
        self.sql.number("SELECT count(*) FROM pg_class WHERE relname LIKE 'pg_aoload%'") > 0
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{:.3000}{}", self.stderr, self.stdout);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{:.3000}", self.stderr);
        self
    }

    fn summary(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// One line for each number from 1.
fn lines(count: u32, line: impl Fn(u32) -> String) -> String {
    (1..=count).map(|number| line(number) + "\n").collect()
}

fn numbered(count: u32) -> String {
    lines(count, |number| format!("{number},row number {number:020}"))
}
