//! The recipe of `docs/sharding.md`: a partitioned table whose partitions are `postgres_fdw` tables on AO shards.

use ao_tests::{FORCE_PARALLEL, Server};

const ROWS: &str = "SELECT i % 97 AS shop, i AS amount FROM generate_series(1, 6000) i";

#[test]
fn aggregates_are_pushed_down_and_run_on_batches() {
    let logging = [
        "session_preload_libraries = auto_explain",
        "auto_explain.log_min_duration = 0",
        "auto_explain.log_analyze = on",
    ];
    let shards = [Server::start(&logging), Server::start(&logging)];
    let coordinator = Server::shared().database();
    let mut session = coordinator.session();
    session.run("CREATE EXTENSION postgres_fdw; CREATE TABLE sales (shop int, amount bigint) PARTITION BY HASH (shop)");
    for (index, shard) in shards.iter().enumerate() {
        let parallel = FORCE_PARALLEL.replace("SET ", "ALTER DATABASE postgres SET ");
        shard.session("postgres").run(&format!(
            "CREATE EXTENSION pg_ao; CREATE TABLE sales (shop int, amount bigint) USING ao_column; {parallel}"
        ));
        session.run(&format!(
            "CREATE SERVER shard{index} FOREIGN DATA WRAPPER postgres_fdw
                 OPTIONS (host '{}', port '5432', dbname 'postgres', async_capable 'on', batch_size '10000', fetch_size '10000');
             CREATE USER MAPPING FOR CURRENT_USER SERVER shard{index};
             CREATE FOREIGN TABLE sales{index} PARTITION OF sales FOR VALUES WITH (MODULUS 2, REMAINDER {index})
                 SERVER shard{index} OPTIONS (table_name 'sales')",
            shard.directory().display()
        ));
    }
    session.run(&format!("INSERT INTO sales {ROWS}; ANALYZE sales; SET enable_partitionwise_aggregate = on"));

    let by_shop = |source: &str| {
        format!("SELECT shop, count(*), sum(amount), avg(amount) FROM {source} GROUP BY shop ORDER BY shop")
    };
    assert!(!session.explain(&by_shop("sales")).has("Aggregate"));
    assert_eq!(session.rows(&by_shop("sales")), session.rows(&by_shop(&format!("({ROWS}) sales"))));
    for shard in &shards {
        assert_eq!(shard.session("postgres").number("SELECT segment_files FROM ao.tables"), 1);
        let log = shard.log();
        let plan =
            log.split("Query Text: ").find(|entry| entry.contains("GROUP BY")).expect("the shard did the grouping");
        // postgres_fdw reads through a cursor, and a cursor's plan is never parallel.
        assert!(plan.contains("AoAggregate") && plan.contains("AoScan") && !plan.contains("Gather"), "{plan}");
    }
}
