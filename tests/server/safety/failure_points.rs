//! An error, a crash or a pause at each step of sealing, packing and compaction.

use std::thread;

use ao_tests::{AO_METHODS, Database, Server, Session};

use super::workload::{self, TABLES, assert_equal, load, on_each};
use super::{assert_no_page_leaked, workload_server};

const SEALING: [&str; 3] = ["allocated", "page", "seal"];
const VACUUMING: [&str; 10] =
    ["bits", "folded", "frozen", "allocated", "page", "switch", "compacted", "released", "truncate", "move"];

/// Gives `VACUUM` work at every step: tail rows, small files, deletions, an aborted load, and a free end to cut off.
fn prepare(session: &mut Session, step: &str) {
    workload::create_tables(session);
    session.run(&on_each(&format!("{}; {}", load("1, 1500"), load("1501, 2000"))));
    session.run(&on_each("DELETE FROM $t WHERE id % 3 = 0"));
    // This leaves free pages at the start of the file, and so nothing to move there later.
    if step != "move" {
        session.run("VACUUM (TRUNCATE false) t_row, t_column");
    }
    session.run(&on_each("UPDATE $t SET v = -v WHERE id % 4 = 0"));
    session
        .run(&format!("BEGIN; {}; ROLLBACK", on_each(&load("5001, 9000").replace("note(i)", "sha512(int4send(i))"))));
}

/// Each step, with a statement that reaches it.
fn steps() -> impl Iterator<Item = (&'static str, String)> {
    let sealing = SEALING.map(|step| (step, load("10001, 10450").replace("note(i)", "'short'")));
    let marking = ("marked", "UPDATE $t SET v = v + 1".into());
    sealing.into_iter().chain([marking]).chain(VACUUMING.map(|step| (step, "VACUUM $t".into())))
}

fn assert_whole(session: &mut Session, expected: &str, step: &str) {
    assert_eq!(assert_equal(session), expected, "after {step}");
    session.run("VACUUM t_row, t_column");
    assert_eq!(assert_equal(session), expected, "after {step} and VACUUM");
    TABLES[1..].iter().for_each(|table| assert_no_page_leaked(session, table));
}

pub fn arm(session: &mut Session, step: &str, action: &str) {
    session.run(&format!("SET ao.failure_point = '{step}:{action}'"));
}

#[test]
fn an_error_at_any_step_loses_nothing() {
    let server = workload_server(&["autovacuum = off"]);
    let database = server.database();
    let mut session = database.session();
    for (step, sql) in steps() {
        prepare(&mut session, step);
        let expected = assert_equal(&mut session);
        arm(&mut session, step, "error");
        for table in &TABLES[1..] {
            assert_eq!(session.error(&sql.replace("$t", table)).message, format!("failed at step \"{step}\""));
        }
        session.run("RESET ao.failure_point");
        assert_whole(&mut session, &expected, step);
    }
}

#[test]
fn a_crash_at_any_step_loses_nothing() {
    let server = workload_server(&["autovacuum = off", "shared_buffers = 16MB"]);
    let database = server.database();
    for (step, sql) in steps() {
        prepare(&mut database.session(), step);
        let expected = assert_equal(&mut database.session());
        for table in &TABLES[1..] {
            let mut victim = database.session();
            arm(&mut victim, step, "crash");
            server.recover_from(|| assert_eq!(victim.error(&sql.replace("$t", table)).code, "", "at {step}"));
        }
        assert_whole(&mut database.session(), &expected, step);
    }
}

#[test]
fn rows_that_workers_write_outlive_a_crash_only_once_committed() {
    let server = workload_server(&["autovacuum = off", "shared_buffers = 16MB"]);
    let database = server.database();
    for method in AO_METHODS {
        let (mut victim, insert) = (database.session(), format!("INSERT INTO {method} TABLE source"));
        victim.run(&format!(
            "CREATE TABLE IF NOT EXISTS source USING heap AS SELECT generate_series(1, 20000) AS i; {};
             SET parallel_leader_participation = off; CREATE TABLE {method} USING {method} AS TABLE source",
            ao_tests::FORCE_PARALLEL
        ));
        assert!(victim.explain_analyze(&insert).node("Gather").total("Rows Written in Batches") > 0);
        arm(&mut victim, "sealed", "crash");
        server.recover_from(|| drop(victim.error(&insert)));
        let mut session = database.session();
        session.run(&format!("VACUUM {method}"));
        assert_eq!(session.value(&format!("SELECT count(*), sum(i) FROM {method}")), "40000|400020000");
        assert_no_page_leaked(&mut session, method);
    }
}

/// Runs `sql` up to `step`, then `meanwhile`, and then the rest of `sql`.
pub fn pause(database: &Database, step: &str, sql: &str, meanwhile: impl FnOnce()) {
    let mut paused = database.session();
    arm(&mut paused, step, "pause");
    let pid = paused.pid();
    thread::scope(|scope| {
        let mut gate = database.session();
        gate.run("SELECT pg_advisory_lock(0)");
        scope.spawn(|| paused.run(sql));
        gate.wait_until(&format!("SELECT EXISTS (SELECT FROM pg_locks WHERE pid = {pid} AND locktype = 'advisory')"));
        meanwhile();
    });
}

#[test]
fn readers_and_writers_pass_a_vacuum_that_is_paused_at_any_step() {
    let server = workload_server(&["autovacuum = off"]);
    let database = server.database();
    let (mut session, mut old_reader) = (database.session(), database.session());
    // The steps from truncating on need a lock against them.
    for (step, table) in VACUUMING.into_iter().take_while(|step| *step != "truncate").zip(TABLES[1..].iter().cycle()) {
        prepare(&mut session, step);
        let expected = session.lines("SELECT id, v FROM t_heap ORDER BY id");
        let mut seen = Vec::new();
        pause(&database, step, &format!("VACUUM (TRUNCATE false) {table}"), || {
            seen = old_reader.lines(&format!("BEGIN; DECLARE rows CURSOR FOR SELECT id, v FROM {table}; FETCH rows"));
            session.run(&on_each("UPDATE $t SET v = v + 1 WHERE id % 5 = 0; DELETE FROM $t WHERE id % 7 = 0"));
            session.run(&on_each(&load("3001, 3600")));
            assert_equal(&mut session);
        });
        session.run(&format!("VACUUM (TRUNCATE false) {table}"));
        session.run(&on_each(&load("4001, 8000")));
        seen.extend(old_reader.lines("FETCH ALL FROM rows; COMMIT"));
        seen.sort_by_key(|line| line.split('|').next().unwrap().parse::<u32>().unwrap());
        assert!(seen == expected, "a scan that began at {step} saw other rows");
        assert_equal(&mut session);
    }
}

#[test]
fn a_standby_is_not_locked_while_vacuum_moves_files_down() {
    let primary = workload_server(&["autovacuum = off"]);
    let database = primary.database();
    let standby = primary.standby(&[]);
    let mut session = database.session();
    prepare(&mut session, "move");
    pause(&database, "move", "VACUUM t_column", || {
        assert_eq!(session.value("SELECT phase FROM pg_stat_progress_vacuum"), "truncating heap");
        standby.catch_up_with(&primary);
        let mut reader = database.on(&standby).session();
        reader.run("BEGIN; LOCK t_column IN ACCESS SHARE MODE NOWAIT");
        assert_equal(&mut reader);
    });
}

#[test]
fn vacuum_leaves_a_load_alone_that_is_paused_at_any_step() {
    let server = workload_server(&["autovacuum = off"]);
    let database = server.database();
    let mut session = database.session();
    for step in SEALING {
        prepare(&mut session, step);
        pause(&database, step, &on_each(&load("10001, 12000").replace("note(i)", "'short'")), || {
            for keys in ["3001, 4000", "4001, 5000"] {
                session.run("VACUUM (TRUNCATE false) t_row, t_column");
                session.run(&on_each(&load(keys)));
            }
            assert_equal(&mut session);
        });
        assert_equal(&mut session);
    }
}

#[test]
fn a_statement_keeps_its_rows_when_a_subtransaction_fails_to_seal_them() {
    let mut twins = Database::create().twins();
    twins.run(
        "CREATE TABLE t (id int);
         CREATE FUNCTION look(id int, step text) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
             PERFORM set_config('ao.failure_point', step || ':error', true);
             PERFORM count(*) FROM t;
             PERFORM set_config('ao.failure_point', '', true);
             RETURN id;
         EXCEPTION WHEN io_error THEN
             RAISE NOTICE 'failed';
             RETURN id;
         END $$",
    );
    for step in SEALING.into_iter().chain(["replay", "sealed"]) {
        twins.run(&format!(
            "INSERT INTO t SELECT CASE i WHEN 1000 THEN look(i, '{step}') ELSE i END FROM generate_series(1, 2000) i"
        ));
        twins.ao().iter_mut().for_each(|session| assert_eq!(session.notices(), ["NOTICE: failed"]));
        twins.run("TABLE t");
    }
}

#[test]
fn a_scan_keeps_its_directory_when_a_subtransaction_fails_to_update_it() {
    let mut twins = Database::create().twins();
    twins.run(
        "CREATE TABLE t (id int);
         CREATE FUNCTION fail(id int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
             PERFORM set_config('ao.failure_point', 'replay:error', true);
             INSERT INTO t SELECT generate_series(1, 300);
             RAISE io_error;
         EXCEPTION WHEN io_error THEN
             RETURN id;
         END $$",
    );
    twins.run("INSERT INTO t SELECT generate_series(1, 2000); DELETE FROM t WHERE id % 2 = 0");
    twins.run("SELECT CASE id WHEN 1 THEN fail(id) ELSE id END FROM t");
}

#[test]
fn an_update_carries_key_share_locks_past_vacuum() {
    let server = Server::start(&["autovacuum = off"]);
    let database = server.database();
    for method in AO_METHODS {
        let [mut first, mut second] = [(); 2].map(|()| database.session_using(method));
        first.run("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0)");
        first.run("BEGIN; SELECT FROM t FOR KEY SHARE");
        pause(&database, "shared", &format!("UPDATE {method}.t SET v = 1"), || {
            first.run("COMMIT");
            first.run("VACUUM (TRUNCATE false) t");
            second.run("BEGIN; SELECT FROM t FOR KEY SHARE");
        });
        assert_eq!(first.error("SELECT FROM t WHERE v = 1 FOR UPDATE NOWAIT").code, "55P03");
    }
}
