//! Statements whose plans hide something from the nodes: labels, volatile calls, equal columns, freed paths.

use ao_tests::{Database, FORCE_PARALLEL, Twins};

fn tables(database: &Database) -> Twins {
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE a AS SELECT i AS id, i % 100 AS k FROM generate_series(1, 3000) i;
         CREATE TABLE b AS SELECT i::bigint AS id, i % 100 AS k FROM generate_series(1, 3000) i; ANALYZE a, b",
    );
    twins.ao().iter_mut().for_each(|session| session.run("SET ao.small_input_rows = 0"));
    twins
}

#[test]
fn set_operations_are_ordered() {
    let database = Database::create();
    let mut twins = tables(&database);
    for sql in [
        "SELECT id FROM a UNION ALL SELECT id FROM b ORDER BY 1 LIMIT 3",
        "SELECT k, id FROM a UNION ALL SELECT k, id FROM b ORDER BY 2 DESC LIMIT 3",
        "SELECT k, id FROM a UNION ALL SELECT k, id FROM b ORDER BY 2 DESC OFFSET 5998",
        "(SELECT id FROM a UNION SELECT k FROM a) UNION ALL SELECT k FROM a ORDER BY 1 LIMIT 3",
    ] {
        twins.run_ordered(sql);
        assert!(twins.ao_column().explain(sql).has("AoScan"));
    }
}

#[test]
fn grouping_sets_tell_equal_columns_apart() {
    let database = Database::create();
    let mut twins = tables(&database);
    let twice = "FROM (SELECT id AS p, id AS q FROM a) s GROUP BY GROUPING SETS (p, q)";
    assert_eq!(twins.run("SELECT DISTINCT 'x'::text AS c, id FROM a GROUP BY GROUPING SETS ((1, 2), (2))").len(), 6000);
    assert_eq!(twins.run(&format!("SELECT DISTINCT p, q {twice}")).len(), 6000);
    twins.run_ordered(&format!("SELECT p, q {twice} ORDER BY q, p"));
    twins.run_ordered(&format!("SELECT p, q {twice} ORDER BY q DESC, p LIMIT 5"));
}

#[test]
fn a_pruned_union_keeps_its_collation() {
    let database = Database::create();
    let mut session = database.session();
    if session
        .try_rows("CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
        .is_err()
    {
        return eprintln!("skipped: the server has no ICU");
    }
    let mut twins = database.twins();
    twins.run("CREATE TABLE t AS SELECT CASE WHEN i % 2 = 0 THEN 'a' ELSE 'A' END AS s FROM generate_series(1, 3000) i; ANALYZE t");
    let arms = "SELECT s FROM t UNION ALL SELECT s COLLATE public.blind FROM t WHERE false";
    twins.run_with_node("AoAggregate", &format!("SELECT count(*) FROM ({arms}) u GROUP BY s"));
    twins.run_with_node("AoAggregate", &format!("SELECT count(DISTINCT s) FROM ({arms}) u"));
}

#[test]
fn a_volatile_call_in_a_subquery_runs_once_for_each_row() {
    let database = Database::create();
    let mut twins = tables(&database);
    twins.run("CREATE SEQUENCE s");
    for sql in [
        "SELECT count(id + 1) FILTER (WHERE (SELECT nextval('s') % 3 = 0 WHERE id > 0)) FROM a",
        "SELECT sum(x - y) FROM (SELECT (SELECT nextval('s') + k) x, (SELECT nextval('s') + k) y FROM a OFFSET 0) z",
        "SELECT count(id + 1) FILTER (WHERE (SELECT (SELECT nextval('s') + 0 * id) % 3 = 0)) FROM a",
    ] {
        twins.run(sql);
        twins.run("SELECT currval('s')");
    }
    twins.run_with_node("AoAggregate", "SELECT count(*) FROM a WHERE id < (SELECT 5 + floor(random()))");
}

#[test]
fn a_cast_without_a_function_changes_how_values_are_held() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TYPE celsius;
         CREATE FUNCTION celsius_in(cstring) RETURNS celsius LANGUAGE internal IMMUTABLE STRICT AS 'float8in';
         CREATE FUNCTION celsius_out(celsius) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'float8out';
         CREATE TYPE celsius (INPUT = celsius_in, OUTPUT = celsius_out, LIKE = float8);
         CREATE CAST (celsius AS float8) WITHOUT FUNCTION AS IMPLICIT; CREATE CAST (float8 AS celsius) WITHOUT FUNCTION;
         CREATE TABLE a AS SELECT i AS id, (i / 4.0 - 99)::text::celsius AS t, i::float8 AS f FROM generate_series(1, 12000) i; ANALYZE a",
    );
    for sql in [
        "SELECT t::float8, f::celsius FROM a WHERE id = 2",
        "SELECT sum(t::float8), min(t::float8), count(DISTINCT t::float8), count(DISTINCT t) FROM a WHERE t < 7",
        "SELECT count(*) FROM (SELECT t FROM a GROUP BY t) g",
        "SELECT count(*) FROM a JOIN a b ON a.t = b.f",
        "SELECT id FROM a ORDER BY t LIMIT 3",
        "SELECT id FROM a ORDER BY t DESC OFFSET 11997",
    ] {
        twins.run_with_node("AoScan", sql);
    }
}

#[test]
fn a_subquery_fails_only_for_a_row_that_is_asked_for() {
    let database = Database::create();
    let mut twins = tables(&database);
    for value in ["CASE WHEN id > 5 THEN (SELECT k FROM a) END", "coalesce(nullif(id, 9), (SELECT k FROM a))"] {
        twins.run_with_node("AoScan", &format!("SELECT {value} FROM a WHERE k > 0 LIMIT 3"));
        assert!(twins.check(&format!("SELECT {value} FROM a WHERE k > 0 LIMIT 30")).is_err());
    }
    twins.run_with_node("AoScan", "SELECT id FROM a WHERE id < 5 OR k = (SELECT k FROM a) LIMIT 3");
}

#[test]
fn nested_and_long_expressions_compile() {
    let database = Database::create();
    let mut twins = tables(&database);
    let recode = |inner: String, step: u32| {
        let arms: String = (0..10).map(|value| format!(" WHEN {value} THEN {}", (value * 3 + step) % 10)).collect();
        format!("CASE {inner}{arms} END")
    };
    let sql = format!("SELECT sum({}) FROM a", (0..30).fold("(k + id) % 10".into(), recode));
    twins.run_with_node("AoAggregate", &sql);
    assert_eq!(twins.ao_column().explain_analyze(&sql).total("Row-by-Row Evaluations"), 0);
    twins.run_with_node(
        "AoAggregate",
        "SELECT sum(CASE id::numeric / 7 WHEN k THEN id WHEN cbrt(id)::int THEN 1 END) FROM a",
    );
    let sum = format!("k{}", " + k".repeat(1999));
    twins.run(&format!("SELECT sum({sum}) FROM a WHERE id < 99 AND {sum} > 0"));
}

#[test]
fn a_heap_value_keeps_its_stored_size() {
    let database = Database::create();
    let mut twins = tables(&database);
    twins.run(
        "CREATE TABLE h USING heap AS SELECT i AS k, repeat('x', i * 99) AS s FROM generate_series(1, 99) i; ANALYZE h",
    );
    twins.run("SELECT sum(pg_column_size(s) + id), count(pg_column_compression(s)) FROM a JOIN h USING (k)");
    twins.run("SELECT sum(pg_column_size(s)) FROM (SELECT s FROM a JOIN h USING (k) OFFSET 0) joined");
}

#[test]
fn paths_that_lose_stay_readable() {
    let database = Database::create();
    let mut twins = tables(&database);
    twins.run("CREATE TABLE p (k int, x int) PARTITION BY HASH (k)");
    for part in 0..4 {
        twins.run(&format!("CREATE TABLE p{part} PARTITION OF p FOR VALUES WITH (MODULUS 4, REMAINDER {part})"));
    }
    twins.run("INSERT INTO p SELECT i % 100, i FROM generate_series(1, 200) i; CREATE INDEX ON a (k); ANALYZE p");
    twins.run(&format!("{FORCE_PARALLEL}; SET enable_partitionwise_aggregate = on"));
    let groups = "FROM p WHERE xmin::text <> '0' GROUP BY k";
    twins.run(&format!("SELECT sum(r) FROM (SELECT k, sum(x), rank() OVER (ORDER BY k) AS r {groups}) s"));
    twins.run(&format!("SELECT count(*), sum(s) FROM (SELECT DISTINCT ON (k) k, sum(x) AS s {groups} ORDER BY k) z"));
    twins.run_ordered("SELECT k, a.id + b.id FROM a JOIN b USING (k) WHERE b.id < 9 ORDER BY k, 2 LIMIT 9");
}

#[test]
fn of_equal_padded_strings_the_first_is_the_extreme() {
    let database = Database::create();
    tables(&database).run_with_node(
        "AoAggregate",
        "SELECT min(s), max(s) FROM (SELECT rpad('a', id)::bpchar s FROM a WHERE id < 9) p",
    );
}
