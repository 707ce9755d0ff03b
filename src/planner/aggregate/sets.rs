//! Chooses which grouping sets are computed from the groups of finer ones.

/// Merging a group costs as much as aggregating this many rows into few groups.
const MERGE_ROWS: f64 = 4.0;
/// Up to this many groups, a row mostly finds its own without hashing.
const FEW_GROUPS: f64 = 1000.0;

/// For each set, the finer one that it comes from, if any. `groups` has each set's estimate, and `rows` is the input's.
pub(super) fn sources(sets: &[Vec<usize>], groups: &[f64], rows: f64) -> Vec<Option<usize>> {
    let source_of = |set: usize| {
        let is_finer = |&other: &usize| {
            (sets[other].len(), other) > (sets[set].len(), set) && sets[set].iter().all(|key| sets[other].contains(key))
        };
        let size = |other: usize| (groups[other] as u64, sets[other].len());
        let smallest = (0..sets.len()).filter(is_finer).min_by_key(|&other| size(other))?;
        (groups[smallest] * MERGE_ROWS <= rows || groups[set] > FEW_GROUPS).then_some(smallest)
    };
    (0..sets.len()).map(source_of).collect()
}

/// How many rows' worth of work a set has.
pub(super) fn work(source: Option<usize>, groups: &[f64], rows: f64) -> f64 {
    source.map_or(rows, |source| rows.min(groups[source] * MERGE_ROWS))
}
