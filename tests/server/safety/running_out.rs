//! A full disk, and a timeout at any point, leave the table whole and nothing behind.

use ao_tests::{AO_METHODS, FORCE_PARALLEL, Installation, Run, Server, Session, quick_or_soak};

use super::{assert_clean_log, assert_no_page_leaked, assert_sound, private_memory};

const DIGEST: &str = "SELECT count(*), sum(id), sum(v), sum(length(note)) FROM t";
const QUERY_CANCELED: &str = "57014";

fn load(keys: &str) -> String {
    format!("INSERT INTO t SELECT i, i % 1000, md5(i::text) FROM generate_series({keys}) i")
}

/// `observer` is another session, since a query holds locks and pins of its own.
fn assert_nothing_held(observer: &mut Session, pid: u32) {
    // Parallel workers may take a moment to exit.
    observer.wait_until(&format!(
        "SELECT NOT EXISTS (SELECT FROM pg_locks WHERE pid = {pid})
            AND NOT EXISTS (SELECT FROM pg_buffercache WHERE relfilenode >= 16384 AND pinning_backends > 0)
            AND NOT EXISTS (SELECT FROM pg_ls_dir('base/pgsql_tmp', true, false))"
    ));
}

#[test]
fn a_timeout_at_any_point_leaks_nothing() {
    let server = Server::start(&["autovacuum = off", "shared_buffers = 16MB"]);
    let database = server.database();
    let mut observer = database.session();
    observer.run("CREATE EXTENSION pg_buffercache");
    let group = "SELECT count(*) FROM (SELECT note, sum(v) FROM t GROUP BY note) groups";
    let join = "SELECT count(*) FROM t one JOIN t other USING (note)";
    let jobs = [
        format!("BEGIN; {}; ROLLBACK", load("100001, 120000")),
        "BEGIN; UPDATE t SET v = -v WHERE id % 4 = 0; DELETE FROM t WHERE id % 4 = 1; ROLLBACK".into(),
        "SELECT * FROM t WHERE note LIKE '%ab%' ORDER BY v, id LIMIT 5".into(),
        group.into(),
        join.into(),
        format!("BEGIN; {FORCE_PARALLEL}; {group}; {join}; ROLLBACK"),
        "VACUUM t".into(),
        "VACUUM FULL t".into(),
    ];
    let mut timeouts = 0;
    for method in AO_METHODS {
        let mut session = database.session_using(method);
        let pid = session.pid();
        session.run(&format!("CREATE TABLE t (id int, v int, note text); {}; ANALYZE t", load("1, 40000")));
        session.run("SET work_mem = '256kB'; SET max_parallel_workers_per_gather = 0; SET enable_mergejoin = off");
        session.run("SET enable_sort = off; SET ao.write_buffer_size = 256; DELETE FROM t WHERE id % 5 = 0");
        assert!([group, join].iter().all(|query| session.explain_analyze(query).total("Disk Usage") > 0));
        let expected = session.value(DIGEST);

        for job in &jobs {
            // Each try gets a little further, until one ends in time.
            let mut limit = 1;
            loop {
                let outcome = session.try_rows(&format!("SET statement_timeout = {limit}")).and(session.try_rows(job));
                while let Err(error) = session.try_rows("ROLLBACK; RESET statement_timeout") {
                    assert_ne!(error.code, "", "the connection was lost in {job}");
                }
                assert_nothing_held(&mut observer, pid);
                assert_eq!(session.value(DIGEST), expected, "{job}");
                let Err(error) = outcome else { break };
                assert_eq!(error.code, QUERY_CANCELED, "{job}: {error}");
                (limit, timeouts) = (limit + 1 + limit / quick_or_soak(1, 12), timeouts + 1);
            }
        }
        assert_sound(&mut session, "t");
        assert_no_page_leaked(&mut session, "t");
    }
    println!("{timeouts} timeouts");
    assert!(timeouts > 0);
    assert_clean_log(&server);
}

#[test]
fn failed_statements_give_their_memory_back() {
    let server = Server::start(&["autovacuum = off", "log_min_messages = fatal"]);
    let mut session = server.database().session_using("ao_column");
    session.run(&format!("CREATE TABLE t (id int, v int, note text); {}; ANALYZE t", load("1, 8000")));
    session.run("SET max_parallel_workers_per_gather = 0");
    // Each fails at its last row, with a megabyte or so in use.
    let failures = [
        "INSERT INTO t SELECT id, 1 / (8000 - id), note FROM t",
        "SELECT note, sum(1 / (8000 - id)) FROM t GROUP BY note",
        "SELECT sum(1 / (16000 - one.id - other.id)) FROM t one JOIN t other USING (note)",
        "SELECT t, 1 / (8000 - id) FROM t OFFSET 8000",
    ];
    let mut fail = |rounds| {
        for sql in (0..rounds).flat_map(|_| failures) {
            assert_eq!(session.error(sql).code, "22012");
        }
        private_memory(&mut session)
    };
    let (before, after) = (fail(10), fail(quick_or_soak(40, 400)));
    assert!(after < before + 4096, "the backend grew from {before} kB to {after} kB");
}

/// A limit on the size of a backend's files makes writes fail as they do on a full disk.
#[test]
fn a_full_disk_leaves_the_table_whole() {
    const LIMIT: i64 = (2 << 20) + 4096;
    let server = Server::create(Installation::current(), &["autovacuum = off"]);
    // The backend must still be able to fill a WAL segment.
    server.tool("pg_resetwal").arg("--wal-segsize=1").arg(server.data()).run();
    server.resume();
    let database = server.database();
    for method in AO_METHODS {
        let mut session = database.session_using(method);
        let pid = session.pid();
        let limit_files = |bytes: &str| {
            server.tool("/usr/bin/prlimit").arg(format!("--pid={pid}")).arg(format!("--fsize={bytes}:")).run()
        };
        session.run("CREATE TABLE t (id int, v int, note text)");
        while session.number("SELECT pg_relation_size('t')") < LIMIT * 2 / 3 {
            session.run(&load("1, 5000"));
        }
        session.run("DELETE FROM t WHERE id % 5 = 0");
        let expected = session.value(DIGEST);

        limit_files(&LIMIT.to_string());
        let tail_inserts = "DO $$ BEGIN LOOP INSERT INTO t VALUES (0, 0, repeat('x', 5000)); END LOOP; END $$";
        for sql in [&load("1, 60000"), "VACUUM t", "UPDATE t SET v = 2", tail_inserts, "DELETE FROM t"] {
            let error = session.error(sql);
            assert!(error.message.starts_with("could not extend file"), "{sql}: {error}");
            assert!(error.hint.contains("TRUNCATE"), "{sql}: {error}");
            assert_eq!(session.value(DIGEST), expected, "{sql}");
        }
        session.run(&format!("BEGIN; TRUNCATE t; {}; DELETE FROM t; ROLLBACK", load("1, 5000")));
        limit_files("unlimited");
        session.run("VACUUM t");
        server.crash();
        let mut session = database.session_using(method);
        assert_eq!(session.value(DIGEST), expected);
        assert_sound(&mut session, "t");
        assert_no_page_leaked(&mut session, "t");
    }
}

#[test]
fn a_spill_that_runs_out_of_room_leaves_no_file() {
    let server = Server::start(&["autovacuum = off", "enable_sort = off", "enable_mergejoin = off"]);
    let database = server.database();
    let (mut session, mut observer) = (database.session_using("ao_column"), database.session());
    observer.run("CREATE EXTENSION pg_buffercache");
    session.run(&format!("CREATE TABLE t (id int, v int, note text); {}; ANALYZE t", load("1, 50000")));
    session.run("SET work_mem = '64kB'; SET temp_file_limit = '200kB'");
    for workers in ["SET max_parallel_workers_per_gather = 0", FORCE_PARALLEL] {
        session.run(workers);
        let queries = [
            ("AoAggregate", "SELECT note, sum(v) FROM t GROUP BY note"),
            ("AoHashJoin", "SELECT count(*) FROM t one JOIN t other USING (note)"),
        ];
        for (node, query) in queries {
            assert!(session.explain(query).has(node), "{query}");
            assert_eq!(session.error(query).code, "53400");
            assert_nothing_held(&mut observer, session.pid());
        }
    }
    assert_clean_log(&server);
}
