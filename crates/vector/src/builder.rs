//! Collects values, one at a time, into a vector.

use std::rc::Rc;

use crate::{BytesBuilder, Data, Decimal, Kind, Scalar, Vector, numeric};

/// Collects values of one kind. Numerics may come as `Decimal` or as `Bytes`, and take the narrowest form that fits.
#[derive(Debug)]
pub struct VectorBuilder {
    len: usize,
    values: Values,
    /// Ends at the last NULL row.
    nulls: Vec<bool>,
}

#[derive(Debug)]
enum Values {
    Int(Vec<i64>),
    Float(Vec<f64>),
    /// Each value at its own scale.
    Decimal(Vec<i128>, Vec<u8>),
    Bytes(BytesBuilder),
}

impl VectorBuilder {
    pub fn new(kind: Kind) -> Self {
        Self::with_capacity(kind, 0)
    }

    pub fn with_capacity(kind: Kind, rows: usize) -> Self {
        let values = match kind {
            Kind::Int => Values::Int(Vec::with_capacity(rows)),
            Kind::Float => Values::Float(Vec::with_capacity(rows)),
            Kind::Numeric => Values::Decimal(Vec::with_capacity(rows), Vec::with_capacity(rows)),
            Kind::Bytes => Values::Bytes(BytesBuilder::with_capacity(rows, 0)),
        };
        Self { len: 0, values, nulls: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, value: Scalar<'_>) {
        match (&mut self.values, value) {
            (Values::Int(values), Scalar::Int(value)) => values.push(value),
            (Values::Float(values), Scalar::Float(value)) => values.push(value),
            (Values::Bytes(values), Scalar::Bytes(value)) => values.push(value),
            (_, Scalar::Null) => self.push_null(),
            _ => self.push_numeric(value),
        }
        self.len += 1;
    }

    /// Pushes the given rows of a flat vector.
    pub(crate) fn extend(&mut self, flat: &Vector, rows: &[u32]) {
        let rows = rows.iter().map(|&row| row as usize);
        match (&mut self.values, &flat.data, &flat.nulls) {
            (Values::Float(own), Data::Float(values), None) => own.extend(rows.clone().map(|row| values[row])),
            (Values::Decimal(own, scales), Data::Decimal(Decimal { units, scale, shown: None }), None)
                if *scale <= numeric::MAX_SCALE =>
            {
                own.extend(rows.clone().map(|row| i128::from(units[row])));
                scales.resize(own.len(), *scale);
            }
            _ => return rows.for_each(|row| self.push(flat.get(row))),
        }
        self.len += rows.len();
    }

    /// A copy of the given rows. `kind` is the builder's own.
    pub(crate) fn take(&self, kind: Kind, rows: &[u32]) -> Vector {
        fn pick<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
            rows.iter().map(|&row| values[row as usize]).collect()
        }
        let values = match &self.values {
            Values::Float(values) if self.nulls.is_empty() => Values::Float(pick(values, rows)),
            Values::Decimal(units, scales) if self.nulls.is_empty() => {
                Values::Decimal(pick(units, rows), pick(scales, rows))
            }
            _ => {
                let mut taken = Self::with_capacity(kind, rows.len());
                rows.iter().for_each(|&row| taken.push(self.get(row as usize)));
                return taken.finish();
            }
        };
        Self { len: rows.len(), values, nulls: Vec::new() }.finish()
    }

    fn push_null(&mut self) {
        self.nulls.resize(self.len, false);
        self.nulls.push(true);
        match &mut self.values {
            Values::Int(values) => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Decimal(units, scales) => {
                units.push(0);
                scales.push(0);
            }
            Values::Bytes(values) => values.push(&[]),
        }
    }

    fn push_numeric(&mut self, value: Scalar<'_>) {
        if let Values::Decimal(units, scales) = &mut self.values {
            let decimal = match value {
                Scalar::Decimal { units, scale } => (scale <= numeric::MAX_SCALE).then_some((units, scale)),
                Scalar::Bytes(payload) => numeric::to_decimal(payload),
                _ => None,
            };
            if let Some((value, scale)) = decimal {
                units.push(value);
                return scales.push(scale);
            }
            self.values = Values::Bytes(payloads(units, scales));
        }
        match (&mut self.values, value) {
            (Values::Bytes(values), Scalar::Bytes(payload)) => values.push(payload),
            (Values::Bytes(values), Scalar::Decimal { units, scale }) => {
                values.push_with(|out| numeric::write_payload(units, scale, out));
            }
            _ => panic!("{value:?} is of another kind than its column"),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The memory that the values take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.nulls.len()
            + match &self.values {
                Values::Int(_) | Values::Float(_) => self.len * size_of::<i64>(),
                Values::Decimal(..) => self.len * (size_of::<i128>() + 1),
                Values::Bytes(values) => values.bytes(),
            }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Scalar<'_> {
        if self.nulls.get(row) == Some(&true) {
            return Scalar::Null;
        }
        match &self.values {
            Values::Int(values) => Scalar::Int(values[row]),
            Values::Float(values) => Scalar::Float(values[row]),
            Values::Decimal(units, scales) => Scalar::Decimal { units: units[row], scale: scales[row] },
            Values::Bytes(values) => Scalar::Bytes(values.get(row)),
        }
    }

    /// A vector that is neither a dictionary nor a constant.
    pub fn finish(mut self) -> Vector {
        let data = match self.values {
            Values::Int(values) => Data::Int(Rc::new(values)),
            Values::Float(values) => Data::Float(Rc::new(values)),
            Values::Decimal(units, scales) => Data::of_decimals(&units, scales, &self.nulls),
            Values::Bytes(values) => Data::Bytes(values.finish()),
        };
        let nulls = (!self.nulls.is_empty()).then(|| {
            self.nulls.resize(self.len, false);
            Rc::new(self.nulls)
        });
        Vector { len: self.len, data, nulls }
    }
}

fn payloads(units: &[i128], scales: &[u8]) -> BytesBuilder {
    let mut payloads = BytesBuilder::with_capacity(units.len(), 0);
    for (&units, &scale) in units.iter().zip(scales) {
        payloads.push_with(|out| numeric::write_payload(units, scale, out));
    }
    payloads
}

impl Data {
    /// Brings values to the largest of their scales. `nulls` may end early.
    pub(crate) fn of_decimals(units: &[i128], mut scales: Vec<u8>, nulls: &[bool]) -> Self {
        let scale = scales.iter().copied().max().unwrap_or(0);
        for (own, &is_null) in scales.iter_mut().zip(nulls) {
            *own = if is_null { scale } else { *own };
        }
        if scales.iter().all(|&own| own == scale) {
            return Self::decimal(units, scale, None);
        }
        let mut aligned = units.to_vec();
        for (aligned, &own) in aligned.iter_mut().zip(&scales) {
            let Some(upscaled) = numeric::upscale(*aligned, scale - own) else {
                return Self::Bytes(payloads(units, &scales).finish());
            };
            *aligned = upscaled;
        }
        Self::decimal(&aligned, scale, Some(Rc::new(scales)))
    }

    /// `Decimal` where every value fits 64 bits, else `WideDecimal`.
    pub fn decimal(units: &[i128], scale: u8, shown: Option<Rc<Vec<u8>>>) -> Self {
        if units.iter().all(|&units| i64::try_from(units).is_ok()) {
            Self::Decimal(Decimal { units: Rc::new(units.iter().map(|&units| units as i64).collect()), scale, shown })
        } else {
            Self::WideDecimal(Decimal { units: Rc::new(units.to_vec()), scale, shown })
        }
    }
}
