//! Exactly once. A lock that the test holds stops the load at a known row.

use std::process::Child;

use ao_tests::{Database, METHODS, Run, Server};

use super::{Place, Ran, lines, numbered};

const ROWS: u32 = 40_000;
const LOAD: &str = "-t t in.csv --jobs 2 --batch-size 256kB";
const COUNT_BEFORE: [&str; 2] = ["--before", "INSERT INTO steps VALUES (1)"];

fn gated<'a>(database: Database<'a>, method: &str) -> Place<'a> {
    let place = Place::on(
        database,
        &format!(
            "CREATE FUNCTION gate() RETURNS bool RETURN pg_advisory_xact_lock_shared(1) IS NOT NULL;
             CREATE TABLE t (n int CHECK (n <> 30000 OR gate()), word text) USING {method};
             CREATE TABLE steps (n int)"
        ),
    );
    place.write("in.csv", numbered(ROWS));
    place
}

impl Place<'_> {
    fn start_until_gate(&mut self, words: &str, more: &[&str]) -> Child {
        self.sql.run("SELECT pg_advisory_lock(1)");
        let loader = self.start(words, more);
        self.wait_until_loader_meets_lock();
        loader
    }

    fn kill_half_way(&mut self, words: &str, more: &[&str]) {
        let mut loader = self.start_until_gate(words, more);
        self.sql.wait_until("SELECT count(*) > 0 FROM t");
        loader.kill().unwrap();
        loader.wait().unwrap();
        self.sql.run("SELECT pg_advisory_unlock(1)");
        assert!(self.count() < i64::from(ROWS));
    }

    #[track_caller]
    fn assert_finished(&mut self) {
        assert_eq!(self.sql.lines("SELECT count(*), count(DISTINCT n) FROM t"), [format!("{ROWS}|{ROWS}")]);
        assert!(!self.has_journal());
    }
}

#[test]
fn after_a_kill_the_same_command_loads_the_rest_and_then_loads_again() {
    for method in METHODS {
        let mut place = gated(Database::create(), method);
        place.kill_half_way(LOAD, &COUNT_BEFORE);
        place.load_with(LOAD, &COUNT_BEFORE).exits(0).says("resuming");
        place.assert_finished();
        assert_eq!(place.sql.number("SELECT count(*) FROM steps"), 1);
        place.load_with(LOAD, &COUNT_BEFORE).exits(0);
        assert_eq!((place.count(), place.sql.number("SELECT count(*) FROM steps")), (2 * i64::from(ROWS), 2));
    }
}

#[test]
fn the_rest_may_be_loaded_with_other_options_and_under_another_name() {
    let mut place = gated(Database::create(), "heap");
    place.write("in.csv", "bad\n".to_owned() + &lines(ROWS, |n| format!("{n},\"two\nlines {n:020}\"")));
    place.shell("gzip in.csv; mv in.csv.gz in.csv");
    place.kill_half_way("-t t in.csv --jobs 1 --batch-size 300kB", &COUNT_BEFORE);
    place.shell("mv in.csv moved.csv");
    let ran = place.load_with("-t t moved.csv --json", &COUNT_BEFORE).exits(3);
    assert_eq!(place.sql.number("SELECT count(*) FROM steps"), 1);
    assert_eq!(ran.summary()["tables"][0]["rejected_earlier"], 1);
    place.assert_finished();
}

#[test]
fn files_with_the_same_content_each_load_once() {
    let mut place = gated(Database::create(), "heap");
    place.write("in2.csv", numbered(ROWS));
    place.kill_half_way("-t t in*.csv --jobs 1 --batch-size 256kB", &[]);
    place.load("-t t in*.csv").exits(0);
    assert_eq!(place.sql.lines("SELECT DISTINCT count(*) FROM t GROUP BY n"), ["2"]);
}

#[test]
fn a_changed_file_is_refused_until_the_load_is_restarted_or_the_table_emptied() {
    let mut place = gated(Database::create(), "heap");
    place.kill_half_way(LOAD, &[]);
    place.write("in.csv", numbered(ROWS).replace("40000,row", "40000,raw"));
    place.load(LOAD).exits(1).says("in.csv has changed");
    place.sql.run("UPDATE t SET n = 0");
    place.load_with(LOAD, &["--restart", "--after", "DELETE FROM t WHERE n = 0"]).exits(0);
    place.assert_finished();

    place.sql.run("TRUNCATE t");
    place.kill_half_way(LOAD, &[]);
    place.sql.run("TRUNCATE t");
    place.load(LOAD).exits(0);
    place.assert_finished();
}

#[test]
fn a_lost_connection_and_a_server_crash_are_failures_that_can_be_resumed() {
    let server = Server::start(&[]);
    let mut place = gated(server.database(), "ao_column");
    let loader = place.start_until_gate(LOAD, &[]);
    place.sql.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'advisory'");
    Ran::from(loader.wait_with_output().unwrap()).exits(1).says("the same command loads the rest");

    let loader = place.start_until_gate(LOAD, &[]);
    server.crash();
    Ran::from(loader.wait_with_output().unwrap()).exits(1);
    place.sql = place.database.session();
    place.load(LOAD).exits(0).says("resuming");
    place.assert_finished();
    assert!(!place.path("pg_aoload-rejects").exists());
}

#[test]
fn a_failed_step_after_the_load_does_not_make_it_load_twice() {
    let mut place = gated(Database::create(), "heap");
    place.load_with(LOAD, &["--after", "SELECT 1 / 0"]).exits(1).says("--after failed: division by zero");
    place.load_with(LOAD, &["--after", "VACUUM t"]).exits(0);
    place.assert_finished();
}

#[test]
fn where_progress_cannot_be_kept_a_failure_loads_nothing() {
    let mut place = Place::new(
        "CREATE TABLE t (n int, word text); CREATE UNLOGGED TABLE unlogged (LIKE t);
         CREATE ROLE only_inserts LOGIN; GRANT INSERT ON t TO only_inserts",
    );
    let text = numbered(ROWS) + "bad\n";
    place.write("in.csv", &text);
    let cases = [
        ("-t t -", "a pipe cannot be read again"),
        ("-t unlogged in.csv", "not a logged table"),
        ("-t t in.csv -U only_inserts", "cannot create a table"),
        ("-t t in.csv --single-transaction", ""),
    ];
    for (words, reason) in cases {
        let load = |place: &Place, more| {
            Ran::from(place.command(words, more).args(["--batch-size", "256kB"]).try_run(text.as_bytes()))
        };
        let count = "SELECT count(*) FROM (TABLE t UNION ALL TABLE unlogged) both_tables";
        load(&place, &["--max-rejects", "0"]).exits(1).says(reason);
        assert_eq!(place.sql.number(count), 0, "{words}");
        load(&place, &[]).exits(3);
        assert_eq!(place.sql.number(count), i64::from(ROWS), "{words}");
        place.sql.run("TRUNCATE t, unlogged");
    }
}

#[test]
fn dropped_indexes_come_back_with_the_next_run() {
    for method in METHODS {
        let mut place = gated(Database::create(), method);
        place.sql.run("CREATE INDEX by_word ON t (word); CREATE UNIQUE INDEX by_n ON t (n)");
        let indexes = "SELECT indexname FROM pg_indexes WHERE tablename = 't' ORDER BY 1";
        place.kill_half_way(LOAD, &["--drop-indexes"]);
        assert_eq!(place.sql.lines(indexes), ["by_n"]);
        assert!(place.load(LOAD).exits(0).stdout.contains("build index: public.by_word"));
        assert_eq!(place.sql.lines(indexes), ["by_n", "by_word"]);
        place.assert_finished();
    }
}
