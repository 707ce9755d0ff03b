//! Locks pages, makes sure that they are what the directory says, and reports damage.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use ao_format::table::{EntryId, Page, PageKind, PageNumber, Patch};
use ao_format::{Damage, SortedMap};

use crate::pg::Error;
use crate::pg::storage::buffer::{ExclusivePage, SharedPage};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::wal;

#[cold]
pub fn damaged(relation: Relation, page: PageNumber, damage: Damage) -> ! {
    let message = format!("page {} of table \"{}\" is damaged", page.0, relation.name());
    Error::damage(message).detail(format!("Found that {damage}.")).raise()
}

pub trait OrDamaged<T> {
    fn or_damaged(self, relation: Relation, page: PageNumber) -> T;
}

impl<T> OrDamaged<T> for Result<T, Damage> {
    #[inline]
    fn or_damaged(self, relation: Relation, page: PageNumber) -> T {
        self.unwrap_or_else(|damage| damaged(relation, page, damage))
    }
}

#[cold]
pub fn misplaced(relation: Relation, page: PageNumber) -> ! {
    damaged(relation, page, Damage("its header does not match the directory".into()))
}

const REMEMBERED_PAGES: usize = 1024;

thread_local! {
    /// The buffers that this transaction has verified, each with its checksum then. Lookups come back to them.
    static VERIFIED: [Cell<(u64, i32, u32)>; REMEMBERED_PAGES] = const { [const { Cell::new((0, 0, 0)) }; REMEMBERED_PAGES] };
    static TRANSACTION: Cell<u32> = const { Cell::new(1) };
}

pub fn forget_verified() {
    TRANSACTION.set(TRANSACTION.get().wrapping_add(1));
}

#[inline]
fn with_memo<R>(page: &SharedPage, body: impl FnOnce(&Cell<(u64, i32, u32)>, (u64, i32, u32)) -> R) -> R {
    let state = (Page(page.bytes()).header().checksum, page.buffer(), TRANSACTION.get());
    VERIFIED.with(|verified| body(&verified[page.buffer() as usize % REMEMBERED_PAGES], state))
}

thread_local!(static TOLERATED: RefCell<Option<SortedMap<PageNumber, ()>>> = const { RefCell::new(None) });

/// No row can be found without the directory, and most of its bits are unused. So a salvage reads on, with a warning.
pub fn tolerating_directory_damage(body: impl FnOnce()) {
    TOLERATED.set(Some(SortedMap::new()));
    let outcome = catch_unwind(AssertUnwindSafe(body));
    let tolerated = TOLERATED.take().unwrap_or_default();
    outcome.unwrap_or_else(|error| resume_unwind(error));
    for page in tolerated.keys() {
        pgrx::warning!(
            "page {} of the directory is damaged, so rows may be missing, or present though deleted",
            page.0
        );
    }
}

fn is_tolerated(page: PageNumber) -> bool {
    TOLERATED.with_borrow_mut(|tolerated| tolerated.as_mut().map(|pages| pages.insert(page, ())).is_some())
}

/// The page, if it has this kind and owner. One that is damaged raises an error.
#[inline]
pub fn recognize(relation: Relation, locked: &SharedPage, kind: PageKind, owner: EntryId) -> Option<Page<'_>> {
    let page = Page(locked.bytes());
    if !page.is(kind, owner, locked.number()) {
        return None;
    }
    with_memo(locked, |memo, state| {
        if memo.get() != state {
            match page.verify() {
                Ok(()) => memo.set(state),
                Err(_) if matches!(kind, PageKind::Metapage | PageKind::Log) && is_tolerated(locked.number()) => {}
                Err(damage) => damaged(relation, locked.number(), damage),
            }
        }
    });
    Some(page)
}

/// As [`recognize`], for a page that cannot have changed hands.
#[inline]
pub fn expect(relation: Relation, locked: &SharedPage, kind: PageKind, owner: EntryId) -> Page<'_> {
    recognize(relation, locked, kind, owner).unwrap_or_else(|| misplaced(relation, locked.number()))
}

/// Changes pages that have been verified or are replaced, as one.
pub fn commit(relation: Relation, changes: &mut [(ExclusivePage, Patch)]) {
    wal::commit(relation, changes);
    changes.iter().for_each(|(page, _)| with_memo(page, Cell::set));
}

/// Locks a page that has just been allocated.
pub fn lock_new(relation: Relation, number: PageNumber) -> ExclusivePage {
    relation.extend_to(number.0 + 1);
    ExclusivePage::lock_unread(relation, number)
}
