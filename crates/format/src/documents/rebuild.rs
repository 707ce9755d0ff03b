//! Puts a document together from the columns of its tree.

use ao_vector::jsonb::{Child, ContainerWriter, Type, for_each_pair, key_order};
use ao_vector::{Scalar, numeric};

use super::tree::{Holding, Node, ROOT, Tree};
use super::{MOST_SPLIT_BYTES, UNSPLIT};
use crate::Damage;
use crate::wire::{damage, ensure};

const MALFORMED: &str = "the columns of a jsonb value disagree";

/// One row of a tree's columns.
pub trait Cells {
    fn get(&mut self, column: usize) -> Result<Scalar<'_>, Damage>;
}

pub struct Rebuilder<'t> {
    tree: &'t Tree,
    /// The children that the objects being written have in this row, the outermost object's first.
    present: Vec<(&'t Node, Type)>,
}

enum Pair<'a> {
    Stored(&'a Node),
    Left(&'a [u8], Child<'a>),
}

impl Pair<'_> {
    fn key(&self) -> &[u8] {
        match self {
            Self::Stored(node) => &node.key,
            Self::Left(key, _) => key,
        }
    }
}

#[inline(always)]
fn cell<'c>(cells: &'c mut impl Cells, node: &Node, holding: Holding) -> Result<Scalar<'c>, Damage> {
    node.column(holding).map_or(Ok(Scalar::Null), |column| cells.get(column))
}

/// `None` where the node has no value.
#[inline(always)]
fn type_of(cells: &mut impl Cells, node: &Node) -> Result<Option<Type>, Damage> {
    match cell(cells, node, Holding::Types)? {
        Scalar::Int(of @ 0..UNSPLIT) => Ok(Some(Type::ALL[of as usize])),
        Scalar::Int(UNSPLIT) | Scalar::Null => Ok(None),
        _ => Err(damage(MALFORMED)),
    }
}

impl<'t> Rebuilder<'t> {
    pub fn new(tree: &'t Tree) -> Self {
        Self { tree, present: Vec::new() }
    }

    /// Appends the row's document, and says whether it has one.
    pub fn write(&mut self, cells: &mut impl Cells, out: &mut Vec<u8>) -> Result<bool, Damage> {
        let (root, start) = (&self.tree.nodes[ROOT], out.len());
        self.present.clear();
        if type_of(cells, root)? == Some(Type::Object) {
            self.write_object(root, cells, out)?;
            return ensure(out.len() - start <= MOST_SPLIT_BYTES, MALFORMED).map(|()| true);
        }
        let Scalar::Bytes(whole) = cell(cells, root, Holding::Containers)? else { return Ok(false) };
        out.extend_from_slice(whole);
        Ok(true)
    }

    fn write_object(&mut self, node: &'t Node, cells: &mut impl Cells, out: &mut Vec<u8>) -> Result<(), Damage> {
        let first = self.present.len();
        for child in node.children.iter().map(|&child| &self.tree.nodes[child]) {
            self.present.extend(type_of(cells, child)?.map(|of| (child, of)));
        }
        let stored = first..self.present.len();
        match cell(cells, node, Holding::Containers)? {
            Scalar::Bytes(whole) if stored.is_empty() => out.extend_from_slice(whole),
            // An empty object is one word.
            Scalar::Bytes(rest) if rest.len() > 4 => {
                let rest = rest.to_vec();
                self.merge(first, &rest, cells, out)?;
            }
            _ => {
                let mut object = ContainerWriter::object(stored.len(), out);
                self.present[first..].iter().for_each(|(child, _)| object.push_key(&child.key, out));
                for place in stored {
                    self.write_value(self.present[place], &mut object, cells, out)?;
                }
            }
        }
        self.present.truncate(first);
        Ok(())
    }

    /// Writes the object that has the present children from `first` on, and the pairs of `rest`.
    fn merge(&mut self, first: usize, rest: &[u8], cells: &mut impl Cells, out: &mut Vec<u8>) -> Result<(), Damage> {
        let mut stored = self.present[first..].iter().peekable();
        let mut pairs = Vec::with_capacity(stored.len() + rest.len() / 16);
        let add = |key, value| {
            while let Some(&(child, _)) = stored.next_if(|(child, _)| key_order(&child.key, key).is_lt()) {
                pairs.push(Pair::Stored(child));
            }
            pairs.push(Pair::Left(key, value));
            Some(())
        };
        for_each_pair(rest, add).ok_or_else(|| damage(MALFORMED))?;
        pairs.extend(stored.map(|&(child, _)| Pair::Stored(child)));
        let (mut object, mut next) = (ContainerWriter::object(pairs.len(), out), first);
        pairs.iter().for_each(|pair| object.push_key(pair.key(), out));
        for pair in pairs {
            if let Pair::Left(_, value) = pair {
                object.push(value, out);
            } else {
                self.write_value(self.present[next], &mut object, cells, out)?;
                next += 1;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn write_value(
        &mut self,
        (node, of): (&'t Node, Type),
        object: &mut ContainerWriter,
        cells: &mut impl Cells,
        out: &mut Vec<u8>,
    ) -> Result<(), Damage> {
        object.push_with(of, out, |out| match Holding::of(of) {
            _ if of == Type::Object => self.write_object(node, cells, out),
            Some(holding) => match cell(cells, node, holding)? {
                Scalar::Null => Err(damage(MALFORMED)),
                value => {
                    numeric::append(value, out);
                    Ok(())
                }
            },
            None => Ok(()),
        })
    }
}
