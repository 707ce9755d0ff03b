//! Has PostgreSQL evaluate an expression for each row of a batch.

use ao_vector::{MOST_RESULT_BYTES, Vector, VectorBuilder};
use pgrx::pg_sys;

use super::tuple_writer::TupleWriter;
use super::{Expr, List, PlanState, expr};
use crate::pg::datum::ValueType;

pub struct Interpreter {
    state: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    attributes: Vec<i16>,
    arguments: TupleWriter,
    result: ValueType,
}

impl Interpreter {
    /// `expression` is part of the plan of `node`.
    pub fn new(expression: Expr, node: PlanState) -> Self {
        let estate = node.state;
        // SAFETY: the node is running, so its query's memory is live. The slot gets the types of the references.
        unsafe {
            pgrx::PgMemoryContexts::For((*estate).es_query_cxt).switch_to(|_| {
                let mut inputs: Vec<super::Node<pg_sys::Var>> = Vec::new();
                let rewritten = expr::copy(expression);
                let mut attributes = Vec::new();
                for var in expr::vars(rewritten) {
                    let position = attributes.iter().position(|&known| known == var.varattno).unwrap_or_else(|| {
                        attributes.push(var.varattno);
                        inputs.push(var);
                        inputs.len() - 1
                    });
                    var.update(|var| (var.varno, var.varattno) = (pg_sys::INDEX_VAR, position as i16 + 1));
                }
                let columns: List<Expr> = inputs.iter().map(|var| var.base()).collect();
                let descriptor = pg_sys::ExecTypeFromExprList(columns.raw());
                let slot = pg_sys::MakeSingleTupleTableSlot(descriptor, &raw const pg_sys::TTSOpsVirtual);
                let context = pg_sys::CreateExprContext(estate);
                (*context).ecxt_scantuple = slot;
                // The node may have promised another kind of scan slot, which would be built into the expression.
                let promised = (node.scanopsset, node.scanopsfixed);
                node.update(|node| (node.scanopsset, node.scanopsfixed) = (true, false));
                let state = pg_sys::ExecInitExpr(rewritten.raw(), node.raw());
                node.update(|node| (node.scanopsset, node.scanopsfixed) = promised);
                Self {
                    state,
                    context,
                    attributes,
                    arguments: TupleWriter::new(slot, columns.iter().map(expr::value_type).enumerate()),
                    result: expr::value_type(expression),
                }
            })
        }
    }

    /// `column` gives the values of an attribute that the expression refers to. `None` if the results are too large
    /// for one vector, which a single row's never is.
    pub fn evaluate(&mut self, rows: usize, column: impl Fn(i16) -> Vector) -> Option<Vector> {
        let inputs: Vec<_> = self.attributes.iter().map(|&attribute| column(attribute)).collect();
        let mut results = VectorBuilder::with_capacity(self.result.kind(), rows);
        self.arguments.start_batch();
        for row in 0..rows {
            crate::pg::check_for_interrupts();
            if results.bytes() > MOST_RESULT_BYTES {
                return None;
            }
            self.arguments.write(&inputs, row);
            let mut is_null = false;
            // SAFETY: the context's scan slot holds the arguments, and the result has the expression's type.
            unsafe {
                let datum = pg_sys::ExecEvalExprSwitchContext(self.state, self.context, &raw mut is_null);
                self.result.push(datum, is_null, &mut results);
                reset(self.context);
            }
        }
        Some(results.finish())
    }
}

/// Frees what the last evaluation allocated.
///
/// # Safety
/// The context is live, and nothing uses those results any more.
#[inline]
pub(in crate::pg) unsafe fn reset(context: *mut pg_sys::ExprContext) {
    // SAFETY: the caller vouches for it.
    unsafe {
        let memory = (*context).ecxt_per_tuple_memory;
        if !(*memory).isReset || !(*memory).firstchild.is_null() {
            pg_sys::MemoryContextReset(memory);
        }
    }
}

/// # Safety
/// The executor is running, and no row is being worked on.
pub(in crate::pg) unsafe fn reset_row_memory(executor: *mut pg_sys::EState) {
    // SAFETY: by the caller's promise.
    unsafe {
        if !(*executor).es_per_tuple_exprcontext.is_null() {
            reset((*executor).es_per_tuple_exprcontext);
        }
    }
}
