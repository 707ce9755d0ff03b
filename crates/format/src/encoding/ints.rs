//! An array of integers, in whichever encoding suits it. Values, codes, offsets and scales are all stored so.

use std::ops::{Range, RangeInclusive};

use ao_vector::join::{Codes, KeySet};

use super::bitmap::{Bitmap, StoredFlags, Window};
use super::delta::Delta;
use super::layout::Layout;
use super::packed::Packed;
use super::runs;
use super::unpack::Lane;
use crate::Damage;
use crate::payload::Payload;
use crate::selection::Selection;
use crate::wire::damage;

/// The bits of the byte that starts the parameters.
pub mod tag {
    pub const DELTA: u8 = 1;
    pub const RUNS: u8 = 2;
    pub const SPARSE: u8 = 4;
}

/// Which rows have a stored value.
#[derive(Clone, Copy, Debug)]
enum Density {
    Dense,
    Runs {
        ends: StoredFlags,
    },
    /// Only the exceptions: all other rows hold `usual`.
    Sparse {
        usual: i64,
        exceptions: StoredFlags,
    },
}

#[derive(Clone, Copy, Debug)]
enum Stored {
    Packed(Packed),
    Delta(Delta),
}

impl Stored {
    #[inline]
    fn get(&self, payload: &mut Payload, index: usize) -> i64 {
        match self {
            Self::Packed(packed) => packed.get(payload, index),
            Self::Delta(delta) => delta.get(payload, index),
        }
    }

    fn decode<T: Lane>(&self, payload: &mut Payload, indexes: Range<usize>) -> Vec<T> {
        match self {
            Self::Packed(packed) => packed.decode(payload, indexes),
            Self::Delta(delta) => delta.decode(payload, indexes),
        }
    }

    fn flag(&self, payload: &mut Payload, indexes: Range<usize>, range: &RangeInclusive<i64>) -> Bitmap {
        match self {
            Self::Packed(packed) => packed.flag(payload, indexes, range),
            Self::Delta(delta) => Bitmap::of_range(&delta.decode(payload, indexes), range),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Ints {
    density: Density,
    stored: Stored,
}

impl Ints {
    #[inline(always)]
    pub fn parse(layout: &mut Layout<'_>, rows: usize) -> Result<Self, Damage> {
        let first = layout.header.byte()?;
        let (density, count) = match first & !tag::DELTA {
            0 => (Density::Dense, rows),
            tag::RUNS => {
                let ends = StoredFlags::parse(layout, rows)?;
                (Density::Runs { ends }, ends.count() + 1)
            }
            tag::SPARSE => {
                let (usual, exceptions) = (layout.header.signed()?, StoredFlags::parse(layout, rows)?);
                (Density::Sparse { usual, exceptions }, exceptions.count())
            }
            _ => return Err(damage("integers have an unknown encoding")),
        };
        let stored = match first & tag::DELTA {
            0 => Stored::Packed(Packed::parse(layout, count)?),
            _ => Stored::Delta(Delta::parse(layout, count)?),
        };
        Ok(Self { density, stored })
    }

    pub fn is_constant(&self) -> bool {
        matches!((self.density, self.stored), (Density::Dense, Stored::Packed(packed)) if packed.width == 0)
    }

    pub fn name_encodings(&self, names: &mut Vec<&'static str>) {
        match self.density {
            Density::Dense => {}
            Density::Runs { .. } => names.push("run-length"),
            Density::Sparse { .. } => names.push("sparse"),
        }
        names.push(match self.stored {
            Stored::Delta(_) => "delta",
            Stored::Packed(packed) if packed.width == 0 => "constant",
            Stored::Packed(packed) if packed.width == 64 => "plain",
            Stored::Packed(_) => "bit-packed",
        });
    }

    #[inline]
    pub fn get(&self, payload: &mut Payload, row: usize) -> Result<i64, Damage> {
        let index = match &self.density {
            Density::Dense => row,
            Density::Runs { ends } => ends.locate(payload, row)?.0,
            Density::Sparse { usual, exceptions } => match exceptions.locate(payload, row)? {
                (rank, true) => rank,
                (_, false) => return Ok(*usual),
            },
        };
        Ok(self.stored.get(payload, index))
    }

    /// The values of `row` and of the next.
    pub fn get_pair(&self, payload: &mut Payload, row: usize) -> Result<[i64; 2], Damage> {
        let first = self.get(payload, row)?;
        Ok(match (&self.density, &self.stored) {
            (Density::Dense, Stored::Delta(delta)) => [first, first.wrapping_add(delta.steps.get(payload, row))],
            _ => [first, self.get(payload, row + 1)?],
        })
    }

    pub fn decode<T: Lane>(&self, payload: &mut Payload, rows: Range<usize>) -> Result<Vec<T>, Damage> {
        Ok(match &self.density {
            Density::Dense => self.stored.decode(payload, rows),
            Density::Runs { ends } => {
                let Window { ranks, bitmap } = ends.window(payload, rows)?;
                runs::expand(self.stored.decode(payload, ranks.start..ranks.end + 1), &bitmap)
            }
            Density::Sparse { usual, exceptions } => {
                let mut values = T::filled(*usual, rows.len());
                let Window { ranks, bitmap } = exceptions.window(payload, rows)?;
                bitmap.scatter(&self.stored.decode(payload, ranks), &mut values);
                values
            }
        })
    }

    /// Flags the rows whose values are in `range`.
    pub fn flag(
        &self,
        payload: &mut Payload,
        rows: Range<usize>,
        range: &RangeInclusive<i64>,
    ) -> Result<Bitmap, Damage> {
        Ok(match &self.density {
            _ if range.is_empty() => Bitmap::uniform(rows.len(), false),
            Density::Dense => self.stored.flag(payload, rows, range),
            Density::Runs { ends } => {
                let Window { ranks, bitmap } = ends.window(payload, rows)?;
                runs::expand_flags(&self.stored.flag(payload, ranks.start..ranks.end + 1, range), &bitmap)
            }
            Density::Sparse { usual, exceptions } => {
                let Window { ranks, mut bitmap } = exceptions.window(payload, rows)?;
                let (mut unlike_usual, is_usual_flagged) =
                    (self.stored.flag(payload, ranks, range), range.contains(usual));
                if is_usual_flagged {
                    unlike_usual.invert();
                }
                bitmap.keep_flags(&unlike_usual);
                if is_usual_flagged {
                    bitmap.invert();
                }
                bitmap
            }
        })
    }

    pub fn has_runs(&self) -> bool {
        matches!(self.density, Density::Runs { .. })
    }

    /// Flags the rows whose values are among `keys`, if they are stored as runs.
    pub fn flag_runs(
        &self,
        payload: &mut Payload,
        rows: Range<usize>,
        keys: &KeySet,
    ) -> Result<Option<Bitmap>, Damage> {
        let Density::Runs { ends } = &self.density else { return Ok(None) };
        let Window { ranks, bitmap } = ends.window(payload, rows)?;
        let values = Codes { values: self.stored.decode(payload, ranks.start..ranks.end + 1).into(), nulls: None };
        let found = keys.select(&values).into_iter().map(|run| run as usize);
        Ok(Some(runs::expand_flags(&Bitmap::of_rows(values.values.len(), found), &bitmap)))
    }

    pub fn read<T: Lane>(&self, payload: &mut Payload, rows: &Selection<'_>) -> Result<Vec<T>, Damage> {
        match (&self.density, &self.stored, rows.offsets()) {
            (Density::Dense, Stored::Packed(packed), _) => Ok(packed.read(payload, rows)),
            (.., Some(offsets)) if payload.is_loaded() && rows.is_sparser_than(64) => {
                offsets.map(|offset| self.get(payload, rows.span.start + offset).map(T::narrow)).collect()
            }
            _ => Ok(rows.keep(self.decode(payload, rows.span.clone())?)),
        }
    }
}
