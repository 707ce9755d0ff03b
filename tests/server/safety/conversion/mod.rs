//! `ao.convert` and `ao.convert_partitions`.

#[cfg(feature = "failure-points")]
mod meanwhile;
mod outcome;

use ao_tests::{Session, quick_or_soak};
use fastrand::Rng;

use super::crashes::work_until_crash;
use super::subscription::{self, Subscription};
use super::workload::{self, Chores, assert_equal, load, on_each};
use super::{assert_clean_log, first_seed, workload_server};

fn method_of(session: &mut Session, table: &str) -> String {
    session.value(&format!(
        "SELECT amname FROM pg_class c JOIN pg_am a ON a.oid = relam WHERE c.oid = '{table}'::regclass"
    ))
}

fn leftovers(session: &mut Session) -> Vec<String> {
    session.lines(
        "SELECT relname FROM pg_class WHERE relname ~ '^ao_(copy|changes)_' OR relrewrite <> 0
         UNION ALL SELECT tgname FROM pg_trigger WHERE tgfoid = 'ao.log_change'::regproc",
    )
}

#[test]
fn conversions_under_the_crash_workload_lose_nothing_and_publish_nothing() {
    let server = workload_server(&subscription::settings_with_rollbacks());
    let (source, target) = (server.database(), server.database());
    workload::create_tables(&mut source.session());
    workload::create_tables(&mut target.session());
    source.session().run(&on_each(&load("1, 3000")));
    source.session().run("CREATE PUBLICATION changes FOR ALL TABLES");
    let subscription = Subscription::start(&source, &target, "streaming = off");
    for round in 0..quick_or_soak(2, 100) {
        let mut random = Rng::with_seed(first_seed() + round);
        work_until_crash(&source, round, Chores::Conversion, &mut random);
        workload::finish_prepared(&mut source.session(), &mut random);
        // The subscriber's tables are converted too, under its apply worker.
        for (database, methods) in [(&source, ["ao_row", "ao_column"]), (&target, ["ao_column", "ao_row"])] {
            let mut session = database.session();
            for (table, method) in ["t_row", "t_column"].into_iter().zip(methods.iter().cycle().skip(round as usize)) {
                session.run(&format!("CALL ao.convert('{table}', '{method}')"));
            }
            assert_eq!(leftovers(&mut session), [""; 0]);
        }
        subscription.catch_up();
        assert_eq!(assert_equal(&mut target.session()), assert_equal(&mut source.session()));
    }
    assert_clean_log(&server);
}
