//! How well a scan is shared between processes, and what it costs to hand PostgreSQL every value.

use crate::Options;
use crate::lab::{AO_COLUMN, AO_ROW, HEAP, LAYOUTS, Lab};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::row;

/// No footer can answer it, and no column can be left out.
const EVERY_VALUE: &str = "SELECT sum(num_nonnulls(l_orderkey, l_partkey, l_suppkey, l_linenumber, l_quantity, \
    l_extendedprice, l_discount, l_tax, l_returnflag, l_linestatus, l_shipdate, l_commitdate, l_receiptdate, \
    l_shipinstruct, l_shipmode, l_comment)) FROM lineitem";

pub fn run(lab: &mut Lab, options: &Options) {
    lab.report.heading("Scans");
    let q1 = options.tpch().queries(options.parameters).swap_remove(0);
    let mut rows = Vec::new();
    let mut heap_scan = 0.0;
    for layout in LAYOUTS {
        lab.load_table(options.tpch(), "lineitem", layout);
        let mut session = lab.warm_session(layout, &["lineitem"]);
        for (label, sql, vectorized) in [("Q1", q1.as_str(), true), ("every value, by Seq Scan", EVERY_VALUE, false)] {
            let [one, two] = [0, 1].map(|workers| {
                session.run(&format!(
                    "SET max_parallel_workers_per_gather = {workers}; SET ao.enable_vectorization = {vectorized}"
                ));
                lab.time_query(&mut session, layout, sql)
            });
            let label = format!("{}, {label}", layout.name);
            rows.push(row(&label, [one, two, one / two]));
            if layout != HEAP {
                lab.report.target(&format!("{label}: speed-up with two processes"), one / two, AtLeast(1.8));
            }
            match (layout, vectorized) {
                (HEAP, false) => heap_scan = two,
                (AO_ROW, false) => lab.report.target(&format!("{label} ÷ heap"), two / heap_scan, AtMost(1.3)),
                (AO_COLUMN, false) => lab.report.target(&format!("{label} ÷ heap"), two / heap_scan, AtMost(1.5)),
                _ => {}
            }
        }
    }
    lab.report.table(&["lineitem", "One process, ms", "Two processes, ms", "Speed-up"], &rows);
}
