//! Where a sorted segment file has put its rows: a permutation from positions to ranks, and its inverse.
//!
//! Each is a hidden column of the steps from one value to the next, modulo the count of rows. A time series that is
//! sorted by its source has nearly the same step everywhere, and so takes almost no space.

use std::cell::OnceCell;
use std::ops::Range;

use ao_vector::{Data, Kind, Scalar};

use crate::column::get_or_load;
use crate::wire::{damage, ensure};
use crate::{
    ColumnSpec, Damage, Identity, Orientation, ROW_ALIGNMENT, Role, Section, Segment, SegmentBuilder, SegmentReader,
    Source,
};

/// A section has one value in this many, in full.
const ANCHOR_ROWS: u32 = 256;

const MALFORMED: &str = "the order of a segment file's rows is malformed";

/// Both columns, for rows whose numbers have these ranks.
pub fn write(ranks: &[u32]) -> SegmentBuilder {
    let (rows, mut positions) = (ranks.len() as u32, vec![0; ranks.len()]);
    ranks.iter().zip(0..).for_each(|(&rank, position)| positions[rank as usize] = position);
    let hidden = [Role::RANKS, Role::POSITIONS].map(|role| (Identity::of_rows(role), ColumnSpec::new(Kind::Int)));
    let mut builder = SegmentBuilder::with_hidden(Orientation::Column, Vec::new(), hidden.into());
    for row in 0..ranks.len() {
        for (column, values) in [ranks, &positions].into_iter().enumerate() {
            let (value, next) = (values[row], values.get(row + 1).copied().unwrap_or(values[0]));
            builder.push(column, Scalar::Int((if next < value { next + rows } else { next } - value).into()));
        }
        builder.end_row();
    }
    for (column, values) in [ranks, &positions].into_iter().enumerate() {
        let anchors = values.iter().step_by(ANCHOR_ROWS as usize).flat_map(|value| value.to_le_bytes());
        builder.add_section(column, Section::ANCHORS, anchors.collect());
    }
    builder
}

/// One of the two columns of an open file.
pub struct Permutation {
    column: usize,
    anchors: OnceCell<Vec<u32>>,
}

impl Permutation {
    /// The ranks and the positions, if the file has them.
    pub fn find(segment: &Segment) -> Result<Option<[Self; 2]>, Damage> {
        let open = |column| Self { column, anchors: OnceCell::new() };
        match [Role::RANKS, Role::POSITIONS].map(|role| segment.find(&Identity::of_rows(role))) {
            [Some(ranks), Some(positions)] => Ok(Some([ranks, positions].map(open))),
            [None, None] => Ok(None),
            _ => Err(damage(MALFORMED)),
        }
    }

    pub fn memory(&self) -> usize {
        self.anchors.get().map_or(0, |anchors| size_of_val(&**anchors))
    }

    /// Each value is below the file's count of rows.
    pub fn read(
        &self,
        reader: &mut SegmentReader,
        source: &mut dyn Source,
        range: Range<u32>,
    ) -> Result<Vec<u32>, Damage> {
        let rows = reader.segment().rows();
        let anchors = get_or_load(&self.anchors, || {
            let bytes = reader.segment().section(source, self.column, Section::ANCHORS)?.unwrap_or_default();
            let anchors: Vec<_> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
            let are_sound =
                anchors.len() as u32 == rows.div_ceil(ANCHOR_ROWS) && anchors.iter().all(|&value| value < rows);
            ensure(are_sound, MALFORMED).map(|()| anchors)
        })?;
        let (mut values, mut start) = (Vec::with_capacity(range.len()), range.start);
        while start < range.end {
            let piece = start - start % ANCHOR_ROWS..range.end.min((start + 1).next_multiple_of(ROW_ALIGNMENT));
            let steps = reader.read(source, self.column, piece.clone(), None)?.flatten();
            let (Data::Int(steps), None) = (&steps.data, &steps.nulls) else { return Err(damage(MALFORMED)) };
            ensure(steps.iter().fold(true, |all, &step| all & ((step as u64) < rows.into())), MALFORMED)?;
            let mut value = i64::from(anchors[(piece.start / ANCHOR_ROWS) as usize]);
            let (before, wanted) = steps.split_at((start - piece.start) as usize);
            value = (value + before.iter().sum::<i64>()) % i64::from(rows);
            values.extend(wanted.iter().map(|step| {
                let next = value + step;
                std::mem::replace(&mut value, if next < rows.into() { next } else { next - i64::from(rows) }) as u32
            }));
            start = piece.end;
        }
        Ok(values)
    }
}
