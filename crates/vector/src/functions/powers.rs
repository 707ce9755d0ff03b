//! Logarithms and powers of `numeric` values.

use super::Kernel;
use super::entry::{Entry, Site, partial};
use crate::numeric::powers::{self, approximately, as_integer};
use crate::{Kind, Scalar, VectorBuilder, numeric};

/// Powers of `e` up to this are far from the limits of `numeric`, and quick for PostgreSQL.
const SAFE_EXPONENT: f64 = 500.0;

pub const ENTRIES: &[Entry] = &[
    partial("{ln|numeric_ln}(numeric)", |site| each_row(site, |[x]| x.0 > 0, |[x]| powers::ln(x))).costing(80),
    partial("{log|numeric_log}(numeric, numeric)", |site| {
        let is_safe = |[base, x]: [Value; 2]| base.0 > 0 && x.0 > 0 && as_integer(base) != Some(1);
        each_row(site, is_safe, |[base, x]| powers::log(base, x))
    })
    .costing(160),
    partial("{exp|numeric_exp}(numeric)", |site| {
        each_row(site, |[x]| approximately(x).abs() < SAFE_EXPONENT, |[x]| powers::exp(x))
    })
    .costing(80),
    partial("{pow|power|numeric_power}(numeric, numeric)", |site| {
        let major = site.environment.major();
        each_row(site, is_safe_power, move |[base, x]| (base.0 != 0).then(|| powers::power(base, x, major))?)
    })
    .costing(160),
];

type Value = (i128, u8);

fn is_safe_power([base, exponent]: [Value; 2]) -> bool {
    let size = approximately(exponent) * if base.0 == 0 { 1.0 } else { approximately(base).abs().ln().abs().max(1e-3) };
    size.abs() < SAFE_EXPONENT
        && if base.0 == 0 { exponent.0 >= 0 } else { base.0 > 0 || as_integer(exponent).is_some() }
}

/// For arguments that are `is_safe`, PostgreSQL raises no error. It gets those that `compute` has no result for.
fn each_row<const N: usize>(
    site: &Site,
    is_safe: fn([Value; N]) -> bool,
    compute: impl Fn([Value; N]) -> Option<Value> + 'static,
) -> Kernel {
    Kernel::with_exceptions(site, move |arguments, exceptions| {
        let mut results = VectorBuilder::with_capacity(Kind::Numeric, arguments[0].len);
        for row in 0..arguments[0].len {
            if arguments.iter().any(|argument| argument.is_null(row)) {
                results.push(Scalar::Null);
                continue;
            }
            let mut values = [(0, 0); N];
            for (value, argument) in values.iter_mut().zip(arguments) {
                *value = numeric::of_scalar(argument.get(row))?;
            }
            let result = is_safe(values).then(|| compute(values))?;
            exceptions.extend(result.is_none().then_some(row as u32));
            results.push(result.map_or(Scalar::Null, |(units, scale)| Scalar::Decimal { units, scale }));
        }
        Some(results.finish().into())
    })
}
