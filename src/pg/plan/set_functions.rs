//! Functions that return sets.

use pgrx::pg_sys;

use super::{Expr, List, Node, Path, Raw, Rel, Root, expr, functions, links};

links! {
    ProjectSetPath { subpath: Path }
    RangeTblEntry { functions: List<Node<pg_sys::RangeTblFunction>> }
    RangeTblFunction { funcexpr: Expr }
}

functions! {
    pub fn returns_set(expr: Expr) -> bool = expression_returns_set;
}

/// If the relation is one function in `FROM`: its call, and its columns as if that returned a scalar.
pub fn scanned_by(root: Root, rel: Rel) -> Option<(Expr, List<Expr>)> {
    (rel.reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL && rel.rtekind == pg_sys::RTEKind::RTE_FUNCTION)
        .then_some(())?;
    let entry = root.parse().rtable().get(rel.relid as usize - 1)?;
    let [function] = entry.functions().exactly()?;
    let call = function.funcexpr();
    let column = |number, type_oid, collation| {
        // SAFETY: it only fills a new node.
        unsafe { Expr::wrap(pg_sys::makeVar(rel.relid as i32, number, type_oid, expr::typmod_of(call), collation, 0)) }
    };
    let ordinality = entry.funcordinality.then(|| column(2, pg_sys::INT8OID, pg_sys::Oid::INVALID));
    // A column that the query reads is taken as the parser made it.
    let as_read =
        |own: Expr| rel.reltarget().exprs().iter().find(|&read| super::joins::is_same_column(read, own)).unwrap_or(own);
    let columns = [column(1, expr::type_of(call), expr::collation_of(call))].into_iter().chain(ordinality);
    Some((call, columns.map(as_read).collect()))
}
