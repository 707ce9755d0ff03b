//! Adds a node's lines to `EXPLAIN`.

use std::ffi::{CStr, CString};

use pgrx::pg_sys;

use super::{Expr, PlanState};

pub struct Explain {
    node: PlanState,
    ancestors: *mut pg_sys::List,
    output: *mut pg_sys::ExplainState,
}

impl Explain {
    /// # Safety
    /// The arguments are those of a running `ExplainCustomScan` callback.
    pub(super) unsafe fn new(node: PlanState, ancestors: *mut pg_sys::List, output: *mut pg_sys::ExplainState) -> Self {
        Self { node, ancestors, output }
    }

    pub fn is_analyze(&self) -> bool {
        // SAFETY: the output is live.
        unsafe { (*self.output).analyze }
    }

    pub fn text(&self, label: &CStr, value: &str) {
        let value = CString::new(value).expect("our own texts have no zero byte");
        // SAFETY: the output is live.
        unsafe { pg_sys::ExplainPropertyText(label.as_ptr(), value.as_ptr(), self.output) }
    }

    pub fn number(&self, label: &CStr, unit: Option<&CStr>, value: u64) {
        let unit = unit.map_or(std::ptr::null(), CStr::as_ptr);
        // SAFETY: the output is live.
        unsafe { pg_sys::ExplainPropertyUInteger(label.as_ptr(), unit, value, self.output) }
    }

    /// Prints nothing for no items. They are in the server's encoding.
    pub fn list(&self, label: &CStr, items: impl IntoIterator<Item = Vec<u8>>) {
        let items: Vec<_> = items.into_iter().map(|item| CString::new(item).expect("text has no zero byte")).collect();
        // SAFETY: the output is live, and the strings outlive the call.
        unsafe {
            let list = items
                .iter()
                .fold(std::ptr::null_mut(), |list, item| pg_sys::lappend(list, item.as_ptr().cast_mut().cast()));
            if !list.is_null() {
                pg_sys::ExplainPropertyList(label.as_ptr(), list, self.output);
            }
        }
    }

    pub fn expressions(&self, label: &CStr, exprs: impl IntoIterator<Item = Expr>) {
        self.list(label, exprs.into_iter().map(|expr| self.sql(expr)));
    }

    pub fn sort_key(&self, key: Expr, operator: pg_sys::Oid, nulls_first: bool) -> Vec<u8> {
        let suffix = match (super::sorting::is_descending(operator), nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        };
        [&self.sql(key), suffix.as_bytes()].concat()
    }

    /// An expression of this node's plan as SQL, in the server's encoding.
    pub fn sql(&self, expr: Expr) -> Vec<u8> {
        // SAFETY: the output is live, and its context was made for the statement that the plan belongs to.
        unsafe {
            let output = &*self.output;
            let is_scan = self.node.plan().cast::<pg_sys::CustomScan>().is_some_and(|scan| scan.scan.scanrelid > 0);
            let names_tables = output.verbose || (!is_scan && (*output.rtable).length > 1);
            let context = pg_sys::set_deparse_context_plan(output.deparse_cxt, self.node.plan().raw(), self.ancestors);
            CStr::from_ptr(pg_sys::deparse_expression(expr.raw().cast(), context, names_tables, false))
                .to_bytes()
                .to_vec()
        }
    }
}
