//! What a replication slot shows of AO tables, and the tables that it cannot show.

use ao_tests::{AO_METHODS, Database, METHODS, Server, Session};

use super::assert_clean_log;

const NOISE: &str = "CREATE FUNCTION noise(bytes int) RETURNS text LANGUAGE sql
                     RETURN (SELECT left(string_agg(md5(i::text), ''), bytes) FROM generate_series(0, bytes / 32) i)";

fn logical_server() -> Server {
    Server::start(&["wal_level = logical", "autovacuum = off", "wal_consistency_checking = 'heap, heap2'"])
}

/// Runs each step on every method, recovers from a crash, and compares what `test_decoding` then prints.
fn assert_decoded_as_heap(steps: &[&str]) {
    let server = logical_server();
    let database = server.database();
    database.session().run(NOISE);
    database.session().run("SELECT pg_create_logical_replication_slot('reader', 'test_decoding')");
    let mut twins = database.twins();
    steps.iter().for_each(|sql| _ = twins.run(sql));
    server.crash();

    let mut session = database.session();
    session.run("CREATE TEMP TABLE changes AS SELECT data FROM pg_logical_slot_get_changes('reader', NULL, NULL)");
    let [heap, ours @ ..] = METHODS.map(|method| {
        session.lines(&format!(
            "SELECT left(change, 200), md5(change) FROM changes, replace(data, 'table {method}.', '') change
             WHERE starts_with(data, 'table {method}.') ORDER BY 1, 2"
        ))
    });
    assert!(heap.len() >= steps.len());
    for changes in ours {
        assert_eq!(heap.iter().zip(&changes).find(|(heap, ours)| heap != ours), None);
        assert_eq!(heap.len(), changes.len());
    }
    assert_clean_log(&server);
}

#[test]
fn each_write_is_decoded_as_on_heap() {
    let mut steps = vec![
        "CREATE TABLE t (id int PRIMARY KEY, gone text, code text NOT NULL, amount numeric(8, 2), at date,
                         twice int GENERATED ALWAYS AS (2 * id) STORED);
         CREATE UNIQUE INDEX by_code ON t (code); ALTER TABLE t DROP gone",
        "CREATE TABLE empty (); INSERT INTO empty DEFAULT VALUES; DELETE FROM empty",
        "ALTER TABLE empty REPLICA IDENTITY FULL; INSERT INTO empty DEFAULT VALUES; DELETE FROM empty",
        "CREATE TABLE made AS SELECT i FROM generate_series(1, 300) i; UPDATE made SET i = 0 WHERE i = 1",
        "CREATE UNLOGGED TABLE unlogged AS SELECT 1 AS i",
    ];
    for identity in [
        "ALTER TABLE t REPLICA IDENTITY DEFAULT",
        "ALTER TABLE t REPLICA IDENTITY USING INDEX by_code",
        "ALTER TABLE t REPLICA IDENTITY FULL",
        "ALTER TABLE t REPLICA IDENTITY NOTHING",
    ] {
        steps.extend([
            identity,
            "INSERT INTO t SELECT i, 'c' || i, nullif(i % 9, 0) / 4.0 FROM generate_series(1, 400) i;
             UPDATE t SET at = '2020-01-01' WHERE id IN (1, 399); DELETE FROM t WHERE id IN (2, 398)",
            "COPY t (id, code) FROM PROGRAM 'seq 1001 2100 | sed s/.*/\\&,c\\&/' (FORMAT csv)",
            "ALTER TABLE t ADD added text DEFAULT 'missing'",
            "UPDATE t SET id = -id WHERE id IN (3, 397); UPDATE t SET code = code || 'x' WHERE id IN (4, 396)",
            "INSERT INTO t VALUES (5, 'c5'), (500, 'c500') ON CONFLICT (id) DO UPDATE SET amount = 1",
            "INSERT INTO t VALUES (6, 'c6'), (501, 'c501') ON CONFLICT DO NOTHING",
            "MERGE INTO t USING (VALUES (7), (8), (502)) s (id) ON t.id = s.id WHEN MATCHED AND s.id = 7 THEN DELETE
             WHEN MATCHED THEN UPDATE SET amount = NULL WHEN NOT MATCHED THEN INSERT VALUES (s.id, 'merged')",
            "BEGIN; DELETE FROM t WHERE id = 9 RETURNING id; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT",
            "SELECT FROM t WHERE id = 10 FOR UPDATE",
            "VACUUM (TRUNCATE false) t",
            "DELETE FROM t WHERE id % 3 = 0",
            "CLUSTER t USING t_pkey; ALTER TABLE t DROP added, ALTER amount TYPE numeric(9, 3) USING amount + 0",
            "TRUNCATE t",
        ]);
    }
    assert_decoded_as_heap(&steps);
}

#[test]
fn large_rows_are_decoded_as_on_heap() {
    let wide = (0..300).map(|index| format!("noise(300) AS c{index}")).collect::<Vec<_>>().join(", ");
    assert_decoded_as_heap(&[
        "CREATE TABLE t (id int, raw text, packed text); ALTER TABLE t ALTER raw SET STORAGE EXTERNAL",
        // Every size around the most that one record holds.
        "INSERT INTO t SELECT i, repeat('x', i) FROM generate_series(65510, 65530) i",
        "COPY t (id, raw) FROM PROGRAM 'for i in 1 30000 30001 30002 $(seq 65510 65530) 2; do printf \"$i\\t%0${i}d\\n\" 0; done'",
        "INSERT INTO t VALUES (3, noise(2000000), repeat(noise(500), 20000)), (4, NULL, repeat('y', 5000))",
        "CREATE TABLE toasted USING heap AS SELECT * FROM t WHERE id IN (3, 4); INSERT INTO t TABLE toasted",
        "ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET raw = noise(70000), packed = noise(80000) WHERE id = 3",
        "DELETE FROM t WHERE id < 5",
        &format!("CREATE TABLE wide AS SELECT {wide}"),
    ]);
}

#[test]
fn a_row_that_no_record_can_hold_is_refused() {
    let server = logical_server();
    let mut session = server.database().session();
    let columns = (0..1100).map(|index| format!("''::name AS c{index}")).collect::<Vec<_>>().join(", ");
    let create = |options| format!("CREATE TABLE t USING ao_row {options} AS SELECT {columns}");
    assert_eq!(session.error(&create("")).message, "row of table \"t\" is too big for logical decoding");
    session.run(&create("WITH (decoded = false)"));
}

fn wal_bytes(session: &mut Session, sql: &str) -> i64 {
    let start = session.value("SELECT pg_current_wal_insert_lsn()");
    session.run(sql);
    session.number(&format!("SELECT pg_current_wal_insert_lsn() - '{start}'"))
}

#[test]
fn only_a_decoded_table_pays_for_it() {
    let load = |server: &Server, clauses: &str| {
        let mut session = server.database().session();
        session.run(&format!("CREATE TABLE t (id int, note text DEFAULT 'some words of a note') {clauses}"));
        wal_bytes(&mut session, "COPY t (id) FROM PROGRAM 'seq 30000'")
    };
    let [logical, replica] = ["logical", "replica"].map(|level| Server::start(&[&format!("wal_level = {level}")]));
    let heap = load(&logical, "USING heap");
    assert!(load(&logical, "USING ao_column") * 10 < heap * 13);
    assert!(load(&logical, "USING ao_column WITH (decoded = false)") * 5 < heap);
    assert!(load(&replica, "USING ao_column") * 5 < heap);
}

#[test]
fn changes_of_many_rows_log_little_more_than_on_heap() {
    let server = Server::start(&["wal_level = logical", "autovacuum = off"]);
    let database = server.database();
    let [heap, ours @ ..] = METHODS.map(|method| {
        let mut session = database.session_using(method);
        session.run("CREATE TABLE t (id bigint PRIMARY KEY, v int, note text)");
        [
            "INSERT INTO t SELECT i, i, 'some words of a note' FROM generate_series(1, 10000) i",
            "UPDATE t SET v = 0",
            "DELETE FROM t",
        ]
        .map(|sql| wal_bytes(&mut session, sql))
    });
    for bytes in ours {
        let is_within = |at: usize, percent| bytes[at] * 100 <= heap[at] * percent;
        assert!(is_within(0, 130) && is_within(1, 130) && is_within(2, 140), "{bytes:?}, and {heap:?} on heap");
    }
}

/// Two servers that subscribe to each other rely on it.
#[test]
fn a_change_keeps_its_origin() {
    let server = logical_server();
    let mut session = server.database().session();
    session.run("CREATE TABLE t (id int PRIMARY KEY) USING ao_column; SELECT pg_replication_origin_create('afar')");
    session.run("SELECT pg_create_logical_replication_slot('reader', 'test_decoding')");
    let changes = |id| format!("INSERT INTO t VALUES ({id}); UPDATE t SET id = -id; SAVEPOINT s; DELETE FROM t");
    session.run(&format!("BEGIN; {}; COMMIT", changes(1)));
    session.run("SELECT pg_replication_origin_session_setup('afar')");
    session.run(&format!("BEGIN; {}; COMMIT", changes(2)));
    let mut count = |is_local: bool| {
        session.number(&format!(
            "SELECT count(*) FROM pg_logical_slot_peek_changes('reader', NULL, NULL, 'only-local', '{is_local}')
             WHERE starts_with(data, 'table')"
        ))
    };
    assert_eq!((count(true), count(false)), (3, 6));
}

/// A publication does not wait for the writers of the tables that it takes in.
#[test]
fn a_transaction_that_was_open_before_the_publication_is_decoded() {
    let server = logical_server();
    let database = server.database();
    let (mut writer, mut reader) = (database.session(), database.session());
    writer.run("CREATE TABLE t (id int) USING ao_column");
    reader.run("SELECT pg_create_logical_replication_slot('reader', 'test_decoding')");
    writer.run("BEGIN; INSERT INTO t VALUES (1)");
    reader.run("CREATE PUBLICATION everything FOR ALL TABLES");
    writer.run("INSERT INTO t VALUES (2); CREATE TABLE made USING ao_row AS SELECT 3 AS id; COMMIT");
    let changes = "SELECT right(data, 1) FROM pg_logical_slot_get_changes('reader', NULL, NULL) WHERE data ~ 'INSERT'";
    assert_eq!(reader.lines(changes), ["1", "2", "3"]);
}

#[track_caller]
fn assert_refused(session: &mut Session, sql: &str, cause: &str) {
    let error = session.error(sql);
    assert!(error.code == "0A000" && error.message.contains(cause), "{sql}: {error}");
}

#[test]
fn an_undecoded_table_and_a_publication_never_meet() {
    let database = Database::create();
    let undecoded = "USING ao_column WITH (decoded = false)";
    database.session().run(&format!(
        "CREATE SCHEMA open; CREATE SCHEMA closed; CREATE TABLE closed.t (id int) {undecoded};
         CREATE TABLE parent (id int) PARTITION BY LIST (id); CREATE TABLE child PARTITION OF parent DEFAULT {undecoded};
         CREATE TABLE open.root (id int) PARTITION BY LIST (id); CREATE TABLE open.heap (id int);
         CREATE TABLE open.t (id int) USING ao_row; CREATE UNLOGGED TABLE open.unlogged (id int) {undecoded};
         CREATE PUBLICATION changes FOR TABLES IN SCHEMA open;
         CREATE PUBLICATION truncations FOR ALL TABLES WITH (publish = truncate)"
    ));
    for sql in [
        "CREATE PUBLICATION more FOR TABLE closed.t",
        "CREATE PUBLICATION more FOR TABLE parent",
        "CREATE PUBLICATION more FOR TABLES IN SCHEMA closed",
        "CREATE PUBLICATION more FOR ALL TABLES",
        "ALTER PUBLICATION changes ADD TABLE child",
        "ALTER PUBLICATION truncations SET (publish = delete)",
        "ALTER TABLE open.t SET (decoded = false)",
        "ALTER TABLE open.heap SET ACCESS METHOD ao_row, SET (decoded = false)",
        "ALTER TABLE open.unlogged SET LOGGED",
        "ALTER TABLE open.root ATTACH PARTITION closed.t DEFAULT",
        "ALTER TABLE parent SET SCHEMA open",
        &format!("CREATE TABLE open.new (id int) {undecoded}"),
        &format!("CREATE TABLE open.new {undecoded} AS SELECT 1"),
        &format!("CREATE TABLE part PARTITION OF open.root DEFAULT {undecoded}"),
    ] {
        assert_refused(&mut database.session(), sql, "decoded = false");
    }
    database.session().run("ALTER TABLE closed.t RESET (decoded); ALTER PUBLICATION changes ADD TABLE closed.t");
}

/// Two transactions that each see nothing wrong can bring them together all the same.
#[test]
fn a_write_that_a_subscriber_would_miss_is_refused() {
    let server = logical_server();
    let database = server.database();
    let writes = [
        "INSERT INTO t VALUES (2)",
        "INSERT INTO t VALUES (3) ON CONFLICT DO NOTHING",
        "COPY t FROM PROGRAM 'echo 4'",
        "UPDATE t SET id = -id",
        "DELETE FROM t WHERE abs(id) = 1",
        "DELETE FROM t WHERE abs(id) < 3 RETURNING id",
    ];
    for method in AO_METHODS {
        let [mut writer, mut owner, mut publisher] = [(); 3].map(|()| database.session_using(method));
        owner.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
        publisher.run(&format!("BEGIN; CREATE PUBLICATION changes FOR TABLES IN SCHEMA {method}"));
        owner.run("ALTER TABLE t SET (decoded = false)");
        writer.run("BEGIN; INSERT INTO t VALUES (10); SAVEPOINT s");
        publisher.run("COMMIT");
        for sql in writes {
            assert_refused(&mut writer, sql, "a publication includes it");
            writer.run("ROLLBACK TO s");
        }
        owner.run("ALTER TABLE t RESET (decoded)");
        writes.iter().for_each(|sql| writer.run(sql));
        assert_eq!(writer.lines("COMMIT; DROP PUBLICATION changes; SELECT id FROM t ORDER BY id"), ["-10", "-4", "-3"]);
    }
}
