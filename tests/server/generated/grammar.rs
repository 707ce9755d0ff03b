//! The expressions and aggregates to choose from, besides the plain calls that `entries.rs` makes.
//!
//! In a template, `{Int}` is any expression of that type, `{T}` one of the template's own type, `{U}` one of some other
//! type that is the same throughout, and `{a|b}` one of those words. Each leading `!` is a way in which it can fail.

use Type::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Int,
    /// An integer too small for arithmetic to overflow.
    Small,
    Numeric,
    Text,
    Bool,
    Float,
    /// A float that adds up exactly, in any order.
    Tame,
    Date,
    Timestamp,
    Zoned,
    Padded,
    Icu,
    Folded,
    Time,
    Interval,
    Uuid,
    Bytes,
    Json,
    Array,
    Enum,
    Oid,
}

/// The common types are here twice, to come up more often.
pub const TYPES: &[Type] = &[
    Int, Small, Numeric, Text, Date, Int, Small, Numeric, Text, Bool, Float, Tame, Date, Timestamp, Zoned, Padded, Int,
    Numeric, Text, Float, Zoned, Icu, Folded, Time, Interval, Uuid, Bytes, Json, Array, Enum, Oid,
];

impl Type {
    /// Maps values that are equal but print differently to one of them, since a plan may return either.
    pub fn canonical(self, sql: &str) -> String {
        match self {
            Numeric => format!("trim_scale({sql})"),
            Float | Tame => format!("({sql} + 0::real)"),
            Padded => format!("{sql}::text::bpchar"),
            Folded => format!("(lower(normalize({sql}) COLLATE \"C\") COLLATE folded)"),
            Interval => format!("justify_interval({sql})"),
            _ => sql.to_owned(),
        }
    }

    pub fn has_min_and_max(self) -> bool {
        !matches!(self, Bool | Uuid | Bytes | Json)
    }

    pub fn templates(self) -> &'static [&'static str] {
        match self {
            Bool => BOOL,
            Small => SMALL,
            Int => INT,
            Numeric => NUMERIC,
            Tame => TAME,
            Float => FLOAT,
            Text => TEXT,
            Date => DATE,
            Timestamp => TIMESTAMP,
            Zoned => ZONED,
            Padded => &["{Text}::bpchar", "{Text}::char(3)"],
            Json => &["{Json} -> '{c|d|e}'", "{Json}['{c|d}']", "jsonb_path_query_first({Json}, '$.{c|d}')"],
            Oid => &["{Small}::int::oid"],
            _ => &[],
        }
    }
}

/// For every type.
pub const CHOICES: &[&str] = &[
    "CASE WHEN {Bool} THEN {T} ELSE {T} END",
    "coalesce({T}, {T})",
    "CASE WHEN {Bool} THEN {T} WHEN {Bool} THEN {T} END",
    "CASE {U} WHEN {U} THEN {T} WHEN {U} THEN {T} ELSE {T} END",
    "nullif({T}, {T})",
    "{least|greatest}({T}, {T})",
];

const BOOL: &[&str] = &[
    "{Bool} {AND|OR} {Bool}",
    "{Bool} AND {Bool} OR {Bool}",
    "NOT {Bool}",
    "{U} {=|<>|<|<=|>|>=} {U}",
    "{U} {=|<>|<|<=|>|>=} {U}",
    "{U} IS {NULL|NOT NULL}",
    "{Bool} IS {TRUE|NOT TRUE|FALSE|NOT FALSE|UNKNOWN|NOT UNKNOWN}",
    "{U} IS {DISTINCT|NOT DISTINCT} FROM {U}",
    "{U} {BETWEEN|NOT BETWEEN|BETWEEN SYMMETRIC} {U} AND {U}",
    "{U} {IN|NOT IN} ({U}, {U})",
    "{Int} {=|<|>=} {Numeric}",
    "{Int} {=|<|>=} {Float}",
    "{Date} {=|<|>=} {Timestamp}",
    "{Date} {=|<|>=} {Zoned}",
    "{Timestamp} {=|<|>=} {Zoned}",
    "{Padded} {=|<} {Text}",
    "{Text} {<|>=|=} {Text} COLLATE {\"C\"|\"en-x-icu\"|folded}",
    "{Text} {LIKE|NOT LIKE|ILIKE|NOT ILIKE} '{%a%|a%|%1|_|__%|%|%é%|%ß%|%ПОИСК%|https://red%|%e%1%2%|a_|%\\%%|%.org/_1%|A1||%a_b%}'",
    "{Text} {LIKE|NOT LIKE} '%{a|1|red|00|поиск|/}%'",
    "{Padded} {LIKE|ILIKE} '{A%|%x|a|% |_x%}'",
    "{Icu} {LIKE|ILIKE} '{a%|%É%|%ss%|_1}'",
    "!{Text} LIKE {Text}",
    "{Text} {~|~*|!~} '{^[a-m]|[0-9]$|é|red.*a=1|//x?red|s{2}|ab?1|org/[0-7]+a}'",
    "starts_with({Text}, {Text})",
    "{Int} {=|<>|<} {ANY|ALL} ('{{}|{0,1,2}|{3,NULL}}'::{int|bigint}[])",
    "{Int} = ANY ({Array})",
    "{Json} ? '{a|c|e}'",
    "{Json} ?& '{{a,b}|{c,e}}'",
    "{Json} @> '{{\"a\": 1}|{\"b\": \"x2\"}|{\"c\": {\"b\": true}}|{\"d\": [2]}|{}}'",
    "{Json} -> '{a|b}' = '{1|null|\"x1\"}'",
    "{Json} @? '$.{a|c.a|d[*]|e} ? (@ {==|>|!=} {1|3|null})'",
    "{Json} @@ '$.{a|b|c.a} {==|<} {2|\"x3\"}'",
    "({Json} #>> '{{c,b}}')::boolean",
    "{Int} <> ALL ({Array})",
    "{Array} {@>|&&} '{{1}|{0,2}|{}|{NULL}}'",
    "({Int}, {Text}) {<|=|>=} ({Int}, {Text})",
];

const SMALL: &[&str] = &[
    "{Small} {+|-} {Small}",
    "{Small} {*|/|%} {2|3|-2}",
    "({Int} % {2|7|100|-1})::int",
    "{-|@} {Small}",
    "{length|octet_length|char_length}({Text})",
    "length({Padded})",
    "strpos({Text}, '{a|é|/|}')",
    "{Bool}::int",
    "{Small}::smallint",
    "{Small} / nullif({Small}, 0)",
    "!{Small} {/|%} {Small}",
];

const INT: &[&str] = &[
    "{Small}",
    "{Int}::bigint",
    "{Small} * {Small}::bigint",
    "{Int} / {2|7|1000|-3|5000000000}",
    "{Int} {&|#} {Int}",
    "{Oid}::int",
    "{Array}[{Small}]",
    "!{Int} {+|-|*} {Int}",
    "!{Int} {+|-|*} {1|2|1000}",
    "!!{Int} {/|%} {Int}",
    "!{-|@} {Int}",
    "!{Int}::{smallint|int}",
    "!!{Numeric}::{smallint|int|bigint}",
    "!{Float}::{smallint|int|bigint}",
    "!{Date} - {Date}",
    "!!{Text}::int",
    "({Json} -> 'c' ->> 'a')::{int|bigint}",
    "!!({Json} {->|->>} 'a')::{smallint|int}",
];

const NUMERIC: &[&str] = &[
    "{Numeric} {+|-|*} {Numeric}",
    "{Numeric} * (1 - {Numeric})",
    "{Numeric} {+|*|/} {1|7|0.5|8.0|1000|0.001}",
    "{Int}::numeric",
    "{Int} {*|/|+} {8.0|0.25}",
    "{Numeric} {/|%} nullif({Numeric}, 0)",
    "{-|@} {Numeric}",
    "{round|trunc}({Numeric}, {0|1|3|-2|-19|-37})",
    "{round|floor|ceil|sign}({Numeric})",
    "{Tame}::numeric",
    "({Json} ->> 'a')::numeric",
    "extract({year|month|day|dow|isodow|doy|week|quarter|isoyear|epoch|decade|century} FROM {Date})",
    "extract({year|month|day|hour|minute|second|dow|doy|week|quarter|epoch|milliseconds|microseconds} FROM {Timestamp})",
    "extract({year|month|day|hour|minute|second|dow|isodow|week|epoch|timezone} FROM {Zoned})",
    "extract({hour|minute|second} FROM {Time})",
    "!{Numeric} / {Numeric}",
    "!{Numeric}::numeric({6,2|12,0|20,5})",
];

const TAME: &[&str] = &["{Tame} + {Tame}", "{Small}::float8", "{Tame} * 2", "abs({Tame})"];

const FLOAT: &[&str] = &[
    "{Tame}",
    "{Tame} {+|-|*} {Tame} / 3",
    "{Int}::{real|float8}",
    "{-|@} {Float}",
    "{Float}::float8",
    "{round|floor|ceil|trunc}({Float})",
    "date_part('{year|hour|second|dow|epoch}', {Zoned})",
    "date_part('{month|minute|doy|epoch}', {Timestamp})",
    "!{Float} {+|-} {Float}",
    "!!{Float} * {Float}",
    "!!{Float} / {Float}",
    "!!{Float}::real",
    "!!{Numeric}::{real|float8}",
    "!sqrt({Float})",
];

const TEXT: &[&str] = &[
    "{Text} || {Text}",
    "{lower|upper|btrim|rtrim|reverse|md5}({Text})",
    "substring({Text} FROM {1|2|9|0|-1} FOR {0|1|2|12})",
    "substr({Text}, {Small})",
    "{left|right}({Text}, {Small} % 5)",
    "split_part({Text}, '{/|a|é|//|}', {1|2|3|-1})",
    "replace({Text}, '{a|ß}', '{|я}')",
    "regexp_replace({Text}, '^https://([^/]+)/.*$', '\\1')",
    "{Padded}::text",
    "substring({Padded} FROM 1 FOR {2|5})",
    "{Text}::varchar{(1)|(3)|}",
    "{Int}::text",
    "{Numeric}::text",
    "{Json} ->> '{a|b|c|e}'",
    "{Json} #>> '{{c,a}|{c,b}|{d,0}}'",
    "concat({Date}, '-', {Text})",
    "to_char({Date}, '{YYYY-MM|Dy DD}')",
    "substring({Text} FROM '{//([^/]+)|[0-9]+$|(.)a}')",
    "!substring({Text} FROM 2 FOR {Small})",
    "!split_part({Text}, '/', {Small})",
];

const DATE: &[&str] = &["{Date} {+|-} {Small}", "{Timestamp}::date", "{Zoned}::date", "!{Date} + {Small} * 400000"];

const TIMESTAMP: &[&str] = &[
    "date_trunc('{second|minute|hour|day|week|month|quarter|year|decade}', {Timestamp})",
    "{Date}::timestamp",
    "{Date} {+|-} interval '{1 year|3 mon|90 days}'",
    "{Timestamp} {+|-} {Interval}",
    "{Zoned}::timestamp",
    "{Zoned} AT TIME ZONE '{UTC|Asia/Kathmandu|America/New_York}'",
    "!{Timestamp} + interval '100000 years'",
];

const ZONED: &[&str] = &[
    "date_trunc('{second|minute|hour|day|week|month|quarter|year}', {Zoned})",
    "date_trunc('{hour|day}', {Zoned}, '{UTC|Europe/Berlin}')",
    "date_trunc('{month|week}', {Date})",
    "{Timestamp}::timestamptz",
    "{Zoned} {+|-} {Interval}",
    "date_bin('15 min', {Zoned}, '2001-01-01')",
];

/// Each aggregate with its result's type, and whether that may be any one of several equal values.
/// `{M}` is any type that has a minimum, and is then the result's type too.
pub const AGGREGATES: &[(&str, Type, bool)] = &[
    ("count(*)", Int, false),
    ("count({U})", Int, false),
    ("count(DISTINCT {U})", Int, false),
    ("count(DISTINCT ({U}, {Small}))", Int, false),
    ("{min|max}({M})", Int, true),
    ("{min|max}({M})", Int, true),
    ("sum({Int})", Numeric, false),
    ("{sum|avg}({Numeric})", Numeric, false),
    ("{sum|avg}({Numeric})", Numeric, false),
    ("avg({Int})", Numeric, false),
    ("{sum|avg}(DISTINCT {Int})", Numeric, false),
    ("sum(DISTINCT {Numeric})", Numeric, true),
    ("{sum|avg}({Tame})", Float, false),
    ("{sum|avg}({Interval})", Interval, false),
    ("array_agg(DISTINCT {Small}::int)", Array, false),
    ("percentile_disc(0.5) WITHIN GROUP (ORDER BY {Int})", Int, false),
    ("percentile_cont(0.3) WITHIN GROUP (ORDER BY {Tame} {ASC|DESC})", Float, true),
    ("percentile_disc({0|0.34|1}) WITHIN GROUP (ORDER BY {M} {ASC|DESC})", Int, true),
    ("mode() WITHIN GROUP (ORDER BY {M} {ASC|DESC})", Int, true),
];
