//! Reads documents from a file that has split them.

use std::ops::Range;

use ao_vector::jsonb::Type;
use ao_vector::{BytesBuilder, Scalar, Vector};

use super::{Cells, Holding, Keys, ROOT, Rebuilder, Tree, UNSPLIT};
use crate::{Bounds, Damage, Segment, SegmentReader, Source};

/// One row of a vector for each column.
struct Row<'a> {
    vectors: &'a [Vector],
    row: usize,
}

impl Cells for Row<'_> {
    #[inline(always)]
    fn get(&mut self, column: usize) -> Result<Scalar<'_>, Damage> {
        Ok(self.vectors[column].get(self.row))
    }
}

/// One row of the file, whose values are read one by one.
struct Lookup<'a> {
    reader: &'a mut SegmentReader,
    source: &'a mut dyn Source,
    position: u32,
}

impl Cells for Lookup<'_> {
    fn get(&mut self, column: usize) -> Result<Scalar<'_>, Damage> {
        match sole_value(self.reader.segment(), self.source, column)? {
            Some(value) => Ok(Scalar::Int(value)),
            None => self.reader.stored_value(self.source, column, self.position),
        }
    }
}

/// The integer that all rows have, as most columns of types do.
fn sole_value(segment: &Segment, source: &mut dyn Source, column: usize) -> Result<Option<i64>, Damage> {
    let summary = &segment.column(source, column)?.record.summary;
    Ok(match summary.bounds {
        Some(Bounds::Int(least, greatest)) if least == greatest && summary.nulls == 0 => Some(least),
        _ => None,
    })
}

impl Tree {
    /// Without the nodes and the containers that have nothing on these paths or below them.
    fn pruned(&self, paths: &[Keys], segment: &Segment, source: &mut dyn Source) -> Result<Self, Damage> {
        let mut pruned = self.clone();
        let mut pending = vec![(ROOT, paths.iter().map(Vec::as_slice).collect::<Vec<_>>())];
        while let Some((node, paths)) = pending.pop() {
            let Some(steps) = paths.iter().map(|path| path.split_first()).collect::<Option<Vec<_>>>() else { continue };
            let mut types = |node: usize| match self.nodes[node].column(Holding::Types) {
                Some(column) => segment.summary(source, column).map(|summary| summary.bounds),
                None => Ok(None),
            };
            let mut needs_rest = types(node)? != Some(Bounds::Int(Type::Object as i64, Type::Object as i64))
                || steps.iter().any(|(key, _)| self.child(node, key).is_none());
            pruned.nodes[node].children.retain(|&child| steps.iter().any(|(key, _)| **key == self.nodes[child].key));
            for &child in &pruned.nodes[node].children {
                needs_rest |= matches!(types(child)?, Some(Bounds::Int(_, UNSPLIT..)));
                let below = steps.iter().filter(|(key, _)| **key == self.nodes[child].key);
                pending.push((child, below.map(|(_, rest)| *rest).collect()));
            }
            if !needs_rest {
                pruned.nodes[node].set_column(Holding::Containers, None);
            }
        }
        Ok(pruned)
    }

    /// Numbers the columns that the root still leads to from zero, and returns what they were.
    fn renumber(&mut self) -> Vec<usize> {
        let (mut columns, mut pending) = (Vec::new(), vec![ROOT]);
        while let Some(node) = pending.pop().map(|node| &mut self.nodes[node]) {
            pending.extend(&node.children);
            for holding in Holding::ALL {
                let column = node.column(holding);
                node.set_column(holding, column.map(|_| columns.len()));
                columns.extend(column);
            }
        }
        columns
    }
}

impl SegmentReader {
    /// As [`Self::read`], but a document may lack the keys that are neither on one of `paths` nor below its end.
    pub fn read_paths(
        &mut self,
        source: &mut dyn Source,
        column: usize,
        paths: &[Keys],
        rows: Range<u32>,
        picked: Option<&[u32]>,
    ) -> Result<Vector, Damage> {
        let segment = self.segment().clone();
        let Some(tree) = segment.tree(column) else { return self.read_stored(source, column, rows, picked) };
        let types = tree.nodes[ROOT].column(Holding::Types).expect("every node has types");
        let types = self.read_stored(source, types, rows.clone(), picked)?;
        // Rows from before the file's first split are whole, and keep their dictionary this way.
        if (0..types.len).all(|row| matches!(types.get(row), Scalar::Int(UNSPLIT))) {
            return self.read_stored(source, column, rows, picked);
        }
        let mut tree = tree.pruned(paths, &segment, source)?;
        let columns = tree.renumber();
        if let (true, Some(rest)) = (tree.nodes[ROOT].children.is_empty(), tree.nodes[ROOT].column(Holding::Containers))
        {
            return self.read_stored(source, columns[rest], rows, picked);
        }
        let len = picked.map_or(rows.len(), <[u32]>::len);
        let read = |column| Ok(self.read_stored(source, column, rows.clone(), picked)?.flatten());
        let vectors = columns.into_iter().map(read).collect::<Result<Vec<_>, Damage>>()?;
        let (mut rebuilder, mut documents) = (Rebuilder::new(&tree), BytesBuilder::with_capacity(len, 0));
        let mut nulls = Vec::with_capacity(len);
        for row in 0..len {
            let mut is_present = Ok(false);
            documents.push_with(|out| is_present = rebuilder.write(&mut Row { vectors: &vectors, row }, out));
            nulls.push(!is_present?);
        }
        Ok(Vector::of_strings(documents.finish(), nulls))
    }

    /// Puts one row's document in `out`, and says whether it has one.
    pub(crate) fn look_up_document(
        &mut self,
        source: &mut dyn Source,
        column: usize,
        position: u32,
        out: &mut Vec<u8>,
    ) -> Result<bool, Damage> {
        let segment = self.segment().clone();
        let tree = segment.tree(column).expect("the column has been split");
        out.clear();
        Rebuilder::new(tree).write(&mut Lookup { reader: self, source, position }, out)
    }
}
