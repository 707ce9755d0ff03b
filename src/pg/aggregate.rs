//! Runs any aggregate through its own transition, combine and final functions.

use std::ptr::null_mut;

use ao_vector::accumulate::{Accumulator, Output, Overflow};
use ao_vector::group::Groups;
use ao_vector::{Vector, VectorBuilder};
use pgrx::pg_sys::{self, Datum, NullableDatum, Oid, ffi::pg_guard_ffi_boundary};
use pgrx::varlena;

use super::datum::ValueType;
use super::function::{Function, NULL, Scratch};
use super::plan::grouping::Aggref;
use super::plan::{Expr, List, Node, PlanState, expr};

unsafe extern "C-unwind" {
    fn datumTransfer(value: Datum, by_value: bool, len: i32) -> Datum;
}

/// The columns of `pg_aggregate`, which pgrx has no bindings for.
#[derive(Clone, Copy)]
enum Column {
    Transition = 4,
    Final = 5,
    Combine = 6,
    Serialize = 7,
    Deserialize = 8,
    FinalExtra = 12,
    InitialValue = 21,
}

/// Reads one column of a row of a system cache.
fn cached<R>(cache: u32, key: Oid, column: i16, read: impl FnOnce(Datum) -> R) -> Option<R> {
    // SAFETY: both caches in use have one key, and the row stays pinned while it is read.
    unsafe {
        let row = pg_sys::SearchSysCache1(cache as i32, key.into());
        assert!(!row.is_null(), "function {} does not exist", key.to_u32());
        let mut is_null = false;
        let value = pg_sys::SysCacheGetAttr(cache as i32, row, column, &raw mut is_null);
        let result = (!is_null).then(|| read(value));
        pg_sys::ReleaseSysCache(row);
        result
    }
}

fn definition<R>(call: Aggref, column: Column, read: impl FnOnce(Datum) -> R) -> Option<R> {
    cached(pg_sys::SysCacheIdentifier::AGGFNOID, call.aggfnoid, column as i16, read)
}

fn as_oid(value: Datum) -> Oid {
    Oid::from(value.value() as u32)
}

fn component(call: Aggref, column: Column) -> Option<Oid> {
    definition(call, column, as_oid).filter(|&function| function != Oid::INVALID)
}

/// The user must be allowed to call the aggregate, and its owner to call the functions that it is made of.
pub fn check_permissions(call: Aggref) {
    // SAFETY: it only reads the session's state.
    check_execute(call.aggfnoid, unsafe { pg_sys::GetUserId() }, pg_sys::ObjectType::OBJECT_AGGREGATE);
    let owner =
        cached(pg_sys::SysCacheIdentifier::PROCOID, call.aggfnoid, pg_sys::Anum_pg_proc_proowner as i16, as_oid);
    let parts = [Column::Final, Column::Transition].into_iter().filter_map(|column| component(call, column));
    parts.for_each(|part| check_execute(part, owner.unwrap_or(Oid::INVALID), pg_sys::ObjectType::OBJECT_FUNCTION));
}

fn check_execute(function: Oid, role: Oid, object: pg_sys::ObjectType::Type) {
    // SAFETY: catalog lookups, and the hook that PostgreSQL runs before it executes a function.
    unsafe {
        #[cfg(feature = "pg15")]
        let result = pg_sys::pg_proc_aclcheck(function, role, pg_sys::ACL_EXECUTE as _);
        #[cfg(not(feature = "pg15"))]
        let result = pg_sys::object_aclcheck(pg_sys::ProcedureRelationId, function, role, pg_sys::ACL_EXECUTE as _);
        if result != pg_sys::AclResult::ACLCHECK_OK {
            pg_sys::aclcheck_error(result, object, pg_sys::get_func_name(function));
        }
        if (*&raw const pg_sys::object_access_hook).is_some() {
            pg_sys::RunFunctionExecuteHook(function);
        }
    }
}

#[derive(Clone, Copy)]
struct State {
    value: NullableDatum,
    /// A strict function with no initial value takes its first input as the state.
    awaits_input: bool,
}

struct Finisher {
    function: Option<Function>,
    result: ValueType,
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
    finishers: Vec<Finisher>,
    states: Vec<State>,
    store: Store,
    scratch: Scratch,
}

/// Where states that are passed by reference live.
struct Store {
    context: *mut pg_sys::ExprContext,
    len: i16,
    by_value: bool,
}

impl Store {
    fn memory(&self) -> pg_sys::MemoryContext {
        // SAFETY: the context lasts as long as the query.
        unsafe { (*self.context).ecxt_per_tuple_memory }
    }

    /// A value of the state's type that lasts until the store is reset.
    unsafe fn keep(&self, value: NullableDatum) -> NullableDatum {
        if self.by_value || value.isnull {
            return value;
        }
        // SAFETY: the caller vouches for the value's type.
        unsafe {
            let previous = pg_sys::MemoryContextSwitchTo(self.memory());
            let kept = pg_guard_ffi_boundary(|| datumTransfer(value.value, false, self.len.into()));
            pg_sys::MemoryContextSwitchTo(previous);
            NullableDatum { value: kept, isnull: false }
        }
    }

    /// Whether a value of the state's type is an expanded object that may be changed in place.
    unsafe fn is_expanded(&self, state: NullableDatum) -> bool {
        let pointer = state.value.cast_mut_ptr();
        // SAFETY: a value of length -1 is a varlena.
        self.len == -1
            && !state.isnull
            && unsafe {
                varlena::varatt_is_1b_e(pointer)
                    && u32::from(varlena::vartag_external(pointer)) == pg_sys::vartag_external::VARTAG_EXPANDED_RW
            }
    }

    /// Calls `function` with the state and the inputs, and makes its result the state.
    unsafe fn advance(&self, state: &mut State, function: Function, mut inputs: impl Iterator<Item = NullableDatum>) {
        let old = state.value;
        // SAFETY: the caller vouches for the types, and `keep` allocated the old state.
        unsafe {
            if function.is_strict() && std::mem::take(&mut state.awaits_input) {
                state.value = self.keep(inputs.next().unwrap_or(NULL));
                return;
            }
            state.value = function.call(std::iter::once(old).chain(inputs));
            if self.by_value || (!old.isnull && !state.value.isnull && old.value == state.value.value) {
                return;
            }
            state.value = self.keep(state.value);
            if self.is_expanded(old) {
                pg_sys::DeleteExpandedObject(old.value);
            } else if !old.isnull {
                pg_sys::pfree(old.value.cast_mut_ptr());
            }
        }
    }

    /// The state as an argument that the function must not take over.
    unsafe fn lend(&self, state: State) -> NullableDatum {
        // SAFETY: the state is of its type.
        unsafe {
            if !self.is_expanded(state.value) {
                return state.value;
            }
            NullableDatum { value: pg_sys::MakeExpandedObjectReadOnlyInternal(state.value.value), isnull: false }
        }
    }
}

/// As much of PostgreSQL's Aggregate node as `AggCheckCallContext` and its kin look at.
fn caller(node: PlanState, calls: &[Aggref], store: &Store, scratch: &Scratch) -> *mut pg_sys::Node {
    // SAFETY: zeros are valid in both structures, and the contexts last as long as the query.
    unsafe {
        let transition =
            pg_sys::palloc0(size_of::<pg_sys::AggStatePerTransData>()).cast::<pg_sys::AggStatePerTransData>();
        ((*transition).aggref, (*transition).aggshared) = (calls[0].raw(), calls.len() > 1);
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
fn placeholder(type_oid: Oid, collation: Oid) -> Expr {
    let parameter = Node::<pg_sys::Param>::zeroed();
    parameter.update(|parameter| {
        (parameter.paramkind, parameter.paramid, parameter.location) = (pg_sys::ParamKind::PARAM_EXEC, -1, -1);
        (parameter.paramtype, parameter.paramtypmod, parameter.paramcollid) = (type_oid, -1, collation);
    });
    parameter.base()
}

fn initial_value(call: Aggref) -> NullableDatum {
    // SAFETY: the column is text, and holds a value of the state's type as its input function reads it.
    unsafe {
        let text = definition(call, Column::InitialValue, |text| pg_sys::text_to_cstring(text.cast_mut_ptr()));
        text.map_or(NULL, |text| {
            let (mut input, mut parameter) = (Oid::INVALID, Oid::INVALID);
            pg_sys::getTypeInputInfo(call.aggtranstype, &raw mut input, &raw mut parameter);
            NullableDatum { value: pg_sys::OidInputFunctionCall(input, text, parameter, -1), isnull: false }
        })
    }
}

impl ForeignAggregate {
    /// `Output::Foreign(n)` is the result of `calls[n]`. With `merges`, the aggregate has the functions for it.
    pub fn new(calls: &[Aggref], merges: bool, node: PlanState) -> Self {
        let (first, state_type) = (calls[0], calls[0].aggtranstype);
        // SAFETY: the node is being started, so its query's state is live.
        let mut store = Store { context: unsafe { pg_sys::CreateExprContext(node.state) }, len: 0, by_value: false };
        // SAFETY: a catalog lookup that fills two variables.
        unsafe { pg_sys::get_typlenbyval(state_type, &raw mut store.len, &raw mut store.by_value) };
        let scratch = Scratch::new();
        let caller = caller(node, calls, &store, &scratch);
        let prepare = |call: Aggref, column: Column, types: &[Oid], result: Oid| {
            let (oid, collation) = (component(call, column)?, call.inputcollid);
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
        let types: Vec<Oid> =
            std::iter::once(state_type).chain(expr::of_entries(first.args()).iter().map(expr::type_of)).collect();
        let finisher = |&call: &Aggref| {
            let takes_extra = definition(call, Column::FinalExtra, |flag| flag.value() != 0) == Some(true);
            let function = prepare(call, Column::Final, if takes_extra { &types } else { &types[..1] }, call.aggtype);
            Finisher { function, result: ValueType::of(call.aggtype) }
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
            initial: initial_value(first),
            merger: if merges { merger() } else { None },
            finishers: calls.iter().map(finisher).collect(),
            states: Vec::new(),
            store,
            scratch,
        }
    }

    /// The result of `function` for each group's state, or the state itself.
    fn results(&mut self, function: Option<Function>, result: ValueType, groups: &[u32]) -> Vector {
        let mut values = VectorBuilder::with_capacity(result.kind(), groups.len());
        for &group in groups {
            super::check_for_interrupts();
            // SAFETY: the function takes the state and returns `result`, which is copied before its memory goes.
            self.scratch.run(|_| unsafe {
                let state = self.store.lend(self.states[group as usize]);
                let value = function.map_or(state, |function| function.call([state]));
                result.push(value.value, value.isnull, &mut values);
            });
        }
        values.finish()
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
        groups.for_each(|group, row| {
            super::check_for_interrupts();
            self.scratch.run(|arena| {
                let inputs =
                    self.arguments.iter().zip(arguments).map(|(form, values)| form.datum(values.get(row), arena));
                // SAFETY: the inputs have the aggregate's argument types.
                unsafe { self.store.advance(&mut self.states[group], self.transition, inputs) };
            });
        });
        Ok(())
    }

    fn state_width(&self) -> Option<usize> {
        self.merger.as_ref().map(|_| 1)
    }

    fn export(&mut self, groups: &[u32]) -> Vec<Vector> {
        let merger = self.merger.as_ref().expect("the states can be merged");
        vec![self.results(merger.codec.map(|(serialize, _)| serialize), merger.exported, groups)]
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
                    self.store.advance(&mut self.states[group], merger.combine, std::iter::once(other));
                }
            });
        });
        Ok(())
    }

    fn finish(&mut self, output: Output, groups: &[u32]) -> Result<Vector, Overflow> {
        let Output::Foreign(call) = output else { unreachable!("the aggregate has no kernel") };
        let Finisher { function, result } = self.finishers[call];
        Ok(self.results(function, result, groups))
    }
}
