//! `ORDER BY … LIMIT`.

use ao_tests::{Database, FORCE_PARALLEL, Plan, Twins};

pub const TABLE: &str = "
    CREATE TABLE t AS
    SELECT i AS id, hashint4(i) AS noise, nullif(i % 50, 7) AS few, CASE WHEN i % 9000 = 0 THEN 'NaN' ELSE sin(i) END AS f,
           CASE WHEN i % 40000 = 0 THEN 'NaN' ELSE round(cos(i)::numeric, i % 5) END AS n,
           (ARRAY['a', 'B', 'é', NULL])[i % 4 + 1] || md5(i::text) AS note, i % 1000 * interval '1 h' AS span
    FROM generate_series(1, 12 * 8192) i;
    DELETE FROM t WHERE id % 100 = 4;
    INSERT INTO t (id, note) VALUES (0, 'tail');
    ANALYZE t;
    SET max_parallel_workers_per_gather = 0";

fn plan_of(twins: &mut Twins, sql: &str) -> Plan {
    twins.run_ordered(sql);
    let plan = twins.ao_column().explain_analyze(sql);
    assert!(plan.has("AoTopN"), "{sql}\n{plan}");
    plan
}

#[test]
fn any_order_gives_heaps_rows() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(TABLE);
    for settings in ["RESET work_mem", "SET work_mem = '64kB'", FORCE_PARALLEL] {
        twins.run(settings);
        for sql in [
            "SELECT * FROM t ORDER BY noise, id LIMIT 10",
            "SELECT id, id + few, note FROM t WHERE few > 3 ORDER BY f DESC, id LIMIT 15 OFFSET 5",
            "SELECT id, n FROM t ORDER BY n DESC NULLS LAST, id DESC LIMIT 10",
            "SELECT id FROM t ORDER BY few NULLS FIRST, noise, id LIMIT 3000",
            "SELECT few FROM t ORDER BY few DESC LIMIT 5",
            "SELECT few FROM t ORDER BY few FETCH FIRST 5 ROWS WITH TIES",
            "SELECT note FROM t ORDER BY note COLLATE \"en-x-icu\" DESC NULLS LAST LIMIT 7",
            "SELECT id FROM t ORDER BY left(note, id % 12) COLLATE \"C\" DESC NULLS LAST, id LIMIT 300",
            "SELECT id FROM t ORDER BY span DESC, -id LIMIT 7",
            "SELECT id FROM t WHERE id < 20000 ORDER BY nullif(id > 2, true) NULLS LAST, id LIMIT 10",
            "SELECT noise % 5000, count(*) FROM t GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
            "SELECT a.id, b.note FROM t a LEFT JOIN t b ON b.id = a.noise % 200000 ORDER BY b.few DESC, a.id LIMIT 10",
        ] {
            plan_of(&mut twins, sql);
        }
    }
}

#[test]
fn the_count_may_be_a_parameter() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(TABLE);
    twins.run(
        "SET plan_cache_mode = force_generic_plan; PREPARE p AS SELECT id FROM t ORDER BY noise, id LIMIT $1 OFFSET $2",
    );
    for arguments in ["3, 0", "2, 5000", "NULL, 97000", "4, NULL", "0, 0", "9223372036854775807, 97000"] {
        plan_of(&mut twins, &format!("EXECUTE p({arguments})"));
    }
    assert!(twins.check("EXECUTE p(-1, 0)").is_err());
    plan_of(
        &mut twins,
        "SELECT x, r.* FROM generate_series(1, 3) x, LATERAL (SELECT * FROM t WHERE few > x ORDER BY noise LIMIT x) r",
    );
}

#[test]
fn the_bound_skips_blocks_and_only_winners_are_fetched() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(TABLE);
    for direction in ["ASC", "DESC"] {
        let scan = plan_of(&mut twins, &format!("SELECT id, note, span FROM t ORDER BY id {direction} LIMIT 5"))
            .node("AoScan");
        assert!(scan.number("Blocks Skipped") >= 11, "{scan}");
        assert_eq!(
            (scan.number("Column Blocks Decoded"), scan["Fetched Late"].as_array().unwrap().len()),
            (1, 2),
            "{scan}"
        );
    }
}
