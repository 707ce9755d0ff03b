//! An AO table, with the backend's copy of its directory.

use std::cell::{Ref, RefCell};
use std::rc::Rc;

use ao_format::table::{FORMAT_VERSION, Metapage, Page, PageKind};
use foldhash::HashMap;
use pgrx::PgSqlErrorCode;

use super::directory::Directory;
use super::pages;
use crate::pg::Error;
use crate::pg::storage::buffer::{SharedPage, Sighting};
use crate::pg::storage::relation::{FileId, Relation};

/// Past this many, the copies that nobody is using are dropped. Files that are gone leave no other sign.
const CACHED_DIRECTORIES: usize = 4096;

thread_local! {
    static DIRECTORIES: RefCell<HashMap<FileId, Rc<RefCell<Directory>>>> = RefCell::default();
}

#[derive(Clone)]
pub struct Table {
    pub relation: Relation,
    pub(super) directory: Rc<RefCell<Directory>>,
}

impl Table {
    /// With a directory that is up to date.
    pub fn open(relation: Relation) -> Self {
        let table = Self::open_stale(relation);
        table.refresh();
        table
    }

    /// With an empty directory of its own, which the first refresh reads whole.
    pub fn uncached(relation: Relation) -> Self {
        Self { relation, directory: Rc::default() }
    }

    pub(super) fn open_stale(relation: Relation) -> Self {
        let directory = DIRECTORIES.with_borrow_mut(|cached| {
            if let Some(directory) = cached.get(&relation.file_id()) {
                return Rc::clone(directory);
            }
            if cached.len() % CACHED_DIRECTORIES == CACHED_DIRECTORIES - 1 {
                cached.retain(|_, directory| Rc::strong_count(directory) > 1);
            }
            Rc::clone(cached.entry(relation.file_id()).or_default())
        });
        Self { relation, directory }
    }

    #[inline]
    pub fn refresh(&self) {
        if !self.directory().is_current() {
            self.reread();
        }
    }

    fn reread(&self) {
        let catch_up = |meta, locked: &SharedPage| {
            let mut directory = self.directory.borrow_mut();
            directory.catch_up(self.relation, meta, Page(locked.bytes()));
            directory.metapage = Sighting::of(locked);
        };
        if with_metapage(self.relation, catch_up).is_none() {
            self.directory.take();
        }
    }

    /// Release it before anything that may refresh the directory.
    #[inline]
    pub(super) fn directory(&self) -> Ref<'_, Directory> {
        // The error may have been a subtransaction's, and a scan outside it would find no row deleted.
        if self.directory.borrow().is_lost {
            self.reread();
        }
        self.directory.borrow()
    }

    /// As of the last refresh.
    pub fn meta(&self) -> Metapage {
        self.directory().meta
    }
}

/// As it is now, without bringing the directory up to date. `None` for a table that has never been written to.
pub(super) fn metapage(relation: Relation) -> Option<Metapage> {
    let known = DIRECTORIES.with_borrow(|cached| {
        let directory = cached.get(&relation.file_id())?.try_borrow().ok()?;
        directory.is_current().then_some(directory.meta)
    });
    known.or_else(|| with_metapage(relation, |meta, _| meta))
}

#[inline]
fn with_metapage<R>(relation: Relation, body: impl FnOnce(Metapage, &SharedPage) -> R) -> Option<R> {
    let locked = relation.has_pages().then(|| SharedPage::lock(relation, Metapage::NUMBER))?;
    read_metapage(relation, &locked).map(|meta| body(meta, &locked))
}

#[inline]
pub(super) fn read_metapage(relation: Relation, locked: &SharedPage) -> Option<Metapage> {
    let Some(page) = pages::recognize(relation, locked, PageKind::Metapage, Metapage::OWNER) else {
        // The metapage is written before the file gets a second page.
        if Page(locked.bytes()).is_blank() && relation.page_count() == 1 {
            return None;
        }
        relation.require_own_first_page(Page(locked.bytes()));
        pages::misplaced(relation, Metapage::NUMBER)
    };
    let meta = Metapage::read(page);
    if !(1..=FORMAT_VERSION).contains(&meta.version) {
        let message = format!("table \"{}\" is stored in format version {}", relation.name(), meta.version);
        Error::new(PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .detail(format!("This release of pg_ao reads format versions up to {FORMAT_VERSION}."))
            .hint("Install the release that wrote the table, or a later one.")
            .raise();
    }
    Some(meta)
}
