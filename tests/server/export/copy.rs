//! `COPY … TO` writes heap's bytes.

use std::fs;
use std::io::Read;

use ao_tests::{Database, FORCE_PARALLEL, Run, Server, Session, Twins};

use super::EVERY_TYPE;

fn copy_out(session: &mut Session, sql: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    session.client().copy_out(sql).expect(sql).read_to_end(&mut bytes).expect(sql);
    bytes
}

#[track_caller]
fn assert_same_bytes(twins: &mut Twins, sql: &str) {
    let expected = copy_out(twins.heap(), sql);
    for session in twins.ao() {
        let ours = copy_out(session, sql);
        let [mut ours, mut heap] = [&ours, &expected].map(|bytes| bytes.split_inclusive(|&byte| byte == b'\n'));
        let mut lines = std::iter::from_fn(|| Some([ours.next(), heap.next()]).filter(|pair| *pair != [None; 2]));
        let difference = lines.find(|[ours, heap]| ours != heap);
        assert_eq!(difference.map(|pair| pair.map(|line| line.map(String::from_utf8_lossy))), None, "{sql}");
    }
}

#[test]
fn every_type_and_option_gives_heaps_bytes() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(EVERY_TYPE);
    // Heap would put the last rows into free space.
    twins.run("CREATE TABLE sorted AS SELECT * FROM t WHERE id % 5 = 0 OR id NOT BETWEEN 0 AND 2800 ORDER BY id");
    for options in [
        "FORMAT text",
        "DELIMITER '-', NULL ''",
        "DELIMITER E'\\x0b', HEADER",
        "FORMAT csv, HEADER",
        "FORMAT csv, NULL '5', DELIMITER ':', QUOTE '0', ESCAPE '\\'",
        "FORMAT csv, FORCE_QUOTE *",
        "FORMAT csv, FORCE_QUOTE (short, id), NULL 'NULL'",
        "FORMAT binary",
    ] {
        let columns = if options == "FORMAT binary" { "(id, word)" } else { "" };
        assert_same_bytes(&mut twins, &format!("COPY sorted {columns} TO STDOUT ({options})"));
    }
    twins.run("SET TimeZone = 'Europe/Amsterdam'");
    for sql in [
        "COPY (TABLE t ORDER BY id) TO STDOUT",
        "COPY (SELECT word, short FROM t WHERE id % 2 = 1 ORDER BY -id) TO STDOUT (FORMAT csv)",
        "COPY (SELECT word FROM t WHERE id > 0 ORDER BY id) TO STDOUT (ENCODING 'LATIN1')",
        "COPY sorted (short) TO STDOUT (FORMAT csv)",
        "COPY (SELECT FROM t) TO STDOUT",
        "COPY (SELECT set_config('TimeZone', 'UTC+' || id, false), moment FROM t WHERE id IN (5, 6) ORDER BY id) TO STDOUT",
        "COPY (SELECT id, id, NULL, 'a,b', ROW(id, word), t FROM t WHERE id < 9 ORDER BY 1) TO STDOUT (FORMAT csv, FORCE_QUOTE (id))",
        "COPY (SELECT short, sum(cost), array_agg(id ORDER BY id) FROM t GROUP BY 1 ORDER BY 1 LIMIT 5) TO STDOUT",
    ] {
        assert_same_bytes(&mut twins, sql);
    }
    assert_eq!(twins.ao_column().value("SHOW TimeZone"), "UTC+6");
    twins.run("SET DateStyle = German; SET extra_float_digits = -3; SET bytea_output = escape");
    twins.run(FORCE_PARALLEL);
    assert_same_bytes(&mut twins, "COPY (SELECT * FROM t WHERE id % 9 = 0 ORDER BY id) TO STDOUT");
}

#[test]
fn a_table_is_copied_as_postgresql_would() {
    let database = Database::create();
    let (mut twins, role) = (database.twins(), format!("{}_reader", database.name()));
    database.session().run(&format!("CREATE ROLE {role} IN ROLE pg_read_all_data"));
    twins.run(
        "CREATE TABLE t (gone int, id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED, t int);
         CREATE TABLE child () INHERITS (t); INSERT INTO child (id) VALUES (0);
         INSERT INTO t (id, t) SELECT i * 7919 % 20011, i FROM generate_series(1, 20000) i;
         ALTER TABLE t DROP gone, ADD added text DEFAULT 'new'; DELETE FROM t WHERE t % 10 = 0;
         CREATE TABLE nothing (); INSERT INTO nothing DEFAULT VALUES; CREATE MATERIALIZED VIEW view AS SELECT 1 WITH NO DATA",
    );
    twins.run(&format!("{FORCE_PARALLEL}; SET enable_seqscan = off"));
    for table in ["t", "t (id)", "t (added, t)", "nothing"] {
        assert_same_bytes(&mut twins, &format!("COPY {table} TO STDOUT"));
    }
    twins.run("SHOW enable_seqscan");
    for sql in [
        "COPY t (twice) TO STDOUT",
        "COPY t (id, id) TO STDOUT",
        "COPY t (ctid) TO STDOUT",
        "COPY t (id) TO STDOUT (FORMAT csv, FORCE_QUOTE (t))",
        "COPY t TO STDOUT (QUOTE '-')",
        "COPY t TO 'relative'",
        "COPY view TO STDOUT",
    ] {
        twins.check(sql).expect_err(sql);
    }
    twins.run(&format!(
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY some_rows ON t USING (t < 9000); RESET enable_seqscan;
         SET max_parallel_workers_per_gather = 0; SET ROLE {role}"
    ));
    assert_same_bytes(&mut twins, "COPY t (id) TO STDOUT");
    assert_eq!(twins.check("COPY child TO '/nowhere'").unwrap_err().code, "42501");
}

#[test]
fn a_table_with_a_sort_key_keeps_its_order() {
    let database = Database::create();
    let mut session = database.session();
    session.run(
        "CREATE TABLE t AS SELECT i * 7919 % 20011 AS id, i FROM generate_series(1, 20000) i; CREATE INDEX ON t (i)",
    );
    session.run("CALL ao.convert('t', 'ao_column', 'sortkey = id')");
    session.run("UPDATE t SET id = -id WHERE i % 9 = 0; INSERT INTO t VALUES (5, 0)");
    let by_column = copy_out(&mut session, "COPY t TO STDOUT");
    session.run("SET ao.enable_vectorization = off");
    assert!(by_column == copy_out(&mut session, "COPY t TO STDOUT"));
}

#[test]
fn a_file_gets_the_same_bytes_and_progress_comes_by_the_batch() {
    let server = Server::shared();
    let database = server.database();
    let mut session = database.session();
    session.run(
        "CREATE TABLE t USING ao_column AS SELECT i AS id, 'row ' || i AS word FROM generate_series(1, 50000) i;
         CREATE FUNCTION copied(int) RETURNS bigint STABLE LANGUAGE plpgsql AS 'BEGIN
             PERFORM pg_stat_clear_snapshot();
             RETURN (SELECT tuples_processed FROM pg_stat_progress_copy WHERE pid = pg_backend_pid()); END'",
    );
    let file = server.directory().join(format!("{}.csv", database.name()));
    let copy = |target: &str| format!("COPY t TO {target} (FORMAT csv, HEADER)");
    assert_eq!(session.client().execute(&copy(&format!("'{}'", file.display())), &[]).unwrap(), 50000);
    // A connection's first statement starts before the library has loaded.
    assert!(fs::read(&file).unwrap() == copy_out(&mut database.session(), &copy("STDOUT")));

    let seen = copy_out(&mut session, "COPY (SELECT copied(id) FROM t WHERE id IN (1, 2, 50000)) TO STDOUT");
    assert_eq!(String::from_utf8(seen).unwrap(), "0\n0\n2\n");

    let dump = |options: &str| {
        let mut pg_dump = database.client("pg_dump");
        let text = pg_dump.env("PGOPTIONS", options).arg("--data-only").run();
        text.lines().filter(|line| !line.contains("restrict ")).map(String::from).collect::<Vec<_>>()
    };
    assert!(dump("-c session_preload_libraries=pg_ao") == dump("-c ao.enable_vectorization=off"));
}

#[test]
fn progress_names_the_table_and_a_slow_client_can_be_cancelled() {
    let database = Database::create();
    let (mut session, mut watcher) = (database.session(), database.session());
    session.run("CREATE TABLE t USING ao_column AS SELECT repeat('x', 1000) FROM generate_series(1, 50000)");
    let pid = session.pid();
    let mut reader = session.client().copy_out("COPY t TO STDOUT").unwrap();
    reader.read_exact(&mut vec![0; 10_000_000]).unwrap();
    watcher.wait_until(&format!(
        "SELECT relid = 't'::regclass AND tuples_processed > 0 AND bytes_processed = 1001 * tuples_processed
         FROM pg_stat_progress_copy WHERE pid = {pid}"
    ));
    watcher.run(&format!("SELECT pg_cancel_backend({pid})"));
    reader.read_to_end(&mut Vec::new()).unwrap_err();
}
