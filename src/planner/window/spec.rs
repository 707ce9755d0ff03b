//! Works out what the window node would compute for windows that share an order, if it takes them.

use ao_vector::Scalar;
use ao_vector::functions::Relation;
use pgrx::pg_sys::{self, NodeTag};

use crate::executor::expression::{has_kernels, part_can_fail};
use crate::executor::sort::order::SortKey;
use crate::executor::window::hazards;
use crate::executor::window::layout::{
    Call, Edge, Exclusion, FrameEdges, Function, Layout, Ranking, ValueEdge, WindowKeys,
};
use crate::pg::aggregate::window_role;
use crate::pg::plan::grouping::GroupClause;
use crate::pg::plan::windows::{self, Window, WindowCall};
use crate::pg::plan::{Expr, List, Root, Target, builtins, expr, hooks};
use crate::planner::demand::is_read_whole;

#[derive(Default)]
pub(super) struct WindowSpec {
    pub(super) layout: Layout,
    calls: Vec<Expr>,
    conditions: List<Expr>,
    offsets: Vec<Expr>,
    arguments: Vec<List<Expr>>,
}

impl WindowSpec {
    /// The keys of the first window start with those of each other one.
    pub(super) fn new(root: Root, run: &[Window], input: Target) -> Option<Self> {
        let last = *run.last()?;
        let key = |clause: GroupClause| Some(SortKey::of_target(input, clause)?.hashed_by(clause));
        let mut spec = Self::default();
        spec.layout.keys = run[0].keys().iter().map(key).collect::<Option<_>>()?;
        let is_cursor = hooks::may_be_cursor(root);
        spec.layout.is_read_whole = !is_cursor && is_read_whole(root);
        if last.topwindow {
            spec.conditions = last.run_conditions().iter().chain(last.qual().iter()).collect();
        }
        let outputs = last.base().pathtarget().exprs();
        let has_conditions =
            !spec.conditions.is_empty() || run.iter().any(|window| !window.run_conditions().is_empty());
        for window in run {
            let (clause, frame) = (window.winclause(), spec.frame(*window)?);
            let keys = WindowKeys { partition: clause.partitionClause().len(), peers: window.keys().len() };
            for call in window.calls_in(outputs.iter().chain(spec.conditions.iter())) {
                spec.add_call(call, frame)?;
            }
            // PostgreSQL stops at the first row that fails one. That is a filter only if the function is truly monotonic.
            let is_plain = frame.exclusion == Exclusion::Nothing
                && frame.head == Edge::PARTITION_START
                && [Edge::Group(1), Edge::PARTITION_END].contains(&frame.tail);
            if !is_plain && window.calls_in(window.run_conditions().iter()).iter().any(|call| call.winagg) {
                return None;
            }
            spec.layout.windows.push(keys);
        }
        for (call, &arguments) in spec.layout.calls.iter_mut().zip(&spec.arguments) {
            let is_input = |part: Expr| input.exprs().iter().any(|column| expr::equal(column, part));
            for argument in arguments.iter() {
                let own = expr::replace(argument, |part| is_input(part).then(|| expr::column_reference(0, part)));
                // The rows after that one get no results, so they raise no error and call no volatile function.
                if expr::is_volatile(own) || expr::has_subplan(own) || (has_conditions && expr::any(own, part_can_fail))
                {
                    return None;
                }
                call.is_row_by_row |= !is_vectorized(own);
            }
        }
        let is_row_by_row = spec.layout.calls.iter().any(|call| call.is_row_by_row);
        let may_overflow = !hazards(&spec.layout, spec.offsets.iter().copied().collect()).is_empty();
        let is_noticed = has_conditions && (is_row_by_row || may_overflow || outputs.iter().any(expr::is_volatile));
        // For one row at a time, PostgreSQL's node is faster.
        (!(is_noticed || is_row_by_row && is_cursor)).then_some(spec)
    }

    /// What [`crate::executor::window::Window`] expects of its path.
    pub(super) fn expressions(&self) -> Vec<List<Expr>> {
        let lists = [self.calls.iter().copied().collect(), self.conditions, self.offsets.iter().copied().collect()];
        lists.into_iter().chain(self.arguments.iter().copied()).collect()
    }

    /// Whether all calls are aggregates over the same whole partitions, which can be hashed.
    pub(super) fn has_only_totals(&self) -> bool {
        let Layout { keys, windows, calls, is_read_whole, .. } = &self.layout;
        let is_total = |Call { function, frame, is_row_by_row, .. }: &Call| {
            *function == Function::Aggregate
                && (*is_read_whole || !is_row_by_row)
                && frame.exclusion == Exclusion::Nothing
                && [Edge::PARTITION_START, Edge::Group(0)].contains(&frame.head)
                && [Edge::PARTITION_END, Edge::Group(1)].contains(&frame.tail)
        };
        keys.iter().all(|key| key.equality.is_some())
            && windows.iter().all(|window| window.partition == keys.len())
            && calls.iter().all(is_total)
    }

    /// If a row that so many come before in its partition is neither returned nor needed for another's results.
    pub(super) fn rows_wanted(&self) -> Option<usize> {
        let limit = |condition: Expr| {
            let test = condition.cast::<pg_sys::OpExpr>()?;
            let ([left, right], comparison) =
                (test.args().exactly()?, builtins::comparison(test.opno, test.inputcollid)?);
            let (call, limit, comparison) = match integer(right) {
                Some(limit) => (left, limit, comparison),
                None => (right, integer(left)?, comparison.mirrored()),
            };
            let call = self.layout.calls[self.calls.iter().position(|&known| expr::equal(known, call))?];
            let limit =
                usize::try_from(limit).ok().filter(|_| call.function != Function::Ranking(Ranking::DenseRank))?;
            match comparison.relation {
                Relation::Less => limit.checked_sub(1),
                Relation::LessOrEqual => Some(limit),
                _ => None,
            }
        };
        let looks_only_back = |call: &Call| {
            matches!(call.function, Function::Ranking(Ranking::RowNumber | Ranking::Rank | Ranking::DenseRank))
        };
        self.conditions.iter().filter_map(limit).min().filter(|_| self.layout.calls.iter().all(looks_only_back))
    }

    fn frame(&mut self, window: Window) -> Option<FrameEdges> {
        let has = |option: u32| window.winclause().frameOptions as u32 & option != 0;
        let exclusions = [
            (pg_sys::FRAMEOPTION_EXCLUDE_CURRENT_ROW, Exclusion::CurrentRow),
            (pg_sys::FRAMEOPTION_EXCLUDE_GROUP, Exclusion::Group),
            (pg_sys::FRAMEOPTION_EXCLUDE_TIES, Exclusion::Ties),
        ];
        let exclusion =
            exclusions.into_iter().find(|(option, _)| has(*option)).map_or(Exclusion::Nothing, |found| found.1);
        Some(FrameEdges { head: self.edge(window, false)?, tail: self.edge(window, true)?, exclusion })
    }

    /// An offset that PostgreSQL would refuse, or that is not known yet, is left to it.
    fn edge(&mut self, window: Window, is_tail: bool) -> Option<Edge> {
        let clause = window.winclause();
        let has = |option: u32| clause.frameOptions as u32 & option != 0;
        let counted = if has(pg_sys::FRAMEOPTION_ROWS) { Edge::Row } else { Edge::Group };
        let (offset, function, is_preceding) = match is_tail {
            false if has(pg_sys::FRAMEOPTION_START_UNBOUNDED_PRECEDING) => return Some(Edge::PARTITION_START),
            true if has(pg_sys::FRAMEOPTION_END_UNBOUNDED_FOLLOWING) => return Some(Edge::PARTITION_END),
            false => (clause.startOffset(), clause.startInRangeFunc, has(pg_sys::FRAMEOPTION_START_OFFSET_PRECEDING)),
            true => (clause.endOffset(), clause.endInRangeFunc, has(pg_sys::FRAMEOPTION_END_OFFSET_PRECEDING)),
        };
        let Some(offset) = offset else { return Some(counted(is_tail.into())) };
        windows::is_valid_offset(offset.cast()?).then_some(())?;
        if !has(pg_sys::FRAMEOPTION_RANGE) {
            let distance = integer(offset)? * if is_preceding { -1 } else { 1 };
            return Some(counted(distance.saturating_add(is_tail.into())));
        }
        self.offsets.push(offset);
        builtins::is_builtin(function).then_some(Edge::Value(ValueEdge {
            offset: self.offsets.len() - 1,
            function,
            collation: clause.inRangeColl,
            is_tail,
            is_preceding,
            is_ascending: clause.inRangeAsc,
        }))
    }

    fn add_call(&mut self, call: WindowCall, mut frame: FrameEdges) -> Option<()> {
        let mut arguments: Vec<_> = call.args().iter().collect();
        let mut constant = |position: usize| {
            if position < arguments.len() { integer(arguments.remove(position)) } else { Some(1) }
        };
        let function = match windows::builtin_name(call).unwrap_or_default().as_str() {
            _ if builtins::aggregate(call.winfnoid).is_some() => Function::Aggregate,
            _ if call.winagg => {
                let (moves, excludes) = (frame.head != Edge::PARTITION_START, frame.exclusion != Exclusion::Nothing);
                Function::Foreign(window_role(call.winfnoid, moves, excludes)?)
            }
            "row_number" => Function::Ranking(Ranking::RowNumber),
            "rank" => Function::Ranking(Ranking::Rank),
            "dense_rank" => Function::Ranking(Ranking::DenseRank),
            "percent_rank" => Function::Ranking(Ranking::PercentRank),
            "cume_dist" => Function::Ranking(Ranking::CumeDist),
            "ntile" => Function::Ranking(Ranking::Ntile(constant(0).filter(|&tiles| tiles > 0)?)),
            name @ ("lag" | "lead") => {
                let distance = constant(1).filter(|&distance| distance != i64::from(i32::MIN))?;
                let distance = if name == "lag" { -distance } else { distance };
                frame = FrameEdges {
                    head: Edge::Row(distance),
                    tail: Edge::Row(distance + 1),
                    exclusion: Exclusion::Nothing,
                };
                Function::Nth(0)
            }
            // PostgreSQL takes the current row to stand for its peers even where the frame does not have it.
            _ if frame.exclusion == Exclusion::Ties && !has_current_row(frame) => return None,
            "first_value" | "nth_value" => Function::Nth(constant(1).filter(|&place| place > 0)? - 1),
            "last_value" => Function::Last,
            _ => return None,
        };
        self.layout.calls.push(Call {
            oid: call.winfnoid,
            collation: call.inputcollid,
            function,
            window: self.layout.windows.len(),
            frame,
            has_filter: call.aggfilter().is_some(),
            is_row_by_row: matches!(function, Function::Foreign(_)),
            result: call.wintype,
        });
        self.calls.push(call.base());
        self.arguments.push(arguments.into_iter().chain(call.aggfilter()).collect());
        Some(())
    }
}

fn has_current_row(frame: FrameEdges) -> bool {
    let is_before = |edge| match edge {
        Edge::Row(distance) | Edge::Group(distance) => distance <= 0,
        Edge::Value(edge) => edge.is_preceding,
    };
    is_before(frame.head) && !is_before(frame.tail)
}

fn integer(constant: Expr) -> Option<i64> {
    if let Scalar::Int(value) = expr::constant_value(constant.cast()?).get(0) { Some(value) } else { None }
}

/// Whether kernels evaluate it. Anything else may fail, and so cannot be tried ahead.
fn is_vectorized(argument: Expr) -> bool {
    use NodeTag::*;
    let is_other = |part: Expr| {
        let is_choice =
            matches!(part.tag(), T_CaseExpr | T_CaseWhen | T_CaseTestExpr | T_CoalesceExpr | T_MinMaxExpr | T_Param);
        !is_choice && expr::as_call(part).is_none() && part_can_fail(part)
    };
    has_kernels(argument) && !expr::any(argument, is_other)
}
