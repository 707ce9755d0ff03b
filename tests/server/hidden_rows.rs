//! A user learns nothing of the rows that row security or a security barrier hides.

use ao_tests::{AO_METHODS, Database, Session};

/// A session that may read `emp` under a policy, and `staff` through the view `own`. Only hidden rows have a secret.
fn reader(database: &Database) -> Session {
    let (mut session, role) = (database.session(), format!("reader_of_{}", database.name()));
    session.run(&format!(
        "CREATE ROLE {role};
         SET ao.default_storage_options = 'bloom = on';
         CREATE TABLE emp AS SELECT i AS id, 'u' || i % 5 AS owner, CASE WHEN i % 5 = 1 THEN 'walnut' ELSE 'none' END AS secret,
             (CASE WHEN i = 6 THEN 98765.43 ELSE 100 END)::numeric(10, 2) AS pay,
             jsonb_build_object('id', i, 'pin', CASE WHEN i = 6 THEN 4711 ELSE 0 END) AS doc FROM generate_series(1, 5000) i;
         CREATE TABLE staff AS TABLE emp; ANALYZE emp, staff;
         ALTER TABLE emp ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON emp USING (owner = 'u0');
         CREATE VIEW own WITH (security_barrier) AS SELECT * FROM staff WHERE owner = 'u0';
         GRANT SELECT ON emp, own TO {role}; SET ROLE {role}"
    ));
    session
}

#[test]
fn counters_are_the_same_for_right_and_wrong_guesses() {
    for method in AO_METHODS {
        let database = Database::create_using(method);
        let mut session = reader(&database);
        session.run("SET enable_nestloop = off; SET enable_mergejoin = off");
        for (query, right, wrong) in [
            ("SELECT * FROM # WHERE secret LIKE ?", "'%wal%'", "'%wax%'"),
            ("SELECT count(*) FROM # WHERE secret ~ ?", "'walnut'", "'waxnut'"),
            ("SELECT * FROM # WHERE pay > ?", "98765.42", "98765.43"),
            ("SELECT * FROM # WHERE pay = ?", "98765.43", "98765.42"),
            ("SELECT id FROM # WHERE (doc ->> 'pin')::int > ?", "4710", "4711"),
            ("SELECT id FROM # WHERE doc @> ?", r#"'{"pin": 4711}'"#, r#"'{"pin": 4712}'"#),
            ("SELECT count(*) FROM # WHERE upper(secret) = ?", "'WALNUT'", "'WAXNUT'"),
            ("SELECT count(*) FROM # JOIN (VALUES (1.5), (?)) guess (pay) USING (pay)", "98765.43", "98765.42"),
        ] {
            for table in ["emp", "own"] {
                let [right, wrong] = [right, wrong].map(|guess| {
                    let plan = session.explain_analyze(&query.replace('#', table).replace('?', guess));
                    assert!(plan.has("AoScan"), "{plan}");
                    let rows = ["Rows Removed by Filter", "Rows Removed by Run-time Filter", "Row-by-Row Evaluations"];
                    let blocks = ["Blocks Skipped", "Column Blocks Decoded", "Tests on Encoded Values"];
                    [rows, blocks].map(|counters| counters.map(|counter| plan.total(counter)))
                });
                assert_eq!(right, wrong, "{method}: {query} on {table}");
            }
        }
    }
}

#[test]
fn a_function_above_a_correlated_subquery_sees_only_the_groups_of_visible_rows() {
    for method in AO_METHODS {
        let database = Database::create_using(method);
        let mut session = reader(&database);
        session.run(&format!("RESET ROLE; GRANT SELECT ON staff TO PUBLIC; SET ROLE reader_of_{}", database.name()));
        session.run(
            "CREATE FUNCTION pg_temp.watch(int) RETURNS boolean STRICT STABLE COST 0.001 LANGUAGE plpgsql
             AS $$ BEGIN ASSERT $1 % 5 = 0, 'saw a hidden group'; RETURN true; END $$",
        );
        let tops = "SELECT (SELECT max(id) FROM staff WHERE staff.id = emp.id) AS top FROM emp";
        let query = format!("SELECT count(*) FROM ({tops}) tops WHERE pg_temp.watch(top)");
        assert!(session.explain(&query).has("AoHashJoin"));
        assert_eq!(session.number(&query), 1000);
    }
}
