//! A row that is updated again and again.

use ao_tests::{Database, Server, Session};

use super::for_both_methods;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v int) WITH (autovacuum_enabled = off);
                     INSERT INTO t SELECT i, 0 FROM generate_series(1, 1000) i; ANALYZE t";
const UPDATE: &str = "UPDATE t SET v = v + 1 WHERE id = 5";
const LOOKUP: &str = "SELECT v FROM t WHERE id = 5";

fn repeat(times: u32, statements: &str) -> String {
    format!("DO $$ BEGIN FOR i IN 1..{times} LOOP {statements}; END LOOP; END $$")
}

/// How often the second run of a query asks for a page.
fn page_requests(session: &mut Session, query: &str) -> i64 {
    session.run(query);
    let report = session.value(&format!("EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}"));
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    report[0]["Plan"]["Shared Hit Blocks"].as_i64().unwrap()
}

#[test]
fn a_lookup_reads_no_page_for_versions_that_it_has_met() {
    for_both_methods(|database, session| {
        session.run(TABLE);
        let mut old = database.session();
        old.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {LOOKUP}"));
        session.run(&repeat(200, &format!("{UPDATE}; COMMIT")));
        session.run(&format!("BEGIN; {}", repeat(200, UPDATE)));
        assert!(page_requests(session, LOOKUP) < 20);
        assert_eq!([session.number(LOOKUP), old.number(LOOKUP)], [400, 0]);
    });
}

#[test]
fn a_small_table_is_updated_by_its_key() {
    for_both_methods(|_, session| {
        session.run(TABLE);
        session.run("VACUUM t");
        assert!(session.explain("SELECT sum(v) FROM t WHERE id > 100").has("AoScan"));
        for rows in [1000, 10, 1] {
            session.run(&format!("DELETE FROM t WHERE id > {rows}"));
            session.run("VACUUM FULL ANALYZE t");
            assert!(session.explain(UPDATE).has("Index Scan") && session.explain(LOOKUP).has("Index Scan"), "{rows}");
        }
    });
}

#[test]
fn a_scan_skips_tail_pages_once_no_snapshot_needs_them() {
    // The horizon is shared by all of a server's databases.
    let server = Server::start(&["autovacuum = off", "synchronous_commit = on"]);
    let database = server.database();
    let [mut session, mut old] = [(); 2].map(|()| database.session());
    session.run("CREATE TABLE t USING ao_column AS SELECT 5 AS id, 0 AS v");
    session.run(&repeat(1000, UPDATE));
    old.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {LOOKUP}"));
    session.run(&repeat(1000, UPDATE));
    let while_needed = page_requests(&mut session, LOOKUP);
    assert_eq!([session.number(LOOKUP), old.number(LOOKUP)], [2000, 1000]);
    old.run("COMMIT");
    // A backend looks at the horizon again once another transaction has committed.
    session.run("CREATE TABLE other ()");
    let afterwards = page_requests(&mut session, LOOKUP);
    assert!(afterwards < while_needed, "{afterwards} pages, and {while_needed} before");
    assert_eq!(session.number(LOOKUP), 2000);
}

#[test]
fn an_old_version_is_found_again_by_whoever_should_see_it() {
    let database = Database::create();
    let mut twins = database.twins();
    let updates = format!("{}; {LOOKUP}", repeat(3, UPDATE));
    twins.run(&format!("SET enable_seqscan = off; {TABLE}"));
    for undo in ["ROLLBACK TO s", "ROLLBACK; BEGIN"] {
        twins.run(&format!("BEGIN; {updates}; DECLARE early CURSOR FOR {LOOKUP}; SAVEPOINT s; {updates}"));
        twins.run("FETCH early");
        twins.run("DELETE FROM t WHERE id = 5; INSERT INTO t VALUES (5, -1)");
        twins.run(undo);
        twins.run(LOOKUP);
        twins.check("INSERT INTO t VALUES (5, 0)").unwrap_err();
        twins.run("ROLLBACK");
    }

    // The commit and the second TRUNCATE keep the file, and start the row numbers again.
    twins.run("CREATE TEMP TABLE t (id int PRIMARY KEY, v int) ON COMMIT DELETE ROWS");
    for start in ["BEGIN", "COMMIT; BEGIN", "TRUNCATE t", "TRUNCATE t"] {
        twins.run(start);
        twins.run(&format!("INSERT INTO t VALUES (5, 0); {LOOKUP}"));
        twins.run(&updates);
    }
}

#[test]
fn a_row_of_many_versions_reaches_every_index_and_meets_every_constraint() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("SET enable_seqscan = off");
    for constraint in [
        "ALTER TABLE t ADD UNIQUE (w)",
        "ALTER TABLE t ADD UNIQUE (w) DEFERRABLE",
        "ALTER TABLE t ADD EXCLUDE (w WITH =)",
        "CREATE UNIQUE INDEX ON t (abs(w))",
        "CREATE UNIQUE INDEX ON t (w) WHERE w > 0",
    ] {
        twins.run(&format!(
            "BEGIN; CREATE TABLE t (id int PRIMARY KEY, v int, w int); INSERT INTO t VALUES (5, 0, 5), (6, 0, 6);
             CREATE INDEX ON t (v) WHERE v % 2 = 0; CREATE INDEX ON t USING gin ((ARRAY[v])); {constraint}; {}",
            repeat(100, UPDATE)
        ));
        for condition in ["id = 5", "w = 5", "abs(w) = 5", "v = 100 AND v % 2 = 0", "ARRAY[v] @> '{100}'"] {
            assert_eq!(twins.run(&format!("SELECT * FROM t WHERE {condition}")).len(), 1);
        }
        for change in
            ["UPDATE t SET id = 6 WHERE id = 5", "UPDATE t SET w = 6 WHERE id = 5", "INSERT INTO t VALUES (5)"]
        {
            twins.run(&format!("SAVEPOINT s; {}", repeat(2, UPDATE)));
            twins.check(change).unwrap_err();
            twins.run("ROLLBACK TO s");
        }
        twins.run("ROLLBACK");
    }
}
