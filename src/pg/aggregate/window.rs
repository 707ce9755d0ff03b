//! Aggregates without a kernel as window functions.

use ao_vector::accumulate::Accumulator;
use ao_vector::{Vector, VectorBuilder};
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, Oid, ffi::pg_guard_ffi_boundary};

use super::catalog::{Column, Role, check_components, component, definition};
use super::{ForeignAggregate, placeholder};
use crate::pg::function::Function;
use crate::pg::plan::{Expr, List, Node, PlanState, Raw, builtins, expr};
use crate::pg::{Error, check_for_interrupts, sys};

/// How an aggregate is best run over frames whose start moves, or from which rows are excluded. `None` if PostgreSQL
/// refuses it as a window function.
pub fn window_role(aggregate: Oid, moves: bool, excludes: bool) -> Option<Role> {
    let has = |column| component(aggregate, column).is_some();
    let only_reads =
        |role: Role| definition(aggregate, role.column(Column::FinalModify), |flag| flag.value() as u8) == Some(b'r');
    let is_forced = only_reads(Role::Moving) && !only_reads(Role::Plain);
    // The built-in ones that could be serialized collect their rows, so merging them saves nothing.
    let can_copy = component(aggregate, Column::StateType) != Some(pg_sys::INTERNALOID)
        || (has(Column::Serialize) && !builtins::is_builtin(aggregate));
    let merges = (moves || excludes) && has(Column::Combine) && can_copy && only_reads(Role::Plain);
    let role = if has(Column::Inverse) && (moves || is_forced) { Role::Moving } else { Role::Plain };
    // An inverse function takes out only the oldest row.
    only_reads(role).then_some(if merges && (excludes || role == Role::Plain) { Role::Merging } else { role })
}

impl ForeignAggregate {
    /// `Output::Foreign(0)` is its result. It lasts as long as the current memory context.
    pub fn of_window(
        (aggregate, collation, result): (Oid, Oid, Oid),
        arguments: &[Expr],
        role: Role,
        node: PlanState,
    ) -> Self {
        check_components(aggregate, role);
        let mut types: Vec<_> = arguments.iter().map(|&argument| expr::type_of(argument)).collect();
        let declared = component(aggregate, role.column(Column::StateType)).expect("an aggregate has a state");
        let call = Node::<pg_sys::Aggref>::zeroed();
        // SAFETY: these fill new nodes, and resolve the state's type from as many types as they are told.
        call.update(|call| unsafe {
            let entry = |(number, &type_oid): (i16, &Oid)| {
                let argument = placeholder(type_oid, collation).raw().cast();
                Expr::wrap(pg_sys::makeTargetEntry(argument, number, std::ptr::null_mut(), false))
            };
            (call.aggfnoid, call.inputcollid, call.aggtype) = (aggregate, collation, result);
            call.args = (1..).zip(&types).map(entry).collect::<List<_>>().raw();
            call.aggtranstype = pg_guard_ffi_boundary(|| {
                sys::resolve_aggregate_transtype(aggregate, declared, types.as_mut_ptr(), types.len() as i32)
            });
        });
        Self::in_role(&[call], role, true, node)
    }

    /// Leaves it one state, of no rows.
    pub fn restart(&mut self) {
        self.clear();
        self.grow(1);
    }

    pub fn add_row(&mut self, arguments: &[Vector], row: usize) {
        if !self.apply(self.transition, arguments, row) && self.inverse.is_some() {
            let message = "moving-aggregate transition function must not return null";
            Error::new(PgSqlErrorCode::ERRCODE_NULL_VALUE_NOT_ALLOWED, message).raise();
        }
    }

    pub fn has_inverse(&self) -> bool {
        self.inverse.is_some()
    }

    /// Takes out the oldest row. False if it cannot, and must be restarted.
    pub fn remove_row(&mut self, arguments: &[Vector], row: usize) -> bool {
        self.inverse.is_some_and(|inverse| self.apply(inverse, arguments, row))
    }

    /// Returns whether the new state is not NULL.
    fn apply(&mut self, function: Function, arguments: &[Vector], row: usize) -> bool {
        check_for_interrupts();
        self.scratch.run(|arena| {
            for (position, (form, values)) in self.arguments.iter().zip(arguments).enumerate() {
                function.set(position + 1, form.datum(values.get(row), arena));
            }
            // SAFETY: the inputs have the aggregate's argument types.
            unsafe { self.store.advance(&mut self.states[0], function) };
        });
        !self.states[0].value.isnull
    }

    pub fn result_builder(&self, rows: usize) -> VectorBuilder {
        VectorBuilder::with_capacity(self.finishers[0].result.kind(), rows)
    }
}
