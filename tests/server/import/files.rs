//! Seeded files with awkward values, lines and options.

use std::io::Read;

use ao_tests::{Database, Twins, number_from_env, quick_or_soak};
use fastrand::Rng;

use super::{compare, execute, send};

/// A type, its values and its bad values, with `|` between them. The first three values are the usual ones.
const TYPES: [(&str, &str, &str); 22] = [
    ("int2", "1|-7|32767|-32768|+3| 4 |007|-0", "32768|x||1.0|-"),
    ("int4", "0|12345678|-123456789|2147483647|-2147483648|00000000000000000000005", "2147483648|1e3|1 2|--1|12:4"),
    ("int8", "1|1234567890123|-5|9223372036854775807|-9223372036854775808", "9223372036854775808|1,5|/"),
    (
        "numeric",
        "1.50|-3|0.001|-0.00|.5|5.|1e3|NaN|Infinity|12345678901234567890.123456789|1e-50|100000000",
        "1..2|.|-",
    ),
    ("numeric(7, 2)", "17|21168.23|-0.04|0.005|-0.005|1.994|99999.99|1.5|NaN|0.00000001", "99999.995|100000|Infinity"),
    ("numeric(30, 10)", "1|-123456789012345678.0123456789|0.5|0.00000000005|1e19", "1e20|1.2.3"),
    ("numeric(3, -1)", "10|14|15", "99999"),
    (
        "float4",
        "1.5|0.1|-3|16777217|1.00000005960464477539062500001|-0|NaN|1e-40|-inf",
        "1000000000000000000000000000000000000000|.",
    ),
    ("float8", "0.1|-2.5|3|1e300|5.|.5|-0|Infinity", "1e400|1.2.|-"),
    ("bool", "t|f|true|0|yes| ON |FALSE", "2|maybe"),
    (
        "date",
        "1996-03-13|2024-02-29|1999-12-31|0001-01-01|19990108|Jan 8 1999|infinity|0044-03-15 BC",
        "2023-02-29|2023-13-01|2023-00-10|2023-01-0x",
    ),
    (
        "timestamp",
        "2020-01-01 10:00:00|2021-03-14T02:30:00.25|1969-12-31|2020-01-01 24:00:00|2020-01-01 01:02:03.1234567|2020-01-01 01:02:03+05|-infinity",
        "2020-01-01 25:00:00",
    ),
    ("timestamp(1)", "2020-01-01 10:00:00.5|1990-01-01 10:00:00.25|2020-01-01 10:00:59.96", "noon"),
    (
        "timestamptz",
        "2021-03-14 02:30:00|2021-11-07 01:30:00|2020-01-01 10:00:00-03:30|1800-01-01 00:00:00|2020-06-01T00:00:00Z|epoch",
        "2020-01-01 10:00:00+16",
    ),
    (
        "uuid",
        "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|A0EEBC999C0B4EF8BB6D6BB9BD380A12|{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a13}",
        "a0eebc99",
    ),
    ("text", "plain|a, b;c|é😀||\"|a\"\"b'|\\|\\.|\\N|NULL|two\nlines|\r\n|a\rb|\n\\.\n|\t\x08\x0b\x0c|\\\"", ""),
    ("varchar(4)", "abcd|é😀éé||ab    |a,\"", "abcde|ééééé"),
    ("char(5)", "abcde|a|éé||abc     |\\", "abcdef|éééééé"),
    ("bytea", "\\x00ff|abc|\\\\|", "\\xf"),
    ("jsonb", "{\"a\": 1, \"b\": \"x\\n\"}|[]|{\"a\": 2}|null", "{"),
    ("int[]", "{1,2}|{}|{NULL}", "{x}"),
    ("noisy", "1|2|3|13", "-1"),
];

const NOISY_DOMAIN: &str = "
    CREATE FUNCTION is_fine(v int) RETURNS bool LANGUAGE plpgsql
        AS $$ BEGIN IF v = 13 OR v IS NULL THEN RAISE NOTICE 'saw %', v; END IF; RETURN v >= 0; END $$;
    CREATE DOMAIN noisy AS int CHECK (is_fine(VALUE));
    SET TimeZone = 'America/New_York'";

/// What follows the columns of `t`, which start with `k`.
const TABLES: [&str; 6] = [
    ")",
    ", n serial, made text DEFAULT 'here')",
    ", n serial CHECK (n > 0), PRIMARY KEY (k))",
    ", CHECK (100 / k >= 0), CHECK (k <> 5000000), gone int); ALTER TABLE t DROP gone, ALTER k SET NOT NULL",
    ", CHECK (length(c0::text) < 100000 AND k > 0)); CREATE UNIQUE INDEX ON t ((k + 1))",
    ", gone int, n serial, PRIMARY KEY (k)) PARTITION BY RANGE (k); CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (1500);
     ALTER TABLE t DROP gone; CREATE TABLE t2 PARTITION OF t (CHECK (k <> 5000000)) FOR VALUES FROM (1500) TO (9000000)
     PARTITION BY HASH (k); CREATE TABLE t3 PARTITION OF t2 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
     CREATE TABLE t4 PARTITION OF t2 FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
];

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

struct Dialect {
    delimiter: char,
    null: &'static str,
    newline: &'static str,
    /// The quote and its escape.
    csv: Option<(char, char)>,
}

impl Dialect {
    fn new(rng: &mut Rng) -> Self {
        let csv = one_of(rng, &[None, None, Some(('"', '"')), Some(('"', '"')), Some(('"', '\\')), Some(('\'', '~'))]);
        Self {
            delimiter: one_of(rng, &[',', '\t', ';', ':']),
            null: one_of(rng, &["", "\\N", "NULL", if csv.is_some() { "" } else { "\\N" }]),
            newline: one_of(rng, &["\n", "\n", "\n", "\n", "\r\n", "\r\n", "\r"]),
            csv,
        }
    }

    fn options(&self, rng: &mut Rng) -> String {
        let mut options = format!("DELIMITER '{}', NULL '{}'", self.delimiter, self.null);
        if let Some((quote, escape)) = self.csv {
            options += &format!(", FORMAT csv, QUOTE $${quote}$$, ESCAPE '{escape}'");
            options += one_of(
                rng,
                &["", "", ", FORCE_NULL (c0)", ", FORCE_NOT_NULL (s)", ", FORCE_NULL (s), FORCE_NOT_NULL (s)"],
            );
        }
        options + one_of(rng, &["", "", ", HEADER", ", ENCODING 'LATIN1'"])
    }

    fn spell(&self, rng: &mut Rng, value: &str) -> String {
        let is_rare = rng.u32(..500) == 0;
        let Some((quote, escape)) = self.csv else {
            let escaped = |letter: char| match letter {
                '\n' | '\r' if is_rare => format!("\\{letter}"),
                '\n' => "\\n".into(),
                '\r' => "\\r".into(),
                '\x08' => "\\b".into(),
                '\x0b' => "\\v".into(),
                '\x0c' => "\\f".into(),
                '\t' => "\\t".into(),
                'a' | '1' if is_rare => format!("\\{:03o}", letter as u8),
                'p' | '"' => format!("\\{letter}"),
                _ if letter == '\\' || letter == self.delimiter => format!("\\{letter}"),
                _ => letter.into(),
            };
            return if value.len() > 1000 { value.into() } else { value.chars().map(escaped).collect() };
        };
        if !value.contains([quote, self.delimiter, '\n', '\r']) && rng.u32(..10) > 0 {
            return value.into();
        }
        let mut inner = value.replace(escape, &format!("{escape}{escape}"));
        if quote != escape {
            inner = inner.replace(quote, &format!("{escape}{quote}")).replace("\\\\N", "\\N");
        }
        match value.split_at_checked(1).filter(|(first, _)| first.as_bytes()[0].is_ascii_alphanumeric()) {
            Some((first, _)) if rng.u32(..20) == 0 => format!("{first}{quote}{}{quote}", &inner[1..]),
            Some((first, rest)) if rng.u32(..20) == 0 && rest.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
                format!("{quote}{first}{quote}{rest}")
            }
            _ if is_rare && quote != escape => format!("{quote}{inner}{quote}{quote}{quote}"),
            _ => format!("{quote}{inner}{quote}"),
        }
    }
}

/// With up to three faults.
fn delimited_file(rng: &mut Rng, dialect: &Dialect, types: &[(&str, &str, &str)], faults: usize) -> Vec<u8> {
    let rows = one_of(rng, &[200, 1100, 2500, 2500, 4000]);
    let faulty: Vec<_> = (0..faults).map(|_| rows * 3 / 4 + rng.usize(..rows / 4)).collect();
    let values: Vec<Vec<_>> = types.iter().map(|it| it.1.split('|').collect()).collect();
    let (oddness, mut file) = (one_of(rng, &[2, 30, 5000]), Vec::new());
    for row in 0..rows {
        let mut fields = vec![(row + 1).to_string()];
        for (values, (name, ..)) in values.iter().zip(types) {
            fields.push(match rng.u32(..oddness) {
                0 if rng.u32(..4) == 0 => dialect.null.into(),
                0 if *name == "text" && rng.u32(..200) == 0 => "wide".repeat(rng.usize(..30_000)),
                kind => {
                    let value = one_of(rng, if kind == 0 { values } else { &values[..3] });
                    dialect.spell(rng, value)
                }
            });
        }
        let mut ending = dialect.newline.as_bytes();
        if faulty.contains(&row) {
            let column = rng.usize(..types.len());
            match rng.u32(..10) {
                0..4 => {
                    let value = one_of(rng, &types[column].2.split('|').collect::<Vec<_>>());
                    fields[column + 1] = dialect.spell(rng, value);
                }
                4..7 => fields[0] = one_of(rng, &["0", "-1", "5000000", "7", dialect.null]).into(),
                7 => fields.resize(one_of(rng, &[1, fields.len() + 1]), "1".into()),
                8 => fields = vec![one_of(rng, &["\\.", "", "\"", "\\.x"]).into()],
                _ => ending = one_of(rng, &[&b"\n"[..], b"\r\n", b"\r", b"\xff\n", b"\0\n", b"\\.\n"]),
            }
        }
        file.extend(fields.join(&dialect.delimiter.to_string()).bytes());
        file.extend(if row + 1 < rows || rng.bool() { ending } else { b"" });
    }
    file
}

/// The rows of heap's table, with some bytes near the end changed.
fn binary_file(rng: &mut Rng, twins: &mut Twins, columns: &str, faults: usize) -> Vec<u8> {
    let (sql, mut file) = (format!("COPY (SELECT {columns} FROM t ORDER BY k) TO STDOUT (FORMAT binary)"), Vec::new());
    twins.heap().client().copy_out(&sql).unwrap().read_to_end(&mut file).unwrap();
    for _ in 0..faults {
        let at = file.len() - 1 - rng.usize(..file.len() / 3);
        file[at] = one_of(rng, &[0, 1, 0x40, 0x7f, 0xff, file[at] ^ 1]);
    }
    file
}

#[test]
fn awkward_files_load_as_into_heap() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(NOISY_DOMAIN);
    let path = database.server().directory().join(format!("{}.data", database.name()));
    let (first, cases) = (number_from_env("SEED", 0), number_from_env("FILES", quick_or_soak(40, 2000)));
    let (mut in_batches, mut late_errors) = ([0; 2], 0);
    for seed in first..first + cases {
        let rng = &mut Rng::with_seed(seed);
        let mut types: Vec<_> = (0..rng.usize(1..8)).map(|_| one_of(rng, &TYPES)).collect();
        types.push(TYPES.into_iter().find(|it| it.0 == "text").unwrap());
        let names: Vec<_> = (0..types.len() - 1).map(|at| format!("c{at}")).chain(["s".into()]).collect();
        let definitions: Vec<_> = names.iter().zip(&types).map(|(name, it)| format!("{name} {}", it.0)).collect();
        let create = format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (k int, {}{}",
            definitions.join(", "),
            one_of(rng, &TABLES)
        );
        let (columns, dialect) = (format!("k, {}", names.join(", ")), Dialect::new(rng));
        for is_binary in [false, true] {
            let faults = one_of(rng, &[0, 0, 1, 3]);
            let (options, file) = match is_binary {
                false => (dialect.options(rng), delimited_file(rng, &dialect, &types, faults)),
                true => ("FORMAT binary".into(), binary_file(rng, &mut twins, &columns, faults)),
            };
            twins.run(&create);
            std::fs::write(&path, &file).unwrap();
            let message_bytes = one_of(rng, &[0, 0, 61, 1000, 100_000]);
            let source = if message_bytes == 0 { format!("'{}'", path.display()) } else { "STDIN".into() };
            let sql = format!("COPY t ({columns}) FROM {source} ({options})");
            let (ending, batched) = compare(&mut twins, &format!("SEED={seed} FILES=1\n{create}\n{sql}"), |session| {
                if message_bytes == 0 { execute(session, &sql) } else { send(session, &sql, &file, message_bytes) }
            });
            in_batches[usize::from(is_binary)] += u64::from(batched > 0);
            late_errors += u64::from(ending.is_err() && file.len() > 100_000);
        }
    }
    assert!(in_batches.iter().chain([&late_errors]).all(|&count| count >= cases / 8), "{in_batches:?} {late_errors}");
}
