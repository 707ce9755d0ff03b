//! Offers the vectorized hash join.

mod costs;
mod estimate;
mod keyless;
mod loops;
pub mod merges;

use ao_vector::join::JoinKind;
use pgrx::pg_sys::{self, JoinType};

use super::statistics::overlap;
use super::yields_batches;
use crate::executor;
use crate::executor::expression::can_fail;
use crate::executor::join::{HashJoin, Settings};
use crate::pg::keys;
use crate::pg::plan::custom_path::NewPath;
use crate::pg::plan::hooks::JoinInputs;
use crate::pg::plan::joins::{self, Clause};
use crate::pg::plan::{Expr, List, Node, Path, Rel, Root, equalities, expr, paths};

/// An equality that can be hashed.
#[derive(Clone, Copy)]
struct Equality {
    /// The clause that it is, or that it stands for together with another.
    clause: Clause,
    operator: Node<pg_sys::OpExpr>,
    /// Which of its arguments is the probe side's.
    probe_argument: usize,
}

impl Equality {
    fn new(clause: Clause, operator: Node<pg_sys::OpExpr>, probe_argument: usize) -> Option<Self> {
        let is_usable = joins::is_strict(operator.opno) && keys::has_common_key(operator.opno);
        is_usable.then_some(Self { clause, operator, probe_argument })
    }

    fn of(clause: Clause, &JoinInputs { outer, inner, .. }: &JoinInputs) -> Option<Self> {
        Self::new(clause, clause.clause().cast()?, joins::argument_of(clause, outer, inner)?)
    }

    /// PostgreSQL would evaluate these keys only for some pairs of rows, so they must not be able to fail.
    fn of_null_safe(root: Root, clause: Clause, inputs: &JoinInputs) -> Option<[Self; 2]> {
        let [values, nulls] = equalities::of_null_safe(clause.clause()).filter(|_| !can_fail(clause.clause()))?;
        let argument = joins::argument_read_from(root, values, inputs.outer, inputs.inner)?;
        Some([Self::new(clause, values, argument)?, Self::new(clause, nulls, argument)?])
    }

    /// The probe side's key, then the build side's.
    fn keys(self) -> [Expr; 2] {
        let arguments = self.operator.args().exactly::<2>().expect("a hashable clause has two arguments");
        [arguments[self.probe_argument], arguments[1 - self.probe_argument]]
    }
}

/// One way to join two relations, whatever their paths.
struct Join {
    root: Root,
    rel: Rel,
    kind: JoinKind,
    /// Without any, the node is given one that every pair meets.
    equalities: Vec<Equality>,
    /// The other clauses that decide which rows match.
    conditions: List<Expr>,
    /// The clauses that test the result of an outer join.
    filter: List<Expr>,
    /// The share of all pairs of rows that have equal keys.
    key_selectivity: f64,
}

pub fn add_paths(root: Root, rel: Rel, inputs: &JoinInputs) {
    let (join, keyless) = match hash_join(root, rel, inputs) {
        Some(join) if join.equalities.is_empty() => (None, Some(join)),
        join => (join, None),
    };
    let had_risky_loops = loops::remove_risky(root, rel, inputs, join.is_some());
    if join.and_then(|join| offer_hash_joins(join, inputs)).is_none() {
        if had_risky_loops {
            joins::add_paths_without_loops(root, rel, inputs);
        } else {
            loops::prefer_lookups(root, rel, inputs);
        }
        merges::allow(root, rel, inputs);
        keyless.filter(|join| keyless::is_suitable(join, inputs)).and_then(|join| offer_hash_joins(join, inputs));
    }
}

/// `None` if our join cannot do what is asked.
fn hash_join(root: Root, rel: Rel, inputs: &JoinInputs) -> Option<Join> {
    let &JoinInputs { outer, inner, join_type, .. } = inputs;
    let is_unsupported = |side: Rel| joins::has_row_identity(side) || !expr::can_be_explained(side.reltarget().exprs());
    if !joins::hash_joins_enabled() || !rel.lateral_relids.is_null() || is_unsupported(outer) || is_unsupported(inner) {
        return None;
    }
    let kind = match join_type {
        JoinType::JOIN_INNER | JoinType::JOIN_UNIQUE_INNER | JoinType::JOIN_UNIQUE_OUTER => JoinKind::Inner,
        JoinType::JOIN_LEFT => JoinKind::Left,
        JoinType::JOIN_RIGHT => JoinKind::Right,
        JoinType::JOIN_FULL => JoinKind::Full,
        JoinType::JOIN_SEMI => JoinKind::Semi,
        JoinType::JOIN_ANTI => JoinKind::Anti,
        // Later versions also ask for mirrored semi and anti joins, which are offered below for all versions.
        _ => return None,
    };
    Join::new(root, rel, kind, inputs)
}

/// `None` if the relation is left with no path that stands alone.
fn offer_hash_joins(join: Join, inputs: &JoinInputs) -> Option<()> {
    let (&JoinInputs { outer, inner, join_type, extra }, root, rel) = (inputs, join.root, join.rel);
    estimate::correct_rows(&join, inputs);
    let unique = |side: Rel| {
        let path = side.cheapest_total_path().filter(|path| path.param_info().is_none())?;
        joins::unique_path(root, side, path, extra.sjinfo())
    };
    match join_type {
        JoinType::JOIN_UNIQUE_INNER => join.offer(Candidates::of(outer), Candidates::only(unique(inner))),
        JoinType::JOIN_UNIQUE_OUTER => join.offer(Candidates::only(unique(outer)), Candidates::of(inner)),
        _ => join.offer(Candidates::of(outer), Candidates::of(inner)),
    }
    if let Some(mirrored) = join.mirrored() {
        mirrored.offer(Candidates::of(inner), Candidates::of(outer));
    }
    rel.pathlist().iter().any(|path| path.param_info().is_none()).then_some(())
}

#[derive(Clone, Copy, PartialEq)]
enum Parallelism {
    None,
    SharedTable,
    /// Each process builds all of the table.
    OwnTables,
}

/// The best paths of one side.
struct Candidates {
    complete: Option<Path>,
    /// Complete, and able to run in every worker.
    repeatable: Option<Path>,
    partial: Option<Path>,
}

impl Candidates {
    fn of(rel: Rel) -> Self {
        let cheapest = |paths: List<Path>, must_be_safe: bool| {
            let usable =
                paths.iter().filter(|path| path.param_info().is_none() && (path.parallel_safe || !must_be_safe));
            usable.min_by(|&left, &right| costs::as_batches(left).total_cmp(&costs::as_batches(right)))
        };
        Self {
            complete: cheapest(rel.pathlist(), false),
            repeatable: cheapest(rel.pathlist(), true),
            partial: cheapest(rel.partial_pathlist(), true),
        }
    }

    fn only(path: Option<Path>) -> Self {
        Self { complete: path, repeatable: path.filter(|path| path.parallel_safe), partial: None }
    }
}

impl Join {
    fn new(root: Root, rel: Rel, kind: JoinKind, inputs: &JoinInputs) -> Option<Self> {
        let is_outer = !matches!(kind, JoinKind::Inner | JoinKind::Semi);
        let (mut equalities, mut conditions, mut filter) = (Vec::new(), Vec::new(), Vec::new());
        for clause in inputs.extra.restrictlist().iter() {
            // One-time filters need a node of their own, and volatile functions are called in the order of rows.
            if clause.pseudoconstant || expr::is_volatile(clause.clause()) {
                return None;
            } else if is_outer && joins::tests_result(clause, rel) {
                filter.push(clause);
            } else if let Some(equality) = Equality::of(clause, inputs) {
                equalities.push(equality);
            } else if let Some(both) = Equality::of_null_safe(root, clause, inputs) {
                equalities.extend(both);
            } else {
                conditions.push(clause);
            }
        }
        // PostgreSQL refuses a full join that has no plain equality.
        if kind == JoinKind::Full && !equalities.iter().any(|it| it.operator.base() == it.clause.clause()) {
            return None;
        }
        let keys = equalities.chunk_by(|one, next| one.clause == next.clause).map(|same| same[0].clause).collect();
        let overlap: f64 = equalities.iter().map(|equality| overlap::factor(root, equality.keys())).fold(1.0, f64::max);
        let expected = (joins::selectivity(root, keys, inputs.outer, inputs.inner) * overlap).min(1.0);
        let key_selectivity = estimate::key_selectivity(root, &equalities).max(expected);
        let [conditions, filter] =
            [conditions, filter].map(|clauses| in_test_order(root, clauses).iter().map(|it| it.clause()).collect());
        Some(Self { root, rel, kind, equalities, conditions, filter, key_selectivity })
    }

    /// The same semi or anti join, with the table built of the rows that it returns.
    fn mirrored(mut self) -> Option<Self> {
        self.kind = match self.kind {
            JoinKind::Semi => JoinKind::RightSemi,
            JoinKind::Anti => JoinKind::RightAnti,
            _ => return None,
        };
        self.equalities.iter_mut().for_each(|equality| equality.probe_argument ^= 1);
        Some(self)
    }

    fn offer(&self, probe: Candidates, build: Candidates) {
        if let (Some(probe), Some(build)) = (probe.complete, build.complete) {
            // PostgreSQL's own hash join is not charged for turning batches into tuples, so it may look as cheap.
            paths::remove(self.rel, |path| {
                let reads_batches = |inputs: [Path; 2]| inputs.into_iter().any(yields_batches);
                path.param_info().is_none() && joins::hash_join_inputs(path).is_some_and(reads_batches)
            });
            self.add(probe, build, Parallelism::None);
        }
        if let (Some(safe_probe), Some(safe_build)) = (probe.repeatable, build.repeatable)
            && (probe.repeatable, build.repeatable) != (probe.complete, build.complete)
        {
            self.add(safe_probe, safe_build, Parallelism::None);
        }
        let Some(probe) = probe.partial.filter(|_| self.rel.consider_parallel) else { return };
        if let Some(build) = build.partial.filter(|_| joins::shared_tables_enabled()) {
            self.add(probe, build, Parallelism::SharedTable);
        }
        if let Some(build) = build.repeatable.filter(|_| !self.kind.tracks_build_matches()) {
            self.add(probe, build, Parallelism::OwnTables);
        }
    }

    fn add(&self, probe: Path, build: Path, parallelism: Parallelism) {
        let shares_table = parallelism == Parallelism::SharedTable;
        let cost = costs::of(self, probe, build, shares_table);
        let parallel_safe = self.rel.consider_parallel && probe.parallel_safe && build.parallel_safe;
        let (rivals, add): (_, fn(Rel, Path)) = match parallelism {
            Parallelism::None => (self.rel.pathlist(), paths::add),
            Parallelism::SharedTable | Parallelism::OwnTables => (self.rel.partial_pathlist(), paths::add_partial),
        };
        // Most orders of a large join lose, and making their paths takes longer than costing them.
        if rivals.iter().any(|rival| paths::beats(rival, cost.startup, cost.total, parallel_safe)) {
            return;
        }
        let target = self.rel.reltarget();
        let mut keys: Vec<_> = self.equalities.iter().map(|it| (it.operator.base(), it.probe_argument)).collect();
        keys.extend(keys.is_empty().then(|| (equalities::always_true().base(), 0)));
        let path = executor::path::<HashJoin>(NewPath {
            rel: self.rel,
            target,
            param_info: None,
            pathkeys: List::default(),
            rows: cost.rows,
            startup_cost: cost.startup,
            total_cost: cost.total,
            parallel_aware: shares_table,
            parallel_safe,
            parallel_workers: probe.parallel_workers,
            children: vec![probe, build],
            expressions: vec![
                keys.iter().map(|&(operator, _)| operator).collect(),
                self.conditions,
                self.filter,
                target.exprs(),
            ],
            settings: Settings {
                kind: self.kind,
                probe_arguments: keys.iter().map(|&(_, argument)| argument).collect(),
                expected_table_bytes: cost.table_bytes,
                probe_columns: 0,
            },
        });
        add(self.rel, path);
    }
}

/// By security level, then cheapest first, as PostgreSQL tests them.
pub(super) fn in_test_order(root: Root, mut clauses: Vec<Clause>) -> Vec<Clause> {
    let rank = |clause: &Clause| {
        let cost = paths::evaluation_cost(root, List::from_iter([clause.clause()])).per_tuple;
        let is_promoted = clause.leakproof && cost < 10.0 * paths::prices().operator;
        (if is_promoted { 0 } else { clause.security_level }, cost.to_bits())
    };
    clauses.sort_by_cached_key(rank);
    clauses
}
