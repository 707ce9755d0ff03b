//! The planner's view of aggregates and grouping.

use pgrx::pg_sys::{self, Oid};

use super::{Expr, List, Node, Path, Raw, Rel, Root, Target, functions, links};

pub type Aggref = Node<pg_sys::Aggref>;
pub type GroupClause = Node<pg_sys::SortGroupClause>;
type TargetList = List<Node<pg_sys::TargetEntry>>;

links! {
    Aggref {
        args: TargetList,
        aggdirectargs: List<Expr>,
        aggorder: List<GroupClause>,
        aggdistinct: List<GroupClause>,
        aggfilter: Option<Expr>,
    }
    GroupingFunc { refs: List<i32> }
    GroupPathExtraData { havingQual: List<Expr>, targetList: TargetList }
    Query { groupClause: List<GroupClause>, distinctClause: List<GroupClause>, groupingSets: List<List<i32>> }
}

functions! {
    pub fn clause_expression(clause: GroupClause, entries: TargetList) -> Expr = get_sortgroupclause_expr;
    fn empty_target() -> Target = create_empty_pathtarget;
    fn add_column(target: Target, column: Expr, reference: u32) = add_column_to_pathtarget;
    fn with_cost_and_width(root: Root, target: Target) -> Target = set_pathtarget_cost_width;
}

impl Aggref {
    /// Whether PostgreSQL would hand it its rows in sorted order.
    pub fn is_sorted(self) -> bool {
        !self.aggorder().is_empty() || !self.aggdistinct().is_empty()
    }
}

/// The column of `target` that a clause refers to.
pub fn target_column(target: Target, clause: GroupClause) -> Option<Expr> {
    // SAFETY: the array, if there is one, has an entry for each column.
    let reference = |column| (!target.sortgrouprefs.is_null()).then(|| unsafe { *target.sortgrouprefs.add(column) });
    target.exprs().get((0..target.exprs().len()).find(|&column| reference(column) == Some(clause.tleSortGroupRef))?)
}

pub fn target_of(root: Root, columns: &[Expr]) -> Target {
    let target = empty_target();
    columns.iter().for_each(|&column| add_column(target, column, 0));
    with_cost_and_width(root, target)
}

/// `CASE WHEN condition THEN value END`.
pub fn only_when(condition: Expr, value: Expr) -> Expr {
    let (type_oid, collation) = (super::expr::type_of(value), super::expr::collation_of(value));
    let (when, case) = (Node::<pg_sys::CaseWhen>::zeroed(), Node::<pg_sys::CaseExpr>::zeroed());
    when.update(|when| (when.expr, when.result, when.location) = (condition.raw(), value.raw(), -1));
    case.update(|case| {
        (case.casetype, case.casecollid, case.location) = (type_oid, collation, -1);
        case.args = List::from_iter([when]).raw();
        case.defresult = super::expr::null_like(value).raw();
    });
    case.base()
}

/// The operator by which fields of this type are equal when rows are sorted, if it can be hashed.
pub fn default_equality(type_oid: Oid) -> Option<Oid> {
    let wanted = pg_sys::TYPECACHE_EQ_OPR | pg_sys::TYPECACHE_CMP_PROC | pg_sys::TYPECACHE_HASH_PROC;
    // SAFETY: entries of the type cache are never freed.
    let entry = unsafe { &*pg_sys::lookup_type_cache(type_oid, wanted as i32) };
    (![entry.eq_opr, entry.cmp_proc, entry.hash_proc].contains(&Oid::INVALID)).then_some(entry.eq_opr)
}

pub fn estimate_groups(root: Root, keys: List<Expr>, rows: f64) -> f64 {
    // SAFETY: both are live, and the last two arguments are optional.
    unsafe { pg_sys::estimate_num_groups(root.raw(), keys.raw(), rows, std::ptr::null_mut(), std::ptr::null_mut()) }
}

/// A Gather of `rows` rows in all.
pub fn gather(root: Root, rel: Rel, partial: Path, mut rows: f64) -> Path {
    // SAFETY: the nodes are live, and the path needs no outer relation.
    unsafe {
        let (target, outer) = (partial.pathtarget, std::ptr::null_mut());
        Path::wrap(pg_sys::create_gather_path(root.raw(), rel.raw(), partial.raw(), target, outer, &raw mut rows))
    }
}

pub fn set_rows(path: Path, rows: f64) {
    path.update(|path| path.rows = rows);
}

pub fn is_hashing_enabled() -> bool {
    // SAFETY: it only reads a setting.
    unsafe { pg_sys::enable_hashagg }
}
