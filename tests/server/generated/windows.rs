//! Window functions whose values do not depend on the order of tied rows.

use super::expressions::{Generator, Value};
use super::grammar::Type;
use super::queries::list;
use super::sources::Source;

/// Each with its result's type, if that is not `{T}`'s.
type Function = (&'static str, Option<Type>);

const AGGREGATES: &[Function] = &[
    ("count(*)", Some(Type::Int)),
    ("count({T})", Some(Type::Int)),
    ("sum({Small}::int)", Some(Type::Int)),
    ("{avg|stddev|var_pop}({Int})", Some(Type::Numeric)),
    ("{sum|avg|variance}({Numeric})", Some(Type::Numeric)),
    ("{sum|avg}({Tame})", Some(Type::Float)),
    ("{min|max|bit_or|bit_xor}({Int})", Some(Type::Int)),
    ("{min|max}({Numeric})", Some(Type::Numeric)),
    ("{min|max}({Text})", Some(Type::Text)),
    ("{min|max}({Icu})", Some(Type::Icu)),
    ("{min|max}({Zoned})", Some(Type::Zoned)),
    ("{bool_and|bool_or}({Bool})", Some(Type::Bool)),
    ("{sum|max}({Interval})", Some(Type::Interval)),
    // These have no kernel, or an argument has none.
    ("{min|max}({Oid})", Some(Type::Oid)),
    ("{min|max}({Array})", Some(Type::Array)),
    ("{min|max}(initcap({Text}))", Some(Type::Text)),
    ("count(*) FILTER (WHERE {Bool})", Some(Type::Int)),
    ("avg({Numeric}) FILTER (WHERE {Bool})", Some(Type::Numeric)),
];
const RANKINGS: &[Function] =
    &[("{rank|dense_rank}()", Some(Type::Int)), ("{percent_rank|cume_dist}()", Some(Type::Float))];
/// These tell tied rows apart.
const POSITIONAL: &[Function] = &[
    ("row_number()", Some(Type::Int)),
    ("ntile({2|7|1000})", Some(Type::Int)),
    ("{lag|lead|first_value|last_value}({T})", None),
    ("{lag|lead|nth_value}({T}, {1|3|40})", None),
    ("{lag|lead}({T}, {0|1|-2|NULL}, {T})", None),
];
const COUNTS: &str = "{0|1|2|30|5000}";
const SPANS: &str = "'{0|1 hour|1 day|40 days|1 month}'";
/// The types that a `RANGE` frame may have offsets for, and those offsets.
const RANGES: &[(Type, &str)] = &[
    (Type::Int, COUNTS),
    (Type::Small, COUNTS),
    (Type::Numeric, "{0|1.5|100}"),
    (Type::Float, "{0|1.5|100}"),
    (Type::Date, SPANS),
    (Type::Timestamp, SPANS),
    (Type::Zoned, SPANS),
];
const EXCLUSIONS: &[&str] = &["", "", "", " EXCLUDE CURRENT ROW", " EXCLUDE GROUP", " EXCLUDE TIES"];

impl Generator {
    pub fn windows(&mut self, depth: usize) -> Source {
        let wants_first_rows = self.choices.percent(25);
        // Only a table with many rows for each key has its first rows picked before they are sorted.
        let has_few_keys = wants_first_rows && self.choices.percent(50);
        let source = if has_few_keys { self.table(&["medium", "large", "parted"]) } else { self.source(depth - 1) };
        let keys = match source.scope.iter().find(|value| has_few_keys && value.sql.ends_with(".g")) {
            Some(key) => vec![key.clone()],
            None => self.several(0, 2, |this| this.any_value(&source.scope)),
        };
        let mut outputs = self.several(1, 2, |this| this.any_value(&source.scope));
        let order = self.any_value(&source.scope);
        if wants_first_rows {
            let (function, identity) = self.choices.pick(&[("row_number", &source.identity[..]), ("rank", &[])]);
            let order = self.directed(&[std::slice::from_ref(&order), identity].concat());
            outputs.insert(
                0,
                Value::new(format!("({function}() OVER ({} ORDER BY {order}))", partition(&keys)), Type::Int),
            );
        }
        outputs
            .extend(self.several(usize::from(!wants_first_rows), 2, |this| this.window_call(&source, &keys, &order)));
        let filter = self.filter(&source);
        let rows = self.derived(&format!("SELECT {} FROM {}{filter}", list(&outputs), source.sql), &outputs);
        if !wants_first_rows {
            return rows;
        }
        let test = self.choices.pick(&["= 1", "<= 3", "< 3", "= 2", "< 1"]);
        self.derived(
            &format!("SELECT {} FROM {} WHERE {} {test}", list(&rows.scope), rows.sql, rows.scope[0].sql),
            &rows.scope,
        )
    }

    fn window_call(&mut self, source: &Source, keys: &[Value], usual_order: &Value) -> Value {
        let mut window = partition(&keys[..keys.len().saturating_sub(self.choices.pick(&[0, 0, 0, 1]))]);
        let mut order =
            vec![if self.choices.percent(60) { usual_order.clone() } else { self.any_value(&source.scope) }];
        let (functions, frame) = match self.choices.below(8) {
            0 => {
                order.clear();
                (AGGREGATES, String::new())
            }
            1 => (RANKINGS, String::new()),
            2 => (AGGREGATES, self.frame("GROUPS", COUNTS)),
            3 => {
                let (kind, offsets) = self.choices.pick(RANGES);
                order = vec![Value::new(format!("({})", self.expression(&source.scope, kind, 1)), kind)];
                (AGGREGATES, self.frame("RANGE", offsets))
            }
            choice => {
                order.extend_from_slice(&source.identity);
                (if choice < 6 { AGGREGATES } else { POSITIONAL }, self.frame("ROWS", COUNTS))
            }
        };
        if !order.is_empty() {
            window += &format!(" ORDER BY {}{}", self.directed(&order), self.fill(&frame, &[], Type::Int, 0));
        }
        let ((template, result), argument) = (self.choices.pick(functions), self.any_column(&source.scope).kind);
        let call = self.fill(template, &source.scope, argument, 1);
        let value = Value::new(format!("({call} OVER ({window}))"), result.unwrap_or(argument));
        if call.starts_with("min") || call.starts_with("max") { value.canonical() } else { value }
    }

    /// A template.
    fn frame(&mut self, unit: &str, offsets: &str) -> String {
        if self.choices.percent(25) {
            return String::new();
        }
        let edges = ["UNBOUNDED PRECEDING", "# PRECEDING", "CURRENT ROW", "# FOLLOWING", "UNBOUNDED FOLLOWING"];
        let start = self.choices.below(edges.len() - 1);
        let (end, exclusion) = (self.choices.pick(&edges[start.max(1)..]), self.choices.pick(EXCLUSIONS));
        format!(" {unit} BETWEEN {} AND {end}{exclusion}", edges[start]).replace('#', offsets)
    }
}

fn partition(keys: &[Value]) -> String {
    if keys.is_empty() { String::new() } else { format!("PARTITION BY {}", list(keys)) }
}
