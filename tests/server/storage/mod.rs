//! The storage engine, seen through SQL.

mod analyze;
mod batches;
mod bloom;
mod callers;
mod chunks;
mod deletes;
mod erasure;
mod reuse;
mod rights;
mod sort_keys;
mod upkeep;
mod vacuum;
mod values;
mod versions;
mod writes;

use ao_tests::{AO_METHODS, Database, Server, Session};

/// Runs `test` for each access method, in a database of its own, with a session that creates tables with it.
fn for_both_methods(test: impl Fn(&Database<'_>, &mut Session)) {
    for method in AO_METHODS {
        let database = Database::create_using(method);
        test(&database, &mut database.session());
    }
}

/// The same where no other test's transaction holds the horizon back.
fn on_a_quiet_server(test: impl Fn(&Database<'_>, &mut Session)) {
    let server = Server::start(&["autovacuum = off"]);
    for method in AO_METHODS {
        let database = server.database();
        test(&database, &mut database.session_using(method));
    }
}

/// A column of `ao.tables`, for the table `t`.
fn figure(session: &mut Session, column: &str) -> i64 {
    session.number(&format!("SELECT {column} FROM ao.tables WHERE table_name = 't'::regclass"))
}
