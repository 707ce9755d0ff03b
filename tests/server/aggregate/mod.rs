//! The aggregate node answers as heap does: alone and in parallel, in memory and from temporary files.

use ao_tests::{Database, FORCE_PARALLEL, Twins};

const NODE: &str = "AoAggregate";
const LITTLE_MEMORY: &str = "SET work_mem = '64kB'";
const MANY_GROUPS: &str = "SELECT url, count(*), sum(price), count(DISTINCT i4) FROM m GROUP BY 1";

fn loaded(database: &Database) -> Twins {
    let mut twins = database.twins();
    twins.run(include_str!("tables.sql"));
    twins.run("SET max_parallel_workers_per_gather = 0");
    twins
}

/// Changes settings for the AO tables only, so that heap stays quick.
fn configure(twins: &mut Twins, settings: &str) {
    twins.ao().iter_mut().for_each(|session| session.run(settings));
}

fn compare_all(settings: &[&str]) {
    let database = Database::create();
    let mut twins = loaded(&database);
    settings.iter().for_each(|setting| configure(&mut twins, setting));
    for query in include_str!("same_rows.sql").lines().filter(|line| !line.starts_with("--")) {
        twins.run_with_node(NODE, query);
    }
}

#[test]
fn one_process_returns_heaps_rows() {
    compare_all(&[]);
}

#[test]
fn several_processes_return_heaps_rows() {
    compare_all(&[FORCE_PARALLEL]);
}

#[test]
fn spilled_groups_are_heaps() {
    compare_all(&[LITTLE_MEMORY]);
}

#[test]
fn groups_spilled_by_several_processes_are_heaps() {
    compare_all(&[FORCE_PARALLEL, LITTLE_MEMORY]);
}

#[test]
fn groups_are_finished_below_the_gather_whoever_takes_part() {
    let database = Database::create();
    let mut twins = loaded(&database);
    configure(&mut twins, FORCE_PARALLEL);
    for setting in
        ["SET parallel_leader_participation = off", "SET max_parallel_workers = 1", "SET max_parallel_workers = 0"]
    {
        configure(&mut twins, setting);
        let plan = twins.ao_column().explain_analyze(MANY_GROUPS);
        assert_eq!((plan.name(), plan.number("Actual Rows")), ("Gather", 13_000), "{plan}");
        assert_eq!(plan.node(NODE).number("Groups"), 13_000);
        twins.run(MANY_GROUPS);
        twins.run("SELECT count(*), count(DISTINCT u), max(e) FROM m WHERE i2 > 1000");
    }
}

#[test]
fn a_gather_can_be_rescanned_or_left_early() {
    let database = Database::create();
    let mut twins = loaded(&database);
    configure(&mut twins, FORCE_PARALLEL);
    configure(&mut twins, "SET enable_material = off");
    let query = "SELECT x, count(*), sum(n) FROM generate_series(1, 3) x
                 LEFT JOIN (SELECT i4, count(DISTINCT g) AS n FROM m GROUP BY 1) s ON s.n >= x GROUP BY 1";
    assert!(twins.ao_column().explain(query).node("Nested Loop").node("Gather").has(NODE));
    twins.run(query);
    twins.run_with_node(NODE, &format!("SELECT count(*) FROM ({MANY_GROUPS} LIMIT 5) s"));
}

#[test]
fn explain_shows_spills_and_what_has_no_kernel() {
    let database = Database::create();
    let mut twins = loaded(&database);
    let session = twins.ao_column();
    let node = session.explain("SELECT span, g, sum(i2), max(e) FROM m GROUP BY 1, 2").node(NODE);
    assert_eq!(node["Keys Row by Row"][0], "m.span");
    assert_eq!(node["Aggregates"][0], "sum(m.i2)");
    assert_eq!(node["Aggregates Row by Row"][0], "max(m.e)");
    session.run("SET work_mem = '64MB'");
    assert_eq!(session.explain_analyze(MANY_GROUPS).total("Disk Usage"), 0);
    session.run(LITTLE_MEMORY);
    assert!(session.explain_analyze(MANY_GROUPS).node(NODE).number("Disk Usage") > 0);
}

#[test]
fn a_partition_that_is_too_large_is_split_again() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("CREATE TABLE wide AS SELECT i, i % 40000 AS k FROM generate_series(1, 80000) i");
    configure(&mut twins, LITTLE_MEMORY);
    for aggregate in ["sum(i)::text", "string_agg(i::text, ',')"] {
        let groups = format!("SELECT {aggregate} AS a FROM wide GROUP BY k, repeat(k::text, 250) COLLATE \"C\"");
        twins.run_with_node(NODE, &format!("SELECT count(*), sum(hashtext(a)) FROM ({groups}) s"));
    }
}

#[test]
fn spilled_rows_keep_their_order() {
    let database = Database::create();
    let mut twins = loaded(&database);
    configure(&mut twins, LITTLE_MEMORY);
    let groups = "SELECT array_agg(id) AS ids FROM m GROUP BY i4";
    assert!(twins.ao_column().explain_analyze(groups).node(NODE).number("Disk Usage") > 0);
    let unsorted = format!("SELECT count(*) FROM ({groups}) s WHERE ids <> ARRAY(SELECT unnest(ids) ORDER BY 1)");
    assert_eq!(twins.ao_column().number(&unsorted), 0);
}

#[test]
fn a_cancelled_query_leaves_no_temporary_files() {
    let database = Database::create();
    let mut session = database.session_using("ao_column");
    session.run("CREATE TABLE t AS SELECT i, repeat('x', 200) || i AS k FROM generate_series(1, 20000) i");
    session.run(LITTLE_MEMORY);
    let files = "SELECT count(*) FROM pg_ls_tmpdir() WHERE name LIKE 'pgsql_tmp' || pg_backend_pid() || '.%'";
    // Its first result, which cancels it, comes while partitions are waiting in files.
    let cancel = format!("CASE WHEN ({files}) > 0 THEN pg_cancel_backend(pg_backend_pid()) END");
    let query = format!("SELECT k, sum(i), {cancel} FROM t GROUP BY 1");
    assert!(session.explain(&query).has(NODE));
    assert_eq!(session.error(&query).code, "57014");
    assert_eq!(session.number(files), 0);
}

#[test]
fn one_process_gets_the_very_floats_of_heap() {
    let database = Database::create();
    let mut twins = loaded(&database);
    let of_pairs =
        "corr covar_pop covar_samp regr_slope regr_intercept regr_r2 regr_avgx regr_avgy regr_sxx regr_syy regr_sxy";
    for (y, x, rest) in
        [("f8 / 7", "i4", "m GROUP BY i2"), ("f8", "g", "odd GROUP BY g"), ("1", "f8", "odd GROUP BY g")]
    {
        let calls: Vec<_> = of_pairs.split(' ').map(|name| format!("{name}({y}, {x})")).collect();
        twins.run("SET enable_sort = off");
        twins.run_with_node(NODE, &format!("SELECT sum({y}), avg({y}), stddev({y}), {} FROM {rest}", calls.join(", ")));
    }
}

#[test]
fn errors_are_heaps() {
    let database = Database::create();
    let mut twins = loaded(&database);
    for aggregate in [
        "sum(f8 * 1e307)",
        "avg(f8 * 1e200)",
        "stddev(f8 * 1e200)",
        "sum((f4 * 4e37)::float4)",
        "corr(f8 * 1e200, f4)",
        "sum(1 / i2)",
    ] {
        let query = format!("SELECT g, {aggregate} FROM m GROUP BY 1");
        assert!(twins.ao_column().explain(&query).has(NODE));
        assert!(twins.check(&query).is_err(), "{query}");
    }
    assert!(twins.check("SELECT sum(9e131071 + g) FROM odd").is_err());
}

#[test]
fn user_defined_aggregates_run_inside_the_node() {
    let database = Database::create();
    let mut twins = loaded(&database);
    twins.run(
        "CREATE FUNCTION noisy_add(int8, int) RETURNS int8 STRICT LANGUAGE plpgsql
             AS $$ BEGIN RAISE NOTICE 'called'; RETURN $1 + $2; END $$;
         CREATE AGGREGATE total(int) (sfunc = noisy_add, stype = int8, initcond = 100);
         CREATE AGGREGATE negated(int) (sfunc = noisy_add, stype = int8, initcond = 100, finalfunc = int8um);
         CREATE AGGREGATE gathered(anycompatible) (sfunc = array_append, stype = anycompatiblearray, initcond = '{}');
         CREATE FUNCTION append_new(known anyarray, item anyelement) RETURNS anyarray LANGUAGE plpgsql AS $$
             BEGIN IF item = ANY (known) IS NOT TRUE THEN known = known || item; END IF; RETURN known; END $$;
         CREATE AGGREGATE first_seen(anyelement) (sfunc = append_new, stype = anyarray);
         CREATE AGGREGATE longest(text) (sfunc = text_larger, stype = text, combinefunc = text_larger, parallel = safe);
         CREATE AGGREGATE mean(numeric) (sfunc = numeric_avg_accum, stype = internal, finalfunc = numeric_avg,
             combinefunc = numeric_avg_combine, serialfunc = numeric_avg_serialize,
             deserialfunc = numeric_avg_deserialize, parallel = safe)",
    );
    twins.ao_column().notices();
    twins.run_with_node(NODE, "SELECT total(g), negated(g) FROM odd");
    assert_eq!(twins.ao_column().notices().len(), 23, "the two share one state");
    twins.run_with_node(NODE, "SELECT g, gathered(t), gathered(price) FROM m GROUP BY 1");
    twins.run_with_node(NODE, "SELECT first_seen(c), first_seen(i2) FROM m WHERE id < 500 AND i2 > 0");
    twins
        .run_with_node(NODE, "SELECT count(DISTINCT 1), gathered(DISTINCT e), mode() WITHIN GROUP (ORDER BY t) FROM m");
    configure(&mut twins, FORCE_PARALLEL);
    let query = "SELECT i4, longest(t), mean(mixed) FILTER (WHERE b) FROM m GROUP BY 1";
    assert!(twins.ao_column().explain(query).node("Gather").has(NODE));
    twins.run(query);
}

#[test]
fn an_aggregate_needs_its_execute_privilege() {
    let database = Database::create();
    let mut session = database.session_using("ao_column");
    session.run(
        "CREATE TABLE t AS SELECT 1 AS i; REVOKE EXECUTE ON FUNCTION sum(int) FROM PUBLIC; SET ROLE pg_read_all_data",
    );
    assert!(session.explain("SELECT avg(i) FROM t").has(NODE));
    assert_eq!(session.error("SELECT sum(i) FROM t").message, "permission denied for aggregate sum");
}

#[test]
fn partitions_views_and_prepared_statements_use_the_node() {
    let database = Database::create();
    let mut twins = loaded(&database);
    twins.run(
        "CREATE TABLE p (g int, i2 int2, url text) PARTITION BY LIST (g);
         CREATE TABLE p1 PARTITION OF p FOR VALUES IN (0, 1);
         CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2) USING heap;
         CREATE TABLE p3 PARTITION OF p DEFAULT;
         INSERT INTO p SELECT g, i2, url FROM m;
         ANALYZE p;
         CREATE VIEW totals AS SELECT g, url, sum(i2) AS total FROM p GROUP BY 1, 2;
         SET plan_cache_mode = force_generic_plan;
         PREPARE above(int) AS SELECT g, sum(total + $1) FROM totals WHERE total > $1 GROUP BY 1",
    );
    for setting in ["SET enable_partitionwise_aggregate = on", FORCE_PARALLEL, "RESET enable_partitionwise_aggregate"] {
        configure(&mut twins, setting);
        for query in ["EXECUTE above(3)", "EXECUTE above(NULL)", "SELECT count(*), min(i2), count(DISTINCT url) FROM p"]
        {
            twins.run_with_node(NODE, query);
        }
    }
}

#[test]
fn a_primary_key_determines_the_other_columns() {
    let database = Database::create();
    let mut twins = loaded(&database);
    twins.run("ALTER TABLE m ADD PRIMARY KEY (id)");
    configure(&mut twins, LITTLE_MEMORY);
    twins.run_with_node(NODE, "SELECT id, url, mixed, pair, sum(odd.g) FROM m JOIN odd ON odd.g = m.g GROUP BY id");
    twins.run_with_node(NODE, "SELECT id, url, sum(odd.g) FROM m JOIN odd ON odd.g = m.g GROUP BY id, url");
}

#[test]
fn a_condition_may_leave_a_key_one_value() {
    let database = Database::create();
    let mut twins = loaded(&database);
    for value in [1, -1000] {
        twins.run_with_node(NODE, &format!("SELECT g, i2, count(*) FROM m WHERE g = {value} GROUP BY g, i2"));
        twins.run(&format!("SELECT g + 1, count(*) FROM m WHERE g + 1 = {value} GROUP BY 1"));
    }
    twins.run("CREATE TABLE many AS SELECT generate_series(1, 5000) AS i; ANALYZE many");
    twins.run("SELECT (SELECT 3), count(*) FROM many GROUP BY 1");
    for condition in ["count(*) < 0", "count(*) > 0"] {
        _ = twins.check(&format!("SELECT 1 / (SELECT 0), sum(i) FROM many GROUP BY 1 HAVING {condition}"));
    }
}

#[test]
fn one_column_may_be_ordered_as_two_types() {
    let database = Database::create();
    let mut twins = database.twins();
    twins
        .run(r"CREATE TABLE t AS SELECT (ARRAY['a ', E'a\t'])[i % 2 + 1]::varchar AS v FROM generate_series(1, 999) i");
    twins.run_with_node(NODE, r#"SELECT max(v COLLATE "C"), max(v::bpchar COLLATE "C") FROM t"#);
}

#[test]
fn footers_answer_for_whole_blocks() {
    let database = Database::create();
    let mut twins = loaded(&database);
    let query = "SELECT count(*), count(t), sum(i2), avg(i8), sum(price), min(ts), max(price), max(f8) FROM m";
    assert_eq!(twins.ao_column().explain_analyze(query).total("Blocks Read"), 0);
    twins.run(query);
    twins.run(&format!("{query} WHERE id > 1234"));
    twins.run("SELECT sum(mixed), min(t COLLATE \"en-x-icu\"), min(t COLLATE \"C\"), max(url), min(f8), max(c) FROM m");
    let partly =
        "SELECT count(*), count(url), max(ts), sum(f8), count(f8), min(t COLLATE \"en-x-icu\"), count(t) FROM m";
    let mut decoded = |query| twins.ao_column().explain_analyze(query).total("Column Blocks Decoded");
    assert_eq!(decoded(partly), decoded("SELECT sum(f8), min(t COLLATE \"en-x-icu\") FROM m"));
    twins.run(partly);
    twins.run("SELECT count(a), sum(b) FROM (SELECT f8 AS a, f8 AS b FROM m OFFSET 0) s");
    twins.run("DELETE FROM m WHERE id = 30000");
    twins.run(query);
}

#[test]
fn coarse_sets_come_from_finer_ones() {
    let database = Database::create();
    let mut twins = loaded(&database);
    let mut derived = |aggregate: &str| {
        let plan = twins.ao_column().explain(&format!("SELECT {aggregate} FROM m GROUP BY CUBE (g, t)"));
        plan.node(NODE)["From Finer Sets"].as_array().map_or(0, Vec::len)
    };
    assert_eq!(derived("sum(price)"), 3);
    assert_eq!(derived("array_agg(id)"), 0);
}
