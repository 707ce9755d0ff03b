//! Changes a finished plan, in which expressions refer to the columns of a node's input by position.

use pgrx::pg_sys::{self, NodeTag};

use super::hooks::Statement;
use super::{Expr, List, Node, Plan, Raw, expr, links};
use crate::pg::datum;

links! {
    Plan { lefttree: Option<Plan>, righttree: Option<Plan> }
    Append { appendplans: List<Plan> }
    MergeAppend { mergeplans: List<Plan> }
    SubqueryScan { subplan: Plan }
}

/// The main plan and those of subqueries.
pub fn plans(statement: Statement) -> Vec<Plan> {
    // SAFETY: the cells of the list are plans, or null where one has turned out to be unused.
    let subplans = unsafe {
        let cells =
            statement.subplans.as_ref().map(|list| std::slice::from_raw_parts(list.elements, list.length as usize));
        cells.unwrap_or_default().iter().filter_map(|cell| Option::<Plan>::wrap(cell.ptr_value))
    };
    subplans.chain([statement.planTree()]).collect()
}

/// Those and all the nodes below them.
pub fn nodes(statement: Statement) -> Vec<Plan> {
    let (mut found, mut next) = (plans(statement), 0);
    while let Some(&node) = found.get(next) {
        found.extend(node.children());
        next += 1;
    }
    found
}

pub fn is_jsonb(source: Expr) -> bool {
    datum::base_type(expr::type_of(source)) == pg_sys::JSONBOID
}

pub fn coalesce(first: Expr, second: Expr) -> Expr {
    let both = Node::<pg_sys::CoalesceExpr>::zeroed();
    both.update(|both| {
        (both.coalescetype, both.coalescecollid) = (expr::type_of(first), expr::collation_of(first));
        (both.args, both.location) = (List::from_iter([first, second]).raw(), -1);
    });
    both.base()
}

/// A reference to a column of the node's child, or with `is_own` to one of a custom scan's own, with the type of `like`.
pub fn reference(column: usize, like: Expr, is_own: bool) -> Expr {
    let var = expr::column_reference(column, like);
    var.cast::<pg_sys::Var>().filter(|_| !is_own).inspect(|var| var.update(|var| var.varno = pg_sys::OUTER_VAR));
    var
}

/// `entries` with these expressions, and with new entries for those beyond them.
fn refilled(entries: List<Node<pg_sys::TargetEntry>>, sources: &[Expr]) -> *mut pg_sys::List {
    let entry = |(column, source): (usize, &Expr)| {
        // SAFETY: an entry needs no name, and a copy is a node of its own.
        let entry: Node<pg_sys::TargetEntry> = unsafe {
            Node::wrap(match entries.get(column) {
                Some(entry) => pg_sys::flatCopyTargetEntry(entry.raw()),
                None => pg_sys::makeTargetEntry(source.raw(), column as i16 + 1, std::ptr::null_mut(), false),
            })
        };
        entry.update(|entry| entry.expr = source.raw());
        entry
    };
    sources.iter().enumerate().map(entry).collect::<List<_>>().raw()
}

impl Plan {
    pub fn children(self) -> Vec<Self> {
        let many = (self.cast().map(Node::<pg_sys::Append>::appendplans))
            .or(self.cast().map(Node::<pg_sys::MergeAppend>::mergeplans))
            .or(self.cast().map(Node::<pg_sys::CustomScan>::custom_plans));
        let few = [self.lefttree(), self.righttree(), self.cast().map(Node::<pg_sys::SubqueryScan>::subplan)];
        many.unwrap_or_default().iter().chain(few.into_iter().flatten()).collect()
    }

    /// Whether it is one of PostgreSQL's nodes that read a table and can compute any target list.
    pub fn is_plain_scan(self) -> bool {
        matches!(self.tag(), NodeTag::T_SeqScan | NodeTag::T_IndexScan | NodeTag::T_BitmapHeapScan)
    }

    pub fn outputs(self) -> Vec<Expr> {
        expr::of_entries(self.targetlist()).iter().collect()
    }

    pub fn set_outputs(self, outputs: &[Expr]) {
        let entries = refilled(self.targetlist(), outputs);
        self.update(|plan| plan.targetlist = entries);
    }

    /// The target list, the filter, and a custom scan's other expressions.
    pub fn expressions(self) -> Vec<Expr> {
        let others = self.cast().map(Node::<pg_sys::CustomScan>::custom_exprs).unwrap_or_default();
        self.outputs().into_iter().chain(self.qual().iter()).chain(others.iter().flat_map(List::iter)).collect()
    }

    /// Applies [`expr::replace`] to each of those.
    pub fn replace(self, mut substitute: impl FnMut(Expr) -> Option<Expr>) {
        let mut all = |sources: List<Expr>| -> List<Expr> {
            sources.iter().map(|source| expr::replace(source, &mut substitute)).collect()
        };
        self.set_outputs(&Vec::from_iter(all(expr::of_entries(self.targetlist())).iter()));
        let filter = all(self.qual());
        self.update(|plan| plan.qual = filter.raw());
        if let Some(custom) = self.cast::<pg_sys::CustomScan>() {
            custom.set_expressions(custom.custom_exprs().iter().map(all).collect());
        }
    }
}

impl Node<pg_sys::CustomScan> {
    pub fn columns(self) -> Vec<Expr> {
        expr::of_entries(self.custom_scan_tlist()).iter().collect()
    }

    pub fn set_columns(self, columns: &[Expr]) {
        let entries = refilled(List::default(), columns);
        self.update(|custom| custom.custom_scan_tlist = entries);
    }

    pub fn set_expressions(self, expressions: List<List<Expr>>) {
        self.update(|custom| custom.custom_exprs = expressions.raw());
    }
}
