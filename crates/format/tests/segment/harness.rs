//! Writes values to a segment file, and checks everything that can be read back against them.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use ao_format::{
    BlockSummary, Bounds, ColumnReport, ColumnSpec, Orientation, Sealed, Segment, SegmentBuilder, SegmentReader, Source,
};
use ao_vector::numeric::{compare, to_decimal, upscale};
use ao_vector::{Data, Kind, Vector};

use crate::samples::{Random, Value};

pub fn fill(orientation: Orientation, specs: &[ColumnSpec], columns: &[Vec<Value>]) -> SegmentBuilder {
    let mut builder = SegmentBuilder::new(orientation, specs.to_vec());
    for row in 0..columns[0].len() {
        columns.iter().enumerate().for_each(|(column, values)| builder.push(column, values[row].scalar()));
        builder.end_row();
    }
    builder
}

pub fn seal(builder: SegmentBuilder) -> Vec<u8> {
    bytes_of(builder.finish())
}

pub fn bytes_of(sealed: Sealed) -> Vec<u8> {
    let bytes = sealed.parts().collect::<Vec<_>>().concat();
    assert_eq!(bytes.len() as u64, sealed.len());
    bytes
}

/// A source that notes what is read.
pub struct Pages {
    pub bytes: Vec<u8>,
    pub touched: BTreeSet<u64>,
}

impl Source for Pages {
    fn read(&mut self, offset: u64, into: &mut [u8]) {
        self.touched.extend(offset / 8192..(offset + into.len() as u64).div_ceil(8192));
        self.bytes.read(offset, into);
    }
}

pub struct File {
    pub source: Pages,
    pub segment: Rc<Segment>,
}

pub fn values_of(vector: &Vector) -> Vec<Value> {
    (0..vector.len).map(|row| Value::of(vector.get(row))).collect()
}

impl File {
    pub fn open(mut bytes: Vec<u8>) -> Self {
        let len = bytes.len() as u64;
        let segment = Rc::new(Segment::open(&mut bytes, len).unwrap());
        Self { source: Pages { bytes, touched: BTreeSet::new() }, segment }
    }

    pub fn write(orientation: Orientation, specs: &[ColumnSpec], columns: &[Vec<Value>]) -> Self {
        Self::open(seal(fill(orientation, specs, columns)))
    }

    pub fn of_column(spec: ColumnSpec, values: &[Value]) -> Self {
        Self::write(Orientation::Column, &[spec], &[values.to_vec()])
    }

    pub fn reader(&self) -> SegmentReader {
        SegmentReader::new(self.segment.clone())
    }

    pub fn describe(&mut self, column: usize) -> ColumnReport {
        self.segment.describe(&mut self.source, column).unwrap()
    }

    pub fn blocks(&mut self, column: usize) -> Vec<BlockSummary> {
        let mut blocks = Vec::<BlockSummary>::new();
        while let position = blocks.last().map_or(0, |block| block.rows.end)
            && position < self.segment.rows()
        {
            blocks.push(self.segment.block(&mut self.source, column, position).unwrap());
        }
        blocks
    }

    /// Reads the column in every way. Single values come first, while no dictionary is loaded.
    pub fn check(&mut self, column: usize, expected: &[Value]) {
        assert_eq!(self.segment.rows() as usize, expected.len());
        let random = &mut Random(expected.len() as u64);
        let mut kept = self.reader();
        for _ in 0..expected.len().min(30) {
            let row = random.below(expected.len());
            assert_eq!(Value::of(self.reader().value(&mut self.source, column, row as u32).unwrap()), expected[row]);
        }
        for (row, value) in expected.iter().enumerate() {
            assert_eq!(&Value::of(kept.value(&mut self.source, column, row as u32).unwrap()), value, "row {row}");
        }
        self.check_read(&mut self.reader(), column, 0..expected.len(), 1, expected);
        for round in 0..24 {
            let start = random.below(expected.len() + 1);
            let end = expected.len().min(start + random.below(1 << (round % 13)) + 1);
            let reader = if round % 2 == 0 { &mut kept } else { &mut self.reader() };
            [300, 20, 2, 1].iter().for_each(|&one_in| self.check_read(reader, column, start..end, one_in, expected));
        }
        let whole = self.segment.summary(&mut self.source, column).unwrap();
        assert_eq!(whole.rows, 0..expected.len() as u32);
        let blocks = self.blocks(column);
        assert_eq!(whole.raw_bytes, blocks.iter().map(|block| block.raw_bytes).sum());
        for block in &blocks {
            let dictionary = self.segment.dictionary(&mut self.source, column, block.rows.start).unwrap();
            if let Some(shared) = dictionary {
                let vector = kept.read(&mut self.source, column, block.rows.clone(), None).unwrap();
                assert!(matches!(vector.data, Data::Dictionary { dictionary, .. } if dictionary.id == shared.id));
            }
        }
        let is_split = self.describe(column).encodings.contains(&"paths");
        for summary in blocks.iter().chain([&whole]) {
            check_summary(
                summary,
                self.segment.kind(column),
                is_split,
                &expected[summary.rows.start as usize..summary.rows.end as usize],
            );
        }
    }

    fn check_read(
        &mut self,
        reader: &mut SegmentReader,
        column: usize,
        rows: Range<usize>,
        one_in: usize,
        expected: &[Value],
    ) {
        let random = &mut Random(rows.start as u64);
        let picked: Vec<u32> = (0..rows.len() as u32).filter(|_| random.below(one_in) == 0).collect();
        let positions = rows.start as u32..rows.end as u32;
        let vector = reader.read(&mut self.source, column, positions, (one_in > 1).then_some(&picked)).unwrap();
        let wanted = picked.iter().map(|&offset| &expected[rows.start + offset as usize]);
        assert!(values_of(&vector).iter().eq(wanted), "one in {one_in} of rows {rows:?}");
        // Functions are applied to whole dictionaries, so what stands in for NULL must not pass for an entry.
        if let Data::Dictionary { dictionary, .. } = &vector.data {
            let empty = Value::Bytes(Vec::new());
            assert!(expected.contains(&empty) || !values_of(&dictionary.values).contains(&empty));
        }
    }
}

fn check_summary(summary: &BlockSummary, kind: Kind, is_split: bool, values: &[Value]) {
    let present: Vec<&Value> = values.iter().filter(|value| **value != Value::Null).collect();
    assert_eq!(summary.nulls as usize, values.len() - present.len());
    macro_rules! all {
        ($form:pat => $part:expr) => {
            present.iter().map(|value| if let $form = value { $part } else { panic!("{value:?}") }).collect::<Vec<_>>()
        };
    }
    let (mut bounds, mut sum) = (None, None);
    match (kind, summary.bounds) {
        _ if present.is_empty() => {}
        (Kind::Int, _) => {
            let ints = all!(Value::Int(int) => *int);
            bounds = Some(Bounds::Int(*ints.iter().min().unwrap(), *ints.iter().max().unwrap()));
            sum = Some(ints.into_iter().map(i128::from).sum());
        }
        (Kind::Float, Some(Bounds::Float(min, max))) => {
            let order = |left: &f64, right: &f64| left.partial_cmp(right).unwrap_or(left.is_nan().cmp(&right.is_nan()));
            let mut floats = all!(Value::Float(bits) => f64::from_bits(*bits));
            floats.sort_by(order);
            assert_eq!([order(&min, &floats[0]), order(&max, &floats[floats.len() - 1])], [Ordering::Equal; 2]);
            return assert_eq!(summary.sum, None);
        }
        (Kind::Float, other) => panic!("floats have the bounds {other:?}"),
        // Documents that have been split have no bounds.
        (Kind::Bytes, None) if is_split => {}
        (Kind::Bytes, _) => {
            let strings = all!(Value::Bytes(bytes) => bytes);
            assert_eq!(summary.raw_bytes, strings.iter().map(|string| string.len() as u64).sum());
            bounds = Some(Bounds::of_bytes(strings.iter().min().unwrap(), strings.iter().max().unwrap()));
            // A column's bounds may be inexact because of one block.
            if let (Some(Bounds::Bytes { exact, .. }), Some(Bounds::Bytes { exact: false, .. })) =
                (&mut bounds, summary.bounds)
            {
                *exact = false;
            }
        }
        // Bounds that do not claim one scale may be rounded outward.
        (Kind::Numeric, Some(Bounds::Decimal { min, max, scale, uniform: false })) => {
            for number in all!(Value::Bytes(payload) => to_decimal(payload).unwrap()) {
                assert!(compare((min.into(), scale), number).is_le() && compare((max.into(), scale), number).is_ge());
            }
            return assert_eq!(summary.sum, None);
        }
        (Kind::Numeric, _) => {
            if let Some((units, scale, uniform)) = align(all!(Value::Bytes(payload) => to_decimal(payload))) {
                let (min, max) = (*units.iter().min().unwrap(), *units.iter().max().unwrap());
                bounds = Some(Bounds::Decimal { min, max, scale, uniform });
                sum = uniform.then(|| units.into_iter().map(i128::from).sum());
            }
        }
    }
    assert_eq!((summary.bounds, summary.sum), (bounds, sum));
}

/// Numerics as 64-bit units at their greatest scale, that scale, and whether all have it.
fn align(decimals: Vec<Option<(i128, u8)>>) -> Option<(Vec<i64>, u8, bool)> {
    let decimals: Vec<_> = decimals.into_iter().collect::<Option<_>>()?;
    let scale = decimals.iter().map(|decimal| decimal.1).max()?;
    let units = decimals.iter().map(|&(units, shown)| upscale(units, scale - shown)?.try_into().ok());
    Some((units.collect::<Option<_>>()?, scale, decimals.iter().all(|decimal| decimal.1 == scale)))
}
