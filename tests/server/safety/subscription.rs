//! A built-in subscriber, in another database of the publisher's server.

use ao_tests::{Database, Installation};

pub const SETTINGS: [&str; 5] = [
    "wal_level = logical",
    "wal_retrieve_retry_interval = 50ms",
    "logical_decoding_work_mem = 64kB",
    "max_logical_replication_workers = 8",
    "max_sync_workers_per_subscription = 4",
];

/// For a publisher that rolls large transactions back. When PostgreSQL 18 evicts such a transaction, on any kind of table,
/// it sends the aborts of subtransactions that it never streamed, and its own subscriber crashes on those.
pub fn settings_with_rollbacks() -> Vec<&'static str> {
    let no_eviction = (Installation::current().major() >= 18).then_some("logical_decoding_work_mem = 1GB");
    SETTINGS.into_iter().chain(no_eviction).collect()
}

pub struct Subscription<'a> {
    source: &'a Database<'a>,
    target: &'a Database<'a>,
}

impl<'a> Subscription<'a> {
    /// Subscribes to the publication `changes`, and waits for the copy of the rows that its tables have already.
    pub fn start(source: &'a Database, target: &'a Database, options: &str) -> Self {
        let (mut publisher, mut subscriber) = (source.session(), target.session());
        let table = "CREATE TABLE progress (token uuid) USING heap";
        publisher.run(&format!("{table}; CREATE PUBLICATION progress FOR TABLE progress"));
        subscriber.run(table);
        // A subscription cannot make its own slot in the same cluster.
        publisher.run("SELECT pg_create_logical_replication_slot('follower', 'pgoutput')");
        subscriber.run(&format!(
            "CREATE SUBSCRIPTION follower CONNECTION 'host={} dbname={} user=postgres' PUBLICATION changes, progress
             WITH (create_slot = false, {options})",
            source.server().directory().display(),
            source.name()
        ));
        subscriber.wait_until("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
        Self { source, target }
    }

    /// Waits until all that has been committed is applied.
    pub fn catch_up(&self) {
        let token = self.source.session().value("INSERT INTO progress VALUES (gen_random_uuid()) RETURNING token");
        self.target.session().wait_until(&format!("SELECT EXISTS (SELECT FROM progress WHERE token = '{token}')"));
    }
}
