//! What a careful DBA would try before trusting a storage engine. `docs/reliability.md` describes the methods.

mod backups;
mod conversion;
mod crashes;
mod damage;
mod decoding;
mod directory;
#[cfg(feature = "failure-points")]
mod failure_points;
mod format;
mod history;
mod moving;
mod replication;
mod running_out;
mod scale;
mod specimen;
mod standbys;
mod subscription;
mod workload;
mod wraparound;

use ao_tests::{Server, Session, number_from_env, process_kilobytes, wait_until};

/// The first seed of every random test.
fn first_seed() -> u64 {
    number_from_env("SEED", 1)
}

/// A server for the workload, with these further settings.
fn workload_server(settings: &[&str]) -> Server {
    Server::start(&[&workload::SETTINGS, settings].concat())
}

#[track_caller]
fn assert_sound(session: &mut Session, table: &str) {
    assert_eq!(session.lines(&format!("SELECT * FROM ao.verify('{table}')")), [""; 0]);
}

/// With every row deleted, `VACUUM` must be able to give back all but the metapage. A page that an abort or a crash had
/// leaked would stop it.
#[track_caller]
fn assert_no_page_leaked(session: &mut Session, table: &str) {
    session.run(&format!("DELETE FROM {table}"));
    let mut vacuums = 0..;
    wait_until("VACUUM has emptied the file", || {
        session.run("SELECT pg_current_xact_id()");
        session.run(&format!("VACUUM {table}"));
        let pages = session.number(&format!("SELECT pg_relation_size('{table}') / 8192"));
        assert!(pages <= 1 || vacuums.next() < Some(50), "{table} has no rows but {pages} pages");
        pages <= 1
    });
}

/// No process has ended by a signal but `kill -9`, and none has warned of a resource that it did not release.
#[track_caller]
fn assert_clean_log(server: &Server) {
    let is_bad = |line: &&str| {
        (line.contains("terminated by signal") && !line.contains("signal 9"))
            || ["PANIC", " leak", "was not closed", "inconsistent page"].iter().any(|sign| line.contains(sign))
    };
    assert_eq!(server.log().lines().find(is_bad), None);
}

/// The kilobytes of private memory that a backend occupies.
fn private_memory(session: &mut Session) -> u64 {
    process_kilobytes(session.pid(), "RssAnon").expect("the backend is running")
}
