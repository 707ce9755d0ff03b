//! Each backend keeps a copy of a table's directory, which may fall far behind.

use ao_tests::{AO_METHODS, Server};

use super::{assert_sound, specimen};

#[test]
fn a_backend_that_catches_up_does_not_take_a_page_of_the_log_for_free() {
    let server = Server::start(&["autovacuum = off"]);
    let database = server.database();
    for method in AO_METHODS {
        let [mut idle, mut busy] = [(); 2].map(|()| database.session_using(method));
        idle.run("CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
        // The tail page is packed, then freed, and then becomes a page of the log.
        for _ in 0..2 {
            busy.run("SELECT pg_current_xact_id()");
            busy.run("VACUUM (TRUNCATE false) t");
        }
        specimen::lengthen_log(&mut busy, "t");

        idle.copy_in("COPY t FROM STDIN", "2\n".repeat(1000).as_bytes());
        assert_sound(&mut busy, "t");
        assert_eq!(busy.number("SELECT sum(id) FROM t"), 2001);
    }
}
