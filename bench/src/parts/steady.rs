//! Queries on a table that has had a minute of one-row changes, before autovacuum comes.

use super::churn::{COLUMNS, ROW};
use crate::lab::{AO_COLUMN, AO_ROW, Lab};
use crate::report::Bound::AtMost;
use crate::report::row;
use crate::{Options, timing};

const ROWS: f64 = 2e6;
/// A minute at 4,000 a second. Half are inserts, a quarter update any row, and a quarter a recent one.
const TRANSACTIONS: f64 = 240_000.0;
/// Added to both times.
const GRACE_MILLISECONDS: f64 = 5.0;

const QUERIES: [(&str, &str); 2] = [
    ("One day", "SELECT count(*), avg(reading) FROM steady WHERE at >= '2026-01-02' AND at < '2026-01-03'"),
    ("One device", "SELECT count(*), avg(reading) FROM steady WHERE device = 7"),
];

pub fn run(lab: &mut Lab, options: &Options) {
    lab.report.heading("Steady changes");
    let [rows, transactions] = [ROWS, TRANSACTIONS].map(|count| (count * options.scale.min(1.0)) as u32);
    lab.database.psql("ALTER SYSTEM SET autovacuum = off; SELECT pg_reload_conf()");
    let mut table = Vec::new();
    for layout in [AO_ROW, AO_COLUMN] {
        let mut session = lab.session(layout);
        session.run(&format!(
            "CREATE TABLE steady {COLUMNS}; INSERT INTO steady SELECT {ROW} FROM generate_series(1, {rows}) i;
             ALTER TABLE steady ADD PRIMARY KEY (id)"
        ));
        session.run("VACUUM ANALYZE steady");
        session.run(&format!(
            "DO $$ BEGIN FOR i IN {rows} + 1..{rows} + {transactions} / 2 LOOP
                 INSERT INTO steady VALUES ({ROW}); COMMIT;
                 UPDATE steady SET reading = reading + 1
                 WHERE id = i - (hashint4(i) & 2147483647) % CASE i % 2 WHEN 0 THEN i ELSE 5000 END;
                 COMMIT;
             END LOOP; END $$"
        ));
        // A connection keeps the directory and the footers, which a new one must read.
        let times = || {
            QUERIES.map(|(_, sql)| {
                let mut session = lab.session(layout);
                let (warm, answer) = timing::best(|| session.rows(sql));
                let first_time = |_| {
                    let mut session = lab.session(layout);
                    timing::time(|| session.run(sql)).0
                };
                ([warm, (0..5).map(first_time).fold(f64::INFINITY, f64::min)], answer)
            })
        };
        let before = times();
        session.run("VACUUM steady");
        let after = times();
        session.run("DROP TABLE steady");

        for ((name, sql), (before, after)) in QUERIES.into_iter().zip(before.into_iter().zip(after)) {
            lab.report.count_answer((before.1 != after.1).then(|| format!("{}: {sql} before VACUUM", layout.name)));
            for (at, connection) in ["", ", new connection"].into_iter().enumerate() {
                let what = format!("{name}, {}{connection}", layout.name);
                let ratio = (before.0[at] + GRACE_MILLISECONDS) / (after.0[at] + GRACE_MILLISECONDS);
                lab.report.target(&format!("Under steady changes ÷ after VACUUM: {what}"), ratio, AtMost(2.0));
                table.push(row(what, [before.0[at], after.0[at], ratio]));
            }
        }
    }
    lab.database.psql("ALTER SYSTEM RESET autovacuum; SELECT pg_reload_conf()");
    lab.report.table(&["", "Before VACUUM, ms", "After, ms", "Ratio, with 5 ms added to both"], &table);
}
