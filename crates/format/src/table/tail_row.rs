//! The values of a tail row. Each says how long it is and of which kind, so no descriptor is needed to read it.

use ao_vector::Scalar;

use crate::Damage;
use crate::wire::{Put, Wire};

const NULL: u64 = 0;
const INT: u64 = 1;
const FLOAT: u64 = 2;
const BYTES: u64 = 3;

/// Adds the next column's value. Numerics come in PostgreSQL's form.
#[inline]
pub fn push_value(value: Scalar<'_>, row: &mut Vec<u8>) {
    let mut push = |kind: u64, bytes: &[u8]| {
        row.put((bytes.len() as u64) << 2 | kind);
        row.extend_from_slice(bytes);
    };
    match value {
        Scalar::Null => push(NULL, &[]),
        Scalar::Int(value) => {
            let zigzag = ((value << 1) ^ (value >> 63)) as u64;
            push(INT, &zigzag.to_le_bytes()[..8 - zigzag.leading_zeros() as usize / 8]);
        }
        Scalar::Float(value) => push(FLOAT, &value.to_le_bytes()),
        Scalar::Bytes(bytes) => push(BYTES, bytes),
        Scalar::Decimal { units, scale } => {
            let mut payload = Vec::new();
            ao_vector::numeric::write_payload(units, scale, &mut payload);
            push(BYTES, &payload);
        }
    }
}

/// Reads values in the order of their columns.
#[derive(Clone, Copy)]
pub struct RowReader<'a>(pub &'a [u8]);

impl<'a> RowReader<'a> {
    /// The bytes of the next value and its kind, or `None` when the row was stored with no more columns.
    #[inline]
    fn step(&mut self) -> Result<Option<(u64, &'a [u8])>, Damage> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let mut rest = Wire(self.0);
        let tag = rest.number()?;
        self.0 = rest.0;
        let bytes =
            self.0.split_off(..(tag >> 2) as usize).ok_or_else(|| Damage("a value runs past its row".into()))?;
        Ok(Some((tag & 3, bytes)))
    }

    #[inline]
    pub fn skip(&mut self, columns: usize) -> Result<(), Damage> {
        (0..columns).try_for_each(|_| self.step().map(drop))
    }

    /// `None` when the row was stored with no more columns.
    #[inline]
    pub fn next_value(&mut self) -> Result<Option<Scalar<'a>>, Damage> {
        let Some((kind, bytes)) = self.step()? else { return Ok(None) };
        let word = || bytes.iter().rev().fold(0u64, |word, byte| word << 8 | u64::from(*byte));
        Ok(Some(match kind {
            NULL => Scalar::Null,
            INT => {
                let zigzag = word();
                Scalar::Int((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
            }
            FLOAT => Scalar::Float(f64::from_bits(word())),
            _ => Scalar::Bytes(bytes),
        }))
    }
}
