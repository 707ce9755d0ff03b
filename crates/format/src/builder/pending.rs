//! The values of one column that are not yet in a block.

use std::ops::Range;

use ao_vector::numeric::{self, MAX_SCALE, to_decimal};
use ao_vector::{Data, Kind, Scalar, Vector};

use crate::block::MAX_SHARED_BLOCK_BYTES;
use crate::encoding::texts::Texts;

/// What a value that is not a string counts for.
pub const NUMBER_BYTES: usize = 8;

/// In place of a scale: the row's numeric is not a scaled integer, and its word is its number among those.
const UNSCALED: u8 = u8::MAX;

/// No row of the vector adds more than this to [`Pending::string_bytes`].
pub fn most_bytes(vector: &Vector) -> usize {
    /// Of a decimal of 128 bits in PostgreSQL's form, with room to spare.
    const DECIMAL_BYTES: usize = 32;

    match &vector.data {
        Data::Int(_) | Data::Float(_) | Data::Null => 0,
        Data::Decimal(values) if values.scale <= MAX_SCALE => 0,
        Data::Bytes(_) => vector.longest_string(),
        Data::Constant(value) => most_bytes(value),
        Data::Dictionary { dictionary, .. } if matches!(dictionary.values.data, Data::Bytes(_)) => {
            vector.longest_string()
        }
        Data::Dictionary { dictionary, .. } => most_bytes(&dictionary.values),
        Data::Decimal(_) | Data::WideDecimal(_) => DECIMAL_BYTES,
    }
}

pub struct Pending {
    pub kind: Kind,
    /// For each row: an integer, the bits of a float, the units of a decimal, or the end of a string in `bytes`.
    /// Zero for a NULL number.
    pub words: Vec<i64>,
    pub nulls: Vec<u32>,
    bytes: Vec<u8>,
    /// For each row of a numeric column.
    pub scales: Vec<u8>,
    /// The ends in `bytes` of the numerics that are not scaled integers.
    unscaled: Vec<usize>,
}

impl Pending {
    pub fn new(kind: Kind) -> Self {
        Self { kind, words: Vec::new(), nulls: Vec::new(), bytes: Vec::new(), scales: Vec::new(), unscaled: Vec::new() }
    }

    pub fn rows(&self) -> usize {
        self.words.len()
    }

    /// The size of the values that are kept as bytes.
    pub fn string_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn raw_bytes(&self) -> usize {
        self.bytes.len() + if self.kind == Kind::Bytes { 0 } else { NUMBER_BYTES * self.rows() }
    }

    pub fn has_unscaled(&self) -> bool {
        !self.unscaled.is_empty()
    }

    pub fn memory(&self) -> usize {
        let words = self.words.capacity() + self.unscaled.capacity();
        8 * words + 4 * self.nulls.capacity() + self.bytes.capacity() + self.scales.capacity()
    }

    /// Returns how much `string_bytes` grew.
    #[inline]
    pub fn push(&mut self, value: Scalar<'_>) -> usize {
        match (self.kind, value) {
            (Kind::Int, Scalar::Int(value)) => self.words.push(value),
            (Kind::Float, Scalar::Float(value)) => self.words.push(value.to_bits() as i64),
            (Kind::Bytes, Scalar::Bytes(value)) => {
                self.bytes.extend_from_slice(value);
                self.words.push(self.bytes.len() as i64);
                return value.len();
            }
            (_, Scalar::Null) => self.push_null(),
            _ => return self.push_numeric(value),
        }
        0
    }

    /// As [`Self::push`] for each of some rows of a vector.
    pub fn extend(&mut self, vector: &Vector, rows: Range<usize>) -> usize {
        let (first, bytes) = (self.rows(), self.bytes.len());
        let nulls = vector.nulls.as_ref().map(|nulls| &nulls[rows.clone()]).filter(|nulls| nulls.contains(&true));
        match (self.kind, &vector.data) {
            (Kind::Int, Data::Int(values)) => self.words.extend_from_slice(&values[rows]),
            (Kind::Float, Data::Float(values)) => self.words.extend(values[rows].iter().map(|it| it.to_bits() as i64)),
            (Kind::Numeric, Data::Decimal(values)) if values.shown.is_none() && values.scale <= MAX_SCALE => {
                self.words.extend_from_slice(&values.units[rows]);
                self.scales.resize(self.words.len(), values.scale);
            }
            (Kind::Bytes, Data::Bytes(values)) => self.extend_strings(rows.map(|row| values.get(row)), nulls),
            (Kind::Bytes, Data::Dictionary { codes, dictionary })
                if let (Data::Bytes(entries), None) = (&dictionary.values.data, &dictionary.values.nulls) =>
            {
                self.extend_strings(codes[rows].iter().map(|&code| entries.get(code as usize)), nulls);
            }
            _ => return rows.map(|row| self.push(vector.get(row))).sum(),
        }
        for (row, _) in (first..).zip(nulls.unwrap_or_default()).filter(|(_, is_null)| **is_null) {
            self.nulls.push(row as u32);
            self.scales.get_mut(row).into_iter().for_each(|scale| *scale = 0);
            if self.kind != Kind::Bytes {
                self.words[row] = 0;
            }
        }
        self.bytes.len() - bytes
    }

    #[inline]
    fn extend_strings<'a>(&mut self, values: impl Iterator<Item = &'a [u8]>, nulls: Option<&[bool]>) {
        self.words.extend(values.enumerate().map(|(row, value)| {
            match value {
                _ if nulls.is_some_and(|nulls| nulls[row]) => {}
                [only] => self.bytes.push(*only),
                _ => self.bytes.extend_from_slice(value),
            }
            self.bytes.len() as i64
        }));
    }

    fn push_null(&mut self) {
        self.nulls.push(self.rows() as u32);
        self.words.push(if self.kind == Kind::Bytes { self.bytes.len() as i64 } else { 0 });
        if self.kind == Kind::Numeric {
            self.scales.push(0);
        }
    }

    fn push_numeric(&mut self, value: Scalar<'_>) -> usize {
        let decimal = match (self.kind, value) {
            (Kind::Numeric, Scalar::Bytes(payload)) => to_decimal(payload),
            (Kind::Numeric, Scalar::Decimal { units, scale }) => Some((units, scale)),
            (kind, _) => panic!("a column of kind {kind:?} was given a value of another kind"),
        };
        if let Some((units, scale @ ..=MAX_SCALE)) = decimal
            && let Ok(units) = i64::try_from(units)
        {
            self.words.push(units);
            self.scales.push(scale);
            return 0;
        }
        let start = self.bytes.len();
        numeric::append(value, &mut self.bytes);
        self.words.push(self.unscaled.len() as i64);
        self.scales.push(UNSCALED);
        self.unscaled.push(self.bytes.len());
        self.bytes.len() - start
    }

    pub fn get(&self, row: usize) -> Scalar<'_> {
        if self.nulls.binary_search(&(row as u32)).is_ok() {
            return Scalar::Null;
        }
        let word = self.words[row];
        match self.kind {
            Kind::Int => Scalar::Int(word),
            Kind::Float => Scalar::Float(f64::from_bits(word as u64)),
            Kind::Bytes => Scalar::Bytes(&self.bytes[self.string_start(row)..word as usize]),
            Kind::Numeric if self.scales[row] == UNSCALED => {
                let start = (word as usize).checked_sub(1).map_or(0, |before| self.unscaled[before]);
                Scalar::Bytes(&self.bytes[start..self.unscaled[word as usize]])
            }
            Kind::Numeric => Scalar::Decimal { units: word.into(), scale: self.scales[row] },
        }
    }

    fn string_start(&self, row: usize) -> usize {
        row.checked_sub(1).map_or(0, |before| self.words[before] as usize)
    }

    /// How much the last row adds to `raw_bytes`, at most.
    pub fn last_row_bytes(&self) -> usize {
        NUMBER_BYTES + if let Scalar::Bytes(value) = self.get(self.rows() - 1) { value.len() } else { 0 }
    }

    /// Takes out the first `rows`.
    pub fn take_front(&mut self, rows: usize) -> Self {
        let mut front = std::mem::replace(self, Self::new(self.kind));
        if rows == front.rows() {
            // The next block is likely to be of the same size.
            if front.raw_bytes() <= MAX_SHARED_BLOCK_BYTES / 4 {
                self.words.reserve_exact(rows);
                self.scales.reserve_exact(front.scales.len());
                self.bytes.reserve_exact(front.bytes.len() + front.bytes.len() / 8);
            }
        } else if self.kind == Kind::Bytes {
            // The rest stays in its buffer, since it may be huge.
            let cut = front.string_start(rows);
            self.bytes = std::mem::take(&mut front.bytes);
            front.bytes = self.bytes.drain(..cut).as_slice().to_vec();
            self.words = front.words.drain(rows..).map(|end| end - cut as i64).collect();
            let later_nulls = front.nulls.drain(front.nulls.partition_point(|&row| (row as usize) < rows)..);
            self.nulls = later_nulls.map(|row| row - rows as u32).collect();
        } else {
            let all = std::mem::replace(&mut front, Self::new(self.kind));
            for row in 0..all.rows() {
                if row < rows { &mut front } else { &mut *self }.push(all.get(row));
            }
        }
        front
    }

    /// Every row as a string: a NULL is empty, and a numeric is in PostgreSQL's form.
    pub fn take_texts(&mut self) -> Texts {
        if self.kind == Kind::Bytes {
            return Texts::new(std::mem::take(&mut self.bytes), self.words.iter().map(|&end| end as u32));
        }
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        for row in 0..self.rows() {
            numeric::append(self.get(row), &mut bytes);
            ends.push(bytes.len() as u32);
        }
        Texts::new(bytes, ends.into_iter())
    }

    /// The rows that are not NULL.
    pub fn present_rows(&self) -> Vec<u32> {
        let mut present = Vec::with_capacity(self.rows() - self.nulls.len());
        let mut start = 0;
        for &null in self.nulls.iter().chain(&[self.rows() as u32]) {
            present.extend(start..null);
            start = null + 1;
        }
        present
    }
}
