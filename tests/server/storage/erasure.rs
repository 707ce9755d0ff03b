//! `ao.purge()` leaves no trace of a deleted value in the table's file.

use std::fs;

use ao_tests::{AO_METHODS, Server, Session};

const MARKER: &str = "QZXJ-forget-me";

fn has_marker(server: &Server, session: &mut Session) -> bool {
    session.run("CHECKPOINT");
    let file = fs::read(server.data().join(session.value("SELECT pg_relation_filepath('t')"))).unwrap();
    file.windows(MARKER.len()).any(|window| window == MARKER.as_bytes())
}

#[test]
fn purge_erases_every_place_that_a_value_can_stay_in() {
    let primary = Server::start(&["autovacuum = off"]);
    let standby = primary.standby(&[]);
    let database = primary.database();
    let in_rows = |condition: &str| format!("CASE WHEN {condition} THEN '{MARKER}' ELSE 'A' || i % 3 END");
    let load = |note: String| {
        format!(
            "CREATE TABLE t WITH (compresstype = none) AS SELECT i, {note} AS note FROM generate_series(1, 20000) i"
        )
    };
    let delete = format!("DELETE FROM t WHERE note LIKE '%{MARKER}%'");
    let load_documents = |condition: &str, key: &str, value: &str| {
        let usual = "jsonb_build_object('i', i, 'note', 'A')";
        load(format!("CASE WHEN {condition} THEN jsonb_build_object('i', i, {key}, '{value}') ELSE {usual} END"))
    };
    let delete_documents = delete.replace("note", "note::text");
    let cases = [
        ("a dictionary and a footer", vec![load(in_rows("i = 7")), delete.clone()]),
        (
            "a sorted file",
            vec![load(in_rows("i = 7")).replace("WITH (", "WITH (sortkey = 'note DESC', bloom, "), delete.clone()],
        ),
        ("a path's column", vec![load_documents("i = 7", "'note'", MARKER), delete_documents.clone()]),
        ("a path's key", vec![load_documents("i % 4 = 0", &format!("'{MARKER}'"), "x"), delete_documents]),
        ("a dropped column", vec![load(in_rows("i = 7")), "ALTER TABLE t DROP COLUMN note".into()]),
        ("a freed extent", vec![load(in_rows("i % 2 = 0")), delete.clone(), "VACUUM (TRUNCATE off) t".into()]),
        ("the tail", vec![load(in_rows("false")), format!("INSERT INTO t VALUES (0, '{MARKER}')"), delete.clone()]),
        (
            "an overflow row",
            vec![load(in_rows("false")), format!("INSERT INTO t VALUES (0, repeat('{MARKER}', 2000))"), delete],
        ),
        (
            "an aborted load",
            vec![
                load(in_rows("false")),
                format!(
                    "BEGIN; INSERT INTO t SELECT i, {} FROM generate_series(1, 5000) i; ROLLBACK",
                    in_rows("i > 300")
                ),
            ],
        ),
    ];
    for method in AO_METHODS {
        let mut session = database.session_using(method);
        session.run("SET search_path = public");
        for (place, steps) in &cases {
            steps.iter().for_each(|step| session.run(step));
            assert!(has_marker(&primary, &mut session), "{place}: the test finds nothing to erase");
            let rows = session.value("SELECT count(*) FROM t");
            assert_eq!(session.lines("SELECT held_rows, held_pages FROM ao.purge('t')"), ["0|0"], "{place}");
            assert!(!has_marker(&primary, &mut session), "{method}: {place}");
            assert_eq!(session.value("SELECT count(*) FROM t"), rows);

            // The checkpoint above lets the standby make a restart point.
            session.run("SELECT pg_current_xact_id()");
            standby.catch_up_with(&primary);
            assert!(!has_marker(&standby, &mut database.on(&standby).session()), "{method}: {place} on the standby");
            session.run("DROP TABLE t");
        }
    }

    let (mut session, mut reader) = (database.session(), database.session());
    session.run(&load(in_rows("i = 7")).replace("WITH", "USING ao_column WITH"));
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    session.run("DELETE FROM t WHERE i = 7");
    assert_eq!(session.lines("SELECT removed_rows, held_rows FROM ao.purge('t')"), ["0|1"]);
    assert_eq!(reader.value("SELECT note FROM t WHERE i = 7"), MARKER);
    reader.run("COMMIT");
    assert_eq!(session.lines("SELECT removed_rows, held_rows FROM ao.purge('t')"), ["1|0"]);

    // A rollback could not bring the column's values back.
    assert_eq!(session.error("BEGIN; ALTER TABLE t DROP COLUMN note; SELECT ao.purge('t')").code, "25001");
}
