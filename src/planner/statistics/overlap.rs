//! Joins with a table whose keys span far more than the other side's do.
//!
//! A calendar may have two centuries, and the sales five years. PostgreSQL takes one year of the calendar to match a
//! two-hundredth of the sales. But a query asks for a range in which there are rows, so it is a fifth.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use pgrx::pg_sys::{self, Oid};

use super::is_clustered;
use crate::pg::plan::{Expr, Node, Root, expr, joins, scans, statistics};

type Var = Node<pg_sys::Var>;
/// A level's address, and the table and the column of each key.
type Pair = (usize, [(i32, i16); 2]);

thread_local! {
    /// The search for a join order asks about each pair many times.
    static FACTORS: RefCell<HashMap<Pair, f64>> = RefCell::default();
}

/// Call before a level's joins are planned: its address may have been another's.
pub fn forget() {
    FACTORS.with_borrow_mut(HashMap::clear);
}

/// How many times more pairs of rows have equal keys than PostgreSQL expects.
pub fn factor(root: Root, keys: [Expr; 2]) -> f64 {
    let [Some(left), Some(right)] = keys.map(|key| expr::without_relabeling(key).cast::<pg_sys::Var>()) else {
        return 1.0;
    };
    if unit_of(left.vartype).is_none() || unit_of(left.vartype) != unit_of(right.vartype) {
        return 1.0;
    }
    let pair = (root.raw().addr(), [left, right].map(|key| (key.varno, key.varattno)));
    FACTORS.with_borrow(|known| known.get(&pair).copied()).unwrap_or_else(|| {
        let factor = of_range(root, left, right).or_else(|| of_range(root, right, left)).unwrap_or(1.0);
        FACTORS.with_borrow_mut(|known| known.insert(pair, factor));
        factor
    })
}

/// A type whose integers stand for the same values.
fn unit_of(type_oid: Oid) -> Option<Oid> {
    match type_oid {
        pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID => Some(pg_sys::INT8OID),
        pg_sys::DATEOID | pg_sys::TIMEOID | pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID => Some(type_oid),
        _ => None,
    }
}

/// The factor, if the conditions on the table of `wide` choose a range of that key, and `narrow` spans only a part of it.
/// Conditions do so by columns that rise or fall with the key.
fn of_range(root: Root, wide: Var, narrow: Var) -> Option<f64> {
    let table = joins::base_rel(root, wide.varno);
    let conditions = expr::bare_clauses(table.baserestrictinfo(), false);
    (!conditions.is_empty() && is_clustered(root, wide.base())).then_some(())?;
    let (all, used) = (statistics::bounds(root, wide.base())?, statistics::bounds(root, narrow.base())?);
    let count = |range: RangeInclusive<i64>| *range.end() as f64 - *range.start() as f64 + 1.0;
    let shared = *all.start().max(used.start())..=*all.end().min(used.end());
    let used_share = Some(count(shared) / count(all)).filter(|share| *share > 0.0 && *share < 0.5)?;
    let chooses_range =
        |condition: &Expr| expr::vars(*condition).into_iter().any(|column| is_clustered(root, column.base()));
    let chosen_share = scans::selectivity(root, table, conditions.iter().filter(chooses_range).collect());
    Some(1.0 / used_share.max(chosen_share))
}
