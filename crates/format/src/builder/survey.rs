//! Finds the paths that many documents have, from a sample and in bounded memory.

use std::hash::BuildHasher;

use ao_vector::jsonb::{Type, Value, for_each_pair};
use foldhash::fast::FixedState;
use hashbrown::HashSet;

use crate::documents::{MOST_DEPTH, ROOT, Tree};

/// A path is frequent if so many documents of a round have it.
const FREQUENT: u32 = 8;
const ROUND_DOCUMENTS: usize = 256;
/// After the first round, one document in so many is looked at.
const STRIDE: u32 = 61;

const MOST_CANDIDATES: usize = 4096;
const MOST_KEY_BYTES: usize = 128;
/// An object with more keys is taken for a map, whose keys are data.
const MOST_PAIRS: usize = 512;

pub struct Survey {
    candidates: Tree,
    /// For each candidate, its parent and how many documents of this round have it.
    counts: Vec<(usize, u32)>,
    documents: usize,
    is_first_round: bool,
}

impl Survey {
    pub fn new() -> Self {
        Self { candidates: Tree::new(0), counts: vec![(ROOT, 0)], documents: 0, is_first_round: true }
    }

    pub fn memory(&self) -> usize {
        self.counts.len() * (size_of::<(usize, u32)>() + 4 * MOST_KEY_BYTES)
    }

    /// Looks at some of a block's documents, each with its row, and adds frequent paths to `tree` up to `most` nodes.
    pub fn extend(&mut self, tree: &mut Tree, most: usize, documents: &[(u32, &[u8])]) {
        let step = documents.len().div_ceil(ROUND_DOCUMENTS) as u32 | 1;
        let step = if self.is_first_round { step } else { STRIDE };
        for (_, document) in documents.iter().filter(|(row, _)| row.is_multiple_of(step)) {
            self.documents += 1;
            self.count(ROOT, document, 0);
        }
        let mut frequent: Vec<_> = (1..self.counts.len()).filter(|&path| self.counts[path].1 >= FREQUENT).collect();
        // A parent is as frequent as its child, and stays before it.
        frequent.sort_by_key(|&path| std::cmp::Reverse(self.counts[path].1));
        let (mut nodes, mut is_varied) = (vec![None; self.counts.len()], None);
        nodes[ROOT] = Some(ROOT);
        for path in frequent {
            let (Some(parent), key) = (nodes[self.counts[path].0], &self.candidates.nodes[path].key) else { continue };
            nodes[path] = tree.child(parent, key);
            if nodes[path].is_none() && tree.nodes.len() < most && *is_varied.get_or_insert_with(|| vary(documents)) {
                nodes[path] = Some(tree.add(parent, key));
            }
        }
        if self.documents >= ROUND_DOCUMENTS / 2 {
            *self = Self { is_first_round: false, ..Self::new() };
        }
    }

    fn count(&mut self, parent: usize, object: &[u8], depth: usize) {
        if depth == MOST_DEPTH || !matches!(Value::of(object), Some(Value::Object(pairs)) if pairs.count <= MOST_PAIRS)
        {
            return;
        }
        for_each_pair(object, |key, value| {
            let has_room = self.counts.len() < MOST_CANDIDATES && key.len() <= MOST_KEY_BYTES;
            let path =
                if has_room { Some(self.candidates.add(parent, key)) } else { self.candidates.child(parent, key) };
            if let Some(path) = path {
                self.counts.resize(self.candidates.nodes.len(), (parent, 0));
                self.counts[path].1 += 1;
                if value.of == Type::Object {
                    self.count(path, value.bytes, depth + 1);
                }
            }
            Some(())
        });
    }
}

/// Whether the distinct documents have an eighth of the bytes. If not, a dictionary of whole ones does better.
fn vary(documents: &[(u32, &[u8])]) -> bool {
    let mut seen = HashSet::with_capacity_and_hasher(documents.len(), FixedState::default());
    let all = || documents.iter().map(|(_, document)| document);
    let distinct = all().filter(|document| seen.insert(FixedState::default().hash_one(document)));
    8 * distinct.map(|document| document.len()).sum::<usize>() >= all().map(|document| document.len()).sum()
}
