//! Runs plan nodes, and does the executor's part for those whose rows are pulled as batches.

use pgrx::pg_sys::{self, ffi::pg_guard_ffi_boundary};

use super::tuples::Slot;
use super::{Node, PlanState, Raw, functions};

functions! {
    fn rescan_now(state: PlanState) = ExecReScan;
    fn run(state: PlanState) -> Option<Slot> = ExecProcNode;
    pub fn check_stack_depth() = check_stack_depth;
}

impl PlanState {
    pub fn next_tuple(self) -> Option<Slot> {
        run(self).filter(|slot| !slot.is_empty())
    }

    /// The running plan of a subquery in one of this node's expressions.
    pub fn subplan_state(self, subplan: Node<pg_sys::SubPlan>) -> Self {
        // SAFETY: the executor starts every subplan before the nodes that use it.
        let plans = unsafe { super::List::<Self>::wrap((*self.state).es_subplanstates) };
        plans.get(subplan.plan_id as usize - 1).expect("the subplan has been started")
    }

    /// For a Subquery Scan, a CTE Scan or a Result, the plan whose rows it filters and projects.
    pub fn relayed_plan(self) -> Option<Self> {
        let of_subquery = self.cast::<pg_sys::SubqueryScanState>().map(|scan| scan.subplan());
        let of_cte = || self.cast::<pg_sys::CteScanState>().map(|scan| scan.cteplanstate());
        of_subquery.or_else(of_cte).or_else(|| self.cast::<pg_sys::ResultState>().and(self.lefttree()))
    }

    /// Whether a concurrent change can make the statement run parts of its plan again, for one row.
    pub fn may_be_rechecked(self) -> bool {
        // SAFETY: a running plan belongs to a statement.
        super::rechecks::are_possible(unsafe { Node::wrap((*self.state).es_plannedstmt) })
    }

    /// Whether a parameter that the node depends on has changed since it last started.
    pub fn has_changed_parameters(self) -> bool {
        !self.chgParam.is_null()
    }

    /// Makes the node start again: now, or with changed parameters when it next runs.
    pub fn rescan(self) {
        if !self.has_changed_parameters() {
            rescan_now(self);
        }
    }

    /// Carries out a rescan that is due, and says whether one was.
    pub fn catch_up(self) -> bool {
        let is_due = self.has_changed_parameters();
        if is_due {
            rescan_now(self);
        }
        is_due
    }

    pub fn is_instrumented(self) -> bool {
        !self.instrument.is_null()
    }

    /// Books the time of `work`, and the rows that `rows` finds in its result, to this node.
    pub fn instrumented<R>(self, work: impl FnOnce() -> R, rows: impl FnOnce(&R) -> usize) -> R {
        let instrument = self.instrument;
        if instrument.is_null() {
            return work();
        }
        // SAFETY: the instrumentation is this node's, and the node is not running otherwise.
        unsafe { pg_sys::InstrStartNode(instrument) };
        let result = work();
        // SAFETY: it was started above.
        unsafe { pg_sys::InstrStopNode(instrument, rows(&result) as f64) };
        result
    }

    /// Whether reading a parameter would run no subquery.
    pub fn has_value_of(self, parameter: Node<pg_sys::Param>) -> bool {
        // SAFETY: the executor has a place for each of the plan's own parameters.
        parameter.paramkind == pg_sys::ParamKind::PARAM_EXTERN
            || unsafe { (*(*self.state).es_param_exec_vals.add(parameter.paramid as usize)).execPlan.is_null() }
    }

    /// Adds to the rows that `EXPLAIN ANALYZE` shows some that the node has dealt with itself.
    pub fn count_unreturned(self, rows: usize) {
        // SAFETY: the instrumentation is null or live.
        if let Some(instrument) = unsafe { self.instrument.as_mut() } {
            instrument.tuplecount += rows as f64;
        }
    }

    /// Adds to "Rows Removed by Filter".
    pub fn count_filtered(self, rows: usize) {
        // SAFETY: the instrumentation is null or live.
        if let Some(instrument) = unsafe { self.instrument.as_mut() } {
            instrument.nfiltered1 += rows as f64;
        }
    }
}

impl Node<pg_sys::AppendState> {
    /// `None` if some run asynchronously, which only the node itself can drive.
    pub fn children(self) -> Option<Vec<PlanState>> {
        // SAFETY: the array has `as_nplans` nodes.
        let child = |index| unsafe { PlanState::wrap(self.appendplans.add(index).read()) };
        (self.as_nasyncplans == 0).then(|| (0..self.as_nplans as usize).map(child).collect())
    }

    /// The child being read. Pruning and the other processes of a Parallel Append have their say.
    pub fn current_child(self) -> Option<usize> {
        if self.as_begun { usize::try_from(self.as_whichplan).ok() } else { self.next_child() }
    }

    pub fn next_child(self) -> Option<usize> {
        let choose = self.choose_next_subplan.filter(|_| self.as_nplans > 0)?;
        // SAFETY: this is how the node itself moves on.
        unsafe { pg_guard_ffi_boundary(|| choose(self.raw())) }.then(|| {
            self.update(|append| append.as_begun = true);
            self.as_whichplan as usize
        })
    }
}

impl Node<pg_sys::ResultState> {
    /// Whether the node's one-time filter lets rows through.
    pub fn is_open(self) -> bool {
        if self.rs_checkqual {
            // SAFETY: both belong to this node.
            let passes = unsafe { pg_sys::ExecQual(self.resconstantqual, self.ps.ps_ExprContext) };
            self.update(|result| (result.rs_checkqual, result.rs_done) = (false, !passes));
        }
        !self.rs_done
    }
}
