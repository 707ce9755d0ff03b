//! `jsonb` as PostgreSQL stores it.
//!
//! A container is a word with its kind and count, a word for each child, and then the children's bytes. An object's
//! children are its keys, the shorter first, and then their values. A scalar on its own lies in an array of one.

mod objects;

pub use self::objects::{Child, ContainerWriter, Type, for_each_pair, key_order};
use crate::functions::{varlena, varlena_header, write_decimal};
use crate::numeric;

const LOW_BITS: u32 = 0x0FFF_FFFF;
const IS_SCALAR: u32 = 1 << 28;
const IS_OBJECT: u32 = 1 << 29;
const IS_ARRAY: u32 = 1 << 30;
/// A child's word holds its length, or with this bit its end.
const HOLDS_END: u32 = 1 << 31;
const NUMBER: u32 = 1;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    String(&'a [u8]),
    /// As a `numeric`.
    Number(&'a [u8]),
    Boolean(bool),
    Null,
    Array(Container<'a>),
    Object(Container<'a>),
}

#[derive(Clone, Copy)]
pub struct Container<'a> {
    whole: &'a [u8],
    /// Of elements or of pairs.
    pub count: usize,
    words: &'a [[u8; 4]],
    children: &'a [u8],
}

impl<'a> Container<'a> {
    #[inline]
    fn word(&self, child: usize) -> u32 {
        u32::from_ne_bytes(self.words[child])
    }

    /// From where it starts.
    #[inline]
    fn end(&self, child: usize, start: usize) -> usize {
        let word = self.word(child);
        (word & LOW_BITS) as usize + if word & HOLDS_END == 0 { start } else { 0 }
    }

    #[inline]
    pub fn child(&self, child: usize) -> Option<Value<'a>> {
        let anchor = (0..child).rfind(|&earlier| self.word(earlier) & HOLDS_END != 0).unwrap_or(0);
        let start = (anchor..child).fold(0, |start, earlier| self.end(earlier, start));
        let (end, aligned) = (self.end(child, start), start.next_multiple_of(4));
        Some(match self.word(child) >> 28 & 7 {
            0 => Value::String(self.children.get(start..end)?),
            NUMBER => Value::Number(self.children.get(varlena(self.children, aligned)?)?),
            2 => Value::Boolean(false),
            3 => Value::Boolean(true),
            4 => Value::Null,
            _ => Value::of(self.children.get(aligned..end)?)?,
        })
    }

    /// The position of a key. `None` inside if there is no such key, and outside if the container is malformed.
    #[inline]
    pub(crate) fn position(&self, key: &[u8]) -> Option<Option<usize>> {
        let mut start = 0;
        for child in 0..self.count {
            let end = self.end(child, start);
            let own = self.children.get(start..end)?;
            if own.len() > key.len() {
                break;
            } else if own.len() == key.len() && own.last() == key.last() && own == key {
                return Some(Some(child));
            }
            start = end;
        }
        Some(None)
    }
}

/// One step of a path: a key for an object, and an index for an array.
pub(crate) struct Step {
    pub key: Option<Vec<u8>>,
    pub index: Option<i64>,
}

impl<'a> Value<'a> {
    /// A NULL row with no bytes is read as null. `None` for a malformed value, here and below.
    #[inline]
    pub fn of(whole: &'a [u8]) -> Option<Self> {
        let Some((header, rest)) = whole.split_first_chunk() else { return whole.is_empty().then_some(Self::Null) };
        let header = u32::from_ne_bytes(*header);
        let count = (header & LOW_BITS) as usize;
        let (words, children) = rest.split_at_checked(count * if header & IS_OBJECT == 0 { 4 } else { 8 })?;
        let container = Container { whole, count, words: words.as_chunks().0, children };
        match header & !LOW_BITS {
            IS_OBJECT => Some(Self::Object(container)),
            IS_ARRAY => Some(Self::Array(container)),
            kind if kind == IS_ARRAY | IS_SCALAR && count == 1 && container.word(0) >> 28 & 7 < 5 => container.child(0),
            _ => None,
        }
    }

    /// `None` inside if the path leads nowhere.
    #[inline]
    pub(crate) fn follow(mut self, path: &[Step]) -> Option<Option<Self>> {
        for step in path {
            let (container, child) = match (self, step) {
                (Self::Object(pairs), Step { key: Some(key), .. }) => {
                    (pairs, pairs.position(key)?.map(|key| pairs.count + key))
                }
                (Self::Array(elements), &Step { index: Some(index), .. }) => {
                    let index = usize::try_from(if index < 0 { index + elements.count as i64 } else { index });
                    (elements, index.ok().filter(|&index| index < elements.count))
                }
                _ => return Some(None),
            };
            let Some(child) = child else { return Some(None) };
            self = container.child(child)?;
        }
        Some(Some(self))
    }

    /// Appends it as a `jsonb` of its own.
    pub fn write(self, out: &mut Vec<u8>) {
        let mut scalar = |kind: u32, parts: [&[u8]; 2]| {
            let word = HOLDS_END | kind << 28 | (parts[0].len() + parts[1].len()) as u32;
            out.extend_from_slice(bytemuck::cast_slice(&[IS_ARRAY | IS_SCALAR | 1, word]));
            parts.iter().for_each(|part| out.extend_from_slice(part));
        };
        match self {
            Self::String(text) => scalar(0, [&[], text]),
            Self::Number(number) => scalar(NUMBER, [&varlena_header(number.len()), number]),
            Self::Boolean(value) => scalar(2 + u32::from(value), [&[]; 2]),
            Self::Null => scalar(4, [&[]; 2]),
            Self::Array(container) | Self::Object(container) => out.extend_from_slice(container.whole),
        }
    }

    /// Appends it as text. `None` for a container or a long number.
    #[inline]
    pub fn write_text(self, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::String(text) => out.extend_from_slice(text),
            Self::Number(number) => write_decimal(numeric::to_decimal(number)?, out),
            Self::Boolean(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
            Self::Null => {}
            Self::Array(_) | Self::Object(_) => return None,
        }
        Some(())
    }
}
