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
    ("avg({Int})", Some(Type::Numeric)),
    ("count(*) FILTER (WHERE {Bool})", Some(Type::Int)),
];
const RANKINGS: &[Function] =
    &[("{rank|dense_rank}()", Some(Type::Int)), ("{percent_rank|cume_dist}()", Some(Type::Float))];
/// These tell tied rows apart.
const POSITIONAL: &[Function] = &[
    ("row_number()", Some(Type::Int)),
    ("ntile({2|7})", Some(Type::Int)),
    ("{lag|lead|first_value|last_value}({T})", None),
    ("{lag|lead|nth_value}({T}, {1|3})", None),
];
const PEER_FRAMES: &[&str] = &["", "", " GROUPS 1 PRECEDING", " RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"];
const ROW_FRAMES: &[&str] = &[
    "",
    " ROWS 2 PRECEDING",
    " ROWS BETWEEN 1 PRECEDING AND 3 FOLLOWING EXCLUDE CURRENT ROW",
    " ROWS UNBOUNDED PRECEDING",
];

impl Generator {
    pub fn windows(&mut self, depth: usize) -> Source {
        let source = self.source(depth - 1);
        let keys = self.several(0, 2, |this| this.any_value(&source.scope));
        let mut outputs = self.several(1, 2, |this| this.any_value(&source.scope));
        outputs.extend(self.several(1, 2, |this| this.window_call(&source, &keys)));
        let filter = self.filter(&source);
        self.derived(&format!("SELECT {} FROM {}{filter}", list(&outputs), source.sql), &outputs)
    }

    fn window_call(&mut self, source: &Source, keys: &[Value]) -> Value {
        let kept = keys.len().saturating_sub(self.choices.pick(&[0, 0, 0, 1]));
        let mut window = if kept == 0 { String::new() } else { format!("PARTITION BY {}", list(&keys[..kept])) };
        let (functions, order, frames): (_, Option<&[Value]>, _) = match self.choices.below(6) {
            0 => (AGGREGATES, None, &[""][..]),
            1 => (RANKINGS, Some(&[]), &[""]),
            2 => (AGGREGATES, Some(&[]), PEER_FRAMES),
            3 => (AGGREGATES, Some(&source.identity), ROW_FRAMES),
            _ => (POSITIONAL, Some(&source.identity), ROW_FRAMES),
        };
        if let Some(tie_breakers) = order {
            let keys = [&[self.any_value(&source.scope)], tie_breakers].concat();
            window += &format!(" ORDER BY {}{}", self.directed(&keys), self.choices.pick(frames));
        }
        let ((template, result), argument) = (self.choices.pick(functions), self.any_column(&source.scope).kind);
        let call = self.fill(template, &source.scope, argument, 1);
        Value::new(format!("({call} OVER ({window}))"), result.unwrap_or(argument))
    }
}
