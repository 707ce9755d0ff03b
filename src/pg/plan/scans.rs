//! What a scan of a table needs from the planner and the executor.

use ao_vector::{Batch, VectorBuilder};
use pgrx::pg_sys;

use super::tuples::Slot;
use super::{Expr, List, Node, Path, Raw, Rel, Root, expr, functions, links};
use crate::pg::Snapshot;
use crate::pg::storage::relation::Relation;

pub const ROW_ID: i16 = pg_sys::SelfItemPointerAttributeNumber as i16;
pub const TABLE_ID: i16 = pg_sys::TableOidAttributeNumber as i16;

pub type Parameters = Node<pg_sys::ParamPathInfo>;
pub type Restriction = Node<pg_sys::RestrictInfo>;

links! {
    ParamPathInfo { ppi_clauses: List<Restriction> }
    RelOptInfo { joininfo: List<Restriction> }
}

functions! {
    pub fn add_index_paths(root: Root, rel: Rel) = create_index_paths;
    fn is_movable(clause: Restriction, rel: Rel) -> bool = join_clause_is_movable_to;
    /// Whether the condition may see rows that row security or a security barrier hides.
    pub fn is_trusted(clause: Restriction, rel: Rel) -> bool = restriction_is_securely_promotable;
    fn workers_for(rel: Rel, table_pages: f64, index_pages: f64, most: i32) -> i32 = compute_parallel_worker;
}

/// As many workers as a Seq Scan would get.
pub fn parallel_workers(rel: Rel) -> i32 {
    // SAFETY: it only reads a setting.
    workers_for(rel, rel.pages.into(), -1.0, unsafe { pg_sys::max_parallel_workers_per_gather })
}

pub fn are_full_scans_enabled() -> bool {
    // SAFETY: it only reads a setting.
    unsafe { pg_sys::enable_seqscan }
}

/// The table's columns that the expressions read, each once and in order.
pub fn columns_of(rel: Rel, exprs: impl Iterator<Item = Expr>) -> Vec<Node<pg_sys::Var>> {
    let mut columns: Vec<_> = exprs.flat_map(expr::vars).filter(|var| var.varno == rel.relid as i32).collect();
    columns.sort_by_key(|var| var.varattno);
    columns.dedup_by_key(|var| var.varattno);
    columns
}

/// The same full scan, but with only these conditions and these columns. It keeps the cost of the original.
pub fn narrowed(
    root: Root,
    scan: Path,
    conditions: List<Restriction>,
    columns: super::Target,
    joined: Option<Parameters>,
) -> Option<Path> {
    let (rel, copy) = (scan.parent(), super::paths::copy(scan)?);
    // SAFETY: a scan's plan takes its conditions from its path's relation, so it gets a relation of its own.
    unsafe {
        let own = pg_sys::palloc(size_of::<pg_sys::RelOptInfo>()).cast::<pg_sys::RelOptInfo>();
        own.write(pg_sys::RelOptInfo { baserestrictinfo: conditions.raw(), reltarget: columns.raw(), ..*rel });
        // Under a nested loop, the join's conditions are among those given, and their outer columns become parameters.
        let param_info = joined.map_or(std::ptr::null_mut(), |joined| {
            let copy = pg_sys::palloc(size_of::<pg_sys::ParamPathInfo>()).cast::<pg_sys::ParamPathInfo>();
            copy.write(pg_sys::ParamPathInfo { ppi_clauses: std::ptr::null_mut(), ..*joined });
            copy
        });
        let share = selectivity(root, rel, expr::bare_clauses(conditions, false));
        copy.update(|path| {
            (path.parent, path.pathtarget, path.pathkeys) = (own, columns.raw(), std::ptr::null_mut());
            path.param_info = param_info;
            path.rows = super::joins::round_rows(rel.tuples * share);
        });
    }
    Some(copy)
}

/// The `WITH` query of this entry, if reading ahead in it can neither go on for ever nor call a volatile function.
pub fn plain_cte(root: Root, entry: Node<pg_sys::RangeTblEntry>) -> Option<super::query::Query> {
    let owner = root.levels().nth(entry.ctelevelsup as usize)?;
    let query = owner.parse().cteList().iter().find(|cte| cte.is_read_by(entry, entry.ctelevelsup))?.ctequery();
    let is_finite = root.levels().all(|level| !level.parse().hasRecursive);
    (is_finite && query.commandType == pg_sys::CmdType::CMD_SELECT && !expr::is_volatile(query.base())).then_some(query)
}

/// How often a nested loop is likely to run a scan: the rows of the smallest table that gives it parameters.
pub fn loop_count(root: Root, joined: Parameters) -> f64 {
    // SAFETY: the set is live, and the array has a place for each of its members, which is null for an outer join.
    unsafe {
        let next = |&table: &i32| Some(pg_sys::bms_next_member(joined.ppi_req_outer, table)).filter(|&next| next >= 0);
        let tables = std::iter::successors(next(&-1), next);
        let rels = tables.filter_map(|table| root.simple_rel_array.add(table as usize).read().as_ref());
        rels.map(|rel| rel.rows).reduce(f64::min).unwrap_or(1.0).max(1.0)
    }
}

pub fn has_joins(root: Root) -> bool {
    // SAFETY: the set is null or live.
    unsafe { pg_sys::bms_num_members(root.all_baserels) > 1 }
}

/// Keeps PostgreSQL's scans from returning every column, which it takes to be free. It does not do that for a table
/// whose system columns are needed, and looks no further at this entry.
pub fn project_used_columns(rel: Rel) {
    if rel.reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL {
        // SAFETY: a base relation has an entry for each attribute from its lowest on.
        unsafe {
            let needed = rel.attr_needed.offset((TABLE_ID - rel.min_attr).into());
            *needed = pg_sys::bms_add_member(*needed, rel.relid as i32);
        }
    }
}

/// The join clauses that a scan of the table could test, given the other tables' values.
pub fn movable_clauses(rel: Rel) -> impl Iterator<Item = Restriction> {
    rel.joininfo().iter().filter(move |&clause| !clause.pseudoconstant && is_movable(clause, rel))
}

/// What a scan must be given: the table's lateral references, and the other tables of a join clause. `None` for nothing.
pub fn parameters(root: Root, rel: Rel, clause: Option<Restriction>) -> Option<Parameters> {
    // SAFETY: the nodes are live, and the sets null or live.
    unsafe {
        let joined =
            clause.map_or(std::ptr::null_mut(), |clause| pg_sys::bms_difference(clause.clause_relids, rel.relids));
        Raw::wrap(pg_sys::get_baserel_parampathinfo(
            root.raw(),
            rel.raw(),
            pg_sys::bms_union(joined, rel.lateral_relids),
        ))
    }
}

/// The share of the table's rows that meet all these conditions, for any values of other tables.
pub fn selectivity(root: Root, rel: Rel, conditions: List<Expr>) -> f64 {
    let (table, join_type) = (rel.relid as i32, pg_sys::JoinType::JOIN_INNER);
    // SAFETY: the nodes are live, and restrictions of one table need no join.
    unsafe { pg_sys::clauselist_selectivity(root.raw(), conditions.raw(), table, join_type, std::ptr::null_mut()) }
}

/// Whether PostgreSQL can prove that every row which meets all the `others` meets `condition`.
pub fn follows_from(condition: Expr, others: List<Expr>) -> bool {
    // SAFETY: both are lists of live expressions.
    unsafe { pg_sys::predicate_implied_by(List::from_iter([condition]).raw(), others.raw(), false) }
}

/// The first column or expression of the path's index.
pub fn first_key(path: Node<pg_sys::IndexPath>) -> Option<Expr> {
    // SAFETY: an index path has its index, whose target list names its keys.
    let keys: List<Node<pg_sys::TargetEntry>> = unsafe { Raw::wrap((*path.indexinfo).indextlist) };
    keys.get(0).map(|key| key.expr())
}

/// The share of the table's rows in the bitmap that a path makes.
pub fn bitmap_share(bitmap: Path) -> f64 {
    let (mut cost, mut share) = (0.0, 0.0);
    // SAFETY: the path is one of a bitmap.
    unsafe { pg_sys::cost_bitmap_tree_node(bitmap.raw(), &raw mut cost, &raw mut share) };
    share
}

impl Node<pg_sys::CustomScanState> {
    pub fn table(self) -> Relation {
        assert!(!self.ss.ss_currentRelation.is_null(), "the node scans no table");
        // SAFETY: the executor keeps the table open while the node runs.
        unsafe { Relation::new(self.ss.ss_currentRelation) }
    }

    pub fn snapshot(self) -> Snapshot {
        // SAFETY: the executor keeps its snapshot registered.
        unsafe { Snapshot::new((*self.ss.ps.state).es_snapshot) }
    }

    /// Whether the plan is being started for a named portal, whose current row `WHERE CURRENT OF` can ask for.
    pub fn starts_cursor(self) -> bool {
        // SAFETY: the portal is null or live, and has a name. It gets its query once the plan has started.
        unsafe { pg_sys::ActivePortal.as_ref() }.is_some_and(|portal| {
            // SAFETY: as above.
            let is_named = unsafe { *portal.name } != 0;
            is_named && portal.strategy == pg_sys::PortalStrategy::PORTAL_ONE_SELECT && portal.queryDesc.is_null()
        })
    }

    /// Shows `WHERE CURRENT OF` the row that is being returned, by its `ctid`, or that there is none.
    pub fn set_current_row(self, row_id: Option<&[u8]>) {
        let table = self.table().oid();
        // SAFETY: the scan slot is virtual, and only its flags and its row's identity are read from outside the node.
        let slot = unsafe { &mut *self.ss.ss_ScanTupleSlot };
        let Some(row_id) = row_id else { return slot.tts_flags |= pg_sys::TTS_FLAG_EMPTY as u16 };
        let [bi_hi, bi_lo, ip_posid]: [u16; 3] = bytemuck::pod_read_unaligned(row_id);
        slot.tts_tid = pg_sys::ItemPointerData { ip_blkid: pg_sys::BlockIdData { bi_hi, bi_lo }, ip_posid };
        slot.tts_tableOid = table;
        slot.tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
    }

    /// While a concurrent update is rechecked, a scan may have to return one given row in place of the table's. This
    /// is that row, with these columns, on the first call; then no row.
    pub fn row_to_recheck(self, columns: List<Expr>) -> Option<Batch> {
        let table = self.base().plan().cast::<pg_sys::CustomScan>()?.scan.scanrelid;
        let index = table as usize - 1;
        // SAFETY: a recheck's arrays have an entry for each table of the plan.
        unsafe {
            let estate = self.ss.ps.state;
            let recheck = (*estate).es_epq_active;
            let is_done = recheck.as_ref()?.relsubs_done.add(index);
            let mut slot = (*recheck).relsubs_slot.add(index).read();
            if !*is_done && slot.is_null() {
                (*recheck).relsubs_rowmark.add(index).read().as_ref()?;
                slot = pg_sys::EvalPlanQualSlot(recheck, self.ss.ss_currentRelation, table);
                // The slot only receives the row: the next recheck must fetch its own.
                (*recheck).relsubs_slot.add(index).write(std::ptr::null_mut());
                let is_found = pg_sys::EvalPlanQualFetchRowMark(recheck, table, slot);
                let row = is_found.then(|| row_of(Slot::wrap(slot), columns));
                pg_sys::ExecClearTuple(slot);
                *is_done = true;
                return Some(row.unwrap_or_default());
            }
            let is_wanted = !is_done.replace(true) && !Slot::wrap(slot).is_empty();
            Some(if is_wanted { row_of(Slot::wrap(slot), columns) } else { Batch::default() })
        }
    }
}

/// # Safety
/// The columns are `Var`s of the table whose row the slot holds.
unsafe fn row_of(slot: Slot, columns: List<Expr>) -> Batch {
    let value = |column: Expr| {
        let attribute = column.cast::<pg_sys::Var>().map_or(0, |var| var.varattno.into());
        let value_type = expr::value_type(column);
        let (mut value, mut is_null) = (VectorBuilder::new(value_type.kind()), false);
        // SAFETY: the slot has that attribute, of that type.
        unsafe {
            let get = if attribute < 0 { pg_sys::slot_getsysattr } else { pg_sys::slot_getattr };
            let datum = get(slot.raw(), attribute, &raw mut is_null);
            value_type.push(datum, is_null, &mut value);
        }
        value.finish()
    };
    Batch { len: 1, columns: columns.iter().map(value).collect() }
}
