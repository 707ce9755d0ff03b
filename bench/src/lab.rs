//! The server under measurement, and what has been loaded into it.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, Seek};

use ao_tests::{Database, Outcome, Row, Session, difference, forgive_rounding};

use crate::dataset::Dataset;
use crate::report::Report;
use crate::timing;

/// A way to store tables. Each has its own schema.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    pub name: &'static str,
    pub method: &'static str,
    pub options: &'static str,
}

pub const HEAP: Layout = Layout { name: "heap", method: "heap", options: "" };
pub const AO_ROW: Layout = Layout { name: "ao_row", method: "ao_row", options: "" };
pub const AO_COLUMN: Layout = Layout { name: "ao_column", method: "ao_column", options: "" };
/// Its tables are never vacuumed or analyzed.
pub const UNANALYZED: Layout = Layout { name: "unanalyzed", ..AO_COLUMN };
/// Heap comes first, since it gives the right answer.
pub const LAYOUTS: [Layout; 3] = [HEAP, AO_ROW, AO_COLUMN];

const QUERY_CANCELED: &str = "57014";

pub struct Lab<'a> {
    pub database: Database<'a>,
    pub report: Report,
    load_times: HashMap<(Layout, &'static str), f64>,
    indexed: HashSet<Layout>,
    heap_answers: HashMap<String, Outcome>,
    /// DuckDB's, for the queries that heap does not finish. It shows numbers with other digits.
    spare_answers: HashMap<String, Vec<Row>>,
}

impl<'a> Lab<'a> {
    pub fn new(database: Database<'a>) -> Self {
        database.session().run("CREATE EXTENSION pg_ao; CREATE EXTENSION pg_prewarm");
        Lab {
            database,
            report: Report::default(),
            load_times: HashMap::new(),
            indexed: HashSet::new(),
            heap_answers: HashMap::new(),
            spare_answers: HashMap::new(),
        }
    }

    /// Works in a new database, for tables whose names another dataset has too.
    pub fn apart<R>(&mut self, work: impl FnOnce(&mut Lab) -> R) -> R {
        self.apart_with("", work)
    }

    /// The same, with options of `CREATE DATABASE`.
    pub fn apart_with<R>(&mut self, options: &str, work: impl FnOnce(&mut Lab) -> R) -> R {
        let mut other = Lab::new(self.database.server().database_with(options));
        other.report = std::mem::take(&mut self.report);
        let result = work(&mut other);
        self.report = other.report;
        result
    }

    /// A session whose tables, old and new, are those of `layout`.
    pub fn session(&self, layout: Layout) -> Session {
        let Layout { name, method, options } = layout;
        let mut session = self.database.session();
        session.run(&format!(
            "CREATE SCHEMA IF NOT EXISTS {name}; SET search_path = {name}, public;
             SET default_table_access_method = {method}; SET ao.default_storage_options = '{options}'"
        ));
        session
    }

    /// Loads a table by one `COPY`, unless that has been done, and returns the time that the `COPY` took.
    pub fn load_table(&mut self, dataset: Dataset, table: &'static str, layout: Layout) -> f64 {
        if let Some(&time) = self.load_times.get(&(layout, table)) {
            return time;
        }
        let mut file = File::open(dataset.csv(table, &self.database)).expect("the file was just made");
        // Otherwise the first layout alone would pay for reading it from the disk.
        io::copy(&mut file, &mut io::sink()).and_then(|_| file.rewind()).expect("the file is readable");
        let mut session = self.session(layout);
        session.run(dataset.create_statement(table));
        if layout == UNANALYZED {
            session.run(&format!("ALTER TABLE {table} SET (autovacuum_enabled = false)"));
        }
        let copy = format!("COPY {table} FROM STDIN CSV HEADER");
        let (time, _) = timing::time(|| session.copy_in(&copy, BufReader::with_capacity(1 << 18, file)));
        if layout != UNANALYZED {
            session.run(&format!("VACUUM ANALYZE {table}"));
        }
        self.load_times.insert((layout, table), time);
        time
    }

    /// Loads all of a dataset, as `load_table` does.
    pub fn load(&mut self, dataset: Dataset, layout: Layout) -> f64 {
        dataset.tables().into_iter().map(|(table, _)| self.load_table(dataset, table, layout)).sum()
    }

    /// Loads a dataset and gives it its indexes, unless that has been done.
    pub fn load_indexed(&mut self, dataset: Dataset, layout: Layout) {
        self.load(dataset, layout);
        if self.indexed.insert(layout) {
            let mut session = self.session(layout);
            dataset.indexes().iter().for_each(|statement| session.run(statement));
        }
    }

    /// A session on `layout`, with these tables and their indexes in shared buffers and no checkpoint due.
    pub fn warm_session(&self, layout: Layout, tables: &[&str]) -> Session {
        let mut session = self.session(layout);
        session.run("CHECKPOINT");
        for table in tables {
            session.run(&format!(
                "SELECT pg_prewarm('{table}');
                 SELECT pg_prewarm(indexrelid) FROM pg_index WHERE indrelid = '{table}'::regclass"
            ));
        }
        session
    }

    /// Without indexes.
    pub fn bytes(&self, layout: Layout, table: &str) -> f64 {
        self.session(layout).number(&format!("SELECT pg_table_size('{table}')")) as f64
    }

    /// The best time of a query. Run it on heap first: the other layouts' answers are checked against that one.
    pub fn time_query(&mut self, session: &mut Session, layout: Layout, sql: &str) -> f64 {
        let (time, outcome) = timing::best(|| session.try_rows(sql));
        self.check_answer(session, layout, sql, outcome);
        time
    }

    /// Gives the answer to check against if heap runs out of time.
    pub fn keep_spare_answer(&mut self, sql: &str, mut rows: Vec<Row>) {
        rows.sort();
        self.spare_answers.insert(sql.to_owned(), rows);
    }

    pub fn check_answer(&mut self, session: &mut Session, layout: Layout, sql: &str, mut outcome: Outcome) {
        outcome.iter_mut().for_each(|rows| rows.sort());
        if layout == HEAP {
            let is_late = outcome.as_ref().is_err_and(|error| error.code == QUERY_CANCELED);
            if !(is_late && self.spare_answers.contains_key(sql)) {
                assert!(outcome.is_ok(), "{sql}\nfails on heap: {outcome:?}");
                self.heap_answers.insert(sql.to_owned(), outcome);
            }
            return;
        }
        let spare = self.spare_answers.get(sql).filter(|_| !self.heap_answers.contains_key(sql)).cloned().map(Ok);
        let Some(expected) = self.heap_answers.get(sql).or(spare.as_ref()) else {
            // The time until an error must not pass for the query's.
            if let Err(error) = outcome {
                self.report.count_answer(Some(format!("{}: {sql} {error}", layout.name)));
            }
            return;
        };
        if let (Ok(expected), Ok(rows)) = (expected, &mut outcome) {
            let all_columns = || (0..rows.first().map_or(0, Vec::len)).collect();
            let inexact = if spare.is_some() { all_columns() } else { session.float_columns(sql) };
            forgive_rounding(expected, rows, &inexact);
        }
        self.report.count_answer(difference(expected, &outcome).map(|how| format!("{}: {sql} {how}", layout.name)));
    }
}
