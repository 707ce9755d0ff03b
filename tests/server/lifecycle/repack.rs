//! pg_repack, and other tools that swap files.

use std::thread;

use ao_tests::{AO_METHODS, Database, METHODS, Run, Server, Session};

use super::{LARGE, swap_files};

/// A table's method, and its own options and those of its columns.
fn storage(session: &mut Session, table: &str) -> String {
    session.value(&format!(
        "SELECT amname, reloptions, ARRAY(SELECT attname || ' ' || option FROM pg_attribute, unnest(attoptions) option
                                          WHERE attrelid = c.oid AND option !~ '^pg_' ORDER BY 1)
         FROM pg_class c JOIN pg_am a ON a.oid = relam WHERE c.oid = '{table}'::regclass"
    ))
}

#[test]
fn pg_repack_keeps_rows_and_storage_under_any_default_method() {
    if !Server::shared().installation().binaries().join("pg_repack").exists() {
        return eprintln!("skipped: only Debian's PostgreSQL has a package of pg_repack");
    }
    // It waits for every older transaction of its server.
    let server = Server::start(&["autovacuum = off"]);
    let database = server.database();
    let mut twins = database.twins();
    twins.heap().run("CREATE EXTENSION pg_repack");
    twins.run(&format!(
        "CREATE TABLE narrow (id int PRIMARY KEY, v int); INSERT INTO narrow SELECT i, i FROM generate_series(1, 5000) i;
         CREATE TABLE wide (id int PRIMARY KEY, gone text, note text); CREATE INDEX ON wide (left(note, 9));
         INSERT INTO wide SELECT i, 'gone', repeat('note ', 20) || i FROM generate_series(1, 5000) i;
         ALTER TABLE wide DROP gone, ADD added int DEFAULT 7;
         UPDATE wide SET note = {LARGE} WHERE id = 1; DELETE FROM wide WHERE id % 3 = 0"
    ));
    for session in twins.ao() {
        session.run("ALTER TABLE wide SET (compresstype = lz4), ALTER note SET (compresstype = zlib)");
    }
    let describe = || METHODS.map(|method| storage(&mut database.session(), &format!("{method}.wide")));
    let before = describe();

    for default in ["heap", "ao_column"] {
        let file = "SELECT pg_relation_filenode('wide')";
        let old_file = twins.ao_column().value(file);
        let mut pg_repack = database.client("pg_repack");
        pg_repack.env("PGOPTIONS", format!("-c default_table_access_method={default}")).arg("--no-kill-backend");
        thread::scope(|scope| {
            let tool = scope.spawn(|| pg_repack.args(["-d", database.name()]).run());
            for id in (10_000..).take_while(|_| !tool.is_finished()) {
                twins.run(&format!(
                    "INSERT INTO wide VALUES ({id}, 'new') ON CONFLICT DO NOTHING;
                     UPDATE wide SET added = added + 1 WHERE id = {id} % 5000; DELETE FROM wide WHERE id = {id} - 5"
                ));
                thread::sleep(std::time::Duration::from_millis(10));
            }
        });
        assert_ne!(twins.ao_column().value(file), old_file);
        assert_eq!(describe(), before);
        assert_eq!(
            twins.ao_column().value("SELECT codecs FROM ao.columns('wide') WHERE column_name = 'note'"),
            "{zlib}"
        );
        for _ in 0..2 {
            twins.run("TABLE narrow");
            twins.run("TABLE wide");
            twins.run("SELECT * FROM wide JOIN narrow USING (id) WHERE id = 5");
            twins
                .ao()
                .iter_mut()
                .for_each(|session| assert_eq!(session.lines("SELECT * FROM ao.verify('wide')"), [""; 0]));
            twins.run("DELETE FROM wide WHERE id IN (SELECT id FROM wide WHERE id > 5 ORDER BY id LIMIT 500)");
            twins.run("VACUUM wide");
        }
    }
}

/// The statements are those of pg_repack, each on a new connection.
#[test]
fn a_working_copy_is_stored_as_its_original() {
    let database = Database::create();
    let mut session = database.session();
    session.run(
        "CREATE SCHEMA repack; CREATE TABLE plain (id int, note text);
         CREATE TABLE packed (id int, note text) USING ao_row WITH (compresstype = lz4);
         ALTER TABLE packed ALTER note SET (compresstype = zstd)",
    );
    for defaults in
        ["default_table_access_method = ao_column", "ao.default_storage_options = 'appendonly=true,checksum=off'"]
    {
        for (table, options) in [("plain", ""), ("packed", "compresstype = lz4,")] {
            let oid = session.value(&format!("SELECT '{table}'::regclass::oid"));
            for create in
                [format!("table_{oid} WITH ({options} oids = false) AS TABLE {table}"), format!("log_{oid} ()")]
            {
                database.session().run(&format!("SET {defaults}; CREATE TABLE repack.{create}"));
            }
            assert_eq!(storage(&mut session, &format!("repack.table_{oid}")), storage(&mut session, table));
            assert_eq!(storage(&mut session, &format!("repack.log_{oid}")), "heap||{}");
            session.run(&format!("DROP TABLE repack.table_{oid}, repack.log_{oid}"));
        }
    }
}

#[test]
fn no_tool_can_swap_a_file_between_heap_and_an_ao_table() {
    let database = Database::create();
    let mut session = database.session();
    for (id, method) in METHODS.iter().enumerate() {
        session.run(&format!("CREATE TABLE {method} USING {method} AS SELECT {id} AS id"));
    }
    for method in AO_METHODS {
        let swap = swap_files("heap", method);
        for transaction in [
            swap.clone(),
            format!("BEGIN; {swap}; PREPARE TRANSACTION '{}'", database.name()),
            format!("BEGIN; SAVEPOINT s; {swap}; RELEASE s; DROP TABLE heap; COMMIT"),
            format!("CREATE TABLE copy (id int) USING {method}; {}", swap_files("heap", "copy")),
        ] {
            assert!(session.error(&transaction).message.starts_with("cannot swap the files of"), "{transaction}");
        }
        // What was refused or rolled back does not count against a later transaction.
        session.run(&format!(
            "BEGIN; SAVEPOINT s; {swap}; ROLLBACK TO s; GRANT SELECT ON heap, {method} TO PUBLIC; COMMIT"
        ));
    }
    session.run(&swap_files("ao_row", "ao_column"));
    assert_eq!(session.value("SELECT * FROM heap, ao_row, ao_column"), "0|2|1");
}
