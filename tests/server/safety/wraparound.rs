//! Transaction ids and MultiXact ids that go all the way round. `pg_resetwal` skips the ids in between.

use ao_tests::{Run, Server, quick_or_soak};

use super::workload::{self, Chores, TABLES, Workload, assert_equal, load, on_each};
use super::{first_seed, workload_server};

const SEGMENT_BYTES: u64 = 32 * 8192;
const ROUND: u64 = 1 << 32;

/// Restarts the server with `next`, which may be past the first round, as its next id of both kinds.
fn skip_to(server: &Server, next: u64) {
    let oldest = server.session("postgres").value("SELECT oldest_multi_xid FROM pg_control_checkpoint()");
    server.stop();
    let (epoch, id) = (next / ROUND, next % ROUND);
    for (directory, ids_per_byte) in [("pg_xact", 4.0), ("pg_multixact/offsets", 0.25)] {
        let segment = (id as f64 / ids_per_byte) as u64 / SEGMENT_BYTES;
        let file = server.data().join(directory).join(format!("{segment:04X}"));
        server.tool("/usr/bin/truncate").arg(format!("--size={SEGMENT_BYTES}")).arg(file).run();
    }
    let arguments = [format!("-e{epoch}"), format!("-x{id}"), format!("-m{id},{oldest}")];
    server.tool("pg_resetwal").args(arguments).arg(server.data()).run();
    server.resume();
}

#[test]
fn autovacuum_alone_takes_tables_through_wraparound() {
    let server = workload_server(&["autovacuum_naptime = 1", "autovacuum_vacuum_cost_delay = 0"]);
    server.session("postgres").run("CREATE EXTENSION pg_ao");
    let database = server.existing_database("postgres");
    workload::create_tables(&mut database.session());
    database.session().run(&on_each(&load("100001, 101000")));

    // Each third stop is just short of a round's end, which the changes below then cross.
    for stop in 1..=quick_or_soak(4, 13) {
        let (mut session, mut locker) = (database.session(), database.session());
        for key in 0..12 {
            let changes = format!(
                "UPDATE $t SET v = v + 1 WHERE id = 100001 + {key}; DELETE FROM $t WHERE id = 100100 + {stop} * 20 + {key}"
            );
            locker
                .run(&format!("BEGIN; {}", on_each("SELECT FROM $t WHERE id BETWEEN 100001 AND 100012 FOR KEY SHARE")));
            session.run(&format!("BEGIN; {}; {}", on_each(&changes), if key % 3 == 0 { "ROLLBACK" } else { "COMMIT" }));
            locker.run("COMMIT");
        }
        Workload::run(&database, first_seed() + stop, Chores::None, |workload, _| workload.wait_for(10));
        let expected = assert_equal(&mut session);
        session.run("CHECKPOINT");

        skip_to(&server, ROUND * stop / 3 - 15);
        let mut session = database.session();
        session.wait_until("SELECT max(age(datfrozenxid)) < 2e8 AND max(mxid_age(datminmxid)) < 4e8 FROM pg_database");
        assert_eq!(assert_equal(&mut session), expected, "at stop {stop}");
        for table in TABLES {
            session.run(&format!("SELECT FROM {table} WHERE id < 100020 FOR UPDATE NOWAIT"));
        }
    }
    assert_eq!(database.session().value("SELECT pg_current_xact_id() > '4294967296'"), "t");
}

#[test]
fn vacuum_does_not_ask_the_commit_log_about_a_frozen_overflow_row() {
    let server = Server::start(&["autovacuum = off"]);
    let mut session = server.session("postgres");
    session.run("CREATE EXTENSION pg_ao; ALTER DATABASE template0 ALLOW_CONNECTIONS true");
    session.run("CREATE TABLE t (note text) USING ao_column; INSERT INTO t VALUES (repeat('x', 9000))");
    skip_to(&server, 3_000_000);

    // This row keeps their page from being packed.
    let mut writer = server.session("postgres");
    writer.run("BEGIN; INSERT INTO t VALUES ('short')");
    server.client("vacuumdb").args(["--all", "--freeze"]).run();
    assert!(!server.data().join("pg_xact/0000").exists());
    writer.run("COMMIT");
    writer.run("VACUUM t");
    assert_eq!(writer.lines("SELECT length(note) FROM t ORDER BY 1"), ["5", "9000"]);
}
