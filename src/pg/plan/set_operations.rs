//! Reads and rewrites a query's `UNION`, `INTERSECT` and `EXCEPT` before it is planned.

use pgrx::pg_sys::{self, Oid};

use super::grouping::GroupClause;
use super::query::{self, Query};
use super::{Expr, List, Node, Raw, functions, links};

pub type SetOperation = Node<pg_sys::SetOperationStmt>;

links! {
    SetOperationStmt {
        larg: Expr,
        rarg: Expr,
        colTypes: List<Oid>,
        colCollations: List<Oid>,
        groupClauses: List<GroupClause>,
    }
}

functions! {
    fn move_down(query: Query, levels: i32, least_level: i32) = IncrementVarSublevelsUp;
    fn copy_clause(clause: GroupClause) -> GroupClause = copyObjectImpl;
}

impl SetOperation {
    pub fn is_union(self) -> bool {
        self.op == pg_sys::SetOperation::SETOP_UNION
    }

    /// The type and the collation of each.
    pub fn columns(self) -> impl Iterator<Item = (Oid, Oid)> {
        self.colTypes().iter().zip(self.colCollations().iter())
    }

    /// Its operands that are set operations too.
    pub fn nested(self) -> impl Iterator<Item = Self> {
        [self.larg(), self.rarg()].into_iter().filter_map(Expr::cast)
    }

    /// Its other operands, as positions among the query's tables.
    pub fn inputs(self) -> impl Iterator<Item = usize> {
        let references = [self.larg(), self.rarg()].into_iter().filter_map(Expr::cast::<pg_sys::RangeTblRef>);
        references.map(|reference| reference.rtindex as usize - 1)
    }

    pub fn keep_duplicates(self) {
        self.update(|operation| operation.all = true);
    }
}

impl Query {
    pub fn set_operation(self) -> Option<SetOperation> {
        // SAFETY: the field is null or such a node.
        unsafe { Raw::wrap(self.setOperations) }
    }

    pub fn input(self, position: usize) -> Self {
        self.rtable().get(position).and_then(|entry| entry.subquery()).expect("an operand is a subquery")
    }

    /// Puts `SELECT DISTINCT *` on top of an input, which then has no two rows that `operation` counts as equal.
    pub fn make_input_distinct(self, position: usize, operation: SetOperation) {
        let distinct = self.input(position).distinct(operation);
        self.rtable().get(position).expect("it has the input").update(|entry| entry.subquery = distinct.raw());
    }

    /// The same on top of the whole query. Its `ORDER BY` and `LIMIT` stay a level above: the planner expects a
    /// `DISTINCT` to agree with the one, and drops it altogether under `EXISTS`.
    pub fn make_distinct(self, operation: SetOperation) {
        let inner = Self::zeroed();
        inner.update(|inner| {
            *inner = *self;
            (inner.sortClause, inner.limitCount, inner.limitOffset) = Default::default();
            inner.limitOption = pg_sys::LimitOption::LIMIT_OPTION_COUNT;
        });
        self.update(|outer| {
            (outer.rtable, outer.cteList, outer.setOperations, outer.hasRecursive) = Default::default();
            #[cfg(from_pg16)]
            {
                outer.rteperminfos = std::ptr::null_mut();
            }
        });
        self.select_all(inner.distinct(operation), self.outputs().map(|output| output.ressortgroupref));
    }

    fn distinct(self, operation: SetOperation) -> Self {
        let key = |(reference, key): (u32, GroupClause)| {
            let key = copy_clause(key);
            key.update(|key| key.tleSortGroupRef = reference);
            key
        };
        let (outer, keys) = (Self::zeroed(), List::from_iter((1..).zip(operation.groupClauses().iter()).map(key)));
        outer.update(|outer| {
            (outer.commandType, outer.canSetTag, outer.distinctClause) =
                (pg_sys::CmdType::CMD_SELECT, true, keys.raw());
        });
        outer.select_all(self, 1..);
        outer
    }

    /// Makes a query that has no tables return the rows of `inner`. Its clauses know each column by a reference.
    pub(super) fn select_all(self, inner: Self, references: impl Iterator<Item = u32>) {
        move_down(inner, 1, 1);
        let (table, from) = (self.add_subquery(inner, c"rows"), Node::<pg_sys::FromExpr>::zeroed());
        from.update(|from| from.fromlist = List::from_iter([query::reference(table)]).raw());
        let column = |(output, ressortgroupref): (Node<pg_sys::TargetEntry>, u32)| {
            let (entry, expr) = (Node::<pg_sys::TargetEntry>::zeroed(), query::column_of(table, output).raw().cast());
            entry.update(|entry| *entry = pg_sys::TargetEntry { expr, ressortgroupref, ..*output });
            entry
        };
        let entries: List<_> = inner.outputs().zip(references).map(column).collect();
        self.update(|query| (query.targetList, query.jointree) = (entries.raw(), from.raw()));
    }
}
