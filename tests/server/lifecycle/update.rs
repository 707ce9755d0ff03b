//! A cluster that release 0.1.0 wrote, before and after `ALTER EXTENSION pg_ao UPDATE`.

use std::fs;

use ao_tests::{AO_METHODS, Database, Installation, Run, Server, project_root, released_file};

use super::{LARGE, has_toast_table, swap_files};

const NO_HISTORY: &str = "skipped: release 0.1.0 is read from the git history, which this copy of the project lacks";

/// Each has a text column, and so lacks a TOAST table.
const SPARE_TABLES: [&str; 5] = ["altered", "early", "late", "once_ao", "untouched"];

/// A running server of the release, with tables in the database `postgres`.
fn written_by_release() -> Option<Server> {
    let server = Server::create(Installation::released()?, &["autovacuum = off"]);
    server.resume();
    fill(&server.existing_database("postgres"));
    Some(server)
}

fn fill(database: &Database) {
    database.psql("CREATE EXTENSION pg_ao VERSION '0.1.0'");
    let mut twins = database.twins();
    twins.run(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, price numeric, note text);
         INSERT INTO t SELECT i, i * 0.25, 'note ' || i % 100 FROM generate_series(1, 20000) i;
         UPDATE t SET note = {LARGE} WHERE id = 1; DELETE FROM t WHERE id % 10 = 0;
         CREATE TABLE parted (id int, note text) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parted DEFAULT;
         INSERT INTO parted SELECT id, note FROM t WHERE id < 500;
         CREATE MATERIALIZED VIEW notes AS SELECT DISTINCT note FROM t"
    ));
    for table in SPARE_TABLES {
        twins.run(&format!("CREATE TABLE {table} AS SELECT 1 AS id, 'small' AS note"));
    }
    twins.run("CREATE INDEX altered_id ON altered (id); ALTER TABLE once_ao SET ACCESS METHOD heap");
}

fn swap_as_pg_repack_did(database: &Database) {
    for (table, method, copy) in [("holds_heap", "ao_column", "heap"), ("holds_ao", "heap", "ao_column")] {
        let rows = "SELECT generate_series(1, 5000) AS id";
        database.psql(&format!(
            "CREATE TABLE {table} USING {method} AS {rows}; CREATE TABLE copy USING {copy} AS {rows};
             {}; DROP TABLE copy",
            swap_files(table, "copy")
        ));
    }
}

/// `spare` is turned into heap.
fn use_tables(database: &Database, spare: &str) {
    let mut twins = database.twins();
    // Statements with weak locks, the last of them beside a strong one.
    twins.run("ALTER TABLE t ALTER note SET STATISTICS 50, SET (parallel_workers = 2)");
    twins.run("ALTER TABLE parted DISABLE TRIGGER ALL; LOCK altered; ALTER TABLE altered CLUSTER ON altered_id");
    twins.run(&format!(
        "ALTER TABLE {spare} SET ACCESS METHOD heap; INSERT INTO {spare} VALUES (2, {LARGE}); TABLE {spare}"
    ));
    twins.run("INSERT INTO t SELECT id + (SELECT max(id) FROM t), price, note FROM t WHERE id < 2000");
    twins.run("UPDATE t SET price = price + 1 WHERE id % 7 = 0; DELETE FROM t WHERE id % 1000 = 3");
    twins.run("VACUUM ANALYZE t");
    twins.run_with_node("AoAggregate", "SELECT note, count(*), sum(price) FROM t GROUP BY note");
    for query in ["TABLE t", "SELECT * FROM t WHERE id = 1", "TABLE parted", "TABLE notes"] {
        twins.run(query);
    }
    for session in twins.ao() {
        assert_eq!(session.lines("SELECT * FROM ao.verify('t')"), [""; 0]);
        let counts = "SELECT (SELECT count(*) FROM t), rows, (SELECT count(*) FROM ao.salvage(NULL::t))
                      FROM ao.tables WHERE table_name = 't'::regclass";
        assert!(session.rows(counts)[0].windows(2).all(|pair| pair[0] == pair[1]));
    }
}

/// Every object of the extension, with its definition and its rights.
fn schema(database: &Database) -> Vec<String> {
    database.session().lines(
        "SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::text),
                (SELECT pg_get_functiondef(oid) || coalesce(proacl::text, '') FROM pg_proc WHERE oid = objid),
                (SELECT pg_get_viewdef(oid) || coalesce(relacl::text, '') FROM pg_class WHERE oid = objid),
                (SELECT nspacl FROM pg_namespace WHERE oid = objid),
                (SELECT (evtevent, evtenabled, evttags, evtfoid::regproc) FROM pg_event_trigger WHERE oid = objid), extversion
         FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
         WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e' AND extname = 'pg_ao' ORDER BY 1",
    )
}

fn recover_as_the_manual_says(database: &Database, table: &str, file_method: &str, own_method: &str) {
    let manual = fs::read_to_string(project_root().join("docs/operations.md")).unwrap();
    let section = manual.split_once("### A swapped file").unwrap().1;
    let script = section.split_once("```pgsql\n").unwrap().1.split_once("```").unwrap().0;
    database
        .psql(&format!("\\set name {table}\n\\set file_method {file_method}\n\\set own_method {own_method}\n{script}"));
    assert_eq!(database.session().value(&format!("SELECT count(*), sum(id) FROM {table}")), "5000|12502500");
}

#[test]
fn a_cluster_of_the_last_release_works_before_and_after_the_update() {
    let Some(old) = written_by_release() else { return eprintln!("{NO_HISTORY}") };
    swap_as_pg_repack_did(&old.existing_database("postgres"));
    let directory = tempfile::tempdir().unwrap();
    old.leave_data(&directory.path().join("data"));
    let server = Server::adopt(&directory.path().join("data"));
    server.configure(&["wal_level = logical"]);
    server.resume();
    let database = server.existing_database("postgres");
    let mut session = database.session();

    use_tables(&database, "early");
    let swaps = [
        "append-optimized table \"holds_heap\" has the file of a heap table",
        "table \"holds_ao\" has the file of an append-optimized table",
    ];
    assert_eq!(session.error("TABLE holds_heap").message, swaps[0]);
    assert_eq!(session.error("SELECT ao.verify('holds_ao')").message, swaps[1]);
    assert_eq!(session.value("SELECT rows IS NULL FROM ao.tables WHERE table_name = 'holds_heap'::regclass"), "t");
    assert!(!has_toast_table(&mut session, "ao_row.t") && !has_toast_table(&mut session, "ao_row.once_ao"));

    let mut writer = database.session();
    let write = "INSERT INTO ao_row.untouched SELECT 2, string_agg(md5(i::text), '') FROM generate_series(1, 5000) i";
    writer.run("CREATE PUBLICATION changes FOR TABLE ao_row.untouched");
    assert_eq!(writer.error(write).hint, "Run ALTER EXTENSION pg_ao UPDATE.");

    session.run("ALTER EXTENSION pg_ao UPDATE");
    writer.run("SELECT pg_create_logical_replication_slot('reader', 'pgoutput', true)");
    writer.run(write);
    let sent = "pg_logical_slot_get_binary_changes('reader', NULL, NULL, 'proto_version', '1', 'publication_names', 'changes')";
    assert!(writer.number(&format!("SELECT max(length(data)) FROM {sent}")) > 160_000);
    writer.run("DROP PUBLICATION changes; DELETE FROM ao_row.untouched WHERE id = 2");
    let warnings = session.notices();
    assert!(warnings.len() == 2 && warnings.iter().zip(swaps).all(|(text, swap)| text.contains(swap)), "{warnings:?}");
    assert_eq!(schema(&database), schema(&server.database()));
    for method in AO_METHODS {
        for table in SPARE_TABLES.iter().chain(&["t", "part", "notes"]) {
            assert!(has_toast_table(&mut session, &format!("{method}.{table}")), "{method}.{table}");
        }
    }
    use_tables(&database, "late");
    database.twins().run(&format!("INSERT INTO once_ao VALUES (2, {LARGE}); TABLE once_ao"));
    recover_as_the_manual_says(&database, "holds_heap", "heap", "ao_column");
    recover_as_the_manual_says(&database, "holds_ao", "ao_column", "heap");

    let restored = server.database_with("");
    restored.psql(&database.client("pg_dump").run());
    use_tables(&restored, "untouched");
}

#[test]
fn pg_upgrade_takes_a_cluster_of_the_last_release() {
    let Some(old) = written_by_release() else { return eprintln!("{NO_HISTORY}") };
    let server = old.upgrade();
    let database = server.existing_database("postgres");
    use_tables(&database, "early");
    database.psql("ALTER EXTENSION pg_ao UPDATE");
    assert!(has_toast_table(&mut database.session(), "ao_column.t"));
    use_tables(&database, "late");
}

#[test]
fn the_released_script_never_changes() {
    let path = "sql/pg_ao--0.1.0.sql";
    let Some(released) = released_file(path) else { return eprintln!("{NO_HISTORY}") };
    assert!(fs::read(project_root().join(path)).unwrap() == released);
}
