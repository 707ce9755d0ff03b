//! A table on its way out to a file, beside DuckDB.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;

use ao_tests::{Run, release_directory};

use crate::duckdb::DuckDb;
use crate::lab::{AO_COLUMN, HEAP, Lab};
use crate::report::Bound::AtMost;
use crate::report::row;
use crate::{Options, timing};

const RUNS: usize = 2;

/// The best time of `write`, which makes the file anew each time.
fn best(file: &Path, mut write: impl FnMut()) -> f64 {
    let once = |_| {
        let (time, ()) = timing::time(&mut write);
        fs::remove_file(file).expect("the file was written");
        time
    };
    (0..RUNS).map(once).fold(f64::INFINITY, f64::min)
}

pub fn run(lab: &mut Lab, options: &Options) {
    lab.report.heading("Exports");
    let mut duckdb = DuckDb::open(options.tpch(), &lab.database);
    let file = lab.database.server().directory().join("exported");
    let copy = |format: &str| format!("COPY lineitem TO '{}' (FORMAT {format})", file.display());
    let [[heap_csv, heap_parquet], [our_csv, our_parquet]] = [HEAP, AO_COLUMN].map(|layout| {
        lab.load_table(options.tpch(), "lineitem", layout);
        let mut session = lab.warm_session(layout, &["lineitem"]);
        let mut exporter = lab.database.client(release_directory().join("pg_aoload"));
        exporter.arg0("pg_aoexport");
        exporter.args(["--format", "parquet", "--table", &format!("{}.lineitem", layout.name)]).arg(&file);
        [best(&file, || session.run(&copy("csv"))), best(&file, || drop(exporter.run()))]
    });
    let [their_csv, their_parquet] = ["csv", "parquet"].map(|format| best(&file, || drop(duckdb.run(&copy(format)))));
    let rows = [
        row("COPY TO a CSV file", [heap_csv, our_csv, their_csv, our_csv / their_csv]),
        row("pg_aoexport to Parquet", [heap_parquet, our_parquet, their_parquet, our_parquet / their_parquet]),
    ];
    lab.report.table(&["lineitem, ms", "heap", "ao_column", "DuckDB", "ao_column ÷ DuckDB"], &rows);
    lab.report.target("COPY TO a CSV file ÷ DuckDB", our_csv / their_csv, AtMost(1.0));
}
