//! What all pages share: a header, a checksum, and the way they are changed.

use std::ops::Range;

use ao_vector::kernel;
use bytemuck::{Pod, Zeroable};

use super::{EntryId, PageNumber};
use crate::{Damage, crc32c};

pub const PAGE_BYTES: usize = 8192;

/// Where PostgreSQL's header keeps `pd_lower`, which is followed by `pd_upper`, `pd_special` and the page size.
const LOWER_AT: usize = 12;
const POSTGRES_LAYOUT_VERSION: u16 = 4;
const HEADER_AT: usize = 24;
/// The checksum covers the page from here on.
const CHECKED_FROM: usize = HEADER_AT + size_of::<u64>();
pub(super) const PAYLOAD_AT: usize = HEADER_AT + size_of::<Header>();
pub const PAYLOAD_BYTES: usize = PAGE_BYTES - PAYLOAD_AT;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum PageKind {
    Metapage = 0xA001,
    Log = 0xA002,
    /// Part of a segment file or of an overflow row.
    Data = 0xA003,
    Tail = 0xA004,
    Marks = 0xA005,
    Dead = 0xA006,
    /// A page of the visimap that has left the directory.
    Vacated = 0xA007,
}

/// Follows PostgreSQL's header on every page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub checksum: u64,
    pub owner: EntryId,
    pub number: PageNumber,
    pub kind: u16,
    reserved: u16,
}

/// The bytes of a page.
#[derive(Clone, Copy)]
pub struct Page<'a>(pub &'a [u8; PAGE_BYTES]);

impl<'a> Page<'a> {
    #[inline]
    pub(super) fn read<T: Pod>(self, offset: usize) -> T {
        bytemuck::pod_read_unaligned(&self.0[offset..][..size_of::<T>()])
    }

    #[inline]
    pub fn header(self) -> Header {
        self.read(HEADER_AT)
    }

    #[inline]
    pub fn payload(self) -> &'a [u8] {
        &self.0[PAYLOAD_AT..]
    }

    /// Whether the file was extended over the page, and nothing more.
    pub fn is_blank(self) -> bool {
        self.header() == Header::zeroed() && self.0.iter().all(|byte| *byte == 0)
    }

    #[inline]
    pub fn is(self, kind: PageKind, owner: EntryId, number: PageNumber) -> bool {
        let header = self.header();
        (header.kind, header.owner, header.number) == (kind as u16, owner, number)
    }

    pub fn verify(self) -> Result<(), Damage> {
        let (stored, computed) = (self.header().checksum, self.checksum());
        if stored == computed {
            return Ok(());
        }
        Err(Damage(format!("its checksum is {stored:x}, but its contents give {computed:x}")))
    }

    /// Data pages never change and have a CRC. The others have a sum that a small change can keep up cheaply.
    fn checksum(self) -> u64 {
        let checked = &self.0[CHECKED_FROM..];
        if self.header().kind == PageKind::Data as u16 { crc32c(checked).into() } else { weigh(CHECKED_FROM, checked) }
    }
}

/// Odd, so that any change within one word changes the sum.
#[inline(always)]
fn weight(word: usize) -> u64 {
    (word as u32).wrapping_mul(0x9E37_79B2).wrapping_add(1).into()
}

#[inline(always)]
fn weigh_few_words(first_word: usize, words: &[[u8; 4]]) -> u64 {
    let weighted =
        words.iter().enumerate().map(|(i, word)| u64::from(u32::from_le_bytes(*word)) * weight(first_word + i));
    weighted.fold(0, u64::wrapping_add)
}

kernel! {
    fn weigh_many_words(first_word: usize, words: &[[u8; 4]]) -> u64 {
        weigh_few_words(first_word, words)
    }
}

/// What the bytes at `offset` add to the weighted sum of a page's 32-bit words.
#[inline(always)]
fn weigh(offset: usize, bytes: &[u8]) -> u64 {
    let weigh_bytes = |offset: usize, bytes: &[u8]| {
        let weighted = (offset..).zip(bytes).map(|(at, byte)| (u64::from(*byte) << (at % 4 * 8)) * weight(at / 4));
        weighted.fold(0, u64::wrapping_add)
    };
    let (head, rest) = bytes.split_at((offset.wrapping_neg() % 4).min(bytes.len()));
    let (words, end) = rest.as_chunks();
    let first_word = (offset + head.len()) / 4;
    weigh_bytes(offset, head)
        .wrapping_add(if words.len() <= 8 {
            weigh_few_words(first_word, words)
        } else {
            weigh_many_words(first_word, words)
        })
        .wrapping_add(weigh_bytes(offset + bytes.len() - end.len(), end))
}

/// What a fragment's offset and length take.
const FRAGMENT_HEADER_BYTES: usize = 4;

/// Calls `each` with runs of bytes that hold every difference. A run takes in a gap that a new fragment would not pay for.
#[inline(always)]
fn for_each_change(old: &[u8], new: &[u8], mut each: impl FnMut(Range<usize>)) {
    let word = |bytes: &[u8]| match bytes.first_chunk() {
        Some(whole) => u64::from_le_bytes(*whole),
        None => bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    };
    let mut run: Option<Range<usize>> = None;
    for at in (0..new.len()).step_by(8) {
        let difference = word(&old[at..]) ^ word(&new[at..]);
        if difference != 0 {
            let start = at + difference.trailing_zeros() as usize / 8;
            run.take_if(|run| start - run.end > FRAGMENT_HEADER_BYTES).into_iter().for_each(&mut each);
            run = Some(run.map_or(start, |run| run.start)..at + 8 - difference.leading_zeros() as usize / 8);
        }
    }
    run.into_iter().for_each(each);
}

/// A change to one page, which keeps its checksum and `pd_lower` right.
pub struct Patch(PatchBody);

enum PatchBody {
    /// `(offset, length, bytes)`, as a generic WAL record holds them.
    Fragments(Vec<u8>),
    Image(Box<[u8; PAGE_BYTES]>),
}

impl Patch {
    /// Overwrites parts of a page. They must not overlap.
    #[inline(always)]
    pub(super) fn amend(page: Page<'_>, parts: &[(usize, &[u8])]) -> Self {
        let mut fragments = Vec::with_capacity(32 + parts.iter().map(|(_, bytes)| 8 + bytes.len()).sum::<usize>());
        let mut push = |offset: usize, bytes: &[u8]| {
            fragments.extend_from_slice(bytemuck::bytes_of(&[offset as u16, bytes.len() as u16]));
            fragments.extend_from_slice(bytes);
        };
        let mut checksum = page.header().checksum;
        for &(offset, bytes) in parts {
            let old = &page.0[offset..][..bytes.len()];
            checksum = checksum.wrapping_sub(weigh(offset, old)).wrapping_add(weigh(offset, bytes));
            for_each_change(old, bytes, |changed| push(offset + changed.start, &bytes[changed]));
        }
        push(HEADER_AT, &checksum.to_le_bytes());
        // Replay zeroes what lies past `pd_lower`. It moves in steps, so that most changes leave it alone.
        let end = Self::end_of(parts);
        if end > page.read(LOWER_AT) {
            push(LOWER_AT, &end.next_multiple_of(512).to_le_bytes());
        }
        Self(PatchBody::Fragments(fragments))
    }

    /// Replaces a page by one that is zero but for these parts.
    pub(super) fn replace(kind: PageKind, owner: EntryId, number: PageNumber, parts: &[(usize, &[u8])]) -> Self {
        let mut image: Box<[u8; PAGE_BYTES]> = bytemuck::zeroed_box();
        let size = PAGE_BYTES as u16;
        let bounds = [Self::end_of(parts), size, size, size | POSTGRES_LAYOUT_VERSION];
        let header = Header { checksum: 0, owner, number, kind: kind as u16, reserved: 0 };
        let headers = [(LOWER_AT, bytemuck::bytes_of(&bounds)), (HEADER_AT, bytemuck::bytes_of(&header))];
        for &(offset, bytes) in headers.iter().chain(parts) {
            image[offset..][..bytes.len()].copy_from_slice(bytes);
        }
        let checksum = Page(&image).checksum();
        image[HEADER_AT..CHECKED_FROM].copy_from_slice(&checksum.to_le_bytes());
        Self(PatchBody::Image(image))
    }

    /// A new page with this payload.
    pub fn new_page(kind: PageKind, owner: EntryId, number: PageNumber, payload: &[u8]) -> Self {
        Self::replace(kind, owner, number, &[(PAYLOAD_AT, payload)])
    }

    fn end_of(parts: &[(usize, &[u8])]) -> u16 {
        parts.iter().map(|(offset, bytes)| offset + bytes.len()).fold(PAYLOAD_AT, usize::max) as u16
    }

    /// `None` when the whole page is replaced.
    pub fn fragments(&self) -> Option<&[u8]> {
        match &self.0 {
            PatchBody::Fragments(fragments) => Some(fragments),
            PatchBody::Image(_) => None,
        }
    }

    pub fn apply(&self, page: &mut [u8; PAGE_BYTES]) {
        match &self.0 {
            // The log position stays until the caller sets the new one.
            PatchBody::Image(image) => page[8..].copy_from_slice(&image[8..]),
            PatchBody::Fragments(fragments) => {
                let mut rest = fragments.as_slice();
                while let Some((head, after)) = rest.split_first_chunk::<FRAGMENT_HEADER_BYTES>() {
                    let [offset, len] = bytemuck::cast::<_, [u16; 2]>(*head).map(usize::from);
                    page[offset..][..len].copy_from_slice(&after[..len]);
                    rest = &after[len..];
                }
            }
        }
    }
}
