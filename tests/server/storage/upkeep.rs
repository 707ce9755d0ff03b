//! What writers pack and fold as they commit.

use ao_tests::{Database, Session};

use super::{figure, for_both_methods, on_a_quiet_server};

/// Runs `sql` for each `n` up to `count`, in a transaction of its own.
fn each(count: u32, sql: &str) -> String {
    format!("DO $$ BEGIN FOR n IN 1..{count} LOOP {sql}; COMMIT; END LOOP; END $$")
}

const HUNDRED_ROWS: &str = "INSERT INTO t SELECT i, i FROM generate_series(n * 100 - 99, n * 100) i";

fn file_states(session: &mut Session) -> Vec<String> {
    session.lines("SELECT DISTINCT state FROM ao.segment_files('t') ORDER BY 1")
}

#[test]
fn small_transactions_leave_a_short_tail_and_the_rows_of_a_heap() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("CREATE TABLE t (id int PRIMARY KEY, v int, note text)");
    twins.run(&each(
        100,
        &format!(
            "{HUNDRED_ROWS}; UPDATE t SET v = -v WHERE id BETWEEN n * 50 AND n * 50 + 20;
             UPDATE t SET note = repeat(md5(n::text), 400) WHERE id = n * 7; DELETE FROM t WHERE id = n * 31;
             IF n % 9 = 0 THEN ROLLBACK; END IF"
        ),
    ));
    twins.run("SELECT id, v, md5(note) FROM t");
    twins.run("SELECT id, v, md5(note) FROM t WHERE id IN (7, 31, 50, 850, 4000)");
    for session in twins.ao() {
        assert!(figure(session, "tail_rows") < 4500);
        assert!(session.explain_analyze("SELECT sum(id) FROM t WHERE v > 9000").total("Blocks Skipped") > 0);
        assert!(!file_states(session).contains(&"frozen".to_owned()), "freezing would cancel queries on standbys");
        assert_eq!(session.lines("SELECT * FROM ao.verify('t')"), [""; 0]);
    }
}

#[test]
fn older_readers_and_running_writers_notice_no_packing() {
    for_both_methods(|database, session| {
        session.run("CREATE TABLE t (id int, v int); SET ao.pack_threshold = 512");
        session.run("INSERT INTO t SELECT -i, 0 FROM generate_series(1, 250) i");
        let (mut reader, mut writer, rows) = (database.session(), database.session(), "SELECT id, ctid, xmin FROM t");
        let before = session.lines(rows);
        writer.run("BEGIN; INSERT INTO t VALUES (0, 0)");
        session.run(&each(5, HUNDRED_ROWS));
        reader.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; DECLARE rows CURSOR FOR {rows}; MOVE 1 IN rows"));
        session.run(&each(20, HUNDRED_ROWS));
        assert!(figure(session, "tail_rows") < 1200);
        writer.run("COMMIT");
        session.run(&each(10, HUNDRED_ROWS));
        assert_eq!(reader.rows("FETCH ALL FROM rows").len(), 250 + 500 - 1);
        assert_eq!(reader.number("SELECT count(*) FROM t"), 250 + 500);
        assert_eq!(session.lines(&format!("{rows} WHERE id < 0")), before);
        assert_eq!(session.number("SELECT count(*) FROM t"), 250 + 1 + 3500);
    });
}

#[test]
fn a_small_table_under_updates_keeps_few_rows() {
    on_a_quiet_server(|_, session| {
        session.run("CREATE TABLE t AS SELECT i AS id, 0 AS v FROM generate_series(1, 100) i");
        session.run("SET ao.pack_threshold = 100000");
        session.run(&each(40, "UPDATE t SET v = v + 1"));
        session.run("ANALYZE t; SET ao.pack_threshold = 1024");
        session.run(&each(110, "UPDATE t SET v = v + 1"));
        assert!(session.explain("SELECT * FROM t").number("Plan Rows") >= 100, "dead rows are subtracted once");
        assert_eq!(session.value("SELECT count(*), min(v), max(v) FROM t"), "100|150|150");
        assert!(figure(session, "segment_files") <= 3 && figure(session, "deleted_rows") < 2500);
    });
}

#[test]
fn a_table_is_left_alone_if_its_options_or_uncommitted_columns_ask_for_that() {
    for_both_methods(|database, session| {
        session.run("CREATE TABLE t (id int, v int) WITH (autovacuum_enabled = off); SET ao.pack_threshold = 512");
        session.run(&each(15, HUNDRED_ROWS));
        session.run("ALTER TABLE t RESET (autovacuum_enabled)");
        let (name, inserts) = (database.name(), "INSERT INTO t SELECT generate_series(1, 200);".repeat(5));
        session.run(&format!("BEGIN; ALTER TABLE t DROP v; {inserts} PREPARE TRANSACTION '{name}'"));
        session.run(&format!("ROLLBACK PREPARED '{name}'"));
        assert_eq!(figure(session, "segment_files"), 0);
        session.run(&format!("BEGIN; {inserts} PREPARE TRANSACTION '{name}'"));
        session.run(&format!("COMMIT PREPARED '{name}'"));
        assert_eq!(figure(session, "segment_files"), 1);
        assert_eq!(session.value("SELECT count(*), count(v) FROM t"), "2500|1500");
    });
}

#[test]
fn a_failure_to_pack_loses_no_transaction() {
    for_both_methods(|_, session| {
        // An assertion of some majors objects to any error that is caught during a commit, also in a deferred trigger.
        if session.value("SHOW debug_assertions") == "on" {
            return;
        }
        session.run("CREATE TABLE t (id int, v int); SET ao.pack_threshold = 512");
        for step in ["allocated", "page", "switch"] {
            session.run(&format!("SET ao.failure_point = '{step}:error'"));
            session.run(&each(10, HUNDRED_ROWS));
            assert!(session.notices().iter().any(|text| text.ends_with(&format!("failed at step \"{step}\""))));
        }
        session.run("RESET ao.failure_point");
        session.run(&each(20, HUNDRED_ROWS));
        assert!(figure(session, "tail_rows") < 1000);
        assert_eq!(session.number("SELECT count(*) FROM t"), 5000);
    });
}
