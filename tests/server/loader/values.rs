//! The loader converts values itself where it can. The server's own input functions are the oracle.

use ao_tests::{METHODS, number_from_env};

use super::Place;

/// Each type with good spellings, from which the test derives others.
const TYPES: [(&str, &[&str]); 19] = [
    ("bool", &["t", "FALSE", "yes", "off", "1"]),
    ("int2", &["32767", "-32768", "+7", " 0 "]),
    ("int4", &["2147483647", "-2147483648", "00000012", "0x1F", "1_000"]),
    ("int8", &["9223372036854775807", "-9223372036854775808", "1234567890123456"]),
    ("float4", &["3.4028235e38", "1.17549436e-38", "-0.0", "16777217", ".5", "-Infinity", "NaN"]),
    ("float8", &["1.7976931348623157e308", "2.2250738585072014e-308", "-0", "0.1", "5."]),
    ("numeric", &["0", "-0.00", "10000.00001", "0012.3400", "99999999999999999999.5", ".000012345"]),
    ("numeric(5,2)", &["999.994", "0.005", "-12.345"]),
    ("numeric(4,-2)", &["12345", "49.9"]),
    ("varchar(3)", &["abc", "äöü", ""]),
    ("char(3)", &["a", "a  "]),
    ("date", &["2024-02-29", "0001-01-01", "9999/12/31", "1582-10-10", "0001-02-29 BC"]),
    ("time(3)", &["23:59:59.9995", "00:00", "12:00:01.5"]),
    ("timestamp", &["2024-02-29 23:59:59.999999", "1999-12-31T00:00:01.5+05:30", "2000-01-01"]),
    ("timestamptz(2)", &["2024-03-31 02:30:00.125+15:59", "1900-01-01 00:00Z", "2024-10-27T02:30:00-0800"]),
    ("uuid", &["a0eebc99-9c0b-4ef8-BB6D-6bb9bd380a11"]),
    ("bytea", &["\\x00fFa0", "\\x"]),
    ("jsonb", &["{\"a\": [1.0, null]}", "\"x\""]),
    ("small", &["5", "-40"]),
];

const TRY_READ: &str = "
    CREATE DOMAIN small AS int CHECK (VALUE < 50);
    CREATE FUNCTION try_read(spelling text) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        DELETE FROM oracle;
        EXECUTE format('INSERT INTO oracle VALUES (%L)', spelling);
        RETURN (SELECT v::text FROM oracle);
    EXCEPTION WHEN data_exception OR check_violation THEN RETURN NULL;
    END $$";

fn mutated(random: &mut fastrand::Rng, spelling: &str) -> String {
    let mut characters: Vec<char> = spelling.chars().collect();
    let position = random.usize(..=characters.len());
    let other = random.choice("0123456789".repeat(3).chars().chain("-+.: eZx_\t".chars()).collect::<Vec<_>>()).unwrap();
    match random.u8(..4) {
        0 => characters.insert(position, other),
        _ if position == characters.len() => characters.truncate(position / 2),
        1 => drop(characters.remove(position)),
        _ => characters[position] = other,
    }
    characters.into_iter().collect()
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

/// One value that only the server reads turns a whole COPY to text, so each spelling is a load of its own.
#[test]
fn every_spelling_gives_what_the_server_would_read() {
    let mut place = Place::new(TRY_READ);
    let mut random = fastrand::Rng::with_seed(number_from_env("SEED", 1));
    for (sql_type, plain) in TYPES {
        let mut spellings: Vec<_> = plain.iter().map(|&spelling| spelling.to_owned()).collect();
        spellings.extend(plain.iter().cycle().take(30).map(|spelling| mutated(&mut random, spelling)));
        // The loader reads separated thousands and refuses to guess a date's order, and the server does neither.
        let is_date = sql_type == "date" || sql_type.starts_with("timestamp");
        let (separators, first_good_position) = if is_date { ("-/. ", 3) } else { (" ", 5) };
        let first_separator = |text: &str| text.trim().find(|next| separators.contains(next));
        spellings.retain(|text| first_separator(text).is_none_or(|at| at >= first_good_position));
        // It also reads `3.0` as an integer.
        let is_integer = sql_type.starts_with("int") || sql_type == "small";
        spellings.retain(|text| !is_integer || !text.contains(['.', 'e']));

        let mut job = String::new();
        for (index, spelling) in spellings.iter().enumerate() {
            place.write(&format!("{index}.csv"), format!("{index},{}\n", quoted(spelling)));
            job += &format!("[[table]]\nname = 't'\nfiles = '{index}.csv'\n");
        }
        place.write("job.toml", job);
        place.sql.run(&format!("CREATE TABLE t (n int, v {sql_type}); CREATE TABLE oracle (v {sql_type})"));
        let ran = place.load("--job job.toml");
        assert!(matches!(ran.status, Some(0 | 3)), "{}", ran.stderr);
        for (index, spelling) in spellings.iter().enumerate() {
            let loaded = place.sql.rows(&format!("SELECT (SELECT v::text FROM t WHERE n = {index})"));
            assert_eq!(loaded, place.sql.rows(&format!("SELECT try_read('{spelling}')")), "{spelling:?} as {sql_type}");
        }
        place.sql.run("DROP TABLE t, oracle");
    }
}

#[test]
fn plain_values_go_in_binary_and_others_as_text() {
    let mut place = Place::new("");
    let columns = "at timestamptz, statement text DEFAULT current_query()";
    let cases = [
        ("2024-07-01 12:00", "UTC", "12:00:00|t"),
        ("2024-07-01 12:00+02", "Asia/Tokyo", "10:00:00|t"),
        ("2024-07-01 12:00", "Asia/Tokyo", "03:00:00|f"),
        ("1 July 2024 12:00", "UTC", "12:00:00|f"),
    ];
    for (text, zone, expected) in cases {
        place.load_new(columns, text, &format!("--columns at --set timezone={zone}")).exits(0);
        assert_eq!(place.sql.lines("SELECT at::time, statement LIKE '%binary%' FROM t"), [expected], "{text}");
    }
}

#[test]
fn what_copy_writes_is_loaded_back_by_every_method() {
    let mut place = Place::new(
        "CREATE TYPE mood AS ENUM ('low', 'high');
         CREATE TABLE original AS
         SELECT i, (i / 7.0)::numeric(12, 4) AS n, 1e-3::float8 / i AS f, date '2020-01-01' + i AS d,
                nullif(repeat(E'\"a,\n\\\\\t;', i % 5), '') AS s, md5(i::text)::uuid AS u, i % 2 = 0 AS b,
                CASE WHEN i % 3 = 0 THEN 'low'::mood END AS m, ARRAY[i, NULL] AS a, i * interval '1 hour' AS v
         FROM generate_series(1, 20000) i",
    );
    for method in METHODS {
        for (file, options, columns) in [
            ("all.csv", "(FORMAT csv, HEADER)", "*"),
            ("all.copy", "", "*"),
            ("some.csv", "(FORMAT csv)", "i, n, f, d, s, u, b, m"),
        ] {
            place.write(
                file,
                place.database.psql(&format!("COPY (SELECT {columns} FROM original) TO STDOUT {options}")),
            );
            place.sql.run(&format!("CREATE TABLE t USING {method} AS SELECT {columns} FROM original LIMIT 0"));
            place.load(&format!("-t t {file} --jobs 3 --batch-size 500kB")).exits(0);
            let missing = format!("SELECT count(*) FROM (SELECT {columns} FROM original EXCEPT ALL TABLE t) missing");
            assert_eq!((place.count(), place.sql.number(&missing)), (20000, 0), "{file} into {method}");
            place.sql.run("DROP TABLE t");
        }
    }
}
