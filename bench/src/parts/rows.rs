//! Lookups, changes and maintenance on TPC-H's `orders` and `lineitem`, with their indexes.

use ao_tests::Run;

use crate::lab::{LAYOUTS, Lab, Layout};
use crate::report::Bound::AtMost;
use crate::report::row;
use crate::{Options, timing};

const TRANSACTIONS: u64 = 20_000;
/// What can be repeated counts with its best round.
const ROUNDS: u64 = 3;

/// The statements for one table. `:key` is an order that exists, and `:new` one that does not.
struct Statements {
    table: &'static str,
    key: &'static str,
    /// Selects one row, together with the key.
    rest_of_key: &'static str,
    values: &'static str,
    changed_column: &'static str,
    /// At scale 1, this many keys hold a million rows.
    keys_per_million: f64,
    indexed_column: &'static str,
}

const ORDERS: Statements = Statements {
    table: "orders",
    key: "o_orderkey",
    rest_of_key: "",
    values: ":new, 17, 'O', 1234.56, '1998-08-02', '2-HIGH', 'Clerk#000000001', 0, 'carefully final deposits'",
    changed_column: "o_totalprice",
    keys_per_million: 4e6,
    indexed_column: "o_custkey",
};

const LINEITEM: Statements = Statements {
    table: "lineitem",
    key: "l_orderkey",
    rest_of_key: " AND l_linenumber = 1",
    values: ":new, 17, 18, 1, 5, 1234.56, 0.05, 0.02, 'N', 'O', '1998-08-02', '1998-08-03', '1998-08-04', 'NONE', 'AIR', 'even ideas'",
    changed_column: "l_quantity",
    keys_per_million: 1e6,
    indexed_column: "l_shipdate",
};

enum Work {
    /// Many prepared one-statement transactions, by pgbench.
    Each(String),
    Repeatable(String),
    Once(String),
}

pub fn run(lab: &mut Lab, options: &Options) {
    lab.report.heading("Rows, one at a time and by the million");
    LAYOUTS.into_iter().for_each(|layout| lab.load_indexed(options.tpch(), layout));
    let mut rows = Vec::new();
    for statements in [ORDERS, LINEITEM] {
        let Statements { table, key, changed_column, .. } = statements;
        let measurements = measurements(&statements, options.scale);
        let check = format!("SELECT count(*), sum({key}), sum({changed_column}) FROM {table}");
        let [heap, ao_row, ao_column] = LAYOUTS.map(|layout| {
            let mut session = lab.warm_session(layout, &[table]);
            // Autovacuum would otherwise start in the middle of a later measurement.
            session.run(&format!("ALTER TABLE {table} SET (autovacuum_enabled = off)"));
            let time = |(_, work, _): &(_, Work, _)| match work {
                Work::Each(sql) => best_round(|round| microseconds_each(lab, layout, sql, options.scale, round)),
                Work::Repeatable(sql) => best_round(|_| timing::time(|| session.run(sql)).0),
                Work::Once(sql) => timing::time(|| session.run(sql)).0,
            };
            let times: Vec<f64> = measurements.iter().map(time).collect();
            let outcome = session.try_rows(&check);
            lab.check_answer(&mut session, layout, &check, outcome);
            times
        });
        for (at, (what, work, limit)) in measurements.iter().enumerate() {
            let unit = if matches!(work, Work::Each(_)) { "µs" } else { "ms" };
            let [row_ratio, column_ratio] = [ao_row[at] / heap[at], ao_column[at] / heap[at]];
            rows.push(row(
                format!("{table}: {what}, {unit}"),
                [heap[at], ao_row[at], ao_column[at], row_ratio, column_ratio],
            ));
            lab.report.target(
                &format!("{table}: {what} ÷ heap, worse method"),
                row_ratio.max(column_ratio),
                AtMost(*limit),
            );
        }
    }
    lab.report.table(&["", "heap", "ao_row", "ao_column", "ao_row ÷ heap", "ao_column ÷ heap"], &rows);
}

/// Each with its label, and its target as a multiple of heap's time.
fn measurements(statements: &Statements, scale: f64) -> [(&'static str, Work, f64); 7] {
    let Statements { table, key, rest_of_key, values, changed_column, keys_per_million, indexed_column } = statements;
    let change = format!("{changed_column} = {changed_column} + 1");
    let one_row = format!("WHERE {key} = :key{rest_of_key}");
    let keys = (keys_per_million * scale.min(1.0)) as u64;
    let last_key = (6e6 * scale) as u64;
    [
        ("whole row by key", Work::Each(format!("SELECT * FROM {table} {one_row}")), 2.0),
        ("ANALYZE", Work::Repeatable(format!("ANALYZE {table}")), 1.0),
        ("CREATE INDEX", Work::Repeatable(format!("BEGIN; CREATE INDEX ON {table} ({indexed_column}); ROLLBACK")), 1.0),
        ("one-row INSERT", Work::Each(format!("INSERT INTO {table} VALUES ({values})")), 1.5),
        ("one-row UPDATE", Work::Each(format!("UPDATE {table} SET {change} {one_row}")), 2.5),
        (
            "UPDATE of a million",
            Work::Once(format!("UPDATE {table} SET {change} WHERE {key} BETWEEN 1 AND {keys}")),
            1.5,
        ),
        (
            "DELETE of a million",
            Work::Once(format!("DELETE FROM {table} WHERE {key} BETWEEN {} AND {last_key}", last_key - keys)),
            1.0,
        ),
    ]
}

fn best_round(measure: impl FnMut(u64) -> f64) -> f64 {
    (0..ROUNDS).map(measure).fold(f64::INFINITY, f64::min)
}

fn microseconds_each(lab: &Lab, layout: Layout, sql: &str, scale: f64, round: u64) -> f64 {
    // TPC-H uses the first 8 of every 32 keys. New orders come after all of those.
    let script = format!(
        "\\set order random(1, {})\n\\set key :order / 8 * 32 + :order % 8\n\\set new :new + 1\n{sql};\n",
        (1.5e6 * scale) as u64
    );
    let mut pgbench = lab.database.client("pgbench");
    pgbench.env("PGOPTIONS", format!("-c search_path={}", layout.name));
    pgbench.args(["--no-vacuum", "--protocol=prepared", "--file=-", &format!("--random-seed={round}")]);
    let last_key = (6e6 * scale) as u64 + 32 + round * TRANSACTIONS;
    pgbench.args([format!("--transactions={TRANSACTIONS}"), format!("--define=new={last_key}")]);
    let output = pgbench.run_on(script.as_bytes());
    let rate = output.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse::<f64>().ok());
    1e6 / rate.expect("pgbench prints its rate")
}
