//! Tests of documents that come down to tests of the values at some paths: `?`, `@>`, `=` and simple `jsonpath`.

use std::cmp::Ordering;
use std::ops::RangeInclusive;
use std::rc::Rc;

use ao_vector::functions::{Order, Relation};
use ao_vector::jsonb::{Type, Value, for_each_pair};
use ao_vector::{Data, Scalar, Vector, mask, numeric};

use super::Keys;
use super::field::{Columns, FieldSummary, Footer, Found, MISSING};
use super::tree::{Holding, MOST_DEPTH, Node, UNSPLIT};
use crate::{Bounds, Damage};

/// A larger condition is left to its operator.
pub(super) const MOST_CHECKS: usize = 32;

/// In this order, so that `AND` takes the least and `OR` the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Answer {
    No,
    Undecided,
    Yes,
}

impl From<bool> for Answer {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

/// A scalar to compare with. Its number is a scaled integer.
#[derive(Clone)]
pub(super) struct Literal {
    pub of: Type,
    text: Vec<u8>,
    number: (i128, u8),
}

impl Literal {
    pub fn new(value: Value<'_>) -> Option<Self> {
        let (text, number) = match value {
            Value::String(text) => (text.to_vec(), (0, 0)),
            Value::Number(number) => (Vec::new(), numeric::to_decimal(number)?),
            Value::Boolean(_) | Value::Null => Default::default(),
            Value::Array(_) | Value::Object(_) => return None,
        };
        Some(Self { of: Type::of(value), text, number })
    }

    /// How a string or a number, of its own type, ranks against it.
    #[inline]
    fn rank(&self, value: Scalar<'_>) -> Option<Ordering> {
        match value {
            Scalar::Bytes(text) if self.of == Type::String => Some(text.cmp(&self.text)),
            _ => Order::Decimal.compare(value, Scalar::Decimal { units: self.number.0, scale: self.number.1 }),
        }
    }

    fn equals(&self, value: Value<'_>) -> Answer {
        match value {
            _ if Type::of(value) != self.of => Answer::No,
            Value::String(bytes) | Value::Number(bytes) => {
                self.rank(Scalar::Bytes(bytes)).map_or(Answer::Undecided, |rank| rank.is_eq().into())
            }
            _ => Answer::Yes,
        }
    }
}

/// A test of the value at one path. A missing value fails it.
#[derive(Clone)]
pub(super) enum Check {
    Exists,
    IsObject,
    /// The last is the answer for a value of another type, where neither is null.
    Compares(Relation, Literal, Answer),
    /// It is an array with all of these among its elements, and with what else is asked if `has_more`.
    Includes {
        elements: Vec<Literal>,
        has_more: bool,
    },
}

impl Check {
    /// `None` where it takes the value to tell.
    fn of_type(&self, of: Type) -> Option<Answer> {
        let is_boolean = |of| matches!(of, Type::False | Type::True);
        Some(match self {
            Self::Exists => Answer::Yes,
            Self::IsObject => (of == Type::Object).into(),
            Self::Includes { .. } if of == Type::Array => return None,
            Self::Includes { .. } => Answer::No,
            Self::Compares(_, literal, _) if of == literal.of && Holding::of(of).is_some() => return None,
            Self::Compares(relation, literal, _) if of == literal.of || is_boolean(of) && is_boolean(literal.of) => {
                relation.holds((of as u8).cmp(&(literal.of as u8))).into()
            }
            Self::Compares(relation, literal, _) if of == Type::Null || literal.of == Type::Null => {
                (*relation == Relation::NotEqual).into()
            }
            Self::Compares(_, _, otherwise) => *otherwise,
        })
    }

    #[inline]
    fn of_value(&self, value: Scalar<'_>) -> Answer {
        match (self, value) {
            (Self::Compares(relation, literal, _), _) => {
                literal.rank(value).map_or(Answer::Undecided, |rank| relation.holds(rank).into())
            }
            (Self::Includes { elements, has_more }, Scalar::Bytes(bytes))
                if let Some(Value::Array(array)) = Value::of(bytes) =>
            {
                let is_included = |wanted: &Literal| {
                    let each =
                        (0..array.count).map(|at| array.child(at).map_or(Answer::Undecided, |it| wanted.equals(it)));
                    each.fold(Answer::No, Answer::max)
                };
                elements
                    .iter()
                    .map(is_included)
                    .fold(if *has_more { Answer::Undecided } else { Answer::Yes }, Answer::min)
            }
            _ => Answer::Undecided,
        }
    }

    /// For each row, and arbitrary for a NULL.
    fn of_values(&self, values: &Vector) -> Vec<Answer> {
        match &values.data {
            Data::Dictionary { codes, dictionary } if dictionary.values.len <= values.len => {
                let entries = self.of_values(&dictionary.values);
                codes.iter().map(|&code| entries[code as usize]).collect()
            }
            Data::Decimal(numbers)
                if let Self::Compares(relation, literal, _) = self
                    && let Some(Ok(units)) = numeric::exactly_at(literal.number, numbers.scale).map(i64::try_from) =>
            {
                let answers =
                    [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|rank| relation.holds(rank).into());
                numbers.units.iter().map(|own| answers[(own.cmp(&units) as i8 + 1) as usize]).collect()
            }
            _ => (0..values.len).map(|row| self.of_value(values.get(row))).collect(),
        }
    }

    fn within(&self, bounds: Option<Bounds>) -> RangeInclusive<Answer> {
        let answers = || {
            let Self::Compares(relation, literal, _) = self else { return None };
            let ranks = match bounds? {
                Bounds::Decimal { min, max, scale, .. } => {
                    let rank = |units: i64| numeric::compare((units.into(), scale), literal.number);
                    rank(min)..=rank(max)
                }
                Bounds::Bytes { min, max, exact } => {
                    let is_open = !exact && literal.text.starts_with(&max);
                    (*min).cmp(&literal.text)..=if is_open { Ordering::Greater } else { (*max).cmp(&literal.text) }
                }
                _ => return None,
            };
            let all = [Ordering::Less, Ordering::Equal, Ordering::Greater].into_iter();
            let answers = all.filter(|rank| ranks.contains(rank)).map(|rank| Answer::from(relation.holds(rank)));
            Some(answers.clone().min()?..=answers.max()?)
        };
        answers().unwrap_or(Answer::No..=Answer::Yes)
    }

    fn read(&self, node: &Node, columns: &mut Columns<'_>) -> Result<Vec<Answer>, Damage> {
        let (types, mut by_type) = (columns.types(node)?, [Answer::Undecided; MISSING as usize + 1]);
        by_type[usize::from(MISSING)] = Answer::No;
        Type::ALL.into_iter().for_each(|of| by_type[of as usize] = self.of_type(of).unwrap_or(Answer::Undecided));
        let mut answers: Vec<_> = types.iter().map(|&of| by_type[usize::from(of)]).collect();
        for of in Type::ALL.into_iter().filter(|&of| self.of_type(of).is_none() && types.contains(&(of as u8))) {
            let values = columns.read(node, Holding::of(of).expect("the type has values"))?;
            for ((answer, own), &own_type) in answers.iter_mut().zip(self.of_values(&values)).zip(&types) {
                *answer = if own_type == of as u8 { own } else { *answer };
            }
        }
        Ok(answers)
    }

    fn extent(&self, node: &Node, footer: &mut Footer<'_>) -> Result<RangeInclusive<Answer>, Damage> {
        let types = footer.types(node)?;
        let mut answers = Vec::from_iter(footer.extent(node, Holding::Types)?.may_be_null.then_some(Answer::No));
        answers.extend(types.has_unsplit().then_some(Answer::Undecided));
        for of in Type::ALL.into_iter().filter(|&of| types.has(of)) {
            match (self.of_type(of), Holding::of(of)) {
                (None, Some(holding)) => {
                    answers.extend(<[_; 2]>::from(self.within(footer.extent(node, holding)?.bounds).into_inner()))
                }
                (answer, _) => answers.extend(answer),
            }
        }
        let ends = answers.iter().min().zip(answers.iter().max());
        Ok(ends.map_or(Answer::No..=Answer::Yes, |(least, greatest)| *least..=*greatest))
    }
}

#[derive(Clone)]
pub(super) enum Formula {
    At(Keys, Check),
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl Formula {
    fn parts(&self) -> &[Self] {
        match self {
            Self::All(parts) | Self::Any(parts) => parts,
            Self::At(..) => &[],
        }
    }

    /// Makes one answer of those of two parts.
    #[inline]
    fn join(&self, left: Answer, right: Answer) -> Answer {
        if matches!(self, Self::All(_)) { left.min(right) } else { left.max(right) }
    }

    pub fn paths(&self) -> Vec<Keys> {
        let Self::At(keys, _) = self else { return self.parts().iter().flat_map(Self::paths).collect() };
        vec![keys.clone()]
    }

    fn read(&self, columns: &mut Columns<'_>) -> Result<Vec<Answer>, Damage> {
        if let Self::At(keys, check) = self {
            let Some(node) = columns.tree.find(keys) else { return Ok(vec![Answer::Undecided; columns.len()]) };
            return check.read(node, columns);
        }
        let mut answers = vec![Answer::from(matches!(self, Self::All(_))); columns.len()];
        for part in self.parts() {
            for (answer, own) in answers.iter_mut().zip(part.read(columns)?) {
                *answer = self.join(*answer, own);
            }
        }
        Ok(answers)
    }

    fn extent(&self, footer: &mut Footer<'_>) -> Result<RangeInclusive<Answer>, Damage> {
        if let Self::At(keys, check) = self {
            return footer.tree.find(keys).map_or(Ok(Answer::No..=Answer::Yes), |node| check.extent(node, footer));
        }
        let neutral = Answer::from(matches!(self, Self::All(_)));
        self.parts().iter().try_fold(neutral..=neutral, |known, part| {
            let own = part.extent(footer)?;
            Ok(self.join(*known.start(), *own.start())..=self.join(*known.end(), *own.end()))
        })
    }
}

/// A test of the value at one path, the subject. It is NULL where that is missing.
#[derive(Clone)]
pub struct Condition {
    subject: Keys,
    formula: Formula,
    /// The formula does not hold where the value at one of these paths has that type.
    doubts: Vec<(Keys, Type)>,
}

pub(super) fn below(keys: &[Vec<u8>], key: &[u8]) -> Keys {
    [keys, &[key.to_vec()]].concat()
}

impl Condition {
    pub(super) fn new(subject: &Keys, formula: Formula, doubts: Vec<(Keys, Type)>) -> Option<Self> {
        let checks = formula.paths().len();
        (1..=MOST_CHECKS).contains(&checks).then(|| Self { subject: subject.clone(), formula, doubts })
    }

    /// `?`, `?|` and `?&`, which also look among the elements of an array, and at a string.
    pub fn has_keys(subject: &Keys, keys: &[Vec<u8>], needs_all: bool) -> Option<Self> {
        let checks = keys.iter().map(|key| Formula::At(below(subject, key), Check::Exists)).collect();
        let doubts = [Type::Array, Type::String].map(|of| (subject.clone(), of)).to_vec();
        Self::new(subject, if needs_all { Formula::All(checks) } else { Formula::Any(checks) }, doubts)
    }

    /// `=` with a scalar.
    pub fn equals(subject: &Keys, other: &[u8]) -> Option<Self> {
        let check = Check::Compares(Relation::Equal, Literal::new(Value::of(other)?)?, Answer::No);
        Self::new(subject, Formula::At(subject.clone(), check), Vec::new()).filter(|_| !subject.is_empty())
    }

    /// `@>`.
    pub fn contains(subject: &Keys, template: &[u8]) -> Option<Self> {
        // A scalar is also contained in an array that has it, but only at the top.
        let is_scalar = !matches!(Value::of(template)?, Value::Array(_) | Value::Object(_));
        let doubts = Vec::from_iter(is_scalar.then(|| (subject.clone(), Type::Array)));
        let formula = containment(subject.clone(), Value::of(template)?, template)?;
        Self::new(subject, formula, doubts).filter(|condition| condition.paths().iter().all(|keys| !keys.is_empty()))
    }

    pub(super) fn paths(&self) -> Vec<Keys> {
        self.formula.paths()
    }

    /// The nodes at which a doubt may arise, each with the type that raises it.
    fn doubted<'t>(&self, footer: &mut Footer<'_>, tree: &'t super::Tree) -> Result<Vec<(&'t Node, Type)>, Damage> {
        let mut doubted = Vec::new();
        for (node, of) in self.doubts.iter().filter_map(|(keys, of)| Some((tree.find(keys)?, *of))) {
            doubted.extend(footer.types(node)?.has(of).then_some((node, of)));
        }
        Ok(doubted)
    }

    pub(super) fn read(&self, columns: &mut Columns<'_>) -> Result<Option<Found>, Damage> {
        let tree = columns.tree;
        let Some(subject) = tree.find(&self.subject) else { return Ok(None) };
        let mut answers = self.formula.read(columns)?;
        let mut doubt = |types: &[u8], of: u8| {
            for (answer, &own) in answers.iter_mut().zip(types) {
                *answer = if own == of { Answer::Undecided } else { *answer };
            }
        };
        for (node, of) in self.doubted(&mut columns.footer(), tree)? {
            doubt(&columns.types(node)?, of as u8);
        }
        let types = columns.types(subject)?;
        doubt(&types, UNSPLIT as u8);
        let nulls = types.contains(&MISSING).then(|| Rc::new(types.iter().map(|&of| of == MISSING).collect()));
        let values = Vector::of_integers(answers.iter().map(|&answer| (answer == Answer::Yes).into()).collect());
        let undecided: Vec<_> = answers.iter().map(|&answer| answer == Answer::Undecided).collect();
        Ok(Some(Found { values: values.with_nulls(nulls), undecided: mask::selection(&undecided) }))
    }

    pub(super) fn extent(&self, footer: &mut Footer<'_>) -> Result<Option<FieldSummary>, Damage> {
        let tree = footer.tree;
        let Some(subject) = tree.find(&self.subject) else { return Ok(None) };
        if footer.types(subject)?.has_unsplit() || !self.doubted(footer, tree)?.is_empty() {
            return Ok(None);
        }
        let (least, greatest) = self.formula.extent(footer)?.into_inner();
        let (present, is_decided) = (footer.extent(subject, Holding::Types)?, least == greatest);
        let bounds = Some(Bounds::Int((least == Answer::Yes).into(), (greatest != Answer::No).into()));
        // The operator may make an undecided row NULL.
        let may_be_null = present.may_be_null || !is_decided || least == Answer::Undecided;
        Ok(Some(FieldSummary { may_be_null, bounds, column: None, ..present }))
    }
}

/// That the value at `keys` contains `template`, whose bytes are given if it is a container.
fn containment(keys: Keys, template: Value<'_>, bytes: &[u8]) -> Option<Formula> {
    let check = match template {
        Value::Object(pairs) if pairs.count == 0 => Check::IsObject,
        Value::Object(pairs) => {
            (keys.len() < 2 * MOST_DEPTH && pairs.count <= MOST_CHECKS).then_some(())?;
            let mut parts = Vec::new();
            for_each_pair(bytes, |key, value| {
                parts.push(containment(below(&keys, key), pairs.child(pairs.count + parts.len())?, value.bytes)?);
                Some(())
            })?;
            return Some(Formula::All(parts));
        }
        Value::Array(array) => {
            let first = (0..array.count.min(MOST_CHECKS)).filter_map(|at| Literal::new(array.child(at)?));
            let elements: Vec<_> = first.collect();
            Check::Includes { has_more: elements.len() < array.count, elements }
        }
        scalar => Check::Compares(Relation::Equal, Literal::new(scalar)?, Answer::No),
    };
    Some(Formula::At(keys, check))
}
