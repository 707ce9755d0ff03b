//! Open relations and their tuple descriptors.

use std::ffi::CStr;
use std::sync::OnceLock;

use ao_format::Orientation;
use ao_vector::{Scalar, Vector};
use pgrx::pg_sys::{self, Oid};

use crate::pg::datum::ValueType;

/// The callbacks of the two access methods. A relation is recognised by which of them it points at.
static METHODS: OnceLock<[pg_sys::TableAmRoutine; 2]> = OnceLock::new();

pub fn register_methods(routine: pg_sys::TableAmRoutine) {
    METHODS.get_or_init(|| [routine; 2]);
}

#[inline]
pub fn method_routine(orientation: Orientation) -> *const pg_sys::TableAmRoutine {
    &METHODS.get().expect("set when the library is loaded")[usize::from(orientation == Orientation::Column)]
}

/// A relation that someone else keeps open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Relation(pg_sys::Relation);

/// Names one generation of a relation's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub tablespace: Oid,
    pub number: Oid,
    pub temporary: bool,
}

impl Relation {
    /// # Safety
    /// The relation must stay open for as long as the result, or a copy of it, is used.
    pub unsafe fn new(raw: pg_sys::Relation) -> Self {
        Self(raw)
    }

    /// Runs `body` on a relation that the transaction has locked already. An error leaves closing it to the abort.
    pub fn with<R>(oid: Oid, body: impl FnOnce(Self) -> R) -> R {
        // SAFETY: the relation is open for the length of the call.
        unsafe {
            let raw = pg_sys::relation_open(oid, pg_sys::NoLock as i32);
            let result = body(Self(raw));
            pg_sys::relation_close(raw, pg_sys::NoLock as i32);
            result
        }
    }

    /// Until the transaction ends. A parallel worker never waits for its leader's lock.
    pub fn lock_for_writing(oid: Oid) {
        // SAFETY: any OID can be locked.
        unsafe { pg_sys::LockRelationOid(oid, pg_sys::RowExclusiveLock as i32) }
    }

    pub fn raw(self) -> pg_sys::Relation {
        self.0
    }

    #[inline]
    pub fn data<'a>(self) -> &'a pg_sys::RelationData {
        // SAFETY: the relation is open.
        unsafe { &*self.0 }
    }

    #[inline]
    pub fn class<'a>(self) -> &'a pg_sys::FormData_pg_class {
        // SAFETY: an open relation has its catalog row.
        unsafe { &*self.data().rd_rel }
    }

    pub fn oid(self) -> Oid {
        self.data().rd_id
    }

    pub fn name(self) -> String {
        // SAFETY: a name ends with a zero byte.
        unsafe { CStr::from_ptr(self.class().relname.data.as_ptr()) }.to_string_lossy().into_owned()
    }

    /// `None` for a relation of any other access method.
    #[inline]
    pub fn orientation(self) -> Option<Orientation> {
        [Orientation::Row, Orientation::Column].into_iter().find(|of| method_routine(*of) == self.data().rd_tableam)
    }

    pub fn is_ao(self) -> bool {
        self.orientation().is_some()
    }

    /// The size of its TOAST table.
    pub fn toast_pages(self) -> u32 {
        let (toast, lock) = (self.class().reltoastrelid, pg_sys::AccessShareLock as i32);
        if toast == Oid::INVALID {
            return 0;
        }
        // SAFETY: the lock on this relation keeps its TOAST table in being, which is open while it is measured.
        unsafe {
            let toast = pg_sys::relation_open(toast, lock);
            let pages = pg_sys::RelationGetNumberOfBlocksInFork(toast, pg_sys::ForkNumber::MAIN_FORKNUM);
            pg_sys::relation_close(toast, lock);
            pages
        }
    }

    #[inline]
    pub fn descriptor(self) -> Descriptor {
        Descriptor(self.data().rd_att)
    }

    pub fn types(self) -> Vec<ValueType> {
        self.descriptor().types()
    }

    #[inline]
    pub fn file_id(self) -> FileId {
        #[cfg(not(from_pg16))]
        let (tablespace, number) = (self.data().rd_node.spcNode, self.data().rd_node.relNode);
        #[cfg(from_pg16)]
        let (tablespace, number) = (self.data().rd_locator.spcOid, self.data().rd_locator.relNumber);
        FileId { tablespace, number, temporary: self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP }
    }

    /// Whether this transaction made the relation's present files.
    pub fn has_new_files(self) -> bool {
        #[cfg(not(from_pg16))]
        let renewed_in = self.data().rd_firstRelfilenodeSubid;
        #[cfg(from_pg16)]
        let renewed_in = self.data().rd_firstRelfilelocatorSubid;
        self.data().rd_createSubid != 0 || renewed_in != 0
    }

    /// Whether this transaction holds the strongest lock, as it does once it has made or altered the relation.
    pub fn is_ours_alone(self) -> bool {
        // SAFETY: the relation is open.
        unsafe { pg_sys::CheckRelationLockedByMe(self.0, pg_sys::AccessExclusiveLock as i32, false) }
    }

    /// Under `wal_level = minimal`, new files are synced at commit instead.
    #[inline]
    pub fn needs_wal(self) -> bool {
        // SAFETY: the backend has one thread.
        let replicating = unsafe { pg_sys::wal_level } > pg_sys::WalLevel::WAL_LEVEL_MINIMAL as i32;
        self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT && (replicating || !self.has_new_files())
    }
}

/// The columns of a relation or a slot. `column` is always the attribute number less one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Descriptor(pg_sys::TupleDesc);

impl Descriptor {
    /// # Safety
    /// The descriptor must stay alive for as long as the result, or a copy of it, is used.
    pub unsafe fn new(raw: pg_sys::TupleDesc) -> Self {
        Self(raw)
    }

    #[inline]
    pub fn attributes<'a>(self) -> &'a [pg_sys::FormData_pg_attribute] {
        // SAFETY: a descriptor is followed by its attributes; since 18, after their compact forms.
        unsafe {
            let count = (*self.0).natts as usize;
            #[cfg(from_pg18)]
            let first = (*self.0).compact_attrs.as_ptr().add(count).cast();
            #[cfg(not(from_pg18))]
            let first = (*self.0).attrs.as_ptr();
            std::slice::from_raw_parts(first, count)
        }
    }

    #[inline]
    pub fn columns(self) -> usize {
        self.attributes().len()
    }

    /// In the database's encoding.
    pub fn name(self, column: usize) -> Vec<u8> {
        // SAFETY: a name ends with a zero byte.
        unsafe { CStr::from_ptr(self.attributes()[column].attname.data.as_ptr()) }.to_bytes().to_vec()
    }

    #[inline]
    pub fn is_dropped(self, column: usize) -> bool {
        self.attributes()[column].attisdropped
    }

    #[inline]
    pub fn value_type(self, column: usize) -> ValueType {
        let attribute = &self.attributes()[column];
        ValueType::new(attribute.atttypid, attribute.attlen, attribute.attbyval)
    }

    pub fn types(self) -> Vec<ValueType> {
        (0..self.columns()).map(|column| self.value_type(column)).collect()
    }

    /// What a column holds in rows stored before it was added, as a vector of one row.
    pub fn missing_value(self, column: usize) -> Vector {
        let (mut is_null, mut scratch) = (true, Vec::new());
        if self.is_dropped(column) {
            return Vector::constant(Scalar::Null, 1);
        }
        // SAFETY: the column exists, and its missing value is of its type.
        unsafe {
            let datum = pg_sys::getmissingattr(self.0, column as i32 + 1, &mut is_null);
            Vector::constant(self.value_type(column).scalar(datum, is_null, &mut scratch), 1)
        }
    }
}

impl Relation {
    /// The most rows that `ANALYZE` asks for.
    pub fn sample_size(self) -> u64 {
        // SAFETY: the backend has one thread, and the catalog has a row for each column.
        let target = unsafe {
            let of_column = |attribute: &pg_sys::FormData_pg_attribute| {
                let (cache, mut is_null) = (pg_sys::SysCacheIdentifier::ATTNUM as i32, false);
                let row = pg_sys::SearchSysCache2(cache, self.oid().into(), attribute.attnum.into());
                let target =
                    pg_sys::SysCacheGetAttr(cache, row, pg_sys::Anum_pg_attribute_attstattarget as i16, &mut is_null);
                pg_sys::ReleaseSysCache(row);
                if is_null { 0 } else { i32::from(target.value() as i16) }
            };
            self.descriptor().attributes().iter().map(of_column).fold(pg_sys::default_statistics_target, i32::max)
        };
        300 * target as u64
    }
}
