//! `DELETE` marks many rows at a time, wherever nobody can tell.

use ao_tests::Session;

use super::for_both_methods;

const TABLE: &str = "CREATE TABLE t (i int, n int) PARTITION BY RANGE (i);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (70000); CREATE TABLE high PARTITION OF t DEFAULT;
    INSERT INTO t SELECT generate_series(1, 80000), 0";

fn wal_records(session: &mut Session, statement: &str) -> u64 {
    let report = session.value(&format!("EXPLAIN (ANALYZE, WAL, FORMAT JSON) {statement}"));
    serde_json::from_str::<serde_json::Value>(&report).unwrap()[0]["Plan"]["WAL Records"].as_u64().unwrap()
}

#[test]
fn a_plain_delete_logs_a_page_of_rows_at_once() {
    for_both_methods(|_, session| {
        session.run(TABLE);
        // The second round meets the marks of the first, and the third our own locks.
        for (before, after) in [("", "ROLLBACK"), ("", "ROLLBACK"), ("SELECT FROM t FOR SHARE", "COMMIT")] {
            session.run(&format!("BEGIN; {before}"));
            assert!(wal_records(session, "DELETE FROM t WHERE i % 4 > 0") < 1500);
            assert_eq!(session.value("SELECT count(*), sum(i) FROM t"), "20000|800040000");
            session.run(after);
        }
        assert_eq!(session.client().execute("DELETE FROM t WHERE i > 60000", &[]).unwrap(), 5000);
    });
}

#[test]
fn a_volatile_condition_sees_each_row_go() {
    for_both_methods(|_, session| {
        session.run(
            "CREATE TABLE t AS SELECT generate_series(1, 100) AS i;
             CREATE FUNCTION rows_left() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM t); END';
             DELETE FROM t WHERE rows_left() > 40",
        );
        assert_eq!(session.value("SELECT count(*), min(i) FROM t"), "40|61");
    });
}

#[test]
fn a_delete_waits_for_a_held_row_and_rechecks_it() {
    for_both_methods(|database, session| {
        session.run(TABLE);
        session.run("BEGIN; UPDATE t SET n = i % 2 WHERE i IN (5000, 5001, 75000); DELETE FROM t WHERE i = 6000");
        std::thread::scope(|scope| {
            let deleted = scope.spawn(|| database.session().client().execute("DELETE FROM t WHERE n = 0", &[]));
            session.wait_until(
                "SELECT count(*) = 1 FROM pg_locks WHERE NOT granted AND transactionid = pg_current_xact_id()::xid",
            );
            session.run("COMMIT");
            assert_eq!(deleted.join().unwrap().unwrap(), 79_998);
        });
        assert_eq!(session.lines("SELECT * FROM t"), ["5001|1"]);
    });
}
