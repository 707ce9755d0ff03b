//! The variance family of integers and `numeric`, from the exact sums of the values and of their squares.

use std::rc::Rc;

use super::big::Big;
use super::entry::{Entry, Growth, State, entry};
use super::numeric_sum::NumericSum;
use super::{Accumulator, Output, Overflow};
use crate::group::Groups;
use crate::{Data, Decimal, Kind, Scalar, Vector, VectorBuilder, numeric};

static SPREAD: State = State::new(|_, _| Box::new(NumericSpread::default()));

pub const ENTRIES: &[Entry] = &[
    entry("var_pop({int2|int4|int8|numeric})", &SPREAD, Output::Spread { sample: false, root: false }, Growth::Any),
    entry(
        "{var_samp|variance}({int2|int4|int8|numeric})",
        &SPREAD,
        Output::Spread { sample: true, root: false },
        Growth::Any,
    ),
    entry("stddev_pop({int2|int4|int8|numeric})", &SPREAD, Output::Spread { sample: false, root: true }, Growth::Any),
    entry(
        "{stddev_samp|stddev}({int2|int4|int8|numeric})",
        &SPREAD,
        Output::Spread { sample: true, root: true },
        Growth::Any,
    ),
];

#[derive(Default)]
pub(super) struct NumericSpread {
    values: NumericSum,
    squares: NumericSum,
}

fn squares_of(units: &[i64], scale: u8, shown: Option<&Vec<u8>>) -> Vector {
    let shown = shown.map(|shown| Rc::new(shown.iter().map(|places| places * 2).collect()));
    let data = if units.iter().fold(true, |all, &units| all & i32::try_from(units).is_ok()) {
        Data::Decimal(Decimal {
            units: Rc::new(units.iter().map(|units| units * units).collect()),
            scale: scale * 2,
            shown,
        })
    } else {
        let squares = units.iter().map(|&units| i128::from(units) * i128::from(units));
        Data::WideDecimal(Decimal { units: Rc::new(squares.collect()), scale: scale * 2, shown })
    };
    Vector { len: units.len(), data, nulls: None }
}

impl NumericSpread {
    /// The result, where every step to it fits 128 bits.
    fn small_spread(&self, group: usize, divisor: i128, root: bool) -> Option<(i128, u8)> {
        let ((sum, sum_scale), (squares, scale)) = (self.values.small_total(group)?, self.squares.small_total(group)?);
        (scale == 2 * sum_scale).then_some(())?;
        let dividend = numeric::multiply(squares, self.values.count(group).into())? - numeric::multiply(sum, sum)?;
        if dividend <= 0 {
            return Some((0, 0));
        }
        let variance = numeric::divide((dividend, scale), (divisor, 0))?;
        if root { Some((numeric::root_to_scale(variance, variance.1)?, variance.1)) } else { Some(variance) }
    }
}

impl Accumulator for NumericSpread {
    fn grow(&mut self, groups: usize) {
        self.values.grow(groups);
        self.squares.grow(groups);
    }

    fn clear(&mut self) {
        self.values.clear();
        self.squares.clear();
    }

    fn memory(&self) -> usize {
        self.values.memory() + self.squares.memory()
    }

    fn update(&mut self, groups: &Groups, arguments: &[Vector]) -> Result<(), Overflow> {
        let values = arguments[0].flatten();
        match &values.data {
            Data::Int(units) => self.squares.update(groups, &[squares_of(units, 0, None)])?,
            Data::Decimal(Decimal { units, scale, shown }) if *scale <= numeric::MAX_SCALE / 2 => {
                self.squares.update(groups, &[squares_of(units, *scale, shown.as_deref())])?;
            }
            _ => groups.for_each(|group, row| {
                let value = Big::of(values.get(row));
                self.squares.add_big(group, &value.times(&value), 1);
            }),
        }
        self.values.update(groups, &[values])
    }

    fn state_width(&self) -> Option<usize> {
        Some(2 * NumericSum::STATE_WIDTH)
    }

    fn export(&mut self, groups: &[u32]) -> Vec<Vector> {
        [self.values.export(groups), self.squares.export(groups)].concat()
    }

    fn merge(&mut self, groups: &Groups, states: &[Vector]) -> Result<(), Overflow> {
        let (values, squares) = states.split_at(NumericSum::STATE_WIDTH);
        self.values.merge(groups, values)?;
        self.squares.merge(groups, squares)
    }

    fn merge_within(&mut self, steps: &[(u32, u32)]) -> Result<(), Overflow> {
        self.values.merge_within(steps)?;
        self.squares.merge_within(steps)
    }

    fn finish(&mut self, output: Output, groups: &[u32]) -> Result<Vector, Overflow> {
        let Output::Spread { sample, root } = output else { return self.values.finish(output, groups) };
        let mut results = VectorBuilder::with_capacity(Kind::Numeric, groups.len());
        for group in groups.iter().map(|&group| group as usize) {
            let count = i128::from(self.values.count(group));
            let divisor = count * (count - i128::from(sample));
            if divisor == 0 {
                results.push(Scalar::Null);
                continue;
            }
            if let Some((units, scale)) = self.small_spread(group, divisor, root) {
                results.push(Scalar::Decimal { units, scale });
                continue;
            }
            let sum = self.values.total(group);
            let dividend = self.squares.total(group).times(&Big::scaled(count, 0)).plus(&sum.times(&sum).negated());
            let result = match dividend {
                Big::Finite { .. } if dividend.compare(&Big::scaled(0, 0)).is_le() => Big::scaled(0, 0),
                Big::Finite { .. } if root => dividend.divided_by(divisor).square_root(),
                Big::Finite { .. } => dividend.divided_by(divisor),
                _ => Big::NaN,
            };
            result.push_to(&mut results)?;
        }
        Ok(results.finish())
    }
}
