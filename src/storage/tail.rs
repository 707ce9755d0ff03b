//! Adds rows to the tail.

use ao_format::table::{
    self, Content, Entry, EntryId, Origin, PageKind, PageNumber, RowNumber, TAIL_PAGE_ROWS, TailPage, TailRecord,
};

use super::pages::{self, OrDamaged};
use super::table::metapage;
use super::update::Update;
use super::{Table, estimate, stream, vacuum};
use crate::pg::storage::buffer::{ExclusivePage, SharedPage};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;

/// A tail page and its entry. The default is none.
#[derive(Clone, Copy, Default)]
pub(super) struct OpenPage {
    number: PageNumber,
    owner: EntryId,
}

/// Returns the row's number and its size. `last` is where this command's last row went, which keeps the page in the file.
pub(super) fn insert(relation: Relation, origin: Origin, slot: Slot, last: &mut OpenPage) -> (RowNumber, usize) {
    let (mut values, mut bytes) = (slot.values(), Vec::with_capacity(256));
    for column in 0..values.columns() {
        table::push_value(values.get(column), &mut bytes);
    }
    drop(values);
    let record = if bytes.len() <= TailRecord::MOST_INLINE_BYTES {
        TailRecord::Inline(bytes.as_slice())
    } else {
        let (table, len) = (Table::open_stale(relation), bytes.len() as u64);
        TailRecord::Overflow { entry: stream::write(&table, origin.xid, len, [bytes.as_slice()].into_iter()).id, len }
    };
    let mut row = append(relation, *last, origin, record);
    loop {
        if let Some(row) = row {
            return (row, bytes.len());
        }
        let open = metapage(relation).map(|meta| OpenPage { number: meta.open_tail_page, owner: meta.open_tail });
        let open = open.unwrap_or_default();
        row = append(relation, open, origin, record);
        *last = row.map(|_| open).unwrap_or_default();
        row = row.or_else(|| start_page(relation, open.owner, origin, record));
    }
}

/// `None` if the page is full, or no longer the open one.
fn append(relation: Relation, page: OpenPage, origin: Origin, record: TailRecord<&[u8]>) -> Option<RowNumber> {
    let OpenPage { number, owner } = page;
    let locked = (owner != EntryId::default()).then(|| ExclusivePage::lock(relation, number))?;
    let page = TailPage::new(pages::recognize(relation, &locked, PageKind::Tail, owner)?).or_damaged(relation, number);
    let (row, patch) = (page.end_row(), page.append(origin, record)?);
    pages::commit(relation, &mut [(locked, patch)]);
    Some(row)
}

/// `None` if someone else has replaced the page that was `full`.
fn start_page(relation: Relation, full: EntryId, origin: Origin, record: TailRecord<&[u8]>) -> Option<RowNumber> {
    let (row, closed_rows, before, after) = Table::open_stale(relation).update(|update| {
        if ![full, EntryId::default()].contains(&update.meta.open_tail) {
            return None;
        }
        let (before, closed_rows) = (update.meta, close_page(update));
        let rows = update.take_row_numbers(TAIL_PAGE_ROWS.into());
        let first = rows.start;
        let entry =
            update.add_page(Content::Tail { rows }, |id, page| TailPage::create(id, page, first, origin, record));
        (update.meta.open_tail, update.meta.open_tail_page) = (entry.id, entry.page());
        Some((first, closed_rows, before, update.meta))
    })?;
    estimate::report_tail_growth(relation, closed_rows.into(), after.tail_rows);
    vacuum::note_tail_growth(relation, &before, &after);
    Some(row)
}

/// Closes the open page, if there is one, so that later rows get higher numbers. Returns its row count.
pub(super) fn close_page(update: &mut Update<'_>) -> u16 {
    let Some(entry) = update.directory.get(update.meta.open_tail) else { return 0 };
    let locked = ExclusivePage::lock(update.relation, entry.page());
    let page = read(update.relation, &locked, entry);
    let (end, count, patch) = (page.end_row(), page.row_count(), page.close());
    update.also(locked, patch);
    update.give_back(end..entry.span().end);
    update.put(&Entry { content: Content::Tail { rows: entry.span().start..end }, ..Entry::clone(entry) });
    (update.meta.open_tail, update.meta.open_tail_page) = Default::default();
    count
}

#[inline]
pub(super) fn read<'a>(relation: Relation, locked: &'a SharedPage, entry: &Entry) -> TailPage<'a> {
    let page = TailPage::new(pages::expect(relation, locked, PageKind::Tail, entry.id));
    page.and_then(|page| page.within(entry.span())).or_damaged(relation, locked.number())
}

/// Inserts a row that others can read at once, and wait for by the token in `origin`.
pub fn insert_speculatively(relation: Relation, origin: Origin, slot: Slot) -> RowNumber {
    insert(relation, origin, slot, &mut OpenPage::default()).0
}

pub fn settle_speculation(relation: Relation, row: RowNumber, keep: bool) {
    let entry = Table::open(relation).directory().tail.covering(row).expect("a speculative row is in the tail");
    let locked = ExclusivePage::lock(relation, entry.page());
    let page = read(relation, &locked, &entry);
    let patch = page.settle(page.find(row).or_damaged(relation, entry.page()).expect("the page has the row"), keep);
    pages::commit(relation, &mut [(locked, patch)]);
}
