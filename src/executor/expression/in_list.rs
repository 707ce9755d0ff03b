//! `IN`, `ANY` and `ALL` over an array that is the same in every row.

use std::rc::Rc;

use ao_format::Sought;
use ao_vector::functions::{Comparison, Function, Relation, Test, ValueSet};
use ao_vector::key::KeyKind;
use ao_vector::{Batch, Data, Scalar, Truth, Vector, mask};

use super::logic::{self, Boolean, Condition};
use super::statistics::{Blocks, Members, Outcomes, Question, ValueRange};
use super::term::{Term, Traits};
use super::{Mode, Scope};
use crate::pg::check_for_interrupts;
use crate::pg::plan::environment::ArrayReader;

/// Blocks are judged against each element of a list only up to this length.
const MOST_JUDGED: usize = 64;

/// Whether the operator gives `is_any` for some element: `ALL` is the negation of that.
pub struct InList {
    operand: Term,
    array: Term,
    function: Function,
    comparison: Option<Comparison>,
    is_any: bool,
    scope: Scope,
    reader: ArrayReader,
    known: Option<(u64, Option<Elements>)>,
}

struct Elements {
    values: Vector,
    has_nulls: bool,
    set: Option<ValueSet>,
    few: Option<Sought>,
}

impl InList {
    pub fn term([operand, array]: [Term; 2], function: Function, can_fail: bool, is_any: bool, scope: &Scope) -> Term {
        let traits = Traits::of([&operand, &array]).adding(can_fail, 2 * function.cost);
        let list = Self {
            operand,
            array,
            comparison: function.test().and_then(Test::as_comparison),
            function,
            is_any,
            scope: scope.clone(),
            reader: ArrayReader::new(),
            known: None,
        };
        let term = traits.term(Boolean(list));
        if is_any { term } else { logic::not(term) }
    }

    /// Takes the array apart, once for each scan.
    fn learn(&mut self, array: &Vector) {
        if self.known.as_ref().is_some_and(|(epoch, _)| *epoch == self.scope.epoch()) {
            return;
        }
        let elements = if let Scalar::Bytes(array) = array.get(0) {
            let values = self.reader.elements(array);
            let sought = if self.is_any { Relation::Equal } else { Relation::NotEqual };
            let order = self.comparison.filter(|found| found.relation == sought).map(|found| found.order);
            let set = order.and_then(|order| ValueSet::new(order, &values));
            let each = (0..values.len).map(|row| values.get(row));
            let few = order.and_then(KeyKind::of).and_then(|equality| Sought::new(&equality, each));
            Some(Elements { has_nulls: values.nulls.is_some(), values, set, few })
        } else {
            None
        };
        self.known = Some((self.scope.epoch(), elements));
    }
}

impl Condition for InList {
    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth> {
        let operand = self.operand.values(batch, mode)?.flatten();
        let array = self.array.values(batch, mode).filter(|array| array.len > 0)?;
        self.learn(&array);
        let none = Truth::new(vec![false; batch.len], None);
        let elements = match &mut self.known.as_mut()?.1 {
            Some(elements) if elements.values.len == 0 => return Some(none),
            Some(elements) if !matches!(operand.data, Data::Null) => elements,
            _ => return Some(Truth::of(&Vector::null(batch.len))),
        };
        if let Some(set) = &mut elements.set {
            let found = Truth::new(set.test(&operand)?, operand.nulls);
            let nulls = if elements.has_nulls { Some(Rc::new(mask::not(&found.is_true))) } else { found.nulls };
            return Some(Truth { is_true: found.is_true, nulls });
        }
        (0..elements.values.len).try_fold(none, |known, row| {
            check_for_interrupts();
            let element = elements.values.slice(row..row + 1).repeat(batch.len);
            let truth = self.function.truth(&[operand.clone(), element])?;
            Some(known.or(if self.is_any { truth } else { truth.negated() }))
        })
    }

    fn outcomes(&mut self, blocks: &mut dyn Blocks) -> Outcomes {
        let mut judge = || {
            let (comparison, array) = (self.comparison?, self.array.value_range(blocks)?.ends?);
            self.learn(&array);
            let Some(elements) = &self.known.as_ref()?.1 else { return Some(Outcomes::NULL) };
            self.operand.ask(blocks, &Question::IsAmong(&Judged { elements, comparison, is_any: self.is_any }))
        };
        judge().unwrap_or(Outcomes::ANY)
    }
}

/// The list as statistics see it.
struct Judged<'a> {
    elements: &'a Elements,
    comparison: Comparison,
    is_any: bool,
}

impl Members for Judged<'_> {
    fn few(&self) -> Option<&Sought> {
        self.elements.few.as_ref()
    }

    fn outcomes_within(&self, operand: &ValueRange) -> Outcomes {
        let Self { elements, comparison, is_any } = *self;
        let against = |element: Scalar<'_>| {
            let element = ValueRange::of_value(&Vector::constant(element, 1));
            let outcomes = operand.answer(&Question::Compares(comparison, &element));
            if is_any { outcomes } else { outcomes.negated() }
        };
        match (&elements.set, &operand.ends) {
            // Of all members, only the first from the least value on can tell.
            (Some(set), Some(ends))
                if !operand.is_all_null() && elements.values.len > 0 && comparison.order.follows_bounds() =>
            {
                let missing = Outcomes { can_be_null: operand.has_nulls, ..Outcomes::FALSE };
                let outcomes =
                    set.first_from(ends.get(0)).map_or(Outcomes::ANY, |first| first.map_or(missing, against));
                if elements.has_nulls { outcomes.or(Outcomes::NULL) } else { outcomes }
            }
            _ if elements.values.len > MOST_JUDGED => Outcomes::ANY,
            _ => {
                (0..elements.values.len).fold(Outcomes::FALSE, |known, row| known.or(against(elements.values.get(row))))
            }
        }
    }
}
