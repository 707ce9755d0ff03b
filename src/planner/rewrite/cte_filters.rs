//! Leaves out of a shared `WITH` query the rows that none of its readers wants.
//!
//! For each column that all readers test, the query gets their tests joined by `OR`. A condition for each column lets the
//! planner move those on grouping keys below the grouping. The readers keep their own conditions.

use ao_vector::Kind;
use ao_vector::functions::Environment;
use pgrx::pg_sys;

use super::infallible::{self, Plain};
use crate::pg::plan::environment::Collation;
use crate::pg::plan::query::{self, Cte, Query};
use crate::pg::plan::{Expr, List, Node, builtins, expr, state};

pub(super) fn applies(query: Query) -> bool {
    query.cteList().iter().any(|cte| !wanted_rows(query, cte).is_empty())
}

pub(super) fn apply(query: Query) {
    for cte in query.cteList().iter() {
        let conditions = wanted_rows(query, cte);
        if !conditions.is_empty() {
            cte.keep_only(conditions);
        }
    }
}

/// Conditions that every row meets which any reader keeps. Their columns are those of the `WITH` query.
fn wanted_rows(owner: Query, cte: Cte) -> List<Expr> {
    let is_shared = cte.cterefcount > 1
        && cte.ctematerialized == pg_sys::CTEMaterialize::CTEMaterializeDefault
        && !cte.cterecursive
        && [owner, cte.ctequery()].iter().all(|query| query.commandType == pg_sys::CmdType::CMD_SELECT)
        && !cte.ctequery().hasForUpdate;
    let mut readers = Vec::new();
    if is_shared && !expr::is_volatile(cte.ctequery().base()) {
        find_readers(owner, cte, 0, &mut readers);
    }
    let Some(first) = readers.first() else {
        return List::default();
    };
    let mut columns: Vec<i16> = first.iter().map(|&(column, _)| column).collect();
    columns.sort_unstable();
    columns.dedup();
    // The planner would evaluate a computed column with the condition, maybe for rows that the query leaves out.
    columns.retain(|&column| infallible::is_plain_output(cte.ctequery(), column, Plain::StoredOrConstant));
    let of_column = |column: i16| {
        let mut alternatives: Vec<Expr> = Vec::new();
        for tests in &readers {
            let own: List<Expr> = tests.iter().filter(|test| test.0 == column).map(|test| test.1).collect();
            let own = (!own.is_empty()).then(|| query::of_first_table(query::conjunction(own)))?;
            if !alternatives.iter().any(|&known| expr::equal(known, own)) {
                alternatives.push(own);
            }
        }
        Some(query::disjunction(alternatives.into_iter().collect()))
    };
    columns.into_iter().filter_map(of_column).collect()
}

/// Adds, for each reader at this level or below it, its conditions that test a single column and cannot fail.
fn find_readers(query: Query, cte: Cte, depth: u32, readers: &mut Vec<Vec<(i16, Expr)>>) {
    state::check_stack_depth();
    for (table, _) in (1..).zip(query.rtable().iter()).filter(|&(_, entry)| cte.is_read_by(entry, depth)) {
        let tested_column = |condition: Expr| {
            let vars = expr::vars(condition);
            let column = vars.first()?.varattno;
            let is_own = vars.iter().all(|var| var.varno == table && var.varattno == column);
            (is_own && infallible::expression(condition) && treats_equals_alike(condition, vars[0].base()))
                .then_some((column, condition))
        };
        // Without some of its rows, an outer join would fill in NULLs for more.
        let is_plain = query.jointree().fromlist().iter().any(|item| is_inner_joined(item, table));
        let conditions = query.jointree().quals().filter(|_| is_plain).into_iter().flat_map(query::conjuncts);
        readers.push(conditions.filter_map(tested_column).collect());
    }
    expr::inner_queries(query).into_iter().for_each(|inner| find_readers(inner, cte, depth + 1, readers));
}

/// Whether the condition gives one result for values that a grouping takes to be equal, such as 1.0 and 1.00. The planner
/// moves it below the grouping, where it would otherwise keep only a part of a group.
fn treats_equals_alike(condition: Expr, column: Expr) -> bool {
    let (type_oid, collation) = (expr::type_of(column), expr::collation_of(column));
    if query::is_collatable(type_oid) && !Collation(collation).equates_bytewise() {
        return false;
    }
    let is_integral = builtins::is_builtin(type_oid) && expr::value_type(column).kind() == Kind::Int;
    let compares_column = |test: Node<pg_sys::OpExpr>| {
        builtins::comparison(test.opno, test.inputcollid).is_some()
            && test.args().iter().all(|side| expr::equal(side, column) || expr::vars(side).is_empty())
    };
    is_integral
        || [pg_sys::TEXTOID, pg_sys::VARCHAROID].contains(&type_oid)
        || condition.cast().is_some_and(compares_column)
}

fn is_inner_joined(item: Expr, table: i32) -> bool {
    state::check_stack_depth();
    match item.cast::<pg_sys::JoinExpr>() {
        Some(join) => {
            join.jointype == pg_sys::JoinType::JOIN_INNER
                && (is_inner_joined(join.larg(), table) || is_inner_joined(join.rarg(), table))
        }
        None => item.cast::<pg_sys::RangeTblRef>().is_some_and(|reference| reference.rtindex == table),
    }
}
