//! Writes under `wal_level = logical`, and a subscriber that applies a backlog. The publisher has a server of its own.

use ao_tests::{Server, Session};

use super::churn::{COLUMNS, ROW};
use crate::lab::{LAYOUTS, Lab, Layout};
use crate::report::Bound::AtMost;
use crate::report::{Report, row};
use crate::{Options, timing};

const SETTINGS: [&str; 4] = ["wal_level = logical", "shared_buffers = 1GB", "max_wal_size = 16GB", "autovacuum = off"];
const ROWS: f64 = 300_000.0;
/// So many rows for each one-row transaction.
const ROWS_PER_TRANSACTION: u32 = 6;

pub fn run(lab: &mut Lab, options: &Options) {
    let server = Server::start_without_checksums(&SETTINGS);
    let own = Lab::new(server.existing_database("postgres"));
    let rows = (ROWS * options.scale.min(1.0)) as u32;
    lab.report.heading("Logical decoding");
    writes(&own, rows, &mut lab.report);
    lab.apart(|subscribers| backlog(&server, subscribers, rows));
}

fn insert_many(first: u32, last: u32) -> String {
    format!("INSERT INTO logged SELECT {ROW} FROM generate_series({first}, {last}) i")
}

/// Transactions that each insert a row after the table's first `rows`, update one of those, or delete one.
fn one_row_changes(rows: u32) -> [String; 3] {
    let count = rows / ROWS_PER_TRANSACTION;
    let any_row = format!("id = 1 + i * 7919::bigint % {rows}");
    [
        format!("INSERT INTO logged VALUES ({ROW})"),
        format!("UPDATE logged SET reading = reading + 1 WHERE {any_row}"),
        format!("DELETE FROM logged WHERE {any_row}"),
    ]
    .map(|sql| format!("DO $$ BEGIN FOR i IN {rows} + 1..{rows} + {count} LOOP {sql}; COMMIT; END LOOP; END $$"))
}

fn create_table(lab: &Lab, layout: Layout) -> Session {
    let mut session = lab.session(layout);
    session.run(&format!("CREATE TABLE logged {COLUMNS}; ALTER TABLE logged ADD PRIMARY KEY (id)"));
    session
}

fn writes(lab: &Lab, rows: u32, report: &mut Report) {
    let file = lab.database.server().data().join("logged.csv").display().to_string();
    lab.database.session().run(&format!("COPY (SELECT {ROW} FROM generate_series(1, {rows} / 2) i) TO '{file}'"));
    let [insert, update, delete] = one_row_changes(rows);
    // Each with the multiple of heap's time that it may take, as it may without decoding.
    let statements = [
        ("COPY", format!("COPY logged FROM '{file}'"), 1.0),
        ("INSERT … SELECT", insert_many(rows / 2 + 1, rows), 1.0),
        ("One-row INSERT", insert, 1.5),
        ("One-row UPDATE", update, 2.5),
        ("One-row DELETE", delete, 2.5),
        ("UPDATE of all rows", "UPDATE logged SET reading = reading + 1".to_owned(), 1.5),
        ("DELETE of all rows", "DELETE FROM logged".to_owned(), 1.0),
    ];
    let [heap, ao_row, ao_column] = LAYOUTS.map(|layout| {
        let mut session = create_table(lab, layout);
        statements.each_ref().map(|(_, sql, _)| {
            let start = session.value("SELECT pg_current_wal_insert_lsn()");
            let (time, ()) = timing::time(|| session.run(sql));
            [session.number(&format!("SELECT pg_current_wal_insert_lsn() - '{start}'")) as f64, time]
        })
    });
    let mut table = Vec::new();
    for (at, (what, _, limit)) in statements.iter().enumerate() {
        let [wal, time] = [0, 1].map(|figure| ao_row[at][figure].max(ao_column[at][figure]) / heap[at][figure]);
        report.target(&format!("Decoded {what}: WAL ÷ heap"), wal, AtMost(1.3));
        report.target(&format!("Decoded {what}: time ÷ heap"), time, AtMost(*limit));
        table.push(row(what, [heap[at][0] / 1e6, wal, heap[at][1], time]));
    }
    report.table(&["Worse method", "WAL on heap, MB", "WAL ÷ heap", "Time on heap, ms", "Time ÷ heap"], &table);
}

/// Each method's subscriber gets the same changes of a heap table. The times include the publisher's decoding.
fn backlog(server: &Server, subscribers: &mut Lab, rows: u32) {
    let source = server.database();
    let mut publisher = source.session();
    let connection = format!("host={} dbname={} user=postgres", source.server().directory().display(), source.name());
    let [insert, update, delete] = one_row_changes(rows);
    let backlogs = [
        ("One INSERT … SELECT", insert_many(rows * 2 + 1, rows * 3)),
        ("One-row INSERTs", insert),
        ("One-row UPDATEs", update),
        ("One-row DELETEs", delete),
        ("One UPDATE of a third", format!("UPDATE logged SET reading = reading + 1 WHERE id <= {rows} / 3")),
    ];
    let [heap, ao_row, ao_column] = LAYOUTS.map(|layout| {
        let (name, digest) = (layout.name, "SELECT count(*), sum(id), sum(reading) FROM logged");
        publisher.run(&format!(
            "CREATE SCHEMA {name}; SET search_path = {name}; CREATE TABLE logged {COLUMNS} USING heap;
             ALTER TABLE logged ADD PRIMARY KEY (id); {}; CREATE PUBLICATION {name} FOR TABLE logged",
            insert_many(1, rows)
        ));
        publisher.run(&format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"));
        let mut subscriber = create_table(subscribers, layout);
        subscriber.run(&insert_many(1, rows));
        subscriber.run(&format!(
            "CREATE SUBSCRIPTION {name} CONNECTION '{connection}' PUBLICATION {name}
             WITH (create_slot = false, copy_data = false)"
        ));
        subscriber.wait_until(&format!("SELECT count(pid) = 1 FROM pg_stat_subscription WHERE subname = '{name}'"));
        let times = backlogs.each_ref().map(|(_, sql)| {
            // The subscriber waits for this lock, and the backlog grows.
            subscriber.run("BEGIN; LOCK logged");
            publisher.run(sql);
            let end = publisher.value("SELECT pg_current_wal_insert_lsn()");
            publisher.run("UPDATE logged SET note = note WHERE id = (SELECT max(id) FROM logged)");
            subscriber.run("COMMIT");
            timing::time(|| subscriber.run(&wait_until_applied(name, &end))).0
        });
        subscriber.run(&format!("DROP SUBSCRIPTION {name}"));
        let differs = subscriber.rows(digest) != publisher.rows(digest);
        subscribers.report.count_answer(differs.then(|| format!("the subscriber on {name}")));
        times
    });
    let (report, mut table) = (&mut subscribers.report, Vec::new());
    for (at, (what, _)) in backlogs.iter().enumerate() {
        let ratios = [ao_row[at] / heap[at], ao_column[at] / heap[at]];
        report.target(&format!("{what}, applied by a subscriber ÷ heap"), ratios[0].max(ratios[1]), AtMost(1.5));
        table.push(row(what, [heap[at], ratios[0], ratios[1]]));
    }
    report.table(&["Backlog", "Applied to heap, ms", "ao_row ÷ heap", "ao_column ÷ heap"], &table);
}

fn wait_until_applied(subscription: &str, position: &str) -> String {
    format!(
        "DO $$ DECLARE origin text := (SELECT 'pg_' || oid FROM pg_subscription WHERE subname = '{subscription}');
         BEGIN
             WHILE pg_replication_origin_progress(origin, false) > '{position}' IS NOT TRUE LOOP
                 PERFORM pg_sleep(0.002);
             END LOOP;
         END $$"
    )
}
