//! Gives a table and its indexes the files of their copies.

use std::ffi::CString;
use std::mem::swap;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, FormData_pg_class, Oid};

use super::work_tables::{self, WorkTables, indexes_of, toast_table_of, update_classes};
use crate::pg::storage::relation::Relation;
use crate::pg::sys;

impl WorkTables {
    /// The caller has the strongest lock of each of `relations_to_swap`. The old files go with the work tables.
    pub fn swap(self) {
        for &(index, copy) in &self.indexes {
            widen_predicate_locks(index);
            update_classes([index, copy], |[index, copy]| swap_files(index, copy));
        }
        widen_predicate_locks(self.table);
        update_classes([self.table, self.copy], |[table, copy]| {
            let (relations, methods) = (pg_sys::RelationRelationId, pg_sys::AccessMethodRelationId);
            repoint(table.oid, methods, table.relam, copy.relam);
            repoint(table.reltoastrelid, relations, table.oid, copy.oid);
            repoint(copy.reltoastrelid, relations, copy.oid, table.oid);
            swap_files(table, copy);
        });
        work_tables::drop_copy(self.table);
        work_tables::drop_log_and_trigger(self.table);
        name_toast_table(self.table);
    }
}

fn swap_files(one: &mut FormData_pg_class, other: &mut FormData_pg_class) {
    macro_rules! exchange {
        ($($field:ident),+) => { $(swap(&mut one.$field, &mut other.$field);)+ };
    }
    exchange!(relfilenode, reltablespace, relam, reltoastrelid, relfrozenxid, relminmxid);
    exchange!(relpages, reltuples, relallvisible);
    #[cfg(from_pg18)]
    exchange!(relallfrozen);
}

/// What serializable transactions have read is recorded by page and row, and those are about to change.
fn widen_predicate_locks(relation: Oid) {
    // SAFETY: the relation is open.
    Relation::with(relation, |relation| unsafe {
        pg_guard_ffi_boundary(|| sys::TransferPredicateLocksToHeapRelation(relation.raw()));
    });
}

/// Has a relation, if there is one, depend on another object of `catalog`.
fn repoint(relation: Oid, catalog: Oid, from: Oid, to: Oid) {
    if relation != Oid::INVALID && from != to {
        // SAFETY: a catalog update.
        let changed = unsafe { pg_sys::changeDependencyFor(pg_sys::RelationRelationId, relation, catalog, from, to) };
        assert_eq!(changed, 1, "a relation depends once on its method, and a TOAST table once on its table");
    }
}

/// A TOAST table is named after its table.
fn name_toast_table(table: Oid) {
    let Some(toast) = toast_table_of(table) else { return };
    let rename = |relation, suffix: &str| {
        let name = CString::new(format!("pg_toast_{}{suffix}", table.to_u32())).expect("it has no zero byte");
        // SAFETY: the name is a C string.
        unsafe { pg_sys::RenameRelationInternal(relation, name.as_ptr(), true, relation != toast) };
    };
    Relation::with(toast, indexes_of).into_iter().take(1).for_each(|index| rename(index, "_index"));
    rename(toast, "");
}
