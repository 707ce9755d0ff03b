//! Turns the keys of a row into one 64-bit code.

use std::rc::Rc;

use crate::key::{KeyHasher, KeyKind, hash_int};
use crate::{Batch, Data, Vector, mask};

/// One code for each row. Equal keys have equal codes.
pub struct Codes {
    pub values: Rc<Vec<i64>>,
    /// The rows with a NULL key, which match nothing.
    pub nulls: Option<Rc<Vec<bool>>>,
}

impl Codes {
    /// The values of a vector of `Kind::Int`.
    pub fn of(integers: &Vector) -> Self {
        let flat = integers.flatten();
        let nulls = flat.null_mask();
        match flat.data {
            Data::Int(values) => Self { values, nulls },
            Data::Null => Self { values: Rc::new(vec![0; flat.len]), nulls },
            _ => unreachable!("an integer key holds other values"),
        }
    }

    /// Calls `each` with the position and code of every row that can match.
    #[inline(always)]
    pub(super) fn for_each(&self, mut each: impl FnMut(usize, i64)) {
        let rows = self.values.iter().enumerate();
        match &self.nulls {
            None => rows.for_each(|(row, &code)| each(row, code)),
            Some(nulls) => rows.filter(|&(row, _)| !nulls[row]).for_each(|(row, &code)| each(row, code)),
        }
    }

    /// The rows of each of `count` partitions. Each `level` divides the codes independently of the others.
    pub fn partition(&self, count: usize, level: u32) -> Vec<Vec<u32>> {
        let salt = hash_int(level.into()) as i64;
        let mut partitions = vec![Vec::new(); count];
        self.for_each(|row, code| {
            partitions[(((hash_int(code ^ salt) >> 32) * count as u64) >> 32) as usize].push(row as u32);
        });
        // These match nowhere, so any partition will do.
        for row in self.nulls.iter().flat_map(|nulls| mask::selection(nulls)) {
            partitions[row as usize % count].push(row);
        }
        partitions
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// The only key is its own code.
    Identity,
    /// Two keys of 32 bits, side by side.
    Pair,
    Hash,
}

/// For each entry of one dictionary, an entry of another that it was found to equal.
#[derive(Clone, Default)]
struct KnownEqual {
    dictionaries: [u64; 2],
    partners: Vec<u32>,
}

/// Makes the codes of one side of a join.
#[derive(Clone)]
pub struct Encoder {
    keys: Vec<KeyHasher>,
    method: Method,
    /// For each key.
    known_equal: Vec<KnownEqual>,
}

impl Encoder {
    /// `narrow` says that all keys of both sides are of types with at most 32 bits.
    pub fn new(kinds: &[KeyKind], narrow: bool) -> Self {
        let method = match kinds {
            [KeyKind::Int | KeyKind::Float] => Method::Identity,
            [KeyKind::Int, KeyKind::Int] if narrow => Method::Pair,
            _ => Method::Hash,
        };
        Self {
            keys: kinds.iter().cloned().map(KeyHasher::new).collect(),
            method,
            known_equal: vec![KnownEqual::default(); kinds.len()],
        }
    }

    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    pub fn kind(&self, key: usize) -> &KeyKind {
        self.keys[key].kind()
    }

    /// Whether a key's values are integers that are equal only when they are identical.
    pub fn is_integer(&self, key: usize) -> bool {
        matches!(self.keys[key].kind(), KeyKind::Int)
    }

    /// An encoder of one key alone, unless hashing it calls foreign code.
    pub fn of_key(&self, key: usize) -> Option<Self> {
        let kind = self.keys[key].kind();
        (!matches!(kind, KeyKind::Foreign(_))).then(|| Self::new(std::slice::from_ref(kind), false))
    }

    /// For an encoder of one key.
    pub fn encode_key(&mut self, values: &Vector) -> Codes {
        self.encode(&Batch { len: values.len, columns: vec![values.clone()] })
    }

    /// Whether equal codes mean equal keys.
    pub fn is_exact(&self) -> bool {
        self.method != Method::Hash
    }

    pub fn encode(&mut self, batch: &Batch) -> Codes {
        match self.method {
            Method::Identity => Codes::of(&self.keys[0].normalize(&batch.columns[0])),
            Method::Pair => {
                let (high, low) = (Codes::of(&batch.columns[0]), Codes::of(&batch.columns[1]));
                let values =
                    high.values.iter().zip(low.values.iter()).map(|(high, low)| high << 32 | low & 0xffff_ffff);
                Codes { values: Rc::new(values.collect()), nulls: mask::union(high.nulls, low.nulls) }
            }
            Method::Hash => {
                let mut hashes = vec![0; batch.len];
                let mut nulls = None;
                for (key, column) in self.keys.iter_mut().zip(&batch.columns) {
                    let normalized = key.normalize(column);
                    key.hash(&normalized, &mut hashes);
                    nulls = mask::union(nulls, column.null_mask());
                }
                Codes { values: Rc::new(bytemuck::cast_vec(hashes)), nulls }
            }
        }
    }

    /// Clears `equal` where one key differs between this side's `values` and the other side's. None is NULL.
    pub(super) fn compare(&mut self, other: &mut Self, key: usize, values: [&Vector; 2], equal: &mut [bool]) {
        let (left, right) = (self.keys[key].normalize(values[0]), other.keys[key].normalize(values[1]));
        let rows = equal.iter_mut();
        match (self.keys[key].kind(), &left.data, &right.data) {
            (KeyKind::Int | KeyKind::Float, Data::Int(left), Data::Int(right)) => {
                rows.zip(left.iter().zip(right.iter())).for_each(|(equal, (left, right))| *equal &= left == right);
            }
            (KeyKind::Bytes | KeyKind::PaddedBytes | KeyKind::Numeric, Data::Bytes(left), Data::Bytes(right)) => {
                rows.zip(left.iter().zip(right.iter())).for_each(|(equal, (left, right))| *equal &= left == right);
            }
            (kind, Data::Dictionary { codes, dictionary }, Data::Dictionary { codes: others, dictionary: other }) => {
                let known = &mut self.known_equal[key];
                if known.dictionaries != [dictionary.id, other.id] {
                    let partners = vec![u32::MAX; dictionary.values.len];
                    *known = KnownEqual { dictionaries: [dictionary.id, other.id], partners };
                }
                for (row, (equal, (&code, &partner))) in rows.zip(codes.iter().zip(others.iter())).enumerate() {
                    let known = &mut known.partners[code as usize];
                    if *known == partner || kind.equal(left.get(row), right.get(row)) {
                        *known = partner;
                    } else {
                        *equal = false;
                    }
                }
            }
            (kind, ..) => rows.enumerate().for_each(|(row, equal)| *equal &= kind.equal(left.get(row), right.get(row))),
        }
    }
}
