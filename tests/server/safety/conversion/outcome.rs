//! What a conversion keeps, changes and refuses.

use ao_tests::{Database, Session};

use super::{leftovers, method_of};

const EVERYTHING: &str = "
    CREATE EXTENSION amcheck;
    CREATE TABLE customers (id int PRIMARY KEY);
    CREATE TABLE orders (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, gone text, customer int REFERENCES customers,
                         note text, twice int GENERATED ALWAYS AS (id * 2) STORED, during int4range, tags int[],
                         EXCLUDE USING gist (during WITH &&)) WITH (autovacuum_enabled = off, toast.autovacuum_enabled = off);
    CREATE TABLE lines (order_id int REFERENCES orders ON DELETE CASCADE);
    INSERT INTO customers VALUES (1);
    INSERT INTO orders (gone, customer, note, during, tags)
        SELECT 'gone', 1, CASE i WHEN 7 THEN (SELECT string_agg(md5(j::text), '') FROM generate_series(1, 1000) j)
                          ELSE 'note ' || i END, int4range(i, i + 1), ARRAY[i % 10] FROM generate_series(1, 2000) i;
    INSERT INTO lines VALUES (1), (2);
    ALTER TABLE orders DROP gone, ADD added int DEFAULT 7, CLUSTER ON orders_pkey;
    CREATE UNIQUE INDEX by_note ON orders (md5(note) DESC) INCLUDE (twice) WITH (fillfactor = 50) WHERE id > 5;
    CREATE INDEX ON orders USING gin (tags); CREATE INDEX ON orders USING hash (twice);
    CREATE INDEX ON orders USING gist (to_tsvector('simple', left(note, 9)) tsvector_ops (siglen = 24));
    CREATE FUNCTION key_of(orders) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1.id; END';
    CREATE INDEX ON orders (key_of(orders));
    CREATE VIEW recent AS SELECT id FROM orders WHERE id > 1990; GRANT SELECT ON orders TO PUBLIC;
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''fired''; END';
    CREATE TRIGGER refuse AFTER INSERT OR TRUNCATE ON orders EXECUTE FUNCTION refuse();
    CREATE PUBLICATION sales FOR TABLE orders; CREATE STATISTICS pairs ON id, twice FROM orders; ANALYZE orders";

fn identity(session: &mut Session) -> Vec<Vec<String>> {
    let queries = [
        "SELECT oid, reltype, relacl, reloptions, reltuples FROM pg_class WHERE relname = 'orders'",
        "SELECT t.relname, t.reloptions, i.indexrelid::regclass FROM pg_class c JOIN pg_class t ON t.oid = c.reltoastrelid
         JOIN pg_index i ON indrelid = t.oid JOIN pg_depend ON (objid, refobjid) = (t.oid, c.oid) WHERE c.relname = 'orders'",
        "SELECT i::text FROM pg_index i WHERE indrelid = 'orders'::regclass ORDER BY indexrelid",
        "SELECT oid FROM pg_trigger UNION ALL SELECT oid FROM pg_constraint UNION ALL SELECT oid FROM pg_publication_rel ORDER BY 1",
        "SELECT s::text FROM pg_stats s WHERE schemaname = 'public' ORDER BY 1",
        "SELECT count(*) FROM pg_class UNION ALL SELECT count(*) FROM pg_type UNION ALL SELECT count(*) FROM pg_stats_ext",
        "SELECT md5(o::text) FROM orders o ORDER BY id",
        "TABLE recent ORDER BY 1",
        "SET LOCAL enable_seqscan = off; SELECT id FROM orders WHERE tags @> '{3}' AND during && '[1,50)' ORDER BY 1",
        "SET LOCAL enable_seqscan = off; SELECT id FROM orders WHERE twice = 18 OR key_of(orders) = 4 ORDER BY 1",
        "SET LOCAL enable_seqscan = off; SELECT id FROM orders WHERE to_tsvector('simple', left(note, 9)) @@ '77'",
        "SELECT bt_index_check('by_note', true), bt_index_check('orders_pkey', true)",
    ];
    queries.map(|query| session.lines(query)).into()
}

#[test]
fn a_table_keeps_its_identity_there_and_back() {
    let database = Database::create();
    let mut session = database.session();
    session.run(EVERYTHING);
    session.run("SET default_transaction_isolation = serializable");
    let before = identity(&mut session);
    for method in ["ao_column", "ao_row", "heap"] {
        session.run(&format!("CALL ao.convert('orders', '{method}')"));
        assert_eq!(method_of(&mut session, "orders"), method);
        assert_eq!(identity(&mut session), before, "as {method}");
        for (change, code) in [
            ("UPDATE orders SET note = 'note 8' WHERE id = 9", "23505"),
            ("UPDATE orders SET during = '[1,3)' WHERE id = 9", "23P01"),
            ("INSERT INTO lines VALUES (0)", "23503"),
            ("INSERT INTO orders DEFAULT VALUES", "P0001"),
        ] {
            assert_eq!(session.error(change).code, code, "{change}");
        }
        assert_eq!(session.try_rows("BEGIN; DROP EXTENSION pg_ao").is_ok(), method == "heap");
        session.run("ROLLBACK");
    }
}

#[test]
fn options_follow_the_rules_of_alter_table() {
    let database = Database::create();
    let mut session = database.session();
    session.run(
        "CREATE TABLE t AS SELECT md5(i::text) || repeat('x', i % 90) AS a, repeat(i::text, 30) AS b FROM generate_series(1, 3000) i;
         CREATE MATERIALIZED VIEW m AS TABLE t; CREATE UNLOGGED TABLE u AS TABLE t; CREATE INDEX ON u (a)",
    );
    let stored = "SELECT options, tail_rows, (SELECT array_agg(codecs::text) FROM ao.columns('t')) FROM ao.tables";
    session.run("CALL ao.convert('t', 'ao_column', 'compresstype = zlib')");
    assert_eq!(session.value(stored), r#"{compresstype=zlib}|0|{"{zlib}","{zlib}"}"#);
    session.run("ALTER TABLE t ALTER b SET (compresstype = zstd)");
    session.run("CALL ao.convert('t', 'ao_column', 'compresstype = lz4, checksum')");
    assert_eq!(session.value(stored), r#"{compresstype=lz4,checksum=true}|0|{"{lz4}","{zstd}"}"#);
    session.run("CALL ao.convert('t', 'ao_column', 'checksum')");
    assert_eq!(session.notices(), ["NOTICE: \"t\" is stored that way already"]);
    session.run("CALL ao.convert('t', 'heap')");
    let ours = "SELECT reloptions, attoptions::text ~ 'compress' IS TRUE FROM pg_class, pg_attribute
                WHERE (relname, attrelid, attname) = ('t', oid, 'b')";
    assert_eq!(session.value(ours), "|f");
    for table in ["m", "u"] {
        session.run(&format!("DO $$ BEGIN CALL ao.convert('{table}', 'ao_row'); END $$"));
        assert_eq!(session.value(&format!("SELECT rows FROM ao.table_summary('{table}')")), "3000");
    }
    let init_forks = "SELECT bool_and(pg_relation_size(oid, 'init') > 0) FROM pg_class WHERE relname = 'u_a_idx'";
    assert_eq!(session.value(init_forks), "t");
}

#[test]
fn what_cannot_be_done_is_refused() {
    let database = Database::create();
    let mut session = database.session();
    session.run(
        "CREATE TABLE t (id int); CREATE PUBLICATION p FOR TABLE t; CREATE VIEW v AS TABLE t; CREATE TEMP TABLE own ();
         CREATE TABLE ranged (id int); CREATE INDEX ON ranged USING brin (id);
         CREATE TABLE numbered (id int) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF numbered FOR VALUES FROM (0) TO (9)",
    );
    for (sql, message) in [
        ("CALL ao.convert('t', 'btree')", "cannot convert to access method"),
        ("CALL ao.convert('t', NULL)", "may be null"),
        ("CALL ao.convert('t', 'heap', 'checksum = off')", "only for append-optimized"),
        ("CALL ao.convert('t', 'ao_row', 'compresslevel = 99')", "invalid value"),
        ("CALL ao.convert('t', 'ao_row', 'appendonly')", "only for CREATE TABLE"),
        ("CALL ao.convert('t', 'ao_row', 'fillfactor = 50')", "invalid options"),
        ("CALL ao.convert('t', 'ao_row', 'checksum), SET (checksum')", "invalid options"),
        ("CALL ao.convert('t', 'ao_row', 'checksum); ALTER TABLE t SET (checksum')", "invalid options"),
        ("CALL ao.convert('t', 'ao_row', 'decoded = false')", "be in publication"),
        ("CALL ao.convert('ranged', 'ao_row')", "BRIN"),
        ("CALL ao.convert('v', 'ao_row')", "is not a table"),
        ("CALL ao.convert('own', 'ao_row')", "it is temporary"),
        ("CALL ao.convert('pg_proc', 'ao_row')", "it is a catalog"),
        ("SELECT 1; CALL ao.convert('t', 'ao_row')", "inside a transaction block"),
        ("CALL ao.convert_partitions('t', '1 day')", "is not a partitioned table"),
        ("CALL ao.convert_partitions('numbered', '1 day')", "ranges of time"),
        ("CREATE TRIGGER x AFTER INSERT ON t EXECUTE FUNCTION ao.log_change(); INSERT INTO t VALUES (1)", "only for"),
    ] {
        let error = session.error(sql);
        assert!(error.message.contains(message), "{sql}: {error}");
    }
    session.run("SET default_transaction_read_only = on");
    assert_eq!(session.error("CALL ao.convert('t', 'ao_row')").code, "25006");
    assert_eq!(leftovers(&mut session), [""; 0]);
}

#[test]
fn an_owner_may_convert_and_gains_nothing() {
    let database = Database::create();
    let (mut admin, mut owner, role) = (database.session(), database.session(), format!("{}_owner", database.name()));
    admin.run(&format!(
        "CREATE ROLE {role}; CREATE TABLE others (id int); GRANT ALL ON others TO {role};
         CREATE TABLE t AS SELECT generate_series(1, 100) AS id; ALTER TABLE t OWNER TO {role};
         ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id < 10);
         CREATE FUNCTION watch(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql
             AS 'BEGIN ASSERT current_user = ''{role}''; RETURN id; END';
         CREATE INDEX ON t (watch(id))"
    ));
    owner.run(&format!("SET SESSION AUTHORIZATION {role}"));
    assert_eq!(owner.error("CALL ao.convert('others', 'ao_row')").code, "42501");
    owner.run("CALL ao.convert('t', 'ao_row')");
    admin.run("CALL ao.convert('t', 'ao_column')");
    assert_eq!([&mut owner, &mut admin].map(|session| session.number("SELECT count(*) FROM t")), [9, 100]);
    assert_eq!(admin.value("SELECT current_user"), "postgres");
}

#[test]
fn only_partitions_that_ended_long_enough_ago_are_converted() {
    let database = Database::create();
    let mut session = database.session();
    for kind in ["timestamptz", "timestamp", "date"] {
        session.run(&format!(
            "DROP TABLE IF EXISTS metrics; CREATE TABLE metrics (at {kind}, site int) PARTITION BY RANGE (at);
             CREATE TABLE old PARTITION OF metrics FOR VALUES FROM (MINVALUE) TO (current_date - 20) PARTITION BY LIST (site);
             CREATE TABLE old_sites PARTITION OF old DEFAULT;
             CREATE TABLE year PARTITION OF metrics FOR VALUES FROM (current_date - 20) TO (current_date + 300) PARTITION BY RANGE (at);
             CREATE TABLE ended PARTITION OF year FOR VALUES FROM (current_date - 20) TO (current_date - 10);
             CREATE TABLE lately PARTITION OF year FOR VALUES FROM (current_date - 10) TO (current_date - 2);
             CREATE TABLE rest PARTITION OF year DEFAULT;
             CREATE TABLE future PARTITION OF metrics FOR VALUES FROM (current_date + 300) TO (MAXVALUE);
             CREATE INDEX ON metrics (at); INSERT INTO metrics SELECT current_date - i, i FROM generate_series(1, 30) i"
        ));
        session.notices();
        for expected in [&["NOTICE: converted \"old_sites\"", "NOTICE: converted \"ended\""][..], &[]] {
            session.run("CALL ao.convert_partitions('metrics', interval '5 days')");
            assert_eq!(session.notices(), expected);
        }
        assert_eq!(
            session.value("SELECT count(*), sum(rows) FROM ao.tables WHERE access_method = 'ao_column'"),
            "2|20"
        );
    }
    session.run("CALL ao.convert('metrics', 'ao_row')");
    assert_eq!(session.value("SELECT count(*), sum(rows) FROM ao.tables WHERE access_method = 'ao_row'"), "5|30");
}
