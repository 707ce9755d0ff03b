//! Reads and rewrites a query's `UNION`, `INTERSECT` and `EXCEPT` before it is planned.

use pgrx::pg_sys::{self, Oid};

use super::grouping::GroupClause;
use super::query::{self, Query};
use super::{Expr, List, Node, Raw, expr, functions, links};

pub type SetOperation = Node<pg_sys::SetOperationStmt>;

links! {
    SetOperationStmt {
        larg: Expr,
        rarg: Expr,
        colTypes: List<Oid>,
        colTypmods: List<i32>,
        colCollations: List<Oid>,
        groupClauses: List<GroupClause>,
    }
}

functions! {
    fn move_down(query: Query, levels: i32, least_level: i32) = IncrementVarSublevelsUp;
    fn call(function: Oid, result: Oid, arguments: List<Expr>, collation: Oid, input_collation: Oid, form: u32) -> Expr = makeFuncExpr;
    fn negation(condition: Expr) -> Expr = make_notclause;
    fn copy_clause(clause: GroupClause) -> GroupClause = copyObjectImpl;
}

impl SetOperation {
    pub fn is_union(self) -> bool {
        self.op == pg_sys::SetOperation::SETOP_UNION
    }

    pub fn is_except(self) -> bool {
        self.op == pg_sys::SetOperation::SETOP_EXCEPT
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

    /// Makes the tree one of `UNION ALL` with one more column, an `integer`. Returns what a group of equal rows must meet
    /// to be in the old result, given `has_input` for the position of an input.
    fn unite(self, has_input: &dyn Fn(usize) -> Expr) -> Expr {
        let side = |operand: Expr| match operand.cast::<pg_sys::RangeTblRef>() {
            Some(input) => has_input(input.rtindex as usize - 1),
            None => operand.cast().map(|nested: Self| nested.unite(has_input)).expect("an operand is one of the two"),
        };
        let (left, right) = (side(self.larg()), side(self.rarg()));
        let sides = List::from_iter([left, if self.is_except() { negation(right) } else { right }]);
        let condition = if self.is_union() { query::disjunction(sides) } else { query::conjunction(sides) };
        let types: List<Oid> = self.colTypes().iter().chain([pg_sys::INT4OID]).collect();
        let modifiers: List<i32> = self.colTypmods().iter().chain([-1]).collect();
        let collations: List<Oid> = self.colCollations().iter().chain([Oid::INVALID]).collect();
        self.update(|operation| {
            (operation.op, operation.all) = (pg_sys::SetOperation::SETOP_UNION, true);
            (operation.colTypes, operation.colTypmods) = (types.raw(), modifiers.raw());
            (operation.colCollations, operation.groupClauses) = (collations.raw(), std::ptr::null_mut());
        });
        condition
    }
}

pub(super) fn integer(value: usize) -> Expr {
    // SAFETY: the arguments describe an `integer`.
    unsafe { Expr::wrap(pg_sys::makeConst(pg_sys::INT4OID, -1, Oid::INVALID, 4, value.into(), false, true)) }
}

fn entry(value: Expr, number: usize) -> Node<pg_sys::TargetEntry> {
    // SAFETY: the name is copied into PostgreSQL's memory.
    unsafe {
        Node::wrap(pg_sys::makeTargetEntry(value.raw(), number as i16, pg_sys::pstrdup(c"input".as_ptr()), false))
    }
}

/// `bool_or(column = value)`.
fn any_equals(column: Expr, value: usize) -> Expr {
    let (arguments, form) = (List::from_iter([column, integer(value)]), pg_sys::CoercionForm::COERCE_EXPLICIT_CALL);
    let test = call(pg_sys::F_INT4EQ.into(), pg_sys::BOOLOID, arguments, Oid::INVALID, Oid::INVALID, form);
    aggregate(pg_sys::F_BOOL_OR.into(), test, Oid::INVALID)
}

/// A call of an aggregate whose result has the type of its one argument.
pub(super) fn aggregate(function: Oid, argument: Expr, collation: Oid) -> Expr {
    let (call, of) = (Node::<pg_sys::Aggref>::zeroed(), expr::type_of(argument));
    call.update(|call| {
        (call.aggfnoid, call.aggtype, call.aggkind) = (function, of, b'n' as _);
        (call.aggargtypes, call.args) = (List::from_iter([of]).raw(), List::from_iter([entry(argument, 1)]).raw());
        (call.inputcollid, call.aggcollid) = (collation, collation);
        (call.aggno, call.aggtransno, call.location) = (-1, -1, -1);
    });
    call.base()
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
        self.set_input(position, self.input(position).distinct(operation));
    }

    fn set_input(self, position: usize, input: Self) {
        let (entry, columns) = (self.rtable().get(position).expect("it has the input"), input.alias(c"input"));
        entry.update(|entry| (entry.subquery, entry.eref) = (input.raw(), columns));
    }

    fn add_output(self, value: Expr) {
        let entries: List<_> = self.targetList().iter().chain([entry(value, self.targetList().len() + 1)]).collect();
        self.update(|query| query.targetList = entries.raw());
    }

    /// The same on top of the whole query. Its `ORDER BY` and `LIMIT` stay a level above: the planner expects a
    /// `DISTINCT` to agree with the one, and drops it altogether under `EXISTS`.
    pub fn make_distinct(self, operation: SetOperation) {
        self.put_under(|inner| inner.distinct(operation));
    }

    /// Groups the rows of all `inputs`, and keeps a group by which of them it has rows of. With `is_fenced`, conditions
    /// from above see only the groups that are kept.
    pub fn make_grouped(self, operation: SetOperation, inputs: &[usize], is_fenced: bool) {
        for &position in inputs {
            let numbered = self.input(position).wrapped();
            numbered.add_output(integer(position));
            self.set_input(position, numbered);
        }
        self.put_under(|inner| {
            let (first, columns) = (inputs[0], inner.targetList().len());
            let number_of = |table: i32, query: Self| {
                query::column_of(table, query.targetList().get(columns).expect("it was just added")).base()
            };
            inner.add_output(number_of(first as i32 + 1, inner.input(first)));
            let grouped = inner.distinct(operation);
            let condition = operation.unite(&|position| any_equals(number_of(1, inner), position));
            let keys: List<_> = grouped.targetList().iter().take(columns).collect();
            grouped.update(|query| {
                (query.groupClause, query.distinctClause) = (query.distinctClause, std::ptr::null_mut());
                (query.targetList, query.havingQual, query.hasAggs) = (keys.raw(), condition.unwrap_raw(), true);
            });
            if is_fenced {
                grouped.add_fence();
            }
            grouped
        });
    }

    /// Makes the query select from what `wrap` makes of its set operation.
    fn put_under(self, wrap: impl FnOnce(Self) -> Self) {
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
        self.select_all(wrap(inner), self.outputs().map(|output| output.ressortgroupref));
    }

    fn distinct(self, operation: SetOperation) -> Self {
        let key = |(reference, key): (u32, GroupClause)| {
            let key = copy_clause(key);
            key.update(|key| key.tleSortGroupRef = reference);
            key
        };
        let (outer, keys) = (self.wrapped(), List::from_iter((1..).zip(operation.groupClauses().iter()).map(key)));
        for (reference, output) in (1..).zip(outer.outputs()) {
            output.update(|output| output.ressortgroupref = reference);
        }
        outer.update(|outer| outer.distinctClause = keys.raw());
        outer
    }

    /// `SELECT * FROM (query)`.
    pub(super) fn wrapped(self) -> Self {
        let outer = Self::zeroed();
        outer.update(|outer| (outer.commandType, outer.canSetTag) = (pg_sys::CmdType::CMD_SELECT, true));
        outer.select_all(self, std::iter::repeat(0));
        outer
    }

    /// Makes a query that has no tables return the rows of `inner`. Its clauses know each column by a reference.
    fn select_all(self, inner: Self, references: impl Iterator<Item = u32>) {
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
