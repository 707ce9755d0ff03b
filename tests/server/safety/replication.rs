//! Logical replication: an AO table can subscribe, and refuses the writes that a subscriber would miss.

use ao_tests::{AO_METHODS, Database, Server};

use super::assert_sound;

#[test]
fn a_subscriber_follows_its_publisher() {
    let server = Server::start(&["wal_level = logical", "wal_retrieve_retry_interval = 50ms"]);
    let (source, target) = (server.database(), server.database());
    let (mut publisher, mut subscriber) = (source.session(), target.session());
    let tables = "CREATE TABLE keyed (id int PRIMARY KEY, v int, note text); CREATE TABLE keyless (LIKE keyed);
                  CREATE TABLE emptied (id int); ALTER TABLE keyless REPLICA IDENTITY FULL";
    let in_each_schema = |sql: &str| AO_METHODS.map(|method| format!("SET search_path = {method}; {sql}")).join("; ");
    let insert = |keys: &str| {
        let rows =
            format!("SELECT i, i % 10, repeat(md5(i::text), (i % 500 = 0)::int * 400) FROM generate_series({keys}) i");
        format!("INSERT INTO keyed {rows}; INSERT INTO keyless {rows}; INSERT INTO emptied VALUES (1)")
    };
    for method in AO_METHODS {
        publisher.run(&format!("CREATE SCHEMA {method}; SET search_path = {method}; {tables}; {}", insert("1, 2000")));
        target.session_using(method).run(tables);
    }
    publisher.run("CREATE PUBLICATION everything FOR ALL TABLES");
    // A subscription cannot make its own slot in the same cluster.
    publisher.run("SELECT pg_create_logical_replication_slot('follower', 'pgoutput')");
    subscriber.run(&format!(
        "CREATE SUBSCRIPTION follower CONNECTION 'host={} dbname={} user=postgres' PUBLICATION everything
         WITH (create_slot = false)",
        server.directory().display(),
        source.name()
    ));
    subscriber.wait_until("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");

    for round in 1..=2 {
        publisher.run(&in_each_schema(&format!(
            "{}; UPDATE keyed SET v = v + 1 WHERE id % 4 = 0; UPDATE keyed SET id = -id WHERE id % 100 = {round};
             DELETE FROM keyed WHERE id % 7 = {round}; UPDATE keyless SET v = v + 1 WHERE id % 250 = 0;
             DELETE FROM keyless WHERE id % 300 = {round}; TRUNCATE emptied; INSERT INTO emptied VALUES (-{round})",
            insert(&format!("{round}0001, {round}0600"))
        )));
        subscriber.wait_until(&format!("SELECT min(id) = -{round} FROM ao_column.emptied"));
        subscriber.run("VACUUM (TRUNCATE false) ao_row.keyed, ao_row.keyless, ao_column.keyed, ao_column.keyless");
    }
    for table in
        AO_METHODS.iter().flat_map(|method| ["keyed", "keyless", "emptied"].map(|name| format!("{method}.{name}")))
    {
        let query = format!("SELECT * FROM {table} ORDER BY id");
        assert!(subscriber.rows(&query) == publisher.rows(&query), "{table} differs");
        assert_sound(&mut subscriber, &table);
    }
    assert!(!server.log().contains("ERROR"), "{}", server.log());
}

#[test]
fn a_write_that_would_be_published_is_refused() {
    let database = Database::create();
    for method in AO_METHODS {
        let mut session = database.session_using(method);
        session.run(
            "CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY HASH (id);
             CREATE TABLE t PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO t VALUES (1)",
        );
        let writes = [
            "INSERT INTO t VALUES (2)",
            "INSERT INTO parted VALUES (3) ON CONFLICT DO NOTHING",
            "COPY t FROM PROGRAM 'echo 4'",
            "UPDATE t SET id = -id",
            "DELETE FROM parted WHERE abs(id) = 1",
        ];
        for members in ["TABLE t", "TABLE parted", &format!("TABLES IN SCHEMA {method}"), "ALL TABLES"] {
            database.session_using(method).run(&format!("CREATE PUBLICATION changes FOR {members}"));
            for sql in writes {
                let error = session.error(sql);
                assert!(error.code == "0A000" && error.message.contains("a publication"), "{members}: {sql}: {error}");
            }
            session.run("SELECT FROM t FOR UPDATE; CLUSTER t USING t_pkey; DROP PUBLICATION changes");
        }
        session.run("CREATE PUBLICATION truncations FOR TABLE t WITH (publish = truncate)");
        writes.iter().for_each(|sql| session.run(sql));
        assert_eq!(session.lines("SELECT id FROM t ORDER BY id"), ["-4", "-3", "-2"]);
        session.run("DROP PUBLICATION truncations");
    }
}
