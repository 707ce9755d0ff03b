//! Paths that put the sort node under `ORDER BY`, `DISTINCT ON` and window functions.

use pgrx::pg_sys::UpperRelationKind;

use super::costs::{small_input_rows, step};
use super::{cheapest_batches, passes_rows_through};
use crate::executor;
use crate::executor::sort::Sort;
use crate::executor::sort::order::SortKey;
use crate::pg::plan::custom_path::NewPath;
use crate::pg::plan::grouping::{self, GroupClause};
use crate::pg::plan::hooks::{self, UpperInputs};
use crate::pg::plan::windows::{self, Window};
use crate::pg::plan::{List, Path, Rel, Root, paths, sorting};

/// Wider rows take so long to move that PostgreSQL's Sort is as fast, and it needs less space on disk.
const MOST_ROW_BYTES: i32 = 2048;
const KEY_STEPS: f64 = 20.0;
/// Of a key that PostgreSQL's functions compare.
const FOREIGN_KEY_STEPS: f64 = 400.0;
/// Moving one value to its place, and then into a tuple.
const VALUE_STEPS: f64 = 15.0;

pub fn add_paths(root: Root, rel: Rel, inputs: &UpperInputs) -> Option<()> {
    let (query, offer) = (root.parse(), Offer { root, rel });
    let input = || serial_input(root, inputs.input).filter(|_| query.rowMarks.is_null() && sorting::is_enabled());
    match inputs.stage {
        UpperRelationKind::UPPERREL_WINDOW => offer.add_windows(input()?, inputs.input),
        UpperRelationKind::UPPERREL_DISTINCT if query.hasDistinctOn => {
            // One starts with the other.
            let clauses = std::cmp::max_by_key(query.sortClause(), query.distinctClause(), |clauses| clauses.len());
            sorting::distinct_on(root, rel, offer.sort(input()?, clauses, &[], false)?)
                .map(|path| paths::add(rel, path))
        }
        // A cursor over PostgreSQL's Sort can move backwards.
        UpperRelationKind::UPPERREL_ORDERED if !root.sort_pathkeys().is_empty() && !hooks::may_be_cursor(root) => {
            let sorted = offer.sort(input()?, query.sortClause(), &[], false)?;
            paths::add(rel, sorting::with_final_target(root, rel, sorted));
            Some(())
        }
        _ => None,
    }
}

fn serial_input(root: Root, rel: Rel) -> Option<Path> {
    // A Gather of batches may have beaten their serial path.
    let gathered = || {
        let partial = cheapest_batches(rel.partial_pathlist())?;
        Some(grouping::gather(root, rel, partial, partial.rows * paths::parallel_divisor(partial.parallel_workers)))
    };
    let input = cheapest_batches(rel.pathlist()).or_else(gathered)?;
    (input.rows >= small_input_rows() && input.pathtarget().width <= MOST_ROW_BYTES && passes_rows_through(input))
        .then_some(input)
}

struct Offer {
    root: Root,
    rel: Rel,
}

impl Offer {
    fn add_windows(&self, serial_input: Path, input_rel: Rel) -> Option<()> {
        let (root, rel, chain) = (self.root, self.rel, windows::chain(self.rel));
        let partitions = |window: &Window| window.winclause().partitionClause().iter();
        let is_in_all = |key: &GroupClause| {
            chain.iter().all(|window| partitions(window).any(|other| other.tleSortGroupRef == key.tleSortGroupRef))
        };
        let spread: Vec<_> = partitions(chain.first()?).filter(|key| key.hashable && is_in_all(key)).collect();

        let is_divisible = |input: &Path| {
            let keys = spread.iter().filter_map(|key| grouping::target_column(input.pathtarget(), *key)).collect();
            !spread.is_empty()
                && !root.parse().hasTargetSRFs
                && passes_rows_through(*input)
                && chain.iter().all(|window| window.is_divisible(root))
                && grouping::estimate_groups(root, keys, serial_input.rows) > 1.0
        };
        let partial_input = cheapest_batches(input_rel.partial_pathlist()).filter(is_divisible);

        // PostgreSQL may yet free the partial path, so the Gather gets its own.
        let [gathered, partial] = [(); 2].map(|()| self.windows(&chain, partial_input?, &spread, true));
        let gathered = gathered.map(|path| grouping::gather(root, rel, path, serial_input.rows));
        // Rows stay in the order that heap gives, unless that would take a collation.
        let serial = self.windows(&chain, serial_input, &[], false);
        let serial = serial.or_else(|| self.windows(&chain, serial_input, &spread, false));
        serial.into_iter().chain(gathered).for_each(|path| paths::add(rel, path));
        partial.map(|path| windows::add_partial(rel, path))
    }

    /// The first window gets our sort. Later ones that need another order get PostgreSQL's, since their input is tuples.
    fn windows(&self, chain: &[Window], input: Path, spread: &[GroupClause], is_partial: bool) -> Option<Path> {
        let mut sorted_by = chain[0].keys();
        let mut path = self.sort(input, sorted_by, spread, is_partial)?;
        for window in chain {
            let order = |key: GroupClause| (key.tleSortGroupRef, key.sortop, key.nulls_first);
            if !window.keys().iter().map(order).eq(sorted_by.iter().take(window.keys().len()).map(order)) {
                sorted_by = window.keys();
                path = sorting::sort_again(self.root, self.rel, path, sorted_by);
            }
            path = window.over(path, is_partial);
        }
        Some(path)
    }

    fn sort(&self, input: Path, clauses: List<GroupClause>, spread: &[GroupClause], is_partial: bool) -> Option<Path> {
        let target = input.pathtarget();
        let key = |clause: GroupClause| {
            let equality = spread.contains(&clause).then_some(clause.eqop);
            Some(SortKey { equality, ..SortKey::of_target(target, clause)? })
        };
        let keys: Vec<_> = clauses.iter().map(key).collect::<Option<_>>()?;
        let has_kernel = |key: &SortKey| target.exprs().get(key.column).and_then(|column| key.kernel(column)).is_some();
        // Its own comparisons are PostgreSQL's Sort's strength, except among the few rows of one partition.
        let needs_kernel = |key: &&SortKey| spread.is_empty() || key.equality.is_some();
        if keys.is_empty() || !keys.iter().filter(needs_kernel).all(has_kernel) {
            return None;
        }
        let key_steps: f64 = keys.iter().map(|key| if has_kernel(key) { KEY_STEPS } else { FOREIGN_KEY_STEPS }).sum();
        let startup_cost = input.total_cost + input.rows * key_steps * step();
        Some(executor::path::<Sort>(NewPath {
            rel: self.rel,
            target,
            param_info: None,
            pathkeys: if spread.is_empty() { sorting::path_keys(self.root, clauses) } else { List::default() },
            rows: input.rows,
            startup_cost,
            total_cost: startup_cost + input.rows * target.exprs().len() as f64 * VALUE_STEPS * step(),
            parallel_aware: is_partial,
            parallel_safe: is_partial || (self.rel.consider_parallel && input.parallel_safe),
            parallel_workers: if is_partial { input.parallel_workers } else { 0 },
            children: vec![input],
            expressions: Vec::new(),
            settings: keys,
        }))
    }
}
