//! Wide values keep within memory, and a lack of memory fails only the statement.

use ao_tests::{Database, FORCE_PARALLEL, Session, process_kilobytes};

#[test]
fn wide_values_keep_within_memory() {
    let database = Database::create_using("ao_column");
    database.session().run(
        "CREATE TABLE template AS SELECT i AS id, repeat(md5(i::text), 4096) AS body FROM generate_series(0, 3) i;
         CREATE TABLE mail AS SELECT i AS id, i % 4 AS k, 's' || i AS name FROM generate_series(1, 2000) i;
         CREATE TABLE huge AS SELECT i AS id, CASE WHEN i = 1 THEN 1e100000 ELSE i END AS n FROM generate_series(1, 20000) i;
         CREATE TABLE docs AS SELECT jsonb_build_object('n', i, 'a', 1e100000) AS doc FROM generate_series(1, 1500) i;
         CREATE TABLE many AS SELECT i % 100 AS k FROM generate_series(1, 200000) i; ANALYZE",
    );
    let joined = "mail JOIN template ON template.id = k";
    let in_64_groups = format!("FROM {joined} GROUP BY mail.id % 64");
    for (query, expected) in [
        (format!("SELECT sum(octet_length(m)) FROM (SELECT max(body) m FROM {joined} GROUP BY mail.id) x"), 2000 << 17),
        (format!("SELECT count(*) FROM (SELECT DISTINCT name, body FROM {joined}) x"), 2000),
        (format!("SELECT count(*) FROM {joined} AND upper(body) > name || body"), 0),
        (format!("SELECT count(*) FROM {joined} WHERE body || name NOT IN (SELECT body FROM template)"), 2000),
        (format!("SELECT count(CASE WHEN mail.id > 3 THEN body ELSE name END) FROM {joined}"), 2000),
        (format!("SELECT count(coalesce(CASE WHEN mail.id > 3 THEN body END, name)) FROM {joined}"), 2000),
        (format!("SELECT count(s) FROM (SELECT string_agg(body, '' ORDER BY name) s {in_64_groups}) x"), 64),
        ("SELECT count(s) FROM (SELECT repeat('x', (k / 99) << 17) s FROM many ORDER BY k) x".into(), 200_000),
        ("SELECT count(*) FROM mail WHERE octet_length(repeat(name, 25000 + k)) > 5".into(), 2000),
        ("SELECT count(*) FROM mail WHERE octet_length(repeat(k::text, 130000)) > id".into(), 2000),
        ("SELECT count(*) FROM mail JOIN template ON repeat(name, 25000 + k) = body".into(), 0),
        ("SELECT count(*) FROM mail WHERE id < (SELECT sum(n) OVER (ORDER BY id) FROM huge LIMIT 1)".into(), 2000),
        ("SELECT sum(octet_length(doc ->> 'a')) FROM docs WHERE doc -> 'n' <> '1'".into(), 1499 * 100_001),
        ("SELECT count(*) FROM docs WHERE 1 / ((doc ->> 'a') IS NOT NULL)::int = 1".into(), 1500),
        ("SELECT count(m) FROM (SELECT repeat(name, id / 200 * 5000) m FROM mail OFFSET 0) x".into(), 2000),
    ] {
        let mut session = database.session();
        session.run("SET work_mem = '4MB'; SET max_parallel_workers_per_gather = 0; SET enable_nestloop = off");
        assert!(session.explain(&query).has("AoAggregate"), "{query}");
        assert_eq!(session.number(&query), expected, "{query}");
        let peak = process_kilobytes(session.pid(), "VmHWM").unwrap();
        assert!(peak < 128 << 10, "{query} took {peak} kB");
    }
}

#[test]
fn a_shared_join_table_repeats_a_wide_value_a_few_rows_at_a_time() {
    let database = Database::create_using("ao_column");
    let mut session = database.session();
    session.run(
        "CREATE TABLE doc AS SELECT i AS id, repeat(i::text, CASE WHEN i < 3 THEN 200000 ELSE 1 END) AS body
         FROM generate_series(1, 20000) i;
         CREATE TABLE hit AS SELECT CASE WHEN i <= 2000 THEN 1 + i % 2 ELSE 3 + i % 7 END AS id FROM generate_series(1, 100000) i; ANALYZE",
    );
    let mut session = database.session();
    session.run(FORCE_PARALLEL);
    let query = "SELECT sum(octet_length(body)) FROM hit LEFT JOIN doc USING (id)";
    assert_eq!(session.explain(query).node("AoHashJoin")["Parallel Aware"], true);
    assert_eq!(session.number(query), 2000 * 200_000 + 98_000);
    assert!(process_kilobytes(session.pid(), "VmHWM").unwrap() < 128 << 10);
}

fn limit_growth(session: &mut Session, bytes: u64) {
    let pid = session.pid();
    let limit = (process_kilobytes(pid, "VmSize").unwrap() << 10) + bytes;
    session.run(&format!("COPY (SELECT) TO PROGRAM 'cat >/dev/null; prlimit --pid {pid} --as={limit}'"));
}

#[test]
fn running_out_of_memory_fails_only_the_statement() {
    let database = Database::create_using("ao_column");
    let mut session = database.session();
    session.run(
        "CREATE TABLE t AS SELECT i AS id, i::text AS s FROM generate_series(1, 3000) i; ANALYZE t;
         SET work_mem = '4GB'; SET max_parallel_workers_per_gather = 0; SET ao.small_input_rows = 0",
    );
    limit_growth(&mut session, 100 << 20);
    let wide = "SELECT a.s || '-' || b.s || repeat('x', 100) AS s FROM t a JOIN t b ON a.id % 2 = b.id % 2";
    for query in [
        format!("SELECT count(*) FROM ({wide} GROUP BY 1) x"),
        format!("SELECT count(*) FROM ({wide} OFFSET 0) x JOIN ({wide} OFFSET 0) y USING (s)"),
        format!("SELECT count(s) FROM ({wide} ORDER BY a.id - b.id) x"),
    ] {
        let error = session.error(&query);
        assert_eq!((error.code.as_str(), error.message.as_str()), ("53200", "out of memory"), "{query}");
        assert_eq!(session.number("SELECT count(DISTINCT s) FROM t"), 3000);
    }
}

#[test]
fn postgres_may_run_out_of_memory_below_our_nodes_again_and_again() {
    let database = Database::create_using("ao_column");
    let mut session = database.session();
    session.run("CREATE TABLE t AS SELECT generate_series(1, 3000) AS id; ANALYZE t");
    // Each cursor keeps a few small blocks, so that no room is left at all.
    session.run(
        "CREATE FUNCTION hoard(n int) RETURNS int LANGUAGE plpgsql AS $$
         BEGIN LOOP EXECUTE format('DECLARE c%s CURSOR FOR SELECT 1', n); n := n + 1; END LOOP; END $$",
    );
    limit_growth(&mut session, 4 << 20);
    for _ in 0..3 {
        assert_eq!(session.error("SELECT sum(hoard(id)) FROM t").code, "53200");
    }
    assert_eq!(session.number("SELECT count(*) FROM t"), 3000);
}

#[test]
fn a_block_that_does_not_fit_in_memory_is_not_taken_for_damage() {
    let database = Database::create_using("ao_column");
    database.session().run("CREATE TABLE t WITH (compresstype = zstd) AS SELECT repeat('x', 16 << 20) AS s");
    let mut session = database.session();
    assert_eq!(session.number("SELECT count(*) FROM t"), 1);
    limit_growth(&mut session, 8 << 20);
    for query in ["SELECT length(s) FROM t", "SELECT count(*) FROM ao.salvage(NULL::t)", "SELECT ao.verify('t')"] {
        assert_eq!(session.error(query).code, "53200", "{query}");
    }
}
