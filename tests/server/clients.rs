//! The tools and libraries that people run beside pg_ao.

use ao_tests::{AO_METHODS, Database, FORCE_PARALLEL, Run, Server};

#[test]
fn pgbench_initializes_and_runs_its_default_script() {
    for method in AO_METHODS {
        let database = Database::create_using(method);
        database.client("pgbench").args(["--initialize", "--foreign-keys", "--quiet"]).run();
        database.client("pgbench").args(["--client=4", "--transactions=100", "--protocol=prepared"]).run();
        let mut session = database.session();
        assert_eq!(session.number("SELECT count(*) FROM ao.tables"), 4);
        let totals = session.lines(
            "SELECT sum(abalance) FROM pgbench_accounts UNION SELECT sum(tbalance) FROM pgbench_tellers
             UNION SELECT sum(bbalance) FROM pgbench_branches UNION SELECT sum(delta) FROM pgbench_history",
        );
        assert_eq!((totals.len(), session.number("SELECT count(*) FROM pgbench_history")), (1, 400));
    }
}

#[test]
fn prepared_statements_take_binary_parameters_and_portals_are_read_in_parts() {
    let database = Database::create();
    let mut session = database.session_using("ao_column");
    session.run(&format!("CREATE TABLE t (id int PRIMARY KEY, note text); {FORCE_PARALLEL}"));
    let mut transaction = session.client().transaction().unwrap();
    let insert = transaction.prepare("INSERT INTO t SELECT unnest($1::int[]), $2").unwrap();
    let count = transaction.prepare("SELECT count(*) FROM t WHERE note = $1").unwrap();
    // The sixth execution may switch to a generic plan.
    for batch in 0..8 {
        let (ids, note): (Vec<i32>, _) = ((batch * 500..batch * 500 + 500).collect(), format!("batch {batch}"));
        assert_eq!(transaction.execute(&insert, &[&ids, &note]).unwrap(), 500);
        assert_eq!(transaction.query_one(&count, &[&note]).unwrap().get::<_, i64>(0), 500);
    }
    let portal = transaction.bind("SELECT id FROM t WHERE note <> $1", &[&"batch 0"]).unwrap();
    let parts = [0; 3].map(|_| transaction.query_portal(&portal, 1500).unwrap().len());
    assert_eq!(parts, [1500, 1500, 500]);
}

#[test]
fn other_hooks_and_jit_work_beside_ours() {
    let server = Server::start(&[
        "shared_preload_libraries = 'pg_stat_statements, auto_explain'",
        "auto_explain.log_min_duration = 0",
        "auto_explain.log_analyze = on",
        "auto_explain.log_format = json",
        "jit = on",
        "jit_above_cost = 0",
    ]);
    let database = server.database();
    database.psql("CREATE EXTENSION pg_stat_statements");
    let mut twins = database.twins();
    twins.run("CREATE TABLE t AS SELECT i, i % 7 AS g FROM generate_series(1, 20000) i");
    let query = "SELECT g, sum(i) FROM t WHERE i > 10 GROUP BY g";
    twins.run_with_node("AoAggregate", query);
    twins.run("SET ao.enable_vectorization = off");
    twins.run(query);
    assert!(server.log().contains("\"Custom Plan Provider\": \"AoAggregate\""));
    let counted = "SELECT sum(rows) FROM public.pg_stat_statements WHERE query LIKE 'SELECT g, sum(i)%'";
    assert_eq!(twins.heap().number(counted), 6 * 7);
}
