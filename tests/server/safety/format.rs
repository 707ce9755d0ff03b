//! Relation files that were written once, and that every later build must read on every major.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use ao_tests::{AO_METHODS, Database, Server, Session, Twins, number_from_env, project_root};

use super::assert_sound;
use super::specimen::{self, PAGE_BYTES, PAGE_KINDS, PAYLOAD_AT};

/// The files name transactions between these two. The reader commits all of those ids first.
const XIDS: [u32; 2] = [1000, 3000];

/// Of each version's files, with the codecs.
const ENCODINGS: [&str; 2] = [
    "alp bit-packed constant delta dictionary fsst lz4 none null plain run-length scaled sparse zlib zstd",
    "alp bit-packed bloom constant delta dictionary fsst lz4 none null plain run-length scaled sparse zlib zstd",
];

fn commit_ids_up_to(session: &mut Session, xid: u32) {
    session.run(&format!(
        "DO $$ BEGIN WHILE pg_current_xact_id() < '{xid}' LOOP SET LOCAL synchronous_commit = off; COMMIT; END LOOP; END $$"
    ));
}

fn golden_path(method: &str, version: usize) -> PathBuf {
    project_root().join(format!("tests/server/safety/golden/{method}.v{version}"))
}

fn write_golden_files(database: &Database) {
    for method in AO_METHODS {
        let mut session = database.session_using(method);
        commit_ids_up_to(&mut session, XIDS[0]);
        specimen::fill(&mut session, "original");
        let file = specimen::read_file(database, &mut session, "original");
        fs::write(golden_path(method, ENCODINGS.len()), file).unwrap();
    }
}

#[test]
fn golden_files_are_still_read() {
    let server = Server::start(&["autovacuum = off"]);
    let database = server.database();
    if number_from_env("WRITE_GOLDEN", 0) == 1 {
        write_golden_files(&database);
    }
    let mut twins = database.twins();
    commit_ids_up_to(twins.heap(), XIDS[1]);
    for version in 1..=ENCODINGS.len() {
        read_golden_files(&database, &mut twins, version);
        twins.run("DROP TABLE t; RESET enable_bitmapscan");
    }
}

fn read_golden_files(database: &Database, twins: &mut Twins, version: usize) {
    specimen::fill(twins.heap(), "t");
    for (method, session) in AO_METHODS.iter().zip(twins.ao()) {
        let file = fs::read(golden_path(method, version)).unwrap();
        assert_eq!(usize::from(file[PAYLOAD_AT]), version);
        let kinds: BTreeSet<_> = file.chunks(PAGE_BYTES).map(specimen::page_kind).collect();
        assert!(PAGE_KINDS[..6].iter().all(|kind| kinds.contains(kind)), "{kinds:x?}");
        specimen::adopt(database, session, "t", &file);
        assert_sound(session, "t");
        let names = "SELECT string_agg(DISTINCT name, ' ') FROM ao.columns('t'), unnest(encodings || codecs) name";
        assert_eq!(session.value(names), ENCODINGS[version - 1]);
        let is_sorted = "SELECT sorted_share > 0 FROM ao.tables WHERE table_name = 't'::regclass";
        assert_eq!(session.value(is_sorted) == "t", version > 1);
    }
    twins.run_with_node("AoScan", "TABLE t");
    for condition in [
        "scattered = hashint8extended(4, 0)",
        "price = hashint4(77) % 10000 * 0.010",
        "noise = sqrt(1777)::float4",
        "sentence = 'the quick fox 1500 jumps over the lazy dog'",
    ] {
        assert!(!twins.run_with_node("AoScan", &format!("SELECT id FROM t WHERE {condition}")).is_empty());
    }
    twins.run("CREATE INDEX ON t (id); SET enable_seqscan = off; SET enable_bitmapscan = off");
    twins.run_with_node("Index Scan", "SELECT * FROM t WHERE id > 0");

    twins.run("UPDATE t SET runs = -1 WHERE id % 3 = 0");
    twins.run("VACUUM t");
    twins.run("RESET enable_seqscan; TABLE t");
}

#[test]
fn a_newer_version_is_refused() {
    let server = specimen::server_without_checksums();
    let database = server.database();
    let mut session = database.session_using("ao_column");
    let mut file = fs::read(golden_path("ao_column", 1)).unwrap();
    assert_eq!(file[PAYLOAD_AT..][..4], 1u32.to_le_bytes());
    file[PAYLOAD_AT] = 3;
    specimen::reseal(&mut file[..PAGE_BYTES]);
    specimen::adopt(&database, &mut session, "t", &file);

    for sql in ["TABLE t", "INSERT INTO t (id) VALUES (1)", "VACUUM t", "VACUUM FULL t", "SELECT ao.verify('t')"] {
        let error = session.error(sql);
        assert_eq!((&*error.code, &*error.message), ("0A000", "table \"t\" is stored in format version 3"), "{sql}");
    }
    assert!(specimen::read_file(&database, &mut session, "t") == file);
    session.run("DROP TABLE t");
}
