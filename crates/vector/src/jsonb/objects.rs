//! Takes objects apart and puts them together, byte for byte as PostgreSQL would have written them.

use std::cmp::Ordering;

use super::{Container, HOLDS_END, IS_ARRAY, IS_OBJECT, LOW_BITS, NUMBER, Value};
use crate::functions::{varlena, varlena_header};
use crate::{Scalar, numeric};

/// One child in so many has a word with its end.
const STRIDE: usize = 32;
const CONTAINER: u32 = 5;

/// What a value is. Segment files hold these numbers, in an order that keeps likely companions together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    String,
    Null,
    Number,
    Object,
    Array,
    False,
    True,
}

impl Type {
    pub const ALL: [Self; 7] =
        [Self::String, Self::Null, Self::Number, Self::Object, Self::Array, Self::False, Self::True];

    pub fn of(value: Value<'_>) -> Self {
        match value {
            Value::String(_) => Self::String,
            Value::Null => Self::Null,
            Value::Number(_) => Self::Number,
            Value::Object(_) => Self::Object,
            Value::Array(_) => Self::Array,
            Value::Boolean(false) => Self::False,
            Value::Boolean(true) => Self::True,
        }
    }

    #[inline]
    fn in_word(self) -> u32 {
        [0, 4, NUMBER, CONTAINER, CONTAINER, 2, 3][self as usize] << 28
    }

    #[inline]
    fn is_aligned(self) -> bool {
        matches!(self, Self::Number | Self::Object | Self::Array)
    }
}

/// A value in a container.
#[derive(Clone, Copy)]
pub struct Child<'a> {
    pub of: Type,
    /// Without the padding before it, and without a number's length header.
    pub bytes: &'a [u8],
}

/// That of an object's keys.
#[inline]
pub fn key_order(left: &[u8], right: &[u8]) -> Ordering {
    left.len().cmp(&right.len()).then_with(|| left.iter().cmp(right))
}

impl<'a> Container<'a> {
    /// The child at `start`, which moves past it. `None` unless [`ContainerWriter`] would write just these bytes.
    #[inline(always)]
    fn exact_child(&self, child: usize, start: &mut usize) -> Option<Child<'a>> {
        let (word, from) = (self.word(child), *start);
        *start = self.end(child, from);
        let bytes =
            self.children.get(from..*start).filter(|_| (word & HOLDS_END != 0) == child.is_multiple_of(STRIDE))?;
        let aligned = || {
            let (padding, rest) = bytes.split_at_checked(from.wrapping_neg() % 4)?;
            padding.iter().all(|&byte| byte == 0).then_some(rest)
        };
        let (of, bytes) = match word >> 28 & 7 {
            0 => (Type::String, bytes),
            NUMBER => {
                let number = aligned()?;
                (Type::Number, &number[varlena(number, 0).filter(|content| content.end == number.len())?])
            }
            CONTAINER => {
                let container = aligned()?;
                let is_object = u32::from_ne_bytes(*container.first_chunk()?) & IS_OBJECT != 0;
                (if is_object { Type::Object } else { Type::Array }, container)
            }
            kind @ 2..=4 if bytes.is_empty() => ([Type::False, Type::True, Type::Null][kind as usize - 2], bytes),
            _ => return None,
        };
        Some(Child { of, bytes })
    }
}

/// Visits an object's pairs in order. `None` if `visit` declines, or if they would not give the same bytes again.
#[inline]
pub fn for_each_pair<'a>(object: &'a [u8], mut visit: impl FnMut(&'a [u8], Child<'a>) -> Option<()>) -> Option<()> {
    let Value::Object(pairs) = Value::of(object)? else { return None };
    let keys_end = (0..pairs.count).fold(0, |start, key| pairs.end(key, start));
    let (mut key_start, mut value_start, mut last) = (0, keys_end, None);
    for pair in 0..pairs.count {
        let key = pairs.exact_child(pair, &mut key_start).filter(|key| key.of == Type::String)?.bytes;
        last.replace(key).is_none_or(|last| key_order(last, key).is_lt()).then_some(())?;
        visit(key, pairs.exact_child(pairs.count + pair, &mut value_start)?)?;
    }
    (value_start == pairs.children.len()).then_some(())
}

/// Appends a container to a buffer. An object takes its keys, in order, and then their values.
pub struct ContainerWriter {
    words: usize,
    children: usize,
    written: usize,
}

impl ContainerWriter {
    #[inline]
    pub fn object(pairs: usize, out: &mut Vec<u8>) -> Self {
        Self::new(IS_OBJECT | pairs as u32, 2 * pairs, out)
    }

    pub fn array(elements: usize, out: &mut Vec<u8>) -> Self {
        Self::new(IS_ARRAY | elements as u32, elements, out)
    }

    #[inline]
    fn new(header: u32, children: usize, out: &mut Vec<u8>) -> Self {
        out.extend_from_slice(&header.to_ne_bytes());
        let words = out.len();
        out.resize(words + 4 * children, 0);
        Self { words, children: out.len(), written: 0 }
    }

    /// Adds the child whose [`Child::bytes`] are appended by `write`.
    #[inline(always)]
    pub fn push_with<R>(&mut self, of: Type, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        let start = out.len();
        let content = start + if of.is_aligned() { self.children.wrapping_sub(start) % 4 } else { 0 };
        if of.is_aligned() {
            out.extend_from_slice(&[0; 8]);
            out.truncate(content + if of == Type::Number { 4 } else { 0 });
        }
        let result = write(out);
        if of == Type::Number {
            let header = varlena_header(out.len() - content - 4);
            out[content..][..4].copy_from_slice(&header);
        }
        let (flag, origin) = if self.written.is_multiple_of(STRIDE) { (HOLDS_END, self.children) } else { (0, start) };
        let word = flag | of.in_word() | (out.len() - origin) as u32 & LOW_BITS;
        out[self.words + 4 * self.written..][..4].copy_from_slice(&word.to_ne_bytes());
        self.written += 1;
        result
    }

    #[inline]
    pub fn push(&mut self, child: Child<'_>, out: &mut Vec<u8>) {
        self.push_with(child.of, out, |out| out.extend_from_slice(child.bytes));
    }

    #[inline]
    pub fn push_key(&mut self, key: &[u8], out: &mut Vec<u8>) {
        self.push(Child { of: Type::String, bytes: key }, out);
    }
}

impl<'a> Child<'a> {
    /// As a column holds it. `None` for a number whose bytes would come back otherwise.
    #[inline]
    pub fn scalar(self) -> Option<Scalar<'a>> {
        match (self.of == Type::Number).then(|| numeric::to_decimal(self.bytes)).flatten() {
            Some((units, scale)) => numeric::is_normalized(self.bytes).then_some(Scalar::Decimal { units, scale }),
            None => Some(Scalar::Bytes(self.bytes)),
        }
    }
}
