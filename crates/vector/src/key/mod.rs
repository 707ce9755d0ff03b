//! Keys of groups and joins: one normal form for equal values, and hashes that every process agrees on.

mod hash;
mod numeric;

use std::rc::Rc;

use crate::functions::Order;
use crate::{Bytes, Data, Dictionary, Scalar, Span, Vector, without_padding};

pub use hash::{combine_hashes, hash_bytes, hash_int};

/// The hash of a NULL key.
const NULL_HASH: u64 = 0x9ae1_6a3b_2f90_404f;

/// The hash and equality functions of a type that has no normal form. Neither is called with NULL.
pub trait ForeignKey {
    fn hash(&self, value: Scalar<'_>) -> u32;
    fn equal(&self, left: Scalar<'_>, right: Scalar<'_>) -> bool;
}

/// When two values of a key are equal.
#[derive(Clone)]
pub enum KeyKind {
    Int,
    /// `-0` equals `0`, and every NaN equals every other.
    Float,
    /// `1.0` equals `1.00`.
    Numeric,
    Bytes,
    /// Trailing blanks do not count.
    PaddedBytes,
    Foreign(Rc<dyn ForeignKey>),
}

impl KeyKind {
    /// For the values that an order counts as equal, if they have one normal form.
    pub fn of(order: Order) -> Option<Self> {
        match order {
            Order::Int => Some(Self::Int),
            Order::Float => Some(Self::Float),
            Order::Decimal => Some(Self::Numeric),
            Order::Bytes => Some(Self::Bytes),
            Order::Padded => Some(Self::PaddedBytes),
            Order::Interval | Order::DateToTimestamp | Order::TimestampToDate => None,
        }
    }

    /// Whether two normalized values are equal. NULL equals NULL.
    #[inline]
    pub fn equal(&self, left: Scalar<'_>, right: Scalar<'_>) -> bool {
        match self {
            Self::Foreign(key) if left != Scalar::Null && right != Scalar::Null => key.equal(left, right),
            _ => left == right,
        }
    }

    #[inline]
    fn hash(&self, normalized: Scalar<'_>) -> u64 {
        match (self, normalized) {
            (_, Scalar::Null) => NULL_HASH,
            (Self::Foreign(key), value) => hash_int(key.hash(value).into()),
            (_, Scalar::Int(value)) => hash_int(value),
            (_, Scalar::Bytes(value)) => hash_bytes(value),
            _ => unreachable!("a key is hashed before it is normalized"),
        }
    }
}

/// One key column. It keeps the work done for the last dictionary that it met.
#[derive(Clone)]
pub struct KeyHasher {
    kind: KeyKind,
    normalized: Option<(u64, Rc<Dictionary>)>,
    hashed_dictionary: u64,
    /// Zero for an entry that no row has referred to yet.
    entry_hashes: Vec<u64>,
}

impl KeyHasher {
    pub fn new(kind: KeyKind) -> Self {
        Self { kind, normalized: None, hashed_dictionary: 0, entry_hashes: Vec::new() }
    }

    pub fn kind(&self) -> &KeyKind {
        &self.kind
    }

    /// The same rows in a form where equal keys are identical: `Int` for integers and floats, else `Bytes`.
    /// Dictionaries and constants stay what they are, and a foreign key is returned unchanged.
    pub fn normalize(&mut self, values: &Vector) -> Vector {
        let data = match (&self.kind, &values.data) {
            (KeyKind::Int | KeyKind::Bytes | KeyKind::Foreign(_), _) | (_, Data::Null) => return values.clone(),
            (_, Data::Constant(value)) => Data::Constant(Rc::new(self.normalize(value))),
            (_, Data::Dictionary { codes, dictionary }) => {
                Data::Dictionary { codes: codes.clone(), dictionary: self.normalize_dictionary(dictionary) }
            }
            (KeyKind::Float, Data::Float(floats)) => Data::Int(Rc::new(floats.iter().map(float_bits).collect())),
            (KeyKind::PaddedBytes, Data::Bytes(strings)) => Data::Bytes(unpadded(strings)),
            (KeyKind::Numeric, _) => Data::Bytes(numeric::normalized(values)),
            _ => unreachable!("a key's values are not of its kind"),
        };
        Vector { len: values.len, data, nulls: values.nulls.clone() }
    }

    fn normalize_dictionary(&mut self, dictionary: &Dictionary) -> Rc<Dictionary> {
        if let Some((id, normalized)) = &self.normalized
            && *id == dictionary.id
        {
            return normalized.clone();
        }
        let normalized = Dictionary::new(self.normalize(&dictionary.values));
        self.normalized = Some((dictionary.id, normalized.clone()));
        normalized
    }

    /// Folds each row of `normalized` into its hash. Hashes start as zero, before the first key.
    pub fn hash(&mut self, normalized: &Vector, hashes: &mut [u64]) {
        let nulls = normalized.nulls.as_deref().map(Vec::as_slice);
        match (&self.kind, &normalized.data) {
            // A dictionary no larger than the batch is often the batch's own, and hashed fastest as a whole.
            (KeyKind::Bytes | KeyKind::PaddedBytes, Data::Dictionary { codes, dictionary })
                if dictionary.values.len <= codes.len() && self.hashed_dictionary != dictionary.id =>
            {
                let mut entries = vec![0; dictionary.values.len];
                self.hash(&dictionary.values, &mut entries);
                fold(hashes, nulls, codes.iter(), |&code| entries[code as usize]);
                (self.hashed_dictionary, self.entry_hashes) = (dictionary.id, entries);
            }
            (kind, Data::Dictionary { codes, dictionary }) => {
                if self.hashed_dictionary != dictionary.id {
                    self.hashed_dictionary = dictionary.id;
                    self.entry_hashes.clear();
                    self.entry_hashes.resize(dictionary.values.len, 0);
                }
                fold(hashes, nulls, codes.iter(), |&code| {
                    let hash = &mut self.entry_hashes[code as usize];
                    if *hash == 0 {
                        *hash = kind.hash(dictionary.values.get(code as usize));
                    }
                    *hash
                });
            }
            (kind, Data::Constant(value)) => {
                let hash = kind.hash(value.get(0));
                fold(hashes, nulls, 0..normalized.len, |_| hash);
            }
            (KeyKind::Int | KeyKind::Float, Data::Int(values)) => {
                fold(hashes, nulls, values.iter(), |&value| hash_int(value));
            }
            (KeyKind::Bytes | KeyKind::PaddedBytes | KeyKind::Numeric, Data::Bytes(values)) => {
                fold(hashes, nulls, values.iter(), hash_bytes);
            }
            (kind, _) => fold(hashes, None, 0..normalized.len, |row| kind.hash(normalized.get(row))),
        }
    }
}

#[inline(always)]
fn fold<T>(
    hashes: &mut [u64],
    nulls: Option<&[bool]>,
    values: impl Iterator<Item = T>,
    mut hash: impl FnMut(T) -> u64,
) {
    let rows = hashes.iter_mut().zip(values);
    match nulls {
        None => rows.for_each(|(sum, value)| *sum = combine_hashes(*sum, hash(value))),
        Some(nulls) => rows.zip(nulls).for_each(|((sum, value), &null)| {
            *sum = combine_hashes(*sum, if null { NULL_HASH } else { hash(value) });
        }),
    }
}

fn float_bits(value: &f64) -> i64 {
    // Adding zero turns -0 into 0.
    (if value.is_nan() { f64::NAN } else { value + 0.0 }).to_bits() as i64
}

fn unpadded(strings: &Bytes) -> Bytes {
    let spans = strings
        .spans
        .iter()
        .zip(strings.iter())
        .map(|(span, value)| Span { start: span.start, len: without_padding(value).len() as u32 });
    Bytes { spans: Rc::new(spans.collect()), buffer: strings.buffer.clone() }
}
