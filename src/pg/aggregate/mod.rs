//! Runs any aggregate through its own transition, combine and final functions.

mod catalog;
mod store;
mod window;

use std::ptr::null_mut;

use ao_vector::accumulate::{Accumulator, Output, Overflow};
use ao_vector::group::Groups;
use ao_vector::{Data, Kind, Vector, VectorBuilder};
use pgrx::pg_sys::{self, NullableDatum, Oid};

use self::catalog::{Column, component, definition, initial_value};
pub use self::catalog::{Role, check_permissions, has_combine_function};
use self::store::{State, Store};
pub use self::window::window_role;
use super::datum::{Arena, ValueType};
use super::function::{Function, Scratch};
use super::plan::grouping::Aggref;
use super::plan::{Expr, List, Node, PlanState, expr};

struct Finisher {
    function: Option<Function>,
    /// Of an ordered-set aggregate. They are constants of the plan.
    direct_arguments: Vec<NullableDatum>,
    result: ValueType,
}

/// One argument for the rows of a batch. The common forms are datums already.
enum Argument<'a> {
    Integers(&'a [i64]),
    Floats(&'a [f64]),
    Other(ValueType, &'a Vector),
}

impl<'a> Argument<'a> {
    fn new(form: ValueType, values: &'a Vector) -> Self {
        match (form, &values.data) {
            _ if values.nulls.as_ref().is_some_and(|nulls| nulls.contains(&true)) => Self::Other(form, values),
            (ValueType::ByValue { .. }, Data::Int(values)) => Self::Integers(values),
            (ValueType::Float8, Data::Float(values)) => Self::Floats(values),
            _ => Self::Other(form, values),
        }
    }

    #[inline(always)]
    fn datum(&self, row: usize, arena: &mut Arena) -> NullableDatum {
        match *self {
            Self::Integers(values) => NullableDatum { value: values[row].into(), isnull: false },
            Self::Floats(values) => NullableDatum { value: values[row].to_bits().into(), isnull: false },
            Self::Other(form, values) => form.datum(values.get(row), arena),
        }
    }
}

struct Merger {
    combine: Function,
    /// For a state of type `internal`: the functions that turn it into `bytea` and back.
    codec: Option<(Function, Function)>,
    exported: ValueType,
}

/// The states of aggregates that share a transition function.
pub struct ForeignAggregate {
    transition: Function,
    arguments: Vec<ValueType>,
    initial: NullableDatum,
    merger: Option<Merger>,
    inverse: Option<Function>,
    finishers: Vec<Finisher>,
    states: Vec<State>,
    store: Store,
    scratch: Scratch,
}

/// As much of PostgreSQL's Aggregate node as `AggCheckCallContext` and its kin look at.
fn caller(node: PlanState, call: Aggref, is_shared: bool, store: &Store, scratch: &Scratch) -> *mut pg_sys::Node {
    // SAFETY: zeros are valid in both structures, and the contexts last as long as the query.
    unsafe {
        let transition =
            pg_sys::palloc0(size_of::<pg_sys::AggStatePerTransData>()).cast::<pg_sys::AggStatePerTransData>();
        ((*transition).aggref, (*transition).aggshared) = (call.raw(), is_shared);
        let temporary = pg_sys::palloc0(size_of::<pg_sys::ExprContext>()).cast::<pg_sys::ExprContext>();
        temporary.write(pg_sys::ExprContext { ecxt_per_tuple_memory: scratch.memory(), ..*store.context });
        let caller = Node::<pg_sys::AggState>::zeroed();
        caller.update(|caller| {
            (caller.ss.ps.state, caller.ss.ps.ps_ExprContext) = (node.state, temporary);
            (caller.curaggcontext, caller.hashcontext, caller.tmpcontext) = (store.context, store.context, temporary);
            (caller.pertrans, caller.curpertrans) = (transition, transition);
        });
        caller.raw().cast()
    }
}

/// A stand-in for an argument, from which a polymorphic function learns its type.
pub fn placeholder(type_oid: Oid, collation: Oid) -> Expr {
    let parameter = Node::<pg_sys::Param>::zeroed();
    parameter.update(|parameter| {
        (parameter.paramkind, parameter.paramid, parameter.location) = (pg_sys::ParamKind::PARAM_EXEC, -1, -1);
        (parameter.paramtype, parameter.paramtypmod, parameter.paramcollid) = (type_oid, -1, collation);
    });
    parameter.base()
}

impl ForeignAggregate {
    /// `Output::Foreign(n)` is the result of `calls[n]`. With `merges`, the aggregate has the functions for it.
    pub fn new(calls: &[Aggref], merges: bool, node: PlanState) -> Self {
        Self::in_role(calls, if merges { Role::Merging } else { Role::Plain }, calls.len() > 1, node)
    }

    /// With `is_shared`, a state is used again after a final function has seen it.
    fn in_role(calls: &[Aggref], role: Role, is_shared: bool, node: PlanState) -> Self {
        let (first, state_type) = (calls[0], calls[0].aggtranstype);
        let (store, scratch) = (Store::new(state_type, node), Scratch::new());
        let caller = caller(node, first, is_shared, &store, &scratch);
        let prepare = |call: Aggref, column: Column, types: &[Oid], result: Oid| {
            let (oid, collation) = (component(call.aggfnoid, role.column(column))?, call.inputcollid);
            let arguments: List<Expr> = types.iter().map(|&type_oid| placeholder(type_oid, collation)).collect();
            let function = Function::new(oid, types.len(), collation);
            // SAFETY: the list holds expressions, and the result is a new node.
            unsafe {
                let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
                let expression = pg_sys::makeFuncExpr(oid, result, arguments.raw(), Oid::INVALID, collation, form);
                (*expression).funcvariadic = call.aggvariadic && matches!(column, Column::Transition);
                function.describe(expression, caller);
            }
            Some(function)
        };
        let arguments = first.args().iter().filter(|entry| !entry.resjunk).map(|entry| expr::type_of(entry.expr()));
        let types: Vec<Oid> = std::iter::once(state_type).chain(arguments).collect();
        let finisher = |&call: &Aggref| {
            let direct = call.aggdirectargs().iter().filter_map(Expr::cast::<pg_sys::Const>);
            let takes_extra =
                definition(call.aggfnoid, role.column(Column::FinalExtra), |flag| flag.value() != 0) == Some(true);
            let mut final_types = vec![state_type];
            final_types.extend(direct.clone().map(|constant| constant.consttype));
            final_types.extend(types[1..].iter().filter(|_| takes_extra));
            Finisher {
                function: prepare(call, Column::Final, &final_types, call.aggtype),
                direct_arguments: direct
                    .map(|constant| NullableDatum { value: constant.constvalue, isnull: constant.constisnull })
                    .collect(),
                result: ValueType::of(call.aggtype),
            }
        };
        let merger = || {
            let (internal, bytes) = (pg_sys::INTERNALOID, pg_sys::BYTEAOID);
            let combine = prepare(first, Column::Combine, &[state_type; 2], state_type)?;
            let codec = prepare(first, Column::Serialize, &[internal], bytes).zip(prepare(
                first,
                Column::Deserialize,
                &[bytes, internal],
                internal,
            ));
            Some(Merger { combine, codec, exported: ValueType::of(if codec.is_some() { bytes } else { state_type }) })
        };
        Self {
            transition: prepare(first, Column::Transition, &types, state_type).expect("an aggregate has a transition"),
            arguments: types[1..].iter().map(|&type_oid| ValueType::of(type_oid)).collect(),
            initial: initial_value(first, role),
            merger: if role == Role::Merging { merger() } else { None },
            inverse: if role == Role::Moving { prepare(first, Column::Inverse, &types, state_type) } else { None },
            finishers: calls.iter().map(finisher).collect(),
            states: Vec::new(),
            store,
            scratch,
        }
    }

    pub fn argument_count(&self) -> usize {
        self.arguments.len()
    }

    pub fn result_kinds(&self) -> impl Iterator<Item = Kind> {
        self.finishers.iter().map(|finisher| finisher.result.kind())
    }

    /// Appends the result of one of the calls.
    pub fn push_result(&mut self, call: usize, group: usize, results: &mut VectorBuilder) {
        self.finishers[call].push(&self.store, self.states[group], &mut self.scratch, results);
    }
}

impl Finisher {
    /// Pushes the function's result for a state, or else the state itself.
    fn push(&self, store: &Store, state: State, scratch: &mut Scratch, results: &mut VectorBuilder) {
        super::check_for_interrupts();
        // SAFETY: the function takes these arguments and returns `result`, which is copied before its memory goes.
        scratch.run(|_| unsafe {
            let state = store.lend(state);
            let arguments = std::iter::once(state).chain(self.direct_arguments.iter().copied());
            let value = self.function.map_or(state, |function| function.call(arguments));
            self.result.push(value.value, value.isnull, results);
        });
    }
}

impl Accumulator for ForeignAggregate {
    fn grow(&mut self, groups: usize) {
        // SAFETY: the initial value is of the state's type.
        let start = || State { value: unsafe { self.store.keep(self.initial) }, awaits_input: self.initial.isnull };
        self.states.resize_with(groups, start);
    }

    fn clear(&mut self) {
        self.states.clear();
        // SAFETY: no state is left. This runs the callbacks that the functions have registered.
        unsafe { pg_sys::ReScanExprContext(self.store.context) };
    }

    fn memory(&self) -> usize {
        // SAFETY: the context is live.
        size_of_val(self.states.as_slice()) + unsafe { pg_sys::MemoryContextMemAllocated(self.store.memory(), true) }
    }

    fn skips_nulls(&self) -> bool {
        self.transition.is_strict()
    }

    fn update(&mut self, groups: &Groups, arguments: &[Vector]) -> Result<(), Overflow> {
        let arguments: Vec<_> =
            self.arguments.iter().zip(arguments).map(|(&form, values)| Argument::new(form, values)).collect();
        groups.for_each(|group, row| {
            super::check_for_interrupts();
            self.scratch.run(|arena| {
                for (position, argument) in arguments.iter().enumerate() {
                    self.transition.set(position + 1, argument.datum(row, arena));
                }
                // SAFETY: the inputs have the aggregate's argument types.
                unsafe { self.store.advance(&mut self.states[group], self.transition) };
            });
        });
        Ok(())
    }

    fn state_width(&self) -> Option<usize> {
        self.merger.as_ref().map(|_| 1)
    }

    fn export(&mut self, groups: &[u32]) -> Vec<Vector> {
        let merger = self.merger.as_ref().expect("the states can be merged");
        let function = merger.codec.map(|(serialize, _)| serialize);
        let exporter = Finisher { function, direct_arguments: Vec::new(), result: merger.exported };
        let mut states = VectorBuilder::with_capacity(merger.exported.kind(), groups.len());
        for &group in groups {
            exporter.push(&self.store, self.states[group as usize], &mut self.scratch, &mut states);
        }
        vec![states.finish()]
    }

    fn merge(&mut self, groups: &Groups, states: &[Vector]) -> Result<(), Overflow> {
        let merger = self.merger.as_ref().expect("the states can be merged");
        groups.for_each(|group, row| {
            super::check_for_interrupts();
            // SAFETY: `export` made the value. The second argument of a deserializing function is a dummy.
            self.scratch.run(|arena| unsafe {
                let mut other = merger.exported.datum(states[0].get(row), arena);
                if let Some((_, deserialize)) = merger.codec {
                    other = deserialize.call([other, NullableDatum { value: null_mut::<u8>().into(), isnull: false }]);
                }
                if !(other.isnull && merger.combine.is_strict()) {
                    merger.combine.set(1, other);
                    self.store.advance(&mut self.states[group], merger.combine);
                }
            });
        });
        Ok(())
    }

    fn finish(&mut self, output: Output, groups: &[u32]) -> Result<Vector, Overflow> {
        let Output::Foreign(call) = output else { unreachable!("the aggregate has no kernel") };
        let mut results = VectorBuilder::with_capacity(self.finishers[call].result.kind(), groups.len());
        groups.iter().for_each(|&group| self.push_result(call, group as usize, &mut results));
        Ok(results.finish())
    }
}
