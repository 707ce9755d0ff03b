//! A call of a function, as its entry needs to know it.

use ao_vector::catalog::Type;
use ao_vector::functions::{Builtin, Expansion, Function, Operands, Original};
use ao_vector::{MOST_RESULT_BYTES, Scalar, VectorBuilder};
use pgrx::pg_sys::{self, Oid};

use super::environment::Collation;
use super::{Expr, List, Node, builtins, expr, functions};
use crate::pg::check_for_interrupts;
use crate::pg::datum::ValueType;
use crate::pg::function::{self, Scratch};

functions! {
    fn result_type(function: Oid) -> Oid = get_func_rettype;
    fn element_type(array: Oid) -> Oid = get_element_type;
}

/// What it makes lasts as long as the current memory context.
#[derive(Clone, Copy)]
pub struct FunctionCall {
    pub function: Oid,
    pub collation: Oid,
    pub arguments: List<Expr>,
}

impl FunctionCall {
    /// Of an operator or a function. For `ANY` and `ALL`, the second argument is the array.
    pub fn of(source: Expr) -> Option<Self> {
        expr::as_call(source).map(|(function, collation, arguments)| Self { function, collation, arguments })
    }

    fn unary(function: Oid, argument: Expr) -> Self {
        Self { function, collation: Oid::INVALID, arguments: List::from_iter([argument]) }
    }

    pub fn unnesting(array: Expr) -> Self {
        Self::unary(pg_sys::F_UNNEST_ANYARRAY.into(), array)
    }

    /// The one function that does the work of a cast to or from text.
    pub fn of_cast(cast: Node<pg_sys::CoerceViaIO>) -> Option<Self> {
        let is_text = |type_oid| matches!(type_oid, pg_sys::TEXTOID | pg_sys::VARCHAROID);
        if is_text(cast.resulttype) {
            return Self::converting(cast.arg(), Type::CString);
        }
        let (mut input, mut parameter) = (Oid::INVALID, Oid::INVALID);
        // SAFETY: a catalog lookup that fills two variables.
        unsafe { pg_sys::getTypeInputInfo(cast.resulttype, &raw mut input, &raw mut parameter) };
        is_text(expr::type_of(cast.arg())).then(|| Self::unary(input, cast.arg()))
    }

    /// For [`ao_vector::functions::Entry::converts_to`]. `None` for a value that has the type already.
    pub fn converting(value: Expr, target: Type) -> Option<Self> {
        let (source, mut function, mut is_varlena) = (expr::type_of(value), Oid::INVALID, false);
        // SAFETY: catalog lookups that fill variables.
        unsafe {
            match target {
                Type::CString => pg_sys::getTypeOutputInfo(source, &raw mut function, &raw mut is_varlena),
                Type::Timestamptz => {
                    let context = pg_sys::CoercionContext::COERCION_IMPLICIT;
                    pg_sys::find_coercion_pathway(pg_sys::TIMESTAMPTZOID, source, context, &raw mut function);
                }
                _ => unreachable!("no entry converts to {target:?}"),
            }
        }
        (function != Oid::INVALID).then(|| Self::unary(function, value))
    }

    pub fn builtin(&self) -> Option<&'static Builtin> {
        builtins::function(self.function)
    }

    pub fn has_kernel(&self) -> bool {
        self.builtin().is_some_and(|builtin| builtin.has_kernel(self, &Collation(self.collation)))
    }

    pub fn kernel(&self) -> Option<Function> {
        self.builtin()?.function(self, &Collation(self.collation))
    }

    /// Whether it has an [`Expansion`].
    pub fn returns_elements(&self) -> bool {
        self.expansion().is_some()
    }

    pub fn expansion(&self) -> Option<Expansion> {
        self.builtin()?.expansion(self, &Collation(self.collation))
    }
}

/// Of an array, where that is a built-in type.
pub fn element_type_of(array: Expr) -> Option<Type> {
    builtins::known_type(element_type(expr::type_of(array)))
}

impl Operands for FunctionCall {
    fn count(&self) -> usize {
        self.arguments.len()
    }

    fn is_fixed(&self, position: usize) -> bool {
        self.arguments.get(position).is_none_or(|argument| expr::vars(argument).is_empty())
    }

    fn literal(&self, position: usize) -> Option<Vec<u8>> {
        let value = expr::constant_value(expr::without_relabeling(self.arguments.get(position)?).cast()?);
        if let Scalar::Bytes(bytes) = value.get(0) { Some(bytes.to_vec()) } else { None }
    }

    fn element_type(&self, position: usize) -> Option<Type> {
        element_type_of(self.arguments.get(position)?)
    }

    fn original(&self) -> Original {
        let call = function::Function::new(self.function, self.arguments.len(), self.collation);
        let types: Vec<_> = self.arguments.iter().map(expr::value_type).collect();
        let (result, mut scratch) = (ValueType::of(result_type(self.function)), Scratch::new());
        Box::new(move |arguments| {
            let mut results = VectorBuilder::with_capacity(result.kind(), arguments[0].len);
            for row in 0..arguments[0].len {
                check_for_interrupts();
                (results.bytes() <= MOST_RESULT_BYTES).then_some(())?;
                // SAFETY: the datums have the types of the call's arguments, and the result is copied before it is freed.
                scratch.run(|arena| unsafe {
                    let value =
                        call.call(types.iter().zip(arguments).map(|(of, values)| of.datum(values.get(row), arena)));
                    result.push(value.value, value.isnull, &mut results);
                });
            }
            Some(results.finish())
        })
    }

    fn output_function(&self) -> Original {
        let output = self.arguments.get(0).and_then(|value| Self::converting(value, Type::CString));
        output.expect("a type has an output function").original()
    }
}
