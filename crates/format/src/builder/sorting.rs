//! Writes a segment file whose rows may end up in another order than they came in.
//!
//! Rows are encoded as they come, into a draft, so that they take little memory and can be looked up. Unless they came
//! in order, the draft is then read back in the right one.

use std::rc::Rc;

use ao_vector::{BATCH_ROWS, Batch, Scalar, Sorting, VectorBuilder, interrupts};

use super::{Sealed, SegmentBuilder};
use crate::{
    ColumnSpec, Damage, Identity, KeyColumn, Orientation, Section, Segment, SegmentReader, Source, permutation,
};

/// About this much of the draft is decoded at once.
const PASS_BYTES: usize = 48 << 20;
/// What a decoded value takes, besides the bytes of a string.
const VALUE_BYTES: usize = 8;

/// Which of the file's row numbers each row has.
#[derive(Clone, Copy)]
pub enum Numbering<'a> {
    /// They ascend in the order that the rows came in.
    Ascending,
    /// For each row as it came, the rank of its number.
    Ranked(&'a [u32]),
    /// Nobody knows them, so they may ascend in whatever order the rows end up in.
    Free,
}

pub struct SortingBuilder {
    draft: SegmentBuilder,
    /// Absent if the draft is the file.
    plan: Option<Box<Plan>>,
}

struct Plan {
    specs: Vec<ColumnSpec>,
    hidden: Vec<(Identity, ColumnSpec)>,
    key: Vec<KeyColumn>,
    /// For each column, its values if it is part of the key.
    key_values: Vec<Option<VectorBuilder>>,
    /// Of all the rows up to each, when decoded.
    sizes: Vec<usize>,
    size: usize,
}

impl SortingBuilder {
    /// Each pass reads all of the draft, so a sorted file has only so many.
    pub const MOST_RAW_BYTES: usize = 512 << 20;

    /// Without a `key`, rows must come in the order of their numbers. An empty one puts them in that order.
    pub fn new(
        orientation: Orientation,
        specs: Vec<ColumnSpec>,
        hidden: Vec<(Identity, ColumnSpec)>,
        key: Option<Vec<KeyColumn>>,
    ) -> Self {
        let Some(key) = key else {
            return Self { draft: SegmentBuilder::with_hidden(orientation, specs, hidden), plan: None };
        };
        let drafted = specs.iter().map(|spec| ColumnSpec::new(spec.kind)).collect();
        let mut key_values: Vec<_> = (0..specs.len() + hidden.len()).map(|_| None).collect();
        for &KeyColumn { attribute, .. } in &key {
            key_values[attribute] = Some(VectorBuilder::new(specs[attribute].kind));
        }
        let draft = SegmentBuilder::with_hidden(orientation, drafted, hidden.clone());
        Self { draft, plan: Some(Box::new(Plan { specs, hidden, key, key_values, sizes: Vec::new(), size: 0 })) }
    }

    /// As [`SegmentBuilder::push`].
    #[inline]
    pub fn push(&mut self, column: usize, value: Scalar<'_>) {
        self.draft.push(column, value);
        if let Some(plan) = &mut self.plan {
            plan.size += VALUE_BYTES + if let Scalar::Bytes(bytes) = value { bytes.len() } else { 0 };
            plan.key_values[column].iter_mut().for_each(|values| values.push(value));
        }
    }

    #[inline]
    pub fn end_row(&mut self) {
        self.draft.end_row();
        self.plan.iter_mut().for_each(|plan| plan.sizes.push(plan.size));
    }

    pub fn append(&mut self, batch: &Batch) {
        if self.plan.is_none() {
            return self.draft.append(batch);
        }
        for row in 0..batch.len {
            batch.columns.iter().enumerate().for_each(|(column, vector)| self.push(column, vector.get(row)));
            self.end_row();
        }
    }

    /// Whether more rows would make sorting too slow.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.size >= Self::MOST_RAW_BYTES)
    }

    #[inline]
    pub fn memory(&self) -> usize {
        let of_plan = |plan: &Plan| {
            let values = plan.key.iter().filter_map(|column| plan.key_values[column.attribute].as_ref());
            size_of_val(&*plan.sizes) + values.map(VectorBuilder::bytes).sum::<usize>()
        };
        self.draft.memory() + self.plan.as_deref().map_or(0, of_plan)
    }

    pub fn raw_bytes(&self) -> u64 {
        self.draft.raw_bytes()
    }

    /// A value of one of the rows so far, counted as they came.
    pub fn value(&mut self, column: usize, row: u32) -> Scalar<'_> {
        self.draft.value(column, row)
    }

    /// Rows that tie are left in the order of their numbers.
    pub fn finish(self, numbering: Numbering<'_>) -> Sealed {
        let Self { draft, plan } = self;
        let Some(mut plan) = plan else {
            assert!(!matches!(numbering, Numbering::Ranked(_)), "rows came out of order");
            return draft.finish();
        };
        let order = plan.order(numbering);
        let mut builder = if order.is_sorted() && draft.specs.starts_with(&plan.specs) {
            draft
        } else {
            plan.copy(draft, &order).expect("a file that was just written")
        };
        if !plan.key.is_empty() {
            builder.add_section(0, Section::SORT_KEY, KeyColumn::to_bytes(&plan.key));
        }
        let ranks = match numbering {
            Numbering::Ascending => order,
            Numbering::Ranked(ranks) => order.iter().map(|&row| ranks[row as usize]).collect(),
            Numbering::Free => Vec::new(),
        };
        if !ranks.is_sorted() {
            builder.attach(permutation::write(&ranks));
        }
        builder.finish()
    }
}

impl Plan {
    /// For each position in the file, the row that goes there.
    fn order(&mut self, numbering: Numbering<'_>) -> Vec<u32> {
        let mut sorting = Sorting::new(self.sizes.len());
        for column in &self.key {
            if let Some(values) = self.key_values[column.attribute].take().filter(|_| sorting.has_ties()) {
                column.sort(self.specs[column.attribute].kind, &values.finish(), &mut sorting);
            }
        }
        if let (Numbering::Ranked(ranks), true) = (numbering, sorting.has_ties()) {
            sorting.by_ranks(&ranks.iter().map(|&rank| rank.into()).collect::<Vec<_>>());
        }
        sorting.into_rows()
    }

    fn size_of(&self, row: u32) -> usize {
        self.sizes[row as usize] - row.checked_sub(1).map_or(0, |before| self.sizes[before as usize])
    }

    fn copy(&self, draft: SegmentBuilder, order: &[u32]) -> Result<SegmentBuilder, Damage> {
        let mut builder = SegmentBuilder::with_hidden(draft.orientation, self.specs.clone(), self.hidden.clone());
        let mut source = draft.finish().into_bytes();
        let len = source.len() as u64;
        let mut reader = SegmentReader::new(Rc::new(Segment::open(&mut source, len)?));
        let (mut rest, mut places) = (order, vec![0; order.len()]);
        while !rest.is_empty() {
            let mut size = 0;
            let is_beyond = |&row: &u32| {
                let is_beyond = size >= PASS_BYTES;
                size += self.size_of(row);
                is_beyond
            };
            let count = if self.size < PASS_BYTES { None } else { rest.iter().position(is_beyond) };
            let pass;
            (pass, rest) = rest.split_at(count.unwrap_or(rest.len()));
            let values = read_rows(&mut reader, &mut source, pass, &mut places)?;
            for rows in pass.chunks(BATCH_ROWS) {
                interrupts::check();
                builder.append(&values.take(&rows.iter().map(|&row| places[row as usize]).collect::<Vec<_>>()));
            }
        }
        Ok(builder)
    }
}

/// Some rows of a file, in the file's order. Notes in `places` where in the batch each of them is.
fn read_rows(
    reader: &mut SegmentReader,
    source: &mut dyn Source,
    rows: &[u32],
    places: &mut [u32],
) -> Result<Batch, Damage> {
    let mut is_wanted = vec![false; places.len()];
    rows.iter().for_each(|&row| is_wanted[row as usize] = true);
    let picked = ao_vector::mask::selection(&is_wanted);
    picked.iter().zip(0..).for_each(|(&row, place)| places[row as usize] = place);
    let some = (picked.len() < places.len()).then_some(&*picked);
    let columns = (0..reader.segment().columns()).map(|column| {
        interrupts::check();
        reader.read(source, column, 0..places.len() as u32, some)
    });
    Ok(Batch { len: rows.len(), columns: columns.collect::<Result<_, _>>()? })
}
