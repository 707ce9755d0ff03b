//! A materialized `WITH` query runs once, whoever reads it.

use ao_tests::{Database, Twins};

const TOTALS: &str = "WITH totals AS MATERIALIZED (SELECT k, 'k' || k AS name, sum(id) AS total FROM t GROUP BY k)";

fn table(database: &Database) -> Twins {
    let mut twins = database.twins();
    twins
        .run("CREATE TABLE t AS SELECT i AS id, nullif(i % 20000, 3) AS k FROM generate_series(1, 50000) i; ANALYZE t");
    twins
}

#[test]
fn readers_of_batches_and_of_tuples_share_one_run() {
    let database = Database::create();
    let mut twins = table(&database);
    let (of_batches, of_tuples) =
        ("SELECT max(a.name) FROM totals a JOIN totals b ON a.k = b.k + 1", "SELECT max(totals::text) FROM totals");
    for memory in ["4MB", "64kB"] {
        twins.run(&format!("SET work_mem = '{memory}'"));
        for readers in [
            of_batches.to_owned(),
            format!("({of_batches}) UNION ALL ({of_tuples})"),
            format!("({of_tuples}) UNION ALL ({of_batches})"),
            "SELECT i, (SELECT sum(total) FROM totals WHERE k % 5 > i) FROM generate_series(0, 4) i".to_owned(),
        ] {
            let sql = format!("{TOTALS} {readers}");
            twins.run(&sql);
            assert_eq!(twins.ao_column().explain_analyze(&sql).node("AoCte").node("AoScan").number("Actual Loops"), 1);
        }
    }
}

#[test]
fn a_reader_that_stops_early_meets_no_later_error() {
    let database = Database::create();
    let sql = "WITH q AS MATERIALIZED (SELECT 1 / (id - 4) FROM t) SELECT * FROM q LIMIT 3";
    table(&database).run_with_node("AoCte", sql);
}

#[test]
fn a_correlated_query_runs_again_for_each_row() {
    let database = Database::create();
    table(&database).run_with_node(
        "AoCte",
        "SELECT i, (WITH q AS MATERIALIZED (SELECT k FROM t WHERE id % 7 = i) SELECT sum(k) FROM q JOIN q r USING (k))
         FROM generate_series(1, 3) i",
    );
}
