//! Reads and rewrites a query before it is planned.

use std::ffi::{CStr, CString, c_char};

use ao_vector::{Scalar, numeric};
use pgrx::pg_sys::{self, Oid};

use super::places::Place;
use super::{Expr, List, Node, Raw, expr, functions, links};
use crate::pg::options::catalog::Table;
use crate::pg::sys;

pub type Query = Node<pg_sys::Query>;
pub type Cte = Node<pg_sys::CommonTableExpr>;
type Entry = Node<pg_sys::RangeTblEntry>;

links! {
    Query { rtable: List<Entry>, jointree: Node<pg_sys::FromExpr>, cteList: List<Cte> }
    FromExpr { fromlist: List<Expr>, quals: Option<Expr> }
    JoinExpr { larg: Expr, rarg: Expr, quals: Option<Expr> }
    RangeTblEntry { subquery: Option<Query>, eref: Node<pg_sys::Alias> }
    Alias { colnames: List<Node<pg_sys::String>> }
    CommonTableExpr { ctequery: Query }
    SubLink { subselect: Query }
    PlannedStmt { planTree: super::Plan, rtable: List<Entry> }
}

functions! {
    pub fn copy(query: Query) -> Query = copyObjectImpl;
    pub fn is_mutable(expr: Expr) -> bool = contain_mutable_functions;
    /// Whether the query reads a column of the one that is so many levels up.
    pub fn reads_level(query: Query, levels_up: i32) -> bool = contain_vars_of_level;
    pub fn is_volatile_but_for_sequences(query: Query) -> bool = contain_volatile_functions_not_nextval;
    fn any_of(alternatives: List<Expr>) -> Expr = make_orclause;
    pub fn conjunction(parts: List<Expr>) -> Expr = make_ands_explicit;
    fn ordering_operator(equality: Oid, use_left_type: bool) -> Oid = get_ordering_op_for_equality_op;
    pub fn is_collatable(type_oid: Oid) -> bool = type_is_collatable;
    fn generation_of(table: Oid, attribute: i16) -> c_char = get_attgenerated;
    pub(super) fn column_of(table: i32, output: Node<pg_sys::TargetEntry>) -> Node<pg_sys::Var> = makeVarFromTargetEntry;
    fn kind_of(table: Oid) -> c_char = get_rel_relkind;
}

/// The conditions that must all hold for `condition` to.
pub fn conjuncts(condition: Expr) -> Vec<Expr> {
    super::state::check_stack_depth();
    match condition.cast::<pg_sys::BoolExpr>().filter(|both| both.boolop == pg_sys::BoolExprType::AND_EXPR) {
        Some(both) => both.args().iter().flat_map(conjuncts).collect(),
        None => vec![condition],
    }
}

/// `condition IS TRUE`, which the planner does not take apart.
pub fn indivisible(condition: Expr) -> Expr {
    let test = Node::<pg_sys::BooleanTest>::zeroed();
    test.update(|test| {
        (test.arg, test.booltesttype, test.location) = (condition.raw(), pg_sys::BoolTestType::IS_TRUE, -1)
    });
    test.base()
}

/// Whether the entry's table, and every table that it includes, is an ordinary one.
pub fn is_stored_locally(entry: Entry) -> bool {
    let kinds = [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_PARTITIONED_TABLE, pg_sys::RELKIND_MATVIEW];
    tables_of(entry).iter().all(|table| kinds.contains(&(kind_of(table) as u8)))
}

/// Whether one of the level's tables, or of the subqueries in its `FROM`, is or includes an AO table.
pub fn reads_ao_table(query: Query) -> bool {
    super::state::check_stack_depth();
    query.rtable().iter().any(|entry| match entry.rtekind {
        pg_sys::RTEKind::RTE_RELATION => includes_ao_table(entry),
        pg_sys::RTEKind::RTE_SUBQUERY => entry.subquery().is_some_and(reads_ao_table),
        _ => false,
    })
}

pub fn includes_ao_table(entry: Entry) -> bool {
    let is_ao = |table| Table::find(table).is_some_and(|table| table.is_ao());
    is_ao(entry.relid) || tables_of(entry).iter().any(is_ao)
}

/// The entry's table, and those that inherit from it.
fn tables_of(entry: Entry) -> List<Oid> {
    with_descendants(entry.relid)
}

/// None of them is locked.
pub fn with_descendants(table: Oid) -> List<Oid> {
    // SAFETY: a catalog lookup that returns a list of OIDs.
    unsafe {
        let find = || sys::find_all_inheritors(table, pg_sys::NoLock as i32, std::ptr::null_mut());
        List::wrap(pg_sys::ffi::pg_guard_ffi_boundary(find))
    }
}

/// Whether the planner will put an expression in the place of a column of the entry's table, as it does from 18 on.
pub fn has_virtual_columns(entry: Entry) -> bool {
    (1..=entry.eref().colnames().len()).any(|attribute| generation_of(entry.relid, attribute as i16) as u8 == b'v')
}

/// From 18 on, a query reads its grouping keys through an entry of their own.
#[cfg(from_pg18)]
pub fn grouping_key(entry: Entry, number: i16) -> Option<Expr> {
    // SAFETY: the field is a list of expressions, and empty in other kinds of entry.
    unsafe { List::<Expr>::wrap(entry.groupexprs) }.get(usize::try_from(number - 1).ok()?)
}

#[cfg(not(from_pg18))]
pub fn grouping_key(_entry: Entry, _number: i16) -> Option<Expr> {
    None
}

pub fn grouping_keys(entry: Entry) -> impl Iterator<Item = Expr> {
    (1..).map_while(move |number| grouping_key(entry, number))
}

/// Whether a `numeric` constant is a finite number of at most 38 digits.
pub fn is_short_decimal(constant: Node<pg_sys::Const>) -> bool {
    let mut scratch = Vec::new();
    // SAFETY: a constant holds a value of its type.
    let value =
        unsafe { expr::value_type(constant.base()).scalar(constant.constvalue, constant.constisnull, &mut scratch) };
    matches!(value, Scalar::Bytes(payload) if numeric::to_decimal(payload).is_some())
}

/// How to group values so that each group is equal, or not, to a value on the other side of a hashable operator.
#[derive(Clone, Copy)]
pub struct Grouping {
    equality: Oid,
    ordering: Oid,
}

impl Grouping {
    pub(super) fn of_booleans() -> Self {
        let equality = pg_sys::BooleanEqualOperator.into();
        Self { equality, ordering: ordering_operator(equality, true) }
    }

    /// For the values of one argument of `operator`.
    pub fn of(operator: Node<pg_sys::OpExpr>, argument: usize) -> Option<Self> {
        let values = operator.args().get(argument)?;
        let mut equalities = [Oid::INVALID; 2];
        let [left, right] = &mut equalities;
        // SAFETY: catalog lookups, of which the last fills two variables.
        let is_hashable = unsafe {
            pg_sys::op_hashjoinable(operator.opno, expr::type_of(values))
                && pg_sys::op_strict(operator.opno)
                && pg_sys::get_compatible_hash_operators(operator.opno, left, right)
        };
        let equality = equalities[argument];
        (is_hashable && operator.inputcollid == expr::collation_of(values))
            .then(|| Self { equality, ordering: ordering_operator(equality, true) })
    }
}

/// The same operator with other arguments.
pub fn with_arguments(operator: Node<pg_sys::OpExpr>, arguments: [Expr; 2]) -> Expr {
    let copy = expr::copy(operator.base()).cast::<pg_sys::OpExpr>().expect("a copy is of the same type");
    copy.update(|copy| copy.args = List::from_iter(arguments).raw());
    copy.base()
}

/// An expression of a subquery that reads only its parent's columns, as the parent would write it.
pub fn lifted(expr: Expr) -> Expr {
    let copy = expr::copy(expr);
    expr::vars(copy).into_iter().for_each(|var| var.update(|var| var.varlevelsup -= 1));
    copy
}

fn zero() -> Expr {
    // SAFETY: the arguments describe a `bigint`.
    unsafe { Expr::wrap(pg_sys::makeConst(pg_sys::INT8OID, -1, Oid::INVALID, 8, 0i64.into(), false, true)) }
}

pub(super) fn reference(table: i32) -> Node<pg_sys::RangeTblRef> {
    let reference = Node::<pg_sys::RangeTblRef>::zeroed();
    reference.update(|reference| reference.rtindex = table);
    reference
}

fn alias(name: &CStr, columns: List<Expr>) -> *mut pg_sys::Alias {
    // SAFETY: the name is copied into PostgreSQL's memory.
    unsafe { pg_sys::makeAlias(name.as_ptr(), columns.raw()) }
}

pub fn disjunction(alternatives: List<Expr>) -> Expr {
    alternatives.exactly().map_or_else(|| any_of(alternatives), |[only]| only)
}

/// An expression of one table, as a query would write it whose only table that is.
pub fn of_first_table(source: Expr) -> Expr {
    let copy = expr::copy(source);
    for var in expr::vars(copy) {
        var.update(|var| (var.varno, var.varnosyn, var.varattnosyn) = (1, 1, var.varattno));
    }
    copy
}

impl Cte {
    /// Whether an entry of a query that lies so many levels below the `WITH` clause names this query.
    pub fn is_read_by(self, entry: Entry, depth: u32) -> bool {
        let is_at_level = entry.rtekind == pg_sys::RTEKind::RTE_CTE && entry.ctelevelsup == depth;
        // SAFETY: an entry of that kind and every `WITH` query have a name.
        is_at_level && unsafe { CStr::from_ptr(self.ctename) == CStr::from_ptr(entry.ctename) }
    }

    /// Makes it `SELECT * FROM (query) WHERE conditions`.
    pub fn keep_only(self, conditions: List<Expr>) {
        let outer = self.ctequery().wrapped();
        outer.set_conditions(conditions);
        self.update(|cte| cte.ctequery = outer.unwrap_raw());
    }

    /// Makes it `NOT MATERIALIZED`, with `OFFSET 0`.
    pub fn inline_behind_fence(self) {
        self.ctequery().add_fence();
        self.update(|cte| cte.ctematerialized = pg_sys::CTEMaterialize::CTEMaterializeNever);
    }
}

/// `COALESCE(count, 0)`.
pub fn or_zero(count: Expr) -> Expr {
    coalesce(count, zero())
}

pub(super) fn coalesce(value: Expr, fallback: Expr) -> Expr {
    let coalesce = Node::<pg_sys::CoalesceExpr>::zeroed();
    coalesce.update(|coalesce| {
        (coalesce.coalescetype, coalesce.coalescecollid) = (expr::type_of(value), expr::collation_of(value));
        (coalesce.args, coalesce.location) = (List::from_iter([value, fallback]).raw(), -1);
    });
    coalesce.base()
}

pub(super) fn null_test(value: Expr, kind: pg_sys::NullTestType::Type) -> Expr {
    let test = Node::<pg_sys::NullTest>::zeroed();
    test.update(|test| (test.arg, test.nulltesttype, test.location) = (value.raw(), kind, -1));
    test.base()
}

/// The columns of a subquery that is being joined to a query.
pub struct Joined {
    join: Node<pg_sys::JoinExpr>,
    index: i32,
    subquery: Query,
}

impl Joined {
    /// A column as the join's own condition reads it.
    pub fn column(&self, position: usize) -> Node<pg_sys::Var> {
        column_of(self.index, self.subquery.targetList().get(position).expect("the subquery has the column"))
    }

    /// A column as everything above the join reads it.
    pub fn result(&self, position: usize) -> Expr {
        let var = self.column(position);
        #[cfg(from_pg16)]
        // SAFETY: the number is that of the join's entry.
        var.update(|var| var.varnullingrels = unsafe { pg_sys::bms_make_singleton(self.join.rtindex) });
        var.base()
    }

    pub fn set_condition(&self, condition: Expr) {
        self.join.update(|join| join.quals = condition.unwrap_raw());
    }

    /// The column, if `expr` is a `CASE` that only guards one of the subquery's.
    pub fn unfence(&self, expr: Expr) -> Option<Expr> {
        let [arm] = expr.cast::<pg_sys::CaseExpr>()?.args().exactly()?;
        arm.result().cast::<pg_sys::Var>().filter(|var| var.varno == self.index).map(Node::base)
    }

    /// `first column IS NOT NULL`, if `condition` cannot be true of a row that the join has filled with NULLs.
    pub fn test_implied_by(&self, condition: Expr) -> Option<Expr> {
        // SAFETY: the set is null or live.
        let is_strict =
            unsafe { pg_sys::bms_is_member(self.index, pg_sys::find_nonnullable_rels(condition.unwrap_raw())) };
        is_strict.then(|| null_test(self.result(0), pg_sys::NullTestType::IS_NOT_NULL))
    }
}

impl Query {
    /// Whether it has nothing but `WITH`, outputs, `FROM` and `WHERE`, and no subqueries or window functions in those.
    pub fn has_no_other_clauses(self) -> bool {
        let clauses = [self.groupClause, self.groupingSets, self.distinctClause, self.sortClause, self.rowMarks];
        let parts = [self.havingQual, self.limitCount, self.limitOffset, self.setOperations];
        !(self.hasWindowFuncs || self.hasTargetSRFs || self.hasSubLinks)
            && clauses.iter().all(|clause| clause.is_null())
            && parts.iter().all(|part| part.is_null())
    }

    /// Adds `OFFSET 0`, past which the planner moves no condition.
    pub(super) fn add_fence(self) {
        self.update(|query| query.limitOffset = zero().unwrap_raw());
    }

    pub fn set_conditions(self, conditions: List<Expr>) {
        let all = (!conditions.is_empty()).then(|| conjunction(conditions));
        self.jointree().update(|from| from.quals = all.unwrap_raw());
    }

    pub fn outputs(self) -> impl Iterator<Item = Node<pg_sys::TargetEntry>> {
        self.targetList().iter().filter(|entry| !entry.resjunk)
    }

    /// Replaces each output's expression.
    pub fn map_outputs(self, mut change: impl FnMut(Expr) -> Expr) {
        for entry in self.targetList().iter() {
            let changed = change(entry.expr());
            entry.update(|entry| entry.expr = changed.raw());
        }
    }

    /// Makes the query group by `keys`, and return them and then `aggregates`.
    pub fn regroup(self, keys: &[(Expr, Grouping)], aggregates: &[Expr]) {
        let outputs = keys.iter().map(|&(key, _)| key).chain(aggregates.iter().copied());
        let entries = (1..).zip(outputs).map(|(number, output): (i16, _)| {
            let name = CString::new(format!("column{number}")).expect("a number holds no zero byte");
            // SAFETY: the name is copied into PostgreSQL's memory.
            let entry: Node<pg_sys::TargetEntry> = unsafe {
                Node::wrap(pg_sys::makeTargetEntry(output.raw(), number, pg_sys::pstrdup(name.as_ptr()), false))
            };
            entry.update(|entry| entry.ressortgroupref = if number as usize <= keys.len() { number as u32 } else { 0 });
            entry
        });
        let clauses = (1..).zip(keys).map(|(number, (_, grouping))| {
            // SAFETY: zeros are valid in every field.
            let clause: Node<pg_sys::SortGroupClause> =
                unsafe { Node::wrap(pg_sys::palloc0(size_of::<pg_sys::SortGroupClause>())) };
            clause.update(|clause| {
                (clause.type_, clause.tleSortGroupRef) = (pg_sys::NodeTag::T_SortGroupClause, number);
                (clause.eqop, clause.sortop, clause.hashable) = (grouping.equality, grouping.ordering, true);
            });
            clause
        });
        let (entries, clauses): (List<_>, List<_>) = (entries.collect(), clauses.collect());
        self.update(|query| (query.targetList, query.groupClause) = (entries.raw(), clauses.raw()));
    }

    /// Left-joins the tables at a place of the `FROM` clause to a subquery that reads nothing from outside itself.
    pub fn left_join(self, place: Place, subquery: Query, name: &CStr) -> Joined {
        let jointype = pg_sys::JoinType::JOIN_LEFT;
        let index = self.add_subquery(subquery, name);
        let no_columns = alias(c"unnamed_join", List::default());
        let join_index = self.add_entry(|entry| {
            (entry.rtekind, entry.jointype, entry.eref) = (pg_sys::RTEKind::RTE_JOIN, jointype, no_columns);
        });
        let (left, right) = (place.tables(), reference(index));
        let join = Node::<pg_sys::JoinExpr>::zeroed();
        join.update(|join| {
            (join.jointype, join.rtindex, join.larg, join.rarg) =
                (jointype, join_index, left.unwrap_raw(), right.unwrap_raw());
        });
        place.replace(join.base());
        Joined { join, index, subquery }
    }

    /// For the entry through which another query reads this one. The planner counts the columns by it.
    pub(super) fn alias(self, name: &CStr) -> *mut pg_sys::Alias {
        let name_of = |output: Node<pg_sys::TargetEntry>| {
            let name = if output.resname.is_null() { c"?column?".as_ptr() } else { output.resname };
            // SAFETY: the name is copied into PostgreSQL's memory.
            unsafe { Expr::wrap(pg_sys::makeString(pg_sys::pstrdup(name))) }
        };
        alias(name, self.outputs().map(name_of).collect())
    }

    /// Returns its number among the query's tables.
    pub(super) fn add_subquery(self, subquery: Query, name: &CStr) -> i32 {
        let columns = subquery.alias(name);
        self.add_entry(|entry| {
            (entry.rtekind, entry.subquery, entry.eref) = (pg_sys::RTEKind::RTE_SUBQUERY, subquery.raw(), columns);
        })
    }

    fn add_entry(self, fill: impl FnOnce(&mut pg_sys::RangeTblEntry)) -> i32 {
        let entry = Entry::zeroed();
        entry.update(fill);
        let entries: List<Entry> = self.rtable().iter().chain([entry]).collect();
        self.update(|query| query.rtable = entries.raw());
        entries.len() as i32
    }
}
