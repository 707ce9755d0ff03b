//! Reads a `jsonpath` as PostgreSQL stores it, for the paths that it names and for the test that it may come down to.
//!
//! After a word with its version and mode come items. Each has a byte with its type, then from the next whole word the
//! distance to the next item of its chain, and then its own words, which are mostly distances to its operands.

use ao_vector::functions::{Relation, varlena};
use ao_vector::jsonb::{Type, Value};

use super::condition::{Answer, Check, Formula, Literal, below};
use super::{Condition, Keys};

const LAX: u32 = 1 << 31;
const VERSION: u32 = 1;
/// A longer expression gets whole documents.
const MOST_BYTES: usize = 4096;

mod item {
    pub const NULL: u8 = 0;
    pub const STRING: u8 = 1;
    pub const NUMBER: u8 = 2;
    pub const BOOLEAN: u8 = 3;
    pub const AND: u8 = 4;
    pub const OR: u8 = 5;
    pub const NOT: u8 = 6;
    pub const IS_UNKNOWN: u8 = 7;
    pub const EQUAL: u8 = 8;
    pub const MODULO: u8 = 18;
    pub const PLUS: u8 = 19;
    pub const MINUS: u8 = 20;
    pub const ANY_ELEMENT: u8 = 21;
    pub const ANY_KEY: u8 = 22;
    pub const INDEXES: u8 = 23;
    pub const DESCENDANTS: u8 = 24;
    pub const KEY: u8 = 25;
    pub const CURRENT: u8 = 26;
    pub const ROOT: u8 = 27;
    pub const VARIABLE: u8 = 28;
    pub const FILTER: u8 = 29;
    pub const EXISTS: u8 = 30;
    pub const TYPE: u8 = 31;
    pub const DOUBLE: u8 = 36;
    pub const DATETIME: u8 = 37;
    pub const LAST: u8 = 40;
    pub const STARTS_WITH: u8 = 41;
    pub const LIKE_REGEX: u8 = 42;
}

/// Those of the items from [`item::EQUAL`] on, each with the one for swapped operands.
const RELATIONS: [(Relation, Relation); 6] = [
    (Relation::Equal, Relation::Equal),
    (Relation::NotEqual, Relation::NotEqual),
    (Relation::Less, Relation::Greater),
    (Relation::Greater, Relation::Less),
    (Relation::LessOrEqual, Relation::GreaterOrEqual),
    (Relation::GreaterOrEqual, Relation::LessOrEqual),
];

#[derive(Clone, Copy)]
struct Item<'a> {
    all: &'a [u8],
    at: usize,
    of: u8,
}

impl<'a> Item<'a> {
    /// Where one of its words starts. The first leads to the next item.
    fn place(self, word: usize) -> usize {
        (self.at + 1).next_multiple_of(4) + 4 * word
    }

    fn word(self, word: usize) -> Option<usize> {
        Some(u32::from_ne_bytes(*self.all.get(self.place(word)..)?.first_chunk()?) as usize)
    }

    fn linked(self, word: usize) -> Option<Self> {
        let at = self.at + self.word(word).filter(|&distance| distance > 0)?;
        Some(Self { at, of: *self.all.get(at)?, ..self })
    }

    fn next(self) -> Option<Self> {
        self.linked(0)
    }

    fn text(self) -> Option<&'a [u8]> {
        self.all.get(self.place(2)..)?.get(..self.word(1)?)
    }

    fn literal(self) -> Option<Literal> {
        let value = match self.of {
            item::NULL => Value::Null,
            item::STRING => Value::String(self.text()?),
            item::NUMBER => Value::Number(self.all.get(varlena(self.all, self.place(1))?)?),
            item::BOOLEAN => Value::Boolean(*self.all.get(self.place(1))? != 0),
            _ => return None,
        };
        Literal::new(value).filter(|_| self.next().is_none())
    }

    /// Follows the keys after `$` or `@`, which stands for `start`. Also returns the item after them.
    fn keys(self, start: &Keys) -> Option<(Keys, Option<Self>)> {
        let (mut keys, mut next) = (start.clone(), self.next());
        while let Some(step) = next.filter(|step| matches!(step.of, item::KEY | item::ANY_ELEMENT)) {
            if step.of == item::KEY {
                keys = below(&keys, step.text()?);
            }
            next = step.next();
        }
        Some((keys, next))
    }

    /// The words that lead to its operands. `None` for an item that is unknown, or that sees how a document is stored.
    fn operands(self) -> Option<std::ops::Range<usize>> {
        use item::*;
        Some(match self.of {
            NULL..=BOOLEAN | ANY_ELEMENT | ANY_KEY | DESCENDANTS..=VARIABLE | TYPE..=DOUBLE | LAST => 0..0,
            AND | OR | EQUAL..=MODULO | STARTS_WITH => 1..3,
            NOT | IS_UNKNOWN | PLUS | MINUS | FILTER | EXISTS | DATETIME => 1..2,
            LIKE_REGEX => 2..3,
            INDEXES => 2..2 + 2 * self.word(1)?.min(MOST_BYTES),
            _ => return None,
        })
    }
}

/// Applied to the value at `subject`.
pub struct JsonPath<'a> {
    subject: &'a Keys,
    first: Item<'a>,
    is_lax: bool,
    /// Whether strings rank as their bytes do.
    orders_bytewise: bool,
}

impl<'a> JsonPath<'a> {
    pub fn new(bytes: &'a [u8], subject: &'a Keys, orders_bytewise: bool) -> Option<Self> {
        let (header, all) = bytes.split_first_chunk().filter(|_| bytes.len() <= MOST_BYTES)?;
        let (header, first) = (u32::from_ne_bytes(*header), Item { all, at: 0, of: *all.first()? });
        (header & !LAX == VERSION).then_some(Self { subject, first, is_lax: header & LAX != 0, orders_bytewise })
    }

    /// All that it can see lies on these paths, or below them.
    pub fn paths(&self) -> Option<Vec<Keys>> {
        let (mut paths, mut pending) = (Vec::new(), vec![self.first]);
        while let Some(part) = pending.pop() {
            if part.of == item::ROOT {
                paths.push(part.keys(self.subject)?.0);
            }
            pending.extend(part.operands()?.chain([0]).filter_map(|word| part.linked(word)));
        }
        Some(paths)
    }

    /// `@?`, if it is simple.
    pub fn exists(&self) -> Option<Condition> {
        self.condition(self.existence(self.first, None)?)
    }

    /// `@@`, if it is simple.
    pub fn matches(&self) -> Option<Condition> {
        self.condition(self.predicate(self.first, None, Answer::Undecided)?)
    }

    /// Lax mode looks into any array on the way, which the formula does not.
    fn condition(&self, formula: Formula) -> Option<Condition> {
        let paths = Some(formula.paths()).filter(|paths| self.is_lax && paths.iter().all(|keys| !keys.is_empty()))?;
        let on_the_way =
            |keys: &Keys| (self.subject.len()..=keys.len()).map(|len| keys[..len].to_vec()).collect::<Vec<_>>();
        let mut doubts: Vec<_> = paths.iter().flat_map(on_the_way).collect();
        doubts.sort_unstable();
        doubts.dedup();
        Condition::new(self.subject, formula, doubts.into_iter().map(|keys| (keys, Type::Array)).collect())
    }

    /// Within a filter, only `@` may start a path: the filter's own must exist for it to be tested at all.
    fn path(&self, first: Item<'a>, current: Option<&Keys>) -> Option<(Keys, Option<Item<'a>>)> {
        match (first.of, current) {
            (item::ROOT, None) => first.keys(self.subject),
            (item::CURRENT, Some(current)) => first.keys(current),
            _ => None,
        }
    }

    fn existence(&self, first: Item<'a>, current: Option<&Keys>) -> Option<Formula> {
        match self.path(first, current)? {
            (keys, None) => Some(Formula::At(keys, Check::Exists)),
            (keys, Some(filter)) if filter.of == item::FILTER && filter.next().is_none() => {
                self.predicate(filter.linked(1)?, Some(&keys), Answer::No)
            }
            _ => None,
        }
    }

    /// `unknown` is the answer for values that cannot be compared.
    fn predicate(&self, part: Item<'a>, current: Option<&Keys>, unknown: Answer) -> Option<Formula> {
        part.next().is_none().then_some(())?;
        let operand = |word| self.predicate(part.linked(word)?, current, unknown);
        match part.of {
            item::AND => return Some(Formula::All(vec![operand(1)?, operand(2)?])),
            item::OR => return Some(Formula::Any(vec![operand(1)?, operand(2)?])),
            item::EXISTS => return self.existence(part.linked(1)?, current),
            _ => {}
        }
        let (straight, swapped) = *RELATIONS.get(usize::from(part.of.checked_sub(item::EQUAL)?))?;
        let (left, right) = (part.linked(1)?, part.linked(2)?);
        let (relation, path, literal) = match right.literal() {
            Some(literal) => (straight, left, literal),
            None => (swapped, right, left.literal()?),
        };
        let (keys, None) = self.path(path, current)? else { return None };
        let is_known = literal.of != Type::String || relation == Relation::Equal || self.orders_bytewise;
        is_known.then_some(Formula::At(keys, Check::Compares(relation, literal, unknown)))
    }
}
