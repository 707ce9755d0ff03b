//! The paths of one attribute that a segment file has columns for.

use ao_vector::Kind;
use ao_vector::jsonb::{Type, key_order};

use crate::footer::Listing;
use crate::wire::{Put, Wire, ensure};
use crate::{Damage, Identity, Role};

pub const ROOT: usize = 0;
/// The most keys in a node's path.
pub const MOST_DEPTH: usize = 8;

/// In place of a type: the row was stored without this node, so any value is still in a container above it.
pub const UNSPLIT: i64 = Type::ALL.len() as i64;

/// What one of a node's columns holds. Each is NULL where it has nothing.
#[derive(Clone, Copy, PartialEq)]
pub enum Holding {
    Types,
    Strings,
    Numbers,
    /// Arrays, and what is left of objects. The root's is the attribute's own column, which has its scalars too.
    Containers,
}

impl Holding {
    pub const ALL: [Self; 4] = [Self::Types, Self::Strings, Self::Numbers, Self::Containers];

    /// Where a value of this type goes, unless the type says it all.
    #[inline]
    pub fn of(of: Type) -> Option<Self> {
        match of {
            Type::String => Some(Self::Strings),
            Type::Number => Some(Self::Numbers),
            Type::Object | Type::Array => Some(Self::Containers),
            Type::Null | Type::False | Type::True => None,
        }
    }

    pub fn kind(self) -> Kind {
        [Kind::Int, Kind::Bytes, Kind::Numeric, Kind::Bytes][self as usize]
    }

    fn role(self) -> Role {
        Role::OF_PATHS[self as usize]
    }
}

#[derive(Clone, Default)]
pub struct Node {
    pub key: Vec<u8>,
    /// All the keys that lead to it, as an identity has them.
    path: Vec<u8>,
    /// In the order of their keys.
    pub children: Vec<usize>,
    columns: [Option<usize>; 4],
}

impl Node {
    #[inline]
    pub fn column(&self, holding: Holding) -> Option<usize> {
        self.columns[holding as usize]
    }

    pub fn is_root(&self) -> bool {
        self.path.is_empty()
    }

    pub fn set_column(&mut self, holding: Holding, column: Option<usize>) {
        self.columns[holding as usize] = column;
    }

    pub fn identity(&self, attribute: usize, holding: Holding) -> Identity {
        Identity { attribute: attribute as u16, role: holding.role(), path: self.path.clone() }
    }
}

#[derive(Clone)]
pub struct Tree {
    /// Parents come before their children.
    pub nodes: Vec<Node>,
}

impl Tree {
    /// With the root alone, whose containers are in `column`.
    pub fn new(column: usize) -> Self {
        Self { nodes: vec![Node { columns: [None, None, None, Some(column)], ..Node::default() }] }
    }

    /// For each attribute, its tree if it has one. Empty if none has.
    pub fn of_file(attributes: &[Listing], hidden: &[Listing]) -> Result<Vec<Option<Self>>, Damage> {
        let (mut trees, problem) = (Vec::new(), "the paths of a jsonb column are malformed");
        for (column, Listing { identity, kind, .. }) in (attributes.len()..).zip(hidden) {
            let Some(holding) = Holding::ALL.into_iter().find(|holding| holding.role() == identity.role) else {
                continue;
            };
            let attribute = usize::from(identity.attribute);
            ensure(
                attributes.get(attribute).is_some_and(|own| own.kind == Kind::Bytes) && *kind == holding.kind(),
                problem,
            )?;
            trees.resize(attributes.len(), None);
            let tree = trees[attribute].get_or_insert_with(|| Self::new(attribute));
            let (mut path, mut node, mut depth) = (Wire(&identity.path), ROOT, 0);
            while !path.0.is_empty() {
                (node, depth) = (tree.add(node, path.bytes()?), depth + 1);
                ensure(depth <= MOST_DEPTH, problem)?;
            }
            ensure(tree.nodes[node].columns[holding as usize].replace(column).is_none(), problem)?;
        }
        let has_types = |tree: &Self| tree.nodes.iter().all(|node| node.column(Holding::Types).is_some());
        ensure(trees.iter().flatten().all(has_types), problem).map(|()| trees)
    }

    fn search(&self, parent: usize, key: &[u8]) -> Result<usize, usize> {
        self.nodes[parent].children.binary_search_by(|&child| key_order(&self.nodes[child].key, key))
    }

    pub fn child(&self, parent: usize, key: &[u8]) -> Option<usize> {
        self.search(parent, key).ok().map(|place| self.nodes[parent].children[place])
    }

    /// The child with this key, which is new unless there is one.
    pub fn add(&mut self, parent: usize, key: &[u8]) -> usize {
        let place = self.search(parent, key).unwrap_or_else(|place| {
            let (mut path, child) = (self.nodes[parent].path.clone(), self.nodes.len());
            path.put_bytes(key);
            self.nodes.push(Node { key: key.to_vec(), path, ..Node::default() });
            self.nodes[parent].children.insert(place, child);
            place
        });
        self.nodes[parent].children[place]
    }

    pub fn find(&self, keys: &[Vec<u8>]) -> Option<&Node> {
        Some(&self.nodes[keys.iter().try_fold(ROOT, |node, key| self.child(node, key))?])
    }

    /// The attribute's own comes among them.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.nodes.iter().flat_map(|node| node.columns).flatten()
    }

    pub fn memory(&self) -> usize {
        self.nodes.iter().map(|node| size_of::<Node>() + size_of::<usize>() + node.key.len() + node.path.len()).sum()
    }
}
