//! Arithmetic on `numeric` values that are scaled integers, and casts to and from them.

use std::borrow::Cow;
use std::rc::Rc;

use super::entry::{Entry, partial, total};
use super::operand::{Operand, checked, each_float, fixed_int, map, operand, try_map, try_zip, unwrapped};
use super::{Kernel, Output, integer};
use crate::numeric::{self, MAX_SCALE, POWERS_OF_TEN, Rounding};
use crate::{Data, Decimal, Kind, Scalar, Vector, VectorBuilder};

// Scaled integers are far from the limits of `numeric`, but other values of the same column may not be.
pub const ENTRIES: &[Entry] = &[
    partial("numeric_add", |_| binary(|a, b| align_and(a, b, integer::add, i128::checked_add)).monotone())
        .with_digits(digits_of_sum),
    partial("numeric_sub", |_| binary(|a, b| align_and(a, b, integer::subtract, i128::checked_sub)))
        .with_digits(digits_of_sum),
    partial("numeric_mul", |_| binary(multiply)).with_digits(|digits| digits[0] + digits[1]),
    partial("numeric_div", |_| binary(divide)).costing(15),
    partial("{mod|numeric_mod}(numeric, numeric)", |_| binary(|a, b| align_and(a, b, |_, _| None, i128::checked_rem)))
        .costing(10),
    partial("{div|numeric_div_trunc}(numeric, numeric)", |_| binary(whole_quotient)).costing(10),
    partial("{sqrt|numeric_sqrt}(numeric)", |_| unary(square_root)).costing(40),
    total("sign(numeric)", |_| {
        unary(|values| Some(narrow_data(map(&values.wide(values.scale)?, |units| units.signum() as i64), 0, None)))
    }),
    total("numeric_uminus", |_| unary(|values| values.map(i64::overflowing_neg, i128::checked_neg))),
    total("{abs|numeric_abs}(numeric)", |_| unary(|values| values.map(i64::overflowing_abs, i128::checked_abs))),
    partial("round(numeric, int4)", |_| to_places(Rounding::Nearest)).fixing(PLACES).costing(4),
    partial("trunc(numeric, int4)", |_| to_places(Rounding::TowardZero)).fixing(PLACES).costing(4),
    partial("{ceil|ceiling}(numeric)", |_| unary(|values| values.rescaled(0, Rounding::Up)).monotone()),
    partial("floor(numeric)", |_| unary(|values| values.rescaled(0, Rounding::Down)).monotone()),
    partial("numeric(numeric, int4)", |_| Kernel::new(|arguments| constrain(&arguments[0], fixed_int(&arguments[1])?)))
        .fixing(&[(1, "786438|393220|1310729")]),
    total("numeric(int{2|4|8})", |_| Kernel::new(from_integer).monotone()).with_digits(|digits| digits[0]).costing(0),
    partial("int{2|4|8}(numeric)", |site| to_integer(site.result.bits())),
    partial("float8(numeric)", |_| Kernel::new(|arguments| to_float(&Decimals::of(&arguments[0])?)).monotone()),
    total("numeric(float4)", |_| from_float(f32::DIGITS)).costing(20),
    total("numeric(float8)", |_| from_float(f64::DIGITS)).costing(20),
];

const PLACES: &[(usize, &str)] = &[(1, "0|1|3|-2|-19|-37")];

fn digits_of_sum(digits: &[u32]) -> u32 {
    digits[0].max(digits[1]) + 1
}

/// An argument whose values are all scaled integers.
pub struct Decimals<'a> {
    data: Cow<'a, Data>,
    is_constant: bool,
    len: usize,
    pub scale: u8,
}

impl<'a> Decimals<'a> {
    pub fn of(vector: &'a Vector) -> Option<Self> {
        let (data, is_constant) = unwrapped(vector);
        let data = match data {
            Data::Bytes(payloads) => {
                let mut builder = VectorBuilder::with_capacity(Kind::Numeric, payloads.spans.len());
                for payload in payloads.iter() {
                    // Only a NULL row has no bytes.
                    let (units, scale) = if payload.is_empty() { (0, 0) } else { numeric::to_decimal(payload)? };
                    builder.push(Scalar::Decimal { units, scale });
                }
                Cow::Owned(builder.finish().data)
            }
            data => Cow::Borrowed(data),
        };
        let (Data::Decimal(Decimal { scale, .. }) | Data::WideDecimal(Decimal { scale, .. })) = *data else {
            return None;
        };
        Some(Self { data, is_constant, len: vector.len, scale })
    }

    /// The units at a scale that is no smaller, if all fit 64 bits.
    pub fn narrow(&self, scale: u8) -> Option<Cow<'_, [i64]>> {
        let Data::Decimal(values) = &*self.data else { return None };
        if scale == self.scale {
            return Some(Cow::Borrowed(&values.units));
        }
        let factor = i64::try_from(*POWERS_OF_TEN.get(usize::from(scale - self.scale))?).ok()?;
        integer::multiply(Operand::Each(&values.units), Operand::All(factor)).map(Cow::Owned)
    }

    /// The units at a scale that is no smaller.
    pub fn wide(&self, scale: u8) -> Option<Cow<'_, [i128]>> {
        let units = match &*self.data {
            Data::Decimal(values) => Cow::Owned(map(&values.units, i128::from)),
            Data::WideDecimal(values) => Cow::Borrowed(values.units.as_slice()),
            _ => return None,
        };
        match scale - self.scale {
            0 => Some(units),
            more => try_map(&units, |units| checked(numeric::upscale(units, more))).map(Cow::Owned),
        }
    }

    pub fn operand<'u, T: Copy>(&self, units: &'u [T]) -> Operand<'u, T> {
        operand(units, self.is_constant)
    }

    fn shown(&self) -> Option<&Rc<Vec<u8>>> {
        match &*self.data {
            Data::Decimal(Decimal { shown, .. }) | Data::WideDecimal(Decimal { shown, .. }) => shown.as_ref(),
            _ => None,
        }
    }

    fn places(&self) -> Operand<'_, u8> {
        self.shown().map_or(Operand::All(self.scale), |shown| self.operand(shown))
    }

    /// Changes the units and keeps the scale.
    fn map(&self, narrow: impl Fn(i64) -> (i64, bool), wide: fn(i128) -> Option<i128>) -> Option<Data> {
        let (scale, shown) = (self.scale, self.shown().cloned());
        if let Some(units) = self.narrow(scale).and_then(|units| try_map(&units, narrow)) {
            return Some(narrow_data(units, scale, shown));
        }
        Some(Data::decimal(&try_map(&self.wide(scale)?, |units| checked(wide(units)))?, scale, shown))
    }

    /// Every value with exactly `scale` decimal places.
    fn rescaled(&self, scale: u8, rounding: Rounding) -> Option<Data> {
        let Some(fewer @ 1..) = self.scale.checked_sub(scale) else {
            return match self.narrow(scale) {
                Some(units) => Some(narrow_data(units.into_owned(), scale, None)),
                None => Some(Data::decimal(&self.wide(scale)?, scale, None)),
            };
        };
        let divisor = *POWERS_OF_TEN.get(usize::from(fewer))?;
        let units = try_map(&self.wide(self.scale)?, |units| checked(rounding.divide(units, divisor)))?;
        Some(Data::decimal(&units, scale, None))
    }

    /// Every value as a whole number that ends in so many zeros.
    fn with_zeros(&self, zeros: u8, rounding: Rounding) -> Option<Data> {
        let divisor = *POWERS_OF_TEN.get(usize::from(self.scale + zeros))?;
        let round = |units| numeric::upscale(rounding.divide(units, divisor)?, zeros);
        Some(Data::decimal(&try_map(&self.wide(self.scale)?, |units| checked(round(units)))?, 0, None))
    }
}

fn narrow_data(units: Vec<i64>, scale: u8, shown: Option<Rc<Vec<u8>>>) -> Data {
    Data::Decimal(Decimal { units: Rc::new(units), scale, shown })
}

fn unary(operation: fn(&Decimals) -> Option<Data>) -> Kernel {
    Kernel::new(move |arguments| operation(&Decimals::of(&arguments[0])?).map(Output::Values))
}

fn binary(operation: fn(&Decimals, &Decimals) -> Option<Data>) -> Kernel {
    Kernel::new(move |arguments| {
        operation(&Decimals::of(&arguments[0])?, &Decimals::of(&arguments[1])?).map(Output::Values)
    })
}

type Narrow = fn(Operand<i64>, Operand<i64>) -> Option<Vec<i64>>;

/// Combines units, each side at the scale given with it: in 64 bits if that is enough.
fn combine(
    [(left, left_scale), (right, right_scale)]: [(&Decimals, u8); 2],
    narrow: Narrow,
    wide: impl Fn(i128, i128) -> Option<i128>,
    places: impl Fn(u8, u8) -> u8,
) -> Option<Data> {
    let scale = Some(places(left.scale, right.scale)).filter(|&scale| scale <= MAX_SCALE)?;
    let shown = try_zip(left.places(), right.places(), |a, b| (places(a, b), false)).map(Rc::new);
    let in_64_bits = || narrow(left.operand(&left.narrow(left_scale)?), right.operand(&right.narrow(right_scale)?));
    if let Some(units) = in_64_bits() {
        return Some(narrow_data(units, scale, shown));
    }
    let (left_units, right_units) = (left.wide(left_scale)?, right.wide(right_scale)?);
    let units = try_zip(left.operand(&left_units), right.operand(&right_units), |a, b| checked(wide(a, b)))?;
    Some(Data::decimal(&units, scale, shown))
}

/// For operations whose result shows the places of the operand that has more.
fn align_and(
    left: &Decimals,
    right: &Decimals,
    narrow: Narrow,
    wide: impl Fn(i128, i128) -> Option<i128>,
) -> Option<Data> {
    let scale = left.scale.max(right.scale);
    combine([(left, scale), (right, scale)], narrow, wide, u8::max)
}

fn multiply(left: &Decimals, right: &Decimals) -> Option<Data> {
    combine([(left, left.scale), (right, right.scale)], integer::multiply, numeric::multiply, u8::saturating_add)
}

fn divide(left: &Decimals, right: &Decimals) -> Option<Data> {
    if let Some(quotients) = divide_exactly(left, right) {
        return Some(quotients);
    }
    let (dividends, divisors) = (left.wide(left.scale)?, right.wide(right.scale)?);
    let (dividends, divisors) = (left.operand(&dividends), right.operand(&divisors));
    let operands = |row| ((dividends.get(row), left.scale), (divisors.get(row), right.scale));
    let scale_of = |row| {
        let (dividend, divisor) = operands(row);
        numeric::scale_of_quotient(dividend, divisor, left.places().get(row).max(right.places().get(row)))
    };
    let shown = scales_by_constant(left, right)
        .or_else(|| scales_by_column(left, right))
        .or_else(|| (0..left.len).map(scale_of).collect())?;
    let mut units = vec![0; left.len];
    for (row, units) in units.iter_mut().enumerate() {
        let (dividend, divisor) = operands(row);
        *units = numeric::divide_to_scale(dividend, divisor, shown[row])?;
    }
    Some(Data::of_decimals(&units, shown, &[]))
}

/// The places of each quotient, if the divisor is a constant and all dividends show as many places.
fn scales_by_constant(left: &Decimals, right: &Decimals) -> Option<Vec<u8>> {
    (right.is_constant && left.shown().is_none() && right.shown().is_none()).then_some(())?;
    numeric::scales_of_quotients(&left.narrow(left.scale)?, left.scale, (right.wide(right.scale)?[0], right.scale))
}

/// The same, if neither side is a constant and each shows as many places in every row.
fn scales_by_column(left: &Decimals, right: &Decimals) -> Option<Vec<u8>> {
    [left, right].iter().all(|side| !side.is_constant && side.shown().is_none()).then_some(())?;
    numeric::scales_of_pairs((&left.narrow(left.scale)?, left.scale), (&right.narrow(right.scale)?, right.scale))
}

fn whole_quotient(left: &Decimals, right: &Decimals) -> Option<Data> {
    let scale = left.scale.max(right.scale);
    combine(
        [(left, scale), (right, scale)],
        |a, b| try_zip(a, b, |a, b| checked(a.checked_div(b))),
        i128::checked_div,
        |_, _| 0,
    )
}

fn square_root(values: &Decimals) -> Option<Data> {
    let root = |(row, &units): (usize, &i128)| numeric::square_root((units, values.scale), values.places().get(row));
    let (units, shown): (Vec<_>, _) = values.wide(values.scale)?.iter().enumerate().map(root).collect::<Option<_>>()?;
    Some(Data::of_decimals(&units, shown, &[]))
}

/// Divides by a constant such as 100 or 1024, whose reciprocal has few enough places that nothing is rounded.
fn divide_exactly(left: &Decimals, right: &Decimals) -> Option<Data> {
    let divisor = Some(right.wide(right.scale)?[0]).filter(|&units| units != 0 && right.is_constant)?;
    let more = (0..=18).find(|&more| POWERS_OF_TEN[usize::from(more)] % divisor == 0)?;
    let dividends = left.narrow(left.scale)?;
    let shown = scales_by_constant(left, right)?;
    let (least, scale) = shown.iter().fold((u8::MAX, 0), |(least, most), &own| (least.min(own), most.max(own)));
    let exact_scale = (left.scale + more).checked_sub(right.scale).filter(|&exact| exact <= least)?;
    let factor = numeric::upscale(POWERS_OF_TEN[usize::from(more)] / divisor, scale - exact_scale)?;
    let factor = i64::try_from(factor).ok()?;
    let units = Rc::new(map(&dividends, |units| i128::from(units) * i128::from(factor)));
    Some(Data::WideDecimal(Decimal { units, scale, shown: (least < scale).then(|| Rc::new(shown)) }))
}

fn to_places(rounding: Rounding) -> Kernel {
    let kernel = move |arguments: &[Vector]| {
        let (values, places) = (Decimals::of(&arguments[0])?, fixed_int(&arguments[1])?);
        let digits = u8::try_from(places.unsigned_abs()).ok().filter(|&digits| digits <= MAX_SCALE)?;
        if places < 0 { values.with_zeros(digits, rounding) } else { values.rescaled(digits, rounding) }
            .map(Output::Values)
    };
    Kernel::new(kernel).monotone()
}

/// Casts to `numeric(precision, scale)`.
fn constrain(values: &Vector, typmod: i64) -> Option<Output> {
    // A typmod is 4 more than the precision in its upper half and the scale in its lower.
    let packed = u32::try_from(typmod - 4).ok()?;
    let scale = u8::try_from(packed & 0xFFFF).ok().filter(|&scale| scale <= MAX_SCALE)?;
    let data = Decimals::of(values)?.rescaled(scale, Rounding::Nearest)?;
    let fits = POWERS_OF_TEN.get((packed >> 16) as usize).is_none_or(|&limit| match &data {
        Data::Decimal(values) => values.units.iter().all(|units| i128::from(units.unsigned_abs()) < limit),
        Data::WideDecimal(values) => values.units.iter().all(|units| units.unsigned_abs() < limit as u128),
        _ => false,
    });
    fits.then_some(Output::Values(data))
}

fn from_integer(arguments: &[Vector]) -> Option<Output> {
    let Data::Int(units) = &arguments[0].data else { return None };
    Some(Output::Values(Data::Decimal(Decimal { units: units.clone(), scale: 0, shown: None })))
}

fn to_integer(bits: u32) -> Kernel {
    let kernel = move |arguments: &[Vector]| {
        let Data::Decimal(rounded) = Decimals::of(&arguments[0])?.rescaled(0, Rounding::Nearest)? else { return None };
        (bits == 64 || integer::all_fit(&rounded.units, bits)).then_some(Output::Values(Data::Int(rounded.units)))
    };
    Kernel::new(kernel).monotone()
}

fn to_float(values: &Decimals) -> Option<Output> {
    let scale = values.scale;
    // The quotient of two exact values is rounded once, as the parsing of the decimal text would be.
    if let Some(units) =
        values.narrow(scale).filter(|units| scale <= numeric::EXACT_FLOAT_SCALE && integer::all_fit(units, 54))
    {
        let divisor = POWERS_OF_TEN[usize::from(scale)] as f64;
        return Some(map(&units, |units| units as f64 / divisor).into());
    }
    Some(map(&values.wide(scale)?, |units| numeric::to_float((units, scale))).into())
}

fn from_float(digits: u32) -> Kernel {
    let kernel = move |arguments: &[Vector]| {
        let mut results = VectorBuilder::with_capacity(Kind::Numeric, arguments[0].len);
        for &value in each_float(&arguments[0])? {
            let (mut units, mut scale) = significant_digits(value, digits)?;
            while scale > 0 && units % 10 == 0 {
                (units, scale) = (units / 10, scale - 1);
            }
            let units = numeric::upscale(units.into(), u8::try_from(-scale.min(0)).ok()?)?;
            results.push(Scalar::Decimal {
                units,
                scale: u8::try_from(scale.max(0)).ok().filter(|&scale| scale <= MAX_SCALE)?,
            });
        }
        Some(Output::Values(results.finish().data))
    };
    Kernel::new(kernel)
}

/// A finite value rounded to so many significant digits: units, and a scale that may be negative.
fn significant_digits(value: f64, digits: u32) -> Option<(i64, i32)> {
    /// Most values were decimals with no more places than this before they became floats.
    const USUAL_SCALE: u32 = 4;
    let factor = f64::from(10u32.pow(USUAL_SCALE));
    let units = (value * factor + 0.5f64.copysign(value)) as i64;
    // A decimal of no more digits than a float keeps is what its nearest float rounds to.
    if units.unsigned_abs() < 10u64.pow(digits) && units as f64 / factor == value {
        return Some((units, USUAL_SCALE as i32));
    }
    let places = digits as usize - 1;
    let text = format!("{value:.places$e}");
    let (mantissa, exponent) = text.split_once('e')?;
    Some((mantissa.replace('.', "").parse().ok()?, places as i32 - exponent.parse::<i32>().ok()?))
}
