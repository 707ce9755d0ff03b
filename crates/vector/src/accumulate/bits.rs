//! `bit_and`, `bit_or` and `bit_xor` of integers.

use super::entry::{Entry, Growth, State, entry};
use super::states::{Fold, boxed, collect, fold, integers_of};
use super::{Output, Overflow};
use crate::group::Groups;
use crate::{Kind, Scalar, Vector};

static AND: State = State::new(|_, _| boxed(Bitwise::And));
static OR: State = State::new(|_, _| boxed(Bitwise::Or));
static XOR: State = State::new(|_, _| boxed(Bitwise::Xor));

pub const ENTRIES: &[Entry] = &[
    entry("bit_and(int{2|4|8})", &AND, Output::Value, Growth::None),
    entry("bit_or(int{2|4|8})", &OR, Output::Value, Growth::None),
    entry("bit_xor(int{2|4|8})", &XOR, Output::Value, Growth::None),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bitwise {
    And,
    Or,
    Xor,
}

impl Bitwise {
    #[inline(always)]
    fn apply(self, [bits, is_set]: [i64; 2], value: i64) -> [i64; 2] {
        let bits = match self {
            _ if is_set == 0 => value,
            Self::And => bits & value,
            Self::Or => bits | value,
            Self::Xor => bits ^ value,
        };
        [bits, 1]
    }
}

impl Fold for Bitwise {
    /// The bits, and whether there has been a value.
    type State = [i64; 2];
    const EMPTY: [i64; 2] = [0; 2];

    fn update(&mut self, states: &mut [[i64; 2]], groups: &Groups, values: &[Vector]) -> Result<(), Overflow> {
        let (values, add) = (integers_of(&values[0]), |state: &mut [i64; 2], value| *state = self.apply(*state, value));
        let Groups::Few(few) = groups else {
            fold(states, groups, &values, add, |state, run| run.iter().for_each(|&value| add(state, value)));
            return Ok(());
        };
        let add = |((group, _), bits): ((usize, _), _)| add(&mut states[group], bits);
        match *self {
            Self::And => few.counts().zip(few.reduce(&values, !0, |left, right| left & right)).for_each(add),
            Self::Or => few.counts().zip(few.reduce(&values, 0, |left, right| left | right)).for_each(add),
            Self::Xor => few.counts().zip(few.reduce(&values, 0, |left, right| left ^ right)).for_each(add),
        }
        Ok(())
    }

    fn merge(&self, state: &mut [i64; 2], [bits, is_set]: [i64; 2]) -> Result<(), Overflow> {
        if is_set != 0 {
            *state = self.apply(*state, bits);
        }
        Ok(())
    }

    fn finish(&self, _: Output, states: impl ExactSizeIterator<Item = [i64; 2]>) -> Result<Vector, Overflow> {
        Ok(collect(Kind::Int, states.map(|[bits, is_set]| if is_set == 0 { Scalar::Null } else { Scalar::Int(bits) })))
    }
}
