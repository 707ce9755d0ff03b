//! A `BTreeMap` that survives a lack of memory, which in the server is an error that unwinds.
//!
//! If `BTreeMap` cannot allocate while it splits a node, it loses entries or ends the process. So each insertion first
//! takes and frees more than a split needs: only that allocation can fail, and it leaves the map as it was.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Deref;

/// A split takes one node for each level, and a node has at most 11 entries and 12 children.
const SPLIT_ENTRIES: usize = 256;

#[derive(Clone, Debug)]
pub struct SortedMap<K, V>(BTreeMap<K, V>);

impl<K, V> SortedMap<K, V> {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V> SortedMap<K, V> {
    pub fn entry(&mut self, key: K) -> Entry<'_, K, V> {
        drop(std::hint::black_box(Vec::<(K, V, usize)>::with_capacity(SPLIT_ENTRIES)));
        self.0.entry(key)
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        match self.entry(key) {
            Entry::Occupied(mut old) => Some(old.insert(value)),
            Entry::Vacant(vacant) => {
                vacant.insert(value);
                None
            }
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.0.remove(key)
    }

    pub fn retain(&mut self, keeps: impl FnMut(&K, &mut V) -> bool) {
        self.0.retain(keeps);
    }
}

impl<K, V> Default for SortedMap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V> Deref for SortedMap<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &BTreeMap<K, V> {
        &self.0
    }
}

impl<K: Ord, V> Extend<(K, V)> for SortedMap<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(key, value)| _ = self.insert(key, value));
    }
}

impl<K: Ord, V> FromIterator<(K, V)> for SortedMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut map = Self::new();
        map.extend(pairs);
        map
    }
}
