//! Statements that write a batch at a time, and what makes them leave that path.

use std::thread;

use ao_tests::{Database, FORCE_PARALLEL, METHODS, Plan, Twins};

const WRITTEN: &str = "Rows Written in Batches";
const LEFT: &str = "Rows Written One by One";
const OBSTACLE: &str = "One by One Because Of";

/// `t` has rows in the tail and in several segment files, a dropped column, and one that older rows lack.
const TABLES: &str = "CREATE TABLE t (id int NOT NULL, gone int, n numeric CHECK (n > -5), f float4, note text);
    INSERT INTO t SELECT i, 0, i / 8.0, i / 3.0, nullif('note ' || i % 70, 'note 3') FROM generate_series(1, 9000) i;
    INSERT INTO t SELECT i, 0, 10::numeric ^ (i % 50), NULL, md5(i::text) FROM generate_series(9001, 12000) i;
    ALTER TABLE t DROP gone, ADD added text DEFAULT 'at first';
    CREATE TABLE s AS SELECT i * 7 % 15013 AS id, i % 5 AS kind, 'from ' || i % 9 AS note FROM generate_series(1, 5000) i;
    ANALYZE t, s";

const MERGE: &str = "MERGE INTO t USING s ON t.id = s.id
    WHEN MATCHED AND kind = 0 THEN DELETE
    WHEN MATCHED AND kind = 1 AND t.f > 100 THEN UPDATE SET id = s.id, note = t.note || s.note
    WHEN MATCHED AND kind = 2 THEN DO NOTHING
    WHEN MATCHED THEN UPDATE SET n = n + kind, added = NULL
    WHEN NOT MATCHED AND kind = 0 THEN DO NOTHING
    WHEN NOT MATCHED AND kind = 1 THEN INSERT (id) VALUES (s.id)
    WHEN NOT MATCHED THEN INSERT (id, n, note) VALUES (s.id, kind, s.note)";

const CHANGES: [&str; 6] = [
    "UPDATE t SET n = n + kind, note = s.note FROM s WHERE s.id = t.id",
    "UPDATE t SET f = 1.5, added = (SELECT t.note) WHERE id % 3 = 0",
    "UPDATE t SET note = g.note FROM (SELECT id, max(note) AS note FROM s GROUP BY id) g WHERE g.id = t.id",
    "DELETE FROM t USING s WHERE s.id = t.id",
    "INSERT INTO t (id, n, note) SELECT t.id + 20000, n * kind, s.note FROM t JOIN s USING (id)",
    MERGE,
];

/// Runs `sql` and takes it back, twice over. `table` and the command tag must be heap's. Returns the AO tables' plans.
#[track_caller]
fn compare(twins: &mut Twins, sql: &str, table: &str) -> Vec<Plan> {
    let explain = |session: &mut ao_tests::Session| {
        session.run("BEGIN");
        let plan = session.explain_analyze(sql);
        session.run("ROLLBACK");
        plan
    };
    let plans = twins.ao().iter_mut().map(explain).collect();
    twins.run("BEGIN");
    let expected = twins.heap().client().execute(sql, &[]).unwrap();
    for session in twins.ao() {
        assert_eq!(session.client().execute(sql, &[]).unwrap(), expected, "{sql}");
        assert_eq!(
            session.lines(&format!(
                "SELECT * FROM pg_class, ao.verify(oid) WHERE oid = '{table}'::regclass AND relkind <> 'p'"
            )),
            [""; 0]
        );
    }
    twins.run(&format!("SELECT count(*), sum(hashtext(r::text)) FROM {table} r"));
    twins.run("ROLLBACK");
    plans
}

/// As `compare`, and batches must take more rows than PostgreSQL's node.
#[track_caller]
fn compare_batches(twins: &mut Twins, sql: &str, table: &str) -> Vec<Plan> {
    let plans = compare(twins, sql, table);
    plans.iter().for_each(|plan| assert!(plan.total(WRITTEN) > plan.total(LEFT), "{sql}\n{plan}"));
    plans
}

#[test]
fn changes_through_joins_are_written_in_batches() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(TABLES);
    for setting in ["", "SET work_mem = 64; SET ao.write_buffer_size = 64"] {
        twins.run(setting);
        CHANGES.into_iter().for_each(|sql| drop(compare_batches(&mut twins, sql, "t")));
    }
    let plan = &compare_batches(&mut twins, CHANGES[0], "t")[1];
    assert!(plan.has("AoHashJoin") && plan.total(LEFT) == 0, "{plan}");

    twins.ao().iter_mut().for_each(|session| session.run("ALTER TABLE t SET (sortkey = 'note'); UPDATE t SET f = f"));
    CHANGES.into_iter().for_each(|sql| drop(compare_batches(&mut twins, sql, "t")));

    // A row that is found twice changes once, or is an error.
    compare_batches(&mut twins, "UPDATE t SET n = n + 1 FROM s WHERE t.id = s.id / 3", "t");
    compare_batches(&mut twins, "DELETE FROM t USING s WHERE t.id = s.id / 3", "t");
    for sql in [
        "MERGE INTO t USING s ON t.id = s.id / 3 WHEN MATCHED THEN UPDATE SET n = 1",
        "UPDATE t SET n = CASE WHEN id = 7000 THEN -5 END",
        "UPDATE t SET id = nullif(id, 7000)",
        "INSERT INTO t (id, n) SELECT id, 14000 - id FROM s",
        "INSERT INTO t (id) SELECT nullif(id, 7000) FROM s",
    ] {
        twins.check(sql).unwrap_err();
    }
}

#[test]
fn batches_keep_indexes_and_statistics() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(&format!("{TABLES}; CREATE UNIQUE INDEX ON t (id); CREATE INDEX ON t (lower(note)) WHERE n > 9"));
    twins.run("SET enable_nestloop = off; SET enable_mergejoin = off");
    for sql in [CHANGES[0], MERGE, CHANGES[4], "UPDATE t SET n = 10 WHERE id BETWEEN 400 AND 1400"] {
        compare_batches(&mut twins, sql, "t");
        twins.run(&format!("BEGIN; {sql}; SET LOCAL enable_seqscan = off"));
        twins.run("SELECT count(*), sum(n) FROM t WHERE id > 0");
        twins.run("SELECT count(*), sum(id) FROM t WHERE lower(note) > '' AND n > 9");
        twins.run("COMMIT");
    }
    twins.check("INSERT INTO t (id) SELECT 50000 + id / 3 FROM s").unwrap_err();
    twins.run("CREATE TABLE u AS SELECT generate_series(1, 2000) AS id; CREATE UNIQUE INDEX ON u (id)");
    twins.check("UPDATE u SET id = id + 1").unwrap_err();
    twins.run("UPDATE u SET id = id - 1");

    twins.run(
        "CREATE TABLE counted AS TABLE t; DROP TABLE t; ALTER TABLE counted RENAME TO t; DELETE FROM t WHERE id > 9000",
    );
    twins.run(&format!("{MERGE}; SELECT pg_stat_force_next_flush()"));
    twins.run("SELECT n_tup_ins, n_tup_upd, n_tup_del FROM pg_stat_user_tables WHERE relid = 't'::regclass");
}

#[test]
fn index_entries_that_wait_all_arrive() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE t (id int PRIMARY KEY, k int, name name, note text); SET work_mem = '1MB';
         CREATE INDEX ON t (k DESC) INCLUDE (id); CREATE INDEX ON t (name, k); CREATE INDEX ON t (note);
         CREATE TABLE s AS SELECT i AS id, nullif(i * 7919 % 1009, 3) AS k, ('n' || i % 77)::name AS name,
             repeat(md5(i::text), CASE WHEN i % 500 = 0 THEN 60 ELSE 1 END) AS note FROM generate_series(1, 30000) i",
    );
    compare_batches(&mut twins, "INSERT INTO t TABLE s", "t");
    twins.run("INSERT INTO t TABLE s");
    let lines: String = (30001..60000).map(|id| format!("{id}\t{}\tn{}\t\\N\n", id % 999, id % 5)).collect();
    twins.heap().copy_in("COPY t FROM STDIN", lines.as_bytes());
    twins.ao().iter_mut().for_each(|session| _ = session.copy_in("COPY t FROM STDIN", lines.as_bytes()));
    twins.run("SET enable_seqscan = off");
    for condition in ["k >= 0", "k IS NULL", "k = 7", "name > ''", "name = 'n4' AND k < 500", "note > ''"] {
        twins.run(&format!("SELECT count(*), sum(id) FROM t WHERE {condition}"));
    }
    let too_large = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 200) i)";
    let insert = format!("INSERT INTO t SELECT -id, k, name, CASE WHEN id = 9000 THEN {too_large} END FROM s");
    twins.ao().iter_mut().for_each(|session| assert_eq!(session.try_rows(&insert).unwrap_err().code, "54000"));
}

#[test]
fn keys_change_in_the_order_of_the_plan() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 2000); ANALYZE t");
    // A nested loop returns rows in the order of the series.
    twins.run("SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_indexscan = off");
    for last in [100, 2000] {
        let downwards = format!("generate_series({last}, 1, -1) g");
        twins.run(&format!("BEGIN; DELETE FROM t WHERE id > {last}"));
        twins.run(&format!("UPDATE t SET id = id + 1 FROM {downwards} WHERE id = g"));
        twins.run(&format!(
            "MERGE INTO t USING {downwards} ON id = g + 1
             WHEN MATCHED AND g > {last} / 2 THEN DELETE WHEN MATCHED THEN UPDATE SET id = id + 9"
        ));
        twins.run("TABLE t");
        twins.run("ROLLBACK");
    }
    compare(&mut twins, "UPDATE t SET id = id + 1 FROM generate_series(2000, 1, -1) g WHERE id = g", "t")
        .iter()
        .for_each(|plan| assert_eq!(plan.total(LEFT), 2000, "{plan}"));
}

#[test]
fn a_merge_draws_one_number_for_each_row_and_counts_those_it_skips() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE t (n serial UNIQUE, id int, m int GENERATED ALWAYS AS IDENTITY);
         INSERT INTO t (id) SELECT generate_series(1, 950);
         CREATE TABLE s AS SELECT generate_series(1, 1000) AS id; ANALYZE t, s",
    );
    let merge = "MERGE INTO t USING s ON t.id = s.id";
    let skipping = format!("{merge} WHEN MATCHED AND s.id > 600 THEN DELETE WHEN NOT MATCHED THEN DO NOTHING");
    for plan in compare_batches(&mut twins, &skipping, "t") {
        assert_eq!(plan.total("Tuples Skipped"), 600, "{plan}");
    }
    for action in ["NOT MATCHED THEN INSERT (id) VALUES (s.id)", "MATCHED THEN UPDATE SET n = DEFAULT"] {
        twins.run(&format!("{merge} WHEN {action}"));
        twins.run("SELECT count(*), sum(n), sum(m), currval('t_n_seq') FROM t");
    }
}

#[test]
fn batches_reach_partitions_of_any_kind() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(&format!(
        "{TABLES}; ALTER TABLE t RENAME TO plain;
         CREATE TABLE t (LIKE plain INCLUDING ALL) PARTITION BY RANGE (id);
         CREATE TABLE low (added text, gone int, note text, f float4, n numeric, id int NOT NULL, CONSTRAINT t_n_check CHECK (n > -5));
         ALTER TABLE low DROP gone; ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (5000);
         CREATE TABLE middle PARTITION OF t FOR VALUES FROM (5000) TO (5500) USING heap;
         CREATE TABLE high PARTITION OF t FOR VALUES FROM (5500) TO (40000) PARTITION BY HASH (id);
         CREATE TABLE even PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE odd PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         CREATE INDEX ON low (note); INSERT INTO t TABLE plain; ANALYZE t"
    ));
    let moves = "UPDATE t SET id = id + 300 WHERE id < 5500";
    // PostgreSQL explains a `MERGE` into partitions with malformed JSON.
    twins.run(&format!("BEGIN; {MERGE}; SELECT count(*), sum(hashtext(t::text)) FROM t; ROLLBACK"));
    CHANGES
        .into_iter()
        .filter(|sql| *sql != MERGE)
        .chain([moves, "INSERT INTO t TABLE plain"])
        .for_each(|sql| drop(compare_batches(&mut twins, sql, "t")));
    twins.run(&format!("{moves}; SELECT tableoid::regclass, count(*), sum(id) FROM t GROUP BY 1"));
    twins.check("INSERT INTO t (id) SELECT id * 3 FROM s").unwrap_err();
    twins.check("INSERT INTO low (id) SELECT id FROM s").unwrap_err();

    twins.run(
        "CREATE FUNCTION count_rows() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN NEW.n := (SELECT count(*) FROM t WHERE id > 20000); RETURN NEW; END';
         ALTER FUNCTION count_rows SET enable_seqscan = off; CREATE INDEX ON t (id);
         CREATE TABLE watched PARTITION OF t FOR VALUES FROM (-100) TO (0);
         CREATE TRIGGER counts BEFORE INSERT ON watched FOR EACH ROW EXECUTE FUNCTION count_rows()",
    );
    compare(
        &mut twins,
        "INSERT INTO t (id) SELECT CASE WHEN id % 5000 = 0 THEN -1 ELSE id + 20000 END FROM plain",
        "t",
    );
}

#[test]
fn explain_says_why_rows_are_written_one_by_one() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(&format!(
        "{TABLES}; DELETE FROM t WHERE id > 600;
         CREATE FUNCTION changed() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM t WHERE f < 0); END';
         CREATE FUNCTION negate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.f := -NEW.f; RETURN NEW; END';
         CREATE VIEW positive AS SELECT * FROM t WHERE id > 0 WITH CHECK OPTION"
    ));
    let update = "UPDATE t SET f = -1";
    for (setup, sql, obstacle) in [
        ("", "UPDATE t SET f = -1 RETURNING id", "RETURNING"),
        ("", "UPDATE t SET f = -1, n = changed() WHERE id < 50", "a volatile function"),
        ("", "UPDATE t SET (f, added) = (SELECT 1.5, t.note)", "a subquery that sets several columns"),
        ("", "UPDATE positive SET f = -1", "row security or a view's check option"),
        ("", "INSERT INTO t (id) SELECT id FROM s ON CONFLICT DO NOTHING", "ON CONFLICT"),
        ("", "DELETE FROM t WHERE id IN (SELECT id FROM s FOR SHARE)", "a locking clause"),
        (
            "ALTER TABLE t ADD CHECK (id > 5 OR changed() < 9)",
            update,
            "a constraint that is volatile or reads a system column",
        ),
        ("ALTER TABLE t ADD EXCLUDE (id WITH =)", update, "an exclusion constraint"),
        ("ALTER TABLE t ADD twice float4 GENERATED ALWAYS AS (f * 2) STORED", update, "a generated column"),
        (
            "CREATE TRIGGER negates BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION negate()",
            update,
            "a trigger or a foreign key",
        ),
    ] {
        twins.run(setup);
        for plan in compare(&mut twins, sql, "t") {
            assert_eq!(plan.node("AoWrite")[OBSTACLE], obstacle, "{sql}");
        }
    }
}

#[test]
fn a_volatile_domain_sees_each_earlier_row() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE t (id int); CREATE INDEX ON t (id);
         CREATE FUNCTION is_seen(int) RETURNS bool LANGUAGE plpgsql SET enable_seqscan = off AS
             'BEGIN RETURN $1 IS NULL OR EXISTS (SELECT FROM t WHERE id = $1); END';
         CREATE DOMAIN link AS int CHECK (is_seen(VALUE)); CREATE DOMAIN narrower AS link CHECK (VALUE >= 0);
         CREATE TYPE pair AS (one link, other int); CREATE TYPE span AS RANGE (subtype = link);
         CREATE TABLE s AS SELECT id, id - 1 AS earlier FROM generate_series(1, 3000) id; INSERT INTO t VALUES (0); ANALYZE s",
    );
    for (of, value) in [
        ("link", "earlier"),
        ("narrower", "earlier"),
        ("link[]", "ARRAY[earlier]"),
        ("pair", "ROW(earlier, 0)::pair"),
        ("span_multirange", "format('{[%s,)}', earlier)::span_multirange"),
    ] {
        twins.run(&format!("ALTER TABLE t ADD parent {of}"));
        for plan in compare(&mut twins, &format!("INSERT INTO t SELECT id, {value} FROM s"), "t") {
            assert!(plan.node("AoWrite")[OBSTACLE].to_string().contains("volatile"), "{plan}");
        }
        twins.run("ALTER TABLE t DROP parent");
    }
}

#[test]
fn large_rows_are_written_in_smaller_batches() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("CREATE TABLE t AS SELECT i AS id, repeat(i::text, CASE WHEN i % 50 = 0 THEN 300000 ELSE 1 END) AS note FROM generate_series(1, 700) i");
    compare_batches(&mut twins, "UPDATE t SET id = -id", "t");
}

#[test]
fn a_batch_stops_at_a_held_row_and_goes_on_after_it() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(TABLES);
    let rival = "UPDATE t SET n = 77 WHERE id IN (700, 7007); UPDATE t SET id = 0 WHERE id = 1400;
        DELETE FROM t WHERE id = 2100; SELECT FROM t WHERE id IN (2800, 2807) FOR KEY SHARE";
    for sql in [CHANGES[0], MERGE, CHANGES[3]] {
        let counts = METHODS.map(|method| {
            let (mut holder, mut waiter) = (database.session_using(method), database.session_using(method));
            holder.run(&format!("BEGIN; {rival}"));
            thread::scope(|scope| {
                let changed = scope.spawn(|| waiter.client().execute(sql, &[]).unwrap());
                holder.wait_until(
                    "SELECT count(*) = 1 FROM pg_locks WHERE NOT granted AND transactionid = pg_current_xact_id()::xid",
                );
                // Those after the first held row are not yet taken, or this would be a deadlock.
                holder.run(if sql == CHANGES[0] { "UPDATE t SET n = 5 WHERE id = 11900; COMMIT" } else { "COMMIT" });
                changed.join().unwrap()
            })
        });
        assert_eq!(counts, [counts[0]; 3], "{sql}");
        twins.run("SELECT count(*), sum(hashtext(t::text)) FROM t");
    }
}

#[test]
fn every_process_writes_its_own_rows() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(&format!(
        "{TABLES}; CREATE TABLE copied (LIKE t INCLUDING ALL); CREATE TABLE on_heap USING heap AS TABLE t"
    ));
    let join = "SELECT t.id, n * kind AS n, s.note FROM t JOIN s USING (id)";
    twins.run(&format!("CREATE MATERIALIZED VIEW kept AS {join}"));
    let statements = [
        (format!("CREATE TABLE made AS {join}"), "made"),
        (format!("INSERT INTO copied (id, n, note) {join}"), "copied"),
        ("INSERT INTO copied TABLE on_heap".into(), "copied"),
        ("INSERT INTO t TABLE t".into(), "t"),
    ];
    for setting in ["", "SET parallel_leader_participation = off", "SET max_parallel_workers = 0"] {
        twins.ao().iter_mut().for_each(|session| session.run(&format!("{FORCE_PARALLEL}; {setting}")));
        for (sql, table) in &statements {
            for plan in compare_batches(&mut twins, sql, table) {
                let (gather, node) = (plan.node("Gather"), plan.node("AoWrite"));
                assert!(gather.has("AoWrite"), "{plan}");
                if gather.number("Workers Launched") > 0 && !setting.is_empty() {
                    assert_eq!(node["Rows by Process"][0], "0", "{plan}");
                }
            }
        }
        twins.check("INSERT INTO copied (id) SELECT nullif(id, 7000) FROM t").unwrap_err();
        twins.run(&format!("BEGIN; SAVEPOINT a; {}; ROLLBACK TO a; SAVEPOINT b; {0}; COMMIT", statements[1].0));
        twins.run("SELECT count(*), sum(n) FROM copied");
        twins.run("UPDATE s SET kind = kind + 1; REFRESH MATERIALIZED VIEW kept; TABLE kept");
        compare(&mut twins, &format!("CREATE TEMP TABLE passing AS {join}"), "passing");
        twins.run(&format!("CREATE TABLE sorted AS {join} ORDER BY -t.id; INSERT INTO sorted {join} ORDER BY t.id"));
        twins.run("BEGIN; SET LOCAL max_parallel_workers_per_gather = 0");
        twins.run_ordered("TABLE sorted");
        twins.run("DROP TABLE sorted; COMMIT");
    }
}
