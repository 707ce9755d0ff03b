//! Where the copy holds each row of the original, in a temporary file.

use ao_format::table::PAGE_BYTES;
use foldhash::HashMap;
use pgrx::pg_sys;

use super::Place;

/// The most rows on a heap page, which is more than an AO table numbers in a block.
const ROWS_PER_BLOCK: usize = 291;
const ENTRY_BYTES: usize = 6;
const BLOCKS_PER_PAGE: u32 = (PAGE_BYTES / (ROWS_PER_BLOCK * ENTRY_BYTES)) as u32;

/// Each page of the file is an array for a few blocks of the original. One page is in memory, so use it in order.
pub struct RowMap {
    file: *mut pg_sys::BufFile,
    /// The file's page for each group of blocks that has had a row.
    pages: HashMap<u32, u32>,
    open_group: Option<u32>,
    page: Vec<u8>,
}

impl RowMap {
    /// An error leaves removing the file to the abort.
    pub fn new() -> Self {
        // SAFETY: a transaction is running.
        let file = unsafe { pg_sys::BufFileCreateTemp(false) };
        Self { file, pages: HashMap::default(), open_group: None, page: vec![0; PAGE_BYTES] }
    }

    /// Returns what was recorded before.
    pub fn replace(&mut self, original: Place, copy: Option<Place>) -> Option<Place> {
        assert!((1..=ROWS_PER_BLOCK).contains(&original.offset.into()));
        self.open(original.block / BLOCKS_PER_PAGE);
        let index = (original.block % BLOCKS_PER_PAGE) as usize * ROWS_PER_BLOCK + usize::from(original.offset) - 1;
        let entry: &mut [u8; ENTRY_BYTES] = &mut self.page.as_chunks_mut().0[index];
        // No row has the offset 0.
        let Place { block, offset } = copy.unwrap_or(Place { block: 0, offset: 0 });
        let old = std::mem::replace(entry, bytemuck::cast([(block >> 16) as u16, block as u16, offset]));
        let [high, low, offset]: [u16; 3] = bytemuck::cast(old);
        (offset != 0).then_some(Place { block: u32::from(high) << 16 | u32::from(low), offset })
    }

    fn open(&mut self, group: u32) {
        if self.open_group == Some(group) {
            return;
        }
        if let Some(closing) = self.open_group.replace(group) {
            let end = self.pages.len() as u32;
            let number = *self.pages.entry(closing).or_insert(end);
            self.seek(number);
            // SAFETY: the file is open, and the page is as long as is said.
            unsafe { pg_sys::BufFileWrite(self.file, self.page.as_mut_ptr().cast(), PAGE_BYTES) };
        }
        let Some(&number) = self.pages.get(&group) else { return self.page.fill(0) };
        self.seek(number);
        // SAFETY: as above.
        let read = unsafe { pg_sys::BufFileRead(self.file, self.page.as_mut_ptr().cast(), PAGE_BYTES) };
        assert_eq!(read, PAGE_BYTES, "a temporary file is shorter than it was written");
    }

    /// To a page of the file, or to its end.
    fn seek(&mut self, number: u32) {
        let offset = i64::from(number) * PAGE_BYTES as i64;
        // SAFETY: the file is open.
        let status = unsafe { pg_sys::BufFileSeek(self.file, 0, offset, libc::SEEK_SET) };
        assert_eq!(status, 0, "a temporary file is shorter than it was written");
    }

    pub fn close(self) {
        // SAFETY: the file is open, and is forgotten with `self`.
        unsafe { pg_sys::BufFileClose(self.file) }
    }
}
