//! The functions of schema `ao` on tables that are locked, being altered, damaged or out of reach.

use std::{fs, thread};

use ao_tests::{Database, Outcome, Server};

const FIGURES: &str = "SELECT table_name, rows, file_bytes > 0 FROM ao.tables ORDER BY table_name::text";

#[test]
fn ao_tables_has_null_figures_for_what_it_cannot_read_at_once() {
    let server = Server::start(&["autovacuum = off"]);
    let database = server.database();
    let mut session = database.session();
    for table in ["TABLE garbled", "TABLE locked", "TABLE lost", "TABLE sound", "UNLOGGED TABLE unlogged"] {
        session.run(&format!("CREATE {table} USING ao_column AS SELECT generate_series(1, 5) AS id"));
    }
    let standby = server.standby(&[]);
    let mut reader = database.on(&standby).session();
    assert_eq!(reader.lines(FIGURES), ["garbled|5|t", "locked|5|t", "lost|5|t", "sound|5|t", "unlogged||"]);
    assert_eq!(reader.error("SELECT ao.verify('unlogged')").message, "cannot access unlogged tables during recovery");

    let [garbled, lost] = ["garbled", "lost"]
        .map(|table| server.data().join(session.value(&format!("SELECT pg_relation_filepath('{table}')"))));
    server.stop();
    fs::write(garbled, [0x55; 16384]).unwrap();
    fs::remove_file(lost).unwrap();
    server.resume();
    let [mut session, mut locker] = [(); 2].map(|()| database.session());
    locker.run("BEGIN; LOCK locked");
    assert_eq!(session.lines(FIGURES), ["garbled||", "locked||", "lost||", "sound|5|t", "unlogged|5|t"]);
    assert_eq!(locker.lines(FIGURES)[1], "locked|5|t");
}

/// Runs `query` so that it waits for `change`, in a session that has run it before.
fn while_waiting_for(database: &Database, change: &str, query: &str) -> Outcome {
    let [mut reader, mut changer] = [(); 2].map(|()| database.session());
    reader.run(query);
    let pid = reader.pid();
    changer.run(&format!("BEGIN; {change}"));
    thread::scope(|scope| {
        let outcome = scope.spawn(|| reader.try_rows(query));
        changer.wait_until(&format!("SELECT cardinality(pg_blocking_pids({pid})) > 0"));
        changer.run("COMMIT");
        outcome.join().unwrap()
    })
}

#[test]
fn a_salvage_that_waited_gives_the_present_rows_or_says_that_the_columns_changed() {
    let database = Database::create();
    let mut session = database.session();
    for (change, keeps_columns) in [
        ("ALTER TABLE t ALTER amount TYPE int USING amount + 1", true),
        ("ALTER TABLE t SET ACCESS METHOD ao_row", true),
        ("TRUNCATE t; INSERT INTO t VALUES (2, 200, 8)", true),
        ("ALTER TABLE t ALTER id TYPE bigint", false),
        ("ALTER TABLE t ALTER amount TYPE oid", false),
        ("ALTER TABLE t DROP amount", false),
        ("ALTER TABLE t ADD more text DEFAULT 'x'", false),
    ] {
        session.run("CREATE TABLE t USING ao_column AS SELECT 1 AS id, 100 AS amount, 7 AS rest");
        let outcome = while_waiting_for(&database, change, "SELECT * FROM ao.salvage(NULL::t)");
        let expected = if keeps_columns { Ok(session.rows("TABLE t")) } else { Err("40001".to_owned()) };
        assert_eq!(outcome.map_err(|error| error.code), expected, "{change}");
        session.run("DROP TABLE t");
    }
}

#[test]
fn a_function_that_waited_for_a_partitioned_table_sees_its_present_partitions() {
    let database = Database::create();
    database.psql(
        "CREATE TABLE t (id int) PARTITION BY LIST (id) USING ao_column;
         CREATE TABLE gone PARTITION OF t FOR VALUES IN (1); CREATE TABLE plain PARTITION OF t FOR VALUES IN (2)",
    );
    let change = "ALTER TABLE t DETACH PARTITION gone; ALTER TABLE plain SET ACCESS METHOD heap;
                  CREATE TABLE nest PARTITION OF t DEFAULT PARTITION BY LIST (id); CREATE TABLE new PARTITION OF nest DEFAULT";
    let purged = while_waiting_for(&database, change, "SELECT table_name FROM ao.purge('t')");
    assert_eq!(purged, Ok(vec![vec![Some("new".to_owned())]]));
}
