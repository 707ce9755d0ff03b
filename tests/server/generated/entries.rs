//! Templates for every function and aggregate that has a kernel, made from their entries.

use std::sync::LazyLock;

use ao_vector::accumulate::{self, Growth};
use ao_vector::catalog::{Type as Declared, matches};
use ao_vector::functions::{self, Failure};

use super::grammar::Type::{self, *};
use crate::builtins::catalog;

/// Each with its result's type.
pub static FUNCTIONS: LazyLock<Vec<(String, Type)>> =
    LazyLock::new(|| catalog::FUNCTIONS.iter().filter_map(function).collect());

/// Those whose result does not depend on the order of the rows, but for which of several equal values it is.
pub static AGGREGATES: LazyLock<Vec<(String, Type)>> =
    LazyLock::new(|| catalog::AGGREGATES.iter().filter(|each| !is_inexact(each)).filter_map(aggregate).collect());

/// Those whose last digits do. Quotients of spreads are left out, since rounding may make a spread zero.
pub static INEXACT_AGGREGATES: LazyLock<Vec<(String, Type)>> = LazyLock::new(|| {
    let is_quotient = |name: &str| ["corr", "regr_slope", "regr_intercept", "regr_r2"].contains(&name);
    let inexact = catalog::AGGREGATES.iter().filter(|each| is_inexact(each) && !is_quotient(&each.signature.name));
    inexact.filter(|each| each.signature.result == Declared::Float8).filter_map(aggregate).collect()
});

fn is_inexact(aggregate: &accumulate::Builtin) -> bool {
    aggregate.entry.growth == Growth::Any && kind(aggregate.signature.result) == Some(Float)
}

fn kind(declared: Declared) -> Option<Type> {
    Some(match declared {
        Declared::Int2 | Declared::Int4 | Declared::Int8 => Int,
        Declared::Float4 | Declared::Float8 => Float,
        Declared::Text | Declared::Varchar | Declared::CString => Text,
        Declared::Bool => Bool,
        Declared::Bpchar => Padded,
        Declared::Bytea => Bytes,
        Declared::Date => Date,
        Declared::Interval => Interval,
        Declared::Jsonb => Json,
        Declared::Numeric => Numeric,
        Declared::Oid => Oid,
        Declared::Time => Time,
        Declared::Timestamp => Timestamp,
        Declared::Timestamptz => Zoned,
        Declared::Uuid => Uuid,
        _ => return None,
    })
}

/// Any expression that is cast to the type without fail. `floats` stands for `float8`.
fn argument(declared: Declared, floats: Type) -> Option<String> {
    let source = match declared {
        Declared::Any => return Some("{U}".into()),
        Declared::AnyArray => return Some("{Array}::text[]".into()),
        Declared::Int2 | Declared::Int4 => Small,
        Declared::Float4 => Tame,
        Declared::Float8 => floats,
        other => kind(other)?,
    };
    Some(format!("{{{source:?}}}::{}", catalog::concrete(declared)))
}

fn function(functions::Builtin { signature, entry }: &functions::Builtin) -> Option<(String, Type)> {
    let argument =
        |(position, &declared): (usize, &Declared)| match entry.fixed.iter().find(|fixed| fixed.0 == position) {
            Some((_, values)) => Some(format!(
                "{{{}}}",
                values.split('|').map(|value| catalog::literal(value, declared)).collect::<Vec<_>>().join("|")
            )),
            None => argument(declared, Float),
        };
    let mut arguments = signature.arguments.iter().enumerate().map(argument).collect::<Option<Vec<_>>>()?;
    // PostgreSQL takes milliseconds for each power of thousands of digits.
    if signature.result == Declared::Numeric && matches("{|numeric_}{exp|pow|power}", &signature.name) {
        *arguments.last_mut()? += " % 9";
    }
    let hazards = if entry.failure(|| None) == Failure::OnSomeValues { "!!" } else { "" };
    Some((hazards.to_owned() + &catalog::call(signature, &arguments), kind(signature.result)?))
}

fn aggregate(accumulate::Builtin { signature, .. }: &accumulate::Builtin) -> Option<(String, Type)> {
    let arguments = signature.arguments.iter().map(|&declared| argument(declared, Tame)).collect::<Option<Vec<_>>>()?;
    let result = kind(signature.result).filter(|_| !arguments.is_empty())?;
    Some((catalog::call(signature, &arguments), result))
}
