//! The dictionary of a column's strings, which grows as blocks are encoded.

use std::hash::BuildHasher;

use foldhash::fast::{FixedState, RandomState};
use hashbrown::{HashSet, HashTable};

use super::texts::{Head, Texts};
use crate::ROW_ALIGNMENT;

const MAX_ENTRIES: usize = 65_535;
const MAX_BYTES: usize = 2 << 20;

/// Up to this many short entries are taken on trust, since a small block cannot show how often they will repeat.
const TRIAL_ENTRIES: usize = 256;
const TRIAL_BYTES: usize = 16 << 10;

/// A short block shows few of its values' repeats. So one in so many of the first values declined is remembered.
const DECLINED_SHARE: u32 = 16;
const MOST_DECLINED: usize = 256;

/// All of a string of up to sixteen bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ShortString {
    head: Head,
    len: u32,
}

#[derive(Default)]
pub struct DictionaryWriter {
    pub entries: Texts,
    keys: Vec<ShortString>,
    codes: HashTable<u16>,
    hasher: RandomState,
    /// Their hashes.
    declined: HashSet<u32, FixedState>,
}

#[inline(always)]
fn hash(hasher: &RandomState, key: ShortString, text: &[u8]) -> u64 {
    if key.len <= 16 { hasher.hash_one(key.head ^ Head::from(key.len)) } else { hasher.hash_one(text) }
}

impl DictionaryWriter {
    pub fn memory(&self) -> usize {
        let tables = self.codes.allocation_size() + self.declined.allocation_size();
        self.entries.memory() + size_of::<ShortString>() * self.keys.capacity() + tables
    }

    /// The codes of the strings in `rows`, and zero elsewhere. Declines, and adds no entry, if too many are new.
    pub fn encode(&mut self, texts: &Texts, rows: &[u32]) -> Option<Vec<i64>> {
        let known = self.entries.len();
        let codes = self.intern_all(texts, rows);
        if codes.is_none() && known == 0 {
            *self = Self { declined: std::mem::take(&mut self.declined), ..Self::default() };
        } else if codes.is_none() {
            for code in known..self.entries.len() {
                let hash = hash(&self.hasher, self.keys[code], self.entries.get(code));
                _ = self.codes.find_entry(hash, |&other| usize::from(other) == code).map(|entry| entry.remove());
            }
            self.keys.truncate(known);
            self.entries.truncate(known);
        }
        codes
    }

    fn intern_all(&mut self, texts: &Texts, rows: &[u32]) -> Option<Vec<i64>> {
        let known = self.entries.len();
        let mut codes = vec![0; texts.len()];
        let (mut runs, mut previous) = (0, None);
        for &row in rows {
            let code = self.intern(texts, row as usize)?;
            runs += usize::from(previous != Some(code));
            previous = Some(code);
            codes[row as usize] = code.into();
        }
        let added = self.entries.len() - known;
        // While the dictionary is small, most values are new even in a column that it will hold whole.
        let eighths_new = if known < MAX_ENTRIES / 4 { 7 } else { 4 };
        // Values that repeat only next to each other are better off as runs, unless those are long.
        let repeats = |new: usize| new * 8 <= runs * eighths_new || new * 16 <= rows.len();
        let is_on_trial = self.entries.len() <= TRIAL_ENTRIES && self.entries.size() <= TRIAL_BYTES;
        let is_short = texts.len() < ROW_ALIGNMENT as usize / 2;
        (repeats(added) || is_on_trial || is_short && repeats(added.saturating_sub(self.count_returning(known))))
            .then_some(codes)
    }

    /// About how many of the entries from `first` on have been declined before. They count as declined from now on.
    fn count_returning(&mut self, first: usize) -> usize {
        let hashes =
            (first..self.entries.len()).map(|code| FixedState::default().hash_one(self.entries.get(code)) as u32);
        let sample = hashes.filter(|hash| hash.is_multiple_of(DECLINED_SHARE));
        let (returning, new): (Vec<u32>, Vec<u32>) = sample.partition(|hash| self.declined.contains(hash));
        self.declined.extend(new.into_iter().take(MOST_DECLINED - self.declined.len()));
        returning.len() * DECLINED_SHARE as usize
    }

    #[inline(always)]
    fn intern(&mut self, texts: &Texts, row: usize) -> Option<u16> {
        let text = texts.get(row);
        let key = ShortString { head: texts.head(row), len: text.len() as u32 };
        let hash = hash(&self.hasher, key, text);
        for &code in self.codes.iter_hash(hash) {
            if self.keys[usize::from(code)] == key && (key.len <= 16 || self.entries.get(code.into()) == text) {
                return Some(code);
            }
        }
        self.insert(hash, key, text)
    }

    #[inline(never)]
    fn insert(&mut self, text_hash: u64, key: ShortString, text: &[u8]) -> Option<u16> {
        if self.entries.len() == MAX_ENTRIES || self.entries.size() + text.len() > MAX_BYTES {
            return None;
        }
        let code = self.entries.len() as u16;
        self.entries.push(text);
        self.keys.push(key);
        let rehash = |&code: &u16| hash(&self.hasher, self.keys[usize::from(code)], self.entries.get(code.into()));
        self.codes.insert_unique(text_hash, code, rehash);
        Some(code)
    }
}
