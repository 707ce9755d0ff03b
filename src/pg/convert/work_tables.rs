//! The copy of a table, its indexes, and the log of changes.
//!
//! They are committed before they are filled, so that a crash leaves no file without a name. To everyone else they are
//! TOAST tables in `pg_toast`, which no dump, publication or user's statement touches. They go if the table is dropped.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use pgrx::PgList;
use pgrx::PgSqlErrorCode::{ERRCODE_FEATURE_NOT_SUPPORTED, ERRCODE_WRONG_OBJECT_TYPE};
use pgrx::pg_sys::SysCacheIdentifier::{INDEXRELID, RELOID};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, Oid};

use super::change_log::find_trigger;
use super::locks::{Strength, lock, lock_at_once};
use crate::pg::plan::{List, Raw};
use crate::pg::storage::relation::Relation;
use crate::pg::{Error, sys};

const SCHEMA: Oid = Oid::from_u32(pg_sys::PG_TOAST_NAMESPACE);

#[derive(Clone, Copy)]
pub enum Role {
    /// Of a table or an index.
    Copy,
    Log,
}

impl Role {
    fn name(self, original: Oid) -> CString {
        let role = match self {
            Role::Copy => "copy",
            Role::Log => "changes",
        };
        CString::new(format!("ao_{role}_{}", original.to_u32())).expect("it has no zero byte")
    }

    pub fn find(self, original: Oid) -> Option<Oid> {
        // SAFETY: the name is a C string.
        Some(unsafe { pg_sys::get_relname_relid(self.name(original).as_ptr(), SCHEMA) })
            .filter(|&oid| oid != Oid::INVALID)
    }
}

pub struct WorkTables {
    pub table: Oid,
    pub copy: Oid,
    /// The copy's, which it must not name while it is a TOAST table.
    row_type: Oid,
    pub log: Oid,
    /// Each of the table's indexes, with its copy.
    pub indexes: Vec<(Oid, Oid)>,
}

impl WorkTables {
    /// `configure` gets the copy while it is still a plain table.
    pub fn create(table: Relation, method: &CStr, configure: impl FnOnce(Oid)) -> Self {
        let class = table.class();
        // SAFETY: the relation is open, and the descriptors are new.
        let (copy, log) = unsafe {
            let layout = Layout {
                columns: pg_sys::CreateTupleDescCopy(table.data().rd_att),
                method: pg_sys::get_table_am_oid(method.as_ptr(), false),
                kind: pg_sys::RELKIND_RELATION,
                persistence: class.relpersistence as u8,
                options: options_of(table.oid()),
            };
            let copy = create_table(table, Role::Copy, &layout);
            let toast_options = options_of(class.reltoastrelid);
            pg_guard_ffi_boundary(|| sys::NewRelationCreateToastTable(copy, toast_options));

            let layout = Layout {
                columns: pg_sys::CreateTemplateTupleDesc(1),
                method: pg_sys::HEAP_TABLE_AM_OID,
                kind: pg_sys::RELKIND_TOASTVALUE,
                persistence: pg_sys::RELPERSISTENCE_UNLOGGED,
                options: Datum::null(),
            };
            pg_sys::TupleDescInitEntry(layout.columns, 1, c"place".as_ptr(), pg_sys::TIDOID, -1, 0);
            (copy, create_table(table, Role::Log, &layout))
        };
        configure(copy);
        let with_copy = |index| (index, Relation::with(copy, |copy| create_index(copy, index)));
        let indexes = indexes_of(table).into_iter().map(with_copy).collect();
        let row_type = Relation::with(copy, |copy| copy.class().reltype);
        update_class(copy, |class| (class.relkind, class.reltype) = (pg_sys::RELKIND_TOASTVALUE as _, Oid::INVALID));
        Self { table: table.oid(), copy, row_type, log, indexes }
    }

    /// Makes the copy a plain table for this transaction, and locks all that the swap will touch against maintenance.
    ///
    /// A stronger lock on the copy would stop every query that asks for the sizes of all relations.
    pub fn open(&self) {
        lock(self.copy, Strength::Maintenance);
        self.relations_to_swap().into_iter().for_each(|relation| lock(relation, Strength::Maintenance));
        update_class(self.copy, |class| {
            (class.relkind, class.reltype) = (pg_sys::RELKIND_RELATION as _, self.row_type)
        });
    }

    /// Those that others may have open, the table first.
    pub fn relations_to_swap(&self) -> Vec<Oid> {
        let toast_tables = [self.table, self.copy].into_iter().filter_map(toast_table_of);
        let indexes = self.indexes.iter().flat_map(|&(original, copy)| [original, copy]);
        [self.table, self.log, self.copy].into_iter().chain(toast_tables).chain(indexes).collect()
    }
}

struct Layout {
    columns: pg_sys::TupleDesc,
    method: Oid,
    kind: u8,
    persistence: u8,
    options: Datum,
}

/// # Safety
/// The layout's descriptor and options are valid.
unsafe fn create_table(table: Relation, role: Role, layout: &Layout) -> Oid {
    let none = Oid::INVALID;
    // SAFETY: by the caller's promise.
    unsafe {
        let oid = pg_sys::heap_create_with_catalog(
            role.name(table.oid()).as_ptr(),
            SCHEMA,
            table.class().reltablespace,
            none,
            none,
            none,
            table.class().relowner,
            layout.method,
            layout.columns,
            null_mut(),
            layout.kind as _,
            layout.persistence as _,
            false,
            false,
            pg_sys::OnCommitAction::ONCOMMIT_NOOP,
            layout.options,
            false,
            true,
            true,
            // As `relrewrite`, this has logical decoding pass over its rows.
            table.oid(),
            null_mut(),
        );
        let [made, original] = [oid, table.oid()].map(|oid| address(pg_sys::RelationRelationId, oid));
        pg_sys::recordDependencyOn(&made, &original, pg_sys::DependencyType::DEPENDENCY_AUTO);
        pg_sys::CommandCounterIncrement();
        oid
    }
}

/// It is empty and not ready. It enforces nothing: the original does, and an index's pages do not say whether it does.
fn create_index(copy: Relation, original: Oid) -> Oid {
    let (none, lock) = (Oid::INVALID, pg_sys::AccessShareLock as i32);
    // SAFETY: the index is open while its arrays are in use, and each has an element for every key.
    unsafe {
        let raw = pg_sys::index_open(original, lock);
        let (index, info) = (Relation::new(raw), pg_sys::BuildIndexInfo(raw));
        ((*info).ii_Unique, (*info).ii_NullsNotDistinct, (*info).ii_ExclusionOps) = (false, false, null_mut());
        let mut names = PgList::new();
        index.descriptor().attributes().iter().for_each(|column| names.push(column.attname.data.as_ptr().cast_mut()));
        let classes = catalog_value(INDEXRELID, original, pg_sys::Anum_pg_index_indclass);
        #[cfg(from_pg17)]
        let class_options: Vec<_> =
            (1..=index.descriptor().columns() as i16).map(|key| pg_sys::get_attoptions(original, key)).collect();
        let oid = pg_sys::index_create(
            copy.raw(),
            Role::Copy.name(original).as_ptr(),
            none,
            none,
            none,
            none,
            info,
            names.into_pg(),
            index.class().relam,
            index.class().reltablespace,
            index.data().rd_indcollation,
            (*classes.cast_mut_ptr::<pg_sys::oidvector>()).values.as_mut_ptr(),
            #[cfg(from_pg17)]
            class_options.as_ptr(),
            index.data().rd_indoption,
            #[cfg(from_pg17)]
            std::ptr::null(),
            options_of(original),
            (pg_sys::INDEX_CREATE_SKIP_BUILD | pg_sys::INDEX_CREATE_CONCURRENT) as u16,
            0,
            true,
            true,
            null_mut(),
        );
        pg_sys::index_close(raw, pg_sys::NoLock as i32);
        oid
    }
}

/// A copy of a variable-length column of a catalog's row. A null pointer stands for NULL, and for no such row.
pub(super) fn catalog_value(cache: pg_sys::SysCacheIdentifier::Type, key: Oid, column: u32) -> Datum {
    // SAFETY: the cache has one key, an OID. The row is a copy, which lasts as long as the current memory context.
    unsafe {
        let (none, mut is_null) = (Datum::null(), true);
        let row = pg_sys::SearchSysCacheCopy(cache as i32, key.into(), none, none, none);
        let value = (!row.is_null()).then(|| pg_sys::SysCacheGetAttr(cache as i32, row, column as i16, &mut is_null));
        value.filter(|_| !is_null).unwrap_or(none)
    }
}

fn options_of(relation: Oid) -> Datum {
    catalog_value(RELOID, relation, pg_sys::Anum_pg_class_reloptions)
}

pub(super) fn indexes_of(table: Relation) -> Vec<Oid> {
    // SAFETY: the relation is open, and the list holds OIDs.
    unsafe {
        let list = pg_sys::RelationGetIndexList(table.raw());
        let indexes = List::<Oid>::wrap(list).iter().collect();
        pg_sys::list_free(list);
        indexes
    }
}

pub(super) fn toast_table_of(table: Oid) -> Option<Oid> {
    Some(Relation::with(table, |table| table.class().reltoastrelid)).filter(|&toast| toast != Oid::INVALID)
}

/// Edits a relation's row of `pg_class`, and makes the change visible.
pub(super) fn update_class(relation: Oid, edit: impl FnOnce(&mut pg_sys::FormData_pg_class)) {
    update_classes([relation], |[class]| edit(class));
}

/// The same for several at once. The caller has locked out DDL and `VACUUM`.
pub(super) fn update_classes<const N: usize>(
    relations: [Oid; N],
    edit: impl FnOnce([&mut pg_sys::FormData_pg_class; N]),
) {
    let (lock, none) = (pg_sys::RowExclusiveLock as i32, Datum::null());
    // SAFETY: locked relations have their rows, of which these are copies. The catalog is open while in use.
    unsafe {
        let catalog = pg_sys::table_open(pg_sys::RelationRelationId, lock);
        let rows = relations.map(|oid| pg_sys::SearchSysCacheCopy(RELOID as i32, oid.into(), none, none, none));
        assert!(rows.iter().all(|row| !row.is_null()));
        edit(rows.map(|row| &mut *pg_sys::heap_tuple_get_struct(row)));
        rows.into_iter().for_each(|row| pg_sys::CatalogTupleUpdate(catalog, &raw mut (*row).t_self, row));
        pg_sys::table_close(catalog, lock);
        pg_sys::CommandCounterIncrement();
    }
}

fn address(catalog: Oid, object: Oid) -> pg_sys::ObjectAddress {
    pg_sys::ObjectAddress { classId: catalog, objectId: object, objectSubId: 0 }
}

fn drop_object(catalog: Oid, object: Option<Oid>) {
    let Some(object) = object else { return };
    let flags = pg_sys::PERFORM_DELETION_INTERNAL as i32;
    // SAFETY: the object exists.
    unsafe {
        pg_sys::performDeletion(&address(catalog, object), pg_sys::DropBehavior::DROP_RESTRICT, flags);
        pg_sys::CommandCounterIncrement();
    }
}

/// It needs no more than the claim on the table.
pub fn drop_copy(table: Oid) {
    drop_object(pg_sys::RelationRelationId, Role::Copy.find(table));
}

/// The caller has the table's strongest lock.
pub fn drop_log_and_trigger(table: Oid) {
    drop_object(pg_sys::TriggerRelationId, Relation::with(table, find_trigger));
    drop_object(pg_sys::RelationRelationId, Role::Log.find(table));
}

/// Drops as much as it can without waiting for the table's users.
pub fn drop_at_once(table: Oid) {
    drop_copy(table);
    if Role::Log.find(table).is_some_and(|log| [table, log].into_iter().all(|oid| lock_at_once(oid, Strength::Alone))) {
        drop_log_and_trigger(table);
    }
}

impl Relation {
    /// Whether it is the copy that a conversion fills.
    pub fn is_conversion_copy(self) -> bool {
        self.class().relrewrite != Oid::INVALID && self.class().relnamespace == SCHEMA
    }

    /// Raises an error for a table that a conversion cannot copy or swap.
    pub fn require_convertible(self) {
        // SAFETY: the relation is open, and a table's options, where it has any, are `StdRdOptions`.
        let is_catalog = unsafe {
            let options = self.data().rd_options.cast::<pg_sys::StdRdOptions>().as_ref();
            pg_sys::IsSystemRelation(self.raw()) || options.is_some_and(|options| options.user_catalog_table)
        };
        let refuse = |code, why: &str| Error::new(code, format!("cannot convert \"{}\", because {why}", self.name()));
        if is_catalog {
            refuse(ERRCODE_WRONG_OBJECT_TYPE, "it is a catalog").raise();
        } else if self.file_id().temporary || !(self.is_heap() || self.is_ao()) {
            let why =
                if self.file_id().temporary { "it is temporary" } else { "it is neither heap nor append-optimized" };
            refuse(ERRCODE_FEATURE_NOT_SUPPORTED, why).hint("Use ALTER TABLE ... SET ACCESS METHOD.").raise();
        }
        self.require_own_file();
    }
}
