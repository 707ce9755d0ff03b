//! Reads many rows by their numbers, a column at a time.

use std::rc::Rc;

use ao_format::table::{Entry, RowNumber};
use ao_vector::{BATCH_BYTES, Vector, VectorBuilder};

use super::{Fetcher, Part, PartReader};
use crate::pg::storage::relation::Relation;
use crate::pg::{Snapshot, check_for_interrupts};

pub struct Gatherer {
    fetcher: Fetcher,
    snapshot: Snapshot,
    /// Of the segment file that was read last.
    reader: Option<(Rc<Entry>, PartReader)>,
}

/// The values that have been read so far.
struct Pieces {
    /// For each column.
    vectors: Vec<Vec<Vector>>,
    /// For each row that was asked for, where it is in them.
    places: Vec<u32>,
    rows: u32,
    bytes: usize,
}

impl Pieces {
    /// `None` once they are too large for a batch.
    fn add(&mut self, rows: usize, columns: impl Iterator<Item = Vector>) -> Option<()> {
        for (pieces, vector) in self.vectors.iter_mut().zip(columns) {
            self.bytes += vector.string_bytes();
            pieces.push(vector);
        }
        self.rows += rows as u32;
        (self.bytes <= BATCH_BYTES || self.places.len() == 1).then_some(())
    }

    fn finish(self) -> Vec<Vector> {
        let is_in_order = self.places.iter().copied().eq(0..self.rows);
        let join = |mut pieces: Vec<Vector>| {
            let all = if pieces.len() == 1 { pieces.remove(0) } else { Vector::concat(&pieces) };
            if is_in_order { all } else { all.take(&self.places) }
        };
        self.vectors.into_iter().map(join).collect()
    }
}

impl Gatherer {
    pub fn new(relation: Relation, snapshot: Snapshot) -> Self {
        Self { fetcher: Fetcher::new(relation), snapshot, reader: None }
    }

    /// Some columns, in ascending order, of rows that the snapshot sees. `None` if they are too large for a batch, which
    /// a single row never is.
    pub fn read(&mut self, rows: &[RowNumber], columns: &[usize]) -> Option<Vec<Vector>> {
        if columns.is_empty() {
            return Some(Vec::new());
        }
        let (mut stored, mut others) = (Vec::with_capacity(rows.len()), Vec::new());
        self.fetcher.table.refresh();
        for (index, &row) in rows.iter().enumerate() {
            match self.fetcher.find_in_segments(row) {
                Some((entry, position)) => stored.push((entry, position, index)),
                None => others.push((row, index)),
            }
        }
        stored.sort_by_key(|(entry, position, _)| (entry.id, *position));
        let mut pieces =
            Pieces { vectors: vec![Vec::new(); columns.len()], places: vec![0; rows.len()], rows: 0, bytes: 0 };
        for of_file in stored.chunk_by(|left, right| left.0.id == right.0.id) {
            self.read_segment(of_file, columns, &mut pieces)?;
        }
        if !others.is_empty() {
            self.read_singly(&others, columns, &mut pieces)?;
        }
        Some(pieces.finish())
    }

    /// Each row is given by its segment file, its position there and its index in the request.
    fn read_segment(
        &mut self,
        mut rows: &[(Rc<Entry>, u32, usize)],
        columns: &[usize],
        into: &mut Pieces,
    ) -> Option<()> {
        let (entry, limit) = (&rows[0].0, rows[rows.len() - 1].1 + 1);
        self.reader.take_if(|(known, _)| !Rc::ptr_eq(known, entry));
        let open = || PartReader::open(&self.fetcher.table, &Part::Segment(Rc::clone(entry)), self.snapshot);
        let (_, reader) = self.reader.get_or_insert_with(|| (Rc::clone(entry), open()));
        while let Some(&(_, start, _)) = rows.first() {
            check_for_interrupts();
            let end = reader.end_within_memory(columns, start..limit);
            let (near, mut picked);
            ((near, rows), picked) = (rows.split_at(rows.partition_point(|row| row.1 < end)), Vec::new());
            for &(_, position, index) in near {
                if picked.last() != Some(&(position - start)) {
                    picked.push(position - start);
                }
                into.places[index] = into.rows + picked.len() as u32 - 1;
            }
            let span = start..start + picked[picked.len() - 1] + 1;
            let some = (picked.len() < span.len()).then_some(picked.as_slice());
            into.add(picked.len(), columns.iter().map(|&column| reader.read(column, span.clone(), some)))?;
        }
        Some(())
    }

    fn read_singly(&mut self, rows: &[(RowNumber, usize)], columns: &[usize], into: &mut Pieces) -> Option<()> {
        let descriptor = self.fetcher.table.relation.descriptor();
        let mut values: Vec<_> =
            columns.iter().map(|&column| VectorBuilder::new(descriptor.value_type(column).kind())).collect();
        for (place, &(row, index)) in (into.rows..).zip(rows) {
            check_for_interrupts();
            if values.iter().map(VectorBuilder::bytes).sum::<usize>() > BATCH_BYTES {
                return None;
            }
            let mut builders = values.iter_mut();
            self.fetcher.values(row, columns, |_, value| builders.next().into_iter().for_each(|it| it.push(value)));
            into.places[index] = place;
        }
        into.add(rows.len(), values.into_iter().map(VectorBuilder::finish))
    }
}
