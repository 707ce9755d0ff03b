//! What one-row transactions, deletions and steady updates leave behind.

use ao_tests::Session;

use crate::lab::{AO_COLUMN, AO_ROW, Lab};
use crate::report::Bound::AtMost;
use crate::report::row;
use crate::{Options, timing};

pub(super) const COLUMNS: &str = "(id bigint, at timestamptz, device int, reading numeric(8,2), note text)";
pub(super) const ROW: &str = "i, timestamptz '2026-01-01' + i * interval '1 s', hashint4(i) & 1023, (hashint4(-i) & 65535) / 100.0, \
    'sensor ' || i % 5000";
const UPDATE_ROUNDS: u32 = 20;

pub fn run(lab: &mut Lab, options: &Options) {
    lab.report.heading("Churn");
    let count = (1e6 * options.scale.min(1.0)) as u32;
    lab.database.psql("ALTER SYSTEM SET autovacuum_naptime = '1s'; SELECT pg_reload_conf()");
    let [ao_row, ao_column] = [AO_ROW, AO_COLUMN].map(|layout| {
        let mut session = lab.session(layout);
        session.run(&format!(
            "CREATE TABLE bulk {COLUMNS}; INSERT INTO bulk SELECT {ROW} FROM generate_series(1, {count}) i"
        ));
        session.run("VACUUM ANALYZE bulk");
        trickle(&mut session, count);
        let bytes = live_bytes(&mut session, "trickled") / live_bytes(&mut session, "bulk");
        let bulk_scan = scan_time(&mut session, "bulk");
        let trickled_scan = scan_time(&mut session, "trickled");

        session
            .run("ALTER TABLE bulk SET (autovacuum_enabled = off); DELETE FROM bulk WHERE abs(hashint8(id)) % 20 = 0");
        let scan_after_delete = scan_time(&mut session, "bulk");
        let growth = growth_under_updates(&mut session);
        session.run("DROP TABLE bulk, trickled");
        [bytes, trickled_scan / bulk_scan, scan_after_delete / bulk_scan, growth]
    });
    lab.database.psql("ALTER SYSTEM RESET autovacuum_naptime; SELECT pg_reload_conf()");

    let measures = [
        ("One-row transactions ÷ one load, after autovacuum: live bytes", 1.2),
        ("One-row transactions ÷ one load, after autovacuum: scan time", 1.2),
        ("Scan time with 5% of the rows deleted ÷ before", 1.3),
        ("Largest file under steady updates: second half ÷ first half", 1.1),
    ];
    let mut rows = Vec::new();
    for (at, (what, limit)) in measures.into_iter().enumerate() {
        rows.push(row(what, [ao_row[at], ao_column[at]]));
        lab.report.target(what, ao_row[at].max(ao_column[at]), AtMost(limit));
    }
    lab.report.table(&["", "ao_row", "ao_column"], &rows);
}

/// Inserts one row a transaction, and waits until autovacuum has nothing more to do.
fn trickle(session: &mut Session, count: u32) {
    session.run(&format!("CREATE TABLE trickled {COLUMNS}"));
    session.run(&format!(
        "DO $$ BEGIN FOR i IN 1..{count} LOOP INSERT INTO trickled VALUES ({ROW}); COMMIT; END LOOP; END $$"
    ));
    session.run("SELECT pg_stat_force_next_flush()");
    let activity = "SELECT autovacuum_count, autoanalyze_count, \
        EXISTS (SELECT FROM pg_stat_progress_vacuum) FROM pg_stat_user_tables WHERE relid = 'trickled'::regclass";
    loop {
        let before = session.value(activity);
        session.run("SELECT pg_sleep(3)");
        if session.value(activity) == before && before.ends_with('f') {
            break;
        }
    }
}

/// The bytes that hold rows, without the free space that the file keeps for later ones.
fn live_bytes(session: &mut Session, table: &str) -> f64 {
    session.number(&format!("SELECT live_bytes FROM ao.table_summary('{table}')")) as f64
}

fn scan_time(session: &mut Session, table: &str) -> f64 {
    let query = format!("SELECT device % 8, sum(reading), max(at), max(note) FROM {table} WHERE id % 3 > 0 GROUP BY 1");
    session.run("SET max_parallel_workers_per_gather = 0");
    timing::best(|| session.run(&query)).0
}

/// Each round updates a twentieth of the rows, all over the table, and vacuums.
fn growth_under_updates(session: &mut Session) -> f64 {
    let mut largest = [0, 0];
    for round in 0..UPDATE_ROUNDS {
        session.run(&format!("UPDATE bulk SET reading = reading + 1 WHERE id % 20 = {round} % 20"));
        session.run("VACUUM bulk");
        let half = &mut largest[usize::from(round >= UPDATE_ROUNDS / 2)];
        *half = session.number("SELECT pg_relation_size('bulk')").max(*half);
    }
    largest[1] as f64 / largest[0] as f64
}
