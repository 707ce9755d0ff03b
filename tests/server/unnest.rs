//! `unnest` and `jsonb_array_elements` above batches answer as heap does.

use ao_tests::{Database, FORCE_PARALLEL, Twins};

const NODE: &str = "AoUnnest";

fn loaded(database: &Database) -> Twins {
    let mut twins = database.twins();
    twins.run(
        r#"CREATE TABLE t AS
           SELECT i, ('{"{}","{a}","{b,NULL,é}","{{a,b},{c,d}}",NULL}'::text[])[i % 5 + 1]::text[] AS tags,
                  ARRAY[i % 7, nullif(i % 3, 0)] AS numbers, ARRAY[i / 4.0, 'NaN'] AS prices,
                  CASE WHEN i % 9 > 0 THEN jsonb_build_array(i % 4, 'x', NULL, jsonb_build_object('k', i % 3)) END AS doc
           FROM generate_series(1, 5000) i;
           INSERT INTO t (i, numbers) SELECT 0, array_agg(k) FROM generate_series(1, 5000) k;
           ANALYZE t"#,
    );
    twins
}

#[test]
fn elements_are_heaps() {
    let database = Database::create();
    let mut twins = loaded(&database);
    for setting in ["SET max_parallel_workers_per_gather = 0", FORCE_PARALLEL] {
        twins.run(setting);
        for sql in [
            "SELECT tag, count(*), sum(i) FROM t, unnest(tags) tag GROUP BY 1",
            "SELECT i, n, k FROM t CROSS JOIN LATERAL unnest(numbers) WITH ORDINALITY u (n, k) WHERE n > 2 AND k < i + 3000",
            "SELECT count(*) FROM t, unnest(numbers) n, unnest(string_to_array(i::text, '1')) s WHERE s <> n::text",
            "SELECT count(*) FROM t, unnest(tags)",
            "SELECT unnest(tags), count(*) FROM t GROUP BY 1",
            "SELECT p, count(*) FROM (SELECT i + 1, unnest(prices) * 2 AS p FROM t WHERE i % 2 = 0) s GROUP BY 1",
            "SELECT e ->> 'k', count(*) FROM t, jsonb_array_elements(doc) e GROUP BY 1",
            "SELECT e, count(*) FROM t, jsonb_array_elements_text(doc) e GROUP BY 1",
            "SELECT k, (SELECT sum(n) FROM t, unnest(numbers) n WHERE n < k) FROM generate_series(1, 3) k",
        ] {
            twins.run_with_node(NODE, sql);
        }
    }
}

#[test]
fn one_rows_elements_may_be_more_text_than_a_batch_holds() {
    let database = Database::create();
    let mut twins = loaded(&database);
    twins.run("UPDATE t SET doc = (SELECT jsonb_agg(1e100000 + k) FROM generate_series(1, 200) k) WHERE i = 7");
    twins.run_with_node(
        NODE,
        "SELECT k, right(e, 3), count(*) FROM t, jsonb_array_elements_text(doc) WITH ORDINALITY u (e, k) GROUP BY 1, 2",
    );
}

#[test]
fn errors_and_rights_are_heaps() {
    let database = Database::create();
    let mut twins = loaded(&database);
    twins.run("UPDATE t SET doc = '{}' WHERE i = 4000");
    assert!(twins.check("SELECT count(*) FROM t, jsonb_array_elements(doc)").is_err());
    twins.run("SELECT count(*) FROM (SELECT FROM t, jsonb_array_elements(doc) LIMIT 5) s");
    twins.run("SELECT count(*) FROM (SELECT unnest(tags) FROM t WHERE 1 / (i - 100) < 1 LIMIT 5) s");
    // That row's array is NULL.
    assert!(twins.check("SELECT 1 / (i - 4), unnest(tags) FROM t").is_err());
    twins.run_with_node(NODE, "SELECT 1 / (i + 4), unnest(tags) FROM t");
    twins.heap().run("REVOKE EXECUTE ON FUNCTION unnest(anyarray) FROM PUBLIC");
    twins.run("SET ROLE pg_read_all_data");
    assert!(twins.check("SELECT count(*) FROM t, unnest(tags)").is_err());
}
