//! `ao.estimate` against what the table then takes.

use ao_tests::{AO_METHODS, Database};

#[test]
fn the_estimate_is_near_the_converted_size() {
    let database = Database::create();
    let mut session = database.session();
    // Nearly empty pages make it larger than the sample. Its later rows are wider.
    session.run(
        "CREATE UNLOGGED TABLE t WITH (fillfactor = 10) AS
         SELECT i, i % 7 AS gone, left(md5(i::text), i / 6000) AS note FROM generate_series(1, 300000) i;
         ALTER TABLE t DROP gone; CREATE INDEX ON t (i) WHERE i < 100; CREATE TABLE empty (i int)",
    );
    for method in AO_METHODS {
        session.run(&format!("CREATE UNLOGGED TABLE {method} USING {method} AS TABLE t"));
        let estimate = format!("ao.estimate('t', '{method}')");
        let checks = session.value(&format!(
            "SELECT heap_bytes > 2 ^ 27, index_bytes = pg_indexes_size('t'), abs(rows / 300000.0 - 1) < 0.05,
                    abs(estimated_bytes::float / pg_relation_size('{method}') - 1) < 0.1 FROM {estimate}"
        ));
        assert_eq!(checks, "t|t|t|t");
    }
    assert_eq!(session.value("SELECT * FROM ao.estimate('empty')"), "0|0|0|0");
    assert_eq!(session.error("SELECT ao.estimate('t', 'heap')").code, "22023");
}
