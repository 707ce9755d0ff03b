//! What PostgreSQL's ModifyTable node does to each row, for a node below it that does the same to many.

use pgrx::pg_sys::{self, CmdType, Oid, ffi::pg_guard_ffi_boundary};

use super::interpreter::reset_row_memory;
use super::{Expr, List, Node, Plan, PlanState, Raw, expr, links};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::sys;

pub type Modify = Node<pg_sys::ModifyTableState>;
/// A table that a statement writes to.
pub type ResultTable = Node<pg_sys::ResultRelInfo>;

links! {
    ModifyTable {
        resultRelations: List<i32>,
        updateColnosLists: List<List<i32>>,
        mergeActionLists: List<List<Node<pg_sys::MergeAction>>>,
    }
    ModifyTableState { rootResultRelInfo: ResultTable }
    PlannedStmt { rowMarks: List<Node<pg_sys::PlanRowMark>> }
    MergeAction { qual: List<Expr>, targetList: List<Node<pg_sys::TargetEntry>>, updateColnos: List<i32> }
}

/// A `WHEN` clause of `MERGE`, or all that another statement does. Its expressions read the columns of the node's input,
/// followed by those of the table's present row.
pub struct Action {
    pub command: CmdType::Type,
    pub condition: List<Expr>,
    /// Each with its column of the table.
    pub assignments: Vec<(usize, Expr)>,
}

impl Action {
    /// Assigns the plan's outputs, other than its junk, to these columns.
    pub fn assigning(command: CmdType::Type, input: Plan, columns: impl Iterator<Item = usize>) -> Self {
        let outputs = input.targetlist().iter().enumerate().filter(|(_, entry)| !entry.resjunk);
        let values = outputs.map(|(column, entry)| expr::column_reference(column, entry.expr()));
        Self { command, condition: List::default(), assignments: columns.zip(values).collect() }
    }

    pub fn expressions(&self) -> impl Iterator<Item = Expr> {
        self.condition.iter().chain(self.assignments.iter().map(|(_, value)| *value))
    }

    pub fn is_volatile(&self) -> bool {
        self.expressions().any(expr::is_volatile)
    }
}

/// How many rows a statement has changed in each way.
#[derive(Default)]
pub struct Tally {
    pub inserted: usize,
    pub updated: usize,
    pub deleted: usize,
}

impl Node<pg_sys::MergeAction> {
    fn is_matched(self) -> bool {
        #[cfg(not(from_pg17))]
        return self.matched;
        #[cfg(from_pg17)]
        return self.matchKind == pg_sys::MergeMatchKind::MERGE_WHEN_MATCHED;
    }

    fn expressions(self) -> impl Iterator<Item = Expr> {
        self.qual().iter().chain(expr::of_entries(self.targetList()).iter())
    }

    fn to_action(self, input: Plan) -> Action {
        let renumber = |source| {
            expr::replace(source, |part| {
                let var = part.cast::<pg_sys::Var>()?;
                let first = if var.varno == pg_sys::INNER_VAR { 0 } else { input.targetlist().len() };
                Some(expr::column_reference(first + var.varattno as usize - 1, part))
            })
        };
        let values = expr::of_entries(self.targetList()).iter().map(renumber);
        let assignments = match self.commandType {
            CmdType::CMD_UPDATE => columns_of(self.updateColnos()).zip(values).collect(),
            _ => values.enumerate().collect(),
        };
        Action { command: self.commandType, condition: self.qual().iter().map(renumber).collect(), assignments }
    }
}

fn columns_of(attributes: List<i32>) -> impl Iterator<Item = usize> {
    attributes.iter().map(|attribute| attribute as usize - 1)
}

impl Modify {
    fn node(self) -> Node<pg_sys::ModifyTable> {
        self.base().plan().cast().expect("the state is its plan's")
    }

    fn input(self) -> Plan {
        self.base().lefttree().expect("the node has an input").plan()
    }

    pub fn command_id(self) -> u32 {
        // SAFETY: the executor is running.
        unsafe { (*self.ps.state).es_output_cid }
    }

    /// Those whose rows it may update or delete, or the one that an `INSERT` names.
    pub fn tables(self) -> impl Iterator<Item = ResultTable> {
        // SAFETY: the node has as many tables as it says.
        (0..self.mt_nrels as usize).map(move |index| unsafe { Node::wrap(self.resultRelInfo.add(index)) })
    }

    /// The input's column that has each row's `ctid`.
    pub fn row_id_column(self) -> Option<usize> {
        self.tables()
            .filter(|table| table.relation().is_ao())
            .find_map(|table| usize::try_from(table.ri_RowIdAttNo - 1).ok())
    }

    /// The one that has its table's OID, if there can be several.
    pub fn table_id_column(self) -> Option<usize> {
        usize::try_from(self.mt_resultOidAttno - 1).ok()
    }

    /// Of the table, in the plan's lists. Tables that are pruned at the start keep their places there.
    fn position(self, table: ResultTable) -> usize {
        let position = self.node().resultRelations().iter().position(|index| index as u32 == table.ri_RangeTableIndex);
        position.expect("the plan lists its tables")
    }

    fn merge_actions(self, position: usize, is_matched: bool) -> Vec<Action> {
        let all = self.node().mergeActionLists().get(position).unwrap_or_default();
        all.iter().filter(|it| it.is_matched() == is_matched).map(|it| it.to_action(self.input())).collect()
    }

    /// For an input row that comes with a row of `table`.
    pub fn changes(self, table: ResultTable) -> Vec<Action> {
        if self.operation == CmdType::CMD_MERGE {
            return self.merge_actions(self.position(table), true);
        }
        let columns = self.node().updateColnosLists().get(self.position(table)).unwrap_or_default();
        vec![Action::assigning(self.operation, self.input(), columns_of(columns))]
    }

    /// For an input row that comes with none.
    pub fn insertions(self) -> Vec<Action> {
        match self.operation {
            CmdType::CMD_INSERT => vec![Action::assigning(self.operation, self.input(), 0..)],
            _ => self.merge_actions(0, false),
        }
    }

    /// What keeps the statement as a whole from being done in batches.
    pub fn obstacle(self) -> Option<&'static str> {
        let node = self.node();
        let actions = || node.mergeActionLists().iter().flat_map(List::iter);
        #[cfg(from_pg17)]
        if actions().any(|action| action.matchKind == pg_sys::MergeMatchKind::MERGE_WHEN_NOT_MATCHED_BY_SOURCE) {
            return Some("WHEN NOT MATCHED BY SOURCE");
        }
        let is_unusual = |source| expr::has_subplan(source) || expr::vars(source).iter().any(|var| var.varattno <= 0);
        let when_matched = actions().filter(|it| it.is_matched());
        let root = self.rootResultRelInfo();
        let is_inherited = root.raw() != self.resultRelInfo && !root.relation().is_partitioned();
        let obstacles = [
            (!node.returningLists.is_null(), "RETURNING"),
            (node.onConflictAction != pg_sys::OnConflictAction::ONCONFLICT_NONE, "ON CONFLICT"),
            (!node.withCheckOptionLists.is_null(), "row security or a view's check option"),
            (!self.mt_transition_capture.is_null(), "a transition table"),
            // SAFETY: the executor is running.
            (unsafe { !(*self.ps.state).es_crosscheck_snapshot.is_null() }, "a foreign key's action"),
            (actions().flat_map(|it| it.expressions()).any(is_unusual), "a subquery or a system column in an action"),
            (when_matched.flat_map(|it| it.expressions()).any(expr::is_volatile), "a sequence in WHEN MATCHED"),
            (is_inherited && self.operation == CmdType::CMD_MERGE, "inheritance"),
        ];
        let own = obstacles.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason);
        own.or_else(|| self.tables().chain([root]).find_map(|table| table.obstacle(self.operation)))
    }

    /// The partition for the row in a slot of the root table. Raises an error if there is none.
    pub fn route(self, slot: Slot) -> ResultTable {
        let (routing, executor) = (self.mt_partition_tuple_routing, self.ps.state);
        assert!(!routing.is_null(), "a statement that inserts into partitions can route rows");
        // SAFETY: this is how the node itself routes a row.
        unsafe {
            reset_row_memory(executor);
            let find = || sys::ExecFindPartition(self.raw(), self.rootResultRelInfo, routing, slot.raw(), executor);
            Node::wrap(pg_guard_ffi_boundary(find))
        }
    }

    /// Adds the stored row in the slot to the table's indexes, which must not be deferred.
    pub fn index(self, table: ResultTable, slot: Slot, is_update: bool) {
        // SAFETY: this is how the node itself does it, and it is between rows.
        unsafe {
            reset_row_memory(self.ps.state);
            pg_sys::ExecInsertIndexTuples(
                table.with_indexes().raw(),
                slot.raw(),
                self.ps.state,
                is_update,
                false,
                std::ptr::null_mut(),
                std::ptr::null_mut(),
                #[cfg(from_pg16)]
                false,
            );
        }
    }

    pub fn count(self, tally: &Tally) {
        if self.canSetTag {
            self.base().count_processed(tally.inserted + tally.updated + tally.deleted);
        }
        self.update(|node| {
            node.mt_merge_inserted += tally.inserted as f64;
            node.mt_merge_updated += tally.updated as f64;
            node.mt_merge_deleted += tally.deleted as f64;
        });
    }
}

impl super::hooks::Statement {
    /// Whether it has `FOR UPDATE` or the like.
    pub fn locks_rows(self) -> bool {
        self.rowMarks().iter().any(|mark| mark.markType <= pg_sys::RowMarkType::ROW_MARK_KEYSHARE)
    }
}

impl Plan {
    /// The new input must have the columns of the old one.
    pub fn set_input(self, input: Self) {
        self.update(|plan| plan.lefttree = input.raw());
    }
}

impl PlanState {
    /// Adds to the rows of the statement's command tag.
    pub fn count_processed(self, rows: usize) {
        // SAFETY: the executor is running.
        unsafe { (*self.state).es_processed += rows as u64 }
    }
}

impl ResultTable {
    pub fn relation(self) -> Relation {
        // SAFETY: the executor keeps it open.
        unsafe { Relation::new(self.ri_RelationDesc) }
    }

    pub fn oid(self) -> Oid {
        self.relation().oid()
    }

    fn with_indexes(self) -> Self {
        if self.ri_IndexRelationDescs.is_null() && self.relation().class().relhasindex {
            // SAFETY: the executor closes them, and its node opens them only if they are not open.
            unsafe { pg_sys::ExecOpenIndices(self.raw(), false) };
        }
        self
    }

    pub fn has_indexes(self) -> bool {
        self.with_indexes().ri_NumIndices > 0
    }

    /// The columns on which it depends whether a row conflicts with another in a unique index.
    pub fn unique_columns(self) -> Vec<usize> {
        let mut attributes = Vec::new();
        for index in 0..self.with_indexes().ri_NumIndices as usize {
            // SAFETY: each open index has a description, whose lists hold expressions.
            let (info, lists) = unsafe {
                let info = &**self.ri_IndexRelationInfo.add(index);
                (info, [info.ii_Expressions, info.ii_Predicate].map(|list| List::<Expr>::wrap(list)))
            };
            if info.ii_Unique {
                attributes
                    .extend(info.ii_IndexAttrNumbers[..info.ii_NumIndexAttrs as usize].iter().filter(|it| **it > 0));
                attributes.extend(lists.into_iter().flat_map(List::iter).flat_map(expr::vars).map(|var| var.varattno));
            }
        }
        let is_read = |column: &usize| attributes.iter().any(|&it| it == 0 || it as usize == column + 1);
        (0..self.relation().descriptor().columns()).filter(is_read).collect()
    }

    /// What could tell that a statement of this kind writes to the table in batches.
    pub fn obstacle(self, command: CmdType::Type) -> Option<&'static str> {
        let relation = self.relation();
        // SAFETY: the description is null or live.
        let has_triggers = unsafe { self.ri_TrigDesc.as_ref() }.is_some_and(|has| {
            let on_insert = has.trig_insert_before_row || has.trig_insert_after_row;
            let on_delete = has.trig_delete_before_row || has.trig_delete_after_row;
            let on_update = has.trig_update_before_row || has.trig_update_after_row;
            match command {
                CmdType::CMD_INSERT => on_insert,
                CmdType::CMD_DELETE => on_delete,
                CmdType::CMD_UPDATE => on_update,
                _ => on_insert || on_delete || on_update,
            }
        });
        if has_triggers {
            Some("a trigger or a foreign key")
        } else if !self.ri_FdwRoutine.is_null() {
            Some("a foreign table")
        } else if command == CmdType::CMD_DELETE {
            None
        } else {
            relation.obstacle_to_batches()
        }
    }
}
