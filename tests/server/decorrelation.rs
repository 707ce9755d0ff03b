//! Correlated aggregate subqueries become joins where that changes neither the answer nor the errors.

use ao_tests::{Database, Twins};

fn tables(database: &Database) -> Twins {
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE parent AS SELECT i AS id, nullif(i % 130, 7) AS k, 'n' || i % 40 AS name FROM generate_series(1, 200) i;
         CREATE TABLE child AS
         SELECT nullif(i % 100, 3)::int8 + i / 2000 * 1000 AS k, 'n' || i % 30 AS name, nullif(i % 11, 4) AS v,
                (i % 70 / 8.0)::numeric(9, 3) AS price, (i < 2000)::int AS divisor, i::float8 AS f
         FROM generate_series(1, 2100) i;
         ANALYZE parent, child",
    );
    twins
}

fn has_subplan(twins: &mut Twins, sql: &str) -> bool {
    // Without an order, a scan of one table stays as it is, for `WHERE CURRENT OF`.
    let sql = format!("SELECT * FROM ({sql}) rows ORDER BY rows");
    twins.ao_column().explain(&sql).nodes().iter().any(|node| node["Parent Relationship"] == "SubPlan")
}

#[test]
fn subqueries_become_joins() {
    let database = Database::create();
    let mut twins = tables(&database);
    for sql in [
        "SELECT id FROM parent p WHERE id < (SELECT 20 * avg(price) FROM child c WHERE c.k = p.k)",
        "SELECT id, (SELECT count(*) FROM child c WHERE p.k = c.k AND v > 8) FROM parent p",
        "SELECT id FROM parent p WHERE (SELECT count(v) FROM child c WHERE c.k = p.k) = 0 OR id = 1",
        "SELECT id, (SELECT coalesce(max(v), -1) + count(DISTINCT v) FROM child WHERE k = p.k AND name = p.name) FROM parent p",
        "SELECT id, (SELECT sum(price * (1 - price)) FILTER (WHERE v IN (1, 2)) FROM child WHERE k = p.k) FROM parent p",
        "SELECT (SELECT min(name) FROM child WHERE k = p.k), (SELECT sum(v) FROM child WHERE k = p.id) FROM parent p",
        "SELECT name, count(*) FROM parent p WHERE k > (SELECT min(v) FROM child WHERE k = p.k) GROUP BY name",
        "SELECT * FROM parent WHERE id IN (SELECT k FROM parent p WHERE id > (SELECT sum(v) FROM child WHERE k = p.k))",
        "SELECT name, sum((SELECT count(*) FROM child WHERE k = p.k)) FILTER (WHERE id > 3), max(k) FROM parent p GROUP BY name",
        "SELECT k, (SELECT max(c.v) FROM child c JOIN parent q ON q.id = c.v WHERE c.k = b.k)
         FROM parent a LEFT JOIN (SELECT k FROM parent WHERE id < 50) b USING (k)",
    ] {
        twins.run(sql);
        assert!(!has_subplan(&mut twins, sql), "{sql}");
    }
}

#[test]
fn lateral_aggregates_become_joins() {
    let database = Database::create();
    let mut twins = tables(&database);
    let totals =
        "LATERAL (SELECT count(*) AS n, coalesce(sum(price), 0) AS paid, max(v) AS top FROM child WHERE k = p.k)";
    for from in [
        format!("parent p, {totals} x"),
        format!("parent p LEFT JOIN {totals} x ON true"),
        format!("parent p LEFT JOIN {totals} x ON x.top > p.id"),
        format!("parent p, {totals} w, {totals} x WHERE w.n = 0"),
        format!("parent q LEFT JOIN (parent p JOIN {totals} x ON n > 0) ON p.id = q.k"),
        format!("parent q LEFT JOIN parent p ON p.id = q.k + 100 CROSS JOIN {totals} x"),
    ] {
        let sql = format!("SELECT p.id, x.*, x FROM {from} ORDER BY 1, 2");
        twins.run(&sql);
        let plan = twins.ao_column().explain(&sql);
        assert!(!plan.has("AoLookup"), "{sql}\n{plan}");
    }
    twins.run(&format!("SELECT p.id, x.* FROM parent p, parent q JOIN {totals} x ON q.id = x.top ORDER BY 1"));
}

#[test]
fn conditions_on_a_lateral_subquery_still_guard_others() {
    let database = Database::create();
    let mut twins = tables(&database);
    let totals = |more| format!("LATERAL (SELECT count(*) n, max(v) top {more} FROM child WHERE k = p.k) x");
    let (plain, with_constant) = (totals(""), totals(", 0 z, coalesce(7, min(v)) seven"));
    for sql in [
        format!("SELECT count(*) FROM parent p, {plain} WHERE (n > 5 OR top > 5) AND 100 / n > 1"),
        format!("SELECT count(*) FROM parent p JOIN {plain} ON p.id / n > 1 AND n IN (18, 19, 20, 21, 22, 23)"),
        format!(
            "SELECT count(*) FROM (SELECT n, top, 100 / n r FROM parent p, {plain}) s WHERE (n > 5 OR top > 5) AND r > 1"
        ),
        format!("SELECT n FROM parent p, {plain} GROUP BY n, top HAVING (n > 5 OR top > 5) AND 100 / n > 1"),
        format!("SELECT count(CASE WHEN n > 1000 THEN 1 / z END) FROM parent p, {with_constant}"),
        format!("SELECT count(*) FROM child p LEFT JOIN {with_constant} ON true WHERE p.k = seven"),
    ] {
        twins.run(&sql);
    }
}

#[test]
fn an_unused_aggregate_needs_its_privilege() {
    let database = Database::create();
    let mut twins = tables(&database);
    twins.run("GRANT SELECT (k) ON child TO pg_monitor");
    twins.run("DO $$ BEGIN EXECUTE format('GRANT USAGE ON SCHEMA %I TO pg_monitor', current_schema); END $$");
    twins.run("SET ROLE pg_monitor");
    let sql = "SELECT count(*) FROM child a, LATERAL (SELECT max(v) FROM child WHERE k = a.k) x";
    assert_eq!(twins.check(sql).unwrap_err().code, "42501");
}

#[test]
fn a_sorted_subquery_keeps_its_order() {
    let database = Database::create();
    let mut twins = tables(&database);
    twins.run("CREATE TABLE many AS SELECT i % 5000 AS k, i AS v FROM generate_series(1, 10000) i; ANALYZE many");
    let (sorted, top) = ("(SELECT * FROM parent ORDER BY id DESC) s", "(SELECT max(v) FROM many WHERE k = s.id)");
    twins.run(&format!("SELECT array_agg({top}) FROM {sorted}"));
    twins.run(&format!("SELECT array_agg(max) FROM {sorted}, LATERAL {top} x"));
    twins.run(&format!("SELECT array_agg(id) FROM {sorted} WHERE id < {top}"));
}

#[test]
fn a_few_outer_rows_keep_their_order() {
    let database = Database::create();
    tables(&database).run_ordered("SELECT x, (SELECT count(*) FROM child WHERE k = x) FROM generate_series(-1, 4) x");
}

#[test]
fn groups_that_no_row_asks_for_raise_no_error() {
    let database = Database::create();
    let mut twins = tables(&database);
    for aggregate in
        ["sum(v / divisor)", "sum(f * 1e300 ^ (1 - divisor) * 1e10)", "count(*) FILTER (WHERE 1 / divisor = 1)"]
    {
        twins.run(&format!("SELECT id, (SELECT {aggregate} FROM child WHERE k = p.k) FROM parent p"));
    }
    twins.run("SELECT id, (SELECT count(*) FROM child WHERE k = p.k AND 10 / divisor > v) FROM parent p");

    // What is computed from the aggregates fails for the same rows as before.
    let ratio = "(SELECT 100 / count(*) FROM child WHERE k = p.k)";
    let guarded = format!("SELECT CASE WHEN k BETWEEN 10 AND 90 THEN {ratio} END FROM parent p");
    twins.run(&guarded);
    assert!(!has_subplan(&mut twins, &guarded));
    assert_eq!(twins.check(&format!("SELECT {ratio} FROM parent p")).unwrap_err().code, "22012");

    if database.server().installation().major() >= 18 {
        twins.run("ALTER TABLE child ADD ratio int GENERATED ALWAYS AS (10 / divisor) VIRTUAL");
        twins.run("SELECT id, (SELECT max(ratio) FROM child WHERE k = p.k) FROM parent p");
    }
}

#[test]
fn other_subqueries_stay() {
    let database = Database::create();
    let mut twins = tables(&database);
    for subquery in [
        "SELECT max(v) FROM child WHERE k < p.k",
        "SELECT max(v) FROM child WHERE k = p.k AND v < p.id",
        "SELECT max(v + p.id) FROM child WHERE k = p.k",
        "SELECT count(*) FROM child WHERE k = p.k HAVING count(*) > 0",
        "SELECT count(*) FROM child WHERE k = p.k GROUP BY k",
        "SELECT count(*) FROM child WHERE k = p.k LIMIT 0",
        "SELECT count(*) FROM child WHERE k IS NOT DISTINCT FROM p.k",
        "SELECT stddev(v) FROM child WHERE k = p.k",
    ] {
        let sql = format!("SELECT id, ({subquery}) FROM parent p");
        twins.run(&sql);
        assert!(has_subplan(&mut twins, &sql), "{sql}");
    }
}

#[test]
fn an_index_serves_a_subquery_that_cannot_be_decorrelated() {
    let database = Database::create();
    let mut twins = tables(&database);
    twins.run("INSERT INTO child (k, v) SELECT i * 7919 % 95001 + 5000, i FROM generate_series(5000, 100000) i; CREATE INDEX ON child (k); ANALYZE child");
    let sql = "SELECT id, (SELECT sum(v / divisor) FROM child WHERE k = p.k) FROM parent p";
    twins.run(sql);
    let plan = twins.ao_column().explain(sql);
    assert!(plan.has("Index Scan") || plan.has("Bitmap Index Scan"), "{plan}");
}

#[test]
fn what_surrounds_a_subquery_sees_only_the_groups_that_rows_ask_for() {
    let database = Database::create();
    let mut twins = tables(&database);
    for condition in [
        "(SELECT 100 / sum(divisor) FROM child WHERE k = p.k) >= 0",
        "1000 / (SELECT sum(divisor) FROM child WHERE k = p.k) >= 5",
        "id = (SELECT 1000 / sum(divisor) FROM child WHERE k = p.k)",
    ] {
        let sql = format!("SELECT count(*) FROM parent p WHERE {condition}");
        twins.run(&sql);
        assert!(!has_subplan(&mut twins, &sql), "{sql}");
    }
    twins.run(
        "SELECT CASE WHEN name ~ '^[0-9]+$' THEN (SELECT count(*) FROM child WHERE k = p.number) END
         FROM (SELECT name, name::int AS number FROM parent) p ORDER BY 1",
    );
}

#[test]
fn one_subquery_still_guards_another() {
    let database = Database::create();
    let mut twins = tables(&database);
    let [count, least] = ["count(*)", "min(divisor)"].map(|call| format!("(SELECT {call} FROM child WHERE k = p.k)"));
    twins.run("UPDATE child SET divisor = 0 WHERE k = 50");
    for (conditions, keeps_subplan) in [
        (format!("{count} > 0 AND id = 1000 / {count}"), false),
        (format!("{least} <> 0 AND (SELECT 1000 / sum(divisor) FROM child WHERE k = p.k) = 50"), false),
        (format!("{least} > 0 AND (SELECT sum(1000 / divisor) FROM child WHERE k = p.k) > 1"), true),
    ] {
        let sql = format!("SELECT count(*) FROM parent p WHERE {conditions}");
        twins.run(&sql);
        assert_eq!(has_subplan(&mut twins, &sql), keeps_subplan, "{sql}");
    }
}
