//! The harness notices what other tests rely on it to notice.

use ao_tests::{Server, difference};

#[test]
fn different_rows_and_errors_are_told_apart() {
    let mut session = Server::shared().session("postgres");
    let queries =
        ["SELECT 1.0", "SELECT 1.00", "SELECT NULL", "SELECT ''", "SELECT 1 / 0", "SELECT 'x'::int", "SELECT"];
    let outcomes = queries.map(|query| session.try_rows(query));
    for (i, one) in outcomes.iter().enumerate() {
        for (j, other) in outcomes.iter().enumerate() {
            assert_eq!(difference(one, other).is_none(), i == j, "{one:?} and {other:?}");
        }
    }
}

#[test]
fn a_crash_runs_recovery_and_a_standby_follows() {
    let server = Server::start(&[]);
    let database = server.database();
    let standby = server.standby(&[]);
    database.psql("CREATE TABLE kept AS SELECT 1; CREATE UNLOGGED TABLE lost AS SELECT 1");
    standby.catch_up_with(&server);
    assert_eq!(database.on(&standby).session().number("TABLE kept"), 1);

    let counts = "SELECT (SELECT count(*) FROM kept), (SELECT count(*) FROM lost)";
    server.restart();
    assert_eq!(database.session().value(counts), "1|1");
    server.crash();
    let mut session = database.session();
    assert_eq!(session.value(counts), "1|0");
    session.run("INSERT INTO lost VALUES (1)");
    server.crash_backend(session.pid());
    assert_eq!(database.session().value(counts), "1|0");
}
