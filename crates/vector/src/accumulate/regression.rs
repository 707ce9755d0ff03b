//! Correlation, covariance and linear regression of two floats, step for step as PostgreSQL computes them.

use bytemuck::{Pod, Zeroable};

use super::entry::{Entry, Growth, State, entry};
use super::float::{Moments, checked};
use super::states::{Fold, boxed, collect, floats_of, try_fold};
use super::{Output, Overflow};
use crate::group::Groups;
use crate::{Kind, Scalar, Vector};

static PAIRS: State = State::new(|_, _| boxed(Regression));

pub const ENTRIES: &[Entry] = &[
    statistic("corr", Statistic::Correlation),
    statistic("covar_pop", Statistic::Covariance { sample: false }),
    statistic("covar_samp", Statistic::Covariance { sample: true }),
    statistic("regr_slope", Statistic::Slope),
    statistic("regr_intercept", Statistic::Intercept),
    statistic("regr_r2", Statistic::RSquared),
    statistic("regr_avgx", Statistic::MeanOfX),
    statistic("regr_avgy", Statistic::MeanOfY),
    statistic("regr_sxx", Statistic::SquaresOfX),
    statistic("regr_syy", Statistic::SquaresOfY),
    statistic("regr_sxy", Statistic::Products),
];

const fn statistic(name: &'static str, statistic: Statistic) -> Entry {
    entry(name, &PAIRS, Output::OfPairs(statistic), Growth::Any)
}

/// What is computed from pairs. The first argument is Y, the second X.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Correlation,
    Covariance { sample: bool },
    Slope,
    Intercept,
    RSquared,
    MeanOfX,
    MeanOfY,
    SquaresOfX,
    SquaresOfY,
    Products,
}

pub(super) struct Regression;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Pairs {
    x: Moments,
    y: Moments,
    /// The sum of the products of the distances from the means.
    products: f64,
}

impl Pairs {
    #[inline(always)]
    fn add(&mut self, (y, x): (f64, f64)) -> Result<(), Overflow> {
        let before = *self;
        let count = before.x.count + 1.0;
        (self.x.count, self.x.sum) = (count, before.x.sum + x);
        (self.y.count, self.y.sum) = (count, before.y.sum + y);
        if before.x.count == 0.0 {
            let start = |is_finite| if is_finite { 0.0 } else { f64::NAN };
            (self.x.squares, self.y.squares) = (start(x.is_finite()), start(y.is_finite()));
            self.products = start(x.is_finite() && y.is_finite());
            return Ok(());
        }
        let (from_x, from_y, weight) = (x * count - self.x.sum, y * count - self.y.sum, 1.0 / (count * before.x.count));
        self.x.squares += from_x * from_x * weight;
        self.y.squares += from_y * from_y * weight;
        self.products += from_x * from_y * weight;
        if (self.x.sum + self.x.squares + self.y.sum + self.y.squares + self.products).is_finite() {
            return Ok(());
        }
        self.settle([before.x.sum, x], [before.y.sum, y])
    }

    /// An infinity is an overflow unless one went in, and then leaves the spread unknown.
    #[cold]
    fn settle(&mut self, x_operands: [f64; 2], y_operands: [f64; 2]) -> Result<(), Overflow> {
        let [x_is_bounded, y_is_bounded] =
            [x_operands, y_operands].map(|pair| !pair.iter().any(|value| value.is_infinite()));
        let is_unbounded = |side: Moments| side.sum.is_infinite() || side.squares.is_infinite();
        if (x_is_bounded && is_unbounded(self.x))
            || (y_is_bounded && is_unbounded(self.y))
            || (x_is_bounded && y_is_bounded && self.products.is_infinite())
        {
            return Err(Overflow::Float);
        }
        let spreads = [&mut self.x.squares, &mut self.y.squares, &mut self.products];
        spreads.into_iter().filter(|spread| spread.is_infinite()).for_each(|spread| *spread = f64::NAN);
        Ok(())
    }

    fn result(self, statistic: Statistic) -> Option<f64> {
        let Self { x, y, products } = Some(self).filter(|pairs| pairs.x.count > 0.0)?;
        Some(match statistic {
            Statistic::Covariance { sample: true } if x.count < 2.0 => return None,
            Statistic::Covariance { sample } => products / (x.count - f64::from(u8::from(sample))),
            Statistic::MeanOfX => x.sum / x.count,
            Statistic::MeanOfY => y.sum / y.count,
            Statistic::SquaresOfX => x.squares,
            Statistic::SquaresOfY => y.squares,
            Statistic::Products => products,
            _ if x.squares == 0.0 => return None,
            Statistic::Slope => products / x.squares,
            Statistic::Intercept => (y.sum - x.sum * products / x.squares) / x.count,
            Statistic::RSquared if y.squares == 0.0 => 1.0,
            Statistic::RSquared => products * products / (x.squares * y.squares),
            Statistic::Correlation if y.squares == 0.0 => return None,
            Statistic::Correlation => products / (x.squares * y.squares).sqrt(),
        })
    }
}

impl Fold for Regression {
    type State = Pairs;
    const EMPTY: Pairs = Pairs { x: Moments::NONE, y: Moments::NONE, products: 0.0 };

    fn update(&mut self, states: &mut [Pairs], groups: &Groups, values: &[Vector]) -> Result<(), Overflow> {
        let (y, x) = (floats_of(&values[0]), floats_of(&values[1]));
        let pairs: Vec<_> = y.iter().copied().zip(x.iter().copied()).collect();
        try_fold(states, groups, &pairs, Pairs::add)
    }

    fn merge(&self, state: &mut Pairs, other: Pairs) -> Result<(), Overflow> {
        let (own, others) = (state.x.count, other.x.count);
        let mut products = state.products + other.products;
        if own != 0.0 && others != 0.0 {
            products += own * others * state.x.distance(other.x) * state.y.distance(other.y) / (own + others);
        }
        state.products = checked(products, state.products, other.products)?;
        state.x.merge(other.x)?;
        state.y.merge(other.y)
    }

    fn finish(&self, output: Output, states: impl ExactSizeIterator<Item = Pairs>) -> Result<Vector, Overflow> {
        let Output::OfPairs(statistic) = output else { unreachable!("the aggregate takes pairs") };
        Ok(collect(Kind::Float, states.map(|state| state.result(statistic).map_or(Scalar::Null, Scalar::Float))))
    }
}
