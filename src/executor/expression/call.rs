//! Calls of functions and operators that have kernels.

use std::rc::Rc;

use ao_vector::functions::{self, Comparison, Function};
use ao_vector::{Batch, Data, Scalar, Truth, Vector, mask};

use super::Mode;
use super::blocks::{Blocks, Extent, Outcomes};
use super::probing::{Leaf, Probing};
use super::term::{Form, Term, Traits};

/// What a call tests, where block bounds can tell something of it.
#[derive(Clone, Copy)]
pub enum Test {
    Comparison(Comparison),
    Like,
    NotLike,
    StartsWith,
}

pub struct Call {
    pub function: Function,
    pub test: Option<Test>,
    pub arguments: Vec<Term>,
}

impl Call {
    pub fn traits(&self) -> Traits {
        Traits::of(&self.arguments).adding(self.function.can_fail, self.function.cost)
    }

    fn arguments(&mut self, batch: &Batch, mode: Mode) -> Option<Vec<Vector>> {
        self.arguments.iter_mut().map(|argument| argument.values(batch, mode)).collect()
    }

    fn extents(&mut self, blocks: &mut dyn Blocks) -> Option<Vec<Extent>> {
        self.arguments.iter_mut().map(|argument| argument.extent(blocks)).collect()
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

    fn extent(&mut self, blocks: &mut dyn Blocks) -> Option<Extent> {
        let extents = self.function.is_monotone().then(|| self.extents(blocks))??;
        let has_nulls = extents.iter().any(|extent| extent.has_nulls);
        let ends: Vec<_> = extents.into_iter().map(|extent| extent.ends).collect::<Option<_>>()?;
        let varying = ends.iter().filter(|ends| !matches!(ends.data, Data::Constant(_))).count();
        // Both ends must show that nothing between them fails, or rows would be let through unevaluated.
        Some(Extent { ends: Some((varying <= 1).then(|| self.function.bounds(&ends))??), has_nulls })
    }

    fn outcomes(&mut self, blocks: &mut dyn Blocks) -> Outcomes {
        let judged = self.test.and_then(|test| {
            let [left, right] = <[Extent; 2]>::try_from(self.extents(blocks)?).ok()?;
            let fixed =
                right.ends.as_ref().filter(|ends| matches!(ends.data, Data::Constant(_))).map(|ends| ends.get(0));
            match (test, fixed) {
                (
                    Test::Comparison(Comparison {
                        relation: functions::Relation::Equal,
                        order: functions::Order::Padded,
                    }),
                    Some(Scalar::Bytes(wanted)),
                ) => Some(left.outcomes_of_prefix(wanted.trim_ascii_end())),
                (Test::Comparison(comparison), _) => Some(Outcomes::of_comparison(comparison, &left, &right)),
                (Test::Like, Some(Scalar::Bytes(pattern))) => {
                    Some(left.outcomes_of_prefix(functions::literal_prefix(pattern)))
                }
                (Test::StartsWith, Some(Scalar::Bytes(prefix))) => Some(left.outcomes_of_prefix(prefix)),
                _ => None,
            }
        });
        judged.unwrap_or(Outcomes::ANY)
    }

    fn probing(&mut self) -> Option<Probing> {
        let (Some(test), [left, right]) = (self.test, &mut self.arguments[..]) else { return None };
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
