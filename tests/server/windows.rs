//! The window node, on partitions and frames of many batches.

use ao_tests::{Database, FORCE_PARALLEL, Plan, Twins};

const TABLE: &str = "
    CREATE TABLE t AS
    SELECT i AS id, nullif(i % 3 * (i % 2), 2) AS k, nullif(i / 7, 5) AS tied, round(cos(i)::numeric, i % 5) AS n,
           nullif(hashint4(i) % 1000, 0) AS v, md5(i::text) AS note, timestamptz '2026-03-01' + i * interval '7 min' AS at
    FROM generate_series(1, 20000) i;
    ANALYZE t;
    SET max_parallel_workers_per_gather = 0";

fn twins(database: &Database) -> Twins {
    let mut twins = database.twins();
    twins.run(TABLE);
    twins
}

fn plan_of(twins: &mut Twins, sql: &str) -> Plan {
    twins.run(sql);
    let plan = twins.ao_column().explain_analyze(sql);
    assert!(plan.has("AoWindow") && !plan.has("WindowAgg"), "{sql}\n{plan}");
    plan
}

#[test]
fn frames_give_heaps_values() {
    let database = Database::create();
    let mut twins = twins(&database);
    twins.run("SET TimeZone = 'America/New_York'");
    // WindowAgg takes minutes for these once it spills.
    twins.ao_column().run("SET work_mem = '64kB'");
    for (calls, window) in [
        ("ntile(7), cume_dist(), percent_rank(), lag(note, 5000), lead(v, 3, -1), first_value(note)", "ORDER BY id"),
        ("rank(), dense_rank(), sum(n), count(*) FILTER (WHERE v > 0)", "PARTITION BY k ORDER BY tied DESC"),
        (
            "sum(v / 7.0::float8), avg(v / 7.0::float8), max(note)",
            "PARTITION BY k ORDER BY id ROWS UNBOUNDED PRECEDING",
        ),
        ("avg(v), count(v), nth_value(id, 5000)", "ORDER BY id ROWS BETWEEN 9000 PRECEDING AND 5000 FOLLOWING"),
        ("sum(v), last_value(tied)", "ORDER BY tied GROUPS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"),
        ("sum(n), min(n), max(note)", "ORDER BY v, id ROWS BETWEEN 9 PRECEDING AND 5 FOLLOWING EXCLUDE CURRENT ROW"),
        (
            "stddev(v), sum(v)",
            "PARTITION BY k ORDER BY tied DESC RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING EXCLUDE TIES",
        ),
        ("count(*)", "ORDER BY at RANGE BETWEEN '1 day' PRECEDING AND '1 hour' PRECEDING"),
    ] {
        let calls = calls.replace("), ", ") OVER w, ");
        plan_of(&mut twins, &format!("SELECT id, {calls} OVER w FROM t WINDOW w AS ({window})"));
    }
    let plan = plan_of(&mut twins, "SELECT ntile(3) OVER (ORDER BY id), note FROM t");
    assert!(plan.node("AoWindow").number("Disk Usage") > 0, "{plan}");
}

#[test]
fn aggregates_without_a_kernel_give_heaps_values() {
    let database = Database::create();
    let mut twins = twins(&database);
    // The moving state shows every call that it has had, and gives up on some rows.
    twins.run(
        "CREATE FUNCTION put(int8, int) RETURNS int8 STRICT IMMUTABLE RETURN ($1 * 3 + $2) % 1000003;
         CREATE FUNCTION take(int8, int) RETURNS int8 STRICT IMMUTABLE RETURN ($1 * 5 - nullif($2 % 50, 0)) % 1000003;
         CREATE AGGREGATE trace(int) (sfunc = put, stype = int8, initcond = 1,
                                      msfunc = put, minvfunc = take, mstype = int8, minitcond = 2);
         CREATE AGGREGATE joined(anycompatiblearray) (sfunc = array_cat, stype = anycompatiblearray, combinefunc = array_cat);
         CREATE AGGREGATE spoiled(int) (sfunc = int4pl, stype = int, finalfunc = int4abs, finalfunc_modify = read_write);
         SET work_mem = '64kB'",
    );
    for frame in [
        "PARTITION BY id / 40 ORDER BY id",
        "ORDER BY id ROWS BETWEEN 3 PRECEDING AND 1 FOLLOWING",
        "PARTITION BY k ORDER BY id RANGE BETWEEN 2 FOLLOWING AND 4 FOLLOWING",
        "PARTITION BY id / 9 ORDER BY id ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW",
    ] {
        plan_of(
            &mut twins,
            &format!(
                "SELECT id, trace(v) OVER w, joined(ARRAY[v]) OVER w, jsonb_agg(v) FILTER (WHERE id % 5 > 0) OVER w,
                        max(initcap(note)) OVER w
                 FROM t WHERE id <= 12000 WINDOW w AS ({frame})"
            ),
        );
    }
    twins.check("SELECT spoiled(v) OVER (ORDER BY id) FROM t").unwrap_err();
    let overflowing = "SELECT sum(id::money * 1e12::int8) OVER (ORDER BY id) FROM t";
    twins.check(overflowing).ok();
    plan_of(&mut twins, &format!("{overflowing} LIMIT 400"));
}

#[test]
fn a_wide_frame_of_an_aggregate_that_merges_takes_few_calls() {
    let database = Database::create();
    let mut session = database.session();
    session.run(&TABLE.replacen(" AS\n", " USING ao_column AS\n", 1));
    session.run(
        "CREATE SEQUENCE calls;
         CREATE FUNCTION larger(int, int) RETURNS int STRICT RETURN greatest($1, $2) + 0 * nextval('calls');
         CREATE AGGREGATE highest(int) (sfunc = larger, stype = int, combinefunc = larger)",
    );
    let wrong = "SELECT count(*) FROM (SELECT highest(v) OVER w AS own, max(v) OVER w FROM t
                                       WINDOW w AS (ORDER BY id ROWS 5000 PRECEDING EXCLUDE CURRENT ROW)) w
                 WHERE own IS DISTINCT FROM max";
    assert_eq!(session.lines(wrong), ["0"]);
    assert_eq!(session.lines("SELECT last_value < 20 * 20000 FROM calls"), ["t"]);
}

#[test]
fn an_offset_overflows_only_for_rows_that_are_asked_for() {
    let database = Database::create();
    let mut twins = twins(&database);
    twins.run("UPDATE t SET at = '294276-12-30' WHERE id IN (19990, 19991)");
    let sql =
        "SELECT count(*) OVER (PARTITION BY id >= 19990 ORDER BY at RANGE BETWEEN CURRENT ROW AND '9 days' FOLLOWING)
               FROM t";
    twins.check(sql).unwrap_err();
    plan_of(&mut twins, &format!("{sql} LIMIT 19989"));
}

#[test]
fn a_repeated_float_has_no_spread() {
    let database = Database::create();
    plan_of(
        &mut twins(&database),
        "SELECT id, regr_slope(v, x) OVER w IS NULL, stddev(x) OVER w = 0
         FROM (SELECT id, v, (id / 100) * 0.1::float8 AS x FROM t) s WINDOW w AS (ORDER BY id ROWS 4 PRECEDING)",
    );
}

#[test]
fn whole_partitions_are_hashed_unless_they_are_too_many() {
    let database = Database::create();
    let mut twins = twins(&database);
    for settings in ["SET work_mem = '64kB'", FORCE_PARALLEL] {
        twins.run(settings);
        let plan = plan_of(
            &mut twins,
            "SELECT id, n / sum(n) OVER (PARTITION BY k), count(v) FILTER (WHERE v > 0) OVER () FROM t",
        );
        assert!(!plan.has("AoSort") && plan.has("Gather") == (settings == FORCE_PARALLEL), "{plan}");
        assert!(plan.nodes().iter().all(|node| node["Sorts after Hashing"].is_null()), "{plan}");
        // The planner expects two groups.
        twins.run("ALTER TABLE t ALTER note SET (n_distinct = 2); ANALYZE t");
        let plan = plan_of(&mut twins, "SELECT id, max(v) OVER (PARTITION BY note) FROM t");
        assert!(plan.node("AoWindow").number("Sorts after Hashing") > 0, "{plan}");
    }
}

#[test]
fn arguments_fail_only_for_rows_that_heap_evaluates() {
    let database = Database::create();
    let mut twins = twins(&database);
    for sql in [
        "SELECT lag(1 / (20000 - id)) OVER (ORDER BY id) FROM t",
        "SELECT first_value(1 / (id - 2)) OVER (ORDER BY id) FROM t",
        "SELECT sum(1 / (id - 9)) FILTER (WHERE id <> 9) OVER (ORDER BY id ROWS 2 PRECEDING) FROM t",
        "SELECT sum(1 / (id - 9)) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) FROM t LIMIT 8",
    ] {
        plan_of(&mut twins, sql);
    }
    twins.check("SELECT sum(1 / (id - 9)) OVER (ORDER BY id) FROM t").unwrap_err();
    twins.check("SELECT sum(1 / (id - 9)) OVER (PARTITION BY k) FROM t").unwrap_err();
    twins.check("SELECT sum(id * 1e303::float8) OVER (ORDER BY id) FROM t").unwrap_err();
}

#[test]
fn a_cached_plan_is_explained_and_run_again() {
    let database = Database::create();
    let mut twins = twins(&database);
    twins.run("PREPARE ranked AS SELECT DISTINCT rank() OVER (ORDER BY k) + 1, sum(v) OVER (PARTITION BY k) FROM t ORDER BY 1");
    for _ in 0..2 {
        twins.run("EXECUTE ranked");
        let plan = format!("{:?}", twins.ao_column().rows("EXPLAIN VERBOSE EXECUTE ranked"));
        assert!(plan.contains("Functions: rank()"), "{plan}");
    }
}

#[test]
fn only_the_first_rows_of_each_group_are_sorted() {
    let database = Database::create();
    let mut twins = twins(&database);
    for settings in ["RESET work_mem", "SET work_mem = '64kB'", FORCE_PARALLEL] {
        twins.run(settings);
        for sql in [
            "SELECT * FROM (SELECT note, row_number() OVER (PARTITION BY k ORDER BY n + v DESC NULLS LAST, id) AS r FROM t) w WHERE r <= 3",
            "SELECT * FROM (SELECT id, rank() OVER (PARTITION BY k ORDER BY v NULLS FIRST) AS r FROM t) w WHERE 20 > r",
            "SELECT * FROM (SELECT id, row_number() OVER (ORDER BY note COLLATE \"C\") AS r FROM t) w WHERE r = 7",
            "SELECT DISTINCT ON (k) note FROM t ORDER BY k, at DESC",
        ] {
            twins.run(sql);
            let thinned = twins.ao_column().explain_analyze(sql).node("AoTopPerGroup");
            assert!(thinned["Actual Rows"].as_f64().is_some_and(|rows| rows < 200.0), "{thinned}");
        }
    }
}
