//! A streaming standby gives the right rows or a recovery conflict, and nothing else.

use std::collections::BTreeSet;
use std::thread;

use ao_tests::{Database, Run, Server, Session, quick_or_soak};
use fastrand::Rng;

use super::workload::{self, Chores, TABLES, Workload, assert_equal, load, on_each};
use super::{assert_clean_log, first_seed, workload_server};

/// A conflict comes as a serialization failure, a deadlock with replay, or the end of the connection.
const CONFLICTS: [&str; 3] = ["40001", "40P01", ""];

fn query_during_load(standby_settings: &[&str], chores: Chores) {
    let primary = workload_server(&["wal_consistency_checking = generic", "wal_keep_size = 4GB"]);
    let database = primary.database();
    workload::create_tables(&mut database.session());
    let standby = primary.standby(standby_settings);
    let (replica, mut random) = (database.on(&standby), Rng::with_seed(first_seed()));

    let (mut answers, mut conflicts) = (0, 0);
    let transactions = Workload::run(&database, first_seed(), chores, |workload, _| {
        thread::scope(|scope| {
            let writers = scope.spawn(|| (0..quick_or_soak(4, 100)).for_each(|_| workload.wait_for(10)));
            // Connecting reads the catalogs, and so can meet a conflict too.
            let connect = || (0..100).find_map(|_| standby.try_session(database.name()).ok()).expect("a connection");
            let mut session = connect();
            while !writers.is_finished() || answers == 0 {
                match workload::try_compare_once(&mut session, &mut random) {
                    Ok(_) => answers += 1,
                    Err(error) => {
                        assert!(CONFLICTS.contains(&&*error.code), "{error}");
                        (session, conflicts) = (connect(), conflicts + 1);
                    }
                }
            }
        });
    });
    println!("{standby_settings:?}: {transactions} transactions, {answers} comparisons, {conflicts} conflicts");
    standby.catch_up_with(&primary);
    assert_eq!(assert_equal(&mut replica.session()), assert_equal(&mut database.session()));
    assert_clean_log(&standby);
}

#[test]
fn queries_are_right_or_cancelled_without_feedback() {
    query_during_load(&["max_standby_streaming_delay = 0"], Chores::Vacuum);
}

#[test]
fn queries_are_right_or_cancelled_with_feedback() {
    query_during_load(&["hot_standby_feedback = on", "max_standby_streaming_delay = 200ms"], Chores::VacuumAndDdl);
}

/// What a standby's snapshot misses, each of which `VACUUM` then makes final in its own way.
const CHANGES: [&str; 4] = [
    "INSERT INTO $t VALUES (9001, 1)",
    "INSERT INTO $t SELECT i, i FROM generate_series(9001, 12000) i",
    "DELETE FROM $t WHERE id = 2500",
    // With no change at all, the rows only move.
    "",
];

/// Opens a scan on the standby, then changes the table, vacuums it and reuses its pages on the primary.
fn outdate_a_scan(database: &Database, standby: &Server, table: &str, change: &str, has_feedback: bool) -> Session {
    let (mut writer, mut reader) = (database.session(), database.on(standby).session());
    workload::create_tables(&mut writer);
    writer.run(&load("1, 3000").replace("$t", table));
    if !change.is_empty() {
        writer.run(&format!("VACUUM (TRUNCATE false) {table}"));
    }
    standby.catch_up_with(database.server());
    reader.run(&format!("BEGIN; DECLARE rows CURSOR FOR SELECT id FROM {table} WHERE v = id; FETCH rows"));
    if has_feedback {
        let xmin = reader.value("SELECT backend_xmin FROM pg_stat_activity WHERE pid = pg_backend_pid()");
        writer.wait_until(&format!("SELECT age(backend_xmin) >= age('{xmin}'::xid) FROM pg_stat_replication"));
    }
    writer.run(&change.replace("$t", table));
    for _ in 0..2 {
        writer.run("SELECT pg_current_xact_id()");
        writer.run(&format!("VACUUM (TRUNCATE false) {table}"));
    }
    writer.run(&load("20001, 26000").replace("$t", table));
    standby.catch_up_with(database.server());
    reader
}

#[test]
fn a_paused_scan_is_cancelled_before_vacuum_overtakes_it() {
    let primary = workload_server(&["autovacuum = off"]);
    let database = primary.database();
    let standby = primary.standby(&["max_standby_streaming_delay = 0"]);
    for (change, table) in CHANGES.iter().zip(TABLES[1..].iter().cycle()) {
        let error = outdate_a_scan(&database, &standby, table, change, false).error("FETCH ALL FROM rows");
        assert!(CONFLICTS.contains(&&*error.code), "{change}: {error}");
    }
    assert_eq!(standby.log().matches("row versions that must be removed").count(), CHANGES.len());
}

#[test]
fn feedback_keeps_what_a_paused_scan_needs() {
    let primary = workload_server(&["autovacuum = off"]);
    let database = primary.database();
    let standby = primary.standby(&["hot_standby_feedback = on", "wal_receiver_status_interval = 1"]);
    for (change, table) in CHANGES.iter().zip(TABLES[1..].iter().cycle()) {
        let mut reader = outdate_a_scan(&database, &standby, table, change, true);
        // One row has been fetched before. Which one depends on the table's sort key.
        let ids: Vec<u32> = reader.lines("FETCH ALL FROM rows").iter().map(|id| id.parse().unwrap()).collect();
        let loaded: BTreeSet<_> = ids.iter().filter(|&&id| id <= 3000).collect();
        assert_eq!((ids.len(), loaded.len()), (2999, 2999), "{change}");
    }
}

#[test]
fn vacuum_locks_no_table_that_heap_would_not_truncate() {
    let primary = workload_server(&["autovacuum = off"]);
    let database = primary.database();
    let standby = primary.standby(&["max_standby_streaming_delay = 0"]);
    let mut writer = database.session();
    for change in ["", "DELETE FROM $t WHERE id <= 4000", "UPDATE $t SET v = 0"] {
        workload::create_tables(&mut writer);
        let insert = "INSERT INTO $t VALUES (i, i)";
        writer.run(&on_each(&format!("DO $$ BEGIN FOR i IN 1..5000 LOOP {insert}; END LOOP; END $$; {change}")));
        standby.catch_up_with(&primary);
        // It has no snapshot, so only a lock can conflict with it.
        let mut reader = database.on(&standby).session();
        reader.run(&format!("BEGIN; LOCK {} IN ACCESS SHARE MODE", TABLES[1..].join(", ")));
        writer.run(&format!("VACUUM {}", TABLES[1..].join(", ")));
        writer.run("SELECT pg_current_xact_id()");
        standby.catch_up_with(&primary);
        assert_equal(&mut reader);
        reader.run("COMMIT");
    }
}

#[test]
fn a_promoted_standby_takes_over_and_the_old_primary_is_rewound() {
    let old = workload_server(&["wal_keep_size = 1GB"]);
    let database = old.database();
    workload::create_tables(&mut database.session());
    database.session().run(&on_each(&load("1, 3000")));
    let new = old.standby(&[]);
    let mut random = Rng::with_seed(first_seed());

    Workload::run(&database, first_seed(), Chores::VacuumAndDdl, |workload, _| {
        workload.wait_for(10);
        assert_eq!(new.session("postgres").value("SELECT pg_promote()"), "t");
        workload.wait_for(10);
    });
    let promoted = database.on(&new);
    workload::finish_prepared(&mut promoted.session(), &mut random);
    assert_equal(&mut promoted.session());
    Workload::run(&promoted, first_seed() + 1, Chores::VacuumAndDdl, |workload, _| workload.wait_for(15));
    promoted.session().run("CHECKPOINT");

    old.stop();
    let source = format!("--source-server=host={} user=postgres", new.directory().display());
    old.tool("pg_rewind").args(["--no-sync", "--write-recovery-conf", &source, "-D"]).arg(old.data()).run();
    old.resume();
    old.catch_up_with(&new);
    assert_eq!(assert_equal(&mut database.session()), assert_equal(&mut promoted.session()));
}

#[test]
fn documents_and_wide_numerics_are_whole_on_a_standby_and_after_a_crash() {
    let primary = workload_server(&["wal_consistency_checking = generic"]);
    let database = primary.database();
    let standby = primary.standby(&[]);
    database.twins().run(
        "CREATE TABLE t AS SELECT i, i / 7.0 AS share, jsonb_build_object('k', i % 9, 'in', jsonb_build_object('s', 's' || i)) AS doc
         FROM generate_series(1, 9000) i;
         UPDATE t SET doc = doc - 'k' WHERE i % 3 = 0; DELETE FROM t WHERE i % 10 = 1",
    );
    standby.catch_up_with(&primary);
    primary.crash();
    for server in [&primary, &standby] {
        let mut twins = database.on(server).twins();
        twins.run("TABLE t");
        twins.run_with_node("AoScan", "SELECT sum(share), max(doc #>> '{in,s}') FROM t WHERE (doc ->> 'k')::int = 4");
    }
}
