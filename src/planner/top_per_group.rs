//! Paths that thin out the input of a sort of which only the first rows of each group are wanted.

use super::costs::step;
use super::{cheapest_batches, passes_rows_through};
use crate::executor;
use crate::executor::sort::order::SortKey;
use crate::executor::top_n::per_group::{MOST_WANTED, Settings, TopPerGroup};
use crate::pg::plan::custom_path::NewPath;
use crate::pg::plan::grouping::{self, GroupClause};
use crate::pg::plan::{List, Path, Rel, Root, paths};

const ROW_STEPS: f64 = 8.0;
/// It pays where it leaves at most one row in this many.
const LEAST_REDUCTION: f64 = 4.0;

pub(super) struct Thinning {
    pub(super) root: Root,
    pub(super) rel: Rel,
    pub(super) groups: List<GroupClause>,
    /// The first sort key within a group.
    pub(super) order: GroupClause,
    pub(super) wanted: usize,
}

impl Thinning {
    /// What is left of the relation's rows in one process, without workers and with them.
    pub(super) fn inputs(&self, serial: Path, input: Rel) -> impl Iterator<Item = Path> {
        let partial = cheapest_batches(input.partial_pathlist()).and_then(|partial| self.path(partial));
        let gather = |path: Path| {
            grouping::gather(self.root, self.rel, path, path.rows * paths::parallel_divisor(path.parallel_workers))
        };
        self.path(serial).into_iter().chain(partial.map(gather))
    }

    pub(super) fn path(&self, input: Path) -> Option<Path> {
        let target = input.pathtarget();
        let hashed = |clause: GroupClause| {
            Some(SortKey::of_target(target, clause)?.hashed_by(clause)).filter(|_| clause.hashable)
        };
        let groups: Vec<_> = self.groups.iter().map(hashed).collect::<Option<_>>()?;
        let order = SortKey::of_target(target, self.order)?;
        order.kernel(target.exprs().get(order.column)?)?;
        let keys = groups.iter().filter_map(|key| target.exprs().get(key.column)).collect();
        let rows = grouping::estimate_groups(self.root, keys, input.rows) * self.wanted as f64;
        let cost = input.total_cost + input.rows * ROW_STEPS * step();
        let pays = (1..=MOST_WANTED).contains(&self.wanted) && rows * LEAST_REDUCTION <= input.rows;
        (pays && grouping::is_hashing_enabled() && passes_rows_through(input)).then(|| {
            executor::path::<TopPerGroup>(NewPath {
                rel: self.rel,
                target,
                param_info: None,
                pathkeys: List::default(),
                rows,
                startup_cost: cost,
                total_cost: cost,
                parallel_aware: false,
                parallel_safe: input.parallel_safe,
                parallel_workers: input.parallel_workers,
                children: vec![input],
                expressions: Vec::new(),
                settings: Settings { groups, order, wanted: self.wanted },
            })
        })
    }
}
