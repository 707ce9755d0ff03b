//! The SQL examples in the README and the manual run, each page's in order and in a database of its own.
//!
//! A block that cannot run by itself, such as one that needs other servers, is marked `pgsql` instead of `sql`.

use std::fs;

use ao_tests::{Server, project_root};

#[test]
fn the_sql_examples_run() {
    let pages = fs::read_dir(project_root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut blocks = 0;
    for page in pages.chain([project_root().join("README.md")]).filter(|path| path.extension() == Some("md".as_ref())) {
        let text = fs::read_to_string(&page).unwrap();
        let examples: Vec<&str> = text.split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        blocks += examples.len();
        let script = examples.concat();
        println!("{}", page.display());
        let server = Server::shared();
        let database =
            if script.contains("CREATE EXTENSION pg_ao") { server.database_with("") } else { server.database() };
        database.psql(&script);
    }
    assert!(blocks > 0);
}
