//! What a careful DBA would try before trusting a storage engine. `docs/reliability.md` describes the methods.

mod crashes;
#[cfg(feature = "failure-points")]
mod failure_points;
mod history;
mod workload;
mod wraparound;

use ao_tests::{Server, Session, number_from_env};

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
    session.run(&format!("SELECT FROM {table} LIMIT 1"));
}

/// With every row deleted, `VACUUM` must be able to give back all but the metapage. A page that an abort or a crash had
/// leaked would stop it.
#[track_caller]
fn assert_no_page_leaked(session: &mut Session, table: &str) {
    session.run(&format!("DELETE FROM {table}"));
    let mut vacuums = 0..;
    ao_tests::wait_until("VACUUM has emptied the file", || {
        session.run("SELECT pg_current_xact_id()");
        session.run(&format!("VACUUM {table}"));
        let pages = session.number(&format!("SELECT pg_relation_size('{table}') / 8192"));
        assert!(pages <= 1 || vacuums.next() < Some(50), "{table} has no rows but {pages} pages");
        pages <= 1
    });
}
