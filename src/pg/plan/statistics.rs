//! Reads the planner's statistics of a column.

use std::ops::RangeInclusive;

use ao_vector::{Scalar, Vector};
use pgrx::pg_sys::{self, Oid};

use super::{Expr, List, Node, Raw, Root, expr, functions, links};
use crate::pg::arena::Arena;
use crate::pg::datum::ValueType;

links! {
    PlannerInfo { append_rel_list: List<Node<pg_sys::AppendRelInfo>> }
}

functions! {
    fn estimator_of(operator: Oid) -> Oid = get_oprrest;
}

/// Reads one kind of statistic, if the column has it. `content` says whether its values or its numbers are wanted.
fn read<R>(
    root: Root,
    column: Expr,
    kind: u32,
    content: u32,
    read: impl FnOnce(&pg_sys::AttStatsSlot) -> R,
) -> Option<R> {
    let mut slot = pg_sys::AttStatsSlot::default();
    // SAFETY: the statistics are live, and the lookup is released.
    examine(root, column, |variable| unsafe {
        let statistics = variable.statsTuple;
        let is_found = pg_sys::get_attstatsslot(&raw mut slot, statistics, kind as i32, Oid::INVALID, content as i32);
        let result = is_found.then(|| read(&slot));
        pg_sys::free_attstatsslot(&raw mut slot);
        result
    })?
}

/// `None` if the column has no statistics.
fn examine<R>(root: Root, column: Expr, read: impl FnOnce(&mut pg_sys::VariableStatData) -> R) -> Option<R> {
    let mut variable = pg_sys::VariableStatData::default();
    // SAFETY: the nodes are live, and the lookup is released.
    unsafe {
        pg_sys::examine_variable(root.raw(), column.unwrap_raw(), 0, &raw mut variable);
        let (statistics, release) = (variable.statsTuple, variable.freefunc);
        let release = release.filter(|_| !statistics.is_null())?;
        let result = read(&mut variable);
        pg_sys::ffi::pg_guard_ffi_boundary(|| release(statistics));
        Some(result)
    }
}

/// In all of the column's table.
pub fn distinct_values(root: Root, column: Expr) -> Option<f64> {
    // SAFETY: the variable is live, and the flag is only written.
    examine(root, column, |variable| unsafe { pg_sys::get_variable_numdistinct(variable, &mut false) })
}

/// How closely a column's order follows that of the rows, from -1 to 1.
pub fn correlation(root: Root, column: Expr) -> Option<f64> {
    // SAFETY: this kind of statistic has one number.
    let number = |slot: &pg_sys::AttStatsSlot| unsafe { slot.numbers.read() }.into();
    read(root, column, pg_sys::STATISTIC_KIND_CORRELATION, pg_sys::ATTSTATSSLOT_NUMBERS, number)
}

/// The least and the greatest known value of a column that is held as integers. A column of partitions or of
/// `UNION ALL` that has no statistics goes by those of its parts.
pub fn bounds(root: Root, column: Expr) -> Option<RangeInclusive<i64>> {
    super::state::check_stack_depth();
    let integers = |slot: &pg_sys::AttStatsSlot| -> Vec<i64> {
        let (value_type, mut scratch) = (ValueType::of(slot.valuetype), Vec::new());
        // SAFETY: the slot has that many values of that type.
        let value = |at| match unsafe { value_type.scalar(slot.values.add(at).read(), false, &mut scratch) } {
            Scalar::Int(value) => Some(value),
            _ => None,
        };
        (0..slot.nvalues as usize).filter_map(value).collect()
    };
    let kinds = [pg_sys::STATISTIC_KIND_HISTOGRAM, pg_sys::STATISTIC_KIND_MCV];
    let mut known: Vec<i64> = kinds
        .into_iter()
        .filter_map(|kind| read(root, column, kind, pg_sys::ATTSTATSSLOT_VALUES, integers))
        .flatten()
        .collect();
    if known.is_empty() {
        let var = expr::without_relabeling(column).cast::<pg_sys::Var>().filter(|var| var.varattno > 0)?;
        for part in root.append_rel_list().iter().filter(|part| part.parent_relid as i32 == var.varno) {
            // SAFETY: the array has an entry for each table, which is null until the planner has built it.
            let is_built = unsafe { !root.simple_rel_array.add(part.child_relid as usize).read().is_null() };
            let own = column_in(part, var);
            let own =
                own.filter(|own| own.cast::<pg_sys::Var>().is_some_and(|own| own.varno == part.child_relid as i32));
            let own = own.filter(|_| is_built).and_then(|own| bounds(root, own));
            known.extend(own.into_iter().flat_map(|own| [*own.start(), *own.end()]));
        }
    }
    Some(*known.iter().min()?..=*known.iter().max()?)
}

/// What a part has for a column of its parent.
fn column_in(part: Node<pg_sys::AppendRelInfo>, column: Node<pg_sys::Var>) -> Option<Expr> {
    // SAFETY: the list has an expression for each of the parent's columns, or null for a dropped one.
    unsafe { Raw::wrap(pg_sys::list_nth(part.translated_vars, i32::from(column.varattno) - 1)) }
}

/// A built-in test of a column by `LIKE`, a regular expression or a prefix.
pub struct Pattern {
    test: Node<pg_sys::OpExpr>,
    column: Node<pg_sys::Var>,
    pattern: Node<pg_sys::Const>,
}

impl Pattern {
    pub fn of(condition: Expr) -> Option<Self> {
        use pg_sys::{F_ICLIKESEL, F_ICREGEXEQSEL, F_LIKESEL, F_PREFIXSEL, F_REGEXEQSEL};
        let test =
            condition.cast::<pg_sys::OpExpr>().filter(|test| test.opno.to_u32() < pg_sys::FirstGenbkiObjectId)?;
        let [column, pattern] = test.args().exactly()?.map(expr::without_relabeling);
        let column = column.cast::<pg_sys::Var>().filter(|column| column.varattno > 0)?;
        let pattern = pattern.cast::<pg_sys::Const>().filter(|pattern| !pattern.constisnull)?;
        [F_LIKESEL, F_ICLIKESEL, F_REGEXEQSEL, F_ICREGEXEQSEL, F_PREFIXSEL]
            .contains(&estimator_of(test.opno).to_u32())
            .then_some(Self { test, column, pattern })
    }

    pub fn column(&self) -> usize {
        self.column.varattno as usize - 1
    }

    /// The values are the column's.
    pub fn count_matches(&self, values: &Vector) -> usize {
        let (value_type, mut function) = (expr::value_type(self.column.base()), pg_sys::FmgrInfo::default());
        // SAFETY: the function is a strict test of such a value and such a pattern, and neither is NULL.
        unsafe {
            let mut arena = Arena::new(pg_sys::CurrentMemoryContext);
            pg_sys::fmgr_info(expr::operator_function(self.test.opno), &raw mut function);
            let matches = |&row: &usize| {
                arena.reset();
                let (value, collation) = (value_type.datum(values.get(row), &mut arena), self.test.inputcollid);
                !value.isnull
                    && pg_sys::FunctionCall2Coll(&raw mut function, collation, value.value, self.pattern.constvalue)
                        .value()
                        != 0
            };
            (0..values.len).filter(matches).count()
        }
    }
}
