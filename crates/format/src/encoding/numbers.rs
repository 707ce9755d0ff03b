//! The integers that stand for a column's values: as they are, or as codes into the column's dictionary.

use hashbrown::HashMap;

use super::Backoff;
use super::ints::Ints;
use super::layout::{Layout, Output};
use super::plan::{IntsPlan, sample};
use crate::Damage;
use crate::payload::Payload;
use crate::selection::Selection;
use crate::wire::{damage, ensure};

/// Few enough for the processor's first cache.
pub const MAX_NUMBERS: usize = 2048;

pub const UNKNOWN_CODE: &str = "a code is not in the dictionary";

/// Fails unless all `codes` are below `entries`.
pub fn check_codes(codes: &[u32], entries: usize) -> Result<(), Damage> {
    ao_vector::kernel! {
        fn greatest(codes: &[u32]) -> u32 {
            codes.iter().fold(0, |greatest, &code| greatest.max(code))
        }
    }
    ensure((greatest(codes) as usize) < entries, UNKNOWN_CODE)
}

#[derive(Default)]
pub struct NumbersWriter {
    pub dictionary: Vec<i64>,
    codes: HashMap<i64, u16, foldhash::fast::RandomState>,
    backoff: Backoff,
}

impl NumbersWriter {
    pub fn memory(&self) -> usize {
        8 * self.dictionary.capacity() + self.codes.allocation_size()
    }

    pub fn write(&mut self, values: &[i64], out: &mut Output) {
        let plan = IntsPlan::new(values);
        // Looking codes up takes longer than unpacking them, so they must save a third, and three bits a row.
        let most = (plan.cost * 2 / 3).min(plan.cost.saturating_sub(3 * values.len()));
        if most > values.len() && self.backoff.is_due() {
            let known = self.dictionary.len();
            if let Some(codes) = self.intern(values) {
                let coded = IntsPlan::new(&codes);
                // Later blocks are likely to share the new entries, so this one bears half of their 64 bits.
                if coded.cost + 32 * (self.dictionary.len() - known) <= most {
                    self.backoff.succeed();
                    out.header.push(1);
                    return coded.write(out);
                }
            }
            self.dictionary.drain(known..).for_each(|value| _ = self.codes.remove(&value));
            if known == 0 {
                (self.dictionary, self.codes) = Default::default();
            }
            self.backoff.fail();
        }
        out.header.push(0);
        plan.write(out);
    }

    fn intern(&mut self, values: &[i64]) -> Option<Vec<i64>> {
        let mut sample = sample(values, 128);
        sample.sort_unstable();
        if sample.len() > 64 && sample.windows(2).all(|pair| pair[0] != pair[1]) {
            return None;
        }
        let mut codes = Vec::with_capacity(values.len());
        for &value in values {
            let code = match self.codes.get(&value) {
                Some(&code) => code,
                None if self.dictionary.len() == MAX_NUMBERS => return None,
                None => {
                    self.dictionary.push(value);
                    *self.codes.entry(value).or_insert(self.dictionary.len() as u16 - 1)
                }
            };
            codes.push(code.into());
        }
        Some(codes)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Numbers {
    pub coded: bool,
    pub ints: Ints,
}

impl Numbers {
    #[inline(always)]
    pub fn parse(layout: &mut Layout<'_>, rows: usize) -> Result<Self, Damage> {
        Ok(Self { coded: layout.header.flag()?, ints: Ints::parse(layout, rows)? })
    }

    pub fn name_encodings(&self, names: &mut Vec<&'static str>) {
        names.extend(self.coded.then_some("dictionary"));
        self.ints.name_encodings(names);
    }

    #[inline]
    pub fn get(&self, payload: &mut Payload, dictionary: &[i64], row: usize) -> Result<i64, Damage> {
        let stored = self.ints.get(payload, row)?;
        if self.coded {
            dictionary.get(stored as u32 as usize).copied().ok_or_else(|| damage(UNKNOWN_CODE))
        } else {
            Ok(stored)
        }
    }

    pub fn read(&self, payload: &mut Payload, dictionary: &[i64], rows: &Selection<'_>) -> Result<Vec<i64>, Damage> {
        if !self.coded {
            return self.ints.read(payload, rows);
        }
        let codes = self.ints.read::<u32>(payload, rows)?;
        check_codes(&codes, dictionary.len())?;
        // SAFETY: every code was just found to be within the dictionary.
        Ok(codes.iter().map(|&code| unsafe { *dictionary.get_unchecked(code as usize) }).collect())
    }
}
