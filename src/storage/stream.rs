//! Byte strings that lie across the pages of an entry: segment files and overflow rows.

use ao_format::table::{Content, Entry, FORMAT_VERSION, PAYLOAD_BYTES, Page, PageKind, PageNumber, Patch, Xid};
use ao_format::{SlowSource, Source};
use foldhash::HashMap;

use super::{Table, pages};
use crate::pg::storage::buffer::{ExclusivePage, SharedPage};
use crate::pg::storage::relation::Relation;
use crate::pg::{self, check_for_interrupts};

/// Writes `len` bytes to new pages. Their entry is recorded first, so that `VACUUM` finds what a failure leaves.
pub fn write<'a>(table: &Table, writer: Xid, len: u64, parts: impl Iterator<Item = &'a [u8]>) -> Entry {
    let relation = table.relation;
    let entry = table.update(|update| {
        // From here on, a release that could not read these bytes refuses the whole table.
        update.meta.version = FORMAT_VERSION;
        let entry = update.new_entry(len.div_ceil(PAYLOAD_BYTES as u64) as u32, Content::Bytes { writer });
        update.put(&entry);
        entry
    });
    crate::failure::point("allocated");
    relation.extend_to(entry.extents.last().map_or(0, |extent| extent.first.0 + extent.pages));

    let mut numbers = entry.pages();
    let mut write_page = |payload: &[u8]| {
        pg::storage::vacuum::pause();
        let number = numbers.next().expect("the parts are as long as announced");
        let patch = Patch::new_page(PageKind::Data, entry.id, number, payload);
        pages::commit(relation, &mut [(ExclusivePage::lock_unread(relation, number), patch)]);
        crate::failure::point("page");
    };
    let mut payload = Vec::with_capacity(PAYLOAD_BYTES);
    for mut part in parts {
        while !part.is_empty() {
            let (piece, rest) = part.split_at(part.len().min(PAYLOAD_BYTES - payload.len()));
            payload.extend_from_slice(piece);
            part = rest;
            if payload.len() == PAYLOAD_BYTES {
                write_page(&payload);
                payload.clear();
            }
        }
    }
    if !payload.is_empty() {
        write_page(&payload);
    }
    drop(numbers);
    entry
}

/// Reads of at most this size keep their page locked for the next one.
const SMALL_READ: usize = 256;

/// Reads an entry's bytes. It may hold a page lock until it is dropped, so keep it briefly.
pub struct Stream<'a> {
    relation: Relation,
    entry: &'a Entry,
    verify: bool,
    last: Option<SharedPage>,
}

impl<'a> Stream<'a> {
    #[inline]
    pub fn new(relation: Relation, entry: &'a Entry, verify: bool) -> Self {
        Self { relation, entry, verify, last: None }
    }

    pub fn read_vec(&mut self, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append(offset, len, &mut bytes);
        bytes
    }

    fn page_number(&self, mut index: u64) -> PageNumber {
        for extent in &self.entry.extents {
            if index < extent.pages.into() {
                return PageNumber(extent.first.0 + index as u32);
            }
            index -= u64::from(extent.pages);
        }
        pages::damaged(self.relation, self.entry.page(), ao_format::Damage("its file is shorter than recorded".into()))
    }

    fn payload(&mut self, index: u64) -> &[u8] {
        let number = self.page_number(index);
        self.last.take_if(|last| last.number() != number);
        let locked = self.last.get_or_insert_with(|| {
            check_for_interrupts();
            let locked = SharedPage::lock_in_sequence(self.relation, number);
            if self.verify {
                pages::expect(self.relation, &locked, PageKind::Data, self.entry.id);
            } else if !Page(locked.bytes()).is(PageKind::Data, self.entry.id, number) {
                pages::misplaced(self.relation, number);
            }
            locked
        });
        Page(locked.bytes()).payload()
    }

    #[inline]
    fn for_each_piece(&mut self, offset: u64, len: usize, mut each: impl FnMut(&[u8])) {
        let mut done = 0;
        while done < len {
            let at = offset + done as u64;
            let rest = &self.payload(at / PAYLOAD_BYTES as u64)[(at % PAYLOAD_BYTES as u64) as usize..];
            let piece = &rest[..rest.len().min(len - done)];
            each(piece);
            done += piece.len();
        }
        if len > SMALL_READ {
            self.last = None;
        }
    }
}

impl Source for Stream<'_> {
    fn read(&mut self, offset: u64, mut into: &mut [u8]) {
        self.for_each_piece(offset, into.len(), |piece| {
            into.split_off_mut(..piece.len()).expect("the pieces add up").copy_from_slice(piece);
        });
    }

    fn append(&mut self, offset: u64, len: usize, into: &mut Vec<u8>) {
        into.reserve(len.min(self.entry.page_count() as usize * PAYLOAD_BYTES));
        self.for_each_piece(offset, len, |piece| into.extend_from_slice(piece));
    }
}

/// Reads an entry's bytes in rounds. The pages that one round requests arrive together, and the next may wait for them.
pub struct Rounds<'a> {
    stream: Stream<'a>,
    round: u32,
    /// The first round that may read each page.
    due: HashMap<u64, u32>,
}

impl<'a> Rounds<'a> {
    pub fn new(stream: Stream<'a>) -> Self {
        Self { stream, round: 0, due: HashMap::default() }
    }

    pub fn next_round(&mut self) {
        self.round += 1;
    }
}

impl Source for Rounds<'_> {
    fn read(&mut self, offset: u64, into: &mut [u8]) {
        self.stream.read(offset, into);
    }
}

impl SlowSource for Rounds<'_> {
    fn request(&mut self, offset: u64, len: usize) -> bool {
        let Self { stream, round, due } = self;
        let pages = offset / PAYLOAD_BYTES as u64..offset.saturating_add(len as u64).div_ceil(PAYLOAD_BYTES as u64);
        let start = |index| *round + u32::from(stream.relation.prefetch(stream.page_number(index)));
        pages.map(|index| *due.entry(index).or_insert_with(|| start(index))).max() <= Some(*round)
    }
}
