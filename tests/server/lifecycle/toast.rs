//! An AO table has an empty TOAST table wherever heap has one.

use ao_tests::{AO_METHODS, Database};

use super::{LARGE, has_toast_table};

#[test]
fn a_table_changed_to_heap_takes_large_values() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(&format!(
        "CREATE TABLE filled AS SELECT 1 AS id, {LARGE} AS body;
         CREATE TABLE widened (id int); ALTER TABLE widened ADD body text;
         CREATE TABLE retyped (id int, body int); ALTER TABLE retyped ALTER body TYPE text;
         CREATE TABLE parted (id int, body text) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parted DEFAULT;
         CREATE TEMP TABLE fleeting (id int, body text);
         CREATE UNLOGGED TABLE unlogged (id int, body text);
         CREATE TABLE rewritten (id int, body text); TRUNCATE rewritten;
         CREATE TABLE narrow (id int);
         CREATE MATERIALIZED VIEW kept AS TABLE filled"
    ));
    twins.run("VACUUM FULL rewritten");
    twins.run("REFRESH MATERIALIZED VIEW kept; ALTER MATERIALIZED VIEW kept SET ACCESS METHOD heap; TABLE kept");
    twins.run("ALTER TABLE narrow ADD body text, SET ACCESS METHOD heap");
    for table in ["filled", "widened", "retyped", "part", "fleeting", "unlogged", "rewritten", "narrow"] {
        twins.run(&format!("ALTER TABLE {table} SET ACCESS METHOD heap; INSERT INTO {table} VALUES (2, {LARGE})"));
        twins.run(&format!("SELECT id, md5(body) FROM {table}"));
    }
}

#[test]
fn the_toast_table_stays_empty_and_is_frozen_with_its_table() {
    let database = Database::create();
    for method in AO_METHODS {
        let mut session = database.session_using(method);
        session.run(&format!(
            "CREATE TABLE t USING heap WITH (toast.autovacuum_enabled = off) AS SELECT {LARGE} AS body;
             ALTER TABLE t SET ACCESS METHOD {method}; INSERT INTO t TABLE t;
             CREATE TABLE narrow (id int, code char(3))"
        ));
        assert!(!has_toast_table(&mut session, "narrow"));
        let toast = |columns: &str| {
            format!(
                "SELECT {columns} FROM pg_class WHERE oid = (SELECT reltoastrelid FROM pg_class WHERE oid = 't'::regclass)"
            )
        };
        assert_eq!(session.value(&toast("pg_relation_size(oid), relam, reloptions")), "0|2|{autovacuum_enabled=off}");
        for vacuum in ["VACUUM FREEZE t", "VACUUM FULL t"] {
            let before = session.number(&toast("relfrozenxid"));
            session.run("SELECT pg_current_xact_id()");
            ao_tests::wait_until("the TOAST table is frozen", || {
                session.run(vacuum);
                session.number(&toast("relfrozenxid")) > before
            });
        }
        assert_eq!(session.value("SELECT count(*), min(length(body)) FROM t"), "2|32000");
    }
}
