//! What the footer says of a block or a column, without reading its values.

use std::cmp::Ordering;
use std::ops::{Deref, Range};

use ao_vector::Kind;
use ao_vector::numeric::MAX_SCALE;

use crate::Damage;
use crate::codec::Codec;
use crate::encoding::decimals::rescale;
use crate::wire::{Put, Wire, ensure};

/// The first bytes of a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    len: u8,
    bytes: [u8; Self::MAX_LEN],
}

impl Prefix {
    pub const MAX_LEN: usize = 23;

    /// Keeps at most [`Self::MAX_LEN`] bytes of `value`.
    pub fn new(value: &[u8]) -> Self {
        let len = value.len().min(Self::MAX_LEN);
        let mut bytes = [0; Self::MAX_LEN];
        bytes[..len].copy_from_slice(&value[..len]);
        Self { len: len as u8, bytes }
    }
}

impl Deref for Prefix {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

/// The least and the greatest value that is not NULL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bounds {
    /// In signed order.
    Int(i64, i64),
    /// NaN is highest, and either zero may stand for both.
    Float(f64, f64),
    /// Units of `10^-scale`. `uniform` says that every value shows `scale` decimal places. If not, they may lie
    /// a little beyond the values.
    Decimal { min: i64, max: i64, scale: u8, uniform: bool },
    /// In bytewise order. Unless `exact`, either may be cut short: a value that starts with `max` may be present.
    Bytes { min: Prefix, max: Prefix, exact: bool },
}

impl Bounds {
    pub fn of_bytes(min: &[u8], max: &[u8]) -> Self {
        Self::Bytes { min: Prefix::new(min), max: Prefix::new(max), exact: min.len().max(max.len()) <= Prefix::MAX_LEN }
    }

    /// Bounds that cover both, if they can be expressed.
    fn union(self, other: Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::Int(min, max), Self::Int(low, high)) => Self::Int(min.min(low), max.max(high)),
            (Self::Float(min, max), Self::Float(low, high)) => {
                Self::Float(min.min(low), if max.is_nan() || high.is_nan() { f64::NAN } else { max.max(high) })
            }
            (
                Self::Decimal { min, max, scale, uniform },
                Self::Decimal { min: low, max: high, scale: other_scale, uniform: other_uniform },
            ) => match scale.cmp(&other_scale) {
                Ordering::Greater => return other.union(self),
                order => Self::Decimal {
                    min: rescale(min, other_scale - scale)?.min(low),
                    max: rescale(max, other_scale - scale)?.max(high),
                    scale: other_scale,
                    uniform: uniform && other_uniform && order.is_eq(),
                },
            },
            (Self::Bytes { min, max, exact }, Self::Bytes { min: low, max: high, exact: other_exact }) => Self::Bytes {
                min: if *low < *min { low } else { min },
                max: if *high > *max { high } else { max },
                exact: exact && other_exact,
            },
            _ => return None,
        })
    }

    fn write(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Int(min, max) | Self::Decimal { min, max, .. } => {
                out.put_signed(min);
                out.put(max.abs_diff(min));
                if let Self::Decimal { scale, uniform, .. } = *self {
                    out.extend([scale, uniform.into()]);
                }
            }
            Self::Float(min, max) => [min, max].iter().for_each(|bound| out.put(bound.to_bits().swap_bytes())),
            Self::Bytes { min, max, exact } => {
                out.put_bytes(&min);
                out.put_bytes(&max);
                out.push(exact.into());
            }
        }
    }

    fn parse(wire: &mut Wire<'_>, kind: Kind) -> Result<Self, Damage> {
        Ok(match kind {
            Kind::Int | Kind::Numeric => {
                let min = wire.signed()?;
                let max = min.saturating_add_unsigned(wire.number()?);
                match kind {
                    Kind::Int => Self::Int(min, max),
                    _ => Self::Decimal { min, max, scale: wire.count(MAX_SCALE.into())? as u8, uniform: wire.flag()? },
                }
            }
            Kind::Float => {
                let mut bound = || wire.number().map(|bits| f64::from_bits(bits.swap_bytes()));
                Self::Float(bound()?, bound()?)
            }
            Kind::Bytes => {
                Self::Bytes { min: Prefix::new(wire.bytes()?), max: Prefix::new(wire.bytes()?), exact: wire.flag()? }
            }
        })
    }

    fn have_sum(&self) -> bool {
        matches!(self, Self::Int(..) | Self::Decimal { uniform: true, .. })
    }
}

/// The values of one column in a run of rows.
#[derive(Clone, Debug, PartialEq)]
pub struct BlockSummary {
    pub rows: Range<u32>,
    pub nulls: u32,
    /// The size of the values before encoding: the length of each string, and 8 for each other value.
    pub raw_bytes: u64,
    /// Absent when all values are NULL, and for numerics that are kept as bytes.
    pub bounds: Option<Bounds>,
    /// Of integers, or of the units of uniform decimals.
    pub sum: Option<i128>,
}

impl BlockSummary {
    /// Of no rows.
    pub(crate) const EMPTY: Self = Self { rows: 0..0, nulls: 0, raw_bytes: 0, bounds: None, sum: None };

    fn is_all_null(&self) -> bool {
        self.nulls as usize == self.rows.len()
    }

    /// Takes in the rows that come next.
    pub fn extend(&mut self, next: &Self) {
        if self.is_all_null() {
            (self.bounds, self.sum) = (next.bounds, next.sum);
        } else if !next.is_all_null() {
            self.bounds = self.bounds.zip(next.bounds).and_then(|(bounds, next)| bounds.union(next));
            let sums = self.sum.zip(next.sum).filter(|_| self.bounds.is_some_and(|bounds| bounds.have_sum()));
            self.sum = sums.map(|(sum, next)| sum + next);
        }
        self.rows.end = next.rows.end;
        self.nulls += next.nulls;
        self.raw_bytes += next.raw_bytes;
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.put(self.nulls.into());
        out.put(self.raw_bytes);
        out.push(self.bounds.is_some().into());
        self.bounds.inspect(|bounds| bounds.write(out));
        if let Some(sum) = self.sum {
            let low = sum as i64;
            out.put_signed(low);
            out.put_signed(((sum - i128::from(low)) >> 64) as i64);
        }
    }

    pub(crate) fn parse(wire: &mut Wire<'_>, kind: Kind, rows: Range<u32>) -> Result<Self, Damage> {
        let (nulls, raw_bytes) = (wire.count(rows.len())? as u32, wire.count(rows.len() << 31)? as u64);
        let bounds = if wire.flag()? { Some(Bounds::parse(wire, kind)?) } else { None };
        let mut sum = None;
        if bounds.is_some_and(|bounds| bounds.have_sum()) {
            let (low, high) = (wire.signed()?, wire.signed()?);
            ensure(high.unsigned_abs() <= rows.len() as u64, "a sum is out of range")?;
            sum = Some((i128::from(high) << 64) + i128::from(low));
        }
        Ok(Self { rows, nulls, raw_bytes, bounds, sum })
    }
}

/// How one column of a segment file is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ColumnReport {
    /// The encodings in use, sorted.
    pub encodings: Vec<&'static str>,
    /// The codec of the compressed blocks, or "none".
    pub codec: &'static str,
    pub blocks: u32,
    pub dictionary_entries: u32,
    /// As in [`BlockSummary::raw_bytes`].
    pub raw_bytes: u64,
    /// With the column's dictionary. In `ao_row`, the column's share of each block.
    pub stored_bytes: u64,
}

impl ColumnReport {
    /// Takes in the column of a path.
    pub(crate) fn add_part(&mut self, part: Self) {
        self.encodings.extend(part.encodings.into_iter().chain(["paths"]));
        self.encodings.sort_unstable();
        self.encodings.dedup();
        self.dictionary_entries = self.dictionary_entries.saturating_add(part.dictionary_entries);
        self.stored_bytes += part.stored_bytes;
        if part.codec != Codec::None.name() {
            self.codec = part.codec;
        }
    }
}
