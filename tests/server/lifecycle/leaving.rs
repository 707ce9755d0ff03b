//! Moving everything back to heap and dropping the extension.

use ao_tests::{Database, Run, Server};

#[test]
fn a_dump_restores_once_the_extension_is_gone() {
    for (create, drop) in [
        ("CREATE EXTENSION pg_ao", "DROP EXTENSION pg_ao"),
        ("CREATE SCHEMA home; CREATE EXTENSION pg_ao SCHEMA home", "DROP SCHEMA home CASCADE"),
    ] {
        let database = Server::shared().database_with("");
        database.psql(&format!(
            "{create};
             CREATE TABLE sales (day int, note text) PARTITION BY LIST (day) USING ao_column WITH (compresstype = zstd);
             ALTER TABLE sales ALTER note SET (compresslevel = 3);
             CREATE TABLE early PARTITION OF sales FOR VALUES IN (1) PARTITION BY LIST (note);
             CREATE TABLE early_all PARTITION OF early DEFAULT;
             CREATE TABLE late PARTITION OF sales DEFAULT PARTITION BY LIST (note) WITH (appendonly = false);
             CREATE TABLE late_all PARTITION OF late DEFAULT;
             INSERT INTO sales VALUES (1, 'a'), (2, 'b');
             ALTER TABLE sales SET ACCESS METHOD heap;
             ALTER TABLE early SET ACCESS METHOD heap;
             ALTER TABLE early_all SET ACCESS METHOD heap"
        ));
        // This connection has not loaded the library.
        database.psql(drop);
        let restored: Database = Server::shared().database_with("");
        restored.psql(&database.client("pg_dump").run());
        assert_eq!(restored.session().lines("SELECT * FROM sales ORDER BY 1"), ["1|a", "2|b"]);
    }
}
