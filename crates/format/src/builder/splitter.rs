//! Takes the documents of a `jsonb` column apart, a block at a time, and fills the columns of their paths.

use std::ops::Range;

use ao_vector::jsonb::{Child, ContainerWriter, Type, Value, for_each_pair, key_order};
use ao_vector::{Kind, Scalar};

use super::SegmentBuilder;
use super::encoder::{Encoded, Encoder};
use super::pending::Pending;
use super::survey::Survey;
use crate::documents::{Cells, Holding, MOST_SPLIT_BYTES, ROOT, Rebuilder, Tree, UNSPLIT};
use crate::{BlockSummary, ColumnSpec, Damage, Orientation};

/// Of one attribute, and of a whole file.
const MOST_NODES: usize = 256;
const MOST_NODES_IN_FILE: usize = 2048;

/// In the tree, the attribute's own column. The others count from zero.
const OWN_COLUMN: usize = usize::MAX;

pub struct Splitter {
    orientation: Orientation,
    attribute: usize,
    spec: ColumnSpec,
    most_nodes: usize,
    survey: Survey,
    tree: Tree,
    /// A builder for each column. The NULLs after its last value are added with the next.
    columns: Vec<SegmentBuilder>,
    /// Of the documents so far.
    rows: u32,
    memory: usize,
    /// The last one that was rebuilt.
    document: Vec<u8>,
}

/// What a node has in one row.
enum Piece<'a> {
    Nothing,
    Whole(Scalar<'a>),
    /// What is left of an object, in [`Pieces::rests`].
    Rest(Range<usize>),
}

/// One document, taken apart.
#[derive(Default)]
struct Pieces<'a> {
    found: Vec<(usize, Type, Piece<'a>)>,
    rests: Vec<u8>,
    /// The pairs that have no nodes, of the objects that are being taken apart.
    left: Vec<(&'a [u8], Child<'a>)>,
}

impl<'a> Pieces<'a> {
    /// `None` for a document that would not come back byte for byte.
    fn of_document(&mut self, tree: &Tree, document: &'a [u8]) -> Option<()> {
        self.found.clear();
        self.rests.clear();
        self.left.clear();
        match Type::of(Value::of(document).filter(|_| (1..=MOST_SPLIT_BYTES).contains(&document.len()))?) {
            Type::Object => self.add_object(tree, ROOT, document)?,
            of => self.found.push((ROOT, of, Piece::Whole(Scalar::Bytes(document)))),
        }
        Some(())
    }

    fn add_object(&mut self, tree: &Tree, node: usize, object: &'a [u8]) -> Option<()> {
        let (mut children, first) = (tree.nodes[node].children.as_slice(), self.left.len());
        for_each_pair(object, |key, value| {
            while let [child, later @ ..] = children {
                let order = key_order(&tree.nodes[*child].key, key);
                if order.is_gt() {
                    break;
                }
                children = later;
                if order.is_lt() {
                    continue;
                } else if value.of == Type::Object && !tree.nodes[*child].children.is_empty() {
                    return self.add_object(tree, *child, value.bytes);
                }
                self.found.push((*child, value.of, Piece::Whole(value.scalar()?)));
                return Some(());
            }
            self.left.push((key, value));
            Some(())
        })?;
        // The root's column is NULL only for a NULL.
        let rest = if self.left.len() > first || node == ROOT {
            let (start, left) = (self.rests.len(), &self.left[first..]);
            let mut rest = ContainerWriter::object(left.len(), &mut self.rests);
            left.iter().for_each(|(key, _)| rest.push_key(key, &mut self.rests));
            self.left.drain(first..).for_each(|(_, value)| rest.push(value, &mut self.rests));
            Piece::Rest(start..self.rests.len())
        } else {
            Piece::Nothing
        };
        self.found.push((node, Type::Object, rest));
        Some(())
    }
}

#[inline]
fn fill(column: &mut SegmentBuilder, rows: u32, value: Scalar<'_>) {
    while column.rows() < rows {
        column.push(0, value);
        column.end_row();
    }
}

impl Splitter {
    /// `None` unless the attribute holds documents.
    pub fn new(orientation: Orientation, specs: &[ColumnSpec], attribute: usize) -> Option<Box<Self>> {
        let spec = Some(specs[attribute]).filter(|spec| spec.is_jsonb)?;
        Some(Box::new(Self {
            orientation,
            attribute,
            spec,
            most_nodes: MOST_NODES.min(MOST_NODES_IN_FILE / specs.iter().filter(|spec| spec.is_jsonb).count()),
            survey: Survey::new(),
            tree: Tree::new(OWN_COLUMN),
            columns: Vec::new(),
            rows: 0,
            memory: 0,
            document: Vec::new(),
        }))
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    #[inline]
    fn column(&mut self, node: usize, holding: Holding) -> &mut SegmentBuilder {
        let column = self.tree.nodes[node].column(holding).unwrap_or_else(|| self.add_column(node, holding));
        &mut self.columns[column]
    }

    #[cold]
    fn add_column(&mut self, node: usize, holding: Holding) -> usize {
        let (node, ColumnSpec { compression, level, block_bytes, .. }) = (&mut self.tree.nodes[node], self.spec);
        let spec = ColumnSpec { compression, level, block_bytes, ..ColumnSpec::new(holding.kind()) };
        let hidden = vec![(node.identity(self.attribute, holding), spec)];
        self.columns.push(SegmentBuilder::with_hidden(self.orientation, Vec::new(), hidden));
        node.set_column(holding, Some(self.columns.len() - 1));
        self.columns.len() - 1
    }

    #[inline]
    fn put(&mut self, node: usize, holding: Holding, row: u32, value: Scalar<'_>) {
        let column = self.column(node, holding);
        fill(column, row, Scalar::Null);
        column.push(0, value);
        column.end_row();
    }

    /// Takes the next block of documents, and encodes what is left of them. The summary is that of the whole ones.
    pub fn encode(&mut self, block: Pending, encoder: &mut Encoder) -> (Encoded, BlockSummary) {
        let (first_row, raw_bytes) = (self.rows, block.raw_bytes() as u64);
        let (encoded, summary) = encoder.encode(self.split(block), first_row);
        (encoded, BlockSummary { raw_bytes, bounds: summary.bounds.filter(|_| self.columns.is_empty()), ..summary })
    }

    fn split(&mut self, block: Pending) -> Pending {
        let first_row = self.rows;
        self.rows += block.rows() as u32;
        let document = |row: u32| match block.get(row as usize) {
            Scalar::Bytes(document) => Some((first_row + row, document)),
            _ => None,
        };
        let documents: Vec<_> = (0..block.rows() as u32).filter_map(document).collect();
        if self.tree.nodes.len() < self.most_nodes {
            self.survey.extend(&mut self.tree, self.most_nodes, &documents);
        }
        self.memory = self.survey.memory();
        if self.tree.nodes.len() == 1 {
            return block;
        }
        for node in 0..self.tree.nodes.len() {
            if self.tree.nodes[node].column(Holding::Types).is_none() {
                fill(self.column(node, Holding::Types), first_row, Scalar::Int(UNSPLIT));
            }
        }
        let (mut rests, mut pieces) = (Pending::new(Kind::Bytes), Pieces::default());
        let pad = |rests: &mut Pending, row: u32| {
            (rests.rows()..(row - first_row) as usize).for_each(|_| _ = rests.push(Scalar::Null));
        };
        for (row, document) in documents {
            pad(&mut rests, row);
            if pieces.of_document(&self.tree, document).is_none() {
                (0..self.tree.nodes.len()).for_each(|node| self.put(node, Holding::Types, row, Scalar::Int(UNSPLIT)));
                rests.push(Scalar::Bytes(document));
                continue;
            }
            for (node, of, piece) in &pieces.found {
                self.put(*node, Holding::Types, row, Scalar::Int(*of as i64));
                let value = match piece {
                    Piece::Nothing => continue,
                    Piece::Whole(value) => *value,
                    Piece::Rest(rest) => Scalar::Bytes(&pieces.rests[rest.clone()]),
                };
                match Holding::of(*of) {
                    _ if *node == ROOT => _ = rests.push(value),
                    Some(holding) => self.put(*node, holding, row, value),
                    None => {}
                }
            }
        }
        pad(&mut rests, self.rows);
        self.memory += self.tree.memory() + self.columns.iter().map(SegmentBuilder::memory).sum::<usize>();
        rests
    }

    /// The document of a row that has been split, given what was left of it.
    pub fn rebuild(&mut self, position: u32, rest: Scalar<'_>) -> Result<Scalar<'_>, Damage> {
        self.document.clear();
        let mut row = Row { columns: &mut self.columns, position, rest };
        let is_present = Rebuilder::new(&self.tree).write(&mut row, &mut self.document)?;
        Ok(if is_present { Scalar::Bytes(&self.document) } else { Scalar::Null })
    }

    /// The columns of the paths, with all rows.
    pub fn finish(self) -> impl Iterator<Item = SegmentBuilder> {
        self.columns.into_iter().map(move |mut column| {
            fill(&mut column, self.rows, Scalar::Null);
            column
        })
    }
}

struct Row<'a> {
    columns: &'a mut [SegmentBuilder],
    position: u32,
    rest: Scalar<'a>,
}

impl Cells for Row<'_> {
    fn get(&mut self, column: usize) -> Result<Scalar<'_>, Damage> {
        Ok(match self.columns.get_mut(column) {
            Some(column) if self.position < column.rows() => column.value(0, self.position),
            Some(_) => Scalar::Null,
            None => self.rest,
        })
    }
}
