//! The vectorized hash join answers as PostgreSQL's joins do: serial or parallel, in memory or spilled.

use std::collections::BTreeSet;

use ao_tests::{Database, FORCE_PARALLEL, Plan, Twins};

const JOIN: &str = "AoHashJoin";
const ONLY_HASH_JOINS: &str = "SET enable_nestloop = off; SET enable_mergejoin = off";
const LITTLE_MEMORY: &str = "SET work_mem = '64kB'; SET hash_mem_multiplier = 1";

/// Tables with NULLs, repeated keys, and keys that only one of them has.
fn tables(database: &Database, sizes: [(&str, u32); 2]) -> Twins {
    let mut twins = database.twins();
    for (step, (name, rows)) in (3..).step_by(4).zip(sizes) {
        twins.run(&format!(
            "CREATE TABLE {name} AS
             SELECT i AS id, nullif(i * {step} % 2503, 21) - 40 AS k, (i % 7)::int2 AS s,
                    nullif(i * {step} % 2503, 42) * 1000000007::int8 AS sparse,
                    'text ' || nullif(i * {step} % 1999, 63) AS t, round(i % 900 / 4.0, i % 3) AS n
             FROM generate_series(1, {rows}) i;
             ANALYZE {name}"
        ));
    }
    twins.run(ONLY_HASH_JOINS);
    twins
}

/// Every kind of join of two tables, which `condition` calls `a` and `b`.
fn all_kinds(left: &str, right: &str, condition: &str) -> Vec<String> {
    let digest = |rows: String| format!("SELECT count(*), sum(hashtext(r::text)) FROM ({rows} OFFSET 0) r");
    let joins = ["INNER", "LEFT", "FULL"].map(|kind| {
        format!("SELECT a.id, a.t, b.id AS other, b.t AS u, b.n FROM {left} a {kind} JOIN {right} b ON {condition}")
    });
    let tests = ["", "NOT"].map(|not| {
        format!("SELECT a.id, a.t, a.n FROM {left} a WHERE {not} EXISTS (SELECT FROM {right} b WHERE {condition})")
    });
    joins.into_iter().chain(tests).map(digest).collect()
}

/// Compares a query with heap, and returns the join as it ran on `ao_column`.
#[track_caller]
fn check(twins: &mut Twins, sql: &str) -> Plan {
    twins.run_with_node(JOIN, sql);
    twins.ao_column().explain_analyze(sql).node(JOIN)
}

/// Checks every kind of join with either table first, and returns the joins that ran.
fn check_all_kinds(twins: &mut Twins, conditions: &[&str]) -> Vec<Plan> {
    let queries = conditions.iter().flat_map(|on| [all_kinds("big", "small", on), all_kinds("small", "big", on)]);
    queries.flatten().map(|sql| check(twins, &sql)).collect()
}

fn distinct(joins: &[Plan], key: &str) -> BTreeSet<String> {
    joins.iter().filter_map(|join| join[key].as_str()).map(str::to_owned).collect()
}

const CONDITIONS: [&str; 4] =
    ["a.k = b.k", "a.sparse = b.sparse AND a.s < b.s", "a.k = b.k AND a.s = b.s", "a.t = b.t AND a.s + 0::int8 = b.s"];

#[test]
fn every_kind_of_join_runs_on_batches() {
    let database = Database::create();
    let joins = check_all_kinds(&mut tables(&database, [("big", 9000), ("small", 600)]), &CONDITIONS);
    let kinds = ["Anti", "Full", "Inner", "Left", "Right", "Right Anti", "Right Semi", "Semi"];
    assert_eq!(Vec::from_iter(distinct(&joins, "Join Type")), kinds);
    assert_eq!(Vec::from_iter(distinct(&joins, "Table")), ["direct", "hashed"]);
}

#[test]
fn joins_spill_past_the_memory_limit() {
    let database = Database::create();
    let mut twins = tables(&database, [("big", 12000), ("small", 8000)]);
    twins.run(LITTLE_MEMORY);
    for settings in ["", FORCE_PARALLEL] {
        twins.run(settings);
        let joins = check_all_kinds(&mut twins, &[CONDITIONS[0], CONDITIONS[3]]);
        assert!(joins.iter().all(|join| join.number("Partitions") > 1 && join.number("Disk Usage") > 0));
    }
}

#[test]
fn skew_and_bad_estimates_cost_only_time() {
    let database = Database::create();
    let mut twins = tables(&database, [("big", 20), ("small", 10)]);
    twins.run(LITTLE_MEMORY);
    // One key fills many tables, the others many partitions, and so do the NULLs.
    twins.run(
        "INSERT INTO small SELECT i, CASE i % 4 WHEN 0 THEN 5 WHEN 1 THEN NULL ELSE i END, i % 7, i, 'x' || i
         FROM generate_series(1, 30000) i;
         INSERT INTO big SELECT i, i % 9000, i % 5, i, 'y' FROM generate_series(1, 40000) i",
    );
    let joins = check_all_kinds(&mut twins, &["a.k = b.k", "a.k = b.k AND a.s > b.s + 2"]);
    assert!(joins.iter().any(|join| join.total("Extra Passes") > 0));
    assert!(joins.iter().any(|join| join.total("Partitions") > 8));
}

#[test]
fn a_shared_table_needs_no_particular_process() {
    let database = Database::create();
    let mut twins = tables(&database, [("big", 40000), ("small", 20000)]);
    twins.run(FORCE_PARALLEL);
    let settings =
        ["", "SET parallel_leader_participation = off", "SET max_parallel_workers = 1", "SET max_parallel_workers = 0"];
    for settings in settings {
        twins.run(settings);
        for sql in all_kinds("big", "small", "a.id = b.id * 3 - 10") {
            check(&mut twins, &sql);
        }
        let full =
            "SELECT count(a.t), max(b.t), sum(b.n) FROM big a FULL JOIN small b ON a.id = b.id * 3 AND a.t <> b.t";
        assert_eq!(check(&mut twins, full)["Parallel Aware"], true);
    }
}

#[test]
fn an_error_in_one_process_ends_the_join() {
    let database = Database::create();
    let mut twins = tables(&database, [("big", 40000), ("small", 20000)]);
    twins.run(FORCE_PARALLEL);
    for settings in ["", LITTLE_MEMORY] {
        twins.run(settings);
        for condition in
            ["a.id = 9 / (b.id - 15000)", "9 / (a.id - 15000) = b.id", "a.id = b.id AND a.k / (b.s - 3) > 0"]
        {
            let sql = format!("SELECT count(*) FROM big a FULL JOIN small b ON {condition}");
            assert_eq!(twins.check(&sql).unwrap_err().code, "22012");
        }
        twins.run_with_node(JOIN, "SELECT count(*) FROM (SELECT a.t FROM big a JOIN small b USING (id) LIMIT 5) first");
    }
    assert_eq!(twins.ao_column().notices(), Vec::<String>::new());
}

#[test]
fn empty_sides_and_null_keys() {
    let database = Database::create();
    let mut twins = tables(&database, [("big", 3000), ("small", 300)]);
    for odd in ["(SELECT * FROM small WHERE id < 0)", "(SELECT * FROM small WHERE k IS NULL)"] {
        for sql in [all_kinds("big", odd, "a.k = b.k"), all_kinds(odd, "big", "a.k = b.k")].concat() {
            check(&mut twins, &sql);
        }
    }
}

#[test]
fn keys_are_equal_as_their_operator_says() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(ONLY_HASH_JOINS);
    let cases = [
        (
            "int2",
            "int8",
            "{-1,0,1,32767,-32768,NULL}",
            "{-1,65535,1,1,-32768,-9223372036854775808,9223372036854775807}",
        ),
        ("oid", "oid", "{0,4294967295,7}", "{4294967295,2147483648,7}"),
        ("float4", "float8", "{0,-0,NaN,Infinity,0.1,0.5}", "{-0,NaN,-NaN,Infinity,0.1,0.5}"),
        ("numeric", "numeric", "{1.0,1e40,NaN,-Infinity,0.00,100}", "{1.000,1e40,NaN,-Infinity,0,1e2,10}"),
        ("char(5)", "bpchar", r#"{a,"b ","",é}"#, r#"{"a  ",b," ",é," a"}"#),
        ("varchar", "text", r#"{a,"b ","",é}"#, r#"{a,b,"",é}"#),
        ("interval", "interval", "{1 day,1 mon,1 sec}", "{24 hours,30 days,2 sec}"),
        ("jsonb", "jsonb", r#"{1.0,"[1]",null,"null"}"#, r#"{1,"[1.00]","null"}"#),
        ("date", "date", "{infinity,1999-12-31,2000-01-01}", "{infinity,-infinity,1999-12-31}"),
    ];
    for (left, right, left_values, right_values) in cases {
        twins.run(&format!(
            "DROP TABLE IF EXISTS a, b;
             CREATE TABLE a AS SELECT k, i FROM unnest('{left_values}'::{left}[]) k, generate_series(1, 20) i;
             CREATE TABLE b AS SELECT k, i FROM unnest('{right_values}'::{right}[]) k, generate_series(19, 22) i"
        ));
        for condition in ["a.k = b.k", "a.k = b.k AND b.i = a.i"] {
            twins.run_with_node(JOIN, &format!("SELECT * FROM a FULL JOIN b ON {condition}"));
            twins.run_with_node(JOIN, &format!("SELECT * FROM a JOIN b ON {condition}"));
        }
    }
}

#[test]
fn either_side_may_be_any_plan() {
    let database = Database::create();
    let mut twins = tables(&database, [("big", 3000), ("small", 300)]);
    twins.run("CREATE TABLE dimension USING heap AS SELECT * FROM small");
    for sql in [
        "SELECT * FROM big JOIN dimension USING (k)",
        "SELECT a, d, a.ctid IS NULL FROM big a LEFT JOIN dimension d USING (k)",
        "SELECT * FROM big JOIN generate_series(1, 99) k USING (k)",
        "SELECT * FROM big JOIN (SELECT k, rank() OVER (ORDER BY s) FROM small) ranked USING (k)",
        "WITH kept AS MATERIALIZED (SELECT * FROM small) SELECT * FROM big JOIN kept USING (t)",
        "SELECT a.id, b.one FROM big a LEFT JOIN (SELECT k, 1 AS one FROM small) b USING (k) WHERE coalesce(b.one, a.s) < 2",
        "SELECT a.id, x FROM big a LEFT JOIN (SELECT b.k, coalesce(c.s, b.s) x FROM small b LEFT JOIN small c ON b.id = c.k) j USING (k)",
        "SELECT a.id, b.t FROM big a LEFT JOIN small b USING (k) WHERE b.k IS NULL",
        "SELECT c.id FROM big a, big c WHERE EXISTS (SELECT FROM small b WHERE b.k = c.k AND b.k = a.k AND b.s < a.s)",
        "SELECT a.id FROM big a JOIN small b ON a.k = b.k AND a.s < (SELECT c.s FROM small c WHERE c.id = b.id + a.s)",
    ] {
        twins.run_with_node(JOIN, sql);
    }
    twins.run_with_node(JOIN, "UPDATE big SET s = -1 FROM small WHERE big.id = small.k RETURNING big.id");
}

#[test]
fn a_rescan_keeps_the_table_unless_its_parameters_change() {
    let database = Database::create();
    let mut twins = tables(&database, [("big", 9000), ("small", 2000)]);
    let rescans = |join: &str| {
        format!("SELECT p, (SELECT sum(a.id) || ' ' || count(b.t) FROM {join}) FROM generate_series(0, 3) p")
    };
    let probe_changes = rescans("(SELECT * FROM big WHERE s <> p) a FULL JOIN small b ON a.k = b.k");
    let others = [
        rescans("big a JOIN small b ON a.k = b.k WHERE b.s = p + 1"),
        rescans("big a JOIN small b ON a.k = b.k + p"),
        rescans("big a JOIN small b ON a.k = b.k JOIN small c ON c.id = b.id WHERE c.id < 50 * p"),
    ];
    assert_eq!(check(&mut twins, &probe_changes).total("Rebuilds"), 0);
    for settings in ["", LITTLE_MEMORY] {
        twins.run(settings);
        check(&mut twins, &probe_changes);
        others.iter().for_each(|sql| assert!(check(&mut twins, sql).total("Rebuilds") > 0));
    }

    twins.run(&format!("{FORCE_PARALLEL}; SET enable_material = off; RESET enable_nestloop"));
    let gathers = "SELECT * FROM (VALUES (1), (2), (3)) v (p)
                   LEFT JOIN (SELECT count(*), max(b.t) FROM big a FULL JOIN small b USING (k)) j ON true";
    for settings in ["", "RESET work_mem"] {
        twins.run(settings);
        twins.run_with_node(JOIN, gathers);
        assert_eq!(twins.ao_column().explain_analyze(gathers).node("Gather").number("Actual Loops"), 3);
    }
}

#[test]
fn a_cursor_reads_a_spilled_join_in_parts() {
    let database = Database::create();
    let mut twins = tables(&database, [("big", 9000), ("small", 4000)]);
    twins.run(LITTLE_MEMORY);
    twins.run("BEGIN; DECLARE c CURSOR FOR SELECT a.id - b.id FROM big a JOIN small b USING (id); MOVE 100 IN c");
    twins.run("SAVEPOINT s; MOVE 1000 IN c; ROLLBACK TO s");
    assert_eq!(twins.run("FETCH ALL FROM c").len(), 2900);
    twins.run("COMMIT");
    assert_eq!(twins.ao_column().notices(), Vec::<String>::new());
}

#[test]
fn keys_filter_the_probe_side() {
    let database = Database::create();
    let mut twins = tables(&database, [("big", 60_000), ("small", 600)]);
    let rows_from_big = |twins: &mut Twins, sql: &str| {
        let scans = check(twins, sql).nodes();
        scans.iter().find(|node| node["Relation Name"] == "big").expect("big is scanned").number("Actual Rows")
    };
    twins.run("SET max_parallel_workers_per_gather = 0; SET join_collapse_limit = 1");
    for sql in [
        "SELECT a.t FROM big a JOIN small b USING (id)",
        "SELECT a.t FROM big a JOIN small b USING (sparse) WHERE b.id < 9",
        "SELECT a.id FROM big a JOIN small b USING (t) WHERE b.id < 9",
        "SELECT a.id FROM big a JOIN small b USING (n) WHERE b.id < 4",
        "SELECT a.t FROM big a JOIN small b USING (k, s) WHERE b.id < 9",
        "SELECT a.t, b.t FROM big a LEFT JOIN small b USING (k) JOIN small c ON c.id = a.id",
        "SELECT total FROM (SELECT id, sum(n) AS total FROM big GROUP BY id) a JOIN small b USING (id)",
    ] {
        assert!(rows_from_big(&mut twins, sql) < 2000, "{sql}");
    }
    // Rows that a limit has counted, or that an outer join returns anyway, must not be filtered.
    assert_eq!(rows_from_big(&mut twins, "SELECT count(b.t) FROM big a LEFT JOIN small b USING (id)"), 60_000);
    check(
        &mut twins,
        "SELECT id FROM (SELECT id FROM big ORDER BY id LIMIT 300) a JOIN small b USING (id) WHERE b.s = 1",
    );
}

#[test]
fn statements_without_ao_tables_keep_their_plans() {
    let database = Database::create();
    let mut twins = tables(&database, [("big", 3000), ("small", 300)]);
    let sql = "SELECT * FROM big a JOIN small b USING (k) WHERE a.n > (SELECT avg(s) FROM big c WHERE c.k = a.k)";
    twins.heap().run("LOAD 'pg_ao'");
    let plan = twins.heap().explain(sql).to_string();
    twins.heap().run("SET ao.enable_vectorization = off");
    assert_eq!(twins.heap().explain(sql).to_string(), plan);
}

#[test]
fn subqueries_that_cannot_be_joins_are_hashed_on_batches() {
    let database = Database::create();
    let mut twins = tables(&database, [("big", 5000), ("small", 300)]);
    for condition in [
        "k NOT IN (SELECT k FROM small)",
        "k NOT IN (SELECT s FROM small)",
        "9 / (s - 1) NOT IN (SELECT k FROM small WHERE id < 0)",
        "t NOT IN (SELECT t FROM small WHERE t IS NOT NULL ORDER BY id LIMIT 99)",
        "s = 1 OR n IN (SELECT n FROM small) OR NOT id + 1 IN (SELECT sparse FROM small WHERE k > 900)",
        "s = 1 OR EXISTS (SELECT FROM small WHERE small.k = big.k)",
        "id > 0 OR k IN (SELECT 1 / (s - 1) FROM small)",
    ] {
        for sql in [
            format!("SELECT sum(id) FROM big WHERE {condition}"),
            format!("SELECT {condition}, sum(id) FROM big GROUP BY 1"),
        ] {
            twins.run(&sql);
            assert_eq!(twins.ao_column().explain_analyze(&sql).total("Row-by-Row Evaluations"), 0, "{sql}");
        }
    }
    twins.run("SELECT (SELECT sum(id) FROM big WHERE k NOT IN (SELECT id FROM small WHERE s < p)) FROM generate_series(0, 3) p");
}

#[test]
fn join_conditions_need_the_execute_privilege() {
    let database = Database::create();
    let mut twins = tables(&database, [("big", 300), ("small", 100)]);
    twins.heap().run("REVOKE EXECUTE ON FUNCTION upper(text) FROM PUBLIC");
    twins.run("SET ROLE pg_read_all_data");
    for condition in ["upper(a.t) = b.t", "a.id = b.id AND upper(a.t) < b.t"] {
        let error = twins.check(&format!("SELECT count(*) FROM big a JOIN small b ON {condition}")).unwrap_err();
        assert_eq!(error.code, "42501");
    }
}

#[test]
fn explain_names_the_fields_of_a_subquerys_record() {
    let database = Database::create();
    let mut twins = tables(&database, [("big", 3000), ("small", 100)]);
    let pairs = "(SELECT id, q AS pair FROM (SELECT id, k AS left_part FROM big OFFSET 0) q OFFSET 0) b";
    for sql in [
        format!("SELECT (pair).left_part FROM {pairs} JOIN small USING (id)"),
        format!("SELECT (pair).left_part FROM {pairs} GROUP BY pair"),
    ] {
        twins.run(&sql);
        let plan = format!("{:?}", twins.ao_column().try_rows(&format!("EXPLAIN (VERBOSE) {sql}")).unwrap());
        assert!(!plan.contains(".f1"), "{plan}");
    }
}

#[test]
fn a_merge_join_remains_for_a_type_that_cannot_be_hashed() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("CREATE TABLE t AS SELECT i, i::bit(16) AS bits FROM generate_series(1, 3000) i; ANALYZE t");
    twins.run_with_node("Merge Join", "SELECT count(*) FROM t a JOIN t b USING (bits)");
}

#[test]
fn a_join_tests_its_keys_on_runs() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE fact AS SELECT nullif(i / 13 * 7919 % 1000, 17) AS day, i FROM generate_series(1, 60000) i;
         CREATE TABLE days AS SELECT i AS day FROM generate_series(-3, 1200, 10) i; DELETE FROM fact WHERE i % 77 = 0; ANALYZE",
    );
    let sql = "SELECT day, count(*), sum(i) FROM fact JOIN days USING (day) GROUP BY 1";
    twins.run(sql);
    assert!(twins.ao_column().explain_analyze(sql).total("Tests on Encoded Values") > 0);
}
