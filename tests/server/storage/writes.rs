//! Where written rows go: the tail, or segment files within one budget.

use ao_tests::Database;

use super::{figure, for_both_methods};

#[test]
fn small_writes_go_to_the_tail_and_large_ones_to_segment_files() {
    for_both_methods(|_, session| {
        session.run("CREATE TABLE t (i int, note text)");
        session.run("DO $$ BEGIN FOR i IN 1..500 LOOP INSERT INTO t VALUES (i, 'one'); COMMIT; END LOOP; END $$");
        session.copy_in("COPY t FROM STDIN", "1\tcopied\n".as_bytes());
        session.run("INSERT INTO t SELECT 2, string_agg(md5(i::text), '') FROM generate_series(1, 1000) i");
        assert_eq!((figure(session, "tail_rows"), figure(session, "segment_files")), (502, 0));
        session.copy_in("COPY t FROM STDIN", "3\tcopied\n".repeat(5000).as_bytes());
        assert_eq!((figure(session, "tail_rows"), figure(session, "segment_files")), (502, 1));
        assert_eq!(session.value("SELECT max(ctid) FROM t"), "(21,126)");
    });
}

#[test]
fn triggers_and_unique_checks_do_not_cut_a_load_into_pieces() {
    for_both_methods(|_, session| {
        session.run(
            "CREATE TABLE t (i int PRIMARY KEY); CREATE TABLE seen (i int);
             CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO seen VALUES (NEW.i); RETURN NEW; END $$;
             CREATE TRIGGER note AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION note();
             INSERT INTO t SELECT generate_series(1, 5000)",
        );
        assert_eq!(figure(session, "segment_files"), 1);
        assert_eq!(session.lines("SELECT count(*), sum(i) FROM seen"), ["5000|12502500"]);

        // This one needs every earlier row of its own statement, by a scan.
        session.run(
            "CREATE FUNCTION rows_so_far() RETURNS int LANGUAGE sql AS 'SELECT count(*) FROM t WHERE i + 0 > 0';
             TRUNCATE t; INSERT INTO t SELECT rows_so_far() + 1 FROM generate_series(1, 1500)",
        );
        assert_eq!(session.lines("SELECT count(*), max(i) FROM t"), ["1500|1500"]);
        assert!(figure(session, "segment_files") <= 3);
    });
}

#[test]
fn partitions_share_one_write_budget() {
    for_both_methods(|_, session| {
        session.run("CREATE TABLE t (i int, note text) PARTITION BY HASH (i)");
        for index in 0..8 {
            session
                .run(&format!("CREATE TABLE t{index} PARTITION OF t FOR VALUES WITH (MODULUS 8, REMAINDER {index})"));
        }
        let load = "TRUNCATE t; INSERT INTO t SELECT i, md5(i::text) FROM generate_series(1, 80000) i";
        let files = "SELECT sum(segment_files) FROM ao.tables";
        session.run(load);
        assert_eq!(session.number(files), 8);
        session.run(&format!("SET ao.write_buffer_size = '1MB'; {load}"));
        assert!(session.number(files) > 16);
        assert_eq!(session.number("SELECT count(DISTINCT i) FROM t WHERE note = md5(i::text)"), 80_000);
    });
}

#[test]
fn a_buffered_key_makes_others_wait_for_its_transaction() {
    for_both_methods(|database, session| {
        session.run("CREATE TABLE t (i int PRIMARY KEY, writer text); SELECT pg_advisory_lock(1)");
        let waiting = |count: u32| {
            format!(
                "SELECT count(*) = {count} FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
            )
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let stalls = "CASE WHEN i = 3000 THEN pg_advisory_xact_lock_shared(1)::text || 'load' ELSE 'load' END";
                database.session().run(&format!("INSERT INTO t SELECT i, {stalls} FROM generate_series(1, 3000) i"));
            });
            session.wait_until(&waiting(1));
            let duplicate = scope.spawn(|| database.session().error("INSERT INTO t VALUES (1000, 'plain')").code);
            scope.spawn(|| {
                database
                    .session()
                    .run("INSERT INTO t VALUES (2000) ON CONFLICT (i) DO UPDATE SET writer = t.writer || '+'")
            });
            session.wait_until(&waiting(3));
            session.run("SELECT pg_advisory_unlock(1)");
            assert_eq!(duplicate.join().unwrap(), "23505");
        });
        assert_eq!(session.lines("SELECT writer, count(*) FROM t GROUP BY 1 ORDER BY 1"), ["load|2999", "load+|1"]);
    });
}

#[test]
fn an_error_keeps_its_fields_on_the_way_through_the_access_method() {
    for_both_methods(|_, session| {
        session.run(
            "CREATE TABLE t AS SELECT 1 AS i;
             CREATE FUNCTION refuse(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
             $$ BEGIN RAISE 'no' USING ERRCODE = 'ZZ123', CONSTRAINT = 'mine'; END $$",
        );
        for statement in ["CREATE INDEX ON t (refuse(i))", "SELECT sum(refuse(i)) FROM t"] {
            let error = session.client().batch_execute(statement).unwrap_err();
            let error = error.as_db_error().unwrap();
            assert_eq!((error.code().code(), error.constraint()), ("ZZ123", Some("mine")));
            assert_eq!(error.where_(), Some("PL/pgSQL function refuse(integer) line 1 at RAISE"));
        }
    });
}

#[test]
fn cluster_keeps_the_commands_of_its_own_transaction() {
    let database = Database::create();
    let mut twins = database.twins();
    for method in ["btree (id)", "gist (point(id, id))"] {
        twins.run(&format!(
            "BEGIN; CREATE TABLE t (id int); CREATE INDEX t_order ON t USING {method};
             CREATE FUNCTION total() RETURNS bigint STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT sum(id) FROM t); END';
             INSERT INTO t VALUES (1), (2); DECLARE early CURSOR FOR SELECT total();
             INSERT INTO t SELECT generate_series(3, 1000); DECLARE middle CURSOR FOR SELECT total();
             UPDATE t SET id = -id WHERE id IN (2, 900); CLUSTER t USING t_order; CLUSTER t"
        ));
        for query in ["FETCH early", "FETCH middle", "SELECT total()", "ROLLBACK"] {
            twins.run(query);
        }
    }
}
