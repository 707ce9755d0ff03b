//! Cursors and named portals have a current row, and move backwards, as they do on heap.

use ao_tests::{Database, METHODS};

const PARTITIONED: &str = "CREATE TABLE p (id int, x int) PARTITION BY RANGE (id);
    CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (100);
    CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (100) TO (100000);
    INSERT INTO p SELECT i, 0 FROM generate_series(1, 5000) i; ANALYZE p";

#[test]
fn a_cursor_that_is_planned_while_the_library_loads_has_a_current_row() {
    for method in METHODS {
        let database = Database::create_using(method);
        database.session().run(PARTITIONED);
        database.session().run(
            "CREATE FUNCTION bump() RETURNS int LANGUAGE plpgsql AS $$
             DECLARE c CURSOR FOR SELECT * FROM p LIMIT 150; n int := 0;
             BEGIN FOR r IN c LOOP UPDATE p SET x = 1 WHERE CURRENT OF c; n := n + found::int; END LOOP; RETURN n; END $$",
        );
        assert_eq!(database.session().number("SELECT bump()"), 150, "{method}");
        let mut session = database.session();
        session.run("SET cursor_tuple_fraction = 1; BEGIN; DECLARE c CURSOR FOR SELECT id FROM p; MOVE 200 IN c");
        let current = session.value("UPDATE p SET x = 7 WHERE CURRENT OF c RETURNING id");
        assert_eq!(session.value("FETCH RELATIVE 0 FROM c"), current, "{method}");
    }
}

#[test]
fn a_named_portal_has_a_current_row() {
    for method in METHODS {
        let database = Database::create_using(method);
        let mut session = database.session();
        session.run(PARTITIONED);
        // The second query's condition and the third's output have no kernel, so their rows take other ways out.
        for query in [
            "id FROM p WHERE id % 7 = 0",
            "id, (SELECT count(*) FROM p1 WHERE p1.x = p.id) FROM p",
            "id FROM p WHERE to_char(id, '9999') LIKE '%7'",
            "id, 1 / ascii(id::text) FROM p",
        ] {
            let mut transaction = session.client().transaction().unwrap();
            let portal = transaction.bind(&format!("SELECT {query}"), &[]).unwrap();
            let name: String =
                transaction.query_one("SELECT name FROM pg_cursors WHERE name <> ''", &[]).unwrap().get(0);
            for count in [1, 3, 120, 1] {
                let last: i32 = transaction.query_portal(&portal, count).unwrap().last().unwrap().get(0);
                let update = format!("UPDATE p SET x = x + 1 WHERE CURRENT OF {name} RETURNING id");
                let changed: Vec<i32> = transaction.query(&update, &[]).unwrap().iter().map(|row| row.get(0)).collect();
                assert_eq!(changed, [last], "{method}: {query}");
            }
        }
    }
}

#[test]
fn a_cursor_with_a_correlated_subquery_scrolls() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE a AS SELECT i AS id, i % 100 AS k FROM generate_series(1, 5000) i;
         CREATE TABLE b AS SELECT i % 120 AS k FROM generate_series(1, 5000) i; ANALYZE a, b;
         BEGIN; DECLARE c CURSOR FOR SELECT id, (SELECT count(*) FROM b WHERE b.k = a.k) FROM a; MOVE 2 IN c",
    );
    assert_eq!(twins.run("UPDATE a SET k = k WHERE CURRENT OF c RETURNING id").len(), 1);
    assert_eq!(twins.run("FETCH PRIOR FROM c").len(), 1);
}
