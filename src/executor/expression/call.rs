//! Calls of functions and operators that have kernels.

use std::rc::Rc;

use ao_vector::functions::{self, Comparison, Function, Order, Relation, Test};
use ao_vector::{Batch, Data, Scalar, Truth, Vector, mask, without_padding};

use super::Mode;
use super::probing::{Leaf, Probing};
use super::statistics::{Blocks, Outcomes, Question, ValueRange};
use super::term::{Form, Term, Traits};

pub struct Call {
    pub function: Function,
    pub can_fail: bool,
    pub arguments: Vec<Term>,
}

impl Call {
    pub fn term(self) -> Term {
        self.traits().term(self)
    }

    pub fn traits(&self) -> Traits {
        Traits::of(&self.arguments).adding(self.can_fail, self.function.cost)
    }

    fn arguments(&mut self, batch: &Batch, mode: Mode) -> Option<Vec<Vector>> {
        self.arguments.iter_mut().map(|argument| argument.values(batch, mode)).collect()
    }

    fn ranges(&mut self, blocks: &mut dyn Blocks) -> Option<Vec<ValueRange>> {
        self.arguments.iter_mut().map(|argument| argument.value_range(blocks)).collect()
    }
}

impl Form for Call {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        let arguments = self.arguments(batch, mode)?;
        self.function.values(&arguments)
    }

    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth> {
        let arguments = self.arguments(batch, mode)?;
        self.function.truth(&arguments)
    }

    fn value_range(&mut self, blocks: &mut dyn Blocks) -> Option<ValueRange> {
        let ranges = self.function.is_monotone().then(|| self.ranges(blocks))??;
        let has_nulls = ranges.iter().any(|range| range.has_nulls);
        let ends: Vec<_> = ranges.into_iter().map(|range| range.ends).collect::<Option<_>>()?;
        let varying = ends.iter().filter(|ends| !matches!(ends.data, Data::Constant(_))).count();
        // Both ends must show that nothing between them fails, or rows would be let through unevaluated.
        Some(ValueRange { ends: Some((varying <= 1).then(|| self.function.bounds(&ends))??), has_nulls })
    }

    fn outcomes(&mut self, blocks: &mut dyn Blocks) -> Outcomes {
        let mut judge = || {
            let (test, [left, right]) = (self.function.test()?, &mut self.arguments[..]) else { return None };
            let (test, asked, other) = match test {
                Test::Comparison(comparison) if left.columns.is_empty() => {
                    (Test::Comparison(comparison.mirrored()), right, left)
                }
                test => (test, left, right),
            };
            let other = other.value_range(blocks)?;
            let fixed = other.ends.as_ref().filter(|ends| matches!(ends.data, Data::Constant(_)));
            let question = match (test, fixed.map(|ends| ends.get(0))) {
                (
                    Test::Comparison(Comparison { relation: Relation::Equal, order: Order::Padded }),
                    Some(Scalar::Bytes(wanted)),
                ) => Question::IsPadded(without_padding(wanted)),
                (Test::Comparison(comparison), _) => Question::Compares(comparison, &other),
                (Test::Like, Some(Scalar::Bytes(pattern))) => Question::StartsWith(functions::literal_prefix(pattern)),
                (Test::StartsWith, Some(Scalar::Bytes(prefix))) => Question::StartsWith(prefix),
                _ => return None,
            };
            asked.ask(blocks, &question)
        };
        judge().unwrap_or(Outcomes::ANY)
    }

    fn probing(&mut self) -> Option<Probing> {
        let (Some(test), [left, right]) = (self.function.test(), &mut self.arguments[..]) else { return None };
        match (test, left.leaf()?, right.leaf()?) {
            (Test::Comparison(comparison), Leaf::Column, Leaf::Fixed(value)) => Probing::comparison(comparison, value),
            (Test::Comparison(comparison), Leaf::Fixed(value), Leaf::Column) => {
                Probing::comparison(comparison.mirrored(), value)
            }
            (Test::Like | Test::NotLike, Leaf::Column, Leaf::Fixed(Scalar::Bytes(pattern))) => {
                Probing::search(functions::longest_literal(pattern), matches!(test, Test::NotLike))
            }
            (Test::StartsWith, Leaf::Column, Leaf::Fixed(Scalar::Bytes(prefix))) => Probing::search(prefix, false),
            _ => None,
        }
    }
}

/// `NULLIF`, over its equality operator.
pub struct NullIf(pub Call);

impl Form for NullIf {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        let arguments = self.0.arguments(batch, mode)?;
        let equal = self.0.function.truth(&arguments)?;
        Some(arguments[0].clone().with_nulls(Some(Rc::new(equal.is_true))))
    }
}

/// `IS DISTINCT FROM`, over its equality operator.
pub struct Distinct(pub Call);

impl Form for Distinct {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        self.truth(batch, mode).map(|truth| truth.to_vector())
    }

    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth> {
        let arguments = self.0.arguments(batch, mode)?;
        let mut same = self.0.function.truth(&arguments)?.is_true;
        if let (Some(left), Some(right)) = (arguments[0].null_mask(), arguments[1].null_mask()) {
            let mut both = Rc::unwrap_or_clone(left);
            mask::and(&mut both, &right);
            mask::or(&mut same, &both);
        }
        Some(Truth::new(mask::not(&same), None))
    }
}
