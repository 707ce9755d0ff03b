//! Functions that return sets, and lists of `VALUES`.

use pgrx::pg_sys;

use super::{Expr, List, Node, Path, Raw, Rel, Root, expr, functions, links};

links! {
    ProjectSetPath { subpath: Path }
    RangeTblEntry { functions: List<Node<pg_sys::RangeTblFunction>>, values_lists: List<List<Expr>>, coltypes: List<pg_sys::Oid>, coltypmods: List<i32>, colcollations: List<pg_sys::Oid> }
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
    let column = |number, type_oid, collation| column_of(rel, number, type_oid, expr::typmod_of(call), collation);
    let ordinality = entry.funcordinality.then(|| column(2, pg_sys::INT8OID, pg_sys::Oid::INVALID));
    let columns = [column(1, expr::type_of(call), expr::collation_of(call))].into_iter().chain(ordinality);
    Some((call, columns.collect()))
}

/// If the relation is a `VALUES` that reads other relations: its lists, and its columns.
pub fn lateral_values(root: Root, rel: Rel) -> Option<(Vec<List<Expr>>, List<Expr>)> {
    let is_values = rel.reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL && rel.rtekind == pg_sys::RTEKind::RTE_VALUES;
    (is_values && !rel.lateral_relids.is_null()).then_some(())?;
    let entry = root.parse().rtable().get(rel.relid as usize - 1)?;
    let column = |at: usize| {
        let (typmod, collation) = (entry.coltypmods().get(at)?, entry.colcollations().get(at)?);
        Some(column_of(rel, at as i16 + 1, entry.coltypes().get(at)?, typmod, collation))
    };
    Some((entry.values_lists().iter().collect(), (0..).map_while(column).collect()))
}

/// A column that the query reads is taken as the parser made it.
fn column_of(rel: Rel, number: i16, type_oid: pg_sys::Oid, typmod: i32, collation: pg_sys::Oid) -> Expr {
    // SAFETY: it only fills a new node.
    let own = unsafe { Expr::wrap(pg_sys::makeVar(rel.relid as i32, number, type_oid, typmod, collation, 0)) };
    rel.reltarget().exprs().iter().find(|&read| super::joins::is_same_column(read, own)).unwrap_or(own)
}
