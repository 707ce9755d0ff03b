//! The places at which others have changed a table: a trigger logs them, and the conversion reads them.

use std::ptr::{null, null_mut};

use pgrx::PgBox;
use pgrx::PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED;
use pgrx::pg_sys::{self, AsPgCStr, Datum, ItemPointerData, NodeTag, Oid};

use super::Place;
use super::locks::Claim;
use super::work_tables::Role;
use super::writer::page_count;
use crate::pg::sql_function::{Call, export_function};
use crate::pg::storage::relation::Relation;
use crate::pg::{Error, Snapshot};

/// After a page's header, each entry takes a line pointer, a row's header, and a `tid` with its padding.
const ENTRIES_PER_PAGE: u32 = (pg_sys::BLCKSZ - 24) / (4 + 24 + 8);

export_function!(ao_log_change, log_change);

fn log_change(call: Call) -> Datum {
    // SAFETY: the context's tag is checked. The slots hold the row's versions, and the log has one column, a `tid`.
    unsafe {
        let context = (*call.raw()).context;
        let data = pgrx::is_a(context, NodeTag::T_TriggerData).then(|| &*context.cast::<pg_sys::TriggerData>());
        let Some(data) = data.filter(|data| (*data.tg_trigger).tgisinternal) else {
            Error::new(ERRCODE_FEATURE_NOT_SUPPORTED, "ao.log_change() is only for ao.convert()").raise()
        };
        let table = (*data.tg_relation).rd_id;
        // A trigger that a failed conversion has left must not fill the disk.
        let Some(log) = Role::Log.find(table).filter(|_| Claim::exists(table)) else { return Datum::null() };
        let log = pg_sys::relation_open(log, pg_sys::RowExclusiveLock as i32);
        let is_update = data.tg_event & pg_sys::TRIGGER_EVENT_OPMASK == pg_sys::TRIGGER_EVENT_UPDATE;
        for slot in std::iter::once(data.tg_trigslot).chain(is_update.then_some(data.tg_newslot)) {
            let (mut place, mut is_null) = (Datum::from(&raw mut (*slot).tts_tid), false);
            let entry = pg_sys::heap_form_tuple((*log).rd_att, &raw mut place, &raw mut is_null);
            pg_sys::simple_heap_insert(log, entry);
        }
        pg_sys::relation_close(log, pg_sys::NoLock as i32);
    }
    Datum::null()
}

fn trigger_function() -> Oid {
    let cache = pg_sys::SysCacheIdentifier::PROCNAMEARGSNSP as i32;
    // SAFETY: the keys are those of the cache. Unlike a lookup by name, this needs no right on the schema.
    unsafe {
        let (name, arguments) = (c"log_change".as_ptr().into(), pg_sys::buildoidvector(null(), 0).into());
        let schema = pg_sys::get_namespace_oid(c"ao".as_ptr(), false).into();
        pg_sys::GetSysCacheOid(cache, pg_sys::Anum_pg_proc_oid as i16, name, arguments, schema, Datum::null())
    }
}

/// An internal trigger is in no dump. This one fires for an apply worker too. The caller has locked writers out.
pub fn create_trigger(table: Oid) {
    let none = Oid::INVALID;
    // SAFETY: the statement is whole, but for the names that the OIDs stand in for.
    unsafe {
        let mut statement = PgBox::<pg_sys::CreateTrigStmt>::alloc_node(NodeTag::T_CreateTrigStmt);
        statement.trigname = "ao_convert".as_pg_cstr();
        statement.row = true;
        statement.timing = pg_sys::TRIGGER_TYPE_AFTER as i16;
        statement.events =
            (pg_sys::TRIGGER_TYPE_INSERT | pg_sys::TRIGGER_TYPE_UPDATE | pg_sys::TRIGGER_TYPE_DELETE) as i16;
        let (statement, function, always) = (statement.into_pg(), trigger_function(), pg_sys::TRIGGER_FIRES_ALWAYS);
        pg_sys::CreateTriggerFiringOn(
            statement,
            null(),
            table,
            none,
            none,
            none,
            function,
            none,
            null_mut(),
            true,
            false,
            always as _,
        );
        pg_sys::CommandCounterIncrement();
    }
}

pub(super) fn find_trigger(table: Relation) -> Option<Oid> {
    let function = trigger_function();
    // SAFETY: the relation is open, and its array of triggers is as long as the count says.
    let triggers = unsafe {
        let all = table.data().trigdesc.as_ref()?;
        std::slice::from_raw_parts(all.triggers, all.numtriggers as usize)
    };
    triggers.iter().find(|trigger| trigger.tgfoid == function && trigger.tgisinternal).map(|trigger| trigger.tgoid)
}

/// Gives each entry once, after its transaction has committed. No entry is ever deleted.
pub struct LogReader {
    log: Relation,
    known_pages: u32,
    /// The pages that may have more to give, each with a bit for every entry that it has given.
    open_pages: Vec<(u32, [u64; 5])>,
}

impl LogReader {
    pub fn new(log: Relation) -> Self {
        Self { log, known_pages: 0, open_pages: Vec::new() }
    }

    /// Calls `each` with the entries that have been committed by now, and not given before.
    pub fn read(&mut self, mut each: impl FnMut(Place)) {
        Snapshot::with_fresh(|snapshot| {
            let pages = page_count(self.log);
            self.open_pages.extend((self.known_pages..pages).map(|page| (page, [0; 5])));
            self.known_pages = pages;
            self.open_pages.retain_mut(|(page, given)| {
                self.log.scan_heap_pages(*page..*page + 1, snapshot, |slot| {
                    // SAFETY: the slot holds an entry, whose one column is a `tid`.
                    let (offset, place) = unsafe {
                        let place = pg_sys::slot_getattr(slot.raw(), 1, &mut false).cast_mut_ptr::<ItemPointerData>();
                        (usize::from((*slot.raw()).tts_tid.ip_posid) - 1, Place::of(*place))
                    };
                    let (word, bit) = (&mut given[offset / 64], 1 << (offset % 64));
                    if *word & bit == 0 {
                        *word |= bit;
                        each(place);
                    }
                });
                given.iter().map(|word| word.count_ones()).sum::<u32>() < ENTRIES_PER_PAGE
            });
        });
    }

    /// How many entries `read` would give.
    pub fn unread(&self) -> u64 {
        let mut count = 0;
        Self { open_pages: self.open_pages.clone(), ..*self }.read(|_| count += 1);
        count
    }
}
