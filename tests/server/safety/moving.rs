//! Dumps, template databases, tablespaces and `pg_upgrade` keep rows and options.

use std::env;
use std::path::Path;

use ao_tests::{AO_METHODS, Database, Installation, Run, Server, Session};

use super::{assert_sound, specimen};

const MORE_TABLES: &str = "
    CREATE UNIQUE INDEX ON t (id);
    CREATE TABLE parted (id int PRIMARY KEY, note text) PARTITION BY RANGE (id) WITH (compresstype = zstd, compresslevel = 7);
    CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (500);
    CREATE TABLE high PARTITION OF parted DEFAULT WITH (blocksize = 65536, checksum = false, fillfactor = 70);
    INSERT INTO parted SELECT id, sentence FROM t;
    CREATE UNLOGGED TABLE unlogged AS TABLE parted;
    CREATE TABLE empty ();
    CREATE MATERIALIZED VIEW summary WITH (compresstype = lz4) AS SELECT label, count(*) FROM t GROUP BY label";

fn populate(database: &Database) {
    for method in AO_METHODS {
        let [mut session, mut locker] = [(); 2].map(|()| database.session_using(method));
        specimen::fill(&mut session, "t");
        session.run(MORE_TABLES);
        // A MultiXact that holds a changer.
        locker.run("BEGIN; SELECT FROM t WHERE id = 6 FOR KEY SHARE");
        session.run("UPDATE t SET runs = -1 WHERE id = 6");
        locker.run("COMMIT");
    }
}

/// Each table's access method, options and rows.
fn describe(session: &mut Session) -> Vec<String> {
    let tables = session.lines(
        "SELECT c.oid::regclass, amname, relpersistence, ARRAY(SELECT unnest(reloptions) ORDER BY 1),
                ARRAY(SELECT attname || ' ' || option FROM pg_attribute, unnest(attoptions) option
                      WHERE attrelid = c.oid AND option !~ '^pg_' ORDER BY 1)
         FROM pg_class c JOIN pg_am a ON a.oid = relam
         WHERE amname LIKE 'ao%' AND relkind <> 'p' ORDER BY c.oid::regclass::text",
    );
    assert_eq!(tables.len(), 12, "{tables:#?}");
    let with_rows = |line: String| {
        let table = line.split('|').next().unwrap();
        assert_sound(session, table);
        format!("{line}: {}", session.value(&format!("SELECT count(*), sum(hashtext(rows::text)) FROM {table} rows")))
    };
    tables.into_iter().map(with_rows).collect()
}

/// The copy must also take changes, and find its rows by index.
fn assert_same(copy: &Database, expected: &[String]) {
    assert_eq!(describe(&mut copy.session()), expected);
    for method in AO_METHODS {
        let mut session = copy.session_using(method);
        assert_eq!(session.error("INSERT INTO t (id) VALUES (6)").code, "23505");
        assert_eq!(session.lines("UPDATE t SET id = id WHERE id = 6 RETURNING runs"), ["-1"]);
        session.run("VACUUM t");
    }
    assert_eq!(describe(&mut copy.session()), expected);
}

#[test]
fn dumps_restore() {
    let database = Database::create();
    populate(&database);
    let expected = describe(&mut database.session());

    let plain = database.server().database_with("");
    plain.psql(&database.client("pg_dump").run());
    assert_same(&plain, &expected);

    let directory = tempfile::tempdir().unwrap();
    let (parallel, dump) = (database.server().database_with(""), directory.path().join("dump"));
    database.client("pg_dump").args(["--format=directory", "--jobs=3", "--no-sync", "-f"]).arg(&dump).run();
    parallel.client("pg_restore").args(["--jobs=3", "--exit-on-error", "-d", parallel.name()]).arg(&dump).run();
    assert_same(&parallel, &expected);
}

#[test]
fn copies_of_a_template_and_tables_in_another_tablespace_survive_a_crash() {
    let server = Server::start(&["allow_in_place_tablespaces = on"]);
    let database = server.database();
    populate(&database);
    let expected = describe(&mut database.session());
    let copies = ["file_copy", "wal_log"]
        .map(|strategy| server.database_with(&format!("TEMPLATE {} STRATEGY {strategy}", database.name())));
    copies.iter().for_each(|copy| assert_eq!(describe(&mut copy.session()), expected));
    database.psql("CREATE TABLESPACE other LOCATION ''; ALTER TABLE ALL IN TABLESPACE pg_default SET TABLESPACE other");

    server.crash();
    for copy in copies.iter().chain([&database]) {
        AO_METHODS.iter().for_each(|method| copy.session_using(method).run("INSERT INTO unlogged TABLE parted"));
        assert_same(copy, &expected);
    }
}

/// `make test-upgrade` names an older major and a build for it. Otherwise both clusters are of the same one.
#[test]
fn pg_upgrade_keeps_rows_and_options() {
    let installation = match (env::var_os("OLD_PG_CONFIG"), env::var_os("OLD_LIBRARY")) {
        (Some(pg_config), Some(library)) => Installation::stage(Path::new(&pg_config), Path::new(&library)),
        _ => Installation::current(),
    };
    let old = Server::create(installation, &[]);
    old.resume();
    old.session("postgres").run("CREATE EXTENSION pg_ao");
    let database = old.existing_database("postgres");
    populate(&database);
    let expected = describe(&mut database.session());
    let new = old.upgrade();
    assert_same(&database.on(&new), &expected);
    println!("upgraded from {} to {}", old.installation().major(), new.installation().major());
}
