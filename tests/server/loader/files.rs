//! Files as people save them.

use super::{PAIR, Place, lines};

#[test]
fn text_is_read_as_it_was_meant() {
    let mut place = Place::new("");
    let cases: [(&[u8], &str, &str); 22] = [
        (b"\xEF\xBB\xBF7,x\n", "", "(7,x)"),
        (b"\xFF\xFE7\0,\0\xE9\0\n\0", "", "(7,é)"),
        (b"7,caf\xE9\n", "--encoding WIN1252", "(7,café)"),
        (b"7|\x83\x7C\n", "--encoding sjis", "(7,ポ)"),
        (b" WORD ,N\r\nx,7", "", "(7,x)"),
        (b"word\nx\n", "", "(,x)"),
        (b"7,\"x\r\n\n8,y\"\n9,\"\"\"\"\n", "", "(7,\"x\r\n\n8,y\")(9,\"\"\"\")"),
        (b"7,\n8,\"\"\n9,  x \n", "", "(7,)(8,\"\")(9,\"  x \")"),
        (b"7,\x01\x1A\n8,\\N\n9,\\.\n", "", "(7,\x01\x1A)(8,\"\\\\N\")(9,\"\\\\.\")"),
        (b"Stock list;;\n;;\n\nn;word;\n7;a,b;\n;;\n\n8;c;\n", "", "(7,\"a,b\")(8,c)"),
        (b"sep=\t\nn\tword\n7\tx\n", "", "(7,x)"),
        (b"7|x|\n8||\n", "", "(7,x)(8,)"),
        (b"7,x\n,\n\n", "", "(7,x)(,)"),
        (b"n,word\n7,x\n,\n", "", "(7,x)(,)"),
        (b"7,x\r8,y\r", "", "(7,x)(8,y)"),
        (b"7\tx\\ty\\\\\n8\t\\N\n9\t\\303\\251\\\n\n\\.\n", "--format text", "(7,\"x\ty\\\\\")(8,)(9,\"é\n\")"),
        (b"7:'a:\\'b'\n", "--delimiter : --quote ' --escape \\", "(7,a:'b)"),
        (b"7,\"x\n", "--quote none", "(7,\"\"\"x\")"),
        (b"junk\n\"more\nNr,Wort\n7,x\n", "--skip 2 --header", "(7,x)"),
        (b"NA,NA\n8,\"NA\"\n9,\n", "--null NA", "(8,NA)(9,\"\")(,)"),
        (b"x,skipped,7\n", "--columns word,-,n", "(7,x)"),
        (b"  7.. \xC3\xA9 \n 8\n", "--fields n:3,word:6-8", "(7,é)(8,)"),
    ];
    for (bytes, options, rows) in cases {
        place.load_new(PAIR, bytes, options).exits(0);
        assert_eq!(place.rows(), rows, "{}", bytes.escape_ascii());
    }
}

#[test]
fn choices_are_printed_and_skipped_lines_counted() {
    let mut place = Place::new("");
    let ran = place.load_new("\"Unit Price\" numeric, k int DEFAULT 4", "Prices\n\nunit_price\n2.5\n\n", "--json");
    let ran = ran.exits(0).says("in.csv: separator ','; header on line 3; defaults for k");
    assert_eq!(ran.summary()["tables"][0]["skipped"], 4);
    assert_eq!(place.rows(), "(2.5,4)");
}

#[test]
fn in_one_column_a_blank_line_is_null_and_a_comma_a_fault() {
    let mut place = Place::new("");
    place.load_new("word text", "x\n\ny,z\n", "").exits(3).says("in.csv:3: expected 1 fields, found 2");
    assert_eq!(place.rows(), "(x)()");
}

#[test]
fn what_could_be_a_row_is_never_skipped() {
    let mut place = Place::new("");
    place.load_new(PAIR, "Stock list\n7,x\n", "").exits(3).says("in.csv:1:");
    place.load_new(PAIR, "7,x\nn,word\n8,y\n", "").exits(3).says("in.csv:2:");
    assert_eq!(place.rows(), "(7,x)(8,y)");
    place.load_new("a text, b text", "x,y\na,b\nz,z\n", "").exits(1).says("--skip 1 or --header=false");
    place.load_new("a text, b text", "a,b\n", "--header=false").exits(0);
    assert_eq!(place.rows(), "(a,b)");
}

#[test]
fn an_unclear_file_is_refused_with_the_option_to_use() {
    let mut place = Place::new("");
    let cases = [
        (
            PAIR,
            "n,wrod\n7,x\n",
            "no column \"wrod\"; list the column for each field, with - for one to leave out: --columns n,-",
        ),
        (PAIR, ",n,word\n0,7,x\n", "--columns -,n,word"),
        ("a text, b text", "x,y;z\n", "could be ',' or ';'; choose with --delimiter"),
        (
            "n int, d date",
            "7,2024-05-06\n8,01/02/2024\n",
            "in.csv:2: \"01/02/2024\" in column \"d\" could have the day",
        ),
        ("n int, d date", "7,13/02/2024\n8,02/13/2024\n", "--date-format"),
        ("n int, x numeric", "7;1,234\n", "--decimal comma"),
        ("n int, x float8", "7;1.234\n", "--decimal point"),
    ];
    for (columns, text, message) in cases {
        place.load_new(columns, text, "").exits(1).says(message);
        assert_eq!(place.count(), 0);
    }
}

#[test]
fn dates_and_decimals_are_settled_by_the_values_or_the_options() {
    let mut place = Place::new("");
    let cases = [
        ("1.2.2024;1,234\n13.2.2024;1.234,5\n", "", "(2024-02-01,1.234)(2024-02-13,1234.5)"),
        ("1/2/24,\"1,234\"\n1/13/24,\"1,234.5\"\n", "", "(2024-01-02,1234)(2024-01-13,1234.5)"),
        ("01/02/2024;1.234\n", "--date-format dmy --decimal comma", "(2024-02-01,1234)"),
        ("01022024;1.234\n", "--date-format MMDDYYYY --decimal .", "(2024-01-02,1.234)"),
        ("2024-01-02,1.234\n", "", "(2024-01-02,1.234)"),
    ];
    for (text, options, rows) in cases {
        place.load_new("d date, x numeric", text, options).exits(0);
        assert_eq!(place.rows(), rows, "{text}");
    }
}

#[test]
fn money_has_a_decimal_mark_too() {
    let mut place = Place::new("");
    for text in ["1;1,50\n2;1.234,5\n", "1,$1.50\n2,\"$1,234.50\"\n"] {
        place.load_new("n int, price money", text, "--set lc_monetary=C").exits(0);
        assert_eq!(place.sql.lines("SELECT price::numeric FROM t ORDER BY n"), ["1.50", "1234.50"]);
    }
}

#[test]
fn the_last_line_of_a_large_file_can_settle_it() {
    let mut place = Place::new("");
    let text = "01/02/2024;1,250\n".repeat(40_000) + "31/01/2024;0,5\n";
    place
        .load_new("d date, x numeric", text, "--batch-size 64kB")
        .exits(0)
        .says("d has the day first; x has a decimal comma");
    assert_eq!(place.sql.lines("SELECT max(d), max(x) FROM t"), ["2024-02-01|1.250"]);

    let text = lines(40_000, |number| format!("{number},2024-01-01")) + "0,01/02/2024\n";
    place.load_new("n int, d date", text, "").exits(3).says("in.csv:40001: \"01/02/2024\" in column \"d\"");
}

#[test]
fn readers_and_writers_of_long_records_wait_for_each_other() {
    let mut place = Place::new("CREATE TABLE t (n int, word text); ALTER TABLE t ALTER word SET STORAGE EXTERNAL");
    let long = "y".repeat(9 << 20);
    (0..5).for_each(|index| place.write(&format!("in/{index}.csv"), format!("1,a\n2,{long}\n3,b\n")));
    place.load("-t t in --jobs 5 --batch-size 1MB").exits(0);
    assert_eq!(place.sql.number("SELECT sum(octet_length(word)) FROM t"), 5 * ((9 << 20) + 2));
}

#[test]
fn a_record_past_the_limit_is_refused() {
    let mut place = Place::new("");
    let text = format!("7,x\n8,{}\n", "y".repeat(600_000));
    place.load_new(PAIR, &text, "--max-record-size 512kB").exits(1).says("line 2 is longer than 524288 bytes");
    place.load_new(PAIR, &text, "").exits(0);
    assert_eq!(place.sql.number("SELECT max(length(word)) FROM t"), 600_000);
}
