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
        let outer = Self::zeroed();
        outer.update(|outer| (outer.commandType, outer.canSetTag) = (pg_sys::CmdType::CMD_SELECT, true));
        outer.select_distinct(self.input(position), operation);
        self.rtable().get(position).expect("it has the input").update(|entry| entry.subquery = outer.raw());
    }

    /// The same on top of the whole query, but below its `ORDER BY` and `LIMIT`.
    pub fn make_distinct(self, operation: SetOperation) {
        let inner = Self::zeroed();
        inner.update(|inner| {
            *inner = *self;
            (inner.sortClause, inner.limitCount, inner.limitOffset) = Default::default();
            inner.limitOption = pg_sys::LimitOption::LIMIT_OPTION_COUNT;
        });
        self.update(|outer| {
            (outer.rtable, outer.cteList, outer.setOperations, outer.hasRecursive) = Default::default();
            #[cfg(not(feature = "pg15"))]
            {
                outer.rteperminfos = std::ptr::null_mut();
            }
        });
        self.select_distinct(inner, operation);
    }

    /// The query must have no tables. Its `ORDER BY`, if any, refers to the outputs of `inner`.
    fn select_distinct(self, inner: Self, operation: SetOperation) {
        move_down(inner, 1, 1);
        let (table, from) = (self.add_subquery(inner, c"rows"), Node::<pg_sys::FromExpr>::zeroed());
        from.update(|from| from.fromlist = List::from_iter([query::reference(table)]).raw());
        let unused_reference = 1 + inner.targetList().iter().map(|entry| entry.ressortgroupref).max().unwrap_or(0);
        let column = |((output, key), unused): ((Node<pg_sys::TargetEntry>, GroupClause), u32)| {
            let reference = if output.ressortgroupref == 0 { unused } else { output.ressortgroupref };
            let (entry, key) = (Node::<pg_sys::TargetEntry>::zeroed(), copy_clause(key));
            let expr = query::column_of(table, output).raw().cast();
            entry.update(|entry| *entry = pg_sys::TargetEntry { expr, ressortgroupref: reference, ..*output });
            key.update(|key| key.tleSortGroupRef = reference);
            (entry, key)
        };
        let (entries, keys): (Vec<_>, Vec<_>) =
            inner.outputs().zip(operation.groupClauses().iter()).zip(unused_reference..).map(column).unzip();
        self.update(|query| {
            (query.targetList, query.distinctClause) = (List::from_iter(entries).raw(), List::from_iter(keys).raw());
            query.jointree = from.raw();
        });
    }
}
