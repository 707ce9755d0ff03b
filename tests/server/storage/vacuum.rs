//! What `VACUUM` packs, merges, compacts, freezes and gives back.

use ao_tests::Session;

use super::{figure, for_both_methods, on_a_quiet_server};

const LOAD: &str = "CREATE TABLE t WITH (autovacuum_enabled = off) AS SELECT i, md5(i::text) AS note FROM generate_series(1, 100000) i";

/// Retired pages are freed only once a later transaction has ended.
fn vacuum(session: &mut Session) {
    session.run("SELECT pg_current_xact_id()");
    session.run("VACUUM t");
}

#[test]
fn rows_keep_their_ctid_and_xmin_when_the_tail_is_packed_and_files_are_merged() {
    for_both_methods(|_, session| {
        session.run("CREATE TABLE t (i int) WITH (autovacuum_enabled = off)");
        for batch in 0..5 {
            session.run(&format!("INSERT INTO t SELECT generate_series({batch} * 1000 + 1, {batch} * 1000 + 1000)"));
        }
        let identities = "SELECT i, ctid, xmin FROM t";
        let before = session.lines(identities);
        assert_eq!((figure(session, "tail_rows"), figure(session, "segment_files")), (5 * 256, 5));
        session.run("VACUUM FREEZE t");
        assert_eq!((figure(session, "tail_rows"), figure(session, "segment_files")), (0, 1));
        assert_eq!(session.lines(identities), before);
    });
}

#[test]
fn a_file_is_compacted_past_the_threshold_and_the_space_given_back() {
    on_a_quiet_server(|_, session| {
        session.run(&format!("{LOAD}; CREATE INDEX ON t (i); DELETE FROM t WHERE i % 20 = 0"));
        let size = figure(session, "file_bytes");
        vacuum(session);
        assert_eq!(
            session.lines("SELECT state, rows, deleted_rows FROM ao.segment_files('t')"),
            ["frozen|100000|5000"]
        );
        assert_eq!(
            session.lines("SELECT reltuples FROM pg_class WHERE oid IN ('t'::regclass, 't_i_idx'::regclass)"),
            ["95000"; 2]
        );
        assert!(session.number("SELECT age(relfrozenxid) FROM pg_class WHERE oid = 't'::regclass") <= 1);

        session.run("SET ao.compaction_threshold = 4");
        vacuum(session);
        vacuum(session);
        assert_eq!(session.lines("SELECT rows, deleted_rows FROM ao.segment_files('t')"), ["95000|0"]);

        session.run("DELETE FROM t WHERE i > 10000");
        vacuum(session);
        assert!(figure(session, "file_bytes") < size / 5);
        session.run("DELETE FROM t");
        vacuum(session);
        assert_eq!(figure(session, "file_bytes"), 8192);
    });
}

#[test]
fn old_snapshots_and_open_scans_keep_what_they_need() {
    on_a_quiet_server(|database, session| {
        session.run(LOAD);
        let table = format!("{}.t", session.value("SELECT current_schema()"));
        let mut reader = database.session();
        reader.run(&format!("BEGIN; DECLARE rows CURSOR FOR SELECT i FROM {table}; MOVE 10 IN rows"));
        session.run("DELETE FROM t WHERE i % 2 = 0; INSERT INTO t VALUES (0, 'new')");
        session.run("VACUUM t");
        assert_eq!(figure(session, "deleted_rows"), 50_000);
        assert_eq!(reader.rows("FETCH ALL FROM rows").len(), 99_990);

        reader.run(&format!("COMMIT; BEGIN; DECLARE rows CURSOR FOR SELECT i FROM {table}; MOVE 10 IN rows"));
        session.run("VACUUM t");
        session.run("INSERT INTO t SELECT -i, 'later' FROM generate_series(1, 50000) i");
        session.run("VACUUM t");
        assert!(session.lines("SELECT state FROM ao.segment_files('t')").contains(&"retired".to_owned()));
        assert_eq!(reader.rows("FETCH ALL FROM rows").len(), 50_001 - 10);
        reader.run("COMMIT");
        vacuum(session);
        assert!(!session.lines("SELECT state FROM ao.segment_files('t')").contains(&"retired".to_owned()));
    });
}

#[test]
fn under_steady_updates_the_file_stops_growing_without_being_truncated() {
    on_a_quiet_server(|_, session| {
        session.run(&format!("{}; ALTER TABLE t SET (vacuum_truncate = off)", LOAD.replace("100000", "20000")));
        let mut sizes = Vec::new();
        for round in 0..24 {
            session.run(&format!("UPDATE t SET note = md5(note) WHERE i % 8 = {round} % 8"));
            vacuum(session);
            sizes.push(figure(session, "file_bytes"));
        }
        assert!(sizes[23] * 10 <= sizes[11] * 11, "{sizes:?}");
    });
}

#[test]
fn a_long_tail_summons_autovacuum_to_a_large_table() {
    for_both_methods(|_, session| {
        // Autovacuum is due at 20% of the table, for which 10,000 rows stand, or 400,000 in the larger table.
        for (table, rows, due_share) in [("large", 2e6, 1.0), ("huge", 1e9, 0.025)] {
            session.run(&format!(
                "CREATE TABLE {table} (i int PRIMARY KEY); UPDATE pg_class SET reltuples = {rows} WHERE oid = '{table}'::regclass;
                 INSERT INTO {table} SELECT generate_series(1, 20000) ON CONFLICT DO NOTHING"
            ));
            session.run("SELECT pg_stat_force_next_flush()");
            let reported = session.number(&format!("SELECT pg_stat_get_dead_tuples('{table}'::regclass)"));
            assert!((0.9..1.1).contains(&(reported as f64 / (0.2 * rows * due_share))), "{table}: {reported}");
        }
    });
}

#[test]
fn what_slows_scans_shows_until_vacuum() {
    for_both_methods(|_, session| {
        let needs_vacuum = "SELECT needs_vacuum FROM ao.tables WHERE table_name = 't'::regclass";
        let shows_tail = |session: &mut ao_tests::Session| {
            session
                .lines("EXPLAIN ANALYZE SELECT sum(i) FROM t")
                .iter()
                .any(|line| line.ends_with("Rows Read from Tail: 12000"))
        };
        session.run("CREATE TABLE t (i int PRIMARY KEY)");
        for (index, sql) in [
            "INSERT INTO t SELECT generate_series(1, 12000) ON CONFLICT DO NOTHING",
            "DELETE FROM t WHERE i % 5 = 0",
            "DO 'BEGIN FOR n IN 20..31 LOOP INSERT INTO t SELECT n * 1000 + generate_series(1, 300); END LOOP; END'",
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(session.value(needs_vacuum), "f", "{sql}");
            session.run(sql);
            assert_eq!((session.value(needs_vacuum), shows_tail(session)), ("t".into(), index == 0), "{sql}");
            session.run("VACUUM (TRUNCATE false) t");
        }
        assert_eq!(session.value(needs_vacuum), "f");
    });
}
