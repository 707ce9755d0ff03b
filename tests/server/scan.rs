//! The vectorized scan: what it skips, what it leaves unread, and where PostgreSQL's executor expects more of it.

use ao_tests::{Database, FORCE_PARALLEL, Plan, Twins};

const BLOCKS: u64 = 12;

/// Twelve blocks of `ao_column`, in which all but `noise` and `body` rise.
const TABLE: &str = "
    CREATE TABLE t AS
    SELECT i AS id, i::int8 AS big, (i / 100.0)::numeric(9, 2) AS price, CASE WHEN i = 70 THEN 'NaN' ELSE i::float8 END AS f,
           date '2020-01-01' + i / 100 AS day, timestamptz '2021-05-01 00:00Z' + i * interval '1 min' AS at,
           ('key ' || 100000 + i)::varchar COLLATE \"C\" AS key, (i / 8192 + 10)::text::char(5) AS code,
           CASE WHEN i < 8192 THEN i END AS early, (ARRAY['ant', 'cat', 'elk'])[i % 3 + 1] AS animal,
           hashint4(i) AS noise, md5(i::text) AS body
    FROM generate_series(0, 12 * 8192 - 1) i;
    ANALYZE t;
    SET max_parallel_workers_per_gather = 0";

/// The scan on `ao_column`, once both access methods have agreed with heap.
fn scan_of(twins: &mut Twins, sql: &str) -> Plan {
    twins.run_with_node("AoScan", sql);
    twins.ao_column().explain_analyze(sql).node("AoScan")
}

#[test]
fn blocks_are_skipped_by_their_summaries() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(TABLE);
    for (condition, blocks) in [
        ("id = 20000", 1),
        ("big = 20000", 1),
        ("id < 100000::int8 AND 90112 <= id", 1),
        ("id BETWEEN 8191 AND 8192", 2),
        ("id >= 98000.5", 1),
        ("id + 1 = 9000", 1),
        ("id IN (5, 6, 50000, 200000, NULL)", 2),
        ("id = ANY ('{}')", 0),
        ("id = 3 OR big > 98000", 2),
        ("NOT (id > 10)", 1),
        ("id = (SELECT 20000)", 2),
        ("price < 10", 1),
        ("price IN (0.50, 500)", 2),
        ("f > 1e300", 1),
        ("day > timestamp '2022-09-01 12:00'", 1),
        ("extract(year FROM day) = 2023", 0),
        ("at::date = '2021-05-02'", 1),
        ("date_trunc('hour', at) = '2021-05-01 03:00Z'", 1),
        ("at > now() + interval '100 years'", 0),
        ("key = 'key 150000'", 1),
        ("key > 'key 198000'", 1),
        ("key LIKE 'key 1500%'", 1),
        ("code = '12'", 1),
        ("early IS NOT NULL", 1),
        ("early > 5", 1),
        ("animal = 'bee'", 0),
        ("animal LIKE '%z%'", 0),
        ("noise = 5", BLOCKS),
    ] {
        let sql = format!("SELECT id, body FROM t WHERE {condition}");
        let scan = scan_of(&mut twins, &sql);
        assert_eq!(
            (scan.number("Blocks Read"), scan.number("Blocks Skipped")),
            (blocks, BLOCKS - blocks),
            "{condition}"
        );
        let by_rows = twins.ao_row().explain_analyze(&sql).node("AoScan");
        assert!(blocks == BLOCKS || by_rows.number("Blocks Skipped") >= 40, "{condition}\n{by_rows}");
    }
    for condition in [
        "key < 'KEY 2' COLLATE \"en-x-icu\"",
        "id NOT IN (1, NULL)",
        "(early > 5) IS NULL",
        "code <> '12 '",
        "f <= 'NaN'",
    ] {
        scan_of(&mut twins, &format!("SELECT count(*) FROM t WHERE {condition}"));
    }
}

#[test]
fn only_the_blocks_that_rows_need_are_decoded() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(TABLE);
    let mut decoded = |sql| scan_of(&mut twins, sql).number("Column Blocks Decoded");
    assert_eq!(decoded("SELECT noise FROM t"), BLOCKS);
    assert_eq!(decoded("SELECT id, big FROM t WHERE noise = hashint4(777)"), BLOCKS + 2);
    assert_eq!(decoded("SELECT noise FROM t WHERE id >= 0"), BLOCKS);
    assert_eq!(decoded("SELECT id, noise FROM t LIMIT 100"), 2);
    assert_eq!(decoded("SELECT count(*), sum(id), max(price) FROM t WHERE id >= 100"), 2);
}

#[test]
fn rescans_read_their_parameters_again() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(TABLE);
    let correlated = "SELECT x, (SELECT body FROM t WHERE id = x) FROM unnest('{5,50000,NULL,-1,5}'::int[]) x";
    assert_eq!(scan_of(&mut twins, correlated).number("Blocks Read"), 3);
    for sql in [
        "SELECT x, r.* FROM generate_series(1, 3) x, LATERAL (SELECT id + x FROM t WHERE id > x * 30000 LIMIT 2) r",
        "SELECT x, r.* FROM generate_series(1, 3) x LEFT JOIN LATERAL (SELECT id, x AS y FROM t WHERE id < 2) r ON y > 1",
        "SELECT x, (SELECT count(*) FROM t WHERE animal = x OR id = ANY (ARRAY[length(x)])) FROM unnest('{ant,elk,z}'::text[]) x",
        "SELECT count(*) FROM t WHERE id < 50 AND noise IN (SELECT hashint4(x) FROM generate_series(1, id) x WHERE x % 2 = 0)",
        "SELECT count(*) FROM t WHERE id NOT IN (SELECT big FROM t WHERE big % 7 = 0)",
    ] {
        scan_of(&mut twins, sql);
    }
    twins.run("SET plan_cache_mode = force_generic_plan; PREPARE p(int[], text) AS SELECT id FROM t WHERE id = ANY ($1) AND body LIKE $2");
    for (arguments, blocks) in [("'{1,2}', 'c%'", 1), ("'{9000,90000}', '%'", 2), ("NULL, '%'", 0)] {
        assert_eq!(scan_of(&mut twins, &format!("EXECUTE p({arguments})")).number("Blocks Read"), blocks);
    }
}

#[test]
fn processes_share_the_chunks_of_partitions() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE p (id int, dropped int, note text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (100000);
         ALTER TABLE p DROP dropped;
         CREATE TABLE middle PARTITION OF p FOR VALUES FROM (100000) TO (110000) USING heap;
         CREATE TABLE high PARTITION OF p DEFAULT;
         INSERT INTO p SELECT i, md5(i::text) FROM generate_series(0, 199999) i;
         DELETE FROM p WHERE id % 1000 = 1;
         INSERT INTO p VALUES (5, 'tail');
         ALTER TABLE p ADD extra int DEFAULT 7",
    );
    twins.run(FORCE_PARALLEL);
    for sql in [
        "SELECT tableoid::regclass, count(DISTINCT ctid), sum(extra) FROM p WHERE note LIKE '%a%' GROUP BY 1",
        "SELECT id, note FROM p WHERE note < '001' OR note = 'tail'",
        "SELECT count(*) FROM p WHERE id > (SELECT 150000)",
    ] {
        scan_of(&mut twins, sql);
    }
    let scan = scan_of(&mut twins, "SELECT id FROM low WHERE note LIKE '%abc%'");
    let shares: Vec<u64> = scan["Chunks by Process"]
        .as_array()
        .unwrap()
        .iter()
        .map(|share| share.as_str().unwrap().parse().unwrap())
        .collect();
    assert_eq!((shares.len(), shares.iter().sum()), (4, scan.number("Chunks Claimed")));
    twins.run("SET max_parallel_workers_per_gather = 0");
    assert_eq!(
        scan_of(&mut twins, "SELECT id FROM low WHERE note LIKE '%abc%'").number("Chunks Claimed"),
        scan.number("Chunks Claimed")
    );

    // The library is loaded when the planner opens the first partition.
    assert!(database.session().explain("SELECT sum(id) FROM ao_column.p").has("AoScan"));
    let mut first = database.session();
    first.run("BEGIN; DECLARE c CURSOR FOR SELECT id FROM ao_column.p; FETCH 3 FROM c");
    assert_eq!(first.number("FETCH BACKWARD 1 FROM c"), 2);
}

#[test]
fn cursors_scroll_and_name_their_row() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("CREATE TABLE t AS SELECT i FROM generate_series(1, 5000) i");
    twins.run("BEGIN; DECLARE c CURSOR FOR SELECT i FROM t WHERE i > 10; MOVE 5 IN c");
    twins.run("DECLARE grouped CURSOR FOR SELECT i % 10, count(*) FROM t GROUP BY 1 ORDER BY 1 LIMIT 4");
    for sql in [
        "FETCH BACKWARD 2 FROM c",
        "DELETE FROM t WHERE CURRENT OF c RETURNING i",
        "FETCH 3 FROM grouped",
        "FETCH PRIOR FROM grouped",
    ] {
        assert!(!twins.run_ordered(sql).is_empty(), "{sql}");
    }
}

#[test]
fn a_concurrent_update_is_rechecked() {
    let database = Database::create();
    let (mut first, mut second) = (database.session_using("ao_column"), database.session_using("ao_column"));
    first.run(
        "CREATE TABLE t AS SELECT i, 0 AS v FROM generate_series(1, 5000) i; CREATE TABLE k AS SELECT i AS j FROM t",
    );
    let update = "UPDATE t SET v = v + j FROM k WHERE i = j AND i <= 3 AND v < 100 RETURNING i, v";
    assert_eq!(second.explain(update).nodes().iter().filter(|node| node.name() == "AoScan").count(), 2);
    first.run("BEGIN; UPDATE t SET v = i * 40 WHERE i <= 3");
    let waiter = second.pid();
    std::thread::scope(|scope| {
        let rows = scope.spawn(|| second.lines(update));
        first.wait_until(&format!("SELECT pg_blocking_pids({waiter}) <> '{{}}'"));
        first.run("COMMIT");
        assert_eq!(rows.join().unwrap(), ["1|41", "2|82"]);
    });
}

#[test]
fn row_security_comes_before_a_users_functions() {
    let database = Database::create();
    let mut session = database.session_using("ao_column");
    let role = format!("reader_{}", database.name());
    session.run(&format!(
        "CREATE TABLE t AS SELECT i, CASE WHEN i % 2 = 0 THEN 'open' ELSE 'secret' END AS note FROM generate_series(1, 50000) i;
         CREATE FUNCTION leak(note text) RETURNS bool IMMUTABLE COST 0.001 LANGUAGE plpgsql
             AS 'BEGIN RAISE NOTICE ''%'', note; RETURN false; END';
         ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY even ON t USING (i % 2 = 0);
         CREATE ROLE {role}; GRANT USAGE ON SCHEMA ao_column TO {role}; GRANT SELECT ON t TO {role}; SET ROLE {role}"
    ));
    session.notices();
    assert_eq!(session.number("SELECT count(*) FROM t WHERE leak(note)"), 0);
    assert_eq!(session.notices(), ["NOTICE: open"]);
    // Such a pattern is an error only for the rows that start with its letters.
    for test in [r"LIKE 'secre\'", r"ILIKE ANY (ARRAY['secre\'])"] {
        assert_eq!(session.number(&format!("SELECT count(*) FROM t WHERE note {test}")), 0);
    }
}

#[test]
fn the_setting_leaves_postgresqls_own_nodes() {
    let database = Database::create();
    let mut session = database.session_using("ao_column");
    session.run("CREATE TABLE t AS SELECT 1 AS i; CREATE TABLE h USING heap AS SELECT 1 AS i");
    let is_vectorized = |plan: Plan| plan.nodes().iter().any(|node| node.name().starts_with("Ao"));
    assert!(is_vectorized(session.explain("SELECT count(*) FROM t")));
    assert!(!is_vectorized(session.explain("SELECT count(*) FROM h JOIN h other USING (i)")));
    session.run("SET ao.enable_vectorization = off");
    assert!(!is_vectorized(session.explain("SELECT count(*) FROM t JOIN h USING (i)")));
}

#[test]
fn conditions_are_tested_on_encoded_values() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE t AS
         SELECT i AS id, nullif(h % 900, 7) AS small, hashint8(i / 3)::int8 * 999983 AS visitor, h % 9 = 0 AS flag,
                CASE WHEN h % 31 = 0 THEN h % 5000 ELSE 200 END AS status, date '2020-01-01' + h % 700 AS day,
                trim_scale(h % 4000 / 100.0) AS price, CASE WHEN h % 5 > 0 THEN words END AS body, words::char(60) AS padded
         FROM generate_series(0, 19999) i, hashint4(i) h,
              concat_ws(' ', (ARRAY['río', 'museum', 'harbour'])[i % 3 + 1], 'number', h % 100000, 'of', i % 40) words;
         DELETE FROM t WHERE id % 11 = 0 AND id > 15000;
         SET max_parallel_workers_per_gather = 0",
    );
    for condition in [
        "small BETWEEN -20 AND 35",
        "100 < small AND id % 2 = 0 AND 1000 / (small - 100) > 2 AND small < 300",
        "small <> 3",
        "small IS NULL",
        "body IS NOT NULL AND NOT flag",
        "flag",
        "visitor > 0 AND visitor <= 500000000000000",
        "status <> 200",
        "status >= 200 AND status < 3000",
        "day >= '2020-03-01' AND timestamp '2020-06-01' > day",
        "price > 12.345 AND price <= 20",
        "price = 1.5",
        "price <> 1.505",
        "body LIKE '%museum number 12%'",
        "body LIKE 'r_o%7 of 3_' AND small > -800",
        "body NOT LIKE '%o number -5%'",
        "body = (SELECT body FROM t WHERE id >= 9000 AND body IS NOT NULL ORDER BY id LIMIT 1)",
        "padded <> (SELECT padded FROM t WHERE id = 9001)",
        "body ^@ 'harbour number 3'",
    ] {
        let scan = scan_of(&mut twins, &format!("SELECT id FROM t WHERE {condition}"));
        assert!(scan.number("Tests on Encoded Values") > 0, "{condition}");
    }
    assert!(twins.run("SELECT id FROM t WHERE small > 100 AND 1 / (small - 500) > 0 AND small < 300").is_empty());
}

#[test]
fn huge_values_come_in_small_batches() {
    let database = Database::create();
    let mut session = database.session_using("ao_column");
    session.run(
        "CREATE TABLE t AS SELECT i, CASE WHEN i % 10 = 0 THEN i || repeat('x', 1000000) END AS body FROM generate_series(1, 2000) i;
         SET max_parallel_workers_per_gather = 0",
    );
    let mut reader = database.session_using("ao_column");
    assert_eq!(reader.number("SELECT sum(length(body)) / 1000000 FROM t WHERE body LIKE '%0x%'"), 200);
    assert_eq!(reader.number("SELECT length(max(repeat(i::text, 40000))) FROM t"), 120_000);
    let peak = reader.number("SELECT substring(pg_read_file('/proc/self/status') FROM 'VmHWM:\\s*(\\d+)')::int8");
    assert!(peak < 150_000, "{peak} kB");
}

#[test]
fn an_update_takes_several_columns_from_one_subquery() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("CREATE TABLE t AS SELECT i, 'old' AS a, 0.5 AS b FROM generate_series(1, 3000) i");
    for source in ["SELECT i::text, i / 4.0", "SELECT 'same', 1.25"] {
        twins.run_with_node("AoScan", &format!("UPDATE t SET (a, b) = ({source}) WHERE i % 7 = 0 RETURNING *"));
    }
}

#[test]
fn tiny_partitions_keep_seq_scan() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE t (i int) PARTITION BY RANGE (i);
         CREATE TABLE tiny PARTITION OF t FOR VALUES FROM (0) TO (10);
         CREATE TABLE others PARTITION OF t DEFAULT;
         INSERT INTO t SELECT generate_series(1, 5000);
         ANALYZE t",
    );
    for node in ["Seq Scan", "AoScan", "AoAggregate"] {
        twins.run_with_node(node, "SELECT i % 3, sum(i) FROM t GROUP BY 1");
    }
}

#[test]
fn a_recheck_returns_its_row_to_every_rescan() {
    for method in ao_tests::METHODS {
        let database = Database::create_using(method);
        let (mut first, mut second) = (database.session(), database.session());
        first.run(
            "CREATE TABLE t AS SELECT i AS id, 0 AS mine, 0 AS theirs FROM generate_series(1, 20000) i;
             CREATE TABLE r1 AS SELECT 1 AS lo, 1 AS hi; CREATE TABLE r2 AS SELECT 25 AS lo, 25 AS hi; ANALYZE",
        );
        let (ranges, waiter) = ("(TABLE r1 UNION ALL TABLE r2) r WHERE t.id BETWEEN lo AND hi", second.pid());
        for statement in [
            format!("UPDATE t SET mine = mine + 1 FROM {ranges} RETURNING id"),
            format!("SELECT id FROM t, {ranges} FOR UPDATE OF t"),
            format!("DELETE FROM t USING {ranges} RETURNING id"),
        ] {
            first.run("BEGIN; UPDATE t SET theirs = theirs + 1 WHERE id = 25");
            std::thread::scope(|scope| {
                let rows = scope.spawn(|| second.lines(&statement));
                first.wait_until(&format!("SELECT pg_blocking_pids({waiter}) <> '{{}}'"));
                first.run("COMMIT");
                assert_eq!(rows.join().unwrap(), ["1", "25"], "{method}: {statement}");
            });
        }
    }
}

#[test]
fn the_last_hour_skips_blocks_before_any_row_passes() {
    let database = Database::create_using("ao_column");
    let mut session = database.session();
    session.run("CREATE TABLE log AS SELECT now() - (100000 - i) * interval '1 s' AS ts, i::text AS msg FROM generate_series(1, 100000) i");
    let plan = session.explain_analyze("SELECT count(*) FROM log WHERE ts > now() - interval '1 hour' AND msg = '5x'");
    assert!(plan.total("Blocks Read") <= 2, "{plan}");
}
