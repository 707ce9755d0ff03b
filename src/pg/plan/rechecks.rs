//! Keeps a plan right when a concurrent change makes it run again for one row.

use pgrx::pg_sys;

use super::hooks::Statement;

/// Whether a concurrent change can make the statement run parts of its plan again.
pub(super) fn are_possible(statement: Statement) -> bool {
    let only_adds = matches!(statement.commandType, pg_sys::CmdType::CMD_SELECT | pg_sys::CmdType::CMD_INSERT);
    !only_adds || statement.hasModifyingCTE || !statement.rowMarks.is_null()
}

/// From 18 on, a recheck prunes partitions by the parameters of the main run. A node of ours has by then moved those on
/// to a later row, and the recheck would miss its own. So such a plan prunes only by parameters that never change.
#[cfg(from_pg18)]
pub(super) fn stop_pruning_by_rows(statement: Statement) {
    use super::{List, Node, Plan, Raw, finished};

    if statement.partPruneInfos.is_null() || !are_possible(statement) {
        return;
    }
    let nodes = finished::nodes(statement);
    if !nodes.iter().any(|node| node.tag() == pg_sys::NodeTag::T_CustomScan) {
        return;
    }
    // SAFETY: each list holds what it is read as. Pruning is optional, since the scans keep their conditions.
    unsafe {
        let mut steady = std::ptr::null_mut();
        for subplan in nodes.iter().flat_map(|node| List::<Node<pg_sys::SubPlan>>::wrap(node.initPlan).iter()) {
            let plan = Option::<Plan>::wrap(pg_sys::list_nth(statement.subplans, subplan.plan_id - 1));
            if plan.is_some_and(|plan| plan.extParam.is_null()) {
                List::<i32>::wrap(subplan.setParam).iter().for_each(|id| steady = pg_sys::bms_add_member(steady, id));
            }
        }
        for append in List::<Node<pg_sys::PartitionPruneInfo>>::wrap(statement.partPruneInfos).iter() {
            let tables = List::<List<Node<pg_sys::PartitionedRelPruneInfo>>>::wrap(append.prune_infos);
            for table in tables.iter().flat_map(List::iter).filter(|it| !pg_sys::bms_is_subset(it.execparamids, steady))
            {
                table.update(|table| (table.exec_pruning_steps, table.execparamids) = Default::default());
            }
        }
    }
}

#[cfg(not(from_pg18))]
pub(super) fn stop_pruning_by_rows(_statement: Statement) {}
