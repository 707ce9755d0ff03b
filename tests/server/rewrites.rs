//! Set operations and shared `WITH` queries take another form where that changes neither the answer nor the errors.

use ao_tests::{Database, FORCE_PARALLEL, Twins};

fn twins(database: &Database) -> Twins {
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE t AS
         SELECT i AS id, nullif(i % 90, 7) AS few, CASE WHEN i % 9 = 0 THEN 'none' ELSE (i % 50)::text END AS digits
         FROM generate_series(1, 60000) i;
         CREATE VIEW either AS SELECT few FROM t UNION SELECT id % 200 FROM t;
         ANALYZE t",
    );
    twins
}

#[test]
fn set_operations_drop_duplicates_on_batches() {
    let database = Database::create();
    let mut twins = twins(&database);
    for settings in ["SET max_parallel_workers_per_gather = 0", FORCE_PARALLEL] {
        twins.run(settings);
        for sql in [
            "SELECT few, digits FROM t UNION SELECT few + 1, 'x' FROM t UNION SELECT 5::bigint, NULL ORDER BY 2 DESC, 1 LIMIT 70",
            "SELECT few FROM t INTERSECT SELECT few FROM t WHERE id % 4 = 0 EXCEPT SELECT 8",
            "SELECT few FROM t WHERE id < 500 UNION ALL (SELECT few FROM t EXCEPT SELECT few FROM t WHERE id % 3 = 0)",
            "WITH even AS MATERIALIZED (SELECT 200 AS n) SELECT few FROM t UNION TABLE even",
            "WITH even AS MATERIALIZED (SELECT 2 AS n) SELECT few FROM t EXCEPT TABLE even",
            "SELECT x, (SELECT count(*) FROM (SELECT few FROM t WHERE few > x UNION SELECT x) u) FROM generate_series(80, 82) x",
            "SELECT * FROM either WHERE few > 50",
        ] {
            twins.run_with_node("AoAggregate", sql);
        }
    }
    twins.run("SELECT few FROM t EXCEPT ALL SELECT few FROM t WHERE id > 300");
    twins.run("WITH RECURSIVE r AS (SELECT few FROM t UNION SELECT (few + 1) % 100 FROM r) TABLE r");
    twins.check("SELECT EXISTS (SELECT 1 / (id - 50000) FROM t UNION SELECT few FROM t)").unwrap_err();
    twins.run("CREATE TYPE boxed AS (x numeric); SET enable_hashagg = off");
    twins.run("SELECT ROW(few)::boxed AS r, id FROM t UNION SELECT ROW(1)::boxed, 1 ORDER BY r, r USING *<, id");
    twins.run("RESET enable_hashagg");
    twins.run("WITH gone AS (DELETE FROM t WHERE id < 9 RETURNING id) SELECT few FROM t UNION TABLE gone");
}

#[test]
fn intersect_and_except_become_one_grouping() {
    let database = Database::create();
    let mut twins = twins(&database);
    for sql in [
        "SELECT few, digits FROM t INTERSECT SELECT few, digits FROM t WHERE id % 4 = 0 ORDER BY 2, 1 DESC LIMIT 90",
        "SELECT few FROM t EXCEPT (SELECT few FROM t WHERE id % 2 = 0 UNION ALL SELECT 9) EXCEPT SELECT 11",
        "SELECT few FROM t INTERSECT (SELECT id FROM t EXCEPT SELECT few FROM t WHERE id % 3 = 0)",
        "SELECT * FROM (SELECT few FROM t EXCEPT SELECT 0) e WHERE 90 / few > 2",
        "SELECT x, (SELECT count(*) FROM (SELECT id FROM t EXCEPT SELECT x) u) FROM generate_series(0, 2) x",
    ] {
        twins.run(sql);
        assert!(!twins.ao_column().explain_analyze(sql).has("SetOp"), "{sql}");
    }
    // Each has a five that an inner operation drops, and that must not stand for the one that is kept.
    for tree in [
        "(SELECT few * 1.0 FROM t EXCEPT SELECT 5.00) UNION SELECT 5.000",
        "(SELECT few * 1.0 FROM t INTERSECT SELECT 6.0) UNION SELECT 5.000",
    ] {
        twins.run(&format!("SELECT x::text FROM ({tree}) u (x)"));
    }
}

#[test]
fn a_shared_cte_over_views_runs_again() {
    let database = Database::create();
    let mut twins = twins(&database);
    twins.run(
        "CREATE VIEW staged AS WITH source AS (TABLE t), renamed AS (SELECT id AS key, few FROM source) TABLE renamed",
    );
    let sql = "WITH s AS (TABLE staged) SELECT count(*) FROM s a JOIN s b ON a.key = b.few";
    twins.run(sql);
    assert!(!twins.ao_column().explain_analyze(sql).has("CTE Scan"));
}

#[test]
fn one_rewrite_lets_another_pay() {
    let database = Database::create();
    let mut twins = twins(&database);
    let sql = "WITH a AS (SELECT id, few FROM t WHERE id < 50000), b AS (SELECT id, few FROM t WHERE few > 1)
               SELECT count(*), sum(id) FROM (TABLE a EXCEPT TABLE b) differences";
    twins.run(sql);
    let plan = twins.ao_column().explain(sql);
    assert!(!plan.has("CTE Scan") && !plan.has("SetOp"), "{plan}");
}

#[test]
fn a_rewritten_view_still_checks_privileges() {
    let database = Database::create();
    let mut twins = twins(&database);
    twins.run("CREATE TABLE hidden AS TABLE t; GRANT SELECT ON either TO pg_monitor");
    twins.run("DO $$ BEGIN EXECUTE format('GRANT USAGE ON SCHEMA %I TO pg_monitor', current_schema); END $$");
    twins.run("SET ROLE pg_monitor");
    twins.run_with_node("AoAggregate", "TABLE either");
    assert_eq!(twins.check("TABLE either UNION SELECT few FROM t").unwrap_err().code, "42501");
    let folded_away = "CASE WHEN false THEN (SELECT count(*) FROM w a, w b) END";
    twins.check(&format!("WITH w AS (TABLE hidden) SELECT count(*), {folded_away} FROM either")).unwrap_err();
    twins.run("RESET ROLE; REVOKE SELECT ON either FROM pg_monitor; SET ROLE pg_monitor");
    assert_eq!(twins.check("TABLE either").unwrap_err().code, "42501");
}

#[test]
fn a_shared_cte_runs_again_only_if_nothing_can_tell() {
    let database = Database::create();
    let mut twins = twins(&database);
    let uses = "SELECT (SELECT count(*) FROM c WHERE digits::int > 5), (SELECT max(few) FROM c)";
    for (cte, is_stored) in [
        ("(SELECT * FROM t WHERE length(digits) + 1 + 1 < 5)", false),
        ("MATERIALIZED (SELECT * FROM t WHERE digits <> 'none')", true),
        ("(SELECT * FROM t WHERE digits <> 'none' AND random() < 2)", true),
        ("(SELECT *, 1 / (id - 59999) AS unused FROM t WHERE digits <> 'none')", true),
    ] {
        let sql = format!("WITH c AS {cte} {uses}");
        assert_eq!(twins.check(&sql).is_err(), cte.contains("unused"), "{sql}");
        assert_eq!(twins.ao_column().explain(&sql).has("CTE Scan"), is_stored, "{sql}");
    }
    let for_each_row =
        "SELECT (SELECT count(*) FROM c WHERE few < x), (SELECT count(*) FROM c) FROM generate_series(1, 1) x";
    twins.run_with_node("CTE Scan", &format!("WITH c AS (TABLE t) {for_each_row}"));
    twins.run(
        "BEGIN; DECLARE rows CURSOR FOR WITH c AS (TABLE t) SELECT id FROM c WHERE few > (SELECT avg(few) FROM c)",
    );
    twins.run("FETCH 1 FROM rows");
    twins.check("DELETE FROM t WHERE CURRENT OF rows").unwrap_err();
}

#[test]
fn a_shared_with_query_computes_only_what_its_readers_want() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("CREATE TABLE sale AS SELECT i % 500 AS buyer, 2000 + i % 7 AS year, i AS paid FROM generate_series(1, 7000) i; ANALYZE sale");
    let totals =
        "WITH t AS (SELECT buyer, year, sum(paid) AS paid FROM sale GROUP BY 1, 2) SELECT count(*), sum(a.paid)";
    for (readers, rows) in [
        ("FROM t a JOIN t b USING (buyer) WHERE a.year = 2001 AND b.year = 2001 + 1 AND a.paid > 0", 2000),
        ("FROM t a WHERE year < 2001 AND buyer IN (SELECT buyer FROM t WHERE year = 2005 AND paid > 7000)", 2000),
        ("FROM t a LEFT JOIN t b USING (buyer) WHERE a.year = 2001 AND b.year IS NULL", 7000),
        ("FROM t a, t b WHERE a.year = 2001 AND a.paid = b.paid", 7000),
    ] {
        let sql = format!("{totals} {readers}");
        twins.run(&sql);
        assert_eq!(
            twins.ao_column().explain_analyze(&sql).node("AoScan")["Actual Rows"].as_f64(),
            Some(rows.into()),
            "{sql}"
        );
    }
    twins.run("CREATE TABLE padded AS SELECT rpad('a', 1 + paid % 2)::bpchar AS code FROM sale; ANALYZE padded");
    twins.run(
        "WITH t AS (SELECT code, count(*) FROM padded GROUP BY 1)
         SELECT a.count, b.count FROM t a, t b WHERE octet_length(a.code) = 2 AND octet_length(b.code) = 2",
    );
    // The parser copies the subquery for each item of the list, and counts it as one reader.
    twins.run(&format!(
        "{totals} FROM sale a, generate_series(1, (SELECT count(*) FROM t) / 1000)
         WHERE (SELECT min(year) FROM t WHERE year = 2001) IN (a.year, a.buyer)"
    ));
    twins.run(
        "WITH t AS (SELECT 7 / (a.year - 2000) AS share FROM sale a JOIN sale b ON b.paid = a.paid + 1 AND b.year <> 2001)
         SELECT count(*) FROM t a, t b WHERE a.share = 7 AND b.share = 9",
    );
}
