//! Works out what the aggregate node would compute for a query, and from which input columns.

use ao_vector::accumulate::Growth;
use pgrx::pg_sys;

use crate::executor::aggregate::kernels::{is_sorted, kernel_of};
use crate::executor::aggregate::layout::{Feed, GroupKey, Layout};
use crate::pg::aggregate::has_combine_function;
use crate::pg::plan::expr::Step;
use crate::pg::plan::grouping::{self, Aggref, GroupClause};
use crate::pg::plan::{Expr, List, Node, Rel, Root, Target, expr, paths};

/// Each grouping set keeps a table and partitions of its own. PostgreSQL, which can sort instead, takes over past this.
const MOST_SETS: usize = 64;

#[derive(Default)]
pub(super) struct AggregateSpec {
    pub(super) layout: Layout,
    /// What the input must compute.
    pub(super) inputs: Vec<Expr>,
    keys: Vec<Expr>,
    calls: Vec<Aggref>,
    groupings: Vec<Expr>,
    pub(super) having: List<Expr>,
}

impl AggregateSpec {
    pub(super) fn of_grouping(
        root: Root,
        rel: Rel,
        input: Rel,
        extra: Node<pg_sys::GroupPathExtraData>,
    ) -> Option<Self> {
        let (clauses, sets) = (root.parse().groupClause(), root.parse().groupingSets());
        let mut spec = Self { having: cheapest_first(root, extra.havingQual()), ..Self::default() };
        for clause in clauses.iter() {
            let key = grouping::clause_expression(clause, extra.targetList());
            // The finished plan finds a key by its value, which must then tell it from what the sets leave as it is.
            let is_ambiguous = key.cast::<pg_sys::Const>().is_some() || position(&spec.keys, key).is_some();
            if is_ambiguous && !sets.is_empty() {
                return None;
            }
            match grouping::target_column(input.reltarget(), clause) {
                Some(column) => spec.add_key(key, column, Some(clause))?,
                // From 16 on, the clause keeps the keys that are needless. One that reads no column is computed only
                // for the groups that are returned, but still means that no rows make no group.
                None if sets.is_empty() && expr::vars(key).is_empty() => {
                    spec.add_key(expr::null_like(key), expr::null_like(key), None)?;
                }
                None if sets.is_empty() => spec.add_key(key, key, None)?,
                None => return None,
            }
        }
        let keys_of = |references: List<i32>| -> Option<Vec<usize>> {
            let key = |reference| clauses.iter().position(|clause| clause.tleSortGroupRef == reference as u32);
            references.iter().map(key).collect()
        };
        for part in spec.parts_of(rel.reltarget().exprs().iter().chain(spec.having.iter())) {
            if let Some(call) = part.cast() {
                spec.add_call(call)?;
            } else if let Some(call) = part.cast::<pg_sys::GroupingFunc>() {
                spec.layout.groupings.push(keys_of(call.refs())?);
                spec.groupings.push(part);
            } else if sets.is_empty() && !clauses.is_empty() {
                spec.add_key(part, part, None)?;
            } else {
                return None;
            }
        }
        spec.layout.sets =
            if sets.is_empty() { spec.one_set() } else { sets.iter().map(keys_of).collect::<Option<_>>()? };
        (sets.len() <= MOST_SETS).then_some(spec)
    }

    /// For `SELECT DISTINCT`, whose input has the columns of `target`.
    pub(super) fn of_distinct(root: Root, target: Target) -> Option<Self> {
        let mut spec = Self::default();
        for clause in root.parse().distinctClause().iter() {
            let key = grouping::clause_expression(clause, root.parse().targetList());
            spec.add_key(key, key, Some(clause))?;
        }
        spec.layout.sets = spec.one_set();
        let is_covered = target.exprs().iter().all(|column| position(&spec.keys, column).is_some());
        (is_covered && !root.parse().hasDistinctOn).then_some(spec)
    }

    fn one_set(&self) -> Vec<Vec<usize>> {
        vec![(0..self.keys.len()).collect()]
    }

    /// The node's own columns.
    pub(super) fn columns(&self) -> List<Expr> {
        let calls = self.calls.iter().map(|call| call.base());
        self.keys.iter().copied().chain(calls).chain(self.groupings.iter().copied()).collect()
    }

    pub(super) fn foreign_calls(&self) -> usize {
        self.calls.iter().filter(|&&call| kernel_of(call).is_none()).count()
    }

    pub(super) fn sorted_calls(&self) -> usize {
        self.calls.iter().filter(|&&call| is_sorted(call)).count()
    }

    /// Whether processes can share the work: by merging their states, or by each sorting the rows of its own groups.
    /// Any other aggregate, such as `array_agg` on PostgreSQL 15, stays in one process and keeps its input's order.
    pub(super) fn is_divisible(&self, root: Root) -> bool {
        // Only the planner knows whether a state of type `internal` can be serialized for these arguments.
        let serializes = !root.hasNonPartialAggs && !root.hasNonSerialAggs;
        let has_keys = self.layout.sets.iter().all(|set| !set.is_empty());
        self.calls.iter().filter(|&&call| kernel_of(call).is_none()).all(|&call| {
            let merges = || has_combine_function(call) && (serializes || call.aggtranstype != pg_sys::INTERNALOID);
            if is_sorted(call) { has_keys } else { merges() }
        })
    }

    /// Whether a block's summary can usually stand for its rows in every aggregate.
    pub(super) fn has_summaries(&self) -> bool {
        let has_summary = |&call: &Aggref| kernel_of(call).is_some_and(|kernel| kernel.takes_summaries());
        self.layout.takes_summaries()
            && self.calls.iter().all(has_summary)
            && self.inputs.iter().all(|input| input.tag() == pg_sys::NodeTag::T_Var)
    }

    /// What the expressions need besides the keys: aggregates, `GROUPING` calls, and columns that the keys determine.
    fn parts_of(&self, expressions: impl Iterator<Item = Expr>) -> Vec<Expr> {
        use pg_sys::NodeTag::{T_Aggref, T_GroupingFunc, T_PlaceHolderVar, T_Var};
        let mut parts = Vec::new();
        for expression in expressions {
            expr::walk(expression, |part, _| {
                if position(&self.keys, part).is_none() {
                    if !matches!(part.tag(), T_Aggref | T_GroupingFunc | T_PlaceHolderVar | T_Var) {
                        return Step::Enter;
                    }
                    intern(&mut parts, part);
                }
                Step::Skip
            });
        }
        parts
    }

    /// Equal expressions become one column, which would be wrong for volatile ones.
    fn input_column(&mut self, input: Expr) -> Option<usize> {
        (!expr::is_volatile(input)).then(|| intern(&mut self.inputs, input))
    }

    fn add_key(&mut self, key: Expr, input: Expr, clause: Option<GroupClause>) -> Option<()> {
        let operator = match clause {
            Some(clause) => Some(hashed_by(clause)?),
            None => None,
        };
        let column = self.input_column(input)?;
        self.layout.keys.push(GroupKey::new(column, input, operator));
        self.keys.push(key);
        Some(())
    }

    fn add_call(&mut self, call: Aggref) -> Option<()> {
        if call.aggdirectargs().iter().any(|argument| argument.cast::<pg_sys::Const>().is_none()) {
            return None;
        }
        let choice = as_filtered(call);
        let filter = match call.aggfilter().or(choice.map(|(condition, _)| condition)) {
            Some(condition) => Some(self.input_column(condition)?),
            None => None,
        };
        let mut feed = Feed { arguments: Vec::new(), filter, distinct: Vec::new() };
        let fields = counted_fields(call).unwrap_or_default();
        for &(field, operator) in &fields {
            let column = self.input_column(guarded(field, call.aggfilter()))?;
            feed.distinct.push(GroupKey::new(column, field, Some(operator)));
        }
        for entry in call.args().iter().filter(|_| fields.is_empty()) {
            let clause = call.aggdistinct().iter().find(|clause| clause.tleSortGroupRef == entry.ressortgroupref);
            // Only `DISTINCT` takes a type and a collation from the input's column.
            let argument = choice.map_or(entry.expr(), |(_, column)| column);
            let argument = if clause.is_some() { argument } else { expr::without_relabeling(argument) };
            let column = self.input_column(guarded(argument, call.aggfilter()))?;
            feed.arguments.push(column);
            if let Some(clause) = clause {
                let is_constant = argument.cast::<pg_sys::Const>().is_some();
                let operator = if is_constant { None } else { Some(hashed_by(clause)?) };
                feed.distinct.push(GroupKey::new(column, argument, operator));
            }
        }

        let shares_state = |other: Aggref| match (kernel_of(call), kernel_of(other)) {
            (Some(own), Some(others)) => own.shares_state(others) && other.inputcollid == call.inputcollid,
            (None, None) => other.aggtransno == call.aggtransno,
            _ => false,
        };
        let mut earlier = self.calls.iter().zip(&self.layout.calls);
        let shared = earlier.find(|&(&other, &position)| self.layout.feeds[position] == feed && shares_state(other));
        let position = shared.map(|(_, &position)| position).unwrap_or_else(|| {
            self.layout.feeds.push(feed);
            self.layout.feeds.len() - 1
        });
        self.layout.calls.push(position);
        self.calls.push(call);
        Some(())
    }
}

/// The fields of `count(DISTINCT (a, b))`, each with its equality. Such a row is never NULL, and NULL fields are equal.
fn counted_fields(call: Aggref) -> Option<Vec<(Expr, pg_sys::Oid)>> {
    let [argument] = call.args().exactly().filter(|_| !call.aggdistinct().is_empty())?;
    let row = argument.expr().cast::<pg_sys::RowExpr>().filter(|row| row.row_typeid == pg_sys::RECORDOID)?;
    kernel_of(call).filter(|kernel| kernel.entry.growth == Growth::Count)?;
    row.args().iter().map(|field| Some((field, grouping::default_equality(expr::type_of(field))?))).collect()
}

/// The condition and the column of `sum(CASE WHEN condition THEN column END)` and its like. Kernels leave NULLs out, so
/// the condition does as a `FILTER`, and no column is built.
fn as_filtered(call: Aggref) -> Option<(Expr, Expr)> {
    let is_plain = call.aggfilter().is_none() && call.aggdistinct().is_empty() && kernel_of(call).is_some();
    let [argument] = call.args().exactly().filter(|_| is_plain)?;
    let case = argument.expr().cast::<pg_sys::CaseExpr>().filter(|case| case.arg().is_none())?;
    let [arm] = case.args().exactly()?;
    case.defresult().cast::<pg_sys::Const>().filter(|otherwise| otherwise.constisnull)?;
    (arm.result().tag() == pg_sys::NodeTag::T_Var).then_some((arm.expr(), arm.result()))
}

fn hashed_by(clause: GroupClause) -> Option<pg_sys::Oid> {
    clause.hashable.then_some(clause.eqop)
}

/// An argument must not be evaluated for the rows that its `FILTER` rejects.
fn guarded(argument: Expr, filter: Option<Expr>) -> Expr {
    let is_harmless =
        matches!(expr::without_relabeling(argument).tag(), pg_sys::NodeTag::T_Var | pg_sys::NodeTag::T_Const);
    filter.filter(|_| !is_harmless).map_or(argument, |filter| grouping::only_when(filter, argument))
}

/// The order in which PostgreSQL would test the conditions.
fn cheapest_first(root: Root, conditions: List<Expr>) -> List<Expr> {
    let cost = |condition: &Expr| paths::evaluation_cost(root, List::from_iter([*condition])).per_tuple;
    let mut conditions: Vec<Expr> = conditions.iter().collect();
    conditions.sort_by(|left, right| cost(left).total_cmp(&cost(right)));
    conditions.into_iter().collect()
}

fn position(list: &[Expr], wanted: Expr) -> Option<usize> {
    list.iter().position(|&item| expr::equal(item, wanted))
}

fn intern(list: &mut Vec<Expr>, item: Expr) -> usize {
    position(list, item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
