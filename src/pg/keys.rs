//! Which values an equality operator counts as the same key.

use std::cell::RefCell;
use std::rc::Rc;

use ao_vector::Scalar;
use ao_vector::key::{ForeignKey, KeyKind};
use pgrx::pg_sys::{self, Oid};

use super::datum::ValueType;
use super::function::{Function, Scratch};
use super::plan::builtins;
use super::plan::expr::operator_function;

/// The operators whose equal values have one normal form.
pub(super) fn native_kind(operator: Oid, collation: Oid) -> Option<KeyKind> {
    KeyKind::of(builtins::comparison(operator, collation)?.order)
}

/// Whether one [`KeyKind`] serves both sides of a hashable operator.
pub fn has_common_key(operator: Oid) -> bool {
    let [left, right] = input_types(operator);
    left == right || native_kind(operator, Oid::INVALID).is_some()
}

fn input_types(operator: Oid) -> [Oid; 2] {
    let (mut left, mut right) = (Oid::INVALID, Oid::INVALID);
    // SAFETY: a catalog lookup that fills two variables.
    unsafe { pg_sys::op_input_types(operator, &raw mut left, &raw mut right) };
    [left, right]
}

/// Whether vectors hold the type as they hold the operator's own. A type may borrow the operators of another through a
/// cast `WITHOUT FUNCTION`.
pub fn is_held_alike(operator: Oid, value_type: Oid) -> bool {
    ValueType::of(input_types(operator)[0]).kind() == ValueType::of(value_type).kind()
}

/// How values of `value_type` compare under a hashable operator. The result lasts as long as the current memory context.
pub fn key_kind(operator: Oid, collation: Oid, value_type: Oid) -> KeyKind {
    native_kind(operator, collation).filter(|_| is_held_alike(operator, value_type)).unwrap_or_else(|| {
        let (mut hash, mut right_hash) = (Oid::INVALID, Oid::INVALID);
        // SAFETY: a catalog lookup that fills two variables.
        let is_hashable = unsafe { pg_sys::get_op_hash_functions(operator, &raw mut hash, &raw mut right_hash) };
        assert!(is_hashable, "operator {} has no hash function", operator.to_u32());
        KeyKind::Foreign(Rc::new(Operators {
            value_type: ValueType::of(value_type),
            hash: Function::new(hash, 1, collation),
            equal: Function::new(operator_function(operator), 2, collation),
            scratch: RefCell::new(Scratch::new()),
        }))
    })
}

struct Operators {
    value_type: ValueType,
    hash: Function,
    equal: Function,
    scratch: RefCell<Scratch>,
}

impl Operators {
    fn call<const N: usize>(&self, function: Function, values: [Scalar<'_>; N]) -> usize {
        super::check_for_interrupts();
        // SAFETY: both functions take values of the key's type, and return their result by value.
        let result = self
            .scratch
            .borrow_mut()
            .run(|arena| unsafe { function.call(values.map(|value| self.value_type.datum(value, arena))) });
        if result.isnull { 0 } else { result.value.value() }
    }
}

impl ForeignKey for Operators {
    fn hash(&self, value: Scalar<'_>) -> u32 {
        self.call(self.hash, [value]) as u32
    }

    fn equal(&self, left: Scalar<'_>, right: Scalar<'_>) -> bool {
        self.call(self.equal, [left, right]) != 0
    }
}
