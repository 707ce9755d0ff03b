//! Picks, expands and joins the rows of vectors.

use std::ops::Range;
use std::rc::Rc;

use crate::bytes::move_strings;
use crate::{Batch, Bytes, Data, Decimal, Kind, Scalar, Vector, VectorBuilder, interrupts, mask};

/// A way to choose rows, applied alike to each array of a vector.
trait Pick {
    fn count(&self) -> usize;
    fn pick<T: Copy>(&self, values: &[T]) -> Rc<Vec<T>>;
}

impl Pick for &[u32] {
    fn count(&self) -> usize {
        self.len()
    }

    fn pick<T: Copy>(&self, values: &[T]) -> Rc<Vec<T>> {
        Rc::new(self.iter().map(|&row| values[row as usize]).collect())
    }
}

impl Pick for Range<usize> {
    fn count(&self) -> usize {
        self.len()
    }

    fn pick<T: Copy>(&self, values: &[T]) -> Rc<Vec<T>> {
        Rc::new(values[self.clone()].to_vec())
    }
}

/// The first row, this many times.
struct Repeat(usize);

impl Pick for Repeat {
    fn count(&self) -> usize {
        self.0
    }

    fn pick<T: Copy>(&self, values: &[T]) -> Rc<Vec<T>> {
        Rc::new(vec![values[0]; self.0])
    }
}

impl<T: Copy> Decimal<T> {
    fn pick(&self, rows: &impl Pick) -> Self {
        let shown = self.shown.as_ref().map(|shown| rows.pick(shown));
        Self { units: rows.pick(&self.units), scale: self.scale, shown }
    }
}

impl Vector {
    fn pick(&self, rows: impl Pick) -> Self {
        let data = match &self.data {
            Data::Int(values) => Data::Int(rows.pick(values)),
            Data::Float(values) => Data::Float(rows.pick(values)),
            Data::Decimal(values) => Data::Decimal(values.pick(&rows)),
            Data::WideDecimal(values) => Data::WideDecimal(values.pick(&rows)),
            Data::Bytes(values) => {
                Data::Bytes(Bytes { spans: rows.pick(&values.spans), buffer: values.buffer.clone() })
            }
            Data::Dictionary { codes, dictionary } => {
                Data::Dictionary { codes: rows.pick(codes), dictionary: dictionary.clone() }
            }
            Data::Constant(_) | Data::Null => self.data.clone(),
        };
        Self { len: rows.count(), data, nulls: self.nulls.as_ref().map(|nulls| rows.pick(nulls)) }
    }

    /// The given rows, in any order and with repeats. Strings and dictionaries stay shared.
    pub fn take(&self, rows: &[u32]) -> Self {
        self.pick(rows)
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        if rows.len() == self.len { self.clone() } else { self.pick(rows) }
    }

    /// The same values, neither as a dictionary nor as a constant. `Data::Null` stays.
    pub fn flatten(&self) -> Self {
        match &self.data {
            Data::Dictionary { dictionary, .. } if dictionary.values.len == 0 => Self::null(self.len),
            Data::Dictionary { codes, dictionary } => dictionary.values.take(codes).with_nulls(self.nulls.clone()),
            Data::Constant(value) => value.pick(Repeat(self.len)).with_nulls(self.nulls.clone()),
            _ => self.clone(),
        }
    }

    /// The same values, flat or as a constant.
    pub fn without_dictionary(&self) -> Self {
        if matches!(self.data, Data::Dictionary { .. }) { self.flatten() } else { self.clone() }
    }

    /// The first row's value, as a constant of `len` rows.
    pub fn repeat(&self, len: usize) -> Self {
        match &self.data {
            _ if self.get(0) == Scalar::Null => Self::null(len),
            Data::Constant(_) => Self { len, data: self.data.clone(), nulls: None },
            _ => Self {
                len,
                data: Data::Constant(Rc::new(Self { nulls: None, ..self.slice(0..1).flatten() })),
                nulls: None,
            },
        }
    }

    /// A vector of `len` rows, in which each part's values go to the rows given with it. Other rows are NULL.
    pub fn interleave(parts: &[(&[u32], Self)], len: usize) -> Self {
        let mut sources = vec![u32::MAX; len];
        let mut values = Vec::with_capacity(parts.len());
        let mut count = 0;
        for (rows, part) in parts.iter().filter(|(rows, part)| !rows.is_empty() && !matches!(part.data, Data::Null)) {
            let is_single = matches!(part.data, Data::Constant(_)) && part.nulls.is_none();
            let step = u32::from(!is_single);
            (0..).zip(*rows).for_each(|(offset, &row)| sources[row as usize] = count + offset * step);
            values.push(if is_single { part.slice(0..1).flatten() } else { part.flatten() });
            count += if is_single { 1 } else { part.len as u32 };
        }
        let nulls =
            sources.contains(&u32::MAX).then(|| Rc::new(sources.iter().map(|&source| source == u32::MAX).collect()));
        sources.iter_mut().for_each(|source| *source = (*source).min(count.saturating_sub(1)));
        match values.as_slice() {
            [] => Self::null(len),
            [only] => only.take(&sources).with_nulls(nulls),
            _ => Self::concat(&values).take(&sources).with_nulls(nulls),
        }
    }

    /// The values of `other` in the rows where `is_other` is set, and these elsewhere.
    pub fn blend(&self, other: &Self, is_other: &[bool]) -> Self {
        let own = self.flatten();
        if let (Data::Decimal(_), Data::Constant(value), None) = (&own.data, &other.data, &other.nulls) {
            // Its scale may differ, and is best adjusted once.
            let rows =
                mask::choose(&(0..self.len as u32).collect::<Vec<_>>(), &vec![self.len as u32; self.len], is_other);
            return Self::concat(&[own, Self::clone(value)]).take(&rows);
        }
        let other = other.flatten();
        let data = match (&own.data, &other.data) {
            (Data::Int(own), Data::Int(other)) => Data::Int(Rc::new(mask::choose(own, other, is_other))),
            (Data::Float(own), Data::Float(other)) => Data::Float(Rc::new(mask::choose(own, other, is_other))),
            (data, Data::Null) | (Data::Null, data) => data.clone(),
            _ => {
                let rows = (0..).zip(is_other).map(|(row, &is_other)| row + u32::from(is_other) * self.len as u32);
                return Self::concat(&[own, other]).take(&rows.collect::<Vec<_>>());
            }
        };
        let nulls = match (own.null_mask(), other.null_mask()) {
            (None, None) => None,
            (own, other) => {
                let [own, other] = [own, other].map(|nulls| nulls.unwrap_or_else(|| Rc::new(vec![false; self.len])));
                Some(Rc::new(mask::choose(&own, &other, is_other)))
            }
        };
        Self { len: self.len, data, nulls }
    }

    /// With `values` in the given rows.
    pub fn replacing(self, rows: &[u32], values: Self) -> Self {
        if rows.is_empty() {
            return self;
        }
        let mut is_kept = vec![true; self.len];
        rows.iter().for_each(|&row| is_kept[row as usize] = false);
        let kept = mask::selection(&is_kept);
        Self::interleave(&[(&kept, self.take(&kept)), (rows, values)], self.len)
    }

    /// Also makes NULL the rows where `nulls` is set.
    pub fn with_nulls(mut self, nulls: Option<Rc<Vec<bool>>>) -> Self {
        self.nulls = mask::union(self.nulls, nulls);
        self
    }

    /// Every NULL row, those of `Data::Null` and of NULL dictionary entries included.
    pub fn null_mask(&self) -> Option<Rc<Vec<bool>>> {
        match &self.data {
            Data::Null => Some(Rc::new(vec![true; self.len])),
            Data::Dictionary { codes, dictionary } => {
                let entries = dictionary.values.null_mask().map(|entries| codes.as_slice().pick(&entries));
                mask::union(self.nulls.clone(), entries)
            }
            _ => self.nulls.clone(),
        }
    }

    /// The rows of all parts, in order. Strings are copied, so the result keeps no large buffer alive; only a
    /// dictionary that all parts share stays shared.
    pub fn concat(parts: &[Self]) -> Self {
        let len = parts.iter().map(|part| part.len).sum();
        if let Some(joined) = concat_alike(parts, len) {
            return joined;
        }
        let Some(kind) = parts.iter().filter_map(Self::kind).reduce(|a, b| if a == Kind::Bytes { b } else { a }) else {
            return Self::null(len);
        };
        let mut builder = VectorBuilder::with_capacity(kind, len);
        for part in parts {
            interrupts::check();
            (0..part.len).for_each(|row| builder.push(part.get(row)));
        }
        builder.finish()
    }

    /// The kind that the vector's form shows. A `numeric` that is held as bytes shows `Kind::Bytes`.
    pub fn kind(&self) -> Option<Kind> {
        match &self.data {
            Data::Int(_) => Some(Kind::Int),
            Data::Float(_) => Some(Kind::Float),
            Data::Decimal(_) | Data::WideDecimal(_) => Some(Kind::Numeric),
            Data::Bytes(_) => Some(Kind::Bytes),
            Data::Dictionary { dictionary, .. } => dictionary.values.kind(),
            Data::Constant(value) => value.kind(),
            Data::Null => None,
        }
    }
}

/// Joins parts that all have the first one's form, array by array.
fn concat_alike(parts: &[Vector], len: usize) -> Option<Vector> {
    macro_rules! joined {
        ($form:pat $(if $same:expr)? => $array:expr) => {{
            let mut joined = Vec::with_capacity(len);
            for part in parts {
                interrupts::check();
                match &part.data {
                    $form $(if $same)? => joined.extend_from_slice($array),
                    _ => return None,
                }
            }
            Rc::new(joined)
        }};
    }
    let data = match &parts.first()?.data {
        Data::Int(_) => Data::Int(joined!(Data::Int(values) => values)),
        Data::Float(_) => Data::Float(joined!(Data::Float(values) => values)),
        Data::Decimal(_) => Data::Decimal(concat_decimals(parts, len)?),
        Data::Bytes(_) => Data::Bytes(concat_strings(parts)?),
        Data::Dictionary { dictionary: first, .. } => Data::Dictionary {
            codes: joined!(Data::Dictionary { codes, dictionary } if dictionary.id == first.id => codes),
            dictionary: first.clone(),
        },
        _ => return None,
    };
    let nulls = parts.iter().any(|part| part.nulls.is_some()).then(|| {
        let mut nulls = Vec::with_capacity(len);
        for part in parts {
            match &part.nulls {
                Some(own) => nulls.extend_from_slice(own),
                None => nulls.resize(nulls.len() + part.len, false),
            }
        }
        Rc::new(nulls)
    });
    Some(Vector { len, data, nulls })
}

fn concat_strings(parts: &[Vector]) -> Option<Bytes> {
    let parts = parts.iter().map(|part| if let Data::Bytes(values) = &part.data { Some(values) } else { None });
    let parts: Vec<_> = parts.collect::<Option<_>>()?;
    let rows = parts.iter().map(|part| part.spans.len()).sum();
    let (mut spans, mut buffer) = (Vec::with_capacity(rows), Vec::new());
    for part in parts {
        let first = spans.len();
        spans.extend_from_slice(&part.spans);
        move_strings(&part.buffer, &mut spans[first..], &mut buffer);
    }
    Some(Bytes { spans: Rc::new(spans), buffer: Rc::new(buffer) })
}

fn concat_decimals(parts: &[Vector], len: usize) -> Option<Decimal<i64>> {
    let parts = parts.iter().map(|part| if let Data::Decimal(values) = &part.data { Some(values) } else { None });
    let parts: Vec<_> = parts.collect::<Option<_>>()?;
    let scale = parts.iter().map(|part| part.scale).max()?;
    let is_uniform = parts.iter().all(|part| part.scale == scale && part.shown.is_none());
    let (mut units, mut shown) = (Vec::with_capacity(len), Vec::new());
    for part in parts {
        interrupts::check();
        let start = units.len();
        units.extend_from_slice(&part.units);
        if part.scale < scale {
            let factor = 10i64.checked_pow((scale - part.scale).into())?;
            units[start..].iter_mut().try_for_each(|units| units.checked_mul(factor).map(|scaled| *units = scaled))?;
        }
        match &part.shown {
            Some(own) => shown.extend_from_slice(own),
            None if !is_uniform => shown.resize(units.len(), part.scale),
            None => {}
        }
    }
    Some(Decimal { units: Rc::new(units), scale, shown: (!is_uniform).then(|| Rc::new(shown)) })
}

impl Batch {
    pub fn take(&self, rows: &[u32]) -> Self {
        Self { len: rows.len(), columns: self.columns.iter().map(|column| column.take(rows)).collect() }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self { len: rows.len(), columns: self.columns.iter().map(|column| column.slice(rows.clone())).collect() }
    }
}
