//! The parameters through which a correlated subquery reads the rows of the levels above it.

use ao_vector::Scalar;
use pgrx::pg_sys::{self, Oid};

use super::{Expr, List, Node, PlanState, Raw, Root, expr, links};
use crate::pg::datum::ValueType;

links! { PlannerInfo { plan_params: List<Node<pg_sys::PlannerParamItem>> } }

impl Root {
    /// Whether this level reads the rows of the one just above.
    pub fn is_correlated(self) -> bool {
        self.parent_root().is_some_and(|parent| !parent.plan_params().is_empty())
    }

    /// The parameters that the levels above set for each of their rows.
    pub fn outer_parameters(self) -> Vec<i32> {
        self.levels().skip(1).flat_map(|level| level.plan_params().iter()).map(|item| item.paramId).collect()
    }
}

pub fn reads_any(source: Expr, numbers: &[i32]) -> bool {
    let is_wanted = |parameter: Node<pg_sys::Param>| {
        parameter.paramkind == pg_sys::ParamKind::PARAM_EXEC && numbers.contains(&parameter.paramid)
    };
    !numbers.is_empty() && expr::any(source, |part| part.cast().is_some_and(is_wanted))
}

/// Whether the expression reads a value that the executor sets: an outer row's, or the result of an InitPlan.
pub fn reads_executor_value(source: Expr) -> bool {
    let is_set_by_executor = |parameter: Node<pg_sys::Param>| parameter.paramkind == pg_sys::ParamKind::PARAM_EXEC;
    expr::any(source, |part| part.cast().is_some_and(is_set_by_executor))
}

/// The expression with NULLs in the places of these parameters, which have their values whenever it is evaluated.
pub fn as_constants(source: Expr, numbers: &[i32]) -> Expr {
    let is_wanted = |part: Expr| part.tag() == pg_sys::NodeTag::T_Param && reads_any(part, numbers);
    expr::replace(source, |part| is_wanted(part).then(|| expr::null_like(part)))
}

/// Some of the parameters that a running node depends on.
pub struct Parameters {
    node: PlanState,
    own: Vec<(i32, ValueType)>,
    others: *mut pg_sys::Bitmapset,
}

impl Parameters {
    /// Those of `numbers` that the node depends on.
    pub fn new(node: PlanState, numbers: &[i32]) -> Self {
        // SAFETY: the sets are null or live, and the statement lists a type for each parameter.
        unsafe {
            let types = List::<Oid>::wrap((*(*node.state).es_plannedstmt).paramExecTypes);
            let read = node.plan().extParam;
            let numbers = numbers.iter().copied().filter(|&number| pg_sys::bms_is_member(number, read));
            let own: Vec<_> = numbers.filter_map(|n| Some((n, ValueType::of(types.get(n as usize)?)))).collect();
            let others = own.iter().fold(pg_sys::bms_copy(read), |set, &(n, _)| pg_sys::bms_del_member(set, n));
            Self { node, own, others }
        }
    }

    /// Bytes that are equal only where the values are identical.
    pub fn values(&self) -> Vec<u8> {
        let (mut image, mut scratch) = (Vec::new(), Vec::new());
        for &(number, value_type) in &self.own {
            // SAFETY: the parent has set the parameter to a value of its type before it ran the subquery.
            let value = unsafe {
                let parameter = &*(*self.node.state).es_param_exec_vals.add(number as usize);
                value_type.scalar(parameter.value, parameter.isnull, &mut scratch)
            };
            image.push(u8::from(value == Scalar::Null));
            match value {
                Scalar::Int(value) => image.extend(value.to_ne_bytes()),
                Scalar::Float(value) => image.extend(value.to_ne_bytes()),
                Scalar::Bytes(value) => image.extend(value.len().to_ne_bytes().iter().chain(value)),
                Scalar::Null | Scalar::Decimal { .. } => {}
            }
        }
        image
    }

    /// In a rescan, whether the node may return other rows for the same values.
    pub fn have_others_changed(&self) -> bool {
        // SAFETY: both sets are null or live.
        !self.others.is_null() && unsafe { pg_sys::bms_overlap(self.node.chgParam, self.others) }
    }
}
