//! Logical replication to and from AO tables.

use ao_tests::{AO_METHODS, METHODS, Server};

use super::subscription::{self, Subscription};
use super::workload::{self, Chores, Workload, assert_equal};
use super::{assert_sound, first_seed, workload_server};

#[test]
fn a_subscriber_follows_its_publisher() {
    let server = Server::start(&subscription::SETTINGS);
    let (source, target) = (server.database(), server.database());
    let (mut publishers, mut publisher, mut subscriber) = (source.twins(), source.session(), target.session());
    let tables = "
        CREATE TABLE keyed (id int PRIMARY KEY, v int, note text); CREATE TABLE filtered (LIKE keyed INCLUDING ALL);
        CREATE TABLE keyless (LIKE keyed); ALTER TABLE keyless REPLICA IDENTITY FULL;
        CREATE TABLE indexed (LIKE keyed); CREATE UNIQUE INDEX by_id ON indexed (id);
        ALTER TABLE indexed REPLICA IDENTITY USING INDEX by_id;
        CREATE TABLE parted (LIKE keyed INCLUDING ALL) PARTITION BY RANGE (id)";
    publishers.run(&format!(
        "{tables}; CREATE TABLE low PARTITION OF parted FOR VALUES FROM (MINVALUE) TO (0);
         CREATE TABLE high (note text, v int, id int NOT NULL); ALTER TABLE parted ATTACH PARTITION high DEFAULT"
    ));
    for (schema, method) in METHODS.into_iter().zip(["ao_column", "ao_row", "ao_column"]) {
        let mut session = target.session_using(schema);
        session.run(&format!("SET default_table_access_method = {method}"));
        session.run(&format!("{tables}; CREATE TABLE rest PARTITION OF parted DEFAULT"));
    }
    let names = ["keyed", "filtered", "keyless", "indexed", "parted"];
    let on_each = |sql: &str| names.map(|name| sql.replace("$t", name)).join("; ");
    let insert = |keys: &str| {
        let note = "repeat(md5(i::text), (i % 200 = 0)::int * 400)";
        on_each(&format!("INSERT INTO $t SELECT i, i % 10, {note} FROM generate_series({keys}) i"))
    };
    publishers.run(&insert("1, 400"));
    let members = METHODS.map(|schema| {
        format!("{schema}.keyed, {schema}.filtered WHERE (id > 0), {schema}.keyless, {schema}.indexed, {schema}.parted")
    });
    publisher
        .run(&format!("CREATE PUBLICATION changes FOR TABLE {} WITH (publish_via_partition_root)", members.join(", ")));
    let subscription = Subscription::start(&source, &target, "streaming = on, two_phase = on");
    subscriber.wait_until("SELECT subtwophasestate = 'e' FROM pg_subscription");
    let mut compare = || {
        subscription.catch_up();
        for (schema, name) in METHODS.iter().flat_map(|schema| names.map(|name| (schema, name))) {
            let query = |filter| format!("SELECT id, v, md5(note) FROM {schema}.{name} WHERE {filter} ORDER BY id");
            let expected = publisher.rows(&query(if name == "filtered" { "id > 0" } else { "true" }));
            assert!(subscriber.rows(&query("true")) == expected, "{schema}.{name} differs");
            assert_sound(&mut subscriber, &format!("{schema}.{name}"));
        }
        subscriber.run("VACUUM (TRUNCATE false) ao_row.keyed, ao_row.keyless, ao_column.keyed, ao_column.keyless");
    };

    publishers.run(&insert("401, 1000"));
    publishers.run(&on_each(
        "UPDATE $t SET v = v + 1 WHERE id % 50 = 0; UPDATE $t SET id = -id WHERE id % 100 < 2;
         UPDATE $t SET id = 5000 WHERE id = -200; DELETE FROM $t WHERE id % 70 = 1",
    ));
    publishers.run(
        "UPDATE keyed SET note = (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 100000) i) WHERE id = 5;
         INSERT INTO keyed VALUES (6, 0, 'old'), (6000, 0, 'new') ON CONFLICT (id) DO UPDATE SET v = -1;
         MERGE INTO indexed USING (VALUES (7), (8), (6001)) s (id) ON indexed.id = s.id WHEN MATCHED AND s.id = 7 THEN DELETE
         WHEN MATCHED THEN UPDATE SET v = NULL WHEN NOT MATCHED THEN INSERT VALUES (s.id);
         COPY parted (id) FROM PROGRAM 'seq 7000 7300'",
    );
    publishers.run(&format!(
        "BEGIN; DELETE FROM keyed WHERE id = 9; SAVEPOINT s; {}; ROLLBACK TO s; COMMIT",
        insert("2001, 2600")
    ));
    compare();

    for (method, end) in AO_METHODS.into_iter().zip(["COMMIT", "ROLLBACK"]) {
        let mut session = source.session_using(method);
        session.run(&format!("BEGIN; {}; PREPARE TRANSACTION 'two phases'", insert("3001, 3300")));
        session.wait_until(&format!("SELECT count(*) = 1 FROM pg_prepared_xacts WHERE database = '{}'", target.name()));
        session.run(&format!("{end} PREPARED 'two phases'"));
        subscription.catch_up();
    }
    compare();

    publishers.run(&format!("{}; {}", on_each("TRUNCATE $t"), insert("1, 3")));
    compare();
    source.session().wait_until("SELECT stream_txns > 0 FROM pg_stat_replication_slots WHERE slot_name = 'follower'");
    // The worker restarts to turn on two-phase commit, and the new one may come before the old one has gone.
    let is_fault = |line: &&str| line.contains("ERROR") && !line.contains("active for PID");
    assert_eq!(server.log().lines().find(is_fault), None);
}

/// What Citus does to move a shard: it copies the table and then follows its changes, while the writes go on.
#[test]
fn a_table_moves_under_writes() {
    let server = workload_server(&subscription::settings_with_rollbacks());
    let (source, target) = (server.database(), server.database());
    workload::create_tables(&mut source.session());
    workload::create_tables(&mut target.session());
    source.session().run(&workload::on_each(&workload::load("1, 3000")));
    let mut subscription = None;
    Workload::run(&source, first_seed(), Chores::Vacuum, |workload, _| {
        workload.wait_for(5);
        source.session().run(&format!("CREATE PUBLICATION changes FOR TABLE {}", workload::TABLES.join(", ")));
        subscription = Some(Subscription::start(&source, &target, "binary = on, streaming = on"));
        workload.wait_for(10);
    });
    subscription.expect("it was started").catch_up();
    assert_eq!(assert_equal(&mut target.session()), assert_equal(&mut source.session()));
}
