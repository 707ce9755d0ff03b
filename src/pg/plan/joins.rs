//! What the planner knows of a join: its clauses, their sides, and how selective they are.

use std::cell::Cell;

use pgrx::pg_sys::{self, Oid};

use super::hooks::JoinInputs;
use super::{Expr, List, Node, Path, Raw, Rel, Root, expr, functions, links};

pub type Clause = Node<pg_sys::RestrictInfo>;
type JoinInfo = Node<pg_sys::SpecialJoinInfo>;
type Class = Node<pg_sys::EquivalenceClass>;
type Relids = Option<Node<pg_sys::Bitmapset>>;

links! {
    JoinPathExtraData { restrictlist: List<Clause>, sjinfo: JoinInfo }
    PlannerInfo { join_info_list: List<JoinInfo> }
    ParamPathInfo { ppi_req_outer: Relids }
    RelOptInfo { relids: Relids, indexlist: List<Node<pg_sys::IndexOptInfo>> }
    RestrictInfo { left_relids: Relids, right_relids: Relids, required_relids: Relids }
    RestrictInfo { left_ec: Option<Class>, right_ec: Option<Class> }
    EquivalenceClass { ec_merged: Option<Class> }
}

functions! {
    /// The path with one row for each key of a semi join, if the keys allow that.
    pub fn unique_path(root: Root, rel: Rel, input: Path, join: JoinInfo) -> Option<Path> = create_unique_path;
    pub fn is_strict(operator: Oid) -> bool = op_strict;
    pub fn round_rows(rows: f64) -> f64 = clamp_row_est;
    pub fn base_rel(root: Root, index: i32) -> Rel = find_base_rel;
    pub fn can_hash(operator: Oid, left_type: Oid) -> bool = op_hashjoinable;
    fn commutator(operator: Oid) -> Oid = get_commutator;
    fn add_join_paths(root: Root, rel: Rel, outer: Rel, inner: Rel, kind: u32, join: JoinInfo, clauses: List<Clause>) = add_paths_to_joinrel;
    fn is_subset(part: Relids, whole: Relids) -> bool = bms_is_subset;
    fn tables_read(root: Root, expr: Expr) -> Relids = pull_varnos;
    fn pull_vars(expr: Expr, flags: i32) -> List<Expr> = pull_var_clause;
}

pub fn hash_joins_enabled() -> bool {
    // SAFETY: it only reads a setting.
    unsafe { pg_sys::enable_hashjoin }
}

/// Also where the search for a join order holds them back until they are needed.
pub fn merges_enabled(root: Root) -> bool {
    // SAFETY: it only reads a setting.
    WITHOUT_MERGES.get() == Some(root) || unsafe { pg_sys::enable_mergejoin }
}

pub fn loops_enabled() -> bool {
    // SAFETY: it only reads a setting.
    unsafe { pg_sys::enable_nestloop }
}

pub fn is_hashable(operator: Node<pg_sys::OpExpr>) -> bool {
    operator.args().get(0).is_some_and(|left| can_hash(operator.opno, expr::type_of(left)))
}

/// Without its Memoize, which saves nothing where keys do not repeat.
pub fn inner_side_of_loop(path: Path) -> Option<Path> {
    // SAFETY: a join has an inner side.
    let side = path.cast::<pg_sys::NestPath>().map(|join| unsafe { Path::wrap(join.jpath.innerjoinpath) })?;
    Some(side.cast::<pg_sys::MemoizePath>().map_or(side, |memoize| memoize.subpath()))
}

/// Those that a nested loop tests itself.
pub fn clauses_of_loop(path: Path) -> List<Clause> {
    // SAFETY: it is a list of clauses.
    path.cast::<pg_sys::NestPath>().map(|join| unsafe { List::wrap(join.jpath.joinrestrictinfo) }).unwrap_or_default()
}

pub fn has_full_join(root: Root) -> bool {
    root.join_info_list().iter().any(|join| join.jointype == pg_sys::JoinType::JOIN_FULL)
}

/// Does `work` while one of the planner's switches has a value.
fn with_switch<R>(switch: *mut bool, value: bool, work: impl FnOnce() -> R) -> R {
    struct Restore(*mut bool, bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the switch is a static variable, and a backend has one thread.
            unsafe { self.0.write(self.1) };
        }
    }

    // SAFETY: as above.
    let _setting = Restore(switch, unsafe { switch.replace(value) });
    work()
}

thread_local! {
    /// The level whose join order is being sought without merge joins.
    static WITHOUT_MERGES: Cell<Option<Root>> = const { Cell::new(None) };
}

pub(super) fn without_merges<R>(root: Root, search: impl FnOnce() -> R) -> R {
    struct Restore(Option<Root>);

    impl Drop for Restore {
        fn drop(&mut self) {
            WITHOUT_MERGES.set(self.0);
        }
    }

    // SAFETY: it only reads a setting.
    let _outer = Restore(WITHOUT_MERGES.replace(Some(root).filter(|_| unsafe { pg_sys::enable_mergejoin })));
    with_switch(&raw mut pg_sys::enable_mergejoin, false, search)
}

/// For a statement that a function runs in the middle of such a search. Its plan may be kept.
pub(super) fn with_withheld_merges<R>(plan: impl FnOnce() -> R) -> R {
    if WITHOUT_MERGES.get().is_some() { with_switch(&raw mut pg_sys::enable_mergejoin, true, plan) } else { plan() }
}

fn add_paths_again(root: Root, rel: Rel, inputs: &JoinInputs) {
    let extra = inputs.extra;
    add_join_paths(root, rel, inputs.outer, inputs.inner, inputs.join_type, extra.sjinfo(), extra.restrictlist());
}

/// Has PostgreSQL offer its joins of two relations again, now that the loops that beat the others are gone.
pub fn add_paths_without_loops(root: Root, rel: Rel, inputs: &JoinInputs) {
    with_switch(&raw mut pg_sys::enable_nestloop, false, || add_paths_again(root, rel, inputs));
}

/// The same with just these inner sides for its loops.
pub fn add_loops_over(root: Root, rel: Rel, inputs: &JoinInputs, sides: Vec<Path>) {
    let all = inputs.inner.cheapest_parameterized_paths;
    inputs.inner.update(|inner| inner.cheapest_parameterized_paths = List::from_iter(sides).raw());
    with_switch(&raw mut pg_sys::enable_material, false, || add_paths_again(root, rel, inputs));
    inputs.inner.update(|inner| inner.cheapest_parameterized_paths = all);
}

/// Whether the path has parameters, and `outer` gives them all.
pub fn is_parameterized_by(path: Path, outer: Rel) -> bool {
    path.param_info().is_some_and(|info| is_subset(info.ppi_req_outer(), outer.relids()))
}

/// Has PostgreSQL offer its joins again with merge joins, if the search leaves those out.
pub fn add_withheld_merges(root: Root, rel: Rel, inputs: &JoinInputs) {
    // SAFETY: it only reads a setting.
    if WITHOUT_MERGES.get() == Some(root) && !unsafe { pg_sys::enable_mergejoin } {
        with_switch(&raw mut pg_sys::enable_mergejoin, true, || add_paths_again(root, rel, inputs));
    }
}

/// If the clause is a hashable equality between the two relations, which argument is the first one's.
pub fn argument_of(clause: Clause, first: Rel, second: Rel) -> Option<usize> {
    side_of(clause, first, second).filter(|_| clause.hashjoinoperator != Oid::INVALID)
}

/// If each of the operator's arguments reads one of the relations and nothing else, which is the first one's.
pub fn argument_read_from(root: Root, operator: Node<pg_sys::OpExpr>, first: Rel, second: Rel) -> Option<usize> {
    let [left, right] = operator.args().exactly()?.map(|argument| tables_read(root, argument));
    side_among([Some(left?), Some(right?)], first, second)
}

/// Whether a merge join of the two relations can use the clause. It cannot use one whose sides equal a constant, and
/// may have to swap them.
pub fn can_merge(clause: Clause, first: Rel, second: Rel) -> bool {
    let varies = |class: Option<Class>| {
        std::iter::successors(class, |class| class.ec_merged()).last().is_some_and(|class| !class.ec_has_const)
    };
    !clause.mergeopfamilies.is_null()
        && clause.clause().cast::<pg_sys::OpExpr>().is_some_and(|call| commutator(call.opno) != Oid::INVALID)
        && [clause.left_ec(), clause.right_ec()].into_iter().all(varies)
        && side_of(clause, first, second).is_some()
}

fn side_of(clause: Clause, first: Rel, second: Rel) -> Option<usize> {
    side_among([clause.left_relids(), clause.right_relids()], first, second).filter(|_| clause.can_join)
}

fn side_among(sides: [Relids; 2], first: Rel, second: Rel) -> Option<usize> {
    (0..2).find(|&side| is_subset(sides[side], first.relids()) && is_subset(sides[1 - side], second.relids()))
}

/// Whether a clause of an outer join tests its result, rather than deciding which rows match.
pub fn tests_result(clause: Clause, join: Rel) -> bool {
    clause.is_pushed_down || !is_subset(clause.required_relids(), join.relids())
}

/// The share of all pairs of rows of two relations that satisfy the clauses.
pub fn selectivity(root: Root, clauses: List<Clause>, outer: Rel, inner: Rel) -> f64 {
    let jointype = pg_sys::JoinType::JOIN_INNER;
    let mut join =
        pg_sys::SpecialJoinInfo { type_: pg_sys::NodeTag::T_SpecialJoinInfo, jointype, ..Default::default() };
    (join.min_lefthand, join.min_righthand) = (outer.relids, inner.relids);
    (join.syn_lefthand, join.syn_righthand) = (outer.relids, inner.relids);
    // SAFETY: the nodes are live, and `join` describes a plain inner join.
    unsafe { pg_sys::clauselist_selectivity(root.raw(), clauses.raw(), 0, jointype, &raw mut join) }
}

/// Whether a unique index of a base relation has no key columns but `attributes`.
pub fn is_unique_on(rel: Rel, attributes: &[i16]) -> bool {
    rel.indexlist().iter().filter(|index| index.unique && index.indpred.is_null()).any(|index| {
        // SAFETY: the array has an entry for each column.
        let keys = unsafe { std::slice::from_raw_parts(index.indexkeys, index.nkeycolumns as usize) };
        keys.iter().all(|&key| attributes.contains(&(key as i16)))
    })
}

/// Changes a relation's estimated rows, and those of the paths that it has.
pub fn set_rows(rel: Rel, rows: f64) {
    let factor = rows / rel.rows;
    rel.update(|rel| rel.rows = rows);
    for path in rel.pathlist().iter().chain(rel.partial_pathlist().iter()).filter(|path| path.param_info().is_none()) {
        path.update(|path| path.rows = round_rows(path.rows * factor));
    }
}

/// What an expression reads from a join's inputs, without looking into placeholders.
pub fn columns_in(expr: Expr) -> List<Expr> {
    pull_vars(expr, pg_sys::PVC_INCLUDE_PLACEHOLDERS as i32)
}

/// The expression that a placeholder stands for.
pub fn placeholder_content(expr: Expr) -> Option<Expr> {
    // SAFETY: a placeholder has an expression.
    expr.cast::<pg_sys::PlaceHolderVar>().map(|placeholder| unsafe { Expr::wrap(placeholder.phexpr) })
}

/// Whether both name one column. From version 16, they are not equal if an outer join lies between them.
pub fn is_same_column(left: Expr, right: Expr) -> bool {
    let var = |expr: Expr| expr.cast::<pg_sys::Var>().map(|var| (var.varno, var.varattno, var.varlevelsup));
    let placeholder = |expr: Expr| expr.cast::<pg_sys::PlaceHolderVar>().map(|placeholder| placeholder.phid);
    match (var(left), placeholder(left)) {
        (None, None) => expr::equal(left, right),
        identity => identity == (var(right), placeholder(right)),
    }
}

pub fn shared_tables_enabled() -> bool {
    // SAFETY: it only reads a setting.
    unsafe { pg_sys::enable_parallel_hash }
}

/// The two inputs of one of PostgreSQL's own hash joins.
pub fn hash_join_inputs(path: Path) -> Option<[Path; 2]> {
    let join = path.cast::<pg_sys::HashPath>()?.jpath;
    // SAFETY: a join has both.
    Some([join.outerjoinpath, join.innerjoinpath].map(|input| unsafe { Path::wrap(input) }))
}

/// Whether the relation returns what identifies a changed row of a partitioned table, which only a scan's own target
/// list can name.
pub fn has_row_identity(rel: Rel) -> bool {
    let vars = rel.reltarget().exprs().iter().filter_map(Expr::cast::<pg_sys::Var>);
    vars.into_iter().any(|var| var.varno == pg_sys::ROWID_VAR)
}

/// Whether the relation lies within the inner side of a semi or anti join, of which a nested loop may read only a part.
pub fn is_inside_exists(root: Root, rel: Rel) -> bool {
    root.join_info_list().iter().any(|join| {
        // SAFETY: the sets are live.
        let is_inside = unsafe { pg_sys::bms_is_subset(rel.relids, join.syn_righthand) };
        is_inside && [pg_sys::JoinType::JOIN_SEMI, pg_sys::JoinType::JOIN_ANTI].contains(&join.jointype)
    })
}
