//! No equality between tables or subqueries takes quadratic time: scans index themselves, and subqueries remember.

use ao_tests::{Database, Plan, Twins};

/// Heap has indexes, so that it answers in time. `notes` is a heap table for all.
fn tables(database: &Database) -> Twins {
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE device AS SELECT i AS id, nullif(i % 300, 7) AS k, 'D' || i % 200 AS name, i * 9 AS at FROM generate_series(1, 900) i;
         CREATE TABLE reading AS
         SELECT nullif(i % 250, 3)::int8 AS k, 'd' || i % 150 AS name, nullif(i * 7919 % 10007, 5) AS at, i AS id,
                CASE WHEN i % 999 = 0 THEN 'NaN' ELSE i % 70 / 8.0 END AS price, (i % 250 < 240)::int AS divisor
         FROM generate_series(1, 10000) i;
         CREATE TABLE notes USING heap AS SELECT k, id FROM reading WHERE id < 3000",
    );
    twins.heap().run("CREATE INDEX ON reading (k); CREATE INDEX ON reading (at); ANALYZE reading");
    twins
}

fn run(twins: &mut Twins, sql: &str) -> Plan {
    twins.run(sql);
    twins.ao_column().explain_analyze(sql)
}

const LOOKUPS: &[&str] = &[
    "SELECT id, (SELECT id FROM reading r WHERE r.k = d.k ORDER BY at DESC NULLS LAST, id LIMIT 1) FROM device d",
    "SELECT d.id, r.id FROM device d, LATERAL (SELECT id FROM reading WHERE k = d.k ORDER BY price, id DESC LIMIT 3) r",
    "SELECT id FROM device d WHERE id < 9 OR EXISTS (SELECT FROM reading r WHERE r.k = d.k AND r.at > d.at + 3000)",
    "SELECT id, (SELECT max(at) FROM reading r WHERE r.k = d.k AND r.at <= d.at) FROM device d",
    "SELECT id, (SELECT at FROM reading r WHERE d.at > r.at ORDER BY at DESC LIMIT 1) FROM device d",
    "SELECT id, (SELECT sum(id) FROM reading r WHERE r.at BETWEEN d.at AND d.at + 20) FROM device d",
    "SELECT id, (SELECT sum(id) FROM reading r WHERE r.k = d.k AND price >= d.id / 100.0) FROM device d",
    "SELECT id, (SELECT sum(id) FROM reading r WHERE repeat(name, 1) = lower(d.name) AND id % 7 = d.id % 7) FROM device d",
    "SELECT id, ARRAY(SELECT id FROM notes n WHERE n.k = d.k) FROM device d",
    "WITH r AS MATERIALIZED (SELECT * FROM reading) SELECT id, (SELECT avg(at) FROM r WHERE r.k = d.id) FROM device d",
    "SELECT id, (SELECT sum(id) FROM reading r WHERE r.k IS NOT DISTINCT FROM d.k) FROM device d",
    "SELECT id, (SELECT sum(id) FROM reading r WHERE r.k = d.k OR r.at = d.k AND r.id > 5 OR r.k = d.id) FROM device d",
    "SELECT id, (SELECT sum(id) FROM reading r WHERE r.at IN (d.k, d.id, d.at) AND r.id <= d.at) FROM device d",
    "SELECT id, (SELECT sum(id) FROM reading r WHERE r.at = ANY (d.ats)) FROM (SELECT *, ARRAY[k, id, k] AS ats FROM device OFFSET 0) d",
    "SELECT id, ARRAY(SELECT id FROM notes n WHERE n.k IN (d.k, d.id) OR n.id = d.at) FROM device d",
    "SELECT id, (SELECT id FROM notes n WHERE n.k = d.k OR n.id = d.at OFFSET 2 LIMIT 1) FROM device d",
    "SELECT id, (SELECT sum(id) FROM reading r WHERE divisor = d.id % 2 AND (r.k = d.k OR r.at = d.id)) FROM device d",
];

#[test]
fn scans_index_themselves() {
    let database = Database::create();
    let mut twins = tables(&database);
    for settings in ["RESET work_mem", "ANALYZE device, reading, notes; SET work_mem = '64kB'"] {
        twins.run(settings);
        for sql in LOOKUPS {
            let plan = run(&mut twins, sql);
            assert!(plan.node("AoLookup").number("Lookups") > 0, "{sql}\n{plan}");
        }
    }
    assert!(run(&mut twins, LOOKUPS[1]).total("Disk Usage") > 0);
}

#[test]
fn a_lookup_raises_only_the_errors_of_a_scan() {
    let database = Database::create();
    let mut twins = tables(&database);
    for condition in [
        "r.k = d.id % 240 AND 10 / divisor + id > 0",
        "divisor > 0 AND id / divisor = d.id",
        "r.k = d.k AND r.k < 0 AND r.id = 1 / (d.id - 500)",
    ] {
        let plan =
            run(&mut twins, &format!("SELECT id, (SELECT count(*) FROM reading r WHERE {condition}) FROM device d"));
        assert!(plan.has("AoLookup"), "{plan}");
    }
    let failing = "SELECT (SELECT count(*) FROM reading r WHERE r.k = d.id AND 10 / divisor + id > 0) FROM device d";
    assert!(twins.check(failing).is_err());
    twins.run(&format!("{failing} LIMIT 200"));
    twins.run(
        "WITH r AS MATERIALIZED (SELECT k, 1 / (id - 900) AS share FROM notes)
         SELECT id, (SELECT share FROM r WHERE r.k = d.id % 100 + 4 AND d.id > share - 5 LIMIT 1) FROM device d",
    );
}

/// Every row but the last is found, and the last fails.
#[test]
fn a_with_query_that_can_fail_is_indexed_as_far_as_it_is_read() {
    let database = Database::create();
    let mut twins = tables(&database);
    let first_share = |key: &str| {
        format!(
            "WITH r AS MATERIALIZED (SELECT nullif(id / 2, 77) AS k, id, 9000 / (2999 - id) AS share FROM notes)
             SELECT id, (SELECT r.id + share FROM r WHERE r.k = {key} AND r.id % 4 >= d.id % 2 AND r.id > 0 LIMIT 1)
             FROM (SELECT id, id * 37 % 1400 + 78 AS mixed, id + 77 AS rising, id * 2 + 77 AS far FROM device OFFSET 0) d"
        )
    };
    for settings in ["RESET work_mem", "SET work_mem = '64kB'"] {
        twins.run(settings);
        for key in ["mixed", "rising"] {
            assert!(run(&mut twins, &first_share(key)).node("AoLookup").number("Lookups") > 890);
        }
        assert!(twins.check(&first_share("far")).is_err());
    }
}

#[test]
fn dates_and_timestamps_are_looked_up_across_their_types() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "SET TimeZone = 'America/Sao_Paulo';
         CREATE TABLE days AS SELECT i AS id, date '2017-09-01' + i AS day, date '2017-09-02' + i + i % 3 AS until FROM generate_series(1, 400) i;
         INSERT INTO days VALUES (-1, 'infinity', 'infinity'), (-2, '-infinity', '2017-09-03'), (-3, '300000-01-01', 'infinity'), (-4, NULL, NULL);
         CREATE TABLE moments AS SELECT id, local, local::timestamptz AS zoned
         FROM generate_series(1, 2400) id, LATERAL (SELECT timestamp '2017-09-01' + id * interval '4 hours' AS local) m;
         INSERT INTO moments VALUES (-1, 'infinity', 'infinity'), (-2, '294276-12-31 23:00', '294276-12-30'), (-3, '2017-10-15 00:30', '2017-10-15 01:30');
         ANALYZE days, moments",
    );
    for condition in ["day = local", "zoned = day", "zoned >= day AND zoned < until", "day <= local AND local < until"]
    {
        for sql in [
            format!("SELECT id, (SELECT sum(id) FROM days WHERE {condition}) FROM moments"),
            format!("SELECT id, (SELECT sum(id) FROM moments WHERE {condition}) FROM days"),
        ] {
            assert!(run(&mut twins, &sql).node("AoLookup").number("Lookups") > 0, "{sql}");
        }
    }
    let sql = "SELECT id, (SELECT sum(id) FROM moments b WHERE b.local = a.zoned) FROM moments a";
    assert!(run(&mut twins, sql).node("AoLookup").number("Lookups") > 0);
}

#[test]
fn an_equality_that_lets_nulls_match_is_hashed() {
    let database = Database::create();
    let mut twins = tables(&database);
    for condition in [
        "r.k IS NOT DISTINCT FROM d.k",
        "(d.k = r.at OR r.at IS NULL AND d.k IS NULL)",
        "r.k IS NOT DISTINCT FROM d.k AND r.name IS NOT DISTINCT FROM d.name",
    ] {
        for sql in [
            format!("SELECT d.id, count(r.id), sum(r.id) FROM device d LEFT JOIN reading r ON {condition} GROUP BY 1"),
            format!("SELECT id FROM device d WHERE NOT EXISTS (SELECT FROM reading r WHERE {condition})"),
        ] {
            twins.run_with_node("AoHashJoin", &sql);
        }
    }
    let full = "SELECT count(*), sum(r.id) FROM device d FULL JOIN reading r ON r.k IS NOT DISTINCT FROM d.k";
    twins.check(full).unwrap_err();
    twins.run_with_node("AoHashJoin", &format!("{full} AND r.divisor = d.id"));
}

#[test]
fn a_join_that_cannot_be_hashed_looks_its_keys_up_whatever_the_estimates() {
    let database = Database::create();
    let mut twins = tables(&database);
    let [few_devices, few_notes] =
        ["d", "n"].map(|table| format!("{table}.id % 1 = 0 AND {table}.id / 1 = {table}.id"));
    twins.run("ANALYZE device, notes");
    for join in ["JOIN", "LEFT JOIN"] {
        let joined = format!("device d {join} notes n ON (n.k = d.k OR n.id = d.at) AND {few_notes}");
        let plan = run(&mut twins, &format!("SELECT d.id, n.id FROM {joined} WHERE {few_devices}"));
        assert!(plan.node("AoLookup").number("Lookups") > 0, "{plan}");
    }
    let plan = run(&mut twins, "SELECT d.id, n.id FROM device d JOIN notes n ON n.k + 1 IS NOT DISTINCT FROM d.k * 2");
    assert!(plan.node("AoLookup").number("Lookups") > 0, "{plan}");
}

#[test]
fn a_subquery_that_stops_early_tests_the_rows_that_a_scan_would() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("CREATE TABLE r AS SELECT i AS id, (i <= 1000)::int AS z, 2000 - i AS w FROM generate_series(1, 2000) i");
    for condition in ["id IN (x, x + 1000)", "w >= x AND w <= 2000 - x"] {
        twins.run(&format!(
            "SELECT count(*) FILTER (WHERE EXISTS (SELECT FROM r WHERE {condition} AND x / z > 0)) FROM generate_series(1, 900) x"
        ));
    }
}

#[test]
fn a_lookup_follows_the_time_zone() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "SET TimeZone = 'UTC';
         CREATE TABLE r USING heap AS SELECT i AS id, timestamp '2020-01-01' + i * interval '1h' AS at FROM generate_series(1, 2000) i;
         CREATE TABLE d AS SELECT id, at::timestamptz FROM r WHERE id <= 900;
         BEGIN; DECLARE c CURSOR FOR SELECT id, (SELECT id FROM r WHERE r.at = d.at) FROM d;
         MOVE 300 IN c; SET TimeZone = 'Asia/Tokyo'; MOVE 500 IN c",
    );
    twins.run("FETCH 5 FROM c");
}

#[test]
fn a_lookup_follows_the_parameters_of_its_source() {
    let database = Database::create();
    run(
        &mut tables(&database),
        "SELECT (WITH r AS MATERIALIZED (SELECT * FROM reading WHERE id % 3 = step)
                 SELECT sum((SELECT min(id) FROM r WHERE r.k = d.k)) FROM device d WHERE id < 60)
         FROM generate_series(0, 2) step",
    );
}

#[test]
fn a_lookup_keeps_no_result_of_an_init_plan() {
    let database = Database::create();
    let sql =
        "SELECT id, (SELECT count(*) FROM reading r WHERE r.k + (SELECT d.id % 5) = d.k) FROM device d WHERE id < 200";
    tables(&database).run(sql);
}

/// A scan gives the rows in the table's order, and a later lookup in that of `at`.
#[test]
fn a_memo_does_not_mix_the_rows_of_two_runs() {
    let database = Database::create();
    let mut twins = tables(&database);
    let plan = run(
        &mut twins,
        "SELECT id, sought IN (SELECT at FROM (SELECT at FROM reading WHERE at BETWEEN low AND low + 20 OFFSET 0) r LIMIT 50)
         FROM (SELECT id, id % 100 * 30 AS low, id % 100 * 30 + id * 7 % 19 AS sought FROM device OFFSET 0) d",
    );
    assert!(plan.has("AoMemo") && plan.has("AoLookup"), "{plan}");
}

#[test]
fn subqueries_remember_their_rows() {
    let database = Database::create();
    let mut twins = tables(&database);
    for sql in [
        "SELECT id, (SELECT avg(price) FROM reading r WHERE r.divisor <> d.k) FROM (SELECT id, id % 3 AS k FROM device OFFSET 0) d",
        "SELECT * FROM (SELECT id, id % 3 AS k FROM device OFFSET 0) d
         WHERE id % 5 + 1 IN (SELECT id FROM reading r WHERE r.id > d.k ORDER BY id LIMIT 3)",
    ] {
        let memo = run(&mut twins, sql).node("AoMemo");
        assert!(memo.number("Hits") >= 890, "{sql}");
    }
    twins.run(
        "SELECT (SELECT min(x::text || id) FROM reading WHERE id < 3) FROM unnest('{1.0, 1.00, 1.0}'::numeric[]) x",
    );
}

#[test]
fn an_equality_is_hashed_or_merged_whatever_the_estimates() {
    let database = Database::create();
    let mut twins = tables(&database);
    let guessed = "(SELECT * FROM reading WHERE id + 0 = id AND id * 1 = id OFFSET 0)";
    let unhashable = "date '2000-01-01' + a.id = timestamp '2000-01-01' + b.id * interval '1 day'";
    for condition in ["a.id = b.id", "a.id = b.id AND a.at + b.at + random() > 0", unhashable] {
        let sql = format!("SELECT count(*) FROM {guessed} a JOIN {guessed} b ON {condition}");
        twins.heap().run("SET enable_nestloop = off");
        let plan = run(&mut twins, &sql);
        assert!(!plan.has("Nested Loop"), "{plan}");
    }
    let plan = run(
        &mut twins,
        &format!(
            "SELECT count(*) FROM {guessed} a JOIN device d ON d.id = a.id JOIN reading r ON r.id = a.at
             WHERE r.divisor = 0 AND d.k < 9 OR r.divisor = 1 AND d.k > 200"
        ),
    );
    assert!(!plan.has("Nested Loop"), "{plan}");
    twins.run(
        "CREATE TABLE days AS SELECT id, date '2000-01-01' + id % 2 AS day, timestamp '2000-01-01' + at * interval '1 day' AS at
         FROM reading; ANALYZE days",
    );
    let plan = run(&mut twins, "SELECT count(*) FROM days a LEFT JOIN days b ON b.at = a.day WHERE a.id + 0 = a.id");
    assert!(!plan.has("Nested Loop"), "{plan}");
}

#[test]
fn a_join_on_a_range_looks_its_rows_up() {
    let database = Database::create();
    let mut twins = tables(&database);
    twins.run(
        "CREATE TABLE rate AS SELECT i AS id, i % 2 AS k, nullif(i * 3, 300) AS since, nullif(i * 3 + 3 + i % 5 * (i % 7), 9000) AS until
         FROM generate_series(1, 3000) i;
         CREATE TABLE sale AS SELECT id, divisor, at FROM reading WHERE id <= 1500; ANALYZE rate, sale",
    );
    for join in [
        "JOIN rate r ON s.at >= since AND s.at < until",
        "LEFT JOIN rate r ON s.at BETWEEN since AND coalesce(until, 99999)",
        "LEFT JOIN rate r ON r.k = s.divisor AND since <= s.at AND until > s.at AND r.id % 9 > 0",
        "LEFT JOIN rate r ON since = s.at OR until = s.at",
        "LEFT JOIN notes r ON r.id > s.at - 3 AND r.id <= s.at",
    ] {
        let plan = run(&mut twins, &format!("SELECT s.id, r.id FROM sale s {join}"));
        assert!(plan.node("AoLookup").number("Lookups") > 0, "{join}\n{plan}");
    }
}
