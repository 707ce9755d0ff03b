//! `make demo` and `make psql`.

use std::fs;
use std::path::PathBuf;

use ao_tests::{Installation, Server};

use crate::dataset::Dataset;
use crate::lab::{AO_COLUMN, HEAP, LAYOUTS, Lab};
use crate::output_directory;
use crate::report::row;

fn kept_data() -> PathBuf {
    output_directory().join(format!("demo-{}", Installation::current().major()))
}

/// Returns whether all answers were right.
pub fn run(scale: f64) -> bool {
    // Page checksums would cost heap more than us.
    let server = Server::start_without_checksums(&[
        "jit = on",
        "shared_buffers = 2GB",
        "wal_level = minimal",
        "max_wal_senders = 0",
    ]);
    let mut lab = Lab::new(server.existing_database("postgres"));
    let tpch = Dataset::Tpch { scale };
    let tpch_queries = tpch.queries(None);

    load(&mut lab, tpch);
    lab.report.heading("A parallel plan: TPC-H Q6 on ao_column");
    // At a small scale the planner would rightly do without workers.
    let explain = format!("SET parallel_setup_cost = 0; EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF) {}", tpch_queries[5]);
    let plan = lab.session(AO_COLUMN).lines(&explain);
    lab.report.paragraph(&plan.join("\n"));
    time_queries(&mut lab, &tpch_queries);
    let all_right = lab.report.conclude_answers();

    fs::remove_dir_all(kept_data()).ok();
    server.leave_data(&kept_data());
    println!("To open psql on this data:  make psql");
    println!("The tables are heap.lineitem, ao_row.lineitem and ao_column.lineitem.");
    all_right
}

fn load(lab: &mut Lab, tpch: Dataset) {
    lab.report.heading("TPC-H's lineitem, loaded by COPY");
    let rows = LAYOUTS.map(|layout| {
        eprintln!("Loading {}.lineitem", layout.name);
        let time = lab.load_table(tpch, "lineitem", layout);
        let bytes = lab.bytes(layout, "lineitem");
        let count = lab.session(layout).number("SELECT count(*) FROM lineitem");
        row(layout.name, [count as f64, time / 1000.0, bytes / 1e6, lab.bytes(HEAP, "lineitem") / bytes])
    });
    lab.report.table(&["Table", "Rows", "Seconds", "MB", "Times smaller"], &rows);
}

fn time_queries(lab: &mut Lab, tpch_queries: &[String]) {
    let queries = [
        ("Filter and sum (TPC-H Q6)", tpch_queries[5].as_str()),
        ("Group and aggregate (TPC-H Q1)", &tpch_queries[0]),
        ("Search text", "SELECT count(*) FROM lineitem WHERE l_comment LIKE '%special%requests%'"),
        ("Count distinct", "SELECT count(DISTINCT l_partkey) FROM lineitem"),
        ("Top ten", "SELECT * FROM lineitem ORDER BY l_extendedprice DESC, l_orderkey, l_linenumber LIMIT 10"),
    ];
    lab.report.heading("Query times in milliseconds");
    let mut sessions = LAYOUTS.map(|layout| (layout, lab.warm_session(layout, &["lineitem"])));
    let rows = queries.map(|(label, sql)| {
        let [heap, ao_row, ao_column] =
            sessions.each_mut().map(|(layout, session)| lab.time_query(session, *layout, sql));
        row(label, [heap, ao_row, ao_column, heap / ao_column])
    });
    lab.report.table(&["Query", "heap", "ao_row", "ao_column", "heap ÷ ao_column"], &rows);
}

/// Starts a server on the demo's data for as long as psql runs.
pub fn psql() -> bool {
    if !kept_data().exists() {
        eprintln!("There is no demo data for this version of PostgreSQL. Run `make demo` first.");
        return false;
    }
    let server = Server::adopt(&kept_data());
    server.resume();
    let mut psql = server.client("psql");
    let status = psql.env("PGOPTIONS", "-c search_path=ao_column,public").arg("postgres").status();
    server.leave_data(&kept_data());
    status.is_ok_and(|status| status.success())
}
