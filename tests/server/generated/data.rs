//! The tables that generated queries read. All have the same columns.

use super::choices::Choices;
use super::grammar::Type::{self, *};

pub struct Column {
    pub name: &'static str,
    pub declaration: &'static str,
    pub kind: Type,
    /// An everyday value, made from the integer `#`.
    ordinary: &'static str,
    /// Values at the edges, with `|` between them.
    nasty: &'static str,
    /// A type of our own that the table holds it as, and that is cast to the declared one without a function.
    disguise: Option<&'static str>,
}

const fn column(
    name: &'static str,
    declaration: &'static str,
    kind: Type,
    ordinary: &'static str,
    nasty: &'static str,
) -> Column {
    Column { name, declaration, kind, ordinary, nasty, disguise: None }
}

const fn disguised(disguise: &'static str, column: Column) -> Column {
    Column { disguise: Some(disguise), ..column }
}

const WORDS: &str =
    "| |a|A|a |b|ab|Ab|é|É|e\u{301}|ß|ss|İ|я|Я|日本語|😀|%|_|a%b|\\|a/b//c|zzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzza";
const DOCUMENTS: &str =
    r#"null|[]|{}|"a"|{"a": null}|{"a": "7", "b": 7}|{"a": 2.5, "c": [{"a": 1}]}|{"c": {"e": 1e40}}"#;
const FLOATS: &str = "NaN|Infinity|-Infinity|0|-0|3.4e38|-3.4e38|1e-40|0.1|16777217|0.5|2.5";
const INSTANTS: &str = "infinity|-infinity|2024-03-10 07:00|2024-03-10 02:30|2024-11-03 01:30|2024-11-03 05:59:59.999999|\
    2024-02-29 12:00|1999-12-31 23:59:59.5|2021-01-03|1883-11-18 17:00|0001-01-01|0044-03-15 BC|200000-06-01";

#[rustfmt::skip]
pub const COLUMNS: &[Column] = &[
    column("g", "smallint", Small, "# % 7", "0|-1"),
    column("s", "integer", Small, "# % 600 - 300", "0|1|-1"),
    column("k", "integer", Int, "# % 1000", "0|-1|1000000"),
    column("i2", "smallint", Int, "# % 20000 - 50", "0|-1|32767|-32768"),
    column("i4", "integer", Int, "# * 1009 - 2000", "0|-1|2147483647|-2147483648"),
    column("i8", "bigint", Int, "# * 70000000003", "0|-1|9223372036854775807|-9223372036854775808|9007199254740993"),
    column("money", "numeric(12,2)", Numeric, "# * 1.25 - 10", "0|NaN|9999999999.99|-9999999999.99|0.01|-0.5"),
    column("wide", "numeric(38,10)", Numeric, "# * 1234567.0000001", "0|9999999999999999999999999999.9999999999|-922337203.6854775808|1e-10"),
    column("n", "numeric", Numeric, "round(# / 7.0, # % 4)", "0|0.00|1|1.0|1.00|-2.5|NaN|Infinity|-Infinity|1e60|1e-40|9223372036854775808"),
    column("ratio", "numeric", Numeric, "# / 8.0", "0|1e21|-1e-20|0.33333333333333333333"),
    column("f4", "real", Float, "# / 10.0", FLOATS),
    column("f8", "double precision", Float, "# / 100.0 - 3", "NaN|Infinity|-Infinity|0|-0|1.7e308|-1.7e308|5e-324|0.1|9007199254740992|2.5"),
    column("q", "double precision", Tame, "# % 256 / 4.0", "0|-8|Infinity|NaN"),
    column("b", "boolean", Bool, "# % 3 = 0", "true|false"),
    column("t", "text", Text, "chr(97 + # % 26) || # / 26", WORDS),
    column("url", "text", Text, "'https://' || (ARRAY['red', 'straße', 'поиск'])[# % 3 + 1] || '.org/' || md5(#::text) || '?a=' || #", WORDS),
    column("v", "varchar(50)", Text, "# % 5000", WORDS),
    column("c", "char(6)", Padded, "chr(65 + # % 5) || repeat('x', # % 4)", "|a|a |A| a|é|日本語|a\t|abcdef"),
    column("icu", "text COLLATE \"en-x-icu\"", Icu, "chr(65 + # % 26 + # % 2 * 32) || # % 100", WORDS),
    column("folded", "text COLLATE folded", Folded, "chr(65 + # % 9 + # % 2 * 32) || # % 11", "|a|A|é|ab|AB|aB"),
    column("d", "date", Date, "date '2023-12-25' + # % 3000", "infinity|-infinity|2024-02-29|2000-01-01|1999-12-31|2021-01-03|0044-03-15 BC|200000-06-01"),
    column("ts", "timestamp", Timestamp, "timestamp '2024-03-09' + # * interval '37 min 1.5 s'", INSTANTS),
    column("tz", "timestamptz", Zoned, "timestamptz '2024-03-09 12:00+00' + # * interval '41 min 7 s'", INSTANTS),
    column("tm", "time", Time, "time '08:00' + # * interval '61 s'", "00:00|24:00|23:59:59.999999"),
    column("span", "interval", Interval, "# % 500 * interval '3 h'", "0|1 day|24 hours|30 days|1 mon|-1 day"),
    column("uu", "uuid", Uuid, "md5(#::text)", "00000000-0000-0000-0000-000000000000|ffffffff-ffff-ffff-ffff-ffffffffffff"),
    column("bytes", "bytea", Bytes, "int4send(#)", "|\\x00|\\x0000|\\xff|\\x80"),
    column("doc", "jsonb", Json, "jsonb_build_object('a', # % 9, 'b', 'x' || # % 50, 'c', jsonb_build_object('a', #, 'b', # % 3 = 0), 'd', ARRAY[# % 4])", DOCUMENTS),
    column("list", "integer[]", Array, "ARRAY[# % 5, # % 3]", "{}|{NULL}|{{1},{2}}"),
    column("mood", "mood", Enum, "(ARRAY['sad', 'calm', 'glad'])[# % 3 + 1]", "glum"),
    column("o", "oid", Oid, "# * 40009::bigint % 4294967296", "0|2147483648|4294967295"),
    disguised("celsius", column("heat", "float8", Float, "# / 4.0", FLOATS)),
    disguised("ticket", column("turn", "int8", Int, "# * 3 - 7", "0|-1|9223372036854775807")),
    disguised("price", column("cost", "numeric", Numeric, "# * 0.5", "0|NaN|1.00")),
    disguised("label", column("tag", "text", Text, "'t' || # % 40", WORDS)),
    // These two are added to tables that have rows.
    column("late", "integer", Small, "# % 11", "7"),
    column("later", "text", Text, "chr(87 + # % 2 * 32) || # / 2 % 11", "w3"),
];
const ADDED_COLUMNS: usize = 2;

/// The rows, by their id, that row security shows of `secured` and a security barrier shows of `barred`.
pub const SHOWN: &str = "# % 10 <> 3";
/// Some hidden rows have the values that are made from this number, and no other row does.
pub const SECRET: u32 = 900_001;

/// What the twins share.
pub fn preamble(has_icu: bool) -> String {
    let collations = if has_icu {
        "CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
    } else {
        "CREATE COLLATION folded FROM \"C\"; CREATE COLLATION \"en-x-icu\" (locale = 'C.UTF-8')"
    };
    let shown = SHOWN.replace('#', "$1");
    let mut sql = format!(
        "{collations};
         CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');
         ALTER TYPE mood ADD VALUE 'glum' AFTER 'sad';
         CREATE FUNCTION spy(bigint) RETURNS int LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE COST 0.001
         AS 'BEGIN IF NOT {shown} THEN RAISE NOTICE ''saw a hidden value''; END IF; RETURN 1; END';
         CREATE FUNCTION insist(boolean) RETURNS int LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 1
         AS 'BEGIN RETURN 1 / $1::int; END'"
    );
    for (column, name) in COLUMNS.iter().filter_map(|column| Some((column, column.disguise?))) {
        let base = column.declaration;
        let (prefix, more) = if base == "numeric" { ("numeric_", ", oid, int") } else { (base, "") };
        sql += &format!(
            "; CREATE TYPE {name};
             CREATE FUNCTION {name}_in(cstring{more}) RETURNS {name} LANGUAGE internal IMMUTABLE STRICT AS '{prefix}in';
             CREATE FUNCTION {name}_out({name}) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS '{prefix}out';
             CREATE TYPE {name} (INPUT = {name}_in, OUTPUT = {name}_out, LIKE = {base});
             CREATE CAST ({name} AS {base}) WITHOUT FUNCTION;
             CREATE CAST ({base} AS {name}) WITHOUT FUNCTION AS ASSIGNMENT"
        );
    }
    sql
}

impl Column {
    pub fn reference(&self, alias: &str) -> String {
        match self.disguise {
            Some(_) => format!("({alias}.{}::{})", self.name, self.declaration),
            None => format!("{alias}.{}", self.name),
        }
    }

    pub fn sql_type(&self) -> &'static str {
        self.declaration.split(" COLLATE").next().unwrap()
    }

    pub fn value(&self, from: &str) -> String {
        format!("({})::{}", self.ordinary.replace('#', from), self.sql_type())
    }

    /// A constant that the column may well hold.
    pub fn constant(&self, choices: &mut Choices) -> String {
        match choices.below(20) {
            0..8 => self.value(&choices.below(6).to_string()),
            8..13 => self.value(&choices.below(3000).to_string()),
            13..19 => format!("('{}'::{})", choices.pick(&self.nasty.split('|').collect::<Vec<_>>()), self.sql_type()),
            _ => format!("NULL::{}", self.sql_type()),
        }
    }

    /// The values of one load, from the row's number `i`. Each pattern leads to another encoding.
    fn values(&self, choices: &mut Choices, is_nasty: bool, table: &str) -> String {
        let mut hash = || format!("(hashint4(i + {}) & 1048575)", choices.below(1 << 20));
        let [number, nasty_row, nasty_pick, null_row] = [(); 4].map(|()| hash());
        let patterns = ["(H % 6)", "(H % 6)", "(H % 90)", "(H % 3000)", "(H % 100000)", "i", "i", "(i / 230)", "3"];
        let ordinary = self.value(&choices.pick(&patterns).replace('H', &number));
        let mut cases = match (table, self.name) {
            ("secured", _) => format!("WHEN i % 200 = 3 THEN {} ", self.value(&SECRET.to_string())),
            // Values that heap compresses, moves out of line, or both.
            ("bulky", "t") => "WHEN i % 3 = 0 THEN repeat(i % 4 || 'é/', i * 200) ".into(),
            ("bulky", "url") => {
                "WHEN i % 4 = 0 THEN (SELECT string_agg(md5(j::text), '/') FROM generate_series(1, i * 10) j) ".into()
            }
            _ => String::new(),
        };
        if let every @ 1.. = choices.pick(&[0, 0, 0, 0, 0, 0, 700, 9, 9, 9, 2, 2, 1]) {
            cases += &format!("WHEN {null_row} % {every} = 0 THEN NULL ");
        }
        if let every @ 1.. = if is_nasty { choices.pick(&[0, 500, 20, 2]) } else { 0 } {
            let (list, count) = (self.nasty, self.nasty.split('|').count());
            let value = format!("split_part('{list}', '|', {nasty_pick} % {count} + 1)::{}", self.sql_type());
            cases += &format!("WHEN {nasty_row} % {every} = 0 THEN {value} ");
        }
        if cases.is_empty() { ordinary } else { format!("CASE {cases}ELSE {ordinary} END") }
    }
}

/// Each table's name, and the sizes of its loads. The last load comes after `VACUUM`, and so stays in the tail.
const TABLES: [(&str, &[usize]); 9] = [
    ("small", &[25, 10, 5]),
    ("medium", &[500, 1, 300, 40]),
    ("large", &[5000, 2500, 60]),
    ("parted", &[700, 200, 30]),
    ("hashed", &[600, 30]),
    ("secured", &[600, 30]),
    ("bulky", &[30, 10]),
    ("empty", &[0, 0]),
    ("on_heap", &[30, 10]),
];

/// The statements that build all tables. Those marked true are for the append-optimized twins alone.
pub fn build(choices: &mut Choices) -> Vec<(String, bool)> {
    let mut statements = Vec::new();
    for (table, loads) in TABLES {
        let options = choices.pick(&[
            "",
            "",
            "blocksize = 8192",
            "compresstype = zstd",
            "compresstype = none",
            "compresstype = rle_type",
            "bloom = on",
            "bloom = on",
            "bloom = on, blocksize = 8192",
        ]);
        statements.push((format!("SET ao.default_storage_options = '{options}'"), true));
        let mut steps = build_table(choices, table, loads).into_iter().map(|statement| (statement, false));
        statements.extend(steps.next());
        statements.extend(choices.percent(50).then(|| (set_sort_key(choices, table), true)));
        statements.extend(steps);
    }
    let shown = SHOWN.replace('#', "id");
    let rest = format!(
        "CREATE SEQUENCE calls;
         ALTER TABLE secured ENABLE ROW LEVEL SECURITY;
         CREATE POLICY shown ON secured USING ({shown});
         CREATE VIEW barred WITH (security_barrier) AS SELECT * FROM secured WHERE {shown};
         CREATE VIEW risky AS SELECT *, id / ({shown})::int AS checked FROM medium"
    );
    statements.push((rest, false));
    statements
}

/// For the table, or those of its partitions that can have one.
fn set_sort_key(choices: &mut Choices, table: &str) -> String {
    let first = COLUMNS[choices.below(COLUMNS.len() - ADDED_COLUMNS)].name;
    let [order, rest] =
        [["", " DESC", " NULLS FIRST"], ["", ", id DESC", ", dropped"]].map(|words| choices.pick(&words));
    format!(
        "DO $$ DECLARE name regclass; BEGIN
             FOR name IN SELECT table_name FROM ao.tables WHERE table_name::text ~ '^{table}(_|$)' LOOP
                 EXECUTE format('ALTER TABLE %s SET (sortkey = %L)', name, '{first}{order}{rest}');
             END LOOP;
         END $$"
    )
}

fn build_table(choices: &mut Choices, table: &str, loads: &[usize]) -> Vec<String> {
    let mut columns = &COLUMNS[..COLUMNS.len() - ADDED_COLUMNS];
    let declarations: Vec<String> = columns
        .iter()
        .map(|column| format!("{} {}", column.name, column.disguise.unwrap_or(column.declaration)))
        .collect();
    let create = format!("CREATE TABLE {table} (id integer, dropped text DEFAULT 'x', {})", declarations.join(", "));
    let mut statements = vec![match table {
        "on_heap" => format!("{create} USING heap"),
        "parted" => format!(
            "{create} PARTITION BY LIST (g);
             CREATE TABLE parted_low PARTITION OF parted FOR VALUES IN (0, 1, 2);
             CREATE TABLE parted_empty PARTITION OF parted FOR VALUES IN (100);
             CREATE TABLE parted_heap PARTITION OF parted FOR VALUES IN (5) USING heap;
             CREATE TABLE parted_rest PARTITION OF parted DEFAULT"
        ),
        "hashed" => (0..4).fold(format!("{create} PARTITION BY HASH (id)"), |sql, part| {
            let method = choices.pick(&["", "", " USING heap"]);
            format!("{sql}; CREATE TABLE hashed_{part} PARTITION OF hashed FOR VALUES WITH (MODULUS 4, REMAINDER {part}){method}")
        }),
        _ => create,
    }];

    let is_nasty = COLUMNS.iter().map(|_| choices.percent(60)).collect::<Vec<_>>();
    let mut rows = 0;
    for (load, size) in loads.iter().enumerate() {
        let names: Vec<&str> = columns.iter().map(|column| column.name).collect();
        let values: Vec<String> =
            columns.iter().zip(&is_nasty).map(|(column, &nasty)| column.values(choices, nasty, table)).collect();
        let (names, values) = (names.join(", "), values.join(", "));
        statements.push(format!(
            "INSERT INTO {table} (id, {names}) SELECT i, {values} FROM generate_series({rows} + 1, {rows} + {size}) i"
        ));
        rows += size;
        if load == 0 {
            columns = COLUMNS;
            statements.push(format!("VACUUM {table}"));
            statements.push(format!("ALTER TABLE {table} DROP dropped, ADD late integer DEFAULT 7, ADD later text"));
        }
        if load + 2 == loads.len() {
            if choices.percent(50) {
                statements.push(format!("DELETE FROM {table} WHERE id % {} = 1", choices.pick(&[3, 50])));
            }
            statements.push(format!("VACUUM {table}"));
        }
    }
    if choices.percent(50) {
        statements.push(format!("DELETE FROM {table} WHERE id % 97 = 2 OR id BETWEEN {rows} / 3 AND {rows} / 2"));
        statements.push(format!("UPDATE {table} SET s = -s, t = v WHERE id % 131 = 3"));
        statements.push(format!("BEGIN; INSERT INTO {table} SELECT * FROM {table} WHERE id < 400; DELETE FROM {table} WHERE id > 9; ROLLBACK"));
    }
    if choices.percent(80) {
        statements.push(format!("ANALYZE {table}"));
    }
    statements
}
