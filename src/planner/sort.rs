//! Paths that put the sort node under `ORDER BY` and `DISTINCT ON`.

use pgrx::pg_sys::UpperRelationKind;

use super::costs::{small_input_rows, step};
use super::top_per_group::Thinning;
use super::{cheapest_batches, passes_rows_through};
use crate::executor;
use crate::executor::sort::Sort;
use crate::executor::sort::order::SortKey;
use crate::pg::plan::custom_path::NewPath;
use crate::pg::plan::grouping::{self, GroupClause};
use crate::pg::plan::hooks::{self, UpperInputs};
use crate::pg::plan::sorting::TextOrder;
use crate::pg::plan::{Expr, List, Path, Rel, Root, expr, paths, sorting};

/// Wider rows take so long to move that PostgreSQL's Sort is as fast, and it needs less space on disk.
const MOST_ROW_BYTES: i32 = 2048;
const KEY_STEPS: f64 = 20.0;
/// One comparison by PostgreSQL's functions, at the price that its own Sort pays.
const COMPARISON_STEPS: f64 = 20.0;
/// What a string costs, in comparisons, whose place is guessed and then checked.
const GUESSED_COMPARISONS: f64 = 3.0;
/// Moving one value to its place, and then into a tuple.
const VALUE_STEPS: f64 = 15.0;

pub fn add_paths(root: Root, rel: Rel, inputs: &UpperInputs) -> Option<()> {
    let (query, offer) = (root.parse(), Offer { root, rel });
    let input = || serial_input(root, inputs.input);
    match inputs.stage {
        UpperRelationKind::UPPERREL_DISTINCT if query.hasDistinctOn => {
            // One starts with the other.
            let clauses = std::cmp::max_by_key(query.sortClause(), query.distinctClause(), |clauses| clauses.len());
            let (input, groups) = (input()?, query.distinctClause());
            let thinning = clauses.get(groups.len()).map(|order| Thinning { root, rel, groups, order, wanted: 1 });
            for input in thinning.iter().flat_map(|thinning| thinning.inputs(input, inputs.input)).chain([input]) {
                paths::add(rel, sorting::distinct_on(root, rel, offer.sort(input, clauses, &[], false)?)?);
            }
            Some(())
        }
        // A cursor over PostgreSQL's Sort can move backwards.
        UpperRelationKind::UPPERREL_ORDERED if !root.sort_pathkeys().is_empty() && !hooks::may_be_cursor(root) => {
            let sorted = offer.sort(input()?, query.sortClause(), &[], false)?;
            let suits_top_n = root.limit_tuples > 0.0 && root.limit_tuples * 2.0 <= sorted.rows;
            paths::add(rel, sorting::with_final_target(root, rel, sorted));
            (!suits_top_n).then_some(())?;
            let partial =
                cheapest_batches(inputs.input.partial_pathlist()).filter(|&path| passes_rows_through(path))?;
            let gathered = sorting::gather_from_one(root, rel, offer.sort(partial, query.sortClause(), &[], true)?);
            paths::add(rel, sorting::with_final_target(root, rel, gathered));
            Some(())
        }
        _ => None,
    }
}

/// The relation's rows as batches in one process, if they are worth sorting so.
pub(super) fn serial_input(root: Root, rel: Rel) -> Option<Path> {
    root.parse().rowMarks.is_null().then_some(())?;
    // A Gather of batches may have beaten their serial path.
    let gathered = || {
        let partial = cheapest_batches(rel.partial_pathlist())?;
        Some(grouping::gather(root, rel, partial, partial.rows * paths::parallel_divisor(partial.parallel_workers)))
    };
    cheapest_batches(rel.pathlist()).or_else(gathered).filter(|&input| is_worthwhile(input))
}

pub(super) fn is_worthwhile(input: Path) -> bool {
    sorting::is_enabled()
        && input.rows >= small_input_rows()
        && input.pathtarget().width <= MOST_ROW_BYTES
        && passes_rows_through(input)
}

#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub(super) root: Root,
    pub(super) rel: Rel,
}

impl Offer {
    pub(super) fn has_kernel(input: Path, clause: GroupClause) -> bool {
        let target = input.pathtarget();
        SortKey::of_target(target, clause).and_then(|key| key.kernel(target.exprs().get(key.column)?)).is_some()
    }

    pub(super) fn sort(
        &self,
        input: Path,
        clauses: List<GroupClause>,
        spread: &[GroupClause],
        is_partial: bool,
    ) -> Option<Path> {
        let target = input.pathtarget();
        let key = |clause: GroupClause| {
            let equality = spread.contains(&clause).then_some(clause.eqop);
            Some(SortKey { equality, ..SortKey::of_target(target, clause)? })
        };
        let keys: Vec<_> = clauses.iter().map(key).collect::<Option<_>>()?;
        if keys.is_empty() {
            return None;
        }
        let columns: Vec<_> = keys.iter().map(|key| target.exprs().get(key.column)).collect::<Option<_>>()?;
        let values = |keys: &[Expr]| grouping::estimate_groups(self.root, keys.iter().copied().collect(), input.rows);
        // A key without a kernel is compared among the rows that earlier keys leave tied, or among its distinct values.
        let comparisons = |key: usize| {
            let distinct = values(&columns[key..=key]);
            let is_text = TextOrder::new(keys[key].operator, expr::collation_of(columns[key])).is_some();
            let each = if is_text { GUESSED_COMPARISONS } else { distinct.log2() };
            (input.rows / values(&columns[..key])).log2().min(distinct * each / input.rows).max(0.0)
        };
        let foreign = (0..keys.len()).filter(|&key| keys[key].kernel(columns[key]).is_none());
        let key_steps = keys.len() as f64 * KEY_STEPS + foreign.map(comparisons).sum::<f64>() * COMPARISON_STEPS;
        let startup_cost = input.total_cost + input.rows * key_steps * step();
        let is_pooled = is_partial && spread.is_empty();
        let returned = input.rows * if is_pooled { paths::parallel_divisor(input.parallel_workers) } else { 1.0 };
        Some(executor::path::<Sort>(NewPath {
            rel: self.rel,
            target,
            param_info: None,
            pathkeys: if spread.is_empty() { sorting::path_keys(self.root, clauses) } else { List::default() },
            rows: input.rows,
            startup_cost,
            total_cost: startup_cost + returned * target.exprs().len() as f64 * VALUE_STEPS * step(),
            parallel_aware: is_partial,
            parallel_safe: is_partial || (self.rel.consider_parallel && input.parallel_safe),
            parallel_workers: if is_partial { input.parallel_workers } else { 0 },
            children: vec![input],
            expressions: Vec::new(),
            settings: keys,
        }))
    }
}
