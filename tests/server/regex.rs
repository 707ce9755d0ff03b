//! Random regular expressions find the matches and groups that PostgreSQL's engine does.

use ao_tests::{Database, difference, quick_or_soak};
use fastrand::Rng;

const ATOMS: &[&str] = &[
    "a",
    "a",
    "b",
    "b",
    "/",
    "é",
    "A",
    ".",
    "[ab]",
    "[^a]",
    "[^/]",
    r"\d",
    r"\w",
    r"\S",
    "[[:upper:]/-]",
    "[0-b]",
    r"\.",
];
const CONSTRAINTS: &[&str] = &["^", "$", r"\y", r"\m", r"\M"];
const REPEATS: &[&str] = &["*", "*", "+", "+", "?", "?", "{2}", "{1,2}", "{0,2}", "{2,}", "*?"];

fn pattern(random: &mut Rng, depth: usize) -> String {
    let part = |random: &mut Rng| {
        let atom = match random.u8(..20) {
            0 => return CONSTRAINTS[random.usize(..CONSTRAINTS.len())].to_owned(),
            1..5 if depth > 0 => format!("({})", pattern(random, depth - 1)),
            5..7 if depth > 0 => format!("(?:{})", pattern(random, depth - 1)),
            _ => ATOMS[random.usize(..ATOMS.len())].to_owned(),
        };
        if random.u8(..5) < 2 { atom + REPEATS[random.usize(..REPEATS.len())] } else { atom }
    };
    let branch = |random: &mut Rng| (0..random.usize(..4) + depth / 2).map(|_| part(random)).collect::<String>();
    let branches = if random.u8(..5) == 0 { 2 } else { 1 };
    (0..branches).map(|_| branch(random)).collect::<Vec<_>>().join("|")
}

#[test]
fn matches_and_groups_are_postgresqls() {
    let database = Database::create();
    let (mut session, mut random) = (database.session(), Rng::with_seed(1));
    let mut text = |_| {
        (0..random.usize(..8)).map(|_| random.choice("aaaabbb//1A.é\n".chars().collect::<Vec<_>>()).unwrap()).collect()
    };
    let texts: Vec<String> = (0..100).map(&mut text).collect();
    session.run(&format!(
        "CREATE TABLE heap USING heap AS SELECT v COLLATE \"en-x-icu\" FROM unnest(ARRAY['{}']) v;
         CREATE TABLE ao USING ao_column AS TABLE heap",
        texts.join("', '")
    ));
    let (patterns, mut on_batches) = (quick_or_soak(300, 30_000), 0);
    for _ in 0..patterns {
        let query = r"SELECT v, v ~ '#', v ~* '#', substring(v FROM '#'), regexp_match(v, '#'), regexp_count(v, '#'),
                             regexp_replace(v, '#', '<\1|\2|\3>', 'g'), regexp_replace(v, '#', '-', 'i') FROM "
            .replace('#', &pattern(&mut random, 2));
        let [expected, actual] = ["heap", "ao"].map(|table| session.try_rows(&format!("{query}{table}")));
        assert_eq!(difference(&expected, &actual), None, "{query}");
        let listed = session.explain(&format!("{query}ao")).node("AoScan")["Row by Row"].as_array().map_or(0, Vec::len);
        on_batches += u64::from(listed <= 1);
    }
    assert!(on_batches > patterns / 2, "{on_batches} of {patterns}");
}

#[test]
fn another_encodings_pattern_is_not_read_as_utf8() {
    let database = Database::create();
    let name = format!("{}_latin1", database.name());
    database.session().run(&format!("CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0"));
    let mut session = database.server().session(&name);
    session.run("CREATE EXTENSION pg_ao; CREATE TABLE t USING ao_column AS SELECT 'abÃ' AS v");
    // The two characters in brackets have the bytes of one in UTF-8.
    assert_eq!(session.value("SELECT count(*) FROM t WHERE v ~ 'ab[Ã©]'"), "1");
}
