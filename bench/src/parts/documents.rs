//! `jsonb` by column, beside plain columns and documents that are stored whole; and stored quotients.

use std::io;

use ao_tests::Session;

use crate::dataset::Dataset;
use crate::lab::{AO_COLUMN, HEAP, Lab};
use crate::report::Bound::AtMost;
use crate::report::row;
use crate::{Options, timing};

/// `whole` is `jsonb` by another name, and so is not taken apart.
const TYPE: &str = "
    CREATE TYPE whole;
    CREATE FUNCTION whole_in(cstring) RETURNS whole LANGUAGE internal IMMUTABLE STRICT AS 'jsonb_in';
    CREATE FUNCTION whole_out(whole) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'jsonb_out';
    CREATE TYPE whole (INPUT = whole_in, OUTPUT = whole_out, LIKE = jsonb);
    CREATE CAST (whole AS jsonb) WITHOUT FUNCTION AS IMPLICIT";

/// Objects nest, and the keys of NULLs are missing.
const DOCUMENT: &str = "jsonb_strip_nulls(jsonb_build_object('id', event_id, 'ts', ts, 'type', event_type,
    'user', jsonb_build_object('id', user_id, 'session', session_id, 'country', country, 'device', device, 'bot', is_bot),
    'page', jsonb_build_object('site', site_id, 'url', url, 'referrer', referrer, 'search', nullif(search_phrase, '')),
    'status', status, 'bytes', bytes, 'latency_ms', latency_ms, 'revenue', revenue))";

const OF_COLUMNS: &str = "SELECT event_type, count(*), sum(bytes) FROM events WHERE country <> 'BA' GROUP BY 1";
const OF_PATHS: &str = "SELECT doc ->> 'type', count(*), sum((doc ->> 'bytes')::int) FROM #
    WHERE doc -> 'user' ->> 'country' <> 'BA' GROUP BY 1";

pub fn run(lab: &mut Lab, options: &Options) {
    lab.apart(|lab| {
        lab.report.heading("Documents and quotients");
        let events = Dataset::Scripted { name: "events", rows: options.feature_rows };
        lab.load(events, AO_COLUMN);
        lab.session(AO_COLUMN).run(TYPE);
        documents(lab);
        quotients(lab);
    });
}

fn export(session: &mut Session, sql: &str, into: &mut impl io::Write) {
    io::copy(&mut session.client().copy_out(sql).expect("the query is valid"), into).expect("the export ends");
}

fn documents(lab: &mut Lab) {
    let (mut session, mut lines) = (lab.session(AO_COLUMN), Vec::new());
    export(&mut session, &format!("COPY (SELECT {DOCUMENT} FROM events ORDER BY event_id) TO STDOUT"), &mut lines);
    let plain = timing::best(|| session.run(OF_COLUMNS)).0;
    let expected = lab.session(AO_COLUMN).try_rows(&format!("{OF_COLUMNS} ORDER BY 1"));
    let [whole, split] = [("kept_whole", "whole"), ("by_column", "jsonb")].map(|(table, of)| {
        let load = |_| {
            session.run(&format!("DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (doc {of})"));
            timing::time(|| session.copy_in(&format!("COPY {table} FROM STDIN"), &*lines)).0
        };
        let load = (0..3).map(load).fold(f64::MAX, f64::min);
        session.run(&format!("VACUUM ANALYZE {table}"));
        let report = OF_PATHS.replace('#', table);
        lab.report.count_answer(ao_tests::difference(&expected, &session.try_rows(&format!("{report} ORDER BY 1"))));
        [
            lab.bytes(AO_COLUMN, table) / 1e6,
            load,
            timing::best(|| export(&mut session, &format!("COPY {table} TO STDOUT"), &mut io::sink())).0,
            timing::best(|| session.run(&format!("SELECT sum(jsonb_hash(doc)) FROM {table}"))).0,
            timing::best(|| session.run(&report)).0,
        ]
    });
    let header = ["Events as jsonb", "MB", "COPY FROM, ms", "COPY TO, ms", "Hash of each, ms", "Three fields, ms"];
    lab.report.table(&header, &[row("Stored whole", whole), row("By column", split)]);
    let bounds = [("size", 0.67), ("COPY FROM", 1.3), ("COPY TO", 1.3), ("hash of each", 1.3)];
    for ((label, most), ratio) in bounds.into_iter().zip(timing::ratios(&split, &whole)) {
        lab.report.target(&format!("jsonb by column ÷ stored whole: {label}"), ratio, AtMost(most));
    }
    lab.report.target("A report on three jsonb fields ÷ plain columns", split[4] / plain, AtMost(1.5));
}

fn quotients(lab: &mut Lab) {
    let rows = [("declared", "::numeric(12,2)"), ("undeclared", "")].map(|(table, cast)| {
        let [_, time] = [HEAP, AO_COLUMN].map(|layout| {
            let mut session = lab.session(layout);
            let select = format!("SELECT (bytes / 100.0){cast} AS amount, is_bot FROM {}.events", AO_COLUMN.name);
            session.run(&format!("CREATE TABLE {table} AS {select}; ANALYZE {table}"));
            // The filter keeps footers from answering.
            lab.time_query(&mut session, layout, &format!("SELECT sum(amount) FROM {table} WHERE NOT is_bot"))
        });
        row(format!("cents / 100.0, scale {table}"), [lab.bytes(AO_COLUMN, table) / 1e6, time])
    });
    lab.report.table(&["", "MB", "sum, ms"], &rows);
}
