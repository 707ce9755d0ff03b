//! Everything else that people do with a table, beside heap, on a tiny table and on a large one.

use std::fs;
use std::io;
use std::process::Command;

use ao_tests::{Run, Session};

use crate::lab::{LAYOUTS, Lab, Layout};
use crate::report::Bound::AtMost;
use crate::report::row;
use crate::{Options, timing};

const SMALL_ROWS: u64 = 1000;
const WIDE_COLUMNS: u64 = 100;
const PARTITIONS: u64 = 100;
const ROUNDS: usize = 3;
const SHORT_MILLISECONDS: f64 = 1000.0;

const ROWS: &str = "SELECT i AS id, timestamptz '2026-01-01' + i * interval '1 s' AS at, hashint8(i) & 1023 AS device, \
    ((hashint8(-i) & 65535) / 100.0)::numeric(8,2) AS reading, 'note ' || md5(i::text) AS note, \
    ARRAY[i % 10, i % 1000] AS tags, jsonb_build_object('kind', 'k' || i % 20, 'size', i % 5000) AS details";

#[derive(Clone, Copy)]
enum Work {
    Query(&'static str),
    /// A query whose pages are neither in shared buffers nor in the kernel's cache.
    Cold(&'static str),
    /// Whole rows of this table by an index, as cold.
    ColdLookups(&'static str),
    /// Its rows go to the client and are dropped.
    Export(&'static str),
    Dump,
    /// It is rolled back.
    Change(&'static str),
    Maintenance(&'static str),
}

const FEATURES: [(&str, Work); 19] = [
    ("SELECT *", Work::Export("COPY (SELECT * FROM mixed) TO STDOUT")),
    ("COPY TO, binary", Work::Export("COPY mixed TO STDOUT (FORMAT binary)")),
    ("pg_dump", Work::Dump),
    ("LIMIT 10", Work::Query("SELECT count(m) FROM (SELECT * FROM mixed LIMIT 10) m")),
    ("Sort", Work::Query("SELECT id, note FROM mixed ORDER BY reading, id OFFSET (SELECT max(id) - 1 FROM mixed)")),
    (
        "Window function",
        Work::Query(
            "SELECT max(run) FROM (SELECT sum(reading) OVER (PARTITION BY device ORDER BY at) AS run FROM mixed) w",
        ),
    ),
    ("jsonb", Work::Query("SELECT details ->> 'kind', sum((details -> 'size')::int) FROM mixed GROUP BY 1 ORDER BY 1")),
    ("Arrays", Work::Query("SELECT count(*), sum(tags[2]) FROM mixed WHERE tags @> '{3}'")),
    ("Whole-row values", Work::Query("SELECT sum(length(mixed::text)) FROM mixed")),
    ("Wide table, all columns", Work::Export("COPY (SELECT * FROM wide) TO STDOUT")),
    ("Wide table, two columns", Work::Query("SELECT sum(c7) FROM wide WHERE c70 % 2 = 0")),
    ("100 partitions", Work::Query("SELECT device % 10, sum(reading) FROM parted GROUP BY 1 ORDER BY 1")),
    ("INSERT into 100 partitions", Work::Change("INSERT INTO parted SELECT id, device, reading FROM mixed")),
    ("ALTER COLUMN TYPE", Work::Change("ALTER TABLE mixed ALTER device TYPE bigint")),
    ("VACUUM FULL", Work::Maintenance("VACUUM FULL mixed")),
    ("Cold aggregate", Work::Cold("SELECT max(length(note)), sum(reading * device) FROM mixed")),
    (
        "Cold scan of all columns",
        Work::Cold("SELECT sum(num_nonnulls(id, at, device, reading, note, tags, details)) FROM mixed"),
    ),
    ("Cold lookups of 100 rows", Work::ColdLookups("mixed")),
    ("Cold lookups of 100 wide rows", Work::ColdLookups("wide")),
];

pub fn run(lab: &mut Lab, options: &Options) {
    lab.report.heading("Other features");
    let sizes = [SMALL_ROWS, options.feature_rows];
    let features: Vec<_> = (1..).zip(FEATURES).filter(|(number, _)| options.chooses(*number)).collect();
    let work: Vec<_> = features.iter().map(|(_, (_, work))| *work).collect();
    let times = sizes.map(|rows| LAYOUTS.map(|layout| measure(lab, layout, rows, &work)));
    let mut table = Vec::new();
    for (at, (number, (label, _))) in features.iter().enumerate() {
        let figures = times
            .iter()
            .flat_map(|[heap, ao_row, ao_column]| [heap[at], ao_row[at] / heap[at], ao_column[at] / heap[at]]);
        table.push(row(format!("{number}. {label}"), figures));
    }
    for (rows, [heap, ao_row, ao_column]) in sizes.iter().zip(&times) {
        let by_row = timing::ratios(ao_row, heap);
        // Each column of such a row lies in a page of its own.
        let by_column = timing::ratios(ao_column, heap).into_iter().zip(&work);
        let by_column = by_column.filter(|(_, work)| !matches!(work, Work::ColdLookups("wide")));
        let worst = by_column.map(|(ratio, _)| ratio).chain(by_row).fold(0.0, f64::max);
        let label = format!("Other features on {rows} rows ÷ heap, worst but for 19 on ao_column");
        lab.report.target(&label, worst, AtMost(1.5));
    }
    let [small, large] = sizes.map(|rows| format!("{rows} rows: heap, ms"));
    lab.report
        .table(&["", &small, "ao_row ÷ heap", "ao_column ÷ heap", &large, "ao_row ÷ heap", "ao_column ÷ heap"], &table);
}

fn wide_rows(rows: u64) -> u64 {
    (rows / 10).max(SMALL_ROWS)
}

fn create_tables(session: &mut Session, rows: u64) {
    let wide: Vec<_> =
        (0..WIDE_COLUMNS).map(|at| format!("hashint8(i + {at}) % {} AS c{at}", 10 << (at % 16))).collect();
    session.run(&format!(
        "CREATE TABLE mixed AS {ROWS} FROM generate_series(1, {rows}::bigint) i;
         CREATE TABLE wide AS SELECT i AS id, {} FROM generate_series(1, {}::bigint) i;
         CREATE TABLE parted (id bigint, device int, reading numeric(8,2)) PARTITION BY HASH (device)",
        wide.join(", "),
        wide_rows(rows)
    ));
    for at in 0..PARTITIONS {
        session.run(&format!(
            "CREATE TABLE parted{at} PARTITION OF parted FOR VALUES WITH (MODULUS {PARTITIONS}, REMAINDER {at})"
        ));
    }
    session.run("INSERT INTO parted SELECT id, device, reading FROM mixed");
    session.run("VACUUM ANALYZE mixed, wide, parted");
}

fn measure(lab: &mut Lab, layout: Layout, rows: u64, work: &[Work]) -> Vec<f64> {
    create_tables(&mut lab.session(layout), rows);
    let mut session = lab.warm_session(layout, &["mixed", "wide"]);
    let mut time = |work| match work {
        // The size is part of the text, because heap's answers are kept by their query.
        Work::Query(sql) => lab.time_query(&mut session, layout, &format!("{sql} -- {rows}")),
        Work::Cold(sql) => {
            session = cold_session(lab, layout, "mixed");
            timing::time(|| session.run(sql)).0
        }
        Work::ColdLookups(table) => {
            session.run(&format!("CREATE INDEX IF NOT EXISTS {table}_id ON {table} (id)"));
            session = cold_session(lab, layout, table);
            let rows = if table == "wide" { wide_rows(rows) } else { rows };
            let look_up =
                |at: u64| session.run(&format!("SELECT * FROM {table} WHERE id = {}", 1 + at * 37 % 100 * rows / 100));
            timing::time(|| (0..100).for_each(look_up)).0
        }
        Work::Export(sql) => {
            timing::best(|| io::copy(&mut session.client().copy_out(sql).unwrap(), &mut io::sink()).unwrap()).0
        }
        Work::Dump => {
            let table = format!("--table={}.mixed", layout.name);
            timing::best(|| lab.database.client("pg_dump").args([&table, "--file=/dev/null", "--no-sync"]).run()).0
        }
        Work::Change(sql) => timing::best(|| session.run(&format!("BEGIN; {sql}; ROLLBACK"))).0,
        Work::Maintenance(sql) => timing::best(|| session.run(sql)).0,
    };
    // Short times depend on the moment, so they get more rounds.
    let best = |work: &Work| {
        (1..ROUNDS).fold(time(*work), |best, _| if best < SHORT_MILLISECONDS { best.min(time(*work)) } else { best })
    };
    let times = work.iter().map(best).collect();
    session.run("DROP TABLE mixed, wide, parted");
    times
}

/// Restarts the server, and has the kernel forget the files of a table.
fn cold_session(lab: &Lab, layout: Layout, table: &str) -> Session {
    let server = lab.database.server();
    let first = server.data().join(lab.session(layout).value(&format!("SELECT pg_relation_filepath('{table}')")));
    server.restart();
    let later = (1..).map(|gigabyte: u32| first.with_extension(gigabyte.to_string()));
    for file in [first.clone()].into_iter().chain(later).take_while(|file| fs::exists(file).unwrap()) {
        Command::new("dd")
            .arg(format!("of={}", file.display()))
            .args(["oflag=nocache", "conv=notrunc,fdatasync", "count=0"])
            .run();
    }
    let mut session = lab.session(layout);
    session.run(&format!("SELECT FROM {table} WHERE false"));
    session
}
