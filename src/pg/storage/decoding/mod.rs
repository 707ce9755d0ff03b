//! Logs changes for logical decoding, which reads only heap's WAL records.

mod assembly;
mod records;
mod tuple;

use pgrx::pg_sys;

pub use records::{log_delete, log_inserts, log_update};

use crate::pg::extension;
use crate::pg::options::catalog::{self, Holder};
use crate::pg::storage::index::take_columns;
use crate::pg::storage::relation::Relation;

/// Whether a table's changes can be decoded, and if not, why.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decoding {
    On,
    /// The table has `decoded = false`.
    Off,
    /// The database has the catalog of 0.1.0, whose tables lack the TOAST table that large rows need.
    AwaitsUpdate,
}

impl Relation {
    /// Whether a heap table in its place would log its changes for decoding. A rewrite's are never decoded.
    #[inline]
    pub fn is_logically_logged(self) -> bool {
        // SAFETY: the backend has one thread.
        let level = unsafe { pg_sys::wal_level };
        level >= pg_sys::WalLevel::WAL_LEVEL_LOGICAL as i32
            && self.needs_wal()
            && self.class().relrewrite == pg_sys::InvalidOid
    }

    /// Takes in what others have committed since the table was locked, as a new publication does not wait for writers.
    pub fn catch_up_with_catalog(self) {
        // SAFETY: an open relation survives an invalidation, which any catalog lookup may bring as well.
        unsafe { pg_sys::AcceptInvalidationMessages() }
    }

    /// The answer is kept in `rd_amcache`, which an invalidation frees.
    pub fn decoding(self) -> Decoding {
        // SAFETY: the relation is open, and only this function fills its cache. The place is made before the catalog is
        // read, so an answer that an invalidation outdates meanwhile is not kept.
        unsafe {
            let cache = || (*self.raw()).rd_amcache.cast::<Option<Decoding>>();
            if cache().is_null() {
                (*self.raw()).rd_amcache =
                    pg_sys::MemoryContextAlloc(pg_sys::CacheMemoryContext, size_of::<Option<Decoding>>());
                cache().write(None);
            }
            cache().read().unwrap_or_else(|| {
                let decoding = self.look_up_decoding();
                if !cache().is_null() {
                    cache().write(Some(decoding));
                }
                decoding
            })
        }
    }

    fn look_up_decoding(self) -> Decoding {
        if catalog::read(Holder::Table(self.oid())).decoded == Some(false) {
            Decoding::Off
        } else if extension::is_first_release() {
            Decoding::AwaitsUpdate
        } else {
            Decoding::On
        }
    }

    /// Which changes to the table some publication would replicate.
    pub fn published_actions(self) -> pg_sys::PublicationActions {
        let mut description = pg_sys::PublicationDesc::default();
        // SAFETY: the relation is open, and PostgreSQL drops what it has cached when a publication changes.
        unsafe { pg_sys::RelationBuildPublicationDesc(self.raw(), &mut description) };
        description.pubactions
    }

    pub fn has_full_identity(self) -> bool {
        self.class().relreplident as u8 == pg_sys::REPLICA_IDENTITY_FULL
    }

    /// The columns of the replica identity, by which a subscriber finds an old row.
    pub fn identity_columns(self) -> Vec<usize> {
        if self.has_full_identity() {
            return (0..self.descriptor().columns()).filter(|&column| !self.descriptor().is_dropped(column)).collect();
        }
        let kind = pg_sys::IndexAttrBitmapKind::INDEX_ATTR_BITMAP_IDENTITY_KEY;
        // SAFETY: the relation is open, and the set is a copy.
        unsafe { take_columns(pg_sys::RelationGetIndexAttrBitmap(self.raw(), kind)) }.unwrap_or_default()
    }
}
