//! `kill -9` of a backend or of the whole server.

use ao_tests::{AO_METHODS, Database, Server, quick_or_soak};
use fastrand::Rng;

use super::subscription::{self, Subscription};
use super::workload::{self, Chores, TABLES, Workload, assert_equal, on_each};
use super::{assert_clean_log, assert_no_page_leaked, first_seed, workload_server};

/// So few that pages reach the disk all the time, in no particular order.
const FEW_BUFFERS: &str = "shared_buffers = 3MB";
const RECOVERIES_PER_TABLE: u64 = 25;

/// Returns the number of transactions, once the server has recovered.
pub fn work_until_crash(database: &Database, round: u64, chores: Chores, random: &mut Rng) -> u64 {
    let server = database.server();
    Workload::run(database, first_seed() + round, chores, |workload, backends| {
        if chores == Chores::Conversion {
            let (mut session, files) =
                (database.session(), "pg_relation_filenode('t_row'), pg_relation_filenode('t_column')");
            let before = session.value(&format!("SELECT concat({files})"));
            session.wait_until(&format!("SELECT concat({files}) <> '{before}'"));
        }
        workload.wait_for(random.u64(4..20));
        if round.is_multiple_of(3) {
            workload::leave_prepared(&mut database.session(), random);
        }
        workload.expect_crash();
        if round.is_multiple_of(2) {
            server.crash()
        } else {
            server.crash_backend(backends[random.usize(..backends.len())])
        }
    })
}

fn crash_repeatedly(settings: &[&str], recoveries: u64) {
    let server = workload_server(settings);
    let database = server.database();
    let (mut transactions, mut prepared) = (0, 0);
    for round in 0..recoveries {
        let mut random = Rng::with_seed(first_seed() + round);
        if round % RECOVERIES_PER_TABLE == 0 {
            workload::create_tables(&mut database.session());
        }
        transactions += work_until_crash(&database, round, Chores::VacuumAndDdl, &mut random);
        let mut session = database.session();
        assert_equal(&mut session);
        let finished = workload::finish_prepared(&mut session, &mut random);
        if finished > 0 {
            assert_equal(&mut session);
        }
        prepared += finished;
        if (round + 1) % RECOVERIES_PER_TABLE == 0 || round + 1 == recoveries {
            TABLES[1..].iter().for_each(|table| assert_no_page_leaked(&mut session, table));
            println!("{settings:?}: {} recoveries, {transactions} transactions, {prepared} found prepared", round + 1);
        }
    }
    assert_clean_log(&server);
}

#[test]
fn tables_equal_heap_after_each_recovery() {
    crash_repeatedly(&[FEW_BUFFERS], quick_or_soak(6, 300));
}

#[test]
fn tables_equal_heap_with_minimal_wal() {
    let settings = ["wal_level = minimal", "max_wal_senders = 0", "wal_skip_threshold = 64kB", FEW_BUFFERS];
    crash_repeatedly(&settings, quick_or_soak(3, 100));
}

#[test]
fn replay_gives_the_pages_that_were_written() {
    crash_repeatedly(&["wal_consistency_checking = generic", "shared_buffers = 16MB"], quick_or_soak(3, 100));
}

#[test]
fn a_subscriber_equals_its_publisher_after_each_recovery() {
    let server = workload_server(&subscription::settings_with_rollbacks());
    let (source, target) = (server.database(), server.database());
    workload::create_tables(&mut source.session());
    workload::create_tables(&mut target.session());
    target.session().run(&on_each("ALTER TABLE $t ADD extra text"));
    source.session().run(&format!("CREATE PUBLICATION changes FOR TABLE {}", TABLES.join(", ")));
    let subscription = Subscription::start(&source, &target, "streaming = on");
    for round in 0..quick_or_soak(3, 100) {
        let mut random = Rng::with_seed(first_seed() + round);
        work_until_crash(&source, round, Chores::VacuumAndDdl, &mut random);
        workload::finish_prepared(&mut source.session(), &mut random);
        subscription.catch_up();
        assert_eq!(assert_equal(&mut target.session()), assert_equal(&mut source.session()));
    }
    TABLES[1..].iter().for_each(|table| assert_no_page_leaked(&mut source.session(), table));
    assert_clean_log(&server);
}

#[test]
fn unlogged_tables_survive_a_restart_and_are_empty_after_a_crash() {
    let server = workload_server(&[]);
    let database = server.database();
    workload::create_tables(&mut database.session());
    database.session().run(&on_each(&format!("{}; ALTER TABLE $t SET UNLOGGED", workload::load("1, 3000"))));
    let work = |seed| Workload::run(&database, seed, Chores::Vacuum, |workload, _| workload.wait_for(10));

    work(first_seed());
    let before = assert_equal(&mut database.session());
    server.restart();
    assert_eq!(assert_equal(&mut database.session()), before);
    server.crash();
    assert_eq!(TABLES.map(|table| database.session().number(&format!("SELECT count(*) FROM {table}"))), [0; 3]);

    work(first_seed() + 1);
    database.session().run(&on_each("ALTER TABLE $t SET LOGGED"));
    let before = assert_equal(&mut database.session());
    server.crash();
    assert_eq!(assert_equal(&mut database.session()), before);
}

#[test]
fn a_first_insert_that_never_reached_the_log_leaves_an_empty_table() {
    let server = Server::start(&[]);
    let database = server.database();
    for method in AO_METHODS {
        let mut session = database.session_using(method);
        session.run("CREATE TABLE t (id int)");
        server.without_wal_writer(|| {
            session.run("BEGIN; INSERT INTO t VALUES (1)");
            server.kill();
        });
        server.resume();
        assert_eq!(database.session_using(method).lines("INSERT INTO t VALUES (2); TABLE t"), ["2"]);
    }
}

/// An index marks entries as dead without logging it, so the mark could reach the disk while the commit is lost.
#[test]
fn index_entries_outlive_a_delete_that_a_crash_could_undo() {
    let server = Server::start(&["autovacuum = off"]);
    let mut twins = server.database().twins();
    twins.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2); SET enable_seqscan = off");
    twins.run("SET enable_bitmapscan = off; SET synchronous_commit = off");
    let entries_read_at_second_look = "
        SELECT FROM t WHERE id = 1;
        SELECT set_config('test.read', pg_stat_get_xact_tuples_returned('t_pkey'::regclass)::text, true);
        SELECT FROM t WHERE id = 1;
        SELECT pg_stat_get_xact_tuples_returned('t_pkey'::regclass) - current_setting('test.read')::int";
    server.without_wal_writer(|| {
        twins.run("DELETE FROM t WHERE id = 1");
        assert_eq!(twins.run(entries_read_at_second_look), [[Some("1".into())]]);
    });
    twins.run("CHECKPOINT");
    assert_eq!(twins.run(entries_read_at_second_look), [[Some("0".into())]]);
}
