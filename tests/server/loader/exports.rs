//! Text as data tools write it: JSON Lines, Hive's folders, odd headers and numbers.

use super::Place;

const COLUMNS: &str = "SELECT string_agg(attname || ' ' || atttypid::regtype, ', ' ORDER BY attnum)
                       FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0";

#[test]
fn keys_fill_columns_and_a_bad_line_costs_only_itself() {
    let mut place =
        Place::new("CREATE TABLE t (id serial, n int, unit_price numeric, tags text[], doc jsonb, day date)");
    let lines = [
        r#"{"n": 3.0, "Unit Price": 1.250, "tags": ["a\"", null], "doc": "x", "day": "31/01/2024"}"#,
        r#"{"n": 1"#,
        r#"{"doc": [1e400], "n": 2, "tags": null}"#,
        "",
        r#"{"n": 4, "rare": 1}"#,
        r#"{"n": 5, "n": 6}"#,
        r#"{"n": 7, "tags": ["\u0000"]}"#,
        "[1]",
    ];
    place.write("in", lines.join("\r\n"));
    place.load("-t t in --decimal comma").exits(3).says("in:2: bad JSON").says("in:5: key \"rare\"");
    let rows = place.sql.lines("SELECT id, n, unit_price, tags[1], jsonb_typeof(doc), day FROM t WHERE n = 3");
    assert_eq!((rows[0].as_str(), place.count()), ("1|3|1.250|a\"|string|2024-01-31", 2));
    assert_eq!(place.rejects("in.jsonl.rej"), ([1, 4, 5, 6, 7].map(|line| lines[line]).join("\r\n") + "\n").as_bytes());

    place.load("-t t in --truncate --columns n").exits(3);
    assert_eq!(place.sql.lines("SELECT sum(n), count(doc) FROM t"), ["16|0"]);
    place.load("-t t in --truncate --json-column doc").exits(3);
    assert_eq!(place.sql.number("SELECT sum((doc -> 'n')::int) FROM t"), 15);
    place.write("other.jsonl", "{\"m\": 1}\n");
    place.load("-t t other.jsonl").exits(1).says("no column \"m\"");
    place.write("whole.json", "[\n  {\"n\": 1},\n  {\"n\": 2}\n]\n");
    place.load("-t t whole.json").exits(1).says("not JSON Lines");
}

#[test]
fn a_table_created_from_json_has_every_key() {
    let mut place = Place::new("");
    let first = "{\"a\": 1, \"l\": [], \"zip\": \"01\", \"day\": \"2024-01-01\", \"mixed\": 1}\r".repeat(200);
    place.write("in.jsonl", first + r#"{"a": 0.5, "l": [1], "mixed": {}, "xmin": true}"#);
    place.load("-t t in.jsonl --create").exits(0);
    assert_eq!(place.sql.value(COLUMNS), "a numeric, l bigint[], zip text, day date, mixed jsonb, xmin_ boolean");
}

#[test]
fn folders_fill_columns() {
    let mut place = Place::new("");
    place.write("d/year=2023/region=a%20b/0.csv", "n\n1\n");
    place.write("d/year=2024/region=__HIVE_DEFAULT_PARTITION__/0.csv", "n\n2\n");
    place.write("d/_SUCCESS", "{}");
    place.write("d/_temporary/year=2025/0.csv", "n\n3\n");
    for source in ["d", "d/**/*.csv", "d/year=2023 d/year=2024"] {
        place.load(&format!("-t t --create {source}")).exits(0);
        assert_eq!(place.sql.value(COLUMNS), "n bigint, year bigint, region text");
        assert_eq!(place.rows(), "(1,2023,\"a b\")(2,2024,)");
        place.sql.run("DROP TABLE t");
    }
    place.write("bare/year=2023/other=1/000000_0", "1,a\n");
    place.sql.run("CREATE TABLE t (year int, n int, word text)");
    place.load("-t t bare").exits(0).says("no column \"other\"");
    assert_eq!(place.rows(), "(2023,1,a)");
}

#[test]
fn create_tells_a_header_from_a_row_or_asks() {
    let mut place = Place::new("");
    for (text, needs_option, columns) in [
        (",word\n0,a\n1,b\n", false, "column1 bigint, word text"),
        (",0,1\n0,5,6\n1,7,8\n", false, "column1 bigint, 0 bigint, 1 bigint"),
        ("a,n,N,%\nx,1,2,3\ny,4,5,6\n", false, "a text, n bigint, n_2 bigint, column4 bigint"),
        ("id,2019,2020\n1,5,6\n2,7,8\n", false, "id bigint, 2019 bigint, 2020 bigint"),
        ("land,2019\nx,5.5\ny,7\n", true, "land text, 2019 numeric"),
        ("a,a\nx,y\nz,w\n", true, "a text, a_2 text"),
        ("Ann,1990\nBob,1985\n", false, "column1 text, column2 bigint"),
        ("sex,ok,code,x\nF,t,12E3,1e5\nF,f,15,0.5\n", false, "sex text, ok boolean, code text, x numeric"),
    ] {
        place.write("in.csv", text);
        if needs_option {
            place.load("-t t in.csv --create").exits(1).says("--header");
        }
        // The second time, the table is there.
        for _ in 0..2 {
            place.load(&format!("-t t in.csv --create {}", if needs_option { "--header" } else { "" })).exits(0);
        }
        assert_eq!((place.sql.value(COLUMNS).as_str(), place.count()), (columns, 4), "{text}");
        place.sql.run("DROP TABLE t");
    }
}

#[test]
fn an_integer_may_have_a_fraction_of_zeros_or_settled_thousands() {
    let mut place = Place::new("");
    place.load_new("n int UNIQUE", "3.0\n3.5\n1e+05\n3\n1.000\n", "").exits(3);
    assert_eq!(place.rows(), "(3)(100000)");
    place.load_new("n int, x numeric", "\"1,200\",2.5\n", "").exits(0);
    assert_eq!(place.rows(), "(1200,2.5)");
}

#[test]
fn blanks_are_trimmed_and_a_column_has_its_own_options() {
    let mut place = Place::new("");
    let options = "--trim --column-null b=- --column-date-format c=dmy --column-date-format d=mdy";
    place.load_new("a text, b text, c date, d date", " - , - ,1/2/2024,1/2/2024\n \" x,\ny\" , ,,\n", options).exits(0);
    assert_eq!(place.rows(), "(\" x,\ny\",,,)(-,,2024-02-01,2024-01-02)");
    place.load("-t t in.csv --column-null z=-").exits(1).says("no column \"z\"");
}

#[test]
fn a_binary_file_is_never_read_as_text() {
    let mut place = Place::new("");
    place.load_new("a text", b"\xFD7zXZ\0\0\x04", "").exits(1).says("xz files");
    place.load_new("a text", Vec::from_iter(0..=255), "").exits(1).says("binary file");
    place.shell("echo 1 > a.csv; echo 2 > b.csv; zip -q two.zip a.csv b.csv; LC_ALL=C sed -i s/b.csv/a.csv/g two.zip");
    place.load("-t t two.zip").exits(1).says("two members with one name");
}

#[test]
fn delimited_text_may_start_as_another_format_does() {
    let mut place = Place::new("CREATE TABLE t (word text, n int)");
    for first in ["PAR1", r#"{"a b",c}"#, r#"{"a"}"#, r#"{"a": 1}"#] {
        place.write("in", format!("{first}\t1\n"));
        place.load("-t t in --truncate").exits(0);
        assert_eq!(place.sql.lines("TABLE t"), [format!("{first}|1")]);
    }
}

#[test]
fn objects_that_have_none_of_the_listed_keys_are_refused() {
    let mut place = Place::new("CREATE TABLE t (doc jsonb)");
    let others = "{\"a\": 1}\n".repeat(200);
    place.write("in", &others);
    place.load("-t t in --columns doc").exits(1).says("--json-column");
    place.write("in", others + "{\"doc\": 2}");
    place.load("-t t in --columns doc").exits(0);
    assert_eq!(place.sql.lines("SELECT count(*), count(doc) FROM t"), ["201|1"]);
}

#[test]
fn times_written_with_nine_digits_keep_their_types() {
    let mut place = Place::new("");
    place.write("in.csv", "at,clock\n2024-01-31T01:02:03.500000000,01:02:03.000001000\n");
    place.load("-t t in.csv --create").exits(0);
    assert_eq!(place.sql.lines("TABLE t"), ["2024-01-31 01:02:03.5|01:02:03.000001"]);
}
