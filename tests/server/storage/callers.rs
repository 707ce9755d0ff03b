//! What other extensions' C code asks of a table.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use ao_tests::{Database, Installation, METHODS, Run, Session, project_root};

const FUNCTIONS: [&str; 4] = [
    "announce_row() RETURNS trigger",
    "count_between(regclass, int, int) RETURNS bigint",
    "lock_reports_its_row(regclass, tid) RETURNS bool",
    "sum_keys_of_pages(regclass, int, int) RETURNS bigint",
];

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = Installation::current().libraries().join("callers.so");
    let pg_config = std::env::var_os("PG_CONFIG").unwrap_or("pg_config".into());
    let headers = Command::new(pg_config).arg("--includedir-server").run();
    Command::new("cc")
        .args(["-shared", "-fPIC", "-Wall", "-Werror", "-D_GNU_SOURCE", "-isystem", headers.trim(), "-o"])
        .arg(&library)
        .arg(project_root().join("tests/server/storage/callers.c"))
        .run();
    library
});

/// The table `t` has segment files, tail rows, deleted rows and NULLs.
fn for_every_method(test: impl Fn(&mut Session)) {
    let database = Database::create();
    for method in METHODS {
        let mut session = database.session_using(method);
        for function in FUNCTIONS {
            session.run(&format!("CREATE FUNCTION {function} LANGUAGE c AS '{}'", LIBRARY.display()));
        }
        session.run("CREATE TABLE t (id int, note text) WITH (autovacuum_enabled = off); CREATE INDEX t_id ON t (id)");
        for keys in ["1, 9000", "9001, 20000"] {
            session.run(&format!("INSERT INTO t SELECT nullif(i, 150), md5(i::text) FROM generate_series({keys}) i"));
        }
        session.run("DELETE FROM t WHERE id % 10 = 3");
        test(&mut session);
    }
}

#[test]
fn a_trigger_can_turn_its_row_into_a_datum() {
    for_every_method(|session| {
        session
            .run("CREATE TRIGGER t AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION announce_row()");
        session.run("INSERT INTO t VALUES (0, 'a'); UPDATE t SET note = 'b' WHERE id = 0; DELETE FROM t WHERE id = 0");
        assert_eq!(session.notices(), ["NOTICE: (0,a)", "NOTICE: (0,a)", "NOTICE: (0,b)"]);
    });
}

#[test]
fn a_scan_honours_its_keys() {
    for_every_method(|session| assert_eq!(session.number("SELECT count_between('t', 100, 1100)"), 899));
}

#[test]
fn a_lock_reports_the_version_that_it_reached() {
    for_every_method(|session| {
        let old = session.value("SELECT ctid FROM t WHERE id = 5000");
        session.run("UPDATE t SET note = 'new' WHERE id = 5000");
        assert_eq!(session.value(&format!("SELECT lock_reports_its_row('t', '{old}')")), "t");
    });
}

#[test]
fn an_index_build_gets_each_row_from_exactly_one_page() {
    for_every_method(|session| {
        let (total, pages) =
            (session.number("SELECT sum(id) FROM t"), session.number("SELECT pg_relation_size('t') / 8192"));
        let sums = format!("FROM generate_series(0, {pages} - 1) page, sum_keys_of_pages('t_id', page, 1) keys");
        assert_eq!(session.number(&format!("SELECT sum(keys) {sums}")), total);
        assert!(session.number(&format!("SELECT max(keys) {sums}")) < 3 * total / pages);
        let halves = format!("SELECT sum_keys_of_pages('t_id', 0, 7) + sum_keys_of_pages('t_id', 7, {pages} - 7)");
        assert_eq!(session.number(&halves), total);
    });
}
