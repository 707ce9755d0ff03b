//! Reads and writes our entries of the catalogs' option lists, and leaves the others as they are.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

use pgrx::pg_sys::SysCacheIdentifier::{ATTNUM, RELOID};
use pgrx::pg_sys::{self, AsPgCStr, Datum, Oid};
use pgrx::{FromDatum, PgList};

use super::{Name, Options};
use crate::pg::Snapshot;
use crate::pg::sys;

/// Before 17, PostgreSQL refuses an access method on a partitioned table.
pub const PARTITIONED_TABLES_TAKE_METHODS: bool = cfg!(from_pg17);

/// What has options: a relation, or its column of this attribute number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Table(Oid),
    Column(Oid, i16),
}

impl Holder {
    /// The catalog, its cache, and its column of options.
    fn place(self) -> (Oid, i32, i32) {
        match self {
            Holder::Table(_) => (pg_sys::RelationRelationId, RELOID as i32, pg_sys::Anum_pg_class_reloptions as i32),
            Holder::Column(..) => {
                (pg_sys::AttributeRelationId, ATTNUM as i32, pg_sys::Anum_pg_attribute_attoptions as i32)
            }
        }
    }

    /// Runs `body` on the holder's catalog row, if it has one, and the row's options, which may be a null pointer.
    fn with_row<R>(self, body: impl FnOnce(pg_sys::HeapTuple, Datum) -> R) -> Option<R> {
        let (_, cache, column) = self.place();
        // SAFETY: the keys are those of the cache, and the row is pinned while `body` runs.
        unsafe {
            let row = match self {
                Holder::Table(relation) => pg_sys::SearchSysCache1(cache, relation.into()),
                Holder::Column(relation, number) => pg_sys::SearchSysCache2(cache, relation.into(), number.into()),
            };
            (!row.is_null()).then(|| {
                let mut is_null = true;
                let list = pg_sys::SysCacheGetAttr(cache, row, column as i16, &mut is_null);
                let result = body(row, if is_null { Datum::null() } else { list });
                pg_sys::ReleaseSysCache(row);
                result
            })
        }
    }
}

pub fn read(holder: Holder) -> Options {
    let mut options = Options::default();
    holder.with_row(|_, list| {
        // SAFETY: the list is an array of text, whose elements are laid out as those of bytea.
        let entries = unsafe { pgrx::Array::<&[u8]>::from_datum(list, list.is_null()) };
        for entry in entries.iter().flat_map(|entries| entries.iter().flatten()) {
            let mut parts = entry.splitn(2, |&byte| byte == b'=');
            if let Some(name) = parts.next().and_then(Name::parse)
                && let Some(Ok(value)) = parts.next().map(CString::new)
            {
                // They were checked when stored, and a catalog edited by hand should not make the table unusable.
                options.set(name, &value);
            }
        }
    });
    options
}

/// Replaces our entries and makes the change visible. The caller has locked the relation against other DDL.
pub fn write(holder: Holder, options: &Options) {
    if read(holder) == *options {
        return;
    }
    let (catalog, _, mut column) = holder.place();
    // SAFETY: the lists are of `DefElem`s, the new value is of the column's type, and the catalog is open while in use.
    unsafe {
        let (mut removed, mut added) = (PgList::new(), PgList::new());
        for name in Name::ALL {
            removed.push(pg_sys::makeDefElem(name.text().as_pg_cstr(), null_mut(), -1));
            if let Some(value) = options.value(name) {
                let value = pg_sys::makeString(pg_sys::pstrdup(value.as_ptr()));
                added.push(pg_sys::makeDefElem(name.text().as_pg_cstr(), value.cast(), -1));
            }
        }
        let catalog = pg_sys::table_open(catalog, pg_sys::RowExclusiveLock as i32);
        holder.with_row(|row, old| {
            let others = pg_sys::transformRelOptions(old, removed.into_pg(), null(), null_mut(), false, true);
            let mut new = pg_sys::transformRelOptions(others, added.into_pg(), null(), null_mut(), false, false);
            let mut is_null = new.is_null();
            let row = pg_sys::heap_modify_tuple_by_cols(
                row,
                (*catalog).rd_att,
                1,
                &raw mut column,
                &raw mut new,
                &raw mut is_null,
            );
            pg_sys::CatalogTupleUpdate(catalog, &raw mut (*row).t_self, row);
        });
        pg_sys::table_close(catalog, pg_sys::RowExclusiveLock as i32);
        pg_sys::CommandCounterIncrement();
    }
    if let Holder::Table(relation) = holder
        && !PARTITIONED_TABLES_TAKE_METHODS
        && Table::find(relation).is_some_and(|table| table.is_partitioned())
    {
        depend_on_method(relation, options.method().filter(|_| options.append_optimized == Some(true)));
    }
}

/// Records what later majors record themselves, so that the extension cannot be dropped from under the options.
fn depend_on_method(relation: Oid, method: Option<&CStr>) {
    let normal = pg_sys::DependencyType::DEPENDENCY_NORMAL;
    let address = |catalog, object| pg_sys::ObjectAddress { classId: catalog, objectId: object, objectSubId: 0 };
    let (tables, methods) = (pg_sys::RelationRelationId, pg_sys::AccessMethodRelationId);
    // SAFETY: the addresses outlive the calls, and the name is a C string.
    unsafe {
        pg_sys::deleteDependencyRecordsForClass(tables, relation, methods, normal as _);
        if let Some(name) = method {
            let method = pg_sys::get_table_am_oid(name.as_ptr(), false);
            pg_sys::recordDependencyOn(&address(tables, relation), &address(methods, method), normal);
        }
        pg_sys::CommandCounterIncrement();
    }
}

/// A copy of a relation's `pg_class` row. It needs no lock.
#[derive(Clone, Copy)]
pub struct Table(pg_sys::FormData_pg_class);

impl Table {
    pub fn find(relation: Oid) -> Option<Table> {
        // SAFETY: the row is one of pg_class.
        Holder::Table(relation).with_row(|row, _| Table(unsafe { *pg_sys::heap_tuple_get_struct(row) }))
    }

    /// The database's relations but for PostgreSQL's own.
    pub fn of_users() -> Vec<Table> {
        let first = Oid::from(pg_sys::FirstNormalObjectId);
        Self::scan((pg_sys::BTGreaterEqualStrategyNumber, pg_sys::F_OIDGE), first, null_mut(), |_| true)
    }

    /// Each row of a relation that this transaction has written, replaced or deleted.
    pub fn versions_in_transaction(relation: Oid) -> Vec<Table> {
        // SAFETY: the header is that of a heap row.
        let is_touched = |header: pg_sys::HeapTupleHeader| unsafe {
            let changer = match u32::from((*header).t_infomask) {
                bits if bits & (pg_sys::HEAP_XMAX_INVALID | pg_sys::HEAP_XMAX_LOCK_ONLY) != 0 => None,
                bits if bits & pg_sys::HEAP_XMAX_IS_MULTI != 0 => Some(pg_sys::HeapTupleGetUpdateXid(header)),
                _ => Some((*header).t_choice.t_heap.t_xmax),
            };
            let mut transactions =
                changer.into_iter().chain([pg_sys::submodules::htup::HeapTupleHeaderGetXmin(header)]);
            transactions.any(|xid| pg_sys::TransactionIdIsCurrentTransactionId(xid))
        };
        Self::scan((pg_sys::BTEqualStrategyNumber, pg_sys::F_OIDEQ), relation, Snapshot::any().raw(), is_touched)
    }

    /// Another transaction that has changed a relation's row, and has not ended.
    pub fn running_changer(relation: Oid) -> Option<pg_sys::TransactionId> {
        let snapshot_type = pg_sys::SnapshotType::SNAPSHOT_DIRTY;
        let mut dirty = pg_sys::SnapshotData { snapshot_type, ..Default::default() };
        let (dirty, changer) = (&raw mut dirty, std::cell::Cell::new(None));
        Self::scan((pg_sys::BTEqualStrategyNumber, pg_sys::F_OIDEQ), relation, dirty, |_| {
            // SAFETY: the snapshot outlives the scan, which reports in it who is replacing the row just fetched.
            let xid = unsafe { (*dirty).xmax };
            changer.set(changer.get().or((xid != pg_sys::TransactionId::INVALID).then_some(xid)));
            false
        });
        changer.get()
    }

    /// The rows whose OID compares so with `bound`, by B-tree strategy and function. A null snapshot is the catalogs'.
    fn scan(
        (strategy, function): (u32, u32),
        bound: Oid,
        snapshot: pg_sys::Snapshot,
        is_wanted: impl Fn(pg_sys::HeapTupleHeader) -> bool,
    ) -> Vec<Table> {
        let (lock, mut key) = (pg_sys::AccessShareLock as i32, pg_sys::ScanKeyData::default());
        // SAFETY: the key suits the index, and each row is copied before the next is fetched.
        unsafe {
            pg_sys::ScanKeyInit(
                &mut key,
                pg_sys::Anum_pg_class_oid as i16,
                strategy as u16,
                function.into(),
                bound.into(),
            );
            let catalog = pg_sys::table_open(pg_sys::RelationRelationId, lock);
            let scan = pg_sys::systable_beginscan(catalog, pg_sys::ClassOidIndexId.into(), true, snapshot, 1, &mut key);
            let rows = std::iter::from_fn(|| Some(pg_sys::systable_getnext(scan)).filter(|row| !row.is_null()));
            let wanted = rows.filter(|&row| is_wanted((*row).t_data));
            let tables = wanted.map(|row| Table(*pg_sys::heap_tuple_get_struct(row))).collect();
            pg_sys::systable_endscan(scan);
            pg_sys::table_close(catalog, lock);
            tables
        }
    }

    pub fn oid(&self) -> Oid {
        self.0.oid
    }

    pub fn name(&self) -> CString {
        name_text(&self.0.relname)
    }

    /// Whether the text is its `schema.table`, with no quotes.
    pub fn is_called(&self, text: &[u8]) -> bool {
        let schema = text.strip_suffix(self.name().to_bytes()).and_then(|rest| rest.strip_suffix(b"."));
        // SAFETY: the result is null or a C string.
        schema.is_some_and(|schema| unsafe {
            pg_sys::get_namespace_name(self.schema())
                .as_ref()
                .is_some_and(|name| CStr::from_ptr(name).to_bytes() == schema)
        })
    }

    pub fn schema(&self) -> Oid {
        self.0.relnamespace
    }

    pub fn owner(&self) -> Oid {
        self.0.relowner
    }

    pub fn is_materialized_view(&self) -> bool {
        self.0.relkind as u8 == pg_sys::RELKIND_MATVIEW
    }

    pub fn can_be_published(&self) -> bool {
        self.0.relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT
            && (self.is_partitioned() || self.0.relkind as u8 == pg_sys::RELKIND_RELATION)
    }

    pub fn is_partitioned(&self) -> bool {
        self.0.relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    /// Whether it is of a kind that may have one of our access methods.
    pub fn can_be_ao(&self) -> bool {
        self.is_partitioned() || self.holds_rows()
    }

    /// Whether it is a plain table or a materialized view.
    pub fn holds_rows(&self) -> bool {
        matches!(self.0.relkind as u8, pg_sys::RELKIND_RELATION | pg_sys::RELKIND_MATVIEW)
    }

    /// The tablespace and number of its file, if `pg_class` names one.
    pub fn file(&self) -> Option<(Oid, Oid)> {
        (self.0.relfilenode != Oid::INVALID).then_some((self.0.reltablespace, self.0.relfilenode))
    }

    pub fn is_ao(&self) -> bool {
        self.method().is_some_and(|method| super::orientation_of(&method).is_some())
    }

    /// It may stay true after the last one is dropped.
    pub fn has_triggers(&self) -> bool {
        self.0.relhastriggers
    }

    pub fn is_heap(&self) -> bool {
        self.0.relam == pg_sys::HEAP_TABLE_AM_OID
    }

    pub fn options(&self) -> Options {
        read(Holder::Table(self.oid()))
    }

    /// Its access method, or for a partitioned table the one that it gives its new partitions.
    pub fn method(&self) -> Option<CString> {
        if self.0.relam == Oid::INVALID {
            return self.options().method().map(CStr::to_owned);
        }
        // SAFETY: the result is null or a C string.
        unsafe { pg_sys::get_am_name(self.0.relam).as_ref().map(|name| CStr::from_ptr(name).to_owned()) }
    }

    /// The table that it is a partition of.
    pub fn parent(&self) -> Option<Table> {
        if !self.0.relispartition {
            return None;
        }
        // SAFETY: it is a partition, and the boundary turns an error into a panic.
        Table::find(unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| sys::get_partition_parent(self.oid(), true)) })
    }

    /// Its partitions, or the tables that inherit from it.
    pub fn children(&self) -> Vec<Table> {
        let (oid, no_lock) = (self.oid(), pg_sys::NoLock as i32);
        // SAFETY: a catalog lookup that returns a list of OIDs.
        let children = unsafe {
            PgList::<Oid>::from_pg(pg_sys::ffi::pg_guard_ffi_boundary(|| sys::find_inheritance_children(oid, no_lock)))
        };
        children.iter_oid().filter_map(Table::find).collect()
    }

    pub fn column(&self, name: &CStr) -> Option<Holder> {
        // SAFETY: the name is a C string.
        let number = unsafe { pg_sys::get_attnum(self.oid(), name.as_ptr()) };
        (number > 0).then_some(Holder::Column(self.oid(), number))
    }

    /// The columns that have options of ours, by name.
    pub fn column_options(&self) -> Vec<(CString, Options)> {
        let named_options = |number| {
            let holder = Holder::Column(self.oid(), number);
            let options = Some(read(holder)).filter(|options| !options.is_empty())?;
            // SAFETY: the row is one of pg_attribute.
            let attribute: pg_sys::FormData_pg_attribute =
                holder.with_row(|row, _| unsafe { *pg_sys::heap_tuple_get_struct(row) })?;
            (!attribute.attisdropped).then(|| (name_text(&attribute.attname), options))
        };
        (1..=self.0.relnatts).filter_map(named_options).collect()
    }

    /// The caller has locked the table.
    pub fn has_brin_index(&self) -> bool {
        crate::pg::storage::relation::Relation::with(self.oid(), |relation| {
            // SAFETY: the relation is open, and the list holds OIDs.
            let indexes = unsafe { PgList::<Oid>::from_pg(pg_sys::RelationGetIndexList(relation.raw())) };
            indexes.iter_oid().filter_map(Table::find).any(|index| index.0.relam == pg_sys::BRIN_AM_OID)
        })
    }
}

/// A column's name, with what the current command has done to it.
pub(in crate::pg) fn latest_column_name(relation: Oid, number: i16) -> Option<CString> {
    let (lock, mut key) = (pg_sys::AccessShareLock as i32, pg_sys::ScanKeyData::default());
    // SAFETY: the key suits the index, and each row is copied before the next is fetched.
    unsafe {
        let (column, strategy) = (pg_sys::Anum_pg_attribute_attrelid as i16, pg_sys::BTEqualStrategyNumber as u16);
        pg_sys::ScanKeyInit(&mut key, column, strategy, pg_sys::F_OIDEQ.into(), relation.into());
        let catalog = pg_sys::table_open(pg_sys::AttributeRelationId, lock);
        let index = pg_sys::AttributeRelidNumIndexId.into();
        let scan = pg_sys::systable_beginscan(catalog, index, true, &raw mut pg_sys::SnapshotSelfData, 1, &mut key);
        let rows = std::iter::from_fn(|| Some(pg_sys::systable_getnext(scan)).filter(|row| !row.is_null()));
        let mut attributes = rows.map(|row| *pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_attribute>(row));
        let found = attributes.find(|attribute| attribute.attnum == number);
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(catalog, lock);
        found.map(|attribute| name_text(&attribute.attname))
    }
}

fn name_text(name: &pg_sys::NameData) -> CString {
    // SAFETY: a name ends with a zero byte.
    unsafe { CStr::from_ptr(name.data.as_ptr()) }.to_owned()
}
