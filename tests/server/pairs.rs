//! Joins and subqueries that compare each row with several others, and have no equality to hash.

use ao_tests::{Database, FORCE_PARALLEL, Twins};

const SETTINGS: [&str; 3] = ["SET max_parallel_workers_per_gather = 0", FORCE_PARALLEL, "SET work_mem = '64kB'"];

fn tables(database: &Database) -> Twins {
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE sale AS
         SELECT i AS id, nullif(i % 97, 5) AS shop, CASE WHEN i % 4001 = 0 THEN 'NaN' ELSE i % 1000 / 8.0 END AS price,
                nullif('n' || i * 31 % 500, 'n7')::varchar AS name
         FROM generate_series(1, 20000) i;
         CREATE TABLE band AS SELECT i AS id, i * 20 AS low, nullif(i * 20 + 30, 90) AS high FROM generate_series(1, 9) i;
         ANALYZE sale, band",
    );
    twins
}

#[test]
fn a_join_without_an_equality_runs_on_batches() {
    let database = Database::create();
    let mut twins = tables(&database);
    let in_band = "abs(price - low) < high - low";
    for settings in SETTINGS {
        twins.run(settings);
        for sql in [
            format!("SELECT b.id, count(*), sum(s.id) FROM sale s JOIN band b ON {in_band} GROUP BY 1"),
            format!("SELECT b.id, count(*), sum(s.id) FROM sale s LEFT JOIN band b ON {in_band} GROUP BY 1"),
            format!("SELECT b.id, count(s.id) FROM band b LEFT JOIN sale s ON {in_band} GROUP BY 1"),
            "SELECT count(*), sum(id) FROM sale WHERE NOT EXISTS (SELECT FROM band WHERE shop > low AND shop <> high)"
                .into(),
            "SELECT name, count(*) FROM sale, (SELECT avg(shop) FROM sale) s WHERE shop > avg GROUP BY 1".into(),
            "SELECT count(*) FROM sale, band".into(),
            "SELECT k, (SELECT sum(s.id + low) FROM sale s, band WHERE s.id % 9 < k) FROM generate_series(0, 2) k"
                .into(),
        ] {
            twins.run_with_node("AoHashJoin", &sql);
        }
    }
    twins.run("SELECT count(*) FROM sale WHERE EXISTS (SELECT FROM band WHERE 1000 / (40 - low) + sale.id > 0)");
    twins.run("SELECT count(*) FROM sale WHERE EXISTS (SELECT FROM band WHERE id <= sale.id AND 90 / (9 - id) > 0)");
    let earlier = "SELECT count(*) FROM sale a WHERE EXISTS (SELECT FROM sale b WHERE b.id <= a.id)";
    assert!(!twins.ao_column().explain(earlier).has("AoHashJoin"));
    twins.check("SELECT count(*) FROM sale s, band b WHERE s.id / (40 - low) > 0").unwrap_err();
}

#[test]
fn any_and_all_compare_with_one_value() {
    let database = Database::create();
    let mut twins = tables(&database);
    for (operand, values) in [
        ("price", "price FROM sale WHERE id < 900"),
        ("price", "price FROM sale WHERE id BETWEEN 3990 AND 4400"),
        ("price", "shop FROM sale WHERE shop > 50"),
        ("shop::int8", "shop FROM sale WHERE id < 400"),
        ("shop", "id FROM sale WHERE name > 'o'"),
    ] {
        for test in ["< ANY", ">= ANY", "> ALL", "<= ALL"] {
            let test = format!("{operand} {test} (SELECT {values})");
            let sql = format!("SELECT {test}, count(*) FROM sale WHERE id < 2500 GROUP BY 1");
            twins.run(&sql);
            let plan = twins.ao_column().explain(&sql).to_string();
            assert!(values.contains("name") || plan.contains("max(") || plan.contains("min("), "{sql}\n{plan}");
            twins.run(&format!("SELECT count(*) FROM sale WHERE id < 2500 AND {test}"));
        }
    }
    twins.run("SELECT count(*) FROM sale WHERE name COLLATE \"C\" > ALL (SELECT name FROM sale WHERE name < 'n2')");
    twins.run(
        "CREATE SEQUENCE drawn;
         CREATE TABLE word AS SELECT id, (ARRAY['a', 'B'])[id % 2 + 1] COLLATE \"en-x-icu\" AS s FROM sale; ANALYZE word",
    );
    twins.run("SELECT count(*) FROM word WHERE id <= 100 AND s ~>=~ ALL (SELECT s FROM word)");
    twins.run("SELECT count(*) FROM sale WHERE id <= 50 AND nextval('drawn') > ALL (SELECT id % 30 FROM sale)");
    twins.run("SELECT currval('drawn')");
    twins.run("SELECT count(*) FROM sale WHERE id > ANY (SELECT -1 / (20000 - id) FROM sale)");
}

#[test]
fn rows_are_compared_column_by_column() {
    let database = Database::create();
    let mut twins = tables(&database);
    for operator in ["<", "<=", ">", ">="] {
        for bound in ["(40, 'n3', 7000)", "(40, NULL, 7000)", "(id % 97, 'n3', 7000::int8)"] {
            let sql =
                format!("SELECT (shop, name COLLATE \"C\", id) {operator} {bound}, count(*) FROM sale GROUP BY 1");
            twins.run(&sql);
        }
    }
    let plan = twins.ao_column().explain_analyze("SELECT count(*) FROM sale WHERE (id, shop) > (19000, 3)");
    assert!(plan.total("Blocks Skipped") > 0 && plan.total("Row-by-Row Evaluations") == 0, "{plan}");
    twins.run("SELECT count(*) FROM sale WHERE (id, 1 / (id - id)) > (0, 3)");
}

#[test]
fn lateral_values_repeat_batches() {
    let database = Database::create();
    let mut twins = tables(&database);
    let unpivoted = "sale, LATERAL (VALUES ('shop', shop), ('price', price * 2), ('none', NULL)) u (what, amount)";
    for settings in SETTINGS {
        twins.run(settings);
        for sql in [
            format!("SELECT what, sum(amount), count(amount), max(name) FROM {unpivoted} GROUP BY 1"),
            format!("SELECT id, what FROM {unpivoted} WHERE amount > 240 AND amount < id"),
            format!("SELECT k, (SELECT count(*) FROM {unpivoted} WHERE amount > k) FROM generate_series(1, 3) k"),
        ] {
            twins.run_with_node("AoUnpivot", &sql);
        }
    }
    let failing = "FROM sale, LATERAL (VALUES (id, 1), (2, 1 / (id - 5))) u (a, b)";
    twins.check(&format!("SELECT sum(a) {failing}")).unwrap_err();
    twins.run("SET max_parallel_workers_per_gather = 0");
    twins.run(&format!("SELECT a {failing} LIMIT 4"));
    twins.run(&format!("SELECT count(*) FROM band WHERE EXISTS (SELECT {failing} WHERE a + b < low)"));
}

#[test]
fn subqueries_in_expressions_run_seldom() {
    let database = Database::create();
    let mut twins = tables(&database);
    let exists = "EXISTS (SELECT FROM sale o WHERE o.shop = s.shop AND o.name = s.name AND o.id % 3 = 0)";
    for sql in [
        format!("SELECT sum(CASE WHEN id < 9 THEN 0 WHEN {exists} THEN id END) FROM sale s WHERE id < 600"),
        "SELECT count(*) FROM sale WHERE id < 9 OR (shop, name) IN (SELECT shop, name FROM sale WHERE id < 900)".into(),
    ] {
        twins.run(&sql);
        let plan = twins.ao_column().explain_analyze(&sql);
        assert_eq!(plan.total("Row-by-Row Evaluations"), 0, "{plan}");
    }
    twins.run("SELECT count(*) FROM sale WHERE (shop, name) NOT IN (SELECT shop, name FROM sale WHERE id < 900)");
    let sql = "SELECT (SELECT high FROM band WHERE id = shop), count(*) FROM sale GROUP BY 1";
    twins.run(sql);
    let plan = twins.ao_column().explain_analyze(sql);
    assert!(plan.total("Row-by-Row Evaluations") < 10_000, "{plan}");
}

#[test]
fn a_far_page_is_sorted_on_batches() {
    let database = Database::create();
    let mut twins = tables(&database);
    twins.run("SET ao.small_input_rows = 1000");
    twins.run_with_node("AoSort", "SELECT id, name FROM sale ORDER BY price DESC, id LIMIT 20 OFFSET 3000");
}
