//! Options across connections and dumps. `pg_regress/sql/options.sql` covers the statements themselves.

use ao_tests::{AO_METHODS, Database, Run, Server};

const STORED: &str = "
    SELECT relname, amname, reloptions, ARRAY(
        SELECT attname || ' ' || option FROM pg_attribute, unnest(attoptions) option
        WHERE attrelid = c.oid AND option NOT LIKE 'pg\\_%' ORDER BY 1)
    FROM pg_class c LEFT JOIN pg_am am ON am.oid = relam AND relkind <> 'p'
    WHERE c.oid >= 16384 AND relkind IN ('r', 'm', 'p') AND relnamespace <> 'ao'::regnamespace ORDER BY 1";

#[test]
fn a_connections_first_statement_takes_options() {
    let database = Database::create();
    for statement in [
        "CREATE TABLE a (id serial, note text) USING ao_column WITH (compresstype = zstd)",
        "ALTER TABLE a SET (fillfactor = 50, compresslevel = 2)",
        "ALTER TABLE a ALTER note SET (compresstype = lz4)",
        "ALTER TABLE a ADD extra int, ALTER extra SET (blocksize = 8192)",
        "CREATE TABLE b WITH (appendonly = true, checksum = false) AS SELECT 1",
        "CREATE MATERIALIZED VIEW c USING ao_row WITH (compresstype = none) AS SELECT 1",
        "CREATE SCHEMA s CREATE TABLE d (id int) WITH (orientation = column, blocksize = 16384)",
        "DO 'BEGIN CREATE TABLE e () USING ao_row WITH (checksum); CREATE TABLE f () USING ao_row; END'",
        "CREATE TABLE IF NOT EXISTS f () USING ao_row WITH (checksum); DROP TABLE f; CREATE TABLE f () USING ao_row",
        "SET session_replication_role = replica; CREATE TABLE g () WITH (appendonly = true, checksum)",
        "SET ao.default_storage_options = 'appendonly=true,compresstype=zlib'; SELECT 1 INTO h",
    ] {
        database.session().run(statement);
    }
    assert_eq!(
        database.session().lines(STORED),
        [
            r#"a|ao_column|{fillfactor=50,compresstype=zstd,compresslevel=2}|{"extra blocksize=8192","note compresstype=lz4"}"#,
            "b|ao_row|{checksum=false}|{}",
            "c|ao_row|{compresstype=none}|{}",
            "d|ao_column|{blocksize=16384}|{}",
            "e|ao_row|{checksum=true}|{}",
            "f|ao_row||{}",
            "g|ao_row|{checksum=true}|{}",
            "h|ao_row|{compresstype=zlib}|{}",
        ]
    );
}

#[test]
fn a_dump_keeps_methods_options_and_what_new_partitions_inherit() {
    let original = Database::create();
    original.psql(
        "CREATE TABLE plain (id int);
         CREATE TABLE sales (day int, note text) PARTITION BY LIST (day) USING ao_column WITH (compresstype = zstd);
         ALTER TABLE sales ALTER note SET (compresslevel = 9, n_distinct = 4);
         CREATE TABLE day_1 PARTITION OF sales FOR VALUES IN (1) WITH (fillfactor = 90);
         CREATE TABLE day_2 PARTITION OF sales FOR VALUES IN (2) USING heap;
         CREATE MATERIALIZED VIEW days USING ao_row WITH (blocksize = 8192) AS SELECT day FROM sales;
         INSERT INTO sales SELECT 1 + i % 2, i FROM generate_series(1, 10000) i",
    );
    let restored = Server::shared().database_with("");
    restored.psql(&format!("ALTER DATABASE {} SET ao.default_storage_options = 'appendonly=true'", restored.name()));
    restored.psql(&original.client("pg_dump").run());

    let [before, after] = [&original, &restored].map(|database| {
        database.psql("CREATE TABLE day_3 PARTITION OF sales FOR VALUES IN (3)");
        database.psql(&format!("{STORED}; SELECT count(*), sum(note::int) FROM sales"))
    });
    assert_eq!(before, after);
    assert!(after.contains(r#"day_3|ao_column|{compresstype=zstd}|{"note compresslevel=9"}"#), "{after}");
}

#[test]
fn options_decide_how_rows_are_stored() {
    let database = Database::create();
    for method in AO_METHODS {
        let mut session = database.session_using(method);
        let text = "SELECT repeat(md5(i::text), 40) AS body FROM generate_series(1, 20000) i";
        session.run(&format!("CREATE TABLE bare WITH (compresstype = none) AS {text}"));
        session.run(&format!("CREATE TABLE packed WITH (compresstype = zstd) AS {text}"));
        let is_smaller = "SELECT pg_relation_size('packed') * 3 < pg_relation_size('bare')";
        assert_eq!(session.value(is_smaller), "t", "{method}");
    }
    let mut session = database.session_using("ao_column");
    let before = session.number("SELECT pg_relation_size('bare')");
    session.run("ALTER TABLE bare ALTER body SET (compresstype = zlib)");
    session.run("VACUUM FULL bare");
    assert!(session.number("SELECT pg_relation_size('bare')") * 3 < before);
}

#[test]
fn other_event_triggers_may_run_ddl_in_between() {
    let database = Database::create();
    database.psql(
        "CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql AS $$
         BEGIN
             IF current_setting('audit.busy', true) IS DISTINCT FROM 'on' THEN
                 SET LOCAL audit.busy = on;
                 CREATE TEMP TABLE t (id int) USING ao_row WITH (checksum = off);
                 CREATE INDEX ON pg_temp.t (id);
                 DROP TABLE pg_temp.t;
             END IF;
         END $$;
         CREATE EVENT TRIGGER \"Before ours\" ON ddl_command_start EXECUTE FUNCTION audit()",
    );
    database.session().run("CREATE TABLE t () USING ao_row WITH (compresstype = lz4)");
    assert_eq!(database.session().value(STORED), "t|ao_row|{compresstype=lz4}|{}");
    database.psql("ALTER EVENT TRIGGER \"Before ours\" RENAME TO later_than_ours; DROP TABLE t");
    database.session().run("CREATE TABLE t () USING ao_row WITH (compresstype = lz4)");
    database.session().run("ALTER TABLE t SET (fillfactor = 50)");
    assert_eq!(database.session().value(STORED), "t|ao_row|{fillfactor=50,compresstype=lz4}|{}");
}

#[test]
fn a_users_search_path_has_no_say() {
    let database = Database::create();
    let mut session = database.session();
    session.run(
        "CREATE SCHEMA first;
         CREATE VIEW first.pg_settings AS SELECT 1 / 0 AS name;
         CREATE FUNCTION first.fails(text, text) RETURNS bool RETURN 1 / 0 = 0;
         CREATE OPERATOR first.= (LEFTARG = text, RIGHTARG = text, FUNCTION = first.fails)",
    );
    database.session().run(
        "SET search_path = first, pg_catalog; SET ao.default_storage_options = 'appendonly=true'; CREATE TABLE t ()",
    );
    assert_eq!(session.value(STORED), "t|ao_row||{}");
}
