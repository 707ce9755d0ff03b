//! What the planner expects of AO tables, and when it plans a worker.

use ao_tests::{Database, Session};

const SALES: &str = "
    SET default_table_access_method = ao_column; SET max_parallel_workers_per_gather = 0;
    CREATE TABLE days AS SELECT i AS id, i / 365 AS year, i % 7 AS weekday FROM generate_series(0, 36499) i;
    CREATE TABLE sales AS
    SELECT i AS id, 3650 + i % 1825 AS day, nullif(i % 4, 0)::text AS shop, (i % 1000 / 10.0)::numeric(5, 1) AS price
    FROM generate_series(1, 50000) i";

fn session(database: &Database) -> Session {
    let mut session = database.session();
    session.run(SALES);
    session
}

#[track_caller]
fn assert_well_estimated(session: &mut Session, sql: &str) {
    let plan = session.explain_analyze(sql);
    let ratio = plan.number("Plan Rows") as f64 / plan.number("Actual Rows") as f64;
    assert!((0.5..2.0).contains(&ratio), "{sql}\n{plan}");
}

#[test]
fn a_table_that_was_never_analyzed_has_statistics() {
    let database = Database::create();
    let mut session = session(&database);
    for sql in [
        "SELECT * FROM sales WHERE shop = '1'",
        "SELECT * FROM sales WHERE shop IS NULL",
        "SELECT * FROM sales WHERE price BETWEEN 10 AND 40",
        "SELECT * FROM sales WHERE id = 77",
        "SELECT DISTINCT day FROM sales",
        "SELECT * FROM sales JOIN days ON day = days.id",
    ] {
        assert_well_estimated(&mut session, sql);
    }
    session.run("INSERT INTO sales SELECT id, day, 'new', price FROM sales");
    assert_well_estimated(&mut session, "SELECT * FROM sales WHERE shop = 'new'");
}

#[test]
fn a_sample_shows_only_what_the_user_may_read() {
    let database = Database::create();
    let mut owner = session(&database);
    let reader = format!("reader_{}", owner.pid());
    owner.run(&format!("CREATE ROLE {reader}; GRANT SELECT ON sales TO {reader}"));
    let guesses = |session: &mut Session, table: &str| {
        ["'1'", "'9'"]
            .map(|shop| session.explain(&format!("SELECT * FROM {table} WHERE shop = {shop}")).number("Plan Rows"))
    };
    let [present, absent] = guesses(&mut owner, "sales");
    assert!(present > 100 * absent);

    let mut writer = database.session();
    writer.run("BEGIN; INSERT INTO sales SELECT id, day, '9', price FROM sales");
    assert!(guesses(&mut database.session(), "sales")[1] < 100);
    writer.run("ROLLBACK");

    for hide in [
        "ALTER TABLE sales ALTER shop SET STATISTICS 0".to_owned(),
        format!(
            "ALTER TABLE sales ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON sales USING (id > 9); SET ROLE {reader}"
        ),
    ] {
        owner.run(&format!("BEGIN; {hide}"));
        let [present, absent] = guesses(&mut owner, "sales");
        assert_eq!(present, absent, "{hide}");
        owner.run("ROLLBACK");
    }
    owner.run("CREATE VIEW some_sales WITH (security_barrier) AS SELECT * FROM sales WHERE id > 9");
    let [present, absent] = guesses(&mut owner, "some_sales");
    assert_eq!(present, absent);
    owner.run(&format!("DROP OWNED BY {reader}; DROP ROLE {reader}"));
}

#[test]
fn a_range_of_a_calendar_lies_where_the_rows_are() {
    let database = Database::create();
    let mut session = session(&database);
    for preparation in ["", "ANALYZE"] {
        session.run(preparation);
        for sales in ["sales", "(SELECT day FROM sales UNION ALL SELECT day FROM sales) s"] {
            for condition in ["year = 12", "year = 12 AND weekday = 3", "weekday = 3", "year > 5"] {
                assert_well_estimated(
                    &mut session,
                    &format!("SELECT 1 FROM {sales} JOIN days ON day = days.id WHERE {condition}"),
                );
            }
        }
    }
}

#[test]
fn a_pattern_that_the_histogram_misses_is_tried_on_a_sample() {
    let database = Database::create();
    let mut session = session(&database);
    // All rows are analyzed, so the histogram's bounds are hundredths of the names, and none ends in 55.
    session.run(
        "CREATE TABLE parts AS SELECT i AS id, to_char(i, 'FM00000') AS name FROM generate_series(1, 20000) i; ANALYZE",
    );
    let pattern = "name ~ '(33|44|55)$'";
    assert!(session.explain(&format!("SELECT * FROM parts WHERE {pattern}")).number("Plan Rows") < 10);
    assert_well_estimated(&mut session, &format!("SELECT 1 FROM parts JOIN sales USING (id) WHERE {pattern}"));
}

#[test]
fn a_few_rows_from_an_index_get_no_worker() {
    let database = Database::create();
    let mut session = session(&database);
    session.run(
        "CREATE INDEX ON sales (day); ANALYZE sales;
         CREATE FUNCTION dear(int) RETURNS bool LANGUAGE plpgsql PARALLEL SAFE COST 10000 AS 'BEGIN RETURN true; END';
         SET max_parallel_workers_per_gather = 1; SET min_parallel_table_scan_size = '1MB'; SET enable_seqscan = off",
    );
    let sql = "SELECT count(*) FROM sales WHERE day < 3680 AND dear(id)";
    assert!(!session.explain(sql).has("Gather"));
    session.run("ALTER TABLE sales SET (parallel_workers = 1)");
    assert!(session.explain(sql).has("Gather"));
}

#[test]
fn a_subquery_that_will_be_hashed_is_priced_so() {
    let database = Database::create();
    let mut session = session(&database);
    let mut cost = |sql: &str| session.explain(sql).number("Total Cost");
    let alone = cost("SELECT day FROM sales WHERE shop = '1'");
    assert!(
        cost("SELECT id FROM days WHERE year = 1 OR EXISTS (SELECT FROM sales WHERE shop = '1' AND day = days.id)")
            < 100 * alone
    );
}

#[test]
fn a_primary_key_does_not_make_a_product_of_two_tables_match() {
    let database = Database::create();
    let mut session = session(&database);
    session.run("ALTER TABLE sales ADD PRIMARY KEY (id); ANALYZE");
    let sql = "SELECT 1 FROM days a, days b, sales WHERE a.id = sales.id AND b.id = sales.day AND a.year <> b.year";
    assert_well_estimated(&mut session, sql);
}
