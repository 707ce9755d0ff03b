//! A small table with every structure and encoding, and its file.
//!
//! The golden files hold its rows. So a change to the rows needs new golden files beside the old ones.

use std::fs;
use std::path::PathBuf;

use ao_tests::{Database, Server, Session};

pub const PAGE_BYTES: usize = 8192;
/// The kinds of page, as `docs/format-pages.md` numbers them.
pub const PAGE_KINDS: [u16; 7] = [0xA001, 0xA002, DATA_PAGE, TAIL_PAGE, 0xA005, 0xA006, 0xA007];
pub const DATA_PAGE: u16 = 0xA003;
pub const TAIL_PAGE: u16 = 0xA004;
/// PostgreSQL's header comes first, then ours with the checksum at its start, and then the payload.
pub const HEADER_AT: usize = 24;
pub const PAYLOAD_AT: usize = 48;

const CREATE: &str = "
    CREATE TABLE $t (id int, constant int, scattered bigint, runs int, sparse int, price numeric, vast numeric,
                     measured float8, noise float4, label text, sentence text, by_zlib text, by_zstd text, by_lz4 text,
                     stamp timestamptz, tags int[], dropped text, absent int) WITH (autovacuum_enabled = false)";
const OPTIONS: &str = "
    ALTER TABLE $t SET (sortkey = 'absent NULLS FIRST, id DESC'), ALTER scattered SET (bloom), ALTER price SET (bloom),
                   ALTER noise SET (bloom), ALTER sentence SET (bloom), ALTER by_zlib SET (compresstype = zlib),
                   ALTER by_zstd SET (compresstype = zstd), ALTER by_lz4 SET (compresstype = lz4)";
const ALTER: &str = "ALTER TABLE $t DROP dropped, ADD added text DEFAULT 'from the catalog'";

fn insert(keys: &str) -> String {
    format!(
        "INSERT INTO $t SELECT i, 7, hashint8extended(i % 9, 0), i / 200 * 1000003, CASE i % 97 WHEN 0 THEN h ELSE 5 END,
            h % 10000 * 0.01, CASE i % 50 WHEN 0 THEN 1e40 + i WHEN 1 THEN 'NaN' END,
            h % 10000 / 100.0, sqrt(i), (ARRAY['red', 'grün', NULL, ''])[(h & 3) + 1],
            'the quick fox ' || i || ' jumps over the lazy dog', repeat('z', 40) || i, repeat('s', 40) || i,
            repeat('l', 40) || i, timestamptz '2020-01-01 00:00Z' + i * interval '1 min', ARRAY[i % 2], 'gone'
         FROM generate_series({keys}) i, hashint4(i) h"
    )
}

/// Makes the table under the session's default access method.
pub fn fill(session: &mut Session, table: &str) {
    let is_ao = create(session, table);
    let steps = [
        // A compacted segment file with gaps and many inserters, and a bitmap of dead rows.
        &insert("1, 700"),
        "DELETE FROM $t WHERE id % 5 = 0",
        "VACUUM $t",
        "DELETE FROM $t WHERE id % 100 = 1",
        "VACUUM $t",
        // Tail pages and a segment file of one inserter, from before the columns change.
        &insert("1001, 1900"),
        ALTER,
        // An overflow row, and marks of deleted, updated and locked rows.
        "INSERT INTO $t (id, sentence, added) VALUES (2001, repeat('long ', 2000), 'stored')",
        "UPDATE $t SET label = 'updated' WHERE id % 400 = 2; DELETE FROM $t WHERE id % 400 = 3",
        "SELECT FROM $t WHERE id = 4 FOR UPDATE",
    ];
    steps.iter().for_each(|step| session.run(&step.replace("$t", table)));
    if is_ao {
        lengthen_log(session, table);
    }
}

fn create(session: &mut Session, table: &str) -> bool {
    let is_ao = session.value("SHOW default_table_access_method") != "heap";
    session.run(&format!("{CREATE}; {}", if is_ao { OPTIONS } else { "" }).replace("$t", table));
    is_ao
}

/// Each failed `COPY` leaves a reservation in the directory's log, and no page.
pub fn lengthen_log(session: &mut Session, table: &str) {
    let file = format!("{}/../keys", session.value("SHOW data_directory"));
    session.run(&format!(
        "COPY (SELECT generate_series(1, 1001)) TO '{file}';
         DO $$ BEGIN FOR attempt IN 1..700 LOOP
             BEGIN COPY {table} (id) FROM '{file}' WHERE 1 / (1001 - id) >= 0; EXCEPTION WHEN division_by_zero THEN END;
         END LOOP; END $$"
    ));
}

fn path(database: &Database, session: &mut Session, table: &str) -> PathBuf {
    database.server().data().join(session.value(&format!("SELECT pg_relation_filepath('{table}')")))
}

pub fn read_file(database: &Database, session: &mut Session, table: &str) -> Vec<u8> {
    session.run("CHECKPOINT");
    fs::read(path(database, session, table)).unwrap()
}

/// Gives an empty table this file. The server has cached no page of it, so it can stay up.
pub fn write_file(database: &Database, session: &mut Session, table: &str, file: &[u8]) {
    fs::write(path(database, session, table), file).unwrap();
}

/// Makes a table with the specimen's columns around a file.
pub fn adopt(database: &Database, session: &mut Session, table: &str, file: &[u8]) {
    create(session, table);
    session.run(&ALTER.replace("$t", table));
    write_file(database, session, table, file);
}

pub fn page_kind(page: &[u8]) -> u16 {
    u16::from_le_bytes([page[44], page[45]])
}

/// Corrects the checksum of any page but a data page.
pub fn reseal(page: &mut [u8]) {
    let words = (0u32..).zip(page.as_chunks().0).skip(8);
    let weigh = |(index, word): (u32, &[u8; 4])| {
        u64::from(u32::from_le_bytes(*word)) * u64::from(index.wrapping_mul(0x9E37_79B2).wrapping_add(1))
    };
    let sum = words.map(weigh).fold(0, u64::wrapping_add);
    page[HEADER_AT..][..8].copy_from_slice(&sum.to_le_bytes());
}

/// A server that leaves finding damage to us.
pub fn server_without_checksums() -> Server {
    Server::start_without_checksums(&["autovacuum = off"])
}
