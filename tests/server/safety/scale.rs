//! Many rows, writers, partitions, columns, statements and queries.

use std::thread;

use ao_tests::{AO_METHODS, Database, FORCE_PARALLEL, Server, Session, quick_or_soak};

use super::specimen::{self, PAGE_BYTES, PAYLOAD_AT};
use super::{assert_sound, private_memory};

/// The rows with a key that 1,000 divides, by each kind of index scan.
fn assert_found_by_index(session: &mut Session, rows: u64) {
    let query = "SELECT count(*), sum(id) FROM t WHERE id % 1000 = 0 AND id > 0 AND noise = hashint8extended(id, 0)";
    let expected = format!("{}|{}", rows / 1000, rows / 1000 * (rows + 1000) / 2);
    for (node, other) in [("Bitmap Heap Scan", "indexscan"), ("Index Scan", "bitmapscan")] {
        session.run(&format!("BEGIN; SET LOCAL enable_seqscan = off; SET LOCAL enable_{other} = off"));
        assert!(session.explain(query).has(node));
        assert_eq!(session.value(query), expected);
        session.run("COMMIT");
    }
}

/// The same by a bitmap scan in a subquery that runs again, because the outer row has just been updated.
fn assert_found_by_recheck(database: &Database, session: &mut Session) {
    session.run("DROP TABLE IF EXISTS outside; CREATE TABLE outside USING heap AS SELECT 0::bigint AS n");
    session.run("BEGIN; UPDATE outside SET n = 5000");
    thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            let mut session = database.session_using("ao_column");
            session.run("SET enable_seqscan = off; SET enable_indexscan = off");
            session.value("UPDATE outside SET n = (SELECT count(noise) FROM t WHERE id % 1000 = 0 AND id > n AND n > 0) RETURNING n")
        });
        session.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
        session.run("COMMIT");
        assert_eq!(waiter.join().unwrap(), "15");
    });
}

fn load(session: &mut Session, rows: u64) {
    session.run(&format!(
        "INSERT INTO t SELECT id, hashint8extended(id, 0) FROM (SELECT generate_series(1, {rows}::bigint) AS id) keys;
         CREATE INDEX ON t (id) WHERE id % 1000 = 0"
    ));
}

fn pages_read_by_planning(session: &mut Session) -> i64 {
    let explain = "EXPLAIN (BUFFERS, FORMAT JSON) SELECT sum(id) FROM t WHERE noise > 0";
    session.run(explain);
    let report: serde_json::Value = serde_json::from_str(&session.value(explain)).unwrap();
    ["Shared Hit Blocks", "Shared Read Blocks"].iter().map(|key| report[0]["Planning"][key].as_i64().unwrap()).sum()
}

#[test]
fn many_rows() {
    let rows = quick_or_soak(1_200_000, 200_000_000);
    for method in AO_METHODS {
        let server = Server::start(&["autovacuum = off", "max_wal_size = 2GB"]);
        let database = server.database();
        let mut session = database.session_using(method);
        session.run("CREATE TABLE t (id bigint, noise bigint)");
        load(&mut session, rows);
        assert_eq!(
            session.value("SELECT count(*), sum(id) FROM t WHERE noise <> 1"),
            format!("{rows}|{}", rows * (rows + 1) / 2)
        );
        assert_found_by_index(&mut session, rows);
        // The metapage, whatever the table's size.
        assert!(pages_read_by_planning(&mut session) <= 4);

        let kept = rows - 200_000;
        session.run(&format!("DELETE FROM t WHERE id > {kept}"));
        session.run("VACUUM t");
        server.crash();
        let mut session = database.session_using(method);
        assert_found_by_index(&mut session, kept);
        assert_sound(&mut session, "t");
        println!("{method}: {rows} rows in {}", session.value("SELECT pg_size_pretty(pg_relation_size('t'))"));
    }
}

/// A TID's block number soon lies far past the end of the file. The table is made to start at such a row number.
#[test]
fn high_row_numbers() {
    const NEXT_ROW_AT: usize = PAYLOAD_AT + 48;
    let server = specimen::server_without_checksums();
    let database = server.database();
    let mut session = database.session_using("ao_column");
    session.run("CREATE TABLE seed (id bigint, noise bigint); INSERT INTO seed VALUES (0, 0)");
    session.run("VACUUM seed");
    let mut file = specimen::read_file(&database, &mut session, "seed");
    for first in [1 << 25, 1 << 32, (1u64 << 40) - 100_000] {
        file[NEXT_ROW_AT..][..8].copy_from_slice(&(first - 5000).to_le_bytes());
        specimen::reseal(&mut file[..PAGE_BYTES]);
        session.run("DROP TABLE IF EXISTS t; CREATE TABLE t (LIKE seed)");
        specimen::write_file(&database, &mut session, "t", &file);
        load(&mut session, 20_000);
        assert_found_by_recheck(&database, &mut session);
        session.run("UPDATE t SET id = id WHERE id % 500 = 0; DELETE FROM t WHERE id > 15000");
        assert_found_by_index(&mut session, 15_000);
        session.run("VACUUM ANALYZE t");
        assert_found_by_index(&mut session, 15_000);
        assert!(session.number("SELECT (max(ctid)::text::point)[0]::bigint * 256 FROM t") as u64 > first);
    }
    assert_eq!(
        session.error("INSERT INTO t SELECT generate_series(1, 200000)").message,
        "table \"t\" has run out of row numbers"
    );
    session.run("VACUUM FULL t");
    session.run("INSERT INTO t SELECT -generate_series(1, 200000)");
    assert_found_by_index(&mut session, 15_000);
}

#[test]
fn many_writers() {
    const WRITERS: u64 = 100;
    let rounds = quick_or_soak(1, 20);
    let server = Server::start(&["max_connections = 110"]);
    let database = server.database();
    let mut session = database.session();
    for method in AO_METHODS {
        session.run(&format!(
            "CREATE TABLE {method} (id bigint PRIMARY KEY, v int) USING {method}; INSERT INTO {method} VALUES (0, 0)"
        ));
    }
    let writers: Vec<_> = (0..WRITERS).map(|_| database.session()).collect();
    thread::scope(|scope| {
        for (writer, mut session) in (0..).zip(writers) {
            scope.spawn(move || {
                for (round, table) in (0..rounds).flat_map(|round| AO_METHODS.map(|table| (round, table))) {
                    let first = (round * WRITERS + writer) * 400;
                    session.run(&format!(
                        "INSERT INTO {table} SELECT {first} + i, 1 FROM generate_series(1, 400) i;
                         UPDATE {table} SET v = v + 1 WHERE id = 0"
                    ));
                }
            });
        }
    });
    let rows = rounds * WRITERS * 400;
    for table in AO_METHODS {
        let query = format!("SELECT count(*), sum(id), max(v) FROM {table}");
        let expected = format!("{}|{}|{}", rows + 1, rows * (rows + 1) / 2, rounds * WRITERS);
        assert_eq!(session.value(&query), expected);
        session.run(&format!("VACUUM {table}"));
        assert_eq!(session.value(&query), expected);
        assert_sound(&mut session, table);
    }
}

#[test]
fn many_partitions() {
    let partitions = quick_or_soak(100, 2000);
    let server = Server::start(&["max_locks_per_transaction = 256", "autovacuum = off"]);
    let mut twins = server.database().twins();
    twins.run(&format!(
        "CREATE TABLE t (id int, part int, note text) PARTITION BY LIST (part);
         DO $$ BEGIN FOR part IN 0..{partitions} - 1 LOOP
             EXECUTE format('CREATE TABLE t%s PARTITION OF t FOR VALUES IN (%1$s)', part);
         END LOOP; END $$"
    ));
    // Every partition's buffer is open at once, and together they pass the budget.
    twins.ao().iter_mut().for_each(|session| session.run(&format!("SET ao.write_buffer_size = {}", partitions * 8)));
    twins.run(&format!(
        "INSERT INTO t SELECT i, i % {partitions}, 'note ' || i FROM generate_series(1, {partitions} * 600) i"
    ));
    twins.run("UPDATE t SET part = 0 WHERE id % 101 = 0");
    twins.run("VACUUM t");
    let query = "SELECT part, count(*), sum(id), max(note) FROM t GROUP BY part";
    twins.run_with_node("AoScan", query);
    twins.run(FORCE_PARALLEL);
    twins.run_with_node("AoScan", query);
}

#[test]
fn many_columns() {
    let list = |item: fn(u32) -> String| (1..=1600).map(item).collect::<Vec<_>>().join(", ");
    let mut twins = Database::create().twins();
    twins.run(&format!(
        "CREATE TABLE t ({})",
        list(|column| format!("c{column} {}", ["int", "text"][usize::from(column % 50 == 0)]))
    ));
    let values = list(|column| format!("nullif(i % {}, 1)", column * 7));
    twins.run(&format!("INSERT INTO t SELECT {values} FROM generate_series(1, {}) i", quick_or_soak(400, 10_000)));
    let digest = "SELECT sum(hashtext(t::text)), sum(c1599), max(c1600) FROM t";
    twins.run(digest);
    twins.run("UPDATE t SET c1600 = 'last' WHERE c1 = 0");
    twins.run("VACUUM t");
    twins.run(digest);
}

#[test]
fn many_statements_in_one_transaction() {
    let statements = quick_or_soak(20_000, 1_000_000);
    let mut twins = Database::create().twins();
    twins.run("CREATE TABLE t (id int PRIMARY KEY, v int); SET enable_seqscan = off");
    twins.run(&format!(
        "DO $$ BEGIN FOR i IN 1..{statements} LOOP
             IF i % 10 = 0 THEN UPDATE t SET v = v + i WHERE id = i / 2 + 1;
             ELSIF i % 10 = 5 THEN DELETE FROM t WHERE id = i - 2;
             ELSE INSERT INTO t VALUES (i, i);
             END IF;
         END LOOP; END $$"
    ));
    twins.run("RESET enable_seqscan; SELECT count(*), sum(id), sum(v) FROM t");
}

#[test]
fn a_connection_does_not_grow() {
    let mut session = Database::create().session_using("ao_column");
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, g int, note text) WITH (autovacuum_enabled = false);
         INSERT INTO t SELECT i, i % 10, 'note ' || i FROM generate_series(1, 1000) i;
         CREATE TABLE by_row USING ao_row AS TABLE t; ANALYZE t, by_row; SET synchronous_commit = off",
    );
    let queries = [
        "SELECT * FROM t WHERE id = $n",
        "SELECT g, count(*), max(note) FROM t WHERE id > $n GROUP BY g",
        "SELECT count(*) FROM t JOIN by_row USING (note) WHERE t.g = $n % 10",
        "SELECT note FROM by_row WHERE note LIKE '%$n' ORDER BY id DESC LIMIT 3",
        "UPDATE t SET g = g WHERE id = $n",
    ];
    let mut run = |count: u64| {
        for (number, query) in (0..count).zip(queries.iter().cycle()) {
            session.run(&query.replace("$n", &(number % 997).to_string()));
            if number % 1000 == 999 {
                session.run("VACUUM t");
            }
        }
        private_memory(&mut session)
    };
    let count = quick_or_soak(3000, 100_000);
    let (before, after) = (run(2000), run(count));
    println!("{before} kB of private memory before {count} queries, {after} kB after");
    assert!(after < before + 1024);
}
