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
    let mut twins = table(&database);
    for value in [
        "1 / (id - 6)",
        "unnest(ARRAY[1 / (id - 6)])",
        "string_agg((1 / (id - 6))::text, ',') OVER (ORDER BY id ROWS 1 PRECEDING)",
    ] {
        let with = format!("WITH q AS MATERIALIZED (SELECT id, {value} FROM t)");
        for sql in [
            format!("{with} TABLE q LIMIT 4"),
            format!("{with} SELECT count(*) FROM (TABLE q LIMIT 4) few"),
            format!("{with} SELECT EXISTS (SELECT FROM q WHERE id = 4)"),
            format!("SELECT EXISTS ({with} SELECT FROM q WHERE id = 4)"),
        ] {
            twins.run_with_node("AoCte", &sql);
        }
    }
    let whole = "WITH q AS MATERIALIZED (SELECT unnest(ARRAY[k]) FROM t) SELECT (SELECT count(*) FROM q)";
    twins.run_with_node("AoUnnest", whole);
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

#[test]
fn values_in_toast_that_no_reader_wants_are_not_fetched() {
    let database = Database::create();
    let mut twins = table(&database);
    twins.run(
        "CREATE TABLE docs (id int, body text) USING heap; ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
         INSERT INTO docs SELECT i, repeat('x', 9000) FROM generate_series(1, 50) i",
    );
    for (columns, expected) in [("*", 1), ("id", 2)] {
        let sql = format!(
            "{TOTALS}, d AS MATERIALIZED (SELECT {columns} FROM docs) SELECT count(*) FROM totals JOIN d ON id = k"
        );
        twins.run(&sql);
        let plan = twins.ao_column().explain_analyze(&sql);
        assert_eq!(plan.nodes().iter().filter(|node| node.name() == "AoCte").count(), expected, "{plan}");
    }
}
