//! The pages that no entry owns. It is derived from the directory, and never stored.

use super::{Extent, PageNumber};
use crate::SortedMap;

/// A large allocation skips gaps below this share of its size, which keeps its extents few.
const MOST_EXTENTS: u32 = 64;

/// Gaps by their first page, each with its end. The last one runs past the end of the file.
#[derive(Clone, Debug)]
pub struct FreeSpace(SortedMap<u32, u32>);

impl Default for FreeSpace {
    fn default() -> Self {
        Self(SortedMap::from_iter([(1, u32::MAX)]))
    }
}

impl FreeSpace {
    /// Takes the lowest pages that will do. `None` when the relation has reached PostgreSQL's limit.
    pub fn allocate(&mut self, pages: u32) -> Option<Vec<Extent>> {
        let extents = self.propose(pages)?;
        extents.iter().for_each(|extent| self.take(*extent));
        Some(extents)
    }

    fn propose(&self, pages: u32) -> Option<Vec<Extent>> {
        let (mut extents, mut missing) = (Vec::new(), pages);
        for (&start, &end) in self.0.iter() {
            if end - start >= missing.min(pages.div_ceil(MOST_EXTENTS)) {
                extents.push(Extent { first: PageNumber(start), pages: missing.min(end - start) });
                missing -= missing.min(end - start);
                if missing == 0 {
                    return Some(extents);
                }
            }
        }
        None
    }

    /// Marks an extent as owned, unless it is already.
    pub fn take(&mut self, extent: Extent) {
        let (first, last) = (extent.first.0, extent.first.0 + extent.pages);
        let Some((&start, &end)) = self.0.range(..=first).next_back().filter(|(_, end)| **end >= last) else { return };
        self.0.remove(&start);
        self.0.extend([(start, first), (last, end)].into_iter().filter(|(start, end)| start < end));
    }

    pub fn give(&mut self, extent: Extent) {
        let (first, last) = (extent.first.0, extent.first.0 + extent.pages);
        let end = self.0.remove(&last).unwrap_or(last);
        let before = self.0.range(..first).next_back().filter(|(_, end)| **end == first);
        self.0.insert(before.map_or(first, |(start, _)| *start), end);
    }

    /// How long the file must be.
    pub fn used_end(&self) -> u32 {
        self.0.last_key_value().filter(|(_, end)| **end == u32::MAX).map_or(u32::MAX, |(start, _)| *start)
    }

    /// The free pages below `end`.
    pub fn gaps(&self, end: u32) -> impl Iterator<Item = Extent> {
        self.0
            .range(..end)
            .map(move |(&start, &stop)| Extent { first: PageNumber(start), pages: stop.min(end) - start })
    }
}
