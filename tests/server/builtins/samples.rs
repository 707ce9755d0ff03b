//! Values of each type, and tables of them.

use ao_vector::catalog::Type;

use super::catalog::concrete;

/// The columns of each type, which no function has more arguments than.
const COLUMNS: usize = 4;

/// Everyday values, and values at the edges, each with `|` between them.
pub fn samples(of: Type) -> (&'static str, &'static str) {
    match of {
        Type::Any | Type::AnyElement | Type::Int4 => ("3|-7|0|12|1|2024|-100", "2147483647|-2147483648|-1|46341|32768"),
        Type::AnyEnum => ("sad|glad|calm", "glum"),
        Type::AnyArray | Type::TextArray => {
            (r"{red}|{a,red,é}|{}|{b,a}", "{NULL}|{a,NULL,red}|{{a,b},{red,d}}|[-1:1]={a,b,red}")
        }
        Type::Bool => ("t|f", "t"),
        Type::Bpchar => ("a|b |éé|A| a", "|  |a\t|日本語"),
        Type::Bytea => (r"\x00|\xff01|abc", r"|\x0000|\x80"),
        Type::Char => ("a|Z|1", r"|\377"),
        Type::CString | Type::Text | Type::Unknown | Type::Varchar => (
            "red|Straße|12|ПОИСК it| a/b//c |t|-7|2024-02-29|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|https://a.example.org/x/1?q=é&a=25",
            "|İ|ǅ|%|\\|50%_| 1 |1.50|2147483648|1e3|-0.0|2023-02-29|2024-11-03T01:30:00.25|2024-03-10 02:30:00-05:30|a\nb|😀",
        ),
        Type::Date => (
            "2024-02-29|1999-12-31|2021-01-03|2024-03-10|1965-07-31",
            "infinity|-infinity|4714-11-24 BC|5874897-12-31|0001-01-01|0020-01-01|19999-12-31",
        ),
        Type::Float4 => ("0.5|-2.5|0|1|12.1|-0.75", "NaN|Infinity|-Infinity|3e38|1e-40|-0|16777217|32767.5"),
        Type::Float8 => (
            "0.5|-2.5|0|1|12.1|-0.75|300",
            "NaN|Infinity|-Infinity|1e308|1e-310|-0|2147483647.5|9.3e18|1709251199.9999995",
        ),
        Type::Int2 => ("3|-7|0|12|1|100", "32767|-32768|-1|182"),
        Type::Int8 => ("3|-7|0|12|1|70000", "9223372036854775807|-9223372036854775808|-1|4294967296|9007199254740993"),
        Type::Interval => {
            ("1 day|24 h|-90 min|3 days 1.5 s|0", "1 mon|30 days|-1 year 2 days -3 h|178000000 years|2562047788 h")
        }
        Type::Jsonb => (
            r#"{"a": 1.50, "b": "é", "tags": ["x", 2]}|{"a": null, "b": {"c": true}}|["a", [1], null]|7|{}"#,
            r#""a"|null|true|[]|{"a": 1e100, "": 0, "tags": [{"x": false}, "odd", -0.001]}|[false, "x", {"a": 1}]"#,
        ),
        Type::Lsn => ("0/1|1/0|0/FF", "FFFFFFFF/FFFFFFFF|0/0"),
        Type::Macaddr | Type::Macaddr8 => {
            ("08:00:2b:01:02:03|88:00:2b:01:02:03|08:00:2b:f1:02:03", "ff:ff:ff:ff:ff:ff")
        }
        Type::Money => ("1.50|-3|0", "92233720368547758.07|-92233720368547758.08"),
        Type::Numeric => (
            "1.50|-2.5|0|12|300|0.125|1.0",
            "NaN|Infinity|-Infinity|0.000|1e-40|1e60|-2147483648.5|170141183460469231731687303715884105727|9223372036854775808",
        ),
        Type::Oid => ("1|20|7", "0|2147483648|4294967295"),
        Type::Time => ("08:00|12:30:01.5|23:00", "00:00|24:00|23:59:59.999999"),
        Type::Timestamp | Type::Timestamptz => (
            "2024-02-29 12:00|1999-12-31 23:59:59.5|2021-01-03|2024-03-10 02:30|2024-11-03 01:30|1965-07-31 00:07:09.012",
            "infinity|-infinity|4714-11-25 BC|294276-12-30|0001-01-01|0020-01-01|1883-11-18 12:00|19999-12-31 23:00",
        ),
        Type::Uuid => (
            "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|10eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
            "00000000-0000-0000-0000-000000000000|ffffffff-ffff-ffff-ffff-ffffffffffff",
        ),
    }
}

pub fn column(of: Type, position: usize) -> String {
    format!("{}_{position}", of.name())
}

/// A query for `rows` rows, in which the first two columns of a type go through the pairs of its values and NULL.
pub fn rows(rows: usize, has_edges: bool) -> String {
    let columns = Type::ALL.iter().flat_map(|&of| {
        let (ordinary, edges) = samples(of);
        let values: Vec<_> = match has_edges {
            true => edges.split('|').chain(ordinary.split('|').take(3)).collect(),
            false => ordinary.split('|').collect(),
        };
        let count = values.len() + usize::from(!has_edges);
        let list = values.iter().map(|value| format!("$v${value}$v$")).collect::<Vec<_>>().join(", ");
        (0..COLUMNS).map(move |position| {
            let index = format!("(id + {position} * (id / {count}) + {}) % {count}", position / 2);
            format!("(ARRAY[{list}])[{index} + 1]::{} AS {}", concrete(of), column(of, position))
        })
    });
    format!("SELECT id, {} FROM generate_series(1, {rows}) id", columns.collect::<Vec<_>>().join(", "))
}
