//! Flipped bits in every kind of page.

use std::collections::BTreeSet;

use ao_tests::{AO_METHODS, Session, quick_or_soak};
use fastrand::Rng;

use super::specimen::{self, DATA_PAGE, HEADER_AT, PAGE_BYTES, PAGE_KINDS, PAYLOAD_AT, TAIL_PAGE, page_kind};
use super::{assert_clean_log, first_seed};

const DIGEST: &str = "SELECT count(*), sum(hashtext(copy::text)) FROM copy";
const WRITES: [&str; 3] =
    ["BEGIN; INSERT INTO copy (id) VALUES (0); DELETE FROM copy; ROLLBACK", "VACUUM copy", "VACUUM FULL copy"];

/// Calls `test` for many copies of each method's specimen, in each of which `damage` has changed one page.
fn for_each_copy(
    flips_per_page: u64,
    damage: impl Fn(&mut [u8], &mut Rng) -> bool,
    mut test: impl FnMut(&mut Session, usize, u16, &str),
) {
    let server = specimen::server_without_checksums();
    let database = server.database();
    let mut random = Rng::with_seed(first_seed());
    for method in AO_METHODS {
        let mut session = database.session_using(method);
        specimen::fill(&mut session, "copy");
        let (digest, file) = (session.value(DIGEST), specimen::read_file(&database, &mut session, "copy"));
        for number in (0..file.len() / PAGE_BYTES).flat_map(|number| (0..flips_per_page).map(move |_| number)) {
            let mut damaged = file.clone();
            let page = &mut damaged[number * PAGE_BYTES..][..PAGE_BYTES];
            let kind = page_kind(page);
            if damage(page, &mut random) {
                session.run("DROP TABLE copy");
                specimen::adopt(&database, &mut session, "copy", &damaged);
                test(&mut session, number, kind, &digest);
            }
        }
    }
    assert_clean_log(&server);
}

fn flip(page: &mut [u8], bytes: std::ops::Range<usize>, random: &mut Rng) {
    page[random.usize(bytes)] ^= 1 << random.u32(..8);
}

#[test]
fn a_flipped_bit_is_reported_with_its_page_and_changes_no_answer() {
    let (mut flips, mut reported, mut kinds) = (0, 0, BTreeSet::new());
    let damage = |page: &mut [u8], random: &mut Rng| {
        flip(page, HEADER_AT..if random.u32(..3) == 0 { PAYLOAD_AT } else { PAGE_BYTES }, random);
        true
    };
    for_each_copy(quick_or_soak(1, 20), damage, |session, number, kind, digest| {
        let name = format!("page {number} of table \"copy\" is damaged");
        let is_right = |session: &mut Session| match session.try_rows(DIGEST) {
            Ok(_) => {
                assert_eq!(session.value(DIGEST), digest, "page {number}");
                true
            }
            Err(error) => {
                assert_eq!((&*error.code, &error.message), ("XX001", &name));
                false
            }
        };
        let problems = session.lines("SELECT problem FROM ao.verify('copy')");
        assert!(problems.iter().all(|problem| problem.contains(&name)), "page {number}: {problems:?}");
        assert!(is_right(session) || !problems.is_empty(), "ao.verify misses page {number}");
        flips += 1;
        if !problems.is_empty() {
            reported += 1;
            kinds.insert(kind);
        }
        // No write may give a damaged page a good checksum.
        for sql in WRITES {
            if let Err(error) = session.try_rows(sql) {
                assert_eq!(error.message, name, "{sql}");
                session.run("ROLLBACK");
            }
        }
        is_right(session);
    });
    println!("{flips} flipped bits, {reported} reported; the others were in free pages");
    // Nothing reads a vacated page.
    assert_eq!(Vec::from_iter(kinds), PAGE_KINDS[..6]);
}

/// The decoders of segment files have tests of this kind in their own crate.
#[test]
fn damage_behind_a_good_checksum_does_not_crash_the_server() {
    let damage = |page: &mut [u8], random: &mut Rng| {
        let used = usize::from(u16::from_le_bytes([page[12], page[13]]));
        let is_chosen = page_kind(page) != DATA_PAGE && used > PAYLOAD_AT;
        if is_chosen {
            // The fields that say where the rest is come first.
            flip(page, PAYLOAD_AT..used.min([PAYLOAD_AT + 40, 700, PAGE_BYTES][random.usize(..3)]), random);
            specimen::reseal(page);
        }
        is_chosen
    };
    let (mut copies, mut errors) = (0, 0);
    for_each_copy(quick_or_soak(2, 40), damage, |session, number, _, _| {
        let reads = ["SELECT count(*), sum(id), md5(max(sentence)) FROM copy", "SELECT FROM ao.verify('copy')"];
        copies += 1;
        for sql in reads.iter().chain(&WRITES) {
            if let Err(error) = session.try_rows(sql) {
                assert_ne!(error.code, "", "page {number}: {sql}");
                session.run("ROLLBACK");
                errors += 1;
            }
        }
    });
    println!("{copies} pages damaged behind their checksum, {errors} errors");
    assert!(errors > 0);
}

#[test]
fn a_tail_page_with_other_row_numbers_than_its_entry_is_damaged() {
    let damage = |page: &mut [u8], _: &mut Rng| {
        let is_chosen = page_kind(page) == TAIL_PAGE;
        if is_chosen {
            // The high byte of its first row's number.
            page[PAYLOAD_AT + 7] = 1;
            specimen::reseal(page);
        }
        is_chosen
    };
    let mut problems = Vec::new();
    for_each_copy(1, damage, |session, _, _, _| {
        problems.extend(session.lines("SELECT problem FROM ao.verify('copy')"))
    });
    assert!(!problems.is_empty() && problems.iter().all(|problem| problem.contains("row numbers differ")));
}

#[test]
fn damage_to_bloom_filters_or_the_order_of_rows_costs_no_row() {
    let server = specimen::server_without_checksums();
    let database = server.database();
    let create =
        "DROP TABLE IF EXISTS t; CREATE TABLE t (id int, k int) WITH (sortkey = k); ALTER TABLE t ALTER id SET (bloom)";
    let salvage = "SELECT count(*), count(*) FILTER (WHERE k <> hashint4(id)) FROM ao.salvage(NULL::t)";
    // The first needs the filters, and the second the position of a row.
    let searches = [
        "SELECT sum(id) FROM t WHERE id IN (301, 302, 303, 304, 305, 306, 307, 308)",
        "SELECT id FROM t WHERE ctid = '(40,1)'",
    ];
    for method in AO_METHODS {
        let mut session = database.session_using(method);
        session.run(create);
        session.run("INSERT INTO t SELECT i, hashint4(i) FROM generate_series(1, 20000) i RETURNING 0");
        let (answers, file) =
            (searches.map(|sql| session.value(sql)), specimen::read_file(&database, &mut session, "t"));
        let mut fails_alone = [false; 2];
        for number in (0..file.len() / PAGE_BYTES).filter(|number| page_kind(&file[number * PAGE_BYTES..]) == DATA_PAGE)
        {
            let mut damaged = file.clone();
            damaged[number * PAGE_BYTES + PAYLOAD_AT] ^= 1;
            session.run(create);
            specimen::write_file(&database, &mut session, "t", &damaged);
            assert_eq!(session.lines("SELECT page FROM ao.verify('t')"), [number.to_string()]);
            let saved = session.value(salvage);
            assert!(saved.ends_with("|0"), "page {number}: {saved}");
            for ((sql, answer), fails_alone) in searches.iter().zip(&answers).zip(&mut fails_alone) {
                if let Err(error) = session.try_rows(sql) {
                    assert_eq!(error.code, "XX001", "page {number}: {sql}");
                    *fails_alone |= saved == "20000|0";
                } else {
                    assert_eq!(&session.value(sql), answer, "page {number}");
                }
            }
        }
        assert_eq!(fails_alone, [true; 2], "{method}");
    }
}

#[test]
fn damage_to_one_path_of_a_document_is_reported_and_spares_the_rest() {
    const MARKER: &[u8] = b"QZXJ-a-rare-value";
    let server = specimen::server_without_checksums();
    let database = server.database();
    let mut session = database.session_using("ao_column");
    session.run(&format!(
        "CREATE TABLE t (id int, doc jsonb); CREATE TABLE copy (LIKE t);
         INSERT INTO t SELECT i, jsonb_build_object('n', i, 'code', CASE WHEN i = 15000 THEN '{}' ELSE
             (SELECT string_agg(chr(1 + (hashint4(i * 40 + j) & 1023) % 127), '') FROM generate_series(1, 20) j) END)
         FROM generate_series(1, 30000) i",
        MARKER.escape_ascii()
    ));
    let mut file = specimen::read_file(&database, &mut session, "t");
    let at = file.windows(MARKER.len()).position(|window| window == MARKER).unwrap();
    file[at] ^= 1;
    specimen::write_file(&database, &mut session, "copy", &file);

    assert_eq!(session.number("SELECT page FROM ao.verify('copy')") as usize, at / PAGE_BYTES);
    assert_eq!(session.error("SELECT max(doc ->> 'code') FROM copy").code, "XX001");
    assert_eq!(session.number("SELECT sum((doc ->> 'n')::int) FROM copy"), 30000 * 30001 / 2);
    let salvaged = session.number("SELECT count(*) FROM ao.salvage(NULL::copy) JOIN t USING (id, doc)");
    assert!((20000..30000).contains(&salvaged), "{salvaged}");
}
