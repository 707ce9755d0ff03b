//! Tables whose rows lie in another order than their numbers.

use ao_tests::{Database, FORCE_PARALLEL, Run, Server, Session, Twins};

use super::for_both_methods;

const TABLE: &str = "CREATE TABLE t (id int, device int, taken int, note text) WITH (autovacuum_enabled = off)";

/// Readings of 100 devices, one round after another.
fn load(ids: &str) -> String {
    format!("INSERT INTO t SELECT i, i % 100, i / 100, 'note ' || i FROM generate_series({ids}) i")
}

fn share(session: &mut Session) -> String {
    session.value("SELECT coalesce(sorted_share::text, 'none') FROM ao.tables WHERE table_name = 't'::regclass")
}

/// How often a serial scan goes back to an earlier device.
fn descents(session: &mut Session) -> i64 {
    session.run("SET max_parallel_workers_per_gather = 0");
    let devices: Vec<i64> = session.lines("SELECT device FROM t").iter().map(|line| line.parse().unwrap()).collect();
    devices.windows(2).filter(|pair| pair[0] > pair[1]).count() as i64
}

fn compare_every_way(twins: &mut Twins) {
    let digest = "SELECT count(*), sum(hashtext(concat(id, device, taken, note))) FROM t";
    let only = |wanted: &str| {
        let settings = ["enable_seqscan", "enable_indexscan", "enable_bitmapscan", "ao.enable_vectorization"];
        settings.map(|setting| format!("SET {setting} = {}", wanted.contains(setting))).join("; ")
    };
    for (wanted, node, condition) in [
        ("enable_indexscan", "Index Scan", "id % 2 = 0 AND id > 0"),
        ("enable_bitmapscan", "Bitmap Heap Scan", "id < 900"),
        ("enable_seqscan", "Seq Scan", "true"),
        ("enable_seqscan ao.enable_vectorization", "AoScan", "device BETWEEN 7 AND 60"),
    ] {
        twins.run(&only(wanted));
        twins.run_with_node(node, &format!("{digest} WHERE {condition}"));
    }
    twins.run(&only("enable_seqscan enable_indexscan enable_bitmapscan ao.enable_vectorization"));
    twins.run("SELECT * FROM t ORDER BY taken DESC, id LIMIT 5");
    twins.run("SELECT count(*) FROM t TABLESAMPLE BERNOULLI (100)");
    for session in twins.ao() {
        let by_scan = "SELECT count(*), sum(hashtext(ctid::text || id)) FROM (SELECT ctid, id FROM t OFFSET 0) t";
        let by_tid = by_scan.replace(" OFFSET 0", "");
        for range in ["ctid >= '(3,7)' AND ctid < '(9,1)'", "ctid > '(20,0)'", "ctid IN ('(2,2)', '(30,9)')"] {
            let by_tid = format!("{by_tid} WHERE {range}");
            session.run("BEGIN; SET LOCAL enable_seqscan = off; SET LOCAL ao.enable_vectorization = off");
            assert!(session.explain(&by_tid).nodes().iter().any(|node| node.name().starts_with("Tid")));
            let found = session.value(&by_tid);
            session.run("COMMIT");
            assert_eq!(found, session.value(&format!("{by_scan} WHERE {range}")), "{range}");
        }
        assert_eq!(session.number("SELECT count(*) FROM ao.verify('t')"), 0);
        assert_eq!(session.value(digest), session.value(&digest.replace("FROM t", "FROM ao.salvage(NULL::t) t")));
    }
}

#[test]
fn every_way_to_a_row_finds_what_heap_does() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(&format!("{TABLE}; ALTER TABLE t ADD PRIMARY KEY (id); SET max_parallel_workers_per_gather = 0"));
    twins.ao().iter_mut().for_each(|session| session.run("ALTER TABLE t SET (sortkey = 'device, taken DESC')"));
    let steps = [
        // More than one range of the visimap, with few rows gone and then many.
        (format!("{}; DELETE FROM t WHERE id IN (300, 65000)", load("1, 70000")), None),
        ("DELETE FROM t WHERE id > 12000 OR device = 9; UPDATE t SET note = 'new' WHERE id % 50 = 1".into(), None),
        ("CREATE UNIQUE INDEX CONCURRENTLY ON t (taken, device)".into(), None),
        ("REINDEX TABLE t".into(), Some("ANALYZE t")),
        (load("80001, 83000"), Some("VACUUM t")),
        ("DELETE FROM t WHERE id % 3 = 0".into(), Some("ALTER TABLE t RESET (sortkey)")),
        ("VACUUM t".into(), Some("ALTER TABLE t SET (sortkey = 'note DESC')")),
        ("CLUSTER t USING t_pkey".into(), None),
    ];
    for (step, only_ao) in steps {
        twins.run(&step);
        twins.ao().iter_mut().for_each(|session| only_ao.into_iter().for_each(|sql| session.run(sql)));
        compare_every_way(&mut twins);
    }
    assert!(twins.check("INSERT INTO t (id) VALUES (4)").is_err());
    twins.run(FORCE_PARALLEL);
    twins.run("SELECT device, count(*), max(note) FROM t GROUP BY 1");
}

#[test]
fn loads_vacuum_and_rewrites_keep_the_order() {
    for_both_methods(|database, session| {
        session.run(TABLE);
        assert_eq!(share(session), "none");
        session.run(&format!("ALTER TABLE t SET (sortkey = device); {}", load("1, 25600")));
        assert_eq!((share(session), descents(session)), ("0.99".into(), 3));
        (0..5).for_each(|round| session.run(&load(&format!("1, 1500 + {round}"))));
        session.run("VACUUM t");
        assert_eq!((share(session), descents(session)), ("1".into(), 0));
        let scan = session.explain_analyze("SELECT * FROM t WHERE device = 3").node("AoScan");
        assert_eq!(scan.number("Blocks Read"), 1);

        // A rewrite sorts across files, through temporary ones, and keeps what an old snapshot sees.
        let mut reader = database.session();
        reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        let rows = session.number("SELECT count(*) FROM t");
        session.run("DELETE FROM t WHERE device = 5; ALTER TABLE t SET (sortkey = 'device, note DESC')");
        assert_eq!(share(session), "0");
        session.run("SET ao.write_buffer_size = '512kB'; SET maintenance_work_mem = '1MB'");
        session.run("VACUUM FULL t");
        assert!(super::figure(session, "segment_files") > 1);
        assert_eq!((share(session), descents(session)), ("1".into(), 0));
        assert_eq!(session.number("SELECT count(*) FROM t WHERE device = 5"), 0);
        assert_eq!(reader.number("SELECT count(*) FROM t"), rows);
    });
}

#[test]
fn rows_are_renumbered_only_where_nobody_has_seen_their_numbers() {
    for_both_methods(|_, session| {
        session.run(&format!(
            "{TABLE}; ALTER TABLE t SET (sortkey = device); CREATE TABLE seen (id int, at tid) USING heap"
        ));
        let moved = "SELECT count(*) FROM t, LATERAL (SELECT ctid::text::point p) p WHERE p[0] * 256 + p[1] <> id";
        let load = load("1, 2048");
        let look = "CREATE FUNCTION look(int) RETURNS int LANGUAGE sql
                    AS 'INSERT INTO seen SELECT id, ctid FROM t WHERE ctid = ''(2,2)'' AND $1 = 2000; SELECT $1'";
        let keep = "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql
                    AS 'BEGIN INSERT INTO seen VALUES (NEW.id, NEW.ctid); RETURN NULL; END';
                    CREATE TRIGGER keep AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION keep()";
        for (sql, is_seen) in [
            (load.clone(), false),
            (format!("{load} RETURNING ctid"), true),
            (format!("WITH new AS ({load} RETURNING id, ctid) INSERT INTO seen TABLE new"), true),
            (format!("{look}; {}", load.replace("SELECT i,", "SELECT look(i),")), true),
            (format!("{keep}; {load}"), true),
        ] {
            session.run(&format!("TRUNCATE t, seen; {sql}"));
            let lost = "SELECT count(*) FROM seen WHERE id IS DISTINCT FROM (SELECT id FROM t WHERE t.ctid = at)";
            assert_eq!(session.number(lost), 0, "{sql}");
            assert!(sql.contains("look") || (session.number(moved) == 0) == is_seen, "{sql}");
        }
    });
}

#[test]
fn a_key_follows_its_columns_into_partitions_and_dumps() {
    let keys = "SELECT relname, reloptions FROM pg_class WHERE relname IN ('p', 'p1', 'p2') ORDER BY 1";
    let database = Database::create();
    let mut session = database.session();
    session.run(
        r#"CREATE TYPE mood AS ENUM ();
           CREATE TABLE p (gone int, day int, "A, ""b""" text, m mood) PARTITION BY LIST (day) USING ao_column
           WITH (sortkey = ' GONE asc,"A, ""b""" Desc nulls  last , m NULLS FIRST');
           CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)"#,
    );
    let option = |session: &mut Session, table: &str| {
        session.value(&format!(
            "SELECT coalesce(max(option_value), 'none') FROM pg_class, pg_options_to_table(reloptions)
             WHERE relname = '{table}' AND option_name = 'sortkey'"
        ))
    };
    assert_eq!(option(&mut session, "p1"), r#"gone, "A, ""b""" DESC NULLS LAST, m NULLS FIRST"#);
    for (sql, key) in [
        (r#"ALTER TABLE p RENAME "A, ""b""" TO "Desc""#, r#"gone, "Desc" DESC NULLS LAST, m NULLS FIRST"#),
        (r#"ALTER TABLE p DROP gone, ALTER "Desc" TYPE json USING NULL"#, r#""Desc" DESC NULLS LAST, m NULLS FIRST"#),
        ("DROP TYPE mood CASCADE", r#""Desc" DESC NULLS LAST"#),
    ] {
        // Each is the first statement of its connection.
        database.session().run(sql);
        assert_eq!([option(&mut session, "p"), option(&mut session, "p1")], [key; 2], "{sql}");
    }
    let restored = Server::shared().database_with("");
    restored.psql(&database.client("pg_dump").run());
    let [before, after] = [&database, &restored]
        .map(|database| database.psql(&format!("CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); {keys}")));
    assert_eq!((before.matches("sortkey").count(), &before), (3, &after));
    session.run(r#"ALTER TABLE p DROP "Desc"; ALTER TABLE p ADD x int, SET (sortkey = x)"#);
    assert_eq!([option(&mut session, "p"), option(&mut session, "p1")], ["x", "none"]);

    for (sql, code) in [
        ("ALTER TABLE p1 SET (sortkey = 'nothing')", "42703"),
        ("ALTER TABLE p1 SET (sortkey = 'ctid')", "42703"),
        ("CREATE TABLE q USING ao_row WITH (sortkey = b) AS SELECT 1 AS a", "42703"),
        ("CREATE TABLE q (a int) USING heap WITH (sortkey = a)", "22023"),
        ("ALTER TABLE p1 ALTER x SET (sortkey = x)", "22023"),
        ("SET ao.default_storage_options = 'sortkey = x'", "22023"),
    ] {
        assert_eq!(session.error(sql).code, code, "{sql}");
    }
    for key in ["", "x,", "x, x", "x + 1", "x DESC ASC", "\"x", "x NULLS"] {
        assert_eq!(session.error(&format!("ALTER TABLE p1 SET (sortkey = '{key}')")).code, "22023", "{key}");
    }
}

#[test]
fn a_conversion_sorts_by_the_key_that_it_is_given() {
    let mut session = Database::create().session();
    session.run(&format!("{TABLE}; {}", load("1, 3000")));
    assert_eq!(session.error("CALL ao.convert('t', 'ao_column', 'sortkey = nothing')").code, "42703");
    session.run("CALL ao.convert('t', 'ao_column', $$sortkey = 'device, taken DESC'$$)");
    assert_eq!((share(&mut session), descents(&mut session)), ("1".into(), 0));
    // It has kept track of its rows by their numbers, which therefore follow the order that they came in.
    assert_eq!(session.value("SELECT id FROM t WHERE ctid = '(0,2)'"), "2");
}
