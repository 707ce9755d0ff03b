//! Which calls of aggregates have a kernel.

use ao_vector::accumulate::Builtin;

use crate::pg::plan::builtins;
use crate::pg::plan::grouping::Aggref;

/// Whether its rows are sorted. A kernel's result does not depend on the order in which `DISTINCT` leaves them.
pub fn is_sorted(call: Aggref) -> bool {
    call.is_sorted() && kernel_of(call).is_none()
}

pub fn kernel_of(call: Aggref) -> Option<&'static Builtin> {
    builtins::aggregate(call.aggfnoid).filter(|_| call.aggorder().is_empty())
}
