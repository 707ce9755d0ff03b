//! Which of PostgreSQL's aggregates have a kernel.

use ao_vector::accumulate::{Bitwise, End, Kernel, Output, Statistic};
use pgrx::pg_sys::{
    BOOLOID, BPCHAROID, BYTEAOID, DATEOID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, INTERVALOID, MONEYOID,
    NUMERICOID, Oid, TEXTOID, TIMEOID, TIMESTAMPOID, TIMESTAMPTZOID,
};

use crate::pg::plan::expr;
use crate::pg::plan::grouping::Aggref;

/// The type of an aggregate's only argument.
pub fn argument_type(call: Aggref) -> Option<Oid> {
    call.args().exactly().map(|[argument]| expr::type_of(argument.expr()))
}

/// Whether its rows are sorted. A kernel's result does not depend on the order in which `DISTINCT` leaves them.
pub fn is_sorted(call: Aggref) -> bool {
    call.is_sorted() && kernel_of(call).is_none()
}

pub fn kernel_of(call: Aggref) -> Option<(Kernel, Output)> {
    let name = expr::builtin_sql_name(call.aggfnoid).filter(|_| call.aggorder().is_empty())?;
    let spread = |sample, root| Output::Spread { sample, root };
    let output = match name.as_str() {
        "count" | "regr_count" => return Some((Kernel::Count, Output::Value)),
        "min" | "bool_and" | "every" => return Some((extreme(End::Least, argument_type(call)?)?, Output::Value)),
        "max" | "bool_or" => return Some((extreme(End::Greatest, argument_type(call)?)?, Output::Value)),
        "bit_and" => return bitwise(Bitwise::And, call),
        "bit_or" => return bitwise(Bitwise::Or, call),
        "bit_xor" => return bitwise(Bitwise::Xor, call),
        "sum" => Output::Value,
        "avg" => Output::Average,
        "var_pop" => spread(false, false),
        "var_samp" | "variance" => spread(true, false),
        "stddev_pop" => spread(false, true),
        "stddev_samp" | "stddev" => spread(true, true),
        other => return Some((Kernel::Regression, Output::OfPairs(statistic(other)?))),
    };
    let kernel = match (argument_type(call)?, output) {
        (INT2OID | INT4OID | INT8OID | NUMERICOID, Output::Spread { .. }) => Kernel::NumericSpread,
        (INT2OID | INT4OID, _) => Kernel::IntegerSum,
        (INT8OID | NUMERICOID, _) => Kernel::NumericSum,
        (FLOAT4OID, Output::Value) => Kernel::Float4Sum,
        (FLOAT8OID, Output::Value) => Kernel::Float8Sum,
        (FLOAT4OID | FLOAT8OID, Output::Average) => Kernel::FloatAverage,
        (FLOAT4OID | FLOAT8OID, _) => Kernel::FloatSpread,
        _ => return None,
    };
    Some((kernel, output))
}

fn bitwise(operation: Bitwise, call: Aggref) -> Option<(Kernel, Output)> {
    matches!(argument_type(call)?, INT2OID | INT4OID | INT8OID).then_some((Kernel::Bitwise(operation), Output::Value))
}

fn statistic(name: &str) -> Option<Statistic> {
    Some(match name {
        "corr" => Statistic::Correlation,
        "covar_pop" => Statistic::Covariance { sample: false },
        "covar_samp" => Statistic::Covariance { sample: true },
        "regr_slope" => Statistic::Slope,
        "regr_intercept" => Statistic::Intercept,
        "regr_r2" => Statistic::RSquared,
        "regr_avgx" => Statistic::MeanOfX,
        "regr_avgy" => Statistic::MeanOfY,
        "regr_sxx" => Statistic::SquaresOfX,
        "regr_syy" => Statistic::SquaresOfY,
        "regr_sxy" => Statistic::Products,
        _ => return None,
    })
}

fn extreme(end: End, argument: Oid) -> Option<Kernel> {
    Some(match argument {
        BOOLOID | INT2OID | INT4OID | INT8OID | MONEYOID | DATEOID | TIMEOID | TIMESTAMPOID | TIMESTAMPTZOID => {
            Kernel::IntegerExtreme(end)
        }
        FLOAT4OID | FLOAT8OID => Kernel::FloatExtreme(end),
        NUMERICOID => Kernel::NumericExtreme(end),
        TEXTOID | BPCHAROID | BYTEAOID | INTERVALOID => Kernel::TextExtreme(end),
        _ => return None,
    })
}
