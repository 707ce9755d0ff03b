//! What happens to a table in the middle of its conversion.

use std::fmt::Display;
use std::thread;

use ao_tests::{Database, Run, Server, Session};

use super::super::failure_points::{arm, pause};
use super::{leftovers, method_of};

const STEPS: [&str; 4] = ["convert_prepared", "convert_copied", "convert_indexed", "convert_swapped"];
const CONVERT: &str = "CALL ao.convert('t', 'ao_column')";

/// `twin` stays heap, and gets every change that `t` gets.
fn create_tables(session: &mut Session, key: &str) {
    session.run("DROP TABLE IF EXISTS t, twin");
    on_both(
        session,
        &format!(
            "CREATE TABLE $t (gone int, id int {key}, note text, twice int GENERATED ALWAYS AS (id * 2) STORED);
             INSERT INTO $t (id, note) SELECT i, i % 3 FROM generate_series(1, 1000) i;
             ALTER TABLE $t DROP gone; CREATE INDEX ON $t (twice) WHERE id > 0"
        ),
    );
}

fn on_both(session: &mut Session, sql: &str) {
    session.run(&["t", "twin"].map(|table| sql.replace("$t", table)).join("; "));
}

#[track_caller]
fn assert_twins(session: &mut Session) {
    for query in
        ["TABLE $t ORDER BY id, note", "SET LOCAL enable_seqscan = off; SELECT id FROM $t WHERE id > 0 ORDER BY twice"]
    {
        let [ours, heap] = ["t", "twin"].map(|table| session.lines(&query.replace("$t", table)));
        assert!(ours == heap, "{query}");
    }
}

#[track_caller]
fn assert_converted(session: &mut Session, method: &str) {
    assert_eq!((method_of(session, "t"), leftovers(session)), (method.into(), vec![]));
    assert_twins(session);
}

fn wait_for_lock(session: &mut Session, mode: &str) {
    session.wait_until(&format!(
        "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 't'::regclass AND mode = '{mode}' AND NOT granted)"
    ));
}

#[test]
fn every_kind_of_change_arrives_once() {
    let database = Database::create();
    let mut session = database.session();
    let keys = ["PRIMARY KEY DEFERRABLE INITIALLY DEFERRED", "", "UNIQUE DEFERRABLE"];
    for (step, key) in STEPS.into_iter().zip(keys) {
        create_tables(&mut session, key);
        for method in ["ao_column", "ao_row", "heap"] {
            pause(&database, step, &format!("CALL ao.convert('t', '{method}')"), || {
                for change in [
                    "UPDATE $t SET id = 1001 - id WHERE id BETWEEN 1 AND 1000",
                    "INSERT INTO $t SELECT max(id) + 1, (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 500) i) FROM $t",
                    "UPDATE $t SET id = id + 1 WHERE id > 1000; UPDATE $t SET note = note || 'x' WHERE id % 2 = 0",
                    "SET LOCAL session_replication_role = replica; DELETE FROM $t WHERE id % 7 = length(note)",
                    "BEGIN; SAVEPOINT s; DELETE FROM $t; ROLLBACK TO s; UPDATE $t SET note = NULL WHERE id < 9; COMMIT",
                    "INSERT INTO $t SELECT i + (SELECT max(id) FROM $t), 'new' FROM generate_series(1, 700) i",
                    "MERGE INTO $t USING (VALUES (1500)) v (id) ON $t.id = v.id WHEN MATCHED THEN DELETE",
                ] {
                    on_both(&mut session, change);
                }
                assert_twins(&mut session);
            });
            assert_converted(&mut session, method);
        }
    }
}

#[test]
fn rows_that_move_between_partitions_arrive_once() {
    let database = Database::create();
    let mut session = database.session();
    session.run(
        "CREATE TABLE parent (id int) PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF parent DEFAULT;
         CREATE TABLE t PARTITION OF parent FOR VALUES FROM (0) TO (10); INSERT INTO parent VALUES (1), (2), (13)",
    );
    pause(&database, "convert_copied", CONVERT, || {
        session.run("UPDATE parent SET id = (id + 10) % 20 WHERE id > 1");
        session.copy_in("COPY parent FROM STDIN", &b"4\n"[..]);
    });
    assert_eq!(session.lines("TABLE t ORDER BY 1"), ["1", "3", "4"]);
}

#[test]
fn users_pass_while_it_waits_for_a_prepared_transaction() {
    let database = Database::create();
    let (mut session, name) = (database.session(), database.name());
    create_tables(&mut session, "PRIMARY KEY");
    let prepare = |session: &mut Session, id| {
        session.run("BEGIN");
        on_both(session, &format!("DELETE FROM $t WHERE id = {id}"));
        session.run(&format!("PREPARE TRANSACTION '{name}'"));
    };
    let pass_and_commit = |session: &mut Session, mode| {
        wait_for_lock(session, mode);
        on_both(session, "UPDATE $t SET note = note || 'x' WHERE id > 900");
        session.run(&format!("COMMIT PREPARED '{name}'"));
    };
    let (mut converter, mut gate) = (database.session(), database.session());
    arm(&mut converter, "convert_indexed", "pause");
    gate.run("SELECT pg_advisory_lock(0)");
    prepare(&mut session, 1);
    thread::scope(|scope| {
        scope.spawn(|| converter.run(CONVERT));
        pass_and_commit(&mut session, "ShareRowExclusiveLock");
        session.wait_until(
            "SELECT (phase, heap_tuples_scanned, heap_tuples_written, index_rebuild_count) = ('rebuilding index', 999, 999, 2)
             FROM pg_stat_progress_cluster WHERE (datname, relid) = (current_database(), 't'::regclass)",
        );
        prepare(&mut session, 2);
        drop(gate);
        pass_and_commit(&mut session, "AccessExclusiveLock");
    });
    assert_converted(&mut session, "ao_column");
}

#[test]
fn ddl_goes_first_and_the_conversion_starts_over() {
    let database = Database::create();
    let mut session = database.session();
    for (ddl, mode) in [
        ("TRUNCATE $t; INSERT INTO $t VALUES (1)", "AccessExclusiveLock"),
        ("ALTER TABLE $t ADD extra int DEFAULT 3", "AccessExclusiveLock"),
        ("CREATE INDEX ON $t (note)", "ShareLock"),
        // It waits for the conversion, which waits for it.
        ("DELETE FROM $t WHERE id = 5; ANALYZE $t", "ShareUpdateExclusiveLock"),
        ("DROP TABLE $t", "AccessExclusiveLock"),
    ] {
        create_tables(&mut session, "PRIMARY KEY");
        thread::scope(|scope| {
            pause(&database, "convert_copied", CONVERT, || {
                scope.spawn(|| on_both(&mut database.session(), &format!("SET deadlock_timeout = '1h'; {ddl}")));
                wait_for_lock(&mut session, mode);
            });
        });
        if !ddl.starts_with("DROP") {
            assert_converted(&mut session, "ao_column");
        }
    }
    assert_eq!(leftovers(&mut session), [""; 0]);
}

fn wait_until_blocked(session: &mut Session, pid: impl Display, kind: &str) {
    session.wait_until(&format!(
        "SELECT EXISTS (SELECT FROM pg_locks WHERE pid = {pid} AND locktype = '{kind}' AND NOT granted)"
    ));
}

#[test]
fn it_lets_a_concurrent_index_build_finish() {
    let database = Database::create();
    let [mut session, mut writer, mut builder, mut converter] = [(); 4].map(|()| database.session());
    create_tables(&mut session, "");
    writer.run("BEGIN; LOCK t IN ROW EXCLUSIVE MODE");
    let pids = (builder.pid(), converter.pid());
    thread::scope(|scope| {
        scope.spawn(|| builder.run("CREATE INDEX CONCURRENTLY ON t (note)"));
        wait_until_blocked(&mut session, pids.0, "virtualxid");
        scope.spawn(|| converter.run(CONVERT));
        wait_until_blocked(&mut session, pids.1, "relation");
        drop(writer);
    });
    assert_converted(&mut session, "ao_column");
}

#[test]
fn users_pass_while_it_waits_for_a_grant() {
    let database = Database::create();
    let [mut session, mut granter, mut converter, mut gate] = [(); 4].map(|()| database.session());
    create_tables(&mut session, "");
    arm(&mut converter, "convert_indexed", "pause");
    gate.run("SELECT pg_advisory_lock(0)");
    granter.run("BEGIN; GRANT SELECT ON t TO PUBLIC");
    let pid = converter.pid();
    thread::scope(|scope| {
        scope.spawn(|| converter.run(CONVERT));
        let pass_and_commit = |session: &mut Session, granter: &mut Session| {
            wait_until_blocked(session, pid, "transactionid");
            on_both(session, "SET LOCAL lock_timeout = '30s'; UPDATE $t SET note = note || 'x' WHERE id > 900");
            granter.run("COMMIT");
        };
        pass_and_commit(&mut session, &mut granter);
        wait_until_blocked(&mut session, pid, "advisory");
        granter.run("BEGIN; GRANT INSERT ON t TO PUBLIC");
        drop(gate);
        pass_and_commit(&mut session, &mut granter);
    });
    assert_converted(&mut session, "ao_column");
    assert_eq!(session.value("SELECT has_table_privilege('public', 't', 'INSERT')"), "t");
}

#[test]
fn it_starts_over_for_an_index_command_and_for_a_dump_that_it_holds_up() {
    let database = Database::create();
    let mut session = database.session();
    for sql in [
        "ALTER INDEX t_pkey SET TABLESPACE pg_default",
        "SET LOCAL application_name = pg_dump; COMMENT ON TABLE t IS 'it needs a lock that nobody queues behind'",
    ] {
        create_tables(&mut session, "PRIMARY KEY");
        let [mut other, mut dumper] = [(); 2].map(|()| database.session());
        let pid = other.pid();
        // This keeps the swap away until the command has ended.
        dumper.run("SET application_name = pg_dump");
        thread::scope(|scope| {
            pause(&database, "convert_indexed", CONVERT, || {
                scope.spawn(move || {
                    other.run(&format!("SET lock_timeout = '30s'; {sql}"));
                    drop(dumper);
                });
                wait_until_blocked(&mut session, pid, "relation");
            });
        });
        assert_converted(&mut session, "ao_column");
    }
}

#[test]
fn a_dump_and_a_publication_show_nothing_of_it() {
    let database = Database::create();
    let mut session = database.session();
    create_tables(&mut session, "PRIMARY KEY");
    session.run("CREATE PUBLICATION everything FOR ALL TABLES");
    let describe = |session: &mut Session| {
        let dump = database.client("pg_dump").arg(database.name()).run();
        let lines = dump.lines().filter(|line| !line.contains("restrict ")).map(String::from);
        let tables = "SELECT tablename FROM pg_publication_tables UNION ALL SELECT table_name::text FROM ao.tables";
        lines.chain(session.lines(&format!("{tables} ORDER BY 1"))).collect::<Vec<_>>()
    };
    let (before, mut dumper) = (describe(&mut session), database.session());
    thread::scope(|scope| {
        pause(&database, "convert_indexed", CONVERT, || {
            assert_eq!(describe(&mut session), before);
            session.run("SET LOCAL lock_timeout = '30s'; SELECT pg_total_relation_size(oid) FROM pg_class");
            assert_eq!(session.number("SELECT count(*) FROM pg_class WHERE relkind = 't' AND reltype <> 0"), 0);
            // A dump that has its snapshot, and has yet to lock the table.
            dumper.run("SET application_name = pg_dump; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
            scope.spawn(move || {
                session.wait_until(
                    "SELECT phase = 'writing new heap' FROM pg_stat_progress_cluster
                     WHERE (datname, relid) = (current_database(), 't'::regclass)",
                );
                assert_eq!(dumper.number("SELECT count(*) FROM t"), 1000);
            });
        });
    });
    assert_converted(&mut database.session(), "ao_column");
}

#[test]
fn a_failure_at_any_step_leaves_a_writable_table_and_the_next_call_cleans_up() {
    let server = Server::start(&["autovacuum = off"]);
    let database = server.database();
    create_tables(&mut database.session(), "PRIMARY KEY");
    let write = |session: &mut Session| {
        on_both(session, "UPDATE $t SET note = note || 'x' WHERE id < 50");
        assert_eq!(method_of(session, "t"), "heap");
        assert_twins(session);
    };
    for step in STEPS {
        let mut session = database.session();
        arm(&mut session, step, "error");
        assert_eq!(session.error(CONVERT).message, format!("failed at step \"{step}\""));
        assert_eq!(leftovers(&mut session), [""; 0]);
        write(&mut session);
    }

    // A cancel, while a reader keeps the trigger from being dropped.
    let (mut converter, mut reader, mut session) = (database.session(), database.session(), database.session());
    reader.run("BEGIN; TABLE t");
    let pid = converter.pid();
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(converter.error(CONVERT).code, "57014"));
        session.wait_until("SELECT phase = 'writing new heap' FROM pg_stat_progress_cluster");
        // PostgreSQL loses a cancel that comes together with a lock's timeout.
        session.wait_until(&format!(
            "SELECT CASE state WHEN 'idle' THEN true ELSE NOT pg_cancel_backend(pid) END FROM pg_stat_activity WHERE pid = {pid}"
        ));
    });
    drop(reader);
    write(&mut session);
    let logged = "SELECT pg_relation_size(oid) FROM pg_class WHERE relname ~ '^ao_changes'";
    assert_eq!(session.lines(logged), ["0"]);

    for step in [STEPS[1], STEPS[3]] {
        let mut victim = database.session();
        arm(&mut victim, step, "crash");
        server.recover_from(|| assert_eq!(victim.error(CONVERT).code, ""));
        let mut session = database.session();
        write(&mut session);
        session.run(&format!(
            "VACUUM (FREEZE) t, pg_toast.ao_copy_{}",
            database.session().value("SELECT 't'::regclass::oid")
        ));
    }
    let mut session = database.session();
    session.run(CONVERT);
    assert_converted(&mut session, "ao_column");
    session.run("CHECKPOINT");
    let orphans = "SELECT file FROM pg_database, pg_ls_dir('base/' || oid) file WHERE datname = current_database()
                   AND file ~ '^[0-9]+$' AND NOT EXISTS (SELECT FROM pg_class c WHERE pg_relation_filenode(c.oid)::text = file)";
    assert_eq!(session.lines(orphans), [""; 0]);
}
