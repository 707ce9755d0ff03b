//! The two sides of a lookup's conditions, and the hashes of its keys.

use ao_vector::functions::{Comparison, Expansion};
use ao_vector::key::{KeyHasher, KeyKind};
use ao_vector::{Batch, Vector};
use pgrx::pg_sys::{self, Oid};

use crate::executor::expression::{Expression, Mode, Scope};
use crate::pg::keys::{is_held_alike, key_kind};
use crate::pg::plan::call::FunctionCall;
use crate::pg::plan::{Expr, expr};
use crate::pg::widening::{Ranking, Widening};

pub(super) struct Side {
    source: Expr,
    expression: Expression,
    pub widening: Widening,
}

impl Side {
    pub fn evaluate(&mut self, rows: &Batch, mode: Mode) -> Option<Vector> {
        Some(self.widening.values(self.expression.evaluate_in(rows, mode)?))
    }
}

/// An operator between an expression of the row and one of the parameters.
pub(super) struct Test {
    pub source: Expr,
    pub stored: Side,
    sought: Side,
    /// For `= ANY`, whose sought value is an array.
    elements: Option<Expansion>,
    operator: Oid,
    call: FunctionCall,
    is_stored_first: bool,
}

impl Test {
    pub fn new(source: Expr, scope: &Scope) -> Self {
        let call = FunctionCall::of(source).expect("a lookup's condition is an operator");
        let of_array = source.cast::<pg_sys::ScalarArrayOpExpr>().map(|any| any.opno);
        let operator = of_array.or_else(|| Some(source.cast::<pg_sys::OpExpr>()?.opno)).expect("it is one of the two");
        let [left, right] = call.arguments.exactly().expect("the operator has two arguments");
        let is_stored_first = !expr::vars(left).is_empty();
        let (stored, sought) = if is_stored_first { (left, right) } else { (right, left) };
        let elements = of_array.and_then(|_| FunctionCall::unnesting(sought).expansion());
        let ranking = Ranking::of(operator, call.collation);
        let [stored, sought] = [stored, sought].map(|source| Side {
            source,
            expression: Expression::new(source, scope),
            widening: ranking.map_or(Widening::None, |ranking| ranking.widening(source)),
        });
        Self { source, stored, sought, elements, operator, call, is_stored_first }
    }

    /// With the stored value on the left.
    pub fn comparison(&self) -> Comparison {
        let comparison = Ranking::of(self.operator, self.call.collation).expect("a bound has a kernel").comparison;
        if self.is_stored_first { comparison } else { comparison.mirrored() }
    }

    /// This run's value, or its array's elements. `None` if that might fail where PostgreSQL would not evaluate it.
    pub fn sought(&mut self, mode: Mode) -> Option<Vector> {
        let value = self.sought.evaluate(&Batch { len: 1, columns: Vec::new() }, mode)?;
        let Some(elements) = &mut self.elements else { return Some(value) };
        Some(elements.expand(&value)?.elements.values)
    }

    fn hasher(&self) -> KeyHasher {
        let left = expr::type_of(self.call.arguments.get(0).expect("the operator has arguments"));
        let ranking = Ranking::of(self.operator, self.call.collation).filter(|_| is_held_alike(self.operator, left));
        let native = ranking.and_then(|ranking| KeyKind::of(ranking.comparison.order));
        KeyHasher::new(native.unwrap_or_else(|| key_kind(self.operator, self.call.collation, left)))
    }
}

pub(super) struct Key {
    pub test: Test,
    hasher: KeyHasher,
}

impl Key {
    pub fn new(test: Test) -> Self {
        Self { hasher: test.hasher(), test }
    }

    /// Whether both give each row the same hash.
    pub fn is_stored_like(&self, other: &Self) -> bool {
        let (own, other) = (&self.test, &other.test);
        (own.operator, own.call.collation) == (other.operator, other.call.collation)
            && expr::equal(own.stored.source, other.stored.source)
    }
}

/// Adds these keys' values to the hash of each row.
pub(super) fn mix(keys: &mut [Key], values: &[Vector], hashes: &mut [u64]) {
    for (Key { hasher, .. }, values) in keys.iter_mut().zip(values) {
        let normalized = hasher.normalize(values);
        hasher.hash(&normalized, hashes);
    }
}

/// Narrower integers sort faster.
pub(super) fn narrowed(hashes: Vec<u64>) -> Vec<i64> {
    hashes.into_iter().map(|hash| (hash >> 32) as i64).collect()
}
