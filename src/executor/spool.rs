//! Rows that can be read again by their position. Those beyond a memory limit are in a temporary file.

use std::collections::VecDeque;
use std::rc::Rc;

use ao_vector::{Batch, BatchBuffer, wire};

use crate::pg::team::{FilePlace, Team};

/// So many pages are held whatever their size, and so many filed ones stay in memory after they were used.
const FEW_PAGES: usize = 4;

pub struct Page {
    pub first: i64,
    pub rows: Batch,
}

impl Page {
    pub fn end(&self) -> i64 {
        self.first + self.rows.len as i64
    }
}

enum Stored {
    Held(Rc<Page>),
    Filed(FilePlace),
}

struct Entry {
    end: i64,
    bytes: usize,
    stored: Stored,
}

/// Without an error, call [`Spool::clear`] before it goes.
pub struct Spool {
    memory: usize,
    /// For its temporary file.
    team: Team,
    entries: VecDeque<Entry>,
    /// The positions of the first row that it still has, and of the next one to come.
    first: i64,
    end: i64,
    held_bytes: usize,
    filed_pages: usize,
    recent: VecDeque<Rc<Page>>,
}

impl Spool {
    pub fn new(memory: usize) -> Self {
        let (team, entries, recent) = (Team::alone(), VecDeque::new(), VecDeque::new());
        Self { memory, team, entries, first: 0, end: 0, held_bytes: 0, filed_pages: 0, recent }
    }

    pub fn end(&self) -> i64 {
        self.end
    }

    pub fn push(&mut self, rows: Batch) {
        let mut compact = BatchBuffer::default();
        compact.push(rows);
        let bytes = compact.bytes();
        let page = Rc::new(Page { first: self.end, rows: compact.into_batches().remove(0) });
        self.end = page.end();
        let (bytes, stored) = if self.held_bytes + bytes <= self.memory || self.entries.len() < FEW_PAGES {
            self.held_bytes += bytes;
            (bytes, Stored::Held(page))
        } else {
            let mut written = Vec::new();
            wire::write(&page.rows, &mut written);
            self.filed_pages += 1;
            self.remember(page);
            (written.len(), Stored::Filed(self.team.append(&written)))
        };
        self.entries.push_back(Entry { end: self.end, bytes, stored });
    }

    fn remember(&mut self, page: Rc<Page>) {
        self.recent.truncate(FEW_PAGES - 1);
        self.recent.push_front(page);
    }

    /// The page that has a position, unless that is yet to come.
    pub fn page(&mut self, position: i64) -> Option<Rc<Page>> {
        crate::pg::check_for_interrupts();
        assert!(position >= self.first, "a node needs a row that it has let go");
        let index = self.entries.partition_point(|entry| entry.end <= position);
        let entry = self.entries.get(index)?;
        let place = match &entry.stored {
            Stored::Held(page) => return Some(page.clone()),
            Stored::Filed(place) => *place,
        };
        let known = self.recent.iter().position(|page| page.end() == entry.end);
        let page = known.and_then(|known| self.recent.remove(known)).unwrap_or_else(|| {
            let mut bytes = vec![0; entry.bytes];
            self.team.read(place, &mut bytes);
            let rows = wire::read(&bytes);
            Rc::new(Page { first: entry.end - rows.len as i64, rows })
        });
        self.remember(page.clone());
        Some(page)
    }

    /// Returns the bytes of its file, if that has been removed.
    pub fn forget_before(&mut self, position: i64) -> u64 {
        let had_file = self.filed_pages > 0;
        while let Some(entry) = self.entries.pop_front_if(|entry| entry.end <= position) {
            self.first = entry.end;
            match entry.stored {
                Stored::Held(_) => self.held_bytes -= entry.bytes,
                Stored::Filed(_) => self.filed_pages -= 1,
            }
        }
        if had_file && self.filed_pages == 0 { self.remove_file() } else { 0 }
    }

    fn remove_file(&mut self) -> u64 {
        let mut old = std::mem::replace(&mut self.team, Team::alone());
        old.restart();
        old.spilled_bytes()
    }

    /// Forgets its rows and removes its file. Returns the bytes that it wrote there.
    pub fn clear(&mut self) -> u64 {
        std::mem::replace(self, Self::new(self.memory)).remove_file()
    }
}
