//! What sort keys and Bloom filters save, and what they cost.

use ao_tests::Session;

use crate::lab::{AO_COLUMN, AO_ROW, Lab, Layout};
use crate::report::Bound::AtMost;
use crate::report::row;
use crate::{Options, timing};

const DEVICES: u32 = 2000;
const HOURS: u32 = 4000;
const LOOKUPS: u32 = 50_000;
const UUIDS: u32 = 4_000_000;

const QUERIES: [(&str, &str); 4] = [
    ("One device, ms", "SELECT avg(value) FROM readings WHERE device = 1234"),
    ("Its last ten, ms", "SELECT * FROM readings WHERE device = 1234 ORDER BY taken DESC LIMIT 10"),
    ("By device, ms", "SELECT device, avg(value), max(battery) FROM readings GROUP BY device"),
    ("Last of each, ms", "SELECT DISTINCT ON (device) * FROM readings ORDER BY device, taken DESC"),
];
const SCANS_ONLY: &str = "SET enable_indexscan = off; SET enable_bitmapscan = off";

/// Each hour's readings, with a few devices silent.
fn readings(hours: &str) -> String {
    format!(
        "INSERT INTO readings SELECT device, timestamptz '2026-01-01 00:00Z' + hour * interval '1 hour',
             (hashint4(hour * {DEVICES} + device) & 1023) / 10.0, hour % 100
         FROM generate_series({hours}) hour, generate_series(1, {DEVICES}) device
         WHERE hashint4(device * {HOURS} + hour) & 127 <> 0 ORDER BY hour"
    )
}

pub fn run(lab: &mut Lab, _: &Options) {
    lab.report.heading("Sort keys and Bloom filters");
    lab.report.paragraph(
        "Eight million hourly readings of 2,000 devices, with a primary key, and `sortkey = 'device, taken DESC'`. \
         Pages are those of the table that a query reads after a restart.",
    );
    let mut rows = Vec::new();
    for layout in [AO_ROW, AO_COLUMN] {
        let [plain, sorted] =
            ["", "WITH (sortkey = 'device, taken DESC')"].map(|options| time_series(lab, layout, options));
        rows.extend([row(layout.name, plain), row(format!("{}, sorted", layout.name), sorted)]);
        for (what, figure, most) in
            [("load", 1, 1.5), ("hourly loads", 2, 1.5), ("one device's pages", 3, 0.05), ("lookup", 4, 1.3)]
        {
            let label = format!("Sort key, {}: {what} ÷ unsorted", layout.name);
            lab.report.target(&label, sorted[figure] / plain[figure], AtMost(most));
        }
    }
    let header = ["Readings", "MB", "One load, s", "Hourly loads, s", "One device, pages", "Lookup, µs"];
    lab.report.table(&[&header[..], &QUERIES.map(|(title, _)| title)].concat(), &rows);

    let rows = [AO_ROW, AO_COLUMN].map(|layout| {
        let [plain, filtered] = ["off", "on"].map(|bloom| search(lab, layout, bloom));
        let label = format!("Bloom filter, {}: pages of a search ÷ those of its column", layout.name);
        lab.report.target(&label, filtered[2] / plain[2], AtMost(0.1));
        [row(layout.name, plain), row(format!("{}, with filters", layout.name), filtered)]
    });
    lab.report.table(&["Four million `uuid` values", "MB", "Load, s", "One value, pages"], rows.as_flattened());
}

fn seconds(session: &mut Session, sql: &str) -> f64 {
    timing::time(|| session.run(sql)).0 / 1000.0
}

fn time_series(lab: &mut Lab, layout: Layout, options: &str) -> [f64; 9] {
    let mut session = lab.session(layout);
    session.run(&format!(
        "CREATE TABLE readings (device int, taken timestamptz, value numeric(6,1), battery int, PRIMARY KEY (taken, device))
         {options}; ALTER TABLE readings SET (autovacuum_enabled = off)"
    ));
    let at_once = seconds(&mut session, &readings(&format!("1, {HOURS}")));
    session.run("TRUNCATE readings");
    let mut hourly = 0.0;
    for hour in 1..=HOURS {
        hourly += seconds(&mut session, &readings(&format!("{hour}, {hour}")));
        if hour % 100 == 0 {
            hourly += seconds(&mut session, "VACUUM readings");
        }
    }
    session.run("ANALYZE readings");
    let lookups = format!(
        "DO $$ BEGIN FOR i IN 1..{LOOKUPS} LOOP
             PERFORM * FROM readings WHERE device = i % {DEVICES}
                 AND taken = timestamptz '2026-01-01 00:00Z' + i * 7919 % {HOURS} * interval '1 hour';
         END LOOP; END $$"
    );
    let lookup = timing::best(|| session.run(&lookups)).0 * 1000.0 / f64::from(LOOKUPS);
    let megabytes =
        session.number("SELECT live_bytes FROM ao.tables WHERE table_name = 'readings'::regclass") as f64 / 1e6;
    session.run(SCANS_ONLY);
    let [device, last_ten, groups, last_rows] = QUERIES.map(|(_, sql)| timing::best(|| session.run(sql)).0);
    let pages = pages_then_drop(lab, layout, "readings", "device = 1234");
    [megabytes, at_once, hourly, pages, lookup, device, last_ten, groups, last_rows]
}

fn search(lab: &mut Lab, layout: Layout, bloom: &str) -> [f64; 3] {
    let load = format!(
        "CREATE TABLE tokens WITH (bloom = {bloom}, autovacuum_enabled = off)
         AS SELECT md5(i::text)::uuid AS id FROM generate_series(1, {UUIDS}) i; ANALYZE tokens"
    );
    let time = seconds(&mut lab.session(layout), &load);
    [lab.bytes(layout, "tokens") / 1e6, time, pages_then_drop(lab, layout, "tokens", "id = md5('1234567')::uuid")]
}

/// How many of the table's pages a scan for some of its rows reads.
fn pages_then_drop(lab: &Lab, layout: Layout, table: &str, condition: &str) -> f64 {
    lab.database.server().restart();
    let mut session = lab.session(layout);
    let read = format!(
        "SELECT pg_stat_get_xact_blocks_fetched(oid) - pg_stat_get_xact_blocks_hit(oid) FROM pg_class WHERE oid = '{table}'::regclass"
    );
    session.run(&format!("{SCANS_ONLY}; SET max_parallel_workers_per_gather = 0; BEGIN"));
    session.run(&format!("SELECT * FROM {table} WHERE {condition}"));
    let pages = session.number(&read);
    session.run(&format!("DROP TABLE {table}; COMMIT"));
    pages as f64
}
