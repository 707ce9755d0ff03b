//! The statements by which pg_partman makes a partition, beside a stand-in for its catalog.

use ao_tests::Database;

#[test]
fn partitions_follow_an_ao_parent_or_template() {
    let database = Database::create();
    let mut session = database.session();
    session.run(
        "CREATE SCHEMA partman; CREATE TABLE partman.part_config (parent_table text, template_table text);
         INSERT INTO pg_extension VALUES (1, 'pg_partman', current_user::regrole, 'partman'::regnamespace, false, '5');
         CREATE TABLE \"Ao\" (at date) PARTITION BY RANGE (at) USING ao_column WITH (compresstype = lz4);
         CREATE TABLE unmanaged (at date) PARTITION BY RANGE (at) USING ao_column;
         CREATE TABLE templated (at date) PARTITION BY RANGE (at); CREATE TABLE plain (at date) PARTITION BY RANGE (at);
         CREATE TABLE ao_template (at date) USING ao_row WITH (compresstype = zstd); CREATE TABLE heap_template (at date);
         INSERT INTO partman.part_config
         VALUES ('public.Ao', 'public.heap_template'), ('public.templated', 'public.ao_template'), ('public.plain', NULL)",
    );
    // Whoever owns the list must not get to run a function as the user who creates a table.
    session.run(
        "CREATE FUNCTION trap() RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RETURN ''; END$$;
         CREATE INDEX ON partman.part_config ((parent_table || trap()));
         CREATE OR REPLACE FUNCTION trap() RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RAISE 'it ran'; END$$",
    );
    let mut session = database.session();
    for (parent, step, expected) in [
        ("\"Ao\"", "", "ao_column|{compresstype=lz4}"),
        ("templated", "ALTER TABLE child SET (compresstype=zstd)", "ao_row|{compresstype=zstd}"),
        ("plain", "", "heap|"),
        ("unmanaged", "", "heap|"),
    ] {
        let made = session.value(&format!(
            "CREATE TABLE child (LIKE {parent} INCLUDING ALL); {step}; ALTER TABLE {parent} ATTACH PARTITION child DEFAULT;
             SELECT amname, reloptions FROM pg_class JOIN pg_am ON pg_am.oid = relam WHERE relname = 'child'"
        ));
        assert_eq!(made, expected, "{parent}");
        session.run("DROP TABLE child");
    }
    let method = "CREATE TABLE child (LIKE templated);
                  SELECT amname FROM pg_class JOIN pg_am ON pg_am.oid = relam WHERE relname = 'child'";
    session.run("DROP FUNCTION trap CASCADE; ALTER TABLE partman.part_config SET ACCESS METHOD ao_column");
    assert_eq!(session.value(method), "ao_row");
    session.run("DROP TABLE child; ALTER TABLE partman.part_config DROP template_table");
    assert_eq!(session.value(method), "heap");
    session.run("DELETE FROM pg_extension WHERE extname = 'pg_partman'");
}
