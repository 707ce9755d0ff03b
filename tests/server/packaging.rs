//! The extension as a whole: its versions, and its coming and going.

use std::fs;

use ao_tests::{Run, Server, project_root};

const CATALOG_COUNTS: &str = "
    SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_proc), (SELECT count(*) FROM pg_type),
           (SELECT count(*) FROM pg_am), (SELECT count(*) FROM pg_namespace), (SELECT count(*) FROM pg_event_trigger),
           (SELECT count(*) FROM pg_depend), (SELECT count(*) FROM pg_description), (SELECT count(*) FROM pg_init_privs)";

#[test]
fn drop_extension_leaves_nothing_behind() {
    let database = Server::shared().database_with("");
    let mut session = database.session();
    let before = session.value(CATALOG_COUNTS);
    session.run(
        "CREATE EXTENSION pg_ao;
         CREATE TABLE parted (id int) PARTITION BY HASH (id) USING ao_column WITH (compresstype = zstd);
         CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         CREATE TABLE plain USING ao_row AS SELECT generate_series(1, 10000) AS id;
         INSERT INTO parted TABLE plain",
    );
    assert_eq!(session.error("DROP EXTENSION pg_ao").code, "2BP01");
    session.run("DROP EXTENSION pg_ao CASCADE");
    assert_eq!(session.value(CATALOG_COUNTS), before);

    // The library is still loaded, and must now keep out of the way.
    session.run("SET ao.default_storage_options = 'appendonly=true'; CREATE TABLE later AS SELECT 1 AS id");
    assert_eq!(session.number("SELECT sum(id) FROM later"), 1);
    assert!(!database.client("pg_dump").run().contains("ao_"));
}

#[test]
fn all_files_give_the_same_version() {
    let version = env!("CARGO_PKG_VERSION");
    let read = |name: &str| fs::read_to_string(project_root().join(name)).unwrap();
    let meta: serde_json::Value = serde_json::from_str(&read("META.json")).unwrap();
    assert_eq!([&meta["version"], &meta["provides"]["pg_ao"]["version"]], [version, version]);
    assert!(project_root().join(meta["provides"]["pg_ao"]["file"].as_str().unwrap()).exists());
    assert!(read("pg_ao.control").contains(&format!("default_version = '{version}'")));
    assert!(read("CHANGELOG.md").contains(&format!("## {version}")));
}
