//! Bloom filters skip what they can, and never a row that heap would return.

use ao_tests::{Database, FORCE_PARALLEL, Twins};

const ZONES: u64 = 5;

/// No column follows the order of the rows, but each has its odd values in row 20000.
fn load(twins: &mut Twins) {
    twins.run(
        "CREATE TABLE t (id int, u uuid, i int8, f float8, n numeric, t text, c char(12), span interval, plain int8);
         SET max_parallel_workers_per_gather = 0; SET enable_nestloop = off; SET enable_mergejoin = off",
    );
    for session in twins.ao() {
        session.run("ALTER TABLE t SET (bloom = on), ALTER plain SET (bloom = off), ALTER u RESET (bloom)");
    }
    twins.run(&format!(
        "INSERT INTO t SELECT id, md5(id::text)::uuid, h, CASE id WHEN 20000 THEN '-0' ELSE h / 8.0::float8 END,
             CASE id WHEN 20000 THEN 1.500 WHEN 20001 THEN 'NaN' WHEN 20002 THEN round(7, 50) ELSE h END,
             CASE id WHEN 20000 THEN '5 ' ELSE h::text END, h, CASE id WHEN 20000 THEN '1 day' ELSE h * interval '1 s' END, h
         FROM generate_series(0, {ZONES} * 8192 + 255) id, hashint4(id) h;
         DELETE FROM t WHERE id < 256;
         CREATE TABLE few USING heap AS SELECT * FROM t WHERE id BETWEEN 19999 AND 20002;
         ANALYZE t, few"
    ));
    twins.run("VACUUM t");
}

#[test]
fn searches_read_only_the_zones_that_have_their_values() {
    let database = Database::create();
    let mut twins = database.twins();
    load(&mut twins);
    for (condition, rows, zones) in [
        ("u = md5('20000')::uuid", 1, 1),
        ("u = md5('none')::uuid", 0, 0),
        ("u IN (md5('300')::uuid, md5('20000')::uuid, NULL)", 2, 2),
        ("u = md5('300')::uuid OR hashint4(20000) = i", 2, 2),
        ("u <> md5('20000')::uuid AND id = 20001", 1, 1),
        ("NOT u <> ALL (ARRAY[md5('20000')::uuid])", 1, 1),
        ("f = 0", 1, 1),
        ("n = 1.5", 1, 1),
        ("n IN ('NaN', 7.0)", 2, 1),
        ("t = '5 '", 1, 1),
        ("t = '5'", 0, 1),
        ("c = (hashint4(20000) || ' ')::bpchar", 1, 1),
        ("u IN (SELECT u FROM few)", 4, 1),
        ("n IN (SELECT n FROM few)", 4, 1),
        ("i IN (SELECT i::int4 FROM few)", 4, 1),
        ("span = '24 hours'", 1, ZONES),
        ("plain = hashint4(20000)", 1, ZONES),
    ] {
        let sql = format!("SELECT id FROM t WHERE {condition}");
        assert_eq!(twins.run_with_node("AoScan", &sql).len(), rows, "{sql}");
        let read = twins.ao_column().explain_analyze(&sql).total("Blocks Read");
        assert_eq!(read, zones, "{sql}");
        let read = twins.ao_row().explain_analyze(&sql).total("Blocks Read");
        assert!(read <= 4 * zones, "{sql} reads {read} blocks of ao_row");
    }
    twins.run("SELECT count(*) FROM t WHERE u NOT IN (md5('300')::uuid, md5('none')::uuid)");
    twins.run("SELECT count(*) FROM t WHERE NOT u = md5('none')::uuid");
    twins.run("SELECT count(*) FROM t WHERE u NOT IN (md5('none')::uuid, NULL)");

    twins.run("SET plan_cache_mode = force_generic_plan; PREPARE find AS SELECT id FROM t WHERE u = $1");
    let find = "EXECUTE find(md5('20000')::uuid)";
    assert_eq!(twins.run(find).len(), 1);
    assert_eq!(twins.ao_column().explain_analyze(find).total("Blocks Read"), 1);
    twins.run("SELECT id, (SELECT id FROM t WHERE t.u = few.u) FROM few");
    twins.run(FORCE_PARALLEL);
    assert_eq!(twins.run("SELECT a.id FROM t a JOIN t b USING (u) WHERE b.id % 10000 = 0").len(), 4);
}

#[test]
fn only_uuids_have_filters_by_default_and_purge_erases_them() {
    super::for_both_methods(|_, session| {
        let filtered = "SELECT column_name FROM ao.columns('t') WHERE 'bloom' = ANY (encodings)";
        session.run(
            "CREATE DOMAIN ticket AS uuid; SET max_parallel_workers_per_gather = 0;
             CREATE TABLE t AS SELECT id, u, u::ticket AS ticket, u::text AS note, to_jsonb(id) AS doc
             FROM generate_series(1, 5000) id, CAST(md5(id::text) AS uuid) u",
        );
        assert_eq!(session.lines(filtered), ["u", "ticket"]);
        session.run("ALTER TABLE t ALTER u SET (bloom = off), ALTER note SET (bloom), ALTER doc SET (bloom)");
        session.run("DELETE FROM t WHERE id = 7");
        let search = "SELECT id FROM t WHERE ticket = md5('7')::uuid";
        assert_ne!(session.explain_analyze(search).total("Blocks Read"), 0);
        // A transaction of another test may be older than the deletion.
        session.wait_until("SELECT held_rows = 0 FROM ao.purge('t')");
        assert_eq!(session.explain_analyze(search).total("Blocks Read"), 0);
        assert_eq!(session.lines(filtered), ["ticket", "note"]);
    });
}
