//! Parts of a `FROM` clause to which a rewrite can join more, and the `LATERAL` subqueries that follow them.

use pgrx::pg_sys::{self, JoinType};

use super::query::Query;
use super::state::check_stack_depth;
use super::{Expr, List, Node, Raw, expr, functions};

functions! {
    fn move_down(source: Expr, levels: i32, least_level: i32) = IncrementVarSublevelsUp;
}

#[derive(Clone, Copy)]
pub enum Place {
    /// So many items of a list.
    First(Node<pg_sys::FromExpr>, usize),
    LeftOf(Node<pg_sys::JoinExpr>),
}

impl Place {
    pub fn all_of(query: Query) -> Self {
        Self::First(query.jointree(), query.jointree().fromlist().len())
    }

    pub(super) fn tables(self) -> Expr {
        match self {
            Self::LeftOf(join) => join.larg(),
            Self::First(from, count) => {
                let first = Node::<pg_sys::FromExpr>::zeroed();
                first.update(|first| first.fromlist = List::from_iter(from.fromlist().iter().take(count)).raw());
                first.base()
            }
        }
    }

    pub(super) fn replace(self, item: Expr) {
        match self {
            Self::LeftOf(join) => join.update(|join| join.larg = item.unwrap_raw()),
            Self::First(from, count) => {
                let items: List<_> = [item].into_iter().chain(from.fromlist().iter().skip(count)).collect();
                from.update(|from| from.fromlist = items.raw());
            }
        }
    }

    /// By its number among the query's tables.
    pub fn has_table(self, table: i32) -> bool {
        expr::any(self.tables(), |part| part.cast::<pg_sys::RangeTblRef>().is_some_and(|it| it.rtindex == table))
    }
}

#[derive(Clone, Copy)]
pub struct Lateral {
    entry: Node<pg_sys::RangeTblEntry>,
    pub subquery: Query,
    /// The tables for whose rows it runs.
    pub place: Place,
}

impl Lateral {
    /// Those of a query that follow a comma, an inner join or a left join.
    pub fn all_in(query: Query) -> Vec<Self> {
        let mut found = Vec::new();
        if query.rtable().iter().any(|entry| entry.lateral) {
            Self::collect(query, query.jointree().base(), None, &mut found);
        }
        found
    }

    fn collect(query: Query, item: Expr, place: Option<Place>, found: &mut Vec<Self>) {
        check_stack_depth();
        if let Some(from) = item.cast::<pg_sys::FromExpr>() {
            for (count, item) in from.fromlist().iter().enumerate() {
                Self::collect(query, item, (count > 0).then_some(Place::First(from, count)), found);
            }
        } else if let Some(join) = item.cast::<pg_sys::JoinExpr>() {
            let keeps_no_right_rows = [JoinType::JOIN_INNER, JoinType::JOIN_LEFT].contains(&join.jointype);
            Self::collect(query, join.larg(), None, found);
            Self::collect(query, join.rarg(), keeps_no_right_rows.then_some(Place::LeftOf(join)), found);
        } else if let Some((table, place)) = item.cast::<pg_sys::RangeTblRef>().zip(place) {
            let entry = query.rtable().get(table.rtindex as usize - 1);
            let entry = entry.filter(|entry| entry.lateral && entry.rtekind == pg_sys::RTEKind::RTE_SUBQUERY);
            found.extend(entry.and_then(|entry| Some(Self { entry, subquery: entry.subquery()?, place })));
        }
    }

    /// Makes it one row, with what `value` makes of each output. That is written as the parent would write it.
    pub fn select_only(self, mut value: impl FnMut(Expr) -> Expr) {
        let (row, from) = (Query::zeroed(), Node::<pg_sys::FromExpr>::zeroed());
        row.update(|row| {
            (row.commandType, row.canSetTag) = (pg_sys::CmdType::CMD_SELECT, true);
            (row.targetList, row.jointree) = (self.subquery.targetList, from.raw());
        });
        row.map_outputs(|output| {
            let lowered = expr::copy(value(output));
            move_down(lowered, 1, 0);
            lowered
        });
        self.entry.update(|entry| entry.subquery = row.raw());
    }
}
