//! No function of schema `ao` tells a user more than a query would.

use ao_tests::Database;

const DENIED: &str = "42501";
const FOR_READERS: [&str; 5] =
    ["ao.segment_files('t')", "ao.chunks('t')", "ao.compression_ratio('t')", "ao.salvage(NULL::t)", "ao.columns('t')"];

#[test]
fn functions_follow_privileges_and_row_security() {
    let database = Database::create();
    let (mut owner, mut user) = (database.session(), database.session());
    let role = format!("{}_user", database.name());
    owner.run(&format!(
        "CREATE ROLE {role}; CREATE TABLE t USING ao_column AS SELECT i AS open, -i AS secret FROM generate_series(1, 1000) i"
    ));
    user.run(&format!("SET ROLE {role}"));
    let mut check = |setup: String, allowed: &[&str], listed_rows: Option<&str>| {
        owner.run(&setup);
        for function in FOR_READERS.iter().chain(&["ao.verify('t')", "ao.purge('t')"]) {
            let code = user.try_rows(&format!("SELECT * FROM {function}")).err().map(|error| error.code);
            assert_eq!(code.as_deref(), (!allowed.contains(function)).then_some(DENIED), "{function} after {setup}");
        }
        assert_eq!(user.rows("SELECT rows FROM ao.tables"), [[listed_rows.map(str::to_owned)]]);
        user.try_rows("SELECT column_name FROM ao.columns('t')").map_or(0, |rows| rows.len())
    };
    assert_eq!(check("SELECT".into(), &[], None), 0);
    assert_eq!(check(format!("GRANT SELECT (open) ON t TO {role}"), &["ao.columns('t')"], None), 1);
    assert_eq!(check(format!("GRANT SELECT ON t TO {role}"), &FOR_READERS, Some("1000")), 2);
    assert_eq!(
        check("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (open < 5)".into(), &[], None),
        0
    );
    assert_eq!(check(format!("GRANT pg_monitor TO {role}"), &[], Some("1000")), 0);
    owner.run("CREATE TABLE h (i int) USING heap");
    assert_eq!(user.error("SELECT ao.estimate('h')").code, DENIED);
}

#[test]
fn other_relations_are_refused_and_partitioned_tables_are_walked() {
    let database = Database::create();
    let mut session = database.session();
    session.run(
        "CREATE TABLE t (i int) PARTITION BY RANGE (i);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (50000) USING ao_column;
         CREATE TABLE high PARTITION OF t DEFAULT USING heap;
         INSERT INTO t SELECT generate_series(1, 60000)",
    );
    for call in [
        "ao.columns('high')",
        "ao.verify('high')",
        "ao.chunks('t')",
        "ao.salvage(1)",
        "ao.estimate('t')",
        "ao.estimate('low')",
    ] {
        assert_eq!(session.error(&format!("SELECT * FROM {call}")).code, "42809", "{call}");
    }
    assert_eq!(session.error("SELECT ao.compression_ratio(0)").code, "42P01");
    assert_eq!(session.value("SELECT ao.compression_ratio('t') = ao.compression_ratio('low')"), "t");
    assert_eq!(session.lines("SELECT table_name FROM ao.purge('t')"), ["low"]);
    assert!(session.rows("SELECT * FROM ao.verify('t')").is_empty());
}
