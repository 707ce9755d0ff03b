//! The loader connects as psql does.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use ao_tests::{Installation, Run, Server};

use super::{Place, Ran};

#[test]
fn a_role_that_may_only_insert_loads_a_heap_table_with_a_password_file_and_no_extension() {
    let server = Server::create(Installation::current(), &[]);
    fs::write(server.data().join("pg_hba.conf"), "local all postgres trust\nlocal all all scram-sha-256\n").unwrap();
    server.resume();
    let mut place = Place::on(
        server.database_with(""),
        "CREATE TABLE t (n int PRIMARY KEY); CREATE ROLE clerk LOGIN PASSWORD 'open sesame'; GRANT INSERT ON t TO clerk",
    );
    place.write("in.csv", "1\n1\nx\n2\n");
    place.write("passwords", "*:*:*:clerk:open sesame\n");
    fs::set_permissions(place.path("passwords"), Permissions::from_mode(0o600)).unwrap();

    let words = format!("-t t in.csv --dbname postgresql://clerk@/{}", place.database.name());
    let load = |passwords| Ran::from(place.command(&words, &[]).env("PGPASSFILE", passwords).try_run(b""));
    load("missing").exits(1).says("no password supplied");
    load("passwords").exits(3).says("in.csv:2: duplicate key");
    place.load("-t fresh in.csv --create").exits(1).says("CREATE EXTENSION pg_ao");
    assert_eq!(place.rows(), "(1)(2)");
}
