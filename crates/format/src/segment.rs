//! Writes and reads segment files of plain values.

use std::ops::Range;
use std::rc::Rc;

use ao_vector::{Batch, BytesBuilder, Data, Dictionary, Kind, Scalar, Vector};

use crate::{BlockSummary, ColumnReport, ColumnSpec, Damage, Orientation, ROW_ALIGNMENT, Source};

const KINDS: [Kind; 4] = [Kind::Int, Kind::Float, Kind::Numeric, Kind::Bytes];

fn scalar(kind: Kind, bytes: &[u8]) -> Scalar<'_> {
    match (bytes.split_first(), kind) {
        (None, _) => Scalar::Null,
        (Some((_, rest)), Kind::Int) => Scalar::Int(bytemuck::pod_read_unaligned(rest)),
        (Some((_, rest)), Kind::Float) => Scalar::Float(bytemuck::pod_read_unaligned(rest)),
        (Some((_, rest)), _) => Scalar::Bytes(rest),
    }
}

pub struct SegmentBuilder {
    specs: Vec<ColumnSpec>,
    values: Vec<u8>,
    ends: Vec<u64>,
    rows: u32,
}

impl SegmentBuilder {
    pub fn new(_: Orientation, specs: Vec<ColumnSpec>) -> Self {
        Self { specs, values: Vec::new(), ends: vec![0], rows: 0 }
    }

    pub fn push(&mut self, _column: usize, value: Scalar<'_>) {
        if value != Scalar::Null {
            self.values.push(1);
        }
        match value {
            Scalar::Null => {}
            Scalar::Int(value) => self.values.extend(value.to_le_bytes()),
            Scalar::Float(value) => self.values.extend(value.to_le_bytes()),
            Scalar::Decimal { .. } => panic!("numerics must arrive as bytes"),
            Scalar::Bytes(value) => self.values.extend_from_slice(value),
        }
        self.ends.push(self.values.len() as u64);
    }

    pub fn end_row(&mut self) {
        self.rows += 1;
    }

    pub fn append(&mut self, batch: &Batch) {
        for row in 0..batch.len {
            batch.columns.iter().enumerate().for_each(|(column, vector)| self.push(column, vector.get(row)));
            self.end_row();
        }
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    pub fn raw_bytes(&self) -> u64 {
        self.values.len() as u64
    }

    pub fn memory(&self) -> usize {
        self.values.len() + self.ends.len() * 8
    }

    pub fn value(&mut self, column: usize, position: u32) -> Scalar<'_> {
        let at = position as usize * self.specs.len() + column;
        scalar(self.specs[column].kind, &self.values[self.ends[at] as usize..self.ends[at + 1] as usize])
    }

    pub fn finish(self) -> Sealed {
        let mut footer = bytemuck::cast_slice(&self.ends).to_vec();
        footer.extend(self.specs.iter().map(|spec| spec.kind as u8));
        footer.extend(bytemuck::bytes_of(&[self.values.len() as u64, self.rows.into(), self.specs.len() as u64]));
        Sealed(vec![self.values, footer])
    }
}

pub struct Sealed(Vec<Vec<u8>>);

impl Sealed {
    pub fn len(&self) -> u64 {
        self.parts().map(|part| part.len() as u64).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(Vec::as_slice)
    }
}

pub struct Segment {
    ends: u64,
    rows: u32,
    kinds: Vec<u8>,
}

impl Segment {
    pub fn open(source: &mut dyn Source, len: u64) -> Result<Segment, Damage> {
        let mut trailer = [0u64; 3];
        source.read(len - 24, bytemuck::bytes_of_mut(&mut trailer));
        let mut kinds = vec![0; trailer[2] as usize];
        source.read(len - 24 - trailer[2], &mut kinds);
        Ok(Segment { ends: trailer[0], rows: trailer[1] as u32, kinds })
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    pub fn columns(&self) -> usize {
        self.kinds.len()
    }

    pub fn kind(&self, column: usize) -> Kind {
        KINDS[usize::from(self.kinds[column])]
    }

    pub fn memory(&self) -> usize {
        self.kinds.len()
    }

    pub fn block(&self, source: &mut dyn Source, column: usize, position: u32) -> Result<BlockSummary, Damage> {
        let start = position / ROW_ALIGNMENT * ROW_ALIGNMENT;
        Ok(self.summarize(source, column, start..self.rows.min(start + ROW_ALIGNMENT)))
    }

    pub fn summary(&self, source: &mut dyn Source, column: usize) -> Result<BlockSummary, Damage> {
        Ok(self.summarize(source, column, 0..self.rows))
    }

    pub fn dictionary(&self, _: &mut dyn Source, _: usize, _: u32) -> Result<Option<Rc<Dictionary>>, Damage> {
        Ok(None)
    }

    pub fn describe(&self, _: &mut dyn Source, _: usize) -> Result<ColumnReport, Damage> {
        Ok(ColumnReport { encodings: vec!["plain"], codec: "none", ..ColumnReport::default() })
    }

    fn summarize(&self, source: &mut dyn Source, column: usize, rows: Range<u32>) -> BlockSummary {
        let lens: Vec<u64> = rows.clone().map(|row| self.extent(source, column, row)).map(|[a, b]| b - a).collect();
        let nulls = lens.iter().filter(|&&len| len == 0).count() as u32;
        BlockSummary { rows, nulls, raw_bytes: lens.iter().sum(), bounds: None, sum: None }
    }

    fn extent(&self, source: &mut dyn Source, column: usize, position: u32) -> [u64; 2] {
        let mut ends = [0u64; 2];
        let at = self.ends + 8 * (position as usize * self.columns() + column) as u64;
        source.read(at, bytemuck::bytes_of_mut(&mut ends));
        ends
    }
}

pub struct SegmentReader {
    segment: Rc<Segment>,
    value: Vec<u8>,
}

impl SegmentReader {
    pub fn new(segment: Rc<Segment>) -> Self {
        Self { segment, value: Vec::new() }
    }

    pub fn segment(&self) -> &Rc<Segment> {
        &self.segment
    }

    pub fn read(
        &mut self,
        source: &mut dyn Source,
        column: usize,
        rows: Range<u32>,
        picked: Option<&[u32]>,
    ) -> Result<Vector, Damage> {
        let positions: Vec<u32> = match picked {
            Some(picked) => picked.iter().map(|offset| rows.start + offset).collect(),
            None => rows.collect(),
        };
        let (mut nulls, mut ints, mut floats, mut bytes) = (vec![], vec![], vec![], BytesBuilder::default());
        for &position in &positions {
            let value = self.value(source, column, position)?;
            nulls.push(value == Scalar::Null);
            ints.push(if let Scalar::Int(value) = value { value } else { 0 });
            floats.push(if let Scalar::Float(value) = value { value } else { 0.0 });
            bytes.push(if let Scalar::Bytes(value) = value { value } else { &[] });
        }
        let data = match self.segment.kind(column) {
            Kind::Int => Data::Int(Rc::new(ints)),
            Kind::Float => Data::Float(Rc::new(floats)),
            _ => Data::Bytes(bytes.finish()),
        };
        Ok(Vector { len: positions.len(), data, nulls: nulls.contains(&true).then(|| Rc::new(nulls)) })
    }

    pub fn value(&mut self, source: &mut dyn Source, column: usize, position: u32) -> Result<Scalar<'_>, Damage> {
        let [start, end] = self.segment.extent(source, column, position);
        self.value.clear();
        source.append(start, (end - start) as usize, &mut self.value);
        Ok(scalar(self.segment.kind(column), &self.value))
    }

    pub fn blocks_read(&self) -> u64 {
        0
    }
}
